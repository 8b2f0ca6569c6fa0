//! Reading a journal without writing to it.

use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::batch::Chain;
use super::fold::{Fold, damaged};
use super::{Access, Damage, JournalError, Position, Record, Recovery, Status, Store, Unknown};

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
pub struct Inspector<S>(S);

impl<S: Store> Inspector<S> {
    /// A reader of `store`.
    pub fn new(store: S) -> Self {
        Self(store)
    }

    /// Checks every hash, every link of the chain and the form of every record, in constant memory.
    pub fn verify(self) -> Result<Verified, JournalError> {
        self.for_each(|_| ControlFlow::Continue(()))
    }

    /// Verifies, and shows `visit` every record until it breaks.
    pub fn for_each(
        mut self,
        mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
    ) -> Result<Verified, JournalError> {
        let (mut chain, mut batches, mut events, mut flow) =
            (Chain::START, 0, 0, ControlFlow::Continue(()));
        let recovery = self.0.open(Access::Read, &mut |batch| {
            chain.push(&batch)?;
            batches += 1;
            batch.try_for_each(|record| {
                events += 1;
                if flow.is_continue() {
                    flow = visit(&record);
                }
                Ok::<(), Damage>(())
            })?;
            Ok(flow)
        })?;
        if flow.is_continue() {
            chain
                .finish()
                .map_err(|damage| damaged(chain.tail(), damage))?;
        }
        Ok(Verified {
            recovery,
            tail: chain.tail(),
            batches,
            events,
        })
    }

    /// Verifies, and replays the history as opening would, which also finds events that could not have happened.
    pub fn summarize(mut self) -> Result<Summary, JournalError> {
        let (fold, recovery) = Fold::load(&mut self.0, Access::Read)?;
        Ok(Summary {
            recovery,
            status: fold.status(),
            unknowns: fold.unknowns(&mut self.0, |_, _| true)?,
        })
    }
}

/// What was read and found whole.
#[derive(Clone, Debug)]
pub struct Verified {
    recovery: Recovery,
    tail: Position,
    batches: u64,
    events: u64,
}

impl Verified {
    /// The store's format and condition.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// The end of the last batch read.
    pub fn tail(&self) -> Position {
        self.tail
    }

    /// How many batches were read.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// How many events they hold.
    pub fn events(&self) -> u64 {
        self.events
    }
}

/// A journal's state, as a reader found it.
#[derive(Clone, Debug)]
pub struct Summary {
    recovery: Recovery,
    status: Status,
    unknowns: Vec<Unknown>,
}

impl Summary {
    /// The store's format and condition.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// The tail, the environments and the counts of attempts.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The attempts that are prepared and have no outcome, oldest first. A running owner may be at work on some.
    pub fn unknowns(&self) -> &[Unknown] {
        &self.unknowns
    }
}
