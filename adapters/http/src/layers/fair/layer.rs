use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, Response};
use tidegate_core::__private::{debug_as_sentence, remember_jobs, timer_of};
use tidegate_core::BoxError;
use tidegate_core::admission::{Admission, Work};
use tidegate_core::scope::{Scope, Tenant};
use tower_layer::Layer;

use super::service::Fair;
use super::settings::Settings;
use super::tenant::{self, Identify};
use super::work;
use crate::problem::Problem;
use crate::request::{FairLimits, Pool, Usage};

/// Runs each request under a permit of its tenant, held until the response body ends or is
/// dropped. The [`Scope`] in the request's extensions carries the tenant, and the
/// [`RequestPermit`](crate::RequestPermit) there is the permit.
///
/// Permits are for work. While others queue, a request that has waited 2 s on its client lends its
/// permit, and queues to take it back. Endless event streams and WebSockets hold none. A request
/// queues for at most 30 s unless the policy has a `max_wait`.
///
/// A refusal is JSON that names its cause and limit: 429 when the tenant is at its own bound or
/// quota, 503 for any other, and 400 for a missing or bad tenant.
///
/// To a pool that sizes itself, a response of 429, 502, 503 or 504 is a sign of overload.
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
pub struct FairLayer(Arc<Settings>);

/// The text given to [`FairLayer::by_header`] cannot name a header.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("the tenant header is set to {0:?}, which is no header name")]
pub struct InvalidHeaderName(String);

debug_as_sentence!(InvalidHeaderName);

impl FairLayer {
    /// Takes the tenant from the header `name`, which must appear exactly once.
    pub fn by_header(
        admission: Admission,
        name: impl AsRef<str>,
    ) -> Result<Self, InvalidHeaderName> {
        let name = name.as_ref();
        let name = HeaderName::try_from(name).map_err(|_| InvalidHeaderName(name.into()))?;
        let find = move |request: &Parts| tenant::from_header(&request.headers, &name);
        Ok(Self::new(admission, Identify::Now(Arc::new(find))))
    }

    /// Takes the tenant from anything in the request's head, such as what an authentication layer
    /// left in its extensions. An error is answered 400, with its text, unless it is a [`Problem`].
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
        let find = move |request: &Parts| tenant(request).map_err(tenant::misread);
        Self::new(admission, Identify::Now(Arc::new(find)))
    }

    /// Looks the tenant up, as from an API key. A clone of `tenant` is called with a copy of each
    /// request's head, and has 30 s.
    ///
    /// An error is answered as by [`error_response`](crate::error_response), so a [`Problem`]
    /// chooses its own status.
    ///
    /// ```
    /// # use http::{StatusCode, request::Parts};
    /// # use tidegate_core::admission::{Admission, Policy, Tenant};
    /// # use tidegate_http::{FairLayer, Problem};
    /// # let fair = Admission::new(Policy::builder(16).build().unwrap());
    /// # async fn owner_of(_: Option<&http::HeaderValue>)
    /// #     -> std::io::Result<Option<Tenant>> { Ok(None) }
    /// let by_key = FairLayer::by_async(fair, async |request: Parts| {
    ///     let why = "the API key is not known";
    ///     let unknown = || Problem::new(StatusCode::UNAUTHORIZED, "bad_key", why);
    ///     Ok(owner_of(request.headers.get("x-api-key")).await?.ok_or_else(unknown)?)
    /// });
    /// ```
    pub fn by_async<F>(
        admission: Admission,
        tenant: impl FnOnce(Parts) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Tenant, BoxError>> + Send + 'static,
    {
        let find = move |request: &Parts| {
            let found = tenant.clone()(request.clone());
            Box::pin(async { found.await.map_err(tenant::not_found) }) as _
        };
        Self::new(admission, Identify::Later(Arc::new(find)))
    }

    /// Gives each request a cost, a priority or a deadline, from its head. The deadline is that of
    /// the handler's [`Scope`] too. An error is answered 400, with its text, unless it is a
    /// [`Problem`].
    ///
    /// ```
    /// # use tidegate_core::admission::{Admission, Priority, Work};
    /// # use tidegate_http::FairLayer;
    /// let layer = FairLayer::by_header(Admission::adaptive(), "x-tenant")?.work(|request| {
    ///     let is_batch = request.uri.path().starts_with("/batch/");
    ///     Ok(Work::new().priority(if is_batch { Priority::Low } else { Priority::Normal }))
    /// });
    /// # Ok::<(), tidegate_core::BoxError>(())
    /// ```
    #[must_use]
    pub fn work(
        mut self,
        describe: impl Fn(&Parts) -> Result<Work, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let describe = move |request: &Parts| describe(request).map_err(work::misread);
        Arc::make_mut(&mut self.0).describe = Some(Arc::new(describe));
        self
    }

    /// [`FairLayer::work`] from the optional headers `x-priority` (`high`, `normal` or `low`),
    /// `x-cost` and `x-deadline-ms`, which a proxy that you trust has set.
    #[must_use]
    pub fn work_from_headers(self) -> Self {
        self.work(|request| Ok(work::from_headers(&request.headers)?))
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

    /// Replaces the bounds on requests that hold no permit.
    #[must_use]
    pub fn limits(mut self, limits: FairLimits) -> Self {
        let settings = Arc::make_mut(&mut self.0);
        settings.pool = Pool::new(settings.pool.admission.clone(), limits);
        self
    }

    /// Writes the refusals of requests under this layer in the program's own format, as
    /// [`Http::refusals`](crate::Http::refusals) does for a whole server.
    #[must_use]
    pub fn refusals(
        mut self,
        write: impl Fn(&Problem, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).format = Some(Arc::new(write));
        self
    }

    fn new(admission: Admission, identify: Identify) -> Self {
        remember_jobs(&admission);
        Self(Arc::new(Settings {
            root: Scope::root(timer_of(&admission).clone()),
            pool: Pool::new(admission, FairLimits::default()),
            identify,
            describe: None,
            on_end: None,
            format: None,
            warnings: Arc::default(),
        }))
    }
}

impl<S> Layer<S> for FairLayer {
    type Service = Fair<S>;

    fn layer(&self, inner: S) -> Fair<S> {
        let settings = self.0.clone();
        Fair { inner, settings }
    }
}

impl fmt::Debug for FairLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FairLayer")
            .field(&self.0.pool.admission)
            .finish()
    }
}
