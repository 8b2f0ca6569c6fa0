use std::fmt;
use std::sync::Arc;

use tidegate_core::__private::metrics;
use tidegate_core::lifecycle::{Lifecycle, Phase};

use super::{Need, Probe};

/// Whether the process should be sent traffic: the answer behind `/readyz`. Cheap to clone.
///
/// ```
/// # use tidegate_core::{Generation, lifecycle::Lifecycle, readiness::Readiness};
/// # use tidegate_host::service::Health;
/// let db = Readiness::new("db", Generation::FIRST)?;
/// let health = Health::new(Lifecycle::new()).needs(&db);
/// assert!(health.check().is_err());
/// db.ready(Generation::FIRST, ())?;
/// assert!(health.check().is_ok());
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Health {
    pub(crate) lifecycle: Lifecycle,
    pub(super) needs: Arc<[Arc<dyn Probe>]>,
}

/// Why the process should not be sent traffic.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotReady {
    /// It is shutting down.
    #[error("the process is {0}")]
    Phase(Phase),
    /// A service that it needs is not up.
    #[error("service {0:?} is not ready")]
    Service(String),
}

impl Health {
    /// Ready for as long as `lifecycle` is serving.
    pub fn new(lifecycle: Lifecycle) -> Self {
        Self {
            lifecycle,
            needs: Arc::new([]),
        }
    }

    /// Ready only while `service` is too.
    #[must_use]
    pub fn needs(self, service: &impl Need) -> Self {
        self.probe(service.clone())
    }

    /// Ready only while `probe` is too.
    #[must_use]
    pub fn probe(self, probe: impl Probe) -> Self {
        self.with_probes(&[Arc::new(probe)])
    }

    pub(super) fn with_probes(self, probes: &[Arc<dyn Probe>]) -> Self {
        Self {
            needs: self.needs.iter().chain(probes).cloned().collect(),
            ..self
        }
    }

    pub(super) fn not_ready(&self) -> Vec<String> {
        let down = self.needs.iter().filter(|it| !it.is_ready());
        let mut names: Vec<_> = down.map(|it| it.name().to_owned()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Succeeds while serving with every needed service ready.
    pub fn check(&self) -> Result<(), NotReady> {
        // Probes come steadily, so an exporter never takes these series for idle.
        publish_metrics(&self.lifecycle);
        match (
            self.lifecycle.phase(),
            self.needs.iter().find(|service| !service.is_ready()),
        ) {
            (Phase::Serving, None) => Ok(()),
            (Phase::Serving, Some(service)) => Err(NotReady::Service(service.name().into())),
            (phase, _) => Err(NotReady::Phase(phase)),
        }
    }
}

/// Puts the lifecycle's series on the page, though nothing has happened to them.
pub(super) fn publish_metrics(lifecycle: &Lifecycle) {
    metrics::PHASE.update(&[], (lifecycle.phase() as u8).into());
    metrics::ABANDONED_WORK.update(&[], 0.0);
    metrics::UNFLUSHED.update(&[], 0.0);
}

impl fmt::Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Health").field(&self.check()).finish()
    }
}
