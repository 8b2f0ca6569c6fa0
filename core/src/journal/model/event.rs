//! What a journal records.

use core::fmt;
use core::num::NonZeroU32;
use core::time::Duration;

use super::details::{Audience, Details};
use crate::fencing::{AttemptKey, EffectKey, EnvironmentId, JournalId, Token};

/// The most bytes in a name or a note.
pub const MAX_TEXT_LEN: usize = 1024;
/// The most bytes in a receipt.
pub const MAX_RECEIPT_LEN: usize = 1 << 20;

/// One fact in a journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An owner took an environment at a new epoch.
    Claimed {
        /// The environment and the new epoch.
        token: Token,
        /// The environment's name, or nothing if it goes by its id.
        name: &'a str,
    },
    /// An owner gave an environment up.
    Closed {
        /// The environment and the owner's epoch.
        token: Token,
    },
    /// An intent was admitted: the first rung. Nothing has been done yet.
    Admitted {
        /// The effect intended.
        key: EffectKey,
        /// The action's name.
        name: &'a str,
        /// Whatever helps a reconciler or an operator to tell what was attempted.
        note: &'a [u8],
    },
    /// An intent was withdrawn before it was prepared.
    Withdrawn {
        /// The attempt withdrawn.
        attempt: AttemptKey,
    },
    /// A dispatch was prepared: the second rung. From here on the effect may have happened.
    Prepared {
        /// The attempt prepared.
        attempt: AttemptKey,
    },
    /// An outcome was observed: the last rung.
    Observed {
        /// The attempt settled.
        attempt: AttemptKey,
        /// Whether the effect happened.
        verdict: Verdict,
        /// Who says so.
        witness: Witness,
        /// What a repeat of the action is told.
        receipt: &'a [u8],
    },
    /// A reconciler began to examine an unknown attempt.
    Examining {
        /// The attempt examined.
        attempt: AttemptKey,
    },
    /// A reconciler returned, without crashing, and left the attempt unknown.
    Inconclusive {
        /// The attempt examined.
        attempt: AttemptKey,
    },
    /// An unknown attempt kept crashing its reconciler, and now waits for an operator.
    Parked {
        /// The attempt parked.
        attempt: AttemptKey,
    },
    /// The number of settled actions to remember was changed.
    Retention {
        /// The new number. `u32::MAX` is all of them.
        actions: NonZeroU32,
    },
    /// Changes nothing. It follows a claim, so that the claim is never the last batch.
    Barrier,
    /// An action's whole state, in place of what came before. It is a late outcome, an operator's
    /// correction, or all that a compaction keeps of a settled action.
    #[non_exhaustive]
    Settled {
        /// The attempt that decided the matter.
        key: EffectKey,
        /// The action's name.
        name: &'a str,
        /// The note of its intent.
        note: &'a [u8],
        /// Whether the effect happened.
        verdict: Verdict,
        /// Who says so.
        witness: Witness,
        /// What a repeat of the action is told.
        receipt: &'a [u8],
    },
    /// An unknown attempt is being sent again, to a resource that recognises its idempotency key.
    #[non_exhaustive]
    Resent {
        /// The attempt.
        attempt: AttemptKey,
        /// The owner that sends it.
        token: Token,
    },
    /// How long an environment's settled actions are remembered was changed.
    #[non_exhaustive]
    ForgetAfter {
        /// The environment.
        environment: EnvironmentId,
        /// The new age. `Duration::MAX` is never.
        age: Duration,
    },
    /// The journal was given its id.
    #[non_exhaustive]
    Identified {
        /// The id.
        id: JournalId,
    },
    /// The journal became a backup, or took a step in a move.
    #[non_exhaustive]
    Sealed {
        /// What it is now.
        seal: Seal,
        /// The same number at both ends of one move.
        transfer: u64,
    },
}

/// A journal's part in a copy. Only one that has [`Arrived`](Self::Arrived) can be written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Seal {
    /// It is a copy of a journal that went on.
    Backup,
    /// It has been moved, and is closed for good.
    MovedAway,
    /// It is a copy that is not whole yet.
    Arriving,
    /// It is a whole copy, and the live journal.
    Arrived,
}

impl Seal {
    /// A stable lower-case label.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Backup => "backup",
            Self::MovedAway => "moved-away",
            Self::Arriving => "arriving",
            Self::Arrived => "arrived",
        }
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Backup => {
                "is a backup, and lacks what was done since it was made: \
                 restore it with `tidegate journal salvage`"
            }
            Self::MovedAway => "has been moved, and is closed for good: open the copy or, if the move was cut off, repeat it",
            Self::Arriving => "is a copy that was never finished, or has lost its end",
            Self::Arrived => "is a finished copy",
        })
    }
}

impl Event<'_> {
    /// A stable lower-case label for the kind of event.
    pub const fn label(&self) -> &'static str {
        match self {
            Self::Claimed { .. } => "claimed",
            Self::Closed { .. } => "closed",
            Self::Admitted { .. } => "admitted",
            Self::Withdrawn { .. } => "withdrawn",
            Self::Prepared { .. } => "prepared",
            Self::Observed { .. } => "observed",
            Self::Examining { .. } => "examining",
            Self::Inconclusive { .. } => "inconclusive",
            Self::Parked { .. } => "parked",
            Self::Retention { .. } => "retention",
            Self::Barrier => "barrier",
            Self::Settled { .. } => "settled",
            Self::Resent { .. } => "resent",
            Self::ForgetAfter { .. } => "forget-after",
            Self::Identified { .. } => "identified",
            Self::Sealed { .. } => "sealed",
        }
    }

    /// The attempt that the event is about, if it is about one.
    pub const fn attempt(&self) -> Option<AttemptKey> {
        match self {
            Self::Admitted { key, .. } | Self::Settled { key, .. } => Some(key.attempt()),
            Self::Withdrawn { attempt }
            | Self::Prepared { attempt }
            | Self::Observed { attempt, .. }
            | Self::Examining { attempt }
            | Self::Inconclusive { attempt }
            | Self::Resent { attempt, .. }
            | Self::Parked { attempt } => Some(*attempt),
            _ => None,
        }
    }
}

/// Whether an effect happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Verdict {
    /// It happened, and must never be run again.
    Applied,
    /// It did not happen and never will, so the action may be tried again.
    NotApplied,
    /// It was refused for good, and must never be run again.
    Rejected,
}

impl Verdict {
    /// A stable label: `applied`, `not-applied` or `rejected`.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::NotApplied => "not-applied",
            Self::Rejected => "rejected",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}

/// Who observed an outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Witness {
    /// The effect reported it.
    Effect,
    /// The dispatcher knows that it never started the effect.
    Dispatcher,
    /// A reconciler found it out afterwards.
    Reconciler,
    /// An operator declared it.
    Operator,
}

impl Witness {
    /// A stable lower-case label.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Effect => "effect",
            Self::Dispatcher => "dispatcher",
            Self::Reconciler => "reconciler",
            Self::Operator => "operator",
        }
    }
}

/// An event as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub(in crate::journal) sequence: u64,
    pub(in crate::journal) millis: u64,
    pub(in crate::journal) event: Event<'a>,
    pub(in crate::journal) details: Details<'a>,
}

impl<'a> Record<'a> {
    /// The event's number, counting from 1. Compaction leaves gaps and never renumbers.
    pub const fn sequence(&self) -> u64 {
        self.sequence
    }

    /// When it was written, since the Unix epoch by the writer's clock.
    pub const fn unix_time(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// The event.
    pub const fn event(&self) -> &Event<'a> {
        &self.event
    }

    /// The tenant that an admitted or settled action belongs to, if it belongs to one.
    pub const fn tenant(&self) -> Option<&'a str> {
        match self.details.audience {
            Audience::Tenant(tenant) => Some(tenant),
            Audience::Anyone | Audience::NoTenant => None,
        }
    }
}
