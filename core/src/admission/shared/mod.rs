//! The `std` handle: [`Admission`], its futures and permits, and what they report.

mod acquire;
mod handle;
mod observe;
mod snapshot;
mod state;

pub use acquire::{Acquire, AcquireOwned, OwnedPermit, Permit};
pub use handle::Admission;
pub use snapshot::{Snapshot, TenantSnapshot};
