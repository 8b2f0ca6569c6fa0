//! The store that keeps nothing past the process.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use super::contract::{Access, Durability, Store, Visitor, WriteError};
use super::error::StoreError;
use super::recovery::Recovery;
use crate::journal::format::{Batch, Position};
use crate::sync::{Lock, Mutex};

type Stored = (Position, Arc<[u8]>);

/// A [`Store`] in memory, for tests and for effects that matter only while the process lives.
///
/// Clones share their batches, so a test can reopen a journal, or run rival owners as if on a
/// shared database.
///
/// ```
/// use tidegate_core::journal::{Journal, MemoryStore};
///
/// let store = MemoryStore::new();
/// let old = Journal::open_blocking(store.clone())?.claim_blocking("payments")?;
/// let new = Journal::open_blocking(store)?.claim_blocking("payments")?;
/// assert!(new.epoch() > old.epoch());
/// # Ok::<(), tidegate_core::journal::JournalError>(())
/// ```
#[derive(Default)]
pub struct MemoryStore {
    /// A read works on its own reference to the list, so that visitors run under no lock.
    batches: Arc<Mutex<Arc<Vec<Stored>>>>,
    staged: Vec<Stored>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Store for MemoryStore {
    fn open(&mut self, _: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        self.read(0, visit).map(|()| Recovery::new(1))
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        let batches = self.batches.with(|batches| batches.clone());
        for (position, bytes) in
            &batches[batches.partition_point(|(position, _)| position.sequence() <= after)..]
        {
            let damaged =
                |damage| StoreError::damaged("the journal in memory", position.sequence(), damage);
            if Batch::parse(bytes)
                .and_then(&mut *visit)
                .map_err(damaged)?
                .is_break()
            {
                break;
            }
        }
        Ok(())
    }

    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError> {
        self.batches.with(|batches| {
            if batches.last().map_or(Position::ORIGIN, |(tail, _)| *tail) != batch.parent() {
                return Err(WriteError::Moved);
            }
            Arc::make_mut(batches).push((batch.position(), batch.as_bytes().into()));
            Ok(Durability::Memory)
        })
    }

    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError> {
        self.staged
            .push((batch.position(), batch.as_bytes().into()));
        Ok(())
    }

    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError> {
        let mut staged = core::mem::take(&mut self.staged);
        self.batches.with(|batches| {
            let cut = batches
                .iter()
                .position(|(position, _)| *position == through)
                .ok_or(WriteError::Moved)?;
            staged.extend_from_slice(&batches[cut + 1..]);
            *batches = Arc::new(staged);
            Ok(())
        })
    }

    fn discard_snapshot(&mut self) {
        self.staged = Vec::new();
    }

    fn is_blocking(&self) -> bool {
        false
    }
}

impl Clone for MemoryStore {
    fn clone(&self) -> Self {
        Self {
            batches: self.batches.clone(),
            staged: Vec::new(),
        }
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("batches", &self.batches.with(|batches| batches.len()))
            .finish()
    }
}
