use gateway::{Conduct, Provider, Signal, until};

use crate::{on_each_runtime, records};

#[test]
fn a_quota_counts_the_cost_and_follows_a_reload() {
    on_each_runtime(
        "charge = 'cost'\n[quota]\nper_minute = 1\nburst = 100",
        |setup| {
            let gateway = setup.start()?;
            let spend = |cost| {
                gateway
                    .connect()?
                    .call("GET /work", &[("x-tenant", "a"), ("x-cost", cost)])
            };
            assert_eq!(
                spend("70")?.header("ratelimit-policy"),
                Some(r#""default";q=1;w=60"#)
            );
            let refused = spend("70")?;
            assert_eq!(
                (refused.status, &refused.json()["error"]),
                (429, &"over_quota".into())
            );
            let wait: u64 = refused
                .header("retry-after")
                .ok_or("no Retry-After")?
                .parse()?;
            assert!((2_300..=3_000).contains(&wait), "{wait}");
            assert_eq!((spend("many")?.status, spend("30")?.status), (400, 200));
            assert_eq!(gateway.metric("tidegate_admission_cost_total")?, 100.0);

            std::fs::write(setup.config(), "[quota]\nper_minute = 1\nburst = 170")?;
            until("the quota is larger", || Ok(spend("70")?.status == 200))?;
            assert_eq!(spend("70")?.status, 429);
            Ok(())
        },
    );
}

#[test]
fn the_proxy_answers_for_the_provider_and_its_pool_shrinks_when_that_fails() {
    on_each_runtime("permits = 'auto'", |setup| {
        let provider = Provider::start()?;
        let gateway = setup.start_with(&["--provider", &provider.url()])?;
        assert_eq!(gateway.call_as("a", "GET /proxy")?.body, b"done");
        assert_eq!(gateway.metric("tidegate_admission_permits")?, 8.0);
        provider.set_look_ups(Conduct::Silence);
        let headers = [("x-tenant", "a"), ("x-deadline-ms", "300")];
        assert_eq!(gateway.connect()?.call("GET /proxy", &headers)?.status, 502);
        provider.set_look_ups(Conduct::Fail(500));
        until("the pool has shrunk", || {
            assert_eq!(gateway.call_as("a", "GET /proxy")?.status, 502);
            Ok(gateway.metric("tidegate_admission_permits")? == 1.0)
        })?;
        Ok(())
    });
}

#[test]
fn a_deadline_does_not_cut_an_effect_off() {
    on_each_runtime("", |setup| {
        let gateway = setup.start()?;
        let headers = [("x-tenant", "a"), ("x-deadline-ms", "1500")];
        let charged = gateway
            .connect()?
            .call("POST /charge?id=slow&before_ms=2000", &headers)?;
        assert_eq!((charged.status, setup.ledger()?.len()), (200, 1));
        Ok(())
    });
}

#[test]
fn a_queued_stream_that_the_deadline_would_cut_is_refused_at_the_close() {
    on_each_runtime(
        "permits = 1\n[shutdown]\ndrain_grace_ms = 0\ndeadline_ms = 1900",
        |setup| {
            const STREAM: &str = "GET /stream?chunks=2&ms=2000&size=8";
            let mut gateway = setup.start()?;
            assert_eq!(gateway.call_as("viewer", STREAM)?.status, 200);
            let _holder = gateway.send_as("holder", "GET /work?ms=600000")?;
            gateway.until_load(1, 0)?;
            let mut queued = gateway.send_as("viewer", STREAM)?;
            gateway.until_load(1, 1)?;
            gateway.signal(Signal::TERM)?;
            let refused = queued.reply()?;
            assert_eq!(
                (refused.status, &refused.json()["error"]),
                (503, &"too_late".into())
            );
            assert_eq!(gateway.wait()?.report["abandoned"], 1);
            assert_eq!(
                (
                    records(&setup, "viewer", "completed")?,
                    setup.usage()?.len()
                ),
                (1, 2)
            );
            Ok(())
        },
    );
}
