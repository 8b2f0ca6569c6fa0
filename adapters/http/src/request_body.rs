use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

/// The body of a request that came to an [`Http`](crate::Http) server.
#[derive(Debug)]
pub struct RequestBody(pub(crate) Incoming);

/// The rest of a request's body could not be read.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct RequestBodyError(hyper::Error);

impl Body for RequestBody {
    type Data = Bytes;
    type Error = RequestBodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, RequestBodyError>>> {
        Pin::new(&mut self.0)
            .poll_frame(cx)
            .map_err(RequestBodyError)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
