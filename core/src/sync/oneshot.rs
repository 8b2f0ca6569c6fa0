//! A channel for one value.

use alloc::sync::Arc;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::waiters::keep_waker;
use super::{Lock, Mutex};

struct Slot<T> {
    value: Option<T>,
    waker: Option<Waker>,
    /// One end or the other is gone.
    closed: bool,
}

/// Dropping it wakes the receiver.
pub(crate) struct Sender<T>(Arc<Mutex<Slot<T>>>);

/// Gives the value, or `None` if the sender was dropped without sending one.
pub(crate) struct Receiver<T>(Arc<Mutex<Slot<T>>>);

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let slot = Arc::new(Mutex::new(Slot {
        value: None,
        waker: None,
        closed: false,
    }));
    (Sender(slot.clone()), Receiver(slot))
}

impl<T> Sender<T> {
    /// If the receiver is gone, the value is dropped.
    pub(crate) fn send(self, value: T) {
        self.0.with(|slot| slot.value = Some(value));
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.0.with(|slot| !slot.closed)
    }
}

impl<T> Slot<T> {
    fn close(&mut self) -> Option<Waker> {
        self.closed = true;
        self.waker.take()
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if let Some(waker) = self.0.with(Slot::close) {
            waker.wake();
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        drop(self.0.with(|slot| (slot.close(), slot.value.take())));
    }
}

impl<T> Future for Receiver<T> {
    type Output = Option<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let (poll, _stale_waker) = self.0.with(|slot| match slot.value.take() {
            None if !slot.closed => (Poll::Pending, keep_waker(&mut slot.waker, cx.waker())),
            value => (Poll::Ready(value), None),
        });
        poll
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use core::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    struct Flag(AtomicBool);

    impl alloc::task::Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    #[test]
    fn a_dropped_sender_wakes_its_receiver() {
        let woken = Arc::new(Flag(AtomicBool::new(false)));
        let (waker, (sender, mut receiver)) = (Waker::from(woken.clone()), channel::<()>());
        let mut poll = || Pin::new(&mut receiver).poll(&mut Context::from_waker(&waker));
        assert_eq!(poll(), Poll::Pending);
        drop(sender);
        assert!(woken.0.load(Ordering::Relaxed));
        assert_eq!(poll(), Poll::Ready(None));
    }
}
