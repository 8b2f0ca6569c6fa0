//! What handlers and programs can ask of the layers.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::routing::{any, get as on_get};
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use tidegate_core::SettingValue;
use tidegate_core::admission::{Policy, Refusal};
use tidegate_core::runtime::Runtime;
use tidegate_core::scope::StepError;
use tidegate_core::time::Timer;
use tidegate_host::service::{Server, ServerContext};
use tidegate_http::RequestOutcome::Completed;
use tidegate_http::{
    FairLayer, FairLimits, Http, InFlight, Limits, Problem, RequestPermit, error_response,
};

use crate::app::App;
use crate::client::Client;
use crate::lending::{ask, half_upload};
use crate::rig::{Rig, get, post, secs};
use crate::server::{Executor, On};

fn under_fairness(routes: Router) -> Rig {
    Rig::serving(Policy::builder(1), |app| {
        routes.layer(app.fair_layer()).merge(app.router())
    })
}

#[test]
fn a_handler_can_release_its_permit_early() {
    let long_poll = async |permit: RequestPermit, request: InFlight| {
        permit.release();
        assert!(permit.take().is_none());
        request.runtime().sleep(secs(10)).await;
    };
    let rig = under_fairness(Router::new().route("/poll", on_get(long_poll)));
    let mut client = rig.http2();
    let started = client.start(get("acme", "/poll"));
    assert_eq!((rig.app.permits(), rig.app.outcomes()), ((0, 0), vec![]));
    assert_eq!(rig.finish(started).0, 200);
    assert_eq!(rig.app.outcomes(), [Completed]);
}

#[test]
fn a_handler_can_carry_its_permit_past_the_response() {
    let render = async |permit: RequestPermit, request: InFlight| {
        let (permit, work) = (permit.take().unwrap(), request.runtime().sleep(secs(7)));
        request.runtime().spawn(async { (work.await, permit).0 });
    };
    let waited = async |permit: RequestPermit| format!("{:?}", permit.queued());
    let rig = under_fairness(
        Router::new()
            .route("/render", on_get(render))
            .route("/waited", on_get(waited)),
    );
    let mut client = rig.http2();
    assert_eq!(rig.finish(client.start(get("acme", "/render"))).0, 200);
    assert_eq!(rig.finish(client.start(get("acme", "/waited"))).1, "7s");
}

#[test]
fn usage_tells_the_time_queued_and_leaves_out_the_time_lent() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let rig = Rig::serving(Policy::builder(1), |app| {
        let seen = seen.clone();
        let report = move |(), usage: tidegate_http::Usage| {
            seen.lock().unwrap().push((usage.queued(), usage.held()));
        };
        let routes = Router::new().route("/echo", any(async |body: Bytes| body));
        routes.layer(app.fair_layer().on_end(|_| (), report))
    });
    let mut slow = rig.connect(half_upload("one"));
    let _other = rig.connect(ask("other", "/echo"));
    rig.pass(secs(10));
    rig.send(&mut slow, [0; 996]);
    assert_eq!(
        *seen.lock().unwrap(),
        [(secs(2), secs(0)), (secs(0), secs(2))]
    );
}

#[test]
fn two_fair_layers_lend_and_take_back_both_permits() {
    let inner = Arc::new(Mutex::new(None));
    let rig = Rig::serving(Policy::builder(1), |app| {
        let route = App::new(1);
        *inner.lock().unwrap() = Some(route.clone());
        route.router().layer(app.fair_layer())
    });
    let route = inner.lock().unwrap().take().unwrap();
    let mut slow = rig.connect(half_upload("one"));
    rig.read_until(&mut rig.connect(ask("other", "/hello")), "\r\n\r\nhello");
    assert_eq!([rig.app.permits(), route.permits()], [(0, 0); 2]);
    rig.send(&mut slow, "more");
    assert_eq!([rig.app.permits(), route.permits()], [(1, 0); 2]);
}

#[test]
fn requests_that_have_lent_their_permits_are_bounded() {
    let rig = Rig::serving(Policy::builder(1), |app| {
        let limits = FairLimits::builder().stalled_per_tenant(2).stalled_total(3);
        let routes = Router::new().route("/echo", any(async |body: Bytes| body));
        routes.layer(app.fair_layer().limits(limits.build().unwrap()))
    });
    let mut stalled = ["a", "a", "b", "c"].map(|tenant| {
        let client = rig.connect(half_upload(tenant));
        rig.pass(secs(2));
        client
    });
    let status = |tenant| rig.read(&mut rig.connect(ask(tenant, "/echo")))[9..12].to_owned();
    assert_eq!(["a", "b", "quiet"].map(status), ["429", "503", "200"]);
    assert!(rig.read(&mut stalled[3]).contains("too_many_stalled"));
    assert_eq!(rig.now(), secs(8));

    drop(stalled);
    rig.runtime.run_until_stalled();
    assert_eq!(status("a"), "200");
}

#[test]
fn a_tenant_can_be_looked_up_and_refused_with_any_status() {
    let rig = Rig::serving(Policy::builder(1), |app| {
        let look_up = async |request: Parts| {
            let runtime = request.extensions.get::<InFlight>().unwrap().runtime();
            runtime.sleep(secs(1)).await;
            let unknown = Problem::new(StatusCode::UNAUTHORIZED, "bad_key", "who?");
            match request.headers["x-tenant"].to_str()? {
                "unknown" => Err(anyhow::Error::from(unknown).into()),
                "broken" => Err("a secret".into()),
                "hangs" => std::future::pending().await,
                name => Ok(name.parse()?),
            }
        };
        let tenant = async |axum::Extension(scope): axum::Extension<
            tidegate_core::scope::Scope,
        >| format!("{:?}", scope.tenant());
        Router::new()
            .fallback(tenant)
            .layer(FairLayer::by_async(app.fair.clone(), look_up))
    });
    let mut client = rig.http2();
    for (key, status, text, after) in [
        ("acme", 200, r#"Some("acme")"#, 1),
        ("unknown", 401, r#"{"error":"bad_key","message":"who?"}"#, 1),
        ("no name", 400, "bad_tenant", 1),
        ("broken", 500, "failed inside the server", 1),
        ("hangs", 503, "timed_out", 30),
    ] {
        let began = rig.now();
        let reply = rig.finish(client.start(get(key, "/")));
        assert!(
            reply.0 == status && reply.1.contains(text),
            "{key}: {reply:?}"
        );
        assert_eq!(rig.now() - began, secs(after));
    }
}

fn as_text(problem: &Problem, response: &mut Response<Bytes>) {
    assert_ne!(problem.label(), "explosive");
    let limit = problem.limit().map(|limit| limit == SettingValue::Count(0));
    *response.body_mut() = format!("{} {limit:?}", problem.label()).into();
}

#[test]
fn every_refusal_can_be_written_in_the_programs_format() {
    let rig = Rig::serving(Policy::builder(1).queue_per_tenant(0), |app| {
        let fails = |label| async move || Problem::new(StatusCode::IM_A_TEAPOT, label, "no");
        let routes = Router::new()
            .route(
                "/busy",
                on_get(async || error_response(StepError::transient("a secret"))),
            )
            .route("/own", on_get(fails("teapot")))
            .route("/explodes", on_get(fails("explosive")))
            .route("/never", on_get(std::future::pending::<()>));
        routes.layer(app.fair_layer().refusals(as_text))
    });
    let mut client = rig.http2();
    let mut ask = |tenant, path| client.start(get(tenant, path));
    assert_eq!(
        rig.finish(ask("a b", "/own")),
        (400, "bad_tenant None".into())
    );
    assert_eq!(
        rig.finish(ask("a", "/busy")),
        (503, "unavailable None".into())
    );
    assert_eq!(rig.finish(ask("a", "/own")), (418, "teapot None".into()));
    assert!(
        rig.finish(ask("a", "/explodes"))
            .1
            .starts_with(r#"{"error":"explosive""#)
    );
    let never = ask("a", "/never");
    assert_eq!(
        rig.finish(ask("a", "/own")),
        (429, "tenant_at_capacity Some(true)".into())
    );
    rig.app.lifecycle.abandon();
    assert_eq!(rig.finish(never), (503, "abandoned None".into()));
}

#[test]
fn a_server_has_its_own_format_a_header_limit_and_the_clients_address() {
    let (executor, app) = (Executor::new(On::Smol), App::new(1));
    let listener = executor.bind();
    let address = listener.local_addr().unwrap();
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
    let http = Http::new(listener, app.router().route("/peer", on_get(peer)))
        .limits(Limits::builder().headers(150).build().unwrap())
        .refusals(as_text);
    executor
        .handle()
        .spawn(http.serve(ServerContext::new(executor.handle(), app.lifecycle.clone())));

    let mut client = Client::connect(address);
    assert_eq!(
        client.get("/peer").text(),
        client.0.get_ref().local_addr().unwrap().to_string()
    );
    assert_eq!(
        Client::sending(address, ask("a b", "/hello"))
            .reply()
            .text(),
        "bad_tenant None"
    );
    for (fields, status) in [(150, 200), (151, 431)] {
        let head = ask("a", "/hello").replace("host", &("x: y\r\n".repeat(fields - 2) + "host"));
        assert_eq!(
            Client::sending(address, head).head().unwrap().status,
            status
        );
    }
    app.lifecycle.close();
}

#[test]
fn grpc_is_refused_with_http_200_and_its_own_content_type() {
    let rig = under_fairness(Router::new().route(
        "/fails",
        any(async || {
            error_response(Refusal::TenantAtCapacity {
                tenant: 7,
                limit: 1,
            })
        }),
    ));
    let mut client = rig.http2();
    for kind in [
        "application/grpc",
        "application/grpc-web+proto",
        "application/grpc-web-text",
    ] {
        for (tenant, code) in [("no name", "3"), ("acme", "8")] {
            let mut call = post(tenant, "/fails", "");
            call.headers_mut()
                .insert("content-type", HeaderValue::from_static(kind));
            let (head, _) = rig
                .within(client.start(call))
                .unwrap()
                .unwrap()
                .into_parts();
            assert_eq!(head.status, 200);
            assert_eq!(
                [&head.headers["content-type"], &head.headers["grpc-status"]],
                [kind, code]
            );
        }
    }
    let web = "POST /hello HTTP/1.1\r\nhost: test\r\ncontent-type: application/grpc-web\r\n\r\n";
    let reply = rig.read(&mut rig.connect(web));
    assert!(
        reply.starts_with("HTTP/1.1 200") && reply.contains("grpc-status: 3"),
        "{reply}"
    );
}

#[test]
fn an_error_is_recognised_inside_anyhow_with_or_without_context() {
    fn statuses<E: std::error::Error + Send + Sync + 'static>(error: impl Fn() -> E) -> [u16; 3] {
        let wrapped = || anyhow::Error::from(error());
        [
            error_response(wrapped()),
            error_response(wrapped().context("while paying")),
            error_response(std::io::Error::other(error())),
        ]
        .map(|response| response.status().as_u16())
    }
    assert_eq!(
        statuses(|| Refusal::TenantAtCapacity {
            tenant: 7_u64,
            limit: 1
        }),
        [429; 3]
    );
    assert_eq!(
        statuses(|| Refusal::<&str>::TimedOut {
            limit: Duration::ZERO
        }),
        [503; 3]
    );
    assert_eq!(statuses(|| StepError::transient("busy")), [503; 3]);
    assert_eq!(statuses(|| StepError::failed("broken")), [500; 3]);
}

#[test]
fn a_fair_limit_of_zero_is_refused_by_name() {
    let all = FairLimits::builder;
    for (limits, name) in [
        (all().queued_bytes(0), "queued_bytes"),
        (all().streams_per_tenant(0), "streams_per_tenant"),
        (all().streams_total(0), "streams_total"),
        (all().stalled_per_tenant(0), "stalled_per_tenant"),
        (all().stalled_total(0), "stalled_total"),
    ] {
        assert_eq!(limits.build().unwrap_err().setting(), name);
    }
}
