//! The steps that keep the accounts, the queue and the round in agreement.

use super::{Account, End, Grant, Place, Refusal, Rules, Scheduler, State};
use crate::storage::{Chain, Slot, Storage, Table};
use crate::time::{Clock, Instant};

/// The most idle tenants whose debts are remembered.
const MAX_DEBTORS: usize = 4_096;

/// A tenant's account, or what it takes to open one.
type Found = Result<Slot, Chain>;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    /// Every call assigns what it frees, so a permit that is still free has no servable waiter
    /// ahead of this arrival.
    #[inline]
    pub(super) fn admit_at_once(
        &mut self,
        tenant: &P::Key,
        clock: &impl Clock,
    ) -> Result<Result<Grant, Found>, Refusal<P::Key>> {
        if self.closed {
            return Err(Refusal::Closed);
        }
        self.tick(clock);
        let found = self.accounts.find(tenant);
        let (free, limits) = (self.free(), self.policy.limits());
        let may_hold_more = |account: &Account<_>| {
            (account.held as usize) < limits.per_tenant_limit
                && (free > limits.reserve || self.round.is_below_share(account, limits))
        };
        if free == 0 || found.is_ok_and(|slot| !may_hold_more(&self.accounts.table[slot])) {
            return Ok(Err(found));
        }
        let slot = self.activate(tenant, found)?;
        let since = self.hand_out(slot);
        Ok(Ok(Grant {
            tenant: self.accounts.table.tagged(slot),
            since,
        }))
    }

    /// Gives the tenant a settled, active account, which the caller must then put to use.
    #[inline]
    pub(super) fn activate(
        &mut self,
        tenant: &P::Key,
        found: Found,
    ) -> Result<Slot, Refusal<P::Key>> {
        let slot = match found {
            Ok(slot) => slot,
            Err(chain) => {
                if let Some(oldest) = self
                    .round
                    .debtors
                    .front()
                    .filter(|_| self.accounts.table.is_full())
                {
                    self.forgive(oldest);
                }
                let (weight, meter) = (self.policy.weight(tenant), self.fund.open_meter());
                let opened = self
                    .accounts
                    .insert(|| Account::new(tenant.clone(), chain, weight, meter));
                let slot = opened.map_err(Refusal::TableFull)?;
                self.round.active_weight += weight;
                return Ok(slot);
            }
        };
        self.settle(slot);
        if self.accounts.table[slot].place == Place::Debtor {
            self.round
                .put(&mut self.accounts.table, slot, Place::Resting, End::Back);
            self.round.active_weight += self.accounts.table[slot].weight;
            self.debtors -= 1;
        }
        Ok(slot)
    }

    /// Assigns free permits to waiters until one or the other runs out.
    #[inline]
    pub(super) fn dispatch(&mut self) {
        while self.queue.len > 0 && self.free() > 0 && self.serve_next().is_some() {}
    }

    fn serve_next(&mut self) -> Option<()> {
        let (free, accounts) = (self.free(), &mut self.accounts.table);
        let tenant = self
            .round
            .pick(accounts, &mut self.fund, free, &self.policy)?;
        let waiter = accounts[tenant].queue.front()?;
        self.queue.unqueue(accounts, tenant, waiter);
        let since = self.hand_out(tenant);
        self.queue.answer(waiter, State::Granted { tenant, since });

        let account = &mut self.accounts.table[tenant];
        let credit = &mut account.meter.balance;
        let turn_is_over = if let Some(tariff) = self.policy.tariff() {
            (tariff.charge_grant)(&mut account.meter);
            false
        } else {
            *credit = if *credit > 0 {
                *credit
            } else {
                account.weight.into()
            } - 1;
            *credit == 0
        };
        if account.queued == 0 {
            self.leave_round(tenant);
        } else if turn_is_over {
            self.round.join(&mut self.accounts.table, tenant);
        }
        Some(())
    }

    #[inline]
    pub(super) fn take_back(&mut self, tenant: Slot, since: Instant) {
        self.settle(tenant);
        self.accounts.table[tenant].held -= 1;
        self.in_flight -= 1;
        if let Some(tariff) = self.policy.tariff() {
            (tariff.learn)(
                &mut self.fund,
                &mut self.accounts.table[tenant],
                since,
                self.policy.limits(),
            );
            self.settle(tenant);
        }
        if self.accounts.table[tenant].is_idle() {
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
        let by_time = self.by_time();
        let account = &mut self.accounts.table[tenant];
        let weight = self.policy.weight(&account.key);
        if !account.is_idle() {
            self.round.active_weight += weight;
            self.round.active_weight -= account.weight;
        }
        account.weight = weight;
        if !by_time {
            account.meter.balance = account.meter.balance.min(weight.into());
        }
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
        if let Some(tariff) = self.policy.tariff() {
            let limits = self.policy.limits();
            let uncontended = self.queue.len == 0 || self.free() > limits.reserve;
            (tariff.tick)(&mut self.fund, clock.now(), uncontended, limits);
        }
    }

    #[inline]
    fn hand_out(&mut self, tenant: Slot) -> Instant {
        self.accounts.table[tenant].held += 1;
        self.in_flight += 1;
        if self.by_time() {
            self.fund.now()
        } else {
            Instant::NEVER
        }
    }

    /// A tenant with credit left starts no new round, which would pay the others for nothing.
    #[inline]
    pub(super) fn enter_round(&mut self, tenant: Slot) {
        if let Some(tariff) = self.policy.tariff()
            && (tariff.shortfall)(&self.fund, &self.accounts.table[tenant]).is_none()
        {
            self.round.resume(&mut self.accounts.table, tenant);
        } else {
            self.round.join(&mut self.accounts.table, tenant);
        }
    }

    /// By count, an emptied queue forfeits the rest of its turn.
    #[inline]
    fn leave_round(&mut self, tenant: Slot) {
        self.round
            .put(&mut self.accounts.table, tenant, Place::Resting, End::Back);
        if !self.by_time() {
            self.accounts.table[tenant].meter.balance = 0;
        }
    }

    /// Forgets an idle tenant, unless it owes.
    #[inline]
    fn retire(&mut self, tenant: Slot) {
        let account = &self.accounts.table[tenant];
        self.round.active_weight -= account.weight;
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
    fn settle(&mut self, tenant: Slot) {
        if let Some(tariff) = self.policy.tariff() {
            (tariff.settle)(
                &self.fund,
                &mut self.accounts.table[tenant],
                self.policy.limits(),
            );
        }
    }

    #[inline]
    fn by_time(&self) -> bool {
        self.policy.tariff().is_some()
    }

    #[inline]
    fn free(&self) -> usize {
        self.policy.limits().permits.saturating_sub(self.in_flight)
    }
}
