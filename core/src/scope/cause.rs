use alloc::sync::Arc;
use core::fmt;

use crate::Generation;

/// Why a scope was cancelled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The program called [`Scope::cancel`](super::Scope::cancel), here or further up.
    #[error("stopped by the host")]
    Host,
    /// The lifecycle's deadline passed with this work still in flight.
    #[error("abandoned at the shutdown deadline")]
    Abandoned,
    /// A service that this scope depended on is gone.
    #[error(transparent)]
    Dependency(Lost),
    /// The step that this scope belongs to ran out of time, so nobody waits for its work.
    #[error("its step timed out")]
    TimedOut,
}

/// One instance of a service has failed or shut down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lost(Arc<Details>);

#[derive(Debug, PartialEq, Eq)]
struct Details {
    service: Arc<str>,
    generation: Generation,
    failure: Option<Arc<str>>,
}

impl Lost {
    pub(crate) fn new(
        service: Arc<str>,
        generation: Generation,
        failure: Option<Arc<str>>,
    ) -> Self {
        Self(Arc::new(Details {
            service,
            generation,
            failure,
        }))
    }

    /// The service's name.
    pub fn service(&self) -> &str {
        &self.0.service
    }

    /// The instance that was lost.
    pub fn generation(&self) -> Generation {
        self.0.generation
    }

    /// The reason it failed, or `None` if it shut down.
    pub fn failure(&self) -> Option<&str> {
        self.0.failure.as_deref()
    }
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.generation()
            .describe_loss(f, self.service(), self.failure())
    }
}

impl core::error::Error for Lost {}
