//! What each call of the seam does to its action's row.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::op::{Change, Context, Decision, Step, Stored};
use crate::fencing::{ActionKey, EffectKey, EnvironmentId, Epoch, Tenure, Token};
use crate::journal::backend::{
    Begun, Correction, Ending, Examination, Finish, Impact, Intent, Plan, Recording, Retention,
};
use crate::journal::model::{AttemptStage, Event, Source, Standing, View, Witness, judge};
use crate::journal::values::{Ack, ActionStatus, JournalError, Outcome};

type Decided<T> = Result<Decision<T>, JournalError>;

pub(super) struct Begin(pub(super) Arc<Intent>);

impl Step for Begin {
    type Output = Begun;

    fn action(&self) -> ActionKey {
        self.0.key
    }

    fn guess(&self, cx: &Context<'_>) -> Option<Decision<Begun>> {
        self.decide(None, cx).ok()
    }

    fn decide(&self, stored: Option<Stored>, cx: &Context<'_>) -> Decided<Begun> {
        let token = self.0.token;
        let tenancy = cx.tenancies.get(&token.environment());
        let retention = Retention {
            age: stored.as_ref().and_then(|stored| stored.age),
            ever_forgets: tenancy.is_some_and(|tenancy| tenancy.forgets),
            unique: cx.unique,
        };
        let found = stored.as_ref().map(|stored| &stored.status);
        let previous = found.map_or(0, |found| found.version);
        let take = |status: ActionStatus, then| {
            let holder = cx.holder(token, &status);
            let guard = Some(token);
            let change = Change {
                status,
                holder,
                guard,
            };
            Decision::Write(Box::new(change), then)
        };
        // No row is a bare intent, so nobody is asked whether one's owner is current.
        let plan = self.0.plan(found, retention, cx.now, |_| false)?;
        Ok(match (plan, stored) {
            // Somebody is preparing it at this moment, or running it inside a transaction.
            (Plan::Prepare(status) | Plan::Replace(status), _) if cx.was_busy => {
                Decision::Done(Begun::Elsewhere(Arc::new(status)))
            }
            (Plan::Prepare(mut status) | Plan::Replace(mut status), _) => {
                (status.stage, status.version) = (AttemptStage::Prepared, previous);
                take(status, |status, _| Begun::Prepared(Arc::new(status)))
            }
            (_, Some(stored)) if stored.other_holder.is_some() => {
                Decision::Done(Begun::Elsewhere(Arc::new(stored.status)))
            }
            (Plan::Resend, Some(stored)) => {
                take(stored.status, |status, _| Begun::Resent(Arc::new(status)))
            }
            (_, Some(stored)) => Decision::Done(Begun::Found(Arc::new(stored.status))),
            (_, None) => return Err(JournalError::Contended),
        })
    }

    fn in_doubt(&self, status: ActionStatus, error: JournalError) -> Result<Begun, JournalError> {
        let ending = match status.sequence {
            0 => Ending::Unsent,
            _sent_again => Ending::LetGo,
        };
        Ok(Begun::InDoubt(Arc::new(status), ending, error))
    }
}

impl Step for Finish {
    type Output = Impact;

    fn action(&self) -> ActionKey {
        self.held.key.action()
    }

    fn guess(&self, cx: &Context<'_>) -> Option<Decision<Impact>> {
        let Recording::Observe(outcome, witness) = self.first_word() else {
            return None;
        };
        // A reconciler has the row as it was before its strike.
        let change = (witness != Witness::Reconciler)
            .then(|| observed((*self.held).clone(), &outcome, witness, cx))?;
        Some(Decision::Write(change, |_, _| Impact::Ordinary))
    }

    fn decide(&self, stored: Option<Stored>, cx: &Context<'_>) -> Decided<Impact> {
        let (held, found) = (&*self.held, stored.as_ref().map(|stored| &stored.status));
        let previous = found.map_or(0, |found| found.version);
        let is_still_unknown = found.is_some_and(|found| match self.ending {
            // Under any other version, somebody else may have sent it since.
            Ending::Unsent => found.version == held.version,
            _ => found.stage.is_unknown() && is_same(found, held),
        });
        let recording = match is_still_unknown {
            true if previous == held.version => self.first_word(),
            true => self.word_after_others(),
            false => self.late_word(found)?,
        };
        let change = match (recording, stored) {
            (Recording::Observe(outcome, witness), Some(stored)) => {
                observed(stored.status, &outcome, witness, cx)
            }
            (Recording::Overrule(mut status, impact), _) => {
                status.version = previous;
                return Ok(Decision::Write(
                    settled(*status, cx),
                    match impact {
                        Impact::Ordinary => |_, _| Impact::Ordinary,
                        Impact::Overruled => |_, _| Impact::Overruled,
                        Impact::RanTwice => |_, _| Impact::RanTwice,
                    },
                ));
            }
            (Recording::Acquit, Some(mut stored)) if stored.other_holder.is_none() => {
                match self.ending {
                    Ending::LetGo if stored.is_held_here => {}
                    Ending::Inconclusive if stored.status.stage == AttemptStage::Prepared => {
                        stored.status.strikes = 0;
                    }
                    _ => return Ok(Decision::Done(Impact::Ordinary)),
                }
                Box::new(Change {
                    status: stored.status,
                    holder: None,
                    guard: None,
                })
            }
            // Once the row has changed, the prepare in doubt cannot follow it.
            (Recording::Cancel, stored) if stored.iter().all(|it| precedes(&it.status, held)) => {
                let unsent = ActionStatus {
                    version: previous,
                    ..held.clone()
                };
                observed(unsent, &Outcome::not_applied([]), Witness::Dispatcher, cx)
            }
            _ => return Ok(Decision::Done(Impact::Ordinary)),
        };
        Ok(Decision::Write(change, |_, _| Impact::Ordinary))
    }
}

pub(super) struct LookUp(pub(super) ActionKey);

impl Step for LookUp {
    type Output = Option<ActionStatus>;

    fn action(&self) -> ActionKey {
        self.0
    }

    fn decide(&self, stored: Option<Stored>, cx: &Context<'_>) -> Decided<Self::Output> {
        let kept = stored.filter(|it| !Retention::has_expired(it.age, &it.status, cx.now));
        Ok(Decision::Done(kept.map(|stored| stored.status)))
    }
}

pub(super) struct Examine {
    pub(super) owner: Token,
    pub(super) key: EffectKey,
    pub(super) park_after: u8,
}

impl Step for Examine {
    type Output = Examination;

    fn action(&self) -> ActionKey {
        self.key.action()
    }

    fn decide(&self, stored: Option<Stored>, cx: &Context<'_>) -> Decided<Examination> {
        let free = stored.filter(|it| it.status.key == self.key && it.other_holder.is_none());
        let mut status = match free.map(|stored| stored.status) {
            Some(status) if status.stage == AttemptStage::Prepared => status,
            Some(status) if status.stage == AttemptStage::Parked => {
                return Ok(Decision::Done(Examination::Parked));
            }
            _ => return Ok(Decision::Done(Examination::Needless)),
        };
        let mut holder = None;
        if status.strikes >= self.park_after {
            status.stage = AttemptStage::Parked;
        } else {
            status.strikes += 1;
            holder = cx.holder(self.owner, &status);
        }
        let change = Change {
            status,
            holder,
            guard: Some(self.owner),
        };
        Ok(Decision::Write(
            Box::new(change),
            |status, _| match status.stage {
                AttemptStage::Parked => Examination::Parked,
                _ => Examination::Open,
            },
        ))
    }

    /// The look-up goes ahead, since only its ending clears a strike that may have landed.
    fn in_doubt(
        &self,
        status: ActionStatus,
        error: JournalError,
    ) -> Result<Examination, JournalError> {
        match status.stage {
            AttemptStage::Prepared => Ok(Examination::Open),
            _ => Err(error),
        }
    }
}

pub(super) struct Correct {
    pub(super) correction: Correction,
    /// That of the environment that it records an action in.
    pub(super) epoch: Option<Epoch>,
}

impl Step for Correct {
    type Output = Ack;

    fn action(&self) -> ActionKey {
        self.correction.action()
    }

    fn decide(&self, stored: Option<Stored>, cx: &Context<'_>) -> Decided<Ack> {
        let is_elsewhere = stored.as_ref().is_some_and(|it| it.other_holder.is_some());
        let found = stored.map(|stored| stored.status);
        let change = match &self.correction {
            &Correction::Resolve(attempt, ref outcome) => {
                let event = Event::Observed {
                    attempt,
                    verdict: outcome.verdict,
                    witness: Witness::Operator,
                    receipt: &[],
                };
                judge(&OneAction(found.as_ref()), 0, &event, Source::Log)?;
                let status = found.filter(|_| !is_elsewhere);
                let status = status.ok_or(JournalError::InProgress { attempt })?;
                observed(status, outcome, Witness::Operator, cx)
            }
            other => settled(other.apply(found, |_| self.epoch)?, cx),
        };
        Ok(Decision::Write(change, |_, ack| ack))
    }
}

/// A history of one action, for the ladder's rules to judge an outcome by.
struct OneAction<'a>(Option<&'a ActionStatus>);

impl View for OneAction<'_> {
    fn standing(&self, _: ActionKey) -> Option<Standing> {
        self.0.map(|status| Standing {
            stage: status.stage,
            ..Standing::new(&status.key, status.sequence)
        })
    }

    fn tenure(&self, _: EnvironmentId) -> Option<Tenure> {
        None
    }
}

fn is_same(one: &ActionStatus, other: &ActionStatus) -> bool {
    (one.key, one.incarnation) == (other.key, other.incarnation)
}

/// Whether `found` is an attempt that did nothing, and that `next` was to follow.
fn precedes(found: &ActionStatus, next: &ActionStatus) -> bool {
    matches!(
        found.stage,
        AttemptStage::NotApplied | AttemptStage::Withdrawn
    ) && found.key.attempt().number() < next.key.attempt().number()
}

fn observed(
    mut status: ActionStatus,
    outcome: &Outcome,
    witness: Witness,
    cx: &Context<'_>,
) -> Box<Change> {
    status.settle(outcome, witness);
    settled(status, cx)
}

fn settled(mut status: ActionStatus, cx: &Context<'_>) -> Box<Change> {
    (status.sequence, status.millis, status.strikes) = (0, cx.now.wall, 0);
    Box::new(Change {
        status,
        holder: None,
        guard: None,
    })
}
