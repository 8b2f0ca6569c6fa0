use std::time::Duration;

use tidegate_core::admission::{Admission, Policy, Quota, Refusal, Scheduler, Work};
use tidegate_core::scope::{StepError, StepErrorKind};
use tidegate_core::storage::Fixed;
use tidegate_core::time::Instant;

use crate::overload::{answer, ms, pool, queued};

fn remaining(pool: &Admission<char>, tenant: char) -> u64 {
    pool.quota_of(&tenant).unwrap().remaining
}

fn costing(cost: u32) -> Work {
    Work::new().cost(cost)
}

#[test]
fn a_refusal_costs_nothing_and_gives_the_exact_time_to_wait() {
    let (pool, clock) = pool(Policy::builder(4).quota(Quota::per_minute(7).burst(10)));
    drop(pool.try_acquire_with(&'a', costing(9)).unwrap());
    // Two more units, at 7 a minute.
    let retry_after = Duration::from_nanos(17_142_857_143);
    for _ in 0..100 {
        assert_eq!(pool.spend(&'a', 3), Err(Refusal::OverQuota { retry_after }));
    }
    assert_eq!((remaining(&pool, 'a'), remaining(&pool, 'b')), (1, 10));
    clock.advance(retry_after - Duration::from_nanos(1));
    let refusal = pool.try_acquire_with(&'a', costing(3)).unwrap_err();
    assert_eq!(
        StepError::from(refusal).least_pause(),
        Some(Duration::from_nanos(1))
    );
    clock.advance(Duration::from_nanos(1));
    assert!(pool.try_acquire_with(&'a', costing(3)).is_ok());
}

#[test]
fn a_cost_that_no_wait_could_meet_is_not_worth_a_retry() {
    let (pool, _) = pool(Policy::builder(4).quota(Quota::per_minute(10)));
    let refusal = pool.try_acquire_with(&'a', costing(11)).unwrap_err();
    assert_eq!(
        refusal,
        Refusal::CostTooHigh {
            cost: 11,
            limit: 10
        }
    );
    assert_eq!(StepError::from(refusal).kind(), StepErrorKind::Failed);
}

#[test]
fn a_request_that_never_starts_is_given_its_cost_back() {
    let policy = Policy::builder(1).queue_total(2).max_wait(ms(10));
    let (pool, clock) = pool(policy.quota(Quota::new(100, Duration::from_secs(86_400))));
    let running = pool.try_acquire(&'x').unwrap();
    assert!(pool.try_acquire_with(&'a', costing(9)).is_err());
    drop(queued(&pool, 'a', costing(9)));
    let [mut timed_out, mut displaced] = [(); 2].map(|()| queued(&pool, 'a', costing(9)));
    assert_eq!(remaining(&pool, 'a'), 82);
    drop(queued(&pool, 'b', costing(9)));
    clock.advance(ms(10));
    assert!(answer(&mut timed_out).unwrap().is_err() && answer(&mut displaced).unwrap().is_err());
    let assigned = queued(&pool, 'a', costing(9));
    drop((running, assigned));
    assert_eq!((remaining(&pool, 'a'), remaining(&pool, 'b')), (100, 100));
}

#[test]
fn a_correction_is_charged_or_given_back_but_never_twice() {
    let (pool, clock) = pool(Policy::builder(4).quota(Quota::new(10, ms(1_000))));
    let mut permit = pool.try_acquire_with(&'a', costing(8)).unwrap();
    permit.set_cost(3);
    assert_eq!(remaining(&pool, 'a'), 7);
    permit.set_cost(29);
    assert_eq!(
        pool.spend(&'a', 1),
        Err(Refusal::OverQuota {
            retry_after: ms(2_000)
        })
    );
    clock.advance(ms(5_000));
    pool.spend(&'a', 10).unwrap();
    permit.set_cost(0);
    assert_eq!(remaining(&pool, 'a'), 0);
}

#[test]
fn a_new_policy_changes_the_rate_and_keeps_what_was_spent() {
    let policy = Policy::builder(4).quota(Quota::per_minute(60));
    let (pool, clock) = pool(policy.clone());
    pool.spend(&'a', 50).unwrap();
    pool.spend(&'b', 50).unwrap();
    pool.set_policy(policy.clone().build().unwrap());
    assert_eq!(remaining(&pool, 'a'), 10);
    let policy = policy
        .quota(Quota::new(5, ms(1_000)))
        .quota_for('b', Quota::new(100, ms(1_000)));
    pool.set_policy(policy.clone().build().unwrap());
    clock.advance(ms(200));
    assert_eq!((remaining(&pool, 'a'), remaining(&pool, 'b')), (1, 70));
    pool.set_policy(policy.quota(None).build().unwrap());
    assert_eq!(
        (pool.quota_of(&'a'), pool.spend(&'a', u32::MAX)),
        (None, Ok(()))
    );
    assert_eq!(remaining(&pool, 'b'), 70);
}

#[test]
fn a_tenant_that_a_full_table_forgets_earns_only_what_time_gives() {
    let policy = Policy::builder(1)
        .quota(Quota::per_minute(60))
        .build()
        .unwrap();
    let mut scheduler = Scheduler::<_, Fixed<16>>::new(policy);
    let mut spent = [0; 200];
    for second in 0..300 {
        let now = Instant::ZERO + ms(1_000 * second);
        for (tenant, spent) in spent.iter_mut().enumerate() {
            if let Ok(grant) = scheduler.try_arrive_with(&tenant, costing(20), &now) {
                scheduler.release(grant, &now);
                *spent += 20;
            }
            assert!(
                *spent <= 60 + second,
                "{tenant} has spent {spent} in {second} s"
            );
        }
    }
    assert!(spent.iter().sum::<u64>() >= 16 * 300);
}

#[test]
fn the_extremes_are_refused_or_work() {
    let build = |quota| {
        Policy::<char>::builder(1)
            .quota(quota)
            .build()
            .map(drop)
            .map_err(|it| it.setting())
    };
    assert_eq!(build(Quota::per_minute(0)), Err("quota"));
    assert_eq!(build(Quota::per_minute(u64::MAX)), Err("quota"));
    assert_eq!(build(Quota::new(1, Duration::ZERO)), Err("period"));
    assert_eq!(build(Quota::new(1, Duration::MAX)), Err("period"));
    let (most, year) = (999_999_999_999_999, Duration::from_secs(366 * 86_400));
    for quota in [
        Quota::new(1, year).burst(most),
        Quota::new(most, ms(1)),
        Quota::new(1, year),
    ] {
        let (pool, clock) = pool(Policy::builder(1).quota(quota));
        pool.try_acquire(&'a').unwrap().set_cost(u32::MAX);
        assert!(pool.quota_of(&'a').unwrap().full_in > Duration::ZERO);
        pool.set_policy(
            Policy::builder(1)
                .quota(Quota::new(most, year))
                .build()
                .unwrap(),
        );
        clock.advance(year * 100);
        assert_eq!(remaining(&pool, 'a'), most);
    }
}

#[test]
fn requests_that_are_held_open_cannot_bank_refunds() {
    let (pool, clock) = pool(Policy::builder(64).quota(Quota::per_minute(600).burst(20)));
    let mut open = vec![pool.try_acquire_with(&'a', costing(20)).unwrap()];
    for _ in 0..30 {
        clock.advance(ms(1_000));
        open.push(pool.try_acquire_with(&'a', costing(10)).unwrap());
    }
    let mut at_once = 0;
    for permit in &mut open {
        permit.set_cost(0);
        at_once += std::iter::from_fn(|| pool.spend(&'a', 1).ok()).count();
    }
    // One burst, and the last request's own cost, which time has not paid.
    assert_eq!(at_once, 20 + 10);
}

#[test]
fn a_cost_can_be_raised_and_lowered_again() {
    let (pool, clock) = pool(Policy::builder(1).quota(Quota::per_minute(600)));
    let mut permit = pool.try_acquire(&'a').unwrap();
    clock.advance(ms(1_000));
    permit.set_cost(600);
    permit.set_cost(10);
    assert_eq!(remaining(&pool, 'a'), 591);
}

#[test]
fn a_low_estimate_lets_no_queued_request_start_once_the_quota_is_overdrawn() {
    let (pool, _) = pool(Policy::builder(1).quota(Quota::per_minute(60)));
    let mut running = pool.try_acquire(&'a').unwrap();
    let mut next = queued(&pool, 'a', Work::new());
    running.set_cost(89);
    drop(running);
    let retry_after = ms(30_000);
    assert_eq!(
        answer(&mut next).unwrap().unwrap_err(),
        Refusal::OverQuota { retry_after }
    );
}

#[test]
fn an_inherited_debt_keeps_its_size_under_a_new_quota_and_spares_a_named_tenant() {
    let policy = Policy::builder(1)
        .quota(Quota::per_minute(100))
        .quota_for(0, Quota::per_minute(500));
    let mut scheduler = Scheduler::<_, Fixed<16>>::new(policy.clone().build().unwrap());
    let now = Instant::ZERO;
    for tenant in 1..1_000 {
        if let Ok(grant) = scheduler.try_arrive_with(&tenant, costing(60), &now) {
            scheduler.release(grant, &now);
        }
    }
    assert_eq!(scheduler.quota_of(&0, &now).unwrap().remaining, 500);
    scheduler.set_policy(
        policy.quota(Quota::per_minute(100_000)).build().unwrap(),
        &now,
    );
    let left = (1_000..1_100).map(|tenant| scheduler.quota_of(&tenant, &now).unwrap().remaining);
    assert_eq!(left.min(), Some(100_000 - 60));
}

#[test]
fn a_permit_that_was_waited_for_corrects_its_cost_and_is_released() {
    let (pool, _) = pool(Policy::builder(1).quota(Quota::per_minute(10)));
    let held = pool.try_acquire(&'a').unwrap();
    let mut waiter = queued(&pool, 'b', costing(6));
    drop(held);
    let mut permit = answer(&mut waiter).unwrap().unwrap();
    permit.set_cost(2);
    assert_eq!((remaining(&pool, 'b'), pool.load().in_flight), (8, 1));
    drop(permit);
    assert_eq!(pool.load().in_flight, 0);
}
