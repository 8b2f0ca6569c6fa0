//! An independent record of who holds and who waits, and what the policy then demands.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tidegate::admission::{Overflow, Priority, Refusal};
use tidegate::time::Instant;

use super::bucket::Bucket;
use super::terms::Terms;

pub(super) const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];
/// A priority that is passed over gets one grant in so many.
const FLOOR: usize = 16;

/// A tenant, at one priority.
pub(super) type Who = (usize, Priority);

#[derive(Default)]
pub(super) struct Entry {
    pub(super) held: usize,
    /// Request numbers, oldest first.
    pub(super) queue: VecDeque<u64>,
}

/// What must become of an arrival.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Admit,
    Queue,
    /// The queue with this limit is full. It queues in place of the newest waiter of a queue of
    /// this priority and length, or else is refused.
    Full {
        limit: usize,
        displaces: Option<(Priority, usize)>,
        refusal: Refusal<usize>,
    },
    Refuse(Refusal<usize>),
}

#[derive(Default)]
struct Lane {
    active_weight: usize,
    held: usize,
    backlogged: BTreeSet<usize>,
    /// How many tenants have a queue of each length but 0.
    lengths: BTreeMap<usize, usize>,
    /// The grants to higher priorities since its last, and those in a row that it could have had.
    passed_over: usize,
    starved: usize,
}

pub(super) struct Ledger {
    pub(super) terms: Terms,
    pub(super) entries: Vec<[Entry; 3]>,
    pub(super) buckets: Vec<Bucket>,
    pub(super) in_flight: usize,
    pub(super) queued: usize,
    pub(super) active: usize,
    pub(super) closed: bool,
    lanes: [Lane; 3],
}

impl Ledger {
    pub(super) fn new(terms: Terms, tenants: usize) -> Self {
        Self {
            terms,
            entries: (0..tenants).map(|_| Default::default()).collect(),
            buckets: vec![Bucket::default(); tenants],
            in_flight: 0,
            queued: 0,
            active: 0,
            closed: false,
            lanes: Default::default(),
        }
    }

    pub(super) fn set_terms(&mut self, terms: Terms, now: Instant) {
        (self.lanes.iter_mut()).for_each(|lane| lane.active_weight = 0);
        for (tenant, entries) in self.entries.iter().enumerate() {
            for (lane, entry) in self.lanes.iter_mut().zip(entries) {
                lane.active_weight += usize::from(entry.is_active()) * terms.weight(tenant);
            }
            self.buckets[tenant].revise((self.terms.rate(tenant), terms.rate(tenant)), now);
        }
        self.terms = terms;
    }

    /// Changes one entry, and keeps the totals right.
    pub(super) fn edit(&mut self, (tenant, priority): Who, change: impl FnOnce(&mut Entry)) {
        let (entry, weight) = (
            &mut self.entries[tenant][priority as usize],
            self.terms.weight(tenant),
        );
        let (held, queued, was) = (
            entry.held,
            entry.queue.len(),
            usize::from(entry.is_active()),
        );
        change(entry);
        let (is, lane) = (
            usize::from(entry.is_active()),
            &mut self.lanes[priority as usize],
        );
        self.in_flight = self.in_flight + entry.held - held;
        self.queued = self.queued + entry.queue.len() - queued;
        self.active = self.active + is - was;
        lane.active_weight = lane.active_weight + is * weight - was * weight;
        lane.held = lane.held + entry.held - held;
        if let Some(peers @ 2..) = lane.lengths.remove(&queued) {
            lane.lengths.insert(queued, peers - 1);
        }
        if entry.queue.is_empty() {
            lane.backlogged.remove(&tenant);
        } else {
            lane.backlogged.insert(tenant);
            *lane.lengths.entry(entry.queue.len()).or_default() += 1;
        }
    }

    /// Replaces a cost that was taken from the tenant's quota at `since`.
    pub(super) fn charge(
        &mut self,
        tenant: usize,
        costs: (u32, u32),
        since: Instant,
        now: Instant,
    ) {
        if let Some(rate) = self.terms.rate(tenant) {
            self.buckets[tenant].change(rate, costs, since, now);
        }
    }

    /// Checks that a permit may go to this priority now, and counts it.
    pub(super) fn note_grant(&mut self, priority: Priority) {
        let floor = (self.terms.permits / FLOOR).max(1);
        for other in PRIORITIES.into_iter().rev() {
            let could_start = other != priority && self.waiting_in_vain(other).is_some();
            if other > priority && could_start {
                let lane = &self.lanes[priority as usize];
                assert!(
                    self.may_be_due(priority) && lane.held < floor,
                    "{priority} went before {other}"
                );
            }
            let lane = &mut self.lanes[other as usize];
            if other == priority {
                (lane.passed_over, lane.starved) = (0, 0);
            } else if other < priority {
                lane.passed_over += 1;
                lane.starved = if could_start && lane.held < floor {
                    lane.starved + 1
                } else {
                    0
                };
                assert!(lane.starved <= FLOOR, "{other} is starved");
            }
        }
    }

    /// Whether the floor may override the order of priorities for this one.
    pub(super) fn may_be_due(&self, priority: Priority) -> bool {
        self.lanes[priority as usize].passed_over >= FLOOR - 1
    }

    /// What the tenant holds and waits for, at all priorities.
    pub(super) fn load_of(&self, tenant: usize) -> (usize, usize) {
        let sum = |count: fn(&Entry) -> usize| self.entries[tenant].iter().map(count).sum();
        (sum(|entry| entry.held), sum(|entry| entry.queue.len()))
    }

    /// Whether the pool, the ceiling and the reserve let the tenant have one more permit.
    pub(super) fn may_start(&self, (tenant, priority): Who) -> bool {
        let (terms, held) = (&self.terms, self.load_of(tenant).0);
        let free = terms.permits.saturating_sub(self.in_flight);
        let (weight, lanes) = (terms.weight(tenant), &self.lanes[priority as usize..]);
        let all: usize = lanes.iter().map(|lane| lane.active_weight).sum();
        let share = weight * (terms.permits - terms.reserve) / all.max(weight);
        free > 0 && held < terms.ceiling && (free > terms.reserve || held < share.max(1))
    }

    /// A tenant that waits although it could start.
    pub(super) fn neglected(&self) -> Option<usize> {
        PRIORITIES
            .into_iter()
            .find_map(|priority| self.waiting_in_vain(priority))
    }

    pub(super) fn verdict(&self, (tenant, priority): Who, cost: u32, now: Instant) -> Verdict {
        let (terms, own) = (&self.terms, |at: Priority| {
            self.entries[tenant][at as usize].queue.len()
        });
        let longest = |at: Priority| {
            self.lanes[at as usize]
                .lengths
                .last_key_value()
                .map_or(0, |it| *it.0)
        };
        let lowest = |length: &dyn Fn(Priority) -> usize| {
            let lower = PRIORITIES.into_iter().filter(|&other| other < priority);
            lower
                .map(|other| (other, length(other)))
                .find(|it| it.1 > 0)
        };
        let full = |limit, displaces: Option<_>, refusal| Verdict::Full {
            limit,
            displaces: displaces.filter(|_| terms.overflow == Overflow::Displace && limit > 0),
            refusal,
        };
        let over_quota = || self.buckets[tenant].refusal(terms.rate(tenant)?, cost, now);
        if self.closed {
            Verdict::Refuse(Refusal::Closed)
        } else if let Some(refusal) = over_quota() {
            Verdict::Refuse(refusal)
        } else if self.may_start((tenant, priority)) {
            Verdict::Admit
        } else if self.load_of(tenant).1 >= terms.queue_per_tenant {
            let limit = terms.queue_per_tenant;
            full(
                limit,
                lowest(&own),
                Refusal::TenantAtCapacity { tenant, limit },
            )
        } else if self.queued < terms.queue_total {
            Verdict::Queue
        } else {
            let peer = Some((priority, longest(priority))).filter(|it| own(priority) < it.1);
            let limit = terms.queue_total;
            full(
                limit,
                lowest(&longest).or(peer),
                Refusal::QueueFull { limit },
            )
        }
    }

    fn waiting_in_vain(&self, priority: Priority) -> Option<usize> {
        let backlogged = &self.lanes[priority as usize].backlogged;
        let is_free = self.in_flight < self.terms.permits;
        is_free.then(|| {
            backlogged
                .iter()
                .copied()
                .find(|&tenant| self.may_start((tenant, priority)))
        })?
    }
}

impl Entry {
    fn is_active(&self) -> bool {
        self.held > 0 || !self.queue.is_empty()
    }
}
