//! What a client is told of a handler's error.

use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::Value;
use tidegate_core::admission::{PoolError, Refusal, Tenant};
use tidegate_core::journal::{
    Action, DispatchError, Journal, JournalError, Outcome, StoreError, StoreErrorKind,
};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::readiness::Readiness;
use tidegate_core::runtime::{Threads, block_on};
use tidegate_core::scope::{Cause, Scope, StepError};
use tidegate_core::supervisor::{Restart, SuperviseOptions, Supervised, Supervisor};
use tidegate_core::{BoxError, Generation};
use tidegate_http::error_response;

const SECRET: &str = "db-7.internal";

#[track_caller]
fn told(error: impl Into<BoxError>) -> String {
    let response = error_response(error);
    let status = response.status().as_u16();
    assert_eq!(
        response.headers().contains_key("retry-after"),
        matches!(status, 429 | 503)
    );
    let body = block_on(response.into_body().collect()).unwrap().to_bytes();
    let json: Value = serde_json::from_slice(&body).unwrap();
    assert!(!json.to_string().contains(SECRET), "{json}");
    format!("{status} {}", json["error"].as_str().unwrap())
}

#[test]
fn a_step_is_told_by_its_kind() {
    let late = Scope::root(Threads)
        .child_within(SECRET, Duration::ZERO)
        .unwrap();
    assert_eq!(told(late.check().unwrap_err()), "503 timed_out");
    assert_eq!(told(StepError::from(Cause::Host)), "503 cancelled");
    assert_eq!(told(Cause::Abandoned), "503 cancelled");
    assert_eq!(told(JournalError::Closed), "503 unavailable");
    let db = Readiness::<()>::new("db", Generation::FIRST).unwrap();
    assert_eq!(
        told(db.until_lost_blocking(Duration::ZERO).unwrap_err()),
        "503 timed_out"
    );
    db.fail(Generation::FIRST, SECRET).unwrap();
    assert_eq!(told(db.lost().unwrap()), "503 unavailable");
    assert_eq!(told(StepError::transient(SECRET)), "503 unavailable");
    assert_eq!(told(StepError::failed(SECRET)), "500 internal");
    assert_eq!(told(SECRET), "500 internal");
}

#[test]
fn a_service_that_has_given_up_is_unavailable() {
    let mut supervisor = Supervisor::new(Threads);
    let once = SuperviseOptions::new().restart(Restart::never());
    let db: Supervised = supervisor.supervise_with("db", once, async |_| Err(SECRET.into()));
    let _running = supervisor.start().unwrap();
    let waited = db.wait_blocking(&Scope::root(Threads), Duration::from_secs(60));
    assert_eq!(told(waited.unwrap_err()), "503 unavailable");
    assert_eq!(
        told(block_on(db.until_ready()).unwrap_err()),
        "503 unavailable"
    );
}

#[test]
fn a_refusal_is_the_same_from_a_step_or_a_pool() {
    let (tenant, lifecycle) = (Tenant::new("acme").unwrap(), Lifecycle::new());
    let full = Refusal::TenantAtCapacity { tenant, limit: 1 };
    assert_eq!(
        told(StepError::from(full.clone())),
        "429 tenant_at_capacity"
    );
    assert_eq!(
        told(PoolError::Refused(full.clone())),
        "429 tenant_at_capacity"
    );
    assert_eq!(told(full), "429 tenant_at_capacity");

    lifecycle.close();
    let closed = lifecycle.admit().unwrap_err();
    assert_eq!(told(StepError::from(closed)), "503 closed");
    assert_eq!(told(PoolError::Closed(closed)), "503 closed");
    assert_eq!(
        told(StepError::failed(PoolError::Closed(closed))),
        "503 closed"
    );
    assert_eq!(told(closed), "503 closed");
}

#[test]
fn a_dispatch_is_told_by_whether_it_may_be_repeated() {
    let (journal, scope) = (Journal::memory(), Scope::root(Threads));
    let mail = journal.claim_blocking("mail").unwrap();
    let send = |name, payload| {
        mail.dispatch_blocking(&scope, Action::new(name, payload), |_| Err(SECRET.into()))
            .unwrap_err()
    };
    assert_eq!(told(send("a", "")), "409 unknown");
    assert_eq!(told(StepError::from(send("a", "other"))), "409 conflict");
    let running = mail.dispatch_blocking(&scope, Action::new("b", ""), |_| {
        Ok(Outcome::applied(told(send("b", ""))))
    });
    assert_eq!(running.unwrap().receipt(), b"409 in_progress");

    let busy = DispatchError::Journal(JournalError::Contended);
    assert_eq!(told(busy), "503 unavailable");
    let store = |kind| DispatchError::Journal(StoreError::new(kind, SECRET).into());
    assert_eq!(told(store(StoreErrorKind::Unavailable)), "503 unavailable");
    assert_eq!(told(store(StoreErrorKind::Denied)), "500 internal");

    let _successor = mail.replace_blocking().unwrap();
    assert_eq!(told(send("c", "")), "503 fenced");
}
