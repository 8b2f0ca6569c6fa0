//! The task of one connection, from its handshake to its last byte.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tidegate_core::__private::{Chain, log};
use tidegate_core::BoxError;
use tower_service::Service;

use super::exchange::Dispatch;
use super::limits::Limits;
use super::link::{Link, Protocol};
use super::open::Registration;
use super::settings::Settings;
use super::streams::Streams;
use super::timer::HyperTimer;
use super::watchdog::{Linger, Watchdog};
use crate::listener::Accepted;
use crate::request::RequestBody;

/// Stands for never, in sums that hyper does not check.
const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub(super) async fn serve<S, B>(
    accepted: Accepted,
    place: Registration,
    server: Arc<Settings>,
    service: S,
) where
    S: Service<Request<RequestBody>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError> + Send,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    // In this order `server`, which holds the entrance, is dropped before the place is given up.
    let (place, server) = (Arc::new(place), server);
    let owner = CutOnDrop(place.link.clone());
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
            return log!(DEBUG, error = Chain(&error), "a connection did not open");
        }
        None => return watchdog.pass_on_if_due(),
    };
    watchdog.speak(protocol);

    let mut origin = server.origin.sibling();
    origin.peer = accepted.peer;
    let io = TokioIo::new(link.lend());
    let streams = (protocol == Protocol::Http2).then(|| Streams::new(&server, place.clone()));
    let dispatch = Dispatch::new(
        service,
        server.clone(),
        origin,
        link.clone(),
        streams.clone(),
    );
    let limits = &server.limits;
    let ended = match streams {
        None => {
            let mut builder = http1::Builder::new();
            builder.max_header_size(limits.header_size as usize);
            if limits.headers != Limits::HEADERS {
                builder.max_headers(limits.headers);
            }
            let mut connection = builder.serve_connection(io, dispatch).with_upgrades();
            let finish = http1::UpgradeableConnection::graceful_shutdown;
            let ended = watchdog.watch(Pin::new(&mut connection), finish).await;
            if ended.is_none()
                && connection
                    .into_parts()
                    .is_some_and(|it| it.read_buf.is_empty())
            {
                watchdog.pass_on_if_due();
            }
            ended
        }
        Some(streams) => {
            // Boxed, so that HTTP/1 connections do not carry room for it.
            let mut connection = Box::pin(
                http2::Builder::new(streams)
                    .max_header_list_size(limits.header_size)
                    .max_concurrent_streams(limits.streams)
                    .timer(HyperTimer(server.origin.runtime.timer().clone()))
                    .keep_alive_interval((limits.ping_timeout / 2).min(TEN_YEARS))
                    // The watchdog judges the answer, since it can tell a slow reader from a dead
                    // one.
                    .keep_alive_timeout(TEN_YEARS)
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
        Some(Err(error)) => return log!(DEBUG, error = Chain(&error), "a connection failed"),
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
    let uploading = protocol == Protocol::Http1
        && link.uploading.load(Ordering::Relaxed)
        && !watchdog.has_told();
    let more_may_come = rejected
        || uploading
        || protocol == Protocol::Http2
        || poll_fn(|cx| Poll::Ready(link.has_input(cx))).await;
    if more_may_come {
        watchdog.linger(if uploading {
            Linger::ForUpload
        } else {
            Linger::ForClose
        });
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
