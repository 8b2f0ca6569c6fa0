//! The points in a request's life at which the scheduler calls overload control.

use super::state::Pressure;
use crate::admission::controller::Controller;
use crate::admission::refusal::Unnamed;
use crate::admission::scheduler::arrival::Arriving;
use crate::admission::scheduler::{General, Grant, LaneOf, Mode, Request, Rules, Scheduler, Terms};
use crate::admission::work::Kind;
use crate::admission::{Charge, Ending, Work};
use crate::storage::{Slot, Storage};
use crate::time::{Clock, Instant};

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    #[inline(always)]
    pub(in crate::admission::scheduler) fn is_engaged(&self) -> bool {
        P::Mode::FULL && self.overload.engaged
    }

    /// Whether overload control is engaged, or must be for this arrival.
    #[inline(always)]
    pub(in crate::admission::scheduler) fn engages(&self, work: &Work) -> bool {
        P::Mode::FULL && (self.overload.engaged || self.policy.engages() || *work != Work::new())
    }

    /// Whether this arrival can only wait behind others, with no job, deadline or quota timed from
    /// now. A time that is a little stale then serves as well as the true one.
    #[cfg(feature = "std")]
    #[inline]
    pub(in crate::admission) fn only_joins_queue(&self, work: &Work) -> bool {
        let keeps_time = self.overload.remembers || self.is_mixed() || self.policy.has_quotas();
        self.free() == 0 && self.queue.len > 0 && !keeps_time && *work == Work::new()
    }

    /// Measures the lengths of jobs from now on, for deadlines and for the time to wait.
    #[cfg(feature = "std")]
    pub(in crate::admission) fn remember_jobs(&mut self) {
        self.overload.remembers = true;
        self.engage();
    }

    #[inline]
    pub(super) fn engage(&mut self) {
        if !self.overload.engaged {
            self.overload.engaged = true;
            self.follow_policy();
        }
    }

    /// Call it once a new policy is in place, before the clock is read under it.
    pub(in crate::admission::scheduler) fn note_policy(&mut self, clock: &impl Clock) {
        if self.overload.engaged || self.policy.engages() {
            self.overload.engaged = true;
            self.follow_policy();
            self.revise_quotas(clock.now());
        }
    }

    /// A pool that was sizing itself already keeps what it has learned.
    fn follow_policy(&mut self) {
        let (overload, limits) = (&mut *self.overload, *self.policy.limits());
        if self.policy.is_adaptive() {
            let controller = overload
                .controller
                .get_or_insert(Controller::new(limits.permits));
            self.policy.resize(controller.limit());
            overload.remembers = true;
        } else {
            (overload.controller, overload.pressure) = (None, Pressure::None);
        }
        let was = core::mem::replace(&mut overload.charge, limits.charge);
        for &lane in P::Mode::LANES.iter().filter(|_| was != limits.charge) {
            let accrual = &mut self.lanes[lane].accrual;
            accrual.forget_sizes(limits.charge == Charge::Cost);
        }
    }

    #[inline]
    pub(in crate::admission::scheduler) fn move_time_to(&mut self, now: Instant) {
        let overload = &mut *self.overload;
        let passed = now.as_nanos().saturating_sub(overload.now.as_nanos());
        overload.now = overload.now.max(now);
        if overload.controller.is_some() {
            overload.permit_time +=
                passed as f64 * (self.in_flight - overload.scaled_in_flight) as f64;
            if self.in_flight == 0 && passed as f64 > 8.0 * overload.mean_job {
                overload.pressure = Pressure::None;
            }
        }
        if self.overload.charge == Charge::Time {
            for &lane in self.lanes_in_use() {
                self.tick_lane(lane, now);
            }
        }
    }

    /// An arrival, up to the point at which it would have to wait. A refusal costs it nothing.
    #[inline(never)]
    pub(in crate::admission::scheduler) fn enter_engaged<T>(
        &mut self,
        tenant: &P::Key,
        work: &Work,
        clock: &impl Clock,
        admitted: impl FnOnce(Grant) -> T,
        otherwise: impl FnOnce(&mut Self, &Arriving<'_, P>) -> Result<T, Unnamed>,
    ) -> Result<T, Unnamed> {
        if self.closed {
            return Err(Unnamed::Closed);
        }
        self.engage();
        self.open_lane(work.priority);
        self.overload.remembers |= work.has_deadline();
        self.move_time_to(clock.now());
        let mut request = Request::new(work, self.overload.now);
        self.pay(tenant, &mut request.terms)?;

        let lane = P::Mode::lane(work.priority);
        if self.overload.pressure == Pressure::Shedding {
            self.shed_overdue(lane, tenant);
        }
        if work.weight != 0 {
            self.follow_weight(lane, tenant, work.weight);
        }
        let mut arriving = self.find(tenant, request);
        arriving.weight = work.weight;
        if let Ok(slot) = arriving.found {
            self.note_demand(lane, slot, request.terms);
        }
        if self.is_mixed() {
            self.look_elsewhere(&mut arriving);
        }
        let answer = match self.may_start(&arriving) {
            true => (self.check_start(&arriving))
                .and_then(|()| self.start::<General>(&arriving).map(admitted)),
            false => otherwise(self, &arriving),
        };
        if answer.is_err() {
            self.lanes[lane].history.has_refused = true;
            self.refund(tenant, request);
        }
        answer
    }

    /// A change of weight changes the shares of the reserve.
    fn follow_weight(&mut self, lane: LaneOf<P>, tenant: &P::Key, computed: u16) {
        let accounts = &self.lanes[lane].accounts;
        if let Some(slot) = accounts.get(tenant)
            && self.weight_of(lane, tenant, computed) != accounts.table[slot].weight()
        {
            self.reweigh(lane, slot, computed);
            self.lanes[lane].round.resized();
            self.dispatch();
        }
    }

    pub(in crate::admission::scheduler) fn begin_history(
        &mut self,
        arriving: &Arriving<'_, P>,
        slot: Slot,
    ) {
        let lane = &mut self.lanes[arriving.lane];
        lane.habits.forget(slot, lane.accounts.table.span());
        let history = &mut lane.accounts.table[slot].history;
        (history.held_elsewhere, history.even_at) = (arriving.held_elsewhere, lane.history.served);
        self.note_demand(arriving.lane, slot, arriving.request.terms);
    }

    /// Grants a free permit to the next waiter, or refuses that waiter if it is of no use now.
    #[inline(never)]
    pub(in crate::admission::scheduler) fn answer_next(&mut self) -> Option<()> {
        let (lane, tenant) = self.pick_across_lanes()?;
        let waiter = self.lanes[lane].accounts.table[tenant].queue.front()?;
        match self.reason_to_refuse(lane, tenant, waiter) {
            Some(refusal) => self.refuse(lane, tenant, waiter, refusal),
            None => {
                let was_express = self.note_turn(lane, tenant);
                let terms = self.queue.waiters[waiter].request.terms;
                self.serve::<General>(lane, tenant, waiter, terms);
                if was_express {
                    // It may have been served at the bound on its debt.
                    self.settle::<General>(lane, tenant);
                }
            }
        }
        Some(())
    }

    /// The permit is counted as held already. Gives the time at which its job begins.
    #[inline]
    pub(in crate::admission::scheduler) fn note_grant(
        &mut self,
        tenant: Slot,
        terms: Terms,
    ) -> Instant {
        let lane = P::Mode::lane(terms.priority);
        if self.is_mixed() {
            self.note_grant_across_lanes(lane, tenant);
        }
        self.overload.scaled_in_flight += usize::from(self.is_scaled(lane, tenant));
        if terms.kind != Kind::Resumed {
            self.charge(lane, tenant, (None, Some(terms.cost)));
        }
        self.overload.now
    }

    /// A waiter has left with no permit.
    pub(in crate::admission::scheduler) fn note_refusal(&mut self, tenant: Slot, request: Request) {
        let lane = &mut self.lanes[P::Mode::lane(request.terms.priority)];
        lane.history.has_refused = true;
        if request.terms.paid {
            let key = lane.accounts.table[tenant].key.clone();
            self.refund(&key, request);
        }
    }

    /// The permit is no longer counted as held.
    pub(in crate::admission::scheduler) fn note_end(
        &mut self,
        tenant: Slot,
        since: Instant,
        terms: Terms,
        ending: Ending,
    ) {
        let (lane, now) = (P::Mode::lane(terms.priority), self.overload.now);
        if self.is_mixed() {
            self.note_release_across_lanes(lane, tenant);
        }
        self.overload.scaled_in_flight -= usize::from(self.is_scaled(lane, tenant));
        if let Some(held) = now.as_nanos().checked_sub(since.as_nanos()) {
            self.note_use(lane, tenant, held, terms);
            let ending = match ending {
                _ if terms.kind == Kind::Resumed => Ending::Unmeasured,
                // A deadline may be one that no backend could meet.
                Ending::Completed | Ending::Overloaded if now >= terms.deadline => {
                    Ending::Cancelled
                }
                _ => ending,
            };
            if self.overload.remembers {
                self.note_length(lane, tenant, since, ending);
                self.adapt(lane, tenant, held, ending);
            }
        } else if self.overload.charge == Charge::Time && ending != Ending::Cancelled {
            // It began before the clock was read, so its debt is all that is known of it.
            let balance = self.lanes[lane].accounts.table[tenant].meter.balance;
            self.note_use(lane, tenant, balance.min(0).unsigned_abs(), terms);
        }
        self.consider_for_express(lane, tenant);
    }

    #[inline]
    pub(in crate::admission::scheduler) fn has_useful_history(
        &self,
        lane: LaneOf<P>,
        tenant: Slot,
    ) -> bool {
        self.overload.remembers || self.use_beyond_share(lane, tenant) > 0
    }
}
