use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use tidegate_core::lifecycle::{Lifecycle, OwnedGuard};
use tidegate_core::runtime::RuntimeHandle;
use tidegate_core::scope::Scope;

/// A request that the drain layer has admitted. Handlers find it in the request's extensions,
/// beside the request's [`Scope`].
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
    pub(crate) guard: Weak<OwnedGuard>,
    pub(crate) origin: Arc<Origin>,
}

/// What requests from one source share. The server makes one per connection, so that requests on
/// different threads do not contend for a reference count.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) lifecycle: Lifecycle,
    pub(crate) runtime: RuntimeHandle,
    /// The parent of each request's scope.
    pub(crate) scope: Scope,
    /// Cancelled when the server drops its connections.
    pub(crate) stop: Scope,
    pub(crate) peer: Option<SocketAddr>,
}

impl InFlight {
    /// A guard for work that outlives the response, which the drain waits for too. It is given
    /// even after the close, but not once the request has ended.
    pub fn follow_up(&self) -> Option<OwnedGuard> {
        self.guard.upgrade().map(|guard| guard.follow_up())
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
