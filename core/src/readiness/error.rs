//! The errors of a readiness that name its service.

use alloc::sync::Arc;
use core::error::Error;
use core::fmt;

use super::SignalError;
use crate::error::{debug_as_sentence, mark};
use crate::scope::{StepError, StepErrorKind};

/// A service's readiness refused a signal. Nothing changed, and repeating it will not help.
///
/// It reads like `service "db": the instance has already failed`.
#[derive(Clone, PartialEq, Eq)]
pub struct RefusedSignal {
    pub(super) service: Arc<str>,
    pub(super) reason: SignalError,
}

impl RefusedSignal {
    /// The service's name.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// Why the signal was refused.
    pub fn reason(&self) -> SignalError {
        self.reason
    }
}

impl fmt::Display for RefusedSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "service {:?}: {}", self.service, self.reason)
    }
}

impl Error for RefusedSignal {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.reason)
    }
}

debug_as_sentence!(RefusedSignal);

impl From<RefusedSignal> for SignalError {
    fn from(refused: RefusedSignal) -> Self {
        refused.reason
    }
}

impl From<RefusedSignal> for StepError {
    fn from(refused: RefusedSignal) -> Self {
        Self::failed(refused)
    }
}

impl From<SignalError> for StepError {
    fn from(refused: SignalError) -> Self {
        Self::failed(refused)
    }
}

/// An error, with the service that it is about.
#[derive(Debug, thiserror::Error)]
#[error("service {service:?}: {source}")]
pub(super) struct About<E> {
    service: Arc<str>,
    source: E,
}

impl<E> About<E> {
    pub(super) fn new(service: &str, source: E) -> Self {
        let service = service.into();
        Self { service, source }
    }
}

#[derive(Debug)]
struct Late(Arc<str>);

impl fmt::Display for Late {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed out waiting for service {:?}", self.0)
    }
}

impl Error for Late {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        mark!(TimedOut)
    }
}

/// Names `service` in the timeout of a wait for it.
pub(crate) fn waiting_for(service: &str, error: StepError) -> StepError {
    match error.kind() {
        StepErrorKind::TimedOut => StepError::timed_out_on(Late(service.into())),
        _ => error,
    }
}
