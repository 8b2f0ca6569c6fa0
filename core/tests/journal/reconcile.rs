//! Settling unknowns, and the takeover.

use std::future::pending;
use std::sync::Arc;

use tidegate_core::fencing::*;
use tidegate_core::journal::*;

use crate::rig::*;

/// An owner whose effects all pass a fence.
fn fenced(rig: &Rig) -> Owner {
    declaring(rig.owner(), Lands::behind_fence())
}

fn not_found(owner: &Owner) -> Reconciled {
    owner
        .reconcile_blocking(&scope(), |_| Ok(Finding::NotFound))
        .unwrap()
}

#[test]
fn a_reconciler_sees_what_was_attempted_and_settles_it() {
    let rig = Rig::default();
    let old = rig.owner();
    ["yes", "no", "maybe"]
        .into_iter()
        .for_each(|name| _ = lose(&old, name));
    lose(
        &old.journal().claim_blocking("elsewhere").unwrap(),
        "not ours",
    );
    old.journal()
        .append_blocking(&[admitted("intent", 1, 1)])
        .unwrap();

    let new = rig.owner();
    let round = new.reconcile_blocking(&scope(), |unknown| {
        assert_eq!(
            (unknown.note(), unknown.key().token()),
            (&b"a note"[..], token(1))
        );
        match unknown.name() {
            "yes" => Ok(Finding::applied("found")),
            "no" => Ok(Finding::Certain(Outcome::not_applied(""))),
            _ => Err("no answer".into()),
        }
    });
    let round = round.unwrap();
    assert_eq!(
        (
            round.applied(),
            round.not_applied(),
            status(&new).count(AttemptStage::Withdrawn)
        ),
        (1, 1, 1)
    );
    assert_is!(round.unresolved(), [(unknown, Unresolved::CannotTell(_))] if unknown.name() == "maybe");
    assert_eq!(unknowns(&new), ["maybe", "not ours"]);
    let yes = probe(&new, "yes").unwrap();
    assert_eq!(
        (yes.settlement().receipt(), yes.settlement().witness()),
        (&b"found"[..], Witness::Reconciler)
    );
    assert_is!(apply(&new, "no"), Ok(Dispatched::Applied(_)));
    assert_is!(
        old.reconcile_blocking(&scope(), |_| unreachable!()),
        Err(ReconcileError::Fenced(_))
    );
}

#[test]
fn not_found_settles_nothing_while_the_old_owner_may_be_alive() {
    let rig = Rig::default();
    lose(&fenced(&rig), "a");
    let new = rig.owner();
    assert_eq!(
        new.raise_fence_blocking(|_| Err("unreachable")),
        Err("unreachable")
    );
    assert_is!(
        not_found(&new).unresolved(),
        [(_, Unresolved::OwnerMayBeAlive)]
    );
}

#[test]
fn a_raised_fence_says_nothing_about_this_owners_attempts() {
    let owner = owner();
    owner.raise_fence_blocking(|_| Ok::<(), ()>(())).unwrap();
    lose(&owner, "a");
    assert_is!(
        not_found(&owner).unresolved(),
        [(_, Unresolved::OwnerMayBeAlive)]
    );
}

#[test]
fn an_exclusive_lock_says_nothing_of_what_is_on_its_way() {
    let rig = Rig::default().exclusive(&Arc::new(()));
    lose(&rig.owner(), "undeclared");
    lose(&fenced(&rig), "fenced");
    assert_is!(
        not_found(&rig.owner()).unresolved(),
        [
            (_, Unresolved::Undeclared),
            (_, Unresolved::OwnerMayBeAlive)
        ]
    );
}

#[test]
fn a_sender_paused_after_its_check_is_stopped_by_the_fence() {
    let rig = Rig::default();
    let ledger = Fence::new(token(1).environment(), Vec::new());
    let write = |handoff: Handoff| match ledger.apply(handoff.token(), |rows| {
        rows.push(handoff.token().epoch().get());
    }) {
        Ok(()) => Ok(Outcome::applied("")),
        Err(_) => Ok(Outcome::not_applied("fenced")),
    };
    let paused = fenced(&rig).dispatch_blocking(&scope(), action("a"), |handoff| {
        let new = rig.owner();
        new.raise_fence_blocking(|token| ledger.raise(token))
            .unwrap();
        assert_eq!(not_found(&new).not_applied(), 1);
        assert_is!(
            new.dispatch_blocking(&scope(), action("a"), write),
            Ok(Dispatched::Applied(_))
        );
        write(handoff)
    });
    assert_is!(
        paused,
        Err(DispatchError::Fenced(Fenced::Superseded { .. }))
    );
    assert_eq!(ledger.read(Vec::clone), [2]);
}

#[test]
fn an_attempt_that_keeps_crashing_its_reconciler_is_parked_for_an_operator() {
    let rig = Rig::default();
    let poison = lose(&rig.owner(), "poison");
    for _ in 0..3 {
        let owner = rig.owner();
        lose(&owner, &format!("innocent {}", owner.epoch()));
        let round = owner.reconcile_blocking(&scope(), |unknown| {
            assert_ne!(unknown.name(), "poison");
            Ok(Finding::applied(""))
        });
        let round = round.unwrap();
        assert_is!(
            (round.applied(), round.unresolved()),
            (1, [(_, Unresolved::Panicked(_))])
        );
        owner.journal().compact_blocking().unwrap();
    }
    let owner = rig.owner();
    assert_is!(not_found(&owner).unresolved(), [(unknown, Unresolved::Parked)] if unknown.is_parked());
    assert_is!(probe(&owner, "poison"), Err(DispatchError::Unknown { .. }));
    owner
        .journal()
        .resolve_blocking(poison, Outcome::applied("by hand"))
        .unwrap();
    assert_eq!(
        probe(&owner, "poison").unwrap().settlement().witness(),
        Witness::Operator
    );
}

#[test]
fn a_reconciler_that_takes_the_process_down_is_counted_too() {
    let (rig, scope) = (Rig::default(), scope());
    lose(&rig.owner(), "poison");
    for _ in 0..3 {
        let owner = rig.owner();
        let _examining = start(owner.reconcile(&scope, |_| pending()));
        owner.journal().close_blocking().unwrap();
    }
    assert_is!(
        not_found(&rig.owner()).unresolved(),
        [(_, Unresolved::Parked)]
    );
}

#[test]
fn a_close_before_the_reconciler_starts_is_not_a_crash() {
    let (rig, scope) = (Rig::default().threaded(), scope());
    lose(&fenced(&rig), "a");
    for _ in 0..4 {
        let (owner, held) = (rig.owner(), rig.hold());
        std::thread::scope(|threads| {
            let round = threads.spawn(|| owner.reconcile_blocking(&scope, |_| unreachable!()));
            held.reached();
            drop(start(owner.journal().close()));
            held.release();
            owner.journal().close_blocking().unwrap();
            assert_is!(
                round.join().unwrap(),
                Err(ReconcileError::Journal(JournalError::Closed))
            );
        });
    }
    assert_is!(
        not_found(&rig.owner()).unresolved(),
        [(_, Unresolved::OwnerMayBeAlive)]
    );
}

#[test]
fn a_close_in_the_middle_of_a_group_records_what_it_had_found() {
    let rig = Rig::default();
    let owner = rig.owner();
    for name in ["a", "b", "c", "d"] {
        lose(&owner, name);
    }
    let round = owner.reconcile_blocking(&scope(), |unknown| {
        assert_ne!(unknown.name(), "d");
        if unknown.name() == "c" {
            owner.journal().close_blocking().unwrap();
        }
        Ok(Finding::applied(""))
    });
    assert_is!(round, Err(ReconcileError::Journal(JournalError::Closed)));
    assert_eq!(unknowns(&rig.owner()), ["c", "d"]);
}

#[test]
fn giving_up_or_being_dropped_is_not_a_crash() {
    let rig = Rig::default();
    let (owner, scope) = (fenced(&rig), scope());
    lose(&owner, "a");
    for _ in 0..5 {
        assert_is!(
            not_found(&owner).unresolved(),
            [(_, Unresolved::OwnerMayBeAlive)]
        );
    }
    for _ in 0..5 {
        drop(start(owner.reconcile(&scope, |_| pending())));
    }
    owner.journal().compact_blocking().unwrap();
    assert_eq!(rig.log(), ["claimed", "admitted", "prepared"]);
    assert_is!(
        not_found(&rig.owner()).unresolved(),
        [(_, Unresolved::OwnerMayBeAlive)]
    );
}

#[test]
fn unknowns_share_commits_and_are_shown_oldest_first() {
    let rig = Rig::default();
    let owner = rig.owner();
    let names: Vec<_> = (0..1000).map(|index| index.to_string()).collect();
    names.iter().for_each(|name| _ = lose(&owner, name));
    let (before, mut shown) = (rig.appends(), Vec::new());
    let round = owner.reconcile_blocking(&scope(), |unknown| {
        shown.push(unknown.name().to_owned());
        Ok(Finding::applied([7; 1024]))
    });
    assert_eq!((round.unwrap().applied(), shown), (1000, names));
    assert_eq!(rig.appends() - before, 32);
    assert!(unknowns(&owner).is_empty());
}

/// Settles every unknown but `poison`, on which it hangs.
async fn hang_on_poison(unknown: Unknown) -> Result<Finding, tidegate_core::BoxError> {
    if unknown.name() == "poison" {
        pending::<()>().await;
    }
    Ok(Finding::applied(""))
}

#[test]
fn no_attempt_is_parked_for_the_crashes_of_another() {
    for park_after in 1..=3 {
        let (rig, scope) = (Rig::default(), scope());
        let open = || {
            let options = Journal::options().park_after(park_after);
            claim(options.open_blocking(rig.clone()).unwrap())
        };
        for name in ["before", "poison", "after"] {
            lose(&open(), name);
        }
        for _ in 0..park_after {
            let owner = open();
            let _examining = start(owner.reconcile(&scope, hang_on_poison));
            owner.journal().close_blocking().unwrap();
        }
        let round = open().reconcile_blocking(&scope, |_| Ok(Finding::applied("")));
        let round = round.unwrap();
        assert_is!(round.unresolved(), [(unknown, Unresolved::Parked)] if unknown.name() == "poison");
    }
}

#[test]
fn a_dropped_round_records_what_it_had_found() {
    let (owner, scope) = (owner(), scope());
    for name in ["before", "poison", "after"] {
        lose(&owner, name);
    }
    drop(start(owner.reconcile(&scope, hang_on_poison)));
    assert_eq!(unknowns(&owner), ["poison", "after"]);
}
