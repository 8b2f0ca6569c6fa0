//! Keeping a future alive while an effect is running somewhere inside it.
//!
//! An effect that is dropped halfway is unknown. So a dispatch makes a [`Mark`] as its effect
//! starts, and whoever might drop the future around it polls that future through a [`Shield`].
//!
//! The two meet on the thread, during the one poll in which the mark is made: every shield that is
//! polling further up the stack takes a reference to it. That works whichever scope the dispatch
//! was given, and through any combinator in between.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::pin::Pin;
use core::task::Poll;

use super::cause::Cause;
use super::node::Scope;
use crate::time::{Clock, Instant, Timer};

#[cfg(loom)]
use loom::thread_local;
#[cfg(not(loom))]
use std::thread_local;

thread_local! {
    /// How many shields are polling on this thread, and how many marks have been made under them.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no such form")]
    static COUNTS: Cell<(usize, usize)> = Cell::new((0, 0));
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no such form")]
    static MARKS: RefCell<Vec<Weak<Instant>>> = RefCell::new(Vec::new());
}

/// Holds up the shields around it until it is dropped, or until a time.
pub(crate) struct Mark(#[expect(dead_code, reason = "it is only kept alive")] Option<Arc<Instant>>);

impl Mark {
    pub(crate) fn until(limit: Instant) -> Self {
        let (shields, marks) = COUNTS.with(Cell::get);
        Self((shields > 0).then(|| {
            let mark = Arc::new(limit);
            MARKS.with(|all| all.borrow_mut().push(Arc::downgrade(&mark)));
            COUNTS.with(|counts| counts.set((shields, marks + 1)));
            mark
        }))
    }
}

/// Knows whether an effect is running inside one future.
#[derive(Debug, Default)]
pub struct Shield(Vec<Weak<Instant>>);

impl Shield {
    /// Runs one poll of the future.
    #[inline]
    pub fn watch<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        /// Leaves even if the poll panics.
        struct Entered<'a>(&'a mut Shield, usize);

        impl Drop for Entered<'_> {
            #[inline]
            fn drop(&mut self) {
                let (shields, marks) = COUNTS.with(Cell::get);
                COUNTS.with(|counts| counts.set((shields - 1, marks)));
                if marks > self.1 {
                    self.0.collect(self.1);
                }
            }
        }

        let (shields, marks) = COUNTS.with(Cell::get);
        COUNTS.with(|counts| counts.set((shields + 1, marks)));
        let _entered = Entered(self, marks);
        poll()
    }

    /// Whether an effect is running in the future.
    #[inline]
    pub fn is_up(&self) -> bool {
        self.0.iter().any(|mark| mark.strong_count() > 0)
    }

    /// Polls `future` for as long as an effect is running in it, within that effect's limit, unless
    /// `scope` is abandoned.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops protecting the effect.
    pub async fn outlast<F: Future + ?Sized>(
        &mut self,
        scope: &Scope,
        mut future: Pin<&mut F>,
    ) -> Option<F::Output> {
        let (timer, mut cancelled, mut alarm) = (scope.timer(), scope.cancelled(), None);
        poll_fn(|cx| {
            if let Poll::Ready(output) = self.watch(|| future.as_mut().poll(cx)) {
                return Poll::Ready(Some(output));
            }
            let limit = self
                .0
                .iter()
                .filter_map(Weak::upgrade)
                .map(|limit| *limit)
                .max();
            let Some(limit) = limit.filter(|limit| timer.now() < *limit) else {
                return Poll::Ready(None);
            };
            alarm.take_if(|(set_for, _)| *set_for != limit);
            let (_, sleep) = alarm.get_or_insert_with(|| (limit, timer.sleep_until(limit)));
            let is_abandoned = Pin::new(&mut cancelled).poll(cx) == Poll::Ready(Cause::Abandoned);
            match is_abandoned || Pin::new(sleep).poll(cx).is_ready() {
                true => Poll::Ready(None),
                false => Poll::Pending,
            }
        })
        .await
    }

    /// Takes a reference to the marks from number `first` on that are still alive.
    #[cold]
    fn collect(&mut self, first: usize) {
        let is_alive = |mark: &Weak<Instant>| mark.strong_count() > 0;
        let (shields, _) = COUNTS.with(Cell::get);
        MARKS.with(|all| {
            let mut all = all.borrow_mut();
            let new: Vec<_> = all.drain(first..).filter(is_alive).collect();
            if shields > 0 {
                all.extend_from_slice(&new);
            }
            COUNTS.with(|counts| counts.set((shields, all.len())));
            self.0.retain(is_alive);
            self.0.extend(new);
        });
    }
}
