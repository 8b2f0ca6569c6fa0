//! Reading something that another party may be rewriting.
//!
//! A stable read takes independent readings until two in a row agree, and returns the later one.
//! [`read`] and [`read_async`] do that for any source. [`read_into`] and [`read_into_async`] do it
//! in one buffer of the caller's. None of them allocates.
//!
//! ```
//! use tidegate_core::stable::{self, Reading};
//!
//! let mut answers = ["rate = 1", "rate = 100", "rate = 100"].into_iter();
//! let reading = stable::read(|| answers.next().map(Reading::new).ok_or("gone")).unwrap();
//! assert_eq!(reading.bytes(), b"rate = 100");
//! ```
//!
//! Two readings also agree on half of the content when its writer has paused. [`Settler`] decides
//! when a subject has been left alone for long enough to be read.

mod comparison;
mod error;
mod read;
mod reading;
mod settler;

pub use comparison::{Agreement, Comparison};
pub use error::{ReadError, Unstable};
pub use read::{read, read_async, read_into, read_into_async};
pub use reading::{Axis, Fingerprint, Reading};
pub use settler::{Activity, Quiescence, Settler};
