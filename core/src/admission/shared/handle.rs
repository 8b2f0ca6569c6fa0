use alloc::sync::Arc;
use core::fmt;
use core::time::Duration;

use super::permit::Held;
use super::state::PoolState;
use crate::admission::waiting::Pool;
use crate::admission::{
    Acquire, AcquireOwned, Key, Load, OwnedPermit, Permit, Policy, QuotaLeft, Refusal, Scheduler,
    Snapshot, Tenant, Work,
};
use crate::runtime::block_on;
use crate::runtime::default_timer::DefaultTimer;
use crate::sync::Lock;
use crate::time::{Clock, Instant, SharedTimer, TimerHandle};

/// A pool of permits, shared fairly between tenants.
///
/// Clones are the same pool. It belongs to no runtime, so tasks on several and plain threads can
/// share one.
///
/// ```
/// # use tidegate_core::admission::{Admission, Policy, Tenant};
/// # tidegate_core::runtime::block_on(async {
/// let fair = Admission::new(Policy::builder(16).reserve(1).charge_by_time().build()?);
/// let permit = fair.acquire(&Tenant::new("acme")?).await?;
/// assert_eq!(fair.load().in_flight, 1);
/// drop(permit);
/// # Ok::<(), tidegate_core::BoxError>(()) }).unwrap();
/// ```
pub struct Admission<K: Key = Tenant>(pub(in crate::admission) Arc<PoolState<K>>);

impl<K: Key> Admission<K> {
    /// A pool on the system's monotonic clock. Wait limits fire from the timer thread of
    /// [`Threads`](crate::runtime::Threads).
    ///
    /// In a test it keeps the test's time instead: if it is made under a `ManualRuntime`, or once a
    /// `Service` on a manual or paused clock uses it.
    pub fn new(policy: Policy<K>) -> Self {
        let timer = DefaultTimer::new();
        let mut state = PoolState::new(policy, TimerHandle::new(timer.clone()));
        state.default_timer = Some(timer);
        Self(Arc::new(state))
    }

    pub(crate) fn offer_timer(&self, timer: &TimerHandle) {
        self.0.default_timer.iter().for_each(|own| own.offer(timer));
    }

    /// A pool that finds its own size: [`Admission::new`] with [`Policy::adaptive`].
    pub fn adaptive() -> Self {
        Self::new(Policy::adaptive().finish())
    }

    /// A pool that measures and waits on `timer`: a runtime, or a manual clock.
    pub fn with_timer(policy: Policy<K>, timer: impl SharedTimer) -> Self {
        Self(Arc::new(PoolState::new(policy, TimerHandle::new(timer))))
    }

    /// Waits for a permit, for at most the policy's `max_wait`. The request arrives at the first
    /// poll.
    #[inline]
    pub fn acquire<'a, 't>(&'a self, tenant: &'t K) -> Acquire<'a, 't, K> {
        Acquire::new(&self.0, tenant)
    }

    /// [`Admission::acquire`], with a future and a permit that borrow nothing.
    #[inline]
    pub fn acquire_owned(&self, tenant: K) -> AcquireOwned<K> {
        AcquireOwned::new(self.0.clone(), tenant)
    }

    /// [`Admission::acquire`] for a plain thread, for at most `limit`.
    pub fn acquire_blocking(
        &self,
        tenant: &K,
        limit: Duration,
    ) -> Result<Permit<'_, K>, Refusal<K>> {
        block_on(self.acquire(tenant).within(limit))
    }

    /// [`Admission::acquire_blocking`], with a permit that borrows nothing.
    pub fn acquire_owned_blocking(
        &self,
        tenant: K,
        limit: Duration,
    ) -> Result<OwnedPermit<K>, Refusal<K>> {
        block_on(self.acquire_owned(tenant).within(limit))
    }

    /// Succeeds exactly when [`Admission::acquire`] would not have to wait.
    #[inline]
    pub fn try_acquire(&self, tenant: &K) -> Result<Permit<'_, K>, Refusal<K>> {
        self.try_acquire_with(tenant, Work::new())
    }

    /// [`Admission::try_acquire`] for a request with a cost, a priority or a deadline.
    #[inline]
    pub fn try_acquire_with(&self, tenant: &K, work: Work) -> Result<Permit<'_, K>, Refusal<K>> {
        Ok(Permit::new(&self.0, Held::try_new(&self.0, tenant, work)?))
    }

    /// [`Admission::try_acquire`], with a permit that borrows nothing.
    #[inline]
    pub fn try_acquire_owned(&self, tenant: &K) -> Result<OwnedPermit<K>, Refusal<K>> {
        let held = Held::try_new(&self.0, tenant, Work::new())?;
        Ok(OwnedPermit::new(self.0.clone(), held))
    }

    /// Takes `cost` from the tenant's quota for something that needs no permit, such as a message
    /// on a socket that is open already. A refusal takes nothing.
    #[inline]
    pub fn spend(&self, tenant: &K, cost: u32) -> Result<(), Refusal<K>> {
        let (lately, is_coarse) = (self.0.coarse_now(), self.0.default_timer.is_some());
        let times = (lately, || if is_coarse { self.0.now() } else { lately });
        let spent = (self.0.scheduler).with(|scheduler| scheduler.spend(tenant, cost, times));
        spent.map_err(|refusal| {
            let work = Work::new().cost(cost);
            self.0.trace(tenant, &work).refused(refusal.label());
            self.0.refuse(refusal, tenant)
        })
    }

    /// What is left of the tenant's quota, if it has one.
    #[inline]
    pub fn quota_of(&self, tenant: &K) -> Option<QuotaLeft> {
        let now = self.0.has_quotas().then(|| self.0.timer.now())?;
        self.0
            .scheduler
            .with(|scheduler| scheduler.quota_at(tenant, now))
    }

    /// Replaces the policy. No permit is revoked and no waiter is lost, even if there are more
    /// than the new limits allow. A waiter keeps the wait limit that it arrived under, a tenant
    /// still owes what it has spent of a quota, and a pool that sizes itself keeps its size.
    pub fn set_policy(&self, policy: Policy<K>) {
        self.0.replace_policy(policy);
        self.0.revision.update(|revision| revision.policies += 1);
    }

    /// A copy of the policy in force.
    pub fn policy(&self) -> Policy<K> {
        self.0
            .scheduler
            .with(|scheduler| scheduler.policy().clone())
    }

    /// Refuses every waiter and all later arrivals. Permits in flight stay valid.
    pub fn close(&self) {
        self.0.update(Scheduler::close);
        self.0.revision.update(|revision| revision.closed = true);
    }

    /// The counts for the whole pool.
    pub fn load(&self) -> Load {
        self.0.scheduler.with(|scheduler| scheduler.load())
    }

    /// The counts for one tenant.
    pub fn load_of(&self, tenant: &K) -> Load {
        self.0.scheduler.with(|scheduler| scheduler.load_of(tenant))
    }

    /// Who holds what, who waits, and for how long. It holds the lock while it copies.
    pub fn snapshot(&self) -> Snapshot<K> {
        Snapshot::of(&self.0)
    }

    /// Reports this pool to the `metrics` recorder that is installed, labelled `pool = name`.
    /// Only the first call has an effect.
    ///
    /// The first 64 tenants to arrive get series of their own, as do up to 64 more that have a
    /// weight. The rest share `tenant = "(other)"`.
    #[cfg(feature = "metrics")]
    pub fn report_metrics(&self, name: &str)
    where
        K: fmt::Display,
    {
        self.0.observer.report_metrics(name);
        self.0.report_size();
    }

    pub(crate) fn remember_jobs(&self) {
        self.0.scheduler.with(Scheduler::remember_jobs);
    }

    /// No request waits for longer than the policy's `max_wait`, or else `default`.
    pub(crate) fn queue_time(&self, tenant: &K, default: Duration) -> Option<Duration> {
        self.0.scheduler.with(|scheduler| {
            let most = scheduler.policy().max_wait.unwrap_or(default);
            Some(scheduler.queue_time(tenant)?.min(most))
        })
    }

    /// Replaces the cost of `work`, which was admitted at `since` and holds no permit now.
    pub(crate) fn correct_cost(&self, tenant: &K, work: Work, cost: u32, since: Instant) {
        let (costs, times) = ((work.cost, cost), (since, self.0.timer.now()));
        (self.0.scheduler)
            .with(|scheduler| scheduler.correct_cost((tenant, work.priority), costs, times));
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn timer(&self) -> &TimerHandle {
        &self.0.timer
    }

    /// Waits until somebody is queued.
    pub(crate) async fn contended(&self) {
        self.0.contended().await;
    }
}

impl<K: Key> Clone for Admission<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Key> fmt::Debug for Admission<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission")
            .field("load", &self.load())
            .finish_non_exhaustive()
    }
}
