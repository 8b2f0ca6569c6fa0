//! Compaction: the events that still matter, copied under their own numbers into a snapshot.
//!
//! What to keep is fixed at a cut, the tail when the compaction begins. The copying is done a little at a time between
//! commits, and everything after the cut stays as it is.

use alloc::vec::Vec;
use core::mem;
use core::ops::ControlFlow;

use hashbrown::HashMap;

use super::batch::{Builder, Chain, Kind};
use super::draft::Draft;
use super::engine::Engine;
use super::fold::{Fold, damaged};
use super::oneshot::{Receiver, Sender, channel};
use super::request::{Done, Request};
use super::{Batch, Damage, Event, JournalError, Position, Record, Store, StoreError, WriteError};
use crate::fencing::ActionKey;
use crate::telemetry::log;

/// The size of a snapshot's batches: small enough that reading one receipt is cheap.
const BATCH_BYTES: usize = 16 << 10;
/// The least that one step reads.
const STEP_BYTES: usize = 128 << 10;

type Compacted = Result<(), JournalError>;
pub(super) type Notice = (Sender<Compacted>, Compacted);

/// When to compact, and how far the present compaction has got.
pub(super) struct Schedule {
    /// The least log that is worth compacting.
    threshold: u64,
    /// After a failure, the size that the log must reach first.
    not_before: u64,
    /// Bytes appended since the last step of the present compaction.
    written: usize,
    /// Callers whose compaction has not begun.
    requested: Vec<Sender<Compacted>>,
    active: Option<(Compactor, Vec<Sender<Compacted>>)>,
    pub(super) last_error: Option<StoreError>,
}

impl Schedule {
    pub(super) fn new(threshold: u64) -> Self {
        Self {
            threshold,
            not_before: 0,
            written: 0,
            requested: Vec::new(),
            active: None,
            last_error: None,
        }
    }

    pub(super) fn wrote(&mut self, bytes: usize) {
        if self.active.is_some() {
            self.written = self.written.saturating_add(bytes);
        }
    }

    /// Waiting for the log to match the snapshot keeps the cost per event constant.
    fn interval(&self, fold: &Fold) -> u64 {
        self.threshold.max(fold.snapshot_bytes)
    }
}

/// Asks for a compaction that covers everything committed so far.
pub(super) struct Compact;

impl Request for Compact {
    type Staged = ();
    type Output = Receiver<Compacted>;

    fn stage(&self, _: &mut Draft<'_>) -> Result<(), JournalError> {
        Ok(())
    }

    fn finish(&self, (): (), done: Done<'_>) -> Result<Self::Output, JournalError> {
        let (sender, receiver) = channel();
        done.engine.schedule.requested.push(sender);
        Ok(receiver)
    }
}

impl Engine {
    pub(super) fn wants_compaction(&self) -> bool {
        let schedule = &self.schedule;
        let due = self.fold.log_bytes >= schedule.interval(&self.fold).max(schedule.not_before);
        schedule.active.is_some()
            || !schedule.requested.is_empty()
            || (due && self.failure.is_none())
    }

    pub(super) fn compact_a_little(&mut self) {
        let written = mem::take(&mut self.schedule.written);
        if !self.wants_compaction() {
            return;
        }
        if let Some(failure) = &self.failure {
            return self.abandon_compaction(&JournalError::Poisoned(failure.error.clone()));
        }
        // Reading several times what was written lets it finish under any load.
        let result = self
            .guarded(|engine| engine.step(STEP_BYTES.saturating_add(written.saturating_mul(8))));
        match self.checked(result) {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(())) => {
                self.schedule.not_before = 0;
                self.schedule.last_error = None;
                let waiting = self
                    .schedule
                    .active
                    .take()
                    .into_iter()
                    .flat_map(|(_, waiting)| waiting);
                self.notices.extend(waiting.map(|sender| (sender, Ok(()))));
            }
            Err(error) => {
                log!(
                    WARN,
                    error = crate::error::Chain(&error),
                    "the journal could not be compacted"
                );
                if let JournalError::Store(error) | JournalError::InDoubt(error) = &error {
                    self.schedule.last_error = Some(error.clone());
                }
                self.schedule.not_before = self
                    .fold
                    .log_bytes
                    .saturating_add(self.schedule.interval(&self.fold) / 2 + 1);
                self.abandon_compaction(&error);
            }
        }
    }

    pub(super) fn abandon_compaction(&mut self, error: &JournalError) {
        let mut waiting = mem::take(&mut self.schedule.requested);
        if let Some((_, more)) = self.schedule.active.take() {
            waiting.extend(more);
            let _stopped_if_it_panics = self.guarded(|engine| {
                engine.store.discard_snapshot();
                Ok(())
            });
        }
        self.notices.extend(
            waiting
                .into_iter()
                .map(|sender| (sender, Err(error.clone()))),
        );
    }

    fn step(&mut self, budget: usize) -> Result<ControlFlow<()>, JournalError> {
        let Schedule {
            active, requested, ..
        } = &mut self.schedule;
        let (compactor, _) = active.get_or_insert_with(|| {
            (
                Compactor::new(&self.fold, self.writer),
                mem::take(requested),
            )
        });
        if compactor.log_bytes == 0 {
            return Ok(ControlFlow::Break(()));
        }
        if compactor.copy(&mut *self.store, budget)?.is_continue() {
            return Ok(ControlFlow::Continue(()));
        }
        let (cut, log_bytes, snapshot_bytes) =
            (compactor.cut, compactor.log_bytes, compactor.output.bytes);
        match self.store.install_snapshot(cut) {
            Ok(()) => {
                self.fold.log_bytes = self.fold.log_bytes.saturating_sub(log_bytes);
                self.fold.snapshot_bytes = snapshot_bytes;
                Ok(ControlFlow::Break(()))
            }
            Err(WriteError::Moved) => Err(JournalError::Contended),
            Err(WriteError::Refused(error)) => Err(error.into()),
            Err(WriteError::InDoubt(error)) => {
                // Either way the journal holds the same state, but later appends might land in the wrong one.
                self.fail(&error, true);
                Err(JournalError::InDoubt(error))
            }
        }
    }
}

struct Compactor {
    cut: Position,
    /// How much log there is before the cut.
    log_bytes: u64,
    input: Chain,
    filter: RecordFilter,
    output: Output,
}

impl Compactor {
    fn new(fold: &Fold, writer: u64) -> Self {
        let output = Output {
            builder: Builder::new(writer),
            last: 0,
            link: Position::ORIGIN,
            sealed: Vec::new(),
            bytes: 0,
        };
        Self {
            cut: fold.tail(),
            log_bytes: fold.log_bytes,
            input: Chain::START,
            filter: RecordFilter::new(fold),
            output,
        }
    }

    /// Reads about `budget` bytes and stages what it keeps. Breaks once the whole snapshot is staged.
    fn copy(
        &mut self,
        store: &mut dyn Store,
        budget: usize,
    ) -> Result<ControlFlow<()>, JournalError> {
        let (mut read, mut overtaken) = (0, false);
        store.read(self.input.tail().sequence(), &mut |batch| {
            overtaken = batch.sequence() > self.cut.sequence() || self.input.push(&batch).is_err();
            if overtaken {
                return Ok(ControlFlow::Break(()));
            }
            batch.try_for_each(|record| {
                if self.filter.keeps(&record) {
                    self.output.push(&record)
                } else {
                    Ok(())
                }
            })?;
            read += batch.as_bytes().len();
            let enough = read >= budget || batch.position() == self.cut;
            Ok(if enough {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        let whole = self.input.tail() == self.cut;
        if overtaken || read == 0 || (whole && !self.filter.wanted.is_empty()) {
            return Err(JournalError::Contended);
        }
        if whole {
            self.output
                .seal(Kind::SnapshotEnd, self.cut)
                .map_err(|damage| damaged(self.cut, damage))?;
        }
        for bytes in self.output.sealed.drain(..) {
            store.stage_snapshot(
                Batch::split(&bytes).ok_or_else(|| damaged(self.cut, Damage::Malformed))?,
            )?;
        }
        Ok(if whole {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }
}

/// Picks out the last claim and close of each environment, the retention, and each remembered action's last attempt.
struct RecordFilter {
    /// The claims, closes, retention and intents to keep, latest first.
    wanted: Vec<u64>,
    /// For each attempt that is unsettled at the cut, the event after which its examinations still count.
    unsettled: HashMap<u64, u64>,
    /// The same for the attempts whose intent has been kept and whose end has not been seen.
    following: HashMap<ActionKey, u64>,
}

impl RecordFilter {
    fn new(fold: &Fold) -> Self {
        let ladder = &fold.ladder;
        let unsettled: HashMap<_, _> = ladder
            .unsettled
            .iter()
            .map(|(_, now)| (now.admitted_at, now.marked_at))
            .collect();
        let mut wanted =
            Vec::with_capacity(ladder.settled.len() + unsettled.len() + 2 * fold.claims.len() + 1);
        wanted.extend(
            ladder
                .settled
                .iter()
                .map(|(_, settled)| settled.admitted_at),
        );
        wanted.extend(unsettled.keys());
        wanted.extend(
            fold.claims
                .values()
                .flat_map(|marks| [marks.claimed_at, marks.closed_at]),
        );
        wanted.push(fold.retention_at);
        wanted.retain(|sequence| *sequence != 0);
        wanted.sort_unstable_by(|a, b| b.cmp(a));
        Self {
            wanted,
            unsettled,
            following: HashMap::new(),
        }
    }

    fn keeps(&mut self, record: &Record<'_>) -> bool {
        let wanted = self
            .wanted
            .pop_if(|sequence| *sequence == record.sequence)
            .is_some();
        match record.event {
            Event::Admitted { key, .. } if wanted => {
                self.following.insert(
                    key.action(),
                    self.unsettled
                        .get(&record.sequence)
                        .copied()
                        .unwrap_or(u64::MAX),
                );
                true
            }
            Event::Prepared { attempt } | Event::Parked { attempt } => {
                self.following.contains_key(&attempt.action())
            }
            Event::Examining { attempt } => self
                .following
                .get(&attempt.action())
                .is_some_and(|counted_after| record.sequence > *counted_after),
            Event::Observed { attempt, .. } | Event::Withdrawn { attempt } => {
                self.following.remove(&attempt.action()).is_some()
            }
            _ => wanted,
        }
    }
}

/// The snapshot's batches, chained from the origin.
struct Output {
    builder: Builder,
    last: u64,
    link: Position,
    sealed: Vec<Vec<u8>>,
    bytes: u64,
}

impl Output {
    fn push(&mut self, record: &Record<'_>) -> Result<(), Damage> {
        // Sealing only when more follows keeps every batch's number below that of the last.
        if self.builder.len() >= BATCH_BYTES {
            self.seal(Kind::Snapshot, Position::new(self.last, self.link.head()))?;
        }
        self.builder.push(record);
        self.last = record.sequence;
        Ok(())
    }

    fn seal(&mut self, kind: Kind, end: Position) -> Result<(), Damage> {
        let batch = self.builder.seal(kind, self.link.head(), end)?;
        self.link = batch.position();
        self.bytes += batch.as_bytes().len() as u64;
        self.sealed.push(batch.as_bytes().to_vec());
        self.builder.clear();
        Ok(())
    }
}
