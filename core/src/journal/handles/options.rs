//! Opening a journal.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::num::NonZeroU32;
use std::time::SystemTime;

use super::journal::{Journal, Kind};
use crate::fencing::JournalId;
use crate::journal::backend::WallClock;
use crate::journal::engine::{Engine, Fold, panicked};
use crate::journal::model::{Event, Seal, UNLIMITED, Violation};
use crate::journal::queue::{Queue, block_on, thread};
use crate::journal::rows::table::Table;
use crate::journal::rows::{Location, Place, Rows, random};
use crate::journal::store::{Access, MemoryStore, Recovery, Store, StoreError, StoreErrorKind};
use crate::journal::values::JournalError;
use crate::runtime::Panic;
use crate::sync::oneshot::channel;
use crate::telemetry::{log, metrics};
use crate::time::TimerHandle;
use crate::{SettingError, ambient};

impl Journal {
    /// An empty journal that lasts as long as the process. It starts no thread.
    pub fn memory() -> Self {
        JournalOptions::default().start_in_memory()
    }

    /// Opens the journal in `store` with the default [`JournalOptions`], creating it if there is
    /// none.
    ///
    /// # Errors
    ///
    /// If the store cannot be opened or read. It is never taken for empty.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future lets the opening finish, and then closes the journal.
    pub async fn open(store: impl Into<Location>) -> Result<Self, JournalError> {
        Self::options().open(store).await
    }

    /// [`open`](Self::open) for a plain thread.
    pub fn open_blocking(store: impl Into<Location>) -> Result<Self, JournalError> {
        Self::options().open_blocking(store)
    }

    /// The default settings, to change and then open with.
    pub fn options() -> JournalOptions {
        JournalOptions::default()
    }
}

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
    retention: Option<Retention>,
    queue_limit: usize,
    compact_after: u64,
    park_after: u8,
    access: Access,
    id: Option<JournalId>,
    clock: Option<WallClock>,
    seed: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Retention {
    Count(u32),
    All,
}

impl JournalOptions {
    /// Remembers only this many settled actions, from 1 to 1,000,000,000, which a log keeps in
    /// memory. An older one is no longer recognised, and would be run again. The number is stored
    /// in the journal, and stands until it is set again.
    ///
    /// Any traffic can push an action out, so prefer
    /// [`Owner::forget_after`](super::Owner::forget_after).
    pub fn retention(mut self, actions: u32) -> Self {
        self.retention = Some(Retention::Count(actions));
        self
    }

    /// Lifts a stored [`retention`](Self::retention). A new journal has none.
    pub fn keep_all(mut self) -> Self {
        self.retention = Some(Retention::All);
        self
    }

    /// How many calls may wait for the store, from 1 to 1,048,576. The default is 16,384. Outcomes
    /// are never refused.
    pub fn queue_limit(mut self, requests: usize) -> Self {
        self.queue_limit = requests;
        self
    }

    /// Compacts once this many bytes have been appended, and at least as many as the last
    /// compaction kept. The default is 16 MiB. `u64::MAX` leaves it to [`Journal::compact`].
    pub fn compact_after(mut self, bytes: u64) -> Self {
        self.compact_after = bytes;
        self
    }

    /// Parks an unknown attempt once its reconciler has crashed this many times in a row. The
    /// default is 3.
    pub fn park_after(mut self, crashes: u8) -> Self {
        self.park_after = crashes;
        self
    }

    /// Refuses to create a journal where there is none.
    pub fn must_exist(mut self) -> Self {
        self.access = Access::Write;
        self
    }

    /// Refuses any journal but the one with this [id](crate::journal::Status::id), and so creates
    /// none.
    pub fn expect_id(mut self, id: JournalId) -> Self {
        self.id = Some(id);
        self.must_exist()
    }

    /// Takes the time of day from `now`, for a test or a simulation.
    pub fn wall_clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock = Some(WallClock::Given(Arc::new(now)));
        self
    }

    /// Takes the place of the journal's randomness, so that a simulation replays. Each opening of a
    /// store needs a different seed.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Opens `store` and recovers its state. A blocking store is opened on the commit thread.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the store cannot be opened or read. It is never taken for
    /// empty.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future lets the opening finish, and then closes the journal.
    pub async fn open(self, store: impl Into<Location>) -> Result<Journal, JournalError> {
        self.check()?;
        let store = match store.into().0 {
            Place::Log(store) => store,
            Place::Table(table) => return self.open_table(table).await,
        };
        // A test's clock would not wait for a thread.
        if !store.is_blocking() || ambient::find::<TimerHandle>().is_some() {
            return self.recover(store, None).map(|(journal, _)| journal);
        }
        let (sender, opened) = channel();
        let serve = move || match self.recover(store, Some(thread::current().id())) {
            Ok((journal, queue)) => {
                sender.send(Ok(journal));
                let prepare = |engine: &mut _| self.prepare(engine, &queue.clock);
                if !queue.condition.is_waiting() || queue.stand_by(prepare) {
                    queue.serve();
                }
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
        opened.await.unwrap_or(Err(JournalError::Closed))
    }

    /// [`open`](Self::open) for a plain thread.
    pub fn open_blocking(self, store: impl Into<Location>) -> Result<Journal, JournalError> {
        block_on(self.open(store))
    }

    /// An engine on an opened store, and the clock to drive it by.
    pub(in crate::journal) fn engine(
        &self,
        store: Box<dyn Store>,
        fold: Fold,
    ) -> (Engine, WallClock) {
        let engine = Engine::new(store, fold, random(self.seed), self.compact_after);
        (engine, self.clock.clone().unwrap_or_else(WallClock::system))
    }

    fn start_in_memory(self) -> Journal {
        let (engine, clock) = self.engine(Box::new(MemoryStore::new()), Fold::new());
        let queue = Queue::new(engine, clock, self.queue_limit, None);
        Journal::new(
            Kind::Log(Arc::new(queue)),
            Recovery::new(1),
            self.park_after,
        )
    }

    fn check(&self) -> Result<(), SettingError> {
        if let Some(Retention::Count(actions)) = self.retention {
            SettingError::check("retention", actions.into(), 1, 1_000_000_000)?;
        }
        SettingError::check("queue_limit", self.queue_limit as u64, 1, 1 << 20)?;
        SettingError::check("compact_after", self.compact_after, 1, u64::MAX)?;
        SettingError::check("park_after", self.park_after.into(), 1, u8::MAX.into())
    }

    fn recover(
        &self,
        mut store: Box<dyn Store>,
        thread: Option<thread::ThreadId>,
    ) -> Result<(Journal, Arc<Queue>), JournalError> {
        let recover = move || {
            let (fold, recovery) = Fold::load(&mut *store, self.access)?;
            let (mut engine, clock) = self.engine(store, fold);
            if let Err(refusal) = self.admit(engine.fold.id.map(|(_, id)| id), engine.fold.sealed())
            {
                let _the_refusal_is_the_news = engine.close();
                return Err(refusal);
            }
            metrics::describe();
            if recovery.is_unclean() {
                log!(
                    WARN,
                    torn_tail = recovery.torn_tail(),
                    "the journal was not closed cleanly"
                );
            }
            if !recovery.has_predecessor() {
                self.prepare(&mut engine, &clock)?;
            }
            let queue = Arc::new(Queue::new(engine, clock, self.queue_limit, thread));
            queue.condition.set_waiting(recovery.has_predecessor());
            Ok((
                Journal::new(Kind::Log(queue.clone()), recovery, self.park_after),
                queue,
            ))
        };
        Panic::catch(recover).unwrap_or_else(|panic| Err(panicked(&panic).into()))
    }

    fn prepare(&self, engine: &mut Engine, clock: &WallClock) -> Result<(), JournalError> {
        let Some(actions) = self.new_retention(engine.fold.ladder.retention()) else {
            return Ok(());
        };
        engine.write(clock.now(), |draft| {
            draft.write([Event::Retention { actions }])
        })
    }

    async fn open_table(self, table: Arc<dyn Table>) -> Result<Journal, JournalError> {
        let header = Place::open_table(&table, self.access, self.seed).await?;
        self.admit(Some(header.id), header.seal.map(|(seal, _)| seal))?;
        metrics::describe();
        let stored = header.retention.map_or(UNLIMITED, NonZeroU32::get);
        if let Some(actions) = self.new_retention(stored) {
            table.set_retention(actions).await?;
        }
        let seed = random(self.seed);
        let rows = Rows::start(table, &header, self.clock, seed, self.queue_limit);
        let recovery = Recovery::new(header.format_version);
        Ok(Journal::new(Kind::Rows(rows), recovery, self.park_after))
    }

    /// The retention to store, if it is not the `stored` one.
    fn new_retention(&self, stored: u32) -> Option<NonZeroU32> {
        let wanted = match self.retention? {
            Retention::Count(actions) => actions,
            Retention::All => UNLIMITED,
        };
        NonZeroU32::new(wanted).filter(|_| wanted != stored)
    }

    fn admit(&self, found: Option<JournalId>, seal: Option<Seal>) -> Result<(), JournalError> {
        match (seal, self.id) {
            (Some(seal), _) => Err(Violation::Sealed(seal).into()),
            (_, Some(expected)) if found != self.id => {
                Err(JournalError::WrongJournal { expected, found })
            }
            _ => Ok(()),
        }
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
            id: None,
            clock: None,
            seed: None,
        }
    }
}
