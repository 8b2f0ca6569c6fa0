use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use gateway::{Client, Gateway, PATIENCE, Signal, until};
use serde_json::{Value, json};

use crate::{Checked, PROMPT, on_each_runtime};

fn charge(gateway: &Gateway, id: &str) -> Checked<(u16, Value)> {
    let reply = gateway.call_as("acme", &format!("POST /charge?id={id}"))?;
    Ok((reply.status, reply.json()))
}

fn answer(code: u16, status: &str, epoch: u64) -> (u16, Value) {
    (code, json!({ "status": status, "epoch": epoch }))
}

#[test]
fn a_charge_happens_once_across_tenants_and_restarts() {
    on_each_runtime(PROMPT, |setup| {
        let gateway = setup.start()?;
        assert_eq!(charge(&gateway, "a")?, answer(200, "applied", 1));
        assert_eq!(
            gateway.call_as("other", "POST /charge?id=a")?.json()["status"],
            "already-applied"
        );
        assert_eq!(gateway.terminate()?.code, Some(0));

        let gateway = setup.start()?;
        assert_eq!(charge(&gateway, "a")?, answer(200, "already-applied", 2));
        assert_eq!(charge(&gateway, "b")?, answer(200, "applied", 2));
        assert_eq!(setup.ledger()?, ["a 1", "b 2"]);
        Ok(())
    });
}

#[test]
fn a_kill_before_the_write_is_retried_and_a_kill_after_it_is_not() {
    on_each_runtime(PROMPT, |setup| {
        let mut gateway = setup.start()?;
        let _before = gateway.send_as("acme", "POST /charge?id=before&before_ms=600000")?;
        gateway.until_load(1, 0)?;
        let _after = gateway.send_as("acme", "POST /charge?id=after&ms=600000")?;
        until("one is written", || Ok(setup.ledger()?.len() == 1))?;
        assert_eq!(charge(&gateway, "after")?, answer(409, "in-progress", 1));
        gateway.signal(Signal::KILL)?;
        gateway.wait()?;

        let gateway = setup.start()?;
        assert_eq!(
            charge(&gateway, "after")?,
            answer(200, "already-applied", 2)
        );
        assert_eq!(charge(&gateway, "before")?, answer(200, "applied", 2));
        assert_eq!(setup.ledger()?, ["after 1", "before 2"]);
        Ok(())
    });
}

#[test]
fn half_a_line_in_the_ledger_is_no_charge_and_hides_none() {
    on_each_runtime(PROMPT, |setup| {
        let tear = |half: &str| {
            let ledger = File::options().append(true).open(setup.state("ledger.txt"));
            ledger?.write_all(half.as_bytes())
        };
        let mut gateway = setup.start()?;
        tear("failed")?;
        assert_eq!(charge(&gateway, "a")?, answer(200, "applied", 1));
        assert_eq!(setup.ledger()?, ["a 1"]);

        let _killed = gateway.send_as("acme", "POST /charge?id=b&before_ms=600000")?;
        gateway.until_load(1, 0)?;
        tear("b ")?;
        // Only the journal's owner may repair the ledger.
        assert_eq!(setup.command().output()?.status.code(), Some(1));
        assert_eq!(setup.ledger()?, ["a 1", "b "]);
        gateway.signal(Signal::KILL)?;
        gateway.wait()?;

        let gateway = setup.start()?;
        assert_eq!(setup.ledger()?, ["a 1"]);
        assert_eq!(charge(&gateway, "b")?, answer(200, "applied", 2));
        assert_eq!(setup.ledger()?, ["a 1", "b 2"]);
        Ok(())
    });
}

#[test]
fn a_charge_whose_client_left_is_finished_and_waited_for() {
    on_each_runtime(PROMPT, |setup| {
        let gateway = setup.start()?;
        let client = gateway.send_as("acme", "POST /charge?id=a&ms=1000")?;
        until("it is written", || Ok(setup.ledger()?.len() == 1))?;
        drop(client);
        assert_eq!(gateway.terminate()?.code, Some(0));
        let gateway = setup.start()?;
        assert!(
            !gateway.log().contains("reconciled"),
            "its outcome was left unknown: {}",
            gateway.log()
        );
        assert_eq!(charge(&gateway, "a")?, answer(200, "already-applied", 2));
        Ok(())
    });
}

#[test]
fn an_abandoned_charge_writes_nothing() {
    on_each_runtime(
        "[shutdown]\ndrain_grace_ms = 0\ndeadline_ms = 100",
        |setup| {
            let gateway = setup.start()?;
            let mut client = gateway.send_as("acme", "POST /charge?id=a&before_ms=600000")?;
            gateway.until_load(1, 0)?;
            assert_eq!(
                (gateway.terminate()?.code, client.reply()?.status),
                (Some(3), 503)
            );
            assert!(setup.ledger()?.is_empty());
            assert_eq!(charge(&setup.start()?, "a")?, answer(200, "applied", 2));
            Ok(())
        },
    );
}

#[test]
fn a_second_gateway_on_the_same_state_is_refused() {
    on_each_runtime(PROMPT, |setup| {
        let first = setup.start()?;
        let second = setup.command().output()?;
        assert_eq!(second.status.code(), Some(1));
        assert!(String::from_utf8(second.stderr)?.contains("journal"));
        assert_eq!(charge(&first, "a")?, answer(200, "applied", 1));
        Ok(())
    });
}

/// Charges ids in turn until `done`, retrying each until it gets a 200. Gives the ids.
fn charge_until(done: &AtomicBool, address: &Mutex<SocketAddr>, name: usize) -> Vec<String> {
    let mut ids = Vec::new();
    while !done.load(Ordering::Relaxed) {
        let id = format!("client{name}-{}", ids.len());
        let request = format!(
            "POST /charge?id={id}&ms={}&before_ms={}",
            fastrand::u8(..8),
            fastrand::u8(..8)
        );
        let connect = || Client::connect(*address.lock().unwrap());
        let attempt = || connect()?.call(&request, &[("x-tenant", "acme")]);
        let start = Instant::now();
        while !attempt().is_ok_and(|reply| reply.status == 200) {
            assert!(start.elapsed() < PATIENCE, "{id} is never applied");
            thread::sleep(Duration::from_millis(5));
        }
        ids.push(id);
    }
    ids
}

#[test]
fn killed_fifty_times_under_load_every_id_is_in_the_ledger_once() {
    on_each_runtime(PROMPT, |setup| {
        let gateway = setup.start()?;
        let (done, address) = (&AtomicBool::new(false), &Mutex::new(gateway.address));
        let (ids, _last) = thread::scope(|scope| -> Checked<_> {
            let clients: Vec<_> = (0..8)
                .map(|name| scope.spawn(move || charge_until(done, address, name)))
                .collect();
            let killed = (0..50).try_fold(gateway, |mut gateway, _| -> Checked<_> {
                let written = setup.ledger()?.len() + fastrand::usize(1..10);
                until("more is charged", || Ok(setup.ledger()?.len() >= written))?;
                // Held across the restart: the old port may soon belong to another test's gateway.
                let mut address = address.lock().unwrap();
                gateway.signal(Signal::KILL)?;
                gateway.wait()?;
                gateway = setup.start()?;
                *address = gateway.address;
                Ok(gateway)
            });
            done.store(true, Ordering::Relaxed);
            let gateway = killed?;
            Ok((
                clients
                    .into_iter()
                    .flat_map(|client| client.join().unwrap())
                    .collect::<BTreeSet<_>>(),
                gateway,
            ))
        })?;

        let ledger = setup.ledger()?;
        let mut charged: Vec<_> = ledger
            .iter()
            .filter_map(|line| line.split(' ').next())
            .collect();
        charged.sort_unstable();
        assert_eq!(charged, Vec::from_iter(&ids));
        let epochs: BTreeSet<_> = ledger
            .iter()
            .filter_map(|line| line.split(' ').nth(1))
            .collect();
        assert!(epochs.len() >= 50, "{epochs:?}");
        Ok(())
    });
}
