//! What a journal records.

use core::fmt;
use core::num::NonZeroU32;
use core::time::Duration;

use crate::fencing::{AttemptKey, EffectKey, Token};

/// The most bytes in a name, a note or a receipt.
pub const MAX_TEXT_LEN: usize = 1024;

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
        /// The new number.
        actions: NonZeroU32,
    },
    /// Changes nothing. It follows a claim, so that the claim is never the last batch.
    Barrier,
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
        }
    }

    /// The attempt that the event is about, if it is about one.
    pub const fn attempt(&self) -> Option<AttemptKey> {
        match self {
            Self::Admitted { key, .. } => Some(key.attempt()),
            Self::Withdrawn { attempt }
            | Self::Prepared { attempt }
            | Self::Observed { attempt, .. }
            | Self::Examining { attempt }
            | Self::Inconclusive { attempt }
            | Self::Parked { attempt } => Some(*attempt),
            Self::Claimed { .. } | Self::Closed { .. } | Self::Retention { .. } | Self::Barrier => {
                None
            }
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
}

impl Verdict {
    /// A stable label: `applied` or `not-applied`.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::NotApplied => "not-applied",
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
    pub(super) sequence: u64,
    pub(super) millis: u64,
    pub(super) event: Event<'a>,
}

impl<'a> Record<'a> {
    /// The event's number, counting from 1. Compaction leaves gaps and never renumbers.
    pub const fn sequence(&self) -> u64 {
        self.sequence
    }

    /// When it was written, since the Unix epoch by the writer's clock. Nothing is decided by it.
    pub const fn unix_time(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// The event.
    pub const fn event(&self) -> &Event<'a> {
        &self.event
    }
}
