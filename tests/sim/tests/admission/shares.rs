//! How backlogged tenants divide the pool.

use std::time::Duration;

use tidegate::admission::{Policy, PolicyBuilder};
use tidegate_sim::admission::{Clients, Workload};

use crate::{by_time, ms, secs};

/// Checks each tenant's percentage of permit-time to within 5 points, with jobs that end together
/// and with jobs that do not.
#[track_caller]
fn assert_shares(
    policy: PolicyBuilder<usize>,
    tenants: &[Clients],
    window: (Duration, Duration),
    expected: &[f64],
) {
    let policy = policy.build().unwrap();
    let permits = policy.permits();
    let exact = Workload::new(policy, tenants.to_vec());
    let mut workloads = vec![exact.clone().jittered(1), exact.clone().jittered(2)];
    // Clients who all pause at once leave their tenant with nothing queued just when permits are
    // free, so it is not backlogged.
    if tenants.iter().all(|clients| clients.can_refill(permits)) {
        workloads.push(exact);
    }
    for workload in workloads {
        let measured = workload.measure(window.0, window.1);
        let shares: Vec<_> = (0..expected.len())
            .map(|tenant| measured.share(tenant))
            .collect();
        assert!(
            shares
                .iter()
                .zip(expected)
                .all(|(share, expected)| (share - expected).abs() <= 5.0),
            "{shares:.1?}, not {expected:.1?}, from {workload:?}"
        );
    }
}

/// Twenty of the longest job, from a cold start.
fn twenty(longest: Duration) -> (Duration, Duration) {
    (Duration::ZERO, longest * 20)
}

#[test]
fn jobs_a_hundred_times_apart_share_time_equally() {
    for permits in [1, 2, 4, 16] {
        for backlog in [permits + 1, 100] {
            let (long, short) = (
                Clients::new(backlog, ms(1000)),
                Clients::new(backlog, ms(10)),
            );
            assert_shares(
                by_time(permits),
                &[long.clone(), short.clone()],
                twenty(secs(1)),
                &[50.0, 50.0],
            );
            assert_shares(
                by_time(permits),
                &[short, long],
                twenty(secs(1)),
                &[50.0, 50.0],
            );
        }
    }
}

#[test]
fn the_scale_of_the_jobs_does_not_matter() {
    for long in [ms(5), secs(30)] {
        let tenants = [Clients::new(50, long), Clients::new(50, long / 100)];
        assert_shares(by_time(16), &tenants, twenty(long), &[50.0, 50.0]);
    }
}

#[test]
fn a_tenant_that_joins_late_gets_its_share() {
    for (first, second) in [(ms(1000), ms(10)), (ms(10), ms(1000))] {
        let tenants = [
            Clients::new(50, first),
            Clients::new(50, second).starting_at(secs(5)),
        ];
        assert_shares(by_time(16), &tenants, (secs(5), secs(25)), &[50.0, 50.0]);
    }
}

#[test]
fn mixed_job_lengths_within_a_tenant_buy_nothing() {
    let mut rarely_long = vec![ms(10); 19];
    rarely_long.push(ms(1000));
    for jobs in [&[ms(10), ms(1000)][..], &rarely_long] {
        for (permits, other) in [(1, ms(10)), (4, ms(1000)), (16, ms(10)), (16, ms(1000))] {
            let tenants = [Clients::mixed(50, jobs), Clients::new(50, other)];
            assert_shares(by_time(permits), &tenants, twenty(secs(1)), &[50.0, 50.0]);
        }
    }
}

#[test]
fn weights_divide_time_whoever_has_the_long_jobs() {
    for permits in [1, 16] {
        for (weight, share) in [(3, 75.0), (9, 90.0), (1000, 99.9)] {
            for jobs in [[1000, 10], [10, 1000], [20, 20]] {
                let tenants = jobs.map(|job| Clients::new(50, ms(job)));
                let window = (secs(1), secs(26));
                assert_shares(
                    by_time(permits).weight(0, weight),
                    &tenants,
                    window,
                    &[share, 100.0 - share],
                );
            }
        }
    }
}

#[test]
fn several_weights_and_job_lengths_at_once() {
    let tenants = [1000, 10, 200, 50].map(|job| Clients::new(40, ms(job)));
    let policy = by_time(16).weights([(0, 4), (1, 3), (2, 2)]);
    assert_shares(policy, &tenants, twenty(secs(1)), &[40.0, 30.0, 20.0, 10.0]);
}

#[test]
fn more_tenants_than_permits_share_time_equally() {
    for (count, reserve, window) in [(40, 0, 40), (40, 1, 40), (400, 0, 500)] {
        let tenants = (0..count).map(|tenant| Clients::new(3, ms([1000, 50][tenant % 2])));
        let workload = Workload::new(by_time(16).reserve(reserve).build().unwrap(), tenants);
        let measured = workload.jittered(1).measure(Duration::ZERO, secs(window));
        let long: f64 = (0..count)
            .step_by(2)
            .map(|tenant| measured.share(tenant))
            .sum();
        assert!((45.0..=55.0).contains(&long), "{long} with {count} tenants");
        for tenant in 0..count {
            let of_fair = measured.share(tenant) * count as f64 / 100.0;
            assert!(
                (0.8..=1.2).contains(&of_fair),
                "tenant {tenant} of {count} got {of_fair}"
            );
        }
    }
}

#[test]
fn five_thousand_tenants_share_time_equally() {
    let tenants = (0..5000).map(|tenant| Clients::new(2, ms([100, 20][tenant % 2])));
    let workload = Workload::new(by_time(64).build().unwrap(), tenants);
    let measured = workload.jittered(1).measure(secs(10), secs(70));
    let long: f64 = (0..5000)
        .step_by(2)
        .map(|tenant| measured.share(tenant))
        .sum();
    assert!((45.0..=55.0).contains(&long), "{long}");
    assert!((0..5000).all(|tenant| measured.grants(tenant) > 0));
}

#[test]
fn a_reserve_does_not_erase_weights_when_tenants_outnumber_permits() {
    // Weight 20 of 40 is half the pool: 8 permits, or 7 of the 15 that are not reserved. With its
    // weight erased the tenant would have 1.
    let tenants = vec![Clients::new(20, ms(50)); 21];
    let window = (secs(1), secs(6));
    assert_shares(by_time(16).weight(0, 20), &tenants, window, &[50.0]);
    assert_shares(
        by_time(16).weight(0, 20).reserve(1),
        &tenants,
        window,
        &[43.75],
    );
    assert_shares(Policy::builder(16).weight(0, 20), &tenants, window, &[50.0]);

    // By count it also runs down between its turns, and the reserve keeps it from catching up.
    let by_count = Policy::builder(16)
        .weight(0, 20)
        .reserve(1)
        .build()
        .unwrap();
    let share = Workload::new(by_count, tenants)
        .measure(window.0, window.1)
        .share(0);
    assert!((30.0..=43.75).contains(&share), "{share}");
}

#[test]
fn with_a_reserve_long_and_short_jobs_split_the_time() {
    for backlog in [12, 16, 32, 500] {
        for (long, short) in [(ms(200), ms(20)), (ms(1000), ms(10))] {
            let (slow, quick) = (Clients::new(backlog, long), Clients::new(backlog, short));
            for tenants in [[slow.clone(), quick.clone()], [quick, slow]] {
                assert_shares(
                    by_time(16).reserve(1),
                    &tenants,
                    twenty(long),
                    &[50.0, 50.0],
                );
            }
        }
    }
}

#[test]
fn with_a_reserve_weights_of_three_and_one_hold() {
    for backlog in [16, 32, 500] {
        for jobs in [[20, 20], [200, 20], [20, 200]] {
            for pause in [Duration::ZERO, Duration::from_micros(300)] {
                let tenants = jobs.map(|job| Clients::new(backlog, ms(job)).pausing(pause));
                let policy = by_time(16).reserve(1).weight(0, 3);
                assert_shares(policy, &tenants, (ms(400), ms(4400)), &[75.0, 25.0]);
            }
        }
    }
}

#[test]
fn modest_backlogs_share_time_without_a_reserve() {
    for backlog in [10, 12, 16] {
        let tenants = [200, 20].map(|job| Clients::new(backlog, ms(job)).pausing(ms(1)));
        assert_shares(by_time(16), &tenants, twenty(ms(200)), &[50.0, 50.0]);
    }
}

#[test]
fn clients_who_pause_share_time_with_a_reserve() {
    for backlog in [12, 16, 24, 32] {
        let tenants = [200, 20].map(|job| Clients::new(backlog, ms(job)).pausing(ms(1)));
        assert_shares(
            by_time(16).reserve(1),
            &tenants,
            twenty(ms(200)),
            &[50.0, 50.0],
        );
    }
}

#[test]
fn a_ceiling_above_the_share_costs_nothing() {
    let tenants = vec![Clients::new(20, ms(50)); 21];
    assert_shares(
        by_time(16).per_tenant_limit(9).weight(0, 20),
        &tenants,
        (secs(1), secs(6)),
        &[50.0],
    );
}

#[test]
fn the_ceiling_comes_before_the_weights() {
    let tenants = [1000, 10].map(|job| Clients::new(50, ms(job)));
    let policy = by_time(16).per_tenant_limit(10).weight(0, 9);
    assert_shares(policy, &tenants, twenty(secs(1)), &[62.5, 37.5]);
}

#[test]
fn a_pool_of_one_works_with_its_only_permit_reserved() {
    let tenants = [1000, 10].map(|job| Clients::new(5, ms(job)));
    assert_shares(
        by_time(1).reserve(1),
        &tenants,
        twenty(secs(1)),
        &[50.0, 50.0],
    );
}

#[test]
fn by_count_long_jobs_take_most_of_the_time() {
    let tenants = [200, 20].map(|job| Clients::new(100, ms(job)));
    assert_shares(
        Policy::builder(16),
        &tenants,
        (secs(1), secs(11)),
        &[90.9, 9.1],
    );
}

#[test]
fn by_count_a_ceiling_does_not_cost_a_tenant_its_weight() {
    for (permits, ceiling, ratio) in [(8, 6, 2.7..=3.01), (1, 1, 9.9..=10.1)] {
        let policy = Policy::builder(permits)
            .per_tenant_limit(ceiling)
            .weight(0, 10);
        let exact = Workload::new(policy.build().unwrap(), vec![Clients::new(50, ms(10)); 2]);
        for workload in [exact.clone(), exact.jittered(1)] {
            let measured = workload.measure(secs(1), secs(21));
            let got = measured.grants(0) as f64 / measured.grants(1) as f64;
            assert!(ratio.contains(&got), "{got} with {permits} permits");
            assert!(measured.busy() > permits as f64 - 0.001);
        }
    }
}

#[test]
fn random_mixes_of_weights_and_jobs_get_their_shares() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let permits = [1, 2, 3, 8, 16][rng.usize(..5)];
        let weights: Vec<u32> = (0..rng.usize(2..6))
            .map(|_| [1, 1, 2, 3, 10][rng.usize(..5)])
            .collect();
        let jobs: Vec<_> = weights
            .iter()
            .map(|_| ms([10, 30, 200, 1000][rng.usize(..4)]))
            .collect();
        let tenants: Vec<_> = jobs
            .iter()
            .map(|&job| Clients::new(2 * permits, job))
            .collect();
        let total = f64::from(weights.iter().sum::<u32>());
        let expected: Vec<_> = weights
            .iter()
            .map(|&weight| 100.0 * f64::from(weight) / total)
            .collect();
        let policy = by_time(permits).weights(weights.iter().copied().enumerate());
        let longest = *jobs.iter().max().unwrap();
        assert_shares(policy, &tenants, (longest * 7, longest * 31), &expected);
    }
}
