//! What a handler finds in its request's extensions.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Extensions;
use tidegate_core::admission::{Ending, OwnedPermit};
use tidegate_core::lifecycle::{Lifecycle, OwnedGuard};
use tidegate_core::runtime::RuntimeHandle;

use super::origin::Origin;
use super::permits::Permits;
use super::state::RequestState;

/// A request that the drain layer has admitted. Handlers find it in the request's extensions,
/// beside the request's [`Scope`](tidegate_core::scope::Scope).
///
/// Keeping one does not keep the request in flight; [`InFlight::follow_up`] does that.
///
/// ```
/// # use axum::Extension;
/// # use tidegate_core::runtime::Runtime;
/// # use tidegate_http::InFlight;
/// # async fn settle_account() {}
/// async fn order(Extension(request): Extension<InFlight>) -> &'static str {
///     let guard = request.follow_up();
///     request.runtime().spawn(async move {
///         settle_account().await;
///         drop(guard); // The drain has waited for this.
///     });
///     "accepted"
/// }
/// ```
#[derive(Clone)]
pub struct InFlight {
    pub(crate) state: Weak<RequestState>,
    pub(crate) origin: Arc<Origin>,
}

impl InFlight {
    pub(super) fn new(state: &Arc<RequestState>, origin: &Arc<Origin>) -> Self {
        Self {
            state: Arc::downgrade(state),
            origin: origin.clone(),
        }
    }

    /// A guard for work that outlives the response, which the drain waits for too. It is given
    /// even after the close, but not once the request has ended.
    pub fn follow_up(&self) -> Option<OwnedGuard> {
        self.state.upgrade()?.follow_up()
    }

    /// The lifecycle that admitted the request. An endless response should end when it closes.
    pub fn lifecycle(&self) -> &Lifecycle {
        &self.origin.lifecycle
    }

    /// The runtime that serves the request.
    pub fn runtime(&self) -> &RuntimeHandle {
        &self.origin.runtime
    }

    /// The client's address, if the request came to an [`Http`](crate::Http) server over TCP.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.origin.peer
    }
}

impl fmt::Debug for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlight")
            .field("peer_addr", &self.peer_addr())
            .finish_non_exhaustive()
    }
}

/// The permit that a [`FairLayer`](crate::FairLayer) gave a request. Handlers find it in the
/// request's extensions. Left alone, the permit lasts until the response ends.
///
/// ```
/// # use axum::Extension;
/// # use tidegate_core::runtime::Runtime;
/// # use tidegate_http::{InFlight, RequestPermit};
/// # async fn render() {}
/// async fn start_render(
///     Extension(request): Extension<InFlight>,
///     Extension(permit): Extension<RequestPermit>,
/// ) -> &'static str {
///     let held = (permit.take(), request.follow_up());
///     request.runtime().spawn(async move {
///         render().await;
///         drop(held); // It counted against the tenant until now.
///     });
///     "accepted"
/// }
/// ```
#[derive(Clone)]
pub struct RequestPermit {
    state: Weak<RequestState>,
    index: usize,
    queued: Duration,
}

impl RequestPermit {
    pub(super) fn new(state: &Arc<RequestState>, index: usize, queued: Duration) -> Self {
        let state = Arc::downgrade(state);
        Self {
            state,
            index,
            queued,
        }
    }

    /// Frees the permit now, as when what is left of the request is only waiting.
    pub fn release(&self) {
        self.with(|permits| permits.release(self.index, Ending::Completed));
    }

    /// Moves the permit out of the request, into work that outlives the response. It is `None` if
    /// the request no longer holds it.
    #[must_use = "the permit is released when dropped"]
    pub fn take(&self) -> Option<OwnedPermit> {
        self.state.upgrade()?.permits.get()?.take(self.index)
    }

    /// Replaces the estimate of the request's cost, in its tenant's quota and share. Call it as
    /// often as more becomes known, until the response ends. A permit that was taken has a
    /// `set_cost` of its own.
    pub fn set_cost(&self, cost: u32) {
        self.with(|permits| permits.set_cost(self.index, cost));
    }

    /// Says what the pool should learn when the permit is freed, in place of what the response's
    /// status would tell it.
    pub fn set_ending(&self, ending: Ending) {
        self.with(|permits| permits.set_ending(self.index, ending));
    }

    fn with(&self, change: impl FnOnce(&Permits)) {
        if let Some(state) = self.state.upgrade()
            && let Some(permits) = state.permits.get()
        {
            change(permits);
        }
    }

    /// How long the request waited for it.
    pub fn queued(&self) -> Duration {
        self.queued
    }
}

impl fmt::Debug for RequestPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestPermit")
            .field("queued", &self.queued)
            .finish_non_exhaustive()
    }
}

impl RequestState {
    /// The state that a layer further out has made for this request, if the request has not ended.
    pub(crate) fn find(extensions: &Extensions) -> Option<Arc<Self>> {
        let admitted = extensions
            .get::<InFlight>()
            .and_then(|it| it.state.upgrade());
        admitted.or_else(|| extensions.get::<RequestPermit>()?.state.upgrade())
    }
}
