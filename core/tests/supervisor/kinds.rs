//! Services that are optional, run once or are periodic, and a budget that follows a config.

use std::time::Duration;

use futures_lite::future::poll_once;
use tidegate_core::Live;
use tidegate_core::scope::Backoff;
use tidegate_core::supervisor::{
    Halt, Instance, Restart, Running, ServiceState, StartError, StopReport, SuperviseOptions,
    Supervised, Supervisor,
};
use tidegate_core::time::Timer;

use crate::rig::{LONG, Rig, SECOND, at_once, crash, needs};

fn halt(rig: &Rig, running: &Running) -> Option<Halt> {
    rig.runtime.block_on(poll_once(running.halted()))
}

/// A service with a period of 10 s, whose runs take `lengths` seconds in turn, and then none.
fn ticker(rig: &Rig, supervisor: &mut Supervisor, options: SuperviseOptions, lengths: &[u32]) {
    let lengths = std::sync::Arc::new(std::sync::Mutex::new(Vec::from(lengths).into_iter()));
    let note = rig.pen();
    supervisor.every("tick", SECOND * 10, options, async move |run| {
        note("runs");
        let length = lengths.lock().unwrap().next().unwrap_or(0);
        let slept = run.scope().sleep(SECOND * length).await;
        if length > 0 {
            note(if slept.is_ok() {
                "ends"
            } else {
                "is cancelled"
            });
        }
        Ok(slept?)
    });
}

#[test]
fn an_optional_service_retries_for_ever_and_holds_up_nothing() {
    let (rig, mut supervisor) = Rig::new();
    let pause = Backoff::new(SECOND, SECOND).unwrap();
    let options = SuperviseOptions::new().restart(Restart::never().backoff(pause));
    let cache = supervisor.supervise_with("cache", options.optional(), async |instance| {
        if instance.generation().get() <= 5_000 {
            return Err("no route".into());
        }
        instance.ready(())?;
        instance.stopping().await;
        Ok(())
    });
    supervisor.supervise("db", rig.steady("db"));
    let running = supervisor.start().unwrap();
    rig.runtime.block_on(running.until_ready()).unwrap();
    let status = &running.services()[0];
    assert_eq!(
        (status.is_failing, status.last_error.as_deref()),
        (true, Some("no route"))
    );

    rig.pass(LONG * 2);
    assert!(cache.is_ready() && halt(&rig, &running).is_none());
    let status = &running.services()[0];
    assert_eq!((status.failures, status.is_failing), (5_000, false));
}

#[test]
fn the_end_of_an_optional_service_is_no_halt() {
    let (rig, mut supervisor) = Rig::new();
    let optional = SuperviseOptions::new().optional();
    supervisor.supervise_with("banner", optional, async |instance| Ok(instance.ready(())?));
    supervisor.supervise("db", rig.steady("db"));
    let running = supervisor.start().unwrap();
    rig.pass(LONG);
    assert_eq!(halt(&rig, &running), None);
    assert_eq!(running.services()[0].state, ServiceState::Stopped);
}

#[test]
fn a_required_service_cannot_need_an_optional_one() {
    let (rig, mut supervisor) = Rig::new();
    let optional = SuperviseOptions::new().optional();
    supervisor.supervise_with("cache", optional, rig.steady("cache"));
    supervisor.supervise_with("api", needs("cache"), rig.steady("api"));
    let error = supervisor.start().unwrap_err();
    assert!(matches!(error, StartError::NeedsOptional { .. }), "{error}");
}

#[test]
fn one_success_releases_the_dependants_and_is_never_repeated() {
    let (rig, mut supervisor) = Rig::new();
    let (db, note) = (supervisor.supervise("db", rig.steady("db")), rig.pen());
    let migrated = supervisor.once("migrate", at_once(3).needs(&db), async move |instance| {
        note("migrates");
        instance.scope().sleep(SECOND * 5).await?;
        match instance.generation().get() {
            1 => Err("locked".into()),
            _ => Ok("schema 7"),
        }
    });
    supervisor.supervise_with("api", needs("migrate"), rig.steady("api"));
    let running = supervisor.start().unwrap();
    rig.pass(SECOND * 100);
    let diary = [
        "0s db1 starts",
        "1s migrates",
        "6s migrates",
        "11s api1 starts",
    ];
    assert_eq!(rig.diary(), diary);

    crash(&db);
    rig.pass(LONG);
    assert_eq!(rig.diary(), ["101s db1 ends", "101s db2 starts"]);
    let ready = rig.runtime.block_on(migrated.until_ready()).unwrap();
    assert_eq!((*ready, halt(&rig, &running)), ("schema 7", None));
    let stopped = rig.runtime.block_on(running.stop(LONG));
    assert_eq!(stopped, StopReport::default());
}

#[test]
fn a_run_that_never_succeeds_spends_its_budget() {
    let (rig, mut supervisor) = Rig::new();
    let _: Supervised = supervisor.once("migrate", at_once(2), async |_| Err("locked".into()));
    let running = supervisor.start().unwrap();
    let halt = rig.runtime.block_on(running.halted());
    assert!(matches!(halt, Halt::GaveUp { limit: 2, .. }), "{halt}");
}

#[test]
fn periodic_runs_never_overlap_and_missed_ticks_are_not_made_up() {
    let (rig, mut supervisor) = Rig::new();
    ticker(&rig, &mut supervisor, SuperviseOptions::new(), &[3, 35]);
    let _running = supervisor.start().unwrap();
    rig.pass(SECOND * 65);
    let diary = [
        "0s runs", "3s ends", "10s runs", "45s ends", "50s runs", "60s runs",
    ];
    assert_eq!(rig.diary(), diary);
}

#[test]
fn a_stop_waits_for_the_run_in_progress_and_starts_no_other() {
    let (rig, mut supervisor) = Rig::new();
    ticker(&rig, &mut supervisor, SuperviseOptions::new(), &[25]);
    let running = supervisor.start().unwrap();
    rig.pass(SECOND);
    let stopped = rig.runtime.block_on(running.stop(LONG));
    assert_eq!(stopped, StopReport::default());
    rig.pass(LONG);
    assert_eq!(rig.diary(), ["0s runs", "25s ends"]);
}

#[test]
fn the_loss_of_a_need_cancels_the_run() {
    let (rig, mut supervisor) = Rig::new();
    let db = supervisor.supervise("db", rig.steady("db"));
    ticker(&rig, &mut supervisor, needs("db"), &[25]);
    let _running = supervisor.start().unwrap();
    rig.pass(SECOND * 5);
    crash(&db);
    rig.pass(SECOND * 5);
    let mut diary = rig.diary();
    diary.retain(|line| !line.contains("db"));
    assert_eq!(diary, ["1s runs", "5s is cancelled", "7s runs"]);
}

#[test]
fn a_run_that_fails_is_noted_and_the_next_comes_as_usual() {
    let (rig, mut supervisor) = Rig::new();
    let fail = async |_: Instance| Err("disk".into());
    supervisor.every("sweep", SECOND, at_once(0), fail);
    let running = supervisor.start().unwrap();
    rig.runtime.block_on(rig.runtime.sleep(SECOND * 199 / 2));
    let status = &running.services()[0];
    assert_eq!((status.failures, status.is_failing), (100, true));
    assert_eq!(halt(&rig, &running), None);
}

#[test]
fn a_period_of_zero_is_refused() {
    let (_rig, mut supervisor) = Rig::new();
    supervisor.every("spin", Duration::ZERO, at_once(0), async |_| Ok(()));
    let error = supervisor.start().unwrap_err().to_string();
    assert!(
        error.contains("spin") && error.contains("period"),
        "{error}"
    );
}

#[test]
fn a_restart_budget_follows_its_config() {
    let ((rig, mut supervisor), config) = (Rig::new(), Live::new(0));
    let restart = config.map(|&most| Restart::new(most, LONG).unwrap());
    let options = SuperviseOptions::new().restart(restart);
    let db = supervisor.supervise_with("db", options, rig.steady("db"));
    let running = supervisor.start().unwrap();
    config.set(1);
    for has_halted in [false, true] {
        rig.pass(SECOND * 10);
        crash(&db);
        rig.pass(SECOND * 10);
        assert_eq!(halt(&rig, &running).is_some(), has_halted);
    }
}
