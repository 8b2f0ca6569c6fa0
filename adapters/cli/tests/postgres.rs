//! The command with a URL as its target, on a real server that the test starts on loopback.

#![cfg(unix)]

#[path = "../../postgres/tests/support/server.rs"]
mod server;

use std::process::Command;

use tidegate::journal::{Action, Dispatched, FileStore, Journal, Outcome};
use tidegate::postgres::Database;
use tidegate::runtime::{Threads, block_on};
use tidegate::scope::Scope;

use self::server::Server;

/// Checks the exit code, that the output has `words`, and that it does not have the password.
#[track_caller]
fn expect(url: &str, command: &str, code: i32, words: &str) {
    let mut args: Vec<_> = command.split(' ').collect();
    args.insert(1, url);
    let mut program = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    let output = program.arg("journal").args(args).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{said}");
    assert!(said.contains(words) && !said.contains("hunter2"), "{said}");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn every_command_works_beside_a_running_owner() {
    let mut server = Server::start();
    let url = &format!(
        "{}?password=hunter2&schema=effects&journal=billing",
        server.url()
    );
    for command in [
        "status",
        "log",
        "verify",
        "compact",
        "resolve lost --applied --no-receipt",
    ] {
        expect(url, command, 1, "there is no journal");
    }
    assert_eq!(server.sql("SELECT to_regnamespace('effects')"), "");

    let journal = Journal::open_blocking(Database::new(url).unwrap().store()).unwrap();
    let (owner, scope) = (
        journal.claim_blocking("payments").unwrap(),
        Scope::root(Threads),
    );
    let lose =
        || owner.dispatch_blocking(&scope, Action::new("lost", ""), |_| Err("no reply".into()));
    assert!(lose().is_err());
    expect(url, "status", 0, "payments");
    expect(url, "log", 0, "lost");
    expect(url, "log --unknown", 0, "lost");
    expect(
        url,
        "resolve lost --applied --receipt ch_1",
        0,
        "settled as applied",
    );
    expect(url, "compact", 0, "compacted");
    assert!(matches!(lose(), Ok(Dispatched::AlreadyApplied(done)) if done.receipt() == b"ch_1"));
    let next = owner.dispatch_blocking(&scope, Action::new("next", ""), |_| {
        Ok(Outcome::applied(""))
    });
    assert!(next.unwrap().is_applied());
    expect(url, "verify", 0, "");

    server.sql("UPDATE effects.batches SET bytes = bytes || 'x'::bytea WHERE sequence = 8");
    expect(url, "verify", 1, "damaged at offset 8");
    server.sql("UPDATE effects.tidegate_version SET version = 2");
    expect(url, "status", 1, "format version 2");
    expect(&format!("{url}&sslmode=never"), "status", 1, "sslmode");
    server.crash();
    expect(url, "status", 1, "Connection refused");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_attempt_that_may_be_running_is_not_settled_as_not_applied() {
    let server = Server::start();
    let url = &server.url();
    let database = Database::new(url).unwrap();
    let journal = Journal::open_blocking(database.store()).unwrap();
    let lease = block_on(database.take_over(&journal, "payments")).unwrap();
    let (owner, scope) = (lease.owner(), Scope::root(Threads));
    let running = owner.dispatch_blocking(&scope, Action::new("running", ""), |_| {
        expect(url, "resolve running --not-applied", 1, "--force");
        Ok(Outcome::applied(""))
    });
    assert!(running.unwrap().is_applied());
    expect(url, "status --json", 0, r#""closed":null"#);
    expect(url, "verify --json", 0, r#""closed":null"#);

    for name in ["forced", "orphaned"] {
        let lose = |_| Err("no reply".into());
        assert!(
            owner
                .dispatch_blocking(&scope, Action::new(name, ""), lose)
                .is_err()
        );
    }
    expect(url, "resolve forced --not-applied --force", 0, "settled");
    // Only the lease of the attempt's own epoch counts.
    let other = Journal::open_blocking(database.store()).unwrap();
    let _successor = block_on(database.take_over(&other, "payments")).unwrap();
    expect(url, "resolve orphaned --not-applied", 1, "--force");
    drop(lease);
    server.await_sessions(
        1,
        "pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')",
    );
    expect(url, "resolve orphaned --not-applied", 0, "settled");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_file_is_moved_to_the_database_and_backed_up_from_it() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    let [file, backup] =
        ["journal", "backup"].map(|name| folder.path().join(name).display().to_string());
    let (url, scope) = (&server.url(), Scope::root(Threads));
    let journal = Journal::open_blocking(FileStore::new(&file)).unwrap();
    let charge = |journal: &Journal| {
        let owner = journal.claim_blocking("payments").unwrap();
        let done = owner.dispatch_blocking(&scope, Action::new("paid", ""), |_| {
            Ok(Outcome::applied("ch_1"))
        });
        (owner.epoch().get(), done.unwrap())
    };
    let (_, first) = charge(&journal);
    journal
        .compact_blocking()
        .and(journal.close_blocking())
        .unwrap();

    expect(&file, &format!("copy {url}"), 1, "only --move");
    expect(&file, &format!("copy {url} --move"), 0, "copied 1 actions");
    expect(&file, "compact", 1, "has been moved");
    let database = Database::new(url).unwrap();
    let journal = Journal::open_blocking(database.store()).unwrap();
    assert_eq!(
        charge(&journal),
        (2, Dispatched::AlreadyApplied(first.settlement().clone()))
    );

    let _lease = block_on(database.take_over(&journal, "payments")).unwrap();
    expect(url, &format!("copy {backup} --move"), 1, "holds its lease");
    expect(url, &format!("copy {backup}"), 0, "copied 1 actions");
    expect(&backup, "show paid", 0, "ch_1");
}
