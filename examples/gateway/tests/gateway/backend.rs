use crate::{PROMPT, on_each_runtime};

#[test]
fn a_crash_fails_requests_in_flight_and_the_next_generation_takes_over() {
    on_each_runtime("[backend]\nbackoff_ms = 3000", |setup| {
        let gateway = setup.start_with(&["--verbose"])?;
        let mut in_flight = gateway.send_as("acme", "GET /work?ms=600000")?;
        let mut unrelated = gateway.send_as("acme", "GET /stream?chunks=2&ms=500&size=4")?;
        gateway.until_load(2, 0)?;
        gateway.until_backend_called()?;
        assert_eq!(gateway.call("POST /backend/crash")?.status, 200);
        assert_eq!(
            (
                gateway.call("GET /readyz")?.status,
                gateway.call("GET /healthz")?.status
            ),
            (503, 200)
        );

        let failed = in_flight.reply()?;
        assert_eq!(failed.status, 503);
        assert!(
            failed.json()["message"].to_string().contains("backend"),
            "{}",
            failed.json()
        );
        assert_eq!(unrelated.reply()?.body.len(), 8);
        gateway.until_logged(
            r#"a signal was refused: service "backend": the instance has already failed"#,
        )?;
        gateway.until_readyz(200)?;
        assert_eq!(
            gateway.call_as("acme", "GET /work")?.json()["generation"],
            2
        );
        assert_eq!(gateway.metric("tidegate_service_restarts_total")?, 1.0);
        Ok(())
    });
}

#[test]
fn a_spent_budget_drains_the_process_and_fails_it() {
    on_each_runtime(
        &format!("[backend]\nmax_restarts = 1\nbackoff_ms = 1\n{PROMPT}"),
        |setup| {
            let gateway = setup.start()?;
            gateway.call("POST /backend/crash")?;
            assert_eq!(gateway.call_as("acme", "GET /work")?.status, 200);
            gateway.call("POST /backend/crash")?;
            let ended = gateway.wait()?;
            assert_eq!(
                (ended.code, &ended.report["outcome"]),
                (Some(1), &"failed".into())
            );
            assert!(
                ended.report["error"].to_string().contains("backend"),
                "{}",
                ended.report
            );
            assert_eq!(setup.usage()?.len(), 1);
            Ok(())
        },
    );
}

#[test]
#[cfg(target_os = "linux")]
fn hundreds_of_crashes_leave_memory_flat() {
    on_each_runtime("[backend]\nmax_restarts = 10000\nbackoff_ms = 0", |setup| {
        let gateway = setup.start()?;
        let mut client = gateway.connect()?;
        let mut crash = |times| -> crate::Checked<_> {
            let mut generation = serde_json::Value::Null;
            for _ in 0..times {
                assert_eq!(
                    client.call("POST /backend/crash", &[])?.json()["crashed"],
                    true
                );
                generation =
                    client.call("GET /work", &[("x-tenant", "acme")])?.json()["generation"].take();
            }
            Ok((generation, gateway.memory()?))
        };
        // The first lot fills the supervisor's ring of recent events.
        let (warm, later) = (crash(300)?, crash(600)?);
        assert_eq!((warm.0, later.0), (301.into(), 901.into()));
        assert!(
            later.1.saturating_sub(warm.1) < 1 << 20,
            "{} bytes, then {}",
            warm.1,
            later.1
        );
        Ok(())
    });
}
