//! What the other tidegate crates need and programs do not. Nothing here is stable.

pub use crate::__debug_as_sentence as debug_as_sentence;
#[cfg(feature = "alloc")]
pub use crate::error::Chain;
pub use crate::error::{Class, sources};
#[cfg(feature = "std")]
pub use with_std::*;

#[cfg(feature = "std")]
mod with_std {
    use core::time::Duration;

    pub use crate::__log as log;
    use crate::admission::{AcquireOwned, Admission, Key};
    use crate::lifecycle::Lifecycle;
    use crate::scope::Scope;
    pub use crate::telemetry::metrics;
    use crate::time::{SharedTimer, TimerHandle};

    /// The log's functions, beside the macro of the same name.
    pub mod log {
        pub use crate::telemetry::log::*;
    }

    /// [`Lifecycle::scope`] for all of a process's work, which nothing but abandonment cancels.
    pub fn process_scope(lifecycle: &Lifecycle, timer: impl SharedTimer) -> Scope {
        lifecycle.adopt_root(Scope::process_root(timer))
    }

    /// Ends what every `Entrance` of a closed lifecycle holds, so that only work is in flight.
    pub fn shut_entrances(lifecycle: &Lifecycle) {
        lifecycle.shut_entrances();
    }

    /// Gives a wait the limit `fallback` if the policy has not chosen one.
    pub fn with_default_wait<K: Key>(wait: AcquireOwned<K>, fallback: Duration) -> AcquireOwned<K> {
        wait.with_default_limit(fallback)
    }

    /// The policy's `max_wait`, if it has chosen one.
    pub fn chosen_max_wait<K: Key>(pool: &Admission<K>) -> Option<Duration> {
        pool.policy().max_wait
    }

    /// The timer that the pool measures and waits on.
    pub fn timer_of<K: Key>(pool: &Admission<K>) -> &TimerHandle {
        pool.timer()
    }

    /// Waits until somebody is queued for one of the pool's permits.
    pub async fn contended<K: Key>(pool: &Admission<K>) {
        pool.contended().await;
    }
}
