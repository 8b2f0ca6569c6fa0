use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use tidegate_core::__private::log;
use tidegate_core::BoxError;
use tidegate_core::admission::Ending;
use tidegate_core::time::{Clock, Instant};

use super::RequestBodyError;
use super::owner::{Cut, Owner, Turn};
use super::permits::State;
use super::state::{Session, StreamKind};
use super::upload::{AnyBody, Next, poll_bytes};
use super::waits::{PATIENCE, Side};
use crate::answer::{EVENT_STREAM, is_type};
use crate::lock;
use crate::problem::Problem;

pin_project_lite::pin_project! {
    /// The body of a response from one of the layers: the inner service's, or the layer's own
    /// answer.
    ///
    /// It keeps the request's guard and permit until it ends or is dropped.
    pub struct ResponseBody<B = NoBody> {
        // In this order, so that the user's body is dropped while the request is still in flight.
        #[pin]
        inner: Option<B>,
        turn: Option<Turn>,
        delivery: Option<Delivery>,
        own: Option<Bytes>,
        // The layer's own answer, if that comes in pieces. The lock only keeps this `Sync`.
        own_stream: Option<Box<Mutex<AnyBody>>>,
        failed: bool,
    }
}

/// The error that ends a response body which was still being sent at the shutdown deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the response was abandoned at the shutdown deadline")]
#[non_exhaustive]
pub struct ResponseAbandoned;

/// Stands for the inner body of a [`ResponseBody`] that tidegate made itself. It has no values.
#[derive(Debug)]
pub enum NoBody {}

impl Body for NoBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match *self {}
    }
}

impl<B> ResponseBody<B> {
    pub(crate) fn own(bytes: Bytes) -> Self {
        Self {
            inner: None,
            turn: None,
            delivery: None,
            own: Some(bytes).filter(|bytes| !bytes.is_empty()),
            own_stream: None,
            failed: false,
        }
    }

    pub(crate) fn streaming(body: AnyBody) -> Self {
        let own_stream = Some(Box::new(Mutex::new(body)));
        Self {
            own_stream,
            ..Self::default()
        }
    }

    /// The service's body, with nothing added.
    pub(crate) fn passing(inner: B) -> Self {
        let inner = Some(inner);
        Self {
            inner,
            ..Self::default()
        }
    }

    /// Counts the time until the body is first polled as spent waiting on the client.
    pub(crate) fn wait_on_client(&mut self, cx: &Context<'_>) {
        if let Some(delivery) = &mut self.delivery {
            delivery.handed_over = true;
            // Polling the body meets the same failure.
            _ = delivery.owner.state.wait_on_client(Side::Download, cx);
        }
    }

    /// The connection that this response upgrades, if it does.
    pub(crate) fn session(&self, status: StatusCode) -> Option<Arc<Session>> {
        let state = &self.delivery.as_ref()?.owner.state;
        state.asked.is_upgraded_by(status).then(|| state.session())
    }
}

impl Turn {
    /// Makes the permit last until the end of `response`.
    pub(crate) fn attach<B>(mut self, mut response: Response<B>) -> Response<ResponseBody<B>> {
        let amended = self.state.amend(&mut response);
        let status = amended.as_ref().map_or(response.status(), Response::status);
        let refused = self.respond(status).err();
        self.ending = match status.as_u16() {
            _ if amended.is_some() && status.is_client_error() => Ending::Unmeasured,
            429 | 502..=504 => Ending::Overloaded,
            _ => Ending::Completed,
        };
        if let Some(own) = refused
            .map(|problem| self.state.answer(problem))
            .or(amended)
        {
            drop(response);
            return own.map(ResponseBody::own);
        }
        self.add_quota_fields(response.headers_mut());
        let mut response = response.map(ResponseBody::passing);
        response.body_mut().turn = Some(self);
        response
    }
}

impl Owner {
    /// Makes the request last until the end of `response`.
    pub(crate) fn attach<B>(
        self,
        mut response: Response<ResponseBody<B>>,
    ) -> Response<ResponseBody<B>>
    where
        B: Body,
    {
        let state = &self.state;
        if let Some(amended) = state.amend(&mut response) {
            response = amended.map(ResponseBody::own);
        }
        let (status, headers) = (response.status(), response.headers());
        let bodiless = state.asked.head
            || state.asked.is_upgraded_by(status)
            || status.is_informational()
            || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let inner = response.body().inner.as_ref();
        let bytes_left = inner.map_or(Some(0), |inner| {
            let declared = || headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
            inner.size_hint().exact().or_else(declared)
        });
        if bodiless || bytes_left == Some(0) || inner.is_some_and(Body::is_end_stream) {
            state.note_whole();
        }

        let mut messages = None;
        if let Some(permits) = state.permits.get() {
            permits.with(State::begin_response);
            let events = || {
                headers
                    .get(CONTENT_TYPE)
                    .is_some_and(|kind| is_type(kind, EVENT_STREAM))
            };
            let may_fall_silent = bytes_left.is_none()
                && state.stream() != Some(StreamKind::Finite)
                && (state.asked.is_grpc() || events());
            messages = may_fall_silent.then(|| permits.timer.now());
        }
        response.body_mut().delivery = Some(Delivery {
            owner: self,
            bytes_left,
            last_message: messages,
            burst_began: None,
            handed_over: false,
        });
        response
    }
}

/// A response on its way out, as its request's owner follows it.
struct Delivery {
    owner: Owner,
    /// A server stops polling once it has the declared length, and may never see the end.
    bytes_left: Option<u64>,
    /// When the last message went, if this is a stream of them that may go quiet for good.
    last_message: Option<Instant>,
    /// When the latest message came that ended a silence. A feed's events come in short bursts,
    /// which are not worth taking a lent permit back for.
    burst_began: Option<Instant>,
    /// Whether the server has taken a frame, and has not come back for the next.
    handed_over: bool,
}

impl Delivery {
    fn poll<B: Body<Error: Into<BoxError>>>(
        &mut self,
        mut body: Pin<&mut B>,
        cx: &mut Context<'_>,
    ) -> Poll<Next> {
        let (last_message, handed_over) = (self.last_message, &mut self.handed_over);
        let in_burst = (self.burst_began.zip(last_message))
            .is_some_and(|(began, latest)| latest - began < PATIENCE);
        let polled = self.owner.poll(cx, |state, cx| {
            if *handed_over && in_burst {
                state.go_on_as_it_is(Side::Download);
            } else if *handed_over {
                ready!(state.poll_proceed(Side::Download, cx))?;
            }
            *handed_over = false;
            let next = poll_bytes(body.as_mut(), cx);
            if let Some(since) = last_message.filter(|_| next.is_pending()) {
                state.wait_for_message(since, cx)?;
            }
            next
        });
        let state = &self.owner.state;
        let frame = match ready!(polled) {
            Ok(Some(Ok(frame))) => frame,
            Ok(None) => {
                state.note_whole();
                return Poll::Ready(None);
            }
            Ok(Some(Err(error))) => {
                Problem::log::<RequestBodyError>("a response body failed", &*error);
                return Poll::Ready(Some(Err(error)));
            }
            Err(Cut::Abandoned) => return Poll::Ready(Some(Err(ResponseAbandoned.into()))),
            Err(Cut::Panicked(panic)) => {
                log!(ERROR, "a response body {panic}");
                return Poll::Ready(Some(Err(panic.into())));
            }
        };
        let data = frame.data_ref().map_or(&[][..], |data| data);
        self.bytes_left = self
            .bytes_left
            .map(|left| left.saturating_sub(data.len() as u64));
        if self.bytes_left == Some(0) || frame.is_trailers() || body.is_end_stream() {
            state.note_whole();
        } else if !(last_message.is_some() && is_comment(data)) {
            self.handed_over = true;
            if let Some(last) = last_message {
                let now = state.scope.timer().now();
                self.last_message = Some(now);
                if now - last >= PATIENCE {
                    self.burst_began = Some(now);
                }
            }
            state.wait_on_client(Side::Download, cx)?;
        }
        Poll::Ready(Some(Ok(frame)))
    }
}

/// Whether this is only an event stream's keep-alive, which is no sign of work.
fn is_comment(data: &[u8]) -> bool {
    let mut lines = data.split(|&byte| byte == b'\n');
    data.starts_with(b":") && lines.all(|line| matches!(line, [] | [b':', ..]))
}

impl<B: Body<Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        let mut this = self.project();
        let Some(mut inner) = this.inner.as_mut().as_pin_mut() else {
            *this.delivery = None;
            if let Some(stream) = this.own_stream {
                return lock(stream).as_mut().poll_frame(cx);
            }
            return Poll::Ready(this.own.take().map(|bytes| Ok(Frame::data(bytes))));
        };
        let next = ready!(match this.delivery {
            Some(delivery) => delivery.poll(inner.as_mut(), cx),
            None => poll_bytes(inner.as_mut(), cx),
        });
        *this.failed = matches!(next, Some(Err(_)));
        let goes_on =
            matches!(&next, Some(Ok(frame)) if !frame.is_trailers() && !inner.is_end_stream());
        if !goes_on {
            this.inner.set(None);
            *this.turn = None;
            *this.delivery = None;
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        match &self.inner {
            Some(inner) => inner.is_end_stream(),
            None => self.own.is_none() && self.own_stream.is_none() && !self.failed,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.inner {
            Some(inner) => inner.size_hint(),
            None if self.own_stream.is_some() => SizeHint::new(),
            None => SizeHint::with_exact(self.own.as_ref().map_or(0, Bytes::len) as u64),
        }
    }
}

/// An empty body, for middleware that makes responses of its own.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::own(Bytes::new())
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
