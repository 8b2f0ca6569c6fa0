//! Between hyper and the user's service: each request is counted on its connection's link.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_lite::future::Boxed;
use http::header::HOST;
use http::request::Parts;
use http::{Request, Response, StatusCode, Version};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tidegate_core::__private::{Chain, log};
use tidegate_core::BoxError;
use tidegate_core::lifecycle::{Closed, OwnedGuard, Phase};
use tidegate_core::time::{Clock, Instant};
use tower_service::Service;

use super::grpc_health;
use super::link::Link;
use super::settings::Settings;
use super::streams::{Chunk, Flow, Streams};
use crate::answer::Asked;
use crate::layers::DrainFuture;
use crate::problem::Problem;
use crate::request::{Origin, RequestBody, ResponseBody, Upload, erase};

/// For how long after the close an HTTP/2 client can go on asking, unaware of its GOAWAY.
const LATE_REQUESTS: Duration = Duration::from_secs(2);

/// The service that hyper calls: the probes, then the drain layer, then the user's.
pub(super) struct Dispatch<S> {
    service: S,
    connection: Arc<Connection>,
    /// When the first request came that the closed gate did not admit.
    first_late: OnceLock<Instant>,
}

struct Connection {
    server: Arc<Settings>,
    origin: Arc<Origin>,
    link: Arc<Link>,
    streams: Option<Streams>,
}

impl<S> Dispatch<S> {
    pub(super) fn new(
        service: S,
        server: Arc<Settings>,
        origin: Origin,
        link: Arc<Link>,
        streams: Option<Streams>,
    ) -> Self {
        let origin = Arc::new(origin);
        Self {
            service,
            connection: Arc::new(Connection {
                server,
                origin,
                link,
                streams,
            }),
            first_late: OnceLock::new(),
        }
    }

    fn admit(&self) -> Result<OwnedGuard, Closed> {
        let Connection { server, origin, .. } = &*self.connection;
        origin.lifecycle.admit_owned().or_else(|closed| {
            let now = origin.runtime.now();
            let in_time = now <= *self.first_late.get_or_init(|| now) + LATE_REQUESTS;
            server
                .entrance
                .as_ref()
                .filter(|_| in_time)
                .ok_or(closed)?
                .admit()
        })
    }
}

impl<S, B> hyper::service::Service<Request<Incoming>> for Dispatch<S>
where
    S: Service<
            Request<RequestBody>,
            Response = Response<B>,
            Error: Into<BoxError> + Send,
            Future: Send,
        > + Clone
        + Send
        + 'static,
    B: Body,
{
    type Response = Response<Outgoing<B>>;
    type Error = Infallible;
    type Future = Answer<S, B>;

    fn call(&self, request: Request<Incoming>) -> Answer<S, B> {
        let Connection {
            server,
            origin,
            link,
            streams,
        } = &*self.connection;
        #[cfg_attr(not(feature = "axum"), expect(unused_mut))]
        let (mut head, body) = request.into_parts();
        link.requests.fetch_add(1, Ordering::Relaxed);
        link.running.fetch_add(1, Ordering::Relaxed);
        link.unframed
            .store(head.version < Version::HTTP_11, Ordering::Relaxed);
        let exchange = Some(Exchange {
            connection: self.connection.clone(),
            flow: streams.as_ref().map(Streams::open),
        });
        #[cfg(feature = "axum")]
        if let Some(peer) = origin.peer {
            head.extensions.insert(axum::extract::ConnectInfo(peer));
        }

        let asked = Asked::of(&head);
        if let Some(method) = server
            .grpc_probes
            .then(|| grpc_health::Method::of(&head))
            .flatten()
        {
            let (health, timer) = (server.context.health(), origin.runtime.timer());
            let response = method.answer(erase(body), health, timer);
            let held = exchange.map(|exchange| {
                Box::new(Held {
                    response: response.map(|body| Outgoing { body, exchange }),
                    until: Box::pin(async {}),
                })
            });
            return Answer {
                response: DrainFuture::answered(Response::default()),
                asked,
                upload: None,
                exchange: None,
                held,
            };
        }
        let upload = Upload::from_server(&head, &asked, body, origin);
        let own = match check_host(&head) {
            Ok(()) => server
                .probes
                .as_ref()
                .and_then(|probes| probes.answer(&head)),
            Err(problem) => Some(asked.answer(problem, origin.format.as_ref())),
        };
        let response = match own {
            Some(mut response) => {
                upload.iter().for_each(|upload| upload.close());
                if origin.lifecycle.phase() != Phase::Serving {
                    asked.end_keep_alive(&mut response);
                }
                DrainFuture::answered(response)
            }
            None => DrainFuture::new(
                origin,
                self.admit(),
                &self.service,
                head,
                asked.clone(),
                upload.clone(),
            ),
        };
        Answer {
            response,
            asked,
            upload,
            exchange,
            held: None,
        }
    }
}

/// Proxies and servers could otherwise disagree on where an HTTP/1.1 request is going.
fn check_host(request: &Parts) -> Result<(), Problem> {
    if request.version != Version::HTTP_11 || request.headers.get_all(HOST).iter().count() == 1 {
        return Ok(());
    }
    let why = "an HTTP/1.1 request must have exactly one Host header";
    Err(Problem::new(StatusCode::BAD_REQUEST, "bad_host", why))
}

pin_project_lite::pin_project! {
    pub(super) struct Answer<S: Service<Request<RequestBody>>, B> {
        #[pin]
        response: DrainFuture<S>,
        asked: Asked,
        upload: Option<Arc<Upload>>,
        exchange: Option<Exchange>,
        held: Option<Box<Held<B>>>,
    }
}

/// A response that is made, and may wait for the end of its request's upload.
struct Held<B> {
    response: Response<Outgoing<B>>,
    until: Boxed<()>,
}

impl<S, B> Future for Answer<S, B>
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>,
    B: Body,
{
    type Output = Result<Response<Outgoing<B>>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(held) = this.held {
            ready!(held.until.as_mut().poll(cx));
            let held = this.held.take();
            return held.map_or(Poll::Pending, |held| Poll::Ready(Ok(held.response)));
        }
        let ended = ready!(this.response.poll(cx));
        let Some(exchange) = this.exchange.take() else {
            return Poll::Pending;
        };
        let Connection {
            server,
            origin,
            link,
            streams,
        } = &*exchange.connection;
        let mut last = ended.is_err() || server.open.crowded.load(Ordering::Relaxed);
        let mut response = ended.unwrap_or_else(|error| {
            let error: BoxError = error.into();
            log!(ERROR, error = Chain(&*error), "a request's service failed");
            let answer = this
                .asked
                .answer(Problem::internal(), origin.format.as_ref());
            answer.map(ResponseBody::own)
        });

        if let Some(session) = response.body().session(response.status()) {
            match streams {
                Some(streams) => streams.keep_for_tunnel(session),
                None => link.keep_while_upgraded(session),
            }
        } else if this.asked.http1 {
            let upload = this.upload.take();
            let unwanted = upload.as_ref().is_some_and(|upload| upload.is_unwanted());
            link.uploading.store(
                upload.is_some_and(|upload| upload.is_unfinished()),
                Ordering::Relaxed,
            );
            link.discarding.store(unwanted, Ordering::Relaxed);
            last |= unwanted;
        }
        if last {
            this.asked.end_keep_alive(&mut response);
        }
        let succeeded = response.status().is_success();
        let until = (this.upload.take().filter(|_| succeeded))
            .and_then(|upload| upload.take_discarding()?.before_success(origin));
        let mut response = response.map(|body| Outgoing { body, exchange });
        let Some(until) = until else {
            return Poll::Ready(Ok(response));
        };
        response.body_mut().body.wait_on_client(cx);
        *this.held = Some(Box::new(Held { response, until }));
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

pin_project_lite::pin_project! {
    pub(super) struct Outgoing<B> {
        #[pin]
        body: ResponseBody<B>,
        exchange: Exchange,
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for Outgoing<B> {
    type Data = Chunk;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        let this = self.project();
        let flow = this.exchange.flow.as_ref();
        let polled = this.body.poll_frame(cx);
        polled.map_ok(|frame| frame.map_data(|bytes| Chunk::new(bytes, flow)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Counts a request as running.
struct Exchange {
    connection: Arc<Connection>,
    flow: Option<Arc<Flow>>,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let link = &self.connection.link;
        let last = link.running.fetch_sub(1, Ordering::AcqRel) == 1;
        // An HTTP/1 request ends in the connection's own task, which is awake.
        if last && self.flow.is_some() {
            link.waker.wake_task();
        }
    }
}
