//! One round of settling unknown attempts, by a reconciler that looks at the resource.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::finding::{Finding, Reconciled, Unresolved, conclude, may_land};
use super::owner::Owner;
use crate::BoxError;
use crate::error::Chain;
use crate::journal::backend::{Examination, Wait};
use crate::journal::flights::{Listed, Ticket};
use crate::journal::model::AttemptStage;
use crate::journal::queue::block_on;
use crate::journal::values::{ActionStatus, JournalError, ReconcileError, Unknown};
use crate::runtime::{Panic, catch_panic};
use crate::scope::Scope;
use crate::telemetry::metrics;
use crate::time::Clock;

/// How many attempts share a commit. It is also the most that one crash sends the slow way.
const GROUP: usize = 64;
/// The most attempts that share one look-up.
pub(super) const LARGE_GROUP: usize = 16_384;

impl Owner {
    /// Shows `reconciler` each unknown attempt in this environment, oldest first, and records what
    /// it finds. This is one round. A [`Reconciler`](super::Reconciler) keeps running.
    ///
    /// Each examination is recorded before it starts, so an attempt that keeps crashing the
    /// reconciler, or the whole process, is [parked](super::JournalOptions::park_after) and the
    /// others get their turn. Intents that earlier owners never prepared are withdrawn.
    ///
    /// Up to 64 attempts share one commit before they are examined and one after, and are in
    /// progress in between. One that was caught up in a crash is examined alone.
    ///
    /// ```
    /// use tidegate_core::journal::{Action, Finding, Journal};
    /// # use tidegate_core::{runtime::{Threads, block_on}, scope::Scope};
    /// # block_on(async {
    /// # let scope = Scope::root(Threads);
    /// # let mail = Journal::memory().claim("mail").await?;
    /// # let _ = mail.dispatch(&scope, Action::new("welcome-ada", ""), async |_| Err("no reply".into())).await;
    ///
    /// let sent = ["welcome-ada"];
    /// let round = mail.reconcile(&scope, async |unknown| {
    ///     Ok(if sent.contains(&unknown.name()) { Finding::applied("") } else { Finding::NotFound })
    /// });
    /// assert_eq!(round.await?.applied(), 1);
    /// # Ok::<(), tidegate_core::BoxError>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future, or stopping the scope, drops the reconciler's future and leaves its
    /// attempt unknown. That does not count as a crash, and what was found before it is still
    /// recorded.
    pub async fn reconcile<F>(
        &self,
        scope: &Scope,
        reconciler: impl FnMut(Unknown) -> F,
    ) -> Result<Reconciled, ReconcileError>
    where
        F: Future<Output = Result<Finding, BoxError>>,
    {
        self.examine_all(scope, reconciler, Wait::Async).await
    }

    /// [`reconcile`](Self::reconcile) for a plain thread.
    pub fn reconcile_blocking(
        &self,
        scope: &Scope,
        mut reconciler: impl FnMut(Unknown) -> Result<Finding, BoxError>,
    ) -> Result<Reconciled, ReconcileError> {
        block_on(self.examine_all(
            scope,
            |unknown| core::future::ready(reconciler(unknown)),
            Wait::Blocking,
        ))
    }

    /// Like [`reconcile`](Self::reconcile), for a resource that is best read once for many
    /// attempts. `ask` is given up to 16,384 of them, and gives a finding for each, in order.
    ///
    /// # Cancel safety
    ///
    /// As for [`reconcile`](Self::reconcile).
    pub async fn reconcile_in_groups<F>(
        &self,
        scope: &Scope,
        ask: impl FnOnce(Vec<Unknown>) -> F + Clone,
    ) -> Result<Reconciled, ReconcileError>
    where
        F: Future<Output = Result<Vec<Finding>, BoxError>>,
    {
        scope.check()?;
        let (mut report, park_after) = (Reconciled::default(), self.journal().park_after());
        let mut listed = scope.run(self.survey(scope, Wait::Async)).await??;
        listed.retain(|listed| !listed.is_in_hand);
        for group in groups(&listed, park_after, LARGE_GROUP) {
            let ask = |unknowns| catch_panic(async { ask.clone()(unknowns).await });
            scope
                .run(self.look_up_group(scope, group, &mut report, ask))
                .await??;
        }
        Ok(report)
    }

    /// Takes a group up, has `ask` look at all of it at once, and records what that finds.
    pub(super) async fn look_up_group<F>(
        &self,
        scope: &Scope,
        group: &[Listed],
        report: &mut Reconciled,
        ask: impl FnOnce(Vec<Unknown>) -> F,
    ) -> Result<(), JournalError>
    where
        F: Future<Output = Result<Result<Vec<Finding>, BoxError>, Panic>>,
    {
        let mut open = self.take_up(group, report, Wait::Async).await?;
        open.retain_mut(|(_, ticket)| ticket.start_look_up().is_ok());
        if open.is_empty() {
            return Ok(());
        }
        let (terms, began_at) = (self.hold.terms(), scope.timer().now());
        let unknowns = open.iter().map(|(listed, _)| listed.unknown.clone());
        let asked = ask(unknowns.collect());
        let found = asked.await.map(|found| {
            found.and_then(|found| match (found.len(), open.len()) {
                (given, wanted) if given == wanted => Ok(found),
                (given, wanted) => {
                    Err(alloc::format!("it gave {given} findings for {wanted} attempts").into())
                }
            })
        });
        for (index, (listed, ticket)) in open.iter_mut().enumerate() {
            let result = match &found {
                Ok(Ok(found)) => conclude(found[index].clone(), may_land(listed, terms, began_at)),
                Ok(Err(error)) => Err(Unresolved::CannotTell(Chain(&**error).to_string().into())),
                Err(panic) => Err(Unresolved::Panicked(panic.clone())),
            };
            ticket.rest(report.count(listed.unknown.clone(), result));
        }
        let tickets = open.into_iter().map(|(_, ticket)| ticket).collect();
        Ticket::end_all(self.journal().flights(), tickets, Wait::Async).await
    }

    async fn examine_all<F>(
        &self,
        scope: &Scope,
        mut reconciler: impl FnMut(Unknown) -> F,
        wait: Wait,
    ) -> Result<Reconciled, ReconcileError>
    where
        F: Future<Output = Result<Finding, BoxError>>,
    {
        scope.check()?;
        let (flights, park_after) = (self.journal().flights(), self.journal().park_after());
        let mut report = Reconciled::default();
        let mut listed = scope.run(self.survey(scope, wait)).await??;
        listed.retain(|listed| !listed.is_in_hand);
        for group in groups(&listed, park_after, GROUP) {
            scope.check()?;
            let mut examined = Vec::with_capacity(group.len());
            for (listed, mut ticket) in scope.run(self.take_up(group, &mut report, wait)).await?? {
                scope.check()?;
                ticket.start_look_up()?;
                let may_land = may_land(listed, self.hold.terms(), scope.timer().now());
                let found = scope
                    .run(catch_panic(async {
                        reconciler(listed.unknown.clone()).await
                    }))
                    .await?;
                let found = found
                    .map_err(Unresolved::Panicked)
                    .and_then(|found| found.map_err(Unresolved::CannotTell));
                let result = found.and_then(|finding| conclude(finding, may_land));
                if let Err(why @ Unresolved::Undeclared) = &result {
                    listed.unknown.0.warn_of("is still unknown", why);
                }
                ticket.rest(report.count(listed.unknown.clone(), result));
                examined.push(ticket);
            }
            scope
                .run(Ticket::end_all(flights, examined, wait))
                .await??;
        }
        Ok(report)
    }

    /// Lists the environment's unknowns, logs the new ones, and sets the gauges.
    pub(super) async fn survey(
        &self,
        scope: &Scope,
        wait: Wait,
    ) -> Result<Vec<Listed>, JournalError> {
        self.claimed().await;
        let watcher = (self.token(), scope.timer().clone());
        let listed = self
            .journal()
            .flights()
            .unknowns(Some(watcher), wait)
            .await?;
        for unknown in listed
            .iter()
            .filter(|listed| listed.is_new)
            .map(|listed| &listed.unknown)
        {
            let epoch = unknown.key().epoch();
            unknown.0.warn_of(
                "is unknown",
                &format_args!("the owner at epoch {epoch} recorded no outcome"),
            );
        }
        let oldest = listed.iter().map(|listed| listed.unknown.unix_time()).min();
        let age = oldest.map(|oldest| self.journal().unix_time().saturating_sub(oldest));
        let labels = [("environment", &*self.hold.environment.label())];
        metrics::UNKNOWNS.update(&labels, listed.len() as f64);
        metrics::OLDEST_UNKNOWN.update(&labels, age.unwrap_or_default().as_secs_f64());
        Ok(listed)
    }

    /// Records that a group is about to be looked up, and gives those that still need it.
    async fn take_up<'a>(
        &self,
        group: &'a [Listed],
        report: &mut Reconciled,
        wait: Wait,
    ) -> Result<Vec<(&'a Listed, Ticket)>, JournalError> {
        let (journal, unknowns) = (
            self.journal(),
            group.iter().map(|listed| listed.unknown.clone()),
        );
        let examined =
            journal
                .flights()
                .examine(self.token(), unknowns.collect(), journal.park_after(), wait);
        let mut open = Vec::with_capacity(group.len());
        for (listed, examined) in group.iter().zip(examined.await?) {
            match examined {
                Ok(ticket) => open.push((listed, ticket)),
                Err(Examination::Parked) => {
                    let parked = ActionStatus {
                        stage: AttemptStage::Parked,
                        ..(*listed.unknown.0).clone()
                    };
                    report
                        .unresolved
                        .push((Unknown(parked.into()), Unresolved::Parked));
                }
                Err(_) => {}
            }
        }
        Ok(open)
    }
}

/// A crash is a strike against a whole group. So an attempt goes alone if it has a strike, or if
/// one would park it.
fn groups(listed: &[Listed], park_after: u8, size: usize) -> Vec<&[Listed]> {
    let is_clean = |listed: &Listed| listed.unknown.0.strikes == 0 && park_after > 1;
    let runs = listed.chunk_by(|a, b| is_clean(a) && is_clean(b));
    runs.flat_map(|run| run.chunks(size)).collect()
}
