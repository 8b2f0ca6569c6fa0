use std::iter::repeat_n;

use tidegate::admission::{Policy, Priority, Work};
use tidegate_sim::admission::{Clients, Workload};

use crate::{by_time, ms, secs};

const HIGH: Work = Work::new().priority(Priority::High);
const LOW: Work = Work::new().priority(Priority::Low);

#[test]
fn the_next_turn_after_a_long_stream_starts_with_the_next_free_permit() {
    // The busy tenants' jobs all end together, every 500 ms.
    let longest_wait = |user: [Clients; 2]| {
        let tenants = user
            .into_iter()
            .chain(repeat_n(Clients::new(3, ms(500)), 40));
        let workload = Workload::new(by_time(16).build().unwrap(), tenants);
        workload.measure(secs(0), secs(600)).wait(1, 100)
    };
    let (stream, turn) = (
        Clients::new(1, secs(60)),
        Clients::new(1, secs(1)).pausing(secs(600)),
    );
    let turn = turn.starting_at(ms(60_100)).as_tenant(0);
    let once = stream.clone().pausing(secs(600));
    assert!(longest_wait([once.clone(), turn.clone()]) > secs(30));
    assert_eq!(longest_wait([once, turn.asking(HIGH)]), ms(400));
    let idle = Clients::new(0, secs(1));
    assert!(longest_wait([idle, stream.asking(HIGH).pausing(ms(100))]) <= ms(500));
}

#[test]
fn each_lower_priority_keeps_a_sixteenth_of_the_grants() {
    let tenants = [HIGH, Work::new(), LOW].map(|work| Clients::new(100, ms(10)).asking(work));
    for policy in [Policy::builder(1), by_time(64), by_time(4).queue_total(3)] {
        let workload = Workload::new(policy.build().unwrap(), tenants.clone());
        let measured = workload.jittered(1).measure(secs(1), secs(11));
        for lower in [1, 2] {
            assert!(
                (3.0..7.0).contains(&measured.share(lower)),
                "{}",
                measured.share(lower)
            );
        }
    }
}

#[test]
fn long_jobs_cannot_turn_the_floor_into_the_pool() {
    let tenants = [
        Clients::new(100, ms(10)).asking(HIGH),
        Clients::new(100, secs(10)).asking(LOW),
    ];
    let measured = Workload::new(by_time(32).build().unwrap(), tenants).measure(secs(20), secs(60));
    assert!(
        (6.0..6.5).contains(&measured.share(1)),
        "{}",
        measured.share(1)
    );
}

#[test]
fn tenants_share_each_priority_by_weight() {
    let tenants = [(HIGH, 200), (HIGH, 5), (LOW, 5), (LOW, 50)];
    let tenants = tenants.map(|(work, job)| Clients::new(100, ms(job)).asking(work));
    let policy = by_time(32).weights([(0, 3), (2, 3)]).build().unwrap();
    let measured = Workload::new(policy, tenants)
        .jittered(1)
        .measure(secs(5), secs(35));
    for first in [0, 2] {
        let share = measured.share(first) / (measured.share(first) + measured.share(first + 1));
        assert!((share - 0.75).abs() <= 0.05, "{share}");
    }
}
