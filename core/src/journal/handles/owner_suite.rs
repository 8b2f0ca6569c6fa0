//! The tests that every kind of journal must pass, at the level of [`Owner`].

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use core::time::Duration;
use std::thread;
use std::time::UNIX_EPOCH;

use super::{finding::Finding, inspect::Inspector, journal::Journal, owner::Owner};
use crate::journal::model::{AttemptStage, Lands, MAX_RECEIPT_LEN, Violation};
use crate::journal::rows::Location;
use crate::journal::store::StoreErrorKind;
use crate::journal::values::{Action, DispatchError, Dispatched, JournalError, Outcome};
use crate::runtime::{Threads, block_on};
use crate::scope::{Scope, Tenant};

const DAY: Duration = Duration::from_secs(86_400);

/// Runs whole journals in the places that `connect` gives for each name, printing each case's name
/// first. It panics at the first that fails.
pub fn run_owner_suite<L: Into<Location>>(connect: impl FnMut(&str) -> L) {
    let mut suite = Suite { connect, case: "" };
    macro_rules! cases {
        ($($case:ident),*) => {$(
            suite.case = stringify!($case);
            std::eprintln!("owner suite: {}", suite.case);
            suite.$case();
        )*};
    }
    cases!(
        a_reader_works_beside_a_writer,
        state_survives_compaction,
        duplicates_run_once,
        a_second_writer_is_kept_apart,
        repeats_get_what_was_settled,
        a_repeat_must_be_the_same_request,
        not_found_settles_only_what_was_declared,
        a_deduplicated_attempt_is_sent_again,
        a_first_sending_that_did_nothing_does_not_settle_a_second,
        an_owner_that_was_replaced_during_its_effect_is_told,
        a_crashing_reconciler_parks_its_attempt,
        an_operator_can_correct_the_journal,
        a_late_outcome_outranks_a_settlement,
        actions_are_forgotten_only_by_age,
        a_closed_environment_can_be_adopted
    );
}

struct Suite<F> {
    connect: F,
    case: &'static str,
}

impl<L: Into<Location>, F: FnMut(&str) -> L> Suite<F> {
    fn a_reader_works_beside_a_writer(&mut self) {
        let owner = self.claim();
        assert!(dispatch(&owner, "one", Ok(())).is_ok_and(|done| done.is_applied()));
        assert!(dispatch(&owner, "two", Err(())).is_err());
        let summary = Inspector::new(self.store())
            .summarize()
            .expect("reading beside the owner");
        assert_eq!(
            summary.status().tail(),
            owner.journal().status_blocking().expect("status").tail()
        );
        assert_eq!(
            summary
                .unknowns()
                .iter()
                .map(|unknown| unknown.name())
                .collect::<Vec<_>>(),
            ["two"]
        );
        assert!(
            dispatch(&owner, "three", Ok(())).is_ok(),
            "a reader must not disturb the owner"
        );
    }

    fn state_survives_compaction(&mut self) {
        for epoch in 1..=3 {
            let owner = self.claim();
            assert_eq!(
                owner.epoch().get(),
                epoch,
                "each start must take the next epoch"
            );
            let applied = dispatch(&owner, "applied", Ok(())).expect("dispatching");
            assert_eq!(
                matches!(applied, Dispatched::Applied(_)),
                epoch == 1,
                "an action must be applied once"
            );
            assert_eq!(applied.settlement().receipt(), b"applied");
            assert!(matches!(
                dispatch(&owner, "unknown", Err(())),
                Err(DispatchError::Unknown { .. })
            ));
            owner.journal().compact_blocking().expect("compacting");
            owner.journal().close_blocking().expect("closing");
        }
        let owner = self.claim();
        assert!(
            !owner.journal().recovery().is_unclean(),
            "a clean close must not be reported as unclean"
        );
        let round = owner.reconcile_blocking(&Scope::root(Threads), |unknown| {
            Ok(Finding::applied(unknown.name()))
        });
        assert_eq!(round.expect("reconciling").applied(), 1);
        assert_eq!(
            owner
                .journal()
                .status_blocking()
                .expect("status")
                .count(AttemptStage::Applied),
            2
        );
    }

    fn duplicates_run_once(&mut self) {
        let (owner, applied) = (self.claim(), AtomicUsize::new(0));
        let race = || {
            for action in 0..20 {
                match dispatch(&owner, &format!("action {action}"), Ok(())) {
                    Ok(Dispatched::Applied(_)) => _ = applied.fetch_add(1, Ordering::Relaxed),
                    Ok(Dispatched::AlreadyApplied(_)) | Err(DispatchError::InProgress { .. }) => {}
                    other => panic!("a duplicate ended as {other:?}"),
                }
            }
        };
        thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(race))));
        assert_eq!(applied.into_inner(), 20);
    }

    fn a_second_writer_is_kept_apart(&mut self) {
        let first = self.claim();
        assert!(dispatch(&first, "before", Ok(())).is_ok());
        if first.journal().recovery().is_exclusive() {
            let second = Journal::open_blocking(self.store());
            let locked = matches!(&second, Err(JournalError::Store(error)) if error.kind() == StoreErrorKind::Locked);
            return assert!(
                locked,
                "a second writer must be locked out, but got {second:?}"
            );
        }
        let rivals: Vec<_> = (0..8)
            .map(|_| Journal::open_blocking(self.store()).expect("opening a rival"))
            .collect();
        let mut owners: Vec<_> = thread::scope(|threads| {
            let claims: Vec<_> = rivals
                .iter()
                .map(|rival| threads.spawn(|| rival.claim_blocking("suite")))
                .collect();
            claims
                .into_iter()
                .map(|claim| claim.join().expect("no panic").expect("claiming"))
                .collect()
        });
        owners.sort_by_key(Owner::epoch);
        assert_eq!(
            owners
                .iter()
                .map(|owner| owner.epoch().get())
                .collect::<Vec<_>>(),
            [2, 3, 4, 5, 6, 7, 8, 9]
        );
        let last = owners.pop().expect("eight owners");
        assert!(matches!(
            dispatch(&last, "before", Ok(())),
            Ok(Dispatched::AlreadyApplied(_))
        ));
        assert!(matches!(
            dispatch(&last, "after", Ok(())),
            Ok(Dispatched::Applied(_))
        ));
        assert!(matches!(
            dispatch(&first, "before", Ok(())),
            Err(DispatchError::Fenced(_))
        ));
        last.journal().compact_blocking().expect("compacting");
        for owner in &owners {
            assert!(
                matches!(
                    dispatch(owner, "late", Ok(())),
                    Err(DispatchError::Fenced(_))
                ),
                "{owner:?} went on"
            );
        }
    }

    fn repeats_get_what_was_settled(&mut self) {
        let owner = self.claim();
        let act = |name: &str, outcome| run(&owner, Action::new(name, ""), Some(outcome));
        let retried = act("retried", Outcome::not_applied("busy"));
        assert!(matches!(retried, Ok(Dispatched::NotApplied(_))));
        let retried = act("retried", Outcome::applied("done")).expect("trying again");
        assert_eq!(retried.settlement().key().attempt().number().get(), 2);
        let longest = alloc::vec![7; MAX_RECEIPT_LEN];
        for outcome in [Outcome::applied(longest.clone()), Outcome::applied("other")] {
            assert!(act("longest", outcome).expect("dispatching").receipt() == longest);
        }
        for outcome in [Outcome::rejected("declined"), Outcome::applied("")] {
            let Err(DispatchError::Rejected { settlement, .. }) = act("rejected", outcome) else {
                panic!("a rejection must be final");
            };
            assert_eq!(settlement.receipt(), b"declined");
        }
        for len in [MAX_RECEIPT_LEN + 1, 0] {
            let lost = act("too long", Outcome::applied(alloc::vec![0; len]));
            assert!(matches!(lost, Err(DispatchError::ReceiptTooLong { .. })));
        }
    }

    fn a_repeat_must_be_the_same_request(&mut self) {
        let owner = self.claim();
        let act = |action| run(&owner, action, Some(Outcome::applied("")));
        let of = |tenant, payload| {
            Action::new("order", payload).tenant(Tenant::new(tenant).expect("a tenant"))
        };
        assert!(matches!(act(of("ada", "1")), Ok(Dispatched::Applied(_))));
        for other in [of("ada", "2"), of("bob", "1")] {
            assert!(matches!(act(other), Err(DispatchError::Conflict { .. })));
        }
        for tenant in ["ada", "bob"] {
            let own = act(of(tenant, "1").per_tenant());
            assert!(matches!(own, Ok(Dispatched::Applied(_))));
        }
    }

    fn not_found_settles_only_what_was_declared(&mut self) {
        let old = self.claim();
        for (name, lands) in [
            ("fenced", Lands::behind_fence()),
            ("slow", Lands::within(DAY)),
        ] {
            assert!(run(&old, Action::new(name, "").lands(lands), None).is_err());
        }
        assert!(dispatch(&old, "undeclared", Err(())).is_err());
        let new = old.replace_blocking().expect("replacing");
        let round = || {
            let round = new.reconcile_blocking(&Scope::root(Threads), |_| Ok(Finding::NotFound));
            let round = round.expect("reconciling");
            (round.not_applied(), round.unresolved().len())
        };
        assert_eq!(round(), (0, 3));
        assert_eq!(new.raise_fence_blocking(|_| Ok::<(), ()>(())), Ok(()));
        assert_eq!(round(), (1, 2));
        let again = dispatch(&new, "fenced", Ok(()));
        assert!(matches!(again, Ok(Dispatched::Applied(_))));
    }

    fn a_deduplicated_attempt_is_sent_again(&mut self) {
        let owner = self.claim();
        let action = || Action::new("order", "").lands(Lands::deduplicated_for(DAY));
        for outcome in [None, Some(Outcome::not_applied(""))] {
            let unknown = run(&owner, action(), outcome);
            assert!(matches!(unknown, Err(DispatchError::Unknown { .. })));
        }
        let sent = run(&owner, action(), Some(Outcome::applied(""))).expect("sending it again");
        assert_eq!(sent.settlement().key().attempt().number().get(), 1);
        assert!(
            owner
                .journal()
                .unknowns_blocking()
                .expect("listing")
                .is_empty()
        );
    }

    fn a_first_sending_that_did_nothing_does_not_settle_a_second(&mut self) {
        let old = self.claim();
        let action = || Action::new("order", "").lands(Lands::deduplicated_for(DAY));
        // An exclusive store has no second writer to send it again meanwhile.
        if old.journal().recovery().is_exclusive() {
            return;
        }
        let first = old.dispatch_blocking(&Scope::root(Threads), action(), |_| {
            let second = run(&self.claim(), action(), None);
            assert!(matches!(
                second,
                Err(DispatchError::Unknown { cause: Some(_), .. })
            ));
            Ok(Outcome::not_applied(""))
        });
        assert!(!first.is_ok_and(|first| first.is_applied()));
        assert_eq!(old.journal().unknowns_blocking().expect("listing").len(), 1);
    }

    fn an_owner_that_was_replaced_during_its_effect_is_told(&mut self) {
        for (name, can_tell) in [("refused", true), ("lost", false)] {
            let old = self.claim();
            // An exclusive store has no second writer to replace it meanwhile.
            if old.journal().recovery().is_exclusive() {
                return;
            }
            let told =
                old.dispatch_blocking(&Scope::root(Threads), Action::new(name, ""), |handoff| {
                    let (new, outcome) = (self.claim(), Outcome::not_applied(""));
                    if can_tell {
                        return Ok(outcome);
                    }
                    new.journal()
                        .resolve_blocking(handoff.key().attempt(), outcome)?;
                    Err("no reply".into())
                });
            assert!(
                matches!(told, Err(DispatchError::Fenced(_))),
                "{name}: {told:?}"
            );
        }
    }

    fn a_crashing_reconciler_parks_its_attempt(&mut self) {
        let (owner, scope) = (self.claim(), Scope::root(Threads));
        assert!(dispatch(&owner, "poison", Err(())).is_err());
        let mut look_ups = 0;
        // The one that returns clears the two crashes before it.
        for crashes in [true, true, false, true, true, true, true] {
            let round = owner.reconcile_blocking(&scope, |_| {
                look_ups += 1;
                if crashes {
                    std::panic::resume_unwind(alloc::boxed::Box::new("a crash"));
                }
                Err("cannot tell".into())
            });
            assert_eq!(round.expect("reconciling").unresolved().len(), 1);
        }
        let unknowns = owner.journal().unknowns_blocking().expect("listing");
        assert_eq!((look_ups, unknowns[0].is_parked()), (6, true));
    }

    fn an_operator_can_correct_the_journal(&mut self) {
        let owner = self.claim();
        let (journal, receipt) = (owner.journal(), |name| {
            let repeat = dispatch(&owner, name, Err(())).expect("repeating");
            repeat.receipt().to_vec()
        });
        assert!(dispatch(&owner, "lost", Err(())).is_err());
        let attempt = journal.unknowns_blocking().expect("listing")[0]
            .key()
            .attempt();
        let resolve = |outcome| journal.resolve_blocking(attempt, outcome);
        resolve(Outcome::applied("resolved")).expect("resolving");
        assert!(matches!(
            resolve(Outcome::not_applied("")),
            Err(JournalError::Refused(Violation::Contradiction { .. }))
        ));
        assert_eq!(receipt("lost"), b"resolved");
        block_on(journal.amend(attempt.action(), Outcome::applied("amended"))).expect("amending");
        assert_eq!(receipt("lost"), b"amended");
        let record = |environment| {
            let (action, outcome) = (Action::with_any_payload("missed"), Outcome::applied("paid"));
            block_on(journal.record(environment, action, outcome))
        };
        assert!(record("never claimed").is_err());
        record("suite").expect("recording");
        assert_eq!(receipt("missed"), b"paid");
    }

    fn a_late_outcome_outranks_a_settlement(&mut self) {
        let old = self.claim();
        // An exclusive store has no second writer to settle the attempt meanwhile.
        if old.journal().recovery().is_exclusive() {
            return;
        }
        let (scope, mut rival) = (Scope::root(Threads), None);
        let late = old.dispatch_blocking(&scope, Action::new("order", ""), |handoff| {
            let new = rival.insert(self.claim());
            let attempt = handoff.key().attempt();
            new.journal()
                .resolve_blocking(attempt, Outcome::not_applied(""))?;
            assert!(dispatch(new, "order", Ok(()))?.is_applied());
            Ok(Outcome::applied("late"))
        });
        let action = late.expect("the late outcome").settlement().key().action();
        let status = rival.expect("a rival").journal().status_blocking();
        assert_eq!(status.expect("status").ran_twice(), [action]);
    }

    fn actions_are_forgotten_only_by_age(&mut self) {
        let days = Arc::new(AtomicU64::new(20_000));
        let today = days.clone();
        let clock = move || UNIX_EPOCH + DAY * today.load(Ordering::Relaxed) as u32;
        let journal = Journal::options().wall_clock(clock);
        let journal = journal.open_blocking(self.store()).expect("opening");
        let owner = journal.claim_blocking("suite").expect("claiming");
        block_on(owner.forget_after(2 * DAY)).expect("setting the age");
        let actions = [
            Action::new("brief", "").forget_after(DAY / 2),
            Action::new("usual", ""),
            Action::new("lasting", "").forget_after(Duration::MAX),
        ];
        let mut keys = Vec::new();
        for (later, expected) in [
            (0, [true; 3]),
            (1, [true, false, false]),
            (2, [true, true, false]),
        ] {
            days.fetch_add(later, Ordering::Relaxed);
            if later == 2 {
                journal.compact_blocking().expect("compacting");
            }
            let ran = actions.clone().map(|action| {
                let done = owner.dispatch_blocking(&Scope::root(Threads), action, |handoff| {
                    assert!(
                        !keys.contains(&handoff.idempotency_key()),
                        "a key came twice"
                    );
                    keys.push(handoff.idempotency_key());
                    Ok(Outcome::applied(""))
                });
                matches!(done.expect("dispatching"), Dispatched::Applied(_))
            });
            assert_eq!(ran, expected, "after {later} more days");
        }
    }

    fn a_closed_environment_can_be_adopted(&mut self) {
        let owner = self.claim();
        let journal = owner.journal();
        assert!(journal.claim_blocking("suite").is_err());
        assert!(journal.adopt_blocking("other").is_err());
        for _twice in 0..2 {
            owner.close_blocking().expect("closing");
        }
        let late = dispatch(&owner, "late", Ok(()));
        assert!(matches!(late, Err(DispatchError::Fenced(_))));
        assert!(journal.register_blocking("suite").is_err());
        let next = journal.adopt_blocking("suite").expect("adopting");
        assert_eq!(next.epoch().get(), 2);
    }

    fn store(&mut self) -> L {
        (self.connect)(self.case)
    }

    fn claim(&mut self) -> Owner {
        Journal::open_blocking(self.store())
            .expect("opening")
            .claim_blocking("suite")
            .expect("claiming")
    }
}

/// With no `outcome`, the effect cannot tell.
fn run(
    owner: &Owner,
    action: Action,
    outcome: Option<Outcome>,
) -> Result<Dispatched, DispatchError> {
    let effect = |_| outcome.ok_or_else(|| "no reply".into());
    owner.dispatch_blocking(&Scope::root(Threads), action, effect)
}

fn dispatch(owner: &Owner, name: &str, known: Result<(), ()>) -> Result<Dispatched, DispatchError> {
    let outcome = known.ok().map(|()| Outcome::applied(name));
    run(owner, Action::new(name, ""), outcome)
}
