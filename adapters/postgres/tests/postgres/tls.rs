//! Encryption and certificates.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tidegate_core::journal::StoreErrorKind;

use crate::assert_says;
use crate::conninfo::{read_startup, refusal};
use crate::login::{allow, assert_denied, builder, connect, connect_with, try_open};
use crate::server::Server;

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

pub(crate) fn present(server: &Server, (certificate, key): (String, String)) {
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
    assert_denied(with(&server, "sslmode=require"), "does not support TLS");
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

/// A version 1 certificate and its key, from `tests/fixtures/x509-v1`.
pub(crate) fn version_1(name: &str) -> (String, String) {
    (fixture(&format!("{name}.crt")), fixture("leaf.key"))
}

pub(crate) fn fixture(name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/x509-v1");
    fs::read_to_string(format!("{folder}/{name}")).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_version_1_certificate_is_encrypted_to_and_verified() {
    let mut server = Server::start_with(|server| present(server, version_1("server")));
    let ours = server.write("ours.crt", &fixture("root.crt"));
    let lookalike = Authority::new("root").save(&server, "lookalike.crt");
    let (ours, lookalike) = (ours.display(), lookalike.display());
    let with = |server: &Server, query: &str| connect(server, &format!("{}?{query}", server.url()));
    for version in ["TLSv1.2", "TLSv1.3"] {
        for query in [
            String::new(),
            "sslmode=require".into(),
            format!("sslrootcert={ours}"),
            format!("sslrootcert={ours}&sslmode=verify-full"),
        ] {
            let query = format!("{query}&ssl_max_protocol_version={version}");
            assert!(with(&server, &query).unwrap(), "{query}");
        }
    }
    let forged = with(&server, &format!("sslrootcert={lookalike}"));
    assert_denied(forged, "must be signed directly");
    let misnamed =
        format!("sslrootcert={ours}&sslmode=verify-full&host=db.invalid&hostaddr=127.0.0.1");
    assert_denied(with(&server, &misnamed), "NotValidForName");

    present(&server, version_1("expired"));
    server.restart();
    assert_denied(
        with(&server, &format!("sslrootcert={ours}&sslmode=require")),
        "Expired",
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_server_that_only_openssl_can_encrypt_to_is_not_reached_in_plain_text() {
    let server = Server::start_with(|server| {
        present(server, Authority::new("ours").issue(&subject("127.0.0.1")));
        server.configure("ssl_max_protocol_version = 'TLSv1.2'");
        server.configure("ssl_ciphers = 'ECDHE-ECDSA-AES128-SHA256'");
    });
    let mut psql = Command::new(server.client("psql").get_program());
    psql.env_clear()
        .env("HOME", server.path())
        .arg(server.url());
    let select = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    assert_eq!(
        psql.args(["-XAtc", select]).output().unwrap().stdout,
        b"t\n"
    );
    assert_denied(connect(&server, &server.url()), "the TLS handshake failed");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn the_files_in_the_home_folder_are_used() {
    let server = Server::start_with(|server| {
        present(server, version_1("server"));
        server.write("ours.crt", &fixture("root.crt"));
        server.configure("ssl_ca_file = 'ours.crt'");
        allow(
            server,
            "hostssl all all 127.0.0.1/32 cert\nhostnossl all all 127.0.0.1/32 trust",
        );
    });
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join(".postgresql");
    fs::create_dir(&folder).unwrap();
    let put = |name: &str, text: &str| fs::write(folder.join(name), text).unwrap();
    let with = |query: &str| {
        let variables = [("HOME", home.path().to_str().unwrap())];
        connect_with(&server, &format!("{}?{query}", server.url()), &variables)
    };
    put("root.crt", &fixture("root.crt"));
    put("postgresql.crt", &fixture("client.crt"));
    assert_denied(with(""), "has no sslkey");
    put(
        "postgresql.key",
        &KeyPair::generate().unwrap().serialize_pem(),
    );
    assert_denied(with(""), "is not the key of");
    put("postgresql.key", &fixture("leaf.key"));
    assert!(with("").unwrap());
    assert!(with("sslmode=verify-full").unwrap());
    assert!(!with("sslcertmode=disable").unwrap());
    put("root.crl", "");
    assert_denied(with(""), "sslcrl");
}

/// Servers before version 17 cannot do this, so one is played here.
#[test]
fn direct_negotiation_begins_with_the_handshake() {
    let key = KeyPair::generate().unwrap();
    let certificate = subject("db.invalid").self_signed(&key).unwrap();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key)
        .unwrap();
    config.alpn_protocols = vec![b"postgresql".into()];
    let config = Arc::new(config);

    for (query, heard) in [("", "db.invalid"), ("sslsni=0", "no name")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let connection = ServerConnection::new(config.clone()).unwrap();
        thread::spawn(move || {
            let mut client = StreamOwned::new(connection, listener.accept().unwrap().0);
            read_startup(&mut client);
            let protocol = String::from_utf8_lossy(client.conn.alpn_protocol().unwrap());
            let name = client.conn.server_name().unwrap_or("no name");
            let reply = refusal(&format!("heard {protocol} for {name}"));
            client.write_all(&reply).unwrap();
            drop(client.read_to_end(&mut Vec::new()));
        });
        let text = format!(
            "host=db.invalid hostaddr=127.0.0.1 port={port} sslmode=require sslnegotiation=direct {query}"
        );
        let error = try_open(&builder(&text, &[("PGUSER", "app")]).build().unwrap()).unwrap_err();
        assert_says(&error, &format!("heard postgresql for {heard}"));
    }
}
