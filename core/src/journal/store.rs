//! The seam between a journal and where its bytes are kept.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::error::Error;
use core::fmt;
use core::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::{Batch, Damage, Position};
use crate::error::{Class, Mark, debug_as_sentence};

/// Receives stored batches in order. It stops a read by breaking, or fails it by finding damage.
pub type Visitor<'a> = dyn FnMut(Batch<'_>) -> Result<ControlFlow<()>, Damage> + 'a;

/// Keeps a journal's batches, in order, without looking inside them.
///
/// Every rule about claims and attempts is enforced above the store, which only has to compare and append, read, and
/// swap a prefix for a snapshot. Its methods may block. They are called one at a time, on the journal's commit thread
/// or inside a caller's `*_blocking` call, and never on an executor. Each should have a time limit if it can hang.
///
/// With the `test-util` feature, `StoreSuite` checks an implementation against this contract.
pub trait Store: Send + 'static {
    /// Connects, recovers, and shows `visit` every batch. It is called once, before anything else.
    ///
    /// # Errors
    ///
    /// A store that cannot be read must fail, never appear empty. If it fails, or `visit` does, nothing may have
    /// been changed.
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError>;

    /// Shows `visit` the batches whose [`sequence`](Batch::sequence) is above `after`, in order, until it breaks.
    ///
    /// One call sees one consistent state, never half of a snapshot swap, and it includes every append that has been
    /// acknowledged to any writer (with [`Access::Read`], up to the opening). Most calls break after a batch or two,
    /// so fetch lazily.
    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError>;

    /// Appends `batch` if the tail is [`batch.parent()`](Batch::parent), making [`batch.position()`](Batch::position)
    /// the tail, and returns once that is as durable as the answer says.
    ///
    /// After [`WriteError::InDoubt`] with a transient cause, the journal offers the same batch again. If the tail
    /// has moved by then, it reads back to learn whose batch moved it.
    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError>;

    /// Adds `batch` to a snapshot that no reader can see yet. Appends and reads go on between calls.
    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError>;

    /// Replaces every batch up to and including `through` with the staged ones, as one step. The batches after it and
    /// the tail stay as they are.
    ///
    /// # Errors
    ///
    /// [`WriteError::Moved`] if no batch ends at `through` any longer, because another writer has compacted past it.
    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError>;

    /// Forgets the staged batches, if there are any.
    fn discard_snapshot(&mut self);

    /// Holds other writers off until [`unlock_tail`](Self::unlock_tail) or the end of the next append.
    ///
    /// The journal calls it after losing a race, so that a busy owner cannot starve its successor. It is a hint:
    /// the comparison in [`append`](Self::append) alone keeps the journal safe.
    fn lock_tail(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Ends [`lock_tail`](Self::lock_tail), if it has not ended already.
    fn unlock_tail(&mut self) {}

    /// Records a clean close. The store is dropped next. A store that has failed is dropped without this call.
    fn close(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Whether calls can block. A store that answers `false` gets no commit thread: its callers run it themselves.
    fn is_blocking(&self) -> bool {
        true
    }
}

impl<S: Store + ?Sized> Store for Box<S> {
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        S::open(self, access, visit)
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        S::read(self, after, visit)
    }

    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError> {
        S::append(self, batch)
    }

    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError> {
        S::stage_snapshot(self, batch)
    }

    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError> {
        S::install_snapshot(self, through)
    }

    fn discard_snapshot(&mut self) {
        S::discard_snapshot(self);
    }

    fn lock_tail(&mut self) -> Result<(), StoreError> {
        S::lock_tail(self)
    }

    fn unlock_tail(&mut self) {
        S::unlock_tail(self);
    }

    fn close(&mut self) -> Result<(), StoreError> {
        S::close(self)
    }

    fn is_blocking(&self) -> bool {
        S::is_blocking(self)
    }
}

/// What the opener of a [`Store`] means to do. The list is closed, since a store could not guess what another allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only read, beside a running owner if there is one. Nothing is locked, repaired or created.
    Read,
    /// Write to a journal that must exist.
    Write,
    /// Write, creating the journal if there is none.
    Create,
}

/// What an acknowledged append survives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// Nothing: it is gone with the process.
    // Spaced, so that a new level changes no cast.
    Memory = 10,
    /// A crash of the process, but not of the machine.
    ProcessCrash = 20,
    /// A loss of power.
    PowerLoss = 30,
}

/// Why a write was not acknowledged.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// Another writer got there first, and nothing was written.
    #[error("another writer has moved the journal")]
    Moved,
    /// Nothing was written, and nothing will be.
    #[error(transparent)]
    Refused(StoreError),
    /// It may or may not have been written.
    #[error("the write is in doubt: {0}")]
    InDoubt(StoreError),
}

/// What a store found when it was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recovery {
    format_version: u32,
    exclusive: bool,
    unclean: bool,
    torn_tail: Option<TornTail>,
}

impl Recovery {
    /// A store in this version of its format, with nothing amiss, which other writers may share.
    pub fn new(format_version: u32) -> Self {
        Self {
            format_version,
            exclusive: false,
            unclean: false,
            torn_tail: None,
        }
    }

    /// States that the store holds a lock that no earlier writer could have given up while it could still act.
    #[must_use]
    pub fn with_exclusive_lock(mut self) -> Self {
        self.exclusive = true;
        self
    }

    /// States that the last writer did not close the journal, and what it left half written.
    #[must_use]
    pub fn with_unclean_close(mut self, torn_tail: Option<TornTail>) -> Self {
        self.unclean = true;
        self.torn_tail = torn_tail;
        self
    }

    /// The version of the store's format.
    pub fn format_version(&self) -> u32 {
        self.format_version
    }

    /// Whether every earlier writer is known to be gone.
    pub fn is_exclusive(&self) -> bool {
        self.exclusive
    }

    /// Whether the last writer did not close the journal. To a reader, that writer may still be running.
    pub fn is_unclean(&self) -> bool {
        self.unclean
    }

    /// The bytes after the last whole batch, if there were any.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.torn_tail.as_ref()
    }
}

/// What a crash left of a batch that was being written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    offset: u64,
    bytes: u64,
    saved_to: Option<PathBuf>,
}

impl TornTail {
    /// So many `bytes` at `offset`, and the file that they were set aside in, if they were.
    pub fn new(offset: u64, bytes: u64, saved_to: Option<PathBuf>) -> Self {
        Self {
            offset,
            bytes,
            saved_to,
        }
    }

    /// Where the last whole batch ends.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How many bytes are torn.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The file that now holds them. A reader sets nothing aside.
    pub fn saved_to(&self) -> Option<&Path> {
        self.saved_to.as_deref()
    }
}

/// A failure of a [`Store`]: a kind to act on, and a message for people.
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

    /// Whether the store can be used again without being reopened.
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
        match self.is_transient() {
            true => Some(&*self.mark),
            false => self.mark.source(),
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
        /// Where: a byte offset in a file, or a sequence number in a store that has no bytes to count.
        offset: u64,
    },
    /// There is no room left.
    Full,
    /// Permission was denied, or the credentials were refused.
    Denied,
    /// It cannot be reached just now. This is the only kind after which the journal goes on writing.
    Unavailable,
    /// Any other failure.
    Other,
}
