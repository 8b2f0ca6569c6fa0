//! Start when what you need is really up, and stop when it is gone.
//!
//! A readiness belongs to one instance of a service, named by its
//! [`Generation`](crate::Generation). Every signal names a generation too, so a late word from a
//! replaced instance changes nothing.

mod machine;

#[cfg(feature = "std")]
mod dependants;
#[cfg(feature = "std")]
mod error;
#[cfg(all(feature = "critical-section", not(loom)))]
pub(crate) mod fixed;
#[cfg(feature = "std")]
mod shared;
#[cfg(feature = "std")]
mod wait;

pub use machine::{Machine, Signal, SignalError, Status};
#[cfg(feature = "std")]
pub use {
    crate::scope::Lost,
    dependants::{Dependants, DependantsFull},
    error::RefusedSignal,
    shared::{Readiness, ReadinessBuilder},
    wait::{Ready, UntilLost, UntilReady},
};
#[cfg(feature = "std")]
pub(crate) use {dependants::Cap, error::waiting_for};

#[cfg(any(feature = "std", feature = "critical-section"))]
pub(crate) const fn check_name(name: &str) -> Result<(), crate::SettingError> {
    crate::SettingError::check("the name's length in bytes", name.len() as u64, 1, 128)
}
