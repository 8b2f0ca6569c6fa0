//! What an operator's word does to the status that it finds.

use alloc::boxed::Box;

use crate::fencing::{
    ActionKey, Attempt, AttemptKey, EffectKey, EnvironmentId, Epoch, Fenced, Token,
};
use crate::journal::model::{Audience, Verdict, Violation, Witness};
use crate::journal::values::{Action, ActionStatus, Outcome};

#[derive(Debug)]
pub(in crate::journal) enum Correction {
    /// Settles an unknown attempt.
    Resolve(AttemptKey, Outcome),
    /// Replaces a settlement.
    Amend(ActionKey, Outcome),
    /// Stores an effect that the journal missed.
    Record(EnvironmentId, Box<Action>, Outcome),
}

impl Correction {
    pub(in crate::journal) fn action(&self) -> ActionKey {
        match self {
            Self::Resolve(attempt, _) => attempt.action(),
            Self::Amend(action, _) => *action,
            Self::Record(environment, action, _) => action.key(*environment),
        }
    }

    pub(in crate::journal) fn outcome(&self) -> &Outcome {
        let (Self::Resolve(_, outcome) | Self::Amend(_, outcome) | Self::Record(.., outcome)) =
            self;
        outcome
    }

    /// The status that an amendment or a record leaves.
    pub(in crate::journal) fn apply(
        &self,
        found: Option<ActionStatus>,
        epoch_of: impl FnOnce(EnvironmentId) -> Option<Epoch>,
    ) -> Result<ActionStatus, Violation> {
        let attempt = self.action().attempt(Attempt::FIRST);
        let mut status = match (self, found) {
            (_, Some(found)) if !found.stage.is_settled() => {
                return Err(Violation::OutOfOrder {
                    attempt: found.key.attempt(),
                    stage: found.stage,
                });
            }
            (Self::Record(_, action, _), Some(found))
                if action.tenant.is_some() && !found.is_open_to(action.audience()) =>
            {
                return Err(Violation::Conflict {
                    action: attempt.action(),
                });
            }
            (Self::Record(..), Some(found)) => match found.verdict() {
                None | Some(Verdict::NotApplied) => found,
                Some(verdict) => {
                    return Err(Violation::AlreadySettled {
                        attempt: found.key.attempt(),
                        verdict,
                    });
                }
            },
            (_, Some(found)) => found,
            (&Self::Record(environment, ref action, _), None) => {
                let epoch =
                    epoch_of(environment).ok_or(Fenced::UnknownEnvironment { environment })?;
                let key = EffectKey::new(attempt, action.digest, Token::new(environment, epoch));
                let mut status = ActionStatus::of(action, key, 0);
                if action.tenant.is_none() {
                    status.audience = Audience::Anyone;
                }
                status
            }
            (_, None) => return Err(Violation::NotAdmitted { attempt }),
        };
        status.ran_twice = false;
        status.settle(self.outcome(), Witness::Operator);
        Ok(status)
    }
}
