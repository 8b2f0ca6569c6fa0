use core::error::Error;
use core::fmt;

use crate::error::{debug_as_sentence, mark};

/// Where a process is in its life. Phases only move forward, and compare in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "lowercase")
)]
pub enum Phase {
    /// Ready, and admitting work.
    Serving,
    /// No longer ready, so that traffic moves away, but still admitting.
    Draining,
    /// Refusing work, and waiting for what is in flight.
    Closing,
}

impl Phase {
    /// A stable label: `serving`, `draining` or `closing`.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::Draining => "draining",
            Self::Closing => "closing",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}

/// The gate has closed, and admits no more work.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("shutting down: no new work is admitted")
    }
}

impl Error for Closed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        mark!(Closed)
    }
}

debug_as_sentence!(Closed);

/// A failure, since a gate never opens again.
#[cfg(feature = "std")]
impl From<Closed> for crate::scope::StepError {
    fn from(closed: Closed) -> Self {
        Self::failed(closed)
    }
}
