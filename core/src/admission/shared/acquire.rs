//! The futures and permits of [`Admission`](super::Admission), borrowed and owned.

use alloc::sync::Arc;
use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll, ready};
use core::time::Duration;

use futures_core::FusedFuture;

use super::observe::Trace;
use super::state::PoolState;
use crate::admission::refusal::Unnamed;
use crate::admission::waiting::{Answer, Pool};
use crate::admission::{Grant, Key, Refusal, Tenant, Ticket};
use crate::time::{Clock, Instant, Sleep, Timer};

/// One permit, which is released when dropped.
#[must_use = "the permit is released when dropped"]
pub struct Permit<'a, K: Key = Tenant> {
    pool: &'a PoolState<K>,
    held: Held,
}

/// A [`Permit`] that borrows nothing.
#[must_use = "the permit is released when dropped"]
pub struct OwnedPermit<K: Key = Tenant> {
    pool: Arc<PoolState<K>>,
    held: Held,
}

/// Waits for a [`Permit`].
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue, and passes on a permit already assigned to it.
#[must_use = "futures do nothing unless awaited"]
pub struct Acquire<'a, 't, K: Key = Tenant> {
    /// `None` once it has completed.
    pool: Option<&'a PoolState<K>>,
    tenant: &'t K,
    wait: Wait,
}

/// Waits for an [`OwnedPermit`].
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue, and passes on a permit already assigned to it.
#[must_use = "futures do nothing unless awaited"]
pub struct AcquireOwned<K: Key = Tenant> {
    /// `None` once it has completed.
    pool: Option<Arc<PoolState<K>>>,
    tenant: K,
    wait: Wait,
}

pub(super) struct Held {
    grant: Option<Grant>,
    trace: Trace,
}

impl Held {
    #[inline]
    pub(super) fn try_new<K: Key>(pool: &PoolState<K>, tenant: &K) -> Result<Self, Refusal<K>> {
        Self::from_answer(pool.try_arrive(tenant), pool.trace(tenant), pool)
            .map_err(|refusal| refusal.naming(tenant))
    }

    #[inline]
    fn from_answer<K: Key>(
        answer: Answer,
        mut trace: Trace,
        pool: &PoolState<K>,
    ) -> Result<Self, Unnamed> {
        match answer {
            Ok(grant) => {
                trace.granted(&pool.timer);
                Ok(Self {
                    grant: Some(grant),
                    trace,
                })
            }
            Err(refusal) => {
                trace.refused(refusal.label());
                Err(refusal)
            }
        }
    }

    #[inline]
    fn release<K: Key>(&mut self, pool: &PoolState<K>) {
        if let Some(grant) = self.grant.take() {
            self.trace.end();
            pool.release(grant);
        }
    }
}

struct Wait {
    ticket: Option<Ticket>,
    limit: Duration,
    /// The limit under a policy that has chosen none.
    default_limit: Duration,
    sleep: Option<Sleep>,
    trace: Trace,
}

impl Wait {
    #[inline]
    fn new() -> Self {
        Self {
            ticket: None,
            limit: Duration::MAX,
            default_limit: Duration::MAX,
            sleep: None,
            trace: Trace::default(),
        }
    }

    #[inline]
    fn poll<K: Key>(
        &mut self,
        pool: &PoolState<K>,
        tenant: &K,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Held, Unnamed>> {
        let arriving = self.ticket.is_none();
        if arriving {
            self.trace = pool.trace(tenant);
        }
        let mut since = Instant::ZERO;
        let note = || {
            since = pool.timer.now();
            since
        };
        let (limit, default) = (&mut self.limit, self.default_limit);
        let queued = |policy: &crate::admission::Policy<K>| {
            *limit = policy.max_wait.unwrap_or(default).min(*limit);
        };
        let answer = match pool.poll_permit(&mut self.ticket, tenant, cx, note, queued) {
            Poll::Ready(answer) => answer,
            Poll::Pending => {
                if arriving {
                    self.trace.queued(since);
                    pool.announce_queue();
                    self.sleep = (self.limit != Duration::MAX)
                        .then(|| pool.timer.sleep_until(since + self.limit));
                }
                let Some(sleep) = &mut self.sleep else {
                    return Poll::Pending;
                };
                ready!(Pin::new(sleep).poll(cx));
                pool.withdraw(&mut self.ticket);
                Err(Refusal::TimedOut { limit: self.limit })
            }
        };
        self.sleep = None;
        Poll::Ready(Held::from_answer(
            answer,
            core::mem::take(&mut self.trace),
            pool,
        ))
    }

    #[inline]
    fn give_up<K: Key>(&mut self, pool: &PoolState<K>) {
        self.trace.end();
        pool.withdraw(&mut self.ticket);
    }
}

impl<'a, K: Key> Permit<'a, K> {
    #[inline]
    pub(super) fn new(pool: &'a PoolState<K>, held: Held) -> Self {
        Self { pool, held }
    }
}

impl<K: Key> OwnedPermit<K> {
    #[inline]
    pub(super) fn new(pool: Arc<PoolState<K>>, held: Held) -> Self {
        Self { pool, held }
    }
}

impl<'a, 't, K: Key> Acquire<'a, 't, K> {
    #[inline]
    pub(super) fn new(pool: &'a PoolState<K>, tenant: &'t K) -> Self {
        Self {
            pool: Some(pool),
            tenant,
            wait: Wait::new(),
        }
    }

    /// Waits for at most `limit`, or the policy's `max_wait` if that is shorter. Set it before
    /// the first poll.
    pub fn within(mut self, limit: Duration) -> Self {
        self.wait.limit = limit;
        self
    }
}

impl<K: Key> AcquireOwned<K> {
    #[inline]
    pub(super) fn new(pool: Arc<PoolState<K>>, tenant: K) -> Self {
        Self {
            pool: Some(pool),
            tenant,
            wait: Wait::new(),
        }
    }

    /// Waits for at most `limit`, or the policy's `max_wait` if that is shorter. Set it before
    /// the first poll.
    pub fn within(mut self, limit: Duration) -> Self {
        self.wait.limit = limit;
        self
    }

    pub(crate) fn with_default_limit(mut self, limit: Duration) -> Self {
        self.wait.default_limit = limit;
        self
    }
}

impl<'a, K: Key> Future for Acquire<'a, '_, K> {
    type Output = Result<Permit<'a, K>, Refusal<K>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(pool) = this.pool else {
            return Poll::Pending;
        };
        let held = ready!(this.wait.poll(pool, this.tenant, cx));
        this.pool = None;
        Poll::Ready(Ok(Permit::new(
            pool,
            held.map_err(|refusal| refusal.naming(this.tenant))?,
        )))
    }
}

impl<K: Key> Future for AcquireOwned<K> {
    type Output = Result<OwnedPermit<K>, Refusal<K>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(pool) = &this.pool else {
            return Poll::Pending;
        };
        let held = ready!(this.wait.poll(pool, &this.tenant, cx))
            .map_err(|refusal| refusal.naming(&this.tenant));
        match this.pool.take() {
            Some(pool) => Poll::Ready(Ok(OwnedPermit::new(pool, held?))),
            None => Poll::Pending,
        }
    }
}

impl<K: Key> Unpin for AcquireOwned<K> {}

impl<K: Key> FusedFuture for Acquire<'_, '_, K> {
    fn is_terminated(&self) -> bool {
        self.pool.is_none()
    }
}

impl<K: Key> FusedFuture for AcquireOwned<K> {
    fn is_terminated(&self) -> bool {
        self.pool.is_none()
    }
}

impl<K: Key> Drop for Permit<'_, K> {
    #[inline]
    fn drop(&mut self) {
        self.held.release(self.pool);
    }
}

impl<K: Key> Drop for OwnedPermit<K> {
    #[inline]
    fn drop(&mut self) {
        self.held.release(&self.pool);
    }
}

impl<K: Key> Drop for Acquire<'_, '_, K> {
    #[inline]
    fn drop(&mut self) {
        if let Some(pool) = self.pool {
            self.wait.give_up(pool);
        }
    }
}

impl<K: Key> Drop for AcquireOwned<K> {
    #[inline]
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            self.wait.give_up(pool);
        }
    }
}

impl<K: Key> fmt::Debug for Permit<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

impl<K: Key> fmt::Debug for OwnedPermit<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedPermit").finish_non_exhaustive()
    }
}

impl<K: Key + fmt::Debug> fmt::Debug for Acquire<'_, '_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire")
            .field("tenant", self.tenant)
            .finish_non_exhaustive()
    }
}

impl<K: Key + fmt::Debug> fmt::Debug for AcquireOwned<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AcquireOwned")
            .field("tenant", &self.tenant)
            .finish_non_exhaustive()
    }
}
