//! The layers with no server, polled by hand.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use futures_lite::future::poll_once;
use futures_lite::{StreamExt, stream};
use http::{HeaderValue, Method, Request};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tidegate_core::Generation;
use tidegate_core::admission::{Admission, Policy, PolicyBuilder};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::readiness::Readiness;
use tidegate_core::runtime::{ManualRuntime, Runtime, Task, block_on};
use tidegate_core::scope::{Cause, Scope};
use tidegate_host::service::Health;
use tidegate_http::RequestOutcome::{Abandoned, Cancelled, Completed};
use tidegate_http::{DrainLayer, FairLayer, InFlight, ProbeLayer, RequestBody};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::app::App;

struct Rig {
    runtime: ManualRuntime,
    app: App,
    router: Router,
}

impl Rig {
    fn new(policy: PolicyBuilder) -> Self {
        Self::with(policy, |app| app.router())
    }

    /// Serves `handler` at `/`, under both layers.
    fn serving<T: 'static>(handler: impl axum::handler::Handler<T, ()>) -> Self {
        let routes = Router::new().route("/", get(handler));
        Self::with(Policy::builder(1), |app| routes.layer(app.fair_layer()))
    }

    fn with(policy: PolicyBuilder, routes: impl FnOnce(&App) -> Router) -> Self {
        let runtime = ManualRuntime::new();
        let app = App::with(Admission::with_timer(
            policy.build().unwrap(),
            runtime.clone(),
        ));
        let router = routes(&app).layer(DrainLayer::new(runtime.clone(), app.lifecycle.clone()));
        Self {
            runtime,
            app,
            router,
        }
    }

    fn start(&self, request: Request<Body>) -> Task<Result<Response, Infallible>> {
        let task = self.runtime.spawn(self.router.clone().oneshot(request));
        self.runtime.run_until_stalled();
        task
    }

    fn finish(&self, task: Task<Result<Response, Infallible>>) -> Response {
        self.runtime.block_on(task).unwrap().unwrap()
    }

    fn call(&self, request: Request<Body>) -> Response {
        self.finish(self.start(request))
    }
}

fn from(tenant: &str, path: &str) -> Request<Body> {
    let request = Request::get(path).header("x-tenant", tenant);
    request.body(Body::empty()).unwrap()
}

/// The status, `Retry-After` and JSON of a refusal.
fn refusal(response: Response) -> (u16, bool, Value) {
    assert_eq!(response.headers()["content-type"], "application/json");
    let (status, retry) = (
        response.status(),
        response.headers().contains_key("retry-after"),
    );
    let body = block_on(response.into_body().collect()).unwrap().to_bytes();
    (
        status.as_u16(),
        retry,
        serde_json::from_slice(&body).unwrap(),
    )
}

#[test]
fn each_refusal_names_its_cause_and_limit() {
    let policy = Policy::builder(1).queue_per_tenant(2).queue_total(2);
    let rig = Rig::new(policy.max_wait(Duration::from_secs(7)));
    let [_running, patient, newest] = [(); 3].map(|()| rig.start(from("loud", "/never")));
    let expect = |response, status, mut expected: Value| {
        let (got, retry, json) = refusal(response);
        expected["message"] = json["message"].as_str().unwrap().into();
        assert_eq!((got, retry, json), (status, true, expected));
    };

    let over = rig.call(from("loud", "/never"));
    expect(
        over,
        429,
        json!({"error": "tenant_at_capacity", "limit": 2}),
    );
    let quiet = rig.start(from("quiet", "/never"));
    expect(
        rig.finish(newest),
        503,
        json!({"error": "displaced", "limit": 2}),
    );
    let full = rig.call(from("quiet", "/never"));
    expect(full, 503, json!({"error": "queue_full", "limit": 2}));
    for late in [patient, quiet] {
        expect(
            rig.finish(late),
            503,
            json!({"error": "timed_out", "limit_ms": 7000}),
        );
    }
    rig.app.fair.close();
    expect(
        rig.call(from("a", "/hello")),
        503,
        json!({"error": "closed"}),
    );
    rig.app.lifecycle.close();
    expect(
        rig.call(from("a", "/about")),
        503,
        json!({"error": "closed"}),
    );
    assert_eq!(rig.app.records(), []);
}

#[test]
fn a_missing_or_bad_tenant_is_400_and_stays_text() {
    let rig = Rig::new(Policy::builder(1));
    let long = [b'a'; 129];
    let cases: [(&[&[u8]], _, _); 7] = [
        (&[], "missing_tenant", "the x-tenant header is missing"),
        (&[b""], "bad_tenant", "is empty"),
        (&[b"a", b"b"], "bad_tenant", "is repeated"),
        (&[&long], "bad_tenant", "129 bytes long (limit 128)"),
        (&[b"a\"}"], "bad_tenant", "'\"' at byte 1"),
        (&[b"a\\"], "bad_tenant", "'\\\\' at byte 1"),
        (&[b"\xff"], "bad_tenant", "at byte 0"),
    ];
    for (values, label, words) in cases {
        let request = values
            .iter()
            .fold(Request::get("/hello"), |request, value| {
                request.header("x-tenant", HeaderValue::from_bytes(value).unwrap())
            });
        let (status, retry, json) = refusal(rig.call(request.body(Body::empty()).unwrap()));
        assert_eq!((status, retry, &json["error"]), (400, false, &json!(label)));
        assert!(json["message"].as_str().unwrap().contains(words), "{json}");
    }
}

#[test]
fn any_text_in_a_refusal_survives_json_and_grpc() {
    const TEXT: &str = "\"a\\\r\nb\0 é 100%";
    let rig = Rig::with(Policy::builder(1), |app| {
        Router::new().layer(FairLayer::by(app.fair.clone(), |_| Err(TEXT.into())))
    });
    assert_eq!(refusal(rig.call(from("a", "/"))).2["message"], TEXT);

    let grpc = Request::post("/").version(http::Version::HTTP_2);
    let grpc = grpc.header("content-type", "application/grpc+proto");
    let response = rig.call(grpc.body(Body::empty()).unwrap());
    let status = tonic::Status::from_header_map(response.headers()).unwrap();
    assert_eq!(
        (status.code(), status.message()),
        (tonic::Code::InvalidArgument, TEXT)
    );
}

#[test]
fn a_header_name_that_cannot_be_is_reported() {
    let fair = Admission::new(Policy::builder(1).build().unwrap());
    assert_eq!(
        FairLayer::by_header(fair, "x tenant")
            .unwrap_err()
            .to_string(),
        "the tenant header is set to \"x tenant\", which is no header name"
    );
}

#[test]
fn the_guard_and_permit_last_until_the_body_ends() {
    let two = || stream::iter(["a", "b"].map(Ok::<_, Infallible>));
    let rig = Rig::serving(move || async move { Body::from_stream(two()) });
    let mut body = rig.call(from("acme", "/")).into_body();
    for _ in 0..2 {
        block_on(body.frame()).unwrap().unwrap();
        assert_eq!(
            (rig.app.lifecycle.in_flight(), rig.app.permits()),
            (1, (1, 0))
        );
    }
    assert!(block_on(body.frame()).is_none());
    assert_eq!(
        (rig.app.lifecycle.in_flight(), rig.app.permits()),
        (0, (0, 0))
    );
    drop(body);
    assert_eq!(rig.app.outcomes(), [Completed]);
}

/// Servers drop such bodies without polling them to their end.
#[test]
fn a_response_is_complete_once_nothing_more_is_owed() {
    let unending =
        || Body::from_stream(stream::once(Ok::<_, Infallible>("ab")).chain(stream::pending()));
    for (method, status, length, frames, outcome) in [
        (Method::HEAD, 200, None, 0, Completed),
        (Method::GET, 304, None, 0, Completed),
        (Method::GET, 200, Some("2"), 1, Completed),
        (Method::GET, 200, Some("3"), 1, Cancelled),
        (Method::GET, 200, None, 1, Cancelled),
    ] {
        let rig = Rig::serving(move || async move {
            let response = Response::builder().status(status);
            let response = length
                .into_iter()
                .fold(response, |r, n| r.header("content-length", n));
            response.body(unending()).unwrap()
        });
        let mut request = from("acme", "/");
        *request.method_mut() = method;
        let mut body = rig.call(request).into_body();
        (0..frames).for_each(|_| drop(block_on(body.frame())));
        drop(body);
        assert_eq!(rig.app.outcomes(), [outcome], "{status} {length:?}");
    }
}

#[test]
fn the_callback_runs_between_the_release_of_the_permit_and_of_the_guard() {
    for (path, abandon, outcome, status) in [
        ("/hello", false, Completed, Some(200)),
        ("/endless", false, Cancelled, Some(200)),
        ("/never", false, Cancelled, None),
        ("/endless", true, Abandoned, Some(200)),
        ("/never", true, Abandoned, None),
    ] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let rig = Rig::with(Policy::builder(2), |app| {
            let (app, seen, routes) = (app.clone(), seen.clone(), app.router());
            let fair = Admission::new(Policy::builder(1).build().unwrap());
            routes.layer(
                FairLayer::by_header(fair.clone(), "x-tenant")
                    .unwrap()
                    .on_end(
                        |request| request.uri.path().to_owned(),
                        move |path, usage| {
                            let held = (fair.load().in_flight, app.lifecycle.in_flight());
                            seen.lock().unwrap().push((path, usage, held));
                        },
                    ),
            )
        });
        {
            let mut whole = pin!(async {
                let response = rig
                    .router
                    .clone()
                    .oneshot(from("acme", path))
                    .await
                    .unwrap();
                rig.runtime.clock().advance(Duration::from_secs(3));
                response.into_body().collect().await
            });
            block_on(poll_once(&mut whole));
            if abandon {
                rig.app.lifecycle.abandon();
            }
        }
        let [(taken, usage, held)] = &seen.lock().unwrap()[..] else {
            panic!("not exactly one call for {path}");
        };
        assert_eq!(
            (&**taken, usage.tenant().as_str(), *held),
            (path, "acme", (0, 1))
        );
        assert_eq!(
            (usage.outcome(), usage.status().map(|s| s.as_u16())),
            (outcome, status)
        );
        assert_eq!(usage.held().as_secs(), if status.is_some() { 3 } else { 0 });
        assert_eq!(rig.app.lifecycle.in_flight(), 0);
    }
}

#[test]
fn panics_in_callbacks_and_bodies_are_contained() {
    let rig = Rig::with(Policy::builder(1), |app| {
        let broken = || stream::repeat_with(|| -> Result<Bytes, Infallible> { panic!("body") });
        let layer = FairLayer::by_header(app.fair.clone(), "x-tenant")
            .unwrap()
            .on_end(
                |request| assert_ne!(request.uri.path(), "/take"),
                |(), _| panic!("report"),
            );
        Router::new()
            .route(
                "/body",
                get(move || async move { Body::from_stream(broken()) }),
            )
            .fallback(async || "fine")
            .layer(layer)
    });
    let body = |path| block_on(rig.call(from("a", path)).into_body().collect());
    assert_eq!(body("/").unwrap().to_bytes(), "fine");
    assert_eq!(body("/body").unwrap_err().to_string(), "panicked: \"body\"");
    assert_eq!(rig.call(from("a", "/take")).status(), 500);
    assert_eq!(
        (rig.app.lifecycle.in_flight(), rig.app.permits()),
        (0, (0, 0))
    );
}

#[test]
fn a_handler_that_answers_its_abandonment_is_still_503() {
    let rig = Rig::serving(async |Extension(request): Extension<InFlight>| {
        request.lifecycle().abandon();
        "all is well"
    });
    assert_eq!(refusal(rig.call(from("a", "/"))).2["error"], "abandoned");
    assert_eq!(rig.app.outcomes(), [Abandoned]);
}

/// Another thread can abandon, and so free a permit, after the drain layer has let a poll through.
#[test]
fn a_permit_freed_by_abandonment_starts_no_request() {
    for queues_first in [true, false] {
        let app = App::new(1);
        let started = Arc::new(AtomicBool::new(false));
        let flag = started.clone();
        let handler = service_fn(move |_: Request<RequestBody>| {
            flag.store(true, SeqCst);
            std::future::ready(Ok::<_, Infallible>(Response::new(Body::empty())))
        });
        let mut fair = app.fair_layer().layer(handler);
        let (pool, lifecycle) = (app.fair.clone(), app.lifecycle.clone());
        let interrupted = service_fn(move |request| {
            let occupant = block_on(pool.acquire_owned("b".parse().unwrap())).unwrap();
            let (mut request, lifecycle) = (Some(request), lifecycle.clone());
            let mut queued = request
                .take_if(|_| queues_first)
                .map(|request| tower::Service::call(&mut fair, request));
            let mut fair = fair.clone();
            async move {
                if let Some(queued) = &mut queued {
                    assert!(poll_once(queued).await.is_none());
                }
                lifecycle.abandon();
                drop(occupant);
                let late = request.map(|request| tower::Service::call(&mut fair, request));
                queued.or(late).unwrap().await
            }
        });
        let drain = DrainLayer::new(ManualRuntime::new(), app.lifecycle.clone());

        let response = block_on(drain.layer(interrupted).oneshot(from("a", "/"))).unwrap();
        assert_eq!(refusal(response.map(Body::new)).2["error"], "abandoned");
        assert!(!started.load(SeqCst), "queues first: {queues_first}");
        assert_eq!(app.outcomes(), []);
        assert_eq!(app.fair.load().in_flight, 0);
    }
}

#[test]
fn a_body_that_ends_because_it_was_abandoned_is_not_whole() {
    let rig = Rig::serving(async |Extension(scope): Extension<Scope>| {
        let until_cancelled = stream::once_future(scope.cancelled());
        Body::from_stream(until_cancelled.filter_map(|_| None::<Result<Bytes, Infallible>>))
    });
    let body = rig
        .runtime
        .spawn(rig.call(from("a", "/")).into_body().collect());
    rig.runtime.run_until_stalled();
    rig.app.lifecycle.abandon();
    let error = rig.runtime.block_on(body).unwrap().unwrap_err();
    assert_eq!(
        error.to_string(),
        "the response was abandoned at the shutdown deadline"
    );
    assert_eq!(rig.app.outcomes(), [Abandoned]);
}

#[test]
fn a_keep_alive_of_zero_or_never_sends_nothing() {
    for interval in [Duration::ZERO, Duration::MAX] {
        let rig = Rig::serving(move |Extension(request): Extension<InFlight>| async move {
            let events = tidegate_http::events::EventStream::new(&request, stream::pending());
            events.keep_alive(interval).into_response()
        });
        let mut body = rig.call(from("a", "/")).into_body();
        assert!(block_on(poll_once(body.frame())).is_none());
        assert_eq!(rig.runtime.clock().next_deadline(), None);
    }
}

#[test]
fn a_requests_scope_tells_how_it_ended() {
    for (finish, abandon, cause) in [
        (true, false, None),
        (false, false, Some(Cause::Host)),
        (false, true, Some(Cause::Abandoned)),
    ] {
        let kept = Arc::new(Mutex::new(None));
        let keep = kept.clone();
        let rig = Rig::serving(move |Extension(scope): Extension<Scope>| async move {
            *keep.lock().unwrap() = Some(scope);
            if !finish {
                pending::<()>().await;
            }
        });
        let task = rig.start(from("acme", "/"));
        if abandon {
            rig.app.lifecycle.abandon();
        }
        task.abort();
        drop(rig.runtime.block_on(task));
        let scope = kept.lock().unwrap().take().unwrap();
        assert_eq!(
            (scope.tenant().unwrap().as_str(), scope.cause()),
            ("acme", cause)
        );
    }
}

#[test]
fn follow_up_work_is_waited_for_but_a_kept_handle_is_not() {
    let kept = Arc::new(Mutex::new(None));
    let keep = kept.clone();
    let rig = Rig::serving(move |Extension(request): Extension<InFlight>| async move {
        request.lifecycle().close();
        *keep.lock().unwrap() = Some((request.follow_up().unwrap(), request));
    });
    assert_eq!(rig.call(from("a", "/")).headers()["connection"], "close");
    let (guard, request) = kept.lock().unwrap().take().unwrap();
    assert_eq!(rig.app.lifecycle.in_flight(), 1);
    drop(guard);
    assert_eq!(rig.app.lifecycle.in_flight(), 0);
    assert!(request.follow_up().is_none());
}

#[test]
fn the_fair_layer_works_alone_on_a_plain_service() {
    let app = App::new(1);
    let service = app
        .fair_layer()
        .layer(service_fn(async |request: Request<()>| {
            let scope = request.extensions().get::<Scope>().unwrap();
            match request.uri().path() {
                "/" => Ok(http::Response::new(scope.tenant().unwrap().to_string())),
                _ => Err("failed"),
            }
        }));
    let call = |path| block_on(service.clone().oneshot(from("acme", path).map(drop)));
    assert_eq!(
        block_on(call("/").unwrap().collect()).unwrap().to_bytes(),
        "acme"
    );
    assert_eq!(call("/error").unwrap_err(), "failed");
    assert_eq!(app.outcomes(), [Completed, Cancelled]);
}

#[derive(Clone)]
struct NeverReady;

impl<B> Service<Request<B>> for NeverReady {
    type Response = Response;
    type Error = Infallible;
    type Future = std::future::Pending<Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Pending
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        panic!("called while not ready");
    }
}

#[test]
fn probes_follow_health_and_wait_for_nothing() {
    let (lifecycle, db) = (
        Lifecycle::new(),
        Readiness::new("db", Generation::FIRST).unwrap(),
    );
    let layer = ProbeLayer::new(Health::new(lifecycle.clone()).needs(&db));
    let service = layer
        .live_path("/live")
        .ready_path("/ready")
        .layer(NeverReady);
    let probe = |path| {
        let response = block_on(poll_once(service.clone().oneshot(from("", path))))?;
        let (status, _, json) = refusal(response.unwrap().map(Body::new));
        Some((
            status,
            json.get("message").unwrap_or(&json["status"]).to_string(),
        ))
    };

    assert_eq!(
        probe("/ready").unwrap(),
        (503, r#""service \"db\" is not ready""#.into())
    );
    db.ready(Generation::FIRST, ()).unwrap();
    assert_eq!(probe("/ready?full").unwrap(), (200, r#""ready""#.into()));
    lifecycle.abandon();
    assert_eq!(
        probe("/ready").unwrap(),
        (503, r#""the process is closing""#.into())
    );
    assert_eq!(probe("/live").unwrap(), (200, r#""live""#.into()));
    assert_eq!(probe("/healthz"), None);
}

#[test]
fn a_request_waiting_for_a_busy_service_is_drained_like_any_other() {
    let (runtime, app) = (ManualRuntime::new(), App::new(1));
    let drain = DrainLayer::new(runtime.clone(), app.lifecycle.clone());
    let service = drain.layer(app.fair_layer().layer(NeverReady));
    let task = runtime.spawn(service.oneshot(from("a", "/")));
    runtime.run_until_stalled();
    assert_eq!((app.lifecycle.in_flight(), app.permits()), (1, (1, 0)));
    app.lifecycle.abandon();
    assert_eq!(runtime.block_on(task).unwrap().unwrap().status(), 503);
}

#[test]
fn an_inner_services_backpressure_and_failure_are_passed_on() {
    let app = App::new(2);
    let limited = tower::limit::ConcurrencyLimit::new(App::new(2).router(), 1);
    let (runtime, service) = (ManualRuntime::new(), app.fair_layer().layer(limited));
    let call = |path| runtime.spawn(service.clone().oneshot(from("a", path)));
    let (first, second) = (call("/never"), call("/hello"));
    runtime.run_until_stalled();
    assert_eq!((app.permits(), second.is_finished()), ((2, 0), false));
    first.abort();
    assert_eq!(runtime.block_on(second).unwrap().unwrap().status(), 200);

    let broken = app.fair_layer().layer(Broken).oneshot(from("a", "/broken"));
    assert_eq!(block_on(broken).unwrap_err(), "broken");
    assert_eq!(app.records()[0], ("/broken".into(), Cancelled));
}

#[derive(Clone)]
struct Broken;

impl Service<Request<Body>> for Broken {
    type Response = Response;
    type Error = &'static str;
    type Future = std::future::Pending<Result<Response, &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        Poll::Ready(Err("broken"))
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        panic!("called after it failed");
    }
}

#[test]
fn public_types_can_cross_threads() {
    use tidegate_http::events::{Event, EventStream};
    use tidegate_http::websocket::{CloseCode, Message, Upgrade, WebSocket, WebSocketError};
    use tidegate_http::*;
    fn shared<T: Send + Sync + Unpin>() {}
    fn moved<T: Send + Unpin>() {}
    fn sent<T: Send>() {}
    shared::<(Probes<Drain<Fair<Router>>>, InFlight, Usage, RequestOutcome)>();
    shared::<(ProbeLayer, DrainLayer, FairLayer, Limits, LimitsBuilder)>();
    shared::<(Upgrade, WebSocket, Message, WebSocketError, CloseCode)>();
    shared::<(
        Problem,
        RequestPermit,
        FairLimits,
        FairLimitsBuilder,
        RequestBody,
    )>();
    shared::<(RequestBodyError, InvalidHeaderName)>();
    shared::<(BindError, tidegate_http::ResponseAbandoned, Event)>();
    moved::<(Http<Router>, Listener, Socket, ResponseBody<Body>)>();
    moved::<EventStream<stream::Pending<Event>>>();
    sent::<(DrainFuture<Router>, FairFuture<Router, Body>)>();
    sent::<ProbeFuture<Router, Body, Body>>();
}
