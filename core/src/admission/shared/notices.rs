//! Tells a woken waiter that it has a permit, so that it need not take the pool's lock to ask.
//!
//! The ticket of each waiter that is granted is posted in a cell, under the lock. A waiter that
//! finds its own there goes ahead, and its permit collects the grant when it is released, under
//! the lock that it then takes anyway. Until then it keeps its entry in the table of waiters.
//!
//! A cell is only a hint: another ticket may replace it, or
//! another waiter wipe it, and its waiter then asks the scheduler.

use crate::admission::Ticket;
use crate::sync::atomic::{AtomicU64, Ordering};

/// With one, the models see every collision.
const CELLS: usize = if cfg!(loom) { 1 } else { 64 };

/// No ticket is 0.
pub(super) struct Notices([AtomicU64; CELLS]);

impl Notices {
    pub(super) fn new() -> Self {
        Self(core::array::from_fn(|_| AtomicU64::new(0)))
    }

    /// `Release` pairs with [`Notices::take`], so that the next holder of a permit sees all that
    /// the last one did.
    #[inline]
    pub(super) fn post(&self, ticket: Ticket) {
        self.cell(ticket).store(ticket.bits(), Ordering::Release);
    }

    /// Whether the ticket was posted. Every waiter calls it as it ends, since tickets are reused
    /// after 2³² arrivals.
    #[inline]
    pub(super) fn take(&self, ticket: Ticket) -> bool {
        let cell = self.cell(ticket);
        let is_posted = cell.load(Ordering::Acquire) == ticket.bits();
        if is_posted {
            cell.store(0, Ordering::Relaxed);
        }
        is_posted
    }

    #[inline]
    fn cell(&self, ticket: Ticket) -> &AtomicU64 {
        &self.0[ticket.bits() as usize % CELLS]
    }
}
