//! Starting in the order of needs.

use std::future::pending;
use std::time::Duration;

use tidegate_core::supervisor::{Halt, StartError, SuperviseOptions};

use crate::rig::{LONG, Rig, at_once, crash, needs};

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
