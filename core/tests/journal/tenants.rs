//! Whose an action is.

use std::future::pending;

use tidegate_core::journal::*;
use tidegate_core::runtime::block_on;
use tidegate_core::scope::Scope;

use crate::rig::*;

fn charge(owner: &Owner, scope: &Scope, action: Action) -> Result<Dispatched, DispatchError> {
    let receipt = scope.tenant().map_or("nobody", |tenant| tenant.as_str());
    owner.dispatch_blocking(scope, action, |_| Ok(Outcome::applied(receipt)))
}

#[test]
fn a_repeat_for_another_tenant_or_for_none_is_a_conflict() {
    let rig = Rig::default();
    let owner = rig.owner();
    _ = charge(&owner, &scope_of("a"), action("order")).unwrap();
    _ = charge(&owner, &scope(), action("job")).unwrap();
    for _ in 0..2 {
        let owner = rig.owner();
        for (scope, name) in [
            (scope_of("b"), "order"),
            (scope(), "order"),
            (scope_of("a"), "job"),
        ] {
            assert_is!(
                charge(&owner, &scope, action(name)),
                Err(DispatchError::Conflict { .. })
            );
        }
        let claiming = charge(&owner, &scope_of("b"), action("order").shared());
        assert_is!(claiming, Err(DispatchError::Conflict { .. }));
        let own = charge(
            &owner,
            &scope(),
            action("order").tenant("a".parse().unwrap()),
        );
        assert_is!(own, Ok(Dispatched::AlreadyApplied(settlement)) if settlement.receipt() == b"a");
        owner.journal().compact_blocking().unwrap();
    }
}

#[test]
fn another_tenant_is_not_told_that_an_action_is_running_or_unknown() {
    let (owner, scope) = (owner(), scope_of("a"));
    let running = start(owner.dispatch(&scope, action("order"), |_| pending()));
    assert_is!(
        charge(&owner, &scope_of("b"), action("order")),
        Err(DispatchError::Conflict { .. })
    );
    drop(running);
    assert_is!(
        charge(&owner, &scope_of("b"), action("order")),
        Err(DispatchError::Conflict { .. })
    );
    assert_eq!(
        owner.journal().unknowns_blocking().unwrap()[0].tenant(),
        Some("a")
    );
}

#[test]
fn a_duplicate_that_shares_another_tenants_question_does_not_get_its_receipt() {
    let rig = Rig::default().threaded();
    let (owner, a, b) = (rig.owner(), scope_of("a"), scope_of("b"));
    _ = charge(&owner, &a, action("order")).unwrap();
    let held = rig.hold();
    let _first = start(owner.journal().append(&[Event::Barrier]));
    held.reached();
    let [other, own, second_other] = [&b, &a, &b]
        .map(|scope| start(owner.dispatch(scope, action("order"), async |_| unreachable!())));
    held.release();
    assert_eq!(block_on(own).unwrap().receipt(), b"a");
    assert_is!(block_on(other), Err(DispatchError::Conflict { .. }));
    assert_is!(block_on(second_other), Err(DispatchError::Conflict { .. }));
}

#[test]
fn named_per_tenant_each_has_its_own_and_shared_all_have_one() {
    let owner = owner();
    for tenant in ["a", "b", "a", "b"] {
        let own = charge(&owner, &scope_of(tenant), action("order").per_tenant());
        assert_eq!(own.unwrap().receipt(), tenant.as_bytes());
        let shared = charge(&owner, &scope_of(tenant), action("rates").shared());
        assert_eq!(shared.unwrap().receipt(), b"a");
    }
    assert_eq!(status(&owner).count(AttemptStage::Applied), 3);
}

#[test]
fn a_look_up_by_name_writes_nothing_and_shows_a_tenant_only_its_own() {
    let rig = Rig::default();
    let owner = rig.owner();
    for action in [
        action("named").per_tenant(),
        action("plain"),
        action("shared").shared(),
    ] {
        _ = charge(&owner, &scope_of("a"), action).unwrap();
    }
    lose(&owner, "lost");
    let before = rig.appends();
    let look_up = |scope: Scope, name| block_on(owner.look_up(&scope, name)).unwrap();
    for (tenant, name, is_shown) in [
        ("a", "named", true),
        ("a", "plain", true),
        ("a", "never", false),
        ("b", "named", false),
        ("b", "plain", false),
        ("b", "shared", true),
    ] {
        let receipt =
            look_up(scope_of(tenant), name).map(|found| found.receipt().unwrap().to_vec());
        assert_eq!(
            receipt,
            is_shown.then(|| b"a".to_vec()),
            "{name} for {tenant}"
        );
    }
    let lost = look_up(scope(), "lost").unwrap();
    assert_eq!(
        (lost.stage(), lost.receipt(), lost.note()),
        (AttemptStage::Prepared, None, &b"a note"[..])
    );
    assert_eq!(rig.appends(), before);
}
