//! Programs that take jobs from a queue, or have no `async` at all.

use std::sync::mpsc;

use tidegate_core::Generation;
use tidegate_core::admission::{Admission, Policy, PoolError, Refusal, Tenant};
use tidegate_core::journal::JournalError;
use tidegate_core::runtime::Threads;
use tidegate_core::scope::{Scope, StepError};
use tidegate_core::supervisor::{Restart, SuperviseOptions, on_thread};
use tidegate_core::time::Timer;
use tidegate_host::service::{Service, ShutdownOutcome};

use crate::rig::{Rig, plan, secs};

#[test]
fn the_shutdown_waits_for_a_task_pool_whose_refusal_restarts_nothing() {
    let (rig, mut service) = Rig::new();
    let pool = service.task_pool(Admission::new(Policy::builder(1).build().unwrap()));
    let (worker, lifecycle) = (rig.clone(), service.lifecycle().clone());
    service.supervise("worker", async move |instance| {
        instance.ready(())?;
        pool.spawn(Tenant::new("acme")?, async move |scope: Scope| {
            scope.sleep(secs(50)).await.unwrap();
            worker.note("the job ends");
        })?;
        lifecycle.closed().await;
        pool.spawn(Tenant::new("acme")?, async |_| ())?;
        Err("it was admitted".into())
    });
    rig.drain_at(0, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    assert_eq!(rig.diary(), ["50s the job ends"]);
}

#[test]
fn a_service_that_work_has_waited_for_outlives_the_work_undeclared() {
    let (rig, mut service) = Rig::new();
    let smtp = service.supervise("smtp", rig.steady("smtp"));
    service.supervise("unused", rig.steady("unused"));
    let pool = service.task_pool(Admission::new(Policy::builder(1).build().unwrap()));
    for _ in 0..2 {
        let (smtp, rig) = (smtp.clone(), rig.clone());
        let job = async move |scope: Scope| {
            smtp.wait(&scope, secs(1)).await?;
            scope.sleep(secs(20)).await.map(|()| rig.note("sent"))
        };
        pool.spawn(Tenant::new("acme").unwrap(), job).unwrap();
    }
    rig.drain_at(0, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    assert_eq!(
        rig.diary(),
        ["10s unused stops", "20s sent", "40s sent", "40s smtp stops"]
    );
}

#[test]
fn a_closed_gate_met_inside_a_step_is_no_failure() {
    for in_a_step in [
        StepError::from,
        |closed| PoolError::Closed(closed).into(),
        |_| Refusal::<Tenant>::Closed.into(),
        |_| StepError::failed(PoolError::Refused(Refusal::Closed)),
    ] {
        let (rig, mut service) = Rig::new();
        let lifecycle = service.lifecycle().clone();
        service.supervise("worker", async move |instance| {
            instance.ready(())?;
            lifecycle.closed().await;
            let closed = lifecycle.admit().unwrap_err();
            Err(in_a_step(closed).into())
        });
        rig.drain_at(0, &service);
        assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    }
}

#[test]
fn a_closed_admission_is_a_failure_unless_the_service_was_told_to_stop() {
    let (rig, mut service) = Rig::new();
    let noted = rig.clone();
    service.supervise("worker", async move |instance| {
        instance.ready(())?;
        if instance.generation() != Generation::FIRST {
            instance.stopping().await;
            noted.note("its successor stops");
        }
        Err(Refusal::<Tenant>::Closed.into())
    });
    rig.drain_at(50, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    assert_eq!(rig.diary(), ["60s its successor stops"]);
}

#[test]
fn a_program_with_no_async_restarts_stops_and_flushes() {
    let (folder, (note, notes)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let mut service = Service::new(Threads)
        .embedded()
        .with_plan(plan(0, 600, 600));
    let journal = service
        .journal_blocking(folder.path().join("journal"))
        .unwrap();
    let paper = folder.path().join("paper");
    std::fs::write(&paper, "A4").unwrap();
    let paper = service.watch_blocking(paper, str::parse::<String>).unwrap();
    assert_eq!(*paper.current(), "A4");
    let (lifecycle, printer) = (service.lifecycle().clone(), note.clone());
    service.supervise(
        "printer",
        on_thread(move |instance| {
            assert_ne!(instance.generation(), Generation::FIRST, "a paper jam");
            instance.ready(())?;
            lifecycle.drain();
            Ok(printer.send(format!("{:?}", instance.stopping_blocking()))?)
        }),
    );
    service.on_flush_blocking("spool", move |_| Ok(note.send("flushed".into())?));

    assert_eq!(service.run_blocking().outcome(), ShutdownOutcome::Completed);
    assert_eq!(Vec::from_iter(notes.try_iter()), ["Host", "flushed"]);
    assert!(matches!(
        journal.claim_blocking("late"),
        Err(JournalError::Closed)
    ));
}

#[test]
fn a_worker_with_no_server_finishes_its_job_and_takes_no_more() {
    let (rig, mut service) = Rig::new();
    let (lifecycle, noting) = (service.lifecycle().clone(), rig.clone());
    service.supervise_with(
        "worker",
        SuperviseOptions::new().restart(Restart::never()),
        move |instance| {
            let (lifecycle, rig) = (lifecycle.clone(), noting.clone());
            async move {
                instance.ready(())?;
                loop {
                    let _guard = lifecycle.admit()?;
                    rig.runtime.sleep(secs(60)).await;
                    rig.note("job done");
                }
            }
        },
    );
    rig.drain_at(61, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    assert_eq!(rig.diary(), ["60s job done", "120s job done"]);
}

#[test]
fn a_worker_with_a_full_queue_does_every_job_that_it_takes() {
    let (rig, mut service) = Rig::new();
    let (lifecycle, noting) = (service.lifecycle().clone(), rig.clone());
    service.supervise("worker", async move |instance| {
        instance.ready(())?;
        loop {
            instance.scope().run(async { noting.note("taken") }).await?;
            let _guard = lifecycle.admit()?;
            noting.runtime.sleep(secs(7)).await;
            noting.note("done");
        }
    });
    rig.drain_at(0, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    assert_eq!(rig.diary(), ["0s taken", "7s done", "7s taken", "14s done"]);
}
