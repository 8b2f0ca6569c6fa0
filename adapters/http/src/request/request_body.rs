use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::request::Parts;
use http_body::{Body, Frame, SizeHint};
use tidegate_core::__private::debug_as_sentence;
use tidegate_core::BoxError;

use super::state::RequestState;
use super::upload::{Next, Upload, length};
use super::waits::Side;
use crate::answer::Asked;
use crate::problem::Problem;

/// The body of a request under an [`Http`](crate::Http) server, a
/// [`DrainLayer`](crate::DrainLayer) or an [`IdempotencyLayer`](crate::IdempotencyLayer).
#[derive(Default)]
pub struct RequestBody {
    upload: Option<Arc<Upload>>,
    state: Weak<RequestState>,
    /// Whether the request has waited on its client since the last frame.
    waited: bool,
    /// What came after that wait, while the request takes back a permit that it lent.
    held: Option<Next>,
}

/// The rest of a request's body could not be read.
pub struct RequestBodyError(BoxError);

impl RequestBody {
    pub(crate) fn of(state: &Arc<RequestState>) -> Self {
        let mut body = Self::default();
        if let Some(upload) = &state.upload {
            (body.upload, body.state) = (Some(upload.clone()), Arc::downgrade(state));
        }
        body
    }

    /// A body that is in memory, or whose waits a layer further out follows already.
    pub(crate) fn unfollowed<B>(head: &Parts, asked: &Asked, body: B) -> Self
    where
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        let mut unfollowed = Self::default();
        unfollowed.upload = Upload::from_any(head, asked, body);
        unfollowed
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let Some(upload) = &self.upload else {
            return Poll::Ready(None);
        };
        let next = self
            .held
            .take()
            .map_or_else(|| upload.poll_next(cx), Poll::Ready);
        let Some(state) = self.state.upgrade() else {
            return next;
        };
        let failure: BoxError = match next {
            Poll::Pending => {
                self.waited = true;
                match state.wait_on_client(Side::Upload, cx) {
                    Ok(()) => return Poll::Pending,
                    Err(problem) => problem.into(),
                }
            }
            Poll::Ready(Some(Err(error))) => error,
            Poll::Ready(next) if !self.waited => return Poll::Ready(next),
            Poll::Ready(next) => {
                self.held = Some(next);
                match ready!(state.poll_proceed(Side::Upload, cx)) {
                    Ok(()) => {
                        self.waited = false;
                        return Poll::Ready(self.held.take().flatten());
                    }
                    Err(problem) => problem.into(),
                }
            }
        };
        if let Some(problem) = failure.downcast_ref::<Problem>() {
            state.note_upload_failure(problem.clone());
        }
        *self = Self::default();
        Poll::Ready(Some(Err(failure)))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = RequestBodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, RequestBodyError>>> {
        self.poll_next(cx).map_err(RequestBodyError)
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none()
            && self
                .upload
                .as_ref()
                .is_none_or(|upload| upload.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.held.iter().flatten().map(length).sum();
        let upload = self.upload.as_ref();
        upload.map_or(SizeHint::with_exact(0), |upload| upload.size_hint(held))
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        self.upload.iter().for_each(|upload| upload.close());
        if let Some(state) = self.state.upgrade().filter(|_| self.waited) {
            state.stop_waiting(Side::Upload);
        }
    }
}

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}

impl fmt::Display for RequestBodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl Error for RequestBodyError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

debug_as_sentence!(chain: RequestBodyError);
