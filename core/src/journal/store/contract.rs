//! The seam between a journal and where its bytes are kept.

use alloc::boxed::Box;
use core::ops::ControlFlow;

use super::error::{StoreError, StoreErrorKind};
use super::index::Index;
use super::recovery::Recovery;
use crate::journal::format::{Batch, Damage, Position};

/// Receives stored batches in order. It stops a read by breaking, or fails it by finding damage.
pub type Visitor<'a> = dyn FnMut(Batch<'_>) -> Result<ControlFlow<()>, Damage> + 'a;

/// Keeps a journal's batches, in order, without looking inside them.
///
/// Every rule about claims and attempts is enforced above the store, which only has to compare and
/// append, read, and swap a prefix for a snapshot. Its methods may block. They are called one at a
/// time, on the journal's commit thread or inside a caller's `*_blocking` call, and never on an
/// executor. Each should have a time limit if it can hang.
///
/// With the `test-util` feature, `StoreSuite` checks an implementation against this contract.
pub trait Store: Send + 'static {
    /// Connects, recovers, and shows `visit` every batch. It is called once, before anything else.
    ///
    /// # Errors
    ///
    /// A store that cannot be read must fail, never appear empty. If it fails, or `visit` does,
    /// nothing may have been changed.
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError>;

    /// Makes the store this process's to write to, after an opening that found a
    /// [predecessor](Recovery::with_predecessor). The journal calls it once that one has left,
    /// until it succeeds, and then reads on from the last tail that it knew.
    fn take_over(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Shows `visit` the batches whose [`sequence`](Batch::sequence) is above `after`, in order,
    /// until it breaks.
    ///
    /// One call sees one consistent state, never half of a snapshot swap, and it includes every
    /// append that has been acknowledged to any writer (with [`Access::Read`], up to the opening).
    /// Most calls break after a batch or two, so fetch lazily.
    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError>;

    /// Appends `batch` if the tail is [`batch.parent()`](Batch::parent), making
    /// [`batch.position()`](Batch::position) the tail, and returns once that is as durable as the
    /// answer says.
    ///
    /// After [`WriteError::InDoubt`] with a transient cause, the journal offers the same batch
    /// again. If the tail has moved by then, it reads back to learn whose batch moved it.
    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError>;

    /// Adds `batch` to a snapshot that no reader can see yet. Appends and reads go on between
    /// calls.
    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError>;

    /// Replaces every batch up to and including `through` with the staged ones, as one step. The
    /// batches after it and the tail stay as they are.
    ///
    /// # Errors
    ///
    /// [`WriteError::Moved`] if no batch ends at `through` any longer, because another writer has
    /// compacted past it.
    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError>;

    /// Forgets the staged batches, if there are any.
    fn discard_snapshot(&mut self);

    /// Holds other writers off until [`unlock_tail`](Self::unlock_tail) or the end of the next
    /// append.
    ///
    /// The journal calls it after losing a race, so that a busy owner cannot starve its successor.
    /// It is a hint: the comparison in [`append`](Self::append) alone keeps the journal safe.
    fn lock_tail(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Ends [`lock_tail`](Self::lock_tail), if it has not ended already.
    fn unlock_tail(&mut self) {}

    /// Makes the store fit to be written to again, after a failure that was not transient. The
    /// journal keeps calling it until it succeeds, and then reads on from the last tail that it
    /// knew.
    ///
    /// # Errors
    ///
    /// Unless the store still holds everything that it acknowledged, and what it holds beyond that
    /// is durable. By default it always fails, and the journal stays stopped until it is reopened.
    fn recover(&mut self) -> Result<(), StoreError> {
        Err(StoreError::new(
            StoreErrorKind::Other,
            "the store must be reopened",
        ))
    }

    /// Where compaction moves settled actions, so that they cost no memory and no time at opening.
    /// Without one they stay in the snapshot. Only a store that has one writer at a time may have
    /// one.
    fn index(&mut self) -> Option<&mut dyn Index> {
        None
    }

    /// Records a clean close. The store is dropped next. A store that has failed is dropped without
    /// this call.
    fn close(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Whether calls can block. A store that answers `false` gets no commit thread: its callers run
    /// it themselves.
    fn is_blocking(&self) -> bool {
        true
    }
}

impl<S: Store + ?Sized> Store for Box<S> {
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        S::open(self, access, visit)
    }

    fn take_over(&mut self) -> Result<(), StoreError> {
        S::take_over(self)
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

    fn recover(&mut self) -> Result<(), StoreError> {
        S::recover(self)
    }

    fn index(&mut self) -> Option<&mut dyn Index> {
        S::index(self)
    }

    fn close(&mut self) -> Result<(), StoreError> {
        S::close(self)
    }

    fn is_blocking(&self) -> bool {
        S::is_blocking(self)
    }
}

/// What the opener of a [`Store`] means to do. The list is closed, since a store could not guess
/// what another allows.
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
