//! What the scheduler asks of a policy.

use core::hash::Hash;

use super::discipline::Discipline;
use super::mode::Mode;
use crate::admission::Quota;
use crate::admission::limits::Limits;

/// What tells tenants apart. Every type with these traits is one.
///
/// A key is hashed, compared, cloned and dropped under the pool's lock, so keep those cheap.
pub trait Key: Clone + Eq + Hash + 'static {}

impl<K: Clone + Eq + Hash + 'static> Key for K {}

/// A policy that a [`Scheduler`](super::Scheduler) can follow. This trait is sealed.
pub trait Rules: Sealed<Self::Key> {
    /// What tells tenants apart.
    // Not `Key`, here or in the impls. The compiler forgets lifetimes when it asks whether a future
    // is `Send`, and could then not show that `&'static str` is `'static`.
    type Key: Clone + Eq + Hash;

    /// The tenant's weight, which is 1 unless it was given another.
    fn weight(&self, tenant: &Self::Key) -> u32;
}

/// The part of [`Rules`] that only the scheduler calls. The defaults are those of a policy whose
/// mode is plain.
pub trait Sealed<K> {
    type Mode: Mode;

    fn limits(&self) -> &Limits;

    /// [`Rules::weight`] with no call of the program's function, which gave `computed` unless that
    /// is 0.
    fn weight_given(&self, tenant: &K, computed: u16) -> u32;

    /// The discipline that `limits().charge` names.
    fn discipline(&self) -> Discipline<'_, K, Self::Mode>;

    /// Whether it needs any of the overload control, even for requests that say nothing.
    fn engages(&self) -> bool {
        false
    }

    fn has_weight_function(&self) -> bool {
        false
    }

    fn has_quotas(&self) -> bool {
        false
    }

    fn quota(&self, _tenant: &K) -> Option<Quota> {
        None
    }

    fn has_own_quota(&self, _tenant: &K) -> bool {
        false
    }

    /// That of a tenant that has none of its own.
    fn common_quota(&self) -> Option<Quota> {
        None
    }

    fn is_adaptive(&self) -> bool {
        false
    }

    /// Follows the controller.
    fn resize(&mut self, _permits: usize) {}
}
