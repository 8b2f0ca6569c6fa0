//! A body that can be read into memory, up to a limit, and still be sent whole.

use std::fmt;
use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_lite::future::yield_now;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use tidegate_core::BoxError;

use crate::request::{AnyBody, erase};

/// How many frames are read before other tasks, and the time limit, get a turn.
const FRAMES_PER_TURN: usize = 128;

/// The body of a response from an [`Idempotency`](crate::Idempotency): the handler's, a stored one
/// or a refusal.
#[derive(Default)]
pub struct IdempotencyBody {
    // The parts are sent in this order.
    pub(super) data: Bytes,
    /// The frame that passed the limit.
    excess: Bytes,
    rest: Option<AnyBody>,
    pub(super) trailers: HeaderMap,
}

/// How far a body was read.
#[derive(PartialEq, Eq)]
pub(super) enum Read {
    Whole,
    TooLarge,
}

impl IdempotencyBody {
    pub(super) fn whole(data: Bytes) -> Self {
        Self {
            data,
            ..Self::default()
        }
    }

    pub(super) fn unread(body: impl Body<Error: Into<BoxError>> + Send + 'static) -> Self {
        Self {
            rest: Some(erase(body)),
            ..Self::default()
        }
    }

    /// Reads it into `data` and `trailers`, unless it has more than `limit` bytes. `claim` is asked
    /// before each allocation, which follows what has arrived and not what was promised.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses what was read.
    pub(super) async fn read(
        &mut self,
        limit: usize,
        mut claim: impl FnMut(usize) -> Result<(), BoxError>,
    ) -> Result<Read, BoxError> {
        let Some(source) = &mut self.rest else {
            return Ok(Read::Whole);
        };
        let promised = source.size_hint().lower();
        if promised > limit as u64 {
            return Ok(Read::TooLarge);
        }
        let (mut data, mut frames) = (Vec::new(), 0_usize);
        while let Some(frame) = poll_fn(|cx| source.as_mut().poll_frame(cx)).await {
            let piece = match frame?.into_data() {
                Ok(piece) => piece,
                Err(frame) => {
                    self.trailers = frame.into_trailers().unwrap_or_default();
                    break;
                }
            };
            let len = data.len().saturating_add(piece.len());
            if len > limit {
                (self.data, self.excess) = (data.into(), piece);
                return Ok(Read::TooLarge);
            }
            if len > data.capacity() {
                let capacity = data.capacity().saturating_mul(2).clamp(len, limit);
                claim(capacity - data.capacity())?;
                data.reserve_exact(capacity - data.len());
            }
            data.extend_from_slice(&piece);
            frames = frames.wrapping_add(1);
            if frames % FRAMES_PER_TURN == 0 {
                yield_now().await;
            }
        }
        // An HTTP/2 stream that is reset without an error looks as if it had ended.
        if (data.len() as u64) < promised {
            return Err(format!("the body ended after {} of {promised} bytes", data.len()).into());
        }
        (self.data, self.rest) = (data.into(), None);
        Ok(Read::Whole)
    }
}

impl Body for IdempotencyBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        for data in [&mut this.data, &mut this.excess] {
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(take(data)))));
            }
        }
        match &mut this.rest {
            Some(rest) => rest.as_mut().poll_frame(cx),
            None if this.trailers.is_empty() => Poll::Ready(None),
            None => Poll::Ready(Some(Ok(Frame::trailers(take(&mut this.trailers))))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_empty()
            && self.excess.is_empty()
            && self.trailers.is_empty()
            && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Some(rest) => rest.size_hint(),
            None if self.trailers.is_empty() => SizeHint::with_exact(0),
            // HTTP/1 cannot send trailers after a body of declared length.
            None => SizeHint::new(),
        };
        let (mut hint, here) = (
            SizeHint::new(),
            (self.data.len() + self.excess.len()) as u64,
        );
        hint.set_lower(rest.lower().saturating_add(here));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(here));
        }
        hint
    }
}

impl fmt::Debug for IdempotencyBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyBody").finish_non_exhaustive()
    }
}
