//! One compaction's changes to the index: forget the old, add the newly settled, commit.

use alloc::vec::Vec;
use core::ops::ControlFlow;
use core::time::Duration;

use super::fold::Fold;
use super::index::{self, IndexSummary, NameKey, name_key, record_key, scan_index};
use crate::fencing::{ActionKey, EnvironmentId, JournalId};
use crate::hash::{HashMap, HashSet};
use crate::journal::backend::{Now, Retention};
use crate::journal::format::Encoder;
use crate::journal::store::{Index, StoreError};
use crate::journal::values::ActionStatus;

pub(super) struct IndexUpdate {
    summary: IndexSummary,
    id: Option<JournalId>,
    /// How many of the summary's sweeps are done.
    sweeps_done: usize,
    /// Actions whose entry is removed when their newer status arrives, and so not by a sweep.
    reopened: HashSet<ActionKey>,
    /// Changes to the scattered keys, with 0 for a removal. They are made in order, so that each
    /// page is written once.
    names: Vec<(NameKey, u64)>,
    sorted: bool,
    encoded: Vec<u8>,
}

impl IndexUpdate {
    pub(super) fn new(fold: &Fold, ages: &HashMap<EnvironmentId, Duration>) -> Self {
        let before = &fold.indexed;
        let ages_at = fold.ages.values().map(|(at, _)| *at).max().unwrap_or(0);
        let mut distinct: Vec<_> = ages.values().copied().collect();
        let earlier = before.swept.iter().map(|(age, _)| *age);
        distinct.extend(earlier.filter(|age| bucket(*age) == *age));
        distinct.sort_unstable();
        distinct.dedup();
        // After any age has changed, every sweep starts again from the oldest record.
        let known = before.swept.iter().filter(|_| before.ages_at == ages_at);
        let known: HashMap<_, _> = known.copied().collect();
        let swept = distinct
            .into_iter()
            .map(|age| (age, known.get(&age).copied().unwrap_or(0)));
        Self {
            summary: IndexSummary {
                through: fold.tail().sequence(),
                counts: before.counts,
                ages_at,
                swept: swept.collect(),
            },
            id: fold.id.map(|(_, id)| id),
            sweeps_done: 0,
            reopened: fold.reopened.clone(),
            names: Vec::new(),
            sorted: false,
            encoded: Vec::new(),
        }
    }

    /// Looks at up to `budget` old records, and removes those to be forgotten. Breaks when it is
    /// done.
    pub(super) fn sweep(
        &mut self,
        index: &mut dyn Index,
        ages: &HashMap<EnvironmentId, Duration>,
        now: Now,
        budget: usize,
    ) -> Result<ControlFlow<()>, StoreError> {
        let Some(&(age, mut through)) = self.summary.swept.get(self.sweeps_done) else {
            return Ok(ControlFlow::Break(()));
        };
        let (mut expired, mut left) = (Vec::new(), budget);
        scan_index(index, through, |record| {
            let status = ActionStatus::begun_by(record);
            let Some(status) = status.filter(|status| Retention::is_older(age, status, now)) else {
                return ControlFlow::Break(());
            };
            (through, left) = (status.sequence, left - 1);
            let action = status.key.action();
            let swept_at = own_bucket(&status).or(ages.get(&status.key.environment()).copied());
            if swept_at == Some(age) && !self.reopened.contains(&action) {
                expired.push((action, status.sequence, status.stage as usize));
            }
            if left == 0 {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        for (action, sequence, stage) in expired {
            self.remove_record(index, sequence, stage)?;
            self.names.push((name_key(action), 0));
        }
        self.summary.swept[self.sweeps_done].1 = through;
        self.sweeps_done += usize::from(left > 0);
        Ok(ControlFlow::Continue(()))
    }

    /// Puts `status` in place of whatever the index holds for `action`.
    pub(super) fn replace(
        &mut self,
        index: &mut dyn Index,
        action: ActionKey,
        status: Option<&ActionStatus>,
    ) -> Result<(), StoreError> {
        let earlier = match self.reopened.contains(&action) {
            true => index::get(index, action)?,
            false => None,
        };
        if let Some(earlier) = &earlier {
            self.remove_record(index, earlier.sequence, earlier.stage as usize)?;
        }
        if let Some(status) = status {
            self.encoded.clear();
            Encoder::default().push(&mut self.encoded, &status.record());
            index.stage(&record_key(status.sequence), Some(&self.encoded))?;
            self.summary.counts[status.stage as usize] += 1;
            let swept = &mut self.summary.swept;
            if let Some(age) = own_bucket(status)
                && swept.iter().all(|(known, _)| *known != age)
            {
                swept.push((age, 0));
                self.sweeps_done += 1;
            }
        }
        if status.is_some() || earlier.is_some() {
            self.names
                .push((name_key(action), status.map_or(0, |status| status.sequence)));
        }
        Ok(())
    }

    /// Stages up to `budget` names. Breaks once it has staged them all.
    pub(super) fn stage_names(
        &mut self,
        index: &mut dyn Index,
        budget: usize,
    ) -> Result<ControlFlow<()>, StoreError> {
        if !core::mem::replace(&mut self.sorted, true) {
            self.names.sort_unstable_by(|a, b| b.cmp(a));
        }
        for _ in 0..budget {
            let Some((key, sequence)) = self.names.pop() else {
                return Ok(ControlFlow::Break(()));
            };
            index.stage(&key, (sequence != 0).then_some(&sequence.to_be_bytes()))?;
        }
        Ok(ControlFlow::Continue(()))
    }

    pub(super) fn commit(self, index: &mut dyn Index) -> Result<IndexSummary, StoreError> {
        if let Some(id) = self.id {
            index.stage(index::ID_KEY, Some(&id.get().to_be_bytes()))?;
        }
        self.summary.stage(index)?;
        index.commit().map(|()| self.summary)
    }

    fn remove_record(
        &mut self,
        index: &mut dyn Index,
        sequence: u64,
        stage: usize,
    ) -> Result<(), StoreError> {
        self.summary.counts[stage] = self.summary.counts[stage].saturating_sub(1);
        index.stage(&record_key(sequence), None)
    }
}

/// The sweep that removes an action which has an age of its own.
fn own_bucket(status: &ActionStatus) -> Option<Duration> {
    (status.lifetime != 0).then(|| bucket(Duration::from_millis(status.lifetime)))
}

/// Rounds up to a power of two seconds, so that any number of ages share a few sweeps.
fn bucket(age: Duration) -> Duration {
    let seconds = age
        .as_secs()
        .saturating_add((age.subsec_nanos() != 0).into());
    Duration::from_secs(seconds.checked_next_power_of_two().unwrap_or(u64::MAX))
}
