//! A loaded value, and the stream of those that follow it.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use event_listener::EventListener;
use futures_core::{FusedStream, Stream};
use tidegate_core::Digest;
use tidegate_core::runtime::block_on_timeout;
use tidegate_core::time::Elapsed;

use super::handle::Published;

/// One loaded value, to which it dereferences. It never changes, and is cheap to clone.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("port");
/// # std::fs::write(&path, "80")?;
/// let port = tidegate_host::stable::watch_blocking(&path, str::parse::<u16>)?.current();
/// assert_eq!((*port, port.number()), (80, 1));
/// assert_eq!(port.digest(), tidegate_core::Digest::of(b"80"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Version<T>(pub(super) Arc<Loaded<T>>);

pub(super) struct Loaded<T> {
    pub(super) number: u64,
    pub(super) digest: Digest,
    pub(super) value: T,
}

impl<T> Version<T> {
    /// How many values the watcher had loaded with this one. The first is 1.
    pub fn number(&self) -> u64 {
        self.0.number
    }

    /// The digest of the file's bytes. For several files, the digest of their digests in order.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }
}

impl<T> Deref for Version<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Clone for Version<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: fmt::Debug> fmt::Debug for Version<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Version")
            .field("number", &self.0.number)
            .field("value", &self.0.value)
            .finish_non_exhaustive()
    }
}

impl<T: fmt::Display> fmt::Display for Version<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.value.fmt(f)
    }
}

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
