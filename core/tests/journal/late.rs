//! Outcomes that arrive after their attempt was settled, and an operator's corrections.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

use tidegate_core::journal::*;
use tidegate_core::runtime::block_on;

use crate::rig::*;

/// Runs an effect during which a successor settles it as not applied and then does `meanwhile`.
fn overtaken(
    rig: &Rig,
    outcome: Outcome,
    meanwhile: impl FnOnce(&Owner),
) -> (Owner, Result<Dispatched, DispatchError>) {
    let (owner, mut successor) = (rig.owner(), None);
    let late = owner.dispatch_blocking(&scope(), action("a"), |_| {
        let next = successor.insert(rig.owner());
        next.journal()
            .resolve_blocking(attempt("a", 1), Outcome::not_applied(""))?;
        meanwhile(next);
        Ok(outcome)
    });
    (successor.unwrap(), late)
}

#[test]
fn a_late_applied_outranks_not_applied_in_every_process() {
    let rig = Rig::default();
    let (successor, late) = overtaken(&rig, Outcome::applied("late"), |_| {});
    assert_is!(late, Ok(Dispatched::Applied(_)));
    assert_eq!(probe(&successor, "a").unwrap().receipt(), b"late");
    assert_eq!(status(&successor).ran_twice(), []);
    successor.journal().compact_blocking().unwrap();
    assert_eq!(probe(&rig.owner(), "a").unwrap().receipt(), b"late");
}

#[test]
fn a_second_run_or_the_chance_of_one_is_reported_until_it_is_amended() {
    let again: [fn(&Owner); 2] = [
        |next| _ = apply(next, "a").unwrap(),
        |next| _ = lose(next, "a"),
    ];
    for again in again {
        let (rig, key) = (Rig::default(), attempt("a", 1).action());
        let (successor, late) = overtaken(&rig, Outcome::applied("late"), again);
        assert_is!(late, Ok(Dispatched::Applied(_)));
        successor.journal().compact_blocking().unwrap();
        let next = rig.owner();
        assert_eq!(status(&next).ran_twice(), [key]);
        assert_is!(probe(&next, "a"), Ok(Dispatched::AlreadyApplied(_)));

        block_on(next.journal().amend(key, Outcome::applied("refunded one"))).unwrap();
        assert_eq!(status(&next).ran_twice(), []);
        assert_eq!(probe(&rig.owner(), "a").unwrap().receipt(), b"refunded one");
    }
}

#[test]
fn a_second_attempt_that_did_nothing_after_all_clears_the_report() {
    let (rig, scope, ended) = (Rig::default(), scope(), Cell::new(Poll::Pending));
    let old = rig.owner();
    let effect = async |_| Ok(Outcome::applied(poll_fn(|_| ended.get()).await));
    let first = start(old.dispatch(&scope, action("a"), effect));
    let new = rig.owner();
    new.journal()
        .resolve_blocking(attempt("a", 1), Outcome::not_applied(""))
        .unwrap();
    let second = new.dispatch_blocking(&scope, action("a"), |_| {
        ended.set(Poll::Ready("late"));
        assert_is!(block_on(first), Ok(Dispatched::Applied(_)));
        assert_eq!(
            (
                status(&old).ran_twice().len(),
                status(&old).contradictions()
            ),
            (1, 1)
        );
        Ok(Outcome::not_applied("duplicate"))
    });
    assert!(second.is_ok());
    assert_eq!(status(&new).ran_twice(), []);
    assert_eq!(probe(&new, "a").unwrap().receipt(), b"late");
}

#[test]
fn a_late_rejection_makes_the_refusal_final() {
    let rig = Rig::default();
    let (successor, late) = overtaken(&rig, Outcome::rejected("stolen"), |_| {});
    assert_is!(late, Err(DispatchError::Rejected { .. }));
    assert_is!(probe(&successor, "a"), Err(DispatchError::Rejected { .. }));
}

#[test]
fn a_late_not_applied_does_not_undo_applied_and_is_reported() {
    let rig = Rig::default();
    let owner = rig.owner();
    let late = owner.dispatch_blocking(&scope(), action("a"), |_| {
        Journal::open_blocking(rig.clone())?
            .resolve_blocking(attempt("a", 1), Outcome::applied("by hand"))?;
        Ok(Outcome::not_applied(""))
    });
    assert_is!(
        late,
        Err(DispatchError::Unrecorded { cause, .. }) if matches!(*cause, JournalError::Refused(Violation::Contradiction { .. }))
    );
    assert_eq!(status(&owner).contradictions(), 1);
    assert_eq!(probe(&owner, "a").unwrap().receipt(), b"by hand");
}

#[test]
fn only_a_settlement_can_be_amended() {
    let owner = owner();
    let amend = |name, outcome| block_on(owner.journal().amend(attempt(name, 1).action(), outcome));
    let lost = lose(&owner, "a");
    assert_is!(
        amend("a", Outcome::applied("")),
        Err(JournalError::Refused(Violation::OutOfOrder { .. }))
    );
    assert_is!(
        amend("b", Outcome::applied("")),
        Err(JournalError::Refused(Violation::NotAdmitted { .. }))
    );
    owner
        .journal()
        .resolve_blocking(lost, Outcome::applied("a mistake"))
        .unwrap();
    amend("a", Outcome::not_applied("")).unwrap();
    assert_eq!(
        apply(&owner, "a").unwrap().settlement().key().attempt(),
        attempt("a", 2)
    );
}

#[test]
fn a_recorded_effect_is_not_run_and_replaces_none_that_happened() {
    let owner = owner();
    let record = |environment, name| {
        block_on(owner.journal().record(
            environment,
            Action::with_any_payload(name),
            Outcome::applied("recorded"),
        ))
    };
    record("env", "missed").unwrap();
    let again = owner.dispatch_blocking(&scope_of("a"), action("missed"), |_| unreachable!());
    assert_eq!(again.unwrap().receipt(), b"recorded");

    _ = apply(&owner, "done").unwrap();
    assert_is!(
        record("env", "done"),
        Err(JournalError::Refused(Violation::AlreadySettled { .. }))
    );
    assert_is!(
        record("mistyped", "new"),
        Err(JournalError::Refused(Violation::Fenced(_)))
    );
}

#[test]
fn a_record_for_one_tenant_is_not_given_to_another() {
    let owner = owner();
    _ = owner
        .dispatch_blocking(&scope_of("a"), action("order"), |_| {
            Ok(Outcome::not_applied(""))
        })
        .unwrap();
    let for_b = Action::with_any_payload("order").tenant("b".parse().unwrap());
    let recorded = block_on(
        owner
            .journal()
            .record("env", for_b, Outcome::applied("b's")),
    );
    assert_is!(
        recorded,
        Err(JournalError::Refused(Violation::Conflict { .. }))
    );
}
