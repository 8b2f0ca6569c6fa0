use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use http_body::Body;
use tidegate_core::BoxError;
use tower_service::Service;

use super::body::IdempotencyBody;
use super::exchange::Exchange;
use super::future::{IdempotencyFuture, Work};
use super::keyed::KeyedRequest;
use super::settings::Settings;
use crate::answer::Asked;
use crate::layers::call::Call;
use crate::problem::Problem;
use crate::request::{Owner, RequestBody, RequestState, ResponseBody};

/// The service that [`IdempotencyLayer`](crate::IdempotencyLayer) makes. It is always ready: a
/// request waits for the inner service once its body has been read.
#[derive(Clone)]
pub struct Idempotency<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
}

impl<S, In, Out> Service<Request<In>> for Idempotency<S>
where
    S: Service<Request<RequestBody>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    In: Body<Error: Into<BoxError>> + Send + 'static,
    Out: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody<IdempotencyBody>>;
    type Error = S::Error;
    type Future = IdempotencyFuture<S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let ((mut head, body), mut service) = (request.into_parts(), Erasing(self.inner.clone()));
        let asked = Asked::of(&head);
        // Inside another such layer, the request would find its own key in use.
        if head.method.is_safe() || head.extensions.get::<KeyedRequest>().is_some() {
            let body = RequestBody::unfollowed(&head, &asked, body);
            let call = Call::start(&mut service, Request::from_parts(head, body));
            return IdempotencyFuture::passing(Box::pin(call));
        }
        let settings = self.settings.clone();
        let (state, owner) = match RequestState::find(&head.extensions) {
            Some(state) => (state, None),
            None => match Owner::alone(&settings.root, &mut head, asked.clone(), None) {
                Ok(owner) => (owner.state.clone(), Some(owner)),
                Err(error) => {
                    let refusal = asked.answer(Problem::of_error(&error), settings.format.as_ref());
                    let refusal = Ok(refusal.map(IdempotencyBody::whole));
                    return IdempotencyFuture::passing(Box::pin(std::future::ready(refusal)));
                }
            },
        };
        if let Some(format) = &settings.format {
            state.set_format(format.clone());
        }
        let exchange = Exchange::new(settings, state.clone(), &mut head);
        let work = exchange.run(service, head, IdempotencyBody::unread(body));
        IdempotencyFuture::keyed(Box::pin(work), state, owner)
    }
}

impl<S: fmt::Debug> fmt::Debug for Idempotency<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idempotency")
            .field("inner", &self.inner)
            .field("owner", &self.settings.owner)
            .finish()
    }
}

/// Gives every response of a service the one type of body that the layer works on.
#[derive(Clone)]
struct Erasing<S>(S);

impl<S, Out> Service<Request<RequestBody>> for Erasing<S>
where
    S: Service<Request<RequestBody>, Response = Response<Out>, Future: Send> + 'static,
    Out: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<IdempotencyBody>;
    type Error = S::Error;
    type Future = Work<S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let response = self.0.call(request);
        Box::pin(async { Ok(response.await?.map(IdempotencyBody::unread)) })
    }
}
