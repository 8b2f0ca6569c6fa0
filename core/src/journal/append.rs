//! Events that a caller writes itself.

use alloc::vec::Vec;

use super::codec::{Decoder, Encoder};
use super::draft::Draft;
use super::request::{Done, Request};
use super::rules::check_lengths;
use super::{Ack, Event, Journal, JournalError, Position, Record};
use crate::SettingError;

pub(super) struct Append {
    expected: Option<Position>,
    /// The events, encoded so that the request owns them in one allocation.
    bytes: Vec<u8>,
}

impl Append {
    pub(super) fn new(
        expected: Option<Position>,
        events: &[Event<'_>],
    ) -> Result<Self, JournalError> {
        SettingError::check(
            "the number of events in an append",
            events.len() as u64,
            1,
            Journal::MAX_APPEND as u64,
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
                },
            );
        }
        Ok(Self { expected, bytes })
    }
}

impl Request for Append {
    type Staged = ();
    type Output = Ack;

    fn payload_len(&self) -> usize {
        self.bytes.len()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<(), JournalError> {
        let actual = draft.fold.tail();
        if let Some(expected) = self
            .expected
            .filter(|expected| *expected != actual || !draft.is_empty())
        {
            return Err(JournalError::TailMoved { expected, actual });
        }
        let mut decoder = Decoder::new(&self.bytes);
        draft.write(core::iter::from_fn(move || {
            decoder.next().ok()?.map(|record| record.event)
        }))
    }

    fn finish(&self, (): (), done: Done<'_>) -> Result<Ack, JournalError> {
        Ok(done.ack)
    }
}
