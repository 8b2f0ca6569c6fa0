//! What a service follows and keeps while it runs, and what its report names.

use tidegate_core::Live;
use tidegate_core::admission::{Policy, Tenant};
use tidegate_core::supervisor::SuperviseOptions;
use tidegate_core::time::Timer;
use tidegate_host::service::ShutdownOutcome;

use crate::rig::{Rig, plan, secs, server, times, until_closed};

#[test]
fn a_pool_and_a_plan_follow_one_config() {
    let ((rig, service), config) = (Rig::new(), Live::new(1));
    let service = service.with_plan(config.map(|&grace| plan(grace, 100, 80)));
    let policy = config.map(|&size| Policy::builder(size as usize).build().unwrap());
    let pool = service.pool("requests", policy);
    config.set(7);
    assert_eq!(pool.snapshot().permits, 7);
    rig.drain_at(0, &service);
    assert_eq!(times(&rig.run(service))[1], 7);
}

#[test]
fn the_report_names_abandoned_work_and_forgets_what_ended() {
    let (rig, service) = Rig::new();
    let acme = Tenant::new("acme").unwrap();
    let scope = service.scope().child_for("job", acme).unwrap();
    let admit = |label| {
        service
            .lifecycle()
            .admit_owned()
            .unwrap()
            .named(&scope, label)
    };
    drop(admit("finished"));
    let _held = admit("export\x1b[2J").follow_up();
    rig.drain_at(0, &service);
    let report = rig.run(service);
    let labels = Vec::from_iter(report.abandoned.named.iter().map(|it| &*it.label));
    assert_eq!(labels, ["export\x1b[2J"]);
    let (text, named) = (report.to_string(), r#""export\u{1b}[2J" of tenant "acme""#);
    assert!(text.contains(named), "{text}");
}

#[test]
fn a_server_that_is_kept_outlasts_the_flush_and_knows_of_the_drain() {
    let (rig, mut service) = Rig::new();
    service.serve(until_closed());
    service.on_flush("slow", rig.hook("slow", secs(20)));
    let noting = rig.clone();
    let probes = server(async move |context| {
        for _ in 0..2 {
            noting.runtime.sleep(secs(4)).await;
            noting.note(context.health().check().is_ok());
        }
        context.lifecycle().closed().await;
        noting.note("probes end");
        Ok(())
    });
    service.serve(probes).until_exit();
    rig.drain_at(5, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    let diary = ["4s true", "8s false", "15s slow flushes", "35s probes end"];
    assert_eq!(rig.diary(), diary);
}

#[test]
fn neither_a_dead_cache_nor_a_finished_warm_up_stops_the_server() {
    let (rig, mut service) = Rig::new();
    let optional = SuperviseOptions::new().optional();
    service.supervise_with::<(), _>("cache", optional, async |_| Err("no route".into()));
    let warm = service.once("warm-up", SuperviseOptions::new(), async |_| Ok(()));
    service.serve(until_closed()).needs(&warm);
    let noting = rig.clone();
    service.on_ready(move || noting.note("ready"));
    rig.drain_at(3_600, &service);
    let report = rig.run(service);
    assert_eq!(report.outcome(), ShutdownOutcome::Completed);
    assert_eq!(
        (times(&report)[0], rig.diary()),
        (3_600, vec!["0s ready".into()])
    );
}
