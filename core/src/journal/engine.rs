//! The store and the state folded from it: commits, races with other writers, and failure.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use hashbrown::{HashMap, HashSet};

use super::batch::Kind;
use super::compaction::{Notice, Schedule};
use super::draft::{Draft, Scratch};
use super::finish::Finish;
use super::fold::{Fold, damaged};
use super::queue::Shared;
use super::request::{Done, Job, job};
use super::rules::View;
use super::{
    Ack, Batch, Durability, Event, JournalError, Position, Recovery, Store, StoreError,
    StoreErrorKind, Violation, WriteError,
};
use crate::error::Chain;
use crate::fencing::{AttemptKey, EffectKey, Token};
use crate::runtime::Panic;
use crate::sync::Lock;
use crate::telemetry::{log, metrics};

/// How often one group may lose the race for the tail.
const MAX_RACES: usize = 64;
/// How often a batch in doubt is offered to the store.
const MAX_OFFERS: usize = 3;
/// How many batches in doubt are watched for. The attempts in an older one come back as unknown.
const MAX_DOUBTS: usize = 64;
/// How many owed outcomes ride along with one group.
const OWED_PER_GROUP: usize = 256;

pub(super) struct Engine {
    pub(super) store: Box<dyn Store>,
    pub(super) fold: Fold,
    /// Attempts whose effect or reconciler is running in this process.
    pub(super) running: HashMap<AttemptKey, Token>,
    /// Where the attempts were admitted whose owners the store's lock proves dead.
    pub(super) orphans: HashSet<u64>,
    /// Outcomes that could not be written while the store was out of reach.
    pub(super) owed: VecDeque<Finish>,
    /// Why the last group failed, if it did.
    setback: Option<JournalError>,
    pub(super) contradictions: u64,
    pub(super) schedule: Schedule,
    /// Answers for callers of `compact`, to be sent once the lock is released.
    pub(super) notices: Vec<Notice>,
    pub(super) writer: u64,
    pub(super) failure: Option<Failure>,
    scratch: Scratch,
    doubts: VecDeque<Doubt>,
    durability: Durability,
}

pub(super) struct Failure {
    pub(super) error: StoreError,
    /// Memory still agrees with what a reopen would find.
    readable: bool,
}

/// A batch whose callers were told that it is in doubt, and the attempts in it that were therefore never run.
struct Doubt {
    position: Position,
    begun: Vec<EffectKey>,
}

/// What reading on from the tail turned up.
#[derive(Default)]
struct News {
    /// The tail moved.
    any: bool,
    /// The batch looked for is in the journal.
    found: bool,
    /// Another writer's snapshot covers the old tail, so single batches can no longer be told apart.
    compacted: bool,
}

impl Engine {
    pub(super) fn new(
        store: Box<dyn Store>,
        mut fold: Fold,
        recovery: &Recovery,
        schedule: Schedule,
    ) -> Self {
        use core::hash::BuildHasher;
        // The standard hasher is keyed by the operating system's randomness.
        let writer = std::hash::RandomState::new().hash_one(());
        let unknowns = fold
            .ladder
            .unsettled
            .iter()
            .filter(|(_, now)| now.stage.is_unknown());
        let orphans = unknowns
            .filter(|_| recovery.is_exclusive())
            .map(|(_, now)| now.admitted_at)
            .collect();
        fold.touched = HashSet::new();
        Self {
            store,
            fold,
            running: HashMap::new(),
            orphans,
            owed: VecDeque::new(),
            setback: None,
            contradictions: 0,
            schedule,
            notices: Vec::new(),
            writer,
            failure: None,
            scratch: Scratch::new(writer),
            doubts: VecDeque::new(),
            durability: Durability::Memory,
        }
    }

    /// Commits a group as one batch, and leaves each job holding its answer. Returns whether outcomes are still owed
    /// to a store that is within reach.
    pub(super) fn serve(
        &mut self,
        group: &mut Vec<Box<dyn Job>>,
        shared: &Arc<Shared>,
        closing: bool,
    ) -> bool {
        // With no caller waiting, a store that is out of reach is left alone until the close.
        let outstanding = !self.owed.is_empty() || !self.doubts.is_empty();
        if group.is_empty() && !(closing && outstanding) {
            return false;
        }
        let owed = self.owed.drain(..self.owed.len().min(OWED_PER_GROUP));
        group.splice(..0, owed.map(|finish| job(finish).0));
        let served = self.guarded(|engine| {
            let committed =
                engine.commit(&mut |draft| group.iter_mut().for_each(|job| job.stage(draft)));
            engine.tell_broker(shared);
            let ack = committed?;
            group.iter_mut().for_each(|job| {
                job.finish(Done {
                    engine,
                    shared,
                    ack,
                });
            });
            Ok(())
        });
        if let Err(error) = &served {
            let retry = self.failure.is_none();
            group
                .iter_mut()
                .for_each(|job| job.fail(error, retry.then_some(&mut *self)));
        }
        self.setback = served.err();
        self.setback.is_none() && !self.owed.is_empty()
    }

    /// Commits one event of the journal's own.
    pub(super) fn write(&mut self, event: Event<'_>) -> Result<(), JournalError> {
        let mut written = Ok(());
        self.commit(&mut |draft| written = draft.write([event]))?;
        written
    }

    /// Ends the holds that claims and closes in the journal have overtaken.
    pub(super) fn tell_broker(&mut self, shared: &Shared) {
        if self.fold.touched.is_empty() {
            return;
        }
        shared.broker.with(|broker| {
            for environment in self.fold.touched.drain() {
                let Some(tenure) = self.fold.ladder.tenure(environment) else {
                    continue;
                };
                broker.observe(Token::new(environment, tenure.epoch));
                if !tenure.open {
                    let _unknown_here = broker.close(environment);
                }
            }
        });
    }

    pub(super) fn contradicted(&mut self, refusal: &Violation) {
        self.contradictions += 1;
        log!(
            ERROR,
            refusal = Chain(refusal),
            "an outcome contradicts the journal"
        );
    }

    /// Stops the journal if a read has found damage: nothing written after it could be recovered.
    pub(super) fn checked<T>(
        &mut self,
        result: Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        if let Err(JournalError::Store(error)) = &result
            && matches!(error.kind(), StoreErrorKind::Damaged { .. })
        {
            self.fail(error, false);
        }
        result
    }

    /// Takes a panic in the store for a write in doubt.
    pub(super) fn guarded<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        Panic::catch(|| work(self)).unwrap_or_else(|panic| {
            let error = panicked(&panic);
            self.fail(&error, false);
            Err(JournalError::InDoubt(error))
        })
    }

    /// Refuses writes from now on, unless the error is transient.
    pub(super) fn fail(&mut self, error: &StoreError, readable: bool) {
        if error.is_transient() {
            return;
        }
        log!(
            ERROR,
            error = Chain(error),
            "the journal has stopped, and must be reopened"
        );
        self.failure
            .get_or_insert_with(|| Failure {
                error: error.clone(),
                readable,
            })
            .readable &= readable;
    }

    pub(super) fn close(mut self) -> (Result<(), JournalError>, Box<dyn Store>, Vec<Notice>) {
        self.abandon_compaction(&JournalError::Closed);
        let result = self.guarded(|engine| match &engine.failure {
            Some(failure) => Err(JournalError::Poisoned(failure.error.clone())),
            None => Ok(engine.store.close()?),
        });
        let unwritten = self.setback.filter(|_| !self.owed.is_empty());
        let result = result.and(unwritten.map_or(Ok(()), Err));
        (result, self.store, self.notices)
    }

    /// Runs `stage` on the latest state and commits what it writes.
    fn commit(&mut self, stage: &mut dyn FnMut(&mut Draft<'_>)) -> Result<Ack, JournalError> {
        if let Some(Failure {
            error,
            readable: false,
        }) = &self.failure
        {
            return Err(JournalError::Poisoned(error.clone()));
        }
        let mut locked = false;
        let result = self.race(stage, &mut locked);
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
        stage: &mut dyn FnMut(&mut Draft<'_>),
        locked: &mut bool,
    ) -> Result<(), JournalError> {
        for round in 0..MAX_RACES {
            let stopped = self.failure.as_ref().map(|failure| &failure.error);
            let mut draft = Draft::new(&self.fold, &mut self.running, &mut self.scratch, stopped);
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
                    .inspect_err(|error| self.fail(error, true))?;
                self.catch_up(None)?;
            }
        }
        Err(JournalError::Contended)
    }

    /// Appends the draft. Returns `false` if another writer came first.
    fn append(&mut self) -> Result<bool, JournalError> {
        let parent = self.fold.tail();
        let mut builder = core::mem::take(&mut self.scratch.builder);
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
                self.fail(&error, true);
                return Err(error.into());
            }
            Err(WriteError::InDoubt(error)) => error,
        };
        // The comparison decides between the two offers, so at most one lands, however late the first arrives.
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
        self.fail(&doubt, false);
        if self.doubts.len() == MAX_DOUBTS {
            self.doubts.pop_front();
        }
        self.doubts.push_back(Doubt {
            position: batch.position(),
            begun: self.scratch.begun.clone(),
        });
        Err(JournalError::InDoubt(doubt))
    }

    fn committed(
        &mut self,
        batch: &Batch<'_>,
        durability: Durability,
    ) -> Result<bool, JournalError> {
        self.durability = durability;
        self.doubts.clear();
        self.schedule.wrote(batch.as_bytes().len());
        metrics::COMMITS.update(&[], 1.0);
        self.fold.push(batch).map(|()| true).map_err(|damage| {
            let error = damaged(batch.parent(), damage);
            self.fail(&error, false);
            JournalError::InDoubt(error)
        })
    }

    /// Folds in what has been appended since the tail that this journal knows.
    fn catch_up(&mut self, look_for: Option<Position>) -> Result<News, JournalError> {
        let mut news = News::default();
        let Self {
            store,
            fold,
            doubts,
            owed,
            ..
        } = self;
        let mut read = store.read(fold.tail().sequence(), &mut |batch| {
            news.any = true;
            if batch.kind() != Kind::Log {
                news.compacted = true;
                return Ok(ControlFlow::Break(()));
            }
            let found = look_for == Some(batch.position());
            news.found |= found;
            // A quick retry makes the very batch that is in doubt, and then its attempts do run.
            for doubt in doubts
                .drain(..)
                .filter(|doubt| !found && doubt.position == batch.position())
            {
                owed.extend(doubt.begun.into_iter().map(Finish::never_started));
            }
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
                self.fail(&error, false);
                Err(error.into())
            }
        }
    }
}

pub(super) fn panicked(panic: &Panic) -> StoreError {
    StoreError::new(
        StoreErrorKind::Other,
        alloc::format!("the journal's store {panic}"),
    )
}
