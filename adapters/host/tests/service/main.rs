//! The order and the bounds of a shutdown, on the manual clock.

#[cfg(unix)]
mod process;
#[cfg(unix)]
#[path = "../stable/support.rs"]
mod support;
mod workers;

use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::future::Boxed;
use tidegate_core::journal::{Event, Journal, JournalError};
use tidegate_core::lifecycle::{Phase, Plan};
use tidegate_core::readiness::Readiness;
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_core::scope::Cause;
use tidegate_core::supervisor::{Instance, Restart, SuperviseOptions, Supervised};
use tidegate_core::time::{Clock, Instant, Timer};
use tidegate_core::{BoxError, Generation};
use tidegate_host::service::{
    Flush, FlushStage, HookOutcome, Report, Server, ServerContext, Service, ShutdownOutcome,
    Trigger,
};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn plan(grace: u64, deadline: u64, flush: u64) -> Plan {
    Plan::builder()
        .drain_grace(secs(grace))
        .deadline(secs(deadline))
        .flush_timeout(secs(flush))
        .build()
        .unwrap()
}

type Work = Boxed<Result<(), BoxError>>;

#[derive(Clone, Default)]
struct Rig {
    runtime: ManualRuntime,
    diary: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    /// A service with 10 s of grace, a 100 s deadline and 80 s to flush.
    fn new() -> (Self, Service) {
        let rig = Self::default();
        let service = Service::new(rig.runtime.clone())
            .embedded()
            .with_plan(plan(10, 100, 80));
        (rig, service)
    }

    fn note(&self, what: impl std::fmt::Display) {
        self.diary.lock().unwrap().push(format!(
            "{}s {what}",
            (self.runtime.now() - Instant::ZERO).as_secs()
        ));
    }

    fn diary(&self) -> Vec<String> {
        self.diary.lock().unwrap().clone()
    }

    fn at(&self, second: u64, action: impl FnOnce() + Send + 'static) {
        let sleep = self.runtime.sleep(secs(second));
        self.runtime.spawn(async {
            sleep.await;
            action();
        });
    }

    fn drain_at(&self, second: u64, service: &Service) {
        let lifecycle = service.lifecycle().clone();
        self.at(second, move || lifecycle.drain());
    }

    fn work_until(&self, second: u64, service: &Service) {
        let guard = service.lifecycle().admit_owned().unwrap();
        self.at(second, move || drop(guard));
    }

    /// A service that notes when it is told to stop, and then takes a second.
    fn steady(&self, name: &'static str) -> impl FnMut(Instance) -> Work + Clone + Send + use<> {
        let rig = self.clone();
        move |instance| {
            let rig = rig.clone();
            Box::pin(async move {
                instance.ready(())?;
                instance.stopping().await;
                rig.note(format_args!("{name} stops"));
                rig.runtime.sleep(secs(1)).await;
                Ok(())
            })
        }
    }

    /// A hook that notes when it starts, and then takes `time`.
    fn hook(
        &self,
        name: &'static str,
        time: Duration,
    ) -> impl FnOnce(Flush) -> Work + Send + use<> {
        let rig = self.clone();
        move |_| {
            Box::pin(async move {
                rig.note(format_args!("{name} flushes"));
                rig.runtime.sleep(time).await;
                Ok(())
            })
        }
    }

    fn run(&self, service: Service) -> Report {
        self.runtime.block_on(service.run())
    }
}

struct Serves<F>(F);

impl<F: FnOnce(ServerContext) -> Work + Send + 'static> Server for Serves<F> {
    fn serve(
        self,
        context: ServerContext,
    ) -> impl Future<Output = Result<(), BoxError>> + Send + 'static {
        self.0(context)
    }
}

fn server<F>(serve: impl FnOnce(ServerContext) -> F + Send + 'static) -> impl Server
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    Serves(|context| -> Work { Box::pin(serve(context)) })
}

fn until_closed() -> impl Server {
    server(async |context| {
        context.lifecycle().closed().await;
        Ok(())
    })
}

fn times(report: &Report) -> [u64; 4] {
    let timings = report.timings;
    [
        timings.serving,
        timings.draining,
        timings.closing,
        timings.flushing,
    ]
    .map(|time| time.as_secs())
}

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
    assert_eq!(report.to_string(), "completed after a call");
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
         flush hook \"audit\" timed out; flush hook \"traces\" timed out; records not written: 7"
    );
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(
        (&json["outcome"], &json["abandoned"], &json["unwritten"]),
        (&"abandoned".into(), &5.into(), &7.into())
    );
}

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
        r#"failed after a call: flush hook "first" failed: disk\nfull"#
    );
    assert!(
        matches!(&report.hooks[1].outcome, HookOutcome::Failed { reason, .. } if reason.contains("boom"))
    );
    assert_eq!(rig.diary(), ["10s third flushes"]);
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

#[test]
fn public_types_can_cross_threads() {
    use tidegate_host::service::*;
    fn shared<T: Send + Sync + Unpin + 'static>() {}
    fn moved<T: Send + Unpin + 'static>() {}
    fn sent(_: impl Future + Send) {}
    shared::<(
        Health,
        NotReady,
        Flush,
        FlushStage,
        ServerContext,
        StopSignal,
    )>();
    shared::<(Report, ShutdownOutcome, Trigger, Timings, AbandonedReport)>();
    shared::<(HookReport, HookOutcome)>();
    moved::<(Service, Serving, Hook)>();
    sent(Rig::new().1.journal("journal"));
    sent(Rig::new().1.run());
    sent(Rig::new().1.run_and_exit());
}
