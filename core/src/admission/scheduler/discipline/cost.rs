//! Charging by cost. Amounts are 1,024ths of a unit, so that half a typical job is not rounded
//! away.
//!
//! A tenant pays a job's estimate when it starts, and the difference whenever that is corrected. It
//! earns as it does by time, and may start a job of any cost while its balance is above zero.
//!
//! ```text
//! balance  += weight × Δpaid_out       when an account is settled
//! balance  −= cost                     at a grant or a correction
//! paid_out += cost                     at the same, if nobody is waiting
//! ```
//!
//! Credit stops at `weight × (the last two quanta) + one typical job`, but a backlogged tenant
//! keeps what corrections give back. That and debt both stop at 65,536 typical jobs.

use super::accrual::{Accrual, FIRST_GUESS, average};
use super::charging::Charging;
use crate::admission::limits::Limits;
use crate::admission::scheduler::account::Account;
use crate::admission::scheduler::mode::Mode;
use crate::storage::Slot;

const UNIT: u64 = 1_024;

/// Even work that costs nothing is charged a little, so that a turn ends.
pub(in crate::admission::scheduler) fn amount_of(cost: u32) -> u64 {
    (u64::from(cost) * UNIT).max(UNIT / 16)
}

#[cfg_attr(not(feature = "alloc"), expect(dead_code))]
pub(super) struct ByCost;

impl<K, M: Mode> Charging<K, M> for ByCost {
    fn settle(&self, accrual: &Accrual, account: &mut Account<K, M>, _: &Limits) {
        accrual.settle_cost(account, 0);
    }

    fn has_credit(&self, _: &Accrual, account: &Account<K, M>) -> bool {
        account.meter.balance > 0
    }

    fn start_round(&self, accrual: &mut Accrual, shortfall: u64) {
        accrual.next_round(shortfall);
    }

    fn visit(
        &self,
        accrual: &mut Accrual,
        account: &mut Account<K, M>,
        tenant: Slot,
        active_weight: u32,
        _: &Limits,
    ) -> Option<u64> {
        accrual.settle_cost(account, 0);
        let (balance, weight) = (account.meter.balance, account.weight());
        let lacking = (balance <= 0).then(|| balance.unsigned_abs() / u64::from(weight) + 1);
        accrual.visit((tenant, weight), active_weight, lacking)
    }

    /// Only a visit ends a turn.
    fn charge_grant(&self, _: &mut Account<K, M>) -> bool {
        false
    }
}

impl Accrual {
    /// Forgets the sizes of jobs, which were in another unit. By cost, the first job sets them.
    pub(in crate::admission::scheduler) fn forget_sizes(&mut self, by_cost: bool) {
        let guess = if by_cost { 0 } else { FIRST_GUESS };
        (self.typical_job, self.typical_turn, self.quanta) = (guess, guess, [0; 2]);
    }

    /// The size of a job of this cost, where a typical one is 1.
    pub(in crate::admission::scheduler) fn size_of(&self, cost: u32) -> f64 {
        amount_of(cost) as f64 / self.typical_job.max(UNIT / 16) as f64
    }

    /// Charges `to` in place of `from`. Cost that keeps nobody waiting is free.
    pub(in crate::admission::scheduler) fn charge_cost<K, M: Mode>(
        &mut self,
        account: &mut Account<K, M>,
        (from, to): (u64, u64),
        uncontended: bool,
    ) {
        if self.typical_job == 0 {
            (self.typical_job, self.typical_turn) = (to, to / u64::from(account.weight()));
        }
        if uncontended {
            self.pay(to.saturating_sub(from));
        }
        self.settle_cost(account, to as i64 - from as i64);
    }

    /// Learns from a job that has ended. One outlier moves the averages only so far, since they
    /// size the quantum that would pay it off.
    pub(in crate::admission::scheduler) fn learn_cost(&mut self, amount: u64, weight: u32) {
        let amount = amount.min(self.typical_job.max(UNIT).saturating_mul(16));
        self.typical_job = average(self.typical_job, amount);
        self.typical_turn = average(self.typical_turn, amount / u64::from(weight));
    }

    fn settle_cost<K, M: Mode>(&self, account: &mut Account<K, M>, spent: i64) {
        let (weight, [last, earlier]) = (u64::from(account.weight()), self.quanta);
        let turns = last.saturating_add(earlier).saturating_mul(weight);
        let most = match account.is_idle() {
            true => 0,
            false => turns.saturating_add(self.typical_job).min(1 << 61) as i64,
        };
        let least = -((self.typical_job.max(UNIT) << 16) as i64);
        let meter = &mut account.meter;
        let earned = self
            .paid_out
            .wrapping_sub(meter.paid_out)
            .saturating_mul(weight);
        let after = (meter.balance.saturating_add_unsigned(earned)).saturating_sub(spent);
        let kept = if account.queued > 0 {
            meter.balance.saturating_sub(spent)
        } else {
            least
        };
        meter.balance = after.min(most).max(kept).clamp(least, -least);
        meter.paid_out = self.paid_out;
    }
}
