//! Writing a source's state into a copy that is on a log.

use alloc::vec::Vec;

use crate::fencing::Token;
use crate::journal::backend::{Now, WallClock};
use crate::journal::contents::Contents;
use crate::journal::engine::{Draft, Engine};
use crate::journal::model::{AttemptStage, Details, Event, Record, View};
use crate::journal::values::{ActionStatus, JournalError};

/// About how much goes into one batch.
const BATCH_BYTES: usize = 1 << 20;

/// Every step can be repeated, so a move that was cut off is finished by running it again.
pub(super) struct Writer {
    pub(super) engine: Engine,
    /// The time that the copy's own events are given.
    now: Now,
    queued: Vec<ActionStatus>,
    bytes: usize,
}

impl Writer {
    pub(super) fn new((mut engine, clock): (Engine, WallClock)) -> Self {
        engine.is_copying = true;
        Self {
            engine,
            now: clock.now(),
            queued: Vec::new(),
            bytes: 0,
        }
    }

    /// Has the copy end when its source did, so that it tells truly since when actions are missing.
    pub(super) fn backdate(&mut self, millis: u64) {
        if millis != 0 {
            (self.now.wall, self.now.earliest) = (millis, millis.min(self.now.earliest));
        }
    }

    pub(super) fn unique(&mut self) -> Result<u64, JournalError> {
        let mut unique = 0;
        self.engine
            .commit(self.now, &mut |draft| unique = draft.unique())?;
        Ok(unique)
    }

    /// Writes an event that must not be lost as a torn tail.
    pub(super) fn seal(&mut self, event: Event<'_>) -> Result<(), JournalError> {
        self.engine.write(self.now, |draft| {
            draft.write([event]).map(|()| draft.follow_with_barrier())
        })
    }

    /// Unsettled actions must come in the order of their epochs.
    pub(super) fn push(
        &mut self,
        status: ActionStatus,
        contents: &Contents,
    ) -> Result<(), JournalError> {
        self.bytes +=
            512 + status.name.len() + status.note.len() + status.receipt().map_or(0, <[u8]>::len);
        self.queued.push(status);
        if self.bytes < BATCH_BYTES {
            Ok(())
        } else {
            self.flush(contents)
        }
    }

    /// Writes what is queued, each environment's last claim, and the journal's id and settings.
    pub(super) fn finish(&mut self, contents: &Contents) -> Result<(), JournalError> {
        self.flush(contents)?;
        for (&environment, owned) in &contents.environments {
            let token = Token::new(environment, owned.epoch);
            self.engine.write(self.now, |draft| {
                claim(draft, token, contents)?;
                let is_open = draft.tenure(environment).is_some_and(|tenure| tenure.open);
                let closed = (is_open && !owned.is_open).then_some(Event::Closed { token });
                let age = owned.age.map(|age| Event::ForgetAfter { environment, age });
                draft.write(closed.into_iter().chain(age))
            })?;
        }
        let id = contents.id.map(|id| Event::Identified { id });
        let retention = contents
            .retention
            .map(|actions| Event::Retention { actions });
        self.engine.write(self.now, |draft| {
            draft.write(id.into_iter().chain(retention))
        })
    }

    fn flush(&mut self, contents: &Contents) -> Result<(), JournalError> {
        let queued = core::mem::take(&mut self.queued);
        self.bytes = 0;
        self.engine.write(self.now, |draft| {
            queued
                .iter()
                .try_for_each(|status| write(draft, status, contents))
        })?;
        while self.engine.wants_compaction() {
            self.engine
                .compact_a_little(self.now)
                .map_or(Ok(()), |(_, result)| result)?;
        }
        Ok(())
    }
}

fn write(
    draft: &mut Draft<'_>,
    status: &ActionStatus,
    contents: &Contents,
) -> Result<(), JournalError> {
    let (record, attempt) = (status.record(), status.key.attempt());
    if status.stage.is_settled() {
        return draft.write_records(|| [record]);
    }
    if draft
        .standing(attempt.action())
        .is_some_and(|now| !now.stage.is_settled())
    {
        return Ok(());
    }
    claim(draft, status.key.token(), contents)?;
    let rungs = [Event::Prepared { attempt }, Event::Parked { attempt }];
    let climbed = match status.stage {
        AttemptStage::Admitted => 0,
        AttemptStage::Prepared => 1,
        _ => 2,
    };
    let plain = |event: &Event<'static>| Record {
        event: *event,
        details: Details::NONE,
        ..record
    };
    draft.write_records(|| core::iter::once(record).chain(rungs[..climbed].iter().map(plain)))
}

fn claim(draft: &mut Draft<'_>, token: Token, contents: &Contents) -> Result<(), JournalError> {
    let name = contents
        .environments
        .get(&token.environment())
        .map_or("", |owned| &owned.name);
    match draft.tenure(token.environment()) {
        Some(tenure) if tenure.epoch >= token.epoch() => Ok(()),
        _ => draft.write([Event::Claimed { token, name }]),
    }
}
