//! Flush hooks: their time, their scope and their failures.

use tidegate_core::journal::{Event, Journal, JournalError};
use tidegate_core::time::Clock;
use tidegate_core::time::Timer;
use tidegate_host::service::{FlushStage, HookOutcome, ShutdownOutcome};

use crate::rig::{Rig, Work, secs};

#[test]
fn a_stage_inherits_the_time_that_earlier_ones_left() {
    let (rig, mut service) = Rig::new();
    service.on_flush("usage", rig.hook("usage", secs(5)));
    service
        .on_flush("traces", rig.hook("traces", secs(74)))
        .stage(FlushStage::Telemetry);
    rig.drain_at(0, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
}

#[test]
fn hooks_get_a_fresh_scope_that_ends_with_their_time() {
    let (rig, mut service) = Rig::new();
    rig.work_until(111, &service);
    let noting = rig.clone();
    service.on_flush("usage", async move |flush| {
        let left = flush.scope().deadline().unwrap() - noting.runtime.now();
        noting.note(format_args!("{} has {left:?}", flush.scope().path()));
        Ok(flush.scope().check()?)
    });
    rig.drain_at(0, &service);
    assert_eq!(rig.run(service).hooks[0].outcome, HookOutcome::Done);
    assert_eq!(rig.diary(), ["111s usage has 79s"]);
}

#[test]
fn a_hook_that_fails_or_panics_fails_the_report_and_the_others_run() {
    let (rig, mut service) = Rig::new();
    service.on_flush("first", async |_| Err("disk\nfull".into()));
    service.on_flush("second", |_| -> Work { panic!("boom") });
    service
        .on_flush("third", rig.hook("third", secs(0)))
        .stage(FlushStage::Telemetry);
    rig.drain_at(0, &service);
    let report = rig.run(service);
    assert_eq!(report.exit_code(), 1);
    assert_eq!(
        report.to_string(),
        r#"failed after a call: flush hook "first" failed: disk\nfull; plan: grace 10s, deadline 100s, flush timeout 80s"#
    );
    assert!(
        matches!(&report.hooks[1].outcome, HookOutcome::Failed { reason, .. } if reason.contains("boom"))
    );
    assert_eq!(rig.diary(), ["10s third flushes"]);
}

#[test]
fn a_hook_that_returns_with_records_unwritten_has_failed() {
    let (rig, mut service) = Rig::new();
    service.on_flush("usage", async |flush| {
        flush.set_unwritten(7);
        Ok(())
    });
    rig.drain_at(0, &service);
    let report = rig.run(service);
    assert_eq!((report.exit_code(), report.unwritten()), (1, 7));
}

#[test]
fn the_journal_is_open_to_every_hook_and_closed_at_the_end() {
    let (rig, mut service) = Rig::new();
    let journal = Journal::memory();
    service.close_last(&journal);
    let (open, timer) = (journal.clone(), rig.runtime.clone());
    let traces = service.on_flush("traces", async move |_| {
        timer.sleep(secs(1)).await;
        Ok(open.append(&[Event::Barrier]).await.map(drop)?)
    });
    traces.stage(FlushStage::Telemetry);
    rig.drain_at(0, &service);

    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    let late = journal.append_blocking(&[Event::Barrier]);
    assert!(matches!(late, Err(JournalError::Closed)), "{late:?}");
}
