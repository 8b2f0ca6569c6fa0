//! How far "not found" settles an attempt, under each declaration.

use std::time::Duration;

use tidegate_core::journal::*;
use tidegate_core::scope::Scope;
use tidegate_core::time::ManualClock;

use crate::rig::*;

const MINUTE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(1);

fn not_found(owner: &Owner, scope: &Scope) -> Reconciled {
    owner
        .reconcile_blocking(scope, |_| Ok(Finding::NotFound))
        .unwrap()
}

fn lose_under(owner: &Owner, scope: &Scope, action: Action) {
    let lost = owner.dispatch_blocking(scope, action, |_| Err("no reply".into()));
    assert_is!(lost, Err(DispatchError::Unknown { cause: Some(_), .. }));
}

#[test]
fn with_nothing_declared_no_later_word_settles_it() {
    let (rig, clock) = (Rig::default(), ManualClock::new());
    lose(&rig.owner(), "a");
    let (next, scope) = (
        declaring(rig.owner(), Lands::within(TICK)),
        Scope::root(clock.clone()),
    );
    next.raise_fence_blocking(|_| Ok::<_, ()>(())).unwrap();
    for _ in 0..2 {
        assert_is!(not_found(&next, &scope).unresolved(), [(_, why @ Unresolved::Undeclared)] if why.to_string().contains("Lands::within"));
        clock.advance(MINUTE);
    }
}

#[test]
fn only_a_look_up_begun_after_its_time_settles_an_attempt() {
    let clock = ManualClock::new();
    let (owner, scope) = (
        declaring(owner(), Lands::within(MINUTE)),
        Scope::root(clock.clone()),
    );
    lose_under(&owner, &scope, action("a"));
    clock.advance(MINUTE - TICK);
    let slow = owner.reconcile_blocking(&scope, |_| {
        clock.advance(TICK);
        Ok(Finding::NotFound)
    });
    assert_is!(
        slow.unwrap().unresolved(),
        [(_, Unresolved::MayStillLand { left: TICK, .. })]
    );
    assert_eq!(not_found(&owner, &scope).not_applied(), 1);
}

#[test]
fn a_successor_waits_the_stored_time_whatever_the_date_or_its_own_word() {
    let (rig, calendar, clock) = (Rig::default(), Calendar::default(), ManualClock::new());
    let scope = Scope::root(clock.clone());
    let first = declaring(claim(calendar.open(rig.clone())), Lands::within(TICK));
    lose_under(&first, &scope, action("a").lands(Lands::within(MINUTE)));
    first.journal().compact_blocking().unwrap();
    calendar.advance(MINUTE * 1000);

    let next = declaring(claim(calendar.open(rig)), Lands::within(TICK));
    next.raise_fence_blocking(|_| Ok::<_, ()>(())).unwrap();
    for (wait, settled) in [(Duration::ZERO, 0), (MINUTE - TICK, 0), (TICK, 1)] {
        clock.advance(wait);
        assert_eq!(not_found(&next, &scope).not_applied(), settled);
    }
}

#[test]
fn an_effect_is_not_started_with_less_than_half_of_its_time_left() {
    let (rig, clock) = (Rig::default(), ManualClock::new());
    let (owner, scope) = (
        declaring(rig.owner(), Lands::within(MINUTE)),
        Scope::root(clock.clone()),
    );
    let prepare_in = |time| {
        let clock = clock.clone();
        rig.script([Step::After(Box::new(move || clock.advance(time)))]);
        owner.dispatch_blocking(&scope, action("a"), |_| Ok(Outcome::applied("")))
    };
    assert_is!(
        prepare_in(MINUTE / 2 + TICK),
        Err(DispatchError::TooLate { limit: MINUTE, .. })
    );
    assert_is!(prepare_in(MINUTE / 2), Ok(Dispatched::Applied(_)));
}

#[test]
fn raising_a_fence_declares_it_unless_something_else_was() {
    let declared = |owner: Owner| {
        owner.raise_fence_blocking(|_| Ok::<_, ()>(())).unwrap();
        let next = owner.replace_blocking().unwrap();
        lose(&next, "a");
        next.journal().unknowns_blocking().unwrap()[0].lands()
    };
    assert_eq!(declared(owner()), Some(Lands::behind_fence()));
    assert_eq!(
        declared(declaring(owner(), Lands::within(MINUTE))),
        Some(Lands::within(MINUTE))
    );
}

#[test]
fn a_deduplicated_attempt_is_sent_again_only_early_in_its_window() {
    let (rig, calendar) = (Rig::default(), Calendar::default());
    let open = || {
        declaring(
            claim(calendar.open(rig.clone())),
            Lands::deduplicated_for(MINUTE),
        )
    };
    let mut keys = Vec::new();
    let mut send = |name, result: Result<Outcome, &str>| {
        open().dispatch_blocking(&scope(), action(name), |handoff| {
            keys.push(handoff.idempotency_key());
            Ok(result?)
        })
    };
    assert!(send("a", Err("no reply")).is_err());
    calendar.advance(MINUTE * 9 / 10 - TICK);
    // That it did nothing this time says nothing of the first.
    assert_is!(
        send("a", Ok(Outcome::not_applied("busy"))),
        Err(DispatchError::Unknown { .. })
    );
    assert_is!(
        not_found(&open(), &scope()).unresolved(),
        [(_, Unresolved::AwaitsRepeat)]
    );
    assert_is!(
        send("a", Ok(Outcome::applied(""))),
        Ok(Dispatched::Applied(_))
    );

    // The window counts from the action's first attempt.
    assert_is!(
        send("b", Ok(Outcome::not_applied(""))),
        Ok(Dispatched::NotApplied(_))
    );
    calendar.advance(MINUTE * 9 / 10 - TICK);
    assert!(send("b", Err("no reply")).is_err());
    calendar.advance(TICK);
    assert_is!(
        probe(&open(), "b"),
        Err(DispatchError::Unknown { cause: None, .. })
    );
    assert_eq!(keys, [keys[0], keys[0], keys[0], keys[3], keys[3]]);
}

#[test]
fn a_replaced_owner_sends_nothing_again() {
    let rig = Rig::default();
    let old = declaring(rig.owner(), Lands::deduplicated_for(MINUTE));
    lose(&old, "a");
    let _new = rig.owner();
    assert_is!(probe(&old, "a"), Err(DispatchError::Fenced(_)));
}

#[test]
fn a_time_of_zero_is_refused() {
    let (owner, never) = (owner(), Lands::within(Duration::ZERO));
    assert!(owner.declare(never).is_err());
    let refused = owner.dispatch_blocking(&scope(), action("a").lands(never), |_| unreachable!());
    assert_is!(
        refused,
        Err(DispatchError::Journal(JournalError::Setting(_)))
    );
}
