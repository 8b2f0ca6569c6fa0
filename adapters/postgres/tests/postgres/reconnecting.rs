//! Connecting again to a server that has been reached.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, future, io, iter};

use tidegate_core::journal::{StoreError, StoreErrorKind};
use tidegate_postgres::{Database, StatementError};

use crate::login::{allow, builder, try_open};
use crate::server::{Server, eventually};
use crate::tls::{fixture, present, version_1};
use crate::{assert_says, claim, dispatch};

const OURS: &str = "application_name = 'tidegate'";

fn cause<E: Error + 'static>(error: &StoreError) -> Option<&E> {
    iter::successors(error.source(), |&cause| cause.source()).find_map(|cause| cause.downcast_ref())
}

fn end_sessions(server: &Server) {
    server.sql(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {OURS}"
    ));
    server.await_sessions(0, OURS);
}

/// Opens until the failure has these words. Every failure on the way is temporary too.
#[track_caller]
fn temporary_failure(database: &Database, words: &str) -> StoreError {
    let mut found = None;
    eventually(words, || {
        let error = try_open(database).unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Unavailable, "{error}");
        assert!(!format!("{error:?}").contains("hunter"), "{error:?}");
        found = Some(error).filter(|error| error.to_string().contains(words));
        found.is_some()
    });
    found.unwrap()
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn every_failure_to_connect_again_is_temporary_and_keeps_its_cause() {
    let server = Server::start_with(|server| {
        present(server, version_1("server"));
        allow(server, "host all all 127.0.0.1/32 scram-sha-256");
    });
    server.sql("ALTER ROLE postgres PASSWORD 'hunter2'");
    server.sql("CREATE DATABASE shop");
    let roots = server.write("ours.crt", &fixture("root.crt"));
    let url = format!(
        "{}?dbname=shop&sslrootcert={}",
        server.url(),
        roots.display()
    );
    let database = builder(&url, &[("PGPASSWORD", "hunter2")]);
    let database = database
        .connect_timeout(Duration::from_secs(2))
        .build()
        .unwrap();
    let owner = claim(&database);
    let recovers = |name: &str| eventually(name, || dispatch(&owner, name).is_ok());

    for (code, fault, cure) in [
        (
            "28P01",
            "ROLE postgres PASSWORD 'hunter3'",
            "ROLE postgres PASSWORD 'hunter2'",
        ),
        (
            "55000",
            "DATABASE shop ALLOW_CONNECTIONS false",
            "DATABASE shop ALLOW_CONNECTIONS true",
        ),
        (
            "3D000",
            "DATABASE shop RENAME TO away",
            "DATABASE away RENAME TO shop",
        ),
    ] {
        end_sessions(&server);
        server.sql(&format!("ALTER {fault}"));
        end_sessions(&server);
        let error = temporary_failure(&database, code);
        assert_eq!(cause::<StatementError>(&error).unwrap().code(), code);
        dispatch(&owner, &format!("during {code}")).unwrap_err();
        server.sql(&format!("ALTER {cure}"));
        recovers(code);
    }

    fs::remove_file(&roots).unwrap();
    end_sessions(&server);
    let error = temporary_failure(&database, "cannot read sslrootcert");
    assert_eq!(
        cause::<io::Error>(&error).unwrap().kind(),
        io::ErrorKind::NotFound
    );
    server.write("ours.crt", &fixture("root.crt"));
    recovers("roots");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn the_password_function_is_asked_for_each_connection() {
    let server =
        Server::start_with(|server| allow(server, "host all all 127.0.0.1/32 scram-sha-256"));
    let token = Arc::new(Mutex::new(""));
    let issued = token.clone();
    let database =
        builder(&server.url(), &[("PGPASSWORD", "outranked")]).password_with(move || {
            let token = *issued.lock().unwrap();
            async move {
                // As a client of a token service would, it needs tokio.
                tokio::time::sleep(Duration::from_millis(1)).await;
                Ok::<_, io::Error>(token)
            }
        });
    let database = database.build().unwrap();
    for password in ["hunter2", "hunter3"] {
        server.sql(&format!("ALTER ROLE postgres PASSWORD '{password}'"));
        *token.lock().unwrap() = password;
        end_sessions(&server);
        eventually(password, || try_open(&database).is_ok());
    }
}

#[test]
fn a_password_function_that_fails_panics_or_hangs_fails_only_its_attempt() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://app@{}", listener.local_addr().unwrap());
    let step = Arc::new(AtomicUsize::new(0));
    let current = step.clone();
    let database = builder(&url, &[]).password_with(move || {
        let step = current.clone();
        async move {
            match step.load(SeqCst) {
                0 => Err::<String, _>(io::Error::other("no tokens today")),
                1 => panic!("a bug"),
                _ => future::pending().await,
            }
        }
    });
    let database = database
        .connect_timeout(Duration::from_millis(200))
        .build()
        .unwrap();
    let error = temporary_failure(&database, "password function failed: no tokens today");
    assert_says(cause::<io::Error>(&error).unwrap(), "no tokens today");
    step.store(1, SeqCst);
    temporary_failure(&database, "password function failed: it panicked");
    step.store(2, SeqCst);
    temporary_failure(&database, "password function did not answer within 200ms");
    eventually("the hung future is dropped", || {
        Arc::strong_count(&step) == 2
    });
}
