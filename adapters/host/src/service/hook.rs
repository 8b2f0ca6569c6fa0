use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_lite::future::Boxed;
use tidegate_core::BoxError;
use tidegate_core::scope::Scope;
use tidegate_core::supervisor::Supervised;

/// When a flush hook runs. Stages run in this order, and the hooks of one stage run together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "lowercase")
)]
#[non_exhaustive]
pub enum FlushStage {
    /// Buffered records that must not be lost. The default.
    // Spaced, so that a new stage changes no cast.
    #[default]
    Sinks = 10,
    /// Logs, traces and metrics, which can then include what the sinks did.
    Telemetry = 20,
    /// What must stay open to the very end. Journals close here.
    Close = 30,
}

/// A flush hook that has been given to a [`Service`](super::Service).
pub struct Hook {
    pub(super) name: String,
    pub(super) stage: FlushStage,
    pub(super) needs: Vec<String>,
    pub(super) run: Box<dyn FnOnce(Flush) -> Boxed<Result<(), BoxError>> + Send>,
}

impl Hook {
    /// Runs the hook in `stage`.
    pub fn stage(&mut self, stage: FlushStage) -> &mut Self {
        self.stage = stage;
        self
    }

    /// Keeps `service`, and what it needs, running until the hook's stage is over.
    pub fn needs<T>(&mut self, service: &Supervised<T>) -> &mut Self {
        self.needs.push(service.name().into());
        self
    }
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hook")
            .field("name", &self.name)
            .field("stage", &self.stage)
            .finish_non_exhaustive()
    }
}

/// What a flush hook is given to run with.
#[derive(Clone, Debug)]
pub struct Flush {
    scope: Scope,
    unwritten: Arc<AtomicU64>,
}

impl Flush {
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            scope,
            unwritten: Arc::default(),
        }
    }

    /// A fresh scope, untouched by abandonment, whose deadline is the end of the hook's time.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Says how many records are not yet written. Call it before writing and again as they go:
    /// the report gives the last count, even if the hook then hangs. A hook that returns with it
    /// above zero has failed.
    pub fn set_unwritten(&self, records: u64) {
        self.unwritten.store(records, Ordering::Relaxed);
    }

    pub(super) fn unwritten(&self) -> u64 {
        self.unwritten.load(Ordering::Relaxed)
    }
}
