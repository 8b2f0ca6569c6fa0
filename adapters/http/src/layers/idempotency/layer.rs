use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use tidegate_core::journal::{Lands, Owner};
use tower_layer::Layer;

use super::service::Idempotency;
use super::settings::Settings;
use crate::problem::Problem;

/// Makes a handler a journalled effect, named by the request's tenant and its `Idempotency-Key`
/// header. A repeat runs nothing, and gets the first response with `Idempotent-Replayed: true`.
///
/// Put authentication and the [`FairLayer`](crate::FairLayer) outside it. Safe methods pass
/// through. The handler finds a [`KeyedRequest`](crate::KeyedRequest) in the request's extensions.
///
/// | The handler | A repeat |
/// |---|---|
/// | answers 401, 403, 405, 408, 413, 415 or 429 | runs it again |
/// | says [`NotApplied`](crate::NotApplied) | runs it again |
/// | answers anything else below 500 | gets that response, without its cookies |
/// | answers 5xx, panics or runs out of time | gets 409 until it is [settled](crate::finding_of) |
///
/// A request without a key or a tenant is answered 400, one whose key is in use 409, and one whose
/// key was used for another method, path, query or body 422.
///
/// The handler runs on if its client leaves. It has its [time to land](Lands::within), or else 5
/// minutes. A response is stored if it is at most 1 MiB with its headers. A larger one reaches the
/// first client only, and repeats get 500.
///
/// ```
/// # use std::time::Duration;
/// # use axum::{Router, body::Body, http::Request, routing::post};
/// # use tidegate_core::admission::{Admission, Policy};
/// # use tidegate_core::{journal::Journal, runtime::block_on};
/// # use tidegate_http::{FairLayer, IdempotencyLayer};
/// # use tower::ServiceExt;
/// # let fair = Admission::new(Policy::builder(16).build()?);
/// let payments = Journal::memory().claim_blocking("payments")?;
/// let app = Router::new()
///     .route("/pay", post(async || "paid"))
///     .route_layer(IdempotencyLayer::new(payments, Duration::from_secs(24 * 3600)))
///     .route_layer(FairLayer::by_header(fair, "x-tenant")?);
///
/// for is_repeat in [false, true] {
///     let request = Request::post("/pay").header("x-tenant", "acme");
///     let request = request.header("idempotency-key", "order-17").body(Body::empty())?;
///     let response = block_on(app.clone().oneshot(request))?;
///     assert_eq!(response.headers().contains_key("idempotent-replayed"), is_repeat);
/// }
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
#[derive(Clone)]
pub struct IdempotencyLayer(Arc<Settings>);

impl IdempotencyLayer {
    /// Dispatches through `owner`. A key is forgotten once it has been settled for `keep`, and can
    /// then run again. The owner's other actions are not affected.
    ///
    /// `Duration::MAX` keeps keys for ever. Below 1 ms, every keyed request is answered 500 and
    /// the log says why.
    pub fn new(owner: Owner, keep: Duration) -> Self {
        Self(Arc::new(Settings::new(owner, keep)))
    }

    /// Gives all callers one set of keys, and so serves requests that have no tenant. Whoever
    /// repeats another's key and request gets that caller's response.
    #[must_use]
    pub fn shared(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_shared = true;
        self
    }

    /// Declares when the handler's effect can no longer land, in place of the owner's declaration.
    #[must_use]
    pub fn lands(mut self, lands: Lands) -> Self {
        Arc::make_mut(&mut self.0).lands = Some(lands);
        self
    }

    /// The largest body of a request, which is read whole before the handler runs. A larger one is
    /// answered 413. The default is 1 MiB.
    ///
    /// Bodies that wait for their handlers take at most 64 MiB in all, or four times `bytes` if
    /// that is more. Past that, requests are answered 503.
    #[must_use]
    pub fn max_request_body(mut self, bytes: usize) -> Self {
        Arc::make_mut(&mut self.0).max_request_body = bytes;
        self
    }

    /// Writes the refusals of keyed requests in the program's own format. Without it, they take
    /// that of [`Http::refusals`](crate::Http::refusals) or of a layer further out.
    #[must_use]
    pub fn refusals(
        mut self,
        write: impl Fn(&Problem, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).format = Some(Arc::new(write));
        self
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        let settings = self.0.clone();
        Idempotency { inner, settings }
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("owner", &self.0.owner)
            .field("keep", &self.0.keep)
            .field("shared", &self.0.is_shared)
            .finish_non_exhaustive()
    }
}
