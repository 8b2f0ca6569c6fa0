//! Priorities: which lane is served, and which gives way.
//!
//! A higher lane goes first, with one exception. A lane that has been passed over [`FLOOR`] − 1
//! times in a row is *due* the next permit, unless it holds a [`FLOOR`]th of the pool already. So
//! its floor is a part of the grants, and its long jobs cannot turn that into the whole pool.
//!
//! The ceiling, the reserve and the bound on a tenant's queue span the lanes. For those, each of a
//! tenant's accounts keeps a copy of what the others hold. A share of the reserve is not lessened
//! by lower lanes, or the last free permit would go to them first.

use crate::admission::Priority;
use crate::admission::scheduler::arrival::Arriving;
use crate::admission::scheduler::{LaneOf, Mode, Rules, Scheduler};
use crate::storage::{Slot, Storage};

const FLOOR: usize = 16;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    #[inline(always)]
    pub(in crate::admission::scheduler) fn is_mixed(&self) -> bool {
        P::Mode::FULL && self.overload.mixed
    }

    /// The most urgent first.
    #[inline]
    pub(in crate::admission::scheduler) fn lanes_in_use(&self) -> &'static [LaneOf<P>] {
        let middle = P::Mode::LANES.len() / 2;
        match self.is_mixed() {
            true => P::Mode::LANES,
            false => &P::Mode::LANES[middle..=middle],
        }
    }

    #[inline]
    pub(super) fn open_lane(&mut self, priority: Priority) {
        if priority != Priority::Normal && !self.overload.mixed {
            self.overload.mixed = true;
            let normal = &mut self.lanes[P::Mode::lane(Priority::Normal)].history;
            (normal.held, normal.has_refused) = (self.in_flight, false);
        }
    }

    pub(super) fn look_elsewhere(&mut self, arriving: &mut Arriving<'_, P>) {
        self.share_weights();
        for lane in Self::other_lanes(arriving.lane) {
            let accounts = &self.lanes[lane].accounts;
            if let Some(slot) = accounts.get(arriving.tenant) {
                arriving.held_elsewhere += accounts.table[slot].held;
                arriving.queued_elsewhere += accounts.table[slot].queued;
            }
        }
    }

    #[inline]
    pub(super) fn pick_across_lanes(&mut self) -> Option<(LaneOf<P>, Slot)> {
        if self.is_mixed() {
            self.share_weights();
            for &lane in P::Mode::LANES {
                if let Some(tenant) = self.is_due(lane).then(|| self.pick_in_lane(lane)).flatten() {
                    return Some((lane, tenant));
                }
            }
        }
        let mut lanes = self.lanes_in_use().iter();
        lanes.find_map(|&lane| Some((lane, self.pick_in_lane(lane)?)))
    }

    pub(super) fn is_due(&self, lane: LaneOf<P>) -> bool {
        let (history, permits) = (&self.lanes[lane].history, self.policy.limits().permits);
        history.passed_over as usize >= FLOOR - 1 && history.held < (permits / FLOOR).max(1)
    }

    pub(super) fn note_grant_across_lanes(&mut self, lane: LaneOf<P>, tenant: Slot) {
        let history = &mut self.lanes[lane].history;
        (history.held, history.passed_over, history.has_refused) = (history.held + 1, 0, false);
        for lower in Self::lanes_below(lane) {
            let lower = &mut self.lanes[lower];
            if lower.history.has_refused || lower.longest.tenant().is_some() {
                lower.history.passed_over = lower.history.passed_over.saturating_add(1);
            }
        }
        self.tell_other_lanes(lane, tenant, 1);
    }

    pub(super) fn note_release_across_lanes(&mut self, lane: LaneOf<P>, tenant: Slot) {
        self.lanes[lane].history.held -= 1;
        self.tell_other_lanes(lane, tenant, -1);
    }

    /// Whose waiter gives way when the total queue is full. `peer` would, in the arrival's own
    /// lane.
    pub(in crate::admission::scheduler) fn any_to_displace(
        &self,
        lane: LaneOf<P>,
        peer: Option<Slot>,
    ) -> Option<(LaneOf<P>, Slot)> {
        self.to_displace(lane, peer, |lane| self.lanes[lane].longest.tenant())
    }

    /// Which of the tenant's other accounts gives way when its own queue is full.
    pub(in crate::admission::scheduler) fn own_to_displace(
        &self,
        arriving: &Arriving<'_, P>,
    ) -> Option<(LaneOf<P>, Slot)> {
        self.to_displace(arriving.lane, None, |lane| {
            let accounts = &self.lanes[lane].accounts;
            (accounts.get(arriving.tenant)).filter(|&slot| accounts.table[slot].queued > 0)
        })
    }

    /// The lowest lane gives way first. One that is due keeps a waiter, and can take a place for
    /// one.
    fn to_displace(
        &self,
        lane: LaneOf<P>,
        peer: Option<Slot>,
        candidate: impl Fn(LaneOf<P>) -> Option<Slot>,
    ) -> Option<(LaneOf<P>, Slot)> {
        let can_spare = |other| {
            let tenant = candidate(other)?;
            let is_last = self.lanes[other].accounts.table[tenant].queued == 1;
            (!is_last || !self.is_due(other)).then_some((other, tenant))
        };
        let is_owed_a_place = self.is_due(lane) && self.lanes[lane].longest.tenant().is_none();
        let lower = Self::lanes_below(lane).rev().find_map(can_spare);
        lower.or(peer.map(|peer| (lane, peer))).or_else(|| {
            let mut others = Self::other_lanes(lane).rev().filter(|_| is_owed_a_place);
            others.find_map(can_spare)
        })
    }

    fn tell_other_lanes(&mut self, lane: LaneOf<P>, tenant: Slot, change: i32) {
        self.share_weights();
        for other in Self::other_lanes(lane) {
            let key = &self.lanes[lane].accounts.table[tenant].key;
            let Some(slot) = self.lanes[other].accounts.get(key) else {
                continue;
            };
            let other = &mut self.lanes[other];
            let held = &mut other.accounts.table[slot].history.held_elsewhere;
            *held = held.wrapping_add_signed(change);
            (other.round).reconsider(&mut other.accounts.table, slot, self.policy.limits());
        }
    }

    pub(in crate::admission::scheduler) fn share_weights(&mut self) {
        let mut above = 0;
        for &lane in P::Mode::LANES {
            let round = &mut self.lanes[lane].round;
            *round.weight_above = above;
            above += round.active_weight;
        }
    }

    fn other_lanes(lane: LaneOf<P>) -> impl DoubleEndedIterator<Item = LaneOf<P>> {
        let lanes = P::Mode::LANES.iter().copied();
        lanes.filter(move |&other| P::Mode::priority(other) != P::Mode::priority(lane))
    }

    fn lanes_below(lane: LaneOf<P>) -> impl DoubleEndedIterator<Item = LaneOf<P>> {
        let lanes = P::Mode::LANES.iter().copied();
        lanes.filter(move |&other| P::Mode::priority(other) < P::Mode::priority(lane))
    }
}
