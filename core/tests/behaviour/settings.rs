//! The ranges of settings, and how config files spell them.

use std::fmt::Debug;
use std::time::Duration;

use serde_json::{from_str, json, to_string, to_value};
use tidegate_core::SettingError;
use tidegate_core::admission::{Admission, Overflow, Policy, StaticPolicy};
use tidegate_core::fixed::Name;
use tidegate_core::lifecycle::{Phase, Plan};
use tidegate_core::readiness::Readiness;
use tidegate_core::scope::{Backoff, Retry};
use tidegate_core::time::{Clock, Instant, ManualClock};

use crate::support::{FIRST, NEVER, ms, start, tenant};

#[track_caller]
fn refused<T: Debug>(built: Result<T, SettingError>, message: &str) {
    assert_eq!(built.unwrap_err().to_string(), message);
}

#[test]
fn both_kinds_of_policy_refuse_what_is_out_of_range() {
    macro_rules! both {
        ($permits:expr $(, $setter:ident($value:expr))? => $message:expr) => {
            refused(Policy::<u8>::builder($permits)$(.$setter($value))?.build(), $message);
            refused(StaticPolicy::<u8>::builder($permits)$(.$setter($value))?.build(), $message);
        };
    }
    both!(0 => "permits is 0, but must be at least 1");
    both!(1 << 31 => "permits is 2147483648, but must be at most 2147483647");
    both!(4, per_tenant_limit(0) => "per_tenant_limit is 0, but must be at least 1");
    both!(4, reserve(5) => "reserve is 5, but must be at most 4");
    both!(4, queue_per_tenant(65_537) => "queue_per_tenant is 65537, but must be at most 65536");
    both!(4, queue_total(65_537) => "queue_total is 65537, but must be at most 65536");
    both!(4, max_debt(Duration::ZERO) => "max_debt is 0, but must be at least 1ms");
    both!(4, max_debt(NEVER) => "max_debt is never, but must be at most 86400s");
}

#[test]
fn weights_have_a_range_and_a_number() {
    for (weights, message) in [
        (vec![(7, 0)], "weight is 0, but must be at least 1"),
        (
            vec![(1, 1), (7, 1001)],
            "weight is 1001, but must be at most 1000",
        ),
        (
            (0..5001).map(|tenant| (tenant, 2)).collect(),
            "the number of weights is 5001, but must be at most 5000",
        ),
    ] {
        refused(Policy::builder(1).weights(weights.clone()).build(), message);
        refused(
            StaticPolicy::builder(1).weights(weights.leak()).build(),
            message,
        );
    }
}

#[test]
fn the_largest_policy_works_until_the_end_of_time() {
    let policy = Policy::builder(i32::MAX as usize)
        .per_tenant_limit(1)
        .reserve(i32::MAX as usize)
        .queue_per_tenant(65_536)
        .queue_total(65_536)
        .weights((0..5000).map(|tenant| (tenant, 1000)))
        .max_debt(Duration::from_secs(86_400))
        .max_wait(NEVER - ms(1));
    let clock = ManualClock::new();
    let pool = Admission::with_timer(policy.charge_by_time().build().unwrap(), clock.clone());
    let (held, waiter) = (pool.try_acquire(&1), start(pool.acquire(&1)));
    clock.advance(NEVER);
    drop(held);
    assert!(waiter.done().is_ok() && clock.now() < Instant::NEVER);
}

#[test]
fn a_plan_has_defaults_and_only_its_grace_may_be_zero() {
    let plan = Plan::default();
    assert_eq!(
        [plan.drain_grace(), plan.deadline(), plan.flush_timeout()],
        [5_000, 15_000, 5_000].map(ms)
    );
    assert_eq!(
        Plan::builder()
            .drain_grace(Duration::ZERO)
            .build()
            .unwrap()
            .total(),
        ms(20_000)
    );
    refused(
        Plan::builder().deadline(Duration::ZERO).build(),
        "deadline is 0, but must be more than zero",
    );
    refused(
        Plan::builder().flush_timeout(Duration::ZERO).build(),
        "flush_timeout is 0, but must be more than zero",
    );
    assert_eq!(
        Plan::builder().deadline(NEVER).build().unwrap().total(),
        NEVER
    );
}

#[test]
fn a_readiness_has_a_name_and_a_cap_in_range() {
    let long = "x".repeat(129).leak();
    for (name, message) in [
        (
            "",
            "the name's length in bytes is 0, but must be at least 1",
        ),
        (
            long,
            "the name's length in bytes is 129, but must be at most 128",
        ),
    ] {
        refused(Readiness::<()>::new(name, FIRST), message);
        refused(Name::new(name), message);
    }
    let capped = |cap| {
        Readiness::<()>::builder(&long[1..], FIRST)
            .max_dependants(cap)
            .build()
    };
    refused(capped(0), "max_dependants is 0, but must be at least 1");
    refused(
        capped(65_537),
        "max_dependants is 65537, but must be at most 65536",
    );
    assert!(capped(65_536).is_ok());
}

#[test]
fn a_retry_has_an_attempt_and_a_cap_above_its_first_pause() {
    refused(Retry::new(0), "attempts is 0, but must be at least 1");
    refused(
        Backoff::new(ms(2), ms(1)),
        "backoff cap is 1ms, but must be at least 2ms",
    );
}

#[test]
fn instants_saturate() {
    let soon = Instant::ZERO + ms(1);
    assert_eq!(
        (soon + NEVER, Instant::NEVER + ms(1)),
        (Instant::NEVER, Instant::NEVER)
    );
    assert_eq!(
        (Instant::ZERO - soon, Instant::NEVER - soon),
        (Duration::ZERO, NEVER)
    );
    let now = std::time::Instant::now();
    assert_eq!(
        (Instant::from(now).to_std(), Instant::NEVER.to_std()),
        (Some(now), None)
    );
}

#[test]
fn a_plan_is_spelled_in_milliseconds() {
    assert_eq!(from_str::<Plan>("{}").unwrap(), Plan::default());
    let plan = Plan::builder()
        .drain_grace(Duration::ZERO)
        .deadline(NEVER)
        .build()
        .unwrap();
    let text = r#"{"drain_grace_ms":0,"deadline_ms":"never","flush_timeout_ms":5000}"#;
    assert_eq!(
        (to_string(&plan).unwrap(), from_str(text).unwrap()),
        (text.into(), plan)
    );
    let brief = Plan::builder()
        .deadline(Duration::from_nanos(1))
        .build()
        .unwrap();
    assert_eq!(to_value(brief).unwrap()["deadline_ms"], 1);
    assert_eq!(to_value(Phase::Draining).unwrap(), "draining");
}

#[test]
fn a_bad_plan_names_its_key() {
    for (text, message) in [
        (
            r#"{"deadline_ms":0}"#,
            "deadline_ms is 0, but must be more than zero",
        ),
        (
            r#"{"flush_timeout_ms":0}"#,
            "flush_timeout_ms is 0, but must be more than zero",
        ),
        (r#"{"deadline":5}"#, "unknown field `deadline`"),
        (
            r#"{"deadline_ms":-1}"#,
            "expected a whole number of milliseconds, or \"never\"",
        ),
        (
            r#"{"deadline_ms":"5s"}"#,
            "expected a whole number of milliseconds, or \"never\"",
        ),
    ] {
        let error = from_str::<Plan>(text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_policy_needs_only_its_permits() {
    let policy: Policy = from_str(r#"{"permits":4}"#).unwrap();
    assert_eq!(policy, Policy::builder(4).build().unwrap());
    let spelled = json!({
        "permits": 4, "per_tenant_limit": null, "reserve": 0, "charge": "count",
        "queue_per_tenant": 1024, "queue_total": 4096, "overflow": "displace",
        "max_wait_ms": null, "max_debt_ms": 60_000, "weights": {},
        "initial_permits": null, "quota": null, "quotas": null,
    });
    assert_eq!(to_value(policy).unwrap(), spelled);
}

#[test]
fn every_setting_of_a_policy_survives_a_round_trip() {
    let policy = Policy::builder(16)
        .per_tenant_limit(8)
        .reserve(2)
        .queue_per_tenant(5)
        .queue_total(6)
        .overflow(Overflow::Refuse)
        .max_wait(ms(250))
        .max_debt(ms(900))
        .weight(tenant("acme"), 3);
    let policy = policy.charge_by_time().build().unwrap();
    assert_eq!(
        from_str::<Policy>(&to_string(&policy).unwrap()).unwrap(),
        policy
    );
}

#[test]
fn a_bad_policy_names_its_key() {
    for (text, message) in [
        ("{}", "missing field `permits`"),
        (r#"{"permits":0}"#, "permits is 0, but must be at least 1"),
        (r#"{"permits":1,"reserv":1}"#, "unknown field `reserv`"),
        (
            r#"{"permits":1,"charge":"bytes"}"#,
            "expected one of `count`, `time`, `cost`",
        ),
        (
            r#"{"permits":1,"max_debt_ms":0}"#,
            "max_debt_ms is 0, but must be at least 1ms",
        ),
        (
            r#"{"permits":1,"weights":{"acme":0}}"#,
            r#"tenant "acme": weight is 0"#,
        ),
        (
            r#"{"permits":1,"weights":{"a\nb":1}}"#,
            r#"tenant "a\nb": the name has '\n' at byte 1"#,
        ),
    ] {
        let error = from_str::<Policy>(text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_resized_policy_is_the_one_that_would_have_been_built() {
    let old = Policy::builder(16).weight('a', 3).build().unwrap();
    let resized = old.into_builder().permits(64).clear_weights().build();
    assert_eq!(resized, Policy::builder(64).build());
}

#[test]
fn a_policy_tells_what_it_was_built_with() {
    use tidegate_core::admission::{Charge, Overflow, Policy};

    let builder = Policy::<u8>::builder(9);
    assert_eq!(builder.clone().build().unwrap().per_tenant_limit(), 9);
    let builder = builder
        .per_tenant_limit(2)
        .reserve(3)
        .queue_per_tenant(4)
        .queue_total(5);
    let builder = builder
        .max_debt(ms(6))
        .max_wait(ms(7))
        .overflow(Overflow::Refuse);
    let policy = builder.charge_by_time().build().unwrap();
    assert_eq!(
        [
            policy.per_tenant_limit(),
            policy.reserve(),
            policy.queue_per_tenant(),
            policy.queue_total()
        ],
        [2, 3, 4, 5]
    );
    assert_eq!((policy.max_debt(), policy.max_wait()), (ms(6), ms(7)));
    assert_eq!(
        (policy.overflow(), policy.charge()),
        (Overflow::Refuse, Charge::Time)
    );
}
