//! A task pool fed by a worker that waits for room.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tidegate_core::admission::{
    Admission, Policy, PolicyBuilder, PoolError, Refusal, Reservation, TaskPool, Tenant,
};
use tidegate_core::lifecycle::{Closed, Lifecycle};
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_core::scope::{Cause, Scope, StepError, StepErrorKind};
use tidegate_core::time::{Clock, Instant};

use crate::support::{Probe, ms, start, tenant};

struct Rig {
    runtime: ManualRuntime,
    lifecycle: Lifecycle,
    fair: Admission,
    pool: TaskPool,
    worker: Scope,
}

impl Rig {
    fn new(policy: PolicyBuilder) -> Self {
        let (runtime, lifecycle) = (ManualRuntime::new(), Lifecycle::new());
        let fair = Admission::with_timer(policy.build().unwrap(), runtime.clone());
        let work = lifecycle.scope(runtime.clone());
        let pool = TaskPool::new(runtime.clone(), &work, fair.clone()).unwrap();
        Self {
            pool: pool.guarded_by(&lifecycle),
            worker: Scope::root(runtime.clone()),
            runtime,
            lifecycle,
            fair,
        }
    }

    /// One permit and no queue.
    fn single() -> Self {
        Self::new(Policy::builder(1).queue_total(0))
    }

    fn reserve(&self) -> Probe<'_, Result<Reservation<'_>, StepError>> {
        start(async { Ok(self.pool.admit_next(&self.worker, async {}).await?.0) })
    }

    fn room(&self) -> Reservation<'_> {
        self.reserve().done().unwrap()
    }

    /// A wait that must end without touching its source.
    fn in_vain(&self) -> Probe<'_, StepError> {
        let next = async { panic!("a job was taken") };
        start(async { self.pool.admit_next(&self.worker, next).await.unwrap_err() })
    }

    /// Takes jobs that never end until there is no more room, and counts them.
    fn fill(&self) -> usize {
        for taken in 0..10_000 {
            self.runtime.run_until_stalled();
            let mut next = self.reserve();
            if next.is_pending() {
                return taken;
            }
            let work = |_| pending::<()>();
            next.done().unwrap().spawn(tenant("a"), work);
        }
        panic!("the room never ran out");
    }
}

#[test]
fn workers_that_wait_for_room_lose_none_of_a_backlog() {
    for (policy, at_once) in [
        (Policy::builder(4), 4),
        (Policy::builder(4).queue_total(0), 4),
        (Policy::builder(4).queue_total(0).reserve(1), 3),
        (Policy::builder(4).queue_total(0).per_tenant_limit(2), 2),
        (Policy::builder(4).queue_total(3), 4),
        (Policy::builder(4).queue_per_tenant(1), 4),
        (Policy::builder(1).reserve(1).queue_total(0), 1),
    ] {
        let (rig, done) = (Rig::new(policy), Arc::new(AtomicUsize::new(0)));
        let workers = [(); 2].map(|()| {
            let (pool, worker, done) = (rig.pool.clone(), rig.worker.clone(), done.clone());
            rig.runtime.spawn(async move {
                for _ in 0..60 {
                    let next = pool.admit_next(&worker, async { done.clone() });
                    let (room, done) = next.await.unwrap();
                    room.spawn(tenant("a"), async move |turn| {
                        turn.unwrap().sleep(ms(10)).await.unwrap();
                        done.fetch_add(1, Ordering::Relaxed);
                    });
                }
            })
        });
        for worker in workers {
            rig.runtime.block_on(worker).unwrap();
        }
        rig.runtime
            .block_on(rig.lifecycle.idle(&rig.runtime, ms(10_000)));
        assert_eq!(done.load(Ordering::Relaxed), 120);
        assert_eq!(rig.runtime.now(), Instant::ZERO + ms(1200 / at_once));
    }
}

#[test]
fn workers_with_backlogs_take_turns_at_the_room() {
    let (rig, taken) = (
        Rig::new(Policy::builder(2)),
        Arc::new(Mutex::new(String::new())),
    );
    for name in ["a", "b", "c"] {
        let (pool, worker, taken) = (rig.pool.clone(), rig.worker.clone(), taken.clone());
        rig.runtime.spawn(async move {
            while let Ok((room, ())) = pool.admit_next(&worker, async {}).await {
                taken.lock().unwrap().push_str(name);
                room.spawn(tenant(name), async |turn| turn.unwrap().sleep(ms(10)).await);
            }
        });
    }
    rig.runtime.block_on(rig.worker.sleep(ms(1000))).unwrap();
    let taken = taken.lock().unwrap();
    assert!(
        taken.ends_with(&taken[taken.len() - 3..].repeat(60)),
        "{taken}"
    );
    for name in ["a", "b", "c"] {
        assert!(taken[taken.len() - 3..].contains(name), "{taken}");
    }
}

#[test]
fn each_worker_after_the_first_may_take_one_job_past_the_prefetch() {
    for workers in [1, 2, 16] {
        let rig = Rig::new(Policy::builder(4));
        for _ in 0..4 + 3 {
            rig.room().spawn(tenant("a"), |_| pending::<()>());
            rig.runtime.run_until_stalled();
        }
        let mut rooms = Vec::new();
        for _ in 0..workers {
            rooms.push(start(
                rig.pool.admit_next(&rig.worker, rig.worker.sleep(ms(1))),
            ));
        }
        rig.runtime.clock().advance(ms(1));
        for room in rooms {
            room.done()
                .unwrap()
                .0
                .spawn(tenant("a"), |_| pending::<()>());
        }
        assert_eq!((rig.fill(), rig.fair.load().queued), (0, 4 + workers - 1));
    }
}

#[test]
fn a_worker_that_stops_waiting_leaves_its_turn_to_the_next() {
    let rig = Rig::single();
    let (held, first, mut second) = (rig.room(), rig.reserve(), rig.reserve());
    drop(held);
    let mut late = rig.reserve();
    assert!(second.is_pending() && late.is_pending());
    drop(first);
    let _held = second.done().unwrap();
    assert!(late.is_pending());
}

#[test]
fn a_worker_that_is_not_polled_holds_room_for_one_task_only() {
    let rig = Rig::new(Policy::builder(3).queue_total(0));
    let held = [(); 3].map(|()| rig.room());
    let (stalled, next) = (rig.reserve(), rig.reserve());
    drop(held);
    let _held = (next.done().unwrap(), rig.room());
    let mut last = rig.reserve();
    assert!(last.is_pending());
    drop(stalled);
    assert!(last.done().is_ok());
}

#[test]
fn a_closed_admission_ends_the_wait_for_a_job() {
    let rig = Rig::single();
    let idle = start(rig.pool.admit_next(&rig.worker, pending::<()>()));
    rig.fair.close();
    let error = idle.done().unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&Refusal::<Tenant>::Closed));
    assert_eq!(rig.lifecycle.in_flight(), 0);
}

#[test]
fn the_prefetch_and_the_queue_both_bound_what_is_taken_ahead() {
    assert_eq!(Rig::new(Policy::builder(16)).fill(), 16 + 16);
    assert_eq!(Rig::new(Policy::builder(16).reserve(1)).fill(), 15 + 15);
    assert_eq!(
        Rig::new(Policy::builder(16).per_tenant_limit(2)).fill(),
        2 + 2
    );
    for (prefetch, ahead) in [(0, 0), (3, 3), (usize::MAX, 100)] {
        let rig = Rig::new(Policy::builder(16).queue_total(100));
        rig.pool.set_prefetch(prefetch);
        assert_eq!((rig.fill(), rig.fair.load().queued), (16 + ahead, ahead));
    }
}

#[test]
fn idle_workers_hold_places_in_the_queue_and_none_of_the_prefetch() {
    for (places, prefetch, taken) in [
        (100, 4, 4 + 4),
        (100, 0, 4),
        (10, 4, 4 + 2),
        (5, 4, 1),
        (4, 4, 0),
    ] {
        let rig = Rig::new(Policy::builder(4).queue_total(places));
        rig.pool.set_prefetch(prefetch);
        let _idle = [(); 8].map(|()| start(rig.pool.admit_next(&rig.worker, pending::<()>())));
        assert_eq!(rig.fill(), taken);
    }
}

#[test]
fn room_is_held_until_it_is_used_or_dropped() {
    let rig = Rig::single();
    let held = rig.room();
    let (mut first, mut second) = (rig.reserve(), rig.reserve());
    assert!(first.is_pending() && second.is_pending());
    drop(held);
    let _held = first.done().unwrap();
    assert!(second.is_pending());
}

#[test]
fn a_larger_prefetch_makes_room_at_once_for_every_clone() {
    let rig = Rig::new(Policy::builder(1));
    let (_taken, mut next) = (rig.fill(), rig.reserve());
    assert!(next.is_pending());
    rig.pool.clone().set_prefetch(2);
    assert!(next.done().is_ok());
}

#[test]
fn a_larger_policy_makes_room_at_once() {
    let rig = Rig::single();
    let (_held, mut next) = (rig.room(), rig.reserve());
    assert!(next.is_pending());
    rig.fair
        .set_policy(Policy::builder(2).queue_total(0).build().unwrap());
    assert!(next.done().is_ok());
}

#[test]
fn no_job_is_taken_once_anything_has_stopped_even_if_room_comes_with_it() {
    type Case = (fn(&Rig), fn(&StepError) -> bool);
    let cancelled = |error: &StepError| error.cause() == Some(&Cause::Host);
    let cases: [Case; 5] = [
        (
            |rig| {
                rig.fair.close();
                rig.lifecycle.close();
            },
            |error| error.downcast_ref::<Closed>().is_some(),
        ),
        (|rig| rig.pool.cancel(), cancelled),
        (|rig| rig.worker.cancel(), cancelled),
        (
            |rig| rig.lifecycle.close(),
            |error| error.downcast_ref::<Closed>().is_some(),
        ),
        (
            |rig| rig.fair.close(),
            |error| error.downcast_ref() == Some(&Refusal::<Tenant>::Closed),
        ),
    ];
    for (stop, is_expected) in cases {
        for room_comes in [false, true] {
            let rig = Rig::single();
            let (mut held, waiting) = (Some(rig.room()), rig.in_vain());
            stop(&rig);
            held.take_if(|_| room_comes);
            assert!(is_expected(&waiting.done()));
            drop(held);
            assert!(is_expected(&rig.in_vain().done()));
            assert_eq!(rig.lifecycle.in_flight(), 0);
        }
    }
}

#[test]
fn no_job_is_taken_past_a_deadline() {
    for (guarded, the_pools) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut rig = Rig::single();
        let late = rig.worker.child_within("late", Duration::ZERO).unwrap();
        let parent = if the_pools {
            late
        } else {
            std::mem::replace(&mut rig.worker, late)
        };
        rig.pool = TaskPool::new(rig.runtime.clone(), &parent, rig.fair.clone()).unwrap();
        if guarded {
            rig.pool = rig.pool.guarded_by(&rig.lifecycle);
        }
        assert_eq!(rig.in_vain().done().kind(), StepErrorKind::TimedOut);
    }
}

#[test]
fn work_whose_turn_never_comes_is_told_why_under_its_guard() {
    type Case = (fn(&Rig), &'static str);
    let cases: [Case; 3] = [
        (|rig| rig.fair.close(), "admission has closed"),
        (|rig| rig.lifecycle.abandon(), "abandoned"),
        (|rig| rig.pool.cancel(), "stopped by the host"),
    ];
    for (stop, why) in cases {
        for once_queued in [false, true] {
            let rig = Rig::new(Policy::builder(1));
            let (_rival, room) = (rig.fair.try_acquire(&tenant("b")).unwrap(), rig.room());
            if !once_queued {
                stop(&rig);
            }
            let lifecycle = rig.lifecycle.clone();
            let work = async move |turn: Result<Scope, PoolError>| {
                (turn.unwrap_err().to_string(), lifecycle.in_flight())
            };
            let task = room.spawn(tenant("a"), work);
            rig.runtime.run_until_stalled();
            stop(&rig);
            let (told, guards) = rig.runtime.block_on(task).unwrap();
            assert!(told.contains(why), "{told}");
            assert_eq!((guards, rig.lifecycle.in_flight()), (1, 0));
        }
    }
}

#[test]
fn an_aborted_task_frees_its_permit_then_its_room_then_its_guard() {
    /// Notes the permits and guards that are held at the moment that it is woken.
    struct Witness(Admission, Lifecycle, Mutex<Vec<(usize, usize)>>);

    impl Wake for Witness {
        fn wake(self: Arc<Self>) {
            let held = (self.0.load().in_flight, self.1.in_flight());
            self.2.lock().unwrap().push(held);
        }
    }

    for started in [false, true] {
        let rig = Rig::single();
        let task = rig.room().spawn(tenant("a"), |_| pending::<()>());
        if started {
            rig.runtime.run_until_stalled();
        }
        let witness = Witness(rig.fair.clone(), rig.lifecycle.clone(), Mutex::default());
        let witness = Arc::new(witness);
        let mut next = Box::pin(rig.pool.admit_next(&rig.worker, async {}));
        let waker = Waker::from(witness.clone());
        assert!(
            next.as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        task.abort();
        rig.runtime.run_until_stalled();
        assert_eq!(*witness.2.lock().unwrap(), [(0, 1)]);
    }
}
