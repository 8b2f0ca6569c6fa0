//! An independent record of one tenant's quota, whose period is a second.

use std::time::Duration;

use tidegate::admission::{Quota, Refusal};
use tidegate::time::Instant;

/// Amounts are billionths of a unit.
const UNIT: u128 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Rate {
    pub(super) per_second: u64,
    pub(super) burst: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Bucket {
    owed: u128,
    regained: u128,
    at: Instant,
    emptied: Instant,
}

impl Rate {
    pub(super) fn quota(self) -> Quota {
        Quota::new(self.per_second, Duration::from_secs(1)).burst(self.burst)
    }
}

impl Bucket {
    pub(super) fn refusal(mut self, rate: Rate, cost: u32, now: Instant) -> Option<Refusal<usize>> {
        self.drain(rate, now);
        let over =
            (self.owed + u128::from(cost) * UNIT).saturating_sub(u128::from(rate.burst) * UNIT);
        let retry_after = Duration::from_nanos(over.div_ceil(rate.per_second.into()) as u64);
        match over {
            0 => None,
            _ if u64::from(cost) > rate.burst => Some(Refusal::CostTooHigh {
                cost,
                limit: rate.burst,
            }),
            _ => Some(Refusal::OverQuota { retry_after }),
        }
    }

    /// Replaces what was spent at `since`. What time has given back is not given again.
    pub(super) fn change(
        &mut self,
        rate: Rate,
        (from, to): (u32, u32),
        since: Instant,
        now: Instant,
    ) {
        self.drain(rate, now);
        let (from, to) = (u128::from(from) * UNIT, u128::from(to) * UNIT);
        if to > from {
            self.owed += to - from;
        } else if self.emptied <= since {
            // What time cannot have paid, and then up to a burst more.
            let unpaid =
                from.saturating_sub((now - since).as_nanos() * u128::from(rate.per_second));
            let allowance = (u128::from(rate.burst) * UNIT).saturating_sub(self.regained);
            let refund = (from - to).min(unpaid + allowance).min(self.owed);
            self.regained += refund.saturating_sub(unpaid);
            self.owed -= refund;
        }
    }

    pub(super) fn remaining(mut self, rate: Rate, now: Instant) -> u64 {
        self.drain(rate, now);
        rate.burst.saturating_sub(self.owed.div_ceil(UNIT) as u64)
    }

    pub(super) fn revise(&mut self, rates: (Option<Rate>, Option<Rate>), now: Instant) {
        let (Some(old), Some(new)) = rates else {
            *self = Self::default();
            return;
        };
        self.drain(old, now);
        let over = self.owed.saturating_sub(u128::from(old.burst) * UNIT);
        self.owed = self.owed.min(u128::from(new.burst) * UNIT + over);
    }

    fn drain(&mut self, rate: Rate, now: Instant) {
        let drained = (now - self.at).as_nanos() * u128::from(rate.per_second);
        (self.owed, self.at) = (self.owed.saturating_sub(drained), now);
        self.regained = self.regained.saturating_sub(drained);
        if self.owed == 0 {
            self.emptied = now;
        }
    }
}
