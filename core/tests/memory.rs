//! Warm paths allocate nothing, and memory follows what is live.
#![cfg(not(loom))]

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use allocation_counter::measure;
use tidegate_core::Generation;
use tidegate_core::admission::{Admission, Charge, Policy, Tenant};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::readiness::Readiness;
use tidegate_core::scope::Scope;
use tidegate_core::time::ManualClock;

const FIRST: Generation = Generation::FIRST;
const SECOND: Duration = Duration::from_secs(1);
const MILLION: u32 = 1_000_000;

fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[track_caller]
fn at_once<F: Future>(future: F) -> F::Output {
    let Poll::Ready(output) = poll(&mut pin!(future)) else {
        panic!("it had to wait")
    };
    output
}

#[track_caller]
fn assert_no_allocation(mut cycle: impl FnMut()) {
    cycle();
    assert_eq!(measure(|| (0..1000).for_each(|_| cycle())).count_total, 0);
}

/// After 20,000 cycles, the rest of a million keep not one byte more.
#[track_caller]
fn assert_flat(mut cycle: impl FnMut(u32)) {
    (0..20_000).for_each(&mut cycle);
    let kept = measure(|| (20_000..MILLION).for_each(cycle)).bytes_current;
    assert!(kept <= 0, "{kept} bytes");
}

fn pool<K: tidegate_core::admission::Key>(
    permits: usize,
    charge: Charge,
) -> (Admission<K>, ManualClock) {
    let (policy, clock) = (Policy::builder(permits).charge(charge), ManualClock::new());
    (
        Admission::with_timer(policy.build().unwrap(), clock.clone()),
        clock,
    )
}

#[test]
fn the_counter_sees_an_allocation() {
    let root = Scope::root(ManualClock::new());
    assert!(measure(|| drop(root.child("step"))).count_total > 0);
}

#[test]
fn admit_and_release_allocate_nothing() {
    let gate = Lifecycle::new();
    assert_no_allocation(|| {
        drop((
            gate.admit().unwrap().follow_up(),
            gate.admit_owned().unwrap(),
        ));
    });
}

#[test]
fn a_permit_that_is_free_allocates_nothing() {
    for charge in [Charge::Count, Charge::Time] {
        let ((pool, _), acme) = (pool(4, charge), Tenant::new("acme").unwrap());
        assert_no_allocation(|| {
            let _first = pool.try_acquire(&acme).unwrap();
            let _second = at_once(pool.acquire(&acme).within(SECOND)).unwrap();
            let _third = at_once(pool.acquire_owned(acme.clone())).unwrap();
        });
    }
}

#[test]
fn a_permit_that_is_queued_for_allocates_nothing() {
    for charge in [Charge::Count, Charge::Time] {
        let (pool, clock) = pool(1, charge);
        let tenants = ["a", "b", "c"].map(|name| Tenant::new(name).unwrap());
        assert_no_allocation(|| {
            let held = pool.try_acquire(&tenants[0]).unwrap();
            let mut waiters: [_; 30] =
                std::array::from_fn(|index| pool.acquire(&tenants[index % 3]));
            assert!(waiters.iter_mut().all(|waiter| poll(waiter).is_pending()));
            clock.advance(SECOND);
            drop(held);
            while pool.load().in_flight > 0 {
                waiters.iter_mut().for_each(|waiter| drop(poll(waiter)));
            }
        });
    }
}

#[test]
fn a_wait_on_a_settled_readiness_allocates_nothing() {
    let (db, scope) = (
        Readiness::new("db", FIRST).unwrap(),
        Scope::root(ManualClock::new()),
    );
    db.ready(FIRST, 7).unwrap();
    assert_no_allocation(|| {
        assert_eq!(at_once(db.until_ready()), Ok(&7));
        at_once(db.wait(&scope, SECOND)).unwrap().detach();
    });
}

#[test]
fn a_new_scopes_wait_on_a_settled_readiness_allocates_nothing() {
    let (db, root) = (
        Readiness::new("db", FIRST).unwrap(),
        Scope::root(ManualClock::new()),
    );
    db.ready(FIRST, 7).unwrap();
    let mut requests: Vec<_> = (0..1001).map(|_| root.child("request").unwrap()).collect();
    assert_no_allocation(|| {
        assert_eq!(
            *at_once(db.wait(&requests.pop().unwrap(), SECOND)).unwrap(),
            7
        );
    });
}

#[test]
fn a_parked_wait_allocates_nothing() {
    let (gate, db) = (Lifecycle::new(), Readiness::<()>::new("db", FIRST).unwrap());
    let scope = Scope::root(ManualClock::new());
    assert_no_allocation(|| {
        assert!(poll(&mut gate.closed()).is_pending() && poll(&mut db.until_ready()).is_pending());
        assert!(poll(&mut scope.cancelled()).is_pending());
    });
}

#[test]
fn a_million_tenants_leave_nothing_behind_served_or_not() {
    let (pool, _) = pool(1, Charge::Count);
    assert_flat(|number| {
        let _served = pool.try_acquire(&number).unwrap();
        if number % 4 == 0 {
            assert!(poll(&mut pool.acquire(&(MILLION + number))).is_pending());
        }
    });
}

#[test]
fn a_million_debtors_leave_a_bounded_table() {
    let (pool, clock) = pool(1, Charge::Time);
    let mut held = Some(pool.try_acquire_owned(&MILLION).unwrap());
    assert_flat(|number| {
        let mut next = pool.acquire_owned(number);
        assert!(poll(&mut next).is_pending());
        clock.advance(SECOND);
        held = None;
        held = Some(at_once(next).unwrap());
    });
}

#[test]
fn a_million_dependant_scopes_never_fill_the_cap() {
    let db = Readiness::builder("db", FIRST)
        .max_dependants(1)
        .build()
        .unwrap();
    db.ready(FIRST, ()).unwrap();
    let root = Scope::root(ManualClock::new());
    assert_flat(|_| drop(at_once(db.wait(&root.child("request").unwrap(), SECOND)).unwrap()));
}

#[test]
fn a_million_abandoned_waits_never_fill_the_cap() {
    let db = Readiness::<()>::builder("db", FIRST)
        .max_dependants(1)
        .build()
        .unwrap();
    let root = Scope::root(ManualClock::new());
    assert_flat(|_| assert!(poll(&mut pin!(db.wait(&root, Duration::MAX))).is_pending()));
}

#[test]
fn a_long_lived_scope_and_gate_forget_what_has_ended() {
    let (gate, clock) = (Lifecycle::new(), ManualClock::new());
    let root = Scope::root(clock.clone());
    let grown = measure(|| {
        for _ in 0..50_000 {
            let db = Readiness::new("db", FIRST).unwrap();
            db.ready(FIRST, ()).unwrap();
            at_once(db.wait(&root, SECOND)).unwrap().detach();
            assert!(poll(&mut pin!(gate.scope(clock.clone()).sleep(SECOND))).is_pending());
        }
    });
    assert!(grown.bytes_max < 16_384, "{grown:?}");
}

#[test]
fn most_of_a_burst_is_given_back() {
    let (pool, _) = pool(200_000, Charge::Count);
    let burst = measure(|| {
        drop(
            (0..200_000)
                .map(|tenant| pool.try_acquire(&tenant))
                .collect::<Vec<_>>(),
        );
    });
    assert!(
        burst.bytes_current < burst.bytes_max as i64 / 10,
        "{burst:?}"
    );
}
