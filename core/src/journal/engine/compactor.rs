//! One compaction, a little at a time between commits.
//!
//! What to keep is fixed at a cut, the tail when the compaction begins, and everything after the
//! cut stays as it is. Each settled action becomes one record. That goes into the index if there is
//! one, and otherwise into the snapshot, where every record keeps its number.
//!
//! The index is committed before the snapshot is installed. A crash in between leaves actions in
//! both, which opening sorts out, and never in neither.

use alloc::vec::Vec;
use core::ops::ControlFlow::{self, Break, Continue};
use core::time::Duration;

use super::fold::{Fold, damaged};
use super::index_update::IndexUpdate;
use super::snapshot::{Kept, Output, RecordFilter};
use crate::fencing::{ActionKey, EnvironmentId};
use crate::hash::HashMap;
use crate::journal::backend::{Now, Retention};
use crate::journal::format::{Batch, Chain, Damage, Kind, Position};
use crate::journal::store::{Store, WriteError};
use crate::journal::values::{ActionStatus, JournalError};

/// A step changes one name in the index for each so many bytes of its budget. An action takes over
/// 100 bytes and earns 8 times that, so the names outpace the actions.
const BYTES_PER_ENTRY: usize = 512;

pub(super) struct Compactor {
    cut: Position,
    now: Now,
    ages: HashMap<EnvironmentId, Duration>,
    /// How much log there is before the cut.
    log_bytes: u64,
    input: Chain,
    filter: RecordFilter,
    output: Output,
    index: Option<IndexUpdate>,
    /// The actions that the snapshot leaves out, each with the event that settled it.
    left_out: Vec<(ActionKey, u64)>,
}

impl Compactor {
    pub(super) fn new(fold: &Fold, has_index: bool, writer: u64, now: Now) -> Self {
        let ages = fold
            .ages
            .keys()
            .filter_map(|id| Some((*id, fold.age(*id)?)));
        let ages: HashMap<_, _> = ages.collect();
        // Counting needs every action in memory. An index with nothing to hold is never made.
        let indexes = has_index && !fold.forgets_by_count();
        let has_work =
            fold.ladder.settled.len() > 0 || !ages.is_empty() || !fold.indexed.swept.is_empty();
        Self {
            cut: fold.tail(),
            now,
            log_bytes: fold.log_bytes,
            input: Chain::START,
            filter: RecordFilter::new(fold),
            output: Output::new(writer),
            index: (indexes && has_work).then(|| IndexUpdate::new(fold, &ages)),
            ages,
            left_out: Vec::new(),
        }
    }

    /// Does about `budget` bytes' worth. Breaks once the snapshot is installed.
    pub(super) fn step(
        &mut self,
        fold: &mut Fold,
        store: &mut dyn Store,
        budget: usize,
    ) -> Result<ControlFlow<()>, JournalError> {
        let entries = budget / BYTES_PER_ENTRY;
        if let (Some(update), Some(index)) = (&mut self.index, store.index())
            && update
                .sweep(index, &self.ages, self.now, entries)?
                .is_continue()
        {
            return Ok(Continue(()));
        }
        if self.input.tail() != self.cut && self.copy(store, budget)?.is_continue() {
            return Ok(Continue(()));
        }
        if let (Some(update), Some(index)) = (&mut self.index, store.index())
            && update.stage_names(index, entries)?.is_continue()
        {
            return Ok(Continue(()));
        }
        self.install(fold, store).map(Break)
    }

    /// Reads about `budget` bytes and stages what it keeps. Breaks once the whole snapshot is
    /// staged.
    fn copy(
        &mut self,
        store: &mut dyn Store,
        budget: usize,
    ) -> Result<ControlFlow<()>, JournalError> {
        let (mut read, mut overtaken, mut leaving) = (0, false, Vec::new());
        store.read(self.input.tail().sequence(), &mut |batch| {
            overtaken = batch.sequence() > self.cut.sequence() || self.input.push(&batch).is_err();
            if overtaken {
                return Ok(Break(()));
            }
            batch.try_for_each(|record| match self.filter.sort(&record) {
                Kept::Nothing => Ok(()),
                Kept::Record => self.output.push(&record),
                Kept::Settled(status) if self.stays(&status) => self.output.push(&status.record()),
                Kept::Settled(status) => {
                    leaving.push(status);
                    Ok(())
                }
            })?;
            read += batch.as_bytes().len();
            Ok(if read >= budget || batch.position() == self.cut {
                Break(())
            } else {
                Continue(())
            })
        })?;
        if overtaken || read == 0 {
            return Err(JournalError::Contended);
        }
        for status in leaving {
            let (action, kept) = (status.key.action(), !self.has_expired(&status));
            self.left_out.push((action, status.sequence));
            if let (Some(update), Some(index)) = (&mut self.index, store.index()) {
                update.replace(index, action, kept.then_some(&status))?;
            }
        }
        let whole = self.input.tail() == self.cut;
        if whole {
            let sealed = self.output.seal(Kind::SnapshotEnd, self.cut);
            sealed.map_err(|damage| damaged(self.cut, damage))?;
        }
        for bytes in self.output.sealed.drain(..) {
            store.stage_snapshot(
                Batch::split(&bytes).ok_or_else(|| damaged(self.cut, Damage::Malformed))?,
            )?;
        }
        Ok(if whole { Break(()) } else { Continue(()) })
    }

    fn install(&mut self, fold: &mut Fold, store: &mut dyn Store) -> Result<(), JournalError> {
        self.filter.pass(self.cut.sequence());
        let missing = &self.filter.missing;
        if !missing.is_empty() {
            // Only another writer's compaction can have removed them, and only for their age.
            if !fold.forgets_by_age {
                return Err(JournalError::Contended);
            }
            let settled = fold
                .ladder
                .settled
                .iter()
                .map(|(action, now)| (*action, now.settled_at));
            self.left_out
                .extend(settled.filter(|(_, at)| missing.binary_search(at).is_ok()));
        }
        if let (Some(update), Some(index)) = (self.index.take(), store.index()) {
            fold.indexed = update
                .commit(index)
                .inspect_err(|_| fold.index_in_doubt = true)?;
            fold.evict(&core::mem::take(&mut self.left_out));
        }
        store
            .install_snapshot(self.cut)
            .map_err(|error| match error {
                WriteError::Moved => JournalError::Contended,
                WriteError::Refused(error) => error.into(),
                WriteError::InDoubt(error) => JournalError::InDoubt(error),
            })?;
        fold.evict(&self.left_out);
        fold.log_bytes = fold.log_bytes.saturating_sub(self.log_bytes);
        fold.snapshot_bytes = self.output.bytes;
        Ok(())
    }

    /// One that ran twice stays, so that it is reported without a search of the index.
    fn stays(&self, status: &ActionStatus) -> bool {
        status.ran_twice || (self.index.is_none() && !self.has_expired(status))
    }

    fn has_expired(&self, status: &ActionStatus) -> bool {
        let age = self.ages.get(&status.key.environment()).copied();
        Retention::has_expired(age, status, self.now)
    }
}
