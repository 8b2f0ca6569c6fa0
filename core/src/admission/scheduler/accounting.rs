//! The steps that keep the accounts, the queue and the round in agreement.

use super::{
    Charging, Discipline, End, General, LaneOf, Mode, Path, Place, Rules, Scheduler, Short, State,
    Terms,
};
use crate::admission::{Ending, Priority};
use crate::storage::{Slot, Storage, Table};
use crate::time::{Clock, Instant};

/// The most idle tenants that a lane remembers.
const MAX_DEBTORS: usize = 4_096;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    /// Assigns free permits to waiters until one or the other runs out.
    #[inline]
    pub(super) fn dispatch(&mut self) {
        while self.queue.len > 0 && self.free() > 0 && self.serve_next().is_some() {}
    }

    /// Answers one waiter.
    fn serve_next(&mut self) -> Option<()> {
        if self.is_engaged() {
            return self.answer_next();
        }
        let lane = P::Mode::lane(Priority::Normal);
        let tenant = self.pick_in_round::<Short<P>>(lane)?;
        let waiter = self.lanes[lane].accounts.table[tenant].queue.front()?;
        self.serve::<Short<P>>(lane, tenant, waiter, Terms::PLAIN);
        Some(())
    }

    #[inline]
    pub(super) fn pick_in_round<E: Path>(&mut self, lane: LaneOf<P>) -> Option<Slot> {
        let (free, lane) = (self.free(), &mut self.lanes[lane]);
        (lane.round).pick(
            &mut lane.accounts.table,
            &mut lane.accrual,
            free,
            Self::discipline::<E>(&self.policy),
            self.policy.limits(),
        )
    }

    #[inline(always)]
    pub(super) fn serve<E: Path>(
        &mut self,
        lane: LaneOf<P>,
        tenant: Slot,
        waiter: Slot,
        terms: Terms,
    ) {
        self.queue.unqueue(&mut self.lanes[lane], tenant, waiter);
        let since = self.hand_out::<E>(lane, tenant, terms);
        self.queue.answer(waiter, State::Granted { tenant, since });

        let own = &mut self.lanes[lane];
        let account = &mut own.accounts.table[tenant];
        let turn_is_over = Self::discipline::<E>(&self.policy).charge_grant(account);
        if account.queued == 0 {
            self.leave_round::<E>(lane, tenant);
        } else if turn_is_over {
            own.round.join(&mut own.accounts.table, tenant);
        }
    }

    /// `since` is `NEVER` if the permit was not used.
    #[inline]
    pub(super) fn take_back<E: Path>(
        &mut self,
        tenant: Slot,
        since: Instant,
        terms: Terms,
        ending: Ending,
    ) {
        let (discipline, limits) = (Self::discipline::<E>(&self.policy), self.policy.limits());
        let lane = P::Mode::lane(terms.priority);
        let own = &mut self.lanes[lane];
        let account = &mut own.accounts.table[tenant];
        discipline.settle(&own.accrual, account, limits);
        account.held -= 1;
        self.in_flight -= 1;
        discipline.job_ended(&mut own.accrual, account, since, limits);
        if self.is_engaged_on::<E>() {
            self.note_end(tenant, since, terms, ending);
        }
        let own = &mut self.lanes[lane];
        if own.accounts.table[tenant].is_idle() {
            self.retire::<E>(lane, tenant);
        } else {
            (own.round).reconsider(&mut own.accounts.table, tenant, self.policy.limits());
        }
    }

    pub(super) fn refuse_newest(&mut self, lane: LaneOf<P>, tenant: Slot, refusal: State) {
        if let Some(waiter) = self.lanes[lane].accounts.table[tenant].queue.back() {
            self.refuse(lane, tenant, waiter, refusal);
        }
    }

    pub(super) fn refuse(&mut self, lane: LaneOf<P>, tenant: Slot, waiter: Slot, refusal: State) {
        self.queue.unqueue(&mut self.lanes[lane], tenant, waiter);
        self.queue.answer(waiter, refusal);
        if self.is_engaged() {
            self.note_refusal(tenant, self.queue.waiters[waiter].request());
        }
        if self.lanes[lane].accounts.table[tenant].queued == 0 {
            self.leave_round::<General>(lane, tenant);
            self.settle::<General>(lane, tenant);
        }
        if self.lanes[lane].accounts.table[tenant].is_idle() {
            self.retire::<General>(lane, tenant);
        }
    }

    /// Follows a new policy, which has `recharged` if it charges in another way. A weight that came
    /// from a function stands until the tenant's next arrival.
    #[inline]
    pub(super) fn reweigh_all(&mut self, lane: LaneOf<P>, recharged: bool) {
        while let Some(debtor) = self.lanes[lane].round.debtors.front().filter(|_| recharged) {
            self.forgive(lane, debtor);
        }
        for index in 0..self.lanes[lane].accounts.table.span() {
            let own = &mut self.lanes[lane];
            let Some(tenant) = own.accounts.table.occupied(index) else {
                continue;
            };
            let account = &mut own.accounts.table[tenant];
            let weight = account.weight() as u16;
            if recharged {
                account.reset_charges(own.accrual.open_meter());
            }
            if P::Mode::FULL && recharged {
                account.history.even_at = own.history.served;
                self.leave_express(lane, tenant);
            }
            self.reweigh(lane, tenant, weight);
        }
    }

    /// Gives the tenant the weight that the policy now has for it.
    pub(super) fn reweigh(&mut self, lane: LaneOf<P>, tenant: Slot, computed: u16) {
        self.settle::<General>(lane, tenant);
        let weight = self.weight_of(lane, &self.lanes[lane].accounts.table[tenant].key, computed);
        let lane = &mut self.lanes[lane];
        let account = &mut lane.accounts.table[tenant];
        if !account.is_idle() {
            lane.round.active_weight += weight;
            lane.round.active_weight -= account.weight();
        }
        account.set_weight(weight);
        self.policy.discipline().reweighed(account);
    }

    /// A function can weigh any number of tenants, so it is ignored before their sum overflows.
    #[inline]
    pub(super) fn weight_of(&self, lane: LaneOf<P>, tenant: &P::Key, computed: u16) -> u32 {
        let fits = computed > 0 && self.lanes[lane].round.active_weight < 1 << 28;
        self.policy
            .weight_given(tenant, if fits { computed } else { 0 })
    }

    pub(super) fn forgive(&mut self, lane: LaneOf<P>, debtor: Slot) {
        let lane = &mut self.lanes[lane];
        (lane.round).put(&mut lane.accounts.table, debtor, Place::Resting, End::Back);
        lane.debtors -= 1;
        lane.accounts.remove(debtor);
    }

    /// Reads the clock, if there is a use for it.
    #[inline]
    pub(super) fn tick(&mut self, clock: &impl Clock) {
        if self.is_engaged() {
            self.move_time_to(clock.now());
        } else if !P::Mode::FULL && self.policy.discipline().reads_clock() {
            self.tick_lane(P::Mode::lane(Priority::Normal), clock.now());
        }
    }

    #[inline]
    pub(super) fn tick_lane(&mut self, lane: LaneOf<P>, now: Instant) {
        let (uncontended, limits) = (self.is_uncontended(lane), self.policy.limits());
        let accrual = &mut self.lanes[lane].accrual;
        (self.policy.discipline()).tick(accrual, now, uncontended, limits);
    }

    /// Whether nobody in the lane waits for the capacity that is in use, or would if it were let.
    #[inline]
    pub(super) fn is_uncontended(&self, lane: LaneOf<P>) -> bool {
        self.was_uncontended(lane, 0)
    }

    /// The same, before so many permits were `freed`.
    #[inline(always)]
    pub(super) fn was_uncontended(&self, lane: LaneOf<P>, freed: usize) -> bool {
        let nobody_waits = self.queue.len == 0
            || self.free() > self.policy.limits().reserve + freed
            || P::Mode::FULL && self.lanes[lane].longest.tenant().is_none();
        nobody_waits && !self.is_shedding()
    }

    #[inline]
    pub(super) fn hand_out<E: Path>(
        &mut self,
        lane: LaneOf<P>,
        tenant: Slot,
        terms: Terms,
    ) -> Instant {
        self.lanes[lane].accounts.table[tenant].held += 1;
        self.in_flight += 1;
        if self.is_engaged_on::<E>() {
            return self.note_grant(tenant, terms);
        }
        Self::discipline::<E>(&self.policy).job_start(&self.lanes[lane].accrual)
    }

    /// A tenant with credit left starts no new round, which would pay the others for nothing.
    #[cfg_attr(feature = "std", inline(always))]
    #[cfg_attr(not(feature = "std"), inline)]
    pub(super) fn enter_round<E: Path>(&mut self, lane: LaneOf<P>, tenant: Slot) {
        let own = &mut self.lanes[lane];
        let accounts = &mut own.accounts.table;
        if Self::discipline::<E>(&self.policy).has_credit(&own.accrual, &accounts[tenant]) {
            own.round.resume(accounts, tenant);
        } else {
            own.round.join(accounts, tenant);
        }
        if self.is_engaged_on::<E>() {
            self.consider_for_express(lane, tenant);
        }
    }

    #[inline]
    fn leave_round<E: Path>(&mut self, lane: LaneOf<P>, tenant: Slot) {
        if self.is_engaged_on::<E>() {
            self.leave_express(lane, tenant);
        }
        let lane = &mut self.lanes[lane];
        let accounts = &mut lane.accounts.table;
        lane.round.put(accounts, tenant, Place::Resting, End::Back);
        Self::discipline::<E>(&self.policy).left_round(&mut accounts[tenant]);
    }

    /// Forgets an idle tenant, unless it owes or has a history that is of use.
    #[inline]
    fn retire<E: Path>(&mut self, lane: LaneOf<P>, tenant: Slot) {
        let is_of_use = self.is_engaged_on::<E>() && self.has_useful_history(lane, tenant);
        let own = &mut self.lanes[lane];
        let account = &own.accounts.table[tenant];
        own.round.active_weight -= account.weight();
        if account.meter.balance >= 0 && !is_of_use {
            own.accounts.remove(tenant);
            return;
        }
        (own.round).put(&mut own.accounts.table, tenant, Place::Debtor, End::Back);
        own.debtors += 1;
        let too_many = Table::<(), S>::CAPACITY > MAX_DEBTORS && own.debtors > MAX_DEBTORS;
        if let Some(oldest) = own.round.debtors.front().filter(|_| too_many) {
            self.forgive(lane, oldest);
        }
    }

    #[inline]
    pub(super) fn settle<E: Path>(&mut self, lane: LaneOf<P>, tenant: Slot) {
        let (lane, limits) = (&mut self.lanes[lane], self.policy.limits());
        Self::discipline::<E>(&self.policy).settle(
            &lane.accrual,
            &mut lane.accounts.table[tenant],
            limits,
        );
    }

    #[inline(always)]
    pub(super) fn is_engaged_on<E: Path>(&self) -> bool {
        !E::IS_UNENGAGED && self.is_engaged()
    }

    #[inline(always)]
    fn discipline<E: Path>(policy: &P) -> Discipline<'_, P::Key, P::Mode> {
        if E::IS_UNENGAGED {
            Discipline::BY_COUNT
        } else {
            policy.discipline()
        }
    }

    #[inline]
    pub(super) fn free(&self) -> usize {
        self.policy.limits().permits.saturating_sub(self.in_flight)
    }
}
