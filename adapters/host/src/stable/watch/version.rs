//! One loaded value.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use tidegate_core::Digest;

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
