//! How a store fails.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::error::Error;
use core::fmt;

use crate::error::{Class, Mark, debug_as_sentence};
use crate::journal::format::Damage;

/// A failure of a [`Store`](super::Store): a kind to act on, and a message for people.
#[derive(Clone)]
pub struct StoreError {
    kind: StoreErrorKind,
    mark: Arc<Mark>,
}

impl StoreError {
    /// An error whose message is that of `cause`, which should name the store and hold no secret.
    pub fn new(kind: StoreErrorKind, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let (class, cause) = (Class::Down, Some(cause.into()));
        let mark = Arc::new(Mark { class, cause });
        Self { kind, mark }
    }

    /// Reports `damage` in the store called `name`, at an offset of the store's choosing.
    pub fn damaged(name: impl fmt::Display, offset: u64, damage: Damage) -> Self {
        Self::new(
            StoreErrorKind::Damaged { offset },
            alloc::format!("{name} is damaged at offset {offset}: {damage}"),
        )
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// Whether the store can be used again as it is, with no recovery.
    pub fn is_transient(&self) -> bool {
        self.kind == StoreErrorKind::Unavailable
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.mark
            .cause
            .iter()
            .try_for_each(|cause| write!(f, "{cause}"))
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        // A journal recovers from these by itself, once their cause is gone.
        match self.kind {
            StoreErrorKind::Unavailable | StoreErrorKind::Full | StoreErrorKind::Lost => {
                Some(&*self.mark)
            }
            _ => self.mark.source(),
        }
    }
}

debug_as_sentence!(chain: StoreError);

/// The kinds of [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// There is no journal there.
    NotFound,
    /// Something is there, but it is not a journal.
    NotAJournal,
    /// A later release wrote it.
    NewerFormat {
        /// The version found.
        found: u32,
        /// The latest that this release reads.
        supported: u32,
    },
    /// Another writer has it open.
    Locked,
    /// Its contents cannot be trusted.
    Damaged {
        /// Where: a byte offset in a file, or a sequence number in a store that has no bytes to
        /// count.
        offset: u64,
    },
    /// A journal was there, and it or one of its parts has been deleted, replaced or rolled back.
    Lost,
    /// There is no room left.
    Full,
    /// Permission was denied, or the credentials were refused.
    Denied,
    /// It cannot be reached just now. After any other kind, the journal stops writing until the
    /// store has [recovered](super::Store::recover).
    Unavailable,
    /// Any other failure.
    Other,
}
