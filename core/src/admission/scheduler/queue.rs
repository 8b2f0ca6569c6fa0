use super::history::Request;
use super::lane::Lane;
use super::mode::{Empty, Mode};
use crate::storage::{Linked, Links, List, Slot, Storage, Table, TableFull, Tagged};
use crate::time::Instant;

/// Every waiter, from its arrival until its owner has collected the answer.
pub(super) struct Queue<M: Mode, Q: Storage, W> {
    pub(super) waiters: Table<Waiter<M, W>, Q>,
    /// Answered, and not yet told.
    answered: List,
    /// How many have no answer.
    pub(super) len: usize,
}

pub(super) struct Waiter<M: Mode, W> {
    pub(super) state: State,
    pub(super) payload: W,
    pub(super) request: M::Only<Request>,
    told: bool,
    /// In its tenant's queue, and then in `answered` until it is told.
    links: Links,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    Queued { tenant: Slot },
    Granted { tenant: Slot, since: Instant },
    Displaced { limit: u32 },
    Shed { limit: u32 },
    TooLate { limit: u64 },
    OverQuota { retry_after: u64 },
    Closed,
}

impl<M: Mode, W> Waiter<M, W> {
    #[inline]
    pub(super) fn request(&self) -> Request {
        if M::FULL {
            *self.request
        } else {
            Request::EMPTY
        }
    }
}

impl<M: Mode, W> Linked for Waiter<M, W> {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl<M: Mode, Q: Storage, W> Queue<M, Q, W> {
    pub(super) const fn new() -> Self {
        Self {
            waiters: Table::new(),
            answered: List::EMPTY,
            len: 0,
        }
    }

    #[cfg_attr(feature = "std", inline(always))]
    #[cfg_attr(not(feature = "std"), inline)]
    pub(super) fn push<K, S: Storage>(
        &mut self,
        lane: &mut Lane<K, M, S, Q>,
        tenant: Slot,
        payload: W,
    ) -> Result<Tagged, TableFull> {
        let (state, accounts) = (State::Queued { tenant }, &mut lane.accounts.table);
        let waiter = self.waiters.insert_with(|| Waiter {
            state,
            payload,
            request: Empty::EMPTY,
            told: false,
            links: Links::default(),
        })?;
        accounts[tenant]
            .queue
            .push_back(&mut self.waiters, waiter.slot());
        lane.longest
            .set(accounts, tenant, accounts[tenant].queued + 1);
        self.len += 1;
        Ok(waiter)
    }

    /// Takes a waiter out of its tenant's queue. It stays in the table, to be answered.
    #[cfg_attr(feature = "std", inline(always))]
    #[cfg_attr(not(feature = "std"), inline)]
    pub(super) fn unqueue<K, S: Storage>(
        &mut self,
        lane: &mut Lane<K, M, S, Q>,
        tenant: Slot,
        waiter: Slot,
    ) {
        let accounts = &mut lane.accounts.table;
        accounts[tenant].queue.unlink(&mut self.waiters, waiter);
        lane.longest
            .set(accounts, tenant, accounts[tenant].queued - 1);
        self.len -= 1;
    }

    #[inline]
    pub(super) fn answer(&mut self, waiter: Slot, state: State) {
        self.waiters[waiter].state = state;
        self.answered.push_back(&mut self.waiters, waiter);
    }

    #[cfg(any(feature = "std", feature = "critical-section"))]
    #[inline]
    pub(super) fn has_answers(&self) -> bool {
        self.answered.front().is_some()
    }

    #[inline]
    pub(super) fn next_answered(&mut self) -> Option<Slot> {
        let waiter = self.answered.pop_front(&mut self.waiters)?;
        self.waiters[waiter].told = true;
        Some(waiter)
    }

    /// [`Queue::collect`] for one that is known to have been told, dropping its payload.
    #[cfg(feature = "std")]
    #[inline]
    pub(super) fn discard_told(&mut self, waiter: Slot) {
        self.waiters.discard(waiter);
    }

    /// Forgets a waiter that has been answered.
    #[inline]
    pub(super) fn collect(&mut self, waiter: Slot) -> W {
        if !self.waiters[waiter].told {
            self.answered.unlink(&mut self.waiters, waiter);
        }
        self.waiters.remove(waiter).payload
    }
}
