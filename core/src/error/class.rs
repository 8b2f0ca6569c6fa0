//! The one classification of errors, on which retries, restarts and HTTP answers all rest.
//!
//! A downcast cannot do it. A generic error has a type for each tenant key, and a wrapper such as
//! anyhow's or `io::Error` hides the error that it holds and passes on only that error's
//! `source()`. So each of our errors has a [`Mark`] among its sources, and the mark gives its
//! class.

use core::error::Error;
use core::fmt;

use super::sources;

/// What an error means to code that must decide what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A lifecycle has closed.
    Closed,
    /// A pool of permits has closed.
    PoolClosed,
    /// A tenant is at its own bound.
    TenantAtCapacity,
    /// A pool refused for the reason of this label, which may pass.
    Refused(&'static str),
    /// A scope was cancelled.
    Cancelled,
    /// A time limit was reached.
    TimedOut,
    /// The program said that another attempt may succeed.
    Transient,
    /// The program said that it will not.
    Failed,
    /// A service or a journal is out of use.
    Down,
    /// A readiness refused a signal.
    SignalRefused,
    /// An owner has been replaced.
    Fenced,
    /// The action is running.
    InProgress,
    /// The action may have been applied.
    Unknown,
    /// The action was dispatched before with another payload.
    Conflict,
    /// The action was refused for good.
    Rejected,
    /// The action did not happen, and may be tried again.
    NotApplied,
    /// An action's name or note is over its limit.
    TooLong,
}

impl Class {
    /// The classes in `error`'s chain, outermost first. An error that is not ours has none.
    pub fn all_of(error: &(dyn Error + 'static)) -> impl Iterator<Item = Self> {
        sources(error).filter_map(|error| Some(error.downcast_ref::<Mark>()?.class))
    }

    /// The outermost class in `error`'s chain.
    pub fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        Self::all_of(error).next()
    }
}

/// The link in a chain of sources that carries a [`Class`].
#[derive(Debug)]
pub(crate) struct Mark {
    pub(crate) class: Class,
    #[cfg(feature = "alloc")]
    pub(crate) cause: Option<crate::BoxError>,
}

impl Mark {
    pub(crate) const fn new(class: Class) -> Self {
        Self {
            class,
            #[cfg(feature = "alloc")]
            cause: None,
        }
    }
}

/// For those who print a whole chain without knowing of marks.
impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.class {
            Class::Closed | Class::PoolClosed => "it will not open again",
            Class::TenantAtCapacity | Class::Refused(_) | Class::Transient | Class::NotApplied => {
                "a later attempt may succeed"
            }
            Class::Cancelled => "the work was told to stop",
            Class::TimedOut => "a time limit was reached",
            Class::Failed | Class::SignalRefused | Class::Rejected | Class::TooLong => {
                "repeating it will not help"
            }
            Class::Down => "something that is needed is down",
            Class::Fenced => "only the current owner may act",
            Class::InProgress | Class::Unknown | Class::Conflict => "an action runs at most once",
        })
    }
}

impl Error for Mark {
    #[cfg(feature = "alloc")]
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.cause.as_deref()?)
    }
}
