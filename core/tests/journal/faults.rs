//! Stores that fail, lose replies, or panic.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

use tidegate_core::journal::StoreErrorKind::{Full, Other, Unavailable};
use tidegate_core::journal::*;
use tidegate_core::runtime::block_on;

use crate::rig::*;

#[test]
fn a_refused_write_stops_the_journal_and_leaves_it_readable() {
    let rig = Rig::default();
    let owner = rig.owner();
    _ = apply(&owner, "a").unwrap();
    rig.script([Step::Refuse(Full)]);
    assert_is!(probe(&owner, "b"), Err(DispatchError::Journal(JournalError::Store(error))) if error.kind() == Full);
    assert_is!(probe(&owner, "b"), Err(DispatchError::Journal(JournalError::Poisoned(error))) if error.kind() == Full);
    assert_is!(probe(&owner, "a"), Ok(Dispatched::AlreadyApplied(_)));
    assert_eq!(
        status(&owner).tail(),
        Inspector::new(rig.clone()).verify().unwrap().tail()
    );
    assert_is!(
        owner.journal().compact_blocking(),
        Err(JournalError::Poisoned(_))
    );
    assert_is!(
        owner.journal().close_blocking(),
        Err(JournalError::Poisoned(_))
    );
    assert_is!(apply(&rig.owner(), "b"), Ok(Dispatched::Applied(_)));
}

#[test]
fn a_write_in_doubt_stops_reads_too() {
    let rig = Rig::default();
    let owner = rig.owner();
    rig.script([Step::LoseReply(Other)]);
    assert_is!(
        probe(&owner, "a"),
        Err(DispatchError::Journal(JournalError::InDoubt(_)))
    );
    assert_is!(
        owner.journal().status_blocking(),
        Err(JournalError::Poisoned(_))
    );
    assert_eq!(unknowns(&rig.owner()), ["a"]);
}

#[test]
fn a_lost_reply_or_request_is_resolved_and_written_once() {
    let rig = Rig::default();
    let owner = rig.owner();
    rig.script([
        Step::LoseReply(Unavailable),
        Step::Pass,
        Step::LoseRequest(Unavailable),
    ]);
    assert_is!(apply(&owner, "a"), Ok(Dispatched::Applied(_)));
    assert_eq!(rig.log()[2..], ["admitted", "prepared", "observed"]);
}

#[test]
fn a_rivals_identical_claim_is_not_mistaken_for_ours() {
    // Repeated, because the two batches differ anyway unless they are written in the same
    // millisecond.
    for _ in 0..20 {
        let rig = Rig::default();
        let (ours, rival) = (
            Journal::open_blocking(rig.clone()).unwrap(),
            Journal::open_blocking(rig.memory.clone()).unwrap(),
        );
        rig.script([
            Step::LoseRequest(Unavailable),
            Step::After(Box::new(move || drop(claim(rival)))),
        ]);
        assert_eq!(claim(ours).epoch().get(), 2);
    }
}

#[test]
fn an_attempt_whose_prepare_stayed_in_doubt_is_later_settled_as_never_started() {
    let rig = Rig::default();
    let owner = rig.owner();
    rig.script([Step::LoseReply(Unavailable), Step::Refuse(Unavailable)]);
    assert_is!(
        probe(&owner, "a"),
        Err(DispatchError::Journal(JournalError::InDoubt(_)))
    );
    assert_is!(apply(&owner, "b"), Ok(Dispatched::Applied(_)));
    assert_eq!(
        apply(&owner, "a").unwrap().settlement().key().attempt(),
        attempt("a", 2)
    );
}

#[test]
fn a_retry_is_never_mistaken_for_a_batch_in_doubt() {
    // The clock stands still, so nothing but what is written in between tells the two batches
    // apart.
    let rig = Rig::default();
    let owner = claim(Calendar::default().open(rig.clone()));
    let first = rig.appends();
    rig.script([
        Step::LoseRequest(Unavailable),
        Step::Refuse(Unavailable),
        Step::LoseReply(Unavailable),
    ]);
    assert!(probe(&owner, "a").is_err());
    assert_is!(apply(&owner, "a"), Ok(Dispatched::Applied(_)));
    assert_is!(probe(&rig.owner(), "a"), Ok(Dispatched::AlreadyApplied(_)));
    assert!(!rig.offers()[first + 2..].contains(&rig.offers()[first]));
}

#[test]
fn a_stopped_journal_goes_on_once_its_store_has_recovered() {
    for (steps, ran) in [
        (vec![Step::Refuse(Full)], false),
        (vec![Step::LoseReply(Other)], false),
        (vec![Step::LoseRequest(Other)], false),
        (vec![Step::Pass, Step::Refuse(Full)], true),
        (vec![Step::Pass, Step::LoseReply(Other)], true),
    ] {
        let rig = Rig::default();
        let owner = rig.owner();
        rig.script(steps);
        assert!(apply(&owner, "a").is_err());
        assert_is!(
            probe(&owner, "b"),
            Err(DispatchError::Journal(JournalError::Poisoned(_)))
        );
        assert!(owner.journal().trouble().is_some() && owner.authorize().is_err());

        rig.let_recover();
        let again = apply(&owner, "a").unwrap();
        assert_eq!(
            matches!(again, Dispatched::AlreadyApplied(_)),
            ran,
            "{again:?}"
        );
        assert!(owner.journal().trouble().is_none() && owner.authorize().is_ok());
        assert!(unknowns(&rig.owner()).is_empty());
    }
}

#[test]
fn the_commit_thread_recovers_and_writes_what_is_owed_with_no_caller() {
    let rig = Rig::default().threaded();
    let owner = rig.owner();
    rig.script([Step::Pass, Step::Refuse(Full)]);
    assert_is!(apply(&owner, "a"), Err(DispatchError::Unrecorded { .. }));
    let outcome = rig.hold();
    rig.let_recover();
    outcome.reached();
    outcome.release();
    status(&owner);
    assert_eq!(rig.log()[2..], ["admitted", "prepared", "observed"]);
}

#[test]
fn a_closed_journal_authorizes_nothing() {
    let owner = owner();
    owner.journal().close_blocking().unwrap();
    assert_is!(
        owner.authorize(),
        Err(tidegate_core::fencing::Fenced::JournalStopped { .. })
    );
}

#[test]
fn a_close_that_cannot_write_an_outcome_says_so() {
    let rig = Rig::default();
    let owner = rig.owner();
    rig.script([
        Step::Pass,
        Step::Refuse(Unavailable),
        Step::Refuse(Unavailable),
    ]);
    assert_is!(apply(&owner, "a"), Err(DispatchError::Unrecorded { .. }));
    assert_is!(
        owner.journal().close_blocking(),
        Err(JournalError::Store(error)) if error.kind() == Unavailable
    );
    assert_eq!(unknowns(&rig.owner()), ["a"]);
}

#[test]
fn the_close_settles_a_prepare_that_stayed_in_doubt() {
    let rig = Rig::default();
    let owner = rig.owner();
    rig.script([Step::LoseReply(Unavailable), Step::Refuse(Unavailable)]);
    assert!(probe(&owner, "a").is_err());
    owner.journal().close_blocking().unwrap();
    assert_eq!(status(&rig.owner()).count(AttemptStage::NotApplied), 1);
}

#[test]
fn an_outcome_is_kept_until_the_store_is_back() {
    let rig = Rig::default();
    let owner = rig.owner();
    rig.script([
        Step::Pass,
        Step::Refuse(Unavailable),
        Step::Refuse(Unavailable),
    ]);
    assert_is!(
        apply(&owner, "a"),
        Err(DispatchError::Unrecorded {
            verdict: Verdict::Applied,
            ..
        })
    );
    assert_is!(
        probe(&owner, "a"),
        Err(DispatchError::Journal(JournalError::Store(_)))
    );
    assert_is!(probe(&owner, "a"), Ok(Dispatched::AlreadyApplied(settlement)) if settlement.receipt() == b"a");
}

#[test]
fn the_close_writes_every_outcome_that_is_owed() {
    let (rig, scope) = (Rig::default(), scope());
    let (owner, ended) = (rig.owner(), Cell::new(Poll::Pending));
    let effect = async |_| Ok(Outcome::applied(poll_fn(|_| ended.get()).await));
    let running: Vec<_> = (0..300)
        .map(|n| start(owner.dispatch(&scope, action(&n.to_string()), effect)))
        .collect();
    ended.set(Poll::Ready(""));
    for dispatch in running {
        rig.script([Step::Refuse(Unavailable)]);
        assert_is!(block_on(dispatch), Err(DispatchError::Unrecorded { .. }));
    }
    owner.journal().close_blocking().unwrap();
    assert_eq!(status(&rig.owner()).count(AttemptStage::Applied), 300);
}

#[test]
fn a_panic_in_the_store_is_an_error_for_every_caller() {
    let rig = Rig::default().threaded();
    let owner = rig.owner();
    rig.script([Step::After(Box::new(|| panic!("boom")))]);
    assert_is!(probe(&owner, "a"), Err(DispatchError::Journal(JournalError::InDoubt(error))) if error.to_string().contains("boom"));
    assert_is!(
        owner.journal().close_blocking(),
        Err(JournalError::Poisoned(_))
    );
}
