//! The futures of [`Admission`](super::Admission), borrowed and owned.

use alloc::sync::Arc;
use core::fmt;
use core::mem::take;
use core::pin::Pin;
use core::task::{Context, Poll, ready};
use core::time::Duration;

use futures_core::FusedFuture;

use super::observe::Trace;
use super::permit::{Held, OwnedPermit, Permit};
use super::state::PoolState;
use crate::admission::refusal::Unnamed;
use crate::admission::waiting::{Answer, Locked, Pool, WaiterData};
use crate::admission::{Arrival, Key, Refusal, Tenant, Ticket, Work};
use crate::time::{Clock, Instant, Sleep, Timer};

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

struct Wait {
    ticket: Option<Ticket>,
    limit: Limit,
    /// The limit under a policy that has chosen none.
    default_limit: Limit,
    /// When the limit is reached, once it has queued.
    ends: Instant,
    /// Until then, or until the scheduler should look at it again if that is sooner.
    sleep: Option<Sleep>,
    work: Work,
    trace: Trace,
}

/// A duration in one word, since the futures are moved often.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Limit(Instant);

impl Limit {
    const NONE: Self = Self(Instant::NEVER);

    #[inline]
    fn new(limit: Duration) -> Self {
        Self(Instant::ZERO + limit)
    }

    fn duration(self) -> Duration {
        self.0 - Instant::ZERO
    }
}

impl Wait {
    #[inline]
    fn new() -> Self {
        Self {
            ticket: None,
            limit: Limit::NONE,
            default_limit: Limit::NONE,
            ends: Instant::NEVER,
            sleep: None,
            work: Work::new(),
            trace: Trace::default(),
        }
    }

    /// Try it before [`Wait::poll`]. It is apart so that the permit is built in place.
    #[inline(always)]
    fn take_notice<K: Key>(&mut self, pool: &PoolState<K>) -> Option<Held> {
        let ticket = self.ticket.take_if(|ticket| pool.notices.take(*ticket))?;
        self.sleep = None;
        Some(Held::assigned(ticket, take(&mut self.trace), pool))
    }

    #[inline]
    fn poll<K: Key>(
        &mut self,
        pool: &PoolState<K>,
        tenant: &K,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Held, Unnamed>> {
        let answer = match self.ticket {
            None => self.arrive(pool, tenant, cx),
            Some(ticket) => pool.poll_answer(ticket, cx),
        };
        let answer = match answer {
            Poll::Ready(answer) => answer,
            Poll::Pending => {
                let Some(sleep) = &mut self.sleep else {
                    return Poll::Pending;
                };
                ready!(Pin::new(sleep).poll(cx));
                if pool.timer.now() < self.ends {
                    return self.poll_after_expiry(pool, tenant, cx);
                }
                pool.withdraw(self.ticket);
                Err(Refusal::TimedOut {
                    limit: self.limit.duration(),
                })
            }
        };
        self.forget_ticket(pool);
        self.sleep = None;
        Poll::Ready(Held::from_answer(answer, take(&mut self.trace), pool))
    }

    #[inline]
    fn arrive<K: Key>(
        &mut self,
        pool: &PoolState<K>,
        tenant: &K,
        cx: &Context<'_>,
    ) -> Poll<Answer> {
        pool.weigh(tenant, &mut self.work);
        self.trace = pool.trace(tenant, &self.work);
        let (mut since, mut expiry) = (Instant::ZERO, None);
        let answer = pool.update(|scheduler| {
            let clock = pool.clock(scheduler.policy());
            let most = scheduler.policy().max_wait;
            let limit = most.map_or(self.default_limit, Limit::new).min(self.limit);
            // Otherwise its arrival time is only for a snapshot to show.
            let is_timed = limit != Limit::NONE || self.trace.is_measured();
            if !is_timed && scheduler.only_joins_queue(&self.work) {
                clock.coarse_now();
            }
            let data = || {
                since = clock.now();
                WaiterData::new(cx.waker().clone(), since)
            };
            match scheduler.enter(tenant, &self.work, &clock, data)? {
                Arrival::Admitted(grant) => Poll::Ready(Ok(grant)),
                Arrival::Queued(ticket) => {
                    (self.ticket, self.limit) = (Some(ticket), limit);
                    expiry = scheduler.expiry(ticket);
                    Poll::Pending
                }
            }
        });
        if answer.is_pending() {
            self.trace.queued(since);
            pool.announce_queue();
            if self.limit != Limit::NONE || expiry.is_some() {
                self.ends = since + self.limit.duration();
                self.sleep_until(pool, expiry);
            }
        }
        answer
    }

    /// Call it once the scheduler has forgotten it too.
    #[inline]
    fn forget_ticket<K: Key>(&mut self, pool: &PoolState<K>) {
        if let Some(ticket) = self.ticket.take() {
            pool.notices.take(ticket);
        }
    }

    /// The scheduler either refuses it now, or gives a later time.
    #[cold]
    fn poll_after_expiry<K: Key>(
        &mut self,
        pool: &PoolState<K>,
        tenant: &K,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Held, Unnamed>> {
        self.look_again(pool, |_, _| ());
        self.poll(pool, tenant, cx)
    }

    fn look_again<K: Key>(
        &mut self,
        pool: &PoolState<K>,
        first: impl FnOnce(&mut Locked<PoolState<K>>, Ticket),
    ) {
        let Some(ticket) = self.ticket else { return };
        let expiry = pool.update(|scheduler| {
            first(scheduler, ticket);
            scheduler.expire(ticket, &pool.timer);
            scheduler.expiry(ticket)
        });
        self.sleep_until(pool, expiry);
    }

    fn sleep_until<K: Key>(&mut self, pool: &PoolState<K>, expiry: Option<Instant>) {
        let until = expiry.map_or(self.ends, |expiry| expiry.min(self.ends));
        self.sleep = (until != Instant::NEVER).then(|| pool.timer.sleep_until(until));
    }

    #[inline]
    fn give_up<K: Key>(&mut self, pool: &PoolState<K>) {
        self.trace.end();
        pool.withdraw(self.ticket);
        self.forget_ticket(pool);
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
        self.wait.limit = Limit::new(limit);
        self
    }

    /// Gives the request a cost, a priority or a deadline. Set it before the first poll.
    pub fn with(mut self, work: Work) -> Self {
        self.wait.work = work;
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
        self.wait.limit = Limit::new(limit);
        self
    }

    /// Gives the request a cost, a priority or a deadline. Set it before the first poll.
    pub fn with(mut self, work: Work) -> Self {
        self.wait.work = work;
        self
    }

    pub(crate) fn with_default_limit(mut self, limit: Duration) -> Self {
        self.wait.default_limit = Limit::new(limit);
        self
    }

    /// A shutdown will abandon it `after` now. Poll it again afterwards.
    pub(crate) fn note_shutdown(&mut self, after: Duration) {
        if let Some(pool) = &self.pool {
            let deadline = pool.timer.now() + after;
            self.wait.work = self.wait.work.shutdown(after);
            (self.wait).look_again(pool, |scheduler, ticket| {
                scheduler.set_shutdown(ticket, deadline);
            });
        }
    }
}

impl<'a, K: Key> Future for Acquire<'a, '_, K> {
    type Output = Result<Permit<'a, K>, Refusal<K>>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(pool) = this.pool else {
            return Poll::Pending;
        };
        if let Some(held) = this.wait.take_notice(pool) {
            this.pool = None;
            return Poll::Ready(Ok(Permit::new(pool, held)));
        }
        let held = ready!(this.wait.poll(pool, this.tenant, cx));
        this.pool = None;
        Poll::Ready(Ok(Permit::new(
            pool,
            held.map_err(|refusal| pool.refuse(refusal, this.tenant))?,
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
        let held = match this.wait.take_notice(pool) {
            Some(held) => Ok(held),
            None => ready!(this.wait.poll(pool, &this.tenant, cx))
                .map_err(|refusal| pool.refuse(refusal, &this.tenant)),
        };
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
