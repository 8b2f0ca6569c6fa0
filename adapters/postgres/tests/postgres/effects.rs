//! Takeovers with effects in flight, and an owner that reconciles its own attempts.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use tidegate_core::fencing::Token;
use tidegate_core::journal::*;
use tidegate_core::runtime::{Runtime, Threads, block_on};
use tidegate_core::scope::Scope;
use tidegate_postgres::Error;

use crate::server::{Server, eventually};
use crate::{LEDGER, charge, database, dispatch, take_over};

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_rolling_deploy_does_not_repeat_a_call_that_the_old_replica_has_in_flight() {
    let server = Server::start();
    let (database, scope, charges) = (database(&server.url()), Scope::root(Threads), Mutex::new(0));
    let ((started, is_started), (land, may_land)) = (mpsc::channel(), mpsc::channel());
    let pay = || {
        *charges.lock().unwrap() += 1;
        Ok(Outcome::applied("ch_1"))
    };
    let old = take_over(&database);
    thread::scope(|threads| {
        let call = threads.spawn(|| {
            old.owner()
                .dispatch_blocking(&scope, Action::new("order", ""), move |_| {
                    started.send(())?;
                    may_land.recv()?;
                    pay()
                })
        });
        is_started.recv().unwrap();
        let new = take_over(&database);
        let retry = || {
            new.owner()
                .dispatch_blocking(&scope, Action::new("order", ""), |_| pay())
        };
        let round = new
            .owner()
            .reconcile_blocking(&scope, |_| Ok(Finding::NotFound))
            .unwrap();
        let (unresolved, early) = (round.unresolved().len(), retry());
        land.send(()).unwrap();
        assert!(unresolved == 1 && matches!(early, Err(DispatchError::Unknown { .. })));
        assert!(matches!(call.join().unwrap(), Ok(Dispatched::Applied(_))));
        assert_eq!(retry().unwrap().receipt(), b"ch_1");
    });
    assert_eq!(*charges.lock().unwrap(), 1);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_owner_that_moves_to_its_next_epoch_takes_the_fence_and_the_lease_along() {
    let server = Server::start();
    server.sql(LEDGER);
    let (database, scope) = (database(&server.url()), Scope::root(Threads));
    let owner = block_on(take_over(&database).into_owner("payments".into())).unwrap();
    owner.declare(Lands::behind_fence()).unwrap();
    let first = owner.token();
    owner
        .dispatch_blocking(&scope, Action::new("order", ""), |_| Err("no reply".into()))
        .unwrap_err();

    let (reconciler, running) = (
        Reconciler::new(&owner).every(Duration::from_millis(20)),
        scope.clone(),
    );
    let task = Threads.spawn(async move {
        reconciler
            .run(&running, async |_| Ok(Finding::NotFound))
            .await
    });
    eventually("it is settled", || {
        block_on(charge(&database, &owner, "order")).is_ok()
    });
    assert_eq!(server.sql("SELECT epoch FROM ledger"), "2");
    assert!(matches!(
        block_on(database.begin(first)),
        Err(Error::Fenced(_))
    ));
    assert!(block_on(database.is_lease_held(owner.token())).unwrap());

    let last = owner.token();
    scope.cancel();
    drop((task.join_blocking(), owner));
    eventually("the lease ends with its owner", || {
        !block_on(database.is_lease_held(last)).unwrap()
    });
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_journal_that_was_refused_its_writes_goes_on_by_itself() {
    let server = Server::start();
    let lease = take_over(&database(&server.url()));
    let journal = lease.owner().journal();
    server.sql(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
         CREATE TRIGGER no_room BEFORE INSERT ON tidegate.actions EXECUTE FUNCTION no_room()",
    );
    for _ in 0..2 {
        assert!(dispatch(lease.owner(), "order").is_err());
        assert_eq!(
            journal.trouble().map(|error| error.kind()),
            Some(StoreErrorKind::Full)
        );
    }
    let probes = || {
        server
            .log()
            .matches("STATEMENT:  SELECT \"tidegate\".probe")
            .count()
    };
    eventually("it has tried again by itself", || probes() >= 2);
    assert!(journal.trouble().is_some());
    server.sql("DROP FUNCTION no_room CASCADE");
    eventually("it recovers", || journal.trouble().is_none());
    assert!(matches!(
        dispatch(lease.owner(), "order"),
        Ok(Dispatched::Applied(_))
    ));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn the_next_epochs_lease_is_held_before_it_is_claimed() {
    let server = Server::start();
    let (database, scope) = (database(&server.url()), Scope::root(Threads));
    let lease = take_over(&database);
    let (owner, first) = (lease.owner(), lease.owner().token());
    let action = Action::new("order", "").lands(Lands::behind_fence());
    owner
        .dispatch_blocking(&scope, action, |_| Err("no reply".into()))
        .unwrap_err();
    // The claim cannot be written.
    server.sql(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
         CREATE TRIGGER no_room BEFORE UPDATE OF epoch ON tidegate.environments EXECUTE FUNCTION no_room()",
    );
    let (reconciler, running) = (Reconciler::new(owner), scope.clone());
    let _task = Threads.spawn(async move {
        reconciler
            .run(&running, async |_| Ok(Finding::NotFound))
            .await
    });
    let next = Token::new(first.environment(), first.epoch().next().unwrap());
    eventually("it is held", || {
        block_on(database.is_lease_held(next)).unwrap()
    });
    assert!(owner.token() == first && block_on(database.is_lease_held(first)).unwrap());
    server.sql("DROP FUNCTION no_room CASCADE");
    eventually("it has moved on", || {
        !block_on(database.is_lease_held(first)).unwrap()
    });
    assert!(owner.token() == next && block_on(database.is_lease_held(next)).unwrap());
    scope.cancel();
}
