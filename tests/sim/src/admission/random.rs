//! Random arrivals, cancellations, timeouts and policy changes, checked after every step. Half of
//! the seeds have costs, priorities and quotas too.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use tidegate::admission::{Arrival, Grant, Policy, Priority, Refusal, Scheduler, Ticket, Work};
use tidegate::runtime::Panic;
use tidegate::storage::Growable;
use tidegate::time::{Clock, Instant, ManualClock};

use super::ledger::{Ledger, PRIORITIES, Verdict, Who};
use super::terms::{Terms, one_of};

const MAX_DEBTORS: usize = 4_096;

/// What one run went through. The same seed gives the same tally.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The most tenants that held or waited at once.
    pub most_tenants: usize,
    /// Permits granted at arrival.
    pub admitted: u64,
    /// Permits granted after a wait.
    pub served: u64,
    /// Arrivals refused.
    pub refused: u64,
    /// Waiters that gave way to a quieter tenant.
    pub displaced: u64,
    /// Waiters that were dropped.
    pub cancelled: u64,
    /// Waiters that were dropped with a permit already assigned.
    pub passed_on: u64,
    /// Waiters that reached their limit.
    pub timed_out: u64,
    /// Waiters that gave way to another priority.
    pub outranked: u64,
    /// Arrivals refused for their quota.
    pub over_quota: u64,
    /// Costs that were corrected.
    pub corrected: u64,
    /// Times that the policy was replaced.
    pub policy_changes: u64,
}

/// A bound was broken. It prints the command that replays the run.
pub struct Failure {
    seed: u64,
    step: u64,
    steps: u64,
    panic: Panic,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            seed,
            step,
            steps,
            panic,
        } = self;
        writeln!(f, "seed {seed} failed at step {step}: {}", panic.message())?;
        write!(
            f,
            "replay: cargo run -p tidegate-sim --bin admission-sim -- --first {seed} --seeds 1 --steps {steps}"
        )
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

/// Takes `steps` random steps, and then stops the arrivals and demands that every waiter is served.
pub fn run(seed: u64, steps: u64) -> Result<Tally, Failure> {
    let mut world = World::new(seed);
    let ended = Panic::catch(|| {
        while world.step < steps {
            world.disturb();
            world.check();
        }
        world.wind_down();
    });
    ended.map(|()| world.tally).map_err(|panic| Failure {
        seed,
        step: world.step,
        steps,
        panic,
    })
}

enum Event {
    Finish(Request, Grant),
    /// The waiter's task gets to run, some time after it was woken.
    Claim(u64),
    TimeOut(u64),
}

#[derive(Clone, Copy)]
struct Request {
    who: Who,
    cost: u32,
    /// When it arrived, or once it has its permit, when that was assigned.
    since: Instant,
    arrived: Instant,
    /// Whether any tenant had a quota when it arrived.
    has_paid: bool,
}

struct Waiter {
    request: Request,
    ticket: Ticket,
    assigned: bool,
}

struct World {
    scheduler: Scheduler<Policy<usize>, Growable, Growable, u64>,
    clock: ManualClock,
    ledger: Ledger,
    rng: Rng,
    waiters: BTreeMap<u64, Waiter>,
    agenda: BTreeMap<(Instant, u64), Event>,
    issued: u64,
    step: u64,
    /// Whether it has costs, priorities and quotas.
    is_rich: bool,
    /// Out of 100 steps, how many are arrivals.
    pressure: u32,
    /// Tenants whose counts this step changed.
    touched: Vec<usize>,
    tally: Tally,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let tenants = [1, 2, 3, 10, 100, 5_000][(seed % 6) as usize];
        let is_rich = seed / 6 % 2 == 1;
        let terms = Terms::random(&mut rng, tenants, is_rich);
        Self {
            is_rich,
            scheduler: Scheduler::new(terms.policy()),
            clock: ManualClock::new(),
            ledger: Ledger::new(terms, tenants),
            pressure: one_of(&mut rng, &[25, 40, 60, 90]),
            rng,
            waiters: BTreeMap::new(),
            agenda: BTreeMap::new(),
            issued: 0,
            step: 0,
            touched: Vec::new(),
            tally: Tally::default(),
        }
    }

    fn disturb(&mut self) {
        if self.rng.u32(..400) == 0 {
            let terms = Terms::random(&mut self.rng, self.ledger.entries.len(), self.is_rich);
            self.scheduler.set_policy(terms.policy(), &self.clock);
            self.ledger.set_terms(terms, self.clock.now());
            self.tally.policy_changes += 1;
        } else if self.rng.u32(..100) < self.pressure {
            self.arrive();
        } else if self.rng.u32(..8) == 0 {
            let from = self.rng.u64(..=self.issued);
            if let Some((&request, _)) = self.waiters.range(from..).next() {
                self.withdraw(request);
                self.tally.cancelled += 1;
            }
        } else {
            self.next_event();
        }
    }

    fn arrive(&mut self) {
        let tenants = self.ledger.entries.len();
        let among = one_of(&mut self.rng, &[tenants.min(3), tenants, tenants, tenants]);
        let tenant = self.rng.usize(..among);
        self.touched.push(tenant);
        let (now, terms) = (self.clock.now(), &self.ledger.terms);
        let (priority, cost) = match self.is_rich {
            true => (
                one_of(&mut self.rng, &PRIORITIES),
                one_of(&mut self.rng, &[0, 1, 1, 7, 100]),
            ),
            false => (Priority::Normal, 1),
        };
        let request = Request {
            who: (tenant, priority),
            cost,
            since: now,
            arrived: now,
            has_paid: terms.rate(0).or(terms.rate(1)).is_some(),
        };
        let (verdict, work) = (
            self.ledger.verdict(request.who, cost, now),
            Work::new().priority(priority).cost(cost),
        );
        self.issued += 1;
        let number = self.issued;

        let arrival = if self.rng.u32(..8) == 0 {
            let answer = self.scheduler.try_arrive_with(&tenant, work, &self.clock);
            assert_eq!(
                answer.is_ok(),
                verdict == Verdict::Admit,
                "trying differs from waiting"
            );
            let Ok(grant) = answer else { return };
            Ok(Arrival::Admitted(grant))
        } else {
            self.scheduler
                .arrive_with(&tenant, work, &self.clock, || number)
        };
        if arrival.is_ok() {
            self.ledger.charge(tenant, (0, cost), now, now);
        }
        // The floor lets a priority keep a waiter, or find a place for one.
        let floor_applies = PRIORITIES.into_iter().any(|it| self.ledger.may_be_due(it));
        match (arrival, verdict) {
            (Ok(Arrival::Admitted(grant)), Verdict::Admit) => {
                self.ledger.note_grant(priority);
                self.ledger.edit(request.who, |entry| entry.held += 1);
                self.tally.admitted += 1;
                self.work(request, grant);
            }
            (Ok(Arrival::Queued(ticket)), Verdict::Queue) => self.wait(number, request, ticket),
            (
                Ok(Arrival::Queued(ticket)),
                Verdict::Full {
                    limit, displaces, ..
                },
            ) if displaces.is_some() || floor_applies => {
                self.wait(number, request, ticket);
                let displaced = self.expect_displacement(limit);
                assert!(
                    floor_applies || Some(displaced) == displaces,
                    "the wrong queue gave way"
                );
                self.tally.outranked += u64::from(displaced.0 != priority);
            }
            (
                Err(refusal),
                Verdict::Full {
                    displaces,
                    refusal: expected,
                    ..
                },
            ) if displaces.is_none() || floor_applies => {
                assert_eq!(refusal, expected);
                self.tally.refused += 1;
            }
            (Err(refusal), Verdict::Refuse(expected)) => {
                assert_eq!(refusal, expected);
                self.tally.over_quota += u64::from(refusal != Refusal::Closed);
            }
            (arrival, verdict) => panic!("tenant {tenant} got {arrival:?}, not {verdict:?}"),
        }
    }

    fn wait(&mut self, number: u64, request: Request, ticket: Ticket) {
        self.ledger
            .edit(request.who, |entry| entry.queue.push_back(number));
        let assigned = false;
        self.waiters.insert(
            number,
            Waiter {
                request,
                ticket,
                assigned,
            },
        );
        if self.rng.u32(..4) == 0 {
            let limit = Duration::from_millis(self.rng.u64(..500));
            self.plan(limit, Event::TimeOut(number));
        }
    }

    /// Gives the priority and the length of the queue that gave way.
    fn expect_displacement(&mut self, limit: usize) -> (Priority, usize) {
        let (ticket, &mut number) = self
            .scheduler
            .next_answered()
            .expect("nobody was displaced");
        let (answer, _) = self.scheduler.claim(ticket).expect("it was answered");
        assert_eq!(answer.err(), Some(Refusal::Displaced { limit }));
        let (who, mut length) = (self.leave(number).request.who, 0);
        self.ledger.edit(who, |entry| {
            length = entry.queue.len();
            assert_eq!(
                entry.queue.pop_back(),
                Some(number),
                "an older waiter gave way"
            );
        });
        self.tally.displaced += 1;
        (who.1, length)
    }

    /// A waiter goes without having started, which costs it nothing.
    fn leave(&mut self, number: u64) -> Waiter {
        let waiter = self.waiters.remove(&number).expect("it was waiting");
        let Request {
            who,
            cost,
            arrived,
            has_paid,
            ..
        } = waiter.request;
        if has_paid {
            self.ledger
                .charge(who.0, (cost, 0), arrived, self.clock.now());
        }
        self.touched.push(who.0);
        waiter
    }

    fn withdraw(&mut self, number: u64) {
        let Waiter {
            request,
            ticket,
            assigned,
        } = self.leave(number);
        assert_eq!(self.scheduler.cancel(ticket, &self.clock), Some(number));
        assert_eq!(
            self.scheduler.cancel(ticket, &self.clock),
            None,
            "a ticket worked twice"
        );
        self.ledger.edit(request.who, |entry| {
            match entry.queue.binary_search(&number) {
                Ok(index) => drop(entry.queue.remove(index)),
                Err(_) => entry.held -= 1,
            }
        });
        self.tally.passed_on += u64::from(assigned);
    }

    fn next_event(&mut self) -> bool {
        let Some(((at, _), event)) = self.agenda.pop_first() else {
            return false;
        };
        self.clock.advance_to(at);
        match event {
            Event::Finish(
                Request {
                    who,
                    cost,
                    since,
                    has_paid,
                    ..
                },
                mut grant,
            ) => {
                if has_paid && self.rng.bool() {
                    let actual = one_of(&mut self.rng, &[0, 3, 1_000]);
                    self.scheduler.set_cost(&mut grant, actual, &self.clock);
                    self.ledger
                        .charge(who.0, (cost, actual), since, self.clock.now());
                    self.tally.corrected += 1;
                }
                self.scheduler.release(grant, &self.clock);
                self.ledger.edit(who, |entry| entry.held -= 1);
                self.touched.push(who.0);
            }
            Event::Claim(request) => {
                if let Some(Waiter {
                    request, ticket, ..
                }) = self.waiters.remove(&request)
                {
                    let (answer, _) = self.scheduler.claim(ticket).expect("it was answered");
                    self.work(request, answer.expect("it was granted"));
                    self.tally.served += 1;
                }
            }
            Event::TimeOut(request) if self.waiters.contains_key(&request) => {
                self.withdraw(request);
                self.tally.timed_out += 1;
            }
            Event::TimeOut(_) => {}
        }
        true
    }

    fn work(&mut self, request: Request, grant: Grant) {
        let longest = match self.rng.u32(..500) {
            0 => 100_000_000_000,
            _ => [20_000, 1_000_000, 0, 50][request.who.0 % 4],
        };
        let job = Duration::from_micros(self.rng.u64(..=longest));
        self.plan(job, Event::Finish(request, grant));
    }

    fn plan(&mut self, delay: Duration, event: Event) {
        self.issued += 1;
        self.agenda
            .insert((self.clock.now() + delay, self.issued), event);
    }

    /// A waiter whose turn comes while its tenant is over its burst must be refused.
    fn refuses_for_overdraft(&mut self, ticket: Ticket, number: u64) -> bool {
        let Request { who, has_paid, .. } = self.waiters[&number].request;
        let rate = self.ledger.terms.rate(who.0).filter(|_| has_paid);
        let bucket = self.ledger.buckets[who.0];
        let Some(refusal) = rate.and_then(|rate| bucket.refusal(rate, 0, self.clock.now())) else {
            return false;
        };
        let (answer, _) = self.scheduler.claim(ticket).expect("it was answered");
        assert_eq!(answer.err(), Some(refusal));
        self.leave(number);
        self.ledger.edit(who, |entry| {
            assert_eq!(entry.queue.pop_front(), Some(number));
        });
        self.tally.over_quota += 1;
        true
    }

    /// Books the step's grants in the order they were made, and checks every bound.
    fn check(&mut self) {
        while let Some((ticket, &mut request)) = self.scheduler.next_answered() {
            if self.refuses_for_overdraft(ticket, request) {
                continue;
            }
            let waiter = self
                .waiters
                .get_mut(&request)
                .expect("a stranger was answered");
            assert!(
                !std::mem::replace(&mut waiter.assigned, true),
                "answered twice"
            );
            waiter.request.since = self.clock.now();
            let who @ (tenant, priority) = waiter.request.who;
            assert!(
                self.ledger.may_start((tenant, priority)),
                "tenant {tenant} was served past a limit"
            );
            self.ledger.note_grant(priority);
            self.ledger.edit(who, |entry| {
                assert_eq!(
                    entry.queue.pop_front(),
                    Some(request),
                    "served out of order"
                );
                entry.held += 1;
            });
            self.touched.push(tenant);
            let delay = one_of(&mut self.rng, &[0, 0, 0, 5]);
            self.plan(Duration::from_millis(delay), Event::Claim(request));
        }
        let ledger = &self.ledger;
        assert_eq!(
            ledger.neglected(),
            None,
            "a permit idles while this tenant could use it"
        );
        let load = self.scheduler.load();
        assert_eq!(
            (load.in_flight, load.queued),
            (ledger.in_flight, ledger.queued)
        );
        // Each priority has its own debtors, and each tenant may owe something of a quota.
        let idle = if self.is_rich {
            3 * MAX_DEBTORS + ledger.entries.len()
        } else {
            MAX_DEBTORS
        };
        let remembered = ledger.active..=ledger.active + idle;
        assert!(
            remembered.contains(&self.scheduler.tenant_count()),
            "idle tenants pile up"
        );

        // The totals above would show a change to an untouched tenant, unless two cancelled out.
        if self.step.is_multiple_of(1024) {
            self.touched.extend(0..ledger.entries.len());
        }
        for tenant in self.touched.drain(..) {
            let load = self.scheduler.load_of(&tenant);
            assert_eq!((load.in_flight, load.queued), ledger.load_of(tenant));
            let left = self.scheduler.quota_of(&tenant, &self.clock);
            let remaining = |rate| ledger.buckets[tenant].remaining(rate, self.clock.now());
            assert_eq!(
                left.map(|left| left.remaining),
                ledger.terms.rate(tenant).map(remaining)
            );
            assert!(
                self.scheduler.debt_of(&tenant) <= ledger.terms.max_debt,
                "debt is unbounded"
            );
        }
        self.tally.most_tenants = self.tally.most_tenants.max(ledger.active);
        self.step += 1;
    }

    fn wind_down(&mut self) {
        if self.rng.u32(..4) == 0 {
            self.close();
        }
        while self.next_event() {
            self.check();
        }
        assert_eq!(
            (self.waiters.len(), self.ledger.active),
            (0, 0),
            "a waiter was lost"
        );
        // A change in what is charged forgives all debts, which leaves nothing to remember.
        let by_count = Policy::builder(1).build().expect("it is in range");
        self.scheduler.set_policy(by_count, &self.clock);
        assert_eq!(
            self.scheduler.tenant_count(),
            0,
            "an idle tenant left something behind"
        );
    }

    fn close(&mut self) {
        self.scheduler.close();
        self.ledger.closed = true;
        while let Some((ticket, &mut request)) = self.scheduler.next_answered() {
            let (answer, _) = self.scheduler.claim(ticket).expect("it was answered");
            assert_eq!(answer.err(), Some(Refusal::Closed));
            let who = self.leave(request).request.who;
            self.ledger.edit(who, |entry| {
                assert_eq!(entry.queue.pop_back(), Some(request));
            });
        }
        assert_eq!(self.ledger.queued, 0, "a waiter outlived the close");
        self.arrive();
        self.check();
    }
}
