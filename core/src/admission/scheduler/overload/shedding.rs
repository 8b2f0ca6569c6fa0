//! Keeps the queue of a pool that sizes itself short, at the expense of the tenants that ask for
//! more than their share. Times here are in mean jobs, and amounts in jobs of the mean size.
//!
//! An overload is *lasting* once the queue has stood for two spells of [`SPELL`], and as much
//! arrived in the last as the pool can do. So a burst is worked off, and so is the queue that forms
//! while the limit grows. It ends when arrivals fall below what the pool can do.
//!
//! A tenant's *demand* is what it has sent in about the last [`MEMORY`]. Each lane's *fair demand*
//! is the level at which max-min fairness would cut the demands off. No sum over tenants is needed
//! to find it: each arrival counts for the part of it that fits under the level, and the level
//! moves until those parts add up to the capacity that the higher lanes leave.
//!
//! ```text
//! fit    = min(1, level × weight / demand)
//! level *= 1 + GAIN × (capacity × Δtime − fit × size) / capacity
//! ```
//!
//! In a lasting overload, a tenant whose demand is over the level may queue only for a
//! fraction of a job. That still leaves the round enough waiters to share the permits by weight.

use core::time::Duration;

use super::state::Pressure;
use crate::admission::Charge;
use crate::admission::maths::{decay, square_root};
use crate::admission::refusal::Unnamed;
use crate::admission::scheduler::arrival::Arriving;
use crate::admission::scheduler::{LaneOf, Mode, Request, Rules, Scheduler, State, Terms};
use crate::admission::work::Kind;
use crate::storage::{Slot, Storage};
use crate::time::Instant;

const SPELL: f64 = 4.0;
const MEMORY: f64 = 32.0;
const GAIN: f64 = 0.25;
/// How much more than its share a tenant may put into the queue.
const SURPLUS: f64 = 1.2;
/// For a tenant that is over the level by no more than chance would explain.
const PATIENCE_IN_DOUBT: f32 = 10.0;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    /// Whether the pool is in a lasting overload, and refuses tenants that are over their share.
    #[inline]
    pub(in crate::admission) fn is_shedding(&self) -> bool {
        P::Mode::FULL && self.overload.pressure == Pressure::Shedding
    }

    pub(super) fn is_growing(&self) -> bool {
        let controller = self.overload.controller.as_ref();
        controller.is_some_and(|controller| controller.is_growing())
    }

    #[inline]
    pub(super) fn note_demand(&mut self, lane: LaneOf<P>, tenant: Slot, terms: Terms) {
        if self.overload.controller.is_some()
            && self.overload.mean_job > 0.0
            && terms.kind == Kind::New
        {
            let size = self.weigh_demand(lane, tenant, terms.cost);
            self.note_pressure(size, 0.0);
        }
    }

    /// Updates the demands and the level, and gives the size of the arrival.
    fn weigh_demand(&mut self, lane: LaneOf<P>, tenant: Slot, cost: u32) -> f64 {
        let (now, job) = (self.overload.now, self.overload.mean_job);
        let controller = self.overload.controller.as_ref();
        let (permits, patience) =
            controller.map_or((1.0, 0.0), |it| (it.usual_limit(), it.patience()));
        let is_higher = |&&other: &&_| P::Mode::priority(other) > P::Mode::priority(lane);
        let higher = self.offered_to(self.lanes_in_use().iter().filter(is_higher));
        let capacity = (permits - higher).max(permits / 16.0);

        let lane = &mut self.lanes[lane];
        let weight = f64::from(lane.accounts.table[tenant].weight());
        let habits = &mut lane.habits[tenant];
        let size = match self.overload.charge {
            Charge::Count => 1.0,
            Charge::Time => f64::from(habits.job_size),
            Charge::Cost => lane.accrual.size_of(cost),
        };
        let passed = (now - lane.history.arrivals.at).as_nanos() as f64 / job;
        lane.history.arrivals.add(size, now, 2.0 * SPELL * job);
        // Each tenant's part of this sum is its weight, decaying from its last arrival.
        let faded = 1.0 - habits.demand.part_left(now, MEMORY * job);
        let weights = lane
            .history
            .recent_weight
            .add(weight * faded, now, MEMORY * job);
        let mut demand = habits.demand.add(size, now, MEMORY * job);
        habits.first_arrival = habits.first_arrival.min(now);
        if demand >= 16.0 * size {
            // A tenant that began lately has sent only a part of what its rate will come to.
            let age = (now - habits.first_arrival).as_nanos() as f64 / job;
            demand /= 1.0 - decay(age.max(2.0 * SPELL) / MEMORY);
        }
        let most = capacity * MEMORY;
        let level = lane
            .history
            .fair_demand
            .min(most)
            .max(most / weights.max(weight));
        let share = level * weight;
        let fit = (share / demand).min(1.0);
        let change = 1.0 + GAIN * (capacity * passed - fit * size) / capacity.max(permits / 2.0);
        lane.history.fair_demand = (level * change.clamp(0.5, 2.0)).max(1e-6);

        // A decaying count of random arrivals has a variance of half its mean.
        let chance = if share >= 8.0 * size {
            3.0 * square_root(share * size / 2.0)
        } else {
            0.0
        };
        habits.patience = match demand - share {
            ..=0.0 => f32::INFINITY,
            over if over <= chance => PATIENCE_IN_DOUBT,
            // Long enough that it mostly has a waiter when its turn comes.
            _ => (1.2 * size * MEMORY / demand).min(0.15).max(patience) as f32,
        };
        // One arrival in so many may join a queue that the tenant has already.
        let part = if habits.patience < PATIENCE_IN_DOUBT {
            (SURPLUS * fit).min(1.0)
        } else {
            1.0
        };
        habits.entitlement = habits.entitlement % 1.0 + part as f32;
        size
    }

    /// Counts jobs that have arrived, or ended.
    pub(super) fn note_pressure(&mut self, arrived: f64, ended: f64) {
        let (now, permits) = (self.overload.now, self.policy.limits().permits as f64);
        let spell = |is_first_spell| Pressure::Standing {
            since: now,
            is_first_spell,
            arrived: 0.0,
            ended: 0.0,
        };
        self.overload.pressure = match self.overload.pressure {
            Pressure::Shedding if self.offered_to(self.lanes_in_use().iter()) >= 0.7 * permits => {
                Pressure::Shedding
            }
            _ if self.queue.len == 0 => Pressure::None,
            Pressure::Standing {
                since,
                is_first_spell,
                arrived: before,
                ended: ended_before,
            } => {
                let (arrived, ended) = (before + arrived, ended_before + ended);
                if ((now - since).as_nanos() as f64) < SPELL * self.overload.mean_job {
                    Pressure::Standing {
                        since,
                        is_first_spell,
                        arrived,
                        ended,
                    }
                } else if is_first_spell || self.is_growing() || arrived < 0.95 * ended {
                    spell(false)
                } else {
                    Pressure::Shedding
                }
            }
            _ => spell(true),
        };
    }

    /// How many permits the recent arrivals in these lanes would keep busy.
    fn offered_to<'a>(&self, lanes: impl Iterator<Item = &'a LaneOf<P>>) -> f64 {
        let (now, window) = (self.overload.now, 2.0 * SPELL);
        let arrivals = |&lane| {
            self.lanes[lane]
                .history
                .arrivals
                .sum(now, window * self.overload.mean_job)
        };
        lanes.map(arrivals).sum::<f64>() / window
    }

    /// Refuses at once the arrivals that their tenant's share could not reach.
    #[inline]
    pub(super) fn check_shedding(&self, arriving: &Arriving<'_, P>) -> Result<(), Unnamed> {
        let is_new = arriving.request.terms.kind == Kind::New;
        let lane = &self.lanes[arriving.lane];
        let Some(slot) = arriving.found.ok().filter(|_| self.is_shedding() && is_new) else {
            return Ok(());
        };
        if lane.accounts.table[slot].queued > 0 && lane.habits[slot].entitlement < 1.0 {
            let limit = self.policy.limits().permits;
            return Err(Unnamed::Overloaded { limit });
        }
        Ok(())
    }

    /// Sheds the tenant's waiters that have queued for too long, to make way for a newer one.
    pub(super) fn shed_overdue(&mut self, lane: LaneOf<P>, tenant: &P::Key) {
        let Ok(tenant) = self.lanes[lane].accounts.find(tenant) else {
            return;
        };
        // The account outlives its last waiter, since a pool that sizes itself remembers tenants.
        while let Some(waiter) = self.lanes[lane].accounts.table[tenant].queue.front()
            && self.overload.now
                >= self.end_of_patience(lane, tenant, &self.queue.waiters[waiter].request)
        {
            self.refuse(lane, tenant, waiter, self.shed());
        }
        self.dispatch();
    }

    #[inline]
    pub(super) fn end_of_patience(
        &self,
        lane: LaneOf<P>,
        tenant: Slot,
        request: &Request,
    ) -> Instant {
        if !self.is_shedding() || request.terms.kind != Kind::New {
            return Instant::NEVER;
        }
        let patience = self.lanes[lane].habits[tenant].patience;
        request.arrived
            + Duration::from_nanos((f64::from(patience) * self.overload.mean_job) as u64)
    }

    pub(super) fn shed(&self) -> State {
        let limit = self.policy.limits().permits as u32;
        State::Shed { limit }
    }
}
