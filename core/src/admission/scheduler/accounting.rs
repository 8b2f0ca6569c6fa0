//! The steps that keep the accounts, the queue and the round in agreement.

use super::{Charging, End, Place, Rules, Scheduler, State};
use crate::storage::{Slot, Storage, Table};
use crate::time::{Clock, Instant};

/// The most idle tenants whose debts are remembered.
const MAX_DEBTORS: usize = 4_096;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    /// Assigns free permits to waiters until one or the other runs out.
    #[inline]
    pub(super) fn dispatch(&mut self) {
        while self.queue.len > 0 && self.free() > 0 && self.serve_next().is_some() {}
    }

    fn serve_next(&mut self) -> Option<()> {
        let (free, accounts) = (self.free(), &mut self.accounts.table);
        let tenant = self
            .round
            .pick(accounts, &mut self.accrual, free, &self.policy)?;
        let waiter = accounts[tenant].queue.front()?;
        self.queue.unqueue(accounts, tenant, waiter);
        let since = self.hand_out(tenant);
        self.queue.answer(waiter, State::Granted { tenant, since });

        let account = &mut self.accounts.table[tenant];
        let turn_is_over = self.policy.discipline().charge_grant(account);
        if account.queued == 0 {
            self.leave_round(tenant);
        } else if turn_is_over {
            self.round.join(&mut self.accounts.table, tenant);
        }
        Some(())
    }

    #[inline]
    pub(super) fn take_back(&mut self, tenant: Slot, since: Instant) {
        let (discipline, limits) = (self.policy.discipline(), self.policy.limits());
        let account = &mut self.accounts.table[tenant];
        discipline.settle(&self.accrual, account, limits);
        account.held -= 1;
        self.in_flight -= 1;
        discipline.job_ended(&mut self.accrual, account, since, limits);
        if account.is_idle() {
            self.retire(tenant);
        } else {
            self.round
                .reconsider(&mut self.accounts.table, tenant, self.policy.limits());
        }
    }

    pub(super) fn refuse_newest(&mut self, tenant: Slot, refusal: State) {
        if let Some(waiter) = self.accounts.table[tenant].queue.back() {
            self.refuse(tenant, waiter, refusal);
        }
    }

    pub(super) fn refuse(&mut self, tenant: Slot, waiter: Slot, refusal: State) {
        self.queue.unqueue(&mut self.accounts.table, tenant, waiter);
        self.queue.answer(waiter, refusal);
        if self.accounts.table[tenant].queued == 0 {
            self.leave_round(tenant);
            self.settle(tenant);
        }
        if self.accounts.table[tenant].is_idle() {
            self.retire(tenant);
        }
    }

    /// Gives the tenant its weight under a new policy.
    pub(super) fn reweigh(&mut self, tenant: Slot) {
        self.settle(tenant);
        let account = &mut self.accounts.table[tenant];
        let weight = self.policy.weight(&account.key);
        if !account.is_idle() {
            self.round.active_weight += weight;
            self.round.active_weight -= account.weight();
        }
        account.set_weight(weight);
        self.policy.discipline().reweighed(account);
    }

    pub(super) fn forgive(&mut self, debtor: Slot) {
        self.round
            .put(&mut self.accounts.table, debtor, Place::Resting, End::Back);
        self.debtors -= 1;
        self.accounts.remove(debtor);
    }

    /// Reads the clock, if the policy has a use for it.
    #[inline]
    pub(super) fn tick(&mut self, clock: &impl Clock) {
        let discipline = self.policy.discipline();
        if discipline.reads_clock() {
            let limits = self.policy.limits();
            let uncontended = self.queue.len == 0 || self.free() > limits.reserve;
            discipline.tick(&mut self.accrual, clock.now(), uncontended, limits);
        }
    }

    #[inline]
    pub(super) fn hand_out(&mut self, tenant: Slot) -> Instant {
        self.accounts.table[tenant].held += 1;
        self.in_flight += 1;
        self.policy.discipline().job_start(&self.accrual)
    }

    /// A tenant with credit left starts no new round, which would pay the others for nothing.
    #[inline]
    pub(super) fn enter_round(&mut self, tenant: Slot) {
        let account = &self.accounts.table[tenant];
        if self.policy.discipline().has_credit(&self.accrual, account) {
            self.round.resume(&mut self.accounts.table, tenant);
        } else {
            self.round.join(&mut self.accounts.table, tenant);
        }
    }

    #[inline]
    fn leave_round(&mut self, tenant: Slot) {
        self.round
            .put(&mut self.accounts.table, tenant, Place::Resting, End::Back);
        self.policy
            .discipline()
            .left_round(&mut self.accounts.table[tenant]);
    }

    /// Forgets an idle tenant, unless it owes.
    #[inline]
    fn retire(&mut self, tenant: Slot) {
        let account = &self.accounts.table[tenant];
        self.round.active_weight -= account.weight();
        if account.meter.balance >= 0 {
            self.accounts.remove(tenant);
            return;
        }
        self.round
            .put(&mut self.accounts.table, tenant, Place::Debtor, End::Back);
        self.debtors += 1;
        if let Some(oldest) = self
            .round
            .debtors
            .front()
            .filter(|_| Table::<(), S>::CAPACITY > MAX_DEBTORS && self.debtors > MAX_DEBTORS)
        {
            self.forgive(oldest);
        }
    }

    #[inline]
    pub(super) fn settle(&mut self, tenant: Slot) {
        let (account, limits) = (&mut self.accounts.table[tenant], self.policy.limits());
        self.policy
            .discipline()
            .settle(&self.accrual, account, limits);
    }

    #[inline]
    pub(super) fn free(&self) -> usize {
        self.policy.limits().permits.saturating_sub(self.in_flight)
    }
}
