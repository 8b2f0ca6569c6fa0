//! The pure machine, over both storages.

use std::num::NonZeroU32;

use tidegate_core::Digest;
use tidegate_core::fencing::*;
use tidegate_core::journal::Verdict::{Applied, NotApplied};
use tidegate_core::journal::*;
use tidegate_core::storage::{Fixed, Growable, Storage};

use crate::rig::*;

macro_rules! on_both_storages {
    ($($case:ident),*) => {
        mod growable { $(#[test] fn $case() { super::$case::<super::Growable>() })* }
        mod fixed { $(#[test] fn $case() { super::$case::<super::Fixed<4>>() })* }
    };
}

on_both_storages!(
    only_the_next_rung_is_allowed,
    a_late_outcome_is_not_credited_to_the_next_attempt,
    an_old_epoch_cannot_prepare_but_can_settle,
    an_event_for_the_wrong_attempt_says_which_way,
    an_applied_attempt_takes_no_other_outcome,
    each_action_is_counted_at_its_latest_stage,
    another_digest_is_a_conflict,
    texts_have_a_limit,
    a_receipt_has_a_limit,
    the_oldest_settled_action_is_forgotten_first,
    history_tells_empty_from_other
);

fn ladder<S: Storage>(events: &[Event<'_>]) -> Ladder<S> {
    let mut ladder = Ladder::new();
    ladder
        .apply(&Event::Claimed {
            token: token(1),
            name: "env",
        })
        .unwrap();
    events.iter().for_each(|event| ladder.apply(event).unwrap());
    ladder
}

fn settle<S: Storage>(ladder: &mut Ladder<S>, name: &str, number: u32, verdict: Verdict) {
    for event in [
        admitted(name, number, 1),
        prepared(name, number),
        observed(name, number, verdict),
    ] {
        ladder.apply(&event).unwrap();
    }
}

fn only_the_next_rung_is_allowed<S: Storage>() {
    let attempt = attempt("a", 1);
    let (admit, prepare, withdraw) = (
        admitted("a", 1, 1),
        prepared("a", 1),
        Event::Withdrawn { attempt },
    );
    let (yes, no, retry) = (
        observed("a", 1, Applied),
        observed("a", 1, NotApplied),
        admitted("a", 2, 1),
    );
    let (park, examine) = (Event::Parked { attempt }, Event::Examining { attempt });
    let table: [(&[Event<'_>], &[Event<'_>]); 7] = [
        (&[], &[admit, retry]),
        (&[admit], &[prepare, withdraw]),
        (&[admit, withdraw], &[retry]),
        (&[admit, prepare], &[yes, no, park, examine]),
        (&[admit, prepare, park], &[yes, no]),
        (&[admit, prepare, yes], &[]),
        (&[admit, prepare, no], &[retry]),
    ];
    for (history, allowed) in table {
        for event in [admit, prepare, withdraw, yes, no, retry, park, examine] {
            let mut ladder = ladder::<S>(history);
            let before = ladder.latest(attempt.action());
            let result = ladder.apply(&event);
            assert_eq!(
                result.is_ok(),
                allowed.contains(&event),
                "{event:?} after {history:?}"
            );
            assert!(result.is_ok() || ladder.latest(attempt.action()) == before);
        }
    }
}

fn a_late_outcome_is_not_credited_to_the_next_attempt<S: Storage>() {
    let mut ladder = ladder::<S>(&[]);
    settle(&mut ladder, "a", 1, NotApplied);
    ladder.apply(&admitted("a", 2, 1)).unwrap();
    ladder.apply(&prepared("a", 2)).unwrap();
    let first = attempt("a", 1);
    assert_eq!(
        ladder.apply(&observed("a", 1, Applied)),
        Err(Violation::Contradiction {
            attempt: first,
            settled: NotApplied
        })
    );
    assert_eq!(
        ladder.apply(&observed("a", 1, NotApplied)),
        Err(Violation::AlreadySettled {
            attempt: first,
            verdict: NotApplied
        })
    );
    assert_eq!(
        ladder.unsettled().collect::<Vec<_>>(),
        [(attempt("a", 2), AttemptStage::Prepared)]
    );
}

fn an_event_for_the_wrong_attempt_says_which_way<S: Storage>() {
    let mut ladder = ladder::<S>(&[admitted("a", 2, 1), prepared("a", 2)]);
    let [earlier, latest, later] = [1, 2, 3].map(|number| attempt("a", number));
    assert_eq!(
        [1, 2, 3].map(|number| ladder.apply(&prepared("a", number)).unwrap_err()),
        [
            Violation::StaleAttempt {
                attempt: earlier,
                latest: latest.number()
            },
            Violation::OutOfOrder {
                attempt: latest,
                stage: AttemptStage::Prepared
            },
            Violation::NotAdmitted { attempt: later },
        ]
    );
}

fn an_applied_attempt_takes_no_other_outcome<S: Storage>() {
    let (mut ladder, attempt) = (ladder::<S>(&[]), attempt("a", 1));
    settle(&mut ladder, "a", 1, Applied);
    assert_eq!(
        [Applied, NotApplied].map(|verdict| ladder.apply(&observed("a", 1, verdict)).unwrap_err()),
        [
            Violation::AlreadySettled {
                attempt,
                verdict: Applied
            },
            Violation::Contradiction {
                attempt,
                settled: Applied
            },
        ]
    );
}

fn each_action_is_counted_at_its_latest_stage<S: Storage>() {
    use AttemptStage::*;
    let mut ladder = ladder::<S>(&[
        admitted("a", 1, 1),
        admitted("b", 1, 1),
        admitted("c", 1, 1),
    ]);
    for event in [
        prepared("a", 1),
        prepared("b", 1),
        prepared("c", 1),
        observed("c", 1, Verdict::Applied),
    ] {
        ladder.apply(&event).unwrap();
    }
    let stages = [Admitted, Prepared, Parked, Applied, NotApplied, Withdrawn];
    assert_eq!(
        stages.map(|stage| format!("{} {stage}", ladder.count(stage))),
        [
            "0 admitted",
            "2 prepared",
            "0 parked",
            "1 applied",
            "0 not-applied",
            "0 withdrawn"
        ]
    );
}

fn an_old_epoch_cannot_prepare_but_can_settle<S: Storage>() {
    let takeover = Event::Claimed {
        token: token(2),
        name: "env",
    };
    let mut ladder = ladder::<S>(&[
        admitted("a", 1, 1),
        admitted("b", 1, 1),
        prepared("b", 1),
        takeover,
    ]);
    assert_is!(
        ladder.apply(&prepared("a", 1)),
        Err(Violation::Fenced(Fenced::Superseded { .. }))
    );
    assert_is!(
        ladder.apply(&admitted("c", 1, 1)),
        Err(Violation::Fenced(Fenced::Superseded { .. }))
    );
    assert_is!(
        ladder.apply(&admitted("c", 1, 3)),
        Err(Violation::Fenced(Fenced::NeverIssued { .. }))
    );
    assert_is!(
        ladder.apply(&admitted("b", 2, 2)),
        Err(Violation::OutOfOrder {
            stage: AttemptStage::Prepared,
            ..
        })
    );
    assert_is!(ladder.apply(&takeover), Err(Violation::EpochIssued { .. }));
    assert_eq!(ladder.apply(&observed("b", 1, Applied)), Ok(()));
}

fn another_digest_is_a_conflict<S: Storage>() {
    let mut ladder = ladder::<S>(&[]);
    settle(&mut ladder, "a", 1, NotApplied);
    let key = EffectKey::new(attempt("a", 2), Digest::of(b"other"), token(1));
    let refusal = ladder.apply(&Event::Admitted {
        key,
        name: "a",
        note: b"",
    });
    assert_eq!(
        refusal,
        Err(Violation::Conflict {
            action: key.action()
        })
    );
}

fn texts_have_a_limit<S: Storage>() {
    let mut ladder = ladder::<S>(&[]);
    let key = EffectKey::new(attempt("a", 1), Digest::of(b""), token(1));
    let long = "x".repeat(1025);
    let too_long = |field| Err(Violation::TooLong { field, len: 1025 });
    assert_eq!(
        ladder.apply(&Event::Admitted {
            key,
            name: &long,
            note: b""
        }),
        too_long(TextField::Name)
    );
    assert_eq!(
        ladder.apply(&Event::Admitted {
            key,
            name: "",
            note: long.as_bytes()
        }),
        too_long(TextField::Note)
    );
    let claim = Event::Claimed {
        token: token(2),
        name: &long,
    };
    assert_eq!(
        ladder.apply(&claim).unwrap_err().to_string(),
        "the name is 1025 bytes long (limit 1024)"
    );
    assert_eq!(
        ladder.apply(&Event::Admitted {
            key,
            name: &long[1..],
            note: &long.as_bytes()[1..]
        }),
        Ok(())
    );
}

fn a_receipt_has_a_limit<S: Storage>() {
    let mut ladder = ladder::<S>(&[admitted("a", 1, 1), prepared("a", 1)]);
    let outcome = |receipt| Event::Observed {
        attempt: attempt("a", 1),
        verdict: Applied,
        witness: Witness::Effect,
        receipt,
    };
    let (field, len) = (TextField::Receipt, MAX_RECEIPT_LEN + 1);
    let receipt = vec![7; len];
    assert_eq!(
        ladder.apply(&outcome(&receipt)),
        Err(Violation::TooLong { field, len })
    );
    assert_eq!(ladder.apply(&outcome(&receipt[1..])), Ok(()));
}

fn the_oldest_settled_action_is_forgotten_first<S: Storage>() {
    let keep_two = Event::Retention {
        actions: NonZeroU32::new(2).unwrap(),
    };
    let mut ladder = ladder::<S>(&[keep_two, admitted("unknown", 1, 1), prepared("unknown", 1)]);
    let knows = |ladder: &Ladder<S>| {
        ["unknown", "a", "b", "c"].map(|name| ladder.latest(attempt(name, 1).action()).is_some())
    };
    settle(&mut ladder, "a", 1, Applied);
    (1..=50).for_each(|number| settle(&mut ladder, "b", number, NotApplied));
    assert_eq!(
        knows(&ladder),
        [true, true, true, false],
        "retries must not push other actions out"
    );
    settle(&mut ladder, "c", 1, Applied);
    assert_eq!(knows(&ladder), [true, false, true, true]);
    assert_eq!(
        [
            AttemptStage::Prepared,
            AttemptStage::Applied,
            AttemptStage::NotApplied
        ]
        .map(|stage| ladder.count(stage)),
        [1, 1, 1]
    );
}

fn history_tells_empty_from_other<S: Storage>() {
    let (ours, other) = (token(1).environment(), EnvironmentId::from_name("other"));
    assert_eq!(Ladder::<S>::new().history(ours), History::Empty);
    let ladder = ladder::<S>(&[Event::Closed { token: token(1) }]);
    assert_eq!(
        (ladder.history(ours), ladder.history(other)),
        (History::Claimed(Epoch::FIRST), History::OtherEnvironments)
    );
}

#[test]
fn a_full_ladder_refuses_and_keeps_what_it_has() {
    let keep_one = Event::Retention {
        actions: NonZeroU32::MIN,
    };
    let mut ladder = ladder::<Fixed<1>>(&[keep_one]);
    settle(&mut ladder, "a", 1, NotApplied);
    ladder.apply(&admitted("b", 1, 1)).unwrap();
    assert_eq!(
        ladder.apply(&admitted("a", 2, 1)),
        Err(Violation::TableFull { capacity: 1 })
    );
    assert_eq!(
        ladder.latest(attempt("a", 1).action()),
        Some((Attempt::FIRST, AttemptStage::NotApplied))
    );
    assert_eq!(
        ladder.apply(&Event::Retention {
            actions: NonZeroU32::new(2).unwrap()
        }),
        Err(Violation::TableFull { capacity: 1 })
    );
}

#[test]
fn a_ladder_that_cannot_grow_refuses_a_new_action_and_forgets_none() {
    let mut ladder = ladder::<Fixed<1>>(&[]);
    settle(&mut ladder, "a", 1, Applied);
    let full = Err(Violation::TableFull { capacity: 1 });
    assert_eq!(ladder.apply(&admitted("b", 1, 1)), full);
    assert_eq!(ladder.count(AttemptStage::Applied), 1);
}

#[test]
fn both_storages_decide_alike() {
    let names = ["a", "b", "c", "d", "e", "f"];
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let start = [Event::Retention {
            actions: NonZeroU32::new(3).unwrap(),
        }];
        let (mut growable, mut fixed) = (ladder::<Growable>(&start), ladder::<Fixed<6>>(&start));
        for _ in 0..400 {
            let (name, number) = (names[rng.usize(..6)], rng.u32(1..=2));
            let event = match rng.u8(..5) {
                0 => admitted(name, number, 1),
                1 => prepared(name, number),
                2 => observed(name, number, Applied),
                3 => observed(name, number, NotApplied),
                _ => Event::Withdrawn {
                    attempt: attempt(name, number),
                },
            };
            assert_eq!(growable.apply(&event), fixed.apply(&event), "seed {seed}");
        }
    }
}
