use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::RuntimeHandle;
use tidegate_core::scope::Scope;
use tidegate_host::service::ServerContext;

use crate::answer::Format;

/// What requests from one source share. The server makes one per connection, so that requests on
/// different threads do not contend for a reference count.
pub(crate) struct Origin {
    pub(crate) lifecycle: Lifecycle,
    pub(crate) runtime: RuntimeHandle,
    /// The parent of each request's scope.
    pub(crate) scope: Scope,
    /// Cancelled when the server drops its connections.
    pub(crate) stop: Scope,
    /// `None` under another server.
    pub(crate) context: Option<Arc<ServerContext>>,
    pub(crate) format: Option<Format>,
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) read_stall_timeout: Duration,
    /// Uploads that nobody is reading now. On HTTP/2 they can keep the others from arriving.
    pub(super) unread_uploads: AtomicUsize,
    /// When one that had long gone unread was last taken up, in nanoseconds.
    pub(super) held_up_until: AtomicU64,
}

impl Origin {
    pub(crate) fn new(
        lifecycle: Lifecycle,
        runtime: RuntimeHandle,
        scope: Scope,
        stop: Scope,
    ) -> Self {
        Self {
            lifecycle,
            runtime,
            scope,
            stop,
            context: None,
            format: None,
            peer: None,
            read_stall_timeout: Duration::MAX,
            unread_uploads: AtomicUsize::new(0),
            held_up_until: AtomicU64::new(0),
        }
    }

    /// Another source with the same settings.
    pub(crate) fn sibling(&self) -> Self {
        let (scope, stop) = (self.scope.clone(), self.stop.clone());
        Self {
            context: self.context.clone(),
            format: self.format.clone(),
            read_stall_timeout: self.read_stall_timeout,
            ..Self::new(self.lifecycle.clone(), self.runtime.clone(), scope, stop)
        }
    }
}
