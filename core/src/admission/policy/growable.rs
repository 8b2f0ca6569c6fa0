use core::hash::Hash;
use core::time::Duration;

use hashbrown::HashMap;

#[cfg(feature = "std")]
use super::weigher::Weigher;
use crate::SettingError;
use crate::admission::limits::Limits;
use crate::admission::scheduler::{Discipline, Full, Sealed};
use crate::admission::{Charge, Key, Overflow, Quota, Rules, Tenant};

/// Where a pool that sizes itself starts.
pub(super) const FIRST_SIZE: usize = 8;

/// How a pool of permits is shared.
///
/// With `serde` its keys are the builder's method names, with `weights` and `quotas` as maps and
/// durations as `max_wait_ms` and `max_debt_ms`. Only `permits` is required: a number, or `"auto"`
/// for [`Policy::adaptive`], which starts at `initial_permits`. A function of the tenant is left
/// out.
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
    /// With the size that the pool has now, and the reserve that fits in it.
    pub(in crate::admission) limits: Limits,
    /// The reserve that was asked for.
    pub(super) reserve: usize,
    /// For a pool that sizes itself, the size at which it starts.
    pub(super) initial_permits: Option<usize>,
    /// `None` until one is chosen.
    pub(crate) max_wait: Option<Duration>,
    pub(in crate::admission) weights: HashMap<K, u32>,
    #[cfg(feature = "std")]
    pub(in crate::admission) weigher: Option<Weigher<K>>,
    pub(super) quota: Option<Quota>,
    pub(super) quotas: HashMap<K, Quota>,
    /// Whether it needs overload control. It is worked out once, since every arrival asks.
    engages: bool,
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
            reserve: 0,
            initial_permits: None,
            max_wait: None,
            weights: HashMap::new(),
            #[cfg(feature = "std")]
            weigher: None,
            quota: None,
            quotas: HashMap::new(),
            engages: false,
        })
    }

    /// A pool that finds its own size from how its jobs end, charged by time. In a lasting overload
    /// it keeps its queue short, and refuses the tenants that ask for more than their share.
    ///
    /// It starts at 8 permits, or at [`PolicyBuilder::permits`]. Both bounds on the queue are
    /// 16,384, which leaves room for what arrives while it grows.
    pub fn adaptive() -> PolicyBuilder<K> {
        let mut builder = Self::builder(FIRST_SIZE).charge_by_time();
        builder.0.initial_permits = Some(FIRST_SIZE);
        builder.queue_per_tenant(16_384).queue_total(16_384)
    }

    /// Whether the pool sizes itself.
    pub fn is_adaptive(&self) -> bool {
        self.initial_permits.is_some()
    }

    /// The size of the pool. If it sizes itself, this is the size that it had when it was asked for
    /// its policy.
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

    /// The tenant's quota, if it has one.
    pub fn quota_of(&self, tenant: &K) -> Option<Quota> {
        Sealed::quota(self, tenant)
    }

    /// A builder that starts from this policy.
    pub fn into_builder(mut self) -> PolicyBuilder<K> {
        self.limits = self.chosen_limits();
        PolicyBuilder(self)
    }
}

impl<K> Policy<K> {
    /// The limits as they were built, whatever size the pool has reached since.
    pub(super) fn chosen_limits(&self) -> Limits {
        Limits {
            permits: self.initial_permits.unwrap_or(self.limits.permits),
            reserve: self.reserve,
            ..self.limits
        }
    }

    /// In a pool that sizes itself, the reserve must not be what limits the work.
    fn fit_reserve(&mut self) {
        let part = if self.initial_permits.is_some() { 8 } else { 1 };
        self.limits.reserve = self.reserve.min(self.limits.permits / part);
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

    /// Gives every tenant that has no weight of its own the one that `weigh` returns, from 1 to
    /// 1,000. One out of that range is logged, and the nearest in it is used.
    ///
    /// It is called at each arrival, outside the pool's lock, so keep it cheap.
    ///
    /// ```
    /// # use tidegate_core::admission::{Policy, Tenant};
    /// let by_plan = |tenant: &Tenant| if tenant.as_str().starts_with("pro:") { 10 } else { 1 };
    /// let policy = Policy::builder(16).weight_with(by_plan).build()?;
    /// # Ok::<(), tidegate_core::BoxError>(())
    /// ```
    #[cfg(feature = "std")]
    pub fn weight_with(mut self, weigh: impl Fn(&K) -> u32 + Send + Sync + 'static) -> Self {
        self.0.weigher = Some(Weigher::new(weigh));
        self
    }

    /// Takes every weight away, and the function that gives them.
    pub fn clear_weights(mut self) -> Self {
        self.0.weights.clear();
        #[cfg(feature = "std")]
        self.0.weigher.take();
        self
    }

    /// Gives each tenant this quota, unless it has its own. With `None`, the default, it has none.
    pub fn quota(mut self, quota: impl Into<Option<Quota>>) -> Self {
        self.0.quota = quota.into();
        self
    }

    /// Gives `tenant` a quota of its own, or with `None` takes that away again.
    pub fn quota_for(mut self, tenant: K, quota: impl Into<Option<Quota>>) -> Self {
        match quota.into() {
            Some(quota) => self.0.quotas.insert(tenant, quota),
            None => self.0.quotas.remove(&tenant),
        };
        self
    }

    /// Resizes the pool, or sets where one that sizes itself starts. A reserve that it had before
    /// shrinks to fit, and comes back if the pool grows again.
    pub fn permits(mut self, permits: usize) -> Self {
        self.0.limits.permits = permits;
        self.0.initial_permits = self.0.initial_permits.and(Some(permits));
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
        let policy = self.finish();
        policy.limits.check(policy.weights.len())?;
        (policy.weights.values()).try_for_each(|&weight| Limits::check_weight(weight))?;
        (policy.quota.iter().chain(policy.quotas.values())).try_for_each(Quota::check)?;
        Ok(policy)
    }

    /// [`PolicyBuilder::build`] with no checks.
    pub(in crate::admission) fn finish(self) -> Policy<K> {
        let mut policy = self.0;
        // Only a reserve that has just been chosen, for a size that was chosen too, must fit.
        let chosen = policy.limits.reserve;
        let must_fit = chosen != policy.reserve && !policy.is_adaptive();
        policy.reserve = chosen;
        if !must_fit {
            policy.fit_reserve();
        }
        policy.engages = policy.limits.charge != Charge::Count
            || policy.is_adaptive()
            || policy.has_quotas()
            || policy.has_weight_function();
        policy
    }
}

/// The size that a pool has found for itself makes no difference.
impl<K: Key> PartialEq for Policy<K> {
    fn eq(&self, other: &Self) -> bool {
        #[cfg(feature = "std")]
        if self.weigher != other.weigher {
            return false;
        }
        let values = |it: &Self| {
            (
                it.chosen_limits(),
                it.initial_permits,
                it.max_wait,
                it.quota,
            )
        };
        values(self) == values(other)
            && self.weights == other.weights
            && self.quotas == other.quotas
    }
}

impl<K: Key> Eq for Policy<K> {}

impl<K: Clone + Eq + Hash> Rules for Policy<K> {
    type Key = K;

    fn weight(&self, tenant: &K) -> u32 {
        let computed = || {
            #[cfg(feature = "std")]
            if let Some(weigher) = &self.weigher {
                return weigher.weight(tenant).into();
            }
            1
        };
        self.weights.get(tenant).copied().unwrap_or_else(computed)
    }
}

impl<K: Eq + Hash> Sealed<K> for Policy<K> {
    type Mode = Full;

    #[inline]
    fn limits(&self) -> &Limits {
        &self.limits
    }

    #[inline]
    fn weight_given(&self, tenant: &K, computed: u16) -> u32 {
        let computed = if self.has_weight_function() {
            computed.max(1)
        } else {
            1
        };
        self.weights.get(tenant).copied().unwrap_or(computed.into())
    }

    #[inline]
    fn discipline(&self) -> Discipline<'_, K, Full> {
        Discipline::of(self.limits.charge)
    }

    #[inline]
    fn engages(&self) -> bool {
        self.engages
    }

    #[cfg(feature = "std")]
    #[inline]
    fn has_weight_function(&self) -> bool {
        self.weigher.is_some()
    }

    #[inline]
    fn has_quotas(&self) -> bool {
        self.quota.is_some() || !self.quotas.is_empty()
    }

    fn quota(&self, tenant: &K) -> Option<Quota> {
        self.quotas.get(tenant).copied().or(self.quota)
    }

    fn has_own_quota(&self, tenant: &K) -> bool {
        self.quotas.contains_key(tenant)
    }

    fn common_quota(&self) -> Option<Quota> {
        self.quota
    }

    fn is_adaptive(&self) -> bool {
        self.initial_permits.is_some()
    }

    fn resize(&mut self, permits: usize) {
        self.limits.permits = permits;
        self.fit_reserve();
    }
}
