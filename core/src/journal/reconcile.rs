//! Settling unknown attempts by a reconciler that looks at the resource.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::examine::{Examination, Examine, Survey};
use super::finish::{Ending, Running};
use super::queue::{Wait, block_on};
use super::rules::{TextField, check_len};
use super::{Outcome, Owner, ReconcileError, Unknown, Verdict, Witness};
use crate::BoxError;
use crate::runtime::{Panic, catch_panic};
use crate::scope::Scope;

/// What a reconciler found out about an unknown attempt. One that cannot tell returns an error instead.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// The outcome is certain.
    Certain(Outcome),
    /// The resource shows no trace of it.
    ///
    /// A sender that is only paused could still land it. So this settles the attempt as not applied only if its owner
    /// is proved dead by the store's lock, or is shut out by a [raised fence](Owner::raise_fence).
    NotFound,
}

impl Finding {
    /// The effect happened. Repeats of the action are given `receipt`, of at most 1 KiB.
    pub fn applied(receipt: impl Into<Vec<u8>>) -> Self {
        Self::Certain(Outcome::applied(receipt))
    }
}

/// Why an attempt is still unknown after reconciling.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unresolved {
    /// The reconciler returned an error, or a receipt that is too long.
    #[error("the reconciler could not tell: {0}")]
    CannotTell(BoxError),
    /// It was not found, but its owner is neither known to be dead nor fenced out.
    #[error("it was not found, but its owner may still apply it")]
    OwnerMayBeAlive,
    /// The reconciler panicked.
    #[error("the reconciler {0}")]
    Panicked(Panic),
    /// It has crashed its reconciler too often, and waits for an operator.
    #[error("it kept crashing its reconciler, and waits for an operator")]
    Parked,
}

/// What one round of reconciling did.
#[derive(Debug, Default)]
pub struct Reconciled {
    applied: usize,
    not_applied: usize,
    unresolved: Vec<(Unknown, Unresolved)>,
}

impl Reconciled {
    /// How many attempts it settled as applied.
    pub fn applied(&self) -> usize {
        self.applied
    }

    /// How many attempts it settled as not applied.
    pub fn not_applied(&self) -> usize {
        self.not_applied
    }

    /// The attempts that are still unknown, and why.
    pub fn unresolved(&self) -> &[(Unknown, Unresolved)] {
        &self.unresolved
    }

    /// Adds an examination's result, and gives what the journal is to be told.
    fn count(&mut self, unknown: Unknown, result: Result<Outcome, Unresolved>) -> Ending {
        match result {
            Ok(outcome) => {
                match outcome.verdict {
                    Verdict::Applied => self.applied += 1,
                    Verdict::NotApplied => self.not_applied += 1,
                }
                Ending::Observed(outcome, Witness::Reconciler)
            }
            Err(why) => {
                let ending = match why {
                    Unresolved::Panicked(_) => Ending::CannotTell,
                    _ => Ending::Inconclusive,
                };
                self.unresolved.push((unknown, why));
                ending
            }
        }
    }
}

impl Owner {
    /// Shows `reconciler` each unknown attempt in this environment, oldest first, and records what it finds.
    ///
    /// Each examination is recorded before it starts, so an attempt that keeps crashing the reconciler, or the whole
    /// process, is [parked](super::JournalOptions::park_after) and the others get their turn. Intents that earlier
    /// owners never prepared are withdrawn.
    ///
    /// Up to 64 attempts share one commit before they are examined and one after, and are in progress in between.
    /// One that was caught up in a crash is examined alone.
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
        let (shared, owner, park_after) = (
            self.journal().shared(),
            self.token(),
            self.journal().park_after(),
        );
        let mut report = Reconciled::default();
        let mut left = scope
            .run(shared.call(Survey(owner), wait))
            .await??
            .into_iter();
        while !left.as_slice().is_empty() {
            scope.check()?;
            let next = left.as_slice().iter().take(Examine::GROUP);
            let examine = Examine {
                owner,
                keys: next.map(|unknown| unknown.key).collect(),
                park_after,
            };
            let group = scope.run(shared.call(examine, wait)).await??;
            let mut examined = Vec::with_capacity(group.len());
            for (examination, mut unknown) in group.into_iter().zip(&mut left) {
                let (mut running, orphaned) = match examination {
                    Examination::Open(open) => open,
                    Examination::Needless => continue,
                    Examination::Parked => {
                        unknown.parked = true;
                        report.unresolved.push((unknown, Unresolved::Parked));
                        continue;
                    }
                };
                scope.check()?;
                running.start(Ending::Inconclusive)?;
                // Judged before looking: a write that lands between the look and the raising would be missed.
                let shut_out =
                    orphaned || (self.fence_is_raised() && unknown.key.epoch() < owner.epoch());
                let found = scope
                    .run(catch_panic(async { reconciler(unknown.clone()).await }))
                    .await?;
                running.rest(report.count(unknown, conclude(found, shut_out)));
                examined.push(running);
            }
            scope
                .run(Running::end_all(shared, examined, wait))
                .await??;
        }
        Ok(report)
    }
}

fn conclude(
    found: Result<Result<Finding, BoxError>, Panic>,
    shut_out: bool,
) -> Result<Outcome, Unresolved> {
    match found
        .map_err(Unresolved::Panicked)?
        .map_err(Unresolved::CannotTell)?
    {
        Finding::Certain(outcome) => match check_len(TextField::Receipt, outcome.receipt.len()) {
            Ok(()) => Ok(outcome),
            Err(refusal) => Err(Unresolved::CannotTell(Box::new(refusal))),
        },
        Finding::NotFound if shut_out => Ok(Outcome::not_applied("not found")),
        Finding::NotFound => Err(Unresolved::OwnerMayBeAlive),
    }
}
