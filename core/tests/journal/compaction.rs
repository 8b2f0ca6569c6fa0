//! What compaction keeps, and that it bounds the store.

use tidegate_core::fencing::*;
use tidegate_core::journal::*;

use crate::rig::*;

#[test]
fn the_highest_epoch_and_applied_actions_are_not_forgotten() {
    let rig = Rig::default();
    let first = rig.owner();
    _ = apply(&first, "a").unwrap();
    let last = first
        .replace_blocking()
        .unwrap()
        .replace_blocking()
        .unwrap();
    last.close_blocking().unwrap();
    last.journal().compact_blocking().unwrap();
    last.journal().compact_blocking().unwrap();
    assert_eq!(rig.log(), ["settled", "claimed", "closed"]);

    let next = rig.owner();
    assert_eq!(next.epoch().get(), 4);
    assert_eq!(probe(&next, "a").unwrap().settlement().receipt(), b"a");
    let again = next
        .journal()
        .append_blocking(&[admitted("a", 2, 4), prepared("a", 2)]);
    assert_is!(
        again,
        Err(JournalError::Refused(Violation::OutOfOrder {
            stage: AttemptStage::Applied,
            ..
        }))
    );
    let stale = next.journal().append_blocking(&[admitted("b", 1, 3)]);
    assert_is!(
        stale,
        Err(JournalError::Refused(Violation::Fenced(
            Fenced::Superseded { .. }
        )))
    );
}

#[test]
fn the_retention_is_stored_and_an_older_action_runs_again() {
    let rig = Rig::default();
    let owner = claim(
        Journal::options()
            .retention(2)
            .open_blocking(rig.clone())
            .unwrap(),
    );
    lose(&owner, "unknown");
    for name in ["a", "b", "c", "a"] {
        assert_is!(apply(&owner, name), Ok(Dispatched::Applied(_)));
    }
    for _ in 0..2 {
        let next = rig.owner();
        assert_eq!(
            (
                status(&next).retention(),
                status(&next).count(AttemptStage::Applied)
            ),
            (2, 2)
        );
        assert_eq!(unknowns(&next), ["unknown"]);
        assert_is!(probe(&next, "c"), Ok(Dispatched::AlreadyApplied(_)));
        next.journal().compact_blocking().unwrap();
    }
}

#[test]
fn the_store_stops_growing() {
    let rig = Rig::default();
    let owner = claim(
        Journal::options()
            .retention(50)
            .compact_after(8192)
            .open_blocking(rig.clone())
            .unwrap(),
    );
    for index in 0..2000 {
        _ = apply(&owner, &index.to_string()).unwrap();
        assert!(status(&owner).stored_bytes() < 16_384);
    }
    assert_eq!(
        Inspector::new(rig)
            .summarize()
            .unwrap()
            .status()
            .stored_bytes(),
        status(&owner).stored_bytes()
    );
}

#[test]
fn a_compaction_goes_in_small_steps_however_much_was_written_before_it() {
    let rig = Rig::default().threaded();
    let owner = claim(
        Journal::options()
            .compact_after(2 << 20)
            .open_blocking(rig.clone())
            .unwrap(),
    );
    for index in 0..2000 {
        let action = action(&index.to_string()).note([0; 1024]);
        _ = owner
            .dispatch_blocking(&scope(), action, |_| Ok(Outcome::applied("")))
            .unwrap();
    }
    owner.journal().compact_blocking().unwrap();
    assert!(rig.longest_read() < 256 << 10, "{}", rig.longest_read());
}

#[test]
fn a_failed_compaction_is_reported_and_appends_go_on() {
    let rig = Rig::default();
    let owner = rig.owner();
    _ = apply(&owner, "a").unwrap();
    rig.fail_snapshots(Some(StoreErrorKind::Full));
    assert_is!(
        owner.journal().compact_blocking(),
        Err(JournalError::Store(_))
    );
    assert_eq!(
        status(&owner).compaction_error().map(StoreError::kind),
        Some(StoreErrorKind::Full)
    );
    _ = apply(&owner, "b").unwrap();
    rig.fail_snapshots(None);
    owner.journal().compact_blocking().unwrap();
    assert!(status(&owner).compaction_error().is_none());
    assert_eq!(status(&rig.owner()).count(AttemptStage::Applied), 2);
}

/// Large notes make each compaction span many commits, which retry, settle and forget the very
/// actions it is copying.
#[test]
fn a_compacted_journal_answers_like_one_that_never_was() {
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rigs = [Rig::default(), Rig::default()];
        let open = || {
            [(&rigs[0], 1), (&rigs[1], u64::MAX)].map(|(rig, bytes)| {
                claim(
                    Journal::options()
                        .retention(300)
                        .compact_after(bytes)
                        .open_blocking(rig.clone())
                        .unwrap(),
                )
            })
        };
        let mut owners = open();
        for step in 1..=3000 {
            let (name, fate) = (rng.u32(..500).to_string(), rng.u8(..8));
            let [compacted, whole] = owners.each_ref().map(|owner| {
                let result = owner.dispatch_blocking(
                    &scope(),
                    action(&name).note([1; 1024]),
                    |_| match fate {
                        0 => Err("no reply".into()),
                        1 | 2 => Ok(Outcome::applied(step.to_string())),
                        _ => Ok(Outcome::not_applied("")),
                    },
                );
                if let Err(DispatchError::Unknown {
                    attempt,
                    cause: None,
                    ..
                }) = result
                {
                    owner
                        .journal()
                        .resolve_blocking(attempt, Outcome::not_applied(""))
                        .unwrap();
                }
                result.map_err(|error| error.to_string())
            });
            assert_eq!(compacted, whole, "seed {seed}, step {step}");
            if step % 500 == 0 {
                owners = open();
            }
        }
        assert!(rigs[0].log().len() < rigs[1].log().len() / 2);
    }
}
