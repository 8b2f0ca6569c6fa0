//! Server-sent events, on any runtime: an answer that runs to its end, or a feed that ends cleanly
//! when the lifecycle closes.
//!
//! ```
//! # use std::time::Duration;
//! # use axum::{Extension, response::IntoResponse};
//! # use futures_lite::{StreamExt, stream};
//! # use tidegate_http::{InFlight, events::{Event, EventStream}};
//! async fn news(Extension(request): Extension<InFlight>) -> impl IntoResponse {
//!     let events = stream::once(Event::new("hello").name("greeting")).chain(stream::pending());
//!     EventStream::endless(&request, events)
//!         .keep_alive(Duration::from_secs(15))
//!         .into_response()
//! }
//! ```

use std::convert::Infallible;
use std::fmt::{self, Write};
use std::pin::Pin;
use std::sync::Weak;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_core::Stream;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response};
use http_body::{Body, Frame};
use tidegate_core::lifecycle::Reached;
use tidegate_core::time::{Clock, Instant, Sleep, Timer, TimerHandle};

use crate::answer::EVENT_STREAM;
use crate::request::{InFlight, RequestState, StreamKind};

/// How long a stream of unknown kind must be silent for the close to end it.
const QUIET: Duration = Duration::from_secs(1);

/// One event. No text can break out of its field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Event {
    data: String,
    name: Option<String>,
    id: Option<String>,
    retry: Option<Duration>,
}

impl Event {
    /// An event carrying `data`. Each line break in it reaches the client as `\n`.
    pub fn new(data: impl Into<String>) -> Self {
        Self {
            data: data.into(),
            name: None,
            id: None,
            retry: None,
        }
    }

    /// The type that the client listens for. A line break or NUL in it becomes U+FFFD.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// What the client sends as `Last-Event-ID` when it reconnects. A line break or NUL in it
    /// becomes U+FFFD.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// How long the client waits before it reconnects.
    pub fn retry(mut self, delay: Duration) -> Self {
        self.retry = Some(delay);
        self
    }

    fn encode(&self) -> Bytes {
        let mut text = String::with_capacity(self.data.len() + 8);
        for (field, value) in [("event", &self.name), ("id", &self.id)] {
            if let Some(value) = value {
                let value = value.replace(['\r', '\n', '\0'], "\u{fffd}");
                _ = writeln!(text, "{field}: {value}");
            }
        }
        if let Some(delay) = self.retry {
            _ = writeln!(text, "retry: {}", delay.as_millis());
        }
        let lines = self.data.split("\r\n");
        for line in lines.flat_map(|part| part.split(['\r', '\n'])) {
            _ = writeln!(text, "data: {line}");
        }
        text.push('\n');
        text.into()
    }
}

pin_project_lite::pin_project! {
    /// A response body that sends a stream of [`Event`]s.
    ///
    /// | Made with | Its permit | At the close |
    /// |---|---|---|
    /// | [`finite`](Self::finite) | kept | It runs on, until its end or the deadline. |
    /// | [`endless`](Self::endless) | given up | It ends cleanly; the client goes elsewhere. |
    /// | [`new`](Self::new) | lent while silent | It runs on until it has been silent for 1 s. |
    ///
    /// A stream that the close ends is reported as cancelled, not completed.
    #[must_use]
    pub struct EventStream<S> {
        #[pin]
        events: Option<S>,
        request: Weak<RequestState>,
        kind: Option<StreamKind>,
        closed: Reached,
        timer: TimerHandle,
        last_event: Instant,
        quiet: Option<Sleep>,
        keep_alive: Duration,
        silence: Option<Sleep>,
    }
}

impl<S: Stream<Item = Event>> EventStream<S> {
    /// An answer that has an end, such as generated text.
    pub fn finite(request: &InFlight, events: S) -> Self {
        Self::of_kind(request, events, Some(StreamKind::Finite))
    }

    /// A feed that has none, such as notifications. Events that it has not yet taken from the
    /// stream at the close are not sent.
    pub fn endless(request: &InFlight, events: S) -> Self {
        Self::of_kind(request, events, Some(StreamKind::Endless))
    }

    /// A stream that may be either, such as one that is passed on from another server.
    pub fn new(request: &InFlight, events: S) -> Self {
        Self::of_kind(request, events, None)
    }

    fn of_kind(request: &InFlight, events: S, kind: Option<StreamKind>) -> Self {
        if let Some((state, kind)) = request.state.upgrade().zip(kind) {
            state.declare_stream(kind);
        }
        Self {
            events: Some(events),
            request: request.state.clone(),
            kind,
            closed: request.lifecycle().closed(),
            timer: request.runtime().timer().clone(),
            last_event: request.runtime().now(),
            quiet: None,
            keep_alive: Duration::MAX,
            silence: None,
        }
    }

    /// Sends a comment after each `interval` of silence, so that proxies keep the connection and a
    /// vanished client is noticed. Zero and `Duration::MAX`, the default, mean never.
    pub fn keep_alive(mut self, interval: Duration) -> Self {
        self.keep_alive = interval;
        self
    }

    /// A 200 response with this body and the headers of an event stream.
    pub fn into_response(self) -> Response<Self> {
        let mut response = Response::new(self);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        // nginx would otherwise keep events back until its buffer is full.
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        response
    }
}

impl<S: Stream<Item = Event>> Body for EventStream<S> {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let mut this = self.project();
        let Some(events) = this.events.as_mut().as_pin_mut() else {
            return Poll::Ready(None);
        };
        let closed =
            *this.kind != Some(StreamKind::Finite) && Pin::new(this.closed).poll(cx).is_ready();
        let mut next = match *this.kind {
            Some(StreamKind::Endless) if closed => Poll::Pending,
            _ => events.poll_next(cx),
        };
        if closed && next.is_pending() {
            let quiet = || this.timer.sleep_until(*this.last_event + QUIET);
            let endless = this.kind.is_some();
            if endless
                || Pin::new(this.quiet.get_or_insert_with(quiet))
                    .poll(cx)
                    .is_ready()
            {
                this.request
                    .upgrade()
                    .inspect(|state| state.note_ended_by_close());
                next = Poll::Ready(None);
            }
        }
        let bytes = match next {
            Poll::Ready(Some(event)) => {
                (*this.last_event, *this.quiet) = (this.timer.now(), None);
                event.encode()
            }
            Poll::Ready(None) => {
                this.events.set(None);
                return Poll::Ready(None);
            }
            Poll::Pending if this.keep_alive.is_zero() => return Poll::Pending,
            Poll::Pending => {
                let start = || this.timer.sleep(*this.keep_alive);
                ready!(Pin::new(this.silence.get_or_insert_with(start)).poll(cx));
                Bytes::from_static(b":\n\n")
            }
        };
        *this.silence = None;
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.events.is_none()
    }
}

impl<S> fmt::Debug for EventStream<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventStream").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_written_in_the_wire_format() {
        let event = Event::new("hi").name("note").id("7");
        assert_eq!(
            event.retry(Duration::from_secs(2)).encode(),
            "event: note\nid: 7\nretry: 2000\ndata: hi\n\n"
        );
        assert_eq!(Event::new("").encode(), "data: \n\n");
    }

    #[test]
    fn line_breaks_cannot_start_a_field_or_an_event() {
        assert_eq!(
            Event::new("a\r\n\nid: 1\rb").name("x\ndata: y").encode(),
            "event: x\u{fffd}data: y\ndata: a\ndata: \ndata: id: 1\ndata: b\n\n"
        );
    }
}
