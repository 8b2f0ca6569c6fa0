//! One gateway at a time, each taking over from the last.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

use gateway::Signal;

use crate::proxy::{LONE_COMMIT, Lose, Proxy};
use crate::server::{Server, eventually};
use crate::{RUNTIMES, answer, charge, freeze, probes, send, setup, start};

/// Holds a table locked until it is dropped, so that a gateway can be stopped at a known statement.
struct Lock(Child);

impl Lock {
    fn on(server: &Server, table: &str) -> Self {
        let mut psql = server.client("psql");
        let mut session = psql.arg("-Xq").stdin(Stdio::piped()).spawn().unwrap();
        writeln!(session.stdin.as_mut().unwrap(), "BEGIN; LOCK {table};").unwrap();
        let lock = Self(session);
        server.await_sessions(
            1,
            "application_name = 'psql' AND state = 'idle in transaction' AND query LIKE 'LOCK%'",
        );
        lock
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        drop(self.0.wait());
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_gateway_frozen_between_its_check_and_its_write_is_fenced() {
    for runtime in RUNTIMES {
        let server = Server::start();
        let (mut a, _state) = start(runtime, &server.url());
        assert_eq!(charge(&a, "early"), "200 applied 1");
        let paused = send(&a, "paused&before_ms=3000");
        eventually("it is prepared", || {
            server.sql("SELECT count(*) FROM tidegate.actions") == "2"
        });
        assert_eq!(charge(&a, "paused"), "409 in-progress 1");
        freeze(&mut a);

        let (b, _state) = start(runtime, &server.url());
        assert_eq!(charge(&b, "early"), "200 already-applied 2");
        assert_eq!(charge(&b, "paused"), "200 applied 2");
        a.signal(Signal::CONT).unwrap();
        assert_eq!(answer(paused), "503 fenced 1");
        assert_eq!(charge(&a, "early"), "503 fenced 1");
        assert_eq!(charge(&a, "late"), "503 fenced 1");
        assert_eq!(server.sql("TABLE ledger"), "early|1\npaused|2");
        assert_eq!(a.terminate().unwrap().code, Some(0));
        assert_eq!(charge(&b, "late"), "200 applied 2");
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_gateway_frozen_inside_its_fenced_transaction_is_fenced() {
    for runtime in RUNTIMES {
        let server = Server::start();
        let (mut a, _state) = start(runtime, &server.url());
        let lock = Lock::on(&server, "ledger");
        let paused = ["one", "two", "three"].map(|id| send(&a, id));
        server.await_sessions(
            3,
            "wait_event = 'relation' AND query LIKE 'INSERT INTO ledger%'",
        );
        freeze(&mut a);
        // The rows are now written, and only the commits are missing.
        drop(lock);

        let (b, _state) = start(runtime, &server.url());
        for id in ["one", "two", "three"] {
            assert_eq!(charge(&b, id), "200 applied 2");
        }
        a.signal(Signal::CONT).unwrap();
        assert_eq!(paused.map(answer), ["503 fenced 1"; 3]);
        assert_eq!(server.sql("TABLE ledger"), "one|2\ntwo|2\nthree|2");
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_replaced_gateway_is_fenced_even_if_its_connections_were_cut() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let (a, _state) = start("tokio", &proxy.url());
    assert_eq!(charge(&a, "early"), "200 applied 1");
    proxy.cut();
    let (_b, _state) = start("smol", &server.url());
    proxy.cut();
    assert_eq!(charge(&a, "late"), "503 fenced 1");
    assert_eq!(server.sql("TABLE ledger"), "early|1");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_replaced_gateway_stops_being_ready_unasked_and_stays_alive() {
    let server = Server::start();
    let (a, _state) = start("smol", &server.url());
    assert_eq!(probes(&a), (200, 200));

    let (b, _state) = start("tokio", &server.url());
    a.until_readyz(503).unwrap();
    a.until_logged("this process no longer owns").unwrap();
    assert_eq!((probes(&a), probes(&b)), ((200, 503), (200, 200)));
    assert_eq!(charge(&a, "late"), "503 fenced 1");
    assert_eq!(a.call_as("acme", "GET /work").unwrap().status, 200);
    assert_eq!(a.terminate().unwrap().code, Some(0));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_outage_fails_readiness_while_it_lasts_and_an_idle_gateway_can_stop_in_one() {
    let mut server = Server::start();
    let (a, _state) = start("async-std", &server.url());
    // The crash finds it in the middle of looking for a successor.
    let _lock = Lock::on(&server, "tidegate.actions");
    server.await_sessions(1, "wait_event = 'relation'");
    server.crash();
    a.until_readyz(503).unwrap();
    assert_eq!(probes(&a), (200, 503));
    server.restart();
    a.until_readyz(200).unwrap();
    assert_eq!(charge(&a, "after"), "200 applied 1");
    server.crash();
    a.until_readyz(503).unwrap();
    assert_eq!(a.terminate().unwrap().code, Some(0));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_successor_finds_what_a_killed_gateway_wrote() {
    let server = Server::start();
    let (a, _state) = start("async-std", &server.url());
    let _unanswered = send(&a, "written&ms=600000");
    eventually("it is written", || {
        server.sql("TABLE ledger") == "written|1"
    });
    drop(a);
    let (b, _state) = start("async-std", &server.url());
    assert_eq!(charge(&b, "written"), "200 already-applied 2");
    assert_eq!(server.sql("TABLE ledger"), "written|1");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn eight_gateways_start_at_once_and_the_last_epoch_serves() {
    let server = Server::start();
    let url = &server.url();
    let gateways = thread::scope(|threads| {
        let starting =
            [0, 1, 2, 0, 1, 2, 0, 1].map(|n| threads.spawn(move || start(RUNTIMES[n], url)));
        starting.map(|starting| starting.join().unwrap())
    });
    let answers: BTreeSet<_> = gateways
        .iter()
        .map(|(gateway, _)| charge(gateway, "one"))
        .collect();
    let fenced = (1..8).map(|epoch| format!("503 fenced {epoch}"));
    assert_eq!(answers, fenced.chain(["200 applied 8".into()]).collect());
    let ready = gateways
        .iter()
        .filter(|(gateway, _)| probes(gateway) == (200, 200));
    assert_eq!(ready.count(), 1);
    assert_eq!(server.sql("TABLE ledger"), "one|8");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn crashes_and_lost_replies_under_load_lose_nothing_and_repeat_nothing() {
    let mut server = Server::start();
    let proxy = Proxy::start(server.port());
    let (a, _state) = start("tokio", &proxy.url());
    let (next, stop, acknowledged) = (
        AtomicU32::new(0),
        AtomicBool::new(false),
        Mutex::new(BTreeSet::new()),
    );
    let load = || {
        while !stop.load(SeqCst) {
            let id = next.fetch_add(1, SeqCst) / 2;
            if charge(&a, &format!("id-{id}")).starts_with("200") {
                acknowledged.lock().unwrap().insert(id);
            }
        }
    };
    let faults = || {
        // The commit of a ledger's row, and a batch of the journal, which is the next to name an
        // id.
        for marker in [LONE_COMMIT, "id-", LONE_COMMIT, "id-"] {
            proxy.lose(Lose::Reply, marker);
            eventually("the reply is lost", || proxy.has_lost_it());
            let count = || acknowledged.lock().unwrap().len();
            let target = count() + 30;
            eventually("charges go through", || count() >= target);
            server.restart();
        }
    };
    thread::scope(|threads| {
        (0..8).for_each(|_| drop(threads.spawn(load)));
        let survived = threads.spawn(faults).join();
        stop.store(true, SeqCst);
        survived.unwrap();
    });

    let (b, _state) = start("smol", &server.url());
    let (acknowledged, ids) = (
        acknowledged.into_inner().unwrap(),
        next.into_inner().div_ceil(2),
    );
    for id in 0..ids {
        let again = charge(&b, &format!("id-{id}"));
        // The first gateway may have moved on some epochs, to settle its own unknowns.
        let (answer, _epoch) = again.rsplit_once(' ').unwrap();
        let fresh = answer == "200 applied" && !acknowledged.contains(&id);
        assert!(fresh || answer == "200 already-applied", "{id}: {again}");
    }
    assert_eq!(
        server.sql("SELECT count(*), count(DISTINCT id) FROM ledger"),
        format!("{ids}|{ids}")
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_failed_boot_says_why_and_keeps_the_password() {
    let mut server = Server::start_with(|server| {
        server.write(
            "pg_hba.conf",
            "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n",
        );
    });
    server.sql("ALTER ROLE postgres PASSWORD 'hunter2'");
    let right = server.url().replace("postgres@", "postgres:hunter2@");
    let fails = |url: &str, why: &str| {
        let setup = setup("tokio");
        let output = setup
            .command()
            .args(["--verbose", "--postgres", url])
            .output()
            .unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(1), "{said}");
        assert!(said.contains(why) && !said.contains("hunter"), "{said}");
    };
    fails(
        &right.replace("hunter2", "hunter3"),
        "password authentication failed",
    );
    fails(
        &right.replace("postgres://", "mysql://"),
        "must begin with postgres://",
    );
    drop(start("tokio", &right));
    server.sql("UPDATE tidegate.tidegate_version SET version = 7");
    fails(&right, "format version 7");
    server.crash();
    fails(&right, "Connection refused");
}

#[test]
fn a_misplaced_url_is_not_repeated() {
    for before in [
        &[][..],
        &["demo"],
        &["--verbose"],
        &["--runtime"],
        &["--listen"],
    ] {
        for text in ["postgres://app:hunter2@127.0.0.1/shop", "password=hunter2"] {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_gateway"));
            let output = command.args(before).arg(text).output().unwrap();
            let said = String::from_utf8(output.stderr).unwrap();
            assert!(
                said.contains("error") && !said.contains("hunter2"),
                "{said}"
            );
            assert_eq!(output.status.code(), Some(2));
        }
    }
}
