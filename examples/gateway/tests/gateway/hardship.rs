//! The process when it is hung up on, stopped, or short of disk or descriptors.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Duration;

use gateway::{Gateway, Setup, Signal, until};

use crate::{PROMPT, on_each_runtime, records};

/// The gateway's command, after a shell has run `script`.
fn after(script: &str, setup: &Setup) -> Command {
    let (gateway, mut shell) = (setup.command(), Command::new("bash"));
    shell.args(["-c", &format!("{script}; exec \"$0\" \"$@\"")]);
    shell.arg(gateway.get_program()).args(gateway.get_args());
    shell
}

#[test]
fn sighup_loses_nothing() {
    on_each_runtime(PROMPT, |setup| {
        let mut gateway = setup.start()?;
        for _ in 0..50 {
            gateway.call_as("acme", "GET /work")?;
        }
        gateway.signal(Signal::HUP)?;
        gateway.until_logged("reloading")?;
        gateway.until_readyz(200)?;
        assert_eq!(gateway.terminate()?.code, Some(0));
        assert_eq!(records(&setup, "acme", "completed")?, 50);
        Ok(())
    });
}

#[test]
fn being_stopped_for_longer_than_the_plan_does_not_cost_the_flush() {
    let plan = "[shutdown]\ndrain_grace_ms = 1000\ndeadline_ms = 1000\nflush_timeout_ms = 3000\n";
    on_each_runtime(plan, |setup| {
        let mut gateway = setup.start()?;
        gateway.signal(Signal::TERM)?;
        gateway.until_logged("draining")?;
        // Until the bound has begun to count.
        std::thread::sleep(Duration::from_millis(200));
        gateway.signal(Signal::STOP)?;
        std::thread::sleep(Duration::from_secs(8));
        gateway.signal(Signal::CONT)?;
        let report = gateway.wait()?.report;
        assert_eq!(
            (&report["forced"], &report["hooks"][0]["outcome"]),
            (&false.into(), &"done".into())
        );
        Ok(())
    });
}

#[test]
fn a_full_disk_leaves_no_half_line() {
    const LIMIT: u64 = 64 << 20;
    on_each_runtime(PROMPT, |setup| {
        // A file of one long line, with room for a record and a half.
        fs::create_dir_all(setup.state(""))?;
        let usage = setup.state("usage.jsonl");
        fs::File::create(&usage)?.write_all_at(b"\n", LIMIT - 80)?;
        let lines = || -> std::io::Result<Vec<String>> {
            let mut tail = [0; 1000];
            let length = fs::File::open(&usage)?.read_at(&mut tail, LIMIT - 79)?;
            Ok(String::from_utf8_lossy(&tail[..length])
                .split_inclusive('\n')
                .map(String::from)
                .collect())
        };
        let record = "{\"id\":null,\"tenant\":\"acme\",\"outcome\":\"completed\"}\n";

        let gateway = Gateway::start(&mut after(
            &format!("trap '' XFSZ; ulimit -f {}", LIMIT / 1024),
            &setup,
        ))?;
        for _ in 0..3 {
            gateway.call_as("acme", "GET /work")?;
        }
        let ended = gateway.terminate()?;
        assert_eq!(
            (ended.code, &ended.report["unwritten"]),
            (Some(1), &2.into())
        );
        assert_eq!(lines()?, [record]);

        // A kill can leave one too.
        fs::File::options()
            .append(true)
            .open(&usage)?
            .write_all(b"{\"id\":nu")?;
        let gateway = setup.start()?;
        gateway.call_as("acme", "GET /work")?;
        assert_eq!(gateway.terminate()?.code, Some(0));
        assert_eq!(lines()?, [record; 2]);
        Ok(())
    });
}

#[test]
fn running_out_of_descriptors_again_and_again_is_logged_once_a_minute() {
    on_each_runtime(PROMPT, |setup| {
        let gateway = Gateway::start(&mut after("ulimit -n 64", &setup))?;
        let began = std::time::Instant::now();
        let mut clients = Vec::new();
        for _ in 0..200 {
            clients.push(TcpStream::connect(gateway.address)?);
        }
        until("it has run out", || {
            Ok(gateway.log().contains("cannot accept"))
        })?;
        for mut client in clients {
            // One that was silent for long may have had to give way.
            _ = client.write_all(b"GET /healthz HTTP/1.0\r\n\r\n");
            _ = client.read_to_end(&mut Vec::new());
        }
        gateway.until_readyz(200)?;
        let warnings = gateway.log().matches("cannot accept").count() as u64;
        assert!(warnings <= 1 + began.elapsed().as_secs() / 60, "{warnings}");
        Ok(())
    });
}
