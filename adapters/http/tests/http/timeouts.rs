//! The server's timing, exactly: on a manual clock, over pipes in memory.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_lite::{StreamExt, stream};
use tidegate_core::admission::Policy;
use tidegate_core::lifecycle::{Lifecycle, Phase};
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_host::service::{Server, ServerContext};
use tidegate_http::RequestOutcome::{Abandoned, Cancelled};
use tidegate_http::{Http, Limits, Listener};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::sync::mpsc::unbounded_channel;

use crate::app::{App, LARGE};
use crate::client::{PREFACE, SETTINGS, headers_frame, request};
use crate::rig::{Rig, get, secs};
use crate::server::patient;
use crate::upgrades::whole;
use crate::websockets::handshake;

#[test]
fn a_first_request_must_arrive_within_the_header_timeout() {
    for opening in [
        &b""[..],
        b"GET / HT",
        &PREFACE[..5],
        PREFACE,
        &[PREFACE, SETTINGS].concat(),
    ] {
        let rig = Rig::new();
        assert_eq!(rig.closed_at(rig.connect(opening)), secs(30), "{opening:?}");
    }
}

#[test]
fn dripping_headers_buys_no_time() {
    let rig = Rig::new();
    let mut client = rig.connect(request("/hello"));
    rig.pass(secs(10));
    rig.send(&mut client, "GET / HTTP/1.1\r\n");
    for _ in 0..2 {
        rig.pass(secs(14));
        rig.send(&mut client, "x-more: to come\r\n");
    }
    assert_eq!(rig.closed_at(client), secs(40));
}

#[test]
fn each_request_restarts_the_idle_timeout() {
    let rig = Rig::new();
    let mut client = rig.connect(request("/hello"));
    rig.pass(secs(619));
    rig.send(&mut client, request("/hello"));
    assert_eq!(rig.closed_at(client), secs(619 + 620));
    assert_eq!(rig.app.records().len(), 2);
}

#[test]
fn an_idle_http2_connection_is_told_and_then_dropped() {
    let rig = Rig::new();
    let client = rig.connect([PREFACE, SETTINGS, &headers_frame(1, "/gated")].concat());
    rig.pass(secs(50));
    rig.app.gate.add_permits(1);
    assert_eq!(rig.closed_at(client), Duration::from_millis(670_500));
}

#[test]
fn no_limit_cuts_a_slow_handler_or_a_quiet_stream() {
    let rig = Rig::new();
    let mut slow = rig.connect(request("/gated"));
    let _quiet = rig.connect(request("/endless"));
    let mut http2 = rig.http2();
    let _quiet2 = http2.start(get("acme", "/endless"));
    rig.pass(secs(5000));
    assert_eq!(rig.app.permits(), (3, 0));
    rig.app.gate.add_permits(1);
    assert!(rig.read(&mut slow).ends_with("through"));
}

#[test]
fn a_write_stall_counts_from_the_last_progress() {
    let rig = Rig::new();
    let mut client = rig.connect(request("/flood"));
    for _ in 0..3 {
        rig.pass(secs(29));
        rig.read(&mut client);
    }
    rig.pass(secs(29));
    assert_eq!(rig.app.permits(), (1, 0));
    rig.pass(secs(1));
    assert_eq!(rig.app.outcomes(), [Cancelled]);
}

#[test]
fn a_closed_flow_control_window_is_a_write_stall() {
    let window_update = |stream| [0, 0, 4, 8, 0, 0, 0, 0, stream, 0, 0, 1, 0];
    let rig = Rig::new();
    let mut client = rig.connect([PREFACE, SETTINGS, &headers_frame(1, "/flood")].concat());
    rig.pass(secs(29));
    rig.send(&mut client, [window_update(0), window_update(1)].concat());
    rig.pass(secs(29));
    assert_eq!(rig.app.permits(), (1, 0));
    rig.pass(secs(1));
    assert_eq!(rig.app.outcomes(), [Cancelled]);
}

#[test]
fn the_tail_of_an_http2_response_can_stall_too() {
    let rig = Rig::new();
    let client = rig.connect([PREFACE, SETTINGS, &headers_frame(1, "/large")].concat());
    assert_eq!(rig.closed_at(client), secs(30));
}

#[test]
fn quick_requests_set_no_timers() {
    let rig = Rig::new();
    let mut client = rig.connect("");
    for _ in 0..100 {
        rig.send(&mut client, request("/hello"));
        assert!(rig.read(&mut client).ends_with("hello"));
        rig.pass(Duration::from_millis(1));
    }
    assert_eq!(rig.timers_set.load(Ordering::Relaxed), 1);
}

#[test]
fn a_client_that_never_has_to_wait_lets_other_tasks_run() {
    let (runtime, lifecycle) = (ManualRuntime::new(), Lifecycle::new());
    let (mut client, server) = duplex(1024);
    let bottomless = tokio::io::join(server, tokio::io::sink());
    let listener = Listener::from_stream(stream::once(Ok(bottomless)).chain(stream::pending()));
    let (progress, mut chunks_made) = unbounded_channel();
    let routes = axum::Router::new().fallback(move || async move {
        let chunks = stream::repeat("chunk").take(100_000);
        axum::body::Body::from_stream(chunks.map(move |chunk| progress.send(()).map(|()| chunk)))
    });
    runtime
        .spawn(Http::new(listener, routes).serve(ServerContext::new(runtime.clone(), lifecycle)));

    runtime.block_on(async {
        client.write_all(request("/").as_bytes()).await.unwrap();
        chunks_made.recv().await.unwrap();
        assert!(chunks_made.len() < 50_000, "{}", chunks_made.len());
    });
}

#[test]
fn a_silent_event_stream_is_kept_alive() {
    let rig = Rig::new();
    let mut client = rig.connect(request("/events"));
    assert!(rig.read(&mut client).contains("data: first"));
    for at in [600, 1200] {
        assert_eq!(rig.read(&mut client), "3\r\n:\n\n\r\n");
        assert_eq!(rig.now(), secs(at));
    }
}

#[test]
fn the_close_waits_for_a_silent_connection_or_one_in_use_but_not_an_idle_one() {
    let hello = || request("/hello");
    for (opening, idle, millis) in [
        (String::new(), 0, 500),
        (hello(), 0, 250),
        (hello(), 1, 1002),
    ] {
        let mut rig = Rig::new();
        let _client = rig.connect(opening);
        rig.pass(secs(idle));
        rig.app.lifecycle.close();
        assert_eq!(rig.ended_at(), (Duration::from_millis(millis), Ok(())));
    }
}

/// Closes the lifecycle, and checks that the server is still there long after any linger.
#[track_caller]
fn close_and_outwait(rig: &Rig) {
    rig.app.lifecycle.close();
    rig.pass(secs(10));
    assert!(!rig.serving.is_finished());
}

#[test]
fn the_close_waits_for_running_and_queued_requests() {
    let mut rig = Rig::serving(Policy::builder(1), App::router);
    let (mut running, mut http2) = (rig.connect(request("/gated")), rig.http2());
    let queued = http2.start(get("acme", "/gated"));
    close_and_outwait(&rig);
    assert_eq!(rig.app.permits(), (1, 1));

    rig.app.gate.add_permits(2);
    rig.read_until(&mut running, "through");
    assert_eq!(rig.finish(queued), (200, "through".into()));
    assert_eq!(rig.ended_at().1, Ok(()));
}

#[test]
fn the_close_waits_for_a_request_for_as_long_as_the_linger() {
    let rig = Rig::with(patient());
    let mut silent = rig.connect("");
    let mut halfway = rig.connect("GET /hello HTTP/1.1\r\n");
    close_and_outwait(&rig);
    assert_eq!(rig.app.lifecycle.in_flight(), 1);

    rig.send(&mut silent, request("/hello"));
    rig.send(&mut halfway, "host: test\r\nx-tenant: acme\r\n\r\n");
    for client in [&mut silent, &mut halfway] {
        rig.read_until(client, "\r\n\r\nhello");
    }
}

#[test]
fn the_close_waits_past_the_linger_for_a_response_to_be_written() {
    let rig = Rig::new();
    let mut client = rig.connect(request("/large"));
    close_and_outwait(&rig);
    let mut reply = Vec::new();
    rig.within(client.read_to_end(&mut reply)).unwrap();
    assert!(reply.len() > LARGE);

    let rig = Rig::new();
    let mut http2 = rig.http2();
    let started = http2.start(get("acme", "/large"));
    close_and_outwait(&rig);
    assert_eq!(rig.finish(started).1.len(), LARGE);
}

#[test]
fn the_drain_ends_no_event_stream() {
    let rig = Rig::new();
    let (_http1, mut http2) = (rig.connect(request("/events")), rig.http2());
    let _started = http2.start(get("acme", "/events"));
    rig.app.lifecycle.drain();
    rig.pass(secs(10));
    assert_eq!(rig.app.lifecycle.in_flight(), 2);
}

#[test]
fn the_close_waits_for_a_websocket_handler_that_is_replying() {
    let rig = Rig::new();
    let mut client = rig.connect(handshake("/ws"));
    rig.read_until(&mut client, "\r\n\r\n");
    rig.send(&mut client, whole(1, b"gated"));
    close_and_outwait(&rig);

    rig.app.gate.add_permits(1);
    assert_eq!(rig.within(client.read_u16()).unwrap(), 0x8107);
}

#[test]
fn the_close_waits_for_a_websocket_handler_that_is_tidying_up() {
    let rig = Rig::new();
    let old = handshake("/ws").replace("host", "sec-websocket-protocol: old\r\nhost");
    let mut client = rig.connect(old);
    rig.read_until(&mut client, "\r\n\r\n");
    rig.app.lifecycle.close();
    assert_eq!(rig.within(client.read_u32()).unwrap(), 0x8802_0000 + 1001);
    rig.send(&mut client, whole(8, &1001_u16.to_be_bytes()));
    rig.pass(secs(10));
    assert_eq!(rig.app.lifecycle.in_flight(), 1);

    rig.app.gate.add_permits(1);
    rig.runtime.run_until_stalled();
    assert_eq!(rig.app.lifecycle.in_flight(), 0);
    assert_eq!(rig.app.notes(), ["tidied up"]);
}

#[test]
fn a_websocket_handler_gets_its_notice_and_the_client_its_time_to_reply() {
    let mut rig = Rig::new();
    let mut client = rig.connect(handshake("/ws/push"));
    assert!(rig.read(&mut client).ends_with("first"));
    rig.app.lifecycle.close();
    assert_eq!(rig.within(client.read_u32()).unwrap(), 0x8802_0000 + 1001);
    assert_eq!(rig.now(), Duration::from_millis(20));
    assert_eq!(rig.ended_at(), (Duration::from_millis(520), Ok(())));
}

#[test]
fn abandonment_ends_the_server_soon_with_everything_released() {
    let mut rig = Rig::new();
    let _http1 = rig.connect(request("/flood"));
    let _http2 = rig.connect([PREFACE, SETTINGS, &headers_frame(1, "/flood")].concat());
    rig.app.lifecycle.abandon();
    assert_eq!(rig.ended_at(), (Duration::from_millis(150), Ok(())));
    assert_eq!(rig.app.outcomes(), [Abandoned; 2]);
    assert_eq!(rig.app.lifecycle.in_flight(), 0);
}

#[test]
fn failing_accepts_back_off_and_recover() {
    let rig = Rig::new();
    let fail = |kind: io::ErrorKind| rig.incoming.send(Err(kind.into())).unwrap();
    (0..8).for_each(|_| fail(io::ErrorKind::OutOfMemory));
    fail(io::ErrorKind::ConnectionAborted);
    let _first = rig.connect("");
    fail(io::ErrorKind::OutOfMemory);
    let mut second = rig.connect(request("/hello"));

    assert!(rig.read(&mut second).ends_with("hello"));
    let times = [0, 5, 15, 35, 75, 155, 315, 565, 815, 815, 815, 820];
    assert_eq!(
        *rig.accept_times.lock().unwrap(),
        times.map(Duration::from_millis)
    );
}

#[cfg(unix)]
#[test]
fn a_listener_that_fails_for_good_closes_and_finishes_what_it_has() {
    let mut rig = Rig::new();
    let mut client = rig.connect(request("/gated"));
    let error = || io::Error::from(rustix::io::Errno::INVAL);
    rig.incoming.send(Err(error())).unwrap();
    rig.pass(secs(1));
    assert_eq!(rig.app.lifecycle.phase(), Phase::Closing);

    rig.app.gate.add_permits(1);
    assert!(rig.read(&mut client).ends_with("through"));
    let why = format!("cannot accept on a stream of connections: {}", error());
    assert_eq!(rig.ended_at().1, Err(why));
}

#[test]
fn a_stream_of_connections_that_ends_closes_the_lifecycle() {
    let mut rig = Rig::new();
    rig.incoming = unbounded_channel().0;
    assert_eq!(rig.ended_at(), (Duration::ZERO, Ok(())));
    assert_eq!(rig.app.lifecycle.phase(), Phase::Closing);
}

#[test]
fn a_limit_of_zero_is_refused_by_name() {
    let (all, zero) = (Limits::builder, Duration::ZERO);
    for (limits, name) in [
        (all().connections(0), "connections"),
        (all().streams(0), "streams"),
        (all().header_size(0), "header_size"),
        (all().header_timeout(zero), "header_timeout"),
        (all().idle_timeout(zero), "idle_timeout"),
        (all().write_stall_timeout(zero), "write_stall_timeout"),
        (all().headers(0), "headers"),
        (all().read_stall_timeout(zero), "read_stall_timeout"),
        (all().ping_timeout(zero), "ping_timeout"),
        (all().linger(zero), "linger"),
    ] {
        assert_eq!(limits.build().unwrap_err().setting(), name);
    }
}

#[test]
fn the_default_limits_allow_ten_thousand_connections() {
    let rig = Rig::new();
    let _silent: Vec<_> = (1..10_000).map(|_| rig.connect("")).collect();
    let mut last = rig.connect(request("/hello"));
    assert!(rig.read(&mut last).ends_with("hello"));
    assert_eq!(rig.now(), Duration::ZERO);
}

#[test]
fn the_largest_limits_work() {
    let rig = Rig::with(
        crate::server::patient()
            .connections(usize::MAX)
            .headers(4096)
            .streams(u32::MAX),
    );
    let _client = rig.connect([PREFACE, SETTINGS, &headers_frame(1, "/hello")].concat());
    assert_eq!(rig.app.records().len(), 1);
}

#[test]
fn a_header_size_out_of_range_is_refused_with_its_value_and_limit() {
    for (bytes, message) in [
        (1023, "header_size is 1023, but must be at least 1024"),
        (262_145, "header_size is 262145, but must be at most 262144"),
    ] {
        let error = Limits::builder().header_size(bytes).build().unwrap_err();
        assert_eq!(error.to_string(), message);
    }
}
