//! SIGUSR2, with successors that take over and successors that do not.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use gateway::{Provider, Setup, Signal, Succession, Traffic, until};
use tidegate::journal::{AttemptStage, FileStore, Inspector};

use crate::{Checked, PROGRAM, PROMPT, on_each_runtime};

/// The answer of the admin socket `name`.
fn ask(setup: &Setup, name: &str, question: &str) -> std::io::Result<String> {
    let mut socket = UnixStream::connect(setup.config().with_file_name(name))?;
    let mut answer = String::new();
    writeln!(socket, "text {question}")?;
    socket.read_to_string(&mut answer)?;
    Ok(answer)
}

/// Starts the gateway through a link, which can then be pointed at something else.
fn start_linked(setup: &Setup) -> Checked<(Succession, PathBuf)> {
    let link = setup.config().with_file_name("current");
    symlink(PROGRAM, &link)?;
    let mut command = Command::new(&link);
    command
        .args(setup.command().get_args())
        .env_remove("NOTIFY_SOCKET");
    Ok((Succession::start(setup, &mut command)?, link))
}

fn finish(setup: &Setup, mut gateways: Succession, traffic: Traffic) -> Checked {
    traffic.until_charged(8)?;
    let tally = traffic.stop();
    assert_eq!(gateways.terminate()?["outcome"], "completed");
    assert!(gateways.first.connect().is_err());
    tally.check(setup, setup.ledger()?)?;
    let summary = Inspector::new(FileStore::new(setup.state("journal"))).summarize()?;
    let counts = [
        AttemptStage::Applied,
        AttemptStage::Prepared,
        AttemptStage::NotApplied,
    ];
    let counts = counts.map(|stage| summary.status().count(stage));
    assert_eq!(counts, [tally.charged.len(), 0, 0]);
    assert!(!gateways.first.log().contains("unknown"));
    Ok(())
}

#[test]
fn upgrades_under_load_refuse_nothing_and_lose_nothing() {
    on_each_runtime("", |setup| {
        let mut gateways = Succession::start(&setup, &mut setup.command())?;
        let traffic = Traffic::start(gateways.first.address);
        for _ in 0..10 {
            traffic.until_charged(8)?;
            assert_eq!(gateways.upgrade()?["outcome"], "completed");
        }
        finish(&setup, gateways, traffic)
    });
}

#[test]
fn effects_wait_for_the_old_process_and_other_work_does_not() {
    on_each_runtime(&format!("permits = 2\n{PROMPT}"), |setup| {
        let mut gateways = Succession::start(&setup, &mut setup.command())?;
        let mut idle = gateways.first.connect()?;
        idle.call("GET /healthz", &[])?;
        let slow = gateways.first.send_as("slow", "GET /work?ms=1000000")?;
        gateways.first.until_load(1, 0)?;
        gateways.begin_upgrade()?;
        until("the old process has stopped accepting", || {
            Ok(ask(&setup, "admin.old", "status").is_ok_and(|it| it.contains(": closing")))
        })?;

        let gateway = &gateways.first;
        let charge = |id| gateway.send_as("acme", &format!("POST /charge?id={id}"));
        // More than one tenant may have stalled on its clients, a few at a time.
        let mut charges = Vec::new();
        for batch in 0..11 {
            for id in batch * 100..(batch + 1) * 100 {
                charges.push(charge(id)?);
            }
            let all_wait = format!("work in flight: {}\n", charges.len());
            until("the successor has them all", || {
                Ok(ask(&setup, "admin", "status")?.contains(&all_wait))
            })?;
        }
        assert_eq!(idle.call("GET /work", &[("x-tenant", "acme")])?.status, 200);
        assert!(ask(&setup, "admin", "why")?.contains("still has the journal"));
        assert!(ask(&setup, "admin.old", "why")?.contains(r#""GET /work" of tenant "slow""#));
        assert!(setup.ledger()?.is_empty());

        drop(slow);
        assert_eq!(gateways.last_report()?["outcome"], "completed");
        for mut charge in charges {
            assert_eq!(charge.reply()?.json()["status"], "applied");
        }
        Ok(())
    });
}

#[test]
fn the_successor_knows_what_was_compacted_after_it_had_read_the_journal() {
    on_each_runtime(&format!("permits = 64\n{PROMPT}"), |setup| {
        let (provider, mut command) = (Provider::start()?, setup.command());
        command.args(["--provider", &provider.url(), "--flight-ms", "600000"]);
        let mut gateways = Succession::start(&setup, &mut command)?;
        let first = gateways.first.connect()?.pay("acme", "first", "1")?;
        let slow = gateways.first.send_as("slow", "GET /work?ms=1000000")?;
        provider.set_held(true);
        provider.set_receipt_len(500 << 10);
        let keys = Vec::from_iter((0..40).map(|key| format!("key-{key}")));
        let mut clients = Vec::new();
        for key in &keys {
            let mut client = gateways.first.connect()?;
            client.send_pay("acme", key, key)?;
            clients.push(client);
        }
        until("they are all under way", || Ok(provider.received() == 41))?;
        let log = || fs::metadata(setup.state("journal")).map(|it| it.ino());
        let before = log()?;
        gateways.begin_upgrade()?;

        provider.set_held(false);
        let replies = clients.into_iter().map(|mut client| client.reply());
        let replies = replies.collect::<Result<Vec<_>, _>>()?;
        until("the log has been compacted", || Ok(log()? != before))?;
        drop(slow);
        assert_eq!(gateways.last_report()?["outcome"], "completed");
        let mut client = gateways.first.connect()?;
        assert_eq!(client.pay("acme", "first", "1")?.body, first.body);
        for (key, reply) in keys.iter().zip(replies) {
            assert!(client.pay("acme", key, key)?.body == reply.body, "{key}");
        }
        assert_eq!(provider.received(), 41);
        Ok(())
    });
}

#[test]
fn the_successor_settles_what_a_killed_predecessor_left() {
    on_each_runtime(PROMPT, |setup| {
        let mut gateways = Succession::start(&setup, &mut setup.command())?;
        let _cut_off = gateways
            .first
            .send_as("acme", "POST /charge?id=a&ms=1000000")?;
        until("it has landed", || Ok(setup.ledger()?.len() == 1))?;
        gateways.begin_upgrade()?;
        gateways.first.signal(Signal::KILL)?;
        until("it is settled", || {
            let reply = gateways.first.call_as("acme", "POST /charge?id=a");
            Ok(reply.is_ok_and(|reply| reply.json()["status"] == "already-applied"))
        })?;
        assert_eq!(setup.ledger()?, ["a 1"]);
        Ok(())
    });
}

#[test]
fn a_successor_that_exits_or_hangs_at_any_step_leaves_the_old_one_serving() {
    on_each_runtime(PROMPT, |setup| {
        let (mut gateways, link) = start_linked(&setup)?;
        let (old, traffic) = (gateways.pid()?, Traffic::start(gateways.first.address));
        let beside = |name| setup.config().with_file_name(name);
        fs::write(beside("bad.toml"), "permits = 0\n")?;
        fs::create_dir(beside("other"))?;
        let locked = fs::File::create(beside("other/usage.jsonl"))?;
        rustix::fs::flock(&locked, rustix::fs::FlockOperation::LockExclusive)?;

        // The gateway, with one more argument in place of each of those that `case` matches.
        let with = |case: &str, other: &str| {
            let swap = format!(r#"case $a in {case}) a="${{0%/*}}/{other}";; esac"#);
            format!(r#"for a; do shift; {swap}; set -- "$@" "$a"; done; exec '{PROGRAM}' "$@""#)
        };
        let (exits, hangs) = ("ended before it was ready", "was not ready within 5s");
        let successors = [
            (None, "cannot start"),
            (Some("exit 7".into()), exits),
            (Some("exec sleep 600".into()), hangs),
            // What it leaves behind must not keep the port open.
            (
                Some("exec 3<&0; sleep 60 >/dev/null 2>&1 & exit 7".into()),
                exits,
            ),
            // It has read the greeting and the descriptors.
            (Some("head -c 30 >/dev/null; kill -9 $$".into()), exits),
            (Some("exec sleep 600 </dev/null".into()), hangs),
            (Some(with("*.toml", "bad.toml")), exits),
            // It has taken the listener.
            (Some(with("*/state/", "bad.toml")), exits),
            // It has opened a journal too, and waits for the lock on its usage log.
            (Some(with("*/state/", "other")), hangs),
            // It has read this one's journal, and fails at the last step.
            (Some(with("*/pid", "nowhere/pid")), "(exit status: 1)"),
        ];
        for (number, (script, complaint)) in successors.into_iter().enumerate() {
            fs::remove_file(&link).or_else(|error| (number == 1).then_some(()).ok_or(error))?;
            if let Some(script) = &script {
                // Another thread's fork could hold a file that this process had written open.
                let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#;
                Command::new("sh")
                    .args(["-c", write])
                    .arg(&link)
                    .arg(script)
                    .status()?;
                fs::set_permissions(&link, Permissions::from_mode(0o755))?;
            }
            gateways.signal(Signal::USR2)?;
            let failures = || {
                let log = gateways.first.log();
                let failures = log
                    .lines()
                    .filter(|it| it.contains("the upgrade has failed"));
                Vec::from_iter(failures.map(String::from))
            };
            until(&format!("{script:?} has failed"), || {
                Ok(failures().len() > number)
            })?;
            assert!(
                failures()[number].contains(complaint),
                "{script:?}: {:?}",
                failures()
            );
            traffic.until_charged(8)?;
            assert_eq!(gateways.pid()?, old);
            assert!(ask(&setup, "admin", "why")?.contains(complaint));
        }

        fs::remove_file(&link)?;
        symlink(PROGRAM, &link)?;
        assert_eq!(gateways.upgrade()?["outcome"], "completed");
        finish(&setup, gateways, traffic)
    });
}

#[test]
fn a_successor_that_cannot_read_the_journal_does_not_take_over() {
    on_each_runtime(PROMPT, |setup| {
        let gateways = Succession::start(&setup, &mut setup.command())?;
        let charge = |id| {
            gateways
                .first
                .call_as("acme", &format!("POST /charge?id={id}"))
        };
        assert_eq!(charge("a")?.status, 200);
        let mut journal = fs::File::options()
            .write(true)
            .open(setup.state("journal"))?;
        journal.write_all(b"of a later format")?;
        gateways.signal(Signal::USR2)?;
        gateways.first.until_logged("ended before it was ready")?;
        assert_eq!(charge("a")?.json()["status"], "already-applied");
        Ok(())
    });
}
