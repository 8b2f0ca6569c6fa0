use tidegate::admission::{Charge, Policy, PolicyBuilder, Work};
use tidegate_sim::admission::{Clients, Workload};

use crate::{ms, secs};

fn by_cost(permits: usize) -> PolicyBuilder<usize> {
    Policy::builder(permits).charge(Charge::Cost)
}

/// The first tenant's percentage of all the cost, where each is (estimate, actual, job in ms).
fn share(policy: PolicyBuilder<usize>, tenants: [(u32, u32, u64); 2]) -> f64 {
    let clients = tenants.map(|(estimate, actual, job)| {
        Clients::new(100, ms(job))
            .asking(Work::new().cost(estimate))
            .really_costing(actual)
    });
    let measured = Workload::new(policy.build().unwrap(), clients)
        .jittered(1)
        .measure(secs(5), secs(65));
    let [first, second] = [0, 1].map(|it| measured.grants(it) as f64 * f64::from(tenants[it].1));
    100.0 * first / (first + second)
}

#[test]
fn backlogged_tenants_share_cost_by_weight_though_requests_differ_a_hundredfold() {
    for permits in [1, 4, 16] {
        for (weight, fair) in [(1, 50.0), (3, 75.0)] {
            for tenants in [
                [(100, 100, 10), (1, 1, 10)],
                [(1, 1, 10), (100, 100, 10)],
                [(100_000, 100_000, 500), (1_000, 1_000, 5)],
            ] {
                let share = share(by_cost(permits).weight(0, weight), tenants);
                assert!(
                    (share - fair).abs() <= 5.0,
                    "{share} of {permits} at {weight}: {tenants:?}"
                );
            }
        }
    }
}

#[test]
fn it_is_the_corrected_cost_that_is_shared() {
    for tenants in [
        [(1, 100, 10), (1, 1, 10)],
        [(100, 1, 10), (100, 100, 10)],
        [(0, 30, 10), (50, 2, 20)],
    ] {
        let share = share(by_cost(8), tenants);
        assert!((share - 50.0).abs() <= 5.0, "{share}: {tenants:?}");
    }
}

#[test]
fn cost_that_kept_nobody_waiting_is_not_held_against_a_tenant() {
    let dear = Work::new().cost(1_000);
    let early = Clients::new(2, ms(10)).asking(dear);
    let more = Clients::new(100, ms(10)).asking(dear).starting_at(secs(60));
    let workload = Workload::new(
        by_cost(4).build().unwrap(),
        [early, more.clone().as_tenant(0), more],
    );
    let measured = workload.measure(secs(60), secs(61));
    let share = measured.share(0) + measured.share(1);
    assert!((share - 50.0).abs() <= 5.0, "{share}");
}

#[test]
fn work_that_costs_nothing_starves_nobody() {
    let tenants = [0, 1].map(|cost| Clients::new(100, ms(10)).asking(Work::new().cost(cost)));
    let measured = Workload::new(by_cost(4).build().unwrap(), tenants).measure(secs(1), secs(11));
    assert!(measured.share(1) > 5.0, "{}", measured.share(1));
}
