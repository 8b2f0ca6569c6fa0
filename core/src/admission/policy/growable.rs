use core::hash::Hash;
use core::time::Duration;

use hashbrown::HashMap;

use crate::SettingError;
use crate::admission::limits::Limits;
use crate::admission::scheduler::{Discipline, Sealed};
use crate::admission::{Charge, Key, Overflow, Rules, Tenant};

/// How a pool of permits is shared.
///
/// With `serde` its keys are the builder's method names, with `weights` as a map and durations as
/// `max_wait_ms` and `max_debt_ms`. Only `permits` is required.
///
/// ```
/// # use tidegate_core::admission::{Policy, Tenant};
/// let policy = Policy::builder(16)
///     .reserve(1)
///     .charge_by_time()
///     .weight(Tenant::new("acme")?, 3)
///     .build()?;
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Policy<K = Tenant> {
    pub(in crate::admission) limits: Limits,
    /// `None` until one is chosen.
    pub(crate) max_wait: Option<Duration>,
    pub(in crate::admission) weights: HashMap<K, u32>,
}

/// Builds a [`Policy`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PolicyBuilder<K = Tenant>(pub(super) Policy<K>);

impl<K: Key> Policy<K> {
    /// A pool of `permits`, at least 1, charged by count.
    pub fn builder(permits: usize) -> PolicyBuilder<K> {
        PolicyBuilder(Self {
            limits: Limits::new(permits),
            max_wait: None,
            weights: HashMap::new(),
        })
    }

    /// The size of the pool.
    pub fn permits(&self) -> usize {
        self.limits.permits
    }

    /// The most permits that one tenant may hold.
    pub fn per_tenant_limit(&self) -> usize {
        self.limits.per_tenant_limit.min(self.limits.permits)
    }

    /// The permits kept for tenants below their share.
    pub fn reserve(&self) -> usize {
        self.limits.reserve
    }

    /// The most waiters that one tenant may have.
    pub fn queue_per_tenant(&self) -> usize {
        self.limits.queue_per_tenant
    }

    /// The most waiters in all.
    pub fn queue_total(&self) -> usize {
        self.limits.queue_total
    }

    /// What happens when the total queue is full.
    pub fn overflow(&self) -> Overflow {
        self.limits.overflow
    }

    /// What a tenant pays for a permit.
    pub fn charge(&self) -> Charge {
        self.limits.charge
    }

    /// The most permit-time that a tenant can owe.
    pub fn max_debt(&self) -> Duration {
        self.limits.max_debt
    }

    /// How long a waiter may queue, which is `Duration::MAX` if there is no limit.
    pub fn max_wait(&self) -> Duration {
        self.max_wait.unwrap_or(Duration::MAX)
    }

    /// The tenants that were given a weight, in no order.
    pub fn weights(&self) -> impl Iterator<Item = (&K, u32)> {
        self.weights
            .iter()
            .map(|(tenant, weight)| (tenant, *weight))
    }

    /// A builder that starts from this policy.
    pub fn into_builder(self) -> PolicyBuilder<K> {
        PolicyBuilder(self)
    }
}

impl<K: Key> PolicyBuilder<K> {
    limit_setters!();

    /// Gives `tenant` a weight from 1 to 1,000. At most 5,000 tenants have one; any other has 1.
    pub fn weight(self, tenant: K, weight: u32) -> Self {
        self.weights([(tenant, weight)])
    }

    /// [`PolicyBuilder::weight`] for several tenants.
    pub fn weights(mut self, weights: impl IntoIterator<Item = (K, u32)>) -> Self {
        self.0.weights.extend(weights);
        self
    }

    /// Takes every weight away.
    pub fn clear_weights(mut self) -> Self {
        self.0.weights.clear();
        self
    }

    /// Resizes the pool.
    pub fn permits(mut self, permits: usize) -> Self {
        self.0.limits.permits = permits;
        self
    }

    /// Sets what a tenant pays for a permit.
    pub fn charge(mut self, charge: Charge) -> Self {
        self.0.limits.charge = charge;
        self
    }

    /// Charges tenants for the time they hold permits.
    pub fn charge_by_time(self) -> Self {
        self.charge(Charge::Time)
    }

    /// Refuses a waiter that has queued for this long. By default there is no limit, except
    /// that an HTTP request waits at most 30 s.
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.0.max_wait = Some(limit);
        self
    }

    /// Refuses any setting that is out of range.
    pub fn build(self) -> Result<Policy<K>, SettingError> {
        self.0.limits.check(self.0.weights.len())?;
        self.0
            .weights
            .values()
            .try_for_each(|&weight| Limits::check_weight(weight))?;
        Ok(self.0)
    }
}

impl<K: Key> PartialEq for Policy<K> {
    fn eq(&self, other: &Self) -> bool {
        (self.limits, self.max_wait, &self.weights)
            == (other.limits, other.max_wait, &other.weights)
    }
}

impl<K: Key> Eq for Policy<K> {}

impl<K: Clone + Eq + Hash> Rules for Policy<K> {
    type Key = K;

    #[inline]
    fn weight(&self, tenant: &K) -> u32 {
        self.weights.get(tenant).copied().unwrap_or(1)
    }
}

impl<K> Sealed<K> for Policy<K> {
    #[inline]
    fn limits(&self) -> &Limits {
        &self.limits
    }

    #[inline]
    fn discipline(&self) -> Discipline<'_, K> {
        Discipline::of(self.limits.charge)
    }
}
