//! The order and the bounds of a shutdown.

use std::future::pending;
use std::time::Duration;

use tidegate_core::lifecycle::Plan;
use tidegate_core::runtime::Runtime;
use tidegate_core::scope::Cause;
use tidegate_core::supervisor::SuperviseOptions;
use tidegate_core::time::Timer;
use tidegate_host::service::{FlushStage, HookOutcome, ShutdownOutcome, Trigger};

use crate::rig::{Rig, secs, server, times, until_closed};

#[test]
fn work_that_ends_in_time_completes() {
    let (rig, mut service) = Rig::new();
    service.serve(until_closed());
    service.on_flush("usage", rig.hook("usage", secs(2)));
    rig.drain_at(5, &service);
    rig.work_until(45, &service);
    let (lifecycle, noting) = (service.lifecycle().clone(), rig.clone());
    rig.at(14, move || {
        noting.note(format_args!("admits: {}", lifecycle.admit().is_ok()));
    });

    let report = rig.run(service);
    assert_eq!(
        (report.outcome(), report.exit_code(), &report.trigger),
        (ShutdownOutcome::Completed, 0, &Trigger::Call)
    );
    assert_eq!(times(&report), [5, 10, 30, 2]);
    assert_eq!(rig.diary(), ["14s admits: true", "45s usage flushes"]);
    assert_eq!(
        (&report.hooks[0].outcome, report.hooks[0].took),
        (&HookOutcome::Done, secs(2))
    );
    assert_eq!(
        report.to_string(),
        "completed after a call; plan: grace 10s, deadline 100s, flush timeout 80s"
    );
}

#[test]
fn a_close_cuts_the_grace_short_and_the_deadline_counts_from_it() {
    let (rig, service) = Rig::new();
    rig.drain_at(0, &service);
    let (lifecycle, scope) = (service.lifecycle().clone(), service.scope().clone());
    let guards = [lifecycle.admit_owned(), lifecycle.admit_owned()];
    rig.at(3, move || lifecycle.close());
    let settling = rig
        .runtime
        .spawn(async move { (scope.cancelled().await, drop(guards)).0 });

    let report = rig.run(service);
    assert_eq!(
        (report.outcome(), report.exit_code()),
        (ShutdownOutcome::Abandoned { count: 2 }, 3)
    );
    assert_eq!(times(&report), [0, 3, 100, 0]);
    assert_eq!(rig.runtime.block_on(settling), Ok(Cause::Abandoned));
    assert!(!report.executor_blocked);
}

#[test]
fn everything_stuck_still_leaves_half_the_flush_to_the_hooks() {
    let (rig, mut service) = Rig::new();
    let db = service.supervise("db", |instance| async move {
        instance.ready(())?;
        pending().await
    });
    service
        .serve(server(|_| pending()))
        .name("public")
        .needs(&db);
    rig.work_until(100_000, &service);
    service
        .on_flush("traces", rig.hook("traces", Duration::MAX))
        .stage(FlushStage::Telemetry);
    service.on_flush("audit", async |flush| {
        flush.set_unwritten(7);
        pending().await
    });
    service.on_flush("usage", rig.hook("usage", secs(19)));
    rig.drain_at(0, &service);

    let report = rig.run(service);
    assert_eq!(rig.diary(), ["150s usage flushes", "170s traces flushes"]);
    assert_eq!(times(&report), [0, 10, 100, 80]);
    let outcomes: Vec<_> = report
        .hooks
        .iter()
        .map(|hook| (hook.name.as_str(), hook.outcome.clone()))
        .collect();
    assert_eq!(
        outcomes,
        [
            ("audit", HookOutcome::TimedOut),
            ("usage", HookOutcome::Done),
            ("traces", HookOutcome::TimedOut)
        ]
    );
    assert_eq!(
        report.to_string(),
        "abandoned after a call; work in flight at the deadline: 1; \"public\" did not stop; \"db\" did not stop; \
         flush hook \"audit\" timed out; flush hook \"traces\" timed out; records not written: 7; \
         plan: grace 10s, deadline 100s, flush timeout 80s"
    );
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(
        (&json["outcome"], &json["abandoned"], &json["unwritten"]),
        (&"abandoned".into(), &5.into(), &7.into())
    );
}

#[test]
fn services_stop_around_requests_and_hooks_and_the_close_stage_is_last() {
    let (rig, mut service) = Rig::new();
    service.supervise("queue", rig.steady("queue"));
    service.supervise_with(
        "worker",
        SuperviseOptions::new().needs_named("queue"),
        rig.steady("worker"),
    );
    let db = service.supervise("db", rig.steady("db"));
    let sink = service.supervise("sink", rig.steady("sink"));
    service.serve(until_closed()).needs(&db);
    service
        .on_flush("journal", rig.hook("journal", secs(1)))
        .stage(FlushStage::Close);
    service
        .on_flush("usage", rig.hook("usage", secs(1)))
        .needs(&sink);
    rig.drain_at(0, &service);
    rig.work_until(30, &service);

    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    let expected = [
        "10s worker stops",
        "30s db stops",
        "31s queue stops",
        "32s usage flushes",
        "33s sink stops",
        "34s journal flushes",
    ];
    assert_eq!(rig.diary(), expected);
}

#[test]
fn a_plan_of_never_waits_as_long_as_it_takes() {
    let (rig, service) = Rig::new();
    let never = Plan::builder()
        .drain_grace(Duration::MAX)
        .deadline(Duration::MAX)
        .flush_timeout(Duration::MAX);
    let mut service = service.with_plan(never.build().unwrap());
    service.supervise("db", rig.steady("db"));
    service.on_flush("usage", rig.hook("usage", secs(1_000_000)));
    rig.work_until(2_000_000, &service);
    let lifecycle = service.lifecycle().clone();
    rig.drain_at(0, &service);
    rig.at(1_000_000, move || lifecycle.close());
    let report = rig.run(service);
    assert_eq!(
        (report.outcome(), times(&report)),
        (
            ShutdownOutcome::Completed,
            [0, 1_000_000, 1_000_000, 1_000_000]
        )
    );
}

#[test]
fn a_dropped_servers_guards_are_released_before_the_hooks_run() {
    let (rig, mut service) = Rig::new();
    let guard = service.lifecycle().admit_owned().unwrap();
    let (connections, noting) = (
        tidegate_core::scope::Scope::root(rig.runtime.clone()),
        rig.clone(),
    );
    let dropped = connections.cancelled();
    rig.runtime.spawn(async move {
        dropped.await;
        noting.runtime.sleep(secs(1)).await;
        noting.note("request ends");
        drop(guard);
    });
    struct Cuts(tidegate_core::scope::Scope);
    impl Drop for Cuts {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }
    service.serve(server(async |_| {
        let _connections = Cuts(connections);
        pending().await
    }));
    service.on_flush("usage", rig.hook("usage", secs(0)));
    rig.drain_at(0, &service);
    assert_eq!(rig.run(service).abandoned.unsettled, 0);
    assert_eq!(rig.diary(), ["126s request ends", "126s usage flushes"]);
}

#[test]
fn names_stay_text_in_the_report() {
    const NAME: &str = "a\"}\n\u{1b}[0m";
    let (rig, mut service) = Rig::new();
    service.serve(server(|_| pending())).name(NAME);
    service.on_flush(NAME, |_| pending());
    rig.drain_at(0, &service);

    let report = rig.run(service);
    let line = report.to_string();
    assert_eq!(line.matches(r#""a\"}\n\u{1b}[0m""#).count(), 2, "{line}");
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["abandoned_servers"][0], NAME);
    assert_eq!(json["hooks"][0]["name"], NAME);
}

#[test]
fn dropping_the_run_drops_the_servers_stops_the_services_and_runs_no_hook() {
    let (rig, mut service) = Rig::new();
    let lifecycle = service.lifecycle().clone();
    service.supervise("db", rig.steady("db"));
    service.serve(server(async |context| {
        let _guard = context.lifecycle().admit()?;
        pending().await
    }));
    service.on_flush("usage", rig.hook("usage", secs(0)));

    let cut_short = rig.runtime.timeout(secs(5), service.run());
    assert!(rig.runtime.block_on(cut_short).is_err());
    rig.runtime.block_on(rig.runtime.sleep(secs(1000)));
    assert_eq!(rig.diary(), ["5s db stops"]);
    assert_eq!(lifecycle.in_flight(), 0);
}
