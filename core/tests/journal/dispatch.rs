//! One call from authority to outcome.

use std::cell::Cell;
use std::collections::HashSet;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tidegate_core::Digest;
use tidegate_core::fencing::*;
use tidegate_core::journal::*;
use tidegate_core::runtime::{ManualRuntime, block_on};
use tidegate_core::scope::{Scope, StepErrorKind};

use crate::rig::*;

#[test]
fn the_attempt_is_prepared_before_the_effect_and_settled_after() {
    let rig = Rig::default();
    let owner = rig.owner();
    let (run, revision) = (RunId::from_name("run"), Digest::of(b"v2"));
    let done = owner.dispatch_blocking(
        &scope(),
        action("a").in_run(run).revision(revision),
        |handoff| {
            assert_eq!(rig.log()[2..], ["admitted", "prepared"]);
            assert_eq!(handoff.token(), token(1));
            Ok(Outcome::applied("receipt"))
        },
    );
    assert_eq!(rig.log()[2..], ["admitted", "prepared", "observed"]);
    let attempt = ActionKey::new(run, ActionId::from_name("a")).attempt(Attempt::FIRST);
    let key = EffectKey::new(attempt, Digest::of(b"payload"), token(1)).with_revision(revision);
    assert_is!(done, Ok(Dispatched::Applied(settlement)) if *settlement.key() == key);
}

#[test]
fn an_applied_action_gives_its_receipt_to_any_later_owner() {
    let rig = Rig::default();
    let first = apply(&rig.owner(), "a").unwrap();
    let again = probe(&rig.owner(), "a").unwrap();
    assert_eq!(
        again,
        Dispatched::AlreadyApplied(first.settlement().clone())
    );
    assert_eq!(
        (
            again.settlement().receipt(),
            again.settlement().key().epoch().get()
        ),
        (&b"a"[..], 1)
    );
}

#[test]
fn a_not_applied_action_tries_again_under_the_next_number() {
    let owner = owner();
    let declined = owner.dispatch_blocking(&scope(), action("a"), |_| {
        Ok(Outcome::not_applied("declined"))
    });
    assert_is!(declined, Ok(Dispatched::NotApplied(settlement)) if settlement.receipt() == b"declined");
    assert_eq!(
        apply(&owner, "a").unwrap().settlement().key().attempt(),
        attempt("a", 2)
    );
}

#[test]
fn another_payload_is_a_conflict() {
    let owner = owner();
    _ = apply(&owner, "a").unwrap();
    let other = owner.dispatch_blocking(&scope(), Action::new("a", "other"), |_| unreachable!());
    assert_is!(other, Err(DispatchError::Conflict { .. }));
}

#[test]
fn an_error_a_panic_and_a_drop_each_leave_an_unknown_that_is_never_retried() {
    let rig = Rig::default();
    let (owner, scope) = (rig.owner(), scope());
    lose(&owner, "error");
    let panicked = owner
        .dispatch_blocking(&scope, action("panic"), |_| panic!("boom"))
        .unwrap_err();
    assert!(
        panicked
            .to_string()
            .ends_with("must be settled first: panicked: \"boom\""),
        "{panicked}"
    );
    drop(start(owner.dispatch(&scope, action("drop"), |_| pending())));
    let never_retried = |owner: &Owner| {
        assert_eq!(unknowns(owner), ["error", "panic", "drop"]);
        for name in ["error", "panic", "drop"] {
            assert_is!(
                probe(owner, name),
                Err(DispatchError::Unknown { cause: None, .. })
            );
        }
    };
    never_retried(&owner);
    never_retried(&rig.owner());
}

#[test]
fn a_running_action_is_in_progress_and_not_unknown() {
    let (owner, scope) = (owner(), scope());
    let _running = start(owner.dispatch(&scope, action("a"), |_| pending()));
    assert_is!(probe(&owner, "a"), Err(DispatchError::InProgress { .. }));
    assert_is!(
        owner
            .journal()
            .resolve_blocking(attempt("a", 1), Outcome::not_applied("")),
        Err(JournalError::InProgress { .. })
    );
    assert!(unknowns(&owner).is_empty());
}

#[test]
fn duplicates_in_one_batch_run_once() {
    let rig = Rig::default().threaded();
    let (owner, scope, held) = (rig.owner(), scope(), rig.hold());
    let _first = start(owner.journal().append(&[Event::Barrier]));
    held.reached();
    let [one, two] = [(); 2]
        .map(|()| start(owner.dispatch(&scope, action("a"), async |_| Ok(Outcome::applied("")))));
    held.release();
    assert_is!(block_on(two), Err(DispatchError::InProgress { .. }));
    assert_is!(block_on(one), Ok(Dispatched::Applied(_)));
}

#[test]
fn a_fenced_or_stopped_dispatch_never_reaches_the_journal() {
    let rig = Rig::default();
    let old = rig.owner();
    let (new, cancelled) = (old.replace_blocking().unwrap(), scope());
    let before = rig.appends();
    cancelled.cancel();
    assert_is!(
        probe(&old, "a"),
        Err(DispatchError::Fenced(Fenced::Superseded { .. }))
    );
    assert_is!(
        new.dispatch_blocking(&cancelled, action("a"), |_| unreachable!()),
        Err(DispatchError::Stopped(_))
    );
    let long = new.dispatch_blocking(&scope(), action("a").note([0; 1025]), |_| unreachable!());
    assert_is!(
        long,
        Err(DispatchError::Journal(JournalError::Refused(
            Violation::TooLong {
                field: TextField::Note,
                ..
            }
        )))
    );
    assert_eq!(rig.appends(), before);
}

#[test]
fn a_scope_cancelled_while_preparing_fails_revalidation() {
    let rig = Rig::default();
    let (owner, scope) = (rig.owner(), scope());
    let cancelled = scope.clone();
    rig.script([Step::After(Box::new(move || cancelled.cancel()))]);
    assert_is!(
        owner.dispatch_blocking(&scope, action("a"), |_| unreachable!()),
        Err(DispatchError::Stopped(_))
    );
    assert_eq!(status(&owner).count(AttemptStage::NotApplied), 1);
}

#[test]
fn an_owner_replaced_while_preparing_fails_revalidation() {
    let rig = Rig::default().threaded();
    let (owner, scope, held) = (rig.owner(), scope(), rig.hold());
    let dispatch = start(owner.dispatch(&scope, action("a"), async |_| unreachable!()));
    held.release();
    let new = owner.replace_blocking().unwrap();
    assert_is!(
        block_on(dispatch),
        Err(DispatchError::Fenced(Fenced::Superseded { .. }))
    );
    assert_eq!(
        apply(&new, "a").unwrap().settlement().key().attempt(),
        attempt("a", 2)
    );
}

#[test]
fn a_journal_closed_while_preparing_starts_no_effect_and_leaves_no_unknown() {
    for (caller_waits, closed_in_the_commit) in
        [(true, true), (true, false), (false, true), (false, false)]
    {
        let (lock, rig) = (Arc::new(()), Rig::default().threaded());
        let owner = claim(Journal::open_blocking(rig.exclusive(&lock)).unwrap());
        let (scope, held) = (scope(), rig.hold());
        let dispatches = ["a", "b"].map(|name| {
            let dispatch = start(owner.dispatch(&scope, action(name), async |_| unreachable!()));
            if name == "a" {
                held.reached();
            }
            caller_waits.then_some(dispatch)
        });
        if closed_in_the_commit {
            drop(start(owner.journal().close()));
            held.release();
        } else {
            held.release();
            status(&owner);
        }
        owner.journal().close_blocking().unwrap();
        assert_eq!(Arc::strong_count(&lock), 1, "no effect needs the lock");
        assert_eq!(status(&rig.owner()).count(AttemptStage::NotApplied), 2);
        for dispatch in dispatches.into_iter().flatten() {
            assert_is!(
                block_on(dispatch),
                Err(DispatchError::Journal(JournalError::Closed))
            );
        }
    }
}

#[test]
fn a_deadline_ends_the_wait_for_a_stuck_store_and_the_attempt_is_not_applied() {
    let (rig, runtime) = (Rig::default().threaded(), ManualRuntime::new());
    let (owner, held) = (rig.owner(), rig.hold());
    let step = Scope::root(runtime.clone())
        .child_within("charge", Duration::from_secs(5))
        .unwrap();
    let dispatch = start(owner.dispatch(&step, action("a"), async |_| unreachable!()));
    held.reached();
    runtime.clock().advance(Duration::from_secs(5));
    assert_is!(block_on(dispatch), Err(DispatchError::Stopped(error)) if error.kind() == StepErrorKind::TimedOut);
    held.release();
    // The first call comes after the abandoned attempt's batch, and the second after its outcome.
    status(&owner);
    assert_eq!(
        (
            status(&owner).count(AttemptStage::NotApplied),
            unknowns(&owner).len()
        ),
        (1, 0)
    );
}

#[test]
fn abandoned_and_replaced_work_still_records_its_outcome() {
    let rig = Rig::default();
    let (owner, scope) = (rig.owner(), scope());
    let done = owner.dispatch_blocking(&scope, action("a"), |_| {
        scope.cancel();
        rig.owner();
        Ok(Outcome::applied(""))
    });
    assert_is!(done, Ok(Dispatched::Applied(_)));
    assert_is!(probe(&rig.owner(), "a"), Ok(Dispatched::AlreadyApplied(_)));
}

#[test]
fn a_receipt_of_a_mebibyte_is_kept_and_repeats_are_told_of_a_longer_one() {
    let rig = Rig::default();
    let owner = rig.owner();
    let with = |name, len| {
        owner.dispatch_blocking(&scope(), action(name), |_| {
            Ok(Outcome::applied(vec![7; len]))
        })
    };
    let is_too_long = |result| {
        assert_is!(result, Err(DispatchError::ReceiptTooLong { len, verdict: Verdict::Applied, .. }) if len == (1 << 20) + 1);
    };
    assert_eq!(with("longest", 1 << 20).unwrap().receipt().len(), 1 << 20);
    is_too_long(with("longer", (1 << 20) + 1));
    for _ in 0..2 {
        let next = rig.owner();
        assert_eq!(probe(&next, "longest").unwrap().receipt(), vec![7; 1 << 20]);
        is_too_long(probe(&next, "longer"));
        next.journal().compact_blocking().unwrap();
    }
}

#[test]
fn many_long_receipts_at_once_are_all_recorded() {
    let rig = Rig::default().threaded();
    let (owner, scope, ended) = (rig.owner(), scope(), Cell::new(Poll::Pending));
    let effect = async |_| {
        Ok(Outcome::applied(vec![
            poll_fn(|_| ended.get()).await;
            1 << 20
        ]))
    };
    let running: Vec<_> = (0..9)
        .map(|n| start(owner.dispatch(&scope, action(&n.to_string()), effect)))
        .collect();
    status(&owner);
    let held = rig.hold();
    ended.set(Poll::Ready(7));
    let recording: Vec<_> = running.into_iter().map(start).collect();
    held.release();
    for dispatch in recording {
        assert_is!(block_on(dispatch), Ok(Dispatched::Applied(_)));
    }
}

#[test]
fn a_rejection_is_final_and_repeats_are_told_why() {
    let rig = Rig::default();
    let declined = rig.owner().dispatch_blocking(&scope(), action("a"), |_| {
        Ok(Outcome::rejected("stolen card"))
    });
    let next = rig.owner();
    next.journal().compact_blocking().unwrap();
    for result in [declined, probe(&next, "a")] {
        assert_is!(result, Err(DispatchError::Rejected { settlement, .. }) if settlement.receipt() == b"stolen card");
    }
}

#[test]
fn only_what_was_applied_gives_a_settlement_to_answer_with() {
    let owner = owner();
    let declined = owner.dispatch_blocking(&scope(), action("a"), |_| Ok(Outcome::not_applied("")));
    assert_is!(
        declined.unwrap().applied(),
        Err(DispatchError::NotApplied { .. })
    );
    for _ in 0..2 {
        assert_eq!(
            apply(&owner, "a").unwrap().applied().unwrap().receipt(),
            b"a"
        );
    }
}

#[test]
fn a_storm_of_duplicates_takes_no_place_in_the_queue() {
    let rig = Rig::default().threaded();
    let owner = claim(
        Journal::options()
            .queue_limit(2)
            .open_blocking(rig.clone())
            .unwrap(),
    );
    let (scope, effect) = (scope(), async |_| Ok(Outcome::applied("")));
    _ = apply(&owner, "hot").unwrap();
    let held = rig.hold();
    let _first = start(owner.journal().append(&[Event::Barrier]));
    held.reached();
    let storm: Vec<_> = (0..1000)
        .map(|_| start(owner.dispatch(&scope, action("hot"), effect)))
        .collect();
    let other = start(owner.dispatch(&scope, action("other"), effect));
    held.release();
    assert_is!(block_on(other), Ok(Dispatched::Applied(_)));
    for repeat in storm {
        assert_eq!(block_on(repeat).unwrap().receipt(), b"hot");
    }
}

#[test]
fn the_idempotency_key_follows_the_whole_action_and_nothing_else() {
    let key_of = |owner: &Owner, scope: Scope, action: Action| {
        let mut key = String::new();
        let declined = owner.dispatch_blocking(&scope, action, |handoff| {
            key = handoff.idempotency_key().to_string();
            Ok(Outcome::not_applied(""))
        });
        declined.map(|_| key).unwrap()
    };
    let (first, in_run) = (owner(), |run| {
        action("charge").in_run(RunId::from_name(run))
    });
    let key = key_of(&first, scope(), in_run("order-1"));
    let ids = [
        RunId::from_name("order-1").get(),
        ActionId::from_name("charge").get(),
    ];
    let documented = [
        &b"tidegate idempotency key\0"[..],
        &ids[0].to_be_bytes(),
        &ids[1].to_be_bytes(),
        &[0; 8],
    ];
    assert_eq!(key, Digest::of(&documented.concat()).to_string()[..32]);

    let next = first.replace_blocking().unwrap();
    assert_eq!(key_of(&next, scope(), in_run("order-1")), key);
    let others = [
        key_of(&next, scope(), in_run("order-2")),
        key_of(&next, scope(), action("charge")),
        key_of(&next, scope_of("a"), in_run("order-1").per_tenant()),
        key_of(&next, scope_of("b"), in_run("order-1").per_tenant()),
        key,
    ];
    assert_eq!(others.iter().collect::<HashSet<_>>().len(), others.len());
}

#[test]
fn an_intent_is_taken_over_only_once_its_owner_is_fenced() {
    let owner = owner();
    owner
        .journal()
        .append_blocking(&[admitted("a", 1, 1)])
        .unwrap();
    assert_is!(probe(&owner, "a"), Err(DispatchError::InProgress { .. }));
    let done = apply(&owner.replace_blocking().unwrap(), "a").unwrap();
    assert_eq!(done.settlement().key().attempt(), attempt("a", 2));
}

#[test]
fn an_exclusive_lock_outlives_the_close_while_an_effect_runs() {
    let (lock, scope) = (Arc::new(()), scope());
    let owner = claim(Journal::open_blocking(Rig::default().exclusive(&lock)).unwrap());
    let late = owner.dispatch_blocking(&scope, action("a"), |_| {
        owner.journal().close_blocking().unwrap();
        assert_eq!(
            Arc::strong_count(&lock),
            2,
            "a successor would find the attempt unknown"
        );
        Ok(Outcome::applied(""))
    });
    assert_is!(
        late,
        Err(DispatchError::Unrecorded { cause, .. }) if matches!(*cause, JournalError::Closed)
    );
    assert_eq!(Arc::strong_count(&lock), 1);
}

#[test]
fn settling_a_running_attempt_from_outside_does_not_make_its_owner_run_it_again() {
    for verdict in [Verdict::Applied, Verdict::NotApplied] {
        let rig = Rig::default();
        let owner = rig.owner();
        let first = owner.dispatch_blocking(&scope(), action("a"), |_| {
            let operator = Journal::open_blocking(rig.clone())?;
            operator.resolve_blocking(attempt("a", 1), Outcome::not_applied(""))?;
            assert_is!(probe(&owner, "a"), Err(DispatchError::InProgress { .. }));
            Ok(match verdict {
                Verdict::Applied => Outcome::applied("late"),
                _ => Outcome::not_applied(""),
            })
        });
        if verdict == Verdict::Applied {
            assert_is!(first, Ok(Dispatched::Applied(_)));
            assert_is!(probe(&owner, "a"), Ok(Dispatched::AlreadyApplied(settlement)) if settlement.receipt() == b"late");
        } else {
            assert_is!(first, Ok(Dispatched::NotApplied(_)));
            assert_is!(apply(&owner, "a"), Ok(Dispatched::Applied(_)));
        }
    }
}
