//! What a dispatch does about the status that it finds.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use super::clock::Now;
use super::finish::Ending;
use crate::fencing::{ActionKey, Attempt, AttemptKey, EffectKey, Token};
use crate::journal::model::{AttemptStage, Declared, Landing, Lands, Violation};
use crate::journal::values::{
    ANY_PAYLOAD, Action, ActionStatus, DispatchError, Dispatched, JournalError,
};

/// One call's wish to run an action.
#[derive(Debug)]
pub(in crate::journal) struct Intent {
    pub(in crate::journal) action: Action,
    pub(in crate::journal) key: ActionKey,
    pub(in crate::journal) token: Token,
    /// The environment's declaration.
    pub(in crate::journal) default: Option<Lands>,
}

/// What an environment forgets.
#[derive(Clone, Copy, Debug)]
pub(in crate::journal) struct Retention {
    pub(in crate::journal) age: Option<Duration>,
    /// Whether any of its actions can have been forgotten, or is going to be.
    pub(in crate::journal) ever_forgets: bool,
    /// A number that is never given again, and is not 0.
    pub(in crate::journal) unique: u64,
}

/// The step for a backend to take.
pub(in crate::journal) enum Plan {
    /// Store this attempt as prepared, in place of any that was found.
    Prepare(ActionStatus),
    /// The same, for an action that is old enough to be forgotten and so begins afresh.
    Replace(ActionStatus),
    /// Check that the owner is current, durably, and let it send the unknown attempt again.
    Resend,
    /// Change nothing: the status is the answer.
    Answer,
}

/// The step that a backend took.
pub(in crate::journal) enum Begun {
    Prepared(Arc<ActionStatus>),
    Resent(Arc<ActionStatus>),
    Found(Arc<ActionStatus>),
    /// Another process has it in hand.
    Elsewhere(Arc<ActionStatus>),
    /// The attempt may or may not have been prepared or taken in hand. The ending undoes that.
    InDoubt(Arc<ActionStatus>, Ending, JournalError),
}

impl Retention {
    /// `age` is that of the action's environment.
    pub(in crate::journal) fn has_expired(
        age: Option<Duration>,
        status: &ActionStatus,
        now: Now,
    ) -> bool {
        let own = (status.lifetime != 0).then(|| Duration::from_millis(status.lifetime));
        own.or(age)
            .is_some_and(|age| Self::is_older(age, status, now))
    }

    pub(in crate::journal) fn is_older(age: Duration, status: &ActionStatus, now: Now) -> bool {
        let elapsed = Duration::from_millis(now.earliest.saturating_sub(status.millis));
        // Both times are rounded down, so only a difference above the age proves it.
        status.stage.is_settled() && !status.ran_twice && elapsed > age
    }
}

impl Intent {
    /// `is_current` says whether an owner may still act.
    pub(in crate::journal) fn plan(
        &self,
        found: Option<&ActionStatus>,
        retention: Retention,
        now: Now,
        is_current: impl FnOnce(Token) -> bool,
    ) -> Result<Plan, Violation> {
        let may_be_forgotten = retention.ever_forgets || self.action.lifetime.is_some();
        let incarnation = if may_be_forgotten {
            retention.unique
        } else {
            0
        };
        let Some(found) = found else {
            return Ok(Plan::Prepare(self.attempt(
                Attempt::FIRST,
                incarnation,
                now,
            )));
        };
        let (attempt, latest) = (found.key.attempt(), found.key.attempt().number());
        let next = latest
            .next()
            .ok_or(Violation::StaleAttempt { attempt, latest });
        if Retention::has_expired(retention.age, found, now) {
            return Ok(Plan::Replace(self.attempt(next?, retention.unique, now)));
        }
        Ok(match found.stage {
            _ if !self.matches(found) => Plan::Answer,
            AttemptStage::Prepared if self.may_resend(found, now) => Plan::Resend,
            // An intent whose owner is fenced can never be prepared.
            AttemptStage::Admitted if is_current(found.key.token()) => Plan::Answer,
            AttemptStage::Admitted | AttemptStage::NotApplied | AttemptStage::Withdrawn => {
                Plan::Prepare(ActionStatus {
                    first_millis: found.first_millis,
                    ..self.attempt(next?, found.incarnation, now)
                })
            }
            _ => Plan::Answer,
        })
    }

    /// What to tell a caller that has found `status`, or `None` if it may try again.
    pub(in crate::journal) fn answer(
        &self,
        status: &ActionStatus,
    ) -> Option<Result<Dispatched, DispatchError>> {
        let (name, attempt) = (|| self.action.name.clone(), status.key.attempt());
        Some(Err(match status.stage {
            _ if !self.matches(status) => self.refusal_beside(status),
            AttemptStage::NotApplied | AttemptStage::Withdrawn => return None,
            AttemptStage::Admitted => self.in_progress(attempt),
            AttemptStage::Prepared | AttemptStage::Parked => DispatchError::Unknown {
                name: name(),
                attempt,
                cause: None,
            },
            _ if status.lost_receipt != 0 => DispatchError::ReceiptTooLong {
                name: name(),
                attempt,
                verdict: status.verdict()?,
                len: status.lost_receipt as usize,
            },
            AttemptStage::Rejected => DispatchError::Rejected {
                name: name(),
                settlement: Box::new(status.settlement()?),
            },
            AttemptStage::Applied => {
                return status.settlement().map(Dispatched::AlreadyApplied).map(Ok);
            }
        }))
    }

    /// What to tell a caller while somebody else has the attempt `held` in hand.
    pub(in crate::journal) fn refusal_beside(&self, held: &ActionStatus) -> DispatchError {
        match self.matches(held) {
            true => self.in_progress(held.key.attempt()),
            false => DispatchError::Conflict {
                name: self.action.name.clone(),
                action: self.key,
            },
        }
    }

    pub(in crate::journal) fn lands(&self) -> Option<Lands> {
        self.action.lands.or(self.default)
    }

    fn in_progress(&self, attempt: AttemptKey) -> DispatchError {
        DispatchError::InProgress {
            name: self.action.name.clone(),
            attempt,
        }
    }

    fn matches(&self, status: &ActionStatus) -> bool {
        [self.action.digest, ANY_PAYLOAD].contains(&status.key.digest())
            && status.is_open_to(self.action.audience())
    }

    fn may_resend(&self, status: &ActionStatus, now: Now) -> bool {
        let Some(Lands(Landing::DeduplicatedFor(window))) = status.lands_or(self.default) else {
            return false;
        };
        // A first attempt in the future shows that a clock is wrong, and then nothing is known.
        let elapsed = now
            .latest
            .checked_sub(status.first_millis)
            .map(Duration::from_millis);
        elapsed.is_some_and(|elapsed| elapsed < window - window / 10)
    }

    fn attempt(&self, number: Attempt, incarnation: u64, now: Now) -> ActionStatus {
        let key = EffectKey::new(self.key.attempt(number), self.action.digest, self.token);
        ActionStatus {
            declared: self.lands().map_or(Declared::Nothing, Declared::As),
            incarnation,
            ..ActionStatus::of(&self.action, key, now.wall)
        }
    }
}
