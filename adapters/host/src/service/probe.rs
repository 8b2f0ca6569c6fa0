//! What a readiness probe asks of each thing that it covers.

use tidegate_core::readiness::Readiness;
use tidegate_core::supervisor::Supervised;

/// Something that is ready or not. It is asked at every probe, so it must not block.
pub trait Probe: Send + Sync + 'static {
    /// What to call it while it is not ready.
    fn name(&self) -> &str;

    /// Whether it is ready now.
    fn is_ready(&self) -> bool;
}

impl<T: Send + Sync + 'static> Probe for Readiness<T> {
    fn name(&self) -> &str {
        self.name()
    }

    fn is_ready(&self) -> bool {
        self.value().is_some()
    }
}

impl<T: Send + Sync + 'static> Probe for Supervised<T> {
    fn name(&self) -> &str {
        self.name()
    }

    fn is_ready(&self) -> bool {
        self.is_ready()
    }
}
