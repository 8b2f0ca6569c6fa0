//! The store's contract, and what it does with the server's settings.

use std::ops::ControlFlow;
use std::sync::Barrier;
use std::thread;

use futures_lite::future::poll_once;
use tidegate_core::journal::{
    Action, Dispatched, Durability, Event, Inspector, Journal, Outcome, StoreErrorKind, StoreSuite,
};
use tidegate_core::runtime::{Threads, block_on};
use tidegate_core::scope::Scope;
use tidegate_postgres::Database;

use crate::server::{Server, eventually};
use crate::{assert_says, claim, database, dispatch, open, store_error, take_over};

#[test]
#[ignore = "needs PostgreSQL installed"]
fn it_passes_the_suite() {
    let server = Server::start();
    let store = |name: &str| {
        Database::builder(&server.url())
            .journal(name)
            .build()
            .unwrap()
            .store()
    };
    StoreSuite::new(store).run();
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn rivals_create_one_schema_between_them() {
    let server = Server::start();
    // A stricter default must not turn the race into errors.
    server.sql("ALTER DATABASE postgres SET default_transaction_isolation = serializable");
    for round in 0..4 {
        let (url, start) = (
            format!("{}?schema=round_{round}", server.url()),
            Barrier::new(8),
        );
        let rival = || {
            let database = database(&url);
            start.wait();
            claim(&database).epoch().get()
        };
        let mut epochs = thread::scope(|threads| {
            [(); 8]
                .map(|()| threads.spawn(rival))
                .map(|rival| rival.join().unwrap())
        });
        epochs.sort_unstable();
        assert_eq!(epochs, [1, 2, 3, 4, 5, 6, 7, 8]);
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn journals_share_a_database_and_names_stay_text() {
    let server = Server::start();
    let odd = "x'); DROP SCHEMA tidegate CASCADE; -- $$ {schema} \"\n";
    let places = [
        ("tidegate", "default"),
        ("tidegate", odd),
        ("select", "default"),
        ("public", odd),
    ];
    let leases = places.map(|(schema, journal)| {
        let database = Database::builder(&server.url())
            .schema(schema)
            .journal(journal)
            .build()
            .unwrap();
        take_over(&database)
    });
    for lease in &leases {
        assert_eq!(lease.owner().epoch().get(), 1);
        assert!(matches!(
            dispatch(lease.owner(), odd),
            Ok(Dispatched::Applied(_))
        ));
    }
    assert_eq!(
        server.sql("SELECT name FROM public.journals"),
        odd.trim_end()
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_role_needs_only_a_schema_of_its_own() {
    let server = Server::start();
    server.sql("CREATE ROLE app LOGIN; CREATE SCHEMA given AUTHORIZATION app");
    let url = server.url().replace("postgres@", "app@");
    let error = store_error(Journal::open_blocking(database(&url).store()));
    assert_eq!(error.kind(), StoreErrorKind::Denied);
    let lease = take_over(&database(&format!("{url}?schema=given")));
    assert_eq!(lease.owner().epoch().get(), 1);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn reading_creates_nothing() {
    let server = Server::start();
    let absent = database(&format!("{}?journal=absent", server.url()));
    let missing = || {
        [
            store_error(Inspector::new(absent.store()).verify()),
            store_error(
                Journal::options()
                    .must_exist()
                    .open_blocking(absent.store()),
            ),
        ]
        .map(|error| error.kind())
    };
    assert_eq!(missing(), [StoreErrorKind::NotFound; 2]);
    assert_eq!(server.sql("SELECT to_regnamespace('tidegate')"), "");
    drop(claim(&database(&server.url())));
    assert_eq!(missing(), [StoreErrorKind::NotFound; 2]);
    assert_eq!(server.sql("SELECT name FROM tidegate.journals"), "default");

    server.sql("CREATE ROLE reader LOGIN IN ROLE pg_read_all_data; ALTER ROLE reader SET default_transaction_read_only = on");
    let reader = database(&server.url().replace("postgres@", "reader@"));
    assert_eq!(Inspector::new(reader.store()).verify().unwrap().events(), 3);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn durability_is_what_the_server_gives() {
    let mut server = Server::start_with(|server| {
        server.configure("synchronous_commit = off\nwal_writer_delay = 10s");
    });
    let journal = open(&database(&server.url()));
    let acks = [(); 20].map(|()| journal.append_blocking(&[Event::Barrier]).unwrap());
    assert_eq!(acks[19].durability(), Durability::PowerLoss);

    server.configure("fsync = off");
    server.restart();
    let tail = Inspector::new(database(&server.url()).store())
        .verify()
        .unwrap()
        .tail();
    assert_eq!(
        tail,
        acks[19].position(),
        "the commits were not synchronous"
    );
    let ack = journal.append_blocking(&[Event::Barrier]).unwrap();
    assert_eq!(ack.durability(), Durability::ProcessCrash);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn concurrent_dispatches_share_commits() {
    let server = Server::start();
    let database = database(&server.url());
    let owner = claim(&database);
    let mut blocker = postgres::Client::connect(&server.url(), postgres::NoTls).unwrap();
    blocker
        .batch_execute("BEGIN; SELECT FROM tidegate.journals FOR UPDATE")
        .unwrap();
    let scope = Scope::root(Threads);
    let mut waiting: Vec<_> = (0..100)
        .map(|n| {
            let action = Action::new(n.to_string(), "");
            Box::pin(owner.dispatch(&scope, action, async |_| Ok(Outcome::applied(""))))
        })
        .collect();
    for dispatch in &mut waiting {
        assert!(block_on(poll_once(dispatch)).is_none());
    }
    blocker.batch_execute("COMMIT").unwrap();
    owner.journal().status_blocking().unwrap();
    let verified = Inspector::new(database.store()).verify().unwrap();
    assert_eq!(verified.events(), 3 + 200);
    assert!(verified.batches() <= 2 + 2, "{verified:?}");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn compaction_bounds_the_rows_and_keeps_the_retention() {
    let server = Server::start();
    let store = database(&server.url()).store();
    let journal = Journal::options()
        .retention(10)
        .compact_after(4096)
        .open_blocking(store)
        .unwrap();
    let owner = journal.claim_blocking("payments").unwrap();
    for n in 0..200 {
        assert!(dispatch(&owner, &n.to_string()).unwrap().is_applied());
    }
    let rows = || {
        server
            .sql("SELECT count(*) FROM tidegate.batches")
            .parse::<u32>()
            .unwrap()
    };
    eventually("the replaced rows are gone", || rows() < 60);
    journal.compact_blocking().unwrap();
    journal.close_blocking().unwrap();
    assert_eq!(rows(), 1);

    let owner = claim(&database(&server.url()));
    let kept = dispatch(&owner, "190").unwrap();
    assert!(matches!(&kept, Dispatched::AlreadyApplied(kept) if kept.receipt() == b"190"));
    assert!(matches!(
        dispatch(&owner, "189"),
        Ok(Dispatched::Applied(_))
    ));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_reader_keeps_its_view_through_a_compaction() {
    let server = Server::start();
    let database = database(&server.url());
    let owner = claim(&database);
    for n in 0..30 {
        assert!(dispatch(&owner, &n.to_string()).unwrap().is_applied());
    }
    let read = Inspector::new(database.store()).for_each(|record| {
        if record.sequence() == 1 {
            owner.journal().compact_blocking().unwrap();
            eventually("the log is deleted", || {
                server.sql("SELECT count(*) FROM tidegate.batches WHERE part = 0") == "0"
            });
        }
        ControlFlow::Continue(())
    });
    assert_eq!(read.unwrap().batches(), 62);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn damage_is_reported_with_its_place() {
    let server = Server::start();
    // The batches end at events 2, 3, 5, 6, 8 and 9.
    for (schema, harm, offset) in [
        (
            "flipped",
            "UPDATE batches SET bytes = set_byte(bytes, 9, 255) WHERE sequence = 5",
            5,
        ),
        ("gap", "DELETE FROM batches WHERE sequence = 5", 6),
        ("short", "DELETE FROM batches WHERE sequence = 9", 8),
        ("emptied", "TRUNCATE batches", 0),
        (
            "renumbered",
            "UPDATE batches SET sequence = 4 WHERE sequence = 5",
            4,
        ),
        ("other_head", "UPDATE journals SET head = sha256(head)", 9),
        ("no_head", "UPDATE journals SET head = ''", 9),
    ] {
        let database = database(&format!("{}?schema={schema}", server.url()));
        let owner = claim(&database);
        assert!(dispatch(&owner, "one").unwrap().is_applied());
        assert!(dispatch(&owner, "two").unwrap().is_applied());
        server.sql(&format!("SET search_path = {schema}; {harm}"));
        let error = store_error(Journal::open_blocking(database.store()));
        assert_eq!(
            error.kind(),
            StoreErrorKind::Damaged { offset },
            "{schema}: {error}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_owner_stops_when_the_database_goes_back_in_time() {
    let server = Server::start();
    let owner = claim(&database(&server.url()));
    server.sql("CREATE TABLE backup AS TABLE tidegate.journals");
    assert!(dispatch(&owner, "lost").unwrap().is_applied());
    server.sql(
        "UPDATE tidegate.journals SET (sequence, head) = (SELECT sequence, head FROM backup);
         DELETE FROM tidegate.batches WHERE sequence > 2",
    );
    assert_says(
        &dispatch(&owner, "next").unwrap_err(),
        "has lost acknowledged commits",
    );
    assert_says(
        &dispatch(&owner, "lost").unwrap_err(),
        "has stopped after an earlier failure",
    );
}
