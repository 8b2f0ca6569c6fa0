//! The stream of events.

use tidegate_core::runtime::Runtime;
use tidegate_core::supervisor::{StopReport, SuperviseOptions, Supervised};

use crate::rig::{LONG, Rig, SECOND, at_once, crash};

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
