//! The stored format: what this release wrote, every later one must read.

use std::ops::ControlFlow;
use std::thread;

use postgres::{Client, NoTls};
use tidegate_core::fencing::{EnvironmentId, Epoch, Fenced, Token};
use tidegate_core::journal::{
    Access, AttemptStage, DispatchError, Dispatched, Inspector, Journal, MemoryStore, Store,
    StoreErrorKind, Summary,
};
use tidegate_core::runtime::block_on;
use tidegate_postgres::Error;

use crate::server::Server;
use crate::{assert_says, claim, database, dispatch, join, open, store_error, take_over};

/// A dump of a schema in version 1. It is never to be changed or made again.
const VERSION_1: &str = include_str!("../fixtures/version-1.sql");

#[test]
#[ignore = "needs PostgreSQL installed"]
fn version_1_still_opens() {
    let server = Server::start();
    server.sql(VERSION_1);
    let database = database(&server.url());
    let summary = Inspector::new(database.store()).summarize().unwrap();
    assert_eq!(summary.recovery().format_version(), 1);
    let unknowns: Vec<_> = summary
        .unknowns()
        .iter()
        .map(|unknown| unknown.name())
        .collect();
    assert_eq!(unknowns, ["unknown"]);

    let token = |epoch| {
        Token::new(
            EnvironmentId::from_name("payments"),
            Epoch::new(epoch).unwrap(),
        )
    };
    assert!(matches!(
        block_on(database.begin(token(1))),
        Err(Error::Fenced(Fenced::Superseded { .. }))
    ));
    drop(block_on(database.begin(token(2))).unwrap());

    let lease = take_over(&database);
    assert_eq!(lease.owner().epoch().get(), 3);
    for name in ["in the snapshot", "in the log"] {
        let again = dispatch(lease.owner(), name).unwrap();
        assert!(
            matches!(&again, Dispatched::AlreadyApplied(kept) if kept.receipt() == name.as_bytes())
        );
    }
    let again = dispatch(lease.owner(), "unknown");
    assert!(matches!(again, Err(DispatchError::Unknown { .. })));
    let after = Inspector::new(database.store()).summarize().unwrap();
    assert_eq!(after.recovery().format_version(), 2);
    let describe = |summary: &Summary| {
        let unknown = &summary.unknowns()[0];
        let applied = summary.status().count(AttemptStage::Applied);
        (
            *unknown.key(),
            unknown.idempotency_key(),
            unknown.unix_time(),
            applied,
        )
    };
    assert_eq!(describe(&after), describe(&summary));

    // The tables of version 1 go with the last of their journals.
    let version = || {
        server.sql("SELECT version, to_regclass('tidegate.batches') FROM tidegate.tidegate_version")
    };
    assert_eq!(version(), "1|tidegate.batches");
    let other = crate::database(&format!("{}?journal=other", server.url()));
    assert_eq!(claim(&other).epoch().get(), 2);
    assert_eq!(version(), "2|");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_newer_schema_is_refused_and_left_alone() {
    let server = Server::start();
    let database = database(&server.url().replace("postgres@", "postgres:hunter2@"));
    let owner = claim(&database);
    server.sql("UPDATE tidegate.tidegate_version SET version = 3");

    let error = store_error(Journal::open_blocking(database.store()));
    assert_eq!(
        error.kind(),
        StoreErrorKind::NewerFormat {
            found: 3,
            supported: 2
        }
    );
    assert_says(
        &error,
        "format version 3, but this release reads only up to version 2",
    );
    assert!(!format!("{error} {error:?}").contains("hunter2"));
    assert_says(
        &block_on(database.raise_fence(&owner)).unwrap_err(),
        "format version 3",
    );
    assert_eq!(server.sql("SELECT count(*) FROM tidegate.fences"), "0");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn somebody_elses_tables_are_left_alone() {
    let server = Server::start();
    server.sql("CREATE TABLE actions AS SELECT 'bread' AS name");
    let error = store_error(Journal::open_blocking(
        database(&format!("{}?schema=public", server.url())).store(),
    ));
    assert_eq!(error.kind(), StoreErrorKind::NotAJournal);
    assert_eq!(
        server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"),
        "actions"
    );
    assert_eq!(server.sql("TABLE actions"), "bread");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_running_first_release_is_fenced_before_its_journal_is_read() {
    let server = Server::start();
    server.sql(VERSION_1);
    let database = database(&server.url());
    let token = Token::new(EnvironmentId::from_name("payments"), Epoch::new(2).unwrap());
    let release = &mut Client::connect(&server.url(), NoTls).unwrap();
    // The key of its lease, which is an advisory lock.
    let name = format!("tidegate lease tidegate {} 2 default", token.environment());
    let key = tidegate_core::Digest::of(name.as_bytes()).as_bytes()[..8].try_into();
    let key = i64::from_be_bytes(key.unwrap());
    release
        .execute("SELECT pg_advisory_lock($1)", &[&key])
        .unwrap();
    assert!(block_on(database.is_lease_held(token)).unwrap());

    // Every one of its appends begins like this.
    let append = "UPDATE tidegate.journals SET sequence = sequence WHERE name = 'default'";
    release.batch_execute(&format!("BEGIN; {append}")).unwrap();
    let member = thread::scope(|threads| {
        let joining = threads.spawn(|| join(&database));
        server.await_sessions(1, "wait_event_type = 'Lock'");
        release.batch_execute("COMMIT").unwrap();
        joining.join().unwrap()
    });
    assert!(member.epoch() > token.epoch());
    let mut refusal = |sql: &str| {
        let error = release.batch_execute(sql).unwrap_err();
        error.as_db_error().unwrap().message().to_owned()
    };
    assert_says(&refusal(append), "takes a newer release");
    assert_says(
        &refusal("INSERT INTO tidegate.journals (name) VALUES ('new')"),
        "takes a newer release",
    );
    let write = format!(
        "SELECT tidegate.fence('default', '{}', 2)",
        token.environment()
    );
    assert_says(&refusal(&write), "superseded");
    // Its other journal is not disturbed.
    release
        .batch_execute(&append.replace("default", "other"))
        .unwrap();
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_migration_that_is_cut_off_goes_on_where_it_was() {
    const ACTIONS: usize = 10_000;
    let server = Server::start();
    server.sql(VERSION_1);
    let mut log = MemoryStore::new();
    let owner = Journal::open_blocking(log.clone())
        .unwrap()
        .claim_blocking("payments")
        .unwrap();
    (0..ACTIONS).for_each(|n| drop(dispatch(&owner, &n.to_string())));
    let (mut ends, mut batches, mut head) = (Vec::new(), Vec::new(), Vec::new());
    let read = log.open(Access::Read, &mut |batch| {
        ends.push(batch.sequence() as i64);
        batches.push(batch.as_bytes().to_vec());
        head = batch.position().head().as_bytes().to_vec();
        Ok(ControlFlow::Continue(()))
    });
    read.unwrap();
    let insert = "WITH j AS (INSERT INTO tidegate.journals (name, sequence, head) VALUES ('big', $1, $2) RETURNING id)
                  INSERT INTO tidegate.batches SELECT id, 0, b.* FROM j, unnest($3::bigint[], $4::bytea[]) b";
    let client = &mut Client::connect(&server.url(), NoTls).unwrap();
    client
        .execute(insert, &[&ends.last(), &head, &ends, &batches])
        .unwrap();

    drop(open(&database(&server.url())));
    server.sql("ALTER TABLE tidegate.actions ADD CONSTRAINT cut CHECK (sequence < 20000)");
    let big = database(&format!("{}?journal=big", server.url()));
    assert_says(&Journal::open_blocking(big.store()).unwrap_err(), "cut");
    let summary = Inspector::new(big.store()).summarize().unwrap();
    assert_eq!(summary.status().count(AttemptStage::Applied), ACTIONS);
    let first = || server.sql("SELECT xmin, xmax FROM tidegate.actions WHERE sequence = 3000");
    let written = first();
    assert_ne!(written, "");

    server.sql("ALTER TABLE tidegate.actions DROP CONSTRAINT cut");
    let members = thread::scope(|threads| {
        [(); 3]
            .map(|()| threads.spawn(|| join(&big)))
            .map(|it| it.join().unwrap())
    });
    assert_eq!(first(), written, "it began again");
    let verified = Inspector::new(big.store()).verify().unwrap();
    assert_eq!(verified.indexed(), ACTIONS as u64);
    for (member, n) in members.iter().zip([0, ACTIONS / 2, ACTIONS - 1]) {
        let again = dispatch(member, &n.to_string());
        assert!(matches!(again, Ok(Dispatched::AlreadyApplied(_))));
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn roles_keep_their_rights_through_the_migration() {
    let server = Server::start();
    server.sql(VERSION_1);
    server.sql(
        "CREATE ROLE writer LOGIN; CREATE ROLE reader LOGIN; GRANT USAGE ON SCHEMA tidegate TO writer, reader;
         GRANT ALL ON ALL TABLES IN SCHEMA tidegate TO writer; GRANT SELECT ON ALL TABLES IN SCHEMA tidegate TO reader",
    );
    drop(open(&database(&server.url())));
    let role = |name: &str| database(&server.url().replace("postgres@", name));
    assert!(dispatch(&join(&role("writer@")), "new").is_ok());
    Inspector::new(role("reader@").store()).summarize().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn damage_to_version_1_is_reported_with_its_place() {
    let server = Server::start();
    for harm in [
        "UPDATE batches SET bytes = set_byte(bytes, 9, 255)",
        "DELETE FROM batches WHERE (journal, sequence) IN (SELECT id, sequence FROM journals)",
        "TRUNCATE batches",
        "UPDATE journals SET head = sha256(head)",
        "UPDATE journals SET head = ''",
    ] {
        server.sql(&format!(
            "DROP SCHEMA IF EXISTS tidegate CASCADE; {VERSION_1}"
        ));
        server.sql(&format!("SET search_path = tidegate; {harm}"));
        let error = store_error(Journal::open_blocking(database(&server.url()).store()));
        assert!(
            matches!(error.kind(), StoreErrorKind::Damaged { .. }),
            "{harm}: {error}"
        );
    }
}
