use tidegate_core::BoxError;
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::{Handle, Runtime};
use tidegate_core::scope::Scope;

use super::Health;

/// Something that takes work in from outside, such as an HTTP server.
pub trait Server: Send + 'static {
    /// Serves until the lifecycle has closed and what was admitted has been answered.
    ///
    /// The future should end soon after work is abandoned, and is dropped if it does not. If it
    /// ends before the close, with or without an error, the process shuts down.
    fn serve(
        self,
        context: ServerContext,
    ) -> impl Future<Output = Result<(), BoxError>> + Send + 'static;
}

/// What a [`Server`] is given to serve with.
#[derive(Clone, Debug)]
pub struct ServerContext {
    runtime: Handle,
    lifecycle: Lifecycle,
    scope: Scope,
    health: Health,
}

impl ServerContext {
    /// A context for running a server by hand, ready for as long as `lifecycle` is serving.
    pub fn new(runtime: impl Runtime, lifecycle: Lifecycle) -> Self {
        let runtime = Handle::new(runtime);
        let scope = lifecycle.scope(runtime.timer().clone());
        Self {
            runtime,
            scope,
            health: Health::new(lifecycle.clone()),
            lifecycle,
        }
    }

    /// Replaces what the readiness probe reports.
    #[must_use]
    pub fn with_health(self, health: Health) -> Self {
        Self { health, ..self }
    }

    /// Where to spawn.
    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// The gate that each piece of work must pass.
    pub fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    /// The parent for the scopes of requests. It is cancelled when work is abandoned.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// What the readiness probe reports.
    pub fn health(&self) -> &Health {
        &self.health
    }
}
