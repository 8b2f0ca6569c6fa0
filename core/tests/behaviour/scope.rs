use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use tidegate_core::runtime::ManualRuntime;
use tidegate_core::scope::{
    Backoff, Cause, InvalidTenant, Retry, Scope, StepError, StepErrorKind, Tenant, TooDeep,
};
use tidegate_core::time::{Clock, Instant, Timer};

use crate::support::{NEVER, clock, ms, root, start, tenant};

async fn forever(_: Scope) -> Result<(), StepError> {
    pending().await
}

#[test]
fn children_inherit_clock_tenant_path_and_deadline() {
    let (root, now) = (root(), clock().now());
    let request = root.child_for("request", tenant("acme")).unwrap();
    let step = request
        .child_within("fetch", ms(10))
        .unwrap()
        .child_within("parse", ms(99))
        .unwrap();
    assert_eq!(
        (root.tenant(), root.deadline(), root.path().depth()),
        (None, None, 0)
    );
    assert_eq!(
        (step.tenant(), step.deadline()),
        (Some(&tenant("acme")), Some(now + ms(10)))
    );
    assert_eq!(step.path().to_string(), "request/fetch/parse");
    assert_eq!(
        step.child_for("as", tenant("other")).unwrap().tenant(),
        Some(&tenant("other"))
    );
    assert!(step.check().is_ok());
    clock().advance(ms(10));
    assert_eq!(step.timer().now(), now + ms(10));
    assert_eq!(
        step.check().unwrap_err().to_string(),
        "request/fetch/parse: timed out"
    );
}

#[test]
fn cancellation_flows_down_only() {
    let root = root();
    let [branch, sibling] = ["a", "b"].map(|name| root.child(name).unwrap());
    let leaf = branch.child("dropped").unwrap().child("leaf").unwrap();
    let waiters: Vec<_> = (0..100).map(|_| start(leaf.cancelled())).collect();
    branch.clone().cancel();
    assert!(
        waiters
            .into_iter()
            .all(|waiter| waiter.done() == Cause::Host)
    );
    assert!(branch.is_cancelled() && !root.is_cancelled() && !sibling.is_cancelled());
    assert_eq!(
        start(branch.child("late").unwrap().cancelled()).done(),
        Cause::Host
    );
}

#[test]
fn the_first_cause_stands() {
    let gate = tidegate_core::lifecycle::Lifecycle::new();
    let root = gate.scope(clock());
    let [early, late] = ["a", "b"].map(|name| root.child(name).unwrap());
    early.cancel();
    gate.abandon();
    late.cancel();
    assert_eq!(
        [early.cause(), late.cause()],
        [Some(Cause::Host), Some(Cause::Abandoned)]
    );
}

#[test]
fn a_path_is_at_most_64_deep() {
    let deepest = (0..64).fold(root(), |scope, _| scope.child("step").unwrap());
    let error = start(deepest.within("more", NEVER, forever))
        .done()
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.path().depth()),
        (StepErrorKind::Failed, 64)
    );
    assert_eq!(
        error.downcast_ref::<TooDeep>().unwrap().to_string(),
        "steps are nested too deeply (limit 64)"
    );
}

#[test]
fn a_step_name_stays_on_one_line() {
    let path = root().child("a\nb\u{1b}").unwrap().path();
    assert_eq!(path.to_string(), r"a\nb\u{1b}");
    assert!(path.steps().eq(["a\nb\u{1b}"]));
}

#[test]
fn tenant_names_have_a_length_and_an_alphabet() {
    for name in [
        "a",
        "Az09-_.:",
        "ann+pay@example.com",
        "auth0|5f7c",
        "a/b==",
        &"x".repeat(128),
    ] {
        assert_eq!(tenant(name).as_str(), name);
    }
    assert_eq!(Tenant::new(""), Err(InvalidTenant::Empty));
    assert_eq!(
        Tenant::new(&"x".repeat(129)),
        Err(InvalidTenant::TooLong { len: 129 })
    );
    for found in [' ', '\\', ',', '%', '"', '\n', '\0', '(', 'é', '٣'] {
        assert_eq!(
            Tenant::new(&format!("ab{found}")),
            Err(InvalidTenant::Character { found, at: 2 })
        );
    }
}

#[test]
fn tenants_of_every_length_compare_and_hash_as_their_names() {
    let names: Vec<_> = (1..=128)
        .flat_map(|len| ["a".repeat(len), "b".repeat(len)])
        .collect();
    let tenants: std::collections::HashSet<_> = names.iter().map(|name| tenant(name)).collect();
    for name in &names {
        assert_eq!(
            tenants.get(name.as_str()).map(Tenant::as_str),
            Some(&**name)
        );
        for other in &names {
            assert_eq!(
                tenant(name).partial_cmp(&tenant(other)),
                Some(name.cmp(other))
            );
            assert_eq!(tenant(name) == tenant(other), name == other);
        }
    }
}

#[test]
fn a_step_ends_at_its_budget_or_its_parents_deadline() {
    for (outer, inner) in [(NEVER, ms(10)), (ms(10), ms(99)), (ms(10), NEVER)] {
        let parent = root().child_within("outer", outer).unwrap();
        let handed_out = Cell::new(None);
        let step = start(parent.within("inner", inner, |scope| {
            handed_out.set(Some(scope.clone()));
            forever(scope)
        }));
        clock().advance(ms(9));
        assert!(!step.is_woken());
        clock().advance(ms(1));
        assert_eq!(
            step.done().unwrap_err().to_string(),
            "outer/inner: timed out"
        );
        assert_eq!(
            (handed_out.take().unwrap().cause(), parent.cause()),
            (Some(Cause::TimedOut), None)
        );
    }
}

#[test]
fn on_a_tie_the_result_wins_then_the_timeout_then_the_cancellation() {
    for (work, budget, expected) in [
        (10, 10, Ok(())),
        (99, 10, Err(StepErrorKind::TimedOut)),
        (99, 11, Err(StepErrorKind::Cancelled)),
    ] {
        let root = root();
        let step = start(root.within("step", ms(budget), |_| async move {
            clock().sleep(ms(work)).await;
            Ok(())
        }));
        root.cancel();
        clock().advance(ms(10));
        assert_eq!(step.done().map_err(|error| error.kind()), expected);
    }
}

#[test]
fn budgets_of_zero_and_never_work() {
    let root = root();
    assert_eq!(
        start(root.within("quick", Duration::ZERO, |_| async { Ok(7) }))
            .done()
            .unwrap(),
        7
    );
    let error = start(root.within("slow", Duration::ZERO, forever))
        .done()
        .unwrap_err();
    assert_eq!(error.kind(), StepErrorKind::TimedOut);
    start(root.sleep(Duration::ZERO)).done().unwrap();
    let (mut step, mut sleep) = (
        start(root.within("slow", NEVER, forever)),
        start(root.sleep(NEVER)),
    );
    assert!(step.is_pending() && sleep.is_pending() && clock().next_deadline().is_none());
}

#[test]
fn a_step_under_a_cancelled_scope_is_not_started() {
    let (root, started) = (root(), Cell::new(false));
    root.cancel();
    let step = root.within("step", NEVER, |_| {
        started.set(true);
        async { Ok(()) }
    });
    assert_eq!(
        start(step).done().unwrap_err().to_string(),
        "step: cancelled: stopped by the host"
    );
    assert!(!started.get());
}

#[test]
fn an_error_keeps_the_path_of_the_innermost_step() {
    let root = root();
    let nested = root.within("outer", NEVER, |outer| async move {
        let full = std::io::Error::other("disk full");
        outer
            .within("inner", NEVER, |_| async { Err::<(), _>(full.into()) })
            .await
    });
    let error = start(nested).done().unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string()),
        (StepErrorKind::Failed, "outer/inner: disk full".into())
    );
    assert!(error.downcast_ref::<std::io::Error>().is_some());
}

#[test]
fn a_dropped_step_leaves_no_timer() {
    let root = root();
    assert!(start(root.within("step", ms(10), forever)).is_pending());
    assert_eq!(clock().next_deadline(), None);
}

#[test]
fn a_sleep_never_outlasts_the_deadline() {
    let scope = root().child_within("step", ms(10)).unwrap();
    let (fits, too_long) = (start(scope.sleep(ms(10))), start(scope.sleep(ms(11))));
    clock().advance(ms(20));
    assert!(fits.done().is_ok());
    assert_eq!(too_long.done().unwrap_err().kind(), StepErrorKind::TimedOut);
}

/// Retries a step that always ends in `error`, and gives the path and start of each attempt.
fn attempts(
    retry: Retry,
    error: fn() -> Option<StepError>,
) -> (StepError, Vec<(String, Duration)>) {
    let (runtime, seen) = (ManualRuntime::new(), RefCell::new(Vec::new()));
    let root = Scope::root(runtime.clone());
    let ended = runtime.block_on(root.retry("fetch", retry, |scope| {
        assert!(!scope.is_cancelled());
        seen.borrow_mut()
            .push((scope.path().to_string(), runtime.now() - Instant::ZERO));
        async move {
            match error() {
                Some(error) => Err(error),
                None => forever(scope).await,
            }
        }
    }));
    (ended.unwrap_err(), seen.take())
}

#[test]
fn transient_failures_are_retried_with_capped_doubling_pauses() {
    let retry = Retry::new(6)
        .unwrap()
        .backoff(Backoff::new(ms(100), ms(500)).unwrap());
    let (error, seen) = attempts(retry, || Some(StepError::transient("busy")));
    assert_eq!((error.to_string(), seen.len()), ("fetch#6: busy".into(), 6));
    assert_eq!((&*seen[0].0, &*seen[1].0), ("fetch#1", "fetch#2"));
    for (pair, full) in seen.windows(2).zip([100, 200, 400, 500, 500]) {
        assert!(
            (ms(full / 2)..=ms(full)).contains(&(pair[1].1 - pair[0].1)),
            "{seen:?}"
        );
    }
}

#[test]
fn timeouts_are_retried_in_a_fresh_scope() {
    let no_pause = Backoff::new(Duration::ZERO, Duration::ZERO).unwrap();
    let (error, seen) = attempts(
        Retry::default().backoff(no_pause).attempt_timeout(ms(10)),
        || None,
    );
    assert_eq!(error.to_string(), "fetch#3: timed out");
    assert!(seen.iter().map(|attempt| attempt.1).eq([0, 10, 20].map(ms)));
}

#[test]
fn failures_and_cancellations_are_not_retried() {
    assert_eq!(
        attempts(Retry::default(), || Some(StepError::failed("no")))
            .1
            .len(),
        1
    );
    assert_eq!(
        attempts(Retry::default(), || Some(Cause::Host.into()))
            .1
            .len(),
        1
    );
}

#[test]
fn cancellation_or_the_deadline_ends_a_pause_at_once() {
    for kind in [StepErrorKind::Cancelled, StepErrorKind::TimedOut] {
        let (scope, tries) = (
            root().child_within("request", ms(10)).unwrap(),
            Cell::new(0),
        );
        let retry = start(scope.retry("fetch", Retry::default(), |_| {
            tries.set(tries.get() + 1);
            async { Err::<(), _>(StepError::transient("busy")) }
        }));
        match kind {
            StepErrorKind::Cancelled => scope.cancel(),
            _ => clock().advance(ms(10)),
        }
        assert_eq!((retry.done().unwrap_err().kind(), tries.get()), (kind, 1));
    }
}

#[test]
fn pauses_are_jittered_and_never_overflow() {
    let pauses: BTreeSet<_> = (0..100).map(|_| Backoff::default().delay(1)).collect();
    assert!(pauses.len() > 50);
    let uncapped = Backoff::new(Duration::from_nanos(1), NEVER).unwrap();
    assert!((0..200).all(|failures| uncapped.delay(failures) <= uncapped.delay(failures + 2)));
    assert_eq!(uncapped.delay(u32::MAX), NEVER);
}
