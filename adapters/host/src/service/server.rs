use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use tidegate_core::__private::process_scope;
use tidegate_core::BoxError;
use tidegate_core::lifecycle::{Lifecycle, Phase};
use tidegate_core::runtime::{Runtime, RuntimeHandle};
use tidegate_core::scope::Scope;

use super::Health;
use super::pools::Pools;

/// Something that takes work in from outside, such as an HTTP server.
pub trait Server: Send + 'static {
    /// Serves until the lifecycle has closed and what was admitted has been answered.
    ///
    /// The future should end soon after work is abandoned, and is dropped if it does not. If it
    /// ends before the close, with or without an error, the process shuts down.
    ///
    /// The call itself is made before a `Service` can close, so that is the time to open an
    /// [`Entrance`](tidegate_core::lifecycle::Entrance).
    fn serve(
        self,
        context: ServerContext,
    ) -> impl Future<Output = Result<(), BoxError>> + Send + 'static;
}

/// What a [`Server`] is given to serve with.
#[derive(Clone, Debug)]
pub struct ServerContext {
    runtime: RuntimeHandle,
    lifecycle: Lifecycle,
    scope: Scope,
    health: Health,
    pub(super) name: Arc<str>,
    pub(super) news: Arc<News>,
    pub(crate) pools: Arc<Pools>,
}

/// What servers tell the shutdown.
#[derive(Debug, Default)]
pub(super) struct News {
    /// The server that closed the lifecycle, if one did.
    pub(super) closed_by: OnceLock<Arc<str>>,
    pub(super) cut_short: AtomicUsize,
}

impl ServerContext {
    /// A context for running a server by hand, ready for as long as `lifecycle` is serving.
    pub fn new(runtime: impl Runtime, lifecycle: Lifecycle) -> Self {
        let runtime = RuntimeHandle::new(runtime);
        let scope = process_scope(&lifecycle, runtime.timer().clone());
        Self {
            runtime,
            scope,
            health: Health::new(lifecycle.clone()),
            lifecycle,
            name: "server".into(),
            news: Arc::default(),
            pools: Arc::default(),
        }
    }

    /// Replaces what the readiness probe reports.
    #[must_use]
    pub fn with_health(self, health: Health) -> Self {
        Self { health, ..self }
    }

    /// Closes the lifecycle because this server can take no more work, so that it can finish what
    /// it has before it returns. The report names it as the trigger.
    pub fn close(&self) {
        if self.lifecycle.phase() == Phase::Serving {
            self.news.closed_by.get_or_init(|| self.name.clone());
        }
        self.lifecycle.close();
    }

    /// Counts as abandoned one piece of work that no longer held a guard, such as a response whose
    /// end had not been written by the deadline.
    pub fn count_abandoned(&self) {
        self.news.cut_short.fetch_add(1, Ordering::Relaxed);
    }

    /// Where to spawn.
    pub fn runtime(&self) -> &RuntimeHandle {
        &self.runtime
    }

    /// The gate that each piece of work must pass.
    pub fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    /// The parent for the scopes of requests. It is cancelled when work is abandoned, and by
    /// nothing else.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// What the readiness probe reports.
    pub fn health(&self) -> &Health {
        &self.health
    }
}
