//! Who is served, in counts and order. Latencies and shares of time are in the `fairness`
//! benchmark.

use gateway::{Load, until};

use crate::{PROMPT, on_each_runtime};

#[test]
fn a_quiet_tenant_overtakes_a_backlog() {
    on_each_runtime("charge = 'count'\nreserve = 0\npermits = 4", |setup| {
        let gateway = setup.start()?;
        let _backlog = (0..200)
            .map(|_| gateway.send_as("loud", "GET /work?ms=300"))
            .collect::<Result<Vec<_>, _>>()?;
        until("the backlog is in", || {
            Ok(gateway.metric("tidegate_admission_queued")? > 150.0)
        })?;
        assert_eq!(gateway.call_as("quiet", "GET /work")?.status, 200);
        assert!(gateway.metric("tidegate_admission_queued")? > 50.0);
        Ok(())
    });
}

#[test]
fn stalled_readers_take_all_but_the_reserve() {
    on_each_runtime(PROMPT, |setup| {
        let gateway = setup.start()?;
        let stall = |_| gateway.send_as("stalled", "GET /stream?chunks=1000000&size=1000000");
        let _readers = (0..16).map(stall).collect::<Result<Vec<_>, _>>()?;
        gateway.until_load(15, 1)?;
        for _ in 0..20 {
            assert_eq!(gateway.call_as("quiet", "GET /work?ms=1")?.status, 200);
        }
        gateway.until_load(15, 1)?;
        Ok(())
    });
}

#[test]
fn a_ninth_tenant_is_served_while_eight_keep_the_queue_full() {
    on_each_runtime("queue_total = 32", |setup| {
        let gateway = setup.start()?;
        let loud = |n| Load::start(gateway.address, &format!("loud-{n}"), 8, 100);
        let _loud = (0..8).map(loud).collect::<Result<Vec<_>, _>>()?;
        for _ in 0..20 {
            until("the queue is full", || {
                Ok(gateway.metric("tidegate_admission_queued")? >= 32.0)
            })?;
            assert_eq!(gateway.call_as("ninth", "GET /work?ms=1")?.status, 200);
        }
        Ok(())
    });
}

#[test]
fn refusals_name_their_cause_and_are_counted() {
    on_each_runtime(
        "permits = 1\nqueue_per_tenant = 1\nmax_wait_ms = 2000",
        |setup| {
            let gateway = setup.start()?;
            let _running = gateway.send_as("acme", "GET /work?ms=600000")?;
            gateway.until_load(1, 0)?;
            let mut queued = gateway.send_as("acme", "GET /work")?;
            gateway.until_load(1, 1)?;
            let (full, late) = (gateway.call_as("acme", "GET /work")?, queued.reply()?);
            assert_eq!(
                (full.status, &full.json()["error"]),
                (429, &"tenant_at_capacity".into())
            );
            assert_eq!(
                (late.status, &late.json()["error"]),
                (503, &"timed_out".into())
            );
            assert!(full.header("retry-after").is_some() && late.header("retry-after").is_some());
            assert_eq!(gateway.metric("tidegate_admission_refusals_total")?, 2.0);
            Ok(())
        },
    );
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "sends 110,000 requests a runtime; the `runtime` CI stage runs it on a release build"]
fn one_off_tenants_grow_neither_the_metrics_page_nor_memory() {
    on_each_runtime(PROMPT, |setup| {
        let gateway = setup.start()?;
        let mut client = gateway.connect()?;
        let mut visit = |names: std::ops::Range<u32>| -> crate::Checked<_> {
            for name in names {
                assert_eq!(
                    client
                        .call("GET /work", &[("x-tenant", &format!("tenant-{name}"))])?
                        .status,
                    200
                );
            }
            let page = String::from_utf8(gateway.call("GET /metrics")?.body)?;
            Ok((page.lines().count(), gateway.memory()?))
        };
        let (early, late) = (visit(0..10_000)?, visit(10_000..110_000)?);
        println!(
            "{} lines; memory {} KiB, then {} KiB",
            late.0,
            early.1 >> 10,
            late.1 >> 10
        );
        assert_eq!(early.0, late.0);
        assert!(late.1.saturating_sub(early.1) < 8_000_000);
        Ok(())
    });
}
