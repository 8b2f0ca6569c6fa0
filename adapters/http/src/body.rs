use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use tidegate_core::BoxError;
use tidegate_core::runtime::Panic;

use crate::drain::Ticket;
use crate::usage::Lease;

pin_project_lite::pin_project! {
    /// The body of a response from one of the layers: the inner service's, or the layer's own
    /// answer.
    ///
    /// It keeps the request's guard or permit until it ends or is dropped.
    pub struct ResponseBody<B = NoBody> {
        // Before `hold`, so that the user's body is dropped while the request is still in flight.
        #[pin]
        inner: Option<B>,
        hold: Hold,
        own: Option<Bytes>,
        // A server stops polling once it has the declared length, and may never see the end.
        bytes_left: Option<u64>,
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

/// What a body keeps for its request.
pub(crate) enum Hold {
    Nothing,
    Guard(Ticket),
    Permit(Lease),
}

impl Hold {
    fn mark_whole(&mut self) {
        match self {
            Self::Nothing => {}
            Self::Guard(ticket) => ticket.whole = true,
            Self::Permit(lease) => lease.whole = true,
        }
    }

    fn is_abandoned(&self) -> bool {
        matches!(self, Self::Guard(ticket) if ticket.is_abandoned())
    }
}

impl<B> ResponseBody<B> {
    pub(crate) fn own(bytes: Bytes) -> Self {
        Self {
            inner: None,
            hold: Hold::Nothing,
            own: Some(bytes).filter(|bytes| !bytes.is_empty()),
            bytes_left: None,
            failed: false,
        }
    }
}

impl<B: Body> ResponseBody<B> {
    /// Ties `hold` to the body of `response`. The answer to a `HEAD` is whole with no body.
    pub(crate) fn wrap(response: Response<B>, mut hold: Hold, to_head: bool) -> Response<Self> {
        let bytes_left = response.body().size_hint().exact().or_else(|| {
            let declared = response.headers().get(CONTENT_LENGTH)?;
            declared.to_str().ok()?.parse().ok()
        });
        let status = response.status();
        let bodiless = to_head
            || status.is_informational()
            || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        if bodiless || bytes_left == Some(0) || response.body().is_end_stream() {
            hold.mark_whole();
        }
        response.map(|inner| Self {
            inner: Some(inner),
            hold,
            own: None,
            bytes_left,
            failed: false,
        })
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut this = self.project();
        let Some(mut inner) = this.inner.as_mut().as_pin_mut() else {
            return Poll::Ready(this.own.take().map(|bytes| Ok(Frame::data(bytes))));
        };
        let polled = Panic::catch(|| inner.as_mut().poll_frame(cx));
        // Checked after the poll: a stream that ends because its scope was abandoned is not whole.
        let next = match polled {
            _ if this.hold.is_abandoned() => Some(Err(ResponseAbandoned.into())),
            Ok(Poll::Ready(next)) => next.map(|frame| frame.map_err(Into::into)),
            Ok(Poll::Pending) => {
                let Hold::Guard(ticket) = this.hold else {
                    return Poll::Pending;
                };
                std::task::ready!(ticket.poll_abandoned(cx));
                Some(Err(ResponseAbandoned.into()))
            }
            Err(panic) => {
                log!(error, "a response body {panic}");
                Some(Err(panic.into()))
            }
        };
        let ended = match &next {
            Some(Ok(frame)) => {
                if let (Some(left), Some(data)) = (this.bytes_left, frame.data_ref()) {
                    *left = left.saturating_sub(data.remaining() as u64);
                    if *left == 0 {
                        this.hold.mark_whole();
                    }
                }
                frame.is_trailers() || inner.is_end_stream()
            }
            Some(Err(_)) => {
                *this.failed = true;
                true
            }
            None => true,
        };
        if ended {
            if !*this.failed {
                this.hold.mark_whole();
            }
            this.inner.set(None);
            *this.hold = Hold::Nothing;
        }
        let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        Poll::Ready(next.map(|frame| Ok(frame?.map_data(to_bytes))))
    }

    fn is_end_stream(&self) -> bool {
        match &self.inner {
            Some(inner) => inner.is_end_stream(),
            None => self.own.is_none() && !self.failed,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.inner {
            Some(inner) => inner.size_hint(),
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
