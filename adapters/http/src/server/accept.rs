use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::yield_now;
use tidegate_core::__private::log::Throttle;
use tidegate_core::__private::{Chain, log};
use tidegate_core::BoxError;
use tidegate_core::runtime::RuntimeHandle;
use tidegate_core::time::{Clock, Instant, Timer};

use super::link::Link;
use super::open::{OpenConnections, Registration};
use crate::listener::{Accepted, Listener};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How long handshakes that are under way get to finish, once new ones are held off.
const HANDSHAKES: Duration = Duration::from_millis(10);
/// A listener that has been quiet for this long is taken to have none under way.
const QUIET: Duration = Duration::from_secs(1);

/// More than any backlog holds, so that clients who keep coming cannot keep the listener open.
const LONGEST_BACKLOG: usize = 1 << 16;

/// How many connections are accepted before other tasks get a turn.
const BATCH: usize = 64;

/// Takes connections from a listener, and gives each to `start`. Dropping it closes the listener.
pub(super) struct Acceptor<'a, F> {
    listener: Listener,
    runtime: &'a RuntimeHandle,
    open: &'a Arc<OpenConnections>,
    start: F,
    /// A connection that has been accepted, and waits for room.
    next: Option<Accepted>,
    /// What is left of the last search for connections that can give way.
    spare: Vec<Arc<Link>>,
    busy_until: Instant,
    pause: Duration,
    failures: Throttle,
    crowding: Throttle,
}

impl<'a, F: FnMut(Accepted, Registration)> Acceptor<'a, F> {
    pub(super) fn new(
        listener: Listener,
        runtime: &'a RuntimeHandle,
        open: &'a Arc<OpenConnections>,
        start: F,
    ) -> Self {
        Self {
            listener,
            runtime,
            open,
            start,
            next: None,
            spare: Vec::new(),
            busy_until: Instant::ZERO,
            pause: Duration::ZERO,
            failures: Throttle::default(),
            crowding: Throttle::default(),
        }
    }

    /// Gives how the listener ended, if it did before `stop`.
    pub(super) async fn run_until(
        &mut self,
        stop: impl Future<Output = ()>,
        most: usize,
    ) -> Option<Result<(), BoxError>> {
        let stopped = async {
            stop.await;
            None
        };
        stopped.or(async { Some(self.run(most).await) }).await
    }

    /// Accepts, with at most `most` connections open, until the listener ends or fails for good.
    /// Dropping it loses no connection.
    async fn run(&mut self, most: usize) -> Result<(), BoxError> {
        if self.next.is_some() {
            self.make_room(most).await;
            self.start_next();
        }
        loop {
            for _ in 0..BATCH {
                match poll_fn(|cx| self.listener.poll_accept(cx)).await {
                    Some(Ok(accepted)) => {
                        self.next = Some(accepted);
                        self.make_room(most).await;
                        self.start_next();
                    }
                    Some(Err(error)) if is_fatal(&error) => {
                        let listener = self.listener.to_string();
                        return Err(AcceptError { listener, error }.into());
                    }
                    Some(Err(error)) => self.wait_out(&error).await,
                    None => return Ok(()),
                }
            }
            yield_now().await;
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.listener.is_shared()
    }

    /// Accepts every connection that is already waiting, past the limit if need be: closing the
    /// listener would reset them. Those of a shared listener are left.
    pub(super) async fn empty_backlog(&mut self) {
        self.start_next();
        if self.listener.hold_off_new_connections() && self.runtime.now() < self.busy_until {
            self.runtime.sleep(HANDSHAKES).await;
        }
        for _ in 0..LONGEST_BACKLOG {
            match self.listener.accept_now() {
                Ok(accepted) => {
                    self.next = Some(accepted);
                    self.start_next();
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock || is_fatal(&error) => return,
                // Out of descriptors, most likely. The connections that are closing will free some,
                // and once none is left there is nothing to wait for.
                Err(_) if self.open.count() == 0 && self.pause == LONGEST_PAUSE => return,
                Err(error) => self.wait_out(&error).await,
            }
        }
    }

    fn start_next(&mut self) {
        if let Some(accepted) = self.next.take() {
            (self.pause, self.busy_until) = (Duration::ZERO, self.runtime.now() + QUIET);
            (self.start)(accepted, self.open.add());
        }
    }

    async fn make_room(&mut self, most: usize) {
        while self.open.count() >= most {
            if !self.evict_one() && self.crowding.admit(self.runtime.now()).is_some() {
                let listener = &self.listener;
                log!(
                    WARN,
                    limit = most,
                    "new connections to {listener} must wait: none of those open is idle"
                );
            }
            _ = self
                .runtime
                .timeout(LONGEST_PAUSE, self.open.fewer_than(most))
                .await;
        }
    }

    /// Tells the longest idle connection to close. If there is none, busy ones close after their
    /// next response.
    fn evict_one(&mut self) -> bool {
        let now = self.runtime.now();
        let pick = |spare: &mut Vec<Arc<Link>>| {
            std::iter::from_fn(|| spare.pop()).any(|link| link.evict(now))
        };
        let evicted = pick(&mut self.spare) || {
            self.spare = self.open.spare(now);
            pick(&mut self.spare)
        };
        self.open.crowded.store(!evicted, Ordering::Relaxed);
        evicted
    }

    async fn wait_out(&mut self, error: &io::Error) {
        if is_about_one_connection(error) {
            return;
        }
        if let Some(failures) = self.failures.admit(self.runtime.now()) {
            let listener = &self.listener;
            log!(
                WARN,
                failures = failures,
                error = Chain(error),
                "cannot accept on {listener}, backing off"
            );
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let (open, pause) = (self.open.count(), self.pause);
        if is_out_of_descriptors(error) && self.evict_one() {
            _ = self
                .runtime
                .timeout(pause, self.open.fewer_than(open))
                .await;
        } else {
            self.runtime.sleep(pause).await;
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot accept on {listener}: {error}")]
struct AcceptError {
    listener: String,
    #[source]
    error: io::Error,
}

/// The socket is not listening any more. A user's stream may use the same kind for a bad client.
fn is_fatal(error: &io::Error) -> bool {
    error.kind() == ErrorKind::InvalidInput && error.raw_os_error().is_some()
}

/// `ENFILE` and `EMFILE`, which have these numbers on every Unix and no `ErrorKind`.
fn is_out_of_descriptors(error: &io::Error) -> bool {
    cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24))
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
