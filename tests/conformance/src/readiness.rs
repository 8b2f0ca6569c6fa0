//! Waiting for a service, and losing it.

use std::time::Duration;

use tidegate::Generation;
use tidegate::readiness::{Dependants, Readiness};
use tidegate::runtime::{Runtime, RuntimeHandle, Task};
use tidegate::scope::{Cause, Scope, StepError, StepErrorKind};
use tidegate::time::{Clock, Timer};

on_every_runtime!(
    dependants_are_released_and_then_cancelled_by_a_failure,
    a_failure_before_ready_is_transient,
    a_wait_that_times_out_or_is_aborted_frees_its_slot,
    a_blocking_job_can_signal_and_wait,
);

const FIRST: Generation = Generation::FIRST;
const SHORT: Duration = Duration::from_millis(10);

/// A task that waits for the value, and then for its scope to be cancelled.
fn dependant(
    runtime: &RuntimeHandle,
    db: &Readiness<u8>,
    root: &Scope,
) -> Task<Result<(u8, Cause), StepError>> {
    let (db, scope) = (db.clone(), root.child("request").unwrap());
    runtime.spawn(async move {
        let value = *db.wait(&scope, Duration::MAX).await?;
        Ok((value, scope.cancelled().await))
    })
}

async fn until(runtime: &RuntimeHandle, condition: impl Fn() -> bool) {
    while !condition() {
        runtime.sleep(Duration::from_millis(1)).await;
    }
}

async fn dependants_are_released_and_then_cancelled_by_a_failure(runtime: RuntimeHandle) {
    let (db, root) = (
        Readiness::new("db", FIRST).unwrap(),
        Scope::root(runtime.clone()),
    );
    let tasks: Vec<_> = (0..50).map(|_| dependant(&runtime, &db, &root)).collect();
    until(&runtime, || db.dependants().waiting == 50).await;
    db.ready(FIRST, 7).unwrap();
    until(&runtime, || db.dependants().released == 50).await;
    db.fail(FIRST, "disk").unwrap();
    let lost = Cause::Dependency(db.lost().unwrap());
    for task in tasks {
        // One that had not yet returned from its wait is told there.
        match task.await.unwrap() {
            Ok(seen) => assert_eq!(seen, (7, lost.clone())),
            Err(error) => assert_eq!(error.cause(), Some(&lost)),
        }
    }
    assert!(!root.is_cancelled());
}

async fn a_failure_before_ready_is_transient(runtime: RuntimeHandle) {
    let db = Readiness::new("db", FIRST).unwrap();
    let task = dependant(&runtime, &db, &Scope::root(runtime.clone()));
    until(&runtime, || db.dependants().waiting == 1).await;
    db.fail(FIRST, "disk").unwrap();
    assert_eq!(
        task.await.unwrap().unwrap_err().kind(),
        StepErrorKind::Transient
    );
}

async fn a_wait_that_times_out_or_is_aborted_frees_its_slot(runtime: RuntimeHandle) {
    let db = Readiness::builder("db", FIRST)
        .max_dependants(1)
        .build()
        .unwrap();
    let (root, began) = (Scope::root(runtime.clone()), runtime.now());
    assert_eq!(
        db.wait(&root, SHORT).await.unwrap_err().kind(),
        StepErrorKind::TimedOut
    );
    assert!(runtime.now() - began >= SHORT);
    let task = dependant(&runtime, &db, &root);
    until(&runtime, || db.dependants().waiting == 1).await;
    task.abort();
    assert!(task.await.is_err());
    assert_eq!(db.dependants(), Dependants::default());
}

async fn a_blocking_job_can_signal_and_wait(runtime: RuntimeHandle) {
    let db = Readiness::new("db", FIRST).unwrap();
    let service = db.clone();
    let job = runtime.unblock(move || {
        service.ready(FIRST, 7).unwrap();
        service.until_lost_blocking(Duration::MAX)
    });
    assert_eq!(db.until_ready().await, Ok(&7));
    db.shutdown(FIRST).unwrap();
    assert_eq!(job.await.unwrap().unwrap().failure(), None);
}
