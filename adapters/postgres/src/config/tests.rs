use std::fs;
use std::time::Duration;

use super::conninfo::{Conninfo, Patience};
use super::environment::Environment;
use super::password::Password;
use super::tls::Mode;

type Variables<'a> = &'a [(&'a str, &'a str)];

#[track_caller]
fn parse(text: &str, variables: Variables<'_>) -> Conninfo {
    Conninfo::parse(text, &Environment::new(variables.iter().copied())).unwrap()
}

fn password(conninfo: &Conninfo) -> Option<&str> {
    match conninfo.password.as_ref()? {
        Password::Fixed(bytes) => str::from_utf8(bytes).ok(),
        Password::Function(_) => Some("a function"),
    }
}

#[test]
fn the_password_is_decoded_and_never_shown() {
    for (text, expected) in [
        ("postgres://app:a%2Fb%20c@db/shop", "a/b c"),
        ("postgres://app:a@b:c#d@db/shop", "a@b:c#d"),
        ("postgres://app:12?a=b@db/shop", "12?a=b"),
        ("postgresql://db/shop?user=app&password=a@b/c", "a@b/c"),
        ("postgres://db?dbname=shop&user=app&password=a@b", "a@b"),
        (r"host=db user=app dbname=shop password='a \'b\\'", r"a 'b\"),
        (r"host=db user=app dbname=shop password=a\ b'=", "a b'="),
        ("\thost = db\x0buser='app'dbname=shop password= é\\", "é"),
    ] {
        let conninfo = parse(text, &[]);
        assert_eq!(password(&conninfo), Some(expected));
        assert_eq!(conninfo.to_string(), "postgres://app@db:5432/shop");
    }
}

#[test]
fn hosts_take_every_form() {
    for (text, shown) in [
        ("postgres://a:1,b,[::1]:3", "a:1,b:5432,[::1]:3/u"),
        ("postgres://a", "a:9/u"),
        ("postgres://a,b", "a:5432,b:5432/u"),
        ("postgres://?host=a,b&port=7", "a:7,b:7/u"),
        ("postgres:///x?host=/run/pg", "%2Frun%2Fpg:9/x"),
        ("postgres://%2Frun%2Fpg/x", "%2Frun%2Fpg:9/x"),
        ("host=a,b", "a:9,b:9/u"),
        ("host=a,b port=,2", "a:5432,b:2/u"),
        ("host=@pg", "%40pg:9/u"),
        ("hostaddr=::1,127.0.0.1", "[::1]:9,127.0.0.1:9/u"),
        ("host=a,b hostaddr=::1,", "a:9,b:9/u?hostaddr=::1,"),
    ] {
        let conninfo = parse(text, &[("PGUSER", "u"), ("PGPORT", "9")]);
        assert_eq!(conninfo.to_string(), format!("postgres://u@{shown}"));
    }
    let default = &parse("user=u", &[]).hosts[0];
    assert_eq!(default.is_socket(), cfg!(unix));
    assert_eq!(default.name_in_passfile(), "localhost");
}

#[test]
fn the_string_outranks_the_service_which_outranks_the_variables() {
    let folder = tempfile::tempdir().unwrap();
    let own = folder.path().join("own.conf");
    let groups =
        "[other]\nnonsense\n[shop]\n # a note\n host=served\nport=2\nport=8\r\n[x]\nuser=x";
    fs::write(&own, groups).unwrap();
    let system = "[shop]\nuser=hidden\n[wide]\nport=4\n[nested]\nservice=shop\n[bad]\nhots=a";
    fs::write(folder.path().join("pg_service.conf"), system).unwrap();
    let variables = [
        ("PGSERVICEFILE", own.to_str().unwrap()),
        ("PGSYSCONFDIR", folder.path().to_str().unwrap()),
        ("PGSERVICE", "shop"),
        ("PGHOST", "outer"),
        ("PGPORT", "3"),
        ("PGUSER", "app"),
        ("PGDATABASE", "outer"),
    ];
    for (text, shown) in [
        ("", "app@served:2/outer"),
        ("port=1", "app@served:1/outer"),
        ("port='' dbname=''", "app@served:5432/app"),
        ("postgres://?service=wide", "app@outer:4/outer"),
    ] {
        let conninfo = parse(text, &variables);
        assert_eq!(conninfo.to_string(), format!("postgres://{shown}"));
    }
    for (text, words) in [
        ("service=gone", "\"gone\", which no service file defines"),
        ("service=nested", "names another service"),
        ("service=other", "line 2 of"),
        ("service=bad", "unknown parameter, hots"),
    ] {
        let error = Conninfo::parse(text, &Environment::new(variables)).err();
        let error = error.unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn every_way_to_ask_for_tls_counts() {
    let cases: [(_, Variables<'_>, _); 8] = [
        ("host=db", &[], Mode::Prefer),
        ("sslrootcert=system", &[], Mode::VerifyFull),
        ("postgres://db?ssl=true", &[], Mode::Require),
        ("requiressl=1", &[], Mode::Require),
        ("", &[("PGREQUIRESSL", "1")], Mode::Require),
        (
            "",
            &[("PGREQUIRESSL", "1"), ("PGSSLMODE", "allow")],
            Mode::Allow,
        ),
        ("sslmode=''", &[("PGSSLMODE", "verify-ca")], Mode::VerifyCa),
        ("sslmode=require", &[("PGSSLMODE", "allow")], Mode::Require),
    ];
    for (text, variables, mode) in cases {
        assert_eq!(parse(text, variables).tls.mode, mode, "{text}");
    }
}

#[test]
fn a_connect_timeout_of_zero_or_less_is_no_limit() {
    let three = Patience::Limited(Duration::from_secs(3));
    for (text, patience) in [
        ("connect_timeout=0", Patience::Endless),
        ("connect_timeout=-1", Patience::Endless),
        ("", three),
    ] {
        let conninfo = parse(text, &[("PGCONNECT_TIMEOUT", " 3 ")]);
        assert_eq!(conninfo.patience, Some(patience));
    }
}

#[test]
fn a_journal_may_be_added_only_on_request() {
    assert!(parse("postgres://db?add_journal=true", &[]).may_add_journal);
    assert!(!parse("add_journal=false", &[]).may_add_journal);
    assert!(!parse("postgres://db", &[]).may_add_journal);
}

#[test]
fn the_former_database_is_kept_only_if_it_is_another() {
    let former = |text, variable| Some(parse(text, &[variable]).former?.to_string());
    let (port, database) = (("PGPORT", "9"), ("PGDATABASE", "shop"));
    for (text, variable) in [
        ("postgres://app@db", port),
        ("postgres://app@db", database),
        ("postgres://app@db", ("PGHOSTADDR", "::1")),
        ("postgres://app@db/app?host=", ("PGHOST", "other")),
    ] {
        assert_eq!(
            former(text, variable).unwrap(),
            "postgres://app@db:5432/app"
        );
    }
    for (text, variable) in [
        ("postgres://app@db:9", port),
        ("postgres://app@db/shop", database),
        ("postgres://db/shop", ("PGUSER", "other")),
        ("postgres://app@/shop", ("PGHOST", "db")),
        ("postgres://app@db?hostaddr=::1", database),
        ("host=db user=app", database),
    ] {
        assert_eq!(former(text, variable), None, "{text}");
    }
}

#[test]
fn a_token_is_not_offered_to_another_server() {
    let function = Password::Function(std::sync::Arc::new(|| unreachable!()));
    for (variable, offered) in [
        (("PGPORT", "9"), None),
        (("PGDATABASE", "shop"), Some("a function")),
    ] {
        let mut conninfo = parse("postgres://app@db", &[variable]);
        conninfo.set_password(function.clone());
        assert_eq!(password(&conninfo.former.unwrap()), offered);
    }
}

#[test]
fn no_text_makes_the_parsers_panic() {
    let pieces = [
        "postgres://",
        "host",
        "port",
        "password",
        "require_auth",
        "=",
        "?",
        "&",
        "@",
        ":",
        "/",
        ",",
        "[",
        "]",
        "%",
        "%00",
        "'",
        "\\",
        " ",
        "é",
        "1",
        "!",
        "\0",
    ];
    let environment = Environment::new([("PGUSER", "app")]);
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..20_000 {
        let mut text = String::from(["", "postgres://"][round % 2]);
        text.extend((0..random.usize(..10)).filter_map(|_| random.choice(pieces)));
        drop(Conninfo::parse(&text, &environment).map(|conninfo| conninfo.to_string()));
    }
}
