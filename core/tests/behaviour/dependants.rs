//! Waits on a readiness that have a scope.

use std::time::Duration;

use tidegate_core::readiness::{DependantsFull, Lost, Readiness};
use tidegate_core::scope::{Cause, Scope, StepErrorKind};

use crate::support::{FIRST, NEVER, clock, ms, root, start};

/// It is not `Clone`.
#[derive(Debug, PartialEq)]
struct Connection(u8);

fn db(max_dependants: usize) -> Readiness<Connection> {
    Readiness::builder("db", FIRST)
        .max_dependants(max_dependants)
        .build()
        .unwrap()
}

fn ready_db(max_dependants: usize) -> Readiness<Connection> {
    let db = db(max_dependants);
    db.ready(FIRST, Connection(7)).unwrap();
    db
}

fn request() -> Scope {
    root().child("request").unwrap()
}

/// Waiting, and released.
fn counts(db: &Readiness<Connection>) -> (usize, usize) {
    (db.dependants().waiting, db.dependants().released)
}

#[test]
fn early_and_late_waiters_share_one_value() {
    let (db, early, late) = (db(2), request(), request());
    let waiter = start(db.wait(&early, NEVER));
    assert_eq!(counts(&db), (1, 0));
    db.clone().ready(FIRST, Connection(7)).unwrap();
    let (early, late) = (
        waiter.done().unwrap(),
        start(db.wait(&late, Duration::ZERO)).done().unwrap(),
    );
    assert_eq!(
        (early.generation(), &*early, counts(&db)),
        (FIRST, &Connection(7), (0, 2))
    );
    assert!(std::ptr::eq(&*early, &*late));
}

#[test]
fn a_failure_before_ready_is_transient_and_cancels_nothing() {
    let (db, scope) = (db(1), request());
    let waiter = start(db.wait(&scope, NEVER));
    db.fail(FIRST, "disk").unwrap();
    for error in [
        waiter.done().unwrap_err(),
        start(db.wait(&scope, NEVER)).done().unwrap_err(),
    ] {
        assert_eq!(error.kind(), StepErrorKind::Transient);
        assert_eq!(
            error.to_string(),
            r#"request: "db" (generation 1) failed: "disk""#
        );
        assert_eq!(
            error.downcast_ref::<Lost>().unwrap().failure(),
            Some("disk")
        );
    }
    assert_eq!((scope.cause(), counts(&db)), (None, (0, 0)));
}

#[test]
fn a_shutdown_before_ready_ends_the_wait_as_cancelled() {
    let (db, scope) = (db(1), request());
    let waiter = start(db.wait(&scope, NEVER));
    db.shutdown(FIRST).unwrap();
    let error = waiter.done().unwrap_err();
    assert_eq!(
        (error.kind(), scope.cause()),
        (StepErrorKind::Cancelled, None)
    );
    assert_eq!(
        error.to_string(),
        r#"request: cancelled: "db" (generation 1) shut down"#
    );
}

#[test]
fn a_scope_stopped_beforehand_gets_no_proof() {
    let (db, scope) = (ready_db(1), request());
    scope.cancel();
    let error = start(db.wait(&scope, NEVER)).done().unwrap_err();
    assert_eq!((error.cause(), counts(&db)), (Some(&Cause::Host), (0, 0)));
}

#[test]
fn a_wait_ends_at_its_limit_or_the_scopes_deadline() {
    for (limit, budget) in [(ms(10), NEVER), (NEVER, ms(10))] {
        let (db, scope) = (db(1), root().child_within("request", budget).unwrap());
        let mut waiter = start(db.wait(&scope, limit));
        clock().advance(ms(9));
        assert!(waiter.is_pending());
        clock().advance(ms(1));
        assert_eq!(
            waiter.done().unwrap_err().to_string(),
            r#"request: timed out waiting for service "db""#
        );
    }
}

#[test]
fn a_full_readiness_names_its_cap_and_consumes_nothing() {
    let (db, first, second) = (db(1), request(), request());
    let waiter = start(db.wait(&first, NEVER));
    let error = start(db.wait(&second, NEVER)).done().unwrap_err();
    assert_eq!(error.downcast_ref::<DependantsFull>().unwrap().limit, 1);
    assert_eq!(
        error.to_string(),
        r#"request: service "db": it already has 1 dependants (limit 1)"#
    );
    assert_eq!(counts(&db), (1, 0));
    drop(waiter);
    assert!(start(db.wait(&second, NEVER)).is_pending());
}

#[test]
fn the_default_cap_is_65536() {
    let (db, root) = (Readiness::new("db", FIRST).unwrap(), root());
    db.ready(FIRST, ()).unwrap();
    let scopes: Vec<_> = (0..65_537)
        .map(|_| root.child("request").unwrap())
        .collect();
    let joined = scopes
        .iter()
        .filter(|scope| start(db.wait(scope, NEVER)).done().is_ok());
    assert_eq!(joined.count(), 65_536);
}

#[test]
fn a_loss_cancels_the_dependant_and_its_children_only() {
    for failure in [Some("disk"), None] {
        let (db, parent) = (ready_db(1), request());
        let [dependant, sibling] = ["a", "b"].map(|name| parent.child(name).unwrap());
        let child = dependant.child("step").unwrap();
        let proof = start(db.wait(&dependant, NEVER)).done().unwrap();
        let cancelled = start(child.cancelled());
        failure
            .map_or_else(|| db.shutdown(FIRST), |reason| db.fail(FIRST, reason))
            .unwrap();

        let Cause::Dependency(lost) = cancelled.done() else {
            panic!("{child:?}")
        };
        assert_eq!(
            (lost.service(), lost.generation(), lost.failure()),
            ("db", FIRST, failure)
        );
        assert!(dependant.is_cancelled() && !sibling.is_cancelled() && !parent.is_cancelled());
        assert_eq!((&*proof, counts(&db)), (&Connection(7), (0, 0)));
    }
}

#[test]
fn a_dependant_holds_its_slot_until_its_scope_ends() {
    let db = ready_db(1);
    let ends: [fn(Scope, &Scope); 3] = [
        |scope, _| drop(scope),
        |scope, _| scope.cancel(),
        |_, parent| parent.cancel(),
    ];
    for (index, end) in ends.into_iter().enumerate() {
        let parent = root();
        let scope = parent.child("request").unwrap();
        let _still_alive = (index > 0).then(|| scope.clone());
        drop(start(db.wait(&scope, NEVER)).done().unwrap());
        assert_eq!(counts(&db), (0, 1));
        end(scope, &parent);
        assert_eq!(counts(&db), (0, 0));
    }
}

#[test]
fn a_detached_dependant_is_not_cancelled() {
    let (db, scope) = (ready_db(1), request());
    start(db.wait(&scope, NEVER)).done().unwrap().detach();
    assert_eq!(counts(&db), (0, 0));
    db.fail(FIRST, "disk").unwrap();
    assert!(!scope.is_cancelled());
}

#[test]
fn one_scope_holds_one_slot() {
    let (db, scope) = (db(1), request());
    let [dropped, first, second] = [(); 3].map(|()| start(db.wait(&scope, NEVER)));
    drop(dropped);
    assert_eq!(counts(&db), (1, 0));
    db.ready(FIRST, Connection(7)).unwrap();
    assert!(first.done().is_ok() && second.done().is_ok());
    assert_eq!(counts(&db), (0, 1));
}

#[test]
fn a_wait_that_gave_up_frees_its_slot_and_is_never_cancelled_later() {
    let (db, [timed_out, dropped, woken, stopped]) = (db(1), [(); 4].map(|()| request()));
    assert!(start(db.wait(&timed_out, Duration::ZERO)).done().is_err());
    assert!(start(db.wait(&dropped, NEVER)).is_pending());
    let waiter = start(db.wait(&stopped, NEVER));
    stopped.cancel();
    assert_eq!(waiter.done().unwrap_err().cause(), Some(&Cause::Host));
    let waiter = start(db.wait(&woken, NEVER));
    db.ready(FIRST, Connection(7)).unwrap();
    drop(waiter);
    assert_eq!(counts(&db), (0, 0));
    db.fail(FIRST, "disk").unwrap();
    assert_eq!(
        [timed_out, dropped, woken].map(|scope| scope.cause()),
        [None, None, None]
    );
}

#[test]
fn losing_one_service_frees_the_slots_held_on_others() {
    let (lost, other, scope) = (ready_db(1), ready_db(1), request());
    assert!(
        [&lost, &other]
            .iter()
            .all(|db| start(db.wait(&scope, NEVER)).done().is_ok())
    );
    lost.fail(FIRST, "disk").unwrap();
    assert_eq!(counts(&other), (0, 0));
}

#[test]
fn a_change_between_making_a_wait_and_polling_it_is_seen() {
    let (db, scope, gate) = (db(1), request(), tidegate_core::lifecycle::Lifecycle::new());
    let (joined, ready, lost) = (db.wait(&scope, NEVER), db.until_ready(), db.until_lost());
    let (cancelled, closed) = (scope.cancelled(), gate.closed());

    db.ready(FIRST, Connection(7)).unwrap();
    assert_eq!(*start(joined).done().unwrap(), Connection(7));
    assert_eq!(start(ready).done(), Ok(&Connection(7)));
    db.fail(FIRST, "disk").unwrap();
    assert_eq!(
        start(cancelled).done(),
        Cause::Dependency(start(lost).done())
    );
    gate.close();
    start(closed).done();
}
