//! An independent record of who holds and who waits, and what the policy then demands.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use tidegate::admission::{Charge, Overflow, Policy, Refusal};

/// A policy's numbers, in the open.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub(super) permits: usize,
    pub(super) ceiling: usize,
    pub(super) reserve: usize,
    pub(super) queue_per_tenant: usize,
    pub(super) queue_total: usize,
    pub(super) overflow: Overflow,
    pub(super) charge: Charge,
    pub(super) max_debt: Duration,
    /// By tenant. Those past its end have weight 1.
    weights: Vec<u32>,
}

pub(super) fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Terms {
    pub(super) fn random(rng: &mut Rng, tenants: usize) -> Self {
        let permits = one_of(rng, &[1, 2, 3, 8, 16, 64]);
        let weighted = one_of(rng, &[0, 3, tenants]).min(tenants);
        Self {
            permits,
            ceiling: one_of(
                rng,
                &[1, permits.div_ceil(2), permits, permits, permits + 1],
            ),
            reserve: one_of(rng, &[0, 0, 1, 1, permits / 2, permits]),
            queue_per_tenant: one_of(rng, &[0, 1, 4, 64, 1024, 65_536]),
            queue_total: one_of(rng, &[0, 1, 16, 16, 256, 4096, 65_536, 65_536]),
            overflow: one_of(
                rng,
                &[Overflow::Displace, Overflow::Displace, Overflow::Refuse],
            ),
            charge: one_of(rng, &[Charge::Count, Charge::Time]),
            max_debt: Duration::from_millis(one_of(rng, &[1, 100, 60_000, 86_400_000])),
            weights: (0..weighted)
                .map(|_| one_of(rng, &[1, 2, 3, 10, 1000]))
                .collect(),
        }
    }

    pub(super) fn policy(&self) -> Policy<usize> {
        Policy::builder(self.permits)
            .per_tenant_limit(self.ceiling)
            .reserve(self.reserve)
            .queue_per_tenant(self.queue_per_tenant)
            .queue_total(self.queue_total)
            .overflow(self.overflow)
            .charge(self.charge)
            .max_debt(self.max_debt)
            .weights(self.weights.iter().copied().enumerate())
            .build()
            .expect("every choice is in range")
    }

    fn weight(&self, tenant: usize) -> usize {
        self.weights
            .get(tenant)
            .map_or(1, |&weight| weight as usize)
    }
}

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
    /// It queues, in place of the newest waiter of a queue this long.
    Displace(usize),
    Refuse(Refusal<usize>),
}

pub(super) struct Ledger {
    pub(super) terms: Terms,
    pub(super) entries: Vec<Entry>,
    pub(super) in_flight: usize,
    pub(super) queued: usize,
    pub(super) active: usize,
    pub(super) closed: bool,
    active_weight: usize,
    backlogged: BTreeSet<usize>,
    /// How many tenants have a queue of each length.
    lengths: BTreeMap<usize, usize>,
}

impl Ledger {
    pub(super) fn new(terms: Terms, tenants: usize) -> Self {
        Self {
            terms,
            entries: (0..tenants).map(|_| Entry::default()).collect(),
            in_flight: 0,
            queued: 0,
            active: 0,
            closed: false,
            active_weight: 0,
            backlogged: BTreeSet::new(),
            lengths: BTreeMap::from([(0, tenants)]),
        }
    }

    pub(super) fn set_terms(&mut self, terms: Terms) {
        let active = (0..self.entries.len()).filter(|&tenant| self.entries[tenant].is_active());
        self.active_weight = active.map(|tenant| terms.weight(tenant)).sum();
        self.terms = terms;
    }

    /// Changes one tenant's entry, and keeps the totals right.
    pub(super) fn edit(&mut self, tenant: usize, change: impl FnOnce(&mut Entry)) {
        let (entry, weight) = (&mut self.entries[tenant], self.terms.weight(tenant));
        let (held, queued, was) = (
            entry.held,
            entry.queue.len(),
            usize::from(entry.is_active()),
        );
        change(entry);
        let is = usize::from(entry.is_active());
        self.in_flight = self.in_flight + entry.held - held;
        self.queued = self.queued + entry.queue.len() - queued;
        self.active = self.active + is - was;
        self.active_weight = self.active_weight + is * weight - was * weight;
        *self.lengths.entry(entry.queue.len()).or_default() += 1;
        match self.lengths.remove(&queued) {
            Some(peers @ 2..) => self.lengths.insert(queued, peers - 1),
            _ => None,
        };
        if entry.queue.is_empty() {
            self.backlogged.remove(&tenant);
        } else {
            self.backlogged.insert(tenant);
        }
    }

    /// Whether the pool, the ceiling and the reserve let the tenant have one more permit.
    pub(super) fn may_start(&self, tenant: usize) -> bool {
        let (terms, held) = (&self.terms, self.entries[tenant].held);
        let free = terms.permits.saturating_sub(self.in_flight);
        let share =
            terms.weight(tenant) * (terms.permits - terms.reserve) / self.active_weight.max(1);
        free > 0 && held < terms.ceiling && (free > terms.reserve || held < share.max(1))
    }

    /// A tenant that waits although it could start.
    pub(super) fn neglected(&self) -> Option<usize> {
        if self.in_flight >= self.terms.permits {
            return None;
        }
        self.backlogged
            .iter()
            .copied()
            .find(|&tenant| self.may_start(tenant))
    }

    pub(super) fn verdict(&self, tenant: usize) -> Verdict {
        let (terms, own) = (&self.terms, self.entries[tenant].queue.len());
        let longest = self
            .lengths
            .last_key_value()
            .map_or(0, |(&length, _)| length);
        if self.closed {
            Verdict::Refuse(Refusal::Closed)
        } else if self.may_start(tenant) {
            Verdict::Admit
        } else if own >= terms.queue_per_tenant {
            Verdict::Refuse(Refusal::TenantAtCapacity {
                tenant,
                limit: terms.queue_per_tenant,
            })
        } else if self.queued < terms.queue_total {
            Verdict::Queue
        } else if terms.overflow == Overflow::Displace && terms.queue_total > 0 && own < longest {
            Verdict::Displace(longest)
        } else {
            Verdict::Refuse(Refusal::QueueFull {
                limit: terms.queue_total,
            })
        }
    }
}

impl Entry {
    fn is_active(&self) -> bool {
        self.held > 0 || !self.queue.is_empty()
    }
}
