//! Waiting for a condition that, once true, stays true.

use core::mem;
use core::task::Waker;

use crate::storage::{Growable, Table, Tagged};

/// Wakers parked on one permanent condition.
///
/// Whoever makes the condition true [takes](Latch::take) them all under the same lock, and wakes
/// them after it. So a waiter that has seen the condition has nothing left to remove.
#[derive(Default)]
pub(crate) struct Latch(Table<Waker, Growable>);

impl Latch {
    /// Parks `waker`, and returns the one it replaced for the caller to drop unlocked.
    #[inline]
    pub(crate) fn park(&mut self, place: &mut Option<Tagged>, waker: &Waker) -> Option<Waker> {
        if let Some(kept) = place.and_then(|place| self.0.get_mut(place)) {
            return (!kept.will_wake(waker)).then(|| mem::replace(kept, waker.clone()));
        }
        // It fills only at two billion waiters, which is 48 GiB of table.
        let parked = self.0.insert_with(|| waker.clone());
        *place = Some(parked.expect("too many waiters for one table"));
        None
    }

    /// Returns the waker at `place` for the caller to drop unlocked.
    pub(crate) fn leave(&mut self, place: Tagged) -> Option<Waker> {
        self.0.get_mut(place)?;
        Some(self.0.remove(place.slot()))
    }

    /// Empties the latch, once its condition is true.
    pub(crate) fn take(&mut self) -> Self {
        mem::take(self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    pub(crate) fn wake(self) {
        self.0.into_values().for_each(Waker::wake);
    }
}
