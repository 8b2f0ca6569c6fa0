use alloc::sync::Arc;
use core::error::Error;
use core::fmt;

use crate::Generation;
use crate::error::{debug_as_sentence, mark};

/// Why a scope was cancelled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The program called [`Scope::cancel`](super::Scope::cancel), here or further up.
    Host,
    /// The lifecycle's deadline passed with this work still in flight.
    Abandoned,
    /// A service that this scope depended on is gone.
    Dependency(Lost),
    /// The step that this scope belongs to ran out of time, so nobody waits for its work.
    TimedOut,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("stopped by the host"),
            Self::Abandoned => f.write_str("abandoned at the shutdown deadline"),
            Self::Dependency(lost) => write!(f, "{lost}"),
            Self::TimedOut => f.write_str("its step timed out"),
        }
    }
}

impl Error for Cause {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        mark!(Cancelled)
    }
}

/// One instance of a service has failed or shut down.
#[derive(Clone, PartialEq, Eq)]
pub struct Lost(Arc<Details>);

#[derive(PartialEq, Eq)]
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

impl Error for Lost {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        mark!(Down)
    }
}

debug_as_sentence!(Lost);
