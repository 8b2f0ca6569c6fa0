use std::time::Duration;

use proptest::prelude::*;
use tidegate_core::stable::Activity::{self, Closed, Replaced, Touched, Written};
use tidegate_core::stable::Quiescence::{self, Open, Recent, Settled};
use tidegate_core::stable::Settler;
use tidegate_core::time::{Clock, Instant, ManualClock};

const QUIET: u64 = 100;
const LIMIT: u64 = 10_000;
const OLD: u64 = 3_600_000;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn at(count: u64) -> Instant {
    Instant::ZERO + ms(count)
}

struct File {
    clock: ManualClock,
    settler: Settler<u32>,
}

impl File {
    fn new() -> Self {
        Self {
            clock: ManualClock::new(),
            settler: Settler::new(ms(QUIET), ms(LIMIT)),
        }
    }

    fn after(&mut self, pause: u64) -> &mut Self {
        self.clock.advance(ms(pause));
        self
    }

    fn record(&mut self, activity: Activity) -> &mut Self {
        self.settler.record(self.clock.now(), activity);
        self
    }

    fn observe(&mut self, mark: u32, age: u64) -> &mut Self {
        self.settler.observe(self.clock.now(), mark, ms(age));
        self
    }

    #[track_caller]
    fn is(&mut self, expected: Quiescence) -> &mut Self {
        assert_eq!(self.settler.quiescence(self.clock.now()), expected);
        self
    }
}

#[test]
fn an_old_file_costs_no_wait() {
    File::new().observe(1, QUIET).is(Settled);
}

#[test]
fn a_young_file_waits_out_the_rest_of_the_quiet_period() {
    let mut file = File::new();
    file.observe(1, 30).is(Recent { until: at(70) });
    file.after(69).is(Recent { until: at(70) });
    file.after(1).is(Settled);
}

#[test]
fn a_timestamp_in_the_future_costs_one_quiet_period() {
    let mut file = File::new();
    file.observe(1, 0).is(Recent { until: at(QUIET) });
    file.after(QUIET).observe(1, 0).is(Settled);
}

#[test]
fn an_unannounced_change_waits_in_full_whatever_its_timestamp() {
    let mut file = File::new();
    file.observe(1, OLD).after(500).observe(2, OLD);
    file.is(Recent { until: at(600) });
}

#[test]
fn an_announced_change_is_not_waited_for_twice() {
    let mut file = File::new();
    file.observe(1, OLD).record(Replaced);
    file.after(QUIET).observe(2, QUIET).is(Settled);
}

#[test]
fn an_event_announces_one_change_only() {
    let mut file = File::new();
    file.observe(1, OLD).record(Touched).observe(1, OLD);
    file.after(500)
        .observe(2, OLD)
        .is(Recent { until: at(600) });
}

#[test]
fn an_old_timestamp_does_not_shorten_the_wait_after_an_event() {
    let mut file = File::new();
    file.record(Replaced).observe(1, OLD);
    file.is(Recent { until: at(QUIET) });
}

#[test]
fn observing_tells_whether_the_mark_is_new() {
    let mut settler = Settler::new(ms(QUIET), ms(LIMIT));
    let new = [1, 1, 2, 1].map(|mark| settler.observe(at(0), mark, ms(0)));
    assert_eq!(new, [true, false, true, true]);
}

#[test]
fn a_writer_that_pauses_holds_the_file_through_periodic_checks() {
    let mut file = File::new();
    file.observe(1, OLD).record(Written);
    for check in 1..10 {
        file.after(1_000).observe(2, check * 1_000);
        file.is(Open { until: at(LIMIT) });
    }
    file.record(Closed).is(Recent { until: at(9_100) });
    file.after(QUIET).is(Settled);
}

#[test]
fn replacing_the_file_ends_a_hold_and_touching_it_does_not() {
    let mut file = File::new();
    file.record(Written).after(300);
    file.record(Touched).is(Open { until: at(LIMIT) });
    file.record(Replaced).is(Recent { until: at(400) });
}

#[test]
fn a_writer_that_never_closes_counts_from_its_last_write() {
    let mut file = File::new();
    file.record(Written).after(4_000).record(Written);
    file.after(LIMIT - 1).is(Open { until: at(14_000) });
    file.after(1).is(Settled);
}

#[test]
fn a_writer_is_worth_looking_for_only_within_the_limit() {
    let mut settler = Settler::new(ms(QUIET), ms(LIMIT));
    settler.observe(at(0), 1, ms(4_000));
    assert!(settler.may_have_writer(at(5_999)));
    assert!(!settler.may_have_writer(at(6_000)));
}

#[test]
fn zero_turns_a_rule_off_and_the_maximum_means_never() {
    let written = |quiet, limit| {
        let mut settler = Settler::<()>::new(quiet, limit);
        settler.record(at(5), Written);
        settler.quiescence(at(5))
    };
    let (zero, max, until) = (Duration::ZERO, Duration::MAX, Instant::NEVER);
    assert_eq!(written(zero, zero), Settled);
    assert_eq!(written(zero, max), Open { until });
    assert_eq!(written(max, zero), Recent { until });
}

proptest! {
    /// The model keeps the whole history, and applies the rules to it as they are stated.
    #[test]
    fn it_settles_exactly_when_the_history_allows(
        steps in prop::collection::vec(
            (
                prop_oneof![0..2 * QUIET, LIMIT - 2..LIMIT + 2],
                prop::option::of(prop::sample::select(&[Written, Closed, Replaced, Touched][..])),
            ),
            1..40,
        ),
    ) {
        let (mut file, mut now, mut history) = (File::new(), 0, Vec::new());
        for (pause, activity) in steps {
            now += pause;
            file.after(pause);
            if let Some(activity) = activity {
                file.record(activity);
                history.push((now, activity));
            }
            let quiet_at = history.last().map_or(0, |(time, _)| time + QUIET);
            let closed_at = match history.iter().rfind(|(_, activity)| *activity != Touched) {
                Some((time, Written)) => time + LIMIT,
                _ => 0,
            };
            let until = at(quiet_at.max(closed_at));
            file.is(if now < closed_at {
                Open { until }
            } else if now < quiet_at {
                Recent { until }
            } else {
                Settled
            });
        }
    }
}
