//! The plain values that go into a journal's calls and come out of them.

mod action;
mod action_status;
mod dispatched;
mod environment;
mod error;
mod idempotency;
mod outcome;
mod status;
mod unknown;

pub(super) use action::ANY_PAYLOAD;
pub use action::Action;
pub use action_status::ActionStatus;
pub use dispatched::{Dispatched, Handoff};
pub use environment::Environment;
pub use error::{DispatchError, JournalError, ReconcileError};
pub use idempotency::IdempotencyKey;
pub use outcome::{Outcome, Settlement};
pub use status::{Ack, EnvironmentStatus, Status};
pub use unknown::Unknown;
