use core::future::poll_fn;
use core::task::{Context, Poll};

use super::{HasWaiters, Lock, Mutex, Parked, Waiters, wake_all};
use crate::storage::Growable;

/// A value whose every change wakes all who wait on it. It is for state that changes rarely.
pub(crate) struct Watched<T>(Mutex<State<T>>);

struct State<T> {
    value: T,
    waiters: Waiters<Growable>,
}

const CHANGED: u8 = 0;

impl<T> Watched<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(State {
            value,
            waiters: Waiters::new(),
        }))
    }

    pub(crate) fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        self.0.with(|state| read(&state.value))
    }

    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = self.0.with(|state| change(&mut state.value));
        wake_all(&self.0, CHANGED);
        result
    }

    /// Like [`update`](Self::update), but wakes the waiters only if the new value `is_news`.
    pub(crate) fn update_if<R>(
        &self,
        is_news: impl FnOnce(&T) -> bool,
        change: impl FnOnce(&mut T) -> R,
    ) -> R {
        let (result, wakes) = self
            .0
            .with(|it| (change(&mut it.value), is_news(&it.value)));
        if wakes {
            wake_all(&self.0, CHANGED);
        }
        result
    }

    /// Waits until `check` gives a value.
    pub(crate) async fn until<R>(&self, mut check: impl FnMut(&T) -> Option<R>) -> R {
        struct Leave<'a, T>(&'a Watched<T>, Parked);

        impl<T> Drop for Leave<'_, T> {
            fn drop(&mut self) {
                self.0.leave(&mut self.1);
            }
        }

        let mut place = Leave(self, Parked::default());
        poll_fn(|cx| self.poll(&mut place.1, cx, &mut check)).await
    }

    pub(crate) fn poll<R>(
        &self,
        parked: &mut Parked,
        cx: &Context<'_>,
        check: impl FnOnce(&T) -> Option<R>,
    ) -> Poll<R> {
        parked.poll(&self.0, CHANGED, cx, |state| check(&state.value))
    }

    pub(crate) fn leave(&self, parked: &mut Parked) {
        parked.leave(&self.0);
    }
}

impl<T> HasWaiters for State<T> {
    type Storage = Growable;

    fn waiters(&mut self) -> &mut Waiters<Growable> {
        &mut self.waiters
    }
}
