//! The permits of [`Admission`](super::Admission), borrowed and owned.

use alloc::sync::Arc;
use core::fmt;

use super::observe::Trace;
use super::state::PoolState;
use crate::admission::refusal::Unnamed;
use crate::admission::waiting::{Answer, Pool};
use crate::admission::{Ending, Grant, Key, Refusal, Tenant, Ticket, Work};
use crate::sync::Lock;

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

pub(super) struct Held {
    /// `None` once it is released, and while the scheduler still keeps it under `ticket`.
    grant: Option<Grant>,
    ticket: Option<Ticket>,
    trace: Trace,
}

impl Held {
    #[inline]
    pub(super) fn try_new<K: Key>(
        pool: &PoolState<K>,
        tenant: &K,
        mut work: Work,
    ) -> Result<Self, Refusal<K>> {
        pool.weigh(tenant, &mut work);
        Self::from_answer(
            pool.try_arrive(tenant, &work),
            pool.trace(tenant, &work),
            pool,
        )
        .map_err(|refusal| pool.refuse(refusal, tenant))
    }

    #[inline]
    pub(super) fn from_answer<K: Key>(
        answer: Answer,
        mut trace: Trace,
        pool: &PoolState<K>,
    ) -> Result<Self, Unnamed> {
        match answer {
            Ok(grant) => {
                trace.granted(&pool.timer);
                Ok(Self {
                    grant: Some(grant),
                    ticket: None,
                    trace,
                })
            }
            Err(refusal) => {
                trace.refused(refusal.label());
                Err(refusal)
            }
        }
    }

    /// For a waiter that knows of its grant, and has not collected it. Its waker is gone, so
    /// collecting it drops nothing under the lock.
    #[inline]
    pub(super) fn assigned<K: Key>(ticket: Ticket, mut trace: Trace, pool: &PoolState<K>) -> Self {
        trace.granted(&pool.timer);
        Self {
            grant: None,
            ticket: Some(ticket),
            trace,
        }
    }

    fn set_cost<K: Key>(&mut self, pool: &PoolState<K>, cost: u32) {
        self.trace.set_cost(cost);
        pool.scheduler.with(|scheduler| {
            if let Some(ticket) = self.ticket.take() {
                self.grant = scheduler.claim_as::<()>(ticket).and_then(|it| it.0.ok());
            }
            if let Some(grant) = &mut self.grant {
                scheduler.set_cost(grant, cost, &pool.timer);
            }
        });
    }

    #[inline]
    fn release<K: Key>(&mut self, pool: &PoolState<K>, ending: Ending) {
        if self.grant.is_none() && self.ticket.is_none() {
            return;
        }
        self.trace.end();
        pool.update(|scheduler| {
            let clock = pool.clock(scheduler.policy());
            if let Some(ticket) = self.ticket.take() {
                scheduler.release_uncollected(ticket, ending, &clock);
            } else if let Some(grant) = self.grant.take() {
                scheduler.release_as(grant, ending, &clock);
            }
        });
        pool.report_size();
    }
}

impl<'a, K: Key> Permit<'a, K> {
    #[inline]
    pub(super) fn new(pool: &'a PoolState<K>, held: Held) -> Self {
        Self { pool, held }
    }

    /// Replaces the estimate of its cost, in its tenant's quota and share. It can be called as
    /// often as more becomes known.
    pub fn set_cost(&mut self, cost: u32) {
        self.held.set_cost(self.pool, cost);
    }

    /// Releases it, and says how its job ended.
    pub fn end(mut self, ending: Ending) {
        self.held.release(self.pool, ending);
    }
}

impl<K: Key> OwnedPermit<K> {
    #[inline]
    pub(super) fn new(pool: Arc<PoolState<K>>, held: Held) -> Self {
        Self { pool, held }
    }

    /// Replaces the estimate of its cost, in its tenant's quota and share. It can be called as
    /// often as more becomes known.
    pub fn set_cost(&mut self, cost: u32) {
        self.held.set_cost(&self.pool, cost);
    }

    /// Releases it, and says how its job ended.
    pub fn end(mut self, ending: Ending) {
        self.held.release(&self.pool, ending);
    }
}

impl<K: Key> Drop for Permit<'_, K> {
    #[inline]
    fn drop(&mut self) {
        self.held.release(self.pool, Ending::Completed);
    }
}

impl<K: Key> Drop for OwnedPermit<K> {
    #[inline]
    fn drop(&mut self) {
        self.held.release(&self.pool, Ending::Completed);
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
