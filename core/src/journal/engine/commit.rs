//! Commits: races with other writers, writes in doubt, failure and recovery.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::ops::ControlFlow;

use super::compaction::Schedule;
use super::draft::{Draft, Scratch};
use super::fold::{Fold, damaged};
use super::index::IndexSummary;
use super::lookup::Lookup;
use crate::journal::backend::Now;
use crate::journal::format::{Batch, Builder, Damage, Kind, Position};
use crate::journal::model::{Event, Violation};
use crate::journal::store::{Durability, Store, StoreError, StoreErrorKind, WriteError};
use crate::journal::values::{Ack, JournalError, Status};
use crate::runtime::Panic;
use crate::telemetry::metrics;

/// How often one group may lose the race for the tail.
const MAX_RACES: usize = 64;
/// How often a batch in doubt is offered to the store.
const MAX_OFFERS: usize = 3;

pub(in crate::journal) struct Engine {
    pub(in crate::journal) fold: Fold,
    store: Box<dyn Store>,
    scratch: Scratch,
    schedule: Schedule,
    writer: u64,
    failure: Option<Failure>,
    /// Why the last commit failed, if the store was out of reach.
    setback: Option<StoreError>,
    durability: Durability,
    /// It is one end of a copy, and so may write to a sealed journal.
    pub(in crate::journal) is_copying: bool,
}

struct Failure {
    error: StoreError,
    extent: Extent,
}

/// How much a failure has stopped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    /// Memory still agrees with what a reopen would find.
    Writes,
    /// It will agree again once the store has recovered.
    ReadsToo,
    /// Memory or the store cannot be trusted.
    ForGood,
}

/// What reading on from the tail turned up.
#[derive(Default)]
struct News {
    /// The tail moved.
    any: bool,
    /// The batch looked for is in the journal.
    found: bool,
    /// Another writer's snapshot covers the old tail, so single batches can no longer be told
    /// apart.
    compacted: bool,
}

impl Engine {
    /// `writer` must differ from that of every other engine on the store, past or present.
    pub(in crate::journal) fn new(
        store: Box<dyn Store>,
        fold: Fold,
        writer: u64,
        compact_after: u64,
    ) -> Self {
        Self {
            fold,
            store,
            scratch: Scratch::new(writer),
            schedule: Schedule::new(compact_after),
            writer,
            failure: None,
            setback: None,
            durability: Durability::Memory,
            is_copying: false,
        }
    }

    /// Runs `stage` on the latest state and commits what it writes. A stopped journal first tries
    /// to recover.
    pub(in crate::journal) fn commit(
        &mut self,
        now: Now,
        stage: &mut dyn FnMut(&mut Draft<'_>),
    ) -> Result<Ack, JournalError> {
        let result = self.guarded(|engine| {
            engine.recover()?;
            // The trouble lasts until that same read succeeds.
            if let Some((action, _)) = engine.scratch.unreadable
                && engine.read(|lookup| lookup.action(action)).is_ok()
            {
                engine.scratch.unreadable = None;
            }
            let ack = engine.commit_once(now, stage)?;
            if engine.scratch.needs_barrier {
                let mut written = Ok(());
                let barrier =
                    engine.commit_once(now, &mut |draft| written = draft.write([Event::Barrier]));
                barrier.and(written).map_err(|error| match error {
                    JournalError::Store(error) => JournalError::InDoubt(error),
                    error => error,
                })?;
            }
            Ok(ack)
        });
        self.setback = match &result {
            Err(JournalError::Store(error) | JournalError::InDoubt(error)) => Some(error.clone()),
            _ => None,
        };
        result
    }

    /// Makes a store that was opened beside its last writer this engine's, and reads what that one
    /// has added. It can be repeated after any failure.
    pub(in crate::journal) fn take_over(&mut self) -> Result<(), JournalError> {
        let (store, fold) = (&mut *self.store, &mut self.fold);
        let taken = Panic::catch(|| {
            store.take_over()?;
            let indexed = store.index().map(IndexSummary::read).transpose()?;
            // After a compaction the log is short, and what is in memory is no longer what it
            // holds.
            let mut is_current = indexed.is_none_or(|now| now == fold.indexed)
                && fold.indexed.through <= fold.tail().sequence();
            if is_current {
                // The last batch that was read may have been one that its writer then gave up.
                let (known, mut is_found) = (fold.tail(), fold.tail().sequence() == 0);
                let read = store.read(known.sequence().saturating_sub(1), &mut |batch| {
                    match (is_found, batch.kind()) {
                        (false, _) if batch.position() == known => is_found = true,
                        (true, Kind::Log) => fold.push(&batch)?,
                        _ => return Err(Damage::BrokenChain),
                    }
                    Ok(ControlFlow::Continue(()))
                });
                is_current = read.is_ok() && is_found;
            }
            if !is_current {
                // A half-read state must not be built on if this fails.
                *fold = Fold::new();
                *fold = Fold::reload(store)?;
            }
            Ok(())
        });
        taken.unwrap_or_else(|panic| Err(panicked(&panic).into()))
    }

    /// Commits what one closure writes, and gives its result.
    pub(in crate::journal) fn write(
        &mut self,
        now: Now,
        mut stage: impl FnMut(&mut Draft<'_>) -> Result<(), JournalError>,
    ) -> Result<(), JournalError> {
        let mut written = Ok(());
        self.commit(now, &mut |draft| written = stage(draft))?;
        self.checked(written)
    }

    /// Answers a question about the committed state.
    pub(in crate::journal) fn read<T>(
        &mut self,
        ask: impl FnOnce(&mut Lookup<'_>) -> Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        let answer = self.guarded(|engine| {
            ask(&mut Lookup {
                fold: &engine.fold,
                store: &mut *engine.store,
            })
        });
        self.checked(answer)
    }

    pub(in crate::journal) fn status(&mut self) -> Result<Status, JournalError> {
        let compaction_error = self.schedule.last_error.clone();
        self.read(|lookup| {
            Ok(Status {
                compaction_error,
                ..lookup.status()?
            })
        })
    }

    /// Stops the journal if a read has found damage: nothing written after it could be recovered.
    pub(in crate::journal) fn checked<T>(
        &mut self,
        result: Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        if let Err(JournalError::Store(error)) = &result
            && matches!(error.kind(), StoreErrorKind::Damaged { .. })
        {
            self.fail(error, Extent::ForGood);
        }
        result
    }

    /// Why the store cannot be used, if it cannot.
    pub(in crate::journal) fn trouble(&self) -> Option<&StoreError> {
        let failure = self.failure.as_ref().map(|failure| &failure.error);
        let unreadable = self.scratch.unreadable.as_ref().map(|(_, error)| error);
        failure.or(self.setback.as_ref()).or(unreadable)
    }

    /// Asks for a compaction that covers everything committed so far, and gives the number that
    /// it will have.
    pub(in crate::journal) fn request_compaction(&mut self) -> u64 {
        self.schedule.request()
    }

    pub(in crate::journal) fn wants_compaction(&mut self) -> bool {
        let has_index = self.store.index().is_some();
        self.schedule.is_busy()
            || (self.failure.is_none() && self.schedule.is_due(&self.fold, has_index))
    }

    /// Takes one short step, if a compaction is wanted. When one ends, it gives its number and
    /// result.
    pub(in crate::journal) fn compact_a_little(
        &mut self,
        now: Now,
    ) -> Option<(u64, Result<(), JournalError>)> {
        if !self.wants_compaction() {
            return None;
        }
        let step = self.guarded(|engine| {
            if let Some(failure) = &engine.failure {
                return Err(JournalError::Poisoned(failure.error.clone()));
            }
            engine
                .schedule
                .step(&mut engine.fold, &mut *engine.store, engine.writer, now)
        });
        let result = match self.checked(step) {
            Ok(ControlFlow::Continue(())) => return None,
            Ok(ControlFlow::Break(())) => Ok(()),
            Err(error) => {
                if let JournalError::InDoubt(error) = &error {
                    // Either way the journal holds the same state, but later appends might land in
                    // the wrong one.
                    self.fail(error, Extent::Writes);
                }
                self.discard_compaction();
                Err(error)
            }
        };
        Some((self.schedule.end(&self.fold, &result), result))
    }

    /// Closes the store, and gives it back.
    pub(in crate::journal) fn close(mut self) -> (Result<(), JournalError>, Box<dyn Store>) {
        if self.schedule.is_busy() {
            self.discard_compaction();
        }
        let result = self.guarded(|engine| {
            engine.recover()?;
            match &engine.failure {
                Some(failure) => Err(JournalError::Poisoned(failure.error.clone())),
                None => Ok(engine.store.close()?),
            }
        });
        (result, self.store)
    }

    fn discard_compaction(&mut self) {
        let _stopped_if_it_panics = self.guarded(|engine| {
            engine.store.discard_snapshot();
            engine
                .store
                .index()
                .into_iter()
                .for_each(|index| index.discard());
            Ok(())
        });
    }

    /// Takes a panic in the store for a write in doubt.
    fn guarded<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        Panic::catch(|| work(self)).unwrap_or_else(|panic| {
            let error = panicked(&panic);
            self.fail(&error, Extent::ForGood);
            Err(JournalError::InDoubt(error))
        })
    }

    /// Stops the journal, unless the error is transient.
    fn fail(&mut self, error: &StoreError, extent: Extent) {
        let extent = match error.kind() {
            StoreErrorKind::Unavailable => return,
            StoreErrorKind::Damaged { .. } => Extent::ForGood,
            _ => extent,
        };
        let failure = self.failure.get_or_insert_with(|| Failure {
            error: error.clone(),
            extent,
        });
        failure.extent = failure.extent.max(extent);
    }

    /// Fails only if the journal cannot even be read.
    fn recover(&mut self) -> Result<(), JournalError> {
        if self
            .failure
            .as_ref()
            .is_some_and(|failure| failure.extent < Extent::ForGood)
        {
            match self.store.recover() {
                Ok(()) => {
                    self.failure = None;
                    self.catch_up(None)?;
                }
                Err(error) if matches!(error.kind(), StoreErrorKind::Damaged { .. }) => {
                    self.failure = Some(Failure {
                        error,
                        extent: Extent::ForGood,
                    });
                }
                Err(_) => {}
            }
        }
        match &self.failure {
            Some(failure) if failure.extent > Extent::Writes => {
                Err(JournalError::Poisoned(failure.error.clone()))
            }
            _ => Ok(()),
        }
    }

    fn commit_once(
        &mut self,
        now: Now,
        stage: &mut dyn FnMut(&mut Draft<'_>),
    ) -> Result<Ack, JournalError> {
        let mut locked = false;
        let result = self.race(now, stage, &mut locked);
        if locked {
            self.store.unlock_tail();
        }
        result.map(|()| Ack {
            position: self.fold.tail(),
            durability: self.durability,
        })
    }

    fn race(
        &mut self,
        now: Now,
        stage: &mut dyn FnMut(&mut Draft<'_>),
        locked: &mut bool,
    ) -> Result<(), JournalError> {
        for round in 0..MAX_RACES {
            let refusal = match (&self.failure, self.fold.sealed()) {
                (Some(failure), _) => Some(JournalError::Poisoned(failure.error.clone())),
                (None, Some(seal)) if !self.is_copying => Some(Violation::Sealed(seal).into()),
                _ => None,
            };
            let lookup = Lookup {
                fold: &self.fold,
                store: &mut *self.store,
            };
            let mut draft = Draft::new(lookup, &mut self.scratch, self.writer, now, refusal);
            stage(&mut draft);
            if draft.is_empty() {
                // With no append to prove that the answers are current, a read has to.
                if round > 0 || self.failure.is_some() || !self.catch_up(None)?.any {
                    return Ok(());
                }
            } else if self.append()? {
                return Ok(());
            } else {
                // Most of the reading is done before other writers are held up.
                self.catch_up(None)?;
                *locked = true;
                self.store
                    .lock_tail()
                    .inspect_err(|error| self.fail(error, Extent::Writes))?;
                self.catch_up(None)?;
            }
        }
        Err(JournalError::Contended)
    }

    /// Appends the draft. Returns `false` if another writer came first.
    fn append(&mut self) -> Result<bool, JournalError> {
        let parent = self.fold.tail();
        let mut builder = mem::replace(
            &mut self.scratch.builder,
            Builder::new(Vec::new(), self.writer),
        );
        let end = Position::new(
            parent.sequence() + u64::from(builder.count()),
            parent.head(),
        );
        let result = match builder.seal(Kind::Log, parent.head(), end) {
            Ok(batch) => self.offer(batch),
            Err(damage) => Err(damaged(parent, damage).into()),
        };
        self.scratch.builder = builder;
        result
    }

    fn offer(&mut self, batch: Batch<'_>) -> Result<bool, JournalError> {
        let mut doubt = match self.store.append(batch) {
            Ok(durability) => return self.committed(&batch, durability),
            Err(WriteError::Moved) => return Ok(false),
            Err(WriteError::Refused(error)) => {
                self.fail(&error, Extent::Writes);
                return Err(error.into());
            }
            Err(WriteError::InDoubt(error)) => error,
        };
        // The comparison decides between the two offers, so at most one lands, however late the
        // first arrives.
        for _ in 1..MAX_OFFERS {
            if !doubt.is_transient() {
                break;
            }
            match self.store.append(batch) {
                Ok(durability) => return self.committed(&batch, durability),
                Err(WriteError::Moved) => match self.catch_up(Some(batch.position())) {
                    Ok(News { found: true, .. }) => return Ok(true),
                    Ok(News {
                        compacted: false, ..
                    }) => return Ok(false),
                    _ => break,
                },
                Err(WriteError::InDoubt(error)) => doubt = error,
                Err(WriteError::Refused(error)) => {
                    doubt = error;
                    break;
                }
            }
        }
        self.fail(&doubt, Extent::ReadsToo);
        Err(JournalError::InDoubt(doubt))
    }

    fn committed(
        &mut self,
        batch: &Batch<'_>,
        durability: Durability,
    ) -> Result<bool, JournalError> {
        self.durability = durability;
        self.schedule.wrote(batch.as_bytes().len());
        metrics::COMMITS.update(&[], 1.0);
        self.fold.push(batch).map(|()| true).map_err(|damage| {
            let error = damaged(batch.parent(), damage);
            self.fail(&error, Extent::ForGood);
            JournalError::InDoubt(error)
        })
    }

    /// Folds in what has been appended since the tail that this journal knows.
    fn catch_up(&mut self, look_for: Option<Position>) -> Result<News, JournalError> {
        let mut news = News::default();
        let Self { store, fold, .. } = self;
        let mut read = store.read(fold.tail().sequence(), &mut |batch| {
            news.any = true;
            if batch.kind() != Kind::Log {
                news.compacted = true;
                return Ok(ControlFlow::Break(()));
            }
            news.found |= look_for == Some(batch.position());
            fold.push(&batch).map(ControlFlow::Continue)
        });
        if news.compacted && read.is_ok() {
            let mut fresh = Fold::new();
            read = store.read(0, &mut |batch| {
                fresh.push(&batch).map(ControlFlow::Continue)
            });
            read = read.and_then(|()| fresh.finish()).map(|()| *fold = fresh);
        }
        match read {
            Ok(()) => Ok(news),
            // Reading further failed, but the question is answered.
            Err(error) if news.found && error.is_transient() => Ok(news),
            Err(error) => {
                self.fail(&error, Extent::ReadsToo);
                Err(error.into())
            }
        }
    }
}

pub(in crate::journal) fn panicked(panic: &Panic) -> StoreError {
    StoreError::new(
        StoreErrorKind::Other,
        alloc::format!("the journal's store {panic}"),
    )
}
