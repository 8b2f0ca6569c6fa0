//! Stopping in reverse order, within a limit.

use std::sync::Arc;
use std::time::Duration;

use tidegate_core::__private::{begin_stop_except, stop_except};
use tidegate_core::scope::{Backoff, StepErrorKind};
use tidegate_core::supervisor::{Restart, StopReport, SuperviseOptions};
use tidegate_core::time::Clock;

use crate::rig::{LONG, Rig, SECOND, crash, needs, stuck};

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

    begin_stop_except(&running, &["db"]);
    rig.pass(SECOND * 10);
    assert_eq!(rig.diary(), ["11s worker1 ends"]);
    assert_eq!(
        rig.runtime
            .block_on(stop_except(&running, &["db"], &rig.runtime, LONG)),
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
