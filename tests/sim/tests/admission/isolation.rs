//! What a loud tenant can and cannot do to a quiet one.

use std::time::Duration;

use tidegate::admission::{Arrival, Grant, Overflow, Policy, Scheduler};
use tidegate::storage::Growable;
use tidegate::time::Instant;
use tidegate_sim::admission::{Clients, Workload};

use crate::{by_time, ms, secs};

fn recommended() -> Policy<usize> {
    by_time(16).reserve(1).build().unwrap()
}

fn quiet() -> Clients {
    Clients::new(1, ms(20)).pausing(ms(50)).starting_at(ms(500))
}

#[test]
fn a_quiet_tenant_starts_at_once_behind_long_or_stuck_jobs() {
    for loud in [
        Clients::new(100, secs(1)),
        Clients::new(17, secs(1)),
        Clients::new(16, secs(86_400)),
    ] {
        let exact = Workload::new(recommended(), [loud, quiet()]);
        for workload in [exact.clone(), exact.jittered(1)] {
            let measured = workload.measure(Duration::ZERO, secs(20));
            assert!(measured.grants(1) > 250);
            assert_eq!(measured.wait(1, 100), Duration::ZERO);
        }
    }
}

#[test]
fn a_loud_tenant_alone_uses_all_but_the_reserve() {
    for reserve in [0, 1, 4] {
        let policy = by_time(16).reserve(reserve).build().unwrap();
        let workload = Workload::new(policy, [Clients::new(100, ms(20))]).jittered(1);
        let busy = workload.measure(Duration::ZERO, secs(5)).busy();
        assert!((busy - (16 - reserve) as f64).abs() < 0.001, "{busy}");
    }
}

#[test]
fn without_a_reserve_a_quiet_tenant_waits_for_one_job_and_not_for_the_queue() {
    let tenants = [Clients::new(500, ms(20)), quiet()];
    for policy in [Policy::builder(16), by_time(16)] {
        let fair = Workload::new(policy.build().unwrap(), tenants.clone());
        assert!(fair.measure(secs(1), secs(10)).wait(1, 100) <= ms(20));
        let fifo = fair.first_come_first_served().measure(secs(1), secs(10));
        assert!(fifo.wait(1, 50) > ms(590));
    }
}

#[test]
fn a_ninth_tenant_is_served_while_eight_keep_the_queue_full() {
    let mut tenants = vec![Clients::new(40, ms(20)).pausing(ms(5)); 8];
    tenants.push(quiet());
    let measure = |overflow| {
        let policy = by_time(16).reserve(1).queue_total(128).overflow(overflow);
        let workload = Workload::new(policy.build().unwrap(), tenants.clone());
        workload.jittered(1).measure(secs(1), secs(4))
    };
    let measured = measure(Overflow::Displace);
    assert!(measured.refused(0) > 100 && measured.grants(8) > 25);
    assert_eq!(measured.refused(8), 0);
    assert!(measure(Overflow::Refuse).refused(8) > 0);
}

#[test]
fn a_long_quiet_tenant_cannot_bank_a_burst() {
    // For a minute the second tenant uses less than its share, and then it floods.
    let mut pool = Pool::new(by_time(2).weight(1, 3).build().unwrap());
    let _stays_active = pool.scheduler.try_arrive(&1, &pool.now).unwrap();
    let mut running = pool.scheduler.try_arrive(&0, &pool.now).unwrap();
    pool.enqueue(0, 1);
    for _ in 0..6000 {
        pool.enqueue(0, 1);
        running = pool.finish(running, ms(10)).1;
    }
    pool.enqueue(0, 200);
    pool.enqueue(1, 200);
    // Three quarters of two permits is the one it holds and half of the other.
    let served = pool.serve(running, 100, ms(10));
    assert!(
        (45..=55).contains(&served.iter().filter(|&&tenant| tenant == 1).count()),
        "{served:?}"
    );
}

#[test]
fn a_tenant_held_at_its_ceiling_cannot_bank_a_burst() {
    let policy = |ceiling| {
        by_time(2)
            .per_tenant_limit(ceiling)
            .weight(1, 3)
            .build()
            .unwrap()
    };
    let mut pool = Pool::new(policy(1));
    let _stuck = pool.scheduler.try_arrive(&1, &pool.now).unwrap();
    let mut running = pool.scheduler.try_arrive(&0, &pool.now).unwrap();
    pool.enqueue(1, 200);
    pool.enqueue(0, 200);
    for _ in 0..6000 {
        pool.enqueue(0, 1);
        running = pool.finish(running, ms(10)).1;
    }
    pool.scheduler.set_policy(policy(2), &pool.now);
    let served = pool.serve(running, 100, ms(10));
    assert!(
        (45..=55).contains(&served.iter().filter(|&&tenant| tenant == 1).count()),
        "{served:?}"
    );
}

#[test]
fn debt_survives_an_instant_of_idleness() {
    // With one client, the first tenant neither holds nor waits between its requests.
    for pause in [Duration::ZERO, ms(1)] {
        let tenants = [
            Clients::new(1, secs(1)).pausing(pause),
            Clients::new(10, ms(10)),
        ];
        let share = Workload::new(by_time(1).build().unwrap(), tenants)
            .measure(Duration::ZERO, secs(20))
            .share(0);
        assert!((45.0..=55.0).contains(&share), "{share}");
    }
}

#[test]
fn debt_is_capped() {
    let mut pool = Pool::new(by_time(1).max_debt(secs(1)).build().unwrap());
    let hog = pool.scheduler.try_arrive(&0, &pool.now).unwrap();
    pool.enqueue(1, 300);
    let (_, running) = pool.finish(hog, secs(3600));
    assert_eq!(pool.scheduler.debt_of(&0), secs(1));
    pool.enqueue(0, 1);
    let served = pool.serve(running, 200, ms(10));
    let repaid_after = served.iter().position(|&tenant| tenant == 0).unwrap();
    assert!((90..=120).contains(&repaid_after), "{repaid_after}");
}

#[test]
fn capacity_that_nobody_wanted_is_free() {
    let mut pool = Pool::new(by_time(1).build().unwrap());
    let alone = pool.scheduler.try_arrive(&0, &pool.now).unwrap();
    pool.scheduler.release(alone, &(pool.now + secs(30)));
    assert_eq!(pool.scheduler.tenant_count(), 0);
}

#[test]
fn idle_debtors_are_bounded_and_the_oldest_is_forgiven_first() {
    let mut pool = Pool::new(by_time(1).build().unwrap());
    let mut running = pool.scheduler.try_arrive(&0, &pool.now).unwrap();
    for tenant in 1..=10_000 {
        pool.enqueue(tenant, 1);
        running = pool.finish(running, ms(10)).1;
    }
    assert_eq!(pool.scheduler.tenant_count(), 4096 + 1);
    assert_eq!(pool.scheduler.debt_of(&(9_999 - 4096)), Duration::ZERO);
    assert!(pool.scheduler.debt_of(&(10_000 - 4096)) > Duration::ZERO);

    // A debtor that comes back and leaves again is still one debtor.
    let Ok(Arrival::Queued(ticket)) = pool.scheduler.arrive(&9_999, &pool.now, || 9_999) else {
        panic!("it did not queue");
    };
    pool.scheduler.cancel(ticket, &pool.now);
    assert_eq!(pool.scheduler.tenant_count(), 4096 + 1);
}

#[test]
fn turns_end_on_a_clock_too_coarse_to_see_a_job() {
    let mut pool = Pool::new(by_time(1).build().unwrap());
    let running = pool.scheduler.try_arrive(&0, &pool.now).unwrap();
    pool.enqueue(0, 1000);
    pool.enqueue(1, 1000);
    let served = pool.serve(running, 1200, Duration::ZERO);
    assert!((540..=660).contains(&served.iter().filter(|&&tenant| tenant == 1).count()));
}

/// A scheduler driven by hand, with one job running at a time.
struct Pool {
    scheduler: Scheduler<Policy<usize>, Growable, Growable, usize>,
    now: Instant,
}

impl Pool {
    fn new(policy: Policy<usize>) -> Self {
        Self {
            scheduler: Scheduler::new(policy),
            now: Instant::ZERO,
        }
    }

    fn enqueue(&mut self, tenant: usize, requests: usize) {
        for _ in 0..requests {
            let arrival = self.scheduler.arrive(&tenant, &self.now, || tenant);
            assert!(matches!(arrival, Ok(Arrival::Queued(_))));
        }
    }

    /// Ends `running` after `job`, and gives whoever is next.
    fn finish(&mut self, running: Grant, job: Duration) -> (usize, Grant) {
        self.now += job;
        self.scheduler.release(running, &self.now);
        let (ticket, _) = self.scheduler.next_answered().unwrap();
        let (grant, tenant) = self.scheduler.claim(ticket).unwrap();
        (tenant, grant.unwrap())
    }

    /// The tenants of the next `grants` jobs.
    fn serve(&mut self, mut running: Grant, grants: usize, job: Duration) -> Vec<usize> {
        let mut served = Vec::new();
        for _ in 0..grants {
            let (tenant, grant) = self.finish(running, job);
            served.push(tenant);
            running = grant;
        }
        served
    }
}

#[test]
fn deposits_from_long_jobs_do_not_keep_a_newcomer_out() {
    const NEWCOMER: usize = 9;
    for hogs in [1, 2] {
        let mut pool = Pool::new(by_time(16).build().unwrap());
        let start = |n| {
            (
                n % hogs,
                pool.scheduler.try_arrive(&(n % hogs), &pool.now).unwrap(),
            )
        };
        let mut running: std::collections::VecDeque<_> = (0..16).map(start).collect();
        (0..hogs).for_each(|hog| pool.enqueue(hog, 100));
        let mut next = |pool: &mut Pool, after| {
            let (tenant, grant) = running.pop_front().unwrap();
            pool.enqueue(tenant, 1);
            running.push_back(pool.finish(grant, after));
            running[15].0
        };
        // Jobs of a minute end together, and from then on each takes 96 ms.
        next(&mut pool, secs(60));
        for job in 1..200 {
            next(&mut pool, if job < 16 { ms(0) } else { ms(6) });
        }
        pool.enqueue(NEWCOMER, 1);
        let ahead = (0..)
            .take_while(|_| next(&mut pool, ms(6)) != NEWCOMER)
            .count();
        assert!(ahead <= 100, "{ahead} grants to {hogs} came first");
    }
}
