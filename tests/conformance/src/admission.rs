//! Permits and the task pool, and all the handles shared between runtimes.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use tidegate::admission::{Admission, Load, Policy, PoolError, Refusal, TaskPool, Tenant};
use tidegate::runtime::{Runtime, RuntimeHandle};
use tidegate::scope::{Cause, Scope};
use tidegate::time::{Clock, Timer};

on_every_runtime!(
    tasks_are_served_by_weight,
    a_wait_limit_fires_with_no_other_activity,
    an_aborted_waiter_and_a_panicking_holder_leak_nothing,
    cancelling_a_pool_gives_every_task_one_outcome,
);

const SHORT: Duration = Duration::from_millis(10);

fn tenant(name: &str) -> Tenant {
    Tenant::new(name).unwrap()
}

fn one_permit(runtime: &RuntimeHandle) -> Admission {
    let policy = Policy::builder(1).weight(tenant("a"), 2).build().unwrap();
    Admission::with_timer(policy, runtime.clone())
}

fn task_pool(runtime: &RuntimeHandle, fair: &Admission) -> TaskPool {
    TaskPool::new(runtime.clone(), &Scope::root(runtime.clone()), fair.clone()).unwrap()
}

async fn tasks_are_served_by_weight(runtime: RuntimeHandle) {
    let fair = one_permit(&runtime);
    let (pool, held) = (task_pool(&runtime, &fair), fair.try_acquire(&tenant("x")));
    let (log, order) = mpsc::channel();
    let tasks = ["a", "a", "a", "a", "a", "a", "b", "b", "b"].map(|name| {
        let log = log.clone();
        pool.spawn(
            tenant(name),
            move |_| async move { log.send(name).unwrap() },
        )
    });
    drop(held);
    for task in tasks {
        task.unwrap().await.unwrap();
    }
    assert_eq!(order.try_iter().collect::<String>(), "aabaabaab");
}

async fn a_wait_limit_fires_with_no_other_activity(runtime: RuntimeHandle) {
    // The second pool keeps its own time, whatever runs its waiters.
    for fair in [
        one_permit(&runtime),
        Admission::new(Policy::builder(1).build().unwrap()),
    ] {
        let (_held, began) = (fair.try_acquire(&tenant("a")), runtime.now());
        let waiter = runtime.spawn(fair.acquire_owned(tenant("b")).within(SHORT));
        assert_eq!(
            waiter.await.unwrap().unwrap_err(),
            Refusal::TimedOut { limit: SHORT }
        );
        assert!(runtime.now() - began >= SHORT);
        assert_eq!(fair.load().queued, 0);
    }
}

async fn an_aborted_waiter_and_a_panicking_holder_leak_nothing(runtime: RuntimeHandle) {
    let fair = one_permit(&runtime);
    let held = fair.try_acquire_owned(&tenant("a"));
    let waiter = runtime.spawn(fair.acquire_owned(tenant("b")));
    while fair.load().queued == 0 {
        runtime.sleep(Duration::from_millis(1)).await;
    }
    waiter.abort();
    assert!(waiter.await.is_err());
    runtime.spawn(async move { assert!(held.is_err(), "boom") });
    drop(fair.acquire(&tenant("c")).await.unwrap());
    assert_eq!(fair.load(), Load::default());
}

async fn cancelling_a_pool_gives_every_task_one_outcome(runtime: RuntimeHandle) {
    let fair = one_permit(&runtime);
    let (pool, started) = (task_pool(&runtime, &fair), Scope::root(runtime.clone()));
    let signal = started.clone();
    let running = pool.spawn(tenant("a"), move |scope| {
        signal.cancel();
        scope.cancelled()
    });
    let queued = pool.spawn(tenant("b"), |_| pending::<()>());
    started.cancelled().await;
    pool.cancel();
    assert_eq!(running.unwrap().await.unwrap(), Cause::Host);
    assert!(matches!(queued.unwrap().await, Err(PoolError::Stopped(_))));
    assert_eq!(fair.load(), Load::default());
}

#[cfg(all(feature = "tokio", feature = "smol", feature = "async-std"))]
mod together {
    use std::process::Command;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::{env, thread};

    use tidegate::Generation;
    use tidegate::lifecycle::Lifecycle;
    use tidegate::readiness::Readiness;
    use tidegate::runtime::{AsyncStd, Smol, Threads, Tokio};

    use super::*;
    use crate::runners;

    const FIRST: Generation = Generation::FIRST;
    const NEVER: Duration = Duration::MAX;

    fn multi_thread_tokio() -> tokio::runtime::Runtime {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(2).enable_all().build().unwrap()
    }

    #[test]
    fn one_gate_readiness_and_pool_serve_three_runtimes_and_a_thread() {
        let tokio = multi_thread_tokio();
        let runtimes = [
            RuntimeHandle::new(Tokio::from(tokio.handle().clone())),
            RuntimeHandle::new(Smol::global()),
            RuntimeHandle::new(AsyncStd::global()),
        ];
        let (gate, db) = (Lifecycle::new(), Readiness::new("db", FIRST).unwrap());
        let fair = Admission::new(Policy::builder(1).charge_by_time().build().unwrap());
        let (busy, (log, served)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let work = move |value: u8| {
            assert!(
                !busy.swap(true, Ordering::Relaxed),
                "two hold the one permit"
            );
            log.send(value).unwrap();
            thread::yield_now();
            busy.store(false, Ordering::Relaxed);
        };

        let tasks: Vec<_> = (0..)
            .zip(runtimes)
            .map(|(tenant, runtime)| {
                let (guard, scope) = (gate.admit_owned(), gate.scope(runtime.clone()));
                let (db, fair, work) = (db.clone(), fair.clone(), work.clone());
                runtime.spawn(async move {
                    let value = *db.wait(&scope, NEVER).await.unwrap();
                    for _ in 0..100 {
                        let _permit = fair.acquire(&tenant).await.unwrap();
                        work(value);
                    }
                    drop(guard);
                    scope.cancelled().await
                })
            })
            .collect();
        let (guard, scope) = (gate.admit_owned(), gate.scope(Threads));
        let (service, pool) = (db.clone(), fair.clone());
        let plain = Threads.unblock(move || {
            let value = *service.wait_blocking(&scope, NEVER).unwrap();
            for _ in 0..100 {
                let _permit = pool.acquire_blocking(&3, NEVER).unwrap();
                work(value);
            }
            drop(guard);
            scope.cancelled_blocking(NEVER).unwrap()
        });

        runners::on_threads(async |runtime| {
            while db.dependants().waiting < 4 {
                runtime.sleep(Duration::from_millis(1)).await;
            }
            gate.close();
            db.ready(FIRST, 7).unwrap();
            assert_eq!(gate.idle(&runtime, NEVER).await, 0);
            assert_eq!(served.try_iter().collect::<Vec<_>>(), [7; 400]);
            db.fail(FIRST, "disk").unwrap();
            for task in tasks.into_iter().chain([plain]) {
                assert_eq!(task.await, Ok(Cause::Dependency(db.lost().unwrap())));
            }
            assert_eq!(fair.load(), Load::default());
        });
    }

    /// Other tests start tokio, so this one runs again in a process of its own.
    #[test]
    fn smol_and_async_std_start_no_tokio_runtime() {
        const NAME: &str = "admission::together::smol_and_async_std_start_no_tokio_runtime";
        if env::var_os("TIDEGATE_ALONE").is_none() {
            let mut alone = Command::new(env::current_exe().unwrap());
            let output = alone
                .args(["--exact", NAME])
                .env("TIDEGATE_ALONE", "1")
                .output()
                .unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            assert!(
                output.status.success() && report.contains("1 passed"),
                "{report}"
            );
            return;
        }
        let case = async |runtime: RuntimeHandle| {
            a_wait_limit_fires_with_no_other_activity(runtime.clone()).await;
            cancelling_a_pool_gives_every_task_one_outcome(runtime.clone()).await;
            assert_eq!(signs_of_tokio(&runtime).await, [false; 4]);
        };
        runners::on_smol(case);
        runners::on_async_std(case);
        runners::on_tokio_multi_thread(async |runtime| {
            assert_eq!(
                signs_of_tokio(&runtime).await,
                [true, true, true, cfg!(target_os = "linux")]
            );
        });
    }

    /// Whether a task, an isolated task and a blocking job are inside tokio, and whether Linux
    /// lists a thread of tokio's.
    async fn signs_of_tokio(runtime: &RuntimeHandle) -> [bool; 4] {
        let inside = || tokio::runtime::Handle::try_current().is_ok();
        let threads = || {
            std::fs::read_dir("/proc/self/task")
                .into_iter()
                .flatten()
                .flatten()
        };
        let name = |thread: std::fs::DirEntry| std::fs::read(thread.path().join("comm")).ok();
        [
            runtime.spawn(async move { inside() }).await.unwrap(),
            runtime.isolate(async move { inside() }).await.unwrap(),
            runtime.unblock(inside).await.unwrap(),
            threads()
                .filter_map(name)
                .any(|name| name.starts_with(b"tokio")),
        ]
    }
}
