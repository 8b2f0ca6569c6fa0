//! The `std` handle: [`Admission`], its futures and permits, and what they report.

mod acquire;
mod handle;
mod notices;
mod observe;
mod permit;
mod snapshot;
mod state;

pub use acquire::{Acquire, AcquireOwned};
pub use handle::Admission;
pub use permit::{OwnedPermit, Permit};
pub use snapshot::{Snapshot, TenantSnapshot};
