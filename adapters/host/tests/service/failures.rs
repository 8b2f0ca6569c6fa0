//! What counts as a failure, and what the report says of one.

use std::future::pending;

use anyhow::Context;
use tidegate_core::admission::{Admission, Policy};
use tidegate_core::supervisor::{Restart, SuperviseOptions, Supervised};
use tidegate_host::service::ShutdownOutcome;

use crate::rig::{Rig, secs, server};

#[test]
fn a_restart_does_not_cancel_the_services_scope() {
    let (rig, mut service) = Rig::new();
    let db = service.supervise("db", rig.steady("db"));
    let (scope, noting) = (service.scope().clone(), rig.clone());
    service.supervise("worker", async move |instance| {
        instance.ready(())?;
        for _job in 0..3 {
            let ready = db.wait(&scope, secs(10)).await?;
            noting.note(format_args!("job on generation {}", ready.generation()));
            assert_eq!(db.current().dependants().released, 0);
            db.current().fail(ready.generation(), "crash")?;
            scope.cancel();
            scope.child("request")?.sleep(secs(5)).await?;
        }
        Ok(())
    });
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    let jobs = rig.diary().into_iter().filter(|line| line.contains("job"));
    assert!(jobs.eq([
        "0s job on generation 1",
        "5s job on generation 2",
        "10s job on generation 3"
    ]));
}

#[test]
fn a_service_that_never_says_it_is_ready_ends_the_process() {
    let (rig, mut service) = Rig::new();
    let _: Supervised = service.supervise("silent", async |instance| {
        instance.stopping().await;
        Ok(())
    });
    rig.drain_at(86_400, &service);
    let report = rig.run(service);
    assert!(
        report.exit_code() == 1 && report.timings.serving < secs(400),
        "{report}"
    );
}

#[test]
fn a_worker_that_wraps_the_news_of_the_close_has_not_failed() {
    for with_context in [true, false] {
        let (rig, mut service) = Rig::new();
        let (lifecycle, pool) = (
            service.lifecycle().clone(),
            Admission::new(Policy::builder(1).build().unwrap()),
        );
        let wrap = move |error: anyhow::Error| {
            if with_context {
                error.context("taking a job")
            } else {
                error
            }
        };
        service.supervise("worker", async move |instance| {
            instance.ready(())?;
            let stopped = lifecycle
                .admit_next(instance.scope(), pending::<()>())
                .await;
            Err(wrap(stopped.unwrap_err().into()).into())
        });
        service.supervise("keyed by number", async move |instance| {
            instance.ready(())?;
            instance.stopping().await;
            pool.close();
            let refusal = pool.acquire_owned(7_u64).await.unwrap_err();
            Err(wrap(refusal.into()).into())
        });
        rig.drain_at(1, &service);
        assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    }
}

#[test]
fn the_report_gives_the_whole_chain_of_a_failure() {
    let expired =
        || Ok(Err(std::io::Error::other("certificate has expired")).context("cannot connect")?);
    for part in ["service", "server", "hook"] {
        let (rig, mut service) = Rig::new();
        let once = SuperviseOptions::new().restart(Restart::never());
        match part {
            "service" => {
                drop::<Supervised>(service.supervise_with("db", once, async move |_| expired()));
            }
            "server" => _ = service.serve(server(async move |_| expired())),
            _ => _ = service.on_flush("usage", async move |_| expired()),
        }
        rig.drain_at(1, &service);
        let report = rig.run(service).to_string();
        assert!(
            report.contains("cannot connect: certificate has expired"),
            "{report}"
        );
    }
}
