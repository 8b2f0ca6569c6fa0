//! Events that a caller writes itself.

use alloc::vec::Vec;

use crate::SettingError;
use crate::journal::engine::Draft;
use crate::journal::format::{Decoder, Encoder, Position};
use crate::journal::model::{Details, Event, Record, check_lengths};
use crate::journal::queue::{Done, Request};
use crate::journal::values::{Ack, JournalError};

pub(in crate::journal) const MAX_APPEND: usize = 1024;
/// Enough for that many intents of the largest size, or for two receipts.
const MAX_BYTES: u64 = 9 << 18;

pub(in crate::journal) struct Append {
    expected: Option<Position>,
    /// The events, encoded so that the request owns them in one allocation.
    bytes: Vec<u8>,
}

impl Append {
    pub(in crate::journal) fn new(
        expected: Option<Position>,
        events: &[Event<'_>],
    ) -> Result<Self, JournalError> {
        SettingError::check(
            "the number of events in an append",
            events.len() as u64,
            1,
            MAX_APPEND as u64,
        )?;
        let (mut encoder, mut bytes) = (
            Encoder::default(),
            Vec::with_capacity(128 * events.len() + 64),
        );
        for (sequence, &event) in (1..).zip(events) {
            check_lengths(&event)?;
            encoder.push(
                &mut bytes,
                &Record {
                    sequence,
                    millis: 0,
                    event,
                    details: Details::NONE,
                },
            );
            SettingError::check("the bytes in an append", bytes.len() as u64, 0, MAX_BYTES)?;
        }
        Ok(Self { expected, bytes })
    }
}

impl Request for Append {
    /// The tail that was expected, if it has moved.
    type Staged = Option<Position>;
    type Output = Ack;

    fn payload_len(&self) -> usize {
        self.bytes.len()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Self::Staged, JournalError> {
        let moved = self
            .expected
            .filter(|expected| *expected != draft.fold.tail() || !draft.is_empty());
        if moved.is_none() {
            let mut decoder = Decoder::new(&self.bytes);
            draft.write(core::iter::from_fn(move || {
                decoder.next().ok()?.map(|record| record.event)
            }))?;
        }
        Ok(moved)
    }

    fn finish(&self, moved: Self::Staged, done: &mut Done<'_>) -> Result<Ack, JournalError> {
        let actual = done.ack.position;
        moved.map_or(Ok(done.ack), |expected| {
            Err(JournalError::TailMoved { expected, actual })
        })
    }
}
