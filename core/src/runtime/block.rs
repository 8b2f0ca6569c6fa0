use alloc::sync::Arc;
use alloc::task::Wake;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, Ordering};
use core::task::{Context, Poll, Waker};
use core::time::Duration;
use std::thread::{self, Thread};

use crate::time::{Elapsed, Instant};

/// Runs `future` on this thread, parking the thread while it waits.
///
/// Like every `*_blocking` call, it is for plain threads: on an executor's thread it stalls the
/// other tasks.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    let (signal, waker) = Signal::new();
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => signal.wait(Instant::NEVER),
        };
    }
}

/// [`block_on`], giving up and dropping the future after `limit` on the system's clock.
pub fn block_on_timeout<F: IntoFuture>(limit: Duration, future: F) -> Result<F::Output, Elapsed> {
    let mut future = pin!(future.into_future());
    let (signal, waker) = Signal::new();
    let deadline = now() + limit;
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return Ok(output),
            Poll::Pending if now() >= deadline => return Err(Elapsed { limit }),
            Poll::Pending => signal.wait(deadline),
        };
    }
}

fn now() -> Instant {
    std::time::Instant::now().into()
}

/// Wakes one thread. The flag keeps a wake-up that the future's own parking would swallow.
struct Signal {
    woken: AtomicBool,
    thread: Thread,
}

impl Signal {
    fn new() -> (Arc<Self>, Waker) {
        let signal = Arc::new(Self {
            woken: AtomicBool::new(false),
            thread: thread::current(),
        });
        (signal.clone(), signal.into())
    }

    fn wait(&self, deadline: Instant) {
        while !self.woken.swap(false, Ordering::Acquire) {
            assert!(
                !crate::ambient::is_simulated(),
                "a blocking wait cannot be simulated, since it would stop the only thread"
            );
            match deadline - now() {
                Duration::ZERO => return,
                Duration::MAX => thread::park(),
                left => thread::park_timeout(left),
            }
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.thread.unpark();
    }
}
