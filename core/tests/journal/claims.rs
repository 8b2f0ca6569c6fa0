//! Claims: durable, never repeated, and binding on every writer.

use tidegate_core::fencing::*;
use tidegate_core::journal::*;

use crate::rig::*;

#[test]
fn owners_in_succession_get_different_epochs_without_dispatching() {
    let rig = Rig::default();
    rig.owner();
    let adopt = || {
        Journal::open_blocking(rig.clone())
            .unwrap()
            .adopt_blocking("env")
            .unwrap()
            .epoch()
            .get()
    };
    assert_eq!([adopt(), adopt()], [2, 3]);
    assert_eq!(rig.log(), ["claimed", "barrier"].repeat(3));
}

#[test]
fn a_claim_is_not_used_until_a_later_batch_is_durable() {
    let rig = Rig::default();
    let journal = Journal::open_blocking(rig.clone()).unwrap();
    rig.script([Step::Pass, Step::Refuse(StoreErrorKind::Unavailable)]);
    assert_is!(journal.claim_blocking("env"), Err(JournalError::InDoubt(_)));
    assert_eq!(claim(journal).epoch().get(), 2);
}

#[test]
fn an_environment_shows_as_its_name_or_else_its_id() {
    let named = Environment::from("two\nlines");
    assert_eq!(named.to_string(), r#""two\nlines""#);
    let id = EnvironmentId::from_name("two\nlines");
    assert_eq!(named.id(), id);
    assert_eq!(Environment::from(id).to_string(), id.to_string());
}

#[test]
fn refusals_are_distinct() {
    let journal = Journal::memory();
    assert_is!(
        journal.adopt_blocking("env"),
        Err(JournalError::Claim(ClaimError::NothingToAdopt))
    );
    let owner = journal.register_blocking("env").unwrap();
    assert_is!(
        journal.adopt_blocking("other"),
        Err(JournalError::Claim(ClaimError::OtherEnvironments { .. }))
    );
    assert_is!(
        journal.adopt_blocking("env"),
        Err(JournalError::Claim(ClaimError::AlreadyRegistered { .. }))
    );
    assert_is!(
        journal.claim_blocking("env"),
        Err(JournalError::Claim(ClaimError::AlreadyRegistered { .. }))
    );
    assert_is!(
        journal.claim_blocking("x".repeat(1025)),
        Err(JournalError::Refused(Violation::TooLong { .. }))
    );
    drop(owner);
    assert_is!(
        journal.register_blocking("env"),
        Err(JournalError::Claim(ClaimError::AlreadyRegistered { .. }))
    );
    journal
        .append_blocking(&[Event::Claimed {
            token: token(u64::MAX),
            name: "env",
        }])
        .unwrap();
    assert_is!(
        journal.claim_blocking("env"),
        Err(JournalError::Claim(ClaimError::Exhausted { .. }))
    );
}

#[test]
fn environments_are_independent() {
    let journal = Journal::memory();
    let (a, b) = (
        journal.claim_blocking("a").unwrap(),
        journal.claim_blocking("b").unwrap(),
    );
    let a = a.replace_blocking().unwrap();
    assert_is!(apply(&a, "same name"), Ok(Dispatched::Applied(_)));
    assert_is!(apply(&b, "same name"), Ok(Dispatched::Applied(_)));
    let status = status(&a);
    assert_eq!(
        status
            .environments()
            .iter()
            .map(|env| (env.name(), env.epoch().get()))
            .collect::<Vec<_>>(),
        [("a", 2), ("b", 1)]
    );
}

#[test]
fn closing_is_durable_repeatable_and_ends_only_this_hold() {
    let rig = Rig::default();
    let owner = rig.owner();
    owner.close_blocking().unwrap();
    owner.close_blocking().unwrap();
    assert_eq!(rig.log(), ["claimed", "barrier", "closed", "barrier"]);
    assert_is!(
        probe(&owner, "a"),
        Err(DispatchError::Fenced(Fenced::Closed { .. }))
    );
    assert_is!(
        owner.replace_blocking(),
        Err(JournalError::Claim(ClaimError::NotHeld(
            Fenced::Closed { .. }
        )))
    );
    let next = owner.journal().adopt_blocking("env").unwrap();
    assert_is!(
        owner.close_blocking(),
        Err(JournalError::Claim(ClaimError::NotHeld(
            Fenced::Superseded { .. }
        )))
    );
    drop(owner);
    assert_is!(apply(&next, "a"), Ok(Dispatched::Applied(_)));
}

#[test]
fn a_dropped_claim_does_not_block_the_next() {
    let rig = Rig::default().threaded();
    let journal = Journal::open_blocking(rig.clone()).unwrap();
    let held = rig.hold();
    drop(start(journal.claim("env")));
    held.release();
    assert_eq!(claim(journal).epoch().get(), 2);
}

#[test]
fn the_journal_fences_an_owner_that_does_not_know_it_is_replaced() {
    let rig = Rig::default();
    let (old, unaware) = (rig.owner(), rig.owner());
    _ = apply(&unaware, "done").unwrap();
    let _new = rig.owner();
    let before = rig.log();
    assert!(old.authorize().is_ok());
    assert_is!(
        probe(&old, "a"),
        Err(DispatchError::Fenced(Fenced::Superseded { .. }))
    );
    assert_is!(
        probe(&unaware, "done"),
        Err(DispatchError::Fenced(Fenced::Superseded { .. }))
    );
    assert_is!(
        old.replace_blocking(),
        Err(JournalError::Claim(ClaimError::NotHeld(
            Fenced::Superseded { .. }
        )))
    );
    assert!(old.authorize().is_err());
    assert_eq!(rig.log(), before);
}

#[test]
fn an_owner_left_behind_by_a_compaction_is_fenced_and_can_claim_again() {
    let rig = Rig::default();
    let (old, new) = (rig.owner(), rig.owner());
    _ = apply(&new, "a").unwrap();
    new.journal().compact_blocking().unwrap();
    assert_is!(probe(&old, "b"), Err(DispatchError::Fenced(_)));
    let again = claim(old.journal().clone());
    assert_eq!(again.epoch().get(), 3);
    assert_is!(probe(&again, "a"), Ok(Dispatched::AlreadyApplied(_)));
}

#[test]
fn losing_a_race_holds_other_writers_off_for_the_retry() {
    let rig = Rig::default();
    let busy = rig.owner();
    let successor = Journal::open_blocking(rig.clone()).unwrap();
    _ = apply(&busy, "a").unwrap();
    assert_eq!((claim(successor).epoch().get(), rig.tail_locks()), (2, 1));
}

#[test]
fn a_journal_that_cannot_be_read_is_not_taken_for_empty() {
    let rig = Rig::default();
    let opened_empty = Journal::open_blocking(rig.clone()).unwrap();
    rig.owner();

    rig.fail_reads(Some(StoreErrorKind::Unavailable));
    assert_is!(
        opened_empty.adopt_blocking("env"),
        Err(JournalError::Store(_))
    );
    assert_is!(
        opened_empty.claim_blocking("env"),
        Err(JournalError::Store(_))
    );
    rig.fail_reads(None);
    assert_eq!(opened_empty.adopt_blocking("env").unwrap().epoch().get(), 2);
}

#[test]
fn a_standbys_claim_is_refused_once_somebody_has_got_in_first() {
    use tidegate_core::{__private::claim_after, runtime::block_on};

    let store = MemoryStore::new();
    let claim = |seen: u64| {
        let journal = Journal::open_blocking(store.clone()).unwrap();
        let claimed = block_on(claim_after(&journal, "payments".into(), Epoch::new(seen)));
        claimed.map(|owner| owner.epoch().get()).ok()
    };
    assert_eq!([0, 0, 1, 1].map(claim), [Some(1), None, Some(2), None]);
}
