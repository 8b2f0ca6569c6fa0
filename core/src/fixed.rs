//! Handles for firmware: no allocator, `const` constructors, and a critical section for a lock.
//!
//! Each can be a `static`, and every method that is not `async` is safe from an interrupt. Their
//! `const` parameters size their tables; a full table is a
//! [`TableFull`](crate::storage::TableFull) refusal.

pub use crate::admission::fixed::{Admission, Permit};
pub use crate::fencing::fixed::{Broker, Fence};
pub use crate::lifecycle::fixed::{Guard, Lifecycle, Shutdown};
pub use crate::readiness::fixed::{Lost, Name, Readiness, WaitError};
