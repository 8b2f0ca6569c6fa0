//! Why a pool's task has no value.

use crate::admission::{Refusal, Tenant};
use crate::lifecycle::Closed;
use crate::runtime::TaskError;
use crate::scope::StepError;

/// Why a pool's task has no value.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// It got no permit, and never started.
    #[error(transparent)]
    Refused(Refusal<Tenant>),
    /// The pool's lifecycle has closed, and it never started.
    #[error(transparent)]
    Closed(Closed),
    /// The pool's scope was cancelled or timed out first, and it never started.
    #[error(transparent)]
    Stopped(StepError),
    /// It panicked, was aborted, or was dropped by the runtime.
    #[error(transparent)]
    Task(TaskError),
}

crate::error::debug_as_sentence!(chain: PoolError);
