//! Stopping within a bound: drain, close, abandon, flush.
//!
//! A `Lifecycle` is a gate that work passes through. It moves through three [`Phase`]s, and a
//! [`Plan`] says how long each may take.

mod phase;
mod plan;

#[cfg(feature = "std")]
mod entrance;
#[cfg(all(feature = "critical-section", not(loom)))]
pub(crate) mod fixed;
#[cfg(feature = "std")]
mod gate;
#[cfg(feature = "std")]
mod named;
#[cfg(any(feature = "std", feature = "critical-section"))]
mod progress;
#[cfg(feature = "std")]
mod shard;
#[cfg(feature = "std")]
mod shared;
#[cfg(feature = "std")]
mod waits;

pub use phase::{Closed, Phase};
pub use plan::{Plan, PlanBuilder};
#[cfg(feature = "std")]
pub use {
    entrance::Entrance,
    named::NamedWork,
    shard::{Guard, OwnedGuard},
    shared::Lifecycle,
    waits::{Phases, Reached},
};
