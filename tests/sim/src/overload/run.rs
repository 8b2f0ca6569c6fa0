//! Runs one case, an event at a time. Times are in mean jobs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use fastrand::Rng;
use tidegate::admission::{Ending, Ticket};
use tidegate::scope::RetryBudget;
use tidegate::time::Instant;

use super::backend::Server;
use super::case::{Case, DEADLINE, Story, WARM_UP};
use super::limiter::{Answer, Gate, Limiter, Permit};

/// What a run showed, for the requests first sent in its window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measured {
    /// Answers within the deadline, as a part of what the backend could give.
    pub goodput: f64,
    /// The admitted requests' median, from arrival to end, against that on an idle backend.
    pub latency: f64,
    /// The part of its requests that were answered in time, for the top priority.
    pub top_success: f64,
    /// The same for the tenant that is within its share.
    pub quiet_success: f64,
    /// The most that one loud tenant was served, over the least.
    pub loud_imbalance: f64,
    /// The part of all requests that never got a permit.
    pub refused: f64,
    /// The same for those sent before the window.
    pub refused_at_first: f64,
    /// Retries, as a part of first attempts.
    pub retries: f64,
    /// The mean limit over the warm-up's second half, and the window's first and last quarters.
    pub limits: [f64; 3],
}

struct Request {
    tenant: usize,
    sent: f64,
    attempts: u8,
    arrived: f64,
    stage: Stage,
}

enum Stage {
    BetweenAttempts,
    Queued(Ticket),
    Running(Permit),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Deadline,
    Expiry,
    Retry,
    Failure,
}

#[derive(Default)]
struct Counts {
    sent: [u64; 5],
    answered: [u64; 5],
    /// By whether they were sent in the window.
    all: [u64; 2],
    refused: [u64; 2],
    retries: u64,
    latencies: Vec<f32>,
    limits: [(f64, f64); 3],
}

struct Run {
    case: Case,
    gate: Gate,
    server: Server,
    budget: RetryBudget,
    /// Arrivals have their own, so that every limiter meets the same ones.
    arrivals: Rng,
    rng: Rng,
    requests: HashMap<u64, Request>,
    alarms: BinaryHeap<Reverse<(u64, Alarm, u64)>>,
    now: f64,
    counts: Counts,
}

impl Case {
    /// The same case and limiter always give the same figures.
    pub fn run(&self, limiter: Limiter) -> Measured {
        let mut run = Run {
            case: *self,
            gate: Gate::new(limiter),
            server: Server::new(self.backend, self.capacity),
            budget: RetryBudget::default(),
            arrivals: Rng::with_seed(self.seed),
            rng: Rng::with_seed(!self.seed),
            requests: HashMap::new(),
            alarms: BinaryHeap::new(),
            now: 0.0,
            counts: Counts::default(),
        };
        run.play();
        run.measured()
    }
}

impl Run {
    fn play(&mut self) {
        let end = self.case.measured_from() + self.case.window;
        let (mut next_arrival, mut issued, mut has_changed) = (0.0, 0, false);
        while self.now < end + DEADLINE * self.case.scale(end) {
            let alarm = (self.alarms.peek()).map_or(f64::INFINITY, |it| f64::from_bits(it.0.0));
            let job_ends = self.server.next_end();
            self.now = alarm.min(job_ends).min(next_arrival).max(self.now);
            self.server.advance_to(self.now);
            if job_ends <= self.now {
                if let Some(request) = self.server.finish_one() {
                    self.end(request, Ending::Completed);
                }
            } else if alarm <= self.now {
                self.ring();
            } else {
                issued += 1;
                next_arrival += self.send(issued);
            }
            while let Some((request, permit)) = self.gate.next_answered() {
                self.follow(request, permit.map_or(Answer::Refused, Answer::Admitted));
            }
            if self.now >= WARM_UP && !std::mem::replace(&mut has_changed, true) {
                self.server.set_capacity(self.case.last_capacity());
            }
        }
    }

    /// Sends a new request, and gives the time until the next.
    fn send(&mut self, id: u64) -> f64 {
        let rates = self.case.rates(self.now);
        let all: f64 = rates.iter().sum();
        let mut draw = self.arrivals.f64() * all;
        let is_drawn = |rate: &f64| {
            draw -= rate;
            draw < 0.0
        };
        let tenant = rates.iter().position(is_drawn).unwrap_or(4);
        if let Some(part) = self.part_of_run(self.now) {
            self.counts.all[part] += 1;
            self.counts.sent[tenant] += part as u64;
        }
        self.note_limit();
        self.budget.deposit();
        let request = Request {
            tenant,
            sent: self.now,
            attempts: 0,
            arrived: self.now,
            stage: Stage::BetweenAttempts,
        };
        self.requests.insert(id, request);
        self.attempt(id);
        -(1.0 - self.arrivals.f64()).ln() / all
    }

    fn attempt(&mut self, id: u64) {
        let (now, clock) = (self.now, self.instant());
        let request = self.requests.get_mut(&id).expect("it has not ended");
        (request.attempts, request.arrived) = (request.attempts + 1, now);
        let left =
            request.sent + DEADLINE * self.case.scale_for(request.tenant, request.sent) - now;
        let left = self.case.mean_job.mul_f64(left.max(0.0));
        let answer = self.gate.arrive(id, request.tenant, left, clock);
        self.follow(id, answer);
    }

    fn follow(&mut self, id: u64, answer: Answer) {
        let request = self.requests.get_mut(&id).expect("it has not ended");
        match answer {
            Answer::Admitted(permit) => {
                request.stage = Stage::Running(permit);
                let deadline =
                    request.sent + DEADLINE * self.case.scale_for(request.tenant, request.sent);
                self.set_alarm(deadline, Alarm::Deadline, id);
                self.call(id);
            }
            Answer::Queued(ticket) => {
                request.stage = Stage::Queued(ticket);
                self.watch(id, ticket, None);
            }
            Answer::Refused => {
                request.stage = Stage::BetweenAttempts;
                let (sent, may_retry) = (request.sent, request.attempts < 3);
                let part = self.part_of_run(sent);
                if self.case.story == Story::Retries
                    && may_retry
                    && self.budget.try_withdraw(self.instant())
                {
                    self.counts.retries += u64::from(part == Some(1));
                    let pause = 1.0 + self.rng.f64();
                    return self.set_alarm(self.now + pause, Alarm::Retry, id);
                }
                self.requests.remove(&id);
                part.inspect(|&part| self.counts.refused[part] += 1);
            }
        }
    }

    fn call(&mut self, id: u64) {
        let (has_changed, tenant) = (self.now >= WARM_UP, self.requests[&id].tenant);
        let fails = match self.case.story {
            Story::Hangs if has_changed => return,
            Story::Fails(part) => has_changed && self.rng.f64() < part,
            Story::OneTenantFails => has_changed && tenant == 4,
            _ => false,
        };
        if fails || self.server.would_refuse() {
            return self.set_alarm(self.now + 0.01, Alarm::Failure, id);
        }
        let length = self.case.jobs.draw(&mut self.rng) * self.case.scale_for(tenant, self.now);
        self.server.submit(id, length);
    }

    fn ring(&mut self) {
        let Some(Reverse((_, alarm, id))) = self.alarms.pop() else {
            return;
        };
        match (alarm, self.requests.get(&id).map(|request| &request.stage)) {
            (Alarm::Deadline | Alarm::Failure, Some(Stage::Running(_))) => {
                self.end(id, Ending::Overloaded);
            }
            (Alarm::Expiry, Some(&Stage::Queued(ticket))) => {
                self.watch(id, ticket, Some(self.instant()));
            }
            (Alarm::Retry, _) => self.attempt(id),
            _ => {}
        }
    }

    fn watch(&mut self, id: u64, ticket: Ticket, now: Option<Instant>) {
        if let Some(expiry) = self.gate.look_at(ticket, now) {
            // A little late, so that rounding never makes it early.
            let at = (expiry.as_nanos() + 2) as f64 / self.case.mean_job.as_nanos() as f64;
            self.set_alarm(at, Alarm::Expiry, id);
        }
    }

    fn end(&mut self, id: u64, ending: Ending) {
        let Some(Request {
            tenant,
            sent,
            arrived,
            stage: Stage::Running(permit),
            ..
        }) = self.requests.remove(&id)
        else {
            return;
        };
        self.gate.release(permit, ending, self.instant());
        if self.part_of_run(sent) == Some(1) {
            self.counts.answered[tenant] += u64::from(ending == Ending::Completed);
            self.counts.latencies.push((self.now - arrived) as f32);
        }
    }

    /// Arrivals are at random, so their mean is the mean over time.
    fn note_limit(&mut self) {
        let stretch = match (self.now - self.case.measured_from()) / self.case.window {
            0.0..0.25 => 1,
            0.75..1.0 => 2,
            _ if (WARM_UP / 2.0..WARM_UP).contains(&self.now) => 0,
            _ => return,
        };
        let (sum, count) = &mut self.counts.limits[stretch];
        (*sum, *count) = (*sum + self.gate.limit(), *count + 1.0);
    }

    /// 0 before the window, and 1 in it.
    fn part_of_run(&self, time: f64) -> Option<usize> {
        let from = self.case.measured_from();
        (time < from + self.case.window).then_some(usize::from(time >= from))
    }

    fn set_alarm(&mut self, at: f64, alarm: Alarm, id: u64) {
        self.alarms.push(Reverse((at.to_bits(), alarm, id)));
    }

    fn instant(&self) -> Instant {
        Instant::from_nanos((self.now * self.case.mean_job.as_nanos() as f64) as u64)
    }

    fn measured(mut self) -> Measured {
        let (case, counts) = (self.case, &mut self.counts);
        let scale = case.scale(f64::INFINITY);
        let part = |some: u64, all: u64| some as f64 / all.max(1) as f64;
        let median = match counts.latencies.len() {
            0 => f32::INFINITY,
            count => {
                *counts
                    .latencies
                    .select_nth_unstable_by(count / 2, f32::total_cmp)
                    .1
            }
        };
        let (answered, loud) = (counts.answered.iter().sum::<u64>(), &counts.answered[2..]);
        Measured {
            goodput: answered as f64 * scale / case.window / case.last_capacity() as f64,
            latency: f64::from(median) / scale / case.jobs.quantile(0.5),
            top_success: part(counts.answered[0], counts.sent[0]),
            quiet_success: part(counts.answered[1], counts.sent[1]),
            loud_imbalance: part(
                loud.iter().fold(0, |a, &b| a.max(b)),
                loud.iter().fold(u64::MAX, |a, &b| a.min(b)),
            ),
            refused: part(counts.refused[1], counts.all[1]),
            refused_at_first: part(counts.refused[0], counts.all[0]),
            retries: part(counts.retries, counts.all[1]),
            limits: counts.limits.map(|(sum, count)| sum / count),
        }
    }
}
