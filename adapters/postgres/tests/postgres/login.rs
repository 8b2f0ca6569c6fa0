//! Passwords, hosts and TLS.

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use tidegate_core::journal::{Journal, StoreError, StoreErrorKind};
use tidegate_postgres::Database;

use crate::server::Server;
use crate::{assert_says, claim, database, store_error};

/// Opens a journal, and says whether its connection is encrypted.
fn connect(server: &Server, url: &str) -> Result<bool, StoreError> {
    server.await_sessions(0, "application_name = 'tidegate'");
    match Journal::open_blocking(database(url).store()) {
        Ok(_journal) => {
            let select = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tidegate'";
            Ok(server.sql(select) == "t")
        }
        failed => Err(store_error(failed)),
    }
}

#[track_caller]
fn assert_denied(result: Result<bool, StoreError>, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Denied, "{error}");
    assert_says(&error, words);
    assert!(
        !format!("{error} {error:?}").contains("hunter"),
        "{error:?}"
    );
}

fn allow(server: &Server, rules: &str) {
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
    let builder = Database::builder(&format!("postgres://postgres@{hosts}/postgres"));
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

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = subject(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key.
    fn issue(&self, params: &CertificateParams) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (
            params.signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }

    fn save(&self, server: &Server, name: &str) -> PathBuf {
        server.write(name, &self.0.pem())
    }
}

fn subject(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn present(server: &Server, (certificate, key): (String, String)) {
    server.write("server.crt", &certificate);
    server.write("server.key", &key);
    server.configure("ssl = on");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn each_sslmode_checks_what_libpq_would() {
    let authority = Authority::new("ours");
    let mut server =
        Server::start_with(|server| present(server, authority.issue(&subject("127.0.0.1"))));
    let ours = authority.save(&server, "ours.crt");
    let theirs = Authority::new("theirs").save(&server, "theirs.crt");
    let (ours, theirs) = (ours.display(), theirs.display());
    let with = |server: &Server, query: &str| connect(server, &format!("{}?{query}", server.url()));

    for (mode, encrypted) in [
        ("", true),
        ("disable", false),
        ("allow", false),
        ("prefer", true),
        ("require", true),
    ] {
        assert_eq!(
            with(&server, &format!("sslmode={mode}")).unwrap(),
            encrypted,
            "{mode}"
        );
    }
    for mode in ["require", "verify-ca", "verify-full"] {
        assert!(with(&server, &format!("sslmode={mode}&sslrootcert={ours}")).unwrap());
        assert_denied(
            with(&server, &format!("sslmode={mode}&sslrootcert={theirs}")),
            "UnknownIssuer",
        );
        assert_denied(
            with(&server, &format!("sslmode={mode}&sslrootcert={ours}.gone")),
            "cannot read sslrootcert",
        );
    }
    assert!(!with(&server, &format!("sslmode=prefer&sslrootcert={theirs}")).unwrap());
    assert_denied(with(&server, "sslmode=verify-ca"), "set sslrootcert");
    assert!(
        matches!(with(&server, "sslrootcert=system"), Err(error) if error.kind() == StoreErrorKind::Denied)
    );

    present(&server, authority.issue(&subject("other.invalid")));
    allow(&server, "hostssl all all 127.0.0.1/32 trust");
    server.restart();
    assert!(with(&server, &format!("sslmode=verify-ca&sslrootcert={ours}")).unwrap());
    assert_denied(
        with(&server, &format!("sslmode=verify-full&sslrootcert={ours}")),
        "not valid for name",
    );
    assert!(with(&server, "sslmode=allow").unwrap());
    assert_denied(with(&server, "sslmode=disable"), "no encryption");

    allow(&server, "host all all 127.0.0.1/32 trust");
    server.configure("ssl = off");
    server.restart();
    assert!(!with(&server, "sslmode=prefer").unwrap());
    assert_denied(
        with(&server, "sslmode=require"),
        "server does not support TLS",
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_self_signed_certificate_is_its_own_root_until_it_expires() {
    let mut server = Server::start();
    for expired in [false, true] {
        let (mut params, key) = (subject("127.0.0.1"), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        if expired {
            params.not_after = date_time_ymd(2001, 1, 1);
        }
        present(
            &server,
            (params.self_signed(&key).unwrap().pem(), key.serialize_pem()),
        );
        server.restart();
        let trusting = |root: PathBuf| {
            connect(
                &server,
                &format!(
                    "{}?sslmode=verify-full&sslrootcert={}",
                    server.url(),
                    root.display()
                ),
            )
        };
        assert_denied(
            trusting(Authority::new("127.0.0.1").save(&server, "lookalike.crt")),
            "certificate",
        );
        match trusting(server.path().join("db/server.crt")) {
            itself if expired => assert_denied(itself, "expired"),
            itself => assert!(itself.unwrap()),
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_client_certificate_and_channel_binding_log_in() {
    let authority = Authority::new("ours");
    let server = Server::start_with(|server| {
        present(server, authority.issue(&subject("127.0.0.1")));
        authority.save(server, "ours.crt");
        server.configure("ssl_ca_file = 'ours.crt'");
        allow(
            server,
            "hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-full",
        );
    });
    server.sql("ALTER ROLE postgres PASSWORD 'hunter2'");
    let (certificate, key) = authority.issue(&subject("postgres"));
    let (certificate, key) = (
        server.write("client.crt", &certificate),
        server.write("client.key", &key),
    );
    let (certificate, key) = (certificate.display(), key.display());
    let url = format!(
        "{}?password=hunter2&sslmode=require&channel_binding=require",
        server.url()
    );
    assert_denied(
        connect(&server, &url),
        "requires a valid client certificate",
    );
    assert_denied(
        connect(
            &server,
            &format!("{url}&sslcert={certificate}&sslkey={certificate}"),
        ),
        "holds no plain PEM key",
    );
    assert!(
        connect(
            &server,
            &format!("{url}&sslcert={certificate}&sslkey={key}")
        )
        .unwrap()
    );
}
