//! Fencing: never act as a replaced owner.
//!
//! An *environment* has one owner at a time, and each owner has a higher [`Epoch`] than the last.
//! On the sender's side, a [`Broker`] issues epochs and mints an [`Authority`] only for the current
//! one. On the resource's side, a fence checks the sender's [`Token`] and applies the write as one
//! step, which also stops a sender that paused after its own check. [`Watermark`] is that rule on
//! its own.
//!
//! The [`journal`](crate::journal) drives a broker for you and makes its epochs durable.

mod broker;
mod error;
#[cfg(feature = "std")]
mod fence;
#[cfg(all(feature = "critical-section", not(loom)))]
pub(crate) mod fixed;
mod id;
mod key;
mod watermark;

#[cfg(feature = "std")]
pub(crate) use broker::Claim;
pub(crate) use broker::Tenure;
pub use broker::{Authority, Broker, History};
pub use error::{ClaimError, Fenced};
#[cfg(feature = "std")]
pub use fence::Fence;
pub use id::{ActionId, Attempt, EnvironmentId, Epoch, JournalId, ParseIdError, RunId};
pub(crate) use key::NO_REVISION;
pub use key::{ActionKey, AttemptKey, EffectKey, Token};
pub use watermark::Watermark;
