//! The journal that is copied, on a log or in a table.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::ControlFlow;

use super::sink::Sink;
use super::writer::Writer;
use crate::fencing::Token;
use crate::journal::contents::Contents;
use crate::journal::engine::{Fold, damaged, id_in_index, scan_index};
use crate::journal::format::Position;
use crate::journal::handles::JournalOptions;
use crate::journal::model::{Event, Seal};
use crate::journal::rows::table::{Header, Mode, Row, Table};
use crate::journal::rows::{Location, Place, Readable};
use crate::journal::store::{Access, Index, Store, StoreError};
use crate::journal::values::{ActionStatus, JournalError};
use crate::runtime::block_on;

/// The actions that are too many to hold in [`Contents`].
pub(super) enum Source<'a> {
    Log(&'a mut dyn Store),
    Rows(Box<dyn Iterator<Item = Result<Row, JournalError>> + Send>),
}

/// A journal that is open in order to be moved.
pub(super) enum Departing {
    Log(Box<Writer>),
    Table(Arc<dyn Table>, Header),
}

impl<'a> Source<'a> {
    pub(super) fn open(
        from: &'a mut Readable,
        allows_gaps: bool,
    ) -> Result<(Self, Contents), JournalError> {
        let mut contents = Contents::new(allows_gaps);
        let store = match from {
            Readable::Log(store) => &mut **store,
            Readable::Table(table) => return Self::of_table(&**table, contents),
        };
        store.open(Access::Read, &mut |batch| {
            contents.push(&batch).map(ControlFlow::Continue)
        })?;
        contents
            .finish()
            .map_err(|damage| damaged(Position::ORIGIN, damage))?;
        Ok((Self::Log(store), contents))
    }

    /// Copies the settled actions that `contents` lacks, and adds the unsettled ones to it. Gives
    /// the first error in reading. A salvage goes on beyond it.
    pub(super) fn stream(
        self,
        contents: &mut Contents,
        sink: &mut Sink,
    ) -> Result<Option<StoreError>, JournalError> {
        let rows = match self {
            Self::Rows(rows) => rows,
            Self::Log(store) => {
                let index = store.index();
                return index.map_or(Ok(None), |index| copy_index(index, contents, sink));
            }
        };
        let mut first_error = None;
        for row in rows {
            let row = row?;
            let status = row.status().unwrap_or_else(|damage| {
                first_error.get_or_insert(damage);
                row.as_unknown()
            });
            contents.last.0 = row.sequence;
            contents.see(row.token);
            match status.stage.is_settled() {
                true => sink.push(status, contents)?,
                false => drop(contents.actions.insert(row.action, status)),
            }
        }
        Ok(first_error)
    }

    fn of_table(
        table: &dyn Table,
        mut contents: Contents,
    ) -> Result<(Self, Contents), JournalError> {
        let snapshot = block_on(table.snapshot())?;
        let header = snapshot.header;
        (contents.id, contents.seal) = (Some(header.id), header.seal);
        (contents.retention, contents.last.1) = (header.retention, header.now);
        for row in snapshot.environments.into_iter().map(|it| it.row) {
            let owned = contents.see(Token::new(row.id, row.epoch));
            (owned.name, owned.age) = (row.name, row.age);
            owned.is_open = row.mode != Mode::Closed;
        }
        Ok((Self::Rows(snapshot.rows), contents))
    }
}

impl Departing {
    pub(super) fn open(from: Location) -> Result<Self, JournalError> {
        match from.0 {
            Place::Log(mut store) => {
                let (fold, _) = Fold::load(&mut *store, Access::Write)?;
                let engine = JournalOptions::default().engine(store, fold);
                Ok(Self::Log(Box::new(Writer::new(engine))))
            }
            Place::Table(table) => {
                let header = block_on(Place::open_table(&table, Access::Write, None))?;
                Ok(Self::Table(table, header))
            }
        }
    }

    /// Its seal when it was opened, and the number of that transfer.
    pub(super) fn seal(&self) -> Option<(Seal, u64)> {
        match self {
            Self::Log(writer) => writer.engine.fold.seal.map(|(_, seal, id)| (seal, id)),
            Self::Table(_, header) => header.seal,
        }
    }

    pub(super) fn move_away(&mut self, transfer: u64) -> Result<(), JournalError> {
        let seal = Seal::MovedAway;
        match self {
            Self::Log(writer) => writer.seal(Event::Sealed { seal, transfer }),
            Self::Table(table, _) => block_on(table.seal(seal, transfer)),
        }
    }

    pub(super) fn read<T>(
        &mut self,
        copy: impl FnOnce(Source<'_>, Contents) -> Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        let mut contents = Contents::new(false);
        match self {
            Self::Log(writer) => writer.engine.read(|lookup| {
                lookup.store.read(0, &mut |batch| {
                    contents.push(&batch).map(ControlFlow::Continue)
                })?;
                copy(Source::Log(lookup.store), contents)
            }),
            Self::Table(table, _) => {
                let (source, contents) = Source::of_table(&**table, contents)?;
                copy(source, contents)
            }
        }
    }

    pub(super) fn close(self) -> Result<(), JournalError> {
        match self {
            Self::Log(writer) => writer.engine.close().0,
            Self::Table(..) => Ok(()),
        }
    }
}

fn copy_index(
    index: &mut dyn Index,
    contents: &mut Contents,
    sink: &mut Sink,
) -> Result<Option<StoreError>, JournalError> {
    contents.id = contents.id.or_else(|| id_in_index(index));
    let (mut last, mut skip, mut first_error) = (0, 0, None);
    loop {
        let mut written = Ok(());
        let scanned = scan_index(index, last + skip, |record| {
            (last, skip) = (record.sequence, 0);
            // Beside a running owner, the index may be ahead of the log that was read.
            let status = ActionStatus::begun_by(record).filter(|status| {
                let in_log = contents.actions.get(&status.key.action());
                in_log.is_none_or(|other| other.sequence < status.sequence)
            });
            if let Some(status) = status {
                contents.actions.remove(&status.key.action());
                contents.see(status.key.token());
                written = sink.push(status, contents);
            }
            if written.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        written?;
        // Each try skips an eighth more, so little that is readable is passed over.
        skip += 1 + skip / 8;
        let goes_on = scanned.is_err() && contents.allows_gaps() && last + skip < contents.last.0;
        first_error = first_error.or(scanned.err());
        if !goes_on {
            return Ok(first_error);
        }
    }
}
