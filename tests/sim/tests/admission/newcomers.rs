//! A tenant that holds nothing and is below its share does not wait out a round.

use std::iter::repeat_n;
use std::time::Duration;

use tidegate::admission::{Arrival, Charge, Policy, Priority, Quota, Scheduler, Work};
use tidegate::storage::Growable;
use tidegate::time::Instant;
use tidegate_sim::admission::{Clients, Workload};

use crate::{by_time, ms, secs};

/// Streams that began at different times, so that a permit is freed about every 3.75 s.
fn streams(tenants: u64, each: usize) -> Vec<Clients> {
    let work = Work::new().cost(600);
    let stream = Clients::new(1, secs(60)).asking(work);
    let first = (0..tenants).map(|n| stream.clone().starting_at(ms(3_750 * n.min(16))));
    let later = Clients::new(each - 1, secs(60))
        .asking(work)
        .starting_at(secs(60));
    let later = (1..=tenants as usize).map(|tenant| later.clone().as_tenant(tenant));
    first.chain(later).collect()
}

#[test]
fn a_light_tenant_starts_within_a_few_freed_permits_behind_a_hundred_streams() {
    for (charge, each) in [
        (Charge::Time, 1),
        (Charge::Time, 3),
        (Charge::Cost, 1),
        (Charge::Cost, 3),
    ] {
        let light = Clients::new(1, secs(2)).asking(Work::new().cost(20));
        let light = light.pausing(secs(18)).starting_at(secs(61));
        let policy = by_time(16).charge(charge).build().unwrap();
        let workload = Workload::new(policy, [light].into_iter().chain(streams(100, each)));
        let measured = workload.measure(secs(0), secs(3_600));
        let overtaken = measured.overtaken(0);
        assert!(overtaken <= 4, "{overtaken} by {charge:?}");
        assert!(measured.grants(0) > 100);
    }
}

#[test]
fn holding_nothing_between_jobs_gains_no_more_than_a_share() {
    for job in [ms(10), secs(1), secs(10)] {
        let eager = Clients::new(1, job);
        let others = repeat_n(Clients::new(3, secs(1)), 19);
        let workload = Workload::new(
            by_time(4).build().unwrap(),
            [eager].into_iter().chain(others),
        );
        let share = workload
            .jittered(1)
            .measure(secs(100), secs(2_100))
            .share(0);
        assert!(share <= 5.5, "{share} with jobs of {job:?}");
    }
}

#[test]
fn light_tenants_do_not_hand_the_pool_to_one_with_long_jobs() {
    let light = repeat_n(Clients::new(1, ms(10)), 19);
    let tenants = [Clients::new(100, secs(1))].into_iter().chain(light);
    let share = Workload::new(by_time(4).build().unwrap(), tenants)
        .jittered(1)
        .measure(secs(20), secs(220))
        .share(0);
    assert!((share - 5.0).abs() <= 2.0, "{share}");
}

#[test]
fn a_stream_of_newcomers_starves_no_backlogged_tenant() {
    let mut scheduler = Scheduler::<_, Growable, Growable, usize>::new(by_time(1).build().unwrap());
    let (mut now, mut regulars) = (Instant::ZERO, 0);
    let mut running = scheduler.try_arrive(&0, &now).unwrap();
    for _ in 0..1_000 {
        let _queued = scheduler.arrive(&0, &now, || 0).unwrap();
    }
    for newcomer in 1..=1_000 {
        let _queued = scheduler.arrive(&newcomer, &now, || newcomer).unwrap();
        now += ms(10);
        scheduler.release(running, &now);
        let ticket = scheduler.next_answered().unwrap().0;
        let (grant, tenant) = scheduler.claim(ticket).unwrap();
        (running, regulars) = (grant.unwrap(), regulars + usize::from(tenant == 0));
    }
    assert!(regulars >= 20, "{regulars}");
}

#[test]
fn a_million_one_off_tenants_take_bounded_memory_and_free_nobody_from_a_quota() {
    let policy = Policy::adaptive()
        .charge(Charge::Cost)
        .quota(Quota::new(100, secs(3_600)));
    let mut scheduler = Scheduler::<_, Growable>::new(policy.build().unwrap());
    let (mut now, mut running) = (Instant::ZERO, std::collections::VecDeque::new());
    let spender = scheduler
        .try_arrive_with(&0, Work::new().cost(100), &now)
        .unwrap();
    scheduler.release(spender, &now);
    let (mut most, mut over_quota) = (0, 0);
    for tenant in 1..=1_000_000_usize {
        now += Duration::from_micros(10);
        let priority = [Priority::Low, Priority::Normal, Priority::High][tenant % 3];
        match scheduler.arrive_with(&tenant, Work::new().priority(priority), &now, || ()) {
            Ok(Arrival::Admitted(grant)) => running.push_back(grant),
            Ok(Arrival::Queued(_)) => {}
            Err(refusal) => over_quota += usize::from(refusal.label() == "over_quota"),
        }
        if tenant % 2 == 0
            && let Some(grant) = running.pop_front()
        {
            scheduler.release(grant, &now);
        }
        while let Some((ticket, ())) = scheduler.next_answered() {
            running.extend(scheduler.claim(ticket).unwrap().0);
        }
        let load = scheduler.load();
        most = most.max(scheduler.tenant_count() - load.in_flight - load.queued);
    }
    assert!((262_144..=262_144 + 3 * 4_096).contains(&most), "{most}");
    assert_eq!(over_quota, 0);
    assert_eq!(scheduler.quota_of(&0, &now).unwrap().remaining, 0);
}
