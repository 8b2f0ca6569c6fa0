//! Children that come and go by key.

use futures_lite::future::poll_once;
use tidegate_core::supervisor::{
    Children, Halt, Instance, StopReport, SuperviseOptions, Supervisor,
};

use crate::rig::{LONG, Rig, SECOND, at_once, crash, needs, stuck};

type Workers = Children<&'static str, u64>;

/// Each is steady, but for those that are named for what they do.
fn workers(rig: &Rig, supervisor: &mut Supervisor, options: SuperviseOptions) -> Workers {
    let steady = ["a", "b"].map(|key| rig.steady(key));
    let run = async move |key, instance: Instance<u64>| {
        let [mut a, mut b] = steady;
        match key {
            "a" => a(instance).await,
            "b" => b(instance).await,
            "fails" => Err("no such tenant".into()),
            "panics" => panic!("no such tenant"),
            "returns" => Ok(instance.ready(0)?),
            _ => stuck(instance).await,
        }
    };
    supervisor.children("worker", options, run)
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

#[test]
fn they_start_after_their_needs_and_stop_together_before_them() {
    let (rig, mut supervisor) = Rig::new();
    supervisor.supervise("db", rig.steady("db"));
    let workers = workers(&rig, &mut supervisor, needs("db"));
    workers.add("a").unwrap();
    let running = supervisor.start().unwrap();
    rig.pass(SECOND * 3);
    for _ in 0..2 {
        workers.add("b").unwrap();
    }
    rig.pass(SECOND * 2);
    assert_eq!(running.services()[1].children, Some(2));
    let stopped = rig.runtime.block_on(running.stop(LONG));
    assert_eq!(stopped, StopReport::default());
    let starts = ["0s db1 starts", "1s a1 starts", "3s b1 starts"];
    let ends = ["6s a1 ends", "6s b1 ends", "7s db1 ends"];
    assert_eq!(sorted(rig.diary()), [starts, ends].concat());
    assert!(matches!(workers.add("late"), Err(Halt::Ended(_))));
}

#[test]
fn one_that_gives_up_or_returns_stops_no_sibling() {
    let (rig, mut supervisor) = Rig::new();
    let workers = workers(&rig, &mut supervisor, at_once(2));
    let running = supervisor.start().unwrap();
    let [a, fails, panics, _] =
        ["a", "fails", "panics", "returns"].map(|key| workers.add(key).unwrap());
    rig.pass(SECOND * 10);
    for child in [fails, panics] {
        let halt = rig.runtime.block_on(child.until_ready()).unwrap_err();
        let is_spent = matches!(halt, Halt::GaveUp { limit: 2, .. });
        assert!(
            is_spent && halt.to_string().contains("no such tenant"),
            "{halt}"
        );
    }
    assert_eq!(sorted(workers.keys()), ["a", "fails", "panics"]);
    let troubled = &running.services()[0].troubled_children;
    let troubled = Vec::from_iter(troubled.iter().map(|it| (&*it.name, it.failures)));
    assert_eq!(troubled, [("worker/fails", 3), ("worker/panics", 3)]);

    // The others' failures have spent nothing of its budget.
    crash(&a);
    rig.pass(SECOND * 10);
    assert_eq!(
        rig.diary(),
        ["0s a1 starts", "11s a1 ends", "11s a2 starts"]
    );
    assert_eq!(rig.runtime.block_on(poll_once(running.halted())), None);
}

#[test]
fn one_that_gave_up_starts_afresh_when_it_is_added_again() {
    let (rig, mut supervisor) = Rig::new();
    let workers = workers(&rig, &mut supervisor, at_once(0));
    let _running = supervisor.start().unwrap();
    let first = workers.add("a").unwrap();
    rig.pass(SECOND * 5);
    crash(&first);
    rig.pass(SECOND * 5);
    assert_eq!(rig.diary(), ["0s a1 starts", "6s a1 ends"]);
    let second = workers.add("a").unwrap();
    assert_eq!(*rig.runtime.block_on(second.until_ready()).unwrap(), 2);
}

#[test]
fn a_key_that_is_removed_and_added_at_once_never_overlaps_itself() {
    let (rig, mut supervisor) = Rig::new();
    let workers = workers(&rig, &mut supervisor, SuperviseOptions::new());
    let _running = supervisor.start().unwrap();
    workers.add("a").unwrap();
    rig.pass(SECOND * 5);
    let removed = workers.remove(&"a");
    assert!(workers.get(&"a").is_none());
    workers.add("a").unwrap();
    assert!(rig.runtime.block_on(removed));
    rig.pass(SECOND * 5);
    assert_eq!(rig.diary(), ["0s a1 starts", "6s a1 ends", "6s a2 starts"]);
    assert!(!rig.runtime.block_on(workers.remove(&"b")));
}

#[test]
fn they_start_again_when_a_need_does() {
    let (rig, mut supervisor) = Rig::new();
    let db = supervisor.supervise("db", rig.steady("db"));
    let workers = workers(&rig, &mut supervisor, at_once(0).needs(&db));
    let (_running, a) = (supervisor.start().unwrap(), workers.add("a").unwrap());
    rig.pass(SECOND * 10);
    rig.diary();
    crash(&db);
    rig.runtime.run_until_stalled();
    assert!(!a.is_ready());
    assert_eq!(*rig.runtime.block_on(a.until_ready()).unwrap(), 2);
    let diary = [
        "11s a1 ends",
        "11s db1 ends",
        "11s db2 starts",
        "12s a2 starts",
    ];
    assert_eq!(sorted(rig.diary()), diary);
}

#[test]
fn one_that_will_not_stop_is_dropped() {
    let (rig, mut supervisor) = Rig::new();
    let workers = workers(&rig, &mut supervisor, SuperviseOptions::new());
    let running = supervisor.start().unwrap();
    for key in ["stuck", "stuck too"] {
        workers.add(key).unwrap();
    }
    rig.pass(SECOND);
    assert!(rig.runtime.block_on(workers.remove(&"stuck")));
    rig.pen()("removed");
    assert_eq!(rig.diary(), ["6s removed"]);
    let stopped = rig.runtime.block_on(running.stop(SECOND * 10));
    assert_eq!(stopped.abandoned, ["worker"]);
}
