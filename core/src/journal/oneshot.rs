//! A channel for one value, from whoever commits to the caller that waits.

use alloc::sync::Arc;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use crate::sync::{Lock, Mutex, keep_waker};

struct Slot<T> {
    value: Option<T>,
    waker: Option<Waker>,
}

/// Must be used: nothing else ends the receiver's wait.
pub(super) struct Sender<T>(Arc<Mutex<Slot<T>>>);

/// If it is dropped, so is the value, once it has been sent.
pub(super) struct Receiver<T>(Arc<Mutex<Slot<T>>>);

pub(super) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let slot = Arc::new(Mutex::new(Slot {
        value: None,
        waker: None,
    }));
    (Sender(slot.clone()), Receiver(slot))
}

impl<T> Sender<T> {
    pub(super) fn send(self, value: T) {
        let waker = self.0.with(|slot| {
            slot.value = Some(value);
            slot.waker.take()
        });
        drop(self);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl<T> Future for Receiver<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let (poll, _stale_waker) = self.0.with(|slot| match slot.value.take() {
            Some(value) => (Poll::Ready(value), None),
            None => (Poll::Pending, keep_waker(&mut slot.waker, cx.waker())),
        });
        poll
    }
}
