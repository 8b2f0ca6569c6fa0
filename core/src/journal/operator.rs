//! What an operator asks of a journal: its status, its unknown attempts, and to settle one.

use alloc::vec::Vec;

use super::draft::Draft;
use super::request::{Done, Request};
use super::rules::{TextField, check_len};
use super::{Ack, Event, JournalError, Outcome, Status, Unknown, Witness};
use crate::fencing::AttemptKey;

pub(super) struct Report;

impl Request for Report {
    type Staged = ();
    type Output = Status;

    fn stage(&self, _: &mut Draft<'_>) -> Result<(), JournalError> {
        Ok(())
    }

    fn finish(&self, (): (), Done { engine, .. }: Done<'_>) -> Result<Status, JournalError> {
        Ok(Status {
            contradictions: engine.contradictions,
            compaction_error: engine.schedule.last_error.clone(),
            ..engine.fold.status()
        })
    }
}

pub(super) struct ListUnknowns;

impl Request for ListUnknowns {
    type Staged = ();
    type Output = Vec<Unknown>;

    // Dispatches later in the same batch would be prepared, and not yet marked as running.
    const ENDS_GROUP: bool = true;

    fn stage(&self, _: &mut Draft<'_>) -> Result<(), JournalError> {
        Ok(())
    }

    fn finish(&self, (): (), Done { engine, .. }: Done<'_>) -> Result<Vec<Unknown>, JournalError> {
        let unknowns = engine.fold.unknowns(&mut *engine.store, |attempt, _| {
            !engine.running.contains_key(&attempt)
        });
        engine.checked(unknowns)
    }
}

pub(super) struct Resolve {
    attempt: AttemptKey,
    outcome: Outcome,
}

impl Resolve {
    pub(super) fn new(attempt: AttemptKey, outcome: Outcome) -> Result<Self, JournalError> {
        check_len(TextField::Receipt, outcome.receipt.len())?;
        Ok(Self { attempt, outcome })
    }
}

impl Request for Resolve {
    type Staged = ();
    type Output = Ack;

    fn payload_len(&self) -> usize {
        self.outcome.receipt.len()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<(), JournalError> {
        let Self {
            attempt,
            outcome: Outcome {
                verdict,
                ref receipt,
            },
        } = *self;
        if draft.is_running(attempt) {
            return Err(JournalError::InProgress { attempt });
        }
        draft.write([Event::Observed {
            attempt,
            verdict,
            witness: Witness::Operator,
            receipt,
        }])
    }

    fn finish(&self, (): (), done: Done<'_>) -> Result<Ack, JournalError> {
        Ok(done.ack)
    }
}
