//! A full fixed table is a typed refusal that loses nobody.

use tidegate_core::admission::{Charge, Refusal, Scheduler};
use tidegate_core::checked;
use tidegate_core::fixed::{Admission, Lifecycle, Name, Readiness, WaitError};
use tidegate_core::storage::Fixed;
use tidegate_core::time::Instant;

use crate::support::{FIRST, NEVER, clock, ms, start};
use crate::terms::{Terms, permits};

#[track_caller]
fn capacity<T>(answer: Result<T, Refusal<char>>) -> usize {
    match answer {
        Err(Refusal::TableFull(full)) => full.capacity,
        _ => panic!("the table was not full"),
    }
}

#[test]
fn a_lifecycle_refuses_one_wait_too_many() {
    let gate = Lifecycle::<2>::new();
    let (_guard, first, second) = (gate.admit(), start(gate.closed()), start(gate.draining()));
    assert_eq!(
        start(gate.abandoned()).done().unwrap_err().to_string(),
        "the table is full (capacity 2)"
    );
    assert!(start(gate.idle(&clock(), NEVER)).done().is_err());
    gate.drain();
    let third = start(gate.closed());
    assert_eq!(start(gate.draining()).done(), Ok(()));
    gate.close();
    assert_eq!([first.done(), second.done(), third.done()], [Ok(()); 3]);
}

#[test]
fn a_readiness_refuses_one_wait_too_many() {
    let db = Readiness::<u8, 1>::new(checked!(Name::new("db")), FIRST);
    let first = start(db.until_ready());
    assert!(
        matches!(start(db.until_ready()).done(), Err(WaitError::TableFull(full)) if full.capacity == 1)
    );
    assert!(start(db.until_lost(FIRST)).done().is_err());
    db.ready(FIRST, 7).unwrap();
    assert_eq!(first.done(), Ok((FIRST, 7)));
    assert!(start(db.until_lost(FIRST)).is_pending());
}

#[test]
fn a_pool_refuses_one_waiter_too_many() {
    let pool = Admission::<char, 4, 1>::new(permits(1).static_policy());
    let (held, first) = (pool.try_acquire(&'a'), start(pool.acquire(&'b')));
    assert_eq!(capacity(start(pool.acquire(&'c')).done()), 1);
    assert_eq!((pool.load().queued, pool.load_of(&'c').queued), (1, 0));
    drop(held);
    let _permit = first.done().unwrap();
    assert!(start(pool.acquire(&'c')).is_pending());
}

#[test]
fn a_pool_refuses_one_tenant_too_many() {
    let pool = Admission::<char, 1, 4>::new(permits(2).static_policy());
    let first = pool.try_acquire(&'a');
    assert_eq!(capacity(pool.try_acquire(&'b')), 1);
    let second = pool.try_acquire(&'a').unwrap();
    assert_eq!(capacity(start(pool.acquire(&'b')).done()), 1);
    drop((first, second));
    assert!(pool.try_acquire(&'b').is_ok());
}

#[test]
fn a_debtor_gives_its_entry_to_a_new_tenant() {
    let pool = Admission::<char, 2, 4>::new(
        Terms {
            charge: Charge::Time,
            ..permits(1)
        }
        .static_policy(),
    );
    let (held, waiter) = (pool.try_acquire(&'a'), start(pool.acquire(&'b')));
    clock().advance(ms(1000));
    drop(held);
    let newcomer = start(pool.acquire(&'c'));
    drop(waiter.done().unwrap());
    assert!(newcomer.done().is_ok());
}

#[test]
fn tables_of_no_entries_refuse_everything() {
    let pool = Admission::<char, 0, 0>::new(permits(1).static_policy());
    assert_eq!(capacity(pool.try_acquire(&'a')), 0);
    let pool = Admission::<char, 1, 0>::new(permits(1).static_policy());
    let _held = pool.try_acquire(&'a').unwrap();
    assert_eq!(capacity(start(pool.acquire(&'a')).done()), 0);
}

/// The payload is a waker, which must not be dropped under the lock.
#[test]
fn a_refused_arrival_makes_no_payload() {
    let mut scheduler = Scheduler::<_, Fixed<1>, Fixed<4>>::new(permits(1).static_policy());
    let _held = scheduler.try_arrive(&'a', &Instant::ZERO).unwrap();
    assert_eq!(
        capacity(scheduler.arrive(&'b', &Instant::ZERO, || panic!("made"))),
        1
    );
}
