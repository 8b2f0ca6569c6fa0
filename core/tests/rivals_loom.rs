//! Models of rival signals to one readiness, and of a policy replaced under a waiter.

#![cfg(loom)]

use loom::future::block_on;
use loom::thread;
use tidegate_core::Generation;
use tidegate_core::admission::{Admission, Policy};
use tidegate_core::readiness::{Readiness, SignalError};
use tidegate_core::time::ManualClock;

const FIRST: Generation = Generation::FIRST;

#[test]
fn of_two_values_every_observer_sees_the_winners() {
    loom::model(|| {
        let db = Readiness::new("db", FIRST).unwrap();
        let offer = |db: Readiness<u8>, value| {
            let won = db.ready(FIRST, value).is_ok();
            (won, *block_on(db.until_ready()).unwrap())
        };
        let theirs = db.clone();
        let rival = thread::spawn(move || offer(theirs, 2));
        let seen = [offer(db, 1), rival.join().unwrap()];
        assert!(
            matches!(seen, [(true, 1), (false, 1)] | [(false, 2), (true, 2)]),
            "{seen:?}"
        );
    });
}

#[test]
fn of_a_failure_and_a_shutdown_every_observer_sees_the_winner() {
    loom::model(|| {
        let db = Readiness::<()>::new("db", FIRST).unwrap();
        let theirs = db.clone();
        let rival = thread::spawn(move || (theirs.shutdown(FIRST), block_on(theirs.until_lost())));
        let (failed, lost) = (db.fail(FIRST, "disk"), block_on(db.until_lost()));
        let (shut_down, their_lost) = rival.join().unwrap();
        let expected = match lost.failure() {
            Some(_) => (Ok(()), Err(SignalError::AlreadyFailed)),
            None => (Err(SignalError::Closed), Ok(())),
        };
        let [failed, shut_down] = [failed, shut_down].map(|it| it.map_err(|it| it.reason()));
        assert_eq!(((failed, shut_down), their_lost), (expected, lost));
    });
}

/// A lost waiter shows as a deadlock.
#[test]
fn an_arrival_racing_a_larger_policy_is_served() {
    loom::model(|| {
        let policy = |permits| Policy::builder(permits).build().unwrap();
        let pool = Admission::with_timer(policy(1), ManualClock::new());
        let _held = pool.try_acquire(&'a').unwrap();
        let reloaded = pool.clone();
        let reload = thread::spawn(move || reloaded.set_policy(policy(2)));
        let _permit = block_on(pool.acquire(&'b')).unwrap();
        reload.join().unwrap();
        assert_eq!(pool.load().in_flight, 2);
    });
}

/// A lost wake-up shows as a deadlock.
#[test]
fn whoever_waits_for_a_queue_hears_of_one_that_forms_meanwhile() {
    use std::task::{Context, Waker};

    use tidegate_core::__private::contended;

    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(|| {
        let pool = Admission::with_timer(Policy::builder(1).build().unwrap(), ManualClock::new());
        let _held = pool.try_acquire(&'a').unwrap();
        let watchers = [pool.clone(), pool.clone()]
            .map(|pool| thread::spawn(move || block_on(contended(&pool))));
        let mut waiting = Box::pin(pool.acquire(&'b'));
        assert!(
            waiting
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        watchers
            .into_iter()
            .for_each(|watcher| watcher.join().unwrap());
    });
}
