//! Clients that are slow are never cut, and those that have stopped are.

use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::Request;
use axum::routing::post as on_post;
use http::HeaderValue;
use http_body_util::BodyExt;
use tidegate_core::admission::Policy;
use tidegate_http::Limits;
use tidegate_http::RequestOutcome::Cancelled;

use crate::app::App;
use crate::client::{PREFACE, SETTINGS, headers_frame, request};
use crate::lending::half_upload;
use crate::rig::{Rig, get, open_body, post, secs};

#[test]
fn an_upload_is_cut_30_s_after_its_last_byte() {
    let rig = Rig::new();
    let mut client = rig.connect(half_upload("acme"));
    for _ in 0..10 {
        rig.pass(secs(29));
        rig.send(&mut client, "x");
    }
    let reply = rig.read_until(&mut client, "}");
    assert!(
        reply.starts_with("HTTP/1.1 408") && reply.contains(r#""limit_ms":30000"#),
        "{reply}"
    );
    assert_eq!((rig.now(), rig.app.permits()), (secs(320), (0, 0)));
}

#[test]
fn time_in_the_queue_is_no_stall() {
    let rig = Rig::serving(Policy::builder(1).max_wait(secs(1000)), App::router);
    let _occupant = rig.connect(request("/gated"));
    let mut client = rig.connect(half_upload("other"));
    rig.pass(secs(100));
    rig.app.gate.add_permits(1);
    rig.pass(secs(29));
    rig.send(&mut client, "x".repeat(995) + "!");
    assert!(rig.read_until(&mut client, "!").starts_with("HTTP/1.1 200"));
}

#[test]
fn an_upload_held_up_by_another_on_its_connection_is_no_stall() {
    let rig = Rig::serving(Policy::builder(2), |app| {
        let gate = app.gate.clone();
        let late = async move |request: Request| {
            gate.acquire().await.unwrap().forget();
            drop(request);
        };
        Router::new()
            .route("/late", on_post(late))
            .merge(app.router())
    });
    let (mut client, body) = (rig.http2(), Bytes::from(vec![b'x'; 3 << 19]));
    let _unread = client.start(post("acme", "/late", body.clone()));
    let held_up = client.start(post("acme", "/echo", body.clone()));
    rig.pass(secs(100));
    assert!(!held_up.is_finished());
    rig.app.gate.add_permits(1);
    assert_eq!(rig.finish(held_up).1.len(), body.len());
}

#[test]
fn a_quiet_grpc_stream_is_no_stall() {
    let rig = Rig::new();
    let (mut client, (more, body)) = (rig.http2(), open_body());
    let mut call = post("acme", "/echo", body);
    call.headers_mut()
        .insert("content-type", HeaderValue::from_static("application/grpc"));
    let call = client.start(call);
    rig.pass(secs(5000));
    more.send("at last").unwrap();
    drop(more);
    assert_eq!(rig.finish(call), (200, "at last".into()));
}

#[test]
fn a_frozen_http2_client_is_noticed() {
    let rig = Rig::new();
    let frozen = rig.connect([PREFACE, SETTINGS, &headers_frame(1, "/endless")].concat());
    assert_eq!(rig.closed_at(frozen), secs(60));
    rig.runtime.run_until_stalled();
    assert_eq!(rig.app.outcomes(), [Cancelled]);
}

#[test]
fn a_stream_that_waits_its_turn_on_a_moving_connection_is_no_stall() {
    let rig = Rig::new();
    let mut client = rig.http2();
    let mut bodies = [(); 2].map(|()| {
        rig.within(client.start(get("acme", "/flood")))
            .unwrap()
            .unwrap()
            .into_body()
    });
    for turn in 0..10 {
        rig.pass(secs(25));
        for _ in 0..8 {
            rig.within(bodies[turn % 2].frame()).unwrap().unwrap();
        }
    }
    assert_eq!(rig.app.outcomes(), []);
}

#[test]
fn a_reply_sent_before_the_upload_has_ended_arrives() {
    for (tenant, status) in [("x-tenant: acme\r\n", "200"), ("", "400")] {
        let rig = Rig::new();
        let head = format!(
            "POST /hello HTTP/1.1\r\nhost: test\r\n{tenant}content-length: 2000000\r\n\r\n"
        );
        let mut client = rig.connect(head);
        for _ in 0..20 {
            rig.pass(secs(10));
            rig.send(&mut client, [0; 100_000]);
        }
        let reply = rig.read(&mut client);
        assert!(
            reply[9..].starts_with(status) && reply.contains("connection: close"),
            "{reply}"
        );
    }
}

#[test]
fn on_http2_a_success_waits_up_to_5_s_for_an_upload_of_known_length() {
    for (tenant, length, sent_at, answered_at) in [
        ("acme", Some("4"), 1, 1),
        ("acme", Some("4"), 60, 5),
        ("acme", None, 60, 0),
        ("no tenant", Some("4"), 60, 0),
    ] {
        use tidegate_core::{runtime::Runtime, time::Timer};
        let rig = Rig::new();
        let (mut client, (more, body)) = (rig.http2(), crate::rig::open_body());
        let mut request = crate::rig::post(tenant, "/hello", body);
        let length = length.map(|it| (http::header::CONTENT_LENGTH, it.try_into().unwrap()));
        request.headers_mut().extend(length);
        let pause = rig.runtime.sleep(secs(sent_at));
        rig.runtime.spawn(async move {
            pause.await;
            more.send("body")
        });
        let (status, _) = rig.finish(client.start(request));
        assert_eq!(
            (status == 200, rig.now()),
            (tenant == "acme", secs(answered_at))
        );
    }
}

#[test]
fn an_early_reply_arrives_even_if_it_is_too_large_for_the_buffers() {
    let routes = |_: &App| Router::new().route("/", on_post(async || vec![b'x'; 1 << 20]));
    let rig = Rig::serving(Policy::builder(1), routes);
    let mut client =
        rig.connect("POST / HTTP/1.1\r\nhost: test\r\ncontent-length: 2000000\r\n\r\n");
    for _ in 0..20 {
        rig.pass(secs(10));
        rig.send(&mut client, [0; 100_000]);
    }
    let reply =
        std::iter::repeat_with(|| rig.read(&mut client)).take_while(|more| !more.is_empty());
    assert!(reply.collect::<String>().ends_with(&"x".repeat(1 << 20)));
}

#[test]
fn an_ignored_body_that_has_all_come_keeps_the_connection() {
    let rig = Rig::new();
    let small =
        "POST /hello HTTP/1.1\r\nhost: test\r\nx-tenant: acme\r\ncontent-length: 2\r\n\r\nhi";
    let mut client = rig.connect("");
    for _ in 0..2 {
        rig.send(&mut client, small);
        assert!(
            !rig.read_until(&mut client, "\r\n\r\nhello")
                .contains("connection: close")
        );
    }
}

#[test]
fn at_the_connection_limit_the_longest_idle_gives_way_at_once() {
    let rig = Rig::with(Limits::builder().connections(3));
    let _busy = rig.connect(request("/never"));
    let oldest = rig.connect(request("/hello"));
    rig.pass(secs(1));
    let mut newer = rig.connect(request("/hello"));
    rig.pass(secs(1));

    rig.read_until(&mut rig.connect(request("/healthz")), "live");
    assert_eq!(rig.closed_at(oldest), secs(2));
    rig.send(&mut newer, request("/tenant"));
    rig.read_until(&mut newer, "acme");
}

#[test]
fn a_connection_that_never_asks_gives_way_and_a_busy_one_does_not() {
    for (opening, answered_at) in [
        ("", 1002),
        ("GET / HT", 1002),
        (&request("/gated"), 100_000),
    ] {
        let rig = Rig::with(Limits::builder().connections(1));
        let (_occupant, mut probe) = (rig.connect(opening), rig.connect(request("/healthz")));
        if answered_at == 100_000 {
            rig.pass(secs(100));
            assert_eq!(rig.app.permits(), (1, 0));
            rig.app.gate.add_permits(1);
        }
        rig.read_until(&mut probe, "live");
        assert!(
            Duration::from_millis(answered_at).abs_diff(rig.now()) <= Duration::from_millis(2),
            "{:?}",
            rig.now()
        );
    }
}

#[test]
fn http_1_1_needs_exactly_one_host() {
    let rig = Rig::new();
    for (version, hosts, status) in [
        ("1.1", 0, "400"),
        ("1.1", 2, "400"),
        ("1.1", 1, "200"),
        ("1.0", 0, "200"),
    ] {
        let head = format!(
            "GET /about HTTP/{version}\r\n{}\r\n",
            "host: test\r\n".repeat(hosts)
        );
        assert_eq!(
            &rig.read(&mut rig.connect(head))[9..12],
            status,
            "{version} {hosts}"
        );
    }
}

#[test]
fn clients_are_not_blamed_for_a_pause_of_the_servers() {
    let rig = Rig::new();
    let (mut uploading, mut fresh) = (rig.connect(half_upload("acme")), rig.connect(""));
    let mut downloading = rig.connect(request("/flood"));
    // The timers are seen to before the sockets are.
    rig.runtime.clock().advance(secs(33));
    rig.runtime.run_until_stalled();
    rig.send(&mut uploading, "x".repeat(995) + "!");
    rig.send(&mut fresh, request("/hello"));
    assert!(
        rig.read_until(&mut uploading, "!")
            .starts_with("HTTP/1.1 200")
    );
    assert!(
        rig.read_until(&mut fresh, "\r\n\r\nhello")
            .starts_with("HTTP/1.1 200")
    );
    for _ in 0..3 {
        assert!(!rig.read(&mut downloading).is_empty());
        rig.pass(secs(1));
    }
    assert!(!rig.app.outcomes().contains(&Cancelled));
}
