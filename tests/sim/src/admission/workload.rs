//! Closed-loop clients against the real scheduler, in simulated time.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tidegate::admission::{Arrival, Grant, Policy, Scheduler, Work};
use tidegate::storage::Growable;
use tidegate::time::Instant;

/// One tenant's clients. Each sends a request, waits for its end, pauses, and sends the next.
#[derive(Clone, Debug)]
pub struct Clients {
    count: usize,
    jobs: Vec<Duration>,
    pause: Duration,
    start: Duration,
    work: Work,
    actual_cost: Option<u32>,
    /// Whose they are, if not a tenant of their own.
    tenant: Option<usize>,
}

impl Clients {
    /// `count` clients whose jobs take `job`, and who never pause.
    pub fn new(count: usize, job: Duration) -> Self {
        Self::mixed(count, &[job])
    }

    /// Clients who draw each job's length from `jobs`.
    pub fn mixed(count: usize, jobs: &[Duration]) -> Self {
        Self {
            count,
            jobs: jobs.to_vec(),
            pause: Duration::ZERO,
            start: Duration::ZERO,
            work: Work::new(),
            actual_cost: None,
            tenant: None,
        }
    }

    /// Pauses between requests, and after a refusal.
    #[must_use]
    pub fn pausing(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Sends nothing before `start`.
    #[must_use]
    pub fn starting_at(self, start: Duration) -> Self {
        Self { start, ..self }
    }

    /// Gives each request a cost or a priority.
    #[must_use]
    pub fn asking(self, work: Work) -> Self {
        Self { work, ..self }
    }

    /// Corrects each request's cost to this when it ends.
    #[must_use]
    pub fn really_costing(self, cost: u32) -> Self {
        let actual_cost = Some(cost);
        Self {
            actual_cost,
            ..self
        }
    }

    /// Sends under the name of another tenant, and is still measured apart.
    #[must_use]
    pub fn as_tenant(self, tenant: usize) -> Self {
        let tenant = Some(tenant);
        Self { tenant, ..self }
    }

    /// Whether enough requests are queued to take `permits` back, even if all end at once.
    pub fn can_refill(&self, permits: usize) -> bool {
        self.pause.is_zero() || self.count >= 2 * permits
    }
}

/// Tenants, numbered from 0, who share one pool.
#[derive(Clone, Debug)]
pub struct Workload {
    policy: Policy<usize>,
    tenants: Vec<Clients>,
    one_queue: bool,
    seed: Option<u64>,
}

/// What each tenant got within the measured window.
#[derive(Clone, Debug)]
pub struct Measured {
    window: Duration,
    held: Vec<Duration>,
    waits: Vec<Vec<Duration>>,
    refused: Vec<usize>,
    overtaken: Vec<usize>,
}

impl Workload {
    /// Jobs take exactly their stated time, so that many end at the same instant.
    pub fn new(policy: Policy<usize>, tenants: impl IntoIterator<Item = Clients>) -> Self {
        Self {
            policy,
            tenants: tenants.into_iter().collect(),
            one_queue: false,
            seed: None,
        }
    }

    /// Varies every job and pause by up to a fifth either way.
    #[must_use]
    pub fn jittered(self, seed: u64) -> Self {
        Self {
            seed: Some(seed),
            ..self
        }
    }

    /// Puts all tenants in one queue, as a plain semaphore does.
    #[must_use]
    pub fn first_come_first_served(self) -> Self {
        Self {
            one_queue: true,
            ..self
        }
    }

    /// Runs until `to`, and measures from `from`.
    pub fn measure(&self, from: Duration, to: Duration) -> Measured {
        let tenants = self.tenants.len();
        let mut run = Run {
            workload: self,
            scheduler: Scheduler::new(self.policy.clone()),
            rng: Rng::with_seed(self.seed.unwrap_or(0)),
            agenda: BTreeMap::new(),
            planned: 0,
            grants: Vec::new(),
            now: Instant::ZERO,
            from: Instant::ZERO + from,
            to: Instant::ZERO + to,
            measured: Measured {
                window: to - from,
                held: vec![Duration::ZERO; tenants],
                waits: vec![Vec::new(); tenants],
                refused: vec![0; tenants],
                overtaken: vec![0; tenants],
            },
        };
        for (tenant, clients) in self.tenants.iter().enumerate() {
            for _ in 0..clients.count {
                run.plan(clients.start, Event::Send(tenant));
            }
        }
        while run.step() {}
        run.measured
            .waits
            .iter_mut()
            .for_each(|waits| waits.sort_unstable());
        run.measured
    }
}

impl Measured {
    /// The tenant's percentage of all the permit-time used.
    pub fn share(&self, tenant: usize) -> f64 {
        100.0 * self.held[tenant].div_duration_f64(self.held.iter().sum())
    }

    /// How many permits were held, on average.
    pub fn busy(&self) -> f64 {
        self.held
            .iter()
            .sum::<Duration>()
            .div_duration_f64(self.window)
    }

    /// How many permits the tenant was granted.
    pub fn grants(&self, tenant: usize) -> usize {
        self.waits[tenant].len()
    }

    /// How many of the tenant's requests were refused or displaced.
    pub fn refused(&self, tenant: usize) -> usize {
        self.refused[tenant]
    }

    /// The most permits that went to others while one of the tenant's requests waited.
    pub fn overtaken(&self, tenant: usize) -> usize {
        self.overtaken[tenant]
    }

    /// The wait that `percent` of the tenant's grants did not exceed, or `Duration::MAX` if it had
    /// none.
    pub fn wait(&self, tenant: usize, percent: usize) -> Duration {
        let waits = &self.waits[tenant];
        let rank = (waits.len() * percent).div_ceil(100).saturating_sub(1);
        waits.get(rank).copied().unwrap_or(Duration::MAX)
    }
}

enum Event {
    Send(usize),
    Finish(usize, Grant),
}

struct Run<'a> {
    workload: &'a Workload,
    /// A waiter carries its tenant and when it arrived.
    scheduler: Scheduler<Policy<usize>, Growable, Growable, (usize, Instant)>,
    rng: Rng,
    agenda: BTreeMap<(Instant, u64), Event>,
    planned: u64,
    /// When each permit was granted.
    grants: Vec<Instant>,
    now: Instant,
    from: Instant,
    to: Instant,
    measured: Measured,
}

impl Run<'_> {
    fn step(&mut self) -> bool {
        let Some(((now, _), event)) = self.agenda.pop_first().filter(|((at, _), _)| *at < self.to)
        else {
            return false;
        };
        self.now = now;
        match event {
            Event::Send(tenant) => {
                let clients = &self.workload.tenants[tenant];
                let key = if self.workload.one_queue {
                    0
                } else {
                    clients.tenant.unwrap_or(tenant)
                };
                match self
                    .scheduler
                    .arrive_with(&key, clients.work, &now, || (tenant, now))
                {
                    Ok(Arrival::Admitted(grant)) => self.start(tenant, now, grant),
                    Ok(Arrival::Queued(_)) => {}
                    Err(_) => self.turn_away(tenant),
                }
            }
            Event::Finish(tenant, mut grant) => {
                if let Some(cost) = self.workload.tenants[tenant].actual_cost {
                    self.scheduler.set_cost(&mut grant, cost, &now);
                }
                self.scheduler.release(grant, &now);
                let pause = self.vary(self.workload.tenants[tenant].pause);
                if pause.is_zero() {
                    // Ahead of other jobs that end at this instant.
                    self.agenda.insert((now, 0), Event::Send(tenant));
                } else {
                    self.plan(pause, Event::Send(tenant));
                }
            }
        }
        while let Some((ticket, _)) = self.scheduler.next_answered() {
            match self.scheduler.claim(ticket).expect("it was answered") {
                (Ok(grant), (tenant, since)) => self.start(tenant, since, grant),
                (Err(_), (tenant, _)) => self.turn_away(tenant),
            }
        }
        true
    }

    fn start(&mut self, tenant: usize, since: Instant, grant: Grant) {
        let jobs = &self.workload.tenants[tenant].jobs;
        let job = jobs[self.rng.usize(..jobs.len())];
        let job = self.vary(job);
        self.measured.held[tenant] += self.to.min(self.now + job) - self.from.max(self.now);
        if self.now >= self.from {
            self.measured.waits[tenant].push(self.now - since);
            let meanwhile = self.grants.len() - self.grants.partition_point(|&at| at <= since);
            self.measured.overtaken[tenant] = self.measured.overtaken[tenant].max(meanwhile);
        }
        self.grants.push(self.now);
        self.plan(job, Event::Finish(tenant, grant));
    }

    fn turn_away(&mut self, tenant: usize) {
        self.measured.refused[tenant] += usize::from(self.now >= self.from);
        let pause = self.workload.tenants[tenant].pause;
        let pause = self.vary(pause.max(Duration::from_millis(1)));
        self.plan(pause, Event::Send(tenant));
    }

    fn vary(&mut self, time: Duration) -> Duration {
        match self.workload.seed {
            Some(_) => time.mul_f64(0.8 + 0.4 * self.rng.f64()),
            None => time,
        }
    }

    fn plan(&mut self, delay: Duration, event: Event) {
        self.planned += 1;
        self.agenda.insert((self.now + delay, self.planned), event);
    }
}
