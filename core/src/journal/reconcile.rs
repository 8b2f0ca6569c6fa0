//! Settling unknown attempts: by a reconciler that looks at the resource, or by an operator.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::dispatch::{Ending, Running};
use super::draft::Draft;
use super::queue::{Wait, block_on};
use super::request::{Done, Request};
use super::rules::{TextField, View, check_len};
use super::{
    Ack, AttemptStage, Event, JournalError, Outcome, Owner, ReconcileError, Unknown, Verdict,
    Violation, Witness,
};
use crate::BoxError;
use crate::fencing::{AttemptKey, EffectKey, Tenure, Token};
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
    /// process, is [parked](super::JournalOptions::park_after) and the others get their turn. Intents that earlier owners
    /// never prepared are withdrawn.
    ///
    /// Up to 64 attempts share one commit before they are examined and one after, and are in progress in between.
    /// One that was caught up in a crash is examined alone.
    ///
    /// Dropping the future, or stopping the scope, drops the reconciler's future and leaves its attempt unknown. That
    /// does not count as a crash, and what was found before it is still recorded.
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
                // Judged before looking: a write that lands between the look and the raising would be missed.
                let shut_out =
                    orphaned || (self.fence_is_raised() && unknown.key.epoch() < owner.epoch());
                let found = scope
                    .run(catch_panic(async { reconciler(unknown.clone()).await }))
                    .await?;
                running.will_end(report.count(unknown, conclude(found, shut_out)));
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

pub(super) struct ListUnknowns;

impl Request for ListUnknowns {
    type Staged = ();
    type Output = Vec<Unknown>;

    // Dispatches later in the same batch would be prepared, and not yet marked as running.
    const ENDS_GROUP: bool = true;

    fn stage(&self, _: &mut Draft<'_>) -> Result<(), JournalError> {
        Ok(())
    }

    fn finish(&self, (): (), Done { engine, .. }: Done<'_>) -> Result<Vec<Unknown>, JournalError> {
        let unknowns = engine.fold.unknowns(&mut *engine.store, |attempt, _| {
            !engine.running.contains_key(&attempt)
        });
        engine.checked(unknowns)
    }
}

/// Withdraws the intents that earlier owners left, and lists the environment's unknowns.
struct Survey(Token);

impl Survey {
    /// Any more wait for the next round, or for a dispatch of their action.
    const WITHDRAWALS: usize = 8192;
}

impl Request for Survey {
    type Staged = ();
    type Output = Vec<Unknown>;

    const ENDS_GROUP: bool = true;

    fn payload_len(&self) -> usize {
        Self::WITHDRAWALS * 64
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<(), JournalError> {
        let environment = self.0.environment();
        Tenure::check(draft.tenure(environment), self.0).map_err(Violation::Fenced)?;
        let is_earlier =
            |token: Token| token.environment() == environment && token.epoch() < self.0.epoch();
        let stale = draft
            .fold
            .ladder
            .unsettled
            .iter()
            .filter_map(|(action, _)| {
                let now = draft.standing(*action)?;
                let attempt = action.attempt(now.attempt);
                (now.stage == AttemptStage::Admitted && now.token.is_some_and(is_earlier))
                    .then_some(Event::Withdrawn { attempt })
            });
        let stale: Vec<_> = stale.take(Self::WITHDRAWALS).collect();
        draft.write(stale.iter().copied())
    }

    fn finish(&self, (): (), Done { engine, .. }: Done<'_>) -> Result<Vec<Unknown>, JournalError> {
        let unknowns = engine
            .fold
            .unknowns(&mut *engine.store, |attempt, environment| {
                environment == self.0.environment() && !engine.running.contains_key(&attempt)
            });
        engine.checked(unknowns)
    }
}

/// Records that a reconciler is about to look at the first few of some attempts, and parks those that are due.
///
/// A crash is a strike against the whole group. So an attempt goes alone if it has a strike, or if one would park it.
struct Examine {
    owner: Token,
    keys: Vec<EffectKey>,
    park_after: u8,
}

impl Examine {
    /// Also the most attempts that one crash sends the slow way.
    const GROUP: usize = 64;
}

enum Examination<T> {
    Open(T),
    /// It has been settled or taken up since it was listed.
    Needless,
    Parked,
}

impl Request for Examine {
    /// The number of each attempt's intent.
    type Staged = Vec<Examination<u64>>;
    /// Each attempt, and whether the store's lock proves its owner dead. There is at least one.
    type Output = Vec<Examination<(Running, bool)>>;

    const ENDS_GROUP: bool = true;

    fn payload_len(&self) -> usize {
        self.keys.len() * 64
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Self::Staged, JournalError> {
        Tenure::check(draft.tenure(self.owner.environment()), self.owner)
            .map_err(Violation::Fenced)?;
        let (mut group, mut events, mut any_open) = (Vec::new(), Vec::new(), false);
        for key in &self.keys {
            let attempt = key.attempt();
            let same = draft.standing(attempt.action());
            let same = same
                .filter(|now| now.attempt == attempt.number() && now.token == Some(key.token()));
            match same.filter(|now| now.stage.is_unknown() && !draft.is_running(attempt)) {
                None => group.push(Examination::Needless),
                Some(now) if now.stage == AttemptStage::Parked => group.push(Examination::Parked),
                Some(now) if now.strikes >= self.park_after => {
                    events.push(Event::Parked { attempt });
                    group.push(Examination::Parked);
                }
                Some(now) => {
                    let alone = now.strikes > 0 || self.park_after == 1;
                    if !(alone && any_open) {
                        events.push(Event::Examining { attempt });
                        group.push(Examination::Open(now.admitted_at));
                        any_open = true;
                    }
                    if alone {
                        break;
                    }
                }
            }
        }
        if !events.is_empty() {
            draft.write(events.iter().copied())?;
        }
        Ok(group)
    }

    fn finish(&self, staged: Self::Staged, done: Done<'_>) -> Result<Self::Output, JournalError> {
        let group = staged.into_iter().zip(&self.keys);
        let group = group.map(|(examination, key)| match examination {
            Examination::Open(admitted_at) => {
                let orphaned = done.engine.orphans.contains(&admitted_at);
                let done = Done {
                    engine: &mut *done.engine,
                    ..done
                };
                Examination::Open((Running::new(*key, Ending::Inconclusive, done), orphaned))
            }
            Examination::Needless => Examination::Needless,
            Examination::Parked => Examination::Parked,
        });
        Ok(group.collect())
    }
}

pub(super) struct Resolve {
    attempt: AttemptKey,
    outcome: Outcome,
}

impl Resolve {
    pub(super) fn new(attempt: AttemptKey, outcome: Outcome) -> Result<Self, JournalError> {
        check_len(TextField::Receipt, outcome.receipt.len())?;
        Ok(Self { attempt, outcome })
    }
}

impl Request for Resolve {
    type Staged = ();
    type Output = Ack;

    fn payload_len(&self) -> usize {
        self.outcome.receipt.len()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<(), JournalError> {
        let Self {
            attempt,
            outcome: Outcome {
                verdict,
                ref receipt,
            },
        } = *self;
        if draft.is_running(attempt) {
            return Err(JournalError::InProgress { attempt });
        }
        draft.write([Event::Observed {
            attempt,
            verdict,
            witness: Witness::Operator,
            receipt,
        }])
    }

    fn finish(&self, (): (), done: Done<'_>) -> Result<Ack, JournalError> {
        Ok(done.ack)
    }
}
