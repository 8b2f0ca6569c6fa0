//! Crashed, frozen and unreachable servers, and lost messages.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use tidegate_core::journal::{
    Action, DispatchError, Dispatched, Finding, Inspector, Journal, JournalError, Outcome,
    StoreErrorKind,
};
use tidegate_core::runtime::{Runtime, Threads, block_on};
use tidegate_core::scope::Scope;
use tidegate_postgres::{Database, Error, Lease};

use crate::proxy::{LONE_COMMIT, Lose, Proxy};
use crate::server::{Server, eventually, signal};
use crate::{
    INSERT, LEDGER, assert_says, charge, claim, database, dispatch, store_error, take_over,
};

fn take_over_and_reconcile(database: &Database) -> Lease {
    let lease = take_over(database);
    let round = lease
        .owner()
        .reconcile_blocking(&Scope::root(Threads), |unknown| {
            let find = "SELECT FROM ledger WHERE id = $1";
            Ok(
                match block_on(database.execute(lease.owner().token(), find, &[&unknown.name()]))? {
                    0 => Finding::NotFound,
                    _ => Finding::applied(""),
                },
            )
        });
    assert!(round.unwrap().unresolved().is_empty());
    lease
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn crashes_under_load_lose_nothing_and_repeat_nothing() {
    let mut server = Server::start();
    server.sql(LEDGER);
    let database = database(&server.url());
    let journal = Journal::options()
        .compact_after(8192)
        .open_blocking(database.store())
        .unwrap();
    let lease = block_on(database.take_over(&journal, "payments")).unwrap();
    let (next, stop, acknowledged) = (
        AtomicU32::new(0),
        AtomicBool::new(false),
        Mutex::new(BTreeSet::new()),
    );
    let load = || {
        while !stop.load(SeqCst) {
            // Each id comes three times, as from a client that retries.
            let id = next.fetch_add(1, SeqCst) / 3;
            if block_on(charge(&database, lease.owner(), &id.to_string()))
                .is_ok_and(|done| done.is_applied())
            {
                acknowledged.lock().unwrap().insert(id);
            }
        }
    };
    thread::scope(|threads| {
        (0..8).for_each(|_| drop(threads.spawn(load)));
        let crashes = threads.spawn(|| {
            for crashes in 0..=3 {
                let count = || acknowledged.lock().unwrap().len();
                let target = count() + 40;
                eventually("charges go through", || count() >= target);
                if crashes < 3 {
                    server.restart();
                }
            }
        });
        let crashed = crashes.join();
        stop.store(true, SeqCst);
        crashed.unwrap();
    });

    let successor = take_over_and_reconcile(&database);
    let (acknowledged, ids) = (
        acknowledged.into_inner().unwrap(),
        next.into_inner().div_ceil(3),
    );
    for id in 0..ids {
        match block_on(charge(&database, successor.owner(), &id.to_string())) {
            Ok(Dispatched::AlreadyApplied(_)) => {}
            Ok(Dispatched::Applied(_)) => {
                assert!(!acknowledged.contains(&id), "{id} was forgotten");
            }
            other => panic!("{id} ended as {other:?}"),
        }
    }
    assert_eq!(
        server.sql("SELECT count(*), count(DISTINCT id) FROM ledger"),
        format!("{ids}|{ids}")
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_write_whose_request_or_reply_is_lost_lands_once() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let database = database(&proxy.url());
    let owner = claim(&database);
    for what in [Lose::Request, Lose::Reply] {
        for marker in ["the intent", "the outcome"] {
            proxy.lose(what, marker);
            let action = Action::new(format!("{what:?} {}", marker.len()), "").note("the intent");
            let mut runs = 0;
            let done = owner.dispatch_blocking(&Scope::root(Threads), action, |_| {
                runs += 1;
                Ok(Outcome::applied("the outcome"))
            });
            assert!(
                matches!(done, Ok(Dispatched::Applied(_))),
                "{what:?} of {marker}: {done:?}"
            );
            assert!(proxy.has_lost_it());
            assert_eq!(runs, 1);
        }
    }
    assert_eq!(
        Inspector::new(database.store()).verify().unwrap().indexed(),
        4
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_lost_claim_takes_one_epoch() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let journal = crate::open(&database(&proxy.url()));
    proxy.lose(Lose::Reply, "payments");
    assert_eq!(journal.claim_blocking("payments").unwrap().epoch().get(), 1);
    assert!(proxy.has_lost_it());
    assert_eq!(claim(&database(&server.url())).epoch().get(), 2);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_lost_fenced_commit_is_resolved_by_asking() {
    let server = Server::start();
    server.sql(LEDGER);
    let proxy = Proxy::start(server.port());
    let database = database(&proxy.url());
    let lease = take_over(&database);
    for (what, marker, id) in [
        (Lose::Reply, LONE_COMMIT, "landed"),
        (Lose::Request, LONE_COMMIT, "lost"),
        (Lose::Request, "INSERT INTO ledger", "cut"),
    ] {
        proxy.lose(what, marker);
        let charged = block_on(charge(&database, lease.owner(), id)).unwrap();
        assert!(proxy.has_lost_it());
        assert_eq!(charged.is_applied(), id == "landed", "{id}");
        assert!(
            block_on(charge(&database, lease.owner(), id))
                .unwrap()
                .is_applied()
        );
    }
    assert_eq!(server.sql("TABLE ledger"), "landed|1\nlost|1\ncut|1");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_fenced_commit_lost_in_a_crash_is_unknown_until_it_is_reconciled() {
    let server = Server::start();
    server.sql(LEDGER);
    let proxy = Proxy::start(server.port());
    let database = Database::builder(&proxy.url())
        .connect_timeout(Duration::from_secs(60))
        .build()
        .unwrap();
    for (what, id) in [(Lose::Reply, "landed"), (Lose::Request, "lost")] {
        let lease = take_over_and_reconcile(&database);
        drop(block_on(database.begin(lease.owner().token())).unwrap());
        proxy.set_down(true);
        proxy.lose(what, LONE_COMMIT);
        let (database, owner) = (database.clone(), lease.owner().clone());
        let charged = Threads.spawn(async move { charge(&database, &owner, id).await });
        eventually("the commit is lost", || proxy.has_lost_it());
        server.await_sessions(0, "backend_xid IS NOT NULL");
        // The server recovers from the death of one of its processes without being restarted.
        let checkpointer =
            server.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'");
        let recoveries = || server.log().matches("reinitializing").count();
        let before = recoveries();
        assert!(signal("KILL", checkpointer.parse().unwrap()));
        eventually("the server notices", || recoveries() > before);
        proxy.set_down(false);
        let charged = charged.join_blocking().unwrap();
        assert!(
            matches!(charged, Err(DispatchError::Unknown { .. })),
            "{id}: {charged:?}"
        );
    }
    let lease = take_over_and_reconcile(&database);
    for id in ["landed", "lost"] {
        assert!(
            block_on(charge(&database, lease.owner(), id))
                .unwrap()
                .is_applied()
        );
    }
    assert_eq!(server.sql("TABLE ledger"), "landed|1\nlost|3");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_outage_is_retried_and_then_reported() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let patient = claim(
        &Database::builder(&proxy.url())
            .connect_timeout(Duration::from_secs(60))
            .build()
            .unwrap(),
    );
    let hasty = Database::builder(&proxy.url())
        .journal("hasty")
        .add_journal()
        .connect_timeout(Duration::from_secs(2));
    let hasty = claim(&hasty.build().unwrap());
    proxy.set_down(true);
    proxy.cut();
    thread::scope(|threads| {
        let waiting = threads.spawn(|| dispatch(&patient, "during"));
        let refused = dispatch(&hasty, "during");
        proxy.set_down(false);
        assert!(
            matches!(refused, Err(DispatchError::Journal(_))),
            "{refused:?}"
        );
        assert!(matches!(
            waiting.join().unwrap(),
            Ok(Dispatched::Applied(_))
        ));
    });
    assert!(matches!(
        dispatch(&hasty, "during"),
        Ok(Dispatched::Applied(_))
    ));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_frozen_server_hangs_no_call() {
    let mut server = Server::start();
    server.sql(LEDGER);
    let second = Duration::from_secs(1);
    let builder = Database::builder(&server.url())
        .connect_timeout(2 * second)
        .statement_timeout(second);
    let database = builder.idle_timeout(60 * second).build().unwrap();
    let lease = take_over(&database);
    let (owner, token) = (lease.owner(), lease.owner().token());
    let [mut writing, committing] = [(); 2].map(|()| block_on(database.begin(token)).unwrap());
    server.freeze();
    thread::scope(|threads| {
        threads.spawn(|| {
            let error = store_error(Journal::open_blocking(database.store()));
            assert_eq!(error.kind(), StoreErrorKind::Unavailable);
            assert_says(&error, "the server did not answer within 2s");
        });
        threads.spawn(|| {
            assert!(matches!(
                dispatch(owner, "frozen"),
                Err(DispatchError::Journal(JournalError::InDoubt(_)))
            ));
        });
        threads.spawn(|| {
            assert!(matches!(
                block_on(writing.execute(INSERT, &[&"a", &1])),
                Err(Error::Database(_))
            ));
        });
        threads.spawn(|| {
            assert!(matches!(
                block_on(committing.commit()),
                Err(Error::InDoubt(_))
            ));
        });
        threads.spawn(|| {
            assert!(matches!(
                block_on(database.begin(token)),
                Err(Error::Database(_))
            ));
        });
        threads.spawn(|| {
            assert!(matches!(
                block_on(database.raise_fence(owner)),
                Err(Error::Database(_))
            ));
        });
    });
    server.thaw();
    // The prepare in doubt may land now. Its effect never ran, and the journal works that out.
    eventually("the action goes through", || {
        matches!(dispatch(owner, "frozen"), Ok(Dispatched::Applied(_)))
    });
    server.freeze();
    owner.journal().close_blocking().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_busy_owner_cannot_starve_its_successor() {
    let server = Server::start();
    let database = database(&server.url());
    let (old, done) = (claim(&database), AtomicU32::new(0));
    let load = || while dispatch(&old, &done.fetch_add(1, SeqCst).to_string()).is_ok() {};
    thread::scope(|threads| {
        (0..8).for_each(|_| drop(threads.spawn(load)));
        eventually("the owner is busy", || done.load(SeqCst) > 100);
        assert_eq!(claim(&database).epoch().get(), 2);
    });
    assert!(matches!(
        dispatch(&old, "late"),
        Err(DispatchError::Fenced(_))
    ));
}
