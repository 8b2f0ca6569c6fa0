//! Where a journal is: on a log, or in a table.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::hash::BuildHasher;

use super::import::Import;
use super::table::{Header, Opened, Table};
use crate::fencing::JournalId;
use crate::journal::store::{Access, Store, StoreError, StoreErrorKind};
use crate::journal::values::JournalError;
use crate::runtime::{Runtime, Threads, block_on};
use crate::telemetry::log;

/// Where a journal is kept. It is made from any [`Store`], or from a PostgreSQL database's.
pub struct Location(pub(in crate::journal) Place);

pub(in crate::journal) enum Place {
    Log(Box<dyn Store>),
    Table(Arc<dyn Table>),
}

/// A journal for a reader, who does not migrate it.
pub(in crate::journal) enum Readable {
    /// It is not yet open.
    Log(Box<dyn Store>),
    Table(Arc<dyn Table>),
}

impl<S: Store> From<S> for Location {
    fn from(store: S) -> Self {
        Self(Place::Log(Box::new(store)))
    }
}

impl Location {
    pub(crate) fn of_table(table: impl Table) -> Self {
        Self(Place::Table(Arc::new(table)))
    }

    /// It blocks.
    pub(in crate::journal) fn readable(self) -> Result<Readable, JournalError> {
        Ok(match self.0 {
            Place::Log(store) => Readable::Log(store),
            Place::Table(table) => match block_on(table.open(Access::Read, fresh_id(None)))? {
                Opened::Log(store) => Readable::Log(store),
                Opened::Rows(_) => Readable::Table(table),
            },
        })
    }
}

impl Place {
    pub(in crate::journal) async fn holds_log(
        table: &Arc<dyn Table>,
    ) -> Result<bool, JournalError> {
        match table.open(Access::Read, fresh_id(None)).await {
            Err(JournalError::Store(error)) if error.kind() == StoreErrorKind::NotFound => {
                Ok(false)
            }
            opened => Ok(matches!(opened?, Opened::Log(_))),
        }
    }

    /// Opens a table for writing, after migrating it if it is a log in an earlier format.
    pub(in crate::journal) async fn open_table(
        table: &Arc<dyn Table>,
        access: Access,
        seed: Option<u64>,
    ) -> Result<Header, JournalError> {
        let mut log = match table.open(access, fresh_id(seed)).await? {
            Opened::Rows(header) => return Ok(header),
            Opened::Log(log) => log,
        };
        log!(INFO, "migrating the journal to a row for each action");
        let import = Import::new(table.clone());
        let migrated = Threads.unblock(move || import.migrate(&mut *log)).await;
        // If another process has finished first, the log may have gone from under this one.
        match table.open(Access::Write, fresh_id(seed)).await? {
            Opened::Rows(header) => Ok(header),
            Opened::Log(_) => Err(match migrated {
                Ok(result) => result.err().unwrap_or(JournalError::Contended),
                Err(cut_off) => StoreError::new(StoreErrorKind::Other, cut_off).into(),
            }),
        }
    }
}

/// A random number, or one that follows from `seed`.
pub(in crate::journal) fn random(seed: Option<u64>) -> u64 {
    match seed {
        Some(seed) => fastrand::Rng::with_seed(seed).u64(..),
        None if crate::ambient::is_simulated() => fastrand::u64(..),
        // The standard hasher is keyed by the operating system's randomness.
        None => std::hash::RandomState::new().hash_one(()),
    }
}

fn fresh_id(seed: Option<u64>) -> JournalId {
    let [high, low] = [seed, seed.map(|seed| !seed)].map(random);
    JournalId::from_name(&alloc::format!("{high} {low}"))
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Place::Log(_) => "Location(a log)",
            Place::Table(_) => "Location(a table)",
        })
    }
}
