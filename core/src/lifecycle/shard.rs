//! The count of work in flight, split so that threads do not share a cache line.
//!
//! After the close no shard goes from zero to one: admission is refused by the same word that
//! holds the count, and a follow-up joins the shard of the guard that minted it. So a scan that
//! finds each shard empty has found the gate empty for good.

use alloc::sync::{Arc, Weak};
use core::cell::Cell;
use core::fmt;

use super::Closed;
use crate::sync::atomic::{AtomicUsize, Ordering};

pub(super) const SHARDS: usize = if cfg!(loom) { 2 } else { 16 };

const CLOSED: usize = 1;
/// Someone waits for the gate to empty. Without this, the last guard out tells nobody.
const WATCHED: usize = 2;
const ONE: usize = 4;

/// The gate, as a shard knows it.
pub(super) trait OnEmpty: Send + Sync + core::panic::RefUnwindSafe {
    /// The last guard has left a shard that is being watched.
    fn shard_emptied(&self, shard: &Shard);
}

#[repr(align(128))]
pub(super) struct Shard {
    word: AtomicUsize,
    gate: Weak<dyn OnEmpty>,
}

impl Shard {
    pub(super) fn new(gate: Weak<dyn OnEmpty>) -> Self {
        Self {
            word: AtomicUsize::new(0),
            gate,
        }
    }

    #[inline]
    pub(super) fn enter(&self) -> Result<(), Closed> {
        let open = |word| (word & CLOSED == 0).then_some(word + ONE);
        self.word
            .fetch_update(Ordering::Acquire, Ordering::Acquire, open)
            .map(drop)
            .map_err(|_| Closed)
    }

    #[inline]
    fn leave(&self) {
        if self.word.fetch_sub(ONE, Ordering::Release) & !CLOSED == ONE | WATCHED {
            self.report_empty();
        }
    }

    #[cold]
    fn report_empty(&self) {
        if let Some(gate) = self.gate.upgrade() {
            gate.shard_emptied(self);
        }
    }

    fn follow_up(self: &Arc<Self>) -> OwnedGuard {
        self.word.fetch_add(ONE, Ordering::Relaxed);
        OwnedGuard(self.clone())
    }

    pub(super) fn close(&self) {
        self.word.fetch_or(CLOSED, Ordering::AcqRel);
    }

    pub(super) fn count(&self) -> usize {
        self.word.load(Ordering::Acquire) / ONE
    }

    /// Asks to be told when the shard empties, and gives its count.
    pub(super) fn watch(&self) -> usize {
        self.word.fetch_or(WATCHED, Ordering::AcqRel) / ONE
    }

    pub(super) fn unwatch(&self) {
        self.word.fetch_and(!WATCHED, Ordering::Relaxed);
    }
}

/// The shard that this thread admits through.
#[inline]
pub(super) fn home() -> usize {
    #[cfg(not(loom))]
    std::thread_local!(static HOME: Cell<usize> = const { Cell::new(SHARDS) });
    #[cfg(loom)]
    loom::thread_local!(static HOME: Cell<usize> = Cell::new(SHARDS));

    HOME.with(|home| {
        if home.get() >= SHARDS {
            home.set(next_home() % SHARDS);
        }
        home.get()
    })
}

#[cold]
fn next_home() -> usize {
    #[cfg(not(loom))]
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    #[cfg(loom)]
    loom::lazy_static!(static ref THREADS: AtomicUsize = AtomicUsize::new(0););

    THREADS.fetch_add(1, Ordering::Relaxed)
}

/// One piece of admitted work. A shutdown waits until it is dropped.
#[must_use = "the work counts as finished when the guard is dropped"]
pub struct Guard<'a>(pub(super) &'a Arc<Shard>);

/// A [`Guard`] that borrows nothing, to move into a task.
#[must_use = "the work counts as finished when the guard is dropped"]
pub struct OwnedGuard(pub(super) Arc<Shard>);

impl Guard<'_> {
    /// Admits work that follows from this work, even after the close.
    pub fn follow_up(&self) -> OwnedGuard {
        self.0.follow_up()
    }
}

impl OwnedGuard {
    /// Admits work that follows from this work, even after the close.
    pub fn follow_up(&self) -> OwnedGuard {
        self.0.follow_up()
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.leave();
    }
}

impl Drop for OwnedGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.leave();
    }
}

impl fmt::Debug for Guard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

impl fmt::Debug for OwnedGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedGuard").finish_non_exhaustive()
    }
}
