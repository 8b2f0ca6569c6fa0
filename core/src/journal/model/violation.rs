//! The stages of an attempt, and the ways in which an event can break the rules.

use core::fmt;

use super::event::{MAX_RECEIPT_LEN, MAX_TEXT_LEN, Seal, Verdict};
use crate::fencing::{ActionKey, Attempt, AttemptKey, Epoch, Fenced, Token};

/// How many kinds of [`AttemptStage`] there are.
pub(in crate::journal) const STAGES: usize = 7;

/// How far an action's latest attempt has climbed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum AttemptStage {
    /// The intent is recorded, and nothing has been done.
    Admitted,
    /// The effect may have happened. Unless it is running now, it is *unknown*.
    Prepared,
    /// It is unknown, and waits for an operator because it kept crashing its reconciler.
    Parked,
    /// The effect happened.
    Applied,
    /// The effect did not happen.
    NotApplied,
    /// The intent was withdrawn.
    Withdrawn,
    /// The effect was refused for good.
    Rejected,
}

impl AttemptStage {
    /// Whether the attempt has ended.
    pub const fn is_settled(self) -> bool {
        !matches!(self, Self::Admitted | Self::Prepared | Self::Parked)
    }

    /// A stable lower-case label.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Admitted => "admitted",
            Self::Prepared => "prepared",
            Self::Parked => "parked",
            Self::Applied => "applied",
            Self::NotApplied => "not-applied",
            Self::Withdrawn => "withdrawn",
            Self::Rejected => "rejected",
        }
    }

    pub(in crate::journal) const fn is_unknown(self) -> bool {
        matches!(self, Self::Prepared | Self::Parked)
    }
}

impl From<Verdict> for AttemptStage {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Applied => Self::Applied,
            Verdict::NotApplied => Self::NotApplied,
            Verdict::Rejected => Self::Rejected,
        }
    }
}

impl fmt::Display for AttemptStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}

/// An event that the history so far does not allow. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Violation {
    /// The event acts under an epoch that is not the current one of an open environment.
    #[error(transparent)]
    Fenced(#[from] Fenced),
    /// A claim's epoch is not above every earlier one.
    #[error("epoch {} of environment {} is not above epoch {highest}, which was already issued", token.epoch(), token.environment())]
    EpochIssued {
        /// The claim.
        token: Token,
        /// The highest epoch so far.
        highest: Epoch,
    },
    /// No such attempt was admitted, or it settled too long ago to be remembered.
    #[error("{attempt} was never admitted, or is no longer remembered")]
    NotAdmitted {
        /// The attempt named.
        attempt: AttemptKey,
    },
    /// The event is not the next rung for this attempt.
    #[error("{attempt} is {stage}, which does not allow this event")]
    OutOfOrder {
        /// The action's latest attempt.
        attempt: AttemptKey,
        /// Where it stands.
        stage: AttemptStage,
    },
    /// The event names an attempt that has already been used.
    #[error("{attempt} is over: the latest attempt is {latest}")]
    StaleAttempt {
        /// The attempt named.
        attempt: AttemptKey,
        /// The action's latest attempt.
        latest: Attempt,
    },
    /// The action was admitted before with another digest, or for another tenant.
    #[error("{action} was admitted before with a different payload or tenant")]
    Conflict {
        /// The action named.
        action: ActionKey,
    },
    /// The outcome repeats what is already recorded.
    #[error("{attempt} is already settled as {verdict}")]
    AlreadySettled {
        /// The attempt named.
        attempt: AttemptKey,
        /// What is recorded.
        verdict: Verdict,
    },
    /// The outcome is the opposite of what is recorded, so one witness is wrong.
    #[error("{attempt} is settled as {settled}, which this outcome contradicts")]
    Contradiction {
        /// The attempt named.
        attempt: AttemptKey,
        /// What is recorded, and stands.
        settled: Verdict,
    },
    /// A name, a note or a receipt is too long.
    #[error("the {field} is {len} bytes long (limit {})", field.limit())]
    TooLong {
        /// Which it is.
        field: TextField,
        /// Its length.
        len: usize,
    },
    /// A ladder has no room for another environment, unsettled attempt or settled action.
    #[error("the ladder has no room (capacity {capacity})")]
    TableFull {
        /// How many of each it holds.
        capacity: usize,
    },
    /// The journal is a backup, or has been moved.
    #[error("the journal {0}")]
    Sealed(Seal),
}

/// A part of an event that holds the user's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum TextField {
    /// The name of an action or an environment.
    Name,
    /// An intent's note.
    Note,
    /// An outcome's receipt.
    Receipt,
}

impl TextField {
    pub(in crate::journal) const fn limit(self) -> usize {
        match self {
            Self::Name | Self::Note => MAX_TEXT_LEN,
            Self::Receipt => MAX_RECEIPT_LEN,
        }
    }
}

impl fmt::Display for TextField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Name => "name",
            Self::Note => "note",
            Self::Receipt => "receipt",
        })
    }
}
