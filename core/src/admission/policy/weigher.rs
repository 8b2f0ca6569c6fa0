//! A weight that comes from a function of the tenant.

use alloc::sync::Arc;
use core::fmt;
use core::panic::AssertUnwindSafe;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::admission::limits::{Limits, MAX_WEIGHT};
use crate::telemetry::log;

/// Two are equal if they are clones of one.
pub(in crate::admission) struct Weigher<K>(AssertUnwindSafe<Arc<Function<dyn Weigh<K>>>>);

struct Function<F: ?Sized> {
    has_warned: AtomicBool,
    weigh: F,
}

trait Weigh<K>: Fn(&K) -> u32 + Send + Sync {}

impl<K, F: Fn(&K) -> u32 + Send + Sync> Weigh<K> for F {}

impl<K> Weigher<K> {
    pub(super) fn new(weigh: impl Fn(&K) -> u32 + Send + Sync + 'static) -> Self {
        let has_warned = AtomicBool::new(false);
        Self(AssertUnwindSafe(Arc::new(Function { has_warned, weigh })))
    }

    pub(in crate::admission) fn weight(&self, tenant: &K) -> u16 {
        let weight = (self.0.weigh)(tenant);
        if let Err(error) = Limits::check_weight(weight)
            && !self.0.has_warned.swap(true, Ordering::Relaxed)
        {
            log!(
                WARN,
                "from the policy's function, {error}; the limit is used in its place"
            );
        }
        weight.clamp(1, MAX_WEIGHT as u32) as u16
    }
}

impl<K> Clone for Weigher<K> {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(self.0.clone()))
    }
}

impl<K> PartialEq for Weigher<K> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<K> fmt::Debug for Weigher<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weigher").finish_non_exhaustive()
    }
}
