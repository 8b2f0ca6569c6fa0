//! Which event may follow which. Live appends and recovery both answer to these rules.

use core::fmt;
use core::num::NonZeroU32;

use super::{Event, MAX_TEXT_LEN, Verdict};
use crate::fencing::{
    ActionKey, Attempt, AttemptKey, EffectKey, EnvironmentId, Epoch, Fenced, Tenure, Token,
};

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
}

impl AttemptStage {
    /// Whether the attempt has ended.
    pub const fn is_settled(self) -> bool {
        matches!(self, Self::Applied | Self::NotApplied | Self::Withdrawn)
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
        }
    }

    pub(super) const fn is_unknown(self) -> bool {
        matches!(self, Self::Prepared | Self::Parked)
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
    /// The action was admitted before with another digest.
    #[error("{action} was admitted before with a different payload")]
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
    #[error("the {field} is {len} bytes long (limit {MAX_TEXT_LEN})")]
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
}

/// A part of an event that holds up to [`MAX_TEXT_LEN`] bytes of the user's.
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

impl fmt::Display for TextField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Name => "name",
            Self::Note => "note",
            Self::Receipt => "receipt",
        })
    }
}

/// Where an action stands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Standing {
    pub(super) attempt: Attempt,
    pub(super) stage: AttemptStage,
    pub(super) fingerprint: Fingerprint,
    /// The owner that admitted the attempt. It is dropped when the attempt settles.
    pub(super) token: Option<Token>,
    /// Examinations begun since one last returned.
    pub(super) strikes: u8,
    pub(super) admitted_at: u64,
    /// The event that settled the attempt or, until then, the one that last cleared its strikes.
    pub(super) marked_at: u64,
}

/// The half of a digest that is held in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint([u8; 16]);

impl Fingerprint {
    pub(super) fn of(key: &EffectKey) -> Self {
        let mut half = [0; 16];
        half.copy_from_slice(&key.digest().as_bytes()[..16]);
        Self(half)
    }
}

/// A history, as far as the rules need to see it.
pub(super) trait View {
    fn standing(&self, action: ActionKey) -> Option<Standing>;
    fn tenure(&self, environment: EnvironmentId) -> Option<Tenure>;
}

/// What an allowed event changes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    Nothing,
    Action(ActionKey, Standing),
    Environment(EnvironmentId, Tenure),
    Retention(NonZeroU32),
}

/// Where an event comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Log,
    /// A snapshot holds only each environment's last claim, so the epochs of its attempts are not checked again.
    #[cfg(feature = "std")]
    Snapshot,
}

/// Decides whether `event`, numbered `sequence`, may come next.
#[inline]
pub(super) fn judge(
    view: &impl View,
    sequence: u64,
    event: &Event<'_>,
    source: Source,
) -> Result<Change, Violation> {
    check_lengths(event)?;
    let may_act = |token: Token| match source {
        Source::Log => Tenure::check(view.tenure(token.environment()), token),
        #[cfg(feature = "std")]
        Source::Snapshot => Ok(()),
    };
    match *event {
        Event::Claimed { token, .. } => match view.tenure(token.environment()) {
            Some(Tenure { epoch: highest, .. }) if highest >= token.epoch() => {
                Err(Violation::EpochIssued { token, highest })
            }
            _ => Ok(Change::Environment(
                token.environment(),
                Tenure {
                    epoch: token.epoch(),
                    open: true,
                },
            )),
        },
        Event::Closed { token } => {
            Tenure::check(view.tenure(token.environment()), token)?;
            Ok(Change::Environment(
                token.environment(),
                Tenure {
                    epoch: token.epoch(),
                    open: false,
                },
            ))
        }
        Event::Admitted { ref key, .. } => {
            may_act(key.token())?;
            admit(view.standing(key.action()), sequence, key)
        }
        Event::Observed {
            attempt, verdict, ..
        } => observe(view.standing(attempt.action()), sequence, attempt, verdict),
        Event::Withdrawn { attempt } => {
            let now = at(view, attempt, AttemptStage::Admitted)?;
            Ok(settle(attempt, now, AttemptStage::Withdrawn, sequence))
        }
        Event::Prepared { attempt } => {
            let now = at(view, attempt, AttemptStage::Admitted)?;
            now.token.map_or(Ok(()), may_act)?;
            Ok(Change::Action(
                attempt.action(),
                Standing {
                    stage: AttemptStage::Prepared,
                    ..now
                },
            ))
        }
        Event::Examining { attempt } => {
            let now = at(view, attempt, AttemptStage::Prepared)?;
            Ok(Change::Action(
                attempt.action(),
                Standing {
                    strikes: now.strikes.saturating_add(1),
                    ..now
                },
            ))
        }
        Event::Inconclusive { attempt } => {
            let now = at(view, attempt, AttemptStage::Prepared)?;
            Ok(Change::Action(
                attempt.action(),
                Standing {
                    strikes: 0,
                    marked_at: sequence,
                    ..now
                },
            ))
        }
        Event::Parked { attempt } => {
            let now = at(view, attempt, AttemptStage::Prepared)?;
            Ok(Change::Action(
                attempt.action(),
                Standing {
                    stage: AttemptStage::Parked,
                    ..now
                },
            ))
        }
        Event::Retention { actions } => Ok(Change::Retention(actions)),
        Event::Barrier => Ok(Change::Nothing),
    }
}

#[inline]
pub(super) fn check_lengths(event: &Event<'_>) -> Result<(), Violation> {
    match event {
        Event::Claimed { name, .. } => check_len(TextField::Name, name.len()),
        Event::Admitted { name, note, .. } => {
            check_len(TextField::Name, name.len()).and(check_len(TextField::Note, note.len()))
        }
        Event::Observed { receipt, .. } => check_len(TextField::Receipt, receipt.len()),
        _ => Ok(()),
    }
}

#[inline]
pub(super) fn check_len(field: TextField, len: usize) -> Result<(), Violation> {
    if len > MAX_TEXT_LEN {
        Err(Violation::TooLong { field, len })
    } else {
        Ok(())
    }
}

#[inline]
fn admit(before: Option<Standing>, sequence: u64, key: &EffectKey) -> Result<Change, Violation> {
    let (action, attempt, fingerprint) = (key.action(), key.attempt(), Fingerprint::of(key));
    if let Some(before) = before {
        if before.fingerprint != fingerprint {
            return Err(Violation::Conflict { action });
        }
        if !matches!(
            before.stage,
            AttemptStage::NotApplied | AttemptStage::Withdrawn
        ) {
            return Err(Violation::OutOfOrder {
                attempt: action.attempt(before.attempt),
                stage: before.stage,
            });
        }
        if attempt.number() <= before.attempt {
            return Err(Violation::StaleAttempt {
                attempt,
                latest: before.attempt,
            });
        }
    }
    let standing = Standing {
        attempt: attempt.number(),
        stage: AttemptStage::Admitted,
        fingerprint,
        token: Some(key.token()),
        strikes: 0,
        admitted_at: sequence,
        marked_at: sequence,
    };
    Ok(Change::Action(action, standing))
}

#[inline]
fn observe(
    now: Option<Standing>,
    sequence: u64,
    attempt: AttemptKey,
    verdict: Verdict,
) -> Result<Change, Violation> {
    let now = now
        .filter(|now| now.attempt >= attempt.number())
        .ok_or(Violation::NotAdmitted { attempt })?;
    match now.verdict_of(attempt.number()) {
        Some(settled) if settled == verdict => Err(Violation::AlreadySettled { attempt, verdict }),
        Some(settled) => Err(Violation::Contradiction { attempt, settled }),
        None if now.stage.is_unknown() => {
            let stage = if verdict == Verdict::Applied {
                AttemptStage::Applied
            } else {
                AttemptStage::NotApplied
            };
            Ok(settle(attempt, now, stage, sequence))
        }
        None => Err(Violation::OutOfOrder {
            attempt,
            stage: now.stage,
        }),
    }
}

impl Standing {
    /// The recorded outcome of this attempt or an earlier one. Only an attempt that did nothing has a successor.
    pub(super) fn verdict_of(&self, attempt: Attempt) -> Option<Verdict> {
        match self.stage {
            _ if attempt > self.attempt => None,
            _ if attempt < self.attempt => Some(Verdict::NotApplied),
            AttemptStage::Applied => Some(Verdict::Applied),
            AttemptStage::NotApplied => Some(Verdict::NotApplied),
            _ => None,
        }
    }
}

#[inline]
fn at(view: &impl View, attempt: AttemptKey, stage: AttemptStage) -> Result<Standing, Violation> {
    match view.standing(attempt.action()) {
        Some(now) if now.attempt > attempt.number() => Err(Violation::StaleAttempt {
            attempt,
            latest: now.attempt,
        }),
        Some(now) if now.attempt == attempt.number() && now.stage == stage => Ok(now),
        Some(now) if now.attempt == attempt.number() => Err(Violation::OutOfOrder {
            attempt,
            stage: now.stage,
        }),
        _ => Err(Violation::NotAdmitted { attempt }),
    }
}

#[inline]
fn settle(attempt: AttemptKey, now: Standing, stage: AttemptStage, sequence: u64) -> Change {
    Change::Action(
        attempt.action(),
        Standing {
            stage,
            token: None,
            strikes: 0,
            marked_at: sequence,
            ..now
        },
    )
}
