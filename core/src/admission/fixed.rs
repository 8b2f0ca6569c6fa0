use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;

use super::waiting::{Locked, Pool, WaiterData};
use super::{Arrival, Grant, Key, Load, Refusal, Scheduler, StaticPolicy, Ticket, Work};
use crate::storage::Fixed;
use crate::sync::{CriticalSection, Lock};
use crate::time::{Clock, Instant, Timer};

/// A pool of permits shared fairly, with room for `TENANTS` active tenants and `WAITERS` waiters.
///
/// A waiter keeps its entry until its future has seen the answer, so to let a quiet tenant
/// displace a loud one, make `WAITERS` larger than the policy's `queue_total`.
///
/// ```
/// # use tidegate_core::{admission::StaticPolicy, checked, fixed::Admission};
/// #[derive(Clone, PartialEq, Eq, Hash)]
/// enum Client { Motor, Logger }
///
/// static BUS: Admission<Client, 2, 8> =
///     Admission::new(checked!(StaticPolicy::builder(1).weights(&[(Client::Motor, 3)]).build()));
///
/// let permit = BUS.try_acquire(&Client::Motor);
/// assert!(permit.is_ok() && BUS.try_acquire(&Client::Logger).is_err());
/// ```
pub struct Admission<K: Key, const TENANTS: usize, const WAITERS: usize>(
    Inner<K, TENANTS, WAITERS>,
);

struct Inner<K: Key, const TENANTS: usize, const WAITERS: usize>(
    CriticalSection<Scheduler<StaticPolicy<K>, Fixed<TENANTS>, Fixed<WAITERS>, WaiterData<()>>>,
);

/// One permit, which is released when dropped, from an interrupt too.
#[must_use = "the permit is released when dropped"]
pub struct Permit<'a, K: Key, const TENANTS: usize, const WAITERS: usize> {
    pool: &'a Inner<K, TENANTS, WAITERS>,
    grant: Option<Grant>,
}

impl<K: Key, const TENANTS: usize, const WAITERS: usize> Admission<K, TENANTS, WAITERS> {
    /// A pool with every permit free.
    pub const fn new(policy: StaticPolicy<K>) -> Self {
        Self(Inner(CriticalSection::new(Scheduler::new(policy))))
    }

    /// Waits for a permit.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in the queue, and passes on a permit that was already
    /// assigned to it.
    pub fn acquire(
        &self,
        tenant: &K,
    ) -> impl Future<Output = Result<Permit<'_, K, TENANTS, WAITERS>, Refusal<K>>> {
        Acquire {
            pool: &self.0,
            tenant,
            ticket: None,
        }
    }

    /// [`Admission::acquire`], for at most `limit`.
    pub async fn acquire_within(
        &self,
        tenant: &K,
        timer: &impl Timer,
        limit: Duration,
    ) -> Result<Permit<'_, K, TENANTS, WAITERS>, Refusal<K>> {
        timer
            .timeout(limit, self.acquire(tenant))
            .await
            .unwrap_or(Err(Refusal::TimedOut { limit }))
    }

    /// Succeeds exactly when [`Admission::acquire`] would not have to wait.
    pub fn try_acquire(&self, tenant: &K) -> Result<Permit<'_, K, TENANTS, WAITERS>, Refusal<K>> {
        Ok(Permit {
            pool: &self.0,
            grant: Some(
                self.0
                    .try_arrive(tenant, &Work::new())
                    .map_err(|refusal| refusal.naming(tenant))?,
            ),
        })
    }

    /// Replaces the policy. No permit is revoked and no waiter is lost.
    pub fn set_policy(&self, policy: StaticPolicy<K>) {
        (self.0).update(|scheduler| scheduler.set_policy(policy, &self.0.clock(&policy)));
    }

    /// Refuses every waiter and all later arrivals. Permits in flight stay valid.
    pub fn close(&self) {
        self.0.update(Scheduler::close);
    }

    /// The counts for the whole pool.
    pub fn load(&self) -> Load {
        self.0.0.with(|scheduler| scheduler.load())
    }

    /// The counts for one tenant.
    pub fn load_of(&self, tenant: &K) -> Load {
        self.0.0.with(|scheduler| scheduler.load_of(tenant))
    }
}

impl<K: Key, const TENANTS: usize, const WAITERS: usize> Pool for Inner<K, TENANTS, WAITERS> {
    type Policy = StaticPolicy<K>;
    type Tenants = Fixed<TENANTS>;
    type Waiters = Fixed<WAITERS>;
    type Note = ();
    type Clock<'a> = PolicyClock;

    fn lock(&self) -> &impl Lock<Data = Locked<Self>> {
        &self.0
    }

    fn clock(&self, policy: &StaticPolicy<K>) -> PolicyClock {
        PolicyClock(policy.now)
    }
}

/// Written out, because an `async fn` costs more flash and RAM.
struct Acquire<'a, 't, K: Key, const TENANTS: usize, const WAITERS: usize> {
    pool: &'a Inner<K, TENANTS, WAITERS>,
    tenant: &'t K,
    ticket: Option<Ticket>,
}

impl<'a, K: Key, const TENANTS: usize, const WAITERS: usize> Future
    for Acquire<'a, '_, K, TENANTS, WAITERS>
{
    type Output = Result<Permit<'a, K, TENANTS, WAITERS>, Refusal<K>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (pool, tenant) = (self.pool, self.tenant);
        let answer = match self.ticket {
            Some(waiter) => pool.poll_answer(waiter, cx),
            None => pool.update(|scheduler| {
                let clock = pool.clock(scheduler.policy());
                let data = || WaiterData::new(cx.waker().clone(), ());
                match scheduler.enter(tenant, &Work::new(), &clock, data)? {
                    Arrival::Admitted(grant) => Poll::Ready(Ok(grant)),
                    Arrival::Queued(waiter) => {
                        self.ticket = Some(waiter);
                        Poll::Pending
                    }
                }
            }),
        };
        if answer.is_ready() {
            self.ticket = None;
        }
        answer
            .map_ok(|grant| Permit {
                pool,
                grant: Some(grant),
            })
            .map_err(|refusal| refusal.naming(tenant))
    }
}

impl<K: Key, const TENANTS: usize, const WAITERS: usize> Drop
    for Acquire<'_, '_, K, TENANTS, WAITERS>
{
    fn drop(&mut self) {
        self.pool.withdraw(self.ticket);
    }
}

struct PolicyClock(fn() -> Instant);

impl Clock for PolicyClock {
    fn now(&self) -> Instant {
        self.0()
    }
}

impl<K: Key, const TENANTS: usize, const WAITERS: usize> Drop for Permit<'_, K, TENANTS, WAITERS> {
    fn drop(&mut self) {
        if let Some(grant) = self.grant.take() {
            let pool = self.pool;
            pool.update(|scheduler| scheduler.release(grant, &pool.clock(scheduler.policy())));
        }
    }
}

impl<K: Key, const TENANTS: usize, const WAITERS: usize> fmt::Debug
    for Admission<K, TENANTS, WAITERS>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission")
            .field("load", &self.load())
            .finish_non_exhaustive()
    }
}

impl<K: Key, const TENANTS: usize, const WAITERS: usize> fmt::Debug
    for Permit<'_, K, TENANTS, WAITERS>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}
