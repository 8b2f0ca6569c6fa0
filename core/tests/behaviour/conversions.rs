//! What `?` makes of another system's error inside a step.

use std::future::pending;
use std::time::Duration;

use tidegate_core::BoxError;
use tidegate_core::admission::{PoolError, Refusal, Tenant};
use tidegate_core::journal::{Action, Journal};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::scope::StepErrorKind::{Cancelled, Failed, TimedOut, Transient};
use tidegate_core::scope::{Cause, StepError, StepErrorKind};
use tidegate_core::time::Timer;

use crate::support::{clock, root, start};

/// The kind of an error, which a box must not change.
#[track_caller]
fn kind<E: Into<StepError> + Into<BoxError>>(error: impl Fn() -> E) -> StepErrorKind {
    let (bare, boxed): (StepError, BoxError) = (error().into(), error().into());
    assert_eq!(bare.kind(), StepError::from(boxed).kind());
    bare.kind()
}

#[test]
fn only_what_may_pass_is_worth_retrying() {
    let lifecycle = Lifecycle::new();
    lifecycle.close();
    assert_eq!(kind(|| lifecycle.admit().unwrap_err()), Failed);
    assert_eq!(kind(|| Refusal::<Tenant>::Closed), Failed);
    assert_eq!(
        kind(|| Refusal::<Tenant>::QueueFull { limit: 1 }),
        Transient
    );
    assert_eq!(
        kind(|| PoolError::Refused(Refusal::QueueFull { limit: 1 })),
        Transient
    );
    assert_eq!(kind(|| PoolError::Stopped(Cause::Host.into())), Cancelled);
    let late = start(clock().timeout(Duration::ZERO, pending::<()>())).done();
    assert_eq!(kind(|| late.unwrap_err()), TimedOut);
}

#[test]
fn a_box_hides_no_kind() {
    assert_eq!(
        kind(|| BoxError::from(StepError::transient("busy"))),
        Transient
    );
    assert_eq!(
        StepError::from(BoxError::from(Cause::Abandoned)).cause(),
        Some(&Cause::Abandoned)
    );
    assert_eq!(kind(|| BoxError::from(Cause::Abandoned)), Cancelled);
    assert_eq!(kind(|| BoxError::from("disk full")), Failed);
}

#[test]
fn an_unknown_effect_is_never_retried_and_is_named() {
    let (mail, scope) = (Journal::memory().claim_blocking("mail").unwrap(), root());
    let dispatch = |payload| {
        let lost = |_| Err(StepError::transient("no reply").into());
        mail.dispatch_blocking(&scope, Action::new("order-17", payload), lost)
            .unwrap_err()
    };
    for payload in ["first", "first", "another"] {
        let error = dispatch(payload);
        assert!(error.to_string().starts_with("\"order-17\": a"), "{error}");
        assert_eq!(kind(|| dispatch(payload)), Failed);
    }
    scope.cancel();
    assert_eq!(kind(|| dispatch("first")), Cancelled);
}
