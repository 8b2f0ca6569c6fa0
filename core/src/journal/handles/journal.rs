//! The journal's public handle.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use crate::fencing::{ActionKey, AttemptKey, EnvironmentId, Token};
use crate::journal::backend::{Correction, Wait};
use crate::journal::flights::{Flights, Sharing};
use crate::journal::format::Position;
use crate::journal::model::{Event, TextField, check_len};
use crate::journal::queue::{Queue, Request, block_on};
use crate::journal::requests::{Append, Compact, MAX_APPEND, Report};
use crate::journal::rows::Rows;
use crate::journal::store::{Recovery, StoreError};
use crate::journal::values::{
    Ack, Action, ActionStatus, Environment, EnvironmentStatus, JournalError, Outcome, Status,
    Unknown,
};
use crate::sync::Watched;

/// A record of effects and of who may cause them. Clones are the same journal, on any runtime or
/// thread.
///
/// [`claim`](Self::claim) an environment to get an [`Owner`](super::Owner), and
/// [`dispatch`](super::Owner::dispatch) through that.
///
/// Every call takes effect once its future has been polled, even if the future is then dropped:
/// only the answer is lost. When the last clone and the last [`Owner`](super::Owner) are dropped,
/// the journal is closed and the drop blocks until that is done. Call [`close`](Self::close) to
/// wait without blocking, and to see the result.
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
    flights: Arc<Flights>,
    kind: Kind,
    recovery: Recovery,
    park_after: u8,
    /// How many owned dispatches have not ended.
    owned: Watched<usize>,
}

pub(super) enum Kind {
    Log(Arc<Queue>),
    Rows(Arc<Rows>),
}

impl Journal {
    /// The most events in one append.
    pub const MAX_APPEND: usize = MAX_APPEND;

    /// What was found at opening: whether the last close was unclean, and any torn tail that was
    /// set aside.
    pub fn recovery(&self) -> &Recovery {
        &self.0.recovery
    }

    /// Why the store is failing, while it is. It does no I/O. The journal keeps
    /// trying, and goes on by itself once the cause is gone.
    pub fn trouble(&self) -> Option<StoreError> {
        self.flights().condition.trouble()
    }

    /// Where an action stands, whichever tenant it belongs to. It is `None` if the action was never
    /// admitted, or has been forgotten. [`Owner::look_up`](super::Owner::look_up) takes a name.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn look_up(&self, action: ActionKey) -> Result<Option<ActionStatus>, JournalError> {
        self.arrived().await?;
        self.flights()
            .call(|backend, reply| backend.look_up(action, Wait::Async, reply))
            .await
    }

    /// The attempts, in every environment, that are prepared, have no outcome, and are not running
    /// here. Oldest first.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn unknowns(&self) -> Result<Vec<Unknown>, JournalError> {
        self.list(Wait::Async).await
    }

    /// [`unknowns`](Self::unknowns) for a plain thread.
    pub fn unknowns_blocking(&self) -> Result<Vec<Unknown>, JournalError> {
        block_on(self.list(Wait::Blocking))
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
        self.correct(Correction::Resolve(attempt, outcome), Wait::Async)
            .await
    }

    /// [`resolve`](Self::resolve) for a plain thread.
    pub fn resolve_blocking(
        &self,
        attempt: AttemptKey,
        outcome: Outcome,
    ) -> Result<Ack, JournalError> {
        block_on(self.correct(Correction::Resolve(attempt, outcome), Wait::Blocking))
    }

    /// Replaces an action's settlement, on an operator's word. That also clears the report that it
    /// [ran twice](Status::ran_twice).
    ///
    /// # Errors
    ///
    /// If the action is not settled, or is not remembered.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn amend(&self, action: ActionKey, outcome: Outcome) -> Result<Ack, JournalError> {
        self.correct(Correction::Amend(action, outcome), Wait::Async)
            .await
    }

    /// Stores the outcome of an effect that the journal missed, as after a restore from a backup.
    /// An action with no [tenant](Action::tenant) is then open to all of them.
    ///
    /// # Errors
    ///
    /// If the environment was never claimed, or the action is unsettled, applied or rejected.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn record(
        &self,
        environment: impl Into<Environment>,
        action: Action,
        outcome: Outcome,
    ) -> Result<Ack, JournalError> {
        check_len(TextField::Name, action.name.len())?;
        check_len(TextField::Note, action.note.len())?;
        self.correct(
            Correction::Record(environment.into().id, Box::new(action), outcome),
            Wait::Async,
        )
        .await
    }

    /// Appends all of `events` or none, for callers that climb the ladder themselves. They are
    /// checked like any others. PostgreSQL keeps no log, and takes only a claim, with or without
    /// its close.
    ///
    /// # Errors
    ///
    /// [`JournalError::Refused`] with the first event's refusal, or [`JournalError::Setting`]
    /// unless there are from 1 to [`MAX_APPEND`](Self::MAX_APPEND) events, of at most 2.25 MiB in
    /// all.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn append(&self, events: &[Event<'_>]) -> Result<Ack, JournalError> {
        self.add(None, events, Wait::Async).await
    }

    /// [`append`](Self::append) for a plain thread.
    pub fn append_blocking(&self, events: &[Event<'_>]) -> Result<Ack, JournalError> {
        block_on(self.add(None, events, Wait::Blocking))
    }

    /// Like [`append`](Self::append), but only if the tail is still `expected`. Compaction does not
    /// move the tail.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn append_at(
        &self,
        expected: Position,
        events: &[Event<'_>],
    ) -> Result<Ack, JournalError> {
        self.add(Some(expected), events, Wait::Async).await
    }

    /// [`append_at`](Self::append_at) for a plain thread.
    pub fn append_at_blocking(
        &self,
        expected: Position,
        events: &[Event<'_>],
    ) -> Result<Ack, JournalError> {
        block_on(self.add(Some(expected), events, Wait::Blocking))
    }

    /// The tail, the environments and the counts of attempts, after catching up with any other
    /// writer.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn status(&self) -> Result<Status, JournalError> {
        self.report(Wait::Async).await
    }

    /// [`status`](Self::status) for a plain thread.
    pub fn status_blocking(&self) -> Result<Status, JournalError> {
        block_on(self.report(Wait::Blocking))
    }

    /// Compacts now, rather than when the journal has grown. Commits go on meanwhile. On
    /// PostgreSQL it deletes the rows of forgotten actions.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may leave some of the work for later.
    pub async fn compact(&self) -> Result<(), JournalError> {
        let queue = match &self.0.kind {
            Kind::Log(queue) => queue,
            Kind::Rows(rows) if rows.condition.is_closing() => return Err(JournalError::Closed),
            Kind::Rows(rows) => return rows.sweep().await,
        };
        let compacted = self.ask(queue, Compact, Wait::Async).await?;
        queue.run_background();
        compacted.await.unwrap_or(Err(JournalError::Closed))
    }

    /// [`compact`](Self::compact) for a plain thread.
    pub fn compact_blocking(&self) -> Result<(), JournalError> {
        block_on(self.compact())
    }

    /// Commits what is queued, refuses everything later, and closes the store. Every caller gets
    /// the same result.
    ///
    /// Attempts whose effects have not started are recorded as not applied. It does not wait for
    /// running effects, whose attempts stay unknown. A store's exclusive lock is kept until they
    /// end.
    ///
    /// # Errors
    ///
    /// The store's error if it cannot be closed, or cannot take the outcomes that are still to be
    /// written. Those attempts come back as unknown.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn close(&self) -> Result<(), JournalError> {
        self.flights().begin_close();
        self.flights().closed().await
    }

    /// [`close`](Self::close) for a plain thread.
    pub fn close_blocking(&self) -> Result<(), JournalError> {
        block_on(self.close())
    }

    pub(super) fn new(kind: Kind, recovery: Recovery, park_after: u8) -> Self {
        let flights = Arc::new(match &kind {
            Kind::Log(queue) if recovery.is_exclusive() => {
                Flights::new(queue.clone(), queue.condition.clone(), Sharing::Exclusive)
            }
            Kind::Log(queue) => {
                Flights::new(queue.clone(), queue.condition.clone(), Sharing::Successors)
            }
            Kind::Rows(rows) => {
                Flights::new(rows.clone(), rows.condition.clone(), Sharing::Members)
            }
        });
        let debtor = Arc::downgrade(&flights);
        let pay = move || debtor.upgrade().iter().for_each(Flights::pay_debts);
        flights.backend.on_retry(Box::new(pay));
        Self(Arc::new(Handle {
            flights,
            kind,
            recovery,
            park_after,
            owned: Watched::new(0),
        }))
    }

    pub(super) fn flights(&self) -> &Arc<Flights> {
        &self.0.flights
    }

    pub(super) fn rows(&self) -> Option<&Arc<Rows>> {
        match &self.0.kind {
            Kind::Log(_) => None,
            Kind::Rows(rows) => Some(rows),
        }
    }

    /// One environment's part of the [status](Self::status), without the cost of the counts.
    pub(crate) async fn environment(
        &self,
        id: EnvironmentId,
    ) -> Result<Option<EnvironmentStatus>, JournalError> {
        let Some(rows) = self.rows() else {
            let environments = self.status().await?.environments;
            return Ok(environments.into_iter().find(|known| known.id == id));
        };
        let read = self.flights().call(|_, reply| rows.environment(id, reply));
        read.await
    }

    pub(super) fn park_after(&self) -> u8 {
        self.0.park_after
    }

    pub(crate) fn unix_time(&self) -> Duration {
        Duration::from_millis(self.flights().backend.now().wall)
    }

    /// Counts an owned dispatch for as long as the result lives.
    pub(super) fn count_owned(&self) -> impl Send + use<> {
        struct Counted(Journal);

        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.0.owned.update(|count| *count -= 1);
            }
        }

        self.0.owned.update(|count| *count += 1);
        Counted(self.clone())
    }

    pub(crate) fn ending(&self) -> impl Future<Output = ()> + Send + use<> {
        let condition = self.flights().condition.clone();
        async move { condition.ending().await }
    }

    pub(crate) fn observer(&self) -> impl Fn(Token) + Send + Sync + use<> {
        let condition = self.flights().condition.clone();
        move |later| condition.change_broker(|broker| broker.observe(later))
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.flights().len()
    }

    /// The attempts whose effects are running here.
    pub(crate) fn running(&self) -> Vec<Unknown> {
        self.flights().running()
    }

    pub(crate) fn can_be_left(&self) -> bool {
        self.flights().can_be_left()
    }

    pub(crate) async fn owned_dispatches_ended(&self) {
        self.0
            .owned
            .until(|count| (*count == 0).then_some(()))
            .await;
    }

    async fn ask<R: Request>(
        &self,
        queue: &Queue,
        request: R,
        wait: Wait,
    ) -> Result<R::Output, JournalError> {
        self.flights()
            .call(|_, reply| queue.submit(request, wait, reply))
            .await
    }

    async fn add(
        &self,
        expected: Option<Position>,
        events: &[Event<'_>],
        wait: Wait,
    ) -> Result<Ack, JournalError> {
        let append = Append::new(expected, events)?;
        match (&self.0.kind, expected) {
            (Kind::Log(queue), _) => self.ask(queue, append, wait).await,
            (Kind::Rows(_), Some(_)) => Err(Rows::has_no_log()),
            (Kind::Rows(rows), None) => {
                let appended = self.flights().call(|_, reply| rows.append(events, reply));
                appended.await
            }
        }
    }

    async fn report(&self, wait: Wait) -> Result<Status, JournalError> {
        let status = match &self.0.kind {
            Kind::Log(queue) => self.ask(queue, Report, wait).await?,
            Kind::Rows(rows) => self.flights().call(|_, reply| rows.report(reply)).await?,
        };
        Ok(Status {
            contradictions: self.flights().contradictions(),
            ..status
        })
    }

    async fn list(&self, wait: Wait) -> Result<Vec<Unknown>, JournalError> {
        let listed = self.flights().unknowns(None, wait).await?;
        Ok(listed.into_iter().map(|listed| listed.unknown).collect())
    }

    async fn correct(&self, correction: Correction, wait: Wait) -> Result<Ack, JournalError> {
        check_len(TextField::Receipt, correction.outcome().receipt.len())?;
        self.flights().correct(correction, wait).await
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let commits_elsewhere = match &self.kind {
            Kind::Log(queue) => queue.commits_elsewhere(),
            Kind::Rows(rows) => !rows.table.runs_here(),
        };
        if self.flights.begin_close() && commits_elsewhere {
            let _reported_by_the_next_open = block_on(self.flights.closed());
        }
    }
}

/// Clones are equal. Two openings of one store are not.
impl PartialEq for Journal {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Journal {}

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal")
            .field("recovery", self.recovery())
            .finish_non_exhaustive()
    }
}
