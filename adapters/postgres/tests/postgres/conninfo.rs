//! Where a connection string and its variables lead.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use crate::assert_says;
use crate::login::{Variables, assert_denied, builder, try_open};
use crate::server::Server;

/// The parameters of a client's startup message, as `name=value` with spaces between.
pub(crate) fn read_startup(client: &mut impl Read) -> String {
    let mut length = [0; 4];
    client.read_exact(&mut length).unwrap();
    let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
    client.read_exact(&mut body).unwrap();
    let words: Vec<_> = str::from_utf8(&body[4..]).unwrap().split('\0').collect();
    let pairs = words.chunks(2).take_while(|pair| !pair[0].is_empty());
    pairs
        .map(|pair| pair.join("="))
        .collect::<Vec<_>>()
        .join(" ")
}

/// A pooler's refusal of a login.
pub(crate) fn refusal(message: &str) -> Vec<u8> {
    let fields = format!("SFATAL\0C08P01\0M{message}\0\0");
    let length = fields.len() as u32 + 4;
    [b"E", &length.to_be_bytes()[..], fields.as_bytes()].concat()
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn settings_lead_where_they_lead_psql() {
    let server = Server::start_with(|server| server.configure("log_connections = on"));
    server.sql("CREATE USER app SUPERUSER");
    for name in ["app", "shop", "it's a\\b"] {
        server.sql(&format!("CREATE DATABASE \"{name}\""));
    }
    let (port, socket) = (server.port().to_string(), server.path().to_str().unwrap());
    let group = format!("[shop]\nhost=127.0.0.1\nport={port}\ndbname=shop\nuser=app\n");
    let services = server.write(".pg_service.conf", &group);
    let home = services.parent().unwrap().to_str().unwrap();
    let last_login = || {
        let log = server.log();
        let last = |words: &str| log.rsplit_once(words).unwrap().1.lines().next().unwrap();
        let host = last("connection received: ").split(' ').next().unwrap();
        format!("{host} {}", last("connection authorized: "))
    };

    let place = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port),
        ("PGUSER", "app"),
    ];
    let tuning = "keepalives=1 keepalives_idle=30 keepalives_interval=5 keepalives_count=3 \
                  tcp_user_timeout=9000 gssencmode=disable connect_timeout=0 client_encoding=UTF8 \
                  target_session_attrs=primary";
    let cases: [(&str, Variables<'_>); 14] = [
        ("application_name=x", &[]),
        ("postgres://", &[("PGDATABASE", "shop")]),
        ("postgresql:///shop?user=postgres", &[("PGDATABASE", "app")]),
        ("postgres:///shop?dbname=", &[("PGDATABASE", "postgres")]),
        (
            "postgres://postgres@/it's%20a%5Cb?application%5Fname=a+b",
            &[],
        ),
        (r"dbname = 'it\'s a\\b'user=postgres", &[]),
        (r"dbname=shop dbname=it's\ a\\b", &[]),
        ("dbname=shop", &[("PGHOST", socket)]),
        ("host=db.invalid", &[("PGHOSTADDR", "127.0.0.1")]),
        ("host='' hostaddr=127.0.0.1", &[]),
        ("service=shop", &[("PGHOST", socket), ("PGDATABASE", "app")]),
        ("user=postgres", &[("PGSERVICE", "shop")]),
        ("gssencmode=prefer sslmode=allow", &[]),
        (tuning, &[]),
    ];
    for (text, more) in cases {
        let variables = [&place[..], &[("HOME", home), ("PGAPPNAME", "mine")], more].concat();
        let mut psql = Command::new(server.client("psql").get_program());
        psql.env_clear().envs(variables.iter().copied());
        let output = psql.args(["-Xwc", "", text]).output().unwrap();
        assert!(output.status.success(), "{text}: {output:?}");
        let expected = last_login();
        // Another login in between, so that the next line cannot be psql's.
        server.sql("");
        try_open(&builder(text, &variables).build().unwrap()).unwrap();
        assert_eq!(last_login(), expected, "{text}");
    }
}

/// A pooler refuses a startup parameter that it does not track.
#[test]
fn only_what_was_asked_for_is_sent_at_startup() {
    let usual = "user=app database=app client_encoding=UTF8 application_name=tidegate";
    let asked = [
        ("PGOPTIONS", "-c a=b"),
        ("PGTZ", "UTC"),
        ("PGDATESTYLE", "ISO"),
        ("PGGEQO", "default"),
    ];
    for (variables, more) in [
        (&[][..], ""),
        (&asked, " options=-c a=b datestyle=ISO timezone=UTC"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "postgres://app@{}?sslmode=disable",
            listener.local_addr().unwrap()
        );
        let heard = thread::spawn(move || {
            let mut client = listener.accept().unwrap().0;
            let startup = read_startup(&mut client);
            client
                .write_all(&refusal("SASL authentication failed"))
                .unwrap();
            let mut rest = Vec::new();
            client.read_to_end(&mut rest).unwrap();
            (startup, rest)
        });
        let error = try_open(&builder(&url, variables).build().unwrap()).unwrap_err();
        assert_denied(Err(error), "authentication failed");
        assert_eq!(
            heard.join().unwrap(),
            (format!("{usual}{more}"), Vec::new())
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_journal_is_not_left_behind_in_the_database_that_the_first_release_opened() {
    let server = Server::start();
    server.sql("CREATE DATABASE shop");
    let url = format!("postgres://postgres@127.0.0.1:{}", server.port());
    let open = |url: &str, schema: &str| {
        let builder = builder(url, &[("PGDATABASE", "shop")]);
        try_open(&builder.schema(schema).build().unwrap())
    };
    for table in ["journals", "registry"] {
        let schema = format!("with_{table}");
        server.sql(&format!(
            "CREATE SCHEMA {schema}; CREATE TABLE {schema}.{table} AS SELECT 'default' AS name"
        ));
        let error = open(&url, &schema).unwrap_err();
        assert!(!error.is_transient());
        assert_says(
            &error,
            &format!("{url}/shop: journal \"default\" is not here"),
        );
        assert_says(&error, &format!("in {url}/postgres,"));
        open(&format!("{url}/shop"), &schema).unwrap();
    }

    server.sql("CREATE SCHEMA other; CREATE TABLE other.journals AS SELECT 'billing' AS name");
    open(&url, "other").unwrap();
    open(&url, "absent").unwrap();
    // This role has no database of its own name.
    server.sql("CREATE USER app SUPERUSER");
    open(&url.replace("postgres@", "app@"), "unreached").unwrap();
}
