//! When to compact, and how much of it to do at a time.

use core::mem;
use core::ops::ControlFlow;

use super::compactor::Compactor;
use super::fold::Fold;
use crate::error::Chain;
use crate::journal::backend::Now;
use crate::journal::store::{Store, StoreError};
use crate::journal::values::JournalError;
use crate::telemetry::log;

/// The least that one step reads.
const STEP_BYTES: usize = 128 << 10;

pub(super) struct Schedule {
    /// The least log that is worth compacting.
    threshold: u64,
    /// After a failure, the size that the log must reach first.
    not_before: u64,
    /// Bytes appended since the last step of the present compaction.
    written: usize,
    active: Option<Compactor>,
    /// Compactions are numbered from 1. This is the last that ended.
    ended: u64,
    /// The last that a caller is waiting for.
    requested: u64,
    pub(super) last_error: Option<StoreError>,
}

impl Schedule {
    pub(super) fn new(threshold: u64) -> Self {
        Self {
            threshold,
            not_before: 0,
            written: 0,
            active: None,
            ended: 0,
            requested: 0,
            last_error: None,
        }
    }

    pub(super) fn wrote(&mut self, bytes: usize) {
        if self.active.is_some() {
            self.written = self.written.saturating_add(bytes);
        }
    }

    /// One that is under way began too early to cover everything, so the next is asked for.
    pub(super) fn request(&mut self) -> u64 {
        self.requested = self.ended + 1 + u64::from(self.active.is_some());
        self.requested
    }

    pub(super) fn is_busy(&self) -> bool {
        self.active.is_some() || self.requested > self.ended
    }

    pub(super) fn is_due(&self, fold: &Fold, has_index: bool) -> bool {
        // A large snapshot from before there was an index moves into it at once.
        let unindexed = has_index
            && !fold.forgets_by_count()
            && fold.indexed.through == 0
            && fold.ladder.settled.len() > 0;
        let grown = match unindexed {
            true => fold.log_bytes + fold.snapshot_bytes >= self.threshold,
            false => fold.log_bytes >= self.interval(fold),
        };
        grown && fold.log_bytes >= self.not_before.max(1)
    }

    /// Breaks when the compaction is done.
    pub(super) fn step(
        &mut self,
        fold: &mut Fold,
        store: &mut dyn Store,
        writer: u64,
        now: Now,
    ) -> Result<ControlFlow<()>, JournalError> {
        if fold.tail().sequence() == 0 {
            return Ok(ControlFlow::Break(()));
        }
        if fold.index_in_doubt {
            fold.read_index(store)?;
        }
        // Doing several times what was written lets it finish under any load.
        let budget = STEP_BYTES.saturating_add(mem::take(&mut self.written).saturating_mul(8));
        let has_index = store.index().is_some();
        let compactor = self
            .active
            .get_or_insert_with(|| Compactor::new(fold, has_index, writer, now));
        compactor.step(fold, store, budget)
    }

    /// Gives the number of the compaction that has ended.
    pub(super) fn end(&mut self, fold: &Fold, result: &Result<(), JournalError>) -> u64 {
        (self.active, self.written, self.not_before) = (None, 0, 0);
        match result {
            Ok(()) => self.last_error = None,
            Err(error) => {
                log!(
                    WARN,
                    error = Chain(error),
                    "the journal could not be compacted"
                );
                if let JournalError::Store(error) | JournalError::InDoubt(error) = error {
                    self.last_error = Some(error.clone());
                }
                self.not_before = fold.log_bytes.saturating_add(self.interval(fold) / 2 + 1);
            }
        }
        self.ended += 1;
        self.ended
    }

    /// Waiting for the log to match the snapshot keeps the cost per event constant.
    fn interval(&self, fold: &Fold) -> u64 {
        self.threshold.max(fold.snapshot_bytes)
    }
}
