//! Questions that need the store as well as memory.

use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::fold::Fold;
use super::index;
use crate::fencing::{ActionKey, EnvironmentId};
use crate::journal::format::{Damage, Decoder};
use crate::journal::model::{Record, Standing, View};
use crate::journal::store::{Store, StoreError};
use crate::journal::values::{ActionStatus, EnvironmentStatus, JournalError, Status};

pub(in crate::journal) struct Lookup<'a> {
    pub(in crate::journal) fold: &'a Fold,
    pub(in crate::journal) store: &'a mut dyn Store,
}

impl Lookup<'_> {
    pub(in crate::journal) fn action(
        &mut self,
        action: ActionKey,
    ) -> Result<Option<ActionStatus>, JournalError> {
        match self.fold.ladder.standing(action) {
            Some(standing) => self.load(&standing, Decoder::new(&[])),
            None => Ok(self.indexed(action)?),
        }
    }

    /// The prepared attempts that have no outcome, in one environment or in all, oldest first.
    pub(in crate::journal) fn unknowns(
        &mut self,
        environment: Option<EnvironmentId>,
    ) -> Result<Vec<ActionStatus>, JournalError> {
        let ladder = &self.fold.ladder;
        let is_wanted = |now: &Standing| {
            let of = now.token.map(|token| token.environment());
            now.stage.is_unknown() && (environment.is_none() || environment == of)
        };
        let picked = ladder.unsettled.iter().filter(|(_, now)| is_wanted(now));
        let mut sequences: Vec<_> = picked.map(|(_, now)| now.admitted_at).collect();
        sequences.sort_unstable();
        let mut unknowns = Vec::with_capacity(sequences.len());
        fetch(self.store, &sequences, |record| {
            unknowns.extend(ActionStatus::begun_by(record).and_then(|status| {
                let Standing { stage, strikes, .. } = ladder.standing(status.key.action())?;
                Some(ActionStatus {
                    stage,
                    strikes,
                    ..status
                })
            }));
        })?;
        match unknowns.len() == sequences.len() {
            true => Ok(unknowns),
            // Another writer has settled one and compacted since this one last caught up.
            false => Err(JournalError::Contended),
        }
    }

    pub(in crate::journal) fn status(&mut self) -> Result<Status, StoreError> {
        let fold = self.fold;
        let environments = fold
            .ladder
            .environments
            .iter()
            .map(|(id, tenure)| EnvironmentStatus {
                name: fold
                    .claims
                    .get(id)
                    .map(|marks| marks.name.clone())
                    .unwrap_or_default(),
                id: *id,
                epoch: tenure.epoch,
                open: tenure.open,
                members: Vec::new(),
                forget_after: fold.age(*id),
            });
        let mut environments: Vec<_> = environments.collect();
        environments.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        let in_memory = |action: &&ActionKey| fold.ladder.latest(**action).is_some();
        let mut indexed = fold.indexed.counts;
        for action in fold.reopened.iter().filter(in_memory) {
            if let Some(hidden) = self.indexed(*action)? {
                indexed[hidden.stage as usize] = indexed[hidden.stage as usize].saturating_sub(1);
            }
        }
        let mut ran_twice: Vec<_> = fold.ran_twice.iter().filter(in_memory).copied().collect();
        ran_twice.sort_unstable();
        Ok(Status {
            tail: fold.tail(),
            environments,
            counts: core::array::from_fn(|stage| {
                fold.ladder.counts[stage] + indexed[stage] as usize
            }),
            id: fold.id.map(|(_, id)| id),
            seal: fold.sealed(),
            ran_twice,
            retention: fold.ladder.retention(),
            stored_bytes: fold.snapshot_bytes + fold.log_bytes,
            contradictions: 0,
            compaction_error: None,
        })
    }

    pub(super) fn indexed(
        &mut self,
        action: ActionKey,
    ) -> Result<Option<ActionStatus>, StoreError> {
        match self.store.index() {
            Some(index) if self.fold.indexed.through != 0 => index::get(index, action),
            _ => Ok(None),
        }
    }

    /// Reads the records that `standing` points to, from the store and then from `uncommitted`.
    pub(super) fn load(
        &mut self,
        standing: &Standing,
        mut uncommitted: Decoder<'_>,
    ) -> Result<Option<ActionStatus>, JournalError> {
        let both = [standing.admitted_at, standing.marked_at];
        let sequences = &both[..if standing.stage.is_settled() { 2 } else { 1 }];
        let mut status = None;
        // A compaction leaves out the intent of a settled action, and rewrites its outcome to say
        // all.
        let mut take = |record: &Record<'_>| match (ActionStatus::begun_by(record), &mut status) {
            (None, Some(status)) => ActionStatus::advance(status, record),
            (begun, _) => status = begun,
        };
        let tail = self.fold.tail().sequence();
        let (stored, later) = sequences.split_at(sequences.partition_point(|at| *at <= tail));
        fetch(self.store, stored, &mut take)?;
        while let (false, Ok(Some(record))) = (later.is_empty(), uncommitted.next()) {
            if later.contains(&record.sequence) {
                take(&record);
            }
        }
        let Standing { stage, strikes, .. } = *standing;
        match status {
            Some(status) if status.stage.is_settled() == stage.is_settled() => {
                Ok(Some(ActionStatus {
                    stage,
                    strikes,
                    ..status
                }))
            }
            // Another writer's compaction has forgotten it. If instead that writer has changed it,
            // the tail has moved, and this answer will not be used.
            None if stage.is_settled() && self.fold.forgets_by_age => Ok(None),
            _ => Err(JournalError::Contended),
        }
    }
}

/// Reads those of the records with these rising sequence numbers that the store still has.
fn fetch(
    store: &mut dyn Store,
    mut sequences: &[u64],
    mut take: impl FnMut(&Record<'_>),
) -> Result<(), StoreError> {
    /// Reading on through this many events is cheaper than starting another read.
    const NEAR: u64 = 256;
    while let Some(&first) = sequences.first() {
        store.read(first.saturating_sub(1), &mut |batch| {
            let here;
            (here, sequences) =
                sequences.split_at(sequences.partition_point(|at| *at <= batch.sequence()));
            batch.try_for_each(|record| {
                if here.binary_search(&record.sequence).is_ok() {
                    take(&record);
                }
                Ok::<(), Damage>(())
            })?;
            Ok(match sequences.first() {
                Some(next) if *next <= batch.sequence() + NEAR => ControlFlow::Continue(()),
                _ => ControlFlow::Break(()),
            })
        })?;
        if sequences.first() == Some(&first) {
            break;
        }
    }
    Ok(())
}
