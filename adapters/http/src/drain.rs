use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use http_body::Body;
use tidegate_core::lifecycle::{Lifecycle, OwnedGuard, Phase, Reached};
use tidegate_core::runtime::{Panic, Runtime, RuntimeHandle};
use tidegate_core::scope::Scope;
use tower_layer::Layer;
use tower_service::Service;

use crate::body::Hold;
use crate::call::Call;
use crate::in_flight::Origin;
use crate::problem::{Asked, Problem};
use crate::{InFlight, ResponseBody};

/// Puts each request under a [`Lifecycle`]. [`Http`](crate::Http) adds it by itself; under another
/// server, put it outside every layer but the probes.
///
/// - A request holds a guard until its response body ends or is dropped.
/// - Its extensions gain an [`InFlight`] and a [`Scope`]. The scope is cancelled if the request is
///   abandoned, or ends without a whole response.
/// - From the start of the drain, HTTP/1 responses carry `Connection: close`.
/// - After the close, new requests are answered 503.
/// - An abandoned request is answered 503, or its body ends in [`ResponseAbandoned`](crate::ResponseAbandoned).
/// - A handler that panics is answered 500.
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
        Self(Arc::new(Origin {
            scope: lifecycle.scope(runtime.timer().clone()),
            stop: Scope::root(runtime.timer().clone()),
            peer: None,
            lifecycle,
            runtime,
        }))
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
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    Out: Body,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = DrainFuture<S, In>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        DrainFuture::new(&self.layer.0, &self.inner, request)
    }
}

pin_project_lite::pin_project! {
    /// The response from a [`Drain`]. Dropping it drops the handler, cancels the request's scope
    /// and releases its guard.
    #[must_use = "futures do nothing unless awaited"]
    pub struct DrainFuture<S: Service<Request<B>>, B> {
        // Before `ticket`, so that the guard outlasts whatever the handler does when dropped.
        #[pin]
        call: Option<Call<S, Request<B>>>,
        ticket: Option<Ticket>,
        asked: Asked,
    }
}

impl<S: Service<Request<B>> + Clone, B> DrainFuture<S, B> {
    pub(crate) fn new(origin: &Arc<Origin>, service: &S, mut request: Request<B>) -> Self {
        let asked = Asked::of(&request);
        let ticket = Ticket::issue(origin, &mut request);
        let call = ticket.as_ref().map(|_| Call::new(service.clone(), request));
        Self {
            call,
            ticket,
            asked,
        }
    }
}

impl<S, In, Out> Future for DrainFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let asked = *this.asked;
        let last = |problem: Problem| {
            let mut response = problem.answer(asked);
            asked.end_keep_alive(&mut response);
            Poll::Ready(Ok(response))
        };
        let (Some(call), Some(ticket)) = (this.call.as_mut().as_pin_mut(), &mut *this.ticket)
        else {
            return last(Problem::closed());
        };

        let mut ended = None;
        if !ticket.is_abandoned() {
            match Panic::catch(|| call.poll(cx)) {
                Ok(Poll::Pending) => ready!(ticket.poll_abandoned(cx)),
                Ok(Poll::Ready(result)) => ended = Some(Ok(result)),
                Err(panic) => ended = Some(Err(panic)),
            }
        }
        // Whatever a handler makes of its scope being abandoned, the answer is the same.
        let ended = ended.filter(|_| !ticket.is_abandoned());
        let draining = ticket.origin.lifecycle.phase() != Phase::Serving;
        this.call.set(None);

        let hold = this.ticket.take().map_or(Hold::Nothing, Hold::Guard);
        let mut response = match ended {
            Some(Ok(result)) => ResponseBody::wrap(result?, hold, asked.head),
            Some(Err(panic)) => {
                log!(error, "a request's handler {panic}");
                Problem::internal().answer(asked)
            }
            None => return last(Problem::abandoned()),
        };
        if draining {
            asked.end_keep_alive(&mut response);
        }
        Poll::Ready(Ok(response))
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for DrainFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DrainFuture").finish_non_exhaustive()
    }
}

/// One request's place in the lifecycle.
pub(crate) struct Ticket {
    /// Whether the response has been handed over in full.
    pub(crate) whole: bool,
    /// Made only once the request has to wait.
    abandoned: Option<Reached>,
    scope: Scope,
    origin: Arc<Origin>,
    _guard: Arc<OwnedGuard>,
}

impl Ticket {
    /// Admits `request` and fills in its extensions, unless the lifecycle has closed.
    fn issue<B>(origin: &Arc<Origin>, request: &mut Request<B>) -> Option<Self> {
        let guard = Arc::new(origin.lifecycle.admit_owned().ok()?);
        let extensions = request.extensions_mut();
        let scope = match extensions.get().and_then(Scope::tenant) {
            Some(tenant) => origin.scope.child_for("request", tenant.clone()),
            None => origin.scope.child("request"),
        };
        let scope = scope.ok()?;
        extensions.insert(scope.clone());
        extensions.insert(InFlight {
            guard: Arc::downgrade(&guard),
            origin: origin.clone(),
        });
        Some(Self {
            whole: false,
            abandoned: None,
            scope,
            origin: origin.clone(),
            _guard: guard,
        })
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.origin.lifecycle.is_abandoned()
    }

    pub(crate) fn poll_abandoned(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let lifecycle = &self.origin.lifecycle;
        Pin::new(self.abandoned.get_or_insert_with(|| lifecycle.abandoned())).poll(cx)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // Abandonment reaches the scope from above, with its own cause.
        if !self.whole && !self.is_abandoned() {
            self.scope.cancel();
        }
    }
}
