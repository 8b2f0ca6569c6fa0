use std::thread;
use std::time::Duration;

use gateway::{Gateway, Load, Signal, until};

use crate::{PROMPT, on_each_runtime, records};

#[test]
fn sigterm_under_load_drains_finishes_abandons_and_flushes() {
    on_each_runtime(
        "[shutdown]\ndrain_grace_ms = 600000\ndeadline_ms = 4000",
        |setup| {
            let mut gateway = setup.start()?;
            let mut endless = gateway.send_as("viewer", "GET /stream?chunks=6000&ms=20&size=8")?;
            gateway.until_load(1, 0)?;
            let load = Load::start(gateway.address, "busy", 24, 10)?;
            gateway.signal(Signal::TERM)?;
            gateway.until_readyz(503)?;

            assert_eq!(gateway.call("GET /healthz")?.status, 200);
            assert_eq!(gateway.metric("tidegate_lifecycle_phase")?, 1.0);
            let in_the_grace = gateway.call_as("late", "GET /work")?;
            assert_eq!(
                (in_the_grace.status, in_the_grace.header("connection")),
                (200, Some("close"))
            );
            let before = load.served();
            until("more is served", || Ok(load.served() > before + 50))?;

            let mut finishing =
                gateway.send_as("finishing", "GET /stream?chunks=2&ms=1000&size=8")?;
            let mut head = finishing.head()?;
            // The second signal cuts short a grace of ten minutes.
            gateway.signal(Signal::INT)?;
            finishing.body(&mut head)?;
            assert_eq!(head.body.len(), 16);
            assert!(
                endless.reply().is_err(),
                "an abandoned stream must not look whole"
            );

            let ended = gateway.wait()?;
            assert_eq!(
                (ended.code, &ended.report["outcome"]),
                (Some(3), &"abandoned".into()),
                "{}",
                ended.log
            );
            assert_eq!(
                (&ended.report["abandoned"], &ended.report["trigger"]),
                (&1.into(), &"SIGTERM".into())
            );
            let served = load.stop().len();
            assert_eq!(records(&setup, "busy", "completed")?, served);
            assert_eq!(records(&setup, "viewer", "abandoned")?, 1);
            assert_eq!(setup.usage()?.len(), served + 3);
            Ok(())
        },
    );
}

#[test]
fn the_grace_is_waited_out_and_then_the_process_completes() {
    on_each_runtime("[shutdown]\ndrain_grace_ms = 500", |setup| {
        let ended = setup.start()?.terminate()?;
        assert_eq!(
            (ended.code, &ended.report["outcome"]),
            (Some(0), &"completed".into()),
            "{}",
            ended.log
        );
        assert_eq!(ended.report["abandoned"], 0);
        assert!(ended.took >= Duration::from_millis(500));
        Ok(())
    });
}

#[test]
fn an_abandoned_request_that_has_not_begun_its_response_gets_503() {
    on_each_runtime(
        "permits = 1\n[shutdown]\ndrain_grace_ms = 0\ndeadline_ms = 200",
        |setup| {
            let gateway = setup.start()?;
            let mut running = gateway.send_as("running", "GET /work?ms=600000")?;
            gateway.until_load(1, 0)?;
            let mut queued = gateway.send_as("queued", "GET /work?ms=600000")?;
            gateway.until_load(1, 1)?;
            let ended = gateway.terminate()?;
            assert_eq!(
                (running.reply()?.status, queued.reply()?.status),
                (503, 503)
            );
            assert_eq!(
                (ended.code, &ended.report["abandoned"]),
                (Some(3), &2.into())
            );
            assert_eq!(records(&setup, "running", "abandoned")?, 1);
            Ok(())
        },
    );
}

#[test]
fn a_storm_of_signals_through_the_flush_loses_nothing() {
    on_each_runtime(PROMPT, |setup| {
        let mut gateway = setup.start()?;
        let mut client = gateway.connect()?;
        for _ in 0..300 {
            client.call("GET /work", &[("x-tenant", "acme")])?;
        }
        let mut last = gateway.send_as("acme", "GET /work?ms=300")?;
        gateway.until_load(1, 0)?;
        // The process is not reaped until `wait`, so these can reach no other.
        until("the report is out", || {
            gateway.signal(Signal::TERM)?;
            gateway.signal(Signal::INT)?;
            Ok(gateway.log().contains("hook=\"journal\""))
        })?;
        let ended = gateway.wait()?;
        assert_eq!(
            (ended.code, last.reply()?.status),
            (Some(0), 200),
            "{}",
            ended.log
        );
        assert!(ended.log.contains("already closing"));
        assert_eq!(records(&setup, "acme", "completed")?, 301);
        Ok(())
    });
}

#[test]
fn with_every_executor_thread_blocked_it_still_exits_flushes_and_says_why() {
    on_each_runtime(
        "permits = 1000\n[shutdown]\ndrain_grace_ms = 100\ndeadline_ms = 300\nflush_timeout_ms = 3000",
        |setup| {
            // One blocked tokio worker can leave the sockets unread while the others sleep, so with
            // several, silence would not show that all are blocked.
            let gateway =
                gateway::Gateway::start(setup.command().env("TOKIO_WORKER_THREADS", "1"))?;
            gateway.call_as("before", "GET /work")?;
            let mut blockers = Vec::new();
            until("nothing answers", || {
                blockers.push(gateway.send_as("blocker", "GET /work?ms=600000&block=1")?);
                thread::sleep(Duration::from_millis(50));
                let mut probe = gateway.connect()?;
                probe
                    .socket()
                    .set_read_timeout(Some(Duration::from_secs(2)))?;
                Ok(probe.call("GET /healthz", &[]).is_err()
                    && blockers.len() >= 2 * thread::available_parallelism()?.get())
            })?;
            let ended = gateway.terminate()?;
            assert_eq!(
                (ended.code, &ended.report["outcome"]),
                (Some(3), &"abandoned".into()),
                "{}",
                ended.log
            );
            assert!(
                ended.log.contains("every executor thread is blocked"),
                "{}",
                ended.log
            );
            assert!(
                ended.took < Duration::from_millis(100 + 300 + 3000 + 1000),
                "{:?}",
                ended.took
            );
            assert_eq!(records(&setup, "before", "completed")?, 1);
            assert_eq!(
                ended.report["abandoned_work"],
                records(&setup, "blocker", "abandoned")?
            );
            Ok(())
        },
    );
}

#[test]
fn a_log_pipe_that_is_closed_or_full_costs_no_record() {
    for reader_stays in [false, true] {
        on_each_runtime(PROMPT, |setup| {
            let (reader, writer) = std::io::pipe()?;
            let mut filler = writer.try_clone()?;
            let _reader = reader_stays.then_some(reader);
            // It ends when the reader is dropped.
            thread::spawn(move || std::io::copy(&mut std::io::repeat(b'x'), &mut filler));

            let gateway = Gateway::start_logging_to(&mut setup.command(), Some(writer.into()))?;
            gateway.call("POST /backend/crash")?;
            assert_eq!(gateway.call_as("acme", "GET /work")?.status, 200);
            let mut in_flight = gateway.send_as("acme", "GET /work?ms=500")?;
            gateway.until_load(1, 0)?;
            assert_eq!(
                (gateway.terminate()?.code, in_flight.reply()?.status),
                (Some(0), 200)
            );
            assert_eq!(records(&setup, "acme", "completed")?, 2);
            Ok(())
        });
    }
}
