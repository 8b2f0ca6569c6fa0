//! A request's cost: what it takes from its tenant's quota and balance, and what it gives back.

use crate::admission::quota::Assigned;
use crate::admission::refusal::Unnamed;
use crate::admission::scheduler::discipline::amount_of;
use crate::admission::scheduler::{LaneOf, Mode, Request, Rules, Scheduler, Terms};
use crate::admission::work::Kind;
use crate::admission::{Charge, QuotaLeft};
use crate::storage::{Slot, Storage};
use crate::time::Instant;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    /// Takes an arrival's cost from its quota.
    #[inline]
    pub(super) fn pay(&mut self, tenant: &P::Key, terms: &mut Terms) -> Result<(), Unnamed> {
        if self.policy.has_quotas() && terms.kind != Kind::Resumed {
            let (now, quota) = (self.overload.now, || assigned(&self.policy, tenant));
            self.overload.ledger.spend(tenant, terms.cost, now, quota)?;
            terms.paid = true;
        }
        Ok(())
    }

    /// Takes a cost from a quota. `times` are one that may be a little stale, and the exact one.
    #[cfg(feature = "std")]
    #[inline]
    pub(in crate::admission) fn spend(
        &mut self,
        tenant: &P::Key,
        cost: u32,
        times: (Instant, impl Fn() -> Instant),
    ) -> Result<(), Unnamed> {
        let quota = || assigned(&self.policy, tenant);
        (self.overload.ledger).spend_soon_after((tenant, cost), times, quota)
    }

    pub(super) fn refund(&mut self, tenant: &P::Key, request: Request) {
        if request.terms.paid {
            let times = (request.arrived, self.overload.now);
            (self.overload.ledger).correct(tenant, (request.terms.cost, 0), times, || None);
        }
    }

    /// Gives back all that was charged for a permit which its waiter never took.
    pub(in crate::admission::scheduler) fn refund_grant(&mut self, tenant: Slot, request: Request) {
        let lane = P::Mode::lane(request.terms.priority);
        if request.terms.kind != Kind::Resumed {
            self.charge(lane, tenant, (Some(request.terms.cost), None));
        }
        self.note_refusal(tenant, request);
    }

    /// Replaces one cost with another in the tenant's balance, if that is kept in costs.
    #[inline]
    pub(super) fn charge(
        &mut self,
        lane: LaneOf<P>,
        tenant: Slot,
        (from, to): (Option<u32>, Option<u32>),
    ) {
        if self.overload.charge == Charge::Cost {
            let (uncontended, lane) = (self.is_uncontended(lane), &mut self.lanes[lane]);
            let amounts = (from.map_or(0, amount_of), to.map_or(0, amount_of));
            (lane.accrual).charge_cost(&mut lane.accounts.table[tenant], amounts, uncontended);
        }
    }

    /// Replaces the cost that a request was charged at `since`. It need not hold a permit still.
    #[cfg(feature = "alloc")]
    pub(in crate::admission) fn correct_cost(
        &mut self,
        (tenant, priority): (&P::Key, crate::admission::Priority),
        (from, to): (u32, u32),
        (since, now): (Instant, Instant),
    ) {
        if !self.is_engaged() {
            return;
        }
        let lane = P::Mode::lane(priority);
        if let Some(slot) = self.lanes[lane].accounts.get(tenant) {
            self.charge(lane, slot, (Some(from), Some(to)));
        }
        if self.policy.has_quotas() {
            let quota = || assigned(&self.policy, tenant);
            self.overload
                .ledger
                .correct(tenant, (from, to), (since, now), quota);
        }
    }

    pub(super) fn revise_quotas(&mut self, now: Instant) {
        (self.overload.ledger).revise(now, self.policy.common_quota(), |tenant| {
            assigned(&self.policy, tenant)
        });
    }

    pub(in crate::admission) fn quota_at(
        &mut self,
        tenant: &P::Key,
        now: Instant,
    ) -> Option<QuotaLeft> {
        let quota = assigned(&self.policy, tenant)?;
        Some(self.overload.ledger.left(tenant, quota, now))
    }

    pub(in crate::admission::scheduler) fn quota_entries(&self) -> usize {
        if P::Mode::FULL {
            self.overload.ledger.len()
        } else {
            0
        }
    }
}

fn assigned<P: Rules>(policy: &P, tenant: &P::Key) -> Option<Assigned> {
    Some(Assigned {
        quota: policy.quota(tenant)?,
        is_its_own: policy.has_own_quota(tenant),
    })
}
