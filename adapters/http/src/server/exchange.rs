//! Between hyper and the user's service: each request is counted on its connection's link.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use http::{Request, Response, Version};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tidegate_core::BoxError;
use tidegate_core::lifecycle::Phase;
use tower_service::Service;

use super::link::Link;
use super::streams::{Chunk, Flow, Streams};
use crate::in_flight::Origin;
use crate::problem::{Asked, Problem};
use crate::{DrainFuture, ProbeLayer, RequestBody, ResponseBody};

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
