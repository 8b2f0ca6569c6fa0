//! What becomes of an arrival: it is admitted, queued or refused.

use super::{
    Account, Arrival, Empty, End, General, Grant, LaneOf, Mode, Path, Place, Request, Rules,
    Scheduler, Short, State, Ticket,
};
use crate::admission::refusal::Unnamed;
use crate::admission::{Overflow, Work};
use crate::storage::{Slot, Storage, Table, Vacant};
use crate::time::Clock;

/// An arrival that has yet to be answered.
pub(super) struct Arriving<'a, P: Rules> {
    pub(super) tenant: &'a P::Key,
    pub(super) lane: LaneOf<P>,
    /// Its tenant's account, or what it takes to open one.
    pub(super) found: Result<Slot, Vacant>,
    pub(super) request: Request,
    /// What the policy's function gave for its tenant, or 0.
    pub(super) weight: u16,
    /// What its tenant holds and waits for in the other lanes.
    pub(super) held_elsewhere: u32,
    pub(super) queued_elsewhere: u32,
}

/// The tenant whose newest waiter gives way, and the bound that it gives way to.
pub(super) type Displaced<P> = (LaneOf<P>, Slot, usize);

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    const TENANTS_FULL: Unnamed = Unnamed::TableFull(Table::<(), S>::FULL);

    #[inline]
    pub(in crate::admission) fn enter(
        &mut self,
        tenant: &P::Key,
        work: &Work,
        clock: &impl Clock,
        payload: impl FnOnce() -> W,
    ) -> Result<Arrival, Unnamed> {
        if self.engages(work) {
            let queue = |this: &mut Self, arriving: &Arriving<'_, P>| {
                this.check_wait(arriving)?;
                this.enqueue::<General>(arriving, payload)
                    .map(Arrival::Queued)
            };
            return self.enter_engaged(tenant, work, clock, Arrival::Admitted, queue);
        }
        let arriving = self.look_up(tenant, clock)?;
        if self.may_start(&arriving) {
            self.start::<Short<P>>(&arriving).map(Arrival::Admitted)
        } else {
            self.enqueue::<Short<P>>(&arriving, payload)
                .map(Arrival::Queued)
        }
    }

    #[inline]
    pub(in crate::admission) fn try_enter(
        &mut self,
        tenant: &P::Key,
        work: &Work,
        clock: &impl Clock,
    ) -> Result<Grant, Unnamed> {
        if self.engages(work) {
            let refuse =
                |this: &mut Self, arriving: &Arriving<'_, P>| Err(this.would_wait(arriving));
            return self.enter_engaged(tenant, work, clock, |grant| grant, refuse);
        }
        let arriving = self.look_up(tenant, clock)?;
        if self.may_start(&arriving) {
            return self.start::<Short<P>>(&arriving);
        }
        Err(self.would_wait(&arriving))
    }

    #[inline]
    fn would_wait(&self, arriving: &Arriving<'_, P>) -> Unnamed {
        let limits = self.policy.limits();
        let held = self.account_of(arriving).map_or(0, |account| account.held);
        let limit = match (held + arriving.held_elsewhere) as usize >= limits.per_tenant_limit {
            true => limits.per_tenant_limit,
            false => limits.permits,
        };
        Unnamed::WouldWait { limit }
    }

    /// For a request that says nothing of itself.
    #[inline(always)]
    fn look_up<'a>(
        &mut self,
        tenant: &'a P::Key,
        clock: &impl Clock,
    ) -> Result<Arriving<'a, P>, Unnamed> {
        if self.closed {
            return Err(Unnamed::Closed);
        }
        if !P::Mode::FULL {
            self.tick(clock);
        }
        Ok(self.find(tenant, Request::EMPTY))
    }

    #[inline(always)]
    pub(super) fn find<'a>(&mut self, tenant: &'a P::Key, request: Request) -> Arriving<'a, P> {
        let lane = P::Mode::lane(request.terms.priority);
        Arriving {
            tenant,
            lane,
            found: self.lanes[lane].accounts.find(tenant),
            request,
            weight: 0,
            held_elsewhere: 0,
            queued_elsewhere: 0,
        }
    }

    #[inline(always)]
    pub(super) fn account_of(
        &self,
        arriving: &Arriving<'_, P>,
    ) -> Option<&Account<P::Key, P::Mode>> {
        Some(&self.lanes[arriving.lane].accounts.table[arriving.found.ok()?])
    }

    /// Every call assigns what it frees, so a permit that is still free has no servable waiter
    /// ahead of this arrival.
    #[inline(always)]
    pub(super) fn may_start(&self, arriving: &Arriving<'_, P>) -> bool {
        let (free, limits) = (self.free(), self.policy.limits());
        if free == 0 {
            return false;
        }
        let (held, weight) = match self.account_of(arriving) {
            Some(account) => (account.held_in_all(), account.weight()),
            None if arriving.held_elsewhere == 0 => return true,
            None => {
                let weight = self.weight_of(arriving.lane, arriving.tenant, arriving.weight);
                (arriving.held_elsewhere, weight)
            }
        };
        let round = &self.lanes[arriving.lane].round;
        (held as usize) < limits.per_tenant_limit
            && (free > limits.reserve || round.has_room_in_share(held, weight, limits))
    }

    #[inline(always)]
    pub(super) fn start<E: Path>(&mut self, arriving: &Arriving<'_, P>) -> Result<Grant, Unnamed> {
        let (lane, terms) = (arriving.lane, arriving.request.terms);
        let slot = self.activate::<E>(arriving).ok_or(Self::TENANTS_FULL)?;
        let since = self.hand_out::<E>(lane, slot, terms);
        Ok(Grant::new(
            self.lanes[lane].accounts.table.tagged(slot),
            since,
            terms,
        ))
    }

    #[inline(always)]
    fn enqueue<E: Path>(
        &mut self,
        arriving: &Arriving<'_, P>,
        payload: impl FnOnce() -> W,
    ) -> Result<Ticket, Unnamed> {
        let (lane, queued) = (
            arriving.lane,
            self.account_of(arriving).map_or(0, |it| it.queued),
        );
        let displaced = self.make_room::<E>(arriving, queued)?;
        if self.queue.waiters.is_full() {
            return Err(Unnamed::TableFull(Table::<(), Q>::FULL));
        }
        let own = &self.lanes[lane];
        if arriving.found.is_err() && own.accounts.table.is_full() && own.debtors == 0 {
            return Err(Self::TENANTS_FULL);
        }

        // Made once nothing can refuse it, so that it is never dropped here.
        let payload = payload();
        let slot = self.activate::<E>(arriving).ok_or(Self::TENANTS_FULL)?;
        let waiter = (self.queue)
            .push(&mut self.lanes[lane], slot, payload)
            .map_err(Unnamed::TableFull)?;
        if self.is_engaged_on::<E>() {
            *self.queue.waiters[waiter.slot()].request = arriving.request;
        }
        if queued == 0 {
            self.enter_round::<E>(lane, slot);
        }
        if let Some((lane, tenant, limit)) = displaced {
            let limit = limit as u32;
            self.refuse_newest(lane, tenant, State::Displaced { limit });
            self.dispatch();
        }
        Ok(Ticket(waiter))
    }

    /// Finds who must give way to an arrival whose tenant has `queued` waiters in its lane.
    #[inline(always)]
    fn make_room<E: Path>(
        &self,
        arriving: &Arriving<'_, P>,
        queued: u32,
    ) -> Result<Option<Displaced<P>>, Unnamed> {
        let (limits, own) = (self.policy.limits(), &self.lanes[arriving.lane]);
        let may_displace = |limit| limits.overflow == Overflow::Displace && limit > 0;
        let limit = limits.queue_per_tenant;
        if (queued + arriving.queued_elsewhere) as usize >= limit {
            let other = (arriving.queued_elsewhere > 0 && may_displace(limit))
                .then(|| self.own_to_displace(arriving));
            let refusal = Unnamed::TenantAtCapacity { tenant: (), limit };
            let (lane, tenant) = other.flatten().ok_or(refusal)?;
            return Ok(Some((lane, tenant, limit)));
        }
        let limit = limits.queue_total;
        if self.queue.len < limit {
            return Ok(None);
        }
        let longer = |&longest: &_| own.accounts.table[longest].queued > queued;
        let peer = own.longest.tenant().filter(longer);
        let displaced = match !E::IS_UNENGAGED && self.is_mixed() {
            true => self.any_to_displace(arriving.lane, peer),
            false => peer.map(|peer| (arriving.lane, peer)),
        };
        let displaced = displaced.filter(|_| may_displace(limit));
        let (lane, tenant) = displaced.ok_or(Unnamed::QueueFull { limit })?;
        Ok(Some((lane, tenant, limit)))
    }

    /// Gives the tenant a settled, active account, which the caller must then put to use.
    #[inline(always)]
    fn activate<E: Path>(&mut self, arriving: &Arriving<'_, P>) -> Option<Slot> {
        let slot = self.account_for::<E>(
            arriving.lane,
            arriving.tenant,
            arriving.found,
            arriving.weight,
        )?;
        if self.is_engaged_on::<E>() && arriving.found.is_err() {
            self.begin_history(arriving, slot);
        }
        Some(slot)
    }

    #[cfg_attr(feature = "std", inline(always))]
    #[cfg_attr(not(feature = "std"), inline)]
    fn account_for<E: Path>(
        &mut self,
        lane: LaneOf<P>,
        tenant: &P::Key,
        found: Result<Slot, Vacant>,
        computed_weight: u16,
    ) -> Option<Slot> {
        let slot = match found {
            Ok(slot) => slot,
            Err(vacant) => return self.open_account(lane, tenant, vacant, computed_weight),
        };
        self.settle::<E>(lane, slot);
        let lane = &mut self.lanes[lane];
        let accounts = &mut lane.accounts.table;
        if accounts[slot].place == Place::Debtor {
            lane.round.put(accounts, slot, Place::Resting, End::Back);
            lane.round.active_weight += accounts[slot].weight();
            lane.debtors -= 1;
        }
        Some(slot)
    }

    /// A full table forgives its oldest debtor to make room, and gives `None` if it has none.
    #[inline]
    fn open_account(
        &mut self,
        lane: LaneOf<P>,
        tenant: &P::Key,
        vacant: Vacant,
        computed_weight: u16,
    ) -> Option<Slot> {
        if self.lanes[lane].accounts.table.is_full() {
            self.forgive(lane, self.lanes[lane].round.debtors.front()?);
        }
        let weight = self.weight_of(lane, tenant, computed_weight);
        let lane = &mut self.lanes[lane];
        let meter = lane.accrual.open_meter();
        let account = |chain| Account::new(tenant.clone(), chain, weight, meter);
        let slot = lane.accounts.insert(vacant, account).ok()?;
        lane.round.active_weight += weight;
        Some(slot)
    }
}
