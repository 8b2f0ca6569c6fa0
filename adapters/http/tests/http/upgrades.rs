//! Upgraded connections on a manual clock: ours, and those of other crates.

use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State, WebSocketUpgrade};
use axum::routing::get as on_get;
use tidegate_core::__private::block_on_timeout;
use tidegate_core::admission::Policy;
use tidegate_core::lifecycle::Plan;
use tidegate_core::runtime::Runtime;
use tidegate_core::time::Timer;
use tidegate_host::service::{Service, ShutdownOutcome};
use tidegate_http::websocket::Upgrade;
use tidegate_http::{FairLimits, Http};
use tokio::io::{AsyncReadExt, DuplexStream};

use crate::app::App;
use crate::rig::{Rig, get, secs};
use crate::server::{Executor, GENEROUS, On};
use crate::websockets::{handshake, open};

const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;

fn routes(app: &App) -> Router {
    let sends =
        async |request: Request| Upgrade::new(request).accept(async |_socket| pending().await);
    let echo = async |State(app): State<App>, request: Request| {
        Upgrade::new(request).accept(async move |socket| {
            while let Some(message) = socket.recv().await? {
                if message == "acknowledged".into() {
                    socket.send("at work").await?;
                }
                if message == "slow".into() || message == "acknowledged".into() {
                    app.gate.acquire().await?.forget();
                }
                socket.send(message).await?;
            }
            Ok(())
        })
    };
    let split = async |State(app): State<App>, request: Request| {
        Upgrade::new(request).accept(async move |socket| {
            let message = socket.recv().await?.ok_or("no message")?;
            let writer = async {
                app.gate.acquire().await.unwrap().forget();
                socket.send(message).await
            };
            Ok(futures_lite::future::zip(socket.recv(), writer).await.1?)
        })
    };
    let routes = Router::new()
        .route("/split", on_get(split))
        .route("/sends", on_get(sends))
        .route("/echo", on_get(echo));
    routes.with_state(app.clone())
}

fn connect(path: &str) -> (Rig, DuplexStream) {
    let rig = Rig::serving(Policy::builder(1), routes);
    let mut client = rig.connect(handshake(path));
    rig.read_until(&mut client, "\r\n\r\n");
    (rig, client)
}

/// A frame as a client sends it, under a mask of zeros.
fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    match u8::try_from(payload.len()) {
        Ok(length @ ..126) => [&[first, 0x80 | length, 0, 0, 0, 0], payload].concat(),
        _ => [
            &[first, 0xff][..],
            &(payload.len() as u64).to_be_bytes(),
            &[0; 4],
            payload,
        ]
        .concat(),
    }
}

pub(crate) fn whole(kind: u8, payload: &[u8]) -> Vec<u8> {
    frame(0x80 | kind, payload)
}

fn next_frame(rig: &Rig, client: &mut DuplexStream) -> (u8, Vec<u8>) {
    rig.within(async {
        let kind = client.read_u8().await.unwrap() & 0xf;
        let length = match client.read_u8().await.unwrap() {
            126 => client.read_u16().await.unwrap().into(),
            127 => client.read_u64().await.unwrap(),
            length => length.into(),
        };
        let mut payload = vec![0; length as usize];
        client.read_exact(&mut payload).await.unwrap();
        (kind, payload)
    })
}

#[test]
fn pings_and_the_close_are_answered_for_a_handler_that_never_receives() {
    let (rig, mut client) = connect("/sends");
    rig.send(
        &mut client,
        [whole(TEXT, b"unread"), whole(PING, b"there?")].concat(),
    );
    assert_eq!(
        (next_frame(&rig, &mut client), rig.now()),
        ((PONG, b"there?".into()), secs(0))
    );
    rig.send(&mut client, whole(CLOSE, b""));
    assert_eq!(
        (next_frame(&rig, &mut client).0, rig.now()),
        (CLOSE, secs(1))
    );
    rig.pass(secs(41));
    assert_eq!(rig.app.lifecycle.in_flight(), 0);
}

#[test]
fn a_reply_goes_out_before_the_answer_to_a_close_that_followed_its_message() {
    let (rig, mut client) = connect("/echo");
    rig.send(
        &mut client,
        [
            whole(TEXT, b"slow"),
            whole(TEXT, b"next"),
            whole(CLOSE, b""),
        ]
        .concat(),
    );
    rig.pass(Duration::from_millis(500));
    rig.app.gate.add_permits(1);
    let kinds = [(); 3].map(|()| next_frame(&rig, &mut client).0);
    assert_eq!(kinds, [TEXT, TEXT, CLOSE]);
}

#[test]
fn a_frozen_client_is_noticed_and_one_that_answers_is_kept() {
    let (rig, mut client) = connect("/echo");
    for _ in 0..10 {
        assert_eq!(next_frame(&rig, &mut client).0, PING);
        rig.send(&mut client, whole(PONG, b""));
    }
    assert_eq!((rig.now(), rig.app.lifecycle.in_flight()), (secs(200), 1));
    assert_eq!(rig.closed_at(client).as_secs(), 260);
    rig.runtime.run_until_stalled();
    assert_eq!(rig.app.lifecycle.in_flight(), 0);
}

#[test]
fn a_handler_answers_all_that_had_come_by_the_close_however_it_is_written() {
    for (path, sent, answers) in [
        ("/echo", &["slow"][..], &["slow"][..]),
        ("/echo", &["acknowledged"], &["at work", "acknowledged"]),
        (
            "/echo",
            &["slow", "next", "last"],
            &["slow", "next", "last"],
        ),
        ("/split", &["slow"], &["slow"]),
    ] {
        let (rig, mut client) = connect(path);
        for message in sent {
            rig.send(&mut client, whole(TEXT, message.as_bytes()));
        }
        rig.app.lifecycle.close();
        rig.pass(secs(10));
        rig.app.gate.add_permits(1);
        for &answer in answers {
            assert_eq!(next_frame(&rig, &mut client), (TEXT, answer.into()));
        }
        assert_eq!(next_frame(&rig, &mut client).0, CLOSE);
    }
}

#[test]
fn a_handler_finishes_the_message_of_a_client_that_has_left() {
    let (rig, mut client) = connect("/echo");
    rig.send(&mut client, whole(TEXT, b"slow"));
    drop(client);
    rig.pass(secs(600));
    assert_eq!(rig.app.lifecycle.in_flight(), 1);
    rig.app.gate.add_permits(1);
    rig.pass(secs(1));
    assert_eq!(
        (
            rig.app.gate.available_permits(),
            rig.app.lifecycle.in_flight()
        ),
        (0, 0)
    );
}

#[test]
fn a_tenants_sockets_are_bounded() {
    let rig = Rig::serving(Policy::builder(1), |app| {
        let one = FairLimits::builder().streams_per_tenant(1).build().unwrap();
        routes(app).layer(app.fair_layer().limits(one))
    });
    let open = || {
        let request = handshake("/echo").replace("x-tenant", "x-other");
        let mut client = rig.connect(request.replacen("\r\n", "\r\nx-tenant: one\r\n", 1));
        (rig.read(&mut client)[9..12].to_owned(), client)
    };
    let (first, second) = (open(), open());
    assert_eq!([&first.0, &second.0], ["101", "429"]);
    drop(first);
    rig.pass(secs(1));
    assert_eq!(open().0, "101");
}

#[test]
fn a_socket_gives_back_what_a_large_message_took() {
    let (rig, mut client) = connect("/echo");
    let mut echo = |frames: Vec<u8>| {
        let (mut reading, mut writing) = tokio::io::split(&mut client);
        let sent = tokio::io::AsyncWriteExt::write_all(&mut writing, &frames);
        let mut reply = vec![0; 1_000_010];
        let (sent, read) = rig.within(futures_lite::future::zip(
            sent,
            reading.read_exact(&mut reply),
        ));
        assert!(sent.is_ok() && read.is_ok() && reply.ends_with(&[7; 1000]));
        rig.runtime.run_until_stalled();
    };
    let half = vec![7; 500_000];
    let kept = allocation_counter::measure(|| {
        echo(whole(BINARY, &half.repeat(2)));
        echo([frame(BINARY, &half), frame(0x80, &half)].concat());
    });
    // The pipes keep up to 256 KiB each way.
    assert!(kept.bytes_current < 600_000, "{kept:?}");
}

#[test]
fn a_tunnel_over_http2_is_work_in_flight() {
    let tunnel = async |request: Request| {
        let runtime = request
            .extensions()
            .get::<tidegate_http::InFlight>()
            .unwrap()
            .runtime()
            .clone();
        let open = runtime.sleep(secs(1000));
        runtime.spawn(async { (hyper::upgrade::on(request).await, open.await).1 });
    };
    let rig = Rig::serving(Policy::builder(1), |_| Router::new().fallback(tunnel));
    let (mut client, mut connect) = (rig.http2(), get("acme", "/"));
    (*connect.method_mut(), *connect.uri_mut()) =
        (http::Method::CONNECT, "test:80".parse().unwrap());
    let response = rig.within(client.start(connect)).unwrap().unwrap();
    let tunnel = rig.within(hyper::upgrade::on(response)).unwrap();
    rig.pass(secs(999));
    assert_eq!(rig.app.lifecycle.in_flight(), 1);
    drop(tunnel);
    rig.pass(secs(2));
    assert_eq!(rig.app.lifecycle.in_flight(), 0);
}

#[test]
fn a_session_on_axums_own_websocket_that_is_cut_is_abandoned_work() {
    for (stays, outcome) in [
        (true, ShutdownOutcome::Abandoned { count: 1 }),
        (false, ShutdownOutcome::Completed),
    ] {
        let executor = Executor::new(On::TokioMultiThread);
        let listener = executor.bind();
        let address = listener.local_addr().unwrap();
        let deadline = if stays {
            Duration::from_millis(100)
        } else {
            GENEROUS
        };
        let plan = Plan::builder()
            .drain_grace(Duration::ZERO)
            .deadline(deadline)
            .flush_timeout(GENEROUS);
        let mut service = Service::new(executor.handle())
            .with_plan(plan.build().unwrap())
            .embedded();
        let lifecycle = service.lifecycle().clone();
        let session = async |upgrade: WebSocketUpgrade| {
            upgrade.on_upgrade(async |mut socket| while let Some(Ok(_)) = socket.recv().await {})
        };
        service.serve(Http::new(
            listener,
            Router::new().route("/ws", on_get(session)),
        ));
        let running = executor.handle().spawn(service.run());

        let socket = open(address, "/ws", None);
        lifecycle.drain();
        let _kept = stays.then_some(socket);
        assert_eq!(
            block_on_timeout(GENEROUS, running)
                .unwrap()
                .unwrap()
                .outcome(),
            outcome
        );
    }
}
