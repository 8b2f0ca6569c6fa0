//! The waits for plain threads.

use std::thread;
use std::time::Duration;

use tidegate_core::admission::{Admission, Refusal};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::readiness::Readiness;
use tidegate_core::runtime::Threads;
use tidegate_core::scope::{Cause, Scope, StepErrorKind};
use tidegate_core::supervisor::{Supervisor, on_thread};
use tidegate_core::time::{Clock, ManualClock};

use crate::support::{AMPLE, FIRST, NEVER, ms};
use crate::terms::permits;

/// Runs `wait` on another thread, and `end` once `is_waiting` holds.
fn ended_by<T: Send>(
    wait: impl FnOnce() -> T + Send,
    is_waiting: impl Fn() -> bool,
    end: impl FnOnce(),
) -> T {
    thread::scope(|threads| {
        let (waiter, deadline) = (threads.spawn(wait), Threads.now() + AMPLE);
        while !is_waiting() && Threads.now() < deadline {
            thread::yield_now();
        }
        // Gives a wait that cannot be observed the time to park. Either order must work.
        thread::sleep(ms(5));
        end();
        waiter.join().unwrap()
    })
}

#[test]
fn a_thread_follows_the_lifecycle() {
    let gate = Lifecycle::new();
    let guard = gate.admit_owned();
    assert_eq!(gate.draining_blocking(ms(1)).unwrap_err().limit, ms(1));
    assert_eq!(
        ended_by(|| gate.draining_blocking(AMPLE), || true, || gate.drain()),
        Ok(())
    );
    assert!(gate.closed_blocking(Duration::ZERO).is_err());
    assert_eq!(
        ended_by(|| gate.closed_blocking(NEVER), || true, || gate.close()),
        Ok(())
    );
    assert!(gate.abandoned_blocking(ms(1)).is_err());
    assert_eq!(
        ended_by(
            || gate.abandoned_blocking(AMPLE),
            || true,
            || gate.abandon()
        ),
        Ok(())
    );
    assert_eq!(gate.idle_blocking(ms(1)), 1);
    assert_eq!(
        ended_by(|| gate.idle_blocking(AMPLE), || true, || drop(guard)),
        0
    );
}

#[test]
fn a_thread_waits_for_ready_and_then_for_the_loss() {
    let db = Readiness::new("db", FIRST).unwrap();
    assert!(db.until_ready_blocking(ms(1)).is_err());
    let value = ended_by(
        || db.until_ready_blocking(AMPLE),
        || true,
        || db.ready(FIRST, 7).unwrap(),
    );
    assert_eq!(value, Ok(Ok(&7)));
    assert!(db.until_lost_blocking(ms(1)).is_err());
    let lost = ended_by(
        || db.until_lost_blocking(AMPLE),
        || true,
        || db.fail(FIRST, "disk").unwrap(),
    );
    assert_eq!(lost.unwrap().failure(), Some("disk"));
}

#[test]
fn a_thread_with_a_scope_waits_on_the_scopes_clock() {
    let (db, clock) = (Readiness::new("db", FIRST).unwrap(), ManualClock::new());
    let scope = Scope::root(clock.clone());
    let (hour, asleep) = (Duration::from_secs(3600), || {
        clock.next_deadline().is_some()
    });
    let waited = ended_by(
        || db.wait_blocking(&scope, hour),
        asleep,
        || clock.advance(hour),
    );
    assert_eq!(waited.unwrap_err().kind(), StepErrorKind::TimedOut);
    assert!(
        ended_by(
            || scope.sleep_blocking(hour),
            asleep,
            || clock.advance(hour)
        )
        .is_ok()
    );
    let waited = ended_by(
        || db.wait_blocking(&scope, hour),
        asleep,
        || db.ready(FIRST, 7).unwrap(),
    );
    assert_eq!(*waited.unwrap(), 7);
    assert!(scope.cancelled_blocking(ms(1)).is_err());
    assert_eq!(
        ended_by(
            || scope.cancelled_blocking(AMPLE),
            || true,
            || scope.cancel()
        ),
        Ok(Cause::Host)
    );
}

#[test]
fn a_thread_waits_for_a_service_to_start_and_then_to_halt() {
    let (mut supervisor, cue) = (Supervisor::new(Threads), Lifecycle::new());
    let their_cue = cue.clone();
    let run = on_thread(move |instance| {
        their_cue.draining_blocking(AMPLE)?;
        instance.ready(7)?;
        Ok(their_cue.closed_blocking(AMPLE)?)
    });
    let db = supervisor.supervise("db", run);
    let running = supervisor.start().unwrap();
    assert_eq!(db.until_ready_blocking(ms(1)).unwrap_err().limit, ms(1));
    assert_eq!(
        running.until_ready_blocking(ms(1)).unwrap_err().limit,
        ms(1)
    );

    cue.drain();
    assert_eq!(*db.until_ready_blocking(AMPLE).unwrap().unwrap(), 7);
    assert_eq!(running.until_ready_blocking(AMPLE), Ok(Ok(())));
    assert_eq!(running.halted_blocking(ms(1)).unwrap_err().limit, ms(1));

    cue.close();
    let halt = running.halted_blocking(AMPLE).unwrap();
    assert_eq!(halt.service(), "db");
    assert_eq!(running.until_ready_blocking(AMPLE), Ok(Err(halt)));
}

#[test]
fn a_thread_waits_for_a_permit() {
    let pool = Admission::new(permits(1).policy());
    let held = pool.acquire_blocking(&'a', Duration::ZERO).unwrap();
    assert_eq!(
        pool.acquire_blocking(&'b', ms(1)).unwrap_err(),
        Refusal::TimedOut { limit: ms(1) }
    );
    let permit = ended_by(
        || pool.acquire_owned_blocking('b', AMPLE),
        || pool.load().queued == 1,
        || drop(held),
    );
    assert!(permit.is_ok() && pool.load_of(&'b').in_flight == 1);
}
