//! Share capacity fairly: deficit round robin over tenants.
//!
//! `Admission` hands out a pool of permits under a `Policy`. [`Scheduler`] is the pure machine
//! inside it, for a simulator or an executor of your own.

mod controller;
mod limits;
mod maths;
mod policy;
mod quota;
mod refusal;
mod scheduler;
pub(crate) mod work;

#[cfg(all(feature = "critical-section", not(loom)))]
pub(crate) mod fixed;
#[cfg(feature = "std")]
mod shared;
#[cfg(feature = "std")]
mod tasks;
#[cfg(any(feature = "std", feature = "critical-section"))]
mod waiting;

pub use limits::{Charge, Overflow};
pub use policy::{StaticPolicy, StaticPolicyBuilder};
pub use quota::{Quota, QuotaLeft};
pub use refusal::Refusal;
pub use scheduler::{Arrival, Grant, Key, Load, Rules, Scheduler, Ticket};
pub use work::{Ending, Priority, Work};
#[cfg(feature = "alloc")]
pub use {
    crate::tenant::{InvalidTenant, Tenant},
    policy::{Policy, PolicyBuilder},
};
#[cfg(feature = "std")]
pub use {
    shared::{Acquire, AcquireOwned, Admission, OwnedPermit, Permit, Snapshot, TenantSnapshot},
    tasks::{PoolError, PoolTask, Reservation, TaskPool},
};
