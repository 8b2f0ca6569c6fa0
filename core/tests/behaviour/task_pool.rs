use std::future::pending;
use std::sync::Arc;

use tidegate_core::admission::{Admission, Policy, PoolError, Refusal, TaskPool};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::{ManualRuntime, TaskError};
use tidegate_core::scope::{Cause, Scope};
use tidegate_core::time::{Clock, Instant};

use crate::support::{ms, tenant};

/// One permit, and room for four waiters.
fn pool() -> (ManualRuntime, Scope, Admission, TaskPool) {
    let runtime = ManualRuntime::new();
    let root = Scope::root(runtime.clone());
    let policy = Policy::builder(1)
        .queue_per_tenant(4)
        .max_wait(ms(1000))
        .build()
        .unwrap();
    let fair = Admission::with_timer(policy, runtime.clone());
    let pool = TaskPool::new(runtime.clone(), &root, fair.clone()).unwrap();
    (runtime, root, fair, pool)
}

#[test]
fn tasks_take_turns_in_child_scopes_of_their_tenant() {
    let (runtime, _, fair, pool) = pool();
    let tasks = ["a", "a", "a", "b"].map(|name| {
        let work = |scope: Scope| async move {
            let began = scope.timer().now() - Instant::ZERO;
            scope.sleep(ms(10)).await.unwrap();
            format!(
                "{} for {} at {began:?}",
                scope.path(),
                scope.tenant().unwrap()
            )
        };
        pool.spawn(tenant(name), work).unwrap()
    });
    assert_eq!(
        tasks.map(|task| runtime.block_on(task).unwrap()),
        [
            "pool/task for a at 0ns",
            "pool/task for a at 10ms",
            "pool/task for a at 30ms",
            "pool/task for b at 20ms"
        ]
    );
    assert_eq!(fair.load().in_flight, 0);
}

#[test]
fn a_refused_task_is_not_spawned_and_a_queued_one_can_time_out() {
    let (runtime, _, _, pool) = pool();
    let mut tasks: Vec<_> = (0..5)
        .map(|_| pool.spawn(tenant("a"), |_| pending::<()>()).unwrap())
        .collect();
    let held = Arc::new(());
    let inside = held.clone();
    let refused = pool.spawn(tenant("a"), |_| async { inside });
    assert!(matches!(
        refused,
        Err(PoolError::Refused(Refusal::TenantAtCapacity {
            limit: 4,
            ..
        }))
    ));
    assert_eq!(Arc::strong_count(&held), 1);
    let outcome = runtime.block_on(tasks.pop().unwrap());
    assert!(matches!(
        outcome,
        Err(PoolError::Refused(Refusal::TimedOut { .. }))
    ));
    assert_eq!(runtime.now() - Instant::ZERO, ms(1000));
}

#[test]
fn a_panic_is_the_outcome_and_frees_the_permit() {
    let (runtime, _, _, pool) = pool();
    let early = pool
        .spawn(tenant("a"), |_| -> std::future::Ready<()> {
            panic!("boom")
        })
        .unwrap();
    let late = pool
        .spawn(tenant("a"), |_| async { panic!("boom") })
        .unwrap();
    let next = pool.spawn(tenant("a"), |_| async { 7 }).unwrap();
    for task in [early, late] {
        assert_eq!(
            runtime.block_on(task).unwrap_err().to_string(),
            r#"the task panicked: "boom""#
        );
    }
    assert_eq!(runtime.block_on(next).unwrap(), 7);
}

#[test]
fn aborting_frees_the_permit_or_the_place() {
    let (runtime, _, fair, pool) = pool();
    let tasks = [(); 2].map(|()| pool.spawn(tenant("a"), |_| pending::<()>()).unwrap());
    runtime.run_until_stalled();
    for task in tasks.into_iter().rev() {
        task.abort();
        assert!(matches!(
            runtime.block_on(task),
            Err(PoolError::Task(TaskError::Aborted))
        ));
    }
    assert_eq!(fair.load(), Default::default());
}

#[test]
fn cancelling_refuses_new_and_queued_work_and_tells_running_work() {
    for through_the_parent in [false, true] {
        let (runtime, root, fair, pool) = pool();
        let running = pool.spawn(tenant("a"), |scope| scope.cancelled()).unwrap();
        let queued = pool
            .spawn(tenant("b"), |_| async { unreachable!() })
            .unwrap();
        runtime.run_until_stalled();
        if through_the_parent {
            root.cancel();
        } else {
            pool.cancel();
        }

        assert!(matches!(
            pool.spawn(tenant("c"), |_| async {}),
            Err(PoolError::Stopped(_))
        ));
        assert_eq!(runtime.block_on(running).unwrap(), Cause::Host);
        let outcome: Result<(), _> = runtime.block_on(queued);
        assert_eq!(
            outcome.unwrap_err().to_string(),
            "pool/task: cancelled: stopped by the host"
        );
        assert_eq!(root.is_cancelled(), through_the_parent);
        assert!(fair.try_acquire(&tenant("other")).is_ok());
    }
}

#[test]
fn a_task_that_has_a_permit_but_has_not_started_is_refused_too() {
    let (runtime, _, fair, pool) = pool();
    let task = pool.spawn(tenant("a"), |_| async { "started" }).unwrap();
    pool.cancel();
    assert!(matches!(runtime.block_on(task), Err(PoolError::Stopped(_))));
    assert_eq!(fair.load().in_flight, 0);
}

#[test]
fn a_dropped_handle_detaches_its_task() {
    let (runtime, _, fair, pool) = pool();
    let (send, receive) = std::sync::mpsc::channel();
    drop(pool.spawn(tenant("a"), |_| async move { send.send(7) }));
    runtime.run_until_stalled();
    assert_eq!((receive.try_recv(), fair.load().in_flight), (Ok(7), 0));
}

#[test]
fn a_guarded_pool_is_waited_for_and_refuses_only_new_work_at_the_close() {
    let ((runtime, _, _, pool), lifecycle) = (pool(), Lifecycle::new());
    let pool = pool.guarded_by(&lifecycle);
    let work = async |scope: Scope| scope.sleep(ms(10)).await.unwrap();
    let _running_and_queued = [(); 2].map(|()| pool.spawn(tenant("a"), work).unwrap());
    let admitted = lifecycle.admit_owned().unwrap();
    lifecycle.close();

    assert!(matches!(
        pool.spawn(tenant("a"), work),
        Err(PoolError::Closed(_))
    ));
    pool.spawn_under(admitted, tenant("a"), work).unwrap();
    assert_eq!(lifecycle.in_flight(), 3);
    assert_eq!(runtime.block_on(lifecycle.idle(&runtime, ms(1000))), 0);
    assert_eq!(runtime.now(), Instant::ZERO + ms(30));
}
