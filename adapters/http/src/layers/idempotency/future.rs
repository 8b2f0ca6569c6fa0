use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Response;

use super::body::IdempotencyBody;
use crate::layers::drain::conclude;
use crate::request::{Owner, RequestState, ResponseBody, Shielded};

pub(super) type Answered<E> = Result<Response<IdempotencyBody>, E>;
pub(super) type Work<E> = Pin<Box<dyn Future<Output = Answered<E>> + Send>>;

/// The response from an [`Idempotency`](crate::Idempotency).
///
/// # Cancel safety
///
/// Dropping it before the handler has begun runs nothing. After that it loses only the answer: the
/// handler goes on in a task until its outcome is recorded.
#[must_use = "futures do nothing unless awaited"]
pub struct IdempotencyFuture<E>(Kind<E>);

enum Kind<E> {
    Passing(Work<E>),
    Keyed(Shielded<Work<E>>),
}

impl<E: 'static> IdempotencyFuture<E> {
    pub(super) fn passing(work: Work<E>) -> Self {
        Self(Kind::Passing(work))
    }

    pub(super) fn keyed(work: Work<E>, state: Arc<RequestState>, owner: Option<Owner>) -> Self {
        Self(Kind::Keyed(Shielded::new(work, state, owner)))
    }
}

impl<E> Future for IdempotencyFuture<E> {
    type Output = Result<Response<ResponseBody<IdempotencyBody>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let wrap = |answered: Answered<E>| Ok(answered?.map(ResponseBody::passing));
        match &mut self.get_mut().0 {
            Kind::Passing(work) => work.as_mut().poll(cx).map(wrap),
            Kind::Keyed(work) => match (ready!(work.poll(cx)).map(wrap), work.owner.take()) {
                (ended, Some(owner)) => Poll::Ready(conclude(owner, ended)),
                // Only an owner cuts a request short.
                (ended, None) => ended.map_or(Poll::Pending, Poll::Ready),
            },
        }
    }
}

impl<E> fmt::Debug for IdempotencyFuture<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyFuture").finish_non_exhaustive()
    }
}
