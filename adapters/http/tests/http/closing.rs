//! The server from the start of the drain to its end.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use tidegate_core::__private::block_on_timeout;
use tidegate_core::lifecycle::Plan;
use tidegate_core::runtime::Runtime;
use tidegate_host::service::{Server as _, ServerContext, Service};
use tidegate_http::Http;
use tidegate_http::RequestOutcome::{Abandoned, Cancelled, Completed};

use crate::app::{App, LARGE};
use crate::client::{Client, GOAWAY, Http2, PREFACE, SETTINGS, headers_frame, request};
use crate::server::{Executor, GENEROUS, On, Server, eventually, patient};

on_every_runtime!(
    the_grace_fails_readiness_but_still_serves,
    the_drain_sends_goaway_once_a_client_has_asked,
    admitted_requests_finish_after_the_close,
    idle_connections_delay_nothing,
    a_connection_that_never_asks_holds_the_server_only_for_the_linger,
    a_request_that_completes_within_the_linger_is_answered,
    the_backlog_is_answered_before_the_listener_closes,
    the_backlog_is_answered_past_the_connection_limit,
    a_response_that_has_ended_is_still_written_out,
    event_streams_end_cleanly_at_the_close,
    abandoned_requests_get_503_or_a_broken_body,
    an_abandoned_body_with_no_framing_is_reset,
    each_stubborn_connection_is_dropped_at_the_deadline,
    all_stubborn_connections_together_are_dropped_at_the_deadline,
    dropping_the_server_drops_its_connections,
    under_a_service_the_flush_sees_every_record,
);

fn the_grace_fails_readiness_but_still_serves(on: On) {
    let server = Server::start(on);
    let mut kept = Client::connect(server.address());
    assert_eq!(kept.get("/hello").header("connection"), None);
    server.lifecycle.drain();

    let reply = kept.get("/hello");
    assert_eq!(
        (reply.status, reply.header("connection")),
        (200, Some("close"))
    );
    kept.assert_closed_cleanly();
    let ready = Client::connect(server.address()).get("/readyz");
    assert_eq!(
        (ready.status, ready.header("connection")),
        (503, Some("close"))
    );
    assert_eq!(
        Client::connect(server.address()).get("/healthz").status,
        200
    );
    assert_eq!(Http2::connect(server.address()).get("/hello").0, 200);
}

fn the_drain_sends_goaway_once_a_client_has_asked(on: On) {
    let server = Server::start(on);
    let ask = headers_frame(1, "/hello");
    let mut before = Client::sending(server.address(), [PREFACE, SETTINGS, &ask].concat());
    eventually(|| server.records().len() == 1);
    server.lifecycle.drain();
    while before.frame().unwrap() != GOAWAY {}

    let mut during = Client::sending(server.address(), [PREFACE, SETTINGS].concat());
    const ACKNOWLEDGED: [u8; 9] = [0, 0, 0, 4, 1, 0, 0, 0, 0];
    const PING: [u8; 17] = [0, 0, 8, 6, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8];
    for _ in 0..2 {
        during.send(PING);
        let frames = std::iter::repeat_with(|| during.frame().unwrap());
        assert!(
            frames
                .take_while(|&kind| kind != PING[3])
                .all(|kind| kind != GOAWAY)
        );
    }
    during.send([&ACKNOWLEDGED[..], &ask].concat());
    while during.frame().unwrap() != GOAWAY {}
    eventually(|| server.outcomes() == [Completed; 2]);
}

fn admitted_requests_finish_after_the_close(on: On) {
    let mut server = Server::with(on, App::new(1), patient());
    let mut running = Client::sending(server.address(), request("/gated"));
    eventually(|| server.permits() == (1, 0));
    let mut http2 = Http2::connect(server.address());
    let queued = http2.start("/gated");
    eventually(|| server.permits() == (1, 1));

    server.close();
    server.assert_waiting();
    server.gate.add_permits(2);
    let reply = running.reply();
    assert_eq!(
        (reply.text(), reply.header("connection")),
        ("through", Some("close"))
    );
    assert_eq!(http2.body(http2.head(queued)).unwrap(), "through");
    server.join();
    assert_eq!(server.outcomes(), [Completed; 2]);
}

/// The linger is endless here, so these must be closed without one.
fn idle_connections_delay_nothing(on: On) {
    let mut server = Server::start(on);
    let mut after_get = Client::connect(server.address());
    after_get.get("/hello");
    let post = "POST /echo HTTP/1.1\r\nhost: test\r\nx-tenant: a\r\ncontent-length: 2\r\n\r\nhi";
    let mut after_post = Client::sending(server.address(), post);
    after_post.reply();
    let mut http2 = Http2::connect(server.address());
    http2.get("/hello");

    server.lifecycle.close();
    server.join();
    after_get.assert_closed_cleanly();
    after_post.assert_closed_cleanly();
}

/// What clients send who never complete a request.
fn openings() -> [Vec<u8>; 6] {
    [
        Vec::new(),
        b"GET /hello HTTP/1.1\r\nx-ten".to_vec(),
        [request("/healthz").as_bytes(), b"GET /hel"].concat(),
        PREFACE[..10].to_vec(),
        PREFACE.to_vec(),
        [PREFACE, SETTINGS, &headers_frame(1, "/hello")[..12]].concat(),
    ]
}

fn a_connection_that_never_asks_holds_the_server_only_for_the_linger(on: On) {
    let mut server = Server::with(
        on,
        App::new(16),
        patient().linger(Duration::from_millis(200)),
    );
    let mut clients = openings().map(|bytes| Client::sending(server.address(), bytes));
    let mut deaf = Client::sending(server.address(), [PREFACE, SETTINGS].concat());
    deaf.frame().unwrap();

    server.lifecycle.close();
    while deaf.frame().unwrap() != GOAWAY {}
    server.join();
    clients.iter_mut().for_each(Client::assert_dropped);
}

fn a_request_that_completes_within_the_linger_is_answered(on: On) {
    let mut server = Server::start(on);
    let mut silent = Client::connect(server.address());
    let mut halfway = Client::sending(server.address(), "GET /hello HTTP/1.1\r\n");
    server.close();
    server.assert_waiting();

    assert_eq!(server.lifecycle.in_flight(), 1);
    assert_eq!(silent.get("/hello").text(), "hello");
    halfway.send("host: test\r\nx-tenant: acme\r\n\r\n");
    assert_eq!(halfway.reply().text(), "hello");
    server.join();
}

fn fill_backlog(address: SocketAddr) -> (Vec<Client>, Client) {
    let http1 = (0..300).map(|_| Client::sending(address, request("/hello")));
    let http2 = [PREFACE, SETTINGS, &headers_frame(1, "/hello")].concat();
    (http1.collect(), Client::sending(address, http2))
}

fn assert_answered((http1, mut http2): (Vec<Client>, Client)) {
    for mut client in http1 {
        let reply = client.reply();
        assert_eq!(
            (reply.text(), reply.header("connection")),
            ("hello", Some("close"))
        );
        client.assert_closed_cleanly();
    }
    const HEADERS: u8 = 1;
    while http2.frame().unwrap() != HEADERS {}
}

fn the_backlog_is_answered_before_the_listener_closes(on: On) {
    let (executor, app) = (Executor::new(on), App::new(16));
    let listener = executor.bind();
    let waiting = fill_backlog(listener.local_addr().unwrap());
    let http = Http::new(listener, app.router()).limits(patient().build().unwrap());
    let serving = http.serve(ServerContext::new(executor.handle(), app.lifecycle.clone()));
    app.lifecycle.close();
    assert_eq!(app.lifecycle.in_flight(), 1);

    let serving = executor.handle().spawn(serving);
    assert_answered(waiting);
    block_on_timeout(GENEROUS, serving)
        .unwrap()
        .unwrap()
        .unwrap();
    assert_eq!((app.records().len(), app.lifecycle.in_flight()), (301, 0));
}

fn the_backlog_is_answered_past_the_connection_limit(on: On) {
    let mut server = Server::with(on, App::new(16), patient().connections(1));
    let mut occupant = Client::sending(server.address(), request("/gated"));
    eventually(|| server.permits() == (1, 0));
    let waiting = fill_backlog(server.address());

    server.lifecycle.close();
    assert_answered(waiting);
    // The listener closes while admitted work is still going on.
    eventually(|| {
        TcpStream::connect(server.address())
            .is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    });
    server.gate.add_permits(1);
    assert_eq!(occupant.reply().status, 200);
    server.join();
}

/// The body has been handed over and its guard released, but most of it is still in the process.
fn a_response_that_has_ended_is_still_written_out(on: On) {
    let linger = Duration::from_millis(300);
    let mut server = Server::with(on, App::new(16), patient().linger(linger));
    let mut http1 = Client::sending(server.address(), request("/large"));
    let mut http2 = Http2::connect(server.address());
    let response = http2.open("/large");
    eventually(|| server.outcomes() == [Completed; 2]);

    // A connection that never asks is dropped when the linger is over.
    let mut silent = Client::connect(server.address());
    server.lifecycle.close();
    silent.assert_dropped();
    server.assert_waiting();
    assert_eq!(http1.reply().body.len(), LARGE);
    assert_eq!(http2.body(response).unwrap().len(), LARGE);
    server.join();
}

fn event_streams_end_cleanly_at_the_close(on: On) {
    let mut server = Server::start(on);
    let mut http1 = Client::sending(server.address(), request("/events"));
    assert_eq!(
        http1.head().unwrap().header("content-type"),
        Some("text/event-stream")
    );
    assert_eq!(http1.chunk().unwrap().unwrap(), b"data: first\n\n");
    let mut http2 = Http2::connect(server.address());
    let response = http2.open("/events");

    server.lifecycle.drain();
    assert_eq!(Client::connect(server.address()).get("/readyz").status, 503);
    assert_eq!(server.lifecycle.in_flight(), 2);
    server.lifecycle.close();
    assert_eq!(http1.chunk().unwrap(), None);
    assert_eq!(http2.body(response).unwrap(), "data: first\n\n");
    server.join();
}

fn abandoned_requests_get_503_or_a_broken_body(on: On) {
    let mut server = Server::with(on, App::new(4), patient());
    let mut unanswered = Client::sending(server.address(), request("/never"));
    let mut streaming = Client::sending(server.address(), request("/endless"));
    streaming.head().unwrap();
    assert_eq!(streaming.chunk().unwrap().unwrap(), b"first");
    let mut http2 = Http2::connect(server.address());
    let (unanswered2, streaming2) = (http2.start("/never"), http2.open("/endless"));
    eventually(|| server.permits() == (4, 0));
    let mut queued = Client::sending(server.address(), request("/hello"));
    eventually(|| server.permits() == (4, 1));

    server.lifecycle.abandon();
    assert_eq!(unanswered.reply().problem(), (503, "abandoned".into()));
    assert_eq!(queued.reply().problem(), (503, "abandoned".into()));
    assert_eq!(
        streaming.chunk().unwrap_err().kind(),
        ErrorKind::UnexpectedEof
    );
    assert_eq!(http2.head(unanswered2).status(), 503);
    assert!(http2.body(streaming2).is_err());
    server.join();
    assert_eq!(server.outcomes(), [Abandoned; 4]);
}

fn an_abandoned_body_with_no_framing_is_reset(on: On) {
    let server = Server::start(on);
    let old = "GET /endless HTTP/1.0\r\nx-tenant: acme\r\n\r\n";
    let mut client = Client::sending(server.address(), old);
    client.head().unwrap();
    server.lifecycle.abandon();
    let rest = client.0.read_to_end(&mut Vec::new());
    assert_eq!(rest.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

/// What each client sends, never to read, and how many permits that holds.
fn stubborn() -> Vec<(Vec<u8>, usize)> {
    let mut all = Vec::from(openings().map(|bytes| (bytes, 0)));
    for path in ["/never", "/endless", "/flood"] {
        all.push((request(path).into(), 1));
        all.push(([PREFACE, SETTINGS, &headers_frame(1, path)].concat(), 1));
    }
    all
}

fn hold_out(on: On, connections: &[(Vec<u8>, usize)]) {
    let mut server = Server::start(on);
    let connect = |(bytes, _): &(Vec<u8>, _)| Client::sending(server.address(), bytes);
    let mut clients: Vec<_> = connections.iter().map(connect).collect();
    let permits = connections.iter().map(|connection| connection.1).sum();
    eventually(|| server.permits() == (permits, 0));

    server.close();
    server.lifecycle.abandon();
    server.join();
    assert_eq!(server.outcomes(), vec![Abandoned; permits]);
    clients.iter_mut().for_each(Client::assert_dropped);
}

fn each_stubborn_connection_is_dropped_at_the_deadline(on: On) {
    std::thread::scope(|threads| {
        for connection in stubborn() {
            threads.spawn(move || hold_out(on, &[connection]));
        }
    });
}

fn all_stubborn_connections_together_are_dropped_at_the_deadline(on: On) {
    hold_out(on, &stubborn());
}

fn dropping_the_server_drops_its_connections(on: On) {
    let server = Server::start(on);
    let connect = |(bytes, _)| Client::sending(server.address(), bytes);
    let mut clients: Vec<_> = stubborn().into_iter().map(connect).collect();
    for path in ["/ws/push", "/ws/raw"] {
        let mut upgraded = Client::sending(server.address(), crate::websockets::handshake(path));
        assert_eq!(upgraded.head().unwrap().status, 101);
        clients.push(upgraded);
    }
    eventually(|| server.permits() == (6, 0));

    server.task.abort();
    eventually(|| server.lifecycle.in_flight() == 0);
    assert_eq!(server.outcomes(), [Cancelled; 6]);
    clients.iter_mut().for_each(Client::assert_dropped);
}

fn under_a_service_the_flush_sees_every_record(on: On) {
    let (executor, app) = (Executor::new(on), App::new(16));
    let listener = executor.bind();
    let address = listener.local_addr().unwrap();
    let plan = Plan::builder()
        .drain_grace(Duration::ZERO)
        .deadline(Duration::from_millis(50));
    let plan = plan.flush_timeout(GENEROUS).build().unwrap();
    let mut service = Service::new(executor.handle()).with_plan(plan).embedded();
    let lifecycle = service.lifecycle().clone();
    service.serve(Http::new(listener, app.router()));
    let (flushed, seen) = std::sync::mpsc::channel();
    let records = app.clone();
    service.on_flush("usage", move |_| async move {
        Ok(flushed.send(records.outcomes())?)
    });
    let running = executor.handle().spawn(service.run());

    let connect = |(bytes, _)| Client::sending(address, bytes);
    let _clients: Vec<_> = stubborn().into_iter().map(connect).collect();
    eventually(|| app.permits() == (6, 0));
    lifecycle.drain();
    let report = block_on_timeout(GENEROUS, running).unwrap().unwrap();
    assert_eq!(report.exit_code(), 3);
    assert_eq!(seen.try_recv().unwrap(), [Abandoned; 6]);
}
