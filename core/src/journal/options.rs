//! Opening a journal.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::num::NonZeroU32;

use super::compaction::Schedule;
use super::engine::{Engine, panicked};
use super::fold::Fold;
use super::oneshot::channel;
use super::queue::{Shared, block_on, thread};
use super::{Access, Event, Journal, JournalError, Store, StoreError, StoreErrorKind};
use crate::SettingError;
use crate::runtime::Panic;
use crate::telemetry::{log, metrics};

/// Settings for opening a [`Journal`]. Each is checked by [`open`](Self::open).
///
/// ```
/// use tidegate_core::journal::{Journal, MemoryStore};
///
/// let journal = Journal::options().retention(50_000).open_blocking(MemoryStore::new())?;
/// assert_eq!(journal.status_blocking()?.retention(), 50_000);
/// # Ok::<(), tidegate_core::journal::JournalError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct JournalOptions {
    retention: Option<u32>,
    queue_limit: usize,
    compact_after: u64,
    park_after: u8,
    access: Access,
}

impl JournalOptions {
    /// How many settled actions to remember, from 1 to 1,000,000,000. An older one is no longer recognised, and would
    /// be run again. The number is stored in the journal, and stands until it is set again. A new journal has
    /// [`DEFAULT_RETENTION`](super::DEFAULT_RETENTION).
    pub fn retention(mut self, actions: u32) -> Self {
        self.retention = Some(actions);
        self
    }

    /// How many calls may wait for the store, from 1 to 1,048,576. The default is 16,384. Outcomes are never refused.
    pub fn queue_limit(mut self, requests: usize) -> Self {
        self.queue_limit = requests;
        self
    }

    /// Compacts once this many bytes have been appended, and at least as many as the last compaction kept. The default
    /// is 16 MiB. `u64::MAX` leaves it to [`Journal::compact`].
    pub fn compact_after(mut self, bytes: u64) -> Self {
        self.compact_after = bytes;
        self
    }

    /// Parks an unknown attempt once its reconciler has crashed this many times in a row. The default is 3.
    pub fn park_after(mut self, crashes: u8) -> Self {
        self.park_after = crashes;
        self
    }

    /// Refuses to create a journal where there is none.
    pub fn must_exist(mut self) -> Self {
        self.access = Access::Write;
        self
    }

    /// Opens `store` and recovers its state. A blocking store is opened on the commit thread.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the store cannot be opened or read. It is never taken for empty.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future lets the opening finish, and then closes the journal.
    pub async fn open(self, store: impl Store) -> Result<Journal, JournalError> {
        self.check()?;
        let store: Box<dyn Store> = Box::new(store);
        let park_after = self.park_after;
        if !store.is_blocking() {
            return Ok(Journal::new(self.recover(store, None)?, park_after));
        }
        let (sender, opened) = channel();
        let serve = move || match self.recover(store, Some(thread::current().id())) {
            Ok(shared) => {
                sender.send(Ok(Journal::new(shared.clone(), park_after)));
                shared.serve();
            }
            Err(error) => sender.send(Err(error)),
        };
        let spawned = thread::Builder::new()
            .name("tidegate-journal".into())
            .stack_size(2 << 20)
            .spawn(serve);
        spawned.map_err(|error| {
            StoreError::new(
                StoreErrorKind::Other,
                alloc::format!("cannot start the journal's commit thread: {error}"),
            )
        })?;
        opened.await
    }

    /// [`open`](Self::open) for a plain thread.
    pub fn open_blocking(self, store: impl Store) -> Result<Journal, JournalError> {
        block_on(self.open(store))
    }

    /// A journal on a store that is known to be empty, to need no opening, and not to block.
    pub(super) fn start_empty(self, store: impl Store) -> Journal {
        let recovery = super::Recovery::new(1);
        let engine = Engine::new(
            Box::new(store),
            Fold::new(),
            &recovery,
            Schedule::new(self.compact_after),
        );
        Journal::new(
            Shared::new(engine, recovery, self.queue_limit, None),
            self.park_after,
        )
    }

    fn check(&self) -> Result<(), SettingError> {
        SettingError::check(
            "retention",
            self.retention.unwrap_or(1).into(),
            1,
            1_000_000_000,
        )?;
        SettingError::check("queue_limit", self.queue_limit as u64, 1, 1 << 20)?;
        SettingError::check("compact_after", self.compact_after, 1, u64::MAX)?;
        SettingError::check("park_after", self.park_after.into(), 1, u8::MAX.into())
    }

    fn recover(
        &self,
        mut store: Box<dyn Store>,
        thread: Option<thread::ThreadId>,
    ) -> Result<Arc<Shared>, JournalError> {
        let recover = move || {
            let (fold, recovery) = Fold::load(&mut *store, self.access)?;
            metrics::describe();
            if recovery.is_unclean() {
                log!(
                    WARN,
                    torn_tail = recovery.torn_tail(),
                    "the journal was not closed cleanly"
                );
            }
            let mut engine = Engine::new(store, fold, &recovery, Schedule::new(self.compact_after));
            if let Some(actions) = self.retention.and_then(NonZeroU32::new)
                && actions.get() != engine.fold.ladder.retention()
            {
                engine.write(Event::Retention { actions })?;
            }
            Ok(Shared::new(engine, recovery, self.queue_limit, thread))
        };
        Panic::catch(recover).unwrap_or_else(|panic| Err(panicked(&panic).into()))
    }
}

impl Default for JournalOptions {
    fn default() -> Self {
        Self {
            retention: None,
            queue_limit: 16_384,
            compact_after: 16 << 20,
            park_after: 3,
            access: Access::Create,
        }
    }
}
