//! What each tenant has spent of its quota.
//!
//! An empty bucket is the same as none, so each new entry sweeps a few old ones away. If the table
//! fills all the same, the least indebted of a few is evicted, and the time at which it would have
//! drained goes into one of a fixed number of cells, chosen by its key's hash. A tenant with no
//! entry starts from its cell. So being forgotten earns a tenant nothing, at the price that another
//! may inherit a debt. A tenant with a quota of its own is never evicted, and inherits nothing.

use core::hash::Hash;
use core::time::Duration;

use super::bucket::Bucket;
use super::rate::{Quota, QuotaLeft};
use crate::admission::refusal::Unnamed;
use crate::storage::{Chain, Keyed, KeyedTable, Slot, Slots, Storage, Table, Vacant};
use crate::time::Instant;

/// The most tenants that have an entry, and the most cells.
const MAX_ENTRIES: usize = 262_144;
/// How many entries each new one looks at.
const SWEEP: usize = 4;
/// Ten times the longest tick of a coarse clock.
#[cfg(feature = "std")]
const STALE: Duration = Duration::from_millis(100);

pub(in crate::admission) struct Ledger<K, S: Storage> {
    entries: KeyedTable<Entry<K>, S>,
    /// Where the next sweep begins.
    hand: usize,
    /// Empty until the first eviction.
    cells: S::Slots<Instant>,
    /// The quota under which they drain.
    cells_quota: Option<Quota>,
}

/// The quota that a policy has for a tenant.
#[derive(Clone, Copy)]
pub(in crate::admission) struct Assigned {
    pub(in crate::admission) quota: Quota,
    pub(in crate::admission) is_its_own: bool,
}

struct Entry<K> {
    key: K,
    chain: Chain,
    bucket: Bucket,
    is_pinned: bool,
}

impl<K, S: Storage> Ledger<K, S> {
    pub(in crate::admission) const fn new() -> Self {
        Self {
            entries: KeyedTable::new(),
            hand: 0,
            cells: Slots::EMPTY,
            cells_quota: None,
        }
    }

    pub(in crate::admission) fn len(&self) -> usize {
        self.entries.table.len()
    }
}

impl<K: Clone + Eq + Hash, S: Storage> Ledger<K, S> {
    const ROOM: usize = match Table::<(), S>::CAPACITY {
        capacity @ ..MAX_ENTRIES => capacity,
        _ => MAX_ENTRIES,
    };

    /// Spends `cost`, or refuses and spends nothing. `quota` is called if the tenant has no entry.
    #[inline]
    pub(in crate::admission) fn spend(
        &mut self,
        tenant: &K,
        cost: u32,
        now: Instant,
        quota: impl FnOnce() -> Option<Assigned>,
    ) -> Result<(), Unnamed> {
        self.change(tenant, now, quota, |bucket| bucket.spend(cost))
            .unwrap_or(Ok(()))
    }

    /// [`Ledger::spend`] for a caller that knows a time up to [`STALE`] ago, and would rather not
    /// read the `exact` one. That is needed only to refuse, or if the bucket may have emptied.
    #[cfg(feature = "std")]
    #[inline]
    pub(in crate::admission) fn spend_soon_after(
        &mut self,
        (tenant, cost): (&K, u32),
        (lately, exact): (Instant, impl Fn() -> Instant),
        quota: impl FnOnce() -> Option<Assigned>,
    ) -> Result<(), Unnamed> {
        let Some(slot) = self.entries.get(tenant) else {
            return self.spend(tenant, cost, exact(), quota);
        };
        let bucket = &mut self.entries.table[slot].bucket;
        bucket.drain(lately);
        if bucket.owes_beyond(STALE) && bucket.spend(cost).is_ok() {
            return Ok(());
        }
        bucket.drain(exact());
        bucket.spend(cost)
    }

    /// Replaces the cost `from`, which was spent at `spent_at`, with `to`. That can leave a debt
    /// above the burst.
    pub(in crate::admission) fn correct(
        &mut self,
        tenant: &K,
        (from, to): (u32, u32),
        (spent_at, now): (Instant, Instant),
        quota: impl FnOnce() -> Option<Assigned>,
    ) {
        // A debt with no entry has drained, or is in a cell that others share.
        let quota = || quota().filter(|_| to > from);
        self.change(tenant, now, quota, |bucket| {
            bucket.correct((from, to), spent_at);
        });
    }

    /// How long until the tenant owes no more than its burst, if it does now.
    #[inline]
    pub(in crate::admission) fn overdraft(&self, tenant: &K, now: Instant) -> Option<Duration> {
        self.entries.table[self.entries.get(tenant)?]
            .bucket
            .drained(now)
            .overdraft()
    }

    pub(in crate::admission) fn left(
        &mut self,
        tenant: &K,
        assigned: Assigned,
        now: Instant,
    ) -> QuotaLeft {
        let bucket = match self.entries.find(tenant) {
            Ok(slot) => self.entries.table[slot].bucket.drained(now),
            Err(vacant) => self.inherited(vacant, assigned, now),
        };
        QuotaLeft {
            quota: assigned.quota,
            remaining: bucket.remaining(),
            full_in: bucket.time_to_drain(bucket.owed),
        }
    }

    /// Gives each tenant its quota under a new policy. It still owes as many units, but no more
    /// than the new burst unless it was over the old one.
    pub(in crate::admission) fn revise(
        &mut self,
        now: Instant,
        common: Option<Quota>,
        assigned: impl Fn(&K) -> Option<Assigned>,
    ) {
        for index in 0..self.entries.table.span() {
            let Some(slot) = self.entries.table.occupied(index) else {
                continue;
            };
            let entry = &mut self.entries.table[slot];
            let old = entry.bucket.drained(now);
            match assigned(&entry.key).filter(|_| old.owed > 0) {
                Some(new) => {
                    (entry.bucket, entry.is_pinned) = (old.under(new.quota), new.is_its_own);
                }
                None => self.entries.remove(slot),
            }
        }
        match (core::mem::replace(&mut self.cells_quota, common), common) {
            (Some(old), Some(new)) if old == new => {}
            (Some(old), Some(new)) => {
                for cell in self.cells.iter_mut() {
                    let bucket = draining_at(*cell, old, now).under(new);
                    *cell = now + bucket.time_to_drain(bucket.owed);
                }
            }
            _ => self.cells.shrink(0),
        }
    }

    #[inline]
    fn change<R>(
        &mut self,
        tenant: &K,
        now: Instant,
        assigned: impl FnOnce() -> Option<Assigned>,
        change: impl FnOnce(&mut Bucket) -> R,
    ) -> Option<R> {
        match self.entries.find(tenant) {
            Ok(slot) => {
                let bucket = &mut self.entries.table[slot].bucket;
                bucket.drain(now);
                Some(change(bucket))
            }
            Err(vacant) => {
                let assigned = assigned()?;
                let mut bucket = self.inherited(vacant, assigned, now);
                let before = bucket.owed;
                let result = change(&mut bucket);
                if bucket.owed != before {
                    self.insert(tenant, vacant, assigned, bucket);
                }
                Some(result)
            }
        }
    }

    fn inherited(&self, vacant: Vacant, assigned: Assigned, now: Instant) -> Bucket {
        let cell = (vacant.hash() as usize)
            .checked_rem(self.cells.len())
            .filter(|_| !assigned.is_its_own);
        draining_at(
            cell.map_or(now, |cell| self.cells[cell]),
            assigned.quota,
            now,
        )
    }

    fn insert(&mut self, tenant: &K, vacant: Vacant, assigned: Assigned, bucket: Bucket) {
        if !assigned.is_its_own {
            self.cells_quota = Some(assigned.quota);
        }
        let mut least: Option<(Instant, Slot)> = None;
        for looked in 0..self.entries.table.span() {
            if looked >= SWEEP && (least.is_some() || self.len() < Self::ROOM) {
                break;
            }
            self.hand = (self.hand + 1) % self.entries.table.span().max(1);
            let Some(slot) = self.entries.table.occupied(self.hand) else {
                continue;
            };
            let entry = &self.entries.table[slot];
            let swept = entry.bucket.drained(bucket.at);
            if swept.owed == 0 {
                self.entries.remove(slot);
            } else if self.len() >= Self::ROOM && !entry.is_pinned {
                let drains_at = swept.at + swept.time_to_drain(swept.owed);
                least = least
                    .filter(|it| it.0 <= drains_at)
                    .or(Some((drains_at, slot)));
            }
        }
        if let Some((drains_at, slot)) = least.filter(|_| self.len() >= Self::ROOM) {
            self.remember(self.entries.table[slot].chain.hash(), drains_at);
            self.entries.remove(slot);
        }
        let (key, is_pinned) = (tenant.clone(), assigned.is_its_own);
        let entry = |chain| Entry {
            key,
            chain,
            bucket,
            is_pinned,
        };
        if self.entries.insert(vacant, entry).is_err() {
            // A fixed table, with every entry pinned.
            self.remember(vacant.hash(), bucket.at + bucket.time_to_drain(bucket.owed));
        }
    }

    #[cold]
    fn remember(&mut self, hash: u32, drains_at: Instant) {
        while self.cells.len() < Self::ROOM && self.cells.try_push(Instant::ZERO).is_ok() {}
        if let Some(cell) = (hash as usize).checked_rem(self.cells.len()) {
            self.cells[cell] = drains_at.max(self.cells[cell]);
        }
    }
}

/// A bucket that will be empty at `empty_at`.
fn draining_at(empty_at: Instant, quota: Quota, now: Instant) -> Bucket {
    let mut bucket = Bucket::empty(quota, now);
    bucket.owed = (empty_at - now).as_nanos() * u128::from(quota.units);
    bucket
}

impl<K: Eq + Hash> Keyed for Entry<K> {
    type Key = K;

    #[inline]
    fn key(&self) -> &K {
        &self.key
    }

    #[inline]
    fn chain(&self) -> Chain {
        self.chain
    }

    #[inline]
    fn chain_mut(&mut self) -> &mut Chain {
        &mut self.chain
    }
}

#[cfg(all(test, feature = "std"))]
mod tests {
    use super::*;
    use crate::storage::Growable;

    #[test]
    fn a_stale_time_changes_no_answer() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut refused, mut readings) = (0, 0);
        for burst in [1, 10, 1_000] {
            let quota = Quota::new(1_000, Duration::from_secs(1)).burst(burst);
            let is_its_own = false;
            let assigned = || Some(Assigned { quota, is_its_own });
            let [mut exact, mut stale] = [const { Ledger::<(), Growable>::new() }; 2];
            let mut now = 1_000_000_000;
            for _ in 0..10_000 {
                let longest_gap = if random.u8(..) == 0 {
                    800_000_000
                } else {
                    500_000
                };
                now += random.u64(..longest_gap);
                let (at, cost) = (Instant::from_nanos(now), random.u32(..3));
                let lately = Instant::from_nanos(now - now % 10_000_000);
                let was_read = core::cell::Cell::new(false);
                let read = || (was_read.set(true), at).1;
                let answer = exact.spend(&(), cost, at, assigned);
                assert_eq!(
                    stale.spend_soon_after((&(), cost), (lately, read), assigned),
                    answer
                );
                refused += u32::from(answer.is_err());
                readings += u32::from(was_read.get());
            }
        }
        assert!(
            refused > 1_000 && readings < 25_000,
            "{refused}, {readings}"
        );
    }
}
