//! Filling a table from another journal, or from its own log in an earlier format. It blocks.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::table::{EnvironmentRow, Imported, Mode, Row, Table};
use crate::journal::contents::Contents;
use crate::journal::engine::damaged;
use crate::journal::format::Position;
use crate::journal::model::{AttemptStage, Seal};
use crate::journal::store::{Access, Store};
use crate::journal::values::{ActionStatus, JournalError};
use crate::runtime::block_on;

/// About how many rows, or how many bytes, go into one transaction.
const ROWS: usize = 4096;
const BYTES: usize = 4 << 20;

/// Every step can be repeated, and several processes can take the same steps at once.
pub(in crate::journal) struct Import {
    table: Arc<dyn Table>,
    queued: Vec<Row>,
    bytes: usize,
    /// Every action that the source settled up to this event is in the table. It is `None` once
    /// somebody has finished.
    done_through: Option<u64>,
    highest: u64,
}

impl Import {
    pub(in crate::journal) fn new(table: Arc<dyn Table>) -> Self {
        Self {
            table,
            queued: Vec::new(),
            bytes: 0,
            done_through: Some(0),
            highest: 0,
        }
    }

    /// Turns a log into rows. Only its unsettled actions are held in memory for long.
    pub(super) fn migrate(mut self, log: &mut dyn Store) -> Result<(), JournalError> {
        self.flush(0)?;
        let (mut contents, mut written, mut drain_at) = (Contents::new(false), Ok(()), ROWS);
        let mut bytes = 0;
        log.open(Access::Read, &mut |batch| {
            contents.push(&batch)?;
            bytes += batch.as_bytes().len();
            if contents.actions.len() >= drain_at || bytes >= BYTES {
                written = self.drain_settled(&mut contents);
                (drain_at, bytes) = (2 * contents.actions.len() + ROWS, 0);
            }
            Ok(match written.is_ok() && self.done_through.is_some() {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            })
        })?;
        if written.map(|()| self.done_through.is_none())? {
            return Ok(());
        }
        let ended = contents.finish();
        ended.map_err(|damage| damaged(Position::ORIGIN, damage))?;
        for (_, status) in core::mem::take(&mut contents.actions) {
            self.push(status)?;
        }
        self.finish(&contents, Seal::Arrived)
    }

    /// Each action may come only once between two flushes.
    pub(in crate::journal) fn push(
        &mut self,
        mut status: ActionStatus,
    ) -> Result<(), JournalError> {
        // Its owner cannot prepare it here.
        if status.stage == AttemptStage::Admitted {
            status.stage = AttemptStage::Withdrawn;
        }
        (status.version, self.highest) = (status.sequence, self.highest.max(status.sequence));
        let row = Row::of(&status, None);
        self.bytes += row.record.len();
        self.queued.push(row);
        match self.queued.len() < ROWS && self.bytes < BYTES {
            true => Ok(()),
            false => self.flush(0),
        }
    }

    pub(in crate::journal) fn finish(
        mut self,
        contents: &Contents,
        seal: Seal,
    ) -> Result<(), JournalError> {
        self.flush(0)?;
        let environments = contents.environments.iter();
        let environments = environments.map(|(&id, owned)| EnvironmentRow {
            id,
            name: owned.name.clone(),
            epoch: owned.epoch,
            floor: owned.epoch.get(),
            mode: if owned.is_open {
                Mode::Owned
            } else {
                Mode::Closed
            },
            age: owned.age,
            millis: contents.last.1,
            version: 1,
        });
        block_on(self.table.end_import(&Imported {
            id: contents.id,
            seal,
            retention: contents.retention,
            sequence: self.highest.max(contents.last.0),
            environments: environments.collect(),
        }))
    }

    fn drain_settled(&mut self, contents: &mut Contents) -> Result<(), JournalError> {
        let done_through = self.done_through.unwrap_or(u64::MAX);
        let settled = contents.actions.extract_if(|_, it| it.stage.is_settled());
        for (_, status) in settled.filter(|(_, status)| status.sequence > done_through) {
            self.push(status)?;
        }
        match contents.last.0 > done_through {
            true => self.flush(contents.last.0),
            false => Ok(()),
        }
    }

    fn flush(&mut self, through: u64) -> Result<(), JournalError> {
        self.done_through = block_on(self.table.import(&self.queued, through))?;
        self.queued.clear();
        self.bytes = 0;
        Ok(())
    }
}
