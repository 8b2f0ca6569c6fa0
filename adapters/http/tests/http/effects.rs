//! A request that is dropped in the middle of an effect.

use std::future::pending;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Request};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};
use http::StatusCode;
use tidegate_core::admission::{Admission, Policy};
use tidegate_core::journal::{Action, AttemptStage, Journal, Outcome, Owner};
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_core::scope::Scope;
use tidegate_core::time::Timer;
use tidegate_http::{DrainLayer, FairLayer};
use tower::ServiceExt;

use crate::app::App;

const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    runtime: ManualRuntime,
    app: App,
    owner: Owner,
}

/// A handler whose effect takes as many seconds as its path says, and which then never answers.
fn routes(owner: &Owner) -> Router {
    let owner = owner.clone();
    let charge = async move |Extension(scope): Extension<Scope>, Path(seconds): Path<u32>| {
        let effect = async |_| {
            Ok(scope
                .sleep(seconds * SECOND)
                .await
                .map(|()| Outcome::applied(""))?)
        };
        let _recorded = owner
            .dispatch(&scope, Action::new("order", ""), effect)
            .await;
        pending::<()>().await;
    };
    Router::new().route("/{seconds}", get(charge))
}

fn request(seconds: u32) -> Request {
    Request::get(format!("/{seconds}"))
        .header("x-tenant", "a")
        .body(Body::empty())
        .unwrap()
}

fn count(owner: &Owner, stage: AttemptStage) -> usize {
    owner.journal().status_blocking().unwrap().count(stage)
}

impl Rig {
    fn new() -> Self {
        let runtime = ManualRuntime::new();
        let app = App::with(Admission::with_timer(
            Policy::builder(1).build().unwrap(),
            runtime.clone(),
        ));
        Self {
            runtime,
            app,
            owner: Journal::memory().claim_blocking("env").unwrap(),
        }
    }

    fn fair(&self) -> Router {
        routes(&self.owner).layer(self.app.fair_layer())
    }

    fn drained(&self, routes: Router) -> Router {
        routes.layer(DrainLayer::new(
            self.runtime.clone(),
            self.app.lifecycle.clone(),
        ))
    }

    fn hang_up_on(&self, seconds: u32) {
        let call = self
            .runtime
            .spawn(self.drained(self.fair()).oneshot(request(seconds)));
        self.runtime.run_until_stalled();
        call.abort();
    }

    /// The guards and the permits that are held after `time`.
    fn held_after(&self, time: Duration) -> (usize, usize) {
        self.runtime.block_on(self.runtime.sleep(time));
        self.runtime.run_until_stalled();
        (
            self.app.lifecycle.in_flight(),
            self.app.fair.load().in_flight,
        )
    }
}

#[test]
fn it_runs_on_with_its_guard_and_permit_until_the_outcome_is_recorded_and_no_longer() {
    let rig = Rig::new();
    rig.hang_up_on(10);
    assert_eq!(rig.held_after(9 * SECOND), (1, 1));
    assert_eq!(rig.held_after(SECOND), (0, 0));
    assert_eq!(count(&rig.owner, AttemptStage::Applied), 1);
}

#[test]
fn one_that_never_ends_is_given_up_after_five_minutes() {
    let rig = Rig::new();
    rig.hang_up_on(1000);
    assert_eq!(rig.held_after(299 * SECOND), (1, 1));
    assert_eq!(rig.held_after(SECOND), (0, 0));
    assert_eq!(rig.owner.journal().unknowns_blocking().unwrap().len(), 1);
}

#[test]
fn the_shutdowns_deadline_still_ends_it() {
    let rig = Rig::new();
    rig.hang_up_on(10);
    assert_eq!(rig.held_after(SECOND), (1, 1));
    rig.app.lifecycle.abandon();
    assert_eq!(rig.held_after(Duration::ZERO), (0, 0));
}

#[test]
fn a_timeout_between_the_layers_answers_and_leaves_it_running() {
    let rig = Rig::new();
    let timer = rig.runtime.clone();
    let timeout = from_fn(move |request: Request, next: Next| {
        let limited = timer.timeout(SECOND, next.run(request));
        async {
            limited
                .await
                .unwrap_or_else(|_| StatusCode::GATEWAY_TIMEOUT.into_response())
        }
    });
    let call = rig.drained(rig.fair().layer(timeout)).oneshot(request(10));
    assert_eq!(rig.runtime.block_on(call).unwrap().status(), 504);
    assert_eq!(rig.held_after(8 * SECOND), (1, 1));
    assert_eq!(rig.held_after(SECOND), (0, 0));
    assert_eq!(count(&rig.owner, AttemptStage::Applied), 1);
}

#[test]
fn under_a_fair_layer_alone_it_goes_on_in_its_own_runtime() {
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let owner = Journal::memory().claim_blocking("env").unwrap();
    let dispatcher = owner.clone();
    let charge = async move |Extension(scope): Extension<Scope>| {
        let effect = async |_| {
            // The second timer is made after the hang-up, and panics outside tokio.
            for _ in 0..2 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Ok(Outcome::applied(""))
        };
        let _recorded = dispatcher
            .dispatch(&scope, Action::new("order", ""), effect)
            .await;
    };
    let pool = Admission::new(Policy::builder(1).build().unwrap());
    let router = Router::new()
        .route("/1", get(charge))
        .layer(FairLayer::by_header(pool.clone(), "x-tenant").unwrap());
    tokio.block_on(async {
        assert!(
            futures_lite::future::poll_once(router.oneshot(request(1)))
                .await
                .is_none()
        );
        drop(pool.acquire(&"b".parse().unwrap()).await.unwrap());
    });
    assert_eq!(count(&owner, AttemptStage::Applied), 1);
}
