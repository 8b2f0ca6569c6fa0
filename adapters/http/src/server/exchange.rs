//! Between hyper and the user's service: each request is counted on its connection's link, and on
//! HTTP/2 its stream is watched for a stall.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_lite::FutureExt;
use http::{Request, Response, Version};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tidegate_core::BoxError;
use tidegate_core::lifecycle::Phase;
use tidegate_core::runtime::{RuntimeHandle, Spawner, catch_panic};
use tidegate_core::time::{Clock, Instant, Sleep, Timer};
use tower_service::Service;

use super::Shared;
use super::accept::Seat;
use super::link::Link;
use crate::in_flight::Origin;
use crate::problem::{Asked, Problem};
use crate::{DrainFuture, ProbeLayer, RequestBody, ResponseBody, lock};

/// The service that hyper calls: the probes, then the drain layer, then the user's.
pub(super) struct Dispatch<S> {
    pub(super) service: S,
    pub(super) origin: Arc<Origin>,
    pub(super) probes: Option<ProbeLayer>,
    pub(super) link: Arc<Link>,
    pub(super) streams: Option<Streams>,
}

impl<S, B> hyper::service::Service<Request<Incoming>> for Dispatch<S>
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>> + Clone,
    B: Body,
{
    type Response = Response<Outgoing<B>>;
    type Error = Infallible;
    type Future = Answer<S, B>;

    fn call(&self, request: Request<Incoming>) -> Answer<S, B> {
        let link = &self.link;
        link.requests.fetch_add(1, Ordering::Relaxed);
        link.running.fetch_add(1, Ordering::Relaxed);
        let (uploading, unframed) = (
            !request.body().is_end_stream(),
            request.version() < Version::HTTP_11,
        );
        link.uploading.store(uploading, Ordering::Relaxed);
        link.unframed.store(unframed, Ordering::Relaxed);
        let exchange = Some(Exchange {
            link: link.clone(),
            flow: self.streams.as_ref().map(Streams::open),
        });

        let asked = Asked::of(&request);
        let mut probe = self.probes.as_ref().and_then(|p| p.answer(&request));
        let admitted = match &mut probe {
            None => Some(DrainFuture::new(
                &self.origin,
                &self.service,
                request.map(RequestBody),
            )),
            Some(response) => {
                if self.origin.lifecycle.phase() != Phase::Serving {
                    asked.end_keep_alive(response);
                }
                None
            }
        };
        Answer {
            admitted,
            probe: probe.map(Box::new),
            asked,
            exchange,
        }
    }
}

pin_project_lite::pin_project! {
    pub(super) struct Answer<S: Service<Request<RequestBody>>, B> {
        #[pin]
        admitted: Option<DrainFuture<S, RequestBody>>,
        probe: Option<Box<Response<ResponseBody<B>>>>,
        asked: Asked,
        exchange: Option<Exchange>,
    }
}

impl<S, B> Future for Answer<S, B>
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>,
    B: Body,
{
    type Output = Result<Response<Outgoing<B>>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = match (this.admitted.as_pin_mut(), this.probe.take()) {
            (Some(admitted), _) => ready!(admitted.poll(cx)).unwrap_or_else(|error| {
                let error: BoxError = error.into();
                log!(error, "a request's service failed: {:?}", error.to_string());
                let mut response = Problem::internal().answer(*this.asked);
                this.asked.end_keep_alive(&mut response);
                response
            }),
            (None, Some(probe)) => *probe,
            (None, None) => return Poll::Pending,
        };
        let exchange = this.exchange.take();
        Poll::Ready(Ok(response.map(|body| Outgoing { body, exchange })))
    }
}

pin_project_lite::pin_project! {
    pub(super) struct Outgoing<B> {
        #[pin]
        body: ResponseBody<B>,
        exchange: Option<Exchange>,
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
        let flow = this.exchange.as_ref().and_then(|e| e.flow.as_ref());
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
    link: Arc<Link>,
    flow: Option<Arc<Flow>>,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let last = self.link.running.fetch_sub(1, Ordering::AcqRel) == 1;
        // An HTTP/1 request ends in the connection's own task, which is awake.
        if last && self.flow.is_some() {
            self.link.bell.wake_task();
        }
    }
}

/// Spawns the streams of one HTTP/2 connection.
#[derive(Clone)]
pub(super) struct Streams(Arc<StreamsInner>);

struct StreamsInner {
    link: Arc<Link>,
    runtime: RuntimeHandle,
    stall_limit: Duration,
    /// hyper calls the service and then spawns the stream; the flow passes between the two here.
    opened: Mutex<Option<Arc<Flow>>>,
    /// Keeps the server from ending before the streams have.
    _seat: Arc<Seat>,
}

impl Streams {
    pub(super) fn new(server: &Shared, link: &Arc<Link>, seat: Arc<Seat>) -> Self {
        Self(Arc::new(StreamsInner {
            link: link.clone(),
            runtime: server.origin.runtime.clone(),
            stall_limit: server.limits.write_stall_timeout,
            opened: Mutex::new(None),
            _seat: seat,
        }))
    }

    fn open(&self) -> Arc<Flow> {
        let flow = Arc::new(Flow {
            link: self.0.link.clone(),
            runtime: self.0.runtime.clone(),
            unsent: AtomicUsize::new(0),
            moved_at: AtomicU64::new(0),
        });
        *lock(&self.0.opened) = Some(flow.clone());
        flow
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (streams, flow) = (self.clone(), lock(&self.0.opened).take());
        self.0.runtime.spawn_detached(Box::pin(async move {
            let mut alarm = None;
            let stalled = poll_fn(|cx| match &flow {
                Some(flow) => flow.poll_stalled(&mut alarm, streams.0.stall_limit, cx),
                None => Poll::Pending,
            });
            // Dropping a stream resets it, and leaves the others on its connection alone.
            if let Err(panic) = pin!(catch_panic(stream.or(stalled))).await {
                log!(error, "an HTTP/2 stream's task {panic}");
            }
        }));
    }
}

/// The progress of one HTTP/2 response. Flow control can stall it while the socket stays writable.
struct Flow {
    link: Arc<Link>,
    runtime: RuntimeHandle,
    unsent: AtomicUsize,
    moved_at: AtomicU64,
}

impl Flow {
    fn note_progress(&self) {
        let now = self.runtime.now().as_nanos();
        self.moved_at.fetch_max(now, Ordering::Relaxed);
    }

    /// Call it after polling the stream, which is the only maker of chunks.
    fn poll_stalled(
        &self,
        alarm: &mut Option<Sleep>,
        limit: Duration,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            if let Some(sleep) = alarm {
                ready!(Pin::new(sleep).poll(cx));
                *alarm = None;
            }
            if self.unsent.load(Ordering::Acquire) == 0 {
                return Poll::Pending;
            }
            let deadline = Instant::from_nanos(self.moved_at.load(Ordering::Relaxed)) + limit;
            if self.runtime.now() >= deadline {
                log!(debug, "resetting a stream that stalled for {limit:?}");
                return Poll::Ready(());
            }
            *alarm = Some(self.runtime.sleep_until(deadline));
        }
    }
}

/// A piece of a response. On HTTP/2 it counts as unsent for as long as hyper keeps it, which can
/// be long after the body that it came from has ended.
pub(super) struct Chunk {
    bytes: Bytes,
    flow: Option<Arc<Flow>>,
}

impl Chunk {
    fn new(bytes: Bytes, flow: Option<&Arc<Flow>>) -> Self {
        if let Some(flow) = flow {
            flow.link.unsent.fetch_add(1, Ordering::Relaxed);
            if flow.unsent.fetch_add(1, Ordering::AcqRel) == 0 {
                flow.note_progress();
            }
        }
        let flow = flow.cloned();
        Self { bytes, flow }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if let Some(flow) = self.flow.as_ref().filter(|_| count > 0) {
            flow.note_progress();
            flow.link.sent.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(flow) = &self.flow {
            flow.unsent.fetch_sub(1, Ordering::AcqRel);
            if flow.link.unsent.fetch_sub(1, Ordering::AcqRel) == 1 {
                flow.link.bell.wake_task();
            }
        }
    }
}
