//! Priorities, deadlines, and pools that change their size.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_lite::future::poll_once;
use serde_json::json;
use tidegate_core::admission::{
    AcquireOwned, Admission, Ending, OwnedPermit, Policy, PolicyBuilder, Priority, Quota, Refusal,
    Work,
};
use tidegate_core::runtime::block_on;
use tidegate_core::time::ManualClock;

const HIGH: Work = Work::new().priority(Priority::High);
const LOW: Work = Work::new().priority(Priority::Low);

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn pool(policy: PolicyBuilder<char>) -> (Admission<char>, ManualClock) {
    let clock = ManualClock::new();
    (
        Admission::with_timer(policy.build().unwrap(), clock.clone()),
        clock,
    )
}

/// The answer, if it has come.
pub(crate) fn answer(
    wait: &mut AcquireOwned<char>,
) -> Option<Result<OwnedPermit<char>, Refusal<char>>> {
    block_on(poll_once(wait))
}

#[track_caller]
pub(crate) fn queued(pool: &Admission<char>, tenant: char, work: Work) -> AcquireOwned<char> {
    let mut wait = pool.acquire_owned(tenant).with(work);
    assert!(answer(&mut wait).is_none());
    wait
}

fn run_jobs(pool: &Admission<char>, clock: &ManualClock, tenant: char, lengths: &[u64]) {
    for &length in lengths {
        let _permit = pool.try_acquire(&tenant).unwrap();
        clock.advance(ms(length));
    }
}

/// Fills the pool `rounds` times with jobs of 10 ms, and gives its size afterwards.
fn fill(pool: &Admission<char>, clock: &ManualClock, rounds: usize, ending: Ending) -> usize {
    let mut running = Vec::new();
    for _ in 0..rounds {
        running.extend(std::iter::from_fn(|| pool.try_acquire(&'a').ok()));
        clock.advance(ms(10));
        for permit in std::mem::take(&mut running) {
            permit.end(ending);
            running.extend(pool.try_acquire(&'a'));
        }
    }
    pool.policy().permits()
}

#[test]
fn a_higher_priority_goes_first_and_is_displaced_last() {
    let (pool, _) = pool(Policy::builder(1).queue_total(3));
    let running = pool.try_acquire(&'x').unwrap();
    let [mut low, mut normal, mut high] =
        [LOW, Work::new(), HIGH].map(|work| queued(&pool, 'a', work));
    let displaced = Refusal::Displaced { limit: 3 };
    let mut second = queued(&pool, 'a', HIGH);
    assert_eq!(answer(&mut low).unwrap().unwrap_err(), displaced);
    let refused = block_on(pool.acquire(&'b').with(LOW));
    assert_eq!(refused.unwrap_err(), Refusal::QueueFull { limit: 3 });
    drop(running);
    for next in [&mut high, &mut second] {
        let _permit = answer(next).unwrap().unwrap();
        assert!(answer(&mut normal).is_none());
    }
    assert!(answer(&mut normal).unwrap().is_ok());
}

#[test]
fn a_tenants_ceiling_and_queue_span_its_priorities() {
    let (pool, _) = pool(Policy::builder(4).per_tenant_limit(1).queue_per_tenant(1));
    let running = pool.try_acquire_with(&'a', LOW).unwrap();
    assert_eq!(
        pool.try_acquire_with(&'a', HIGH).unwrap_err(),
        Refusal::WouldWait { limit: 1 }
    );
    let mut low = queued(&pool, 'a', LOW);
    let mut high = queued(&pool, 'a', HIGH);
    assert_eq!(
        answer(&mut low).unwrap().unwrap_err(),
        Refusal::Displaced { limit: 1 }
    );
    assert_eq!(
        pool.snapshot().to_string().lines().last().unwrap(),
        "     1        1         0.0ns       1  'a', high: 0 held and 1 waiting, low: 1 held and 0 waiting"
    );
    drop(running);
    assert!(answer(&mut high).unwrap().is_ok());
}

#[test]
fn a_waiter_is_refused_at_its_deadline_with_no_other_activity() {
    let (pool, clock) = pool(Policy::builder(1));
    let late = pool.try_acquire_with(&'a', Work::new().deadline(Duration::ZERO));
    assert_eq!(
        late.unwrap_err(),
        Refusal::TooLate {
            limit: Duration::ZERO
        }
    );
    let _running = pool
        .try_acquire_with(&'x', Work::new().deadline(Duration::MAX))
        .unwrap();
    let mut wait = queued(&pool, 'a', Work::new().deadline(ms(50)));
    clock.advance(ms(49));
    assert!(answer(&mut wait).is_none());
    clock.advance(ms(1));
    assert_eq!(
        answer(&mut wait).unwrap().unwrap_err(),
        Refusal::TooLate { limit: ms(50) }
    );
    assert_eq!(pool.load().queued, 0);
}

#[test]
fn a_waiter_is_refused_once_its_tenants_jobs_no_longer_fit() {
    let (pool, clock) = pool(Policy::builder(1));
    let within = |millis| Work::new().deadline(ms(millis));
    drop(pool.try_acquire_with(&'x', within(1)));
    run_jobs(&pool, &clock, 'a', &[100, 120, 110]);
    run_jobs(&pool, &clock, 'm', &[100, 1, 100]);
    // A free permit is worth a try, whatever came before.
    let running = pool.try_acquire_with(&'a', within(5)).unwrap();

    let refusal = |work| block_on(pool.acquire(&'a').with(work)).unwrap_err();
    assert_eq!(refusal(within(100)), Refusal::TooLate { limit: ms(100) });
    let mut first = queued(&pool, 'a', within(150));
    assert_eq!(refusal(within(200)), Refusal::TooLate { limit: ms(200) });
    let mut others = ['m', 'n'].map(|tenant| queued(&pool, tenant, within(60)));

    // The permit is freed before the waiter's timer is looked at.
    clock.advance(ms(50));
    drop(running);
    assert_eq!(
        answer(&mut first).unwrap().unwrap_err(),
        Refusal::TooLate { limit: ms(150) }
    );
    assert!(
        others
            .iter_mut()
            .all(|other| answer(other).unwrap().is_ok())
    );
}

#[test]
fn what_a_tenants_jobs_once_took_does_not_shut_it_out_for_good() {
    let (pool, clock) = pool(Policy::adaptive().permits(1));
    run_jobs(&pool, &clock, 'a', &[100; 3]);
    let _running = pool.try_acquire(&'x').unwrap();
    let short = Work::new().deadline(ms(50));
    assert!(block_on(pool.acquire(&'a').with(short)).is_err());
    clock.advance(ms(1_601));
    drop(queued(&pool, 'a', short));
}

#[test]
fn a_reserve_shrinks_with_the_pool_and_comes_back() {
    let resized =
        |policy: Policy<char>, permits| policy.into_builder().permits(permits).build().unwrap();
    let small = resized(Policy::builder(16).reserve(4).build().unwrap(), 2);
    assert_eq!((small.permits(), small.reserve()), (2, 2));
    let read: Policy<char> = serde_json::from_value(json!(small)).unwrap();
    assert_eq!(read.reserve(), 2);
    assert_eq!(resized(small.clone(), 8).reserve(), 4);
    let error = small.into_builder().reserve(3).build().unwrap_err();
    assert_eq!(error.to_string(), "reserve is 3, but must be at most 2");
}

#[test]
fn an_adaptive_pool_grows_while_it_is_full_and_shrinks_when_calls_fail() {
    let policy = Policy::adaptive().reserve(4);
    let (pool, clock) = pool(policy.clone());
    run_jobs(&pool, &clock, 'a', &[10; 100]);
    assert_eq!((pool.policy().permits(), pool.policy().reserve()), (8, 1));
    let grown = fill(&pool, &clock, 10, Ending::Completed);
    assert!(grown >= 64, "{grown}");
    assert_eq!(pool.policy().reserve(), 4);

    assert_eq!(pool.policy(), policy.clone().build().unwrap());
    pool.set_policy(policy.weight('b', 2).build().unwrap());
    assert_eq!(
        (pool.snapshot().permits, pool.snapshot().adaptive),
        (grown, true)
    );

    assert_eq!(fill(&pool, &clock, 80, Ending::Overloaded), 1);
    assert_eq!(pool.policy().reserve(), 0);
    assert!(fill(&pool, &clock, 80, Ending::Completed) >= 64);
    pool.set_policy(Policy::builder(3).build().unwrap());
    assert_eq!(fill(&pool, &clock, 20, Ending::Overloaded), 3);
}

#[test]
fn callers_that_all_give_up_alike_do_not_make_it_climb() {
    let (pool, clock) = pool(Policy::adaptive());
    assert_eq!(fill(&pool, &clock, 20, Ending::Unmeasured), 8);
    assert_eq!(fill(&pool, &clock, 40, Ending::Cancelled), 1);
}

#[test]
fn a_burst_is_worked_off_and_not_shed() {
    let (pool, clock) = pool(Policy::adaptive().per_tenant_limit(4));
    let mut waits: Vec<_> = (0..1_000).map(|_| pool.acquire_owned('a')).collect();
    let mut served = 0;
    while !waits.is_empty() {
        let mut running = Vec::new();
        waits.retain_mut(|wait| {
            answer(wait)
                .map(|permit| running.push(permit.unwrap()))
                .is_none()
        });
        clock.advance(ms(10));
        served += running.len();
        drop(pool.try_acquire(&'b'));
    }
    assert_eq!(served, 1_000);
}

#[test]
fn a_weight_can_come_from_a_function_that_uses_the_pool() {
    let (gold, this) = (
        Arc::new(AtomicU32::new(3)),
        Arc::new(OnceLock::<Admission<char>>::new()),
    );
    let (weight, inside) = (gold.clone(), this.clone());
    let (pool, _) = pool(
        Policy::builder(1)
            .weight('n', 2)
            .weight_with(move |&tenant| {
                assert!(inside.get().unwrap().load().in_flight <= 1);
                if tenant == 'b' {
                    1
                } else {
                    weight.load(Relaxed)
                }
            }),
    );
    this.set(pool.clone()).unwrap();
    let mut running = pool.try_acquire_owned(&'x').unwrap();
    let mut waits: Vec<_> = "aaaaaabbnnnn"
        .chars()
        .map(|it| (it, queued(&pool, it, Work::new())))
        .collect();
    let mut order = String::new();
    while !waits.is_empty() {
        drop(running);
        let granted = |(index, it): (usize, &mut (char, _))| Some((index, answer(&mut it.1)?));
        let (index, permit) = waits.iter_mut().enumerate().find_map(granted).unwrap();
        running = permit.unwrap();
        order.push(waits.remove(index).0);
    }
    assert_eq!(order, "aaabnnaaabnn");

    for (given, used) in [(7, 7), (0, 1), (5_000, 1_000)] {
        gold.store(given, Relaxed);
        waits.push(('a', queued(&pool, 'a', Work::new())));
        let snapshot = pool.snapshot();
        assert_eq!(
            snapshot
                .tenants
                .iter()
                .find(|it| it.tenant == 'a')
                .unwrap()
                .weight,
            used
        );
    }
    pool.set_policy(Policy::builder(1).build().unwrap());
}

#[test]
fn a_config_file_can_say_all_of_it() {
    let read =
        |keys| serde_json::from_value::<Policy<char>>(keys).map_err(|error| error.to_string());
    let policy = read(json!({
        "permits": "auto", "charge": "cost", "quota": {"per_minute": 600},
        "quotas": {"a": {"per_period": 5, "period_ms": 250, "burst": 9}},
    }));
    let expected = Policy::adaptive()
        .charge(tidegate_core::admission::Charge::Cost)
        .quota(Quota::per_minute(600))
        .quota_for('a', Quota::new(5, ms(250)).burst(9));
    assert_eq!(policy, Ok(expected.build().unwrap()));
    assert_eq!(read(json!(policy.as_ref().unwrap())), policy);
    for (keys, error) in [
        (
            json!({"permits": "many"}),
            "expected a whole number of permits, or \"auto\"",
        ),
        (
            json!({"permits": "auto", "initial_permits": 0}),
            "initial_permits is 0, but must be at least 1",
        ),
        (
            json!({"permits": 4, "initial_permits": 2}),
            "initial_permits needs permits = \"auto\"",
        ),
        (
            json!({"permits": 4, "quota": {"per_minute": 0}}),
            "per_minute is 0, but must be at least 1",
        ),
        (
            json!({"permits": 4, "quota": {"per_minute": 1, "burst": 0}}),
            "burst is 0, but must be at least 1",
        ),
        (
            json!({"permits": 4, "quota": {"burst": 1}}),
            "either per_minute, or both per_period and period_ms",
        ),
    ] {
        let got = read(keys).unwrap_err();
        assert!(got.ends_with(error), "{got}");
    }
}

#[test]
fn the_reserve_does_not_put_a_lower_priority_first() {
    let (pool, _) = pool(Policy::builder(8).reserve(1));
    let take = |tenant, work| block_on(pool.acquire_owned(tenant).with(work)).unwrap();
    let _urgent = [HIGH; 5].map(|work| take('a', work));
    let [first, _second, _third] = [LOW; 3].map(|work| take('b', work));
    let (mut low, mut high) = (queued(&pool, 'b', LOW), queued(&pool, 'a', HIGH));
    drop(first);
    let _sixth = answer(&mut high).unwrap().unwrap();
    assert!(answer(&mut low).is_none());
}

#[test]
fn a_tenant_alone_cannot_take_the_reserve_by_changing_its_priority() {
    let (pool, _) = pool(Policy::builder(4).reserve(1));
    let _held = ['a'; 3].map(|tenant| pool.try_acquire_owned(&tenant).unwrap());
    let _waits = queued(&pool, 'a', HIGH);
    assert!(pool.try_acquire(&'b').is_ok());
}

#[test]
fn a_burst_of_one_tenants_long_jobs_is_not_taken_for_a_slow_backend() {
    let (pool, clock) = pool(Policy::adaptive().reserve(1));
    let mut long: Vec<(u64, OwnedPermit<char>)> = Vec::new();
    for tick in 0..400 {
        let short = pool.try_acquire(&'a').ok();
        while let Some(permit) = (tick >= 40 && long.len() < 30)
            .then(|| pool.try_acquire_owned(&'b').ok())
            .flatten()
        {
            long.push((tick + 40 + long.len() as u64, permit));
        }
        clock.advance(ms(160 + tick * 37 % 80));
        drop(short);
        long.retain(|&(end, _)| end > tick);
        assert!(
            pool.policy().permits() >= 8,
            "{} at {tick}",
            pool.snapshot()
        );
    }
    assert!(pool.policy().permits() >= 32, "{}", pool.snapshot());
}
