use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use atomic_waker::AtomicWaker;
use futures_lite::future::yield_now;
use tidegate_core::BoxError;
use tidegate_core::runtime::RuntimeHandle;
use tidegate_core::time::Timer;

use crate::listener::{Accepted, Listener};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// More than any backlog holds, so that clients who keep coming cannot keep the listener open.
const LONGEST_BACKLOG: usize = 1 << 16;

/// How many connections are accepted before other tasks get a turn.
const BATCH: usize = 64;

/// Takes connections from a listener, and gives each to `start`. Dropping it closes the listener.
pub(super) struct Acceptor<'a, F> {
    listener: Listener,
    runtime: &'a RuntimeHandle,
    census: &'a Arc<Census>,
    start: F,
    pause: Duration,
}

impl<'a, F: FnMut(Accepted, Seat)> Acceptor<'a, F> {
    pub(super) fn new(
        listener: Listener,
        runtime: &'a RuntimeHandle,
        census: &'a Arc<Census>,
        start: F,
    ) -> Self {
        Self {
            listener,
            runtime,
            census,
            start,
            pause: Duration::ZERO,
        }
    }

    /// Accepts, with at most `most` connections open, until the listener ends or fails for good.
    /// Dropping it loses no connection.
    pub(super) async fn run(&mut self, most: usize) -> Result<(), BoxError> {
        loop {
            for _ in 0..BATCH {
                self.census.fewer_than(most).await;
                match poll_fn(|cx| self.listener.source.poll_accept(cx)).await {
                    Some(Ok(accepted)) => self.admit(accepted),
                    Some(Err(error)) if is_fatal(&error) => {
                        return Err(format!("cannot accept on {}: {error}", self.listener).into());
                    }
                    Some(Err(error)) => self.wait_out(&error).await,
                    None => return Ok(()),
                }
            }
            yield_now().await;
        }
    }

    /// Accepts every connection that is already waiting, past the limit if need be: closing the
    /// listener would reset them.
    pub(super) async fn empty_backlog(&mut self) {
        for _ in 0..LONGEST_BACKLOG {
            match self.listener.source.accept_now() {
                Ok(accepted) => self.admit(accepted),
                Err(error) if error.kind() == ErrorKind::WouldBlock || is_fatal(&error) => return,
                Err(error) if is_about_one_connection(&error) => {}
                // Out of descriptors, most likely. The connections that are closing will free some,
                // and once none is left there is nothing to wait for.
                Err(error) => {
                    let hopeless = self.census.open() == 0 && self.pause == LONGEST_PAUSE;
                    if hopeless {
                        return;
                    }
                    self.wait_out(&error).await;
                }
            }
        }
    }

    fn admit(&mut self, accepted: Accepted) {
        self.pause = Duration::ZERO;
        self.census.open.fetch_add(1, Ordering::Relaxed);
        (self.start)(accepted, Seat(self.census.clone()));
    }

    async fn wait_out(&mut self, error: &io::Error) {
        if is_about_one_connection(error) {
            return;
        }
        if self.pause.is_zero() {
            let (listener, error) = (&self.listener, error.to_string());
            log!(warn, "cannot accept on {listener}, backing off: {error:?}");
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.runtime.sleep(self.pause).await;
    }
}

/// The socket is not listening any more. A user's stream may use the same kind for a bad client.
fn is_fatal(error: &io::Error) -> bool {
    error.kind() == ErrorKind::InvalidInput && error.raw_os_error().is_some()
}

fn is_about_one_connection(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ConnectionAborted
            | ErrorKind::ConnectionReset
            | ErrorKind::ConnectionRefused
            | ErrorKind::Interrupted
    )
}

/// Counts a server's open connections, for the one task that accepts them.
#[derive(Default)]
pub(super) struct Census {
    open: AtomicUsize,
    acceptor: AtomicWaker,
}

impl Census {
    pub(super) async fn fewer_than(&self, limit: usize) {
        poll_fn(|cx| {
            if self.open() >= limit {
                self.acceptor.register(cx.waker());
                if self.open() >= limit {
                    return Poll::Pending;
                }
            }
            Poll::Ready(())
        })
        .await;
    }

    fn open(&self) -> usize {
        self.open.load(Ordering::Acquire)
    }
}

/// One connection's place in the [`Census`].
pub(super) struct Seat(Arc<Census>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Ordering::AcqRel);
        self.0.acceptor.wake();
    }
}
