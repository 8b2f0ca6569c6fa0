//! The handlers. None of them knows about draining, fairness or reloading.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use futures_lite::{future, stream};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;
use serde_json::{Value, json};
use tidegate::Live;
use tidegate::http::events::{Event, EventStream};
use tidegate::http::websocket::Upgrade;
use tidegate::http::{FairLayer, InFlight, Problem};
use tidegate::scope::{Scope, StepError};
use tidegate::stable::{WatchState, Watcher};
use tidegate::supervisor::Supervised;
use tidegate::time::Timer;

use crate::charge::{self, Charges};
use crate::config::Config;
use crate::provider::Provider;

pub(crate) struct App {
    pub(crate) config: Live<Config>,
    pub(crate) watcher: Option<Watcher<Config>>,
    pub(crate) backend: Supervised,
    pub(crate) charges: Charges,
    pub(crate) provider: Option<Provider>,
    pub(crate) metrics: PrometheusHandle,
}

type AppState = State<Arc<App>>;

pub(crate) fn router(app: App, pay: Option<MethodRouter>, fair: FairLayer) -> Router {
    let charge = post(charge::handle).with_state(app.charges.clone());
    let pay = pay.map(|pay| Router::new().route("/pay", pay.route_layer(fair.clone())));
    Router::new()
        .route("/work", get(work).route_layer(fair.clone()))
        .route("/stream", get(chunks).route_layer(fair.clone()))
        .route("/proxy", get(proxy).route_layer(fair.clone()))
        .route("/charge", charge.route_layer(fair))
        .route("/config", get(config))
        .route("/config/state", get(config_state))
        .route("/metrics", get(metrics))
        .route("/events", get(events))
        .route("/ws", get(echo))
        .route("/backend/crash", post(crash))
        .with_state(Arc::new(app))
        .merge(pay.unwrap_or_default().with_state(()))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Work {
    ms: u64,
    block: u8,
}

async fn work(
    State(app): AppState,
    Extension(scope): Extension<Scope>,
    Query(work): Query<Work>,
) -> Response {
    let worked = async {
        // From here on, losing the backend cancels this request's scope.
        let backend = app.backend.wait(&scope, Duration::from_secs(2)).await?;
        metrics::counter!("gateway_backend_calls_total").increment(1);
        match work.block {
            0 => scope.sleep(Duration::from_millis(work.ms)).await?,
            _ => std::thread::sleep(Duration::from_millis(work.ms)),
        }
        Ok::<_, StepError>(backend.generation())
    };
    match worked.await {
        Ok(generation) => {
            Json(json!({ "greeting": app.config.get().greeting, "generation": generation }))
                .into_response()
        }
        Err(error) => {
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", error).into_response()
        }
    }
}

/// The fair layer takes the 502 as a sign of overload.
async fn proxy(State(app): AppState, Extension(scope): Extension<Scope>) -> Response {
    let Some(provider) = &app.provider else {
        return Problem::new(
            StatusCode::NOT_FOUND,
            "no_provider",
            "the gateway was given no --provider",
        )
        .into_response();
    };
    let call = async |_| Ok(provider.work().await?);
    let reply = scope.within("proxy", Duration::from_secs(30), call).await;
    reply.unwrap_or_else(|error| {
        Problem::new(StatusCode::BAD_GATEWAY, "bad_gateway", error).into_response()
    })
}

#[derive(Deserialize)]
#[serde(default)]
struct Chunks {
    chunks: u64,
    ms: u64,
    size: usize,
}

impl Default for Chunks {
    fn default() -> Self {
        Self {
            chunks: 10,
            ms: 0,
            size: 1024,
        }
    }
}

async fn chunks(Extension(scope): Extension<Scope>, Query(asked): Query<Chunks>) -> Response {
    const MAX_SIZE: usize = 64 << 20;
    let Chunks { chunks, ms, size } = asked;
    if size > MAX_SIZE {
        return Problem::new(
            StatusCode::BAD_REQUEST,
            "bad_size",
            format!("size is {size}, but must be at most {MAX_SIZE}"),
        )
        .into_response();
    }
    let chunk = Bytes::from(vec![b'x'; size]);
    let body = stream::unfold(0, move |sent| {
        let (chunk, pause) = (
            chunk.clone(),
            scope.timer().sleep(Duration::from_millis(ms)),
        );
        async move {
            match (sent, ms) {
                _ if sent == chunks => return None,
                (0, _) | (_, 0) => future::yield_now().await,
                _ => pause.await,
            }
            Some((Ok::<_, Infallible>(chunk), sent + 1))
        }
    });
    Body::from_stream(body).into_response()
}

async fn config(State(app): AppState) -> Json<Value> {
    let config = app.config.get();
    let weights: BTreeMap<_, _> = config.policy.weights().collect();
    Json(json!({ "version": config.version, "greeting": config.greeting, "weights": weights }))
}

async fn config_state(State(app): AppState) -> Json<Value> {
    let state = app
        .watcher
        .as_ref()
        .map_or(WatchState::Current, Watcher::state);
    let error = if let WatchState::Rejected(error) = &state {
        Some(error.to_string())
    } else {
        None
    };
    Json(json!({ "state": state.label(), "error": error }))
}

async fn metrics(State(app): AppState) -> impl IntoResponse {
    (
        [("content-type", "text/plain; version=0.0.4")],
        app.metrics.render(),
    )
}

async fn events(Extension(request): Extension<InFlight>) -> impl IntoResponse {
    EventStream::endless(&request, stream::pending::<Event>()).into_response()
}

async fn echo(request: Request) -> impl IntoResponse {
    Upgrade::new(request).accept(async |socket| {
        while let Some(message) = socket.recv().await? {
            socket.send(message).await?;
        }
        Ok(())
    })
}

async fn crash(State(app): AppState) -> Json<Value> {
    let instance = app.backend.current();
    let crashed = instance
        .fail(instance.generation(), "crashed on request")
        .is_ok();
    Json(json!({ "crashed": crashed, "generation": instance.generation() }))
}
