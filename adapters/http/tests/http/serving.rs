//! The server outside shutdown.

use std::time::Duration;

use tidegate_http::RequestOutcome::{Cancelled, Completed};

use crate::app::{App, LARGE};
use crate::client::{Client, Http2, request};
use crate::server::{On, Server, eventually, patient};

on_every_runtime!(
    one_port_speaks_both_protocols,
    handlers_know_their_peer_and_run_on_the_chosen_runtime,
    uploads_and_pipelined_requests_arrive_intact,
    a_panic_is_answered_and_frees_what_it_held,
    a_malformed_request_is_answered,
    an_oversized_head_is_answered_431,
    a_client_that_leaves_frees_its_place,
    a_client_that_leaves_behind_an_unread_upload_frees_its_place,
    a_reset_stream_frees_its_place,
    a_refusal_reaches_a_client_that_is_still_uploading,
    a_stalled_reader_loses_its_permit,
    idle_connections_give_way_at_the_limit,
);

fn one_port_speaks_both_protocols(on: On) {
    let server = Server::start(on);
    let mut http1 = Client::connect(server.address());
    assert_eq!(http1.get("/tenant").text(), "acme");
    assert_eq!(http1.get("/large").body.len(), LARGE);
    assert_eq!(http1.get("/readyz").status, 200);

    let mut http2 = Http2::connect(server.address());
    assert_eq!(http2.get("/tenant"), (200, "acme".into()));
    assert_eq!(http2.get("/healthz").0, 200);
    assert_eq!(server.outcomes(), [Completed; 3]);
}

fn handlers_know_their_peer_and_run_on_the_chosen_runtime(on: On) {
    let server = Server::start(on);
    let mut client = Client::connect(server.address());
    let peer = client.0.get_ref().local_addr().unwrap();
    let on_tokio = matches!(on, On::TokioCurrentThread | On::TokioMultiThread);
    assert_eq!(
        client.get("/about").text(),
        format!("Some({peer}) {on_tokio}")
    );
}

fn post(path: &str, body: &[u8]) -> Vec<u8> {
    let len = body.len();
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: test\r\nx-tenant: acme\r\ncontent-length: {len}\r\n\r\n"
    );
    [head.as_bytes(), body].concat()
}

fn uploads_and_pipelined_requests_arrive_intact(on: On) {
    let server = Server::with(on, App::new(1), patient());
    let mut first = Client::sending(server.address(), request("/gated"));
    eventually(|| server.permits() == (1, 0));

    let upload: Vec<u8> = (0..1_000_000u32).map(|n| (n % 251) as u8).collect();
    let both = [post("/echo", &upload), request("/hello").into()].concat();
    let mut second = Client::connect(server.address());
    let mut writer = second.0.get_ref().try_clone().unwrap();
    let writing = std::thread::spawn(move || std::io::Write::write_all(&mut writer, &both));
    eventually(|| server.permits() == (1, 1));
    server.gate.add_permits(1);

    assert_eq!(first.reply().text(), "through");
    assert!(second.reply().body == upload);
    assert_eq!(second.reply().text(), "hello");
    writing.join().unwrap().unwrap();
}

fn a_panic_is_answered_and_frees_what_it_held(on: On) {
    let server = Server::with(on, App::new(1), patient());
    let mut client = Client::connect(server.address());
    assert_eq!(client.get("/panic").problem(), (500, "internal".into()));
    assert_eq!(Http2::connect(server.address()).get("/panic").0, 500);
    assert_eq!(client.get("/hello").text(), "hello");
    assert_eq!(server.outcomes(), [Completed, Cancelled, Cancelled]);
    assert_eq!(server.lifecycle.in_flight(), 0);
}

fn a_malformed_request_is_answered(on: On) {
    let server = Server::start(on);
    let mut client = Client::sending(server.address(), "PRI nonsense\0\r\n\r\n");
    assert_eq!(client.reply().status, 400);
    client.assert_closed_cleanly();
}

fn an_oversized_head_is_answered_431(on: On) {
    let server = Server::with(on, App::new(1), patient().header_size(2048));
    for (len, status) in [(1500, 200), (2500, 431)] {
        let path = format!("/hello?{}", "x".repeat(len));
        assert_eq!(Client::connect(server.address()).get(&path).status, status);
        assert_eq!(Http2::connect(server.address()).get(&path).0, status);
    }
}

fn a_client_that_leaves_frees_its_place(on: On) {
    let server = Server::with(on, App::new(2), patient());
    let running = Client::sending(server.address(), request("/never"));
    let streaming = Client::sending(server.address(), request("/endless"));
    eventually(|| server.permits() == (2, 0));
    let queued = Client::sending(server.address(), request("/hello"));
    eventually(|| server.permits() == (2, 1));

    drop(queued);
    eventually(|| server.permits() == (2, 0));
    drop((running, streaming));
    eventually(|| server.lifecycle.in_flight() == 0);
    assert_eq!(server.permits(), (0, 0));
    assert_eq!(server.outcomes(), [Cancelled; 2]);
}

fn a_client_that_leaves_behind_an_unread_upload_frees_its_place(on: On) {
    let server = Server::with(on, App::new(1), patient());
    let running = Client::sending(server.address(), post("/never", &[7; 40_000]));
    eventually(|| server.permits() == (1, 0));
    let queued = Client::sending(server.address(), post("/echo", &[7; 40_000]));
    eventually(|| server.permits() == (1, 1));

    drop(queued);
    eventually(|| server.permits() == (1, 0));
    drop(running);
    eventually(|| server.outcomes() == [Cancelled]);
}

fn a_reset_stream_frees_its_place(on: On) {
    let server = Server::with(on, App::new(1), patient());
    let mut client = Http2::connect(server.address());
    let streaming = client.open("/endless");
    let queued = client.start("/hello");
    eventually(|| server.permits() == (1, 1));

    queued.abort();
    eventually(|| server.permits() == (1, 0));
    drop(streaming);
    eventually(|| server.outcomes() == [Cancelled]);
    assert_eq!(client.get("/hello").0, 200);
}

fn a_refusal_reaches_a_client_that_is_still_uploading(on: On) {
    let server = Server::start(on);
    let head = format!("POST /echo HTTP/1.1\r\nhost: test\r\ncontent-length: {LARGE}\r\n\r\n");
    let mut client = Client::sending(server.address(), head);
    client.send(vec![0; LARGE]);
    assert_eq!(client.reply().problem(), (400, "missing_tenant".into()));
}

fn a_stalled_reader_loses_its_permit(on: On) {
    let limits = patient().write_stall_timeout(Duration::from_millis(100));
    let server = Server::with(on, App::new(16), limits);
    let mut http1 = Client::sending(server.address(), request("/flood"));
    let mut http2 = Http2::connect(server.address());
    let (bystander, stalled) = (http2.start("/gated"), http2.open("/flood"));

    eventually(|| server.outcomes() == [Cancelled; 2]);
    http1.assert_dropped();
    assert!(http2.body(stalled).is_err());
    server.gate.add_permits(1);
    assert_eq!(http2.head(bystander).status(), 200);
}

fn idle_connections_give_way_at_the_limit(on: On) {
    let server = Server::with(on, App::new(16), patient().connections(2));
    let mut http1 = Client::connect(server.address());
    assert_eq!(http1.get("/hello").status, 200);
    let mut http2 = Http2::connect(server.address());
    assert_eq!(http2.get("/hello").0, 200);

    let mut probes = [(); 2].map(|()| Client::sending(server.address(), request("/gated")));
    eventually(|| server.permits() == (2, 0));
    http1.assert_closed_cleanly();
    server.gate.add_permits(2);
    assert!(probes.iter_mut().all(|probe| probe.reply().status == 200));
}
