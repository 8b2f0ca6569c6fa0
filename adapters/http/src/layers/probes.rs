use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response};
use http_body::Body;
use tidegate_host::service::Health;
use tower_layer::Layer;
use tower_service::Service;

use super::call::Call;
use crate::answer::{Asked, json};
use crate::problem::Problem;
use crate::request::ResponseBody;

/// Answers `GET` and `HEAD` on `/healthz` and `/readyz`, and passes on everything else.
/// [`Http`](crate::Http) adds it by itself; under another server, put it outermost, so that probes
/// bypass admission.
///
/// `/healthz` is always 200. `/readyz` is 200 while [`Health::check`] passes, and otherwise 503
/// with the reason.
///
/// ```
/// # use axum::{Router, body::Body, http::Request};
/// # use tidegate_core::{lifecycle::Lifecycle, runtime::block_on};
/// # use tidegate_host::service::Health;
/// # use tidegate_http::ProbeLayer;
/// # use tower::ServiceExt;
/// let lifecycle = Lifecycle::new();
/// let app = Router::new().layer(ProbeLayer::new(Health::new(lifecycle.clone())));
/// let status = |path| {
///     let request = Request::get(path).body(Body::empty()).unwrap();
///     block_on(app.clone().oneshot(request)).unwrap().status()
/// };
///
/// assert_eq!(status("/readyz"), 200);
/// lifecycle.drain();
/// assert_eq!(status("/readyz"), 503);
/// assert_eq!(status("/healthz"), 200);
/// ```
#[derive(Clone, Debug)]
pub struct ProbeLayer(Arc<ProbeConfig>);

#[derive(Clone, Debug)]
struct ProbeConfig {
    health: Health,
    paths: Paths,
}

#[derive(Clone, Debug)]
pub(crate) struct Paths {
    pub(crate) live: String,
    pub(crate) ready: String,
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            live: "/healthz".into(),
            ready: "/readyz".into(),
        }
    }
}

impl ProbeLayer {
    /// Reports `health`.
    pub fn new(health: Health) -> Self {
        let paths = Paths::default();
        Self(Arc::new(ProbeConfig { health, paths }))
    }

    /// Answers the liveness probe on `path`, in place of `/healthz`.
    #[must_use]
    pub fn live_path(mut self, path: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).paths.live = path.into();
        self
    }

    /// Answers the readiness probe on `path`, in place of `/readyz`.
    #[must_use]
    pub fn ready_path(mut self, path: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).paths.ready = path.into();
        self
    }

    /// The answer, if `request` is a probe.
    pub(crate) fn answer(&self, request: &Parts) -> Option<Response<Bytes>> {
        let ProbeConfig { health, paths } = &*self.0;
        let path = request.uri.path();
        let is_probe = path == paths.ready || path == paths.live;
        if !is_probe || !matches!(request.method, Method::GET | Method::HEAD) {
            return None;
        }
        let asked = Asked::of(request).plainly();
        let mut response = match (path == paths.ready).then(|| health.check()) {
            None => json(r#"{"status":"live"}"#.into()),
            Some(Ok(())) => json(r#"{"status":"ready"}"#.into()),
            Some(Err(why)) => asked.answer(Problem::unavailable("not_ready", why), None),
        };
        let never = HeaderValue::from_static("no-store");
        response.headers_mut().insert(CACHE_CONTROL, never);
        Some(asked.without_needless_body(response))
    }
}

impl<S> Layer<S> for ProbeLayer {
    type Service = Probes<S>;

    fn layer(&self, inner: S) -> Probes<S> {
        let layer = self.clone();
        Probes { inner, layer }
    }
}

/// The service that [`ProbeLayer`] makes. It is always ready, so probes never wait for the inner
/// service.
#[derive(Clone, Debug)]
pub struct Probes<S> {
    inner: S,
    layer: ProbeLayer,
}

impl<S, In, Out> Service<Request<In>> for Probes<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    Out: Body,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ProbeFuture<S, In, Out>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let answer = self
            .layer
            .answer(&head)
            .map(|answer| answer.map(ResponseBody::own));
        let call = answer
            .is_none()
            .then(|| Call::new(self.inner.clone(), Request::from_parts(head, body)));
        ProbeFuture { call, answer }
    }
}

pin_project_lite::pin_project! {
    /// The response from a [`Probes`].
    ///
    /// # Cancel safety
    ///
    /// Dropping it drops the inner service's future.
    #[must_use = "futures do nothing unless awaited"]
    pub struct ProbeFuture<S: Service<Request<In>>, In, Out> {
        #[pin]
        call: Option<Call<S, Request<In>>>,
        answer: Option<Response<ResponseBody<Out>>>,
    }
}

impl<S, In, Out> Future for ProbeFuture<S, In, Out>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.call.as_pin_mut() {
            Some(call) => call
                .poll(cx)
                .map_ok(|response| response.map(ResponseBody::passing)),
            None => (this.answer.take()).map_or(Poll::Pending, |answer| Poll::Ready(Ok(answer))),
        }
    }
}

impl<S: Service<Request<In>>, In, Out> fmt::Debug for ProbeFuture<S, In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProbeFuture").finish_non_exhaustive()
    }
}
