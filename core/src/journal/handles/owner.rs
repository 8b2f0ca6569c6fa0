//! Holding an environment: claim, replace, close.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::time::Duration;

use super::hold::{Hold, Raise};
use super::journal::Journal;
use super::membership;
use crate::SettingError;
use crate::fencing::{Authority, Claim, Epoch, Fenced, Token};
use crate::journal::backend::{Reply, Wait};
use crate::journal::model::{Lands, TextField, check_len};
use crate::journal::queue::block_on;
use crate::journal::values::{Action, ActionStatus, Environment, JournalError};
use crate::scope::Scope;
use crate::sync::Lock;

impl Journal {
    /// Becomes the owner of an environment, at the epoch after the highest ever claimed, or at
    /// epoch 1 if it is new. The claim is durable before it is returned, and every earlier owner is
    /// fenced.
    ///
    /// # Errors
    ///
    /// [`ClaimError::AlreadyRegistered`](crate::fencing::ClaimError::AlreadyRegistered) while this
    /// journal has a current [`Owner`] for it.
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

    /// Becomes a member of an environment. Any number of processes can be members at once, and
    /// they share its actions: a duplicate on any of them is in progress, or gets the outcome.
    ///
    /// Each member has a token of its own, and a lease that it renews in the background. When a
    /// lease runs out, the other members remove that member and reconcile its attempts. If it was
    /// only frozen or cut off, it starts nothing more, and joins again under a new token.
    ///
    /// The first member fences a sole owner. A journal on a log, such as a file, has one writer at
    /// a time, so there this is [`claim`](Self::claim).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may use up an epoch. The environment can be joined again.
    pub async fn join(&self, environment: impl Into<Environment>) -> Result<Owner, JournalError> {
        let claim = self.rows().map_or(Claim::Either, |_| Claim::Join);
        Owner::take(self, claim, environment.into(), Wait::Async).await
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

    /// Like [`claim`](Self::claim), but refuses an environment that was never claimed, as in the
    /// wrong journal.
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

    /// Like [`claim`](Self::claim), unless the environment has been claimed since `seen`.
    pub(crate) async fn claim_after(
        &self,
        environment: Environment,
        seen: Option<Epoch>,
    ) -> Result<Owner, JournalError> {
        Owner::take(self, Claim::After(seen), environment, Wait::Async).await
    }
}

/// The holder of one environment at one epoch, or one of its [members](Journal::join), through
/// which effects are dispatched. Clones are the same owner.
///
/// [`Journal::claim`] it, [`declare`](Self::declare) when its effects can no longer land, keep a
/// [`Reconciler`](super::Reconciler) running, and [`dispatch`](Self::dispatch).
///
/// ```
/// use tidegate_core::journal::Journal;
///
/// let old = Journal::memory().claim_blocking("payments")?;
/// let new = old.replace_blocking()?;
/// assert!(old.authorize().is_err());
/// assert_eq!(new.epoch().get(), 2);
/// # Ok::<(), tidegate_core::journal::JournalError>(())
/// ```
#[derive(Clone)]
pub struct Owner {
    pub(super) hold: Arc<Hold>,
    pub(super) journal: Journal,
}

impl Owner {
    /// The environment and the epoch.
    pub fn token(&self) -> Token {
        self.hold.terms().token
    }

    /// The environment.
    pub fn environment(&self) -> &Environment {
        &self.hold.environment
    }

    /// The epoch.
    pub fn epoch(&self) -> Epoch {
        self.token().epoch()
    }

    /// The journal.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Mints an authority, unless this owner is known to be replaced or closed, or its journal has
    /// stopped. It does no I/O: a claim by another process is noticed at the journal's next call.
    pub fn authorize(&self) -> Result<Authority, Fenced> {
        self.journal.flights().condition.authorize(self.token())
    }

    /// Waits until [`authorize`](Self::authorize) would refuse, and gives the reason.
    ///
    /// A member hears within half a second that it has been removed, and no later than three
    /// quarters of the way through a lease that it cannot renew. It may join again afterwards.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn lost(&self) -> Fenced {
        self.claimed().await;
        loop {
            let token = self.token();
            let refusal = self.journal.flights().condition.refusal(token).await;
            let terms = self.hold.terms.until(|it| (!it.is_renewing).then_some(*it));
            // An owner that has moved on by its own choice has lost nothing.
            if matches!(refusal, Fenced::LeaseLost { .. }) || terms.await.token == token {
                return refusal;
            }
        }
    }

    /// Declares when the effects that are dispatched from now on can no longer land, unless an
    /// [action](Action::lands) says otherwise. It is stored with each attempt, and is not itself
    /// stored: declare it at every start.
    pub fn declare(&self, lands: Lands) -> Result<(), SettingError> {
        let lands = lands.check()?;
        self.hold.terms.update(|terms| terms.lands = Some(lands));
        Ok(())
    }

    /// Forgets this environment's actions once they have been settled for `age`, which must be at
    /// least 1 ms. A forgotten action would be run again. The age is stored, and stands until it is
    /// set again. `Duration::MAX` forgets nothing, which is the default.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn forget_after(&self, age: Duration) -> Result<(), JournalError> {
        SettingError::check_duration("forget_after", age, Duration::from_millis(1), Duration::MAX)?;
        let is_deferred = self.hold.terms.update(|terms| {
            terms.forget_after = Some(age);
            terms.is_waiting
        });
        match is_deferred {
            true => Ok(()),
            false => self.store_age(age).await,
        }
    }

    pub(super) async fn store_age(&self, age: Duration) -> Result<(), JournalError> {
        self.journal
            .flights()
            .call(|backend, reply| backend.forget_after(self.token(), age, reply))
            .await
    }

    /// Where the action called `name` stands, without dispatching it. It is `None` if there is no
    /// such action, or if it belongs to a tenant other than the scope's. One that is
    /// [named per tenant](Action::per_tenant) is tried first.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn look_up(
        &self,
        scope: &Scope,
        name: &str,
    ) -> Result<Option<ActionStatus>, JournalError> {
        let mut action = Action::new(name, []);
        action.tenant = scope.tenant().cloned();
        let keys = [action.clone().per_tenant(), action.clone()]
            .map(|action| action.key(self.hold.environment.id));
        for key in &keys[usize::from(action.tenant.is_none())..] {
            if let Some(status) = self.journal.look_up(*key).await? {
                return Ok(status.is_open_to(action.audience()).then_some(status));
            }
        }
        Ok(None)
    }

    /// Runs `raise`, which must make the resource refuse older tokens and wait out their writes in
    /// progress. Once it has succeeded, [`Finding::NotFound`](super::Finding::NotFound) settles the
    /// attempts that earlier owners made [behind the fence](Lands::behind_fence). It also declares
    /// that of this owner's effects, if nothing else has been [declared](Self::declare).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops that of `raise`, and the fence does not count as raised.
    pub async fn raise_fence<F, E>(&self, raise: impl FnOnce(Token) -> F) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
    {
        self.shut_out_older_tokens(raise).await?;
        self.hold
            .terms
            .update(|terms| _ = terms.lands.get_or_insert(Lands::behind_fence()));
        Ok(())
    }

    /// [`raise_fence`](Self::raise_fence) for a plain thread.
    pub fn raise_fence_blocking<E>(
        &self,
        raise: impl FnOnce(Token) -> Result<(), E>,
    ) -> Result<(), E> {
        block_on(self.raise_fence(|token| core::future::ready(raise(token))))
    }

    /// Hands the environment to a new owner at the next epoch, durably. This one and its clones are
    /// fenced.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may leave the environment with no owner. It can be claimed again.
    pub async fn replace(&self) -> Result<Self, JournalError> {
        self.succeed(Wait::Async).await
    }

    /// [`replace`](Self::replace) for a plain thread.
    pub fn replace_blocking(&self) -> Result<Self, JournalError> {
        block_on(self.succeed(Wait::Blocking))
    }

    /// Gives the environment up, durably. Outcomes of its running effects are still accepted, and a
    /// later owner can adopt it. Closing twice is harmless.
    ///
    /// # Errors
    ///
    /// [`ClaimError::NotHeld`](crate::fencing::ClaimError::NotHeld) if a later owner has it, whose
    /// hold is left alone.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn close(&self) -> Result<(), JournalError> {
        self.release(Wait::Async).await
    }

    /// [`close`](Self::close) for a plain thread.
    pub fn close_blocking(&self) -> Result<(), JournalError> {
        block_on(self.release(Wait::Blocking))
    }

    /// [`raise_fence`](Self::raise_fence), without declaring anything.
    pub(crate) async fn shut_out_older_tokens<F, E>(
        &self,
        raise: impl FnOnce(Token) -> F,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
    {
        self.claimed().await;
        self.raise_now(raise).await
    }

    pub(super) async fn raise_now<F, E>(&self, raise: impl FnOnce(Token) -> F) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
    {
        let token = self.hold.terms.update(|terms| {
            terms.has_rising_fence = true;
            terms.token
        });
        raise(token).await?;
        self.hold
            .terms
            .update(|terms| terms.fence = terms.fence.max(Some(token.epoch())));
        Ok(())
    }

    pub(crate) fn disown(&self) {
        self.hold.disown();
    }

    pub(crate) fn is_member(&self) -> bool {
        self.hold.terms().is_member
    }

    /// Gives this owner's reconcilers the means to raise a fence, and what to do before they move
    /// it to a new token.
    pub(crate) fn set_fence(&self, announce: Raise, raise: Raise) {
        drop(self.hold.announce.with(|slot| slot.replace(announce)));
        drop(self.hold.raise.with(|slot| slot.replace(raise)));
    }

    async fn take(
        journal: &Journal,
        claim: Claim,
        environment: Environment,
        wait: Wait,
    ) -> Result<Self, JournalError> {
        check_len(TextField::Name, environment.name.len())?;
        if journal.must_defer(claim) {
            return Ok(Self::waiting(journal, claim, environment));
        }
        let (flights, rows) = (journal.flights().clone(), journal.rows());
        let joins = matches!(claim, Claim::Join | Claim::Rejoin(_));
        let table = rows.filter(|_| joins).map(|rows| rows.table.clone());
        let hold = journal.flights().call(|backend, reply: Reply<Arc<Hold>>| {
            // Made in the reply, so that an answer that nobody awaits lets the environment go.
            let hold = move |(token, environment)| {
                let hold = Arc::new(Hold::new(environment, token, flights.condition.clone()));
                if let Some(table) = table {
                    membership::keep(&hold, flights, table);
                }
                hold
            };
            backend.claim(
                claim,
                environment,
                wait,
                Box::new(|claimed| reply(claimed.map(hold))),
            );
        });
        Ok(Self {
            hold: hold.await?,
            journal: journal.clone(),
        })
    }

    async fn succeed(&self, wait: Wait) -> Result<Self, JournalError> {
        self.claimed().await;
        let (terms, environment) = (self.hold.terms(), self.hold.environment.clone());
        let next = Self::take(&self.journal, terms.succession(), environment, wait).await?;
        next.hold.terms.update(|next| next.lands = terms.lands);
        Ok(next)
    }

    async fn release(&self, wait: Wait) -> Result<(), JournalError> {
        self.claimed().await;
        self.journal
            .flights()
            .call(|backend, reply| backend.release(self.token(), wait, reply))
            .await
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Owner").field(&self.token()).finish()
    }
}
