//! The idempotency layer, on a manual clock.

mod callers;
mod refusals;
mod replays;
mod unknowns;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};
use http::HeaderMap;
use http_body_util::BodyExt;
use tidegate_core::admission::{Admission, Policy};
use tidegate_core::journal::{AttemptStage, IdempotencyKey, Journal, Owner, Unknown};
use tidegate_core::runtime::{ManualRuntime, Runtime, Task};
use tidegate_core::scope::Scope;
use tidegate_core::time::Timer;
use tidegate_http::{DrainLayer, IdempotencyLayer, KeyedRequest};
use tower::ServiceExt;

use crate::app::App;
use crate::rig::secs;

const DAY: Duration = secs(24 * 3600);

struct Shop {
    runtime: ManualRuntime,
    app: App,
    owner: Owner,
    /// The key that each run of the handler was given.
    runs: Arc<Mutex<Vec<IdempotencyKey>>>,
}

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Shop {
    fn new() -> Self {
        Self::on(&Journal::memory())
    }

    fn on(journal: &Journal) -> Self {
        let runtime = ManualRuntime::new();
        let policy = Policy::builder(2).build().unwrap();
        Self {
            app: App::with(Admission::with_timer(policy, runtime.clone())),
            runtime,
            owner: journal.claim_blocking("payments").unwrap(),
            runs: Arc::default(),
        }
    }

    fn layer(&self) -> IdempotencyLayer {
        IdempotencyLayer::new(self.owner.clone(), DAY)
    }

    /// Routes that take as many seconds as `x-takes` says, and then call `answer` with the number
    /// of the run.
    fn routes<R: IntoResponse + 'static>(&self, answer: fn(usize) -> R) -> Router {
        let runs = self.runs.clone();
        let handler = async move |Extension(keyed): Extension<KeyedRequest>,
                                  Extension(scope): Extension<Scope>,
                                  headers: HeaderMap| {
            let run = {
                let mut runs = runs.lock().unwrap();
                runs.push(keyed.idempotency_key());
                runs.len()
            };
            if let Some(takes) = headers.get("x-takes") {
                let takes = secs(takes.to_str().unwrap().parse().unwrap());
                scope.sleep(takes).await.unwrap();
            }
            answer(run).into_response()
        };
        Router::new().route("/{*path}", any(handler))
    }

    /// The layers in their usual order.
    fn serve<R: IntoResponse + 'static>(&self, answer: fn(usize) -> R) -> Router {
        self.outside(self.routes(answer).route_layer(self.layer()))
    }

    fn outside(&self, keyed: Router) -> Router {
        keyed.route_layer(self.app.fair_layer()).layer(self.drain())
    }

    fn drain(&self) -> DrainLayer {
        DrainLayer::new(self.runtime.clone(), self.app.lifecycle.clone())
    }

    fn start(&self, router: &Router, request: Request) -> Task<Answer> {
        let call = router.clone().oneshot(request);
        let task = self
            .runtime
            .spawn(async { Answer::of(call.await.unwrap()).await });
        self.runtime.run_until_stalled();
        task
    }

    fn call(&self, router: &Router, request: Request) -> Answer {
        self.finish(self.start(router, request))
    }

    fn finish(&self, task: Task<Answer>) -> Answer {
        let limited = self.runtime.timeout(DAY, task);
        self.runtime.block_on(limited).unwrap().unwrap()
    }

    fn pass(&self, time: Duration) {
        self.runtime.block_on(self.runtime.sleep(time));
        self.runtime.run_until_stalled();
    }

    fn runs(&self) -> Vec<IdempotencyKey> {
        self.runs.lock().unwrap().clone()
    }

    fn unknowns(&self) -> Vec<Unknown> {
        self.owner.journal().unknowns_blocking().unwrap()
    }

    fn count(&self, stage: AttemptStage) -> usize {
        self.owner.journal().status_blocking().unwrap().count(stage)
    }
}

impl Answer {
    async fn of(response: Response) -> Self {
        let (head, body) = response.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            text: String::from_utf8_lossy(&body).into(),
        }
    }

    /// The status, the body, and whether it is marked as a replay.
    fn brief(&self) -> (u16, &str, bool) {
        let mark = self.headers.get("idempotent-replayed");
        (self.status, &self.text, mark.is_some_and(|it| it == "true"))
    }

    /// The status and the label of a refusal.
    #[track_caller]
    fn refusal(&self) -> (u16, String) {
        let json: serde_json::Value = serde_json::from_str(&self.text).expect(&self.text);
        (self.status, json["error"].as_str().unwrap().into())
    }
}

fn refused(status: u16, label: &str) -> (u16, String) {
    (status, label.into())
}

fn receipt(run: usize) -> String {
    format!("receipt {run}")
}

fn pay(key: &str) -> Request {
    send("POST /pay", key, "12.50")
}

fn send(line: &str, key: &str, body: impl Into<Body>) -> Request {
    let (method, target) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(target);
    let request = request
        .header("x-tenant", "acme")
        .header("idempotency-key", key.as_bytes());
    request.body(body.into()).unwrap()
}

fn with(mut request: Request, name: &'static str, value: &str) -> Request {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

fn without(mut request: Request, name: &str) -> Request {
    request.headers_mut().remove(name);
    request
}
