//! The stream of a watcher's new versions.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use event_listener::EventListener;
use futures_core::{FusedStream, Stream};
use tidegate_core::__private::block_on_timeout;
use tidegate_core::time::Elapsed;

use super::Version;
use super::published::Published;

/// The stream of new versions from [`Watcher::versions`](super::Watcher::versions).
///
/// Nothing queues: a consumer that falls behind gets the newest version and skips those between.
/// The stream does not keep the watcher running, and ends once the watcher has stopped.
///
/// ```
/// use std::time::Duration;
/// use tidegate_host::stable::{watch_blocking, write_atomic_blocking};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("port");
/// # std::fs::write(&path, "80")?;
/// let port = watch_blocking(&path, str::parse::<u16>)?;
/// let mut versions = port.versions();
/// write_atomic_blocking(&path, "443")?;
/// assert_eq!(*versions.next_blocking(Duration::from_secs(60))?.unwrap(), 443);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "streams do nothing unless polled"]
pub struct Versions<T> {
    published: Arc<Published<T>>,
    seen: u64,
    listener: Option<EventListener>,
}

impl<T> Versions<T> {
    pub(super) fn after(seen: u64, published: Arc<Published<T>>) -> Self {
        Self {
            published,
            seen,
            listener: None,
        }
    }

    /// Waits for a newer version, or returns `None` once the watcher has stopped.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Version<T>> {
        std::future::poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// [`next`](Self::next) for a plain thread, for at most `limit`.
    pub fn next_blocking(&mut self, limit: Duration) -> Result<Option<Version<T>>, Elapsed> {
        block_on_timeout(limit, self.next())
    }

    fn check(&mut self) -> Poll<Option<Version<T>>> {
        // In this order, so that a version published just before the stop is still delivered.
        let stopped = self.published.is_stopped();
        let current = self.published.current();
        if current.number() > self.seen {
            self.seen = current.number();
            Poll::Ready(Some(current))
        } else if stopped {
            Poll::Ready(None)
        } else {
            Poll::Pending
        }
    }
}

impl<T> Stream for Versions<T> {
    type Item = Version<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Version<T>>> {
        loop {
            if let Poll::Ready(next) = self.check() {
                self.listener = None;
                return Poll::Ready(next);
            }
            match &mut self.listener {
                // A new listener is followed by another check, so no version slips between them.
                None => self.listener = Some(self.published.changed.listen()),
                Some(listener) => {
                    ready!(Pin::new(listener).poll(cx));
                    self.listener = None;
                }
            }
        }
    }
}

impl<T> FusedStream for Versions<T> {
    fn is_terminated(&self) -> bool {
        self.published.is_stopped() && self.published.current().number() == self.seen
    }
}

impl<T> fmt::Debug for Versions<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Versions")
            .field("seen", &self.seen)
            .finish_non_exhaustive()
    }
}
