//! What is refused before any server is asked.

use std::time::Duration;

use tidegate_core::journal::Journal;
use tidegate_core::runtime::Threads;
use tidegate_core::scope::Scope;
use tidegate_postgres::{
    ConfigError, Database, DatabaseBuilder, Error, Lease, PostgresStore, StatementError,
    Transaction,
};

use crate::assert_says;

const URL: &str = "postgres://app:hunter2@127.0.0.1/shop";

#[test]
fn a_bad_connection_string_is_refused_without_quoting_it() {
    for (url, words) in [
        ("hunter2", "must begin with postgres://"),
        ("mysql://app:hunter2@db?a=b", "must begin with postgres://"),
        ("mysql://app:hunter2@db", "must begin with postgres://"),
        ("host=db password=a hunter2", "single quotes"),
        ("host=db password=a hunter2=b", "after password"),
        ("host=db password='hunter2", "never closed"),
        ("user= password=hunter2", "user seems to hold a password"),
        ("dbname=postgres://app:hunter2@db", "dbname seems to hold"),
        ("password=hunter2\0", "password holds a zero byte"),
        ("password='hunter2' hots=db", "unknown parameter, hots"),
        (
            "postgres://app:hunter2@db?pool=5",
            "unknown parameter, pool",
        ),
        ("postgres://[::1", "[address]"),
        ("host=a,b hostaddr=::1", "one address for each host"),
        ("hostaddr=hunter2", "hostaddr must be an IP address"),
        ("hostaddr=::1 sslmode=verify-full", "hostaddr needs a host"),
        ("sslnegotiation=direct", "needs sslmode=require"),
        ("require_auth=md5,!none", "require_auth must list"),
        ("ssl_max_protocol_version=TLSv1.1", "at least TLSv1.2"),
        ("keepalives_idle=99999999999", "keepalives_idle must be"),
        ("add_journal=hunter2", "add_journal must be one of"),
        ("postgres://app:hunter2", "port"),
        ("postgres://app:12/hunter2@db/shop", "%2F"),
        ("postgres://db?password=a&hunter2", "%26"),
        ("postgres://app:12/a?hunter2=@db/shop", "unknown parameter"),
        ("postgres://db?password=a&hunter2=b", "after password"),
        ("postgres://app:hunter2%ff@db", "UTF-8"),
        ("postgres://app:hunter2%00@db", "zero"),
        ("postgres://app;hunter2/shop", "must name a host"),
        ("postgres://db/shop&password=hunter2", "%3D"),
        ("postgres://app;password=hunter2@db", "%3D"),
        ("postgres://db?user=app?password=hunter2", "%3D"),
        ("postgres://db?options=-c a=b;password=hunter2", "%3D"),
        ("postgres://db:0", "from 1 to 65535"),
        ("postgres://db:65536", "from 1 to 65535"),
        ("postgres://a,b,c?port=1,2", "one for each host"),
        ("postgres://db?sslmode=hunter2", "verify-full"),
        (
            "postgres://db?sslmode=require&sslrootcert=system",
            "needs sslmode=verify-full",
        ),
        ("postgres://db?connect_timeout=hunter2", "seconds"),
        ("connect_timeout=2073601", "connect_timeout is 2073601s"),
        ("postgres://db?schema=hunter2%22", "lower-case"),
        ("postgres://db?schema=pg_x", "pg_"),
        ("postgres://db?journal=", "the journal's name is 0"),
    ] {
        let builder = Database::builder_with_env(url, [("PGUSER", "app")]);
        let shown = format!("{builder:?}");
        let error = builder.build().unwrap_err();
        assert_says(&error, words);
        let shown = format!("{shown} {error} {error:?}");
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn what_cannot_be_followed_is_refused_by_name() {
    for (parameter, variable, value) in [
        ("gssencmode", "PGGSSENCMODE", "require"),
        ("gssdelegation", "PGGSSDELEGATION", "1"),
        ("gsslib", "PGGSSLIB", "gssapi"),
        ("krbsrvname", "PGKRBSRVNAME", "postgres"),
        ("client_encoding", "PGCLIENTENCODING", "LATIN1"),
        ("min_protocol_version", "PGMINPROTOCOLVERSION", "3.2"),
        ("requirepeer", "PGREQUIREPEER", "postgres"),
        ("sslcertmode", "PGSSLCERTMODE", "require"),
        ("sslcompression", "PGSSLCOMPRESSION", "1"),
        ("sslcrl", "PGSSLCRL", "root.crl"),
        ("sslcrldir", "PGSSLCRLDIR", "lists"),
        ("sslpassword", "", "hunter2"),
        ("oauth_client_secret", "", "hunter2"),
        ("replication", "", "database"),
    ] {
        let refusal = |text: &str, variable: &str| {
            let builder = Database::builder_with_env(text, [(variable, value)]);
            builder.build().unwrap_err().to_string()
        };
        let error = refusal(&format!("{URL}?{parameter}={value}"), "UNUSED");
        assert_says(&error, &format!("parameter {parameter} is"));
        assert!(!error.contains("hunter2"), "{error}");
        if !variable.is_empty() {
            assert_says(
                &refusal(URL, variable),
                &format!("{parameter} (from {variable})"),
            );
        }
    }
}

#[test]
fn nothing_shows_the_password() {
    let builder = Database::builder(URL).password("swordfish");
    let database = builder.clone().build().unwrap();
    let shown = format!("{builder:?} {database} {database:?} {:?}", database.store());
    assert_says(&shown, "postgres://app@127.0.0.1:5432/shop");
    assert!(
        !shown.contains("hunter2") && !shown.contains("swordfish"),
        "{shown}"
    );
}

#[test]
fn a_setting_out_of_range_is_refused_with_its_name_value_and_limit() {
    let refused = |builder: DatabaseBuilder| match builder.build() {
        Err(Error::Setting(error)) => error.to_string(),
        other => panic!("{other:?}"),
    };
    let new = || Database::builder(URL);
    for (limit, why) in [
        (Duration::ZERO, "is 0, but must be at least 1ms"),
        (
            Duration::from_micros(999),
            "is 999µs, but must be at least 1ms",
        ),
        (
            Duration::from_secs(2_073_601),
            "is 2073601s, but must be at most 2073600s",
        ),
    ] {
        for (setting, builder) in [
            ("connect_timeout", new().connect_timeout(limit)),
            ("statement_timeout", new().statement_timeout(limit)),
            ("idle_timeout", new().idle_timeout(limit)),
            ("lease_timeout", new().lease_timeout(limit)),
        ] {
            assert_eq!(refused(builder), format!("{setting} {why}"));
        }
    }
    assert!(refused(new().lease_timeout(Duration::MAX)).contains("is never, but must be at most"));
    assert_eq!(
        refused(new().max_transactions(0)),
        "max_transactions is 0, but must be at least 1"
    );
    assert_eq!(
        refused(new().schema("s".repeat(64))),
        "the length of the schema's name is 64, but must be at most 63"
    );
    assert_eq!(
        refused(new().journal("j".repeat(129))),
        "the length of the journal's name is 129, but must be at most 128"
    );
    assert_says(&new().journal("a\0b").build().unwrap_err(), "zero byte");
}

#[test]
fn public_types_cross_threads() {
    fn check<T: Send + Sync + Unpin + 'static>() {}
    check::<(
        DatabaseBuilder,
        Database,
        Error,
        Lease,
        PostgresStore,
        Transaction,
    )>();
    check::<(ConfigError, StatementError)>();
}

#[test]
fn futures_cross_threads() {
    fn sent(_: impl Future + Send) {}
    let (database, journal) = (Database::new(URL).unwrap(), Journal::memory());
    let owner = journal.claim_blocking("env").unwrap();
    sent(database.take_over(&journal, "env"));
    sent(database.stand_by(&Scope::root(Threads), &journal, "env"));
    sent(database.raise_fence(&owner));
    sent(database.is_lease_held(owner.token()));
    sent(database.execute(owner.token(), "", &[&1]));
    sent(async {
        let mut transaction = database.begin(owner.token()).await?;
        transaction.query_text("", &[&1]).await?;
        transaction.commit().await
    });
}
