//! The gate and its scopes.

use std::future::pending;
use std::time::Duration;

use futures_lite::StreamExt;
use tidegate::lifecycle::{Lifecycle, Phase};
use tidegate::runtime::{Runtime, RuntimeHandle};
use tidegate::scope::{Backoff, Cause, Retry, Scope, StepError};
use tidegate::time::{Clock, Timer};

on_every_runtime!(
    a_drain_waits_for_admitted_work_and_its_follow_ups,
    work_left_at_the_deadline_is_counted_and_abandoned,
    a_task_that_panics_or_is_aborted_releases_its_guard,
    a_task_sees_every_phase,
    a_step_that_times_out_is_retried,
);

const SHORT: Duration = Duration::from_millis(10);

async fn a_drain_waits_for_admitted_work_and_its_follow_ups(runtime: RuntimeHandle) {
    let gate = Lifecycle::new();
    let (settled, count) = std::sync::mpsc::channel();
    for _ in 0..20 {
        let (guard, closed) = (gate.admit_owned().unwrap(), gate.closed());
        let (spawner, settled) = (runtime.clone(), settled.clone());
        runtime.spawn(async move {
            closed.await;
            let (follow_up, sleep) = (guard.follow_up(), spawner.sleep(SHORT));
            spawner.spawn(async move {
                sleep.await;
                settled.send(()).unwrap();
                drop(follow_up);
            });
        });
    }
    gate.close();
    assert!(gate.admit().is_err());
    assert_eq!(gate.idle(&runtime, Duration::MAX).await, 0);
    assert_eq!(count.try_iter().count(), 20);
}

async fn work_left_at_the_deadline_is_counted_and_abandoned(runtime: RuntimeHandle) {
    let gate = Lifecycle::new();
    let (guard, scope) = (gate.admit_owned(), gate.scope(runtime.clone()));
    let task = runtime.spawn(async move {
        let _guard = guard;
        scope.run(pending::<()>()).await
    });
    gate.close();
    let began = runtime.now();
    assert_eq!(gate.idle(&runtime, SHORT).await, 1);
    assert!(runtime.now() - began >= SHORT);
    gate.abandon();
    assert_eq!(gate.idle(&runtime, Duration::MAX).await, 0);
    assert_eq!(
        task.await.unwrap().unwrap_err().cause(),
        Some(&Cause::Abandoned)
    );
}

async fn a_task_that_panics_or_is_aborted_releases_its_guard(runtime: RuntimeHandle) {
    let gate = Lifecycle::new();
    let (first, second) = (gate.admit_owned(), gate.admit_owned());
    runtime.spawn(async move { assert!(first.is_err(), "boom") });
    let stuck = runtime.spawn(async move {
        let _guard = second;
        pending::<()>().await;
    });
    gate.close();
    stuck.abort();
    assert_eq!(gate.idle(&runtime, Duration::MAX).await, 0);
}

async fn a_task_sees_every_phase(runtime: RuntimeHandle) {
    let gate = Lifecycle::new();
    let phases = runtime.spawn(gate.phases().collect::<Vec<_>>());
    runtime.sleep(SHORT).await;
    gate.close();
    assert_eq!(
        phases.await.unwrap(),
        [Phase::Serving, Phase::Draining, Phase::Closing]
    );
}

async fn a_step_that_times_out_is_retried(runtime: RuntimeHandle) {
    let backoff = Backoff::new(SHORT, SHORT).unwrap();
    let retry = Retry::default().backoff(backoff).attempt_timeout(SHORT);
    let (root, began) = (Scope::root(runtime.clone()), runtime.now());
    let task = runtime.spawn(async move {
        root.retry("fetch", retry, |_| pending::<Result<(), StepError>>())
            .await
    });
    assert_eq!(
        task.await.unwrap().unwrap_err().to_string(),
        "fetch#3: timed out"
    );
    assert!(runtime.now() - began >= SHORT * 4);
}
