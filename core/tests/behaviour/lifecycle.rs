use std::fmt::Debug;
use std::future::pending;
use std::time::Duration;

use futures_lite::StreamExt;
use tidegate_core::lifecycle::{Closed, Lifecycle, Phase, Plan};
use tidegate_core::runtime::{ManualRuntime, Panic};
use tidegate_core::scope::Cause;
use tidegate_core::time::{Clock, Instant, Timer};

use crate::support::{NEVER, Probe, clock, ms, start};

on_both_handles!(
    phases_only_move_forward,
    draining_admits_and_closing_refuses,
    abandoning_implies_closing,
    each_wait_ends_at_its_stage_and_not_before,
    a_stage_reached_earlier_is_seen_at_the_first_poll,
    every_waiter_is_woken,
    the_last_guard_ends_the_wait_for_idle,
    the_wait_for_idle_tells_how_many_are_left,
    a_moment_of_idleness_is_not_missed,
    after_the_close_idle_means_empty_now,
    a_follow_up_is_admitted_after_the_close_and_waited_for,
    dropped_waits_leave_nothing_behind,
    a_panic_releases_the_guard,
);

type New = fn() -> Box<dyn Gate>;
type Fixed = tidegate_core::fixed::Lifecycle<128>;

/// What both handles offer.
trait Gate {
    fn admit(&self) -> Result<Box<dyn Debug + '_>, Closed>;
    /// Admits, closes, mints a follow-up, and drops the first guard.
    fn follow_up_after_close(&self) -> Box<dyn Debug + '_>;
    fn drain(&self);
    fn close(&self);
    fn abandon(&self);
    fn phase(&self) -> Phase;
    fn is_abandoned(&self) -> bool;
    fn in_flight(&self) -> usize;
    /// The waits for draining, closed and abandoned.
    fn waits(&self) -> [Probe<'_, ()>; 3];
    fn idle(&self, limit: Duration) -> Probe<'_, usize>;
}

fn shared() -> Box<dyn Gate> {
    Box::new(Lifecycle::new())
}

fn fixed() -> Box<dyn Gate> {
    Box::new(Fixed::new())
}

macro_rules! gate {
    ($handle:ty $(, $unwrap:ident)?) => {
        impl Gate for $handle {
            fn admit(&self) -> Result<Box<dyn Debug + '_>, Closed> {
                Ok(Box::new(Self::admit(self)?))
            }
            fn follow_up_after_close(&self) -> Box<dyn Debug + '_> {
                let guard = Self::admit(self).unwrap();
                Self::close(self);
                Box::new(guard.follow_up().follow_up())
            }
            fn drain(&self) {
                Self::drain(self);
            }
            fn close(&self) {
                Self::close(self);
            }
            fn abandon(&self) {
                Self::abandon(self);
            }
            fn phase(&self) -> Phase {
                Self::phase(self)
            }
            fn is_abandoned(&self) -> bool {
                Self::is_abandoned(self)
            }
            fn in_flight(&self) -> usize {
                Self::in_flight(self)
            }
            fn waits(&self) -> [Probe<'_, ()>; 3] {
                [
                    start(async { self.draining().await$(.$unwrap())? }),
                    start(async { self.closed().await$(.$unwrap())? }),
                    start(async { self.abandoned().await$(.$unwrap())? }),
                ]
            }
            fn idle(&self, limit: Duration) -> Probe<'_, usize> {
                start(async move { Self::idle(self, &clock(), limit).await$(.$unwrap())? })
            }
        }
    };
}

gate!(Lifecycle);
gate!(Fixed, unwrap);

fn phases_only_move_forward(new: New) {
    let gate = new();
    assert_eq!(gate.phase().label(), "serving");
    for (step, label) in [
        (Gate::drain as fn(&_), "draining"),
        (Gate::drain, "draining"),
        (Gate::close, "closing"),
        (Gate::drain, "closing"),
        (Gate::close, "closing"),
    ] {
        step(&*gate);
        assert_eq!((gate.phase().label(), gate.is_abandoned()), (label, false));
    }
}

fn draining_admits_and_closing_refuses(new: New) {
    let gate = new();
    gate.drain();
    let guard = gate.admit().unwrap();
    gate.close();
    assert_eq!(
        gate.admit().unwrap_err().to_string(),
        "shutting down: no new work is admitted"
    );
    assert_eq!(gate.in_flight(), 1);
    drop(guard);
    assert!(gate.admit().is_err());
    assert_eq!(gate.in_flight(), 0);
}

fn abandoning_implies_closing(new: New) {
    let gate = new();
    let waits = gate.waits();
    gate.abandon();
    gate.close();
    waits.into_iter().for_each(Probe::done);
    assert!(gate.is_abandoned() && gate.admit().is_err());
    assert_eq!(gate.phase(), Phase::Closing);
}

fn each_wait_ends_at_its_stage_and_not_before(new: New) {
    let gate = new();
    let [draining, mut closed, abandoned] = gate.waits();
    gate.drain();
    assert!(!closed.is_woken());
    draining.done();
    closed.move_to_another_task();
    gate.close();
    assert!(!abandoned.is_woken());
    closed.done();
    gate.abandon();
    abandoned.done();
}

fn a_stage_reached_earlier_is_seen_at_the_first_poll(new: New) {
    let gate = new();
    gate.close();
    assert_eq!(
        gate.waits().map(|mut wait| wait.is_pending()),
        [false, false, true]
    );
    assert_eq!(gate.idle(Duration::ZERO).done(), 0);
}

fn every_waiter_is_woken(new: New) {
    let gate = new();
    let waits: Vec<_> = (0..40).flat_map(|_| gate.waits()).collect();
    gate.abandon();
    waits.into_iter().for_each(Probe::done);
}

fn the_last_guard_ends_the_wait_for_idle(new: New) {
    let gate = new();
    let (first, last) = (gate.admit(), gate.admit());
    gate.close();
    let waits = [gate.idle(NEVER), gate.idle(ms(1000))];
    drop(first);
    assert!(!waits[0].is_woken());
    drop(last);
    assert_eq!(waits.map(Probe::done), [0, 0]);
    assert_eq!(clock().next_deadline(), None);
}

fn the_wait_for_idle_tells_how_many_are_left(new: New) {
    let gate = new();
    let mut guards: Vec<_> = (0..3).map(|_| gate.admit()).collect();
    assert_eq!(gate.idle(Duration::ZERO).done(), 3);
    let mut idle = gate.idle(ms(100));
    guards.pop();
    clock().advance(ms(99));
    assert!(idle.is_pending());
    clock().advance(ms(1));
    assert_eq!(idle.done(), 2);
}

fn a_moment_of_idleness_is_not_missed(new: New) {
    let gate = new();
    let (guard, idle) = (gate.admit(), gate.idle(NEVER));
    drop(guard);
    let _next = gate.admit();
    assert_eq!(idle.done(), 0);
}

fn after_the_close_idle_means_empty_now(new: New) {
    let gate = new();
    let (guard, mut idle) = (gate.admit(), gate.idle(NEVER));
    drop(guard);
    let next = gate.admit();
    gate.close();
    assert!(idle.is_pending());
    drop(next);
    assert_eq!(idle.done(), 0);
}

fn a_follow_up_is_admitted_after_the_close_and_waited_for(new: New) {
    let gate = new();
    let follow_up = gate.follow_up_after_close();
    let mut idle = gate.idle(NEVER);
    assert!(idle.is_pending() && gate.in_flight() == 1);
    drop(follow_up);
    assert_eq!(idle.done(), 0);
}

fn dropped_waits_leave_nothing_behind(new: New) {
    let gate = new();
    let guard = gate.admit();
    for _ in 0..1000 {
        assert!(gate.waits()[2].is_pending() && gate.idle(ms(1)).is_pending());
    }
    assert_eq!(clock().next_deadline(), None);
    // With nobody waiting the gate stops watching, and the next wait must make it start again.
    drop(guard);
    let (guard, idle) = (gate.admit(), gate.idle(NEVER));
    drop(guard);
    assert_eq!(idle.done(), 0);
}

fn a_panic_releases_the_guard(new: New) {
    let gate = new();
    let guard = gate.admit();
    assert!(Panic::catch(move || assert!(guard.is_err())).is_err());
    assert_eq!(gate.in_flight(), 0);
}

#[test]
fn guards_from_many_threads_are_all_counted() {
    let gate = Lifecycle::new();
    let admit =
        || std::thread::scope(|threads| threads.spawn(|| gate.admit_owned()).join().unwrap());
    let mut guards: Vec<_> = (0..40).map(|_| admit().unwrap()).collect();
    gate.close();
    assert!(admit().is_err());
    let idle = Gate::idle(&gate, NEVER);
    while let Some(_guard) = guards.pop() {
        assert_eq!(
            (gate.in_flight(), idle.is_woken()),
            (guards.len() + 1, false)
        );
    }
    assert_eq!(idle.done(), 0);
}

#[test]
fn the_stream_of_phases_skips_none() {
    let gate = Lifecycle::new();
    let phases = start(gate.phases().collect::<Vec<_>>());
    gate.abandon();
    assert_eq!(
        phases.done(),
        [Phase::Serving, Phase::Draining, Phase::Closing]
    );
    assert_eq!(
        start(gate.phases().collect::<Vec<_>>()).done(),
        [Phase::Closing]
    );
}

#[test]
fn abandoning_cancels_the_gates_scopes_and_closing_does_not() {
    let gate = Lifecycle::new();
    let request = gate.scope(clock()).child("request").unwrap();
    gate.close();
    assert_eq!(request.cause(), None);
    gate.abandon();
    assert_eq!(request.cause(), Some(Cause::Abandoned));
    assert_eq!(gate.scope(clock()).cause(), Some(Cause::Abandoned));
}

/// Shuts a fixed gate down under the default plan, with one job that ends after `job`. Gives how
/// many were abandoned, when the flush began, and when all was over, in milliseconds.
fn shut_down<const WAITERS: usize>(job: Duration, flush: Duration) -> (usize, Option<u64>, u64) {
    let (runtime, gate) = (
        ManualRuntime::new(),
        tidegate_core::fixed::Lifecycle::<WAITERS>::new(),
    );
    let millis = || (runtime.now() - Instant::ZERO).as_millis() as u64;
    let guard = gate.admit().unwrap();
    let work = async {
        runtime.sleep(job).await;
        drop(guard);
        pending().await
    };
    let flush = async {
        let began = millis();
        runtime.sleep(flush).await;
        began
    };
    let report = runtime.block_on(futures_lite::future::or(
        work,
        gate.shut_down(&runtime, Plan::default(), flush),
    ));
    assert_eq!(
        (gate.phase(), gate.is_abandoned()),
        (Phase::Closing, report.abandoned > 0)
    );
    (report.abandoned, report.flush.ok(), millis())
}

#[test]
fn a_fixed_gate_carries_out_its_plan() {
    assert_eq!(shut_down::<1>(ms(1_000), ms(100)), (0, Some(5_000), 5_100));
    assert_eq!(shut_down::<1>(ms(8_000), ms(100)), (0, Some(8_000), 8_100));
    assert_eq!(
        shut_down::<1>(ms(21_000), ms(100)),
        (1, Some(21_000), 21_100)
    );
    assert_eq!(shut_down::<1>(NEVER, ms(100)), (1, Some(22_500), 22_600));
    assert_eq!(shut_down::<1>(NEVER, NEVER), (1, None, 25_000));
}

#[test]
fn a_fixed_gate_with_no_room_to_wait_still_keeps_to_its_plan() {
    assert_eq!(
        shut_down::<0>(ms(8_000), ms(100)),
        (0, Some(20_000), 20_100)
    );
    assert_eq!(shut_down::<0>(NEVER, NEVER), (1, None, 25_000));
}

#[test]
fn entrances_count_as_one_guard_from_the_close_until_abandonment() {
    let gate = tidegate_core::lifecycle::Lifecycle::new();
    let [first, second] = [(); 2].map(|()| gate.entrance().unwrap());
    gate.drain();
    assert_eq!(gate.in_flight(), 0);
    gate.close();
    assert!(gate.entrance().is_err() && gate.admit().is_err());
    drop(first);
    let late = second.admit().unwrap();
    assert_eq!(gate.in_flight(), 2);
    gate.abandon();
    assert!(second.admit().is_err());
    drop(late);
    assert_eq!(gate.in_flight(), 0);
}
