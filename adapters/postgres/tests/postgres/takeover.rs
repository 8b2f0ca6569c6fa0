//! Taking over from an owner whose transactions no idle timeout will end.

use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use tidegate_core::fencing::EnvironmentId;
use tidegate_core::runtime::block_on;
use tidegate_postgres::{Database, Error};

use crate::server::{Server, signal};
use crate::{INSERT, LEDGER, assert_says, database, open, take_over};

/// Its transactions outlast any successor's patience.
fn stubborn(url: &str) -> Database {
    let long = Duration::from_secs(600);
    let builder = Database::builder(url).idle_timeout(long);
    builder.statement_timeout(long).build().unwrap()
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_environment_is_the_same_by_id_as_by_name() {
    let server = Server::start();
    let database = database(&server.url());
    let old = take_over(&database).owner().token();
    let new = block_on(database.take_over(&open(&database), EnvironmentId::from_name("payments")));
    assert_eq!(new.unwrap().owner().epoch().get(), 2);
    let late = block_on(database.execute(old, "SELECT", &[]));
    assert!(matches!(late, Err(Error::Fenced(_))), "{late:?}");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn transactions_queued_on_one_row_are_all_ended() {
    let server = Server::start();
    server.sql("CREATE TABLE balance AS SELECT 0 AS cents");
    let (old, new) = (stubborn(&server.url()), database(&server.url()));
    let lease = take_over(&old);
    let add = || {
        let mut transaction = block_on(old.begin(lease.owner().token()))?;
        block_on(transaction.execute("UPDATE balance SET cents = cents + 1", &[]))?;
        Ok::<_, Error>(transaction)
    };
    let first = add().unwrap();
    thread::scope(|threads| {
        let queued = [(); 7].map(|()| threads.spawn(add));
        server.await_sessions(7, "wait_event_type = 'Lock'");
        let taken = block_on(new.take_over(&open(&new), "payments"));
        let left = server.sql("SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE query LIKE 'UPDATE balance%' AND backend_xid IS NOT NULL");
        assert_eq!((taken.unwrap().owner().epoch().get(), &*left), (2, "0"));
        for transaction in queued.into_iter().flat_map(|queued| queued.join().unwrap()) {
            assert!(block_on(transaction.commit()).is_err());
        }
    });
    assert!(block_on(first.commit()).is_err());
    assert_eq!(server.sql("TABLE balance"), "0");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_client_frozen_while_it_receives_rows_is_ended() {
    let server = Server::start();
    server.sql(LEDGER);
    let database = database(&server.url());
    let environment = take_over(&database).owner().token().environment();
    let mut gate = postgres::Client::connect(&server.url(), postgres::NoTls).unwrap();
    gate.batch_execute("SELECT pg_advisory_lock(7)").unwrap();
    let mut psql = server.client("psql");
    psql.arg("-Xq").stdin(Stdio::piped()).stdout(Stdio::null());
    let mut psql = psql.spawn().unwrap();
    let script = format!(
        "BEGIN; SELECT tidegate.fence('default', '{environment}', 1, 60000); INSERT INTO ledger VALUES ('late', 1);
         SELECT pg_advisory_xact_lock(7), repeat('x', 1000) FROM generate_series(1, 100000); COMMIT;"
    );
    writeln!(psql.stdin.take().unwrap(), "{script}").unwrap();
    server.await_sessions(1, "wait_event = 'advisory'");
    assert!(signal("STOP", psql.id()));
    drop(gate);
    server.await_sessions(1, "state = 'active' AND wait_event = 'ClientWrite'");

    let taken = block_on(database.take_over(&open(&database), "payments"));
    assert!(signal("CONT", psql.id()));
    psql.wait().unwrap();
    assert_eq!(taken.unwrap().owner().epoch().get(), 2);
    assert_eq!(server.sql("TABLE ledger"), "");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_role_that_may_not_end_them_waits_and_says_what_it_lacks() {
    let server = Server::start();
    server.sql("CREATE ROLE old LOGIN; CREATE ROLE new LOGIN");
    drop(take_over(&database(&server.url())));
    server.sql(
        "GRANT USAGE ON SCHEMA tidegate TO PUBLIC; GRANT ALL ON ALL TABLES IN SCHEMA tidegate TO PUBLIC",
    );
    let url = |role: &str| server.url().replace("postgres@", role);
    let old = stubborn(&url("old@"));
    let lease = take_over(&old);
    let held = block_on(old.begin(lease.owner().token())).unwrap();

    let new = Database::builder(&url("new@")).idle_timeout(Duration::from_secs(1));
    let new = new
        .statement_timeout(Duration::from_secs(4))
        .build()
        .unwrap();
    let refused = block_on(new.take_over(&open(&new), "payments")).unwrap_err();
    assert_says(&refused, "pg_signal_backend");
    server.await_sessions(1, "usename = 'old' AND state = 'idle in transaction'");

    server.sql("GRANT pg_signal_backend TO new");
    drop(take_over(&database(&url("new@"))));
    assert!(block_on(held.commit()).is_err());
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_raising_that_changes_nothing_ends_nothing() {
    let server = Server::start();
    server.sql(LEDGER);
    let (hasty, current) = (database(&server.url()), stubborn(&server.url()));
    let (old, new) = (take_over(&hasty), take_over(&current));
    let mut transaction = block_on(current.begin(new.owner().token())).unwrap();
    let lowered = block_on(hasty.raise_fence(old.owner()));
    assert!(matches!(lowered, Err(Error::Fenced(_))), "{lowered:?}");
    block_on(hasty.raise_fence(new.owner())).unwrap();
    block_on(transaction.execute(INSERT, &[&"kept", &2])).unwrap();
    block_on(transaction.commit()).unwrap();
}
