//! The time that services and hooks get.

use std::time::Duration;

use tidegate_core::lifecycle::Plan;
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_core::supervisor::Supervised;
use tidegate_core::time::Timer;
use tidegate_host::service::{FlushStage, HookOutcome, Service, ShutdownOutcome};

use crate::rig::{Rig, secs, until_closed};

fn slow_to_stop(service: &mut Service, runtime: &ManualRuntime, time: Duration) -> Supervised {
    let runtime = runtime.clone();
    service.supervise("db", async move |instance| {
        instance.ready(())?;
        instance.stopping().await;
        runtime.sleep(time).await;
        Ok(())
    })
}

#[test]
fn a_needed_service_may_use_what_is_left_of_the_deadline() {
    for (needed_by_hook, takes, completes) in [
        (false, 3, true),
        (false, 17, true),
        (false, 18, false),
        (true, 3, true),
        (true, 18, false),
    ] {
        let (rig, service) = Rig::new();
        let mut service = service.with_plan(Plan::default());
        let db = slow_to_stop(&mut service, &rig.runtime, secs(takes));
        service.serve(until_closed()).needs(&db);
        let hook = service.on_flush("usage", rig.hook("usage", secs(1)));
        if needed_by_hook {
            hook.needs(&db);
        }
        service
            .on_flush("journal", rig.hook("journal", secs(1)))
            .stage(FlushStage::Close);
        rig.drain_at(0, &service);

        let report = rig.run(service);
        assert_eq!(
            report.outcome() == ShutdownOutcome::Completed,
            completes,
            "{takes}: {report}"
        );
        assert!(
            report
                .hooks
                .iter()
                .all(|hook| hook.outcome == HookOutcome::Done),
            "{report}"
        );
        assert!(report.timings.closing + report.timings.flushing <= secs(20));
    }
}

#[test]
fn a_spell_in_which_the_process_was_stopped_costs_the_flush_nothing() {
    // In the grace, while work ends, while the service stops, and in each stage of hooks.
    for stopped_at in [5, 15, 25, 35, 45] {
        let (rig, mut service) = Rig::new();
        let db = slow_to_stop(&mut service, &rig.runtime, secs(10));
        service.serve(until_closed()).needs(&db);
        rig.work_until(20, &service);
        for stage in [FlushStage::Sinks, FlushStage::Close] {
            let runtime = rig.runtime.clone();
            let ten_steps = async move |_| {
                for _ in 0..10 {
                    runtime.sleep(secs(1)).await;
                }
                Ok(())
            };
            service.on_flush("usage", ten_steps).stage(stage);
        }
        rig.drain_at(0, &service);
        let running = rig.runtime.spawn(service.run());
        rig.runtime.block_on(rig.runtime.sleep(secs(stopped_at)));
        rig.runtime.run_until_stalled();
        rig.runtime.clock().advance(secs(10_000));

        let report = rig.runtime.block_on(running).unwrap();
        let outcomes: Vec<_> = report.hooks.iter().map(|hook| &hook.outcome).collect();
        assert_eq!(outcomes, [&HookOutcome::Done; 2], "stopped at {stopped_at}");
    }
}
