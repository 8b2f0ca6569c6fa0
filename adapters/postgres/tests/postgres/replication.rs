//! A commit that is visible on the primary is not acknowledged until a synchronous standby has it.

use std::thread;

use tidegate_core::journal::{DispatchError, JournalError};
use tidegate_core::runtime::block_on;
use tidegate_postgres::Error;

use crate::server::{Server, eventually};
use crate::{INSERT, LEDGER, claim, database, dispatch, take_over};

/// Runs `work` with a standby that never answers, ending each session that waits for it.
fn unreplicated<T: Send>(server: &Server, work: impl FnOnce() -> T + Send) -> T {
    let end = || {
        server.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
        )
    };
    let name = |standby: &str| {
        server.sql(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{standby}'"
        ));
        server.sql("SELECT pg_reload_conf()");
    };
    name("absent");
    // The setting takes effect some time after the reload.
    eventually("commits wait for the standby", || {
        let mut psql = server.client("psql");
        let write = psql.args(["-Xqc", "CREATE TABLE probe (); DROP TABLE probe"]);
        thread::scope(|threads| {
            let written = threads.spawn(|| write.output().unwrap().status.success());
            eventually("the probe ends", || (end(), written.is_finished()).1);
            !written.join().unwrap()
        })
    });
    let done = thread::scope(|threads| {
        let work = threads.spawn(work);
        eventually("the work ends", || (end(), work.is_finished()).1);
        work.join().unwrap()
    });
    name("");
    done
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_prepare_that_no_standby_has_stays_in_doubt() {
    let server = Server::start();
    let owner = claim(&database(&server.url()));
    let done = unreplicated(&server, || dispatch(&owner, "a"));
    assert!(
        matches!(done, Err(DispatchError::Journal(JournalError::InDoubt(_)))),
        "{done:?}"
    );
    eventually("the action goes through", || {
        dispatch(&owner, "a").is_ok_and(|done| done.is_applied())
    });
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_fenced_commit_that_no_standby_has_stays_in_doubt() {
    let server = Server::start();
    server.sql(LEDGER);
    let database = database(&server.url());
    let lease = take_over(&database);
    let write = || block_on(database.execute(lease.owner().token(), INSERT, &[&"a", &1]));
    let done = unreplicated(&server, write);
    assert!(matches!(done, Err(Error::InDoubt(_))), "{done:?}");
    assert_eq!(server.sql("TABLE ledger"), "a|1");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_stricter_setting_applies_to_sessions_that_are_open() {
    let server = Server::start_with(|server| server.configure("synchronous_commit = local"));
    let owner = claim(&database(&server.url()));
    assert!(dispatch(&owner, "before").is_ok());
    server.sql("ALTER SYSTEM SET synchronous_commit = on");
    let done = unreplicated(&server, || dispatch(&owner, "after"));
    assert!(
        matches!(done, Err(DispatchError::Journal(JournalError::InDoubt(_)))),
        "{done:?}"
    );
}
