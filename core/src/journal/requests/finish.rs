//! The commit after an effect or a look-up.

use alloc::vec::Vec;

use crate::journal::backend::{Finish, Impact, Recorded, Recording};
use crate::journal::engine::Draft;
use crate::journal::model::{AttemptStage, Details, Event, MAX_RECEIPT_LEN, Record, View};
use crate::journal::queue::{Done, Request};
use crate::journal::values::JournalError;

pub(super) struct FinishAll(pub(super) Vec<Finish>);

impl Request for FinishAll {
    type Staged = Vec<Recorded>;
    type Output = Vec<Recorded>;

    const FOLLOW_UP: bool = true;

    fn payload_len(&self) -> usize {
        self.0.iter().map(|finish| 64 + finish.payload_len()).sum()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Self::Staged, JournalError> {
        Ok(self.0.iter().map(|finish| record(draft, finish)).collect())
    }

    fn finish(
        &self,
        results: Self::Staged,
        done: &mut Done<'_>,
    ) -> Result<Self::Output, JournalError> {
        Ok(results
            .into_iter()
            .map(|result| done.engine.checked(result))
            .collect())
    }
}

fn record(draft: &mut Draft<'_>, finish: &Finish) -> Recorded {
    let (key, attempt) = (finish.held.key, finish.held.key.attempt());
    let stage = draft.standing(attempt.action()).and_then(|now| {
        (now.attempt == attempt.number() && now.token == Some(key.token())).then_some(now.stage)
    });
    let recording = match stage {
        Some(stage) if stage.is_unknown() => match draft.check_owner(key.token()) {
            Ok(()) => finish.first_word(),
            Err(_replaced) => finish.word_after_others(),
        },
        _ => finish.late_word(draft.status(attempt.action())?.as_ref())?,
    };
    match recording {
        Recording::Observe(outcome, witness) => {
            let (verdict, len) = (outcome.verdict, outcome.receipt.len());
            let (receipt, lost_receipt) = match len > MAX_RECEIPT_LEN {
                true => (&[][..], len as u64),
                false => (&*outcome.receipt, 0),
            };
            let observed = Record {
                sequence: 0,
                millis: draft.now.wall,
                event: Event::Observed {
                    attempt,
                    verdict,
                    witness,
                    receipt,
                },
                details: Details {
                    lost_receipt,
                    ..Details::NONE
                },
            };
            draft.write_records(|| [observed])?;
        }
        Recording::Overrule(status, impact) => return draft.overrule(*status).map(|()| impact),
        Recording::Acquit if stage == Some(AttemptStage::Prepared) => {
            draft.write([Event::Inconclusive { attempt }])?;
        }
        // Once the tail has moved, the batch in doubt cannot follow it.
        Recording::Cancel => draft.write([Event::Barrier])?,
        Recording::Acquit | Recording::Nothing => {}
    }
    Ok(Impact::Ordinary)
}
