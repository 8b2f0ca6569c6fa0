//! What errors say, and what they keep.

use std::error::Error;
use std::io;

use tidegate_core::admission::{Policy, Refusal};
use tidegate_core::journal::{Action, Journal};
use tidegate_core::lifecycle::Plan;
use tidegate_core::readiness::Readiness;
use tidegate_core::runtime::ManualRuntime;
use tidegate_core::scope::StepErrorKind::{Cancelled, Failed, TimedOut, Transient};
use tidegate_core::scope::{Cause, Retry, Scope, StepError, StepErrorKind, Tenant};
use tidegate_core::{BoxError, SettingValue};

use crate::support::{FIRST, ms, root};

/// Its kind after each way of wrapping it.
#[track_caller]
fn wrapped<E: Error + Send + Sync + 'static>(error: impl Fn() -> E) -> StepErrorKind {
    let boxed: [BoxError; 3] = [
        anyhow::Error::from(error()).into(),
        anyhow::Error::from(error()).context("while paying").into(),
        io::Error::other(error()).into(),
    ];
    let kinds = boxed.map(|error| StepError::from(error).kind());
    assert_eq!(kinds, [kinds[0]; 3]);
    kinds[0]
}

#[test]
fn a_wrapper_hides_no_kind_whatever_the_key() {
    assert_eq!(
        wrapped(|| Refusal::<u64>::QueueFull { limit: 1 }),
        Transient
    );
    assert_eq!(wrapped(|| Refusal::<&str>::Closed), Failed);
    assert_eq!(wrapped(|| Cause::Host), Cancelled);
    assert_eq!(wrapped(|| StepError::from(Cause::Host)), Cancelled);
    assert_eq!(wrapped(|| StepError::transient("busy")), Transient);
    assert_eq!(
        wrapped(|| StepError::failed(Refusal::<u8>::QueueFull { limit: 1 })),
        Failed
    );
    assert_eq!(
        wrapped(|| root()
            .child_within("late", ms(0))
            .unwrap()
            .check()
            .unwrap_err()),
        TimedOut
    );
}

#[test]
fn a_wrapped_unknown_effect_is_not_retried_whatever_caused_it() {
    let error = || {
        let mail = Journal::memory().claim_blocking("mail").unwrap();
        let lost = |_| {
            Err(anyhow::Error::from(StepError::transient("no reply"))
                .context("posting")
                .into())
        };
        mail.dispatch_blocking(&root(), Action::new("order-17", ""), lost)
            .unwrap_err()
    };
    assert_eq!(wrapped(error), Failed);
    assert!(
        error().to_string().ends_with("posting: no reply"),
        "{}",
        error()
    );
}

#[test]
fn a_step_keeps_its_cause_as_its_source() {
    let error = StepError::from(io::Error::from(io::ErrorKind::NotFound));
    assert!(error.source().unwrap().is::<io::Error>());
    assert!(
        StepError::transient(io::Error::other("busy"))
            .downcast_ref::<io::Error>()
            .is_some()
    );
}

#[test]
fn an_error_returned_from_main_reads_as_a_sentence() {
    let expired = anyhow::anyhow!("certificate has expired").context("cannot connect");
    let errors: [(BoxError, _); 3] = [
        (
            Policy::<u8>::builder(0).build().unwrap_err().into(),
            "permits is 0, but must be at least 1",
        ),
        (Tenant::new("").unwrap_err().into(), "the name is empty"),
        (
            StepError::transient(expired).into(),
            "cannot connect: certificate has expired",
        ),
    ];
    for (error, sentence) in errors {
        assert_eq!(format!("{error:?}"), sentence);
    }
}

#[test]
fn a_settings_value_and_limit_are_numbers() {
    let error = Policy::<u8>::builder(4).reserve(5).build().unwrap_err();
    assert_eq!(
        (error.value(), error.limit()),
        (SettingValue::Count(5), SettingValue::Count(4))
    );
    let error = Plan::builder().deadline(ms(0)).build().unwrap_err();
    assert_eq!(error.value(), SettingValue::Time(ms(0)));
}

#[test]
fn a_refused_signal_names_its_service_and_ends_a_step() {
    let db = Readiness::new("db", FIRST).unwrap();
    let step = || -> Result<(), StepError> { Ok(db.ready(FIRST, ())?) };
    step().unwrap();
    let error = step().unwrap_err();
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (Failed, r#"service "db": the instance is already ready"#)
    );
}

#[test]
fn however_a_retry_ends_it_keeps_the_last_failure() {
    type End = fn(&Scope) -> bool;
    // Each is called in the second attempt, and says whether that then hangs.
    let ends: [(End, u32, _, &str); 4] = [
        (
            |_| true,
            2,
            TimedOut,
            "call/fetch#2: timed out, after call/fetch#1: busy",
        ),
        (
            |_| true,
            99,
            TimedOut,
            "timed out, after call/fetch#1: busy",
        ),
        (
            |root| (root.cancel(), true).1,
            99,
            Cancelled,
            "stopped by the host, after call/fetch#1: busy",
        ),
        (
            |root| (root.cancel(), false).1,
            99,
            Cancelled,
            "stopped by the host, after call/fetch#2: busy",
        ),
    ];
    for (end, attempts, kind, text) in ends {
        let runtime = ManualRuntime::new();
        let root = Scope::root(runtime.clone())
            .child_within("call", ms(5000))
            .unwrap();
        let (retry, mut calls) = (Retry::new(attempts).unwrap().attempt_timeout(ms(1000)), 0);
        let retried = root.retry("fetch", retry, |_| {
            calls += 1;
            let (is_later, root) = (calls > 1, &root);
            async move {
                if is_later && end(root) {
                    std::future::pending::<()>().await;
                }
                Err::<(), _>(StepError::transient(io::Error::other("busy")))
            }
        });
        let error = runtime.block_on(retried).unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().ends_with(text),
            "{error}"
        );
        assert_eq!(error.cause().is_some(), kind == Cancelled);
        assert!(error.downcast_ref::<io::Error>().is_some());
        assert_eq!(
            StepError::from(BoxError::from(anyhow::Error::from(error))).kind(),
            kind
        );
    }
}
