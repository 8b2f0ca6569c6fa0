use tidegate_core::readiness::Readiness;
use tidegate_core::supervisor::Supervised;

use super::Probe;

/// What a server can need: a [`Supervised`] service or a bare [`Readiness`]. This trait is sealed.
pub trait Need: Probe + Clone + sealed::Sealed {}

impl<T: Send + Sync + 'static> Need for Supervised<T> {}
impl<T: Send + Sync + 'static> Need for Readiness<T> {}

pub(super) mod sealed {
    use super::{Readiness, Supervised};

    pub trait Sealed {
        /// Gives `false` if it never will be.
        fn becomes_ready(self) -> impl Future<Output = bool> + Send + 'static;
    }

    impl<T: Send + Sync + 'static> Sealed for Supervised<T> {
        async fn becomes_ready(self) -> bool {
            self.until_ready().await.is_ok()
        }
    }

    impl<T: Send + Sync + 'static> Sealed for Readiness<T> {
        async fn becomes_ready(self) -> bool {
            self.until_ready().await.is_ok()
        }
    }
}
