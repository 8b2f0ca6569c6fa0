//! Batches in, state out. Live commits go through the same fold, so memory is what a reopen would
//! find.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow;
use core::time::Duration;

use super::index::IndexSummary;
use crate::fencing::{ActionKey, Attempt, EnvironmentId, JournalId};
use crate::hash::{HashMap, HashSet};
use crate::journal::format::{Batch, Chain, Damage, Kind, Position};
use crate::journal::model::{Event, Ladder, Record, Seal, Source, UNLIMITED};
use crate::journal::store::{Access, Recovery, Store, StoreError, StoreErrorKind};
use crate::storage::Growable;

/// How many settled actions version 1 kept unless it was told otherwise.
const VERSION_1_RETENTION: usize = 1_000_000;

pub(in crate::journal) struct Fold {
    pub(in crate::journal) ladder: Ladder<Growable>,
    chain: Chain,
    pub(in crate::journal) claims: HashMap<EnvironmentId, ClaimMarks>,
    /// Each setting's latest value, after the number of the event that set it.
    pub(in crate::journal) ages: HashMap<EnvironmentId, (u64, Duration)>,
    pub(in crate::journal) id: Option<(u64, JournalId)>,
    pub(in crate::journal) seal: Option<(u64, Seal, u64)>,
    pub(super) retention_at: u64,
    /// An environment or an action has been given an age.
    pub(super) forgets_by_age: bool,
    pub(super) ran_twice: HashSet<ActionKey>,
    /// The actions in memory that had an earlier status, which the index may still hold.
    pub(super) reopened: HashSet<ActionKey>,
    pub(super) indexed: IndexSummary,
    /// A commit of the index failed, so `indexed` may be behind.
    pub(super) index_in_doubt: bool,
    /// Environments claimed or closed since the driver last looked.
    pub(in crate::journal) touched: HashSet<EnvironmentId>,
    pub(super) snapshot_bytes: u64,
    pub(super) log_bytes: u64,
}

/// The events of an environment that compaction keeps.
#[derive(Default)]
pub(in crate::journal) struct ClaimMarks {
    pub(in crate::journal) name: String,
    /// The writer that made the claim, unless that is lost in a snapshot.
    pub(in crate::journal) writer: Option<u64>,
    pub(super) claimed_at: u64,
    /// 0 while it is open.
    pub(super) closed_at: u64,
}

impl Fold {
    pub(in crate::journal) fn new() -> Self {
        Self {
            ladder: Ladder::new(),
            chain: Chain::START,
            claims: HashMap::default(),
            ages: HashMap::default(),
            id: None,
            seal: None,
            retention_at: 0,
            forgets_by_age: false,
            ran_twice: HashSet::default(),
            reopened: HashSet::default(),
            indexed: IndexSummary::default(),
            index_in_doubt: false,
            touched: HashSet::default(),
            snapshot_bytes: 0,
            log_bytes: 0,
        }
    }

    /// Opens `store` and folds all of it.
    pub(in crate::journal) fn load(
        store: &mut dyn Store,
        access: Access,
    ) -> Result<(Self, Recovery), StoreError> {
        let mut fold = Self::new();
        let recovery = store.open(access, &mut |batch| {
            fold.push(&batch).map(ControlFlow::Continue)
        })?;
        // Until it takes over, a successor reads beside the owner.
        let access = if recovery.has_predecessor() {
            Access::Read
        } else {
            access
        };
        Ok((fold.complete(store, access)?, recovery))
    }

    /// Reads a store that is open for writing, from its start.
    pub(super) fn reload(store: &mut dyn Store) -> Result<Self, StoreError> {
        let mut fold = Self::new();
        store.read(0, &mut |batch| fold.push(&batch).map(ControlFlow::Continue))?;
        fold.complete(store, Access::Write)
    }

    fn complete(mut self, store: &mut dyn Store, access: Access) -> Result<Self, StoreError> {
        self.finish()?;
        self.touched = HashSet::default();
        self.read_index(store)?;
        // A reader's index may be newer than its log, since the owner goes on meanwhile.
        if access != Access::Read && self.indexed.through > self.tail().sequence() {
            let problem = "the journal is older than its index, so it has been rolled back";
            return Err(StoreError::new(StoreErrorKind::Lost, problem));
        }
        Ok(self)
    }

    /// Learns what the index holds, and drops that from memory: a compaction that was cut off may
    /// have indexed what the log still has.
    pub(super) fn read_index(&mut self, store: &mut dyn Store) -> Result<(), StoreError> {
        if let Some(index) = store.index() {
            self.indexed = IndexSummary::read(index)?;
        }
        let settled = self
            .ladder
            .settled
            .iter()
            .map(|(action, now)| (*action, now.settled_at));
        let is_indexed = |(action, at): &(ActionKey, u64)| {
            *at <= self.indexed.through && !self.ran_twice.contains(action)
        };
        self.evict(&settled.filter(is_indexed).collect::<Vec<_>>());
        self.index_in_doubt = false;
        if self.indexed.through == 0 {
            self.reopened = HashSet::default();
        }
        Ok(())
    }

    pub(in crate::journal) fn tail(&self) -> Position {
        self.chain.tail()
    }

    /// After an error, the fold must not be used again.
    pub(super) fn push(&mut self, batch: &Batch<'_>) -> Result<(), Damage> {
        self.chain.push(batch)?;
        let (source, bytes) = match batch.kind() {
            Kind::Log => (Source::Log, &mut self.log_bytes),
            Kind::Snapshot | Kind::SnapshotEnd => (Source::Snapshot, &mut self.snapshot_bytes),
        };
        *bytes += batch.as_bytes().len() as u64;
        batch.try_for_each(|record| self.apply(&record, source, batch.writer))
    }

    /// Checks that the journal may end after the batches so far.
    pub(super) fn finish(&self) -> Result<(), StoreError> {
        self.chain
            .finish()
            .map_err(|damage| damaged(self.tail(), damage))
    }

    /// The age at which an environment's settled actions are forgotten.
    pub(in crate::journal) fn age(&self, environment: EnvironmentId) -> Option<Duration> {
        let age = self.ages.get(&environment).map(|(_, age)| *age);
        age.filter(|age| *age != Duration::MAX)
    }

    pub(in crate::journal) fn forgets_by_count(&self) -> bool {
        self.ladder.retention() != UNLIMITED
    }

    /// Whether any of the environment's actions can have been forgotten, or is going to be.
    pub(in crate::journal) fn ever_forgets(&self, environment: EnvironmentId) -> bool {
        self.retention_at != 0 || self.ages.contains_key(&environment)
    }

    /// Why nothing may be written, if so.
    pub(in crate::journal) fn sealed(&self) -> Option<Seal> {
        self.seal
            .map(|(_, seal, _)| seal)
            .filter(|seal| *seal != Seal::Arrived)
    }

    /// Drops each action from memory, unless it has changed since the event that is named with it.
    pub(super) fn evict(&mut self, actions: &[(ActionKey, u64)]) {
        for (action, at) in actions {
            if self
                .ladder
                .settled
                .get(action)
                .is_some_and(|now| now.settled_at == *at)
            {
                self.ladder.forget(*action);
            }
        }
        let ladder = &self.ladder;
        self.reopened
            .retain(|action| ladder.latest(*action).is_some());
        self.ran_twice
            .retain(|action| ladder.latest(*action).is_some());
    }

    #[inline]
    fn apply(&mut self, record: &Record<'_>, source: Source, writer: u64) -> Result<(), Damage> {
        let Record {
            sequence,
            event,
            details,
            ..
        } = record;
        self.forgets_by_age |= details.lifetime != 0;
        if let Event::Admitted { key, .. } = event {
            let is_first = key.attempt().number() == Attempt::FIRST;
            // The writer may have forgotten an action that this reader still remembers.
            let may_be_forgotten =
                self.retention_at != 0 || self.ladder.settled.len() >= VERSION_1_RETENTION;
            if details.incarnation != 0 || (is_first && may_be_forgotten) {
                self.ladder.forget(key.action());
            }
            if !is_first {
                self.reopened.insert(key.action());
            }
        }
        self.ladder
            .apply_at(*sequence, event, source)
            .map_err(Damage::Impossible)?;
        match *event {
            Event::Claimed { token, name } => {
                self.touched.insert(token.environment());
                let marks = ClaimMarks {
                    name: name.into(),
                    writer: (source == Source::Log).then_some(writer),
                    claimed_at: *sequence,
                    closed_at: 0,
                };
                self.claims.insert(token.environment(), marks);
            }
            Event::Closed { token } => {
                self.touched.insert(token.environment());
                self.claims
                    .entry(token.environment())
                    .or_default()
                    .closed_at = *sequence;
            }
            Event::Settled { key, .. } => {
                if details.withdrawn {
                    self.ladder.mark_withdrawn(key.action());
                }
                self.reopened.insert(key.action());
                match details.ran_twice {
                    true => self.ran_twice.insert(key.action()),
                    false => self.ran_twice.remove(&key.action()),
                };
            }
            Event::Retention { .. } => self.retention_at = *sequence,
            Event::ForgetAfter { environment, age } => {
                self.ages.insert(environment, (*sequence, age));
                self.forgets_by_age = true;
            }
            Event::Identified { id } => self.id = Some((*sequence, id)),
            Event::Sealed { seal, transfer } => self.seal = Some((*sequence, seal, transfer)),
            _ => {}
        }
        Ok(())
    }
}

pub(in crate::journal) fn damaged(after: Position, damage: Damage) -> StoreError {
    StoreError::damaged("the journal", after.sequence(), damage)
}
