//! One look at a subject, and the ways in which two looks can differ.

use core::fmt;
use core::time::Duration;

use crate::Digest;

/// The bytes of a subject at one moment, with their digest and what the subject said of itself.
///
/// `B` is whatever holds the bytes: a `Vec<u8>`, a `String`, an array or a slice.
///
/// ```
/// use tidegate_core::stable::{Axis, Reading};
///
/// let whole = Reading::new("a = 1").with_length(5);
/// let cut = Reading::new("a =").with_length(5);
/// assert_eq!(whole.fingerprint().disagreement(cut.fingerprint()), Some(Axis::Truncated));
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Reading<B> {
    bytes: B,
    fingerprint: Fingerprint,
}

impl<B: AsRef<[u8]>> Reading<B> {
    /// Hashes `bytes` into a reading with no reported length or modification time.
    pub fn new(bytes: B) -> Self {
        let fingerprint = Fingerprint::of(bytes.as_ref());
        Self { bytes, fingerprint }
    }

    /// The bytes that were read.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl<B> Reading<B> {
    pub(super) fn from_parts(bytes: B, fingerprint: Fingerprint) -> Self {
        Self { bytes, fingerprint }
    }

    /// Sets the length that the subject reported, such as a `Content-Length`.
    #[must_use]
    pub fn with_length(mut self, length: u64) -> Self {
        self.fingerprint.length = Some(length);
        self
    }

    /// Sets when the subject was last modified, as the time since any fixed origin.
    #[must_use]
    pub fn with_modified(mut self, modified: Duration) -> Self {
        self.fingerprint.modified = Some(modified);
        self
    }

    /// Forgets the reported length and modification time, and keeps the digest.
    ///
    /// A source that finds the same bytes again can reuse a reading this way, and not hash twice.
    #[must_use]
    pub fn without_metadata(mut self) -> Self {
        self.fingerprint.length = None;
        self.fingerprint.modified = None;
        self
    }

    /// The BLAKE3 digest of the bytes.
    pub fn digest(&self) -> Digest {
        self.fingerprint.digest
    }

    /// The length that the subject reported, if it has one.
    pub fn length(&self) -> Option<u64> {
        self.fingerprint.length
    }

    /// When the subject was last modified, if it says. Files count from the Unix epoch.
    pub fn modified(&self) -> Option<Duration> {
        self.fingerprint.modified
    }

    /// Everything about this reading that a comparison needs.
    pub fn fingerprint(&self) -> &Fingerprint {
        &self.fingerprint
    }

    /// Gives up the bytes without copying them.
    pub fn into_bytes(self) -> B {
        self.bytes
    }
}

impl<B: AsRef<[u8]>> AsRef<[u8]> for Reading<B> {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// Leaves out the bytes, which may be large or secret.
impl<B> fmt::Debug for Reading<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reading")
            .field("fingerprint", &self.fingerprint)
            .finish_non_exhaustive()
    }
}

/// A [`Reading`] without its bytes: all that must be kept to compare it with the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    digest: Digest,
    size: u64,
    length: Option<u64>,
    modified: Option<Duration>,
}

impl Fingerprint {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self {
            digest: Digest::of(bytes),
            size: bytes.len() as u64,
            length: None,
            modified: None,
        }
    }

    /// The BLAKE3 digest of the bytes.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The first axis on which two readings disagree, or `None` if they agree.
    ///
    /// A truncated reading agrees with nothing, not even with itself.
    pub fn disagreement(&self, other: &Self) -> Option<Axis> {
        if self.is_truncated() || other.is_truncated() {
            Some(Axis::Truncated)
        } else if self.length != other.length {
            Some(Axis::Length)
        } else if self.modified != other.modified {
            Some(Axis::Modified)
        } else if self.digest != other.digest {
            Some(Axis::Contents)
        } else {
            None
        }
    }

    fn is_truncated(&self) -> bool {
        self.length.is_some_and(|length| length != self.size)
    }
}

/// How two readings disagree. The axes are checked in the order given here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "lowercase")
)]
#[non_exhaustive]
pub enum Axis {
    /// One of them has more or fewer bytes than its subject reported.
    Truncated,
    /// The reported lengths differ.
    Length,
    /// The modification times differ.
    Modified,
    /// The digests differ.
    Contents,
}

impl Axis {
    /// A lower-case name for logs and metrics. It never changes.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Truncated => "truncated",
            Self::Length => "length",
            Self::Modified => "modified",
            Self::Contents => "contents",
        }
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}
