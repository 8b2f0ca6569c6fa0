use std::cell::Cell;
use std::future::ready;
use std::time::Duration;

use tidegate_core::runtime::ManualRuntime;
use tidegate_core::scope::{Backoff, Retry, RetryBudget, Scope, StepError};
use tidegate_core::time::{Clock, Instant};

use crate::overload::ms;

/// How many attempts `calls` calls make, if each fails at once.
fn attempts(
    runtime: &ManualRuntime,
    budget: &RetryBudget,
    calls: usize,
    fail: fn() -> StepError,
) -> usize {
    let (scope, attempts) = (Scope::root(runtime.clone()), Cell::new(0));
    let retry = Retry::default().backoff(Backoff::new(Duration::ZERO, Duration::ZERO).unwrap());
    for _ in 0..calls {
        let call = scope.retry_on(budget, "call", retry, |_| {
            attempts.set(attempts.get() + 1);
            ready(Err::<(), _>(fail()))
        });
        assert!(
            runtime
                .block_on(call)
                .unwrap_err()
                .to_string()
                .ends_with("busy")
        );
    }
    attempts.get()
}

#[test]
fn retries_are_a_share_of_first_attempts_with_a_small_floor() {
    let (runtime, budget) = (ManualRuntime::new(), RetryBudget::percent(5).unwrap());
    let busy = || StepError::transient("busy");
    assert_eq!(attempts(&runtime, &budget, 1_000, busy), 1_000 + 10 + 50);
    assert_eq!(attempts(&runtime, &budget.clone(), 2, busy), 2);
    runtime.clock().advance(ms(10_000));
    assert_eq!(attempts(&runtime, &budget, 2, busy), 3);

    // A failure that is not retried takes nothing, and a long calm saves up only so much.
    assert_eq!(
        attempts(&runtime, &budget, 10_000, || StepError::failed("busy")),
        10_000
    );
    assert_eq!(attempts(&runtime, &budget, 101, busy), 101 + 100 + 5);
    assert_eq!(
        RetryBudget::percent(101).unwrap_err().setting(),
        "retry budget"
    );
}

#[test]
fn a_failure_can_name_the_least_pause() {
    let run = |deadline, pause| {
        let runtime = ManualRuntime::new();
        let scope = Scope::root(runtime.clone())
            .child_within("request", deadline)
            .unwrap();
        let mut replies =
            [Err(StepError::transient("busy").retry_after(pause)), Ok(())].into_iter();
        let ended = runtime
            .block_on(scope.retry("call", Retry::default(), |_| ready(replies.next().unwrap())));
        (
            ended.map_err(|error| error.least_pause()),
            runtime.now() - Instant::ZERO,
        )
    };
    let (ended, waited) = run(Duration::MAX, ms(40_000));
    assert!(
        ended.is_ok() && (ms(40_000)..=ms(50_000)).contains(&waited),
        "{waited:?}"
    );
    assert_eq!(
        run(ms(30_000), ms(40_000)),
        (Err(Some(ms(40_000))), Duration::ZERO)
    );
    assert_eq!(
        run(Duration::MAX, Duration::MAX),
        (Err(Some(Duration::MAX)), Duration::ZERO)
    );
}
