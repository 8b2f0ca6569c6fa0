//! Passwords and hosts.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use tidegate_core::journal::{Journal, StoreError, StoreErrorKind};
use tidegate_postgres::{Database, DatabaseBuilder};

use crate::server::Server;
use crate::{assert_says, claim, database, store_error};

pub(crate) type Variables<'a> = &'a [(&'a str, &'a str)];

/// Settings that the process's own environment cannot change.
pub(crate) fn builder(text: &str, variables: Variables<'_>) -> DatabaseBuilder {
    Database::builder_with_env(text, variables.iter().copied())
}

pub(crate) fn try_open(database: &Database) -> Result<Journal, StoreError> {
    match Journal::open_blocking(database.store()) {
        Ok(journal) => Ok(journal),
        failed => Err(store_error(failed)),
    }
}

/// Opens a journal, and says whether its connection is encrypted.
pub(crate) fn connect(server: &Server, text: &str) -> Result<bool, StoreError> {
    connect_with(server, text, &[])
}

pub(crate) fn connect_with(
    server: &Server,
    text: &str,
    variables: Variables<'_>,
) -> Result<bool, StoreError> {
    server.await_sessions(0, "application_name = 'tidegate'");
    let _journal = try_open(&builder(text, variables).build().unwrap())?;
    let select = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tidegate'";
    Ok(server.sql(select) == "t")
}

#[track_caller]
pub(crate) fn assert_denied(result: Result<bool, StoreError>, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Denied, "{error}");
    assert_says(&error, words);
    assert!(
        !format!("{error} {error:?}").contains("hunter"),
        "{error:?}"
    );
}

pub(crate) fn allow(server: &Server, rules: &str) {
    server.write("pg_hba.conf", &format!("local all all trust\n{rules}\n"));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_wrong_password_is_named_but_not_shown() {
    let server =
        Server::start_with(|server| allow(server, "host all all 127.0.0.1/32 scram-sha-256"));
    server.sql("ALTER ROLE postgres PASSWORD 'hunter2/@?'");
    let with = |password: &str| {
        server
            .url()
            .replace("postgres@", &format!("postgres:{password}@"))
    };
    assert_denied(
        connect(&server, &with("hunter3")),
        "password authentication failed for user \"postgres\"",
    );
    assert_denied(connect(&server, &with("")), "password missing");
    assert!(connect(&server, &with("hunter2%2F%40%3F")).is_ok());
    let database = Database::builder(&with("hunter3"))
        .password("hunter2/@?")
        .build()
        .unwrap();
    assert_eq!(claim(&database).epoch().get(), 1);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_unreachable_server_or_a_missing_database_is_named() {
    let mut server = Server::start();
    let url = server.url().replace("postgres@", "postgres:hunter2@");
    let error = connect(&server, &format!("{url}_not")).unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::NotFound);
    assert_says(&error, "database \"postgres_not\" does not exist");

    server.crash();
    let error = store_error(Journal::open_blocking(database(&url).store()));
    assert_eq!(error.kind(), StoreErrorKind::Unavailable);
    assert_says(
        &error,
        &format!(
            "{}: error connecting to server: Connection refused",
            server.url()
        ),
    );
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn the_first_host_that_takes_writes_is_used() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let read_only =
        Server::start_with(|server| server.configure("default_transaction_read_only = on"));
    let primary = Server::start();
    let ports = [
        silent.local_addr().unwrap().port(),
        read_only.port(),
        primary.port(),
    ];
    let hosts = ports.map(|port| format!("127.0.0.1:{port}")).join(",");
    let builder = builder(&format!("postgres://postgres@{hosts}/postgres"), &[]);
    drop(claim(
        &builder
            .connect_timeout(Duration::from_secs(2))
            .build()
            .unwrap(),
    ));

    let (folder, port) = (primary.path().display(), primary.port());
    let socket =
        format!("postgres://postgres@/postgres?host={folder}&port={port}&sslmode=verify-full");
    assert_eq!(claim(&database(&socket)).epoch().get(), 2);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn target_session_attrs_chooses_among_the_hosts() {
    let (primary, mut standby) = (Server::start(), Server::start());
    standby.write("standby.signal", "");
    standby.configure("hot_standby = on");
    standby.sql("CHECKPOINT");
    standby.restart();
    let open = |first: &Server, second: &Server, target: &str| {
        let ports = format!("{},{}", first.port(), second.port());
        let text = format!("host=127.0.0.1,127.0.0.1 port={ports} target_session_attrs={target}");
        try_open(&builder(&text, &[("PGUSER", "postgres")]).build().unwrap())
    };
    for target in ["primary", "read-write", "''"] {
        open(&standby, &primary, target).unwrap();
    }
    open(&primary, &standby, "any").unwrap();
    open(&primary, &primary, "prefer-standby").unwrap();
    // A standby has no journal, and cannot make one.
    assert_says(
        &open(&primary, &standby, "prefer-standby").unwrap_err(),
        "25006",
    );
    assert_says(
        &open(&standby, &standby, "primary").unwrap_err(),
        "not a primary",
    );
    for target in ["standby", "read-only"] {
        assert_says(
            &open(&primary, &standby, target).unwrap_err(),
            "target_session_attrs",
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_refused_login_does_not_lead_to_the_next_host() {
    let first = Server::start_with(|server| allow(server, "host all all 127.0.0.1/32 reject"));
    let second = Server::start();
    let ports = format!("{},{}", first.port(), second.port());
    let text = format!("host=127.0.0.1,127.0.0.1 port={ports} user=postgres");
    assert_denied(
        connect(&second, &text),
        &format!("at 127.0.0.1:{}: pg_hba", first.port()),
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn the_password_file_gives_its_first_matching_line() {
    let server =
        Server::start_with(|server| allow(server, "host all all 127.0.0.1/32 scram-sha-256"));
    server.sql(r"ALTER ROLE postgres PASSWORD 'hunter:2\'");
    let lines = format!(
        "#*:*:*:*:hunter3\n*:1:*:*:hunter3\n\\*:*:*:*:hunter3\n*:*:*:post:hunter3\n\
         127.0.0.1:{}:*:postgres:hunter\\:2\\\\\r\n*:*:*:*:hunter3\n",
        server.port()
    );
    let path = server.write(".pgpass", &lines);
    let (file, home) = (
        path.to_str().unwrap(),
        path.parent().unwrap().to_str().unwrap(),
    );
    let url = server.url();
    connect_with(&server, &url, &[("HOME", home)]).unwrap();
    connect_with(&server, &url, &[("PGPASSFILE", file)]).unwrap();
    connect(&server, &format!("{url}?passfile={file}")).unwrap();
    let outranked = connect_with(&server, &url, &[("HOME", home), ("PGPASSWORD", "hunter3")]);
    assert_denied(outranked, "password authentication failed");

    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    assert_denied(connect_with(&server, &url, &[("HOME", home)]), "0600");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn require_auth_limits_how_the_server_may_ask() {
    let rules = "host all postgres 127.0.0.1/32 password\nhost all app 127.0.0.1/32 scram-sha-256\n\
                 host all guest 127.0.0.1/32 trust";
    let server = Server::start_with(|server| allow(server, rules));
    server.sql("ALTER ROLE postgres PASSWORD 'hunter2'");
    server.sql("CREATE USER app SUPERUSER PASSWORD 'hunter2'; CREATE USER guest SUPERUSER");
    let with = |user: &str, methods: &str| {
        let query = format!("user={user}&require_auth={methods}&password=hunter2");
        connect(&server, &format!("{}?{query}", server.url()))
    };
    with("app", "md5,scram-sha-256").unwrap();
    with("postgres", "!md5,!none").unwrap();
    with("guest", "!password").unwrap();
    assert_denied(
        with("postgres", "scram-sha-256"),
        "is password, which require_auth",
    );
    assert_denied(with("app", "!scram-sha-256"), "is scram-sha-256, which");
    assert_denied(with("guest", "scram-sha-256"), "is none, which");
    let unbound = [("PGCHANNELBINDING", "require"), ("PGPASSWORD", "hunter2")];
    assert_denied(
        connect_with(&server, &server.url(), &unbound),
        "channel binding",
    );
}
