use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tidegate_core::__private::{log, process_scope};
use tidegate_core::BoxError;
use tidegate_core::lifecycle::{Closed, Lifecycle, OwnedGuard};
use tidegate_core::runtime::{Runtime, RuntimeHandle};
use tidegate_core::scope::Scope;
use tower_layer::Layer;
use tower_service::Service;

use super::call::Call;
use crate::answer::{Asked, unhandled};
use crate::problem::Problem;
use crate::request::{Cut, Origin, Owner, RequestBody, ResponseBody, Shielded, Upload};

/// Puts each request under a [`Lifecycle`]. [`Http`](crate::Http) adds it by itself; under another
/// server, put it outside every layer but the probes.
///
/// - A request holds a guard until its response body ends or is dropped.
/// - Its extensions gain an [`InFlight`](crate::InFlight) and a [`Scope`]. The scope is cancelled
///   if the request is abandoned, or ends without a whole response.
/// - From the start of the drain, HTTP/1 responses carry `Connection: close`.
/// - After the close, new requests are answered 503.
/// - An abandoned request is answered 503, or its body ends in
///   [`ResponseAbandoned`](crate::ResponseAbandoned).
/// - A request whose [effect](tidegate_core::journal::Owner::dispatch) has begun runs on when its
///   client goes away, until the outcome is recorded.
/// - A handler that panics is answered 500.
/// - The inner service gets the body as a [`RequestBody`], which a fair layer can follow.
///
/// ```
/// # use axum::{Router, body::Body, http::Request, routing::get};
/// # use tidegate_core::{lifecycle::Lifecycle, runtime::{Threads, block_on}};
/// # use tidegate_http::DrainLayer;
/// # use tower::ServiceExt;
/// let lifecycle = Lifecycle::new();
/// let app = Router::new()
///     .route("/", get(async || "hello"))
///     .layer(DrainLayer::new(Threads, lifecycle.clone()));
///
/// lifecycle.close();
/// let response = block_on(app.oneshot(Request::new(Body::empty()))).unwrap();
/// assert_eq!(response.status(), 503);
/// ```
#[derive(Clone)]
pub struct DrainLayer(Arc<Origin>);

impl DrainLayer {
    /// Admits through `lifecycle`. Scopes and WebSockets run on `runtime`.
    pub fn new(runtime: impl Runtime, lifecycle: Lifecycle) -> Self {
        let runtime = RuntimeHandle::new(runtime);
        let scope = process_scope(&lifecycle, runtime.timer().clone());
        let stop = Scope::root(runtime.timer().clone());
        Self(Arc::new(Origin::new(lifecycle, runtime, scope, stop)))
    }

    /// Writes refusals in the program's own format, as [`Http::refusals`](crate::Http::refusals)
    /// does.
    #[must_use]
    pub fn refusals(
        self,
        write: impl Fn(&Problem, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        let mut origin = self.0.sibling();
        origin.format = Some(Arc::new(write));
        Self(Arc::new(origin))
    }
}

impl<S> Layer<S> for DrainLayer {
    type Service = Drain<S>;

    fn layer(&self, inner: S) -> Drain<S> {
        let layer = self.clone();
        Drain { inner, layer }
    }
}

impl fmt::Debug for DrainLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DrainLayer")
            .field(&self.0.lifecycle)
            .finish()
    }
}

/// The service that [`DrainLayer`] makes. It is always ready.
#[derive(Clone, Debug)]
pub struct Drain<S> {
    inner: S,
    layer: DrainLayer,
}

impl<S, In, Out> Service<Request<In>> for Drain<S>
where
    S: Service<Request<RequestBody>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    In: Body<Error: Into<BoxError>> + Send + 'static,
    Out: Body,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = DrainFuture<S>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (origin, (head, body)) = (&self.layer.0, request.into_parts());
        let asked = Asked::of(&head);
        let upload = Upload::from_any(&head, &asked, body);
        let guard = origin.lifecycle.admit_owned();
        DrainFuture::new(origin, guard, &self.inner, head, asked, upload)
    }
}

/// The response from a [`Drain`].
///
/// # Cancel safety
///
/// Dropping it drops the handler, cancels the request's scope and releases its guard. If a
/// dispatched effect is running in the handler, all that waits until its outcome is recorded.
#[must_use = "futures do nothing unless awaited"]
pub struct DrainFuture<S: Service<Request<RequestBody>>> {
    call: Option<Shielded<Call<S, Request<RequestBody>>>>,
    refusal: Option<Box<Response<Bytes>>>,
}

impl<S> DrainFuture<S>
where
    S: Service<Request<RequestBody>, Future: Send, Error: Send> + Clone + Send + 'static,
{
    pub(crate) fn new(
        origin: &Arc<Origin>,
        guard: Result<OwnedGuard, Closed>,
        service: &S,
        mut head: Parts,
        asked: Asked,
        upload: Option<Arc<Upload>>,
    ) -> Self {
        let admit =
            |guard| Owner::admitted(origin, guard, &mut head, asked.clone(), upload.clone()).ok();
        let Some(owner) = guard.ok().and_then(admit) else {
            upload.iter().for_each(|upload| upload.close());
            let mut refusal = asked.answer(Problem::closed(), origin.format.as_ref());
            asked.end_keep_alive(&mut refusal);
            return Self::answered(unhandled(refusal));
        };
        let request = Request::from_parts(head, RequestBody::of(&owner.state));
        let (call, state) = (Call::new(service.clone(), request), owner.state.clone());
        Self {
            call: Some(Shielded::new(call, state, Some(owner))),
            refusal: None,
        }
    }

    /// For a request that needs no admitting.
    pub(crate) fn answered(response: Response<Bytes>) -> Self {
        Self {
            call: None,
            refusal: Some(Box::new(response)),
        }
    }
}

impl<S, Out> Future for DrainFuture<S>
where
    S: Service<Request<RequestBody>, Response = Response<Out>>,
    Out: Body,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(call) = &mut this.call else {
            let refusal = this.refusal.take();
            return refusal.map_or(Poll::Pending, |it| {
                Poll::Ready(Ok(it.map(ResponseBody::own)))
            });
        };
        let ended = ready!(call.poll(cx));
        let Some(owner) = call.owner.take() else {
            return Poll::Pending;
        };
        let ended = ended.map(|result| result.map(|response| response.map(ResponseBody::passing)));
        Poll::Ready(conclude(owner, ended))
    }
}

/// What the owner of a request sends, once the service has answered or been cut short.
pub(super) fn conclude<B: Body, E>(
    owner: Owner,
    ended: Result<Result<Response<ResponseBody<B>>, E>, Cut>,
) -> Result<Response<ResponseBody<B>>, E> {
    let last = owner.is_draining().then(|| owner.state.asked.clone());
    let mut response = match ended {
        Ok(result) => owner.attach(result?),
        Err(Cut::Abandoned) => owner
            .state
            .answer(Problem::abandoned())
            .map(ResponseBody::own),
        Err(Cut::Panicked(panic)) => {
            log!(ERROR, "a request's handler {panic}");
            owner
                .state
                .answer(Problem::internal())
                .map(ResponseBody::own)
        }
    };
    if let Some(asked) = last {
        asked.end_keep_alive(&mut response);
    }
    Ok(response)
}

impl<S: Service<Request<RequestBody>>> fmt::Debug for DrainFuture<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DrainFuture").finish_non_exhaustive()
    }
}
