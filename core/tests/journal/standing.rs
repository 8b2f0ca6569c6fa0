//! The reconciler that keeps running.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidegate_core::BoxError;
use tidegate_core::fencing::Fence;
use tidegate_core::journal::*;
use tidegate_core::runtime::{ManualRuntime, Runtime, Task};
use tidegate_core::scope::Scope;
use tidegate_core::time::{Clock, Instant, Timer};

use crate::rig::*;

const SECOND: Duration = Duration::from_secs(1);

/// A runtime, and the second at which each look-up began.
#[derive(Clone)]
struct World {
    runtime: ManualRuntime,
    scope: Scope,
    asked: Arc<Mutex<Vec<(String, u64)>>>,
}

impl World {
    fn new() -> Self {
        let runtime = ManualRuntime::new();
        Self {
            scope: Scope::root(runtime.clone()),
            runtime,
            asked: Arc::default(),
        }
    }

    /// The name of an action says what its look-up does.
    fn reconcile(&self, reconciler: Reconciler) -> Task<ReconcileError> {
        let (world, scope) = (self.clone(), self.scope.clone());
        let ask = async move |unknown: Unknown| -> Result<Finding, BoxError> {
            let second = (world.runtime.now() - Instant::ZERO).as_secs();
            world
                .asked
                .lock()
                .unwrap()
                .push((unknown.name().into(), second));
            match unknown.name().split(' ').next() {
                Some("hangs") => pending().await,
                Some("fails") => Err("no answer".into()),
                Some("panics") => panic!("a poisonous action"),
                Some("found") => Ok(Finding::applied("found")),
                _ => Ok(Finding::NotFound),
            }
        };
        self.runtime
            .spawn(async move { reconciler.run(&scope, ask).await })
    }

    fn lose(&self, owner: &Owner, name: &str) {
        assert!(
            owner
                .dispatch_blocking(&self.scope, action(name), |_| Err("no reply".into()))
                .is_err()
        );
    }

    fn pass(&self, time: Duration) {
        self.runtime.block_on(self.runtime.sleep(time));
        self.runtime.run_until_stalled();
    }

    fn asked(&self, name: &str) -> Vec<u64> {
        let asked = self.asked.lock().unwrap();
        asked
            .iter()
            .filter(|(asked, _)| asked == name)
            .map(|(_, second)| *second)
            .collect()
    }
}

#[test]
fn an_attempt_that_becomes_unknown_later_is_settled_in_the_next_round() {
    let (world, owner) = (World::new(), owner());
    let _running = world.reconcile(Reconciler::new(&owner));
    world.pass(100 * SECOND);
    world.lose(&owner, "found");
    world.pass(SECOND);
    assert_eq!(probe(&owner, "found").unwrap().receipt(), b"found");
}

#[test]
fn one_that_is_not_found_is_settled_when_its_time_is_over() {
    let (world, owner) = (
        World::new(),
        declaring(owner(), Lands::within(100 * SECOND)),
    );
    world.lose(&owner, "missing");
    let _running = world.reconcile(Reconciler::new(&owner));
    world.pass(99 * SECOND);
    assert_eq!(unknowns(&owner), ["missing"]);
    world.pass(SECOND);
    assert_is!(apply(&owner, "missing"), Ok(Dispatched::Applied(_)));
    assert_eq!(world.asked("missing"), [0, 1, 3, 7, 15, 31, 63, 100]);
}

#[test]
fn look_ups_that_hang_fail_or_panic_hold_up_no_other() {
    let (world, owner) = (World::new(), owner());
    (0..100).for_each(|n| world.lose(&owner, &format!("hangs {n}")));
    ["fails", "panics", "found"]
        .into_iter()
        .for_each(|name| world.lose(&owner, name));
    let _running = world.reconcile(Reconciler::new(&owner));
    world.pass(SECOND);
    assert_eq!(probe(&owner, "found").unwrap().receipt(), b"found");
    world.pass(200 * SECOND);
    assert_eq!(
        world.asked("hangs 0")[..3],
        [0, 11, 23],
        "each is given up after 10 s"
    );
    assert_eq!(world.asked("fails"), [1, 2, 4, 8, 16, 32, 64, 124, 184]);
    assert_eq!(
        (
            world.asked("panics").len(),
            status(&owner).count(AttemptStage::Parked)
        ),
        (3, 1)
    );
}

#[test]
fn no_attempt_is_parked_for_the_crashes_of_another() {
    let rig = Rig::default();
    ["hangs 1", "poison", "hangs 2"]
        .into_iter()
        .for_each(|name| _ = lose(&rig.owner(), name));
    for _ in 0..6 {
        let (world, owner) = (World::new(), rig.owner());
        let (scope, timer, journal) = (
            world.scope.clone(),
            world.runtime.clone(),
            owner.journal().clone(),
        );
        let ask = async move |unknown: Unknown| {
            timer.sleep(3 * SECOND).await;
            if unknown.name() == "poison" {
                journal.close().await?;
            }
            timer.sleep(3 * SECOND).await;
            Err("no answer".into())
        };
        let _running = world
            .runtime
            .spawn(async move { Reconciler::new(&owner).every(SECOND).run(&scope, ask).await });
        world.pass(30 * SECOND);
        world.scope.cancel();
        world.runtime.run_until_stalled();
    }
    let unknowns = rig.owner().journal().unknowns_blocking().unwrap();
    assert_eq!(
        unknowns.iter().map(Unknown::is_parked).collect::<Vec<_>>(),
        [false, true, false]
    );
}

#[test]
fn a_live_owner_settles_its_own_fenced_attempt_by_moving_to_the_next_epoch() {
    let (world, owner) = (World::new(), declaring(owner(), Lands::behind_fence()));
    let ledger = Fence::new(owner.token().environment(), ());
    let fence = ledger.clone();
    let _running =
        world.reconcile(Reconciler::new(&owner).fence(async move |token| Ok(fence.raise(token)?)));
    world.pass(SECOND / 2);
    world.lose(&owner, "missing");
    let old = owner.token();
    let slow = |name, time| {
        let timer = world.runtime.clone();
        owner.dispatch_owned(
            &world.runtime,
            &world.scope,
            action(name),
            async move |handoff| {
                timer.sleep(time).await;
                Ok(Outcome::applied(handoff.token().epoch().to_string()))
            },
        )
    };
    let before = slow("before", SECOND);
    world.pass(SECOND * 3 / 4);
    // It waits for the one that is running, and so does the new epoch.
    let during = slow("during", Duration::ZERO);
    let receipts =
        [before, during].map(|done| world.runtime.block_on(done).unwrap().receipt().to_vec());
    assert_eq!(receipts, [b"1", b"2"]);
    world.pass(SECOND);
    assert!(ledger.apply(old, |()| ()).is_err());
    assert_is!(apply(&owner, "missing"), Ok(Dispatched::Applied(_)));
    world.pass(100 * SECOND);
    assert_eq!(owner.epoch().get(), 2);
}

#[test]
fn a_fence_that_cannot_be_raised_settles_nothing_and_uses_no_epochs() {
    let (world, owner) = (World::new(), declaring(owner(), Lands::behind_fence()));
    world.lose(&owner, "missing");
    let _running =
        world.reconcile(Reconciler::new(&owner).fence(async |_| Err("out of reach".into())));
    world.pass(100 * SECOND);
    assert_eq!(
        (unknowns(&owner), owner.epoch().get()),
        (vec!["missing".into()], 1)
    );
}

#[test]
fn in_groups_the_resource_is_read_once_for_a_round() {
    let (world, owner) = (World::new(), owner());
    (0..1000).for_each(|n| world.lose(&owner, &n.to_string()));
    let (sizes, scope, reconciler) = (
        Arc::new(Mutex::new(Vec::new())),
        world.scope.clone(),
        Reconciler::new(&owner),
    );
    let seen = sizes.clone();
    let ask = async move |group: Vec<Unknown>| {
        let mut sizes = seen.lock().unwrap();
        sizes.push(group.len());
        // The first answer is one short, and so says nothing of any of them.
        let findings = group.iter().skip(usize::from(sizes.len() == 1));
        Ok(findings
            .map(|unknown| Finding::applied(unknown.name()))
            .collect())
    };
    let _running = world
        .runtime
        .spawn(async move { reconciler.run_in_groups(&scope, ask).await });
    world.pass(10 * SECOND);
    assert_eq!(*sizes.lock().unwrap(), [1000, 1000]);
    assert_eq!(probe(&owner, "999").unwrap().receipt(), b"999");
}

#[test]
fn it_outlasts_a_failing_store_and_ends_with_its_owner() {
    let (world, rig) = (World::new(), Rig::default());
    let owner = rig.owner();
    world.lose(&owner, "found");
    rig.fail_reads(Some(StoreErrorKind::Unavailable));
    let running = world.reconcile(Reconciler::new(&owner));
    world.pass(5 * SECOND);
    rig.fail_reads(None);
    world.pass(SECOND);
    assert!(unknowns(&owner).is_empty());
    let _successor = rig.owner();
    assert_is!(
        world.runtime.block_on(running).unwrap(),
        ReconcileError::Fenced(_)
    );
}

#[test]
fn a_pause_or_a_time_limit_of_zero_is_refused() {
    let (world, reconciler) = (World::new(), Reconciler::new(&owner()));
    for wrong in [
        reconciler.clone().every(Duration::ZERO),
        reconciler.time_limit(Duration::ZERO),
    ] {
        assert_is!(
            world.runtime.block_on(world.reconcile(wrong)).unwrap(),
            ReconcileError::Setting(_)
        );
    }
}

#[test]
fn a_move_to_the_next_epoch_that_is_left_in_doubt_is_finished_unless_a_rival_has_taken_over() {
    use StoreErrorKind::Unavailable;
    for has_rival in [false, true] {
        for steps in [
            vec![Step::Pass, Step::Refuse(Unavailable)],
            vec![Step::LoseReply(Unavailable), Step::Refuse(Unavailable)],
            vec![Step::LoseRequest(Unavailable), Step::Refuse(Unavailable)],
        ] {
            let (world, rig) = (World::new(), Rig::default());
            let owner = declaring(rig.owner(), Lands::behind_fence());
            let running = world.reconcile(Reconciler::new(&owner).fence(async |_| Ok(())));
            world.pass(SECOND / 2);
            world.lose(&owner, "missing");
            rig.script(steps);
            world.pass(SECOND);
            let rival = has_rival.then(|| rig.owner());
            world.pass(10 * SECOND);
            assert_eq!(running.is_finished(), has_rival);
            assert_eq!(apply(&owner, "missing").is_ok(), !has_rival);
            assert!(rival.is_none_or(|rival| apply(&rival, "other").is_ok()));
        }
    }
}

#[test]
fn a_look_up_begins_as_soon_as_it_can_settle_its_attempt() {
    let (world, owner) = (World::new(), Rig::default().owner());
    owner.declare(Lands::within(25 * SECOND)).unwrap();
    world.lose(&owner, "absent");
    let _running = world.reconcile(Reconciler::new(&owner).every(10 * SECOND));
    world.pass(60 * SECOND);
    assert_eq!(world.asked("absent"), [0, 10, 25]);
}

#[test]
fn one_round_in_groups_reads_the_resource_once() {
    let (world, owner) = (World::new(), Rig::default().owner());
    (0..200).for_each(|n| world.lose(&owner, &n.to_string()));
    let reads = &Mutex::new(Vec::new());
    let round = owner.reconcile_in_groups(&world.scope, async |unknowns: Vec<Unknown>| {
        reads.lock().unwrap().push(unknowns.len());
        Ok(unknowns
            .iter()
            .map(|it| Finding::applied(it.name()))
            .collect())
    });
    let round = tidegate_core::runtime::block_on(round).unwrap();
    assert_eq!(
        (round.applied(), reads.lock().unwrap().clone()),
        (200, vec![200])
    );
}
