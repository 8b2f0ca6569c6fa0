//! Share capacity fairly: deficit round robin over tenants.
//!
//! `Admission` hands out a pool of permits under a `Policy`. [`Scheduler`] is the pure machine
//! inside it, for a simulator or an executor of your own.

#[macro_use]
mod limits;

mod refusal;
mod rules;
mod scheduler;
mod static_policy;

#[cfg(feature = "std")]
mod acquire;
#[cfg(all(feature = "critical-section", not(loom)))]
pub(crate) mod fixed;
#[cfg(feature = "std")]
mod observe;
#[cfg(feature = "alloc")]
mod policy;
#[cfg(all(feature = "alloc", feature = "serde"))]
mod policy_file;
#[cfg(feature = "std")]
mod shared;
#[cfg(feature = "std")]
mod snapshot;
#[cfg(feature = "std")]
mod state;
#[cfg(feature = "std")]
mod tasks;
#[cfg(any(feature = "std", feature = "critical-section"))]
mod waiting;

pub use limits::{Charge, Overflow};
pub use refusal::Refusal;
pub use rules::{Key, Rules};
pub use scheduler::{Arrival, Grant, Load, Scheduler, Ticket};
pub use static_policy::{StaticPolicy, StaticPolicyBuilder};
#[cfg(feature = "alloc")]
pub use {
    crate::tenant::{InvalidTenant, Tenant},
    policy::{Policy, PolicyBuilder},
};
#[cfg(feature = "std")]
pub use {
    acquire::{Acquire, AcquireOwned, OwnedPermit, Permit},
    shared::Admission,
    snapshot::{Snapshot, TenantSnapshot},
    tasks::{PoolError, PoolTask, Reservation, TaskPool},
};
