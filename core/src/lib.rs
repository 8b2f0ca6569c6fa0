//! The state machines and scheduler of tidegate: `no_std`, with no executor and no I/O.
//!
//! Programs depend on the `tidegate` crate, which re-exports all of this.
//!
//! | Feature | Adds |
//! |---|---|
//! | none | machines over fixed storage, errors, time |
//! | `critical-section` | the `fixed` handles, fit for a `static` |
//! | `alloc` | growable machines, the spawner and blocking-pool traits |
//! | `std` (default) | shared handles, scopes, the supervisor, the journal, `*_blocking` waits |

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

pub mod admission;
pub mod fencing;
#[cfg(all(feature = "critical-section", not(loom)))]
pub mod fixed;
pub mod journal;
pub mod lifecycle;
pub mod readiness;
#[cfg(feature = "alloc")]
pub mod runtime;
#[cfg(feature = "std")]
pub mod scope;
pub mod stable;
pub mod storage;
#[cfg(feature = "std")]
pub mod supervisor;
pub mod time;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

#[cfg(feature = "std")]
mod ambient;
mod digest;
mod error;
mod generation;
#[cfg(feature = "std")]
mod hash;
#[cfg(feature = "std")]
mod live;
#[cfg(feature = "serde")]
mod millis;
mod setting;
#[cfg(any(feature = "std", feature = "critical-section"))]
mod sync;
#[cfg(feature = "std")]
mod telemetry;
#[cfg(feature = "alloc")]
mod tenant;

pub use digest::{Digest, ParseDigestError};
pub use generation::Generation;
#[cfg(feature = "std")]
pub use live::Live;
pub use setting::{SettingError, SettingValue};

/// Any error from the user's own code.
#[cfg(feature = "alloc")]
pub type BoxError = alloc::boxed::Box<dyn core::error::Error + Send + Sync>;
