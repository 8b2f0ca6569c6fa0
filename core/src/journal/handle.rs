//! The journal's public handle.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use super::append::Append;
use super::compaction::Compact;
use super::operator::{ListUnknowns, Report, Resolve};
use super::queue::{Shared, Wait, block_on};
use super::{
    Ack, Environment, Event, JournalError, JournalOptions, MemoryStore, Outcome, Owner, Position,
    Recovery, Status, Store, Unknown,
};
use crate::fencing::{AttemptKey, Claim};

/// A record of effects and of who may cause them. Clones are the same journal, on any runtime or thread.
///
/// [`claim`](Self::claim) an environment to get an [`Owner`], and [`dispatch`](Owner::dispatch) through that.
///
/// Every call takes effect once its future has been polled, even if the future is then dropped: only the answer is
/// lost. When the last clone and the last [`Owner`] are dropped, the journal is closed and the drop blocks until that
/// is done. Call [`close`](Self::close) to wait without blocking, and to see the result.
///
/// ```
/// use tidegate_core::journal::{Journal, MemoryStore};
///
/// let store = MemoryStore::new();
/// for epoch in 1..=3 {
///     let journal = Journal::open_blocking(store.clone())?;
///     assert_eq!(journal.claim_blocking("payments")?.epoch().get(), epoch);
///     journal.close_blocking()?;
/// }
/// # Ok::<(), tidegate_core::journal::JournalError>(())
/// ```
#[derive(Clone)]
pub struct Journal(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    park_after: u8,
}

impl Journal {
    /// The most events in one append.
    pub const MAX_APPEND: usize = 1024;

    /// An empty journal that lasts as long as the process. It starts no thread.
    pub fn memory() -> Self {
        JournalOptions::default().start_empty(MemoryStore::new())
    }

    /// Opens the journal in `store` with the default [`JournalOptions`], creating it if there is none.
    ///
    /// # Errors
    ///
    /// If the store cannot be opened or read. It is never taken for empty.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future lets the opening finish, and then closes the journal.
    pub async fn open(store: impl Store) -> Result<Self, JournalError> {
        Self::options().open(store).await
    }

    /// [`open`](Self::open) for a plain thread.
    pub fn open_blocking(store: impl Store) -> Result<Self, JournalError> {
        Self::options().open_blocking(store)
    }

    /// The default settings, to change and then open with.
    pub fn options() -> JournalOptions {
        JournalOptions::default()
    }

    /// What was found at opening: whether the last close was unclean, and any torn tail that was set aside.
    pub fn recovery(&self) -> &Recovery {
        &self.shared().recovery
    }

    /// Becomes the owner of an environment, at the epoch after the highest ever claimed, or at epoch 1 if it is new.
    /// The claim is durable before it is returned, and every earlier owner is fenced.
    ///
    /// # Errors
    ///
    /// [`ClaimError::AlreadyRegistered`](crate::fencing::ClaimError::AlreadyRegistered) while this journal has a
    /// current [`Owner`] for it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may use up an epoch. The environment can be claimed again.
    pub async fn claim(&self, environment: impl Into<Environment>) -> Result<Owner, JournalError> {
        Owner::take(self, Claim::Either, environment.into(), Wait::Async).await
    }

    /// [`claim`](Self::claim) for a plain thread.
    pub fn claim_blocking(
        &self,
        environment: impl Into<Environment>,
    ) -> Result<Owner, JournalError> {
        block_on(Owner::take(
            self,
            Claim::Either,
            environment.into(),
            Wait::Blocking,
        ))
    }

    /// Like [`claim`](Self::claim), but refuses an environment that was ever claimed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may use up an epoch.
    pub async fn register(
        &self,
        environment: impl Into<Environment>,
    ) -> Result<Owner, JournalError> {
        Owner::take(self, Claim::Register, environment.into(), Wait::Async).await
    }

    /// [`register`](Self::register) for a plain thread.
    pub fn register_blocking(
        &self,
        environment: impl Into<Environment>,
    ) -> Result<Owner, JournalError> {
        block_on(Owner::take(
            self,
            Claim::Register,
            environment.into(),
            Wait::Blocking,
        ))
    }

    /// Like [`claim`](Self::claim), but refuses an environment that was never claimed, as in the wrong journal.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may use up an epoch.
    pub async fn adopt(&self, environment: impl Into<Environment>) -> Result<Owner, JournalError> {
        Owner::take(self, Claim::Adopt, environment.into(), Wait::Async).await
    }

    /// [`adopt`](Self::adopt) for a plain thread.
    pub fn adopt_blocking(
        &self,
        environment: impl Into<Environment>,
    ) -> Result<Owner, JournalError> {
        block_on(Owner::take(
            self,
            Claim::Adopt,
            environment.into(),
            Wait::Blocking,
        ))
    }

    /// The attempts, in every environment, that are prepared, have no outcome, and are not running here. Oldest first.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn unknowns(&self) -> Result<Vec<Unknown>, JournalError> {
        self.shared().call(ListUnknowns, Wait::Async).await
    }

    /// [`unknowns`](Self::unknowns) for a plain thread.
    pub fn unknowns_blocking(&self) -> Result<Vec<Unknown>, JournalError> {
        block_on(self.shared().call(ListUnknowns, Wait::Blocking))
    }

    /// Settles an unknown attempt, parked or not, on an operator's word.
    ///
    /// # Errors
    ///
    /// If the attempt is running here, was never prepared, or is settled already.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn resolve(
        &self,
        attempt: AttemptKey,
        outcome: Outcome,
    ) -> Result<Ack, JournalError> {
        self.shared()
            .call(Resolve::new(attempt, outcome)?, Wait::Async)
            .await
    }

    /// [`resolve`](Self::resolve) for a plain thread.
    pub fn resolve_blocking(
        &self,
        attempt: AttemptKey,
        outcome: Outcome,
    ) -> Result<Ack, JournalError> {
        block_on(
            self.shared()
                .call(Resolve::new(attempt, outcome)?, Wait::Blocking),
        )
    }

    /// Appends all of `events` or none, for callers that climb the ladder themselves. They are checked like any others.
    ///
    /// # Errors
    ///
    /// [`JournalError::Refused`] with the first event's refusal, or [`JournalError::Setting`] unless there are from 1
    /// to [`MAX_APPEND`](Self::MAX_APPEND) events.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn append(&self, events: &[Event<'_>]) -> Result<Ack, JournalError> {
        self.shared()
            .call(Append::new(None, events)?, Wait::Async)
            .await
    }

    /// [`append`](Self::append) for a plain thread.
    pub fn append_blocking(&self, events: &[Event<'_>]) -> Result<Ack, JournalError> {
        block_on(
            self.shared()
                .call(Append::new(None, events)?, Wait::Blocking),
        )
    }

    /// Like [`append`](Self::append), but only if the tail is still `expected`. Compaction does not move the tail.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn append_at(
        &self,
        expected: Position,
        events: &[Event<'_>],
    ) -> Result<Ack, JournalError> {
        self.shared()
            .call(Append::new(Some(expected), events)?, Wait::Async)
            .await
    }

    /// [`append_at`](Self::append_at) for a plain thread.
    pub fn append_at_blocking(
        &self,
        expected: Position,
        events: &[Event<'_>],
    ) -> Result<Ack, JournalError> {
        block_on(
            self.shared()
                .call(Append::new(Some(expected), events)?, Wait::Blocking),
        )
    }

    /// The tail, the environments and the counts of attempts, after catching up with any other writer.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn status(&self) -> Result<Status, JournalError> {
        self.shared().call(Report, Wait::Async).await
    }

    /// [`status`](Self::status) for a plain thread.
    pub fn status_blocking(&self) -> Result<Status, JournalError> {
        block_on(self.shared().call(Report, Wait::Blocking))
    }

    /// Compacts now, rather than when the journal has grown. Commits go on meanwhile.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn compact(&self) -> Result<(), JournalError> {
        let compacted = self.shared().call(Compact, Wait::Async).await?;
        self.shared().run_background();
        compacted.await
    }

    /// [`compact`](Self::compact) for a plain thread.
    pub fn compact_blocking(&self) -> Result<(), JournalError> {
        block_on(self.compact())
    }

    /// Commits what is queued, refuses everything later, and closes the store. Every caller gets the same result.
    ///
    /// Attempts whose effects have not started are recorded as not applied. It does not wait for running effects,
    /// whose attempts stay unknown. A store's exclusive lock is kept until they end, so that no successor takes them
    /// for dead.
    ///
    /// # Errors
    ///
    /// The store's error if it cannot be closed, or cannot take the outcomes that are still to be written. Those
    /// attempts come back as unknown.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn close(&self) -> Result<(), JournalError> {
        self.shared().begin_close();
        self.shared().closed().await
    }

    /// [`close`](Self::close) for a plain thread.
    pub fn close_blocking(&self) -> Result<(), JournalError> {
        block_on(self.close())
    }

    pub(super) fn new(shared: Arc<Shared>, park_after: u8) -> Self {
        Self(Arc::new(Handle { shared, park_after }))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    pub(super) fn park_after(&self) -> u8 {
        self.0.park_after
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.shared.begin_close() && !self.shared.is_commit_thread() {
            let _reported_by_the_next_open = block_on(self.shared.closed());
        }
    }
}

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal")
            .field("recovery", self.recovery())
            .finish_non_exhaustive()
    }
}
