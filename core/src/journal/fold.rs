//! Recovery: batches in, state out. Live commits go through the same fold, so memory is what a reopen would find.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use hashbrown::{HashMap, HashSet};

use super::batch::{Chain, Kind};
use super::rules::{Source, View};
use super::{
    Access, AttemptStage, Batch, Damage, EnvironmentStatus, Event, JournalError, Ladder, Position,
    Record, Recovery, Status, Store, StoreError, Unknown,
};
use crate::fencing::{AttemptKey, EnvironmentId};
use crate::storage::Growable;

pub(super) struct Fold {
    pub(super) ladder: Ladder<Growable>,
    chain: Chain,
    pub(super) claims: HashMap<EnvironmentId, ClaimMarks>,
    /// The event that set the retention, or 0.
    pub(super) retention_at: u64,
    /// Environments claimed or closed since the engine last looked.
    pub(super) touched: HashSet<EnvironmentId>,
    pub(super) snapshot_bytes: u64,
    pub(super) log_bytes: u64,
}

/// The events of an environment that compaction keeps.
#[derive(Default)]
pub(super) struct ClaimMarks {
    pub(super) name: String,
    pub(super) claimed_at: u64,
    /// 0 while it is open.
    pub(super) closed_at: u64,
}

impl Fold {
    pub(super) fn new() -> Self {
        Self {
            ladder: Ladder::new(),
            chain: Chain::START,
            claims: HashMap::new(),
            retention_at: 0,
            touched: HashSet::new(),
            snapshot_bytes: 0,
            log_bytes: 0,
        }
    }

    /// Opens `store` and folds all of it.
    pub(super) fn load(
        store: &mut dyn Store,
        access: Access,
    ) -> Result<(Self, Recovery), StoreError> {
        let mut fold = Self::new();
        let recovery = store.open(access, &mut |batch| {
            fold.push(&batch).map(ControlFlow::Continue)
        })?;
        fold.finish()?;
        Ok((fold, recovery))
    }

    pub(super) fn tail(&self) -> Position {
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
        batch.try_for_each(
            |Record {
                 sequence, event, ..
             }| {
                self.ladder
                    .apply_at(sequence, &event, source)
                    .map_err(Damage::Impossible)?;
                match event {
                    Event::Claimed { token, name } => {
                        self.touched.insert(token.environment());
                        let marks = ClaimMarks {
                            name: name.into(),
                            claimed_at: sequence,
                            closed_at: 0,
                        };
                        self.claims.insert(token.environment(), marks);
                    }
                    Event::Closed { token } => {
                        self.touched.insert(token.environment());
                        self.claims
                            .entry(token.environment())
                            .or_default()
                            .closed_at = sequence;
                    }
                    Event::Retention { .. } => self.retention_at = sequence,
                    _ => {}
                }
                Ok(())
            },
        )
    }

    /// Checks that the journal may end after the batches so far.
    pub(super) fn finish(&self) -> Result<(), StoreError> {
        self.chain
            .finish()
            .map_err(|damage| damaged(self.tail(), damage))
    }

    pub(super) fn status(&self) -> Status {
        let environments = self
            .ladder
            .environments
            .iter()
            .map(|&(id, tenure)| EnvironmentStatus {
                name: self
                    .claims
                    .get(&id)
                    .map(|marks| marks.name.clone())
                    .unwrap_or_default(),
                id,
                epoch: tenure.epoch,
                open: tenure.open,
            });
        let mut environments: Vec<_> = environments.collect();
        environments.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        Status {
            tail: self.tail(),
            environments,
            counts: self.ladder.counts,
            retention: self.ladder.retention(),
            stored_bytes: self.snapshot_bytes + self.log_bytes,
            contradictions: 0,
            compaction_error: None,
        }
    }

    /// The prepared attempts that `wanted` picks, oldest first, with their names and notes read from `store`.
    pub(super) fn unknowns(
        &self,
        store: &mut dyn Store,
        wanted: impl Fn(AttemptKey, EnvironmentId) -> bool,
    ) -> Result<Vec<Unknown>, JournalError> {
        let picked = self.ladder.unsettled.iter().filter(|(action, now)| {
            now.stage.is_unknown()
                && now
                    .token
                    .is_some_and(|token| wanted(action.attempt(now.attempt), token.environment()))
        });
        let mut sequences: Vec<_> = picked.map(|(_, now)| now.admitted_at).collect();
        sequences.sort_unstable();
        let mut unknowns = Vec::with_capacity(sequences.len());
        fetch(store, &sequences, |record| {
            if let Event::Admitted { key, name, note } = record.event {
                unknowns.push(Unknown {
                    key,
                    name: name.into(),
                    note: note.into(),
                    sequence: record.sequence,
                    unix_time: record.unix_time(),
                    parked: self
                        .ladder
                        .standing(key.action())
                        .is_some_and(|now| now.stage == AttemptStage::Parked),
                });
            }
        })?;
        Ok(unknowns)
    }
}

pub(super) fn damaged(after: Position, damage: Damage) -> StoreError {
    StoreError::damaged("the journal", after.sequence(), damage)
}

/// Reads the records with these rising sequence numbers.
pub(super) fn fetch(
    store: &mut dyn Store,
    mut sequences: &[u64],
    mut take: impl FnMut(&Record<'_>),
) -> Result<(), JournalError> {
    /// Reading on through this many events is cheaper than starting another read.
    const NEAR: u64 = 256;
    while let Some(&first) = sequences.first() {
        store.read(first.saturating_sub(1), &mut |batch| {
            batch.try_for_each(|record| {
                if let Some(rest) = sequences.strip_prefix(&[record.sequence]) {
                    sequences = rest;
                    take(&record);
                }
                Ok::<(), Damage>(())
            })?;
            let near = batch.sequence() + 1..=batch.sequence() + NEAR;
            let go_on = sequences.first().is_some_and(|next| near.contains(next));
            Ok(if go_on {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })?;
        if sequences.first() == Some(&first) {
            // Another writer has compacted it away since this one last caught up.
            return Err(JournalError::Contended);
        }
    }
    Ok(())
}
