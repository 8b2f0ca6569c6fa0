//! The supervisor, on the manual clock.

#![cfg(not(loom))]

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::future::{Boxed, poll_once};
use tidegate_core::readiness::{SignalError, Status};
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_core::scope::{Backoff, Cause, Scope, StepErrorKind};
use tidegate_core::supervisor::{
    EventKind, Events, Halt, Instance, Restart, StartError, StopReport, SuperviseOptions,
    Supervised, Supervisor,
};
use tidegate_core::time::{Clock, Instant, Timer};
use tidegate_core::{BoxError, Generation};

const SECOND: Duration = Duration::from_secs(1);
const LONG: Duration = Duration::from_secs(3600);

/// A supervisor whose services write down what they do, and when.
struct Rig {
    runtime: ManualRuntime,
    diary: Arc<Mutex<Vec<String>>>,
}

type Run = Boxed<Result<(), BoxError>>;

impl Rig {
    fn new() -> (Self, Supervisor) {
        let runtime = ManualRuntime::new();
        (
            Self {
                runtime: runtime.clone(),
                diary: Arc::default(),
            },
            Supervisor::new(runtime),
        )
    }

    /// A service that takes a second to start and a second to stop, and offers its generation.
    fn steady(
        &self,
        name: &'static str,
    ) -> impl FnMut(Instance<u64>) -> Run + Clone + Send + use<> {
        let (runtime, diary) = (self.runtime.clone(), self.diary.clone());
        move |instance| {
            let (runtime, diary) = (runtime.clone(), diary.clone());
            Box::pin(async move {
                let note = |what| {
                    let second = (runtime.now() - Instant::ZERO).as_secs();
                    diary
                        .lock()
                        .unwrap()
                        .push(format!("{second}s {name}{} {what}", instance.generation()));
                };
                note("starts");
                runtime.sleep(SECOND).await;
                instance.ready(instance.generation().get())?;
                instance.stopping().await;
                runtime.sleep(SECOND).await;
                note("ends");
                Ok(())
            })
        }
    }

    fn diary(&self) -> Vec<String> {
        std::mem::take(&mut self.diary.lock().unwrap())
    }

    fn pass(&self, time: Duration) {
        self.runtime.block_on(self.runtime.sleep(time));
        self.runtime.run_until_stalled();
    }

    fn scope(&self) -> Scope {
        Scope::root(self.runtime.clone())
    }

    fn kinds(&self, events: &mut Events) -> Vec<EventKind> {
        let next = || self.runtime.block_on(poll_once(events.next())).flatten();
        std::iter::from_fn(next)
            .map(|event| event.kind().clone())
            .collect()
    }
}

fn needs(service: &str) -> SuperviseOptions {
    SuperviseOptions::new().needs_named(service)
}

fn at_once(max_restarts: u32) -> SuperviseOptions {
    let no_pause = Backoff::new(Duration::ZERO, Duration::ZERO).unwrap();
    SuperviseOptions::new().restart(Restart::new(max_restarts, LONG).unwrap().backoff(no_pause))
}

fn crash<T>(service: &Supervised<T>) {
    let instance = service.current();
    instance.fail(instance.generation(), "crash").unwrap();
}

async fn stuck(instance: Instance<u64>) -> Result<(), BoxError> {
    instance.ready(0)?;
    pending().await
}

#[test]
fn services_start_after_their_needs_and_stop_before_them() {
    let (rig, mut supervisor) = Rig::new();
    supervisor.supervise_with("api", needs("db").needs_named("cache"), rig.steady("api"));
    supervisor.supervise("db", rig.steady("db"));
    supervisor.supervise("cache", rig.steady("cache"));
    let running = supervisor.start().unwrap();
    rig.runtime.block_on(running.until_ready()).unwrap();
    assert_eq!(
        rig.diary(),
        ["0s db1 starts", "0s cache1 starts", "1s api1 starts"]
    );

    assert_eq!(rig.runtime.block_on(running.stop(LONG)), Default::default());
    let mut diary = rig.diary();
    diary.sort();
    assert_eq!(diary, ["3s api1 ends", "4s cache1 ends", "4s db1 ends"]);
}

#[test]
fn a_service_receives_the_values_of_its_needs() {
    let (rig, mut supervisor) = Rig::new();
    let db = supervisor.supervise("db", rig.steady("db"));
    let other = supervisor.supervise("other", rig.steady("other"));
    let api =
        supervisor.supervise_with("api", SuperviseOptions::new().needs(&db), move |instance| {
            let seen = (
                *instance.need(&db).unwrap(),
                instance.need(&other).unwrap_err().to_string(),
                instance.need_named::<bool>("db").unwrap_err().to_string(),
            );
            async move {
                instance.ready(seen)?;
                pending().await
            }
        });
    let _running = supervisor.start().unwrap();
    let seen = rig.runtime.block_on(api.wait(&rig.scope(), LONG)).unwrap();
    assert_eq!(seen.0, 1);
    assert_eq!(seen.1, r#"api: "other" was not declared as a need"#);
    assert_eq!(seen.2, r#"api: the value of "db" is not a bool"#);
}

#[test]
fn a_bad_graph_is_refused_before_anything_starts() {
    let refusal = |declared: &[(&str, SuperviseOptions)]| {
        let (rig, mut supervisor) = Rig::new();
        let fine = supervisor.supervise("fine", rig.steady("fine"));
        for (name, options) in declared {
            supervisor.supervise_with(name, options.clone(), rig.steady("bad"));
        }
        let error = supervisor.start().unwrap_err();
        rig.pass(LONG);
        assert!(rig.diary().is_empty());
        assert!(matches!(
            rig.runtime.block_on(fine.until_ready()),
            Err(Halt::Ended(_))
        ));
        error
    };
    let plain = SuperviseOptions::new;
    assert!(
        matches!(refusal(&[("fine", plain())]), StartError::Duplicate { name, .. } if name == "fine")
    );
    assert!(
        matches!(refusal(&[("a", needs("b"))]), StartError::Unknown { service, need, .. } if service == "a" && need == "b")
    );
    assert!(
        matches!(refusal(&[("a", needs("a"))]), StartError::Cycle { services, .. } if services == ["a", "a"])
    );
    let cycle = refusal(&[
        ("a", needs("b")),
        ("b", needs("c").needs_named("fine")),
        ("c", needs("a")),
    ]);
    assert_eq!(
        cycle.to_string(),
        r#"services need each other in a cycle: ["b", "c", "a", "b"]"#
    );
    assert!(matches!(
        refusal(&[("", plain())]),
        StartError::Setting { .. }
    ));
    let zero = refusal(&[("a", plain().start_deadline(Duration::ZERO))]);
    assert_eq!(
        zero.to_string(),
        r#"service "a": start_deadline is 0, but must be more than zero"#
    );
}

#[test]
fn every_kind_of_failure_restarts_at_the_next_generation() {
    let (rig, mut supervisor) = Rig::new();
    let mut events = supervisor.events();
    let service =
        supervisor.supervise_with("flaky", at_once(10).start_deadline(SECOND), |instance| {
            assert_ne!(instance.generation().get(), 1, "before its future");
            async move {
                match instance.generation().get() {
                    2 => panic!("inside"),
                    3 => return Err("no route".into()),
                    4 => drop(instance.stopping().await),
                    5 => {}
                    6 => instance.fail("gave in")?,
                    _ => return stuck(instance).await,
                }
                Ok(())
            }
        });
    let _running = supervisor.start().unwrap();
    let ready = rig
        .runtime
        .block_on(service.wait(&rig.scope(), LONG))
        .unwrap();
    assert_eq!(ready.generation().get(), 7);

    let reason = |kind| {
        if let EventKind::Failed { reason, .. } = kind {
            Some(reason)
        } else {
            None
        }
    };
    let reasons: Vec<_> = rig
        .kinds(&mut events)
        .into_iter()
        .filter_map(reason)
        .collect();
    let expected = [
        "before its future",
        "inside",
        "no route",
        "not ready within 1s",
        "before it was ready",
        "gave in",
    ];
    assert_eq!(reasons.len(), expected.len(), "{reasons:?}");
    assert!(
        reasons
            .iter()
            .zip(expected)
            .all(|(reason, expected)| reason.contains(expected)),
        "{reasons:?}"
    );
}

#[test]
fn restarts_back_off_and_the_window_forgives() {
    let (rig, mut supervisor) = Rig::new();
    let mut events = supervisor.events();
    let restart = Restart::new(4, LONG)
        .unwrap()
        .backoff(Backoff::new(SECOND * 2, SECOND * 8).unwrap());
    let db = supervisor.supervise_with(
        "db",
        SuperviseOptions::new()
            .restart(restart)
            .stop_timeout(Duration::ZERO),
        stuck,
    );
    let _running = supervisor.start().unwrap();
    rig.pass(SECOND);
    let mut pause_after_a_crash =
        || {
            let crashed = rig.runtime.now();
            crash(&db);
            rig.runtime.block_on(db.until_ready()).unwrap();
            let pause = rig.runtime.now() - crashed;
            assert!(rig.kinds(&mut events).iter().any(
                |kind| matches!(kind, EventKind::Restarting { after, .. } if *after == pause)
            ));
            pause
        };
    for most in [2, 4, 8, 8] {
        assert!((SECOND * most / 2..=SECOND * most).contains(&pause_after_a_crash()));
    }
    rig.pass(LONG);
    assert!(pause_after_a_crash() <= SECOND * 2);
}

#[test]
fn the_old_instance_is_refused_and_its_dependants_start_again_against_the_new() {
    let (rig, mut supervisor) = Rig::new();
    let db = supervisor.supervise_with("db", at_once(1), rig.steady("db"));
    // Losing a need is not its own failure, so it needs no budget.
    let api = supervisor.supervise_with("api", at_once(0).needs(&db), rig.steady("api"));
    let _running = supervisor.start().unwrap();
    let request = rig.scope();
    rig.runtime.block_on(api.wait(&request, LONG)).unwrap();
    rig.diary();

    let old = db.current();
    crash(&db);
    rig.runtime.run_until_stalled();
    assert_eq!(
        *rig.runtime.block_on(api.wait(&rig.scope(), LONG)).unwrap(),
        2
    );
    let mut diary = rig.diary();
    diary.sort();
    assert_eq!(
        diary,
        [
            "3s api1 ends",
            "3s db1 ends",
            "3s db2 starts",
            "4s api2 starts"
        ]
    );
    assert!(matches!(request.cause(), Some(Cause::Dependency(lost)) if lost.service() == "api"));

    assert_eq!(
        old.ready(Generation::FIRST, 0),
        Err(SignalError::AlreadyFailed)
    );
    assert!(matches!(
        db.current().fail(Generation::FIRST, "late"),
        Err(SignalError::StaleGeneration { .. })
    ));
    assert!(db.is_ready());
}

#[test]
fn a_wait_keeps_its_limit_across_restarts() {
    let (rig, mut supervisor) = Rig::new();
    let db: Supervised = supervisor.supervise_with(
        "db",
        at_once(1000).start_deadline(SECOND),
        |instance| async move { Err(instance.stopping().await.into()) },
    );
    let _running = supervisor.start().unwrap();
    let error = rig
        .runtime
        .block_on(db.wait(&rig.scope(), SECOND * 10))
        .unwrap_err();
    assert_eq!(
        (error.kind(), rig.runtime.now()),
        (StepErrorKind::TimedOut, Instant::ZERO + SECOND * 10)
    );
}

#[test]
fn a_spent_budget_is_an_error_naming_the_service_for_all_that_need_it() {
    let (rig, mut supervisor) = Rig::new();
    let db: Supervised =
        supervisor.supervise_with("db", at_once(2), |_| async { Err("no route".into()) });
    let api =
        supervisor.supervise_with("api", SuperviseOptions::new().needs(&db), rig.steady("api"));
    supervisor.supervise("cache", rig.steady("cache"));
    let running = supervisor.start().unwrap();

    let halt = rig.runtime.block_on(running.halted());
    assert_eq!(
        halt.to_string(),
        r#"gave up restarting: "db" (generation 3) failed: "no route" (limit 2 restarts)"#
    );
    let error = rig
        .runtime
        .block_on(api.wait(&rig.scope(), LONG))
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.downcast_ref()),
        (StepErrorKind::Failed, Some(&halt))
    );
    assert_eq!(rig.runtime.block_on(running.until_ready()), Err(halt));

    rig.pass(SECOND);
    assert_eq!(
        rig.runtime.block_on(running.stop(LONG)),
        StopReport::default()
    );
    assert_eq!(rig.diary(), ["0s cache1 starts", "2s cache1 ends"]);
}

#[test]
fn a_service_that_returns_by_itself_ends_for_good() {
    let (rig, mut supervisor) = Rig::new();
    let batch = supervisor.supervise("batch", |instance| async move { Ok(instance.ready(())?) });
    let running = supervisor.start().unwrap();
    assert!(
        matches!(rig.runtime.block_on(running.halted()), Halt::Ended(lost) if lost.service() == "batch")
    );
    rig.pass(LONG);
    assert_eq!(
        (batch.current().generation(), batch.current().status()),
        (Generation::FIRST, Status::ShutDown)
    );
}

#[test]
fn one_that_will_not_stop_is_named_and_the_rest_get_their_turn() {
    let (rig, mut supervisor) = Rig::new();
    let held = Arc::new(());
    let db = supervisor.supervise("db", rig.steady("db"));
    let inside = held.clone();
    let api =
        supervisor.supervise_with("api", SuperviseOptions::new().needs(&db), move |instance| {
            let held = inside.clone();
            async move { (stuck(instance).await, held).0 }
        });
    let running = supervisor.start().unwrap();
    rig.runtime.block_on(api.until_ready()).unwrap();

    let stopped = rig.runtime.block_on(running.stop(SECOND * 10));
    assert_eq!(stopped.abandoned, ["api"]);
    assert_eq!(rig.diary(), ["0s db1 starts", "7s db1 ends"]);
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn a_failure_on_the_way_out_is_reported_but_a_cancellation_is_not() {
    let (rig, mut supervisor) = Rig::new();
    supervisor.supervise("careless", |instance| async move {
        instance.ready(())?;
        instance.stopping().await;
        Err("could not close".into())
    });
    supervisor.supervise("tidy", |instance| async move {
        instance.ready(())?;
        Ok(instance.scope().sleep(LONG).await?)
    });
    let running = supervisor.start().unwrap();
    rig.pass(SECOND);
    let failed = rig.runtime.block_on(running.stop(LONG)).failed;
    assert_eq!(
        Vec::from_iter(failed.iter().map(|lost| (lost.service(), lost.failure()))),
        [("careless", Some("could not close"))]
    );
}

#[test]
fn a_stop_during_a_backoff_or_a_wait_starts_nothing() {
    let (rig, mut supervisor) = Rig::new();
    let slow = SuperviseOptions::new()
        .restart(Restart::default().backoff(Backoff::new(LONG, LONG).unwrap()));
    let db = supervisor.supervise_with("db", slow, rig.steady("db"));
    supervisor.supervise_with("api", SuperviseOptions::new().needs(&db), rig.steady("api"));
    let running = supervisor.start().unwrap();
    rig.pass(SECOND / 2);
    crash(&db);
    rig.pass(SECOND * 10);

    let stopping = rig.runtime.now();
    assert_eq!(rig.runtime.block_on(running.stop(LONG)), Default::default());
    assert_eq!(rig.runtime.now(), stopping);
    rig.pass(LONG * 2);
    assert_eq!(rig.diary(), ["0s db1 starts"]);
    assert_eq!(
        rig.runtime
            .block_on(db.wait(&rig.scope(), LONG))
            .unwrap_err()
            .kind(),
        StepErrorKind::Cancelled
    );
}

#[test]
fn a_stop_before_the_first_poll_starts_nothing() {
    let (rig, mut supervisor) = Rig::new();
    supervisor.supervise("db", rig.steady("db"));
    drop(supervisor.start().unwrap());
    rig.pass(LONG);
    assert!(rig.diary().is_empty());
}

#[test]
fn kept_services_and_their_needs_outlive_the_others() {
    let (rig, mut supervisor) = Rig::new();
    supervisor.supervise("disk", rig.steady("disk"));
    supervisor.supervise_with("db", needs("disk"), rig.steady("db"));
    supervisor.supervise("cache", rig.steady("cache"));
    supervisor.supervise_with("worker", needs("cache"), rig.steady("worker"));
    let running = supervisor.start().unwrap();
    rig.pass(SECOND * 10);
    rig.diary();

    running.begin_stop_except(&["db"]);
    rig.pass(SECOND * 10);
    assert_eq!(rig.diary(), ["11s worker1 ends"]);
    assert_eq!(
        rig.runtime
            .block_on(running.stop_except(&["db"], &rig.runtime, LONG)),
        StopReport::default()
    );
    assert_eq!(rig.diary(), ["21s cache1 ends"]);
    assert_eq!(
        rig.runtime.block_on(running.stop(Duration::MAX)),
        StopReport::default()
    );
    assert_eq!(rig.diary(), ["22s db1 ends", "23s disk1 ends"]);
}

#[test]
fn events_tell_the_story_in_order_and_then_end() {
    let (rig, mut supervisor) = Rig::new();
    let mut events = supervisor.events();
    let db = supervisor.supervise_with("db", at_once(1), rig.steady("db"));
    let running = supervisor.start().unwrap();
    let story = rig.runtime.spawn(async move {
        let mut story = Vec::new();
        while let Some(event) = events.next().await {
            story.push(
                event
                    .to_string()
                    .replace(r#"service "db" (generation "#, "("),
            );
        }
        story
    });
    rig.pass(SECOND * 2);
    crash(&db);
    rig.pass(SECOND * 10);
    assert_eq!(
        rig.runtime.block_on(running.stop(LONG)),
        StopReport::default()
    );
    let expected = [
        "(1) is starting",
        "(1) is ready",
        r#"(1) failed: "crash""#,
        "(1) restarts in 0ns",
        "(2) is starting",
        "(2) is ready",
        "(2) is stopping",
        "(2) has stopped",
    ];
    assert_eq!(rig.runtime.block_on(story).unwrap(), expected);
}

#[test]
fn a_slow_reader_of_events_skips_ahead_and_is_told() {
    let (rig, mut supervisor) = Rig::new();
    let mut events = supervisor.events();
    let _: Supervised =
        supervisor.supervise_with("db", at_once(999), |_| async { Err("down".into()) });
    let running = supervisor.start().unwrap();
    rig.runtime.block_on(running.halted());
    rig.runtime.run_until_stalled();
    assert_eq!(rig.kinds(&mut events).len(), 1024);
    assert_eq!(events.missed(), 3 * 1000 + 1 - 1024);
}

#[test]
fn a_full_cap_of_dependants_does_not_keep_a_service_from_starting() {
    let (rig, mut supervisor) = Rig::new();
    let db = supervisor.supervise("db", rig.steady("db"));
    let api = supervisor.supervise_with("api", at_once(1).needs(&db), rig.steady("api"));
    let _running = supervisor.start().unwrap();
    rig.runtime.block_on(api.until_ready()).unwrap();
    let root = rig.scope();
    let join = || {
        let request = root.child("request").unwrap();
        rig.runtime
            .block_on(db.wait(&request, LONG))
            .map(|_| request)
            .ok()
    };
    let mut flood: Vec<_> = std::iter::from_fn(join).collect();
    assert_eq!(flood.len(), 65_535);
    crash(&api);
    rig.runtime.run_until_stalled();
    flood.push(join().unwrap());
    assert_eq!(*rig.runtime.block_on(api.wait(&root, LONG)).unwrap(), 2);
}

#[test]
fn losing_what_it_waited_for_under_its_own_scope_restarts_it() {
    let (rig, mut supervisor) = Rig::new();
    let db = supervisor.supervise("db", rig.steady("db"));
    let undeclared = db.clone();
    let cache = supervisor.supervise_with("cache", at_once(0), async move |instance| {
        instance.ready(*undeclared.wait(instance.scope(), LONG).await?)?;
        instance.stopping().await;
        Ok(())
    });
    let _running = supervisor.start().unwrap();
    rig.pass(SECOND * 2);
    crash(&db);
    rig.pass(SECOND * 10);
    assert_eq!(cache.current().value(), Some(&2));
}

#[test]
fn a_closed_gate_ends_a_service_without_spending_its_budget() {
    let (rig, mut supervisor) = Rig::new();
    let lifecycle = tidegate_core::lifecycle::Lifecycle::new();
    lifecycle.close();
    let _: Supervised = supervisor.supervise_with("worker", at_once(0), async move |_| {
        Ok(lifecycle.admit().map(drop)?)
    });
    let running = supervisor.start().unwrap();
    assert!(matches!(
        rig.runtime.block_on(running.halted()),
        Halt::Ended(_)
    ));
}

/// An instance that returns because its need was lost races its keeper's look at why.
#[test]
fn on_real_threads_a_chain_survives_every_crash_of_its_root() {
    let mut supervisor = Supervisor::new(tidegate_core::runtime::Threads);
    let run = async |instance: Instance| {
        instance.ready(())?;
        instance.stopping().await;
        Ok(())
    };
    let root = supervisor.supervise_with("0", at_once(1000), run);
    for link in 1..8 {
        supervisor.supervise_with(
            &link.to_string(),
            at_once(0).needs_named(&(link - 1).to_string()),
            run,
        );
    }
    let running = supervisor.start().unwrap();
    for _ in 0..300 {
        tidegate_core::runtime::block_on(running.until_ready()).unwrap();
        crash(&root);
    }
}

#[test]
fn a_restarted_dependant_receives_the_new_value() {
    let (rig, mut supervisor) = Rig::new();
    let db = supervisor.supervise("db", rig.steady("db"));
    let need = db.clone();
    let api = supervisor.supervise_with(
        "api",
        SuperviseOptions::new().needs(&db),
        async move |instance| {
            instance.ready(*instance.need(&need)? * 10)?;
            instance.stopping().await;
            Ok(())
        },
    );
    let _running = supervisor.start().unwrap();
    for value in [10, 20] {
        rig.pass(SECOND * 10);
        assert_eq!(api.current().value(), Some(&value));
        crash(&db);
    }
}

#[test]
fn a_window_of_zero_is_refused_and_limits_of_never_work() {
    const NEVER: Duration = Duration::MAX;
    assert_eq!(
        Restart::new(1, Duration::ZERO).unwrap_err().to_string(),
        "window is 0, but must be more than zero"
    );

    let (rig, mut supervisor) = Rig::new();
    let once = Restart::new(1, NEVER).unwrap();
    let patient = SuperviseOptions::new()
        .start_deadline(NEVER)
        .stop_timeout(NEVER);
    let db = supervisor.supervise_with("db", patient.clone().restart(once), rig.steady("db"));
    let paused = once.backoff(Backoff::new(NEVER, NEVER).unwrap());
    let cache = supervisor.supervise_with("cache", patient.restart(paused), rig.steady("cache"));
    let running = supervisor.start().unwrap();
    rig.pass(LONG);
    crash(&db);
    crash(&cache);
    rig.pass(LONG * 1000);
    assert_eq!((db.is_ready(), cache.is_ready()), (true, false));

    crash(&db);
    rig.pass(LONG);
    let halt = rig.runtime.block_on(poll_once(running.halted()));
    assert!(
        matches!(halt, Some(Halt::GaveUp { limit: 1, .. })),
        "{halt:?}"
    );
}

#[test]
fn a_stop_timeout_of_zero_restarts_without_waiting_for_the_old_instance() {
    let (rig, mut supervisor) = Rig::new();
    let db = supervisor.supervise_with("db", at_once(1).stop_timeout(Duration::ZERO), stuck);
    let _running = supervisor.start().unwrap();
    rig.runtime.run_until_stalled();
    crash(&db);
    rig.runtime.run_until_stalled();
    assert_eq!((db.is_ready(), db.current().generation().get()), (true, 2));
}

#[test]
fn dropping_it_tells_every_service_to_stop_at_once() {
    let (rig, mut supervisor) = Rig::new();
    supervisor.supervise("db", rig.steady("db"));
    supervisor.supervise_with("api", needs("db"), rig.steady("api"));
    let running = supervisor.start().unwrap();
    rig.pass(SECOND * 10);
    rig.diary();

    drop(running);
    rig.pass(LONG);
    let mut diary = rig.diary();
    diary.sort();
    assert_eq!(diary, ["11s api1 ends", "11s db1 ends"]);
}

#[test]
fn a_name_and_a_reason_stay_text_in_every_event() {
    let (rig, mut supervisor) = Rig::new();
    let db = supervisor.supervise_with("d\nb", at_once(1), rig.steady("db"));
    supervisor.supervise_with("api", SuperviseOptions::new().needs(&db), rig.steady("api"));
    let mut events = supervisor.events();
    let running = supervisor.start().unwrap();
    for _ in 0..2 {
        rig.pass(SECOND * 10);
        let instance = db.current();
        instance.fail(instance.generation(), "a\nb").unwrap();
    }
    let mut said = rig.runtime.block_on(running.halted()).to_string();
    while let Some(event) = rig.runtime.block_on(events.next()) {
        said += &event.to_string();
    }
    let escaped = said.contains(r#""d\nb" (generation 1) failed: "a\nb""#);
    assert!(escaped && !said.contains('\n'), "{said}");
}
