//! An owner in a process that is replacing another. It makes its claim once that one has left.
//!
//! Until then it fences nobody, so a successor that fails costs its predecessor nothing. What needs
//! a token waits.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use super::hold::Hold;
use super::journal::Journal;
use super::owner::Owner;
use crate::BoxError;
use crate::error::Chain;
use crate::fencing::{Claim, Epoch, Token};
use crate::journal::backend::predecessor;
use crate::journal::store::{StoreError, StoreErrorKind};
use crate::journal::values::{Environment, JournalError};
use crate::runtime::{Spawner, Threads};
use crate::scope::lend::{LongWait, lend_during};
use crate::scope::{Scope, StepError};
use crate::sync::{Lock, first};
use crate::telemetry::log;
use crate::time::{Clock, Timer};

const RETRY: Duration = Duration::from_millis(250);

impl Journal {
    /// Whether `claim` would fence a predecessor that is still at work, or cannot be stored yet.
    pub(super) fn must_defer(&self, claim: Claim) -> bool {
        match self.rows() {
            Some(_) => matches!(claim, Claim::Either | Claim::Adopt) && predecessor::is_present(),
            None => self.is_waiting(),
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.flights().condition.is_waiting()
    }

    /// Waits until the store is this process's, with the request's permits lent meanwhile.
    pub(super) async fn arrived(&self) -> Result<(), JournalError> {
        if !self.is_waiting() {
            return Ok(());
        }
        let arrived = Box::pin(lend_during(self.flights().condition.arrival())).await;
        arrived.map_err(|error| StoreError::new(StoreErrorKind::Unavailable, error))?
    }
}

impl Owner {
    /// Whether this process is replacing another in an upgrade, which still has the
    /// environment. Dispatches wait until it has left, and [`token`](Self::token) means nothing
    /// yet.
    ///
    /// The other leaves only once this one is ready. So while this is true, the boot must not
    /// dispatch, reconcile or raise a fence: leave that to a [`Reconciler`](super::Reconciler).
    pub fn is_waiting(&self) -> bool {
        self.hold.terms().is_waiting
    }

    pub(super) fn waiting(journal: &Journal, claim: Claim, environment: Environment) -> Self {
        let token = Token::new(environment.id, Epoch::FIRST);
        let hold = Hold::new(environment, token, journal.flights().condition.clone());
        hold.terms.update(|terms| terms.is_waiting = true);
        let owner = Self {
            hold: Arc::new(hold),
            journal: journal.clone(),
        };
        let (own, cause) = (owner.clone(), LongWait::new());
        Threads.spawn_isolated(Box::pin(async move {
            own.succeed_predecessor(claim).await;
            let age = own.hold.terms.update(|terms| {
                terms.is_waiting = false;
                terms.forget_after
            });
            drop(cause);
            if let Some(age) = age.filter(|_| own.authorize().is_ok())
                && let Err(error) = own.store_age(age).await
            {
                log!(
                    WARN,
                    error = Chain(&error),
                    "cannot store the age at which to forget"
                );
            }
        }));
        owner
    }

    /// Waits until the claim has been made, or never will be. It does not keep the journal open.
    pub(crate) fn claimed(&self) -> impl Future<Output = ()> + Send + use<> {
        let hold = self.hold.clone();
        async move { hold.terms.until(|it| (!it.is_waiting).then_some(())).await }
    }

    /// [`Owner::claimed`] for a request, which lends its permits and is told if the journal fails.
    pub(crate) async fn wait_for_claim(
        &self,
        scope: &Scope,
    ) -> Result<Result<(), JournalError>, StepError> {
        if !self.is_waiting() {
            return Ok(Ok(()));
        }
        let claimed = async {
            self.claimed().await;
            Ok(())
        };
        let failed = async { Err(self.journal.flights().condition.failure().await) };
        Box::pin(scope.run(lend_during(first(claimed, failed)))).await?
    }

    async fn succeed_predecessor(&self, claim: Claim) {
        let condition = &self.journal.flights().condition;
        while !predecessor::leaves_within(RETRY) {
            if condition.is_closing() {
                return;
            }
        }
        let (environment, warnings) = (self.environment(), log::Throttle::default());
        let mut claim = claim;
        while !condition.is_closing() {
            let Err(error) = self.claim_now(&mut claim).await else {
                return log!(
                    INFO,
                    "this process now owns {environment}, at epoch {}",
                    self.epoch()
                );
            };
            if let Some(JournalError::Claim(_) | JournalError::Refused(_)) = error.downcast_ref() {
                return log!(
                    ERROR,
                    error = Chain(&*error),
                    "cannot take {environment} over"
                );
            }
            if warnings.admit(Threads.now()).is_some() {
                log!(
                    WARN,
                    error = Chain(&*error),
                    "cannot take {environment} over yet"
                );
            }
            Threads.sleep(RETRY).await;
        }
    }

    /// It can be repeated after a failure at any step.
    async fn claim_now(&self, claim: &mut Claim) -> Result<(), BoxError> {
        let (hold, flights) = (&self.hold, self.journal.flights());
        flights.condition.arrival().await?;
        if flights.condition.check(self.token()).is_err() {
            if let Some(announce) = hold.announce.with(|it| it.clone()) {
                let known = self.journal.environment(hold.environment.id).await?;
                let next = known.and_then(|known| known.epoch().next());
                announce(Token::new(
                    hold.environment.id,
                    next.unwrap_or(Epoch::FIRST),
                ))
                .await?;
            }
            let claimed = hold.renew(flights, *claim).await;
            // One that is in doubt may have registered it.
            *claim = Claim::Either;
            claimed?;
        }
        if let Some(raise) = hold.raise.with(|it| it.clone()) {
            self.raise_now(|token| raise(token)).await?;
        }
        Ok(())
    }
}
