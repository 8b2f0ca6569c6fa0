//! The stored format: what this release wrote, every later one must read.

use tidegate_core::fencing::{EnvironmentId, Epoch, Fenced, Token};
use tidegate_core::journal::{Dispatched, Inspector, Journal, StoreErrorKind};
use tidegate_core::runtime::block_on;
use tidegate_postgres::Error;

use crate::server::Server;
use crate::{assert_says, claim, database, dispatch, store_error, take_over};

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
    lease.owner().journal().compact_blocking().unwrap();
    assert_eq!(
        claim(&crate::database(&format!("{}?journal=other", server.url())))
            .epoch()
            .get(),
        2
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn the_key_of_a_lease_is_fixed() {
    let server = Server::start();
    let _lease = take_over(&database(&server.url()));
    assert_eq!(
        server.sql("SELECT classid, objid FROM pg_locks WHERE locktype = 'advisory'"),
        "2461537280|1492148385"
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_newer_schema_is_refused_and_left_alone() {
    let server = Server::start();
    let database = database(&server.url().replace("postgres@", "postgres:hunter2@"));
    let owner = claim(&database);
    server.sql("UPDATE tidegate.tidegate_version SET version = 2");

    let error = store_error(Journal::open_blocking(database.store()));
    assert_eq!(
        error.kind(),
        StoreErrorKind::NewerFormat {
            found: 2,
            supported: 1
        }
    );
    assert_says(
        &error,
        "format version 2, but this release reads only up to version 1",
    );
    assert!(!format!("{error} {error:?}").contains("hunter2"));
    assert_says(
        &block_on(database.raise_fence(&owner)).unwrap_err(),
        "format version 2",
    );
    assert_eq!(server.sql("SELECT count(*) FROM tidegate.fences"), "0");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn somebody_elses_tables_are_left_alone() {
    let server = Server::start();
    server.sql("CREATE TABLE batches AS SELECT 'bread' AS name");
    let error = store_error(Journal::open_blocking(
        database(&format!("{}?schema=public", server.url())).store(),
    ));
    assert_eq!(error.kind(), StoreErrorKind::NotAJournal);
    assert_eq!(
        server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"),
        "batches"
    );
    assert_eq!(server.sql("TABLE batches"), "bread");
}
