//! A channel for one value, from whoever commits to the caller that waits.

use alloc::sync::Arc;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use crate::sync::{Lock, Mutex, keep_waker};

struct Letter<T> {
    value: Option<T>,
    waker: Option<Waker>,
}

/// Must be used: nothing else ends the receiver's wait.
pub(super) struct Sender<T>(Arc<Mutex<Letter<T>>>);

/// If it is dropped, so is the value, once it has been sent.
pub(super) struct Receiver<T>(Arc<Mutex<Letter<T>>>);

pub(super) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let letter = Arc::new(Mutex::new(Letter {
        value: None,
        waker: None,
    }));
    (Sender(letter.clone()), Receiver(letter))
}

impl<T> Sender<T> {
    pub(super) fn send(self, value: T) {
        let waker = self.0.with(|letter| {
            letter.value = Some(value);
            letter.waker.take()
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
        let (poll, _stale_waker) = self.0.with(|letter| match letter.value.take() {
            Some(value) => (Poll::Ready(value), None),
            None => (Poll::Pending, keep_waker(&mut letter.waker, cx.waker())),
        });
        poll
    }
}
