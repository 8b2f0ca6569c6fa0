//! The commit before an effect: prepare an attempt, or recall the one that was applied.

use super::draft::Draft;
use super::finish::{Ending, Running};
use super::fold::fetch;
use super::request::{Done, Request};
use super::rules::{Fingerprint, TextField, View, check_len};
use super::{Action, AttemptStage, Event, JournalError, Settlement, Violation};
use crate::fencing::{Attempt, EffectKey, Tenure, Token};

/// Admits and prepares the next attempt at an action, in one batch.
pub(super) struct Begin {
    token: Token,
    action: Action,
}

pub(super) enum Plan {
    Run(EffectKey),
    /// The numbers of the intent and the outcome of the attempt that was applied.
    Recall([u64; 2]),
    /// It was applied, though the journal says otherwise.
    Disputed(Settlement),
}

pub(super) enum Begun {
    Prepared(Running),
    AlreadyApplied(Settlement),
}

impl Begin {
    pub(super) fn new(token: Token, action: Action) -> Result<Self, JournalError> {
        check_len(TextField::Name, action.name.len())?;
        check_len(TextField::Note, action.note.len())?;
        Ok(Self { token, action })
    }
}

impl Request for Begin {
    type Staged = Plan;
    type Output = Begun;

    fn payload_len(&self) -> usize {
        self.action.name.len() + self.action.note.len()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Plan, JournalError> {
        let Action {
            digest,
            revision,
            name,
            note,
            ..
        } = &self.action;
        let is_current = |token: Token| Tenure::check(draft.tenure(token.environment()), token);
        is_current(self.token).map_err(Violation::Fenced)?;
        let action = self.action.key(self.token.environment());
        let numbered = |number| {
            EffectKey::new(action.attempt(number), *digest, self.token).with_revision(*revision)
        };
        let (mut key, mut withdrawal) = (numbered(Attempt::FIRST), None);
        if let Some(now) = draft.standing(action) {
            let attempt = action.attempt(now.attempt);
            match now.stage {
                _ if now.fingerprint != Fingerprint::of(&key) => {
                    return Err(Violation::Conflict { action }.into());
                }
                AttemptStage::Applied => return Ok(Plan::Recall([now.admitted_at, now.marked_at])),
                AttemptStage::Prepared if draft.is_running(attempt) => {
                    return Err(JournalError::InProgress { attempt });
                }
                AttemptStage::Prepared | AttemptStage::Parked => {
                    return Err(Violation::OutOfOrder {
                        attempt,
                        stage: now.stage,
                    }
                    .into());
                }
                AttemptStage::Admitted
                    if now.token.is_some_and(|token| is_current(token).is_ok()) =>
                {
                    return Err(JournalError::InProgress { attempt });
                }
                // Its owner is fenced, so it can never be prepared.
                AttemptStage::Admitted => withdrawal = Some(Event::Withdrawn { attempt }),
                AttemptStage::NotApplied | AttemptStage::Withdrawn => {}
            }
            key = numbered(now.attempt.next().ok_or(Violation::StaleAttempt {
                attempt,
                latest: now.attempt,
            })?);
        }
        if let Some(attempt) = draft.overtaken(key.attempt()) {
            return Err(JournalError::InProgress { attempt });
        }
        if let Some(seen) = draft.scratch.disputed.get(&action) {
            return if seen.key.digest() == key.digest() {
                Ok(Plan::Disputed(seen.clone()))
            } else {
                Err(Violation::Conflict { action }.into())
            };
        }
        let climb = [
            Event::Admitted { key, name, note },
            Event::Prepared {
                attempt: key.attempt(),
            },
        ];
        draft.write(withdrawal.into_iter().chain(climb))?;
        draft.scratch.begun.push(key);
        Ok(Plan::Run(key))
    }

    fn finish(&self, plan: Plan, done: Done<'_>) -> Result<Begun, JournalError> {
        let sequences = match plan {
            Plan::Run(key) => {
                return Ok(Begun::Prepared(Running::new(
                    key,
                    Ending::NeverStarted,
                    done,
                )));
            }
            Plan::Disputed(settlement) => return Ok(Begun::AlreadyApplied(settlement)),
            Plan::Recall(sequences) => sequences,
        };
        let (mut admitted, mut settlement) = (None, None);
        let read = fetch(&mut *done.engine.store, &sequences, |record| {
            match record.event {
                Event::Admitted { key, .. } => admitted = Some(key),
                Event::Observed {
                    witness, receipt, ..
                } => {
                    settlement = admitted.map(|key| Settlement {
                        key,
                        witness,
                        receipt: receipt.into(),
                    });
                }
                _ => {}
            }
        });
        done.engine.checked(read)?;
        settlement
            .map(Begun::AlreadyApplied)
            .ok_or(JournalError::Contended)
    }
}
