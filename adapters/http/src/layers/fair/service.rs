use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tidegate_core::scope::StepError;
use tower_service::Service;

use super::future::{Arrival, FairFuture};
use super::settings::Settings;
use crate::answer::Asked;
use crate::problem::Problem;
use crate::request::{Owner, RequestBody, RequestState, ResponseBody, Upload};

/// The service that [`FairLayer`](crate::FairLayer) makes. It is always ready: a request arrives
/// when it is called, waits for its permit, and only then for the inner service.
#[derive(Clone)]
pub struct Fair<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
}

impl<S, In, Out> Service<Request<In>> for Fair<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    In: Send + 'static,
    Out: Body,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = FairFuture<S, In>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut head, mut body) = request.into_parts();
        let (state, owner, out_of_reach) = match RequestState::find(&head.extensions) {
            Some(state) => (state, None, false),
            None => match self.own(&mut head, &mut body) {
                Ok((owner, out_of_reach)) => (owner.state.clone(), Some(owner), out_of_reach),
                Err(error) => {
                    let format = self.settings.format.as_ref();
                    return FairFuture::answered(
                        Asked::of(&head).answer(Problem::of_error(&error), format),
                    );
                }
            },
        };
        if let Some(format) = &self.settings.format {
            state.set_format(format.clone());
        }
        let arrival = Arrival {
            state,
            head,
            body,
            out_of_reach,
        };
        FairFuture::new(&self.settings, &mut self.inner, arrival, owner)
    }
}

impl<S> Fair<S> {
    /// Begins a request for which this is the outermost layer. The inner service must get the type
    /// of body that came, so only axum's can be followed; the flag says that there is another kind,
    /// on HTTP/2.
    fn own(&self, head: &mut Parts, body: &mut dyn Any) -> Result<(Owner, bool), StepError> {
        let (asked, root) = (Asked::of(head), &self.settings.root);
        let Some(body) = body.downcast_mut::<axum_core::body::Body>() else {
            let has_body = match head.headers.get(CONTENT_LENGTH) {
                Some(length) => length != "0",
                None => !matches!(head.method, Method::GET | Method::HEAD | Method::DELETE),
            };
            let out_of_reach = has_body && !asked.http1;
            return Ok((Owner::alone(root, head, asked, None)?, out_of_reach));
        };
        let upload = Upload::from_any(head, &asked, std::mem::take(body));
        let owner = Owner::alone(root, head, asked, upload)?;
        if owner.state.upload.is_some() {
            *body = axum_core::body::Body::new(RequestBody::of(&owner.state));
        }
        Ok((owner, false))
    }
}

impl<S: fmt::Debug> fmt::Debug for Fair<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fair")
            .field("inner", &self.inner)
            .field("admission", &self.settings.pool.admission)
            .finish()
    }
}
