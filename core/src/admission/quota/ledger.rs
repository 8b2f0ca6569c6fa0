//! What each tenant has spent of its quota: a leaky bucket, in exact integers.
//!
//! An amount is units × the period in nanoseconds, so that a bucket drains by `units` in each
//! nanosecond and only a refusal divides:
//!
//! ```text
//! owed  = max(0, owed − units × Δtime)
//! admit   if owed + cost × period ≤ burst × period
//! wait  = ⌈(owed + cost × period − burst × period) / units⌉
//! ```
//!
//! An empty bucket is the same as none, so each new entry sweeps a few old ones away. If the table
//! fills all the same, the least indebted of a few is evicted, and the time at which it would have
//! drained goes into one of a fixed number of cells, chosen by its key's hash. A tenant with no
//! entry starts from its cell. So being forgotten earns a tenant nothing, at the price that another
//! may inherit a small debt.

use core::hash::Hash;
use core::time::Duration;

use super::rate::{Quota, QuotaLeft};
use crate::admission::refusal::Unnamed;
use crate::storage::{Chain, Keyed, KeyedTable, Slot, Slots, Storage, Table, Vacant};
use crate::time::Instant;

/// The most tenants that have an entry, and the most cells.
const MAX_ENTRIES: usize = 65_536;
/// How many entries each new one looks at.
const SWEEP: usize = 4;

pub(in crate::admission) struct Ledger<K, S: Storage> {
    entries: KeyedTable<Entry<K>, S>,
    /// Where the next sweep begins.
    hand: usize,
    /// Empty until the first eviction.
    cells: S::Slots<Instant>,
}

struct Entry<K> {
    key: K,
    chain: Chain,
    bucket: Bucket,
}

#[derive(Clone, Copy)]
struct Bucket {
    units: u64,
    period: u64,
    burst: u64,
    owed: u128,
    /// When `owed` was last brought up to date, and when it was last found empty.
    at: Instant,
    emptied: Instant,
}

impl<K, S: Storage> Ledger<K, S> {
    pub(in crate::admission) const fn new() -> Self {
        Self {
            entries: KeyedTable::new(),
            hand: 0,
            cells: Slots::EMPTY,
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
        quota: impl FnOnce() -> Option<Quota>,
    ) -> Result<(), Unnamed> {
        self.change(tenant, now, quota, |bucket| bucket.spend(cost))
            .unwrap_or(Ok(()))
    }

    /// Replaces the cost `from`, which was spent at `spent_at`, with `to`. That can leave a debt
    /// above the burst.
    pub(in crate::admission) fn correct(
        &mut self,
        tenant: &K,
        (from, to): (u32, u32),
        (spent_at, now): (Instant, Instant),
        quota: impl FnOnce() -> Option<Quota>,
    ) {
        // A debt with no entry has drained, or is in a cell that others share.
        let quota = || quota().filter(|_| to > from);
        self.change(tenant, now, quota, |bucket| {
            let difference = bucket.amount(from.abs_diff(to).into());
            if to > from {
                bucket.owed = bucket.owed.saturating_add(difference);
            } else if bucket.emptied <= spent_at {
                // Otherwise time has given it back already.
                bucket.owed = bucket.owed.saturating_sub(difference);
            }
        });
    }

    pub(in crate::admission) fn left(
        &mut self,
        tenant: &K,
        quota: Quota,
        now: Instant,
    ) -> QuotaLeft {
        let bucket = match self.entries.find(tenant) {
            Ok(slot) => self.entries.table[slot].bucket.drained(now),
            Err(vacant) => self.inherited(vacant, quota, now),
        };
        let room = bucket.amount(bucket.burst).saturating_sub(bucket.owed);
        QuotaLeft {
            quota,
            remaining: (room / u128::from(bucket.period)) as u64,
            full_in: bucket.time_to_drain(bucket.owed),
        }
    }

    /// Gives each tenant its quota under a new policy. It still owes as many units, but no more
    /// than the new burst unless it was over the old one.
    pub(in crate::admission) fn revise(
        &mut self,
        now: Instant,
        quota: impl Fn(&K) -> Option<Quota>,
    ) {
        for index in 0..self.entries.table.span() {
            let Some(slot) = self.entries.table.occupied(index) else {
                continue;
            };
            let entry = &mut self.entries.table[slot];
            let old = entry.bucket.drained(now);
            match quota(&entry.key).filter(|_| old.owed > 0) {
                Some(quota) => entry.bucket = old.under(quota),
                None => self.entries.remove(slot),
            }
        }
    }

    #[inline]
    fn change<R>(
        &mut self,
        tenant: &K,
        now: Instant,
        quota: impl FnOnce() -> Option<Quota>,
        change: impl FnOnce(&mut Bucket) -> R,
    ) -> Option<R> {
        match self.entries.find(tenant) {
            Ok(slot) => {
                let bucket = &mut self.entries.table[slot].bucket;
                bucket.drain(now);
                Some(change(bucket))
            }
            Err(vacant) => {
                let mut bucket = self.inherited(vacant, quota()?, now);
                let before = bucket.owed;
                let result = change(&mut bucket);
                if bucket.owed != before {
                    self.insert(tenant, vacant, bucket);
                }
                Some(result)
            }
        }
    }

    fn inherited(&self, vacant: Vacant, quota: Quota, now: Instant) -> Bucket {
        let mut bucket = Bucket::empty(quota, now);
        if let Some(index) = (vacant.hash() as usize).checked_rem(self.cells.len()) {
            bucket.owed = (self.cells[index] - now).as_nanos() * u128::from(quota.units);
        }
        bucket
    }

    fn insert(&mut self, tenant: &K, vacant: Vacant, bucket: Bucket) {
        let mut least: Option<(Instant, Slot)> = None;
        for _ in 0..SWEEP.min(self.entries.table.span()) {
            self.hand = (self.hand + 1) % self.entries.table.span().max(1);
            let Some(slot) = self.entries.table.occupied(self.hand) else {
                continue;
            };
            let swept = self.entries.table[slot].bucket.drained(bucket.at);
            if swept.owed == 0 {
                self.entries.remove(slot);
            } else if self.len() == Self::ROOM {
                let drains_at = swept.at + swept.time_to_drain(swept.owed);
                least = least
                    .filter(|it| it.0 <= drains_at)
                    .or(Some((drains_at, slot)));
            }
        }
        if let Some((drains_at, slot)) = least.filter(|_| self.len() == Self::ROOM) {
            self.remember(self.entries.table[slot].chain.hash(), drains_at);
            self.entries.remove(slot);
        }
        let key = tenant.clone();
        let _there_is_room = self
            .entries
            .insert(vacant, |chain| Entry { key, chain, bucket });
    }

    #[cold]
    fn remember(&mut self, hash: u32, drains_at: Instant) {
        while self.cells.len() < Self::ROOM && self.cells.try_push(Instant::ZERO).is_ok() {}
        let cell = &mut self.cells[hash as usize % Self::ROOM];
        *cell = drains_at.max(*cell);
    }
}

impl Bucket {
    fn empty(quota: Quota, now: Instant) -> Self {
        Self {
            units: quota.units,
            period: quota.period.as_nanos() as u64,
            burst: quota.burst,
            owed: 0,
            at: now,
            emptied: now,
        }
    }

    #[inline]
    fn amount(&self, units: u64) -> u128 {
        u128::from(units) * u128::from(self.period)
    }

    #[inline]
    fn drain(&mut self, now: Instant) {
        let passed = now.as_nanos().saturating_sub(self.at.as_nanos());
        self.at = self.at.max(now);
        self.owed = (self.owed).saturating_sub(u128::from(passed) * u128::from(self.units));
        if self.owed == 0 {
            self.emptied = self.at;
        }
    }

    fn drained(mut self, now: Instant) -> Self {
        self.drain(now);
        self
    }

    #[inline]
    fn spend(&mut self, cost: u32) -> Result<(), Unnamed> {
        let owed = self.owed.saturating_add(self.amount(cost.into()));
        let (most, limit) = (self.amount(self.burst), self.burst);
        if owed <= most {
            self.owed = owed;
            Ok(())
        } else if u64::from(cost) > limit {
            Err(Unnamed::CostTooHigh { cost, limit })
        } else {
            let retry_after = self.time_to_drain(owed - most);
            Err(Unnamed::OverQuota { retry_after })
        }
    }

    fn time_to_drain(&self, amount: u128) -> Duration {
        let nanos = amount.div_ceil(self.units.into());
        nanos.try_into().map_or(Duration::MAX, Duration::from_nanos)
    }

    fn under(self, quota: Quota) -> Self {
        let new = Self::empty(quota, self.at);
        let (from, to) = (u128::from(self.period), u128::from(new.period));
        let convert = |owed: u128| {
            let part = (owed % from * to).div_ceil(from);
            (owed / from).saturating_mul(to).saturating_add(part)
        };
        let over = self.owed.saturating_sub(self.amount(self.burst));
        let most = new.amount(new.burst).saturating_add(convert(over));
        Self {
            owed: convert(self.owed).min(most),
            emptied: self.emptied,
            ..new
        }
    }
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
