use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use http::request::Parts;
use http::{HeaderMap, HeaderName, Request, Response, StatusCode};
use http_body::Body;
use tidegate_core::BoxError;
use tidegate_core::admission::{AcquireOwned, Admission, OwnedPermit, Refusal};
use tidegate_core::runtime::Threads;
use tidegate_core::scope::{Scope, Tenant};
use tidegate_core::time::Clock;
use tower_layer::Layer;
use tower_service::Service;

use crate::body::Hold;
use crate::call::Call;
use crate::problem::{Asked, Problem};
use crate::usage::{Callback, Lease, Report};
use crate::{InFlight, ResponseBody, Usage};

/// Runs each request under a permit of its tenant, held until the response body ends or is
/// dropped. The [`Scope`] in the request's extensions carries the tenant.
///
/// A refusal is JSON that names its cause and limit: 429 when the tenant is at its own bound, 503
/// for any other, and 400 for a missing or bad tenant.
///
/// ```
/// # use axum::{Extension, Router, body::Body, http::Request, routing::get};
/// # use tidegate_core::admission::{Admission, Policy};
/// # use tidegate_core::{runtime::block_on, scope::Scope};
/// # use tidegate_http::FairLayer;
/// # use tower::ServiceExt;
/// async fn work(Extension(scope): Extension<Scope>) -> String {
///     format!("working for {:?}", scope.tenant())
/// }
///
/// let fair = Admission::new(Policy::builder(16).build()?);
/// let app = Router::new()
///     .route("/", get(work))
///     .layer(FairLayer::by_header(fair, "x-tenant")?);
///
/// let request = Request::get("/").header("x-tenant", "acme").body(Body::empty())?;
/// assert_eq!(block_on(app.oneshot(request))?.status(), 200);
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
#[derive(Clone)]
pub struct FairLayer(Arc<Shared>);

/// The text given to [`FairLayer::by_header`] cannot name a header.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the tenant header is set to {0:?}, which is no header name")]
pub struct InvalidHeaderName(String);

#[derive(Clone)]
struct Shared {
    admission: Admission,
    identify: Arc<Identify>,
    on_end: Option<Arc<OnEnd>>,
    /// The parent of the scopes of requests that arrive without one.
    root: Scope,
}

type Identify = dyn Fn(&Parts) -> Result<Tenant, Problem> + Send + Sync;
type OnEnd = dyn Fn(&Parts) -> Callback + Send + Sync;

impl FairLayer {
    /// Takes the tenant from the header `name`, which must appear exactly once.
    pub fn by_header(
        admission: Admission,
        name: impl AsRef<str>,
    ) -> Result<Self, InvalidHeaderName> {
        let name = name.as_ref();
        let name = HeaderName::try_from(name).map_err(|_| InvalidHeaderName(name.into()))?;
        Ok(Self::new(admission, move |request| {
            from_header(&request.headers, &name)
        }))
    }

    /// Takes the tenant from anything in the request's head, such as what an authentication layer
    /// left in its extensions. An error is answered 400, with its text.
    ///
    /// ```
    /// # use tidegate_core::admission::{Admission, Policy};
    /// # use tidegate_http::FairLayer;
    /// # let fair = Admission::new(Policy::builder(16).build().unwrap());
    /// let by_first_segment = FairLayer::by(fair, |request| {
    ///     let name = request.uri.path().split('/').nth(1).ok_or("the path names no tenant")?;
    ///     Ok(name.parse()?)
    /// });
    /// ```
    pub fn by(
        admission: Admission,
        tenant: impl Fn(&Parts) -> Result<Tenant, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(admission, move |request| {
            tenant(request).map_err(bad_tenant)
        })
    }

    /// Reports the end of each request that got a permit, exactly once. It replaces any earlier
    /// callback.
    ///
    /// `take` runs when the permit is granted, and keeps what `report` needs of the request.
    /// `report` runs after the permit is released and before the request's guard is, so a flush
    /// that follows the drain sees its work. Both run on the executor, and must not block.
    ///
    /// ```
    /// # use tidegate_core::admission::{Admission, Policy};
    /// # use tidegate_http::FairLayer;
    /// # let fair = Admission::new(Policy::builder(16).build().unwrap());
    /// let layer = FairLayer::by_header(fair, "x-tenant")?.on_end(
    ///     |request| request.headers.get("x-request-id").cloned(),
    ///     |id, usage| println!("{id:?} of {}: {}", usage.tenant(), usage.outcome()),
    /// );
    /// # Ok::<(), tidegate_core::BoxError>(())
    /// ```
    #[must_use]
    pub fn on_end<T: Send + 'static>(
        mut self,
        take: impl Fn(&Parts) -> T + Send + Sync + 'static,
        report: impl Fn(T, Usage) + Send + Sync + 'static,
    ) -> Self {
        let report = Arc::new(report);
        Arc::make_mut(&mut self.0).on_end = Some(Arc::new(move |request| {
            let (taken, report) = (take(request), report.clone());
            Box::new(move |usage| report(taken, usage))
        }));
        self
    }

    fn new(
        admission: Admission,
        identify: impl Fn(&Parts) -> Result<Tenant, Problem> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared {
            admission,
            identify: Arc::new(identify),
            on_end: None,
            root: Scope::root(Threads),
        }))
    }
}

impl<S> Layer<S> for FairLayer {
    type Service = Fair<S>;

    fn layer(&self, inner: S) -> Fair<S> {
        let layer = self.clone();
        Fair { inner, layer }
    }
}

impl fmt::Debug for FairLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FairLayer").field(&self.0.admission).finish()
    }
}

/// The service that [`FairLayer`] makes. It is always ready: a request arrives when it is called,
/// waits for its permit, and only then for the inner service.
#[derive(Clone, Debug)]
pub struct Fair<S> {
    inner: S,
    layer: FairLayer,
}

impl<S, In, Out> Service<Request<In>> for Fair<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    Out: Body,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = FairFuture<S, In>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let shared = &self.layer.0;
        let asked = Asked::of(&request);
        let (mut head, body) = request.into_parts();
        let ended = |problem| FairFuture {
            state: State::refused(problem),
            asked,
        };
        let tenant = match (shared.identify)(&head) {
            Ok(tenant) => tenant,
            Err(problem) => return ended(problem),
        };

        // A request that need not wait is not stored, and the service is not cloned for it. One
        // that must wait leaves a real waker when its future is polled.
        let now = &mut Context::from_waker(Waker::noop());
        let mut acquire = shared.admission.acquire_owned(tenant.clone());
        let state = match Pin::new(&mut acquire).poll(now) {
            Poll::Ready(Ok(permit)) => match shared.lease(permit, tenant, &mut head) {
                Ok(lease) => State::Running {
                    call: Call::start(&mut self.inner, Request::from_parts(head, body)),
                    lease: Some(lease),
                },
                Err(problem) => return ended(problem),
            },
            Poll::Ready(Err(refusal)) => return ended(explain(&refusal)),
            Poll::Pending => State::Queued {
                waiting: Some(Box::new(Waiting {
                    acquire,
                    shared: shared.clone(),
                    service: self.inner.clone(),
                    tenant,
                    head,
                    body,
                })),
            },
        };
        FairFuture { state, asked }
    }
}

pin_project_lite::pin_project! {
    /// The response from a [`Fair`]. Dropping it frees the request's place in the queue, or drops
    /// the handler, frees its permit and reports its end.
    #[must_use = "futures do nothing unless awaited"]
    pub struct FairFuture<S: Service<Request<B>>, B> {
        #[pin]
        state: State<S, B>,
        asked: Asked,
    }
}

pin_project_lite::pin_project! {
    #[project = Projection]
    enum State<S: Service<Request<B>>, B> {
        Queued { waiting: Option<Box<Waiting<S, B>>> },
        Running { #[pin] call: Call<S, Request<B>>, lease: Option<Lease> },
        Ended { problem: Option<Problem> },
    }
}

impl<S: Service<Request<B>>, B> State<S, B> {
    fn refused(problem: Problem) -> Self {
        let problem = Some(problem);
        Self::Ended { problem }
    }
}

struct Waiting<S, B> {
    acquire: AcquireOwned,
    shared: Arc<Shared>,
    service: S,
    tenant: Tenant,
    head: Parts,
    body: B,
}

impl<S: Service<Request<B>>, B> Waiting<S, B> {
    fn start(mut self, permit: OwnedPermit) -> State<S, B> {
        match self.shared.lease(permit, self.tenant, &mut self.head) {
            Ok(lease) => State::Running {
                call: Call::new(self.service, Request::from_parts(self.head, self.body)),
                lease: Some(lease),
            },
            Err(problem) => State::refused(problem),
        }
    }
}

impl Shared {
    /// Gives a request its permit, and a scope with its tenant.
    fn lease(
        &self,
        permit: OwnedPermit,
        tenant: Tenant,
        head: &mut Parts,
    ) -> Result<Lease, Problem> {
        // Abandonment frees permits, and can come after the drain layer's own check.
        let in_flight = head.extensions.get::<InFlight>();
        if in_flight.is_some_and(|request| request.origin.lifecycle.is_abandoned()) {
            return Err(Problem::abandoned());
        }
        let report = self.on_end.as_ref().map(|on_end| {
            let timer = head.extensions.get().unwrap_or(&self.root).timer();
            Box::new(Report {
                callback: on_end(head),
                tenant: tenant.clone(),
                timer: timer.clone(),
                since: timer.now(),
                admitted: in_flight
                    .and_then(|request| Some((request.origin.clone(), request.guard.upgrade()?))),
            })
        });
        let lease = Lease {
            permit: Some(permit),
            report,
            status: None,
            whole: false,
        };
        let descend = |parent: &Scope| {
            parent.child_for("permit", tenant).map_err(|error| {
                log!(error, "a request could not be given a scope: {error}");
                Problem::internal()
            })
        };
        match head.extensions.get_mut() {
            Some(scope) => *scope = descend(scope)?,
            None => _ = head.extensions.insert(descend(&self.root)?),
        }
        Ok(lease)
    }
}

impl<S, In, Out> Future for FairFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            let next = match this.state.as_mut().project() {
                Projection::Queued { waiting } => {
                    let Some(queued) = waiting else {
                        return Poll::Pending;
                    };
                    match ready!(Pin::new(&mut queued.acquire).poll(cx)) {
                        Ok(permit) => match waiting.take() {
                            Some(waiting) => waiting.start(permit),
                            None => return Poll::Pending,
                        },
                        Err(refusal) => State::refused(explain(&refusal)),
                    }
                }
                Projection::Running { call, lease } => {
                    let result = ready!(call.poll(cx));
                    let lease = lease.take();
                    this.state.set(State::Ended { problem: None });
                    let response = result?;
                    let hold = lease.map_or(Hold::Nothing, |mut lease| {
                        lease.status = Some(response.status());
                        Hold::Permit(lease)
                    });
                    return Poll::Ready(Ok(ResponseBody::wrap(response, hold, this.asked.head)));
                }
                Projection::Ended { problem } => {
                    let problem = problem.take().unwrap_or_else(Problem::internal);
                    return Poll::Ready(Ok(problem.answer(*this.asked)));
                }
            };
            this.state.set(next);
        }
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for FairFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FairFuture").finish_non_exhaustive()
    }
}

fn from_header(headers: &HeaderMap, name: &HeaderName) -> Result<Tenant, Problem> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (Some(value), None) => Tenant::new(&String::from_utf8_lossy(value.as_bytes()))
            .map_err(|error| bad_tenant(format_args!("the {name} header: {error}"))),
        (Some(_), Some(_)) => Err(bad_tenant(format_args!("the {name} header is repeated"))),
        (None, _) => Err(Problem::new(
            StatusCode::BAD_REQUEST,
            "missing_tenant",
            format_args!("the {name} header is missing"),
        )),
    }
}

fn bad_tenant(why: impl fmt::Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "bad_tenant", why)
}

pub(crate) fn explain(refusal: &Refusal<Tenant>) -> Problem {
    let problem = Problem::unavailable(refusal.label(), refusal);
    match *refusal {
        Refusal::TenantAtCapacity { limit, .. } => {
            Problem::new(StatusCode::TOO_MANY_REQUESTS, refusal.label(), refusal).limit(limit)
        }
        Refusal::QueueFull { limit, .. } | Refusal::Displaced { limit, .. } => problem.limit(limit),
        Refusal::TimedOut { limit, .. } => problem.time_limit(limit),
        _ => problem,
    }
}
