//! Booting, and announcing that the process is ready.

use tidegate_core::Generation;
use tidegate_core::lifecycle::Phase;
use tidegate_core::readiness::Readiness;
use tidegate_core::supervisor::SuperviseOptions;
use tidegate_core::time::Timer;
use tidegate_host::service::ShutdownOutcome;

use crate::rig::{Rig, plan, secs, server, times};

#[test]
fn a_bad_graph_fails_the_boot_and_starts_nothing() {
    let (rig, mut service) = Rig::new();
    service.supervise_with(
        "api",
        SuperviseOptions::new().needs_named("db"),
        rig.steady("api"),
    );
    service.serve(server(async |_| unreachable!()));
    let report = rig.run(service);
    assert_eq!(
        report.to_string(),
        r#"failed after a failed boot: service "api" needs "db", but there is no such service"#
    );
}

#[test]
fn ready_is_announced_once_every_need_is_up() {
    let (rig, mut service) = Rig::new();
    let bare = Readiness::new("bare", Generation::FIRST).unwrap();
    service.supervise("db", rig.steady("db"));
    let (probing, announcing) = (rig.clone(), rig.clone());
    let probe = server(async move |context| {
        for _ in 0..3 {
            probing.note(format_args!(
                "{:?}",
                context.health().check().map_err(|why| why.to_string())
            ));
            context.runtime().sleep(secs(4)).await;
        }
        Ok(())
    });
    service.serve(probe).needs(&bare);
    service.on_ready(move || announcing.note("ready"));
    rig.at(3, move || bare.ready(Generation::FIRST, ()).unwrap());
    rig.drain_at(6, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    let expected = [
        r#"0s Err("service \"bare\" is not ready")"#,
        "3s ready",
        "4s Ok(())",
        r#"8s Err("the process is draining")"#,
        "16s db stops",
    ];
    assert_eq!(rig.diary(), expected);
}

#[test]
fn a_plan_that_panics_fails_the_boot_and_later_leaves_the_boot_plan_standing() {
    let (rig, mut service) = Rig::new();
    service.set_plan_with(|| panic!("boom"));
    assert_eq!(
        rig.run(service).to_string(),
        r#"failed after a failed boot: reading the plan panicked: "boom""#
    );

    let (rig, mut service) = Rig::new();
    let lifecycle = service.lifecycle().clone();
    service.set_plan_with(move || {
        assert_eq!(lifecycle.phase(), Phase::Serving);
        plan(7, 1, 1)
    });
    rig.drain_at(1, &service);
    let report = rig.run(service);
    assert_eq!(
        (report.outcome(), times(&report)),
        (ShutdownOutcome::Completed, [1, 7, 0, 0])
    );
}

#[test]
fn a_ready_callback_that_panics_does_not_keep_the_next_from_running() {
    let (rig, mut service) = Rig::new();
    let noting = rig.clone();
    service.on_ready(|| panic!("boom"));
    service.on_ready(move || noting.note("ready"));
    rig.drain_at(1, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    assert_eq!(rig.diary(), ["0s ready"]);
}
