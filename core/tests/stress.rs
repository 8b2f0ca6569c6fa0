//! Real threads against the handles. A lost wake-up runs into a limit that nothing else can reach.
#![cfg(not(loom))]

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::{poll_once, yield_now};
use tidegate_core::__private::block_on_timeout;
use tidegate_core::admission::{
    Admission, Charge, Load, Policy, Refusal, StaticPolicy, TaskPool, Tenant,
};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::readiness::{Dependants, Readiness, Status};
use tidegate_core::runtime::{Threads, block_on};
use tidegate_core::scope::{Cause, Scope};
use tidegate_core::time::{Clock, Timer};
use tidegate_core::{Generation, checked, fixed};

const AMPLE: Duration = Duration::from_secs(60);
const FIRST: Generation = Generation::FIRST;
const THREADS: usize = 6;

/// Starts `work` on every thread at once, giving each its number.
fn together<T: Send>(work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(THREADS), &work);
    thread::scope(|threads| {
        let run = |number| {
            threads.spawn(move || {
                start.wait();
                work(number)
            })
        };
        let running: Vec<_> = (0..THREADS).map(run).collect();
        running
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

/// Blocks on `future`, and fails if it took the last poll at the limit to end it.
fn woken<F: Future>(future: F) -> F::Output {
    let limit = Threads.now() + AMPLE;
    let output = block_on_timeout(AMPLE, future).unwrap();
    assert!(Threads.now() < limit, "a wake-up was lost");
    output
}

/// Counts those inside, and fails past `limit`.
fn occupy(inside: &AtomicUsize, limit: usize) {
    assert!(inside.fetch_add(1, Relaxed) < limit);
    thread::yield_now();
    inside.fetch_sub(1, Relaxed);
}

#[test]
fn no_work_runs_after_the_closed_gate_was_idle() {
    for _ in 0..100 {
        let (gate, over) = (Lifecycle::new(), AtomicBool::new(false));
        together(|number| {
            if number == 0 {
                thread::yield_now();
                gate.close();
                assert_eq!(woken(gate.idle(&Threads, Duration::MAX)), 0);
                over.store(true, Relaxed);
            }
            while let Ok(guard) = gate.admit() {
                let _follow_up = guard.follow_up();
                drop(guard);
                thread::yield_now();
                assert!(!over.load(Relaxed));
            }
        });
    }
}

#[test]
fn permits_are_never_oversold_or_lost() {
    let policy = |charge, reserve| {
        Policy::builder(3)
            .per_tenant_limit(2)
            .queue_total(2)
            .reserve(reserve)
            .charge(charge)
            .weight(0, 3)
            .build()
            .unwrap()
    };
    let (pool, inside) = (Admission::new(policy(Charge::Time, 1)), AtomicUsize::new(0));
    let served = together(|number| {
        let (mut rng, mut served) = (Rng::with_seed(number as u64), 0);
        for _ in 0..2_000 {
            let tenant = rng.u8(..3);
            let answer = match rng.u8(..20) {
                0 => {
                    pool.set_policy(policy(
                        [Charge::Count, Charge::Time][rng.usize(..2)],
                        rng.usize(..3),
                    ));
                    continue;
                }
                1..4 => block_on(poll_once(pool.acquire(&tenant))).unwrap_or(Err(Refusal::Closed)),
                4..7 => pool.try_acquire(&tenant),
                7..10 => pool.acquire_blocking(&tenant, Duration::from_micros(rng.u64(..50))),
                _ => woken(pool.acquire(&tenant)),
            };
            if let Ok(_permit) = answer {
                occupy(&inside, 3);
                assert!(
                    pool.snapshot()
                        .tenants
                        .iter()
                        .all(|row| row.load.in_flight <= 2)
                );
                served += 1;
            }
        }
        served
    });
    assert!(served.iter().all(|&served| served > 0));
    assert_eq!(pool.load(), Load::default());
}

#[test]
fn a_fixed_pool_and_gate_can_be_shared_between_threads() {
    static GATE: fixed::Lifecycle<THREADS> = fixed::Lifecycle::new();
    static BUS: fixed::Admission<usize, 3, THREADS> = fixed::Admission::new(checked!(
        StaticPolicy::builder(1)
            .charge_by_time(|| Threads.now())
            .build()
    ));
    let inside = AtomicUsize::new(0);
    together(|number| {
        let guard = GATE.admit().unwrap();
        for _ in 0..500 {
            let _permit = woken(BUS.acquire(&(number % 3))).unwrap();
            occupy(&inside, 1);
        }
        drop(guard);
        assert_eq!(woken(GATE.idle(&Threads, Duration::MAX)), Ok(0));
    });
    assert_eq!(BUS.load(), Load::default());
}

#[test]
fn racing_signals_have_one_winner_and_spare_no_dependant() {
    for _ in 0..200 {
        let (db, root) = (Readiness::new("db", FIRST).unwrap(), Scope::root(Threads));
        let won = together(|number| match number {
            0 => db.ready(FIRST, 7).is_ok(),
            1 => db.fail(FIRST, "disk").is_ok(),
            2 => db.shutdown(FIRST).is_ok(),
            _ => {
                let scope = root.child("request").unwrap();
                let joined = woken(db.wait(&scope, Duration::MAX)).is_ok();
                assert!(!joined || matches!(woken(scope.cancelled()), Cause::Dependency(_)));
                joined
            }
        });
        assert_eq!(
            (won[1], won[2]),
            (
                db.status() == Status::Failed,
                db.status() == Status::ShutDown
            )
        );
        assert!(won[0] || !won[3..].contains(&true));
        assert_eq!(
            (db.dependants(), root.cause()),
            (Dependants::default(), None)
        );
    }
}

#[test]
fn a_cancel_reaches_a_tree_that_is_growing_and_shrinking() {
    for _ in 0..50 {
        let root = Scope::root(Threads);
        let leaves = together(|number| {
            let mut leaves = Vec::new();
            for step in 0..50 {
                if (number, step) == (0, 25) {
                    root.cancel();
                }
                let leaf = root.child("branch").unwrap().child("leaf").unwrap();
                leaves.extend((step % 2 == 0).then_some(leaf));
            }
            leaves
        });
        assert!(leaves.iter().flatten().all(Scope::is_cancelled));
    }
}

#[test]
fn every_task_of_a_cancelled_pool_has_one_outcome() {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    let fair = Admission::new(Policy::builder(2).build().unwrap());
    let pool = TaskPool::new(Threads, &Scope::root(Threads), fair.clone()).unwrap();
    let finished = together(|number| {
        let (tenant, mut finished) = (Tenant::new(&number.to_string()).unwrap(), 0);
        for step in 0..100 {
            if (number, step) == (0, 50) {
                pool.cancel();
            }
            let work = |_| async {
                yield_now().await;
                RAN.fetch_add(1, Relaxed)
            };
            let outcome = pool.spawn(tenant.clone(), work).and_then(woken);
            finished += usize::from(outcome.is_ok());
        }
        finished
    });
    assert_eq!(
        (finished[0], finished.iter().sum()),
        (50, RAN.load(Relaxed))
    );
    assert_eq!(fair.load(), Load::default());
}

#[test]
fn the_timer_thread_wakes_every_sleeper_on_time_or_later() {
    let mut distant = Threads.sleep(AMPLE * 10);
    assert_eq!(block_on(poll_once(&mut distant)), None);
    together(|number| {
        let mut rng = Rng::with_seed(number as u64);
        for _ in 0..200 {
            let deadline = Threads.now() + Duration::from_micros(rng.u64(..300));
            woken(Threads.sleep_until(deadline));
            assert!(Threads.now() >= deadline);
        }
    });
}
