//! The ways in which a stable read fails.

use super::Axis;
use crate::Digest;

/// No two readings in a row agreed.
///
/// This is neither a change nor an absence: nothing is known of the subject except that it was
/// being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error(
    "unstable after {reads} reads: the last two disagree ({axis}), with digests {earlier} and {later}"
)]
pub struct Unstable {
    pub(super) reads: u32,
    pub(super) axis: Axis,
    pub(super) earlier: Digest,
    pub(super) later: Digest,
}

impl Unstable {
    /// How many readings were taken.
    pub fn reads(&self) -> u32 {
        self.reads
    }

    /// How the last two disagreed.
    pub fn axis(&self) -> Axis {
        self.axis
    }

    /// The digest of the last reading but one.
    pub fn earlier(&self) -> Digest {
        self.earlier
    }

    /// The digest of the last reading.
    pub fn later(&self) -> Digest {
        self.later
    }
}

/// Why a stable read of a source that fails with `E` gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ReadError<E> {
    /// The subject kept changing.
    #[error(transparent)]
    Unstable(Unstable),
    /// The source failed, with this error.
    #[error("unreadable: {0}")]
    Unreadable(E),
    /// The subject does not fit the caller's buffer.
    #[error("{length} bytes do not fit the buffer (limit {capacity})")]
    BufferTooSmall {
        /// The length that the source returned.
        length: usize,
        /// The length of the buffer.
        capacity: usize,
    },
}
