//! Permits are for work: clients that stall do not keep other tenants waiting.

use std::time::Duration;

use axum::body::Body;
use axum::response::sse::{Event, Sse};
use axum::routing::get as on_get;
use axum::{Extension, Router};
use futures_lite::{StreamExt, stream};
use http_body_util::BodyExt;
use tidegate_core::admission::Policy;
use tidegate_core::scope::Scope;
use tidegate_core::time::Timer;
use tidegate_http::RequestOutcome::Completed;
use tokio::io::DuplexStream;

use crate::app::App;
use crate::rig::{Rig, get, open_body, post, readme_policy, secs};

pub(crate) fn half_upload(tenant: &str) -> String {
    format!(
        "POST /echo HTTP/1.1\r\nhost: test\r\nx-tenant: {tenant}\r\ncontent-length: 1000\r\n\r\nhalf"
    )
}

pub(crate) fn ask(tenant: &str, path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: test\r\nx-tenant: {tenant}\r\n\r\n")
}

fn routes(app: &App) -> Router {
    let quiet = async || Sse::new(stream::pending::<Result<Event, std::io::Error>>());
    let beating = async |Extension(scope): Extension<Scope>| {
        let beats = stream::unfold(scope, async |scope| {
            scope.sleep(secs(1)).await.ok()?;
            Some((Ok::<_, std::io::Error>(Event::default().comment("")), scope))
        });
        Sse::new(beats)
    };
    let chunks = async || {
        let chunk = axum::body::Bytes::from(vec![b'x'; 64 << 10]);
        Body::from_stream(stream::repeat(chunk).take(32).map(Ok::<_, std::io::Error>))
    };
    // Three events at 5 s and three at 10 s, and from 15 s one a second.
    let bursts = async |Extension(scope): Extension<Scope>| {
        Sse::new(stream::unfold((scope, 0), async |(scope, n)| {
            let pause = [5, 0, 0, 5, 0, 0, 5].get(n).unwrap_or(&1);
            scope.sleep(secs(*pause)).await.ok()?;
            let event = Event::default().data(n.to_string());
            Some((Ok::<_, std::io::Error>(event), (scope, n + 1)))
        }))
    };
    let impatient = async |Extension(scope): Extension<Scope>, body: Body| {
        scope
            .timer()
            .timeout(secs(3), body.collect())
            .await
            .unwrap_err();
        scope.sleep(secs(60)).await.unwrap();
        Body::from_stream(stream::iter(
            ["first", "second"].map(Ok::<_, std::io::Error>),
        ))
    };
    let routes = Router::new()
        .route("/bursts", on_get(bursts))
        .route("/impatient", axum::routing::post(impatient))
        .route("/quiet", on_get(quiet))
        .route("/beating", on_get(beating))
        .route("/chunks", on_get(chunks));
    routes.layer(app.fair_layer()).merge(app.router())
}

/// Takes every permit, under two names.
fn occupy(rig: &Rig, count: usize, request: impl Fn(&str) -> String) -> Vec<DuplexStream> {
    let clients = (0..count)
        .map(|n| rig.connect(request(["one", "two"][n % 2])))
        .collect();
    assert!(rig.app.permits().0 >= 15);
    // The reserve would let a newcomer in.
    std::mem::forget(rig.app.fair.try_acquire_owned(&"three".parse().unwrap()));
    clients
}

fn another_tenant_waits(rig: &Rig) -> Duration {
    let began = rig.now();
    rig.read_until(&mut rig.connect(ask("other", "/hello")), "\r\n\r\nhello");
    rig.now() - began
}

#[test]
fn stalled_clients_and_quiet_streams_delay_another_tenant_by_2_s() {
    let requests: [fn(&str) -> String; 4] = [
        half_upload,
        |tenant| ask(tenant, "/flood"),
        |tenant| ask(tenant, "/quiet"),
        |tenant| ask(tenant, "/beating"),
    ];
    for (request, count) in requests.into_iter().flat_map(|it| [(it, 16), (it, 100)]) {
        let rig = Rig::serving(readme_policy(), routes);
        let _stalled = occupy(&rig, count, request);
        assert_eq!(
            another_tenant_waits(&rig),
            secs(2),
            "{count} of {}",
            request("one")
        );
    }
}

#[test]
fn the_same_holds_on_http2() {
    for path in ["/echo", "/flood"] {
        let rig = Rig::serving(Policy::builder(1), routes);
        let (mut client, (_more, body)) = (rig.http2(), open_body());
        let _stalled = client.start(if path == "/echo" {
            post("one", path, body)
        } else {
            get("one", path)
        });
        assert_eq!(another_tenant_waits(&rig), secs(2), "{path}");
    }
}

#[test]
fn a_trickle_counts_as_a_stall() {
    let rig = Rig::serving(Policy::builder(1), routes);
    let mut trickling = rig.connect(half_upload("one"));
    let _other = rig.connect(ask("other", "/hello"));
    for _ in 0..4 {
        assert_eq!(rig.app.outcomes(), []);
        rig.pass(Duration::from_millis(500));
        rig.send(&mut trickling, "x");
    }
    assert_eq!(rig.app.outcomes(), [Completed]);
}

#[test]
fn nothing_is_lent_until_somebody_queues_and_then_at_once() {
    let rig = Rig::serving(Policy::builder(1), routes);
    let _stalled = rig.connect(half_upload("one"));
    rig.pass(secs(20));
    assert_eq!(rig.app.permits(), (1, 0));
    assert_eq!(another_tenant_waits(&rig), Duration::ZERO);
}

#[test]
fn a_handler_at_work_keeps_its_permit() {
    let rig = Rig::serving(Policy::builder(1), routes);
    for path in ["/never", "/endless"] {
        let _clients = (
            rig.connect(ask("one", path)),
            rig.connect(ask("other", "/hello")),
        );
        rig.pass(secs(29));
        assert_eq!(rig.app.permits(), (1, 1), "{path}");
    }
}

#[test]
fn an_upload_that_goes_on_queues_for_its_permit_and_arrives_whole() {
    let rig = Rig::serving(Policy::builder(1), routes);
    let mut slow = rig.connect(half_upload("one"));
    let _other = rig.connect(ask("other", "/gated"));
    rig.pass(secs(2));
    assert_eq!(rig.app.permits(), (1, 0));

    rig.send(&mut slow, "x".repeat(995) + "!");
    rig.pass(secs(29));
    assert_eq!((rig.app.permits(), rig.app.outcomes()), ((1, 1), vec![]));
    rig.app.gate.add_permits(1);
    assert!(
        rig.read_until(&mut slow, "!")
            .ends_with(&format!("half{}!", "x".repeat(995)))
    );
    assert_eq!(
        (rig.app.permits(), rig.app.outcomes()),
        ((0, 0), vec![Completed; 2])
    );
}

#[test]
fn an_upload_that_cannot_get_its_permit_back_is_refused_like_any_queued_request() {
    let policy = || Policy::builder(1);
    for (policy, refused_at) in [
        (policy(), Some(32)),
        (policy().max_wait(secs(3)), Some(32)),
        (policy().max_wait(secs(60)), Some(62)),
        (policy().max_wait(Duration::MAX), None),
    ] {
        let rig = Rig::serving(policy, routes);
        let mut slow = rig.connect(half_upload("one"));
        let _other = rig.connect(ask("other", "/never"));
        rig.pass(secs(2));
        rig.send(&mut slow, "more");
        let Some(refused_at) = refused_at else {
            rig.pass(secs(600));
            assert_eq!(rig.app.permits(), (1, 1));
            continue;
        };
        let reply = rig.read_until(&mut slow, "}");
        assert!(
            reply.starts_with("HTTP/1.1 503") && reply.contains("timed_out"),
            "{reply}"
        );
        assert_eq!((rig.now(), rig.app.permits()), (secs(refused_at), (1, 0)));
    }
}

#[test]
fn a_handler_that_gave_up_on_its_upload_still_sends_its_whole_response() {
    let rig = Rig::serving(Policy::builder(1), routes);
    let mut slow = rig.connect(half_upload("one").replace("/echo", "/impatient"));
    let _other = rig.connect(ask("other", "/never"));
    assert!(rig.read_until(&mut slow, "0\r\n\r\n").contains("second"));
    assert_eq!((rig.now(), rig.app.outcomes()), (secs(63), vec![Completed]));
}

#[test]
fn stalled_uploads_of_150_tenants_delay_another_by_less_than_5_s() {
    let rig = Rig::serving(readme_policy(), routes);
    let _stalled = (0..150)
        .map(|n| rig.connect(half_upload(&format!("t{n}"))))
        .collect::<Vec<_>>();
    assert!(another_tenant_waits(&rig) < secs(5));
}

#[test]
fn a_feed_needs_no_permit_for_a_burst_but_one_that_goes_on_does() {
    let rig = Rig::serving(Policy::builder(1), routes);
    let mut feed = rig.connect(ask("one", "/bursts"));
    let _other = rig.connect(ask("other", "/never"));
    rig.read_until(&mut feed, "data: 5\n\n\r\n");
    assert_eq!((rig.now(), rig.app.permits()), (secs(10), (1, 0)));
    rig.pass(secs(8));
    assert_eq!(rig.app.permits(), (1, 1));
}

#[test]
fn a_response_under_way_waits_for_its_permit_but_is_never_cut() {
    for (returned, ends_at) in [(true, 12), (false, 32)] {
        let rig = Rig::serving(Policy::builder(1), routes);
        let mut client = rig.http2();
        let response = rig
            .within(client.start(get("one", "/chunks")))
            .unwrap()
            .unwrap();
        let _other = rig.connect(ask("other", "/gated"));
        rig.pass(secs(2));

        let rest = tidegate_core::runtime::Runtime::spawn(&rig.runtime, response.collect());
        rig.pass(secs(10));
        assert_eq!((rig.app.permits(), rest.is_finished()), ((1, 1), false));
        rig.app.gate.add_permits(returned.into());
        assert_eq!(rig.within(rest).unwrap().unwrap().to_bytes().len(), 2 << 20);
        assert_eq!((rig.now(), rig.app.permits().1), (secs(ends_at), 0));
    }
}

#[test]
fn a_full_queue_does_not_end_a_request_that_lent_its_permit() {
    let rig = Rig::serving(Policy::builder(1).queue_per_tenant(1), routes);
    let mut slow = rig.connect(half_upload("one"));
    let _second = rig.connect(ask("one", "/gated"));
    rig.pass(secs(2));
    let _third = rig.connect(ask("one", "/gated"));
    rig.send(&mut slow, "x".repeat(995) + "!");
    rig.pass(secs(5));
    rig.app.gate.add_permits(2);
    assert!(rig.read_until(&mut slow, "!").starts_with("HTTP/1.1 200"));
}

#[test]
fn an_upload_that_waits_to_resume_is_read_ahead_too() {
    let rig = Rig::serving(Policy::builder(1), routes);
    let (mut client, (more, body)) = (rig.http2(), open_body());
    let slow = client.start(post("one", "/echo", body));
    let (other_more, other_body) = open_body();
    let other = client.start(post("other", "/echo", other_body));
    rig.pass(secs(2));
    let large: &str = "x".repeat(3 << 19).leak();
    more.send(large).unwrap();
    drop(more);
    rig.runtime.run_until_stalled();

    other_more.send(large).unwrap();
    drop(other_more);
    assert_eq!(
        (rig.finish(other).1.len(), rig.now()),
        (large.len(), secs(2))
    );
    assert_eq!(rig.finish(slow).1.len(), large.len());
}
