//! The scheduler against a naive model, and each storage against the other.

use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::*;
use proptest::sample::select;
use tidegate_core::admission::{
    Arrival, Charge, Grant, Overflow, Refusal, Rules, Scheduler, Ticket,
};
use tidegate_core::storage::{Fixed, Growable, Storage};
use tidegate_core::time::Instant;

use crate::support::ms;
use crate::terms::Terms;

#[derive(Clone, Debug)]
enum Step {
    Arrive(char),
    Try(char),
    /// Of the requests that hold a permit, this one gives it up.
    Release(usize),
    /// Of the requests that wait, this one is dropped.
    Cancel(usize),
    Advance(u64),
    SetPolicy(Terms),
    Close,
}

/// A request, named by its step, and the label of what became of it.
type Decision = (usize, &'static str);

fn terms() -> impl Strategy<Value = Terms> {
    const WEIGHTS: &[&[(char, u32)]] = &[
        &[],
        &[('a', 2)],
        &[('a', 10), ('b', 3)],
        &[('b', 1000), ('c', 2)],
    ];
    let bound = || select(&[0, 1, 3, 8, 100, 100]);
    let overflow = select(&[Overflow::Displace, Overflow::Refuse]);
    let charge = select(&[Charge::Count, Charge::Time]);
    (
        1..5usize,
        1..5usize,
        0..3usize,
        bound(),
        bound(),
        overflow,
        charge,
        select(WEIGHTS),
    )
        .prop_map(
            |(
                permits,
                ceiling,
                reserve,
                queue_per_tenant,
                queue_total,
                overflow,
                charge,
                weights,
            )| Terms {
                permits,
                ceiling,
                reserve: reserve.min(permits),
                queue_per_tenant,
                queue_total,
                overflow,
                charge,
                weights,
            },
        )
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let tenant = || proptest::char::range('a', 'e');
    let step = prop_oneof![
        200 => tenant().prop_map(Step::Arrive),
        20 => tenant().prop_map(Step::Try),
        130 => (0..8usize).prop_map(Step::Release),
        25 => (0..64usize).prop_map(Step::Cancel),
        80 => select(&[1, 10, 1000, 100_000]).prop_map(Step::Advance),
        8 => terms().prop_map(Step::SetPolicy),
        1 => Just(Step::Close),
    ];
    proptest::collection::vec(step, 0..250)
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn by_count_the_order_is_that_of_a_naive_round_robin(first in terms(), mut steps in steps()) {
        // The order is promised only with no reserve, and not among tenants that one change of
        // the ceiling frees together.
        let exact = |terms| Terms { reserve: 0, charge: Charge::Count, ceiling: first.ceiling, ..terms };
        for step in &mut steps {
            if let Step::SetPolicy(terms) = step {
                *terms = exact(*terms);
            }
        }
        let real = decide::<_, Growable, Growable>(Terms::policy, exact(first), &steps);
        prop_assert_eq!(real, Model::decide(exact(first), &steps));
    }

    #[test]
    fn both_storages_make_the_same_decisions(first in terms(), steps in steps()) {
        prop_assert_eq!(
            decide::<_, Growable, Growable>(Terms::policy, first, &steps),
            decide::<_, Fixed<5>, Fixed<112>>(Terms::policy, first, &steps)
        );
        prop_assert_eq!(
            decide::<_, Growable, Growable>(Terms::static_policy, first, &steps),
            decide::<_, Fixed<5>, Fixed<112>>(Terms::static_policy, first, &steps)
        );
    }

    /// By time they differ, since only one has an express line.
    #[test]
    fn by_count_both_policies_make_the_same_decisions(first in terms(), mut steps in steps()) {
        let by_count = |terms| Terms { charge: Charge::Count, ..terms };
        for step in &mut steps {
            if let Step::SetPolicy(terms) = step {
                *terms = by_count(*terms);
            }
        }
        prop_assert_eq!(
            decide::<_, Growable, Growable>(Terms::policy, by_count(first), &steps),
            decide::<_, Fixed<5>, Fixed<112>>(Terms::static_policy, by_count(first), &steps)
        );
    }
}

fn pick<T>(from: &mut Vec<T>, index: usize) -> Option<T> {
    (!from.is_empty()).then(|| from.remove(index % from.len()))
}

fn decide<P: Rules<Key = char>, S: Storage, Q: Storage>(
    policy: fn(Terms) -> P,
    first: Terms,
    steps: &[Step],
) -> Vec<Decision> {
    enum Holder {
        Running(Grant),
        Unclaimed(Ticket),
    }

    let mut scheduler = Scheduler::<P, S, Q, usize>::new(policy(first));
    let (mut holders, mut waiters, mut log) = (Vec::new(), Vec::new(), Vec::new());
    let mut now = Instant::ZERO;
    for (request, step) in steps.iter().enumerate() {
        let mut arrival = None;
        match *step {
            Step::Arrive(tenant) => arrival = Some(scheduler.arrive(&tenant, &now, || request)),
            Step::Try(tenant) => {
                arrival = Some(scheduler.try_arrive(&tenant, &now).map(Arrival::Admitted));
            }
            Step::Release(index) => match pick(&mut holders, index) {
                Some(Holder::Running(grant)) => scheduler.release(grant, &now),
                Some(Holder::Unclaimed(ticket)) => {
                    assert!(scheduler.cancel(ticket, &now).is_some());
                }
                None => {}
            },
            Step::Cancel(index) => {
                if let Some(ticket) = pick(&mut waiters, index) {
                    assert!(scheduler.cancel(ticket, &now).is_some());
                }
            }
            Step::Advance(millis) => now += ms(millis),
            Step::SetPolicy(terms) => drop(scheduler.set_policy(policy(terms), &now)),
            Step::Close => scheduler.close(),
        }
        match arrival {
            Some(Ok(Arrival::Admitted(grant))) => {
                holders.push(Holder::Running(grant));
                log.push((request, "granted"));
            }
            Some(Ok(Arrival::Queued(ticket))) => waiters.push(ticket),
            Some(Err(refusal)) => log.push((request, refusal.label())),
            None => {}
        }
        while let Some((ticket, &mut request)) = scheduler.next_answered() {
            waiters.retain(|&waiter| waiter != ticket);
            let is_grant = !matches!(step, Step::Arrive(_) | Step::Close);
            let holder = match is_grant && request % 4 == 0 {
                true => Ok(Holder::Unclaimed(ticket)),
                false => scheduler.claim(ticket).unwrap().0.map(Holder::Running),
            };
            log.push((
                request,
                holder.as_ref().map_or_else(Refusal::label, |_| "granted"),
            ));
            holders.extend(holder);
        }
    }
    log
}

/// Deficit round robin by searching plain lists.
struct Model {
    terms: Terms,
    closed: bool,
    holders: Vec<char>,
    /// Oldest first.
    waiters: Vec<(usize, char)>,
    /// Backlogged tenants in order of their turns, and those who met their ceiling on theirs.
    line: VecDeque<char>,
    aside: Vec<char>,
    credit: BTreeMap<char, u32>,
    /// Tenants in the order that their queues last changed length.
    changed: Vec<char>,
    log: Vec<Decision>,
}

impl Model {
    fn decide(terms: Terms, steps: &[Step]) -> Vec<Decision> {
        let (holders, waiters, line, aside, credit, changed, log) = Default::default();
        let mut model = Self {
            terms,
            closed: false,
            holders,
            waiters,
            line,
            aside,
            credit,
            changed,
            log,
        };
        for (request, step) in steps.iter().enumerate() {
            model.step(request, step);
            while model.serve_one().is_some() {}
        }
        model.log
    }

    fn step(&mut self, request: usize, step: &Step) {
        match *step {
            Step::Arrive(_) | Step::Try(_) if self.closed => self.log.push((request, "closed")),
            Step::Arrive(tenant) | Step::Try(tenant)
                if self.has_room() && self.is_under_ceiling(tenant) =>
            {
                self.grant(request, tenant);
            }
            Step::Try(_) => self.log.push((request, "would_wait")),
            Step::Arrive(tenant) => self.queue(request, tenant),
            Step::Release(index) => {
                if let Some(tenant) = pick(&mut self.holders, index)
                    && self.aside.contains(&tenant)
                {
                    self.aside.retain(|&other| other != tenant);
                    self.line.push_front(tenant);
                }
            }
            Step::Cancel(index) if !self.waiters.is_empty() => {
                self.unqueue(index % self.waiters.len());
            }
            Step::SetPolicy(terms) => {
                self.terms = terms;
                for (&tenant, credit) in &mut self.credit {
                    *credit = weight(terms, tenant).min(*credit);
                }
            }
            Step::Close => {
                self.closed = true;
                while let Some(tenant) = self.longest() {
                    self.refuse_newest(tenant, "closed");
                }
            }
            Step::Cancel(_) | Step::Advance(_) => {}
        }
    }

    fn queue(&mut self, request: usize, tenant: char) {
        let (terms, own) = (self.terms, self.queued(tenant));
        let full = self.waiters.len() >= terms.queue_total;
        let may_displace = full && terms.overflow == Overflow::Displace && terms.queue_total > 0;
        let victim = self
            .longest()
            .filter(|&other| may_displace && self.queued(other) > own);
        if own >= terms.queue_per_tenant {
            return self.log.push((request, "tenant_at_capacity"));
        } else if full && victim.is_none() {
            return self.log.push((request, "queue_full"));
        }
        self.waiters.push((request, tenant));
        self.note_change(tenant);
        if own == 0 {
            self.line.push_back(tenant);
        }
        if let Some(victim) = victim {
            self.refuse_newest(victim, "displaced");
        }
    }

    fn serve_one(&mut self) -> Option<()> {
        let tenant = *self.line.front().filter(|_| self.has_room())?;
        if !self.is_under_ceiling(tenant) {
            self.aside.extend(self.line.pop_front());
            return Some(());
        }
        let left = self
            .credit
            .remove(&tenant)
            .unwrap_or(weight(self.terms, tenant))
            - 1;
        if left == 0 {
            self.line.rotate_left(1);
        } else {
            self.credit.insert(tenant, left);
        }
        let request = self.unqueue(self.waiters.iter().position(|waiter| waiter.1 == tenant)?);
        self.grant(request, tenant);
        Some(())
    }

    fn grant(&mut self, request: usize, tenant: char) {
        self.holders.push(tenant);
        self.log.push((request, "granted"));
    }

    fn refuse_newest(&mut self, tenant: char, label: &'static str) {
        let request = self.unqueue(
            self.waiters
                .iter()
                .rposition(|waiter| waiter.1 == tenant)
                .unwrap(),
        );
        self.log.push((request, label));
    }

    fn unqueue(&mut self, index: usize) -> usize {
        let (request, tenant) = self.waiters.remove(index);
        self.note_change(tenant);
        if self.queued(tenant) == 0 {
            self.line.retain(|&other| other != tenant);
            self.aside.retain(|&other| other != tenant);
            self.credit.remove(&tenant);
        }
        request
    }

    fn note_change(&mut self, tenant: char) {
        self.changed.retain(|&other| other != tenant);
        self.changed.push(tenant);
    }

    fn longest(&self) -> Option<char> {
        let backlogged = self
            .changed
            .iter()
            .copied()
            .filter(|&tenant| self.queued(tenant) > 0);
        backlogged.rev().max_by_key(|&tenant| self.queued(tenant))
    }

    fn queued(&self, tenant: char) -> usize {
        self.waiters
            .iter()
            .filter(|waiter| waiter.1 == tenant)
            .count()
    }

    fn has_room(&self) -> bool {
        self.holders.len() < self.terms.permits
    }

    fn is_under_ceiling(&self, tenant: char) -> bool {
        self.holders
            .iter()
            .filter(|&&holder| holder == tenant)
            .count()
            < self.terms.ceiling
    }
}

fn weight(terms: Terms, tenant: char) -> u32 {
    terms
        .weights
        .iter()
        .find(|named| named.0 == tenant)
        .map_or(1, |named| named.1)
}
