//! What restarts a service, and what ends it for good.

use std::time::Duration;

use futures_lite::future::poll_once;
use tidegate_core::Generation;
use tidegate_core::readiness::{SignalError, Status};
use tidegate_core::scope::{Backoff, Cause, StepErrorKind};
use tidegate_core::supervisor::{
    EventKind, Halt, Instance, Restart, StopReport, SuperviseOptions, Supervised, Supervisor,
};
use tidegate_core::time::{Clock, Instant};

use crate::rig::{LONG, Rig, SECOND, at_once, crash, stuck};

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
        old.ready(Generation::FIRST, 0).unwrap_err().reason(),
        SignalError::AlreadyFailed
    );
    assert!(matches!(
        db.current()
            .fail(Generation::FIRST, "late")
            .unwrap_err()
            .reason(),
        SignalError::StaleGeneration { .. }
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
fn a_service_that_is_never_ready_is_given_up_however_slowly_it_fails() {
    let (rig, mut supervisor) = Rig::new();
    let service: Supervised = supervisor.supervise("hangs", async |instance| {
        instance.stopping().await;
        Ok(())
    });
    let running = supervisor.start().unwrap();
    rig.pass(LONG);
    let halt = rig.runtime.block_on(poll_once(running.halted()));
    assert!(
        matches!(halt, Some(Halt::GaveUp { limit: 10, .. })),
        "{halt:?}"
    );
    assert_eq!(service.current().generation().get(), 11);
}

#[test]
fn a_ready_spell_ends_a_run_of_failures() {
    let (rig, mut supervisor) = Rig::new();
    let service = supervisor.supervise("flaps", async |instance| {
        if instance.generation().get() % 10 == 0 {
            instance.ready(())?;
        }
        instance.scope().sleep(20 * SECOND).await?;
        Err("down".into())
    });
    let running = supervisor.start().unwrap();
    rig.pass(LONG);
    assert!(rig.runtime.block_on(poll_once(running.halted())).is_none());
    assert!(service.current().generation().get() > 100);
}

#[test]
fn restarts_for_a_lost_need_back_off_once_they_repeat() {
    let (rig, mut supervisor) = Rig::new();
    let mut events = supervisor.events();
    let _: Supervised = supervisor.supervise("cursed", async |instance| {
        let need = tidegate_core::readiness::Readiness::new("need", Generation::FIRST)?;
        need.ready(Generation::FIRST, ())?;
        need.wait(instance.scope(), LONG).await?;
        // The limit is only for a supervisor that would spin.
        if instance.generation().get() < 200 {
            need.fail(Generation::FIRST, "at once")?;
        }
        instance.stopping().await;
        Ok(())
    });
    let _running = supervisor.start().unwrap();
    rig.pass(60 * SECOND);
    let pause = |kind| match kind {
        EventKind::Restarting { after, .. } => Some(after),
        _ => None,
    };
    let pauses: Vec<_> = rig
        .kinds(&mut events)
        .into_iter()
        .filter_map(pause)
        .collect();
    assert!((10..20).contains(&pauses.len()), "{pauses:?}");
    assert!(
        pauses[0].is_zero() && !pauses[1].is_zero() && pauses[9] >= 5 * SECOND,
        "{pauses:?}"
    );
}
