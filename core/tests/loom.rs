//! Models of the races in the lifecycle, readiness, scopes, admission and tasks.
//!
//! A lost wake-up shows as a deadlock. Plain writes are relaxed atomics, which loom lets a reader
//! miss unless something orders them.
#![cfg(loom)]

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use loom::future::block_on;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::thread::{self, JoinHandle};
use tidegate_core::Generation;
use tidegate_core::scope::{Cause, Scope, StepErrorKind};
use tidegate_core::time::ManualClock;

const NEVER: Duration = Duration::MAX;
const FIRST: Generation = Generation::FIRST;

/// For three threads, whose interleavings are too many: those with up to three preemptions, or as
/// many as `LOOM_MAX_PREEMPTIONS` says.
fn bounded(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(model);
}

fn spawn<H: Clone + 'static, T: 'static>(
    handle: &H,
    work: impl FnOnce(H) -> T + 'static,
) -> JoinHandle<T> {
    let handle = handle.clone();
    thread::spawn(move || work(handle))
}

fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

fn flag() -> Arc<AtomicBool> {
    Arc::new(AtomicBool::new(false))
}

fn root() -> Scope {
    Scope::root(ManualClock::new())
}

mod lifecycle {
    use tidegate_core::lifecycle::{Lifecycle, Phase};

    use super::*;

    fn wait_until_idle(gate: &Lifecycle) {
        assert_eq!(block_on(gate.idle(&ManualClock::new(), NEVER)), 0);
    }

    #[test]
    fn an_entrance_always_admits_and_the_closed_gate_is_not_seen_empty_before() {
        bounded(|| {
            let (gate, worked) = (Lifecycle::new(), flag());
            let (entrance, work) = (gate.entrance().unwrap(), worked.clone());
            let server = thread::spawn(move || {
                let guard = entrance.admit().unwrap();
                drop(entrance);
                work.store(true, Relaxed);
                drop(guard);
            });
            gate.close();
            wait_until_idle(&gate);
            assert!(worked.load(Relaxed));
            server.join().unwrap();
        });
    }

    #[test]
    fn an_admit_is_refused_or_counted_by_the_close() {
        loom::model(|| {
            let gate = Lifecycle::new();
            let worker = spawn(&gate, |gate| gate.admit_owned());
            gate.close();
            let counted = gate.in_flight();
            assert_eq!(usize::from(worker.join().unwrap().is_ok()), counted);
        });
    }

    #[test]
    fn admitted_work_is_visible_once_the_closed_gate_is_idle() {
        loom::model(|| {
            let (gate, done) = (Lifecycle::new(), flag());
            let worker = spawn(&(gate.clone(), done.clone()), |(gate, done)| {
                gate.admit().map(|_guard| done.store(true, Relaxed)).is_ok()
            });
            gate.close();
            wait_until_idle(&gate);
            let seen = done.load(Relaxed);
            assert_eq!(worker.join().unwrap(), seen);
        });
    }

    #[test]
    fn whoever_sees_the_close_is_refused_and_sees_a_final_count() {
        bounded(|| {
            let gate = Lifecycle::new();
            let closer = spawn(&gate, |gate| gate.close());
            let worker = spawn(&gate, |gate| gate.admit_owned());
            let counted = (gate.phase() == Phase::Closing).then(|| {
                assert!(gate.admit().is_err());
                gate.in_flight()
            });
            let admitted = usize::from(worker.join().unwrap().is_ok());
            assert!(counted.is_none_or(|counted| counted == admitted));
            closer.join().unwrap();
        });
    }

    #[test]
    fn the_last_guard_wakes_a_drain_that_is_starting_to_wait() {
        loom::model(|| {
            let gate = Lifecycle::new();
            let guard = gate.admit_owned();
            let worker = thread::spawn(|| drop(guard));
            gate.close();
            wait_until_idle(&gate);
            worker.join().unwrap();
        });
    }

    #[test]
    fn guards_in_two_shards_leave_together() {
        bounded(|| {
            let gate = Lifecycle::new();
            let guards = [
                gate.admit_owned(),
                spawn(&gate, |gate| gate.admit_owned()).join().unwrap(),
            ];
            gate.close();
            let workers = guards.map(|guard| thread::spawn(|| drop(guard)));
            wait_until_idle(&gate);
            workers
                .into_iter()
                .for_each(|worker| worker.join().unwrap());
        });
    }

    #[test]
    fn a_new_wait_races_the_gate_forgetting_an_old_one() {
        bounded(|| {
            let (gate, clock) = (Lifecycle::new(), ManualClock::new());
            let old = gate.admit_owned();
            assert!(poll_once(&mut pin!(gate.idle(&clock, NEVER))).is_pending());
            let first = thread::spawn(|| drop(old));
            let new = gate.admit_owned();
            let second = thread::spawn(|| {
                first.join().unwrap();
                drop(new);
            });
            wait_until_idle(&gate);
            second.join().unwrap();
        });
    }

    #[test]
    fn a_follow_up_is_waited_for() {
        loom::model(|| {
            let (gate, settled) = (Lifecycle::new(), flag());
            let guard = gate.admit_owned().unwrap();
            let worker = spawn(&settled, |settled| {
                let _follow_up = guard.follow_up();
                drop(guard);
                settled.store(true, Relaxed);
            });
            gate.close();
            wait_until_idle(&gate);
            assert!(settled.load(Relaxed));
            worker.join().unwrap();
        });
    }

    #[test]
    fn racing_steps_never_move_the_phase_back() {
        bounded(|| {
            let gate = Lifecycle::new();
            let steps = [
                spawn(&gate, |gate| gate.drain()),
                spawn(&gate, |gate| gate.close()),
            ];
            block_on(gate.closed());
            assert_eq!(gate.phase(), Phase::Closing);
            steps.into_iter().for_each(|step| step.join().unwrap());
        });
    }

    #[test]
    fn a_scope_made_during_the_abandon_is_cancelled() {
        loom::model(|| {
            let gate = Lifecycle::new();
            let abandon = spawn(&gate, |gate| gate.abandon());
            let scope = gate.scope(ManualClock::new());
            abandon.join().unwrap();
            assert_eq!(scope.cause(), Some(Cause::Abandoned));
        });
    }
}

mod readiness {
    use tidegate_core::readiness::{Dependants, Readiness, RefusedSignal, SignalError, Status};

    use super::*;

    fn db() -> Readiness<u8> {
        Readiness::new("db", FIRST).unwrap()
    }

    fn ready_against(
        end: fn(Readiness<u8>) -> Result<(), RefusedSignal>,
        status: Status,
        refusal: SignalError,
    ) {
        bounded(move || {
            let db = db();
            let (ready, end) = (spawn(&db, |db| db.ready(FIRST, 7)), spawn(&db, end));
            let seen = block_on(db.until_ready()).copied();
            let ready = ready.join().unwrap().map_err(|refused| refused.reason());
            end.join().unwrap().unwrap();
            assert!(ready.is_ok() || ready == Err(refusal) && seen.is_err());
            assert_eq!((db.status(), db.value()), (status, None));
            assert_eq!(
                db.failed_after_ready(),
                ready.is_ok() && status == Status::Failed
            );
        });
    }

    #[test]
    fn ready_never_overwrites_a_failure() {
        ready_against(
            |db| db.fail(FIRST, "disk"),
            Status::Failed,
            SignalError::AlreadyFailed,
        );
    }

    #[test]
    fn ready_never_overwrites_a_shutdown() {
        ready_against(
            |db| db.shutdown(FIRST),
            Status::ShutDown,
            SignalError::Closed,
        );
    }

    #[test]
    fn a_reader_of_the_value_sees_what_came_before_ready() {
        loom::model(|| {
            let (db, connected) = (db(), flag());
            let service = spawn(&(db.clone(), connected.clone()), |(db, connected)| {
                connected.store(true, Relaxed);
                db.ready(FIRST, 7).unwrap();
            });
            assert_eq!(block_on(db.until_ready()), Ok(&7));
            assert!(connected.load(Relaxed));
            service.join().unwrap();
        });
    }

    #[test]
    fn a_wait_dropped_during_ready_takes_no_other_with_it() {
        loom::model(|| {
            let db = db();
            let mut dropped = db.until_ready();
            assert!(poll_once(&mut dropped).is_pending());
            let service = spawn(&db, |db| db.ready(FIRST, 7).unwrap());
            drop(dropped);
            assert_eq!(block_on(db.until_ready()), Ok(&7));
            service.join().unwrap();
        });
    }

    #[test]
    fn a_failure_wakes_a_wait_for_the_loss_that_is_just_parking() {
        loom::model(|| {
            let db = db();
            let service = spawn(&db, |db| db.ready(FIRST, 7).and(db.fail(FIRST, "disk")));
            assert_eq!(block_on(db.until_lost()).failure(), Some("disk"));
            service.join().unwrap().unwrap();
        });
    }

    #[test]
    fn a_dependant_joining_a_failing_service_gets_the_error_or_is_cancelled() {
        loom::model(|| {
            let (db, scope) = (db(), root());
            let service = spawn(&db, |db| db.ready(FIRST, 7).and(db.fail(FIRST, "disk")));
            let joined = block_on(db.wait(&scope, NEVER));
            service.join().unwrap().unwrap();
            match joined.map_err(|error| error.kind()) {
                Ok(_) | Err(StepErrorKind::Cancelled) => assert!(scope.is_cancelled()),
                Err(kind) => assert!(kind == StepErrorKind::Transient && !scope.is_cancelled()),
            }
            assert_eq!(db.dependants(), Dependants::default());
        });
    }

    #[test]
    fn a_scope_cancelled_while_it_joins_holds_no_slot() {
        loom::model(|| {
            let (db, scope) = (db(), root());
            db.ready(FIRST, 7).unwrap();
            let host = spawn(&scope, |scope| scope.cancel());
            let _joined = block_on(db.wait(&scope, NEVER));
            host.join().unwrap();
            assert_eq!(db.dependants(), Dependants::default());
        });
    }

    #[test]
    fn a_dependant_ends_while_the_service_fails() {
        loom::model(|| {
            let (db, parent) = (db(), root());
            db.ready(FIRST, 7).unwrap();
            let scope = parent.child("request").unwrap();
            block_on(db.wait(&scope, NEVER)).unwrap();
            let request = thread::spawn(|| drop(scope));
            db.fail(FIRST, "disk").unwrap();
            request.join().unwrap();
            assert_eq!(
                (db.dependants(), parent.cause()),
                (Dependants::default(), None)
            );
        });
    }
}

mod scope {
    use super::*;

    #[test]
    fn a_child_made_during_a_cancel_is_cancelled() {
        loom::model(|| {
            let root = root();
            let parent = root.child("parent").unwrap();
            let host = spawn(&root, |root| root.cancel());
            let child = parent.child("child").unwrap();
            assert_eq!(block_on(child.cancelled()), Cause::Host);
            host.join().unwrap();
        });
    }

    #[test]
    fn a_child_dropped_during_a_cancel_spares_no_sibling() {
        loom::model(|| {
            let root = root();
            let [dropped, sibling] = ["a", "b"].map(|name| root.child(name).unwrap());
            let host = spawn(&root, |root| root.cancel());
            drop(dropped);
            let successor = root.child("c").unwrap();
            host.join().unwrap();
            assert!(sibling.is_cancelled() && successor.is_cancelled());
        });
    }

    #[test]
    fn whoever_sees_the_flag_sees_what_came_before_the_cancel() {
        bounded(|| {
            let (scope, noted) = (root(), flag());
            let host = spawn(&(scope.clone(), noted.clone()), |(scope, noted)| {
                noted.store(true, Relaxed);
                scope.cancel();
            });
            let reader = spawn(&scope, move |scope| {
                assert!(!scope.is_cancelled() || noted.load(Relaxed) && scope.cause().is_some());
            });
            host.join().and(reader.join()).unwrap();
        });
    }
}

mod admission {
    use tidegate_core::admission::{Admission, Load, Policy, Refusal};

    use super::*;

    fn pool(clock: &ManualClock) -> Admission<char> {
        Admission::with_timer(
            Policy::builder(1).queue_total(2).build().unwrap(),
            clock.clone(),
        )
    }

    #[test]
    fn a_waiter_dropped_while_it_is_granted_passes_the_permit_on() {
        bounded(|| {
            let pool = pool(&ManualClock::new());
            let (held, mut first) = (pool.try_acquire_owned(&'a'), pool.acquire_owned('b'));
            assert!(poll_once(&mut first).is_pending());
            let others = [thread::spawn(|| drop(held)), thread::spawn(|| drop(first))];
            drop(block_on(pool.acquire(&'c')).unwrap());
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(pool.load(), Load::default());
        });
    }

    #[test]
    fn a_waiter_that_goes_ahead_with_no_lock_sees_what_the_last_holder_did() {
        bounded(|| {
            let (pool, done) = (pool(&ManualClock::new()), flag());
            let (held, mut next) = (pool.try_acquire_owned(&'a'), pool.acquire_owned('b'));
            assert!(poll_once(&mut next).is_pending());
            let holder = thread::spawn({
                let done = done.clone();
                move || {
                    done.store(true, Relaxed);
                    drop(held);
                }
            });
            if let Poll::Ready(permit) = poll_once(&mut next) {
                assert!(permit.is_ok() && done.load(Relaxed));
            }
            holder.join().unwrap();
            drop(next);
            assert_eq!(pool.load(), Load::default());
        });
    }

    #[test]
    fn waiters_whose_notices_collide_both_get_their_permits() {
        bounded(|| {
            let pool =
                Admission::with_timer(Policy::builder(2).build().unwrap(), ManualClock::new());
            let held = [pool.try_acquire_owned(&'a'), pool.try_acquire_owned(&'a')];
            let (mut first, mut second) = (pool.acquire_owned('b'), pool.acquire_owned('c'));
            assert!(poll_once(&mut first).is_pending() && poll_once(&mut second).is_pending());
            let other = thread::spawn(|| block_on(first).unwrap());
            drop(held);
            let permits = (block_on(second).unwrap(), other.join().unwrap());
            assert_eq!(pool.load().in_flight, 2);
            drop(permits);
            assert_eq!(pool.load(), Load::default());
        });
    }

    #[test]
    fn a_waiter_that_leaves_as_it_is_granted_is_refunded_once() {
        use tidegate_core::admission::{Quota, Work};

        bounded(|| {
            let policy = Policy::builder(1)
                .quota(Quota::per_minute(10))
                .build()
                .unwrap();
            let pool = Admission::with_timer(policy, ManualClock::new());
            pool.spend(&'b', 4).unwrap();
            let held = pool.try_acquire_owned(&'a');
            let mut leaving = pool.acquire_owned('b').with(Work::new().cost(3));
            assert!(poll_once(&mut leaving).is_pending());
            let others = [
                thread::spawn(|| drop(held)),
                thread::spawn(|| drop(leaving)),
            ];
            pool.spend(&'b', 1).unwrap();
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(pool.quota_of(&'b').unwrap().remaining, 5);
            assert_eq!(pool.load(), Load::default());
        });
    }

    #[test]
    fn two_workers_take_a_pools_only_room_in_turn() {
        use tidegate_core::admission::TaskPool;

        bounded(|| {
            let fair = Admission::new(Policy::builder(1).queue_total(0).build().unwrap());
            let pool = TaskPool::new(tidegate_core::runtime::Threads, &root(), fair).unwrap();
            let work = |(pool, taken): (TaskPool, Arc<AtomicBool>)| {
                let _room = block_on(pool.admit_next(&root(), async {})).unwrap();
                assert!(!taken.swap(true, Relaxed));
                taken.store(false, Relaxed);
            };
            let shared = (pool, flag());
            let other = spawn(&shared, work);
            work(shared);
            other.join().unwrap();
        });
    }

    #[test]
    fn a_worker_waiting_for_room_sees_a_larger_policy_or_the_close() {
        use tidegate_core::admission::TaskPool;

        for grows in [false, true] {
            loom::model(move || {
                let policy = |permits| Policy::builder(permits).queue_total(0).build().unwrap();
                let (fair, worker) = (Admission::new(policy(1)), root());
                let pool =
                    TaskPool::new(tidegate_core::runtime::Threads, &root(), fair.clone()).unwrap();
                let _held = block_on(pool.admit_next(&worker, async {})).unwrap();
                let operator = spawn(&fair, move |fair| match grows {
                    true => fair.set_policy(policy(2)),
                    false => fair.close(),
                });
                assert_eq!(block_on(pool.admit_next(&worker, async {})).is_ok(), grows);
                operator.join().unwrap();
            });
        }
    }

    #[test]
    fn a_limit_that_races_a_grant_leaks_nothing() {
        bounded(|| {
            let (clock, limit) = (ManualClock::new(), Duration::from_secs(1));
            let pool = pool(&clock);
            let (held, mut waiter) = (
                pool.try_acquire_owned(&'a'),
                pool.acquire(&'b').within(limit),
            );
            assert!(poll_once(&mut waiter).is_pending());
            let others = [
                thread::spawn(|| drop(held)),
                spawn(&clock, move |clock| clock.advance(limit)),
            ];
            let answer = block_on(&mut waiter);
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(pool.load().in_flight, usize::from(answer.is_ok()));
        });
    }

    #[test]
    fn a_close_that_races_a_release_answers_every_waiter() {
        bounded(|| {
            let pool = pool(&ManualClock::new());
            let (held, mut first) = (pool.try_acquire_owned(&'a'), pool.acquire(&'b'));
            assert!(poll_once(&mut first).is_pending());
            let others = [
                thread::spawn(|| drop(held)),
                spawn(&pool, |pool| pool.close()),
            ];
            assert_eq!(block_on(pool.acquire(&'c')).unwrap_err(), Refusal::Closed);
            drop(block_on(first));
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(pool.load(), Load::default());
        });
    }
}

mod task {
    use tidegate_core::runtime::{BlockingPool, BoxJob, BoxTask, Runtime, Spawner, TaskError};
    use tidegate_core::time::{Clock, Instant, Timer};

    use super::*;

    #[derive(Clone)]
    struct Loom;

    impl Clock for Loom {
        fn now(&self) -> Instant {
            Instant::ZERO
        }
    }

    impl Timer for Loom {
        type Sleep = std::future::Pending<()>;

        fn sleep_until(&self, _: Instant) -> Self::Sleep {
            std::future::pending()
        }
    }

    impl Spawner for Loom {
        fn spawn_detached(&self, task: BoxTask) {
            thread::spawn(|| block_on(task));
        }
    }

    impl BlockingPool for Loom {
        fn run_detached(&self, job: BoxJob) {
            thread::spawn(job);
        }
    }

    #[test]
    fn an_abort_that_races_the_first_poll_is_not_lost() {
        loom::model(|| {
            let task = Loom.spawn(std::future::pending::<()>());
            task.abort();
            assert_eq!(block_on(task), Err(TaskError::Aborted));
        });
    }
}
