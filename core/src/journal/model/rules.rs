//! Which event may follow which. Live appends and recovery both answer to these rules.

use core::num::NonZeroU32;

use super::event::{Event, Verdict};
use super::violation::{AttemptStage, TextField, Violation};
use crate::fencing::{ActionKey, Attempt, AttemptKey, EffectKey, EnvironmentId, Tenure, Token};

/// Where an action stands.
#[derive(Clone, Copy, Debug)]
pub(in crate::journal) struct Standing {
    pub(in crate::journal) attempt: Attempt,
    pub(in crate::journal) stage: AttemptStage,
    pub(in crate::journal) fingerprint: Fingerprint,
    /// The owner that admitted the attempt. It is dropped when the attempt settles.
    pub(in crate::journal) token: Option<Token>,
    /// Examinations begun since one last returned.
    pub(in crate::journal) strikes: u8,
    pub(in crate::journal) admitted_at: u64,
    /// The event that settled the attempt or, until then, the one that last cleared its strikes.
    pub(in crate::journal) marked_at: u64,
}

/// The half of a digest that is held in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) struct Fingerprint([u8; 16]);

impl Fingerprint {
    pub(in crate::journal) fn of(key: &EffectKey) -> Self {
        let mut half = [0; 16];
        half.copy_from_slice(&key.digest().as_bytes()[..16]);
        Self(half)
    }
}

/// A history, as far as the rules need to see it.
pub(in crate::journal) trait View {
    fn standing(&self, action: ActionKey) -> Option<Standing>;
    fn tenure(&self, environment: EnvironmentId) -> Option<Tenure>;
}

/// What an allowed event changes.
#[derive(Clone, Copy, Debug)]
pub(in crate::journal) enum Change {
    Nothing,
    Action(ActionKey, Standing),
    Environment(EnvironmentId, Tenure),
    Retention(NonZeroU32),
}

/// Where an event comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) enum Source {
    Log,
    /// A snapshot holds only each environment's last claim, so the epochs of its attempts are not
    /// checked again.
    #[cfg(feature = "std")]
    Snapshot,
}

/// Decides whether `event`, numbered `sequence`, may come next.
#[inline]
pub(in crate::journal) fn judge(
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
        Event::Settled {
            ref key, verdict, ..
        } => {
            let now = Standing::new(key, sequence);
            Ok(settle(key.attempt(), now, verdict.into(), sequence))
        }
        Event::Resent { attempt, token } => {
            may_act(token)?;
            at(view, attempt, AttemptStage::Prepared).map(|_| Change::Nothing)
        }
        Event::Barrier
        | Event::ForgetAfter { .. }
        | Event::Identified { .. }
        | Event::Sealed { .. } => Ok(Change::Nothing),
    }
}

#[inline]
pub(in crate::journal) fn check_lengths(event: &Event<'_>) -> Result<(), Violation> {
    match event {
        Event::Claimed { name, .. } => check_len(TextField::Name, name.len()),
        Event::Admitted { name, note, .. } => {
            check_len(TextField::Name, name.len()).and(check_len(TextField::Note, note.len()))
        }
        Event::Observed { receipt, .. } | Event::Settled { receipt, .. } => {
            check_len(TextField::Receipt, receipt.len())
        }
        _ => Ok(()),
    }
}

#[inline]
pub(in crate::journal) fn check_len(field: TextField, len: usize) -> Result<(), Violation> {
    if len > field.limit() {
        Err(Violation::TooLong { field, len })
    } else {
        Ok(())
    }
}

#[inline]
fn admit(before: Option<Standing>, sequence: u64, key: &EffectKey) -> Result<Change, Violation> {
    let (action, attempt, fingerprint) = (key.action(), key.attempt(), Fingerprint::of(key));
    if let Some(before) = before {
        // A digest of zeros stands for a payload that nobody knows.
        if ![fingerprint, Fingerprint([0; 16])].contains(&before.fingerprint) {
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
    Ok(Change::Action(action, Standing::new(key, sequence)))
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
        None if now.stage.is_unknown() => Ok(settle(attempt, now, verdict.into(), sequence)),
        None => Err(Violation::OutOfOrder {
            attempt,
            stage: now.stage,
        }),
    }
}

impl Standing {
    /// An attempt that was admitted by the event `sequence`.
    #[inline]
    pub(in crate::journal) fn new(key: &EffectKey, sequence: u64) -> Self {
        Self {
            attempt: key.attempt().number(),
            stage: AttemptStage::Admitted,
            fingerprint: Fingerprint::of(key),
            token: Some(key.token()),
            strikes: 0,
            admitted_at: sequence,
            marked_at: sequence,
        }
    }

    /// The recorded outcome of this attempt or an earlier one. Only an attempt that did nothing has
    /// a successor.
    pub(in crate::journal) fn verdict_of(&self, attempt: Attempt) -> Option<Verdict> {
        match self.stage {
            _ if attempt > self.attempt => None,
            _ if attempt < self.attempt => Some(Verdict::NotApplied),
            AttemptStage::Applied => Some(Verdict::Applied),
            AttemptStage::NotApplied => Some(Verdict::NotApplied),
            AttemptStage::Rejected => Some(Verdict::Rejected),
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
