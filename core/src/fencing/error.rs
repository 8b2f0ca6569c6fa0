//! Why a token or a claim is refused.

use core::error::Error;
use core::fmt;

use super::{EnvironmentId, Epoch};
use crate::error::{debug_as_sentence, mark};

/// A token that may not act.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Fenced {
    /// The environment is not known here.
    UnknownEnvironment {
        /// The token's environment.
        environment: EnvironmentId,
    },
    /// The environment's owner has given it up.
    Closed {
        /// The token's environment.
        environment: EnvironmentId,
    },
    /// A later owner has taken over.
    Superseded {
        /// The token's environment.
        environment: EnvironmentId,
        /// The token's epoch.
        presented: Epoch,
        /// The later epoch.
        current: Epoch,
    },
    /// The epoch is later than any that was issued.
    NeverIssued {
        /// The token's environment.
        environment: EnvironmentId,
        /// The token's epoch.
        presented: Epoch,
        /// The latest epoch issued.
        current: Epoch,
    },
    /// The owner's journal has closed, or has stopped after a failure.
    JournalStopped {
        /// The token's environment.
        environment: EnvironmentId,
    },
    /// The token is that of a member whose lease has run out. The member joins again by itself.
    LeaseLost {
        /// The token's environment.
        environment: EnvironmentId,
        /// The token's epoch.
        presented: Epoch,
    },
}

impl fmt::Display for Fenced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownEnvironment { environment } => {
                write!(f, "environment {environment} is not known here")
            }
            Self::Closed { environment } => write!(f, "environment {environment} is closed"),
            Self::JournalStopped { environment } => {
                write!(f, "the journal of environment {environment} has stopped")
            }
            Self::LeaseLost {
                environment,
                presented,
            } => write!(
                f,
                "member {presented} of environment {environment} has lost its lease"
            ),
            Self::Superseded {
                environment,
                presented,
                current,
            } => write!(
                f,
                "epoch {presented} of environment {environment} is superseded by epoch {current}"
            ),
            Self::NeverIssued {
                environment,
                presented,
                current,
            } => write!(
                f,
                "epoch {presented} of environment {environment} was never issued: the current one is {current}"
            ),
        }
    }
}

impl Error for Fenced {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::JournalStopped { .. } => mark!(Down),
            _ => mark!(Fenced),
        }
    }
}

debug_as_sentence!(Fenced);

/// A refusal to register, adopt, replace or close an environment. Nothing has changed.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ClaimError {
    /// The environment is held here already or, when registering, has been claimed before.
    #[error("environment {environment} is already registered, at epoch {epoch}")]
    AlreadyRegistered {
        /// The environment asked for.
        environment: EnvironmentId,
        /// Its latest epoch.
        epoch: Epoch,
    },
    /// The journal holds no claim at all.
    #[error("there is nothing to adopt: the journal holds no claim")]
    NothingToAdopt,
    /// The journal holds claims, but none on this environment. It may be the wrong journal.
    #[error("the journal knows other environments, but not {environment}")]
    OtherEnvironments {
        /// The environment asked for.
        environment: EnvironmentId,
    },
    /// The journal could not be read, so its highest epoch is not known.
    #[error("the journal could not be read, so its highest epoch is not known")]
    Unreadable,
    /// The environment has used every epoch.
    #[error("environment {environment} has used every epoch")]
    Exhausted {
        /// The environment asked for.
        environment: EnvironmentId,
    },
    /// The environment is not held here: it is unknown, closed or taken over.
    #[error(transparent)]
    NotHeld(#[from] Fenced),
    /// A broker of fixed size has no room for another environment.
    #[error("the broker already holds {capacity} environments (limit {capacity})")]
    TableFull {
        /// How many it can hold.
        capacity: usize,
    },
}

debug_as_sentence!(ClaimError);
