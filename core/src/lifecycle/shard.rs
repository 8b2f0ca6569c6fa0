//! The count of work in flight, split so that threads do not share a cache line.
//!
//! Each thread admits through one shard, and a guard returns to the shard that it came from. A
//! shard is one atomic word, so admitting and releasing take no lock, and the order of changes to
//! that word alone decides a race with the close or with a waiter:
//!
//! ```text
//! word      = count × ONE + WATCHED + CLOSED      the flags are the two lowest bits
//! in flight = Σ word / ONE                        over the shards
//! ```
//!
//! After the close no shard goes from zero to one: admission is refused by the same word that
//! holds the count, and a follow-up joins the shard of the guard that minted it. So a scan that
//! finds each shard empty has found the gate empty for good.
//!
//! # Memory orderings
//!
//! Every write is a read-modify-write, which always sees the latest word. So no count or flag is
//! lost under any ordering, and the orderings only publish other memory:
//!
//! - `leave` releases, and `count` and `watch` acquire: whoever sees the gate empty also sees all
//!   that the finished work wrote.
//! - `close` releases and `enter` acquires: whoever is refused also sees the stage that was stored
//!   before the close.
//! - `follow_up` is relaxed, as cloning an `Arc` is: its guard already keeps the count above zero.
//! - `unwatch` is relaxed: it and `watch` run under the gate's lock, which orders them.
//!
//! No wake-up is lost. If the last `leave` comes after `watch`, it sees the flag and takes the
//! gate's lock, under which the waiter has parked. If it comes before, `watch` sees a count of
//! zero.

use alloc::sync::{Arc, Weak};
use core::cell::Cell;
use core::fmt;

use super::Closed;
use super::named::Name;
use crate::scope::{Scope, Tenant};
use crate::storage::{Growable, Slot, Table};
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{Lock, Mutex};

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

/// Aligned to two cache lines, since processors fetch them in pairs.
#[repr(align(128))]
pub(super) struct Shard {
    word: AtomicUsize,
    gate: Weak<dyn OnEmpty>,
    /// The names of the guards that have one. No other guard takes this lock.
    pub(super) names: Mutex<Table<Name, Growable>>,
}

impl Shard {
    pub(super) fn new(gate: Weak<dyn OnEmpty>) -> Self {
        Self {
            word: AtomicUsize::new(0),
            gate,
            names: Mutex::default(),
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
        // The old word had a count of one and was watched, whether or not it was closed.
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
        OwnedGuard(self.clone(), None)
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

    // Only the spread matters, so this publishes nothing.
    THREADS.fetch_add(1, Ordering::Relaxed)
}

/// One piece of admitted work. A shutdown waits until it is dropped.
#[must_use = "the work counts as finished when the guard is dropped"]
pub struct Guard<'a>(pub(super) &'a Arc<Shard>);

/// A [`Guard`] that borrows nothing, to move into a task.
#[must_use = "the work counts as finished when the guard is dropped"]
pub struct OwnedGuard(pub(super) Arc<Shard>, pub(super) Option<Slot>);

impl Guard<'_> {
    /// Admits work that follows from this work, even after the close.
    pub fn follow_up(&self) -> OwnedGuard {
        self.0.follow_up()
    }
}

impl OwnedGuard {
    /// Admits work that follows from this work, even after the close.
    pub fn follow_up(&self) -> OwnedGuard {
        let mut next = self.0.follow_up();
        if let Some(slot) = self.1 {
            next.rename(self.0.names.with(|names| names[slot].clone()));
        }
        next
    }

    /// Says what the work is, for a service's status and for the report of a shutdown that it holds
    /// up. The first 100 bytes of `label` are kept. The tenant and the clock are those of `scope`.
    /// Follow-ups get the same name.
    #[inline]
    pub fn named(mut self, scope: &Scope, label: impl fmt::Display) -> Self {
        self.rename(Name::new(scope, label));
        self
    }

    #[inline]
    pub(crate) fn set_tenant(&self, tenant: &Tenant) {
        if let Some(slot) = self.1 {
            (self.0.names).with(|names| names[slot].tenant = Some(tenant.clone()));
        }
    }

    pub(crate) fn is_named(&self) -> bool {
        self.1.is_some()
    }

    #[inline]
    fn rename(&mut self, name: Name) {
        self.0.names.with(|names| match self.1 {
            Some(slot) => names[slot] = name,
            None => self.1 = names.insert_with(|| name).ok().map(|it| it.slot()),
        });
    }

    #[inline(never)]
    fn forget_name(&self, slot: Slot) {
        self.0.names.with(|names| names.discard(slot));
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
        if let Some(slot) = self.1 {
            self.forget_name(slot);
        }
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
