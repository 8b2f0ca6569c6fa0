//! What begins a shutdown, and which plan it then follows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tidegate_core::BoxError;
use tidegate_core::lifecycle::Phase;
use tidegate_core::supervisor::{Restart, SuperviseOptions, Supervised};
use tidegate_core::time::Timer;
use tidegate_host::service::{ShutdownOutcome, Trigger};

use crate::rig::{Rig, plan, secs, server, times, until_closed};

#[test]
fn a_server_that_ends_by_itself_goes_through_the_same_close_and_flush() {
    type Ending = fn() -> Result<(), BoxError>;
    let endings: [(Ending, _); 3] = [
        (|| Ok(()), 0),
        (|| Err("accept failed".into()), 1),
        (|| panic!("boom"), 1),
    ];
    for (ending, code) in endings {
        let (rig, mut service) = Rig::new();
        service.serve(server(async move |context| {
            context.runtime().sleep(secs(3)).await;
            ending()
        }));
        rig.work_until(20, &service);
        service.on_flush("usage", rig.hook("usage", secs(0)));
        let lifecycle = service.lifecycle().clone();
        let report = rig.run(service);
        assert_eq!(
            (report.exit_code(), &report.trigger),
            (code, &Trigger::Server("server".into()))
        );
        assert_eq!(
            (times(&report), lifecycle.phase()),
            ([3, 0, 17, 0], Phase::Closing)
        );
        assert_eq!(rig.diary(), ["20s usage flushes"]);
    }
}

#[test]
fn a_spent_restart_budget_drains_and_fails() {
    let (rig, mut service) = Rig::new();
    service.supervise("cache", rig.steady("cache"));
    let never = SuperviseOptions::new().restart(Restart::never());
    let db: Supervised = service.supervise_with("db", never, |_| async { Err("no route".into()) });
    service.serve(until_closed()).needs(&db);
    let report = rig.run(service);
    assert!(
        matches!(report.outcome(), ShutdownOutcome::Failed { reason, .. } if reason.contains("\"db\"")),
        "{report}"
    );
    assert_eq!(
        (report.trigger, rig.diary()),
        (
            Trigger::Service("db".into()),
            vec!["10s cache stops".into()]
        )
    );
}

#[test]
fn the_plan_is_read_at_the_signal_and_otherwise_the_boot_plan_stands() {
    for (by_signal, expected) in [(true, 22), (false, 11)] {
        let (rig, mut service) = Rig::new();
        let deadline = Arc::new(AtomicU64::new(11));
        let (read, reload, too_late) = (deadline.clone(), deadline.clone(), deadline);
        service.set_plan_with(move || plan(2, read.load(Ordering::Relaxed), 1));
        rig.at(1, move || reload.store(22, Ordering::Relaxed));
        rig.at(6, move || too_late.store(33, Ordering::Relaxed));
        rig.work_until(1000, &service);
        match by_signal {
            true => rig.drain_at(5, &service),
            false => drop(service.serve(server(async |context| {
                Ok(context.scope().sleep(secs(5)).await?)
            }))),
        }
        assert_eq!(rig.run(service).timings.closing, secs(expected));
    }
}

#[test]
fn a_server_that_closes_the_gate_is_the_trigger() {
    let (rig, mut service) = Rig::new();
    service.serve(until_closed());
    let failing = server(async |context| {
        context.close();
        context.runtime().sleep(secs(1)).await;
        Err("the listener is gone".into())
    });
    service.serve(failing).name("admin");
    let report = rig.run(service);
    assert_eq!(
        (report.exit_code(), report.trigger),
        (1, Trigger::Server("admin".into()))
    );
}
