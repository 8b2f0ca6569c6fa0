//! Reading a journal without writing to it.

use alloc::vec::Vec;
use core::ops::ControlFlow;

use crate::fencing::ActionKey;
use crate::journal::engine::{Fold, Lookup, check_index, damaged, scan_index};
use crate::journal::format::{Chain, Damage, Kind, Position};
use crate::journal::model::Record;
use crate::journal::store::{Access, Recovery, Store};
use crate::journal::values::{ActionStatus, JournalError, Status, Unknown};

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
pub struct Inspector<S>(pub(in crate::journal) S);

impl<S: Store> Inspector<S> {
    /// A reader of `store`.
    pub fn new(store: S) -> Self {
        Self(store)
    }

    /// Checks every hash, every link of the chain, the form of every record and the index, in
    /// constant memory.
    pub fn verify(mut self) -> Result<Verified, JournalError> {
        let (mut verified, _) = self.follow_chain(&mut |_, _| ControlFlow::Continue(()))?;
        if let Some(index) = self.0.index() {
            verified.indexed = check_index(index)?;
        }
        Ok(verified)
    }

    /// Verifies the batches, and shows `visit` every record until it breaks: those in the index,
    /// and then the others.
    pub fn for_each(
        mut self,
        mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
    ) -> Result<Verified, JournalError> {
        // Only a journal that starts with a snapshot has left records to its index, and those
        // cannot be read until it is open. Any other is shown in one pass.
        let mut compacted = None;
        let (verified, mut flow) = self.follow_chain(&mut |kind, record| match *compacted
            .get_or_insert(kind != Kind::Log)
        {
            true => ControlFlow::Continue(()),
            false => visit(record),
        })?;
        if compacted != Some(true) {
            return Ok(verified);
        }
        let mut show = |record: &Record<'_>| {
            if flow.is_continue() {
                flow = visit(record);
            }
            flow
        };
        if let Some(index) = self.0.index() {
            scan_index(index, 0, &mut show)?;
        }
        self.0.read(0, &mut |batch| {
            let mut flow = ControlFlow::Continue(());
            batch.try_for_each(|record| {
                flow = show(&record);
                Ok::<(), Damage>(())
            })?;
            Ok(flow)
        })?;
        Ok(verified)
    }

    /// Verifies the batches, and replays them as opening would, which also finds events that could
    /// not have happened.
    pub fn summarize(self) -> Result<Summary, JournalError> {
        self.look_up(|_| []).map(|(summary, _)| summary)
    }

    /// Summarizes, and finds those of some actions that the journal has. `actions` chooses them,
    /// given the environments.
    pub fn look_up<A: IntoIterator<Item = ActionKey>>(
        mut self,
        actions: impl FnOnce(&Status) -> A,
    ) -> Result<(Summary, Vec<ActionStatus>), JournalError> {
        let (fold, recovery) = Fold::load(&mut self.0, Access::Read)?;
        let mut lookup = Lookup {
            fold: &fold,
            store: &mut self.0,
        };
        let status = lookup.status()?;
        let found = actions(&status)
            .into_iter()
            .filter_map(|action| lookup.action(action).transpose());
        let found = found.collect::<Result<_, _>>()?;
        let unknowns = lookup
            .unknowns(None)?
            .into_iter()
            .map(|status| Unknown(status.into()));
        Ok((
            Summary {
                recovery,
                status,
                unknowns: unknowns.collect(),
            },
            found,
        ))
    }

    #[inline]
    fn follow_chain(
        &mut self,
        visit: &mut impl FnMut(Kind, &Record<'_>) -> ControlFlow<()>,
    ) -> Result<(Verified, ControlFlow<()>), JournalError> {
        let (mut chain, mut batches, mut events, mut flow) =
            (Chain::START, 0, 0, ControlFlow::Continue(()));
        let recovery = self.0.open(Access::Read, &mut |batch| {
            chain.push(&batch)?;
            batches += 1;
            batch.try_for_each(|record| {
                events += 1;
                if flow.is_continue() {
                    flow = visit(batch.kind(), &record);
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
        Ok((
            Verified {
                recovery,
                tail: chain.tail(),
                batches,
                events,
                indexed: 0,
            },
            flow,
        ))
    }
}

/// What was read and found whole.
#[derive(Clone, Debug)]
pub struct Verified {
    recovery: Recovery,
    tail: Position,
    batches: u64,
    events: u64,
    indexed: u64,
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

    /// How many settled actions were checked in the index.
    pub fn indexed(&self) -> u64 {
        self.indexed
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

    /// The attempts that are prepared and have no outcome, oldest first. A running owner may be at
    /// work on some.
    pub fn unknowns(&self) -> &[Unknown] {
        &self.unknowns
    }
}
