//! What an operator asks of a journal: its status, a compaction, and a correction.

use alloc::boxed::Box;

use crate::journal::backend::Correction;
use crate::journal::engine::Draft;
use crate::journal::model::{Event, Witness};
use crate::journal::queue::{Done, Request};
use crate::journal::values::{Ack, JournalError, Status};
use crate::sync::oneshot::{Receiver, channel};

pub(in crate::journal) struct Report;

impl Request for Report {
    type Staged = ();
    type Output = Status;

    fn stage(&self, _: &mut Draft<'_>) -> Result<(), JournalError> {
        Ok(())
    }

    fn finish(&self, (): (), done: &mut Done<'_>) -> Result<Status, JournalError> {
        done.engine.status()
    }
}

/// Asks for a compaction that covers everything committed so far.
pub(in crate::journal) struct Compact;

impl Request for Compact {
    type Staged = ();
    type Output = Receiver<Result<(), JournalError>>;

    fn stage(&self, _: &mut Draft<'_>) -> Result<(), JournalError> {
        Ok(())
    }

    fn finish(&self, (): (), done: &mut Done<'_>) -> Result<Self::Output, JournalError> {
        let (sender, receiver) = channel();
        let reply = Box::new(|result| sender.send(result));
        done.compactions
            .push((done.engine.request_compaction(), reply));
        Ok(receiver)
    }
}

impl Request for Correction {
    type Staged = ();
    type Output = Ack;

    fn payload_len(&self) -> usize {
        self.outcome().receipt.len()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<(), JournalError> {
        if let Self::Resolve(attempt, outcome) = self {
            let (attempt, verdict, receipt) = (*attempt, outcome.verdict, &*outcome.receipt);
            return draft.write([Event::Observed {
                attempt,
                verdict,
                witness: Witness::Operator,
                receipt,
            }]);
        }
        let found = draft.status(self.action())?;
        let epoch_of = |environment| {
            draft
                .fold
                .ladder
                .environments
                .get(&environment)
                .map(|tenure| tenure.epoch)
        };
        let status = self.apply(found, epoch_of)?;
        draft.overrule(status)
    }

    fn finish(&self, (): (), done: &mut Done<'_>) -> Result<Ack, JournalError> {
        Ok(done.ack)
    }
}
