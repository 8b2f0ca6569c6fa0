//! The reconciler that keeps running.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::future::poll_fn;
use core::pin::pin;
use core::time::Duration;

use super::finding::{Finding, Reconciled};
use super::hold::Raise;
use super::owner::Owner;
use super::reconcile::LARGE_GROUP;
use super::rounds::Rounds;
use crate::error::Chain;
use crate::fencing::{Claim, Epoch, Fenced, Token};
use crate::journal::backend::Wait;
use crate::journal::flights::Listed;
use crate::journal::model::{Lands, Violation};
use crate::journal::values::{JournalError, ReconcileError, Unknown};
use crate::runtime::{Panic, catch_panic};
use crate::scope::Scope;
use crate::sync::Lock;
use crate::telemetry::log;
use crate::time::{Clock, Instant, Timer};
use crate::{BoxError, SettingError};

/// How long new dispatches are held back for running effects, before the owner's epoch moves on.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// The least time between two such moves.
const RENEWAL_GAP: Duration = Duration::from_secs(5);

/// Keeps settling an owner's unknown attempts, by asking the resource what became of each.
///
/// Look-ups run side by side, each with a time limit. An attempt that stays unknown is looked up
/// again after a pause that doubles up to a minute.
///
/// ```
/// use tidegate_core::journal::{Finding, Journal, Lands, Reconciler, Unknown};
/// # use std::time::Duration;
/// # use tidegate_core::{BoxError, runtime::{Threads, block_on}, scope::Scope};
/// # async fn find_charge(_: String) -> Result<Option<String>, BoxError> { Ok(None) }
/// # block_on(async {
/// # let scope = Scope::root(Threads).child_within("example", Duration::from_millis(1))?;
///
/// let payments = Journal::memory().claim("payments").await?;
/// payments.declare(Lands::within(Duration::from_secs(60)))?;
/// let stopped = Reconciler::new(&payments).run(&scope, async |unknown: Unknown| {
///     let charge = find_charge(unknown.idempotency_key().to_string()).await?;
///     Ok(charge.map_or(Finding::NotFound, Finding::applied))
/// });
/// eprintln!("{}", stopped.await);
/// # Ok::<(), BoxError>(()) }).unwrap();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Reconciler {
    owner: Owner,
    pause: Duration,
    time_limit: Duration,
    raise: Option<Raise>,
}

/// What a run remembers of the fence.
struct Fencing {
    next_renewal: Instant,
    is_in_doubt: bool,
    is_failing: bool,
}

impl Reconciler {
    /// A reconciler for the environment of `owner`.
    pub fn new(owner: &Owner) -> Self {
        Self {
            owner: owner.clone(),
            pause: Duration::from_secs(1),
            time_limit: Duration::from_secs(10),
            raise: owner.hold.raise.with(|raise| raise.clone()),
        }
    }

    /// How long it waits between rounds. The default is 1 s, and zero is refused.
    pub fn every(mut self, pause: Duration) -> Self {
        self.pause = pause;
        self
    }

    /// How long one look-up, or one raising of the fence, may take. The default is 10 s, and zero
    /// is refused.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Gives it the means to raise the resource's fence. An owner that took over in PostgreSQL has
    /// that of its database already.
    ///
    /// It raises the fence when it starts. To settle one of this owner's own attempts that was made
    /// [behind the fence](Lands::behind_fence), it moves the owner to its next epoch and raises the
    /// fence again. New dispatches wait up to 1 s for that, and it happens at most every 5 s.
    ///
    /// Such a fence lets only the newest token pass, so it needs a sole owner. A
    /// [member](super::Journal::join) has its database's, and leaves and joins again instead.
    pub fn fence<F>(
        mut self,
        raise: impl FnOnce(Token) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.raise = Some(Arc::new(move |token| Box::pin(raise.clone()(token))));
        self
    }

    /// Runs a clone of `ask` for each unknown attempt, until the scope is stopped, the owner is
    /// replaced or the journal is closed. It gives the reason.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the running look-ups. That does not count as a crash.
    pub async fn run<F>(
        self,
        scope: &Scope,
        ask: impl FnOnce(Unknown) -> F + Clone,
    ) -> ReconcileError
    where
        F: Future<Output = Result<Finding, BoxError>>,
    {
        let ask = move |mut group: Vec<Unknown>| async move {
            let unknown = group.pop().ok_or("there is nothing to look up")?;
            Ok(alloc::vec![ask(unknown).await?])
        };
        self.drive(scope, 1, ask).await
    }

    /// Like [`run`](Self::run), for a resource that is best read once for many attempts. `ask` is
    /// given all that are due, up to 16,384, and gives a finding for each, in order.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the running look-ups. That does not count as a crash.
    pub async fn run_in_groups<F>(
        self,
        scope: &Scope,
        ask: impl FnOnce(Vec<Unknown>) -> F + Clone,
    ) -> ReconcileError
    where
        F: Future<Output = Result<Vec<Finding>, BoxError>>,
    {
        self.drive(scope, LARGE_GROUP, ask).await
    }

    /// Gives its owner, if its settings are in range.
    pub(crate) fn check(&self) -> Result<&Owner, SettingError> {
        SettingError::check_nonzero("the pause between rounds", self.pause)?;
        SettingError::check_nonzero("the time limit", self.time_limit)?;
        Ok(&self.owner)
    }

    /// Rounds that look nothing up, for as long as no reconciler is running.
    pub(crate) async fn watch(self, scope: &Scope) -> ReconcileError {
        loop {
            if self.owner.hold.terms().reconcilers == 0
                && let Err(ended) = self.list(scope).await
            {
                return ended;
            }
            if let Err(stopped) = scope.sleep(self.pause).await {
                return stopped.into();
            }
        }
    }

    async fn drive<F>(
        self,
        scope: &Scope,
        group: usize,
        ask: impl FnOnce(Vec<Unknown>) -> F + Clone,
    ) -> ReconcileError
    where
        F: Future<Output = Result<Vec<Finding>, BoxError>>,
    {
        struct Counted<'a>(&'a Owner);

        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.hold.terms.update(|terms| terms.reconcilers -= 1);
            }
        }

        if let Err(error) = self.check() {
            return error.into();
        }
        self.owner.hold.terms.update(|terms| terms.reconcilers += 1);
        let (this, _counted) = (&self, Counted(&self.owner));
        let mut rounds = Rounds::new(group, self.pause, self.owner.journal().park_after());
        let mut start = move |group| this.look_up(scope, group, ask.clone());
        let mut fencing = Fencing {
            next_renewal: Instant::ZERO,
            is_in_doubt: false,
            is_failing: false,
        };
        let (mut pause, mut fence) = (Duration::ZERO, None);
        loop {
            let sleep = scope.sleep(pause);
            let mut next = pin!(async {
                sleep.await?;
                self.next_round(scope, &mut fencing).await
            });
            let listed = poll_fn(|cx| {
                rounds.poll(cx, scope.timer().now(), &mut start);
                next.as_mut().poll(cx)
            });
            let listed = match listed.await {
                Ok(listed) => listed,
                Err(ended) => return ended,
            };
            // A fence that has risen may settle what the last look-up could not.
            let (terms, now) = (self.owner.hold.terms(), scope.timer().now());
            let has_risen = core::mem::replace(&mut fence, terms.fence) != terms.fence;
            pause = rounds.begin(listed, terms, now, has_risen);
        }
    }

    async fn next_round(
        &self,
        scope: &Scope,
        fencing: &mut Fencing,
    ) -> Result<Vec<Listed>, ReconcileError> {
        let owner = &self.owner;
        if fencing.is_in_doubt {
            // If the last move was committed after all, the later epoch is this owner's own.
            let mut renewed = scope
                .run(self.renew(scope, Claim::Replace(owner.epoch())))
                .await?;
            if let Err(JournalError::Claim(_)) = renewed {
                renewed = scope.run(self.renew(scope, Claim::Retake)).await?;
            }
            fencing.is_in_doubt = is_in_doubt(&renewed);
            if fencing.is_in_doubt {
                return Ok(Vec::new());
            }
        }
        let listed = self.list(scope).await?;
        let terms = owner.hold.terms();
        let is_own = |listed: &Listed| {
            let unknown = &listed.unknown;
            unknown.key().token() == terms.token
                && !unknown.is_parked()
                && unknown.0.lands_or(terms.lands) == Some(Lands::behind_fence())
        };
        // A new epoch is of no use while the fence cannot be raised to the present one.
        let can_shut_out = match &self.raise {
            Some(_) => terms.fence == Some(terms.token.epoch()),
            None => terms.is_member && !terms.has_rising_fence,
        };
        if can_shut_out && fencing.next_renewal <= scope.timer().now() && listed.iter().any(is_own)
        {
            let renewed = scope.run(self.renew(scope, terms.succession())).await?;
            // A member that joined without hearing of it does no harm, and its lease runs out.
            fencing.is_in_doubt = !terms.is_member && is_in_doubt(&renewed);
            fencing.next_renewal = scope.timer().now() + RENEWAL_GAP;
        }
        if let Some(raise) = &self.raise
            && owner.hold.terms().fence < Some(owner.epoch())
        {
            let raising = owner.shut_out_older_tokens(|token| async move {
                self.limited(scope, || raise(token)).await?
            });
            let raised: Result<(), BoxError> = scope.run(raising).await?;
            if let (Err(error), false) = (&raised, fencing.is_failing) {
                log!(
                    WARN,
                    error = Chain(&**error),
                    "the fence could not be raised"
                );
            }
            fencing.is_failing = raised.is_err();
        }
        Ok(listed)
    }

    /// Lets running effects end first if they are quick, since the fence will refuse their token.
    async fn renew(&self, scope: &Scope, claim: Claim) -> Result<(), JournalError> {
        /// Lets dispatches go on, if the wait is dropped.
        struct HeldBack<'a>(&'a Owner);

        impl Drop for HeldBack<'_> {
            fn drop(&mut self) {
                self.0.hold.terms.update(|terms| terms.is_renewing = false);
            }
        }

        let (owner, timer) = (&self.owner, scope.timer());
        let (environment, condition) = (
            owner.hold.environment.id,
            &owner.journal().flights().condition,
        );
        let next = condition
            .broker(|broker| broker.epoch(environment))
            .and_then(Epoch::next);
        if let (Some(announce), Some(next)) = (owner.hold.announce.with(|it| it.clone()), next) {
            let announced = self
                .limited(scope, || announce(Token::new(environment, next)))
                .await;
            announced
                .ok()
                .and_then(Result::ok)
                .ok_or(JournalError::Contended)?;
        }
        owner.hold.terms.update(|terms| terms.is_renewing = true);
        let (held_back, until) = (HeldBack(owner), timer.now() + QUIET_WAIT);
        while owner
            .journal()
            .flights()
            .is_running_in(owner.hold.environment.id)
            && timer.now() < until
        {
            timer.sleep(QUIET_WAIT / 100).await;
        }
        drop(held_back);
        owner.hold.renew(owner.journal().flights(), claim).await
    }

    /// A store that is failing has said so in the log, and the next round tries again.
    async fn list(&self, scope: &Scope) -> Result<Vec<Listed>, ReconcileError> {
        scope.run(self.owner.claimed()).await?;
        let token = self.owner.token();
        match scope.run(self.owner.survey(scope, Wait::Async)).await? {
            Ok(listed) => Ok(listed),
            Err(JournalError::Refused(Violation::Fenced(Fenced::LeaseLost { .. }))) => {
                Ok(Vec::new())
            }
            Err(error @ (JournalError::Closed | JournalError::Refused(_)))
                if !self.owner.hold.has_moved_on(token) =>
            {
                Err(error.into())
            }
            Err(_) => Ok(Vec::new()),
        }
    }

    async fn look_up<F>(
        &self,
        scope: &Scope,
        group: Vec<Listed>,
        ask: impl FnOnce(Vec<Unknown>) -> F,
    ) -> Reconciled
    where
        F: Future<Output = Result<Vec<Finding>, BoxError>>,
    {
        let mut report = Reconciled::default();
        let ask = |unknowns| self.limited(scope, || ask(unknowns));
        let looked_up = self.owner.look_up_group(scope, &group, &mut report, ask);
        let _owed_or_left_for_the_next_round = looked_up.await;
        report
    }

    /// Runs the program's own code, within the time limit.
    async fn limited<T, F>(
        &self,
        scope: &Scope,
        call: impl FnOnce() -> F,
    ) -> Result<Result<T, BoxError>, Panic>
    where
        F: Future<Output = Result<T, BoxError>>,
    {
        catch_panic(async { scope.timer().timeout(self.time_limit, call()).await? }).await
    }
}

/// Whether a move to the next epoch must be tried again before anything else.
fn is_in_doubt(renewed: &Result<(), JournalError>) -> bool {
    !matches!(
        renewed,
        Ok(()) | Err(JournalError::Claim(_) | JournalError::Closed | JournalError::Refused(_))
    )
}

impl From<&Owner> for Reconciler {
    fn from(owner: &Owner) -> Self {
        Self::new(owner)
    }
}

impl fmt::Debug for Reconciler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reconciler")
            .field("owner", &self.owner)
            .field("pause", &self.pause)
            .field("time_limit", &self.time_limit)
            .finish_non_exhaustive()
    }
}
