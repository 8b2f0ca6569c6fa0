//! The express line, by time or by cost: a tenant that holds nothing, and has lately used less than
//! its share, need not wait out a round.
//!
//! A round pays in lumps, which with many long jobs are minutes apart, so the balances cannot tell
//! who is below their share just now. A virtual clock does, as in fair queueing:
//!
//! ```text
//! even_at  = max(even_at, served) + use / weight      when a tenant's job ends
//! served  += use / the lane's active weight           at the same time
//! express    if even_at − served ≤ half a typical job, for each unit of weight
//! ```
//!
//! So the line gives a tenant at most its share. The tenant also keeps its place in the round and
//! pays there as usual, and the round has every third grant, so a stream of newcomers starves
//! nobody. When the line is long, its newest and its oldest take turns: a crowd of newcomers does
//! not hold up the one who comes next.

use crate::admission::Charge;
use crate::admission::scheduler::discipline::amount_of;
use crate::admission::scheduler::{General, LaneOf, Rules, Scheduler, Terms};
use crate::storage::{Slot, Storage};

/// The most express grants before the round has one.
const IN_A_ROW: u32 = 2;
/// A line no longer than this is served in order.
const SHORT: usize = 3;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    pub(super) fn note_use(&mut self, lane: LaneOf<P>, tenant: Slot, held: u64, terms: Terms) {
        let (uncontended, limits) = (self.was_uncontended(lane, 1), self.policy.limits());
        let ahead = self.use_beyond_share(lane, tenant);
        let lane = &mut self.lanes[lane];
        let account = &mut lane.accounts.table[tenant];
        let (used, most) = match limits.charge {
            Charge::Count => return,
            Charge::Time => (held, limits.max_debt.as_nanos() as u64),
            Charge::Cost => {
                lane.accrual
                    .learn_cost(amount_of(terms.cost), account.weight());
                (amount_of(terms.cost), lane.accrual.typical_turn << 16)
            }
        };
        // What nobody was waiting for is free, and lets everyone else catch up.
        let (own, all) = match uncontended {
            true => (0, used),
            false => (
                used / u64::from(account.weight()),
                used / u64::from(lane.round.active_weight),
            ),
        };
        let served = lane.history.served.wrapping_add(all);
        let ahead = ahead.saturating_add(own).saturating_sub(all).min(most);
        (lane.history.served, account.history.even_at) = (served, served.wrapping_add(ahead));
    }

    /// For each unit of its weight.
    #[inline]
    pub(super) fn use_beyond_share(&self, lane: LaneOf<P>, tenant: Slot) -> u64 {
        let (lane, charge) = (&self.lanes[lane], self.overload.charge);
        let ahead = (lane.accounts.table[tenant].history.even_at).wrapping_sub(lane.history.served);
        if charge == Charge::Count {
            0
        } else {
            (ahead as i64).max(0) as u64
        }
    }

    #[inline]
    pub(in crate::admission::scheduler) fn consider_for_express(
        &mut self,
        lane: LaneOf<P>,
        tenant: Slot,
    ) {
        let own = &self.lanes[lane];
        let account = &own.accounts.table[tenant];
        if account.held == 0
            && account.queued > 0
            && !account.history.is_express
            && self.overload.charge != Charge::Count
            && self.use_beyond_share(lane, tenant) <= own.accrual.typical_turn / 2
        {
            let own = &mut self.lanes[lane];
            own.accounts.table[tenant].history.is_express = true;
            own.history
                .express
                .push_back(&mut own.accounts.table, tenant);
        }
    }

    #[inline]
    pub(in crate::admission::scheduler) fn leave_express(&mut self, lane: LaneOf<P>, tenant: Slot) {
        let lane = &mut self.lanes[lane];
        if core::mem::take(&mut lane.accounts.table[tenant].history.is_express) {
            lane.history
                .express
                .unlink(&mut lane.accounts.table, tenant);
        }
    }

    #[inline]
    pub(super) fn pick_in_lane(&mut self, lane: LaneOf<P>) -> Option<Slot> {
        while let Some(tenant) = self.next_express(lane) {
            // What it holds in other lanes can still put it at its ceiling, or over its share.
            let (own, limits) = (&self.lanes[lane], self.policy.limits());
            let account = &own.accounts.table[tenant];
            if (account.held_in_all() as usize) < limits.per_tenant_limit
                && (self.free() > limits.reserve || own.round.is_below_share(account, limits))
            {
                self.settle::<General>(lane, tenant);
                return Some(tenant);
            }
            self.leave_express(lane, tenant);
        }
        self.pick_in_round::<General>(lane)
    }

    /// The tenant that was picked is being served. Gives whether it came by the express line.
    #[inline]
    pub(super) fn note_turn(&mut self, lane: LaneOf<P>, tenant: Slot) -> bool {
        let history = &mut self.lanes[lane].history;
        let was_express = history.express_grants < IN_A_ROW && history.express.front().is_some();
        history.express_grants = if was_express {
            history.express_grants + 1
        } else {
            0
        };
        self.leave_express(lane, tenant);
        was_express
    }

    #[inline]
    fn next_express(&mut self, lane: LaneOf<P>) -> Option<Slot> {
        let lane = &mut self.lanes[lane];
        let (line, accounts) = (lane.history.express, &mut lane.accounts.table);
        let newest = line.back()?;
        match lane.history.express_grants {
            IN_A_ROW.. => None,
            0 if (0..SHORT)
                .try_fold(newest, |at, _| line.before(accounts, at))
                .is_some() =>
            {
                Some(newest)
            }
            _ => line.front(),
        }
    }
}
