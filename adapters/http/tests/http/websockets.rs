use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use tungstenite::client::ClientRequestBuilder;
use tungstenite::{Error, Message, WebSocket};

use crate::app::App;
use crate::client::{Client, Http2, connect};
use crate::server::{On, Server, eventually, patient};

on_every_runtime!(
    messages_pings_and_the_clients_close_are_answered,
    a_clone_sends_while_the_handler_receives,
    the_close_tells_the_client_and_waits_for_the_handler,
    a_reply_in_progress_goes_out_before_the_close_frame,
    a_handler_that_only_sends_is_closed_too,
    a_client_that_ignores_the_close_frame_is_dropped,
    stuck_sockets_are_dropped_at_the_deadline,
    a_stalled_or_vanished_client_frees_its_guard,
    the_close_code_says_how_the_handler_ended,
    a_bad_handshake_is_answered_with_its_cause,
);

pub(crate) fn handshake(path: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nhost: test\r\nconnection: keep-alive, Upgrade\r\nupgrade: WebSocket\r\n\
         sec-websocket-version: 13\r\nsec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
    )
}

pub(crate) fn open(
    address: SocketAddr,
    path: &str,
    protocol: Option<&str>,
) -> WebSocket<TcpStream> {
    let request = ClientRequestBuilder::new(format!("ws://test{path}").parse().unwrap());
    let request = protocol
        .into_iter()
        .fold(request, |r, name| r.with_sub_protocol(name));
    tungstenite::client(request, connect(address)).unwrap().0
}

/// Reads up to the close frame, answers it, and returns its code.
#[track_caller]
pub(crate) fn close_code(mut socket: WebSocket<TcpStream>) -> u16 {
    loop {
        match socket.read().unwrap() {
            Message::Close(frame) => {
                _ = socket.flush();
                return frame.unwrap().code.into();
            }
            other => assert!(other.is_ping(), "unexpected {other:?}"),
        }
    }
}

fn messages_pings_and_the_clients_close_are_answered(on: On) {
    let server = Server::start(on);
    let mut socket = open(server.address(), "/ws", None);
    for message in [Message::text("héllo"), Message::binary(vec![7; 100_000])] {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
    }
    socket.send(Message::Ping("there?".into())).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Pong("there?".into()));
    assert_eq!(server.lifecycle.in_flight(), 1);

    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());
    assert!(matches!(socket.read(), Err(Error::ConnectionClosed)));
    eventually(|| server.lifecycle.in_flight() == 0);
    assert_eq!(server.notes(), ["tidied up"]);
}

fn a_clone_sends_while_the_handler_receives(on: On) {
    let server = Server::start(on);
    let mut socket = open(server.address(), "/ws", None);
    socket.send("later".into()).unwrap();
    for _ in 0..2 {
        socket.send("echo".into()).unwrap();
        assert_eq!(socket.read().unwrap(), "echo".into());
    }
    server.gate.add_permits(1);
    assert_eq!(socket.read().unwrap(), "through".into());
    socket.send("still there".into()).unwrap();
    assert_eq!(socket.read().unwrap(), "still there".into());
}

fn the_close_tells_the_client_and_waits_for_the_handler(on: On) {
    let mut server = Server::start(on);
    server.lifecycle.drain();
    let socket = open(server.address(), "/ws", Some("old"));
    server.lifecycle.close();
    assert_eq!(close_code(socket), 1001);

    eventually(|| server.lifecycle.in_flight() == 1);
    assert!(server.notes().is_empty());
    server.gate.add_permits(1);
    server.join();
    assert_eq!(server.notes(), ["tidied up"]);
}

fn a_reply_in_progress_goes_out_before_the_close_frame(on: On) {
    let mut server = Server::start(on);
    let mut socket = open(server.address(), "/ws", None);
    socket.send("gated".into()).unwrap();
    eventually(|| server.notes() == ["working"]);

    server.close();
    server.assert_waiting();
    server.gate.add_permits(1);
    assert_eq!(socket.read().unwrap(), "through".into());
    assert_eq!(close_code(socket), 1001);
    server.join();
}

fn a_handler_that_only_sends_is_closed_too(on: On) {
    let mut server = Server::start(on);
    let mut socket = open(server.address(), "/ws/push", None);
    assert_eq!(socket.read().unwrap(), "first".into());
    assert!(socket.read().unwrap().is_ping());
    server.lifecycle.close();
    assert_eq!(close_code(socket), 1001);
    server.join();
}

fn a_client_that_ignores_the_close_frame_is_dropped(on: On) {
    let mut server = Server::start(on);
    let mut client = Client::sending(server.address(), handshake("/ws"));
    let reply = client.head().unwrap();
    assert_eq!(
        reply.header("sec-websocket-accept"),
        Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo=")
    );
    server.lifecycle.close();
    server.join();
    client.assert_dropped();
}

fn stuck_sockets_are_dropped_at_the_deadline(on: On) {
    let mut server = Server::start(on);
    let _sockets = ["hang", "flood"].map(|order| {
        let mut socket = open(server.address(), "/ws", None);
        socket.send(order.into()).unwrap();
        socket
    });
    let mut raw = Client::sending(server.address(), handshake("/ws/raw"));
    assert_eq!(raw.head().unwrap().status, 101);

    eventually(|| server.notes().len() == 2);
    server.assert_waiting();
    server.lifecycle.abandon();
    server.join();
    raw.assert_dropped();
}

fn a_stalled_or_vanished_client_frees_its_guard(on: On) {
    let limits = patient().write_stall_timeout(Duration::from_millis(100));
    let server = Server::with(on, App::new(1), limits);
    let mut stalled = open(server.address(), "/ws", None);
    stalled.send("flood".into()).unwrap();
    drop(open(server.address(), "/ws", None));
    drop(open(server.address(), "/ws/push", None));
    eventually(|| server.lifecycle.in_flight() == 0);
}

fn the_close_code_says_how_the_handler_ended(on: On) {
    let server = Server::start(on);
    for (message, code) in [
        (Message::text("return"), 1000),
        (Message::text("fail"), 1011),
        (Message::text("panic"), 1011),
        (Message::binary(vec![0; 200_000]), 1009),
        (Message::text("close"), 4000),
    ] {
        let mut socket = open(server.address(), "/ws", None);
        socket.send(message).unwrap();
        assert_eq!(close_code(socket), code);
    }
    eventually(|| server.lifecycle.in_flight() == 0);
    let notes = [
        "a WebSocket message is at least 200000 bytes long (limit 131072)",
        "the close reason is 124 bytes long (limit 123)",
        "tidied up",
    ];
    assert_eq!(server.notes(), notes);
}

fn a_bad_handshake_is_answered_with_its_cause(on: On) {
    let server = Server::start(on);
    for (good, bad, status, cause) in [
        ("WebSocket", "other", 426, "does not ask"),
        (": 13", ": 8", 426, "must be 13"),
        ("jZQ==", "", 400, "16 bytes"),
    ] {
        let reply = Client::sending(server.address(), handshake("/ws").replace(good, bad)).reply();
        assert_eq!(reply.problem(), (status, "bad_handshake".into()));
        assert!(reply.text().contains(cause), "{}", reply.text());
    }
    assert_eq!(Http2::connect(server.address()).get("/ws").0, 400);
    assert_eq!(server.lifecycle.in_flight(), 0);
}
