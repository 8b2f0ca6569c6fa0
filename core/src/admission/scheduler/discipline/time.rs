//! Charging by time. All amounts are nanoseconds of one permit.
//!
//! A job's cost is known only when it ends, so a tenant pays continuously for the permits it holds,
//! and leaves a deposit of one typical job on each. It earns its weight times whatever the
//! [`Accrual`] has paid out, whether it is in line or not, and may start a job while its balance
//! exceeds its deposits. The payout is one running total, which an account catches up with when it
//! is next touched, so neither a round nor the passing of time visits every tenant. All of this
//! runs under `&mut Scheduler`, and needs no atomics.
//!
//! ```text
//! balance  += weight × Δpaid_out − held × Δtime              when an account is settled
//! deposits  = held × typical job                             the tenant's own, or else the pool's
//! shortfall = (deposits − balance) / weight + 1              unless balance > deposits
//! paid_out += permits × Δtime                                while the pool is uncontended
//! paid_out += least shortfall + quantum                      when a round starts
//! quantum   = typical turn / 2 + 1                           or more, after a round of misses
//! average  += (sample − average) / 8                         when a job ends
//! ```
//!
//! Debt stops at `max_debt`. Credit stops at `deposits + weight × (the last two quanta) + one
//! typical job`, and an idle tenant keeps none, so nobody can save up for a burst.

use super::accrual::{Accrual, average};
use super::charging::Charging;
use crate::admission::limits::Limits;
use crate::admission::scheduler::account::{Account, Meter};
use crate::admission::scheduler::mode::Mode;
use crate::storage::Slot;
use crate::time::Instant;

/// The least that a grant costs, so that a turn ends even on a clock too coarse to see a job.
const LEAST_CHARGE: u64 = 1_000;

pub(super) struct ByTime;

impl<K, M: Mode> Charging<K, M> for ByTime {
    #[inline]
    fn reads_clock(&self) -> bool {
        true
    }

    #[inline]
    fn tick(&self, accrual: &mut Accrual, now: Instant, uncontended: bool, limits: &Limits) {
        accrual.tick(now, uncontended, limits);
    }

    #[inline]
    fn settle(&self, accrual: &Accrual, account: &mut Account<K, M>, limits: &Limits) {
        accrual.settle(account, limits);
    }

    #[inline]
    fn has_credit(&self, accrual: &Accrual, account: &Account<K, M>) -> bool {
        accrual.shortfall(account).is_none()
    }

    #[inline]
    fn start_round(&self, accrual: &mut Accrual, shortfall: u64) {
        accrual.next_round(shortfall);
    }

    #[inline(always)]
    fn visit(
        &self,
        accrual: &mut Accrual,
        account: &mut Account<K, M>,
        tenant: Slot,
        active_weight: u32,
        limits: &Limits,
    ) -> Option<u64> {
        accrual.settle(account, limits);
        let lacking = accrual.shortfall(account);
        accrual.visit((tenant, account.weight()), active_weight, lacking)
    }

    #[inline]
    fn job_start(&self, accrual: &Accrual) -> Instant {
        accrual.now
    }

    /// Only a visit ends a turn.
    #[inline]
    fn charge_grant(&self, account: &mut Account<K, M>) -> bool {
        account.meter.balance = account.meter.balance.saturating_sub_unsigned(LEAST_CHARGE);
        false
    }

    #[inline]
    fn job_ended(
        &self,
        accrual: &mut Accrual,
        account: &mut Account<K, M>,
        since: Instant,
        limits: &Limits,
    ) {
        accrual.learn(account, since, limits);
        // The deposits have changed, and with them the most credit that the tenant may keep.
        accrual.settle(account, limits);
    }
}

impl Accrual {
    /// Moves the time on. Capacity that nobody was waiting for is free, so while `uncontended`
    /// the accrual pays out as fast as any tenant can spend.
    #[inline]
    fn tick(&mut self, now: Instant, uncontended: bool, limits: &Limits) {
        let passed = now.as_nanos().saturating_sub(self.now.as_nanos());
        self.now = self.now.max(now);
        if uncontended {
            self.pay(passed.saturating_mul(limits.permits as u64));
        }
    }

    /// Brings the balance up to date. Call it before `held` or `queued` changes.
    #[inline]
    fn settle<K, M: Mode>(&self, account: &mut Account<K, M>, limits: &Limits) {
        let (weight, meter) = (u64::from(account.weight()), account.meter);
        let held_for = self
            .now
            .as_nanos()
            .saturating_sub(meter.settled_at.as_nanos());
        let spent = held_for.saturating_mul(account.held.into());
        let earned = self
            .paid_out
            .wrapping_sub(meter.paid_out)
            .saturating_mul(weight);
        let before = meter.balance.saturating_sub_unsigned(spent);
        let after = before.saturating_add_unsigned(earned);

        let [last, earlier] = self.quanta;
        let turns = last.saturating_add(earlier).saturating_mul(weight);
        let most = self
            .deposits(account)
            .saturating_add_unsigned(turns.saturating_add(self.job(&meter)));
        let balance = match (account.held, account.queued) {
            (0, 0) => after.min(0),
            (_, 0) => after.min(most),
            // Mixed jobs make deposits swing, so while there is work, as much again is kept.
            _ => after.min(most).max(before.min(most.saturating_mul(2))),
        };
        let balance = balance.max(-(max_debt(limits) as i64));
        account.meter = Meter {
            balance,
            paid_out: self.paid_out,
            settled_at: self.now,
            ..meter
        };
    }

    /// How much must be paid out before a settled tenant may start a job, if it may not now.
    #[inline]
    fn shortfall<K, M: Mode>(&self, account: &Account<K, M>) -> Option<u64> {
        let lacking = self.deposits(account).saturating_sub(account.meter.balance);
        Some(u64::try_from(lacking).ok()? / u64::from(account.weight()) + 1)
    }

    /// Learns from a job that began at `since`.
    #[inline]
    fn learn<K, M: Mode>(&mut self, account: &mut Account<K, M>, since: Instant, limits: &Limits) {
        let Some(job) = self.now.as_nanos().checked_sub(since.as_nanos()) else {
            return;
        };
        let job = job.clamp(LEAST_CHARGE, max_debt(limits));
        let own = &mut account.meter.typical_job;
        *own = if *own == 0 { job } else { average(*own, job) };
        self.typical_job = average(self.typical_job, job);
        self.typical_turn = average(self.typical_turn, job / u64::from(account.weight()));
    }

    #[inline]
    fn job(&self, meter: &Meter) -> u64 {
        if meter.typical_job == 0 {
            self.typical_job
        } else {
            meter.typical_job
        }
    }

    #[inline]
    fn deposits<K, M: Mode>(&self, account: &Account<K, M>) -> i64 {
        let deposits = self.job(&account.meter).saturating_mul(account.held.into());
        deposits.min(1 << 61) as i64
    }
}

#[inline]
fn max_debt(limits: &Limits) -> u64 {
    limits.max_debt.as_secs() * 1_000_000_000 + u64::from(limits.max_debt.subsec_nanos())
}

#[cfg(test)]
mod tests {
    use super::super::accrual::{FIRST_GUESS, HitRate};
    use super::*;

    const LIMITS: Limits = Limits::new(4);

    /// The balance of a tenant that had `balance`, once a second has been paid out.
    fn settled(held: u32, queued: u32, balance: i64) -> i64 {
        let (mut accrual, mut account) = (Accrual::new(), Account::holding(held, 1));
        (account.queued, account.meter.balance) = (queued, balance);
        accrual.pay(1_000_000_000);
        accrual.settle(&mut account, &LIMITS);
        account.meter.balance
    }

    #[test]
    fn credit_is_capped_by_what_a_tenant_is_doing() {
        const JOB: i64 = FIRST_GUESS as i64;
        assert_eq!(settled(0, 0, -1), 0);
        assert_eq!(settled(1, 0, 9 * JOB), 2 * JOB);
        assert_eq!(settled(1, 1, 0), 2 * JOB);
        assert_eq!(settled(1, 1, 9 * JOB), 4 * JOB);
    }

    #[test]
    fn a_round_pays_half_a_job_or_more_after_a_poor_one() {
        let (mut accrual, half) = (Accrual::new(), FIRST_GUESS / 2 + 1);
        let paid = [0, 32, 31, 16, 15].map(|misses| {
            let before = accrual.paid_out;
            accrual.start_round(0, HitRate::of(0, misses));
            accrual.paid_out - before
        });
        assert_eq!(paid, [half, 2 * half, 2 * half, 2 * half, half]);
    }

    #[test]
    fn paying_the_shortfall_is_just_enough() {
        let (mut accrual, mut account) = (Accrual::new(), Account::holding(1, 4));
        let shortfall = accrual.shortfall(&account).unwrap();
        accrual.pay(shortfall - 1);
        accrual.settle(&mut account, &LIMITS);
        assert_eq!(accrual.shortfall(&account), Some(1));
        accrual.pay(1);
        accrual.settle(&mut account, &LIMITS);
        assert_eq!(accrual.shortfall(&account), None);
    }

    #[test]
    fn a_turn_with_credit_left_ends_after_a_bounded_run_of_grants() {
        let (mut accrual, mut account) = (Accrual::new(), Account::holding(0, 2));
        (account.queued, account.meter.balance) = (1, 1);
        let mut visit = || ByTime.visit(&mut accrual, &mut account, Slot::new(0), 3, &LIMITS);
        assert_eq!((0..1_000).position(|_| visit().is_some()), Some(16 * 2 * 3));
    }

    #[test]
    fn a_grant_costs_something_even_if_no_time_passes() {
        let mut account = Account::holding(0, 1);
        ByTime.charge_grant(&mut account);
        assert_eq!(account.meter.balance, -1_000);
    }

    #[test]
    fn a_job_moves_each_average_an_eighth_of_the_way() {
        let (mut accrual, mut account) = (Accrual::new(), Account::holding(0, 3));
        for (job, own, all, turn) in [
            (9_000_000, 9_000_000, 2_000_000, 1_250_000),
            (2_400_000, 8_175_000, 2_050_000, 1_193_750),
        ] {
            accrual.now = Instant::from_nanos(job);
            accrual.learn(&mut account, Instant::ZERO, &LIMITS);
            assert_eq!(
                (
                    account.meter.typical_job,
                    accrual.typical_job,
                    accrual.typical_turn
                ),
                (own, all, turn)
            );
        }
    }
}
