use super::account::Account;
use super::longest::Longest;
use crate::storage::{Linked, Links, List, Slot, Storage, Table, TableFull, Tagged};
use crate::time::Instant;

/// Every waiter, from its arrival until its owner has collected the answer.
pub(super) struct Queue<Q: Storage, W> {
    pub(super) waiters: Table<Waiter<W>, Q>,
    pub(super) longest: Longest<Q>,
    /// Answered, and not yet told.
    answered: List,
    /// How many have no answer.
    pub(super) len: usize,
}

pub(super) struct Waiter<W> {
    pub(super) state: State,
    pub(super) payload: W,
    told: bool,
    /// In its tenant's queue, and then in `answered` until it is told.
    links: Links,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    Queued { tenant: Slot },
    Granted { tenant: Slot, since: Instant },
    Displaced { limit: u32 },
    Closed,
}

impl<W> Linked for Waiter<W> {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl<Q: Storage, W> Queue<Q, W> {
    pub(super) const fn new() -> Self {
        Self {
            waiters: Table::new(),
            longest: Longest::new(),
            answered: List::EMPTY,
            len: 0,
        }
    }

    #[inline]
    pub(super) fn push<K, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K>, S>,
        tenant: Slot,
        payload: W,
    ) -> Result<Tagged, TableFull> {
        let state = State::Queued { tenant };
        let waiter = self.waiters.insert_with(|| Waiter {
            state,
            payload,
            told: false,
            links: Links::default(),
        })?;
        accounts[tenant]
            .queue
            .push_back(&mut self.waiters, waiter.slot());
        self.longest
            .set(accounts, tenant, accounts[tenant].queued + 1);
        self.len += 1;
        Ok(waiter)
    }

    /// Takes a waiter out of its tenant's queue. It stays in the table, to be answered.
    #[inline]
    pub(super) fn unqueue<K, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K>, S>,
        tenant: Slot,
        waiter: Slot,
    ) {
        accounts[tenant].queue.unlink(&mut self.waiters, waiter);
        self.longest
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

    /// Forgets a waiter that has been answered.
    #[inline]
    pub(super) fn collect(&mut self, waiter: Slot) -> W {
        if !self.waiters[waiter].told {
            self.answered.unlink(&mut self.waiters, waiter);
        }
        self.waiters.remove(waiter).payload
    }
}
