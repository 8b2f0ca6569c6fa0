//! The timer, the spawner and the blocking pool.

use std::future::pending;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use futures_lite::future::poll_once;
use tidegate::runtime::{Runtime, RuntimeHandle, TaskError};
use tidegate::scope::{Cause, Scope};
use tidegate::time::{Clock, Instant, Timer};

on_every_runtime!(
    a_sleep_ends_no_earlier_than_its_deadline,
    extreme_deadlines_work,
    a_dropped_task_handle_detaches,
    abort_drops_the_work_before_the_task_ends,
    a_panic_is_contained_and_releases_what_was_held,
    blocking_work_leaves_the_executor_free,
    an_isolated_task_may_block_and_still_use_the_timer,
    a_foreign_thread_can_spawn_and_sleep,
);

const SHORT: Duration = Duration::from_millis(10);

async fn a_sleep_ends_no_earlier_than_its_deadline(runtime: RuntimeHandle) {
    let deadline = runtime.now() + SHORT;
    runtime.sleep_until(deadline).await;
    assert!(runtime.now() >= deadline);
}

async fn extreme_deadlines_work(runtime: RuntimeHandle) {
    runtime.sleep(Duration::ZERO).await;
    runtime.sleep_until(Instant::ZERO).await;
    assert!(
        runtime
            .timeout(SHORT, runtime.sleep(Duration::MAX))
            .await
            .is_err()
    );
    let last = Instant::from_nanos(u64::MAX - 1);
    assert_eq!(poll_once(runtime.sleep_until(last)).await, None);
}

async fn a_dropped_task_handle_detaches(runtime: RuntimeHandle) {
    let done = Scope::root(runtime.clone());
    let (signal, sleep) = (done.clone(), runtime.sleep(SHORT));
    drop(runtime.spawn(async move {
        sleep.await;
        signal.cancel();
    }));
    assert_eq!(done.cancelled().await, Cause::Host);
}

async fn abort_drops_the_work_before_the_task_ends(runtime: RuntimeHandle) {
    let held = Arc::new(());
    let inside = held.clone();
    let task = runtime.spawn(async move {
        let _held = inside;
        pending::<()>().await;
    });
    runtime.sleep(SHORT).await;
    task.abort();
    assert_eq!(task.await, Err(TaskError::Aborted));
    assert_eq!(Arc::strong_count(&held), 1);
}

async fn a_panic_is_contained_and_releases_what_was_held(runtime: RuntimeHandle) {
    let held = Arc::new(());
    let (a, b) = (held.clone(), held.clone());
    let task = runtime.spawn(async move { panic!("boom {a:?}") });
    let job = runtime.unblock(move || panic!("boom {b:?}"));
    for outcome in [task.await, job.await] {
        let Err::<(), _>(TaskError::Panicked(panic)) = outcome else {
            panic!("{outcome:?}")
        };
        assert_eq!(panic.message(), "boom ()");
    }
    assert_eq!(Arc::strong_count(&held), 1);
    assert_eq!(runtime.spawn(async { 7 }).await, Ok(7));
}

async fn blocking_work_leaves_the_executor_free(runtime: RuntimeHandle) {
    let (send, receive) = mpsc::channel();
    let job = runtime.unblock(move || receive.recv());
    runtime
        .spawn(async move { send.send(7) })
        .await
        .unwrap()
        .unwrap();
    assert_eq!(job.await, Ok(Ok(7)));
}

async fn an_isolated_task_may_block_and_still_use_the_timer(runtime: RuntimeHandle) {
    let (send, receive) = mpsc::channel();
    let timer = runtime.clone();
    let isolated = runtime.isolate(async move {
        timer.sleep(SHORT).await;
        receive.recv()
    });
    runtime.sleep(SHORT * 2).await;
    runtime
        .spawn(async move { send.send(7) })
        .await
        .unwrap()
        .unwrap();
    assert_eq!(isolated.await, Ok(Ok(7)));
}

async fn a_foreign_thread_can_spawn_and_sleep(runtime: RuntimeHandle) {
    let spawn = move || {
        let sleep = runtime.sleep(SHORT);
        runtime.spawn(async {
            sleep.await;
            7
        })
    };
    let task = thread::spawn(spawn).join().unwrap();
    assert_eq!(task.await, Ok(7));
}

/// tokio's sleep is not `Unpin`, as tokio's own is not.
#[test]
fn runtimes_and_their_sleeps_can_cross_threads() {
    fn shared<R: Timer<Sleep: Send + Sync> + Send + Sync + Unpin>() {}
    fn with_unpin_sleep<R: Timer<Sleep: Send + Sync + Unpin> + Send + Sync + Unpin>() {}
    shared::<tidegate::runtime::ManualRuntime>();
    with_unpin_sleep::<tidegate::runtime::Threads>();
    #[cfg(feature = "tokio")]
    shared::<tidegate::runtime::Tokio>();
    #[cfg(feature = "smol")]
    with_unpin_sleep::<tidegate::runtime::Smol>();
    #[cfg(feature = "async-std")]
    with_unpin_sleep::<tidegate::runtime::AsyncStd>();
}
