//! The task of one connection, from its handshake to its last byte.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use http::{Request, Response};
use http_body::Body;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tidegate_core::BoxError;
use tower_service::Service;

use super::Shared;
use super::accept::Seat;
use super::exchange::Dispatch;
use super::link::{Link, Protocol};
use super::streams::Streams;
use super::watchdog::Watchdog;
use crate::RequestBody;
use crate::in_flight::Origin;
use crate::listener::Accepted;

pub(super) async fn serve<S, B>(accepted: Accepted, seat: Seat, server: Arc<Shared>, service: S)
where
    S: Service<Request<RequestBody>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError> + Send,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    let seat = Arc::new(seat);
    let owner = CutOnDrop(Arc::default());
    let link = &owner.0;
    let mut watchdog = Watchdog::new(link, &server);

    let opening = pin!(async {
        link.attach(match &server.handshake {
            Some(handshake) => handshake(accepted.socket).await?,
            None => accepted.socket,
        });
        poll_fn(|cx| link.poll_protocol(cx)).await
    });
    let protocol = match watchdog.watch(opening, |_| {}).await {
        Some(Ok(protocol)) => protocol,
        Some(Err::<_, io::Error>(error)) => {
            return log!(debug, "a connection did not open: {:?}", error.to_string());
        }
        None => return,
    };
    watchdog.speak(protocol);

    let origin = Arc::new(Origin {
        peer: accepted.peer,
        ..server.origin.clone()
    });
    let io = TokioIo::new(link.lend());
    let streams = (protocol == Protocol::Http2).then(|| Streams::new(&server, link, seat.clone()));
    let dispatch = Dispatch {
        service,
        origin,
        probes: server.probes.clone(),
        link: link.clone(),
        streams: streams.clone(),
    };
    let ended = match streams {
        None => {
            let connection = http1::Builder::new()
                .max_header_size(server.limits.header_size as usize)
                .serve_connection(io, dispatch);
            let finish = http1::UpgradeableConnection::graceful_shutdown;
            watchdog
                .watch(pin!(connection.with_upgrades()), finish)
                .await
        }
        Some(streams) => {
            // Boxed, so that HTTP/1 connections do not carry room for it.
            let mut connection = Box::pin(
                http2::Builder::new(streams)
                    .max_header_list_size(server.limits.header_size)
                    .max_concurrent_streams(server.limits.streams)
                    .serve_connection(io, dispatch),
            );
            let finish = http2::Connection::graceful_shutdown;
            watchdog.watch(Pin::as_mut(&mut connection), finish).await
        }
    };
    let rejected = match ended {
        Some(Ok(())) => false,
        // hyper has answered it with a 4xx, which the client should get to read.
        Some(Err(error)) if error.is_parse() => true,
        Some(Err(error)) => return log!(debug, "a connection failed: {error}"),
        None => return,
    };

    if link.note_upgrade() {
        let given_back = poll_fn(|_| match link.is_lent() {
            true => Poll::Pending,
            false => Poll::Ready(()),
        });
        watchdog.watch(pin!(given_back), |_| {}).await;
        return;
    }

    // Input that meets a closed socket resets it, and that destroys the response on its way out.
    let more_may_come = rejected
        || protocol == Protocol::Http2
        || (link.uploading.load(Ordering::Relaxed) && !watchdog.has_told())
        || poll_fn(|cx| Poll::Ready(link.has_input(cx))).await;
    if more_may_come {
        watchdog.linger();
        let discard = poll_fn(|cx| link.poll_discard(cx));
        watchdog.watch(pin!(discard), |_| {}).await;
    }
}

struct CutOnDrop(Arc<Link>);

impl Drop for CutOnDrop {
    fn drop(&mut self) {
        self.0.cut();
    }
}
