//! Waiting for a condition behind a lock, written once for both storages.
//!
//! The state that a future waits on holds a [`Waiters`] table, under the same lock. A waiter is one
//! entry, linked by index into the list of its condition, oldest first. Its future keeps only a
//! [`Parked`]: the entry's slot, with a tag that tells a later occupant apart. So parking, leaving
//! and waking one waiter are O(1), a warm table allocates nothing, and a future whose entry has
//! gone finds nothing to remove and parks afresh.
//!
//! There are no atomics here: the lock gives all the ordering. A future checks its condition and
//! parks under one hold of the lock. Whoever makes the condition true does so under that lock, and
//! calls [`wake_all`] afterwards. So the check sees the change, or the wake finds the waiter. A
//! wake is only a hint, and the future checks again.
//!
//! Wakers are woken and dropped only after the lock is released, because either may run any code.
//! With `n` waiters in the table, [`wake_all`] wakes at most `n`, and takes the lock at most
//! `n / batch + 1` times. A batch is 32 with `std`, and 1 without, where the lock masks interrupts.

use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::Lock;
use crate::storage::{Linked, Links, List, Storage, Table, TableFull, Tagged};

/// The most conditions that one table can keep apart.
const LISTS: usize = 4;

/// Parked wakers in one table, with a list for each condition.
pub(crate) struct Waiters<S: Storage> {
    table: Table<Waiter, S>,
    lists: [List; LISTS],
}

struct Waiter {
    waker: Waker,
    list: u8,
    links: Links,
}

impl Linked for Waiter {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

/// Locked state that includes a waiter table.
pub(crate) trait HasWaiters {
    type Storage: Storage;

    fn waiters(&mut self) -> &mut Waiters<Self::Storage>;
}

impl<S: Storage> Waiters<S> {
    pub(crate) const fn new() -> Self {
        Self {
            table: Table::new(),
            lists: [List::EMPTY; LISTS],
        }
    }

    pub(crate) fn is_empty(&self, list: u8) -> bool {
        self.lists[usize::from(list)].front().is_none()
    }

    /// Parks `waker`, and returns the one it replaced.
    #[inline]
    fn park(
        &mut self,
        place: &mut Option<Tagged>,
        list: u8,
        waker: &Waker,
    ) -> Result<Option<Waker>, TableFull> {
        if let Some(waiter) = place.and_then(|place| self.table.get_mut(place)) {
            let changed = !waiter.waker.will_wake(waker);
            return Ok(changed.then(|| core::mem::replace(&mut waiter.waker, waker.clone())));
        }
        let waiter = || Waiter {
            waker: waker.clone(),
            list,
            links: Links::default(),
        };
        let new = self.table.insert_with(waiter)?;
        self.lists[usize::from(list)].push_back(&mut self.table, new.slot());
        *place = Some(new);
        Ok(None)
    }

    fn remove(&mut self, place: Tagged) -> Option<Waker> {
        let list = self.table.get_mut(place)?.list;
        self.lists[usize::from(list)].unlink(&mut self.table, place.slot());
        Some(self.table.remove(place.slot()).waker)
    }

    #[inline]
    fn pop(&mut self, list: u8) -> Option<Waker> {
        let slot = self.lists[usize::from(list)].pop_front(&mut self.table)?;
        Some(self.table.remove(slot).waker)
    }
}

impl<S: Storage> Default for Waiters<S> {
    fn default() -> Self {
        Self::new()
    }
}

/// One future's place in a waiter table. Its owner calls [`Parked::leave`] when dropped.
#[derive(Debug, Default)]
pub(crate) struct Parked(Option<Tagged>);

impl Parked {
    /// Runs `check` and, if it gives nothing, parks on `list` under the same lock.
    #[inline]
    pub(crate) fn try_poll<L: Lock<Data: HasWaiters>, T>(
        &mut self,
        lock: &L,
        list: u8,
        cx: &Context<'_>,
        check: impl FnOnce(&mut L::Data) -> Option<T>,
    ) -> Poll<Result<T, TableFull>> {
        let (poll, _stale_waker) = lock.with(|data| match check(data) {
            Some(value) => (
                Poll::Ready(Ok(value)),
                self.0.take().and_then(|place| data.waiters().remove(place)),
            ),
            None => match data.waiters().park(&mut self.0, list, cx.waker()) {
                Ok(replaced) => (Poll::Pending, replaced),
                Err(full) => (Poll::Ready(Err(full)), None),
            },
        });
        poll
    }

    /// [`Parked::try_poll`] on a growable table.
    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn poll<L: Lock<Data: HasWaiters<Storage = crate::storage::Growable>>, T>(
        &mut self,
        lock: &L,
        list: u8,
        cx: &Context<'_>,
        check: impl FnOnce(&mut L::Data) -> Option<T>,
    ) -> Poll<T> {
        match self.try_poll(lock, list, cx, check) {
            Poll::Ready(Ok(value)) => Poll::Ready(value),
            // Two billion waiters at once: trying again later is all that is left.
            Poll::Ready(Err(_)) => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            Poll::Pending => Poll::Pending,
        }
    }

    #[inline]
    pub(crate) fn leave<L: Lock<Data: HasWaiters>>(&mut self, lock: &L) {
        if let Some(place) = self.0.take() {
            drop(lock.with(|data| data.waiters().remove(place)));
        }
    }
}

/// Waits on `list` until `check` gives a value.
pub(crate) fn until<L: Lock<Data: HasWaiters>, T, F: FnMut(&mut L::Data) -> Option<T>>(
    lock: &L,
    list: u8,
    check: F,
) -> Until<'_, L, F> {
    Until {
        lock,
        list,
        check,
        place: Parked::default(),
    }
}

/// The future of [`until`], written out because an `async fn` costs firmware more flash and RAM.
pub(crate) struct Until<'a, L: Lock<Data: HasWaiters>, F> {
    lock: &'a L,
    list: u8,
    check: F,
    place: Parked,
}

impl<L: Lock<Data: HasWaiters>, F> Unpin for Until<'_, L, F> {}

impl<L: Lock<Data: HasWaiters>, T, F: FnMut(&mut L::Data) -> Option<T>> Future for Until<'_, L, F> {
    type Output = Result<T, TableFull>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        this.place
            .try_poll(this.lock, this.list, cx, &mut this.check)
    }
}

impl<L: Lock<Data: HasWaiters>, F> Drop for Until<'_, L, F> {
    fn drop(&mut self) {
        self.place.leave(self.lock);
    }
}

/// Wakes and removes every waiter on `list`, holding the lock for one batch at a time.
///
/// A task that preempts this one can park again as soon as it is woken. So this stops after as many
/// as the table held at first, which are at the front.
pub(crate) fn wake_all<L: Lock<Data: HasWaiters>>(lock: &L, list: u8) {
    let (mut batch, mut left) = (WakeBatch::new(), None);
    loop {
        lock.with(|data| {
            let waiters = data.waiters();
            let left = left.get_or_insert(waiters.table.len());
            batch.fill(|| {
                *left = left.checked_sub(1)?;
                waiters.pop(list)
            });
        });
        if !batch.wake() {
            return;
        }
    }
}

/// Stores `waker` in `slot`, and returns the one it replaced for the caller to drop unlocked.
#[inline]
pub(crate) fn keep_waker(slot: &mut Option<Waker>, waker: &Waker) -> Option<Waker> {
    match slot {
        Some(kept) if kept.will_wake(waker) => None,
        _ => slot.replace(waker.clone()),
    }
}

/// Wakers collected under a lock, to be woken after it.
#[cfg(feature = "std")]
pub(crate) struct WakeBatch(heapless::Deque<Waker, 32>);

#[cfg(feature = "std")]
impl WakeBatch {
    #[inline]
    pub(crate) fn new() -> Self {
        Self(heapless::Deque::new())
    }

    #[inline]
    pub(crate) fn fill(&mut self, mut next: impl FnMut() -> Option<Waker>) {
        while !self.0.is_full() {
            let Some(waker) = next() else { return };
            let _has_room = self.0.push_back(waker);
        }
    }

    /// Returns whether the batch was full, so that there may be more.
    #[inline]
    pub(crate) fn wake(&mut self) -> bool {
        let full = self.0.is_full();
        while let Some(waker) = self.0.pop_front() {
            waker.wake();
        }
        full
    }
}

/// Without `std` the lock masks interrupts, so it is held for one waker at a time.
#[cfg(not(feature = "std"))]
pub(crate) struct WakeBatch(Option<Waker>);

#[cfg(not(feature = "std"))]
impl WakeBatch {
    #[inline]
    pub(crate) fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub(crate) fn fill(&mut self, next: impl FnOnce() -> Option<Waker>) {
        self.0 = next();
    }

    /// Returns whether there was one, so that there may be more.
    #[inline]
    pub(crate) fn wake(&mut self) -> bool {
        self.0.take().map(Waker::wake).is_some()
    }
}

#[cfg(all(test, feature = "std", not(loom)))]
mod tests {
    use std::sync::Arc;
    use std::task::Wake;

    use super::*;
    use crate::storage::Fixed;
    use crate::sync::Mutex;

    const WAITERS: usize = 64;

    #[derive(Default)]
    struct State {
        waiters: Waiters<Fixed<WAITERS>>,
        wakes: usize,
    }

    impl HasWaiters for State {
        type Storage = Fixed<WAITERS>;

        fn waiters(&mut self) -> &mut Waiters<Self::Storage> {
            &mut self.waiters
        }
    }

    /// A task of higher priority: it runs inside the wake, and parks again.
    struct Preempting(Mutex<State>);

    impl Preempting {
        fn park(self: &Arc<Self>) {
            let waker = Waker::from(self.clone());
            let parked = self
                .0
                .with(|state| state.waiters.park(&mut None, 0, &waker));
            assert!(parked.is_ok());
        }
    }

    impl Wake for Preempting {
        fn wake(self: Arc<Self>) {
            self.0.with(|state| state.wakes += 1);
            assert!(self.0.with(|state| state.wakes) <= WAITERS, "it spins");
            self.park();
        }
    }

    #[test]
    fn waiters_that_park_again_at_once_are_woken_once() {
        let tasks = Arc::new(Preempting(Mutex::default()));
        (0..WAITERS).for_each(|_| tasks.park());
        wake_all(&tasks.0, 0);
        assert_eq!(tasks.0.with(|state| state.wakes), WAITERS);
    }
}
