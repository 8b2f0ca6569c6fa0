//! What one tenant has spent of its quota: a leaky bucket, in exact integers.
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
//! Time may have paid for a request by when its cost is given back. If the bucket has been empty
//! since, it has. Otherwise what cannot have drained is given back, and so is the rest, but only up
//! to one burst at the quota's own rate. So requests that are held open cannot bank refunds.

use core::time::Duration;

use super::rate::Quota;
use crate::admission::refusal::Unnamed;
use crate::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct Bucket {
    units: u64,
    period: u64,
    burst: u64,
    pub(super) owed: u128,
    /// What has lately been given back although time may have done so already. It drains too.
    regained: u128,
    /// When `owed` was last brought up to date, and when it was last found empty.
    pub(super) at: Instant,
    emptied: Instant,
}

impl Bucket {
    pub(super) fn empty(quota: Quota, now: Instant) -> Self {
        Self {
            units: quota.units,
            period: quota.period.as_nanos() as u64,
            burst: quota.burst,
            owed: 0,
            regained: 0,
            at: now,
            emptied: now,
        }
    }

    #[inline]
    pub(super) fn amount(&self, units: u64) -> u128 {
        u128::from(units) * u128::from(self.period)
    }

    #[inline]
    pub(super) fn drain(&mut self, now: Instant) {
        let passed = now.as_nanos().saturating_sub(self.at.as_nanos());
        self.at = self.at.max(now);
        let drained = u128::from(passed) * u128::from(self.units);
        self.owed = self.owed.saturating_sub(drained);
        self.regained = self.regained.saturating_sub(drained);
        if self.owed == 0 {
            self.emptied = self.at;
        }
    }

    /// Whether it will still owe something `after` that. Draining it now, or as late as that, then
    /// comes to the same.
    #[cfg(feature = "std")]
    #[inline]
    pub(super) fn owes_beyond(&self, after: Duration) -> bool {
        self.owed > after.as_nanos() * u128::from(self.units)
    }

    pub(super) fn drained(mut self, now: Instant) -> Self {
        self.drain(now);
        self
    }

    #[inline]
    pub(super) fn spend(&mut self, cost: u32) -> Result<(), Unnamed> {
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

    /// Replaces the cost `from`, which was spent at `since`, with `to`.
    pub(super) fn correct(&mut self, (from, to): (u32, u32), since: Instant) {
        let difference = self.amount(from.abs_diff(to).into());
        if to > from {
            self.owed = self.owed.saturating_add(difference);
        } else if self.emptied <= since {
            let drained = (self.at - since).as_nanos() * u128::from(self.units);
            let sure = self
                .amount(from.into())
                .saturating_sub(drained)
                .min(difference);
            let allowance = self.amount(self.burst).saturating_sub(self.regained);
            let doubtful = (difference - sure)
                .min(allowance)
                .min(self.owed.saturating_sub(sure));
            self.owed = self.owed.saturating_sub(sure + doubtful);
            self.regained += doubtful;
        }
    }

    /// How long until it owes no more than its burst, if it does now.
    pub(super) fn overdraft(&self) -> Option<Duration> {
        let over = self.owed.saturating_sub(self.amount(self.burst));
        (over > 0).then(|| self.time_to_drain(over))
    }

    pub(super) fn remaining(&self) -> u64 {
        (self.amount(self.burst).saturating_sub(self.owed) / u128::from(self.period)) as u64
    }

    pub(super) fn time_to_drain(&self, amount: u128) -> Duration {
        let nanos = amount.div_ceil(self.units.into());
        nanos.try_into().map_or(Duration::MAX, Duration::from_nanos)
    }

    pub(super) fn under(self, quota: Quota) -> Self {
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
            regained: convert(self.regained),
            emptied: self.emptied,
            ..new
        }
    }
}
