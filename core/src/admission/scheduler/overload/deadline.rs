//! Refuses what cannot finish in time, and says how long a queue will take.
//!
//! How long a job will take is a guess from the jobs before it, and the two kinds of deadline need
//! different guesses. A request that misses its own deadline harms little but itself, so it is
//! refused only if it must wait, and every recent job of its own tenant would have been too long.
//! One that a shutdown cuts off could have gone to another replica, so a likely length is enough,
//! and the pool's stands in for a tenant that has none.

use core::time::Duration;

use super::state::Pressure;
use crate::admission::refusal::Unnamed;
use crate::admission::scheduler::arrival::Arriving;
use crate::admission::scheduler::habits::Lengths;
use crate::admission::scheduler::{LaneOf, Mode, Request, Rules, Scheduler, State, Ticket};
use crate::storage::{Slot, Storage};
use crate::time::Instant;

/// The last moment at which a request may start, and the deadline that makes it so.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LastStart {
    at: Instant,
    deadline: Instant,
}

impl LastStart {
    fn before(deadline: Instant, length: Duration) -> Self {
        let at = match deadline {
            Instant::NEVER => Instant::NEVER,
            _ => Instant::ZERO + (deadline - Instant::ZERO).saturating_sub(length),
        };
        Self { at, deadline }
    }

    /// If `start` is too late, gives the time that the request had.
    fn missed(self, start: Instant, request: &Request) -> Option<Duration> {
        (self.at != Instant::NEVER && start >= self.at).then(|| self.deadline - request.arrived)
    }
}

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    /// Checks an arrival for which a permit is free.
    #[inline]
    pub(super) fn check_start(&self, arriving: &Arriving<'_, P>) -> Result<(), Unnamed> {
        let (request, now) = (&arriving.request, self.overload.now);
        if !request.has_deadline() {
            return Ok(());
        }
        let own = self.lengths_of(arriving);
        let lengths = own.likely().map_or(&self.overload.lengths, |_| own);
        let last = LastStart::before(request.terms.deadline, Duration::ZERO)
            .min(LastStart::before(request.shutdown, lengths.surely(now)));
        last.missed(now, request)
            .map_or(Ok(()), |limit| Err(Unnamed::TooLate { limit }))
    }

    /// Checks an arrival that would have to wait.
    #[inline]
    pub(in crate::admission::scheduler) fn check_wait(
        &self,
        arriving: &Arriving<'_, P>,
    ) -> Result<(), Unnamed> {
        let (request, now) = (&arriving.request, self.overload.now);
        if request.has_deadline() {
            // Its tenant's waiters are ahead of it. The pool may yet grow for them.
            let (lengths, limits) = (self.lengths_of(arriving), self.policy.limits());
            let ahead = self.account_of(arriving).filter(|_| !self.is_growing());
            let at_once = limits.permits.min(limits.per_tenant_limit) as u32;
            let rounds = ahead.map_or(0, |account| account.queued) / at_once;
            let start = now + lengths.surely(now).saturating_mul(rounds);
            if let Some(limit) = self.last_start(lengths, request).missed(start, request) {
                return Err(Unnamed::TooLate { limit });
            }
        }
        self.check_shedding(arriving)
    }

    /// Why a waiter whose turn has come, or whose time is up, should not have a permit.
    #[inline]
    pub(super) fn reason_to_refuse(
        &self,
        lane: LaneOf<P>,
        tenant: Slot,
        waiter: Slot,
    ) -> Option<State> {
        let (request, now) = (&*self.queue.waiters[waiter].request, self.overload.now);
        let lengths = &self.lanes[lane].habits[tenant].lengths;
        if request.has_deadline()
            && let Some(limit) = self.last_start(lengths, request).missed(now, request)
        {
            let limit = limit.as_nanos() as u64;
            return Some(State::TooLate { limit });
        }
        // Corrections to its tenant's other requests can have spent what it paid with.
        let key = &self.lanes[lane].accounts.table[tenant].key;
        if request.terms.paid
            && let Some(wait) = self.overload.ledger.overdraft(key, now)
        {
            let retry_after = wait.as_nanos().try_into().unwrap_or(u64::MAX);
            return Some(State::OverQuota { retry_after });
        }
        if !self.is_shedding() {
            return None;
        }
        // The last waiter is better than an idle permit.
        let is_wanted = self.free() > 0 && self.queue.len == 1 || self.is_due(lane);
        let is_overdue = now >= self.end_of_patience(lane, tenant, request);
        (is_overdue && !is_wanted).then(|| self.shed())
    }

    #[inline]
    pub(in crate::admission::scheduler) fn expiry_of(&mut self, ticket: Ticket) -> Option<Instant> {
        // Whatever gives a deadline or sheds has made the pool remember.
        let (lane, tenant, request) = self.overload.remembers.then(|| self.waiting(ticket))??;
        let lengths = &self.lanes[lane].habits[tenant].lengths;
        // Arrivals and grants shed on time. This is for a waiter that neither comes to.
        let grace =
            Duration::from_nanos(self.overload.mean_job as u64).max(Duration::from_millis(5));
        let shed = self
            .end_of_patience(lane, tenant, &request)
            .max(self.overload.now)
            + grace;
        Some(self.last_start(lengths, &request).at.min(shed)).filter(|&at| at != Instant::NEVER)
    }

    pub(in crate::admission::scheduler) fn refuse_if_expired(&mut self, ticket: Ticket) {
        let Some((lane, tenant, _)) = self.waiting(ticket) else {
            return;
        };
        if let Some(refusal) = self.reason_to_refuse(lane, tenant, ticket.0.slot()) {
            self.refuse(lane, tenant, ticket.0.slot(), refusal);
            self.dispatch();
        }
    }

    /// Tells a waiter that a shutdown will abandon it at `deadline`.
    #[cfg(feature = "std")]
    pub(in crate::admission) fn set_shutdown(&mut self, ticket: Ticket, deadline: Instant) {
        self.remember_jobs();
        if let Some(waiter) = self.queue.waiters.get_mut(ticket.0) {
            waiter.request.shutdown = deadline;
        }
    }

    /// The lesser of the times that the whole queue, and the tenant's own at its share, will take.
    /// It is `None` until the length of a job is known.
    #[cfg(feature = "std")]
    pub(in crate::admission) fn queue_time(&self, tenant: &P::Key) -> Option<Duration> {
        let mean_job = self.is_engaged().then(|| self.overload.mean_job)?;
        let (limits, mut own, mut weights) = (self.policy.limits(), 1.0, (0, 0));
        for &lane in self.lanes_in_use() {
            let lane = &self.lanes[lane];
            weights.1 += lane.round.active_weight;
            if let Some(slot) = lane.accounts.get(tenant) {
                own += f64::from(lane.accounts.table[slot].queued);
                weights.0 = lane.accounts.table[slot].weight();
            }
        }
        let part = (f64::from(weights.0.max(1)) / f64::from(weights.1.max(1))).min(1.0);
        let jobs = (own / part).min(self.queue.len as f64 + 1.0) / limits.permits as f64;
        let jobs = jobs.max(own / limits.per_tenant_limit as f64);
        (mean_job > 0.0).then(|| Duration::from_nanos((jobs * mean_job) as u64))
    }

    fn waiting(&mut self, ticket: Ticket) -> Option<(LaneOf<P>, Slot, Request)> {
        let is_engaged = self.is_engaged();
        let waiter = self
            .queue
            .waiters
            .get_mut(ticket.0)
            .filter(|_| is_engaged)?;
        let State::Queued { tenant } = waiter.state else {
            return None;
        };
        let request = waiter.request();
        Some((P::Mode::lane(request.terms.priority), tenant, request))
    }

    fn last_start(&self, own: &Lengths, request: &Request) -> LastStart {
        let likely = own.likely().or(self.overload.lengths.likely());
        let mut length = own.surely(self.overload.now);
        if self.overload.pressure != Pressure::None {
            // A standing queue would start every job just in time to be cut off, and the backend
            // would do nothing else.
            let long_job = Duration::from_nanos((8.0 * self.overload.mean_job) as u64);
            length = length.max(long_job.min((request.terms.deadline - request.arrived) / 3));
        }
        let own = LastStart::before(request.terms.deadline, length);
        // With no job to go by, it is left to the shutdown, which counts what it abandons.
        likely.map_or(own, |likely| {
            own.min(LastStart::before(request.shutdown, likely))
        })
    }

    fn lengths_of(&self, arriving: &Arriving<'_, P>) -> &Lengths {
        let habits = &self.lanes[arriving.lane].habits;
        arriving
            .found
            .map_or(&Lengths::NONE, |slot| &habits[slot].lengths)
    }
}
