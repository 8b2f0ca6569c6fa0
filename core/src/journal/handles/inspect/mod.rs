//! Reading a journal without writing to it.

mod log;
mod reports;
mod rows;

use core::ops::ControlFlow;

pub use self::reports::{Excerpt, Summary, Verified};
use crate::fencing::ActionKey;
use crate::journal::model::Record;
use crate::journal::rows::{Location, Readable};
use crate::journal::values::{EnvironmentStatus, JournalError};
use crate::runtime::block_on;

/// Reads a journal, beside its running owner if it has one, and never writes. Its calls block.
///
/// ```
/// use tidegate_core::journal::{Inspector, Journal, MemoryStore};
///
/// let store = MemoryStore::new();
/// let owner = Journal::open_blocking(store.clone())?.claim_blocking("payments")?;
///
/// let summary = Inspector::new(store).summarize()?;
/// assert_eq!(summary.status().environments()[0].epoch(), owner.epoch());
/// # Ok::<(), tidegate_core::journal::JournalError>(())
/// ```
#[derive(Debug)]
pub struct Inspector(Location);

impl Inspector {
    /// A reader of `store`.
    pub fn new(store: impl Into<Location>) -> Self {
        Self(store.into())
    }

    /// Checks every hash, every link of the chain, the form of every record and the index, in
    /// constant memory. On PostgreSQL it checks each row's hash, and that the rows agree.
    pub fn verify(self) -> Result<Verified, JournalError> {
        match self.0.readable()? {
            Readable::Log(mut store) => log::verify(&mut *store),
            Readable::Table(table) => rows::for_each(&*table, |_| ControlFlow::Continue(())),
        }
    }

    /// Verifies the batches, and shows `visit` every record until it breaks: those in the index,
    /// and then the others. On PostgreSQL they are each environment's last claim, and then each
    /// action's latest attempt.
    pub fn for_each(
        self,
        visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
    ) -> Result<Verified, JournalError> {
        match self.0.readable()? {
            Readable::Log(mut store) => log::for_each(&mut *store, visit),
            Readable::Table(table) => rows::for_each(&*table, visit),
        }
    }

    /// Verifies the batches, and replays them as opening would, which also finds events that could
    /// not have happened. On PostgreSQL it counts the rows.
    pub fn summarize(self) -> Result<Summary, JournalError> {
        match self.0.readable()? {
            Readable::Log(mut store) => Ok(log::read(&mut *store, |_| [])?.0),
            Readable::Table(table) => block_on(rows::summarize(&*table)),
        }
    }

    /// Finds those of some actions that the journal has, at a cost that does not grow with its
    /// history. `actions` chooses them, given the environments.
    pub fn look_up<A: IntoIterator<Item = ActionKey>>(
        self,
        actions: impl FnOnce(&[EnvironmentStatus]) -> A,
    ) -> Result<Excerpt, JournalError> {
        match self.0.readable()? {
            Readable::Log(mut store) => Ok(log::read(&mut *store, actions)?.1),
            Readable::Table(table) => block_on(rows::look_up(&*table, actions)),
        }
    }
}
