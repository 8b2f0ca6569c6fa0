//! Ids, the broker over both storages, and the fence.
#![cfg(not(loom))]

use std::sync::mpsc;
use std::thread;

use tidegate_core::Digest;
use tidegate_core::fencing::*;
use tidegate_core::storage::{Fixed, Growable, Storage};

const A: EnvironmentId = EnvironmentId::new(0xa).unwrap();
const B: EnvironmentId = EnvironmentId::new(0xb).unwrap();

fn epoch(number: u64) -> Epoch {
    Epoch::new(number).unwrap()
}

fn token(number: u64) -> Token {
    Token::new(A, epoch(number))
}

fn superseded(presented: u64, current: u64) -> Fenced {
    Fenced::Superseded {
        environment: A,
        presented: epoch(presented),
        current: epoch(current),
    }
}

#[test]
fn ids_are_32_hex_digits_and_never_zero() {
    assert_eq!(A.to_string(), "0000000000000000000000000000000a");
    assert_eq!("0000000000000000000000000000000A".parse(), Ok(A));
    assert_eq!(RunId::new(0), None);
    assert_eq!("0".repeat(32).parse::<RunId>(), Err(ParseIdError::Zero));
    assert_eq!(
        "abc".parse::<ActionId>(),
        Err(ParseIdError::Length { len: 3 })
    );
    assert_eq!(
        format!("+{}", "1".repeat(31)).parse::<ActionId>(),
        Err(ParseIdError::Digit { index: 0 })
    );
    assert_eq!(
        format!("{}é", "1".repeat(30)).parse::<ActionId>(),
        Err(ParseIdError::Digit { index: 30 })
    );
}

#[test]
fn names_derive_the_documented_ids() {
    let documented = |text: &str| Digest::of(text.as_bytes()).to_string()[..32].to_owned();
    assert_eq!(
        RunId::from_name("x").to_string(),
        documented("tidegate run\0x")
    );
    assert_eq!(
        ActionId::from_name("x").to_string(),
        documented("tidegate action\0x")
    );
    assert_eq!(
        EnvironmentId::from_name("x").to_string(),
        documented("tidegate environment\0x")
    );
}

#[test]
fn a_token_shows_its_epoch_and_environment() {
    assert_eq!(token(7).to_string(), format!("epoch 7 of environment {A}"));
}

#[test]
fn a_token_crosses_a_wire_as_json() {
    let text = format!(r#"{{"environment":"{A}","epoch":7}}"#);
    assert_eq!(serde_json::to_string(&token(7)).unwrap(), text);
    assert_eq!(serde_json::from_str::<Token>(&text).unwrap(), token(7));
    assert!(serde_json::from_str::<Token>(&text.replace('7', "0")).is_err());
    let zero = serde_json::from_str::<Token>(&text.replace("0a", "00")).unwrap_err();
    assert!(
        zero.to_string().starts_with("an id cannot be zero"),
        "{zero}"
    );
}

#[test]
fn counters_start_at_one_and_never_wrap() {
    assert_eq!((Attempt::FIRST.get(), Epoch::FIRST.get()), (1, 1));
    assert_eq!((Attempt::new(0), Epoch::new(0)), (None, None));
    assert_eq!(Attempt::new(u32::MAX).unwrap().next(), None);
    assert_eq!(epoch(u64::MAX).next(), None);
}

#[test]
fn the_default_revision_is_the_digest_of_nothing() {
    let attempt = ActionKey::new(A.into(), ActionId::from_name("x")).attempt(Attempt::FIRST);
    assert_eq!(
        EffectKey::new(attempt, Digest::of(b"x"), token(1)).revision(),
        Digest::of(b"")
    );
}

macro_rules! on_both_storages {
    ($($case:ident),*) => {
        mod growable { $(#[test] fn $case() { super::$case::<super::Growable>() })* }
        mod fixed { $(#[test] fn $case() { super::$case::<super::Fixed<2>>() })* }
    };
}

on_both_storages!(
    register_replace_and_close,
    only_the_current_epoch_is_authorized,
    adoption_follows_the_highest_epoch,
    adoption_refusals_are_distinct,
    the_last_epoch_has_no_successor,
    a_claim_elsewhere_ends_the_hold
);

fn register_replace_and_close<S: Storage>() {
    let mut broker = Broker::<S>::new();
    let unknown = ClaimError::NotHeld(Fenced::UnknownEnvironment { environment: A });
    assert_eq!(
        (broker.replace(A), broker.close(A), broker.epoch(A)),
        (Err(unknown), Err(unknown), None)
    );
    assert_eq!(broker.register(A), Ok(token(1)));
    assert_eq!(
        broker.register(A),
        Err(ClaimError::AlreadyRegistered {
            environment: A,
            epoch: epoch(1)
        })
    );
    assert_eq!(broker.replace(A), Ok(token(2)));
    assert!(broker.is_open(A));
    assert_eq!((broker.close(A), broker.close(A)), (Ok(()), Ok(())));
    assert_eq!(
        (broker.epoch(A), broker.is_open(A)),
        (Some(epoch(2)), false)
    );
    assert_eq!(
        broker.replace(A),
        Err(ClaimError::NotHeld(Fenced::Closed { environment: A }))
    );
    assert_eq!(
        broker.register(A),
        Err(ClaimError::AlreadyRegistered {
            environment: A,
            epoch: epoch(2)
        })
    );
}

fn only_the_current_epoch_is_authorized<S: Storage>() {
    let mut broker = Broker::<S>::new();
    assert_eq!(
        broker.authorize(token(1)).unwrap_err(),
        Fenced::UnknownEnvironment { environment: A }
    );
    broker.register(A).unwrap();
    let first = broker.authorize(token(1)).unwrap();
    assert_eq!(
        (first.token(), broker.revalidate(&first)),
        (token(1), Ok(()))
    );
    broker.replace(A).unwrap();
    assert_eq!(broker.revalidate(&first), Err(superseded(1, 2)));
    let never = Fenced::NeverIssued {
        environment: A,
        presented: epoch(3),
        current: epoch(2),
    };
    assert_eq!(broker.authorize(token(3)).unwrap_err(), never);
    let second = broker.authorize(token(2)).unwrap();
    broker.close(A).unwrap();
    assert_eq!(
        broker.revalidate(&second),
        Err(Fenced::Closed { environment: A })
    );
}

fn adoption_follows_the_highest_epoch<S: Storage>() {
    let mut broker = Broker::<S>::new();
    assert_eq!(broker.adopt(A, History::Claimed(epoch(7))), Ok(token(8)));
    broker.close(A).unwrap();
    assert_eq!(
        broker.adopt(A, History::Claimed(epoch(7))),
        Ok(token(9)),
        "a stale history must not repeat an epoch"
    );
    assert_eq!(
        broker.claim(B, History::OtherEnvironments),
        Ok(Token::new(B, Epoch::FIRST))
    );
}

fn adoption_refusals_are_distinct<S: Storage>() {
    let mut broker = Broker::<S>::new();
    assert_eq!(
        broker.adopt(A, History::Empty),
        Err(ClaimError::NothingToAdopt)
    );
    assert_eq!(
        broker.adopt(A, History::OtherEnvironments),
        Err(ClaimError::OtherEnvironments { environment: A })
    );
    assert_eq!(
        broker.adopt(A, History::Unreadable),
        Err(ClaimError::Unreadable)
    );
    assert_eq!(
        broker.claim(A, History::Unreadable),
        Err(ClaimError::Unreadable)
    );
    assert_eq!(broker.epoch(A), None);
    broker.register(A).unwrap();
    let held = Err(ClaimError::AlreadyRegistered {
        environment: A,
        epoch: epoch(1),
    });
    assert_eq!(broker.adopt(A, History::Claimed(epoch(1))), held);
    assert_eq!(broker.claim(A, History::Claimed(epoch(1))), held);
}

fn the_last_epoch_has_no_successor<S: Storage>() {
    let mut broker = Broker::<S>::new();
    let exhausted = Err(ClaimError::Exhausted { environment: A });
    assert_eq!(
        broker.adopt(A, History::Claimed(epoch(u64::MAX))),
        exhausted
    );
    broker
        .adopt(A, History::Claimed(epoch(u64::MAX - 1)))
        .unwrap();
    assert_eq!(broker.replace(A), exhausted);
    assert!(broker.authorize(token(u64::MAX)).is_ok());
}

fn a_claim_elsewhere_ends_the_hold<S: Storage>() {
    let mut broker = Broker::<S>::new();
    broker.register(A).unwrap();
    broker.observe(token(1));
    assert!(broker.is_open(A));
    broker.observe(token(4));
    assert_eq!(broker.authorize(token(1)).unwrap_err(), superseded(1, 4));
    assert!(
        broker.authorize(token(4)).is_err(),
        "another owner's epoch is not ours to use"
    );
}

#[test]
fn a_full_broker_refuses_and_keeps_what_it_has() {
    let mut broker = Broker::<Fixed<1>>::new();
    broker.register(A).unwrap();
    assert_eq!(
        broker.register(B),
        Err(ClaimError::TableFull { capacity: 1 })
    );
    assert_eq!((broker.epoch(B), broker.replace(A)), (None, Ok(token(2))));
}

#[test]
fn a_growable_broker_holds_many_environments() {
    let mut broker = Broker::<Growable>::new();
    let ids = || (1..=5000).map(|id| EnvironmentId::new(id).unwrap());
    ids().for_each(|id| assert!(broker.register(id).is_ok()));
    ids().for_each(|id| assert_eq!(broker.replace(id), Ok(Token::new(id, epoch(2)))));
}

#[test]
fn a_newer_write_raises_the_fence() {
    let fence = Fence::new(A, Vec::new());
    for (number, expected) in [
        (1, Ok(())),
        (3, Ok(())),
        (2, Err(superseded(2, 3))),
        (3, Ok(())),
    ] {
        assert_eq!(
            fence.apply(token(number), |rows| rows.push(number)),
            expected
        );
    }
    assert_eq!(
        fence.raise(Token::new(B, epoch(9))),
        Err(Fenced::UnknownEnvironment { environment: B })
    );
    assert_eq!(
        (fence.read(Vec::clone), fence.token()),
        (vec![1, 3, 3], token(3))
    );
    assert_eq!(
        Watermark::restore(fence.token()).raise(token(2)),
        Err(superseded(2, 3))
    );
}

#[test]
fn raising_waits_out_a_write_that_is_past_the_fence() {
    let fence = Fence::new(A, 0);
    let (entered, inside) = mpsc::channel();
    thread::scope(|threads| {
        threads.spawn(|| {
            fence.apply(token(1), |writes| {
                entered.send(()).unwrap();
                (0..1000).for_each(|_| thread::yield_now());
                *writes += 1;
            })
        });
        inside.recv().unwrap();
        fence.raise(token(2)).unwrap();
        assert_eq!(fence.read(|writes| *writes), 1);
    });
}

#[test]
fn the_static_handles_run_the_same_machines() {
    use tidegate_core::fixed;
    static BROKER: fixed::Broker<1> = fixed::Broker::new();
    static SPEED: fixed::Fence<u16> = fixed::Fence::new(A, 0);

    assert_eq!(
        BROKER.adopt(A, History::Empty),
        Err(ClaimError::NothingToAdopt)
    );
    let old = BROKER.authorize(BROKER.register(A).unwrap()).unwrap();
    assert_eq!(
        BROKER.register(B),
        Err(ClaimError::TableFull { capacity: 1 })
    );
    assert_eq!(SPEED.apply(old.token(), |speed| *speed = 100), Ok(()));

    thread::spawn(|| SPEED.raise(BROKER.replace(A).unwrap()))
        .join()
        .unwrap()
        .unwrap();
    assert_eq!(BROKER.revalidate(&old), Err(superseded(1, 2)));
    assert_eq!(
        SPEED.apply(old.token(), |speed| *speed = 900),
        Err(superseded(1, 2))
    );
    assert_eq!((SPEED.read(|speed| *speed), SPEED.token()), (100, token(2)));

    BROKER.close(A).unwrap();
    BROKER.observe(token(5));
    assert_eq!(
        (BROKER.epoch(A), BROKER.is_open(A)),
        (Some(epoch(5)), false)
    );
    assert_eq!(BROKER.claim(A, History::Claimed(epoch(5))), Ok(token(6)));
}
