//! Dispatch: authorize, prepare durably, revalidate, run, record.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::draft::Draft;
use super::engine::Engine;
use super::fold::fetch;
use super::queue::{Shared, Wait, block_on};
use super::request::{Answer, Done, Request};
use super::rules::{Fingerprint, TextField, View, check_len};
use super::{
    Action, AttemptStage, DispatchError, Dispatched, Event, Handoff, JournalError, MAX_TEXT_LEN,
    Outcome, Owner, Settlement, Verdict, Violation, Witness,
};
use crate::BoxError;
use crate::fencing::{Attempt, Authority, EffectKey, Tenure, Token};
use crate::runtime::catch_panic;
use crate::scope::Scope;
use crate::sync::Lock;

impl Owner {
    /// Runs `effect` unless `action` has been applied, or may have been.
    ///
    /// The attempt is durably prepared before the effect starts, and its outcome is durable before this returns. The
    /// scope and the epoch are checked before preparing and again just before the effect. A running effect is never
    /// interrupted, since that would leave its outcome unknown: let it watch the scope itself where stopping is safe.
    ///
    /// The effect returns an [`Outcome`] only when it is certain. An error or a panic leaves the attempt unknown, and
    /// the action cannot be dispatched again until that is [reconciled](Self::reconcile).
    ///
    /// Dropping the future before the effect starts records the attempt as not applied. Dropping it during the effect
    /// leaves the attempt unknown. Dropping it later loses only the answer.
    ///
    /// ```
    /// use tidegate_core::journal::{Action, DispatchError, Journal, Outcome};
    /// # use tidegate_core::{runtime::{Threads, block_on}, scope::Scope};
    /// # block_on(async {
    /// # let scope = Scope::root(Threads);
    ///
    /// let mail = Journal::memory().claim("mail").await?;
    /// let welcome = Action::new("welcome-ada", "Hello");
    ///
    /// let lost = mail.dispatch(&scope, welcome.clone(), async |_| Err("no reply".into())).await;
    /// assert!(matches!(lost, Err(DispatchError::Unknown { .. })));
    ///
    /// let again = mail.dispatch(&scope, welcome, async |_| unreachable!()).await;
    /// assert!(matches!(again, Err(DispatchError::Unknown { .. })));
    /// # Ok::<(), tidegate_core::BoxError>(()) }).unwrap();
    /// ```
    pub async fn dispatch<F>(
        &self,
        scope: &Scope,
        action: Action,
        effect: impl FnOnce(Handoff) -> F,
    ) -> Result<Dispatched, DispatchError>
    where
        F: Future<Output = Result<Outcome, BoxError>>,
    {
        let name = action.name.clone();
        reported(name, self.run(scope, action, effect, Wait::Async).await)
    }

    /// [`dispatch`](Self::dispatch) for a plain thread. While this thread is itself committing, the scope cannot end
    /// the wait.
    pub fn dispatch_blocking(
        &self,
        scope: &Scope,
        action: Action,
        effect: impl FnOnce(Handoff) -> Result<Outcome, BoxError>,
    ) -> Result<Dispatched, DispatchError> {
        reported(
            action.name.clone(),
            block_on(self.run(
                scope,
                action,
                |handoff| core::future::ready(effect(handoff)),
                Wait::Blocking,
            )),
        )
    }

    async fn run<F>(
        &self,
        scope: &Scope,
        action: Action,
        effect: impl FnOnce(Handoff) -> F,
        wait: Wait,
    ) -> Result<Dispatched, DispatchError>
    where
        F: Future<Output = Result<Outcome, BoxError>>,
    {
        scope.check()?;
        let authority = self.authorize()?;
        let answer = self
            .journal()
            .shared()
            .submit(Begin::new(self.token(), action)?, wait)?;
        let mut running = match scope.run(answer).await?? {
            Begun::Prepared(running) => running,
            Begun::AlreadyApplied(settlement) => return Ok(Dispatched::AlreadyApplied(settlement)),
        };
        let key = running.key;
        if let Err(refused) = self.revalidate(scope, &authority) {
            // If this cannot be recorded the attempt is unknown, which is safe, and the refusal is still the news.
            drop(running.end(Ending::NeverStarted, wait).await);
            return Err(refused);
        }
        running.if_dropped = Some(Ending::CannotTell);
        let ran = catch_panic(async { effect(Handoff { key, authority }).await }).await;
        match ran.unwrap_or_else(|panic| Err(Box::new(panic))) {
            Ok(outcome) => self.record(running, outcome, wait).await,
            Err(cause) => match (
                running.end(Ending::CannotTell, wait).await,
                self.authorize(),
            ) {
                // A successor has established that nothing happened.
                (Ok(Some(Verdict::NotApplied)), Err(fenced)) => Err(fenced.into()),
                _ => Err(DispatchError::Unknown {
                    name: String::new(),
                    attempt: key.attempt(),
                    cause: Some(cause),
                }),
            },
        }
    }

    fn revalidate(&self, scope: &Scope, authority: &Authority) -> Result<(), DispatchError> {
        let shared = self.journal().shared();
        scope.check()?;
        shared.broker.with(|broker| broker.revalidate(authority))?;
        if shared.is_closing() {
            Err(JournalError::Closed.into())
        } else {
            Ok(())
        }
    }

    async fn record(
        &self,
        running: Running,
        outcome: Outcome,
        wait: Wait,
    ) -> Result<Dispatched, DispatchError> {
        let (key, attempt, verdict, len) = (
            running.key,
            running.key.attempt(),
            outcome.verdict,
            outcome.receipt.len(),
        );
        let receipt = if len > MAX_TEXT_LEN {
            Vec::new()
        } else {
            outcome.receipt
        };
        let ending = Ending::Observed(
            Outcome {
                verdict,
                receipt: receipt.clone(),
            },
            Witness::Effect,
        );
        let recorded = running.end(ending, wait).await;
        if verdict == Verdict::NotApplied && !matches!(recorded, Err(JournalError::Refused(_))) {
            self.authorize()?;
        }
        recorded.map_err(|cause| DispatchError::Unrecorded {
            name: String::new(),
            attempt,
            verdict,
            cause: Box::new(cause),
        })?;
        if len > MAX_TEXT_LEN {
            return Err(DispatchError::ReceiptTooLong {
                name: String::new(),
                attempt,
                verdict,
                len,
            });
        }
        let settlement = Settlement {
            key,
            witness: Witness::Effect,
            receipt,
        };
        Ok(match verdict {
            Verdict::Applied => Dispatched::Applied(settlement),
            Verdict::NotApplied => Dispatched::NotApplied(settlement),
        })
    }
}

fn reported(
    name: String,
    result: Result<Dispatched, DispatchError>,
) -> Result<Dispatched, DispatchError> {
    #[cfg(feature = "metrics")]
    {
        let label = match &result {
            Ok(Dispatched::Applied(_)) => "applied",
            Ok(Dispatched::AlreadyApplied(_)) => "already-applied",
            Ok(Dispatched::NotApplied(_)) => "not-applied",
            Err(DispatchError::Fenced(_)) => "fenced",
            Err(DispatchError::InProgress { .. }) => "in-progress",
            Err(DispatchError::Unknown { .. }) => "unknown",
            Err(_) => "error",
        };
        metrics::counter!("tidegate_journal_dispatches_total", "result" => label).increment(1);
    }
    result.map_err(|error| error.of_action(name))
}

/// Admits and prepares the next attempt at an action, in one batch.
struct Begin {
    token: Token,
    action: Action,
}

enum Plan {
    Run(EffectKey),
    /// The numbers of the intent and the outcome of the attempt that was applied.
    Recall([u64; 2]),
    /// It was applied, though the journal says otherwise.
    Disputed(Settlement),
}

enum Begun {
    Prepared(Running),
    AlreadyApplied(Settlement),
}

impl Begin {
    fn new(token: Token, action: Action) -> Result<Self, JournalError> {
        check_len(TextField::Name, action.name.len())?;
        check_len(TextField::Note, action.note.len())?;
        Ok(Self { token, action })
    }
}

impl Request for Begin {
    type Staged = Plan;
    type Output = Begun;

    fn payload_len(&self) -> usize {
        self.action.name.len() + self.action.note.len()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Plan, JournalError> {
        let Action {
            digest,
            revision,
            name,
            note,
            ..
        } = &self.action;
        let is_current = |token: Token| Tenure::check(draft.tenure(token.environment()), token);
        is_current(self.token).map_err(Violation::Fenced)?;
        let action = self.action.key(self.token.environment());
        let numbered = |number| {
            EffectKey::new(action.attempt(number), *digest, self.token).with_revision(*revision)
        };
        let (mut key, mut withdrawal) = (numbered(Attempt::FIRST), None);
        if let Some(now) = draft.standing(action) {
            let attempt = action.attempt(now.attempt);
            match now.stage {
                _ if now.fingerprint != Fingerprint::of(&key) => {
                    return Err(Violation::Conflict { action }.into());
                }
                AttemptStage::Applied => return Ok(Plan::Recall([now.admitted_at, now.marked_at])),
                AttemptStage::Prepared if draft.is_running(attempt) => {
                    return Err(JournalError::InProgress { attempt });
                }
                AttemptStage::Prepared | AttemptStage::Parked => {
                    return Err(Violation::OutOfOrder {
                        attempt,
                        stage: now.stage,
                    }
                    .into());
                }
                AttemptStage::Admitted
                    if now.token.is_some_and(|token| is_current(token).is_ok()) =>
                {
                    return Err(JournalError::InProgress { attempt });
                }
                // Its owner is fenced, so it can never be prepared.
                AttemptStage::Admitted => withdrawal = Some(Event::Withdrawn { attempt }),
                AttemptStage::NotApplied | AttemptStage::Withdrawn => {}
            }
            key = numbered(now.attempt.next().ok_or(Violation::StaleAttempt {
                attempt,
                latest: now.attempt,
            })?);
        }
        if let Some(attempt) = draft.overtaken(key.attempt()) {
            return Err(JournalError::InProgress { attempt });
        }
        if let Some(seen) = draft.scratch.disputed.get(&action) {
            return if seen.key.digest() == key.digest() {
                Ok(Plan::Disputed(seen.clone()))
            } else {
                Err(Violation::Conflict { action }.into())
            };
        }
        let climb = [
            Event::Admitted { key, name, note },
            Event::Prepared {
                attempt: key.attempt(),
            },
        ];
        draft.write(withdrawal.into_iter().chain(climb))?;
        draft.scratch.begun.push(key);
        Ok(Plan::Run(key))
    }

    fn finish(&self, plan: Plan, done: Done<'_>) -> Result<Begun, JournalError> {
        let sequences = match plan {
            Plan::Run(key) => {
                return Ok(Begun::Prepared(Running::new(
                    key,
                    Ending::NeverStarted,
                    done,
                )));
            }
            Plan::Disputed(settlement) => return Ok(Begun::AlreadyApplied(settlement)),
            Plan::Recall(sequences) => sequences,
        };
        let (mut admitted, mut settlement) = (None, None);
        let read = fetch(&mut *done.engine.store, &sequences, |record| {
            match record.event {
                Event::Admitted { key, .. } => admitted = Some(key),
                Event::Observed {
                    witness, receipt, ..
                } => {
                    settlement = admitted.map(|key| Settlement {
                        key,
                        witness,
                        receipt: receipt.into(),
                    });
                }
                _ => {}
            }
        });
        done.engine.checked(read)?;
        settlement
            .map(Begun::AlreadyApplied)
            .ok_or(JournalError::Contended)
    }
}

/// How the effect or the reconciler of an attempt ended.
#[derive(Clone)]
pub(super) enum Ending {
    Observed(Outcome, Witness),
    NeverStarted,
    /// Nothing is written. For a reconciler this counts as a crash.
    CannotTell,
    /// A reconciler gave up in good order.
    Inconclusive,
}

/// An attempt in somebody's hands. However it is dropped, the journal hears of it.
pub(super) struct Running {
    shared: Arc<Shared>,
    key: EffectKey,
    if_dropped: Option<Ending>,
}

impl Running {
    pub(super) fn new(key: EffectKey, if_dropped: Ending, done: Done<'_>) -> Self {
        done.engine.running.insert(key.attempt(), key.token());
        done.shared.effect_began();
        Self {
            shared: done.shared.clone(),
            key,
            if_dropped: Some(if_dropped),
        }
    }

    /// Gives the attempt's recorded verdict, if it has one now.
    pub(super) async fn end(
        mut self,
        ending: Ending,
        wait: Wait,
    ) -> Result<Option<Verdict>, JournalError> {
        self.if_dropped = None;
        let answer = self.submit(ending, wait);
        drop(self);
        answer?.await
    }

    /// Decides how it ends, whether it is dropped or given to [`end_all`](Self::end_all).
    pub(super) fn will_end(&mut self, ending: Ending) {
        self.if_dropped = Some(ending);
    }

    /// Ends each as dropping it would, but in one batch.
    pub(super) async fn end_all(
        shared: &Arc<Shared>,
        group: Vec<Self>,
        wait: Wait,
    ) -> Result<(), JournalError> {
        let finishes = group.into_iter().filter_map(|mut running| {
            let (key, ending) = (running.key, running.if_dropped.take()?);
            shared.effect_ended();
            Some(Finish { key, ending })
        });
        let finishes: Vec<_> = finishes.collect();
        if finishes.is_empty() {
            return Ok(());
        }
        shared.call(FinishAll(finishes), wait).await
    }

    fn submit(&self, ending: Ending, wait: Wait) -> Result<Answer<Finish>, JournalError> {
        self.shared.effect_ended();
        self.shared.submit(
            Finish {
                key: self.key,
                ending,
            },
            wait,
        )
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(ending) = self.if_dropped.take() {
            drop(self.submit(ending, Wait::Async));
        }
    }
}

#[derive(Clone)]
pub(super) struct Finish {
    key: EffectKey,
    ending: Ending,
}

impl Finish {
    pub(super) fn never_started(key: EffectKey) -> Self {
        Self {
            key,
            ending: Ending::NeverStarted,
        }
    }
}

impl Request for Finish {
    type Staged = Option<Verdict>;
    type Output = Option<Verdict>;

    const FOLLOW_UP: bool = true;

    fn payload_len(&self) -> usize {
        if let Ending::Observed(outcome, _) = &self.ending {
            outcome.receipt.len()
        } else {
            0
        }
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Option<Verdict>, JournalError> {
        let attempt = self.key.attempt();
        if draft.running.get(&attempt) == Some(&self.key.token()) {
            draft.running.remove(&attempt);
        }
        let now = draft.standing(attempt.action());
        if now.is_some_and(|now| {
            now.attempt == attempt.number()
                && now.token.is_some_and(|token| token != self.key.token())
        }) {
            // The action was settled, forgotten and begun again by another owner, under the same number.
            return Err(Violation::NotAdmitted { attempt }.into());
        }
        let recorded = now.and_then(|now| now.verdict_of(attempt.number()));
        let (verdict, witness, receipt) = match &self.ending {
            Ending::Observed(outcome, witness) => (outcome.verdict, *witness, &outcome.receipt[..]),
            Ending::NeverStarted => (Verdict::NotApplied, Witness::Dispatcher, &[][..]),
            Ending::Inconclusive
                if recorded.is_none()
                    && now.is_some_and(|now| now.stage == AttemptStage::Prepared) =>
            {
                return draft
                    .write([Event::Inconclusive { attempt }])
                    .map(|()| None);
            }
            Ending::CannotTell | Ending::Inconclusive => return Ok(recorded),
        };
        if (recorded, verdict) == (Some(Verdict::NotApplied), Verdict::Applied) {
            let seen = Settlement {
                key: self.key,
                witness,
                receipt: receipt.into(),
            };
            draft.scratch.disputed.insert(attempt.action(), seen);
        }
        if recorded != Some(verdict) {
            draft.write([Event::Observed {
                attempt,
                verdict,
                witness,
                receipt,
            }])?;
        }
        Ok(Some(verdict))
    }

    fn finish(
        &self,
        verdict: Option<Verdict>,
        _: Done<'_>,
    ) -> Result<Option<Verdict>, JournalError> {
        Ok(verdict)
    }

    fn interrupted(&self, engine: &mut Engine) {
        if matches!(self.ending, Ending::Observed(..) | Ending::NeverStarted) {
            engine.owed.push_back(self.clone());
        }
    }
}

/// One that is refused does not hold the others back.
struct FinishAll(Vec<Finish>);

impl Request for FinishAll {
    type Staged = Vec<JournalError>;
    type Output = ();

    const FOLLOW_UP: bool = true;

    fn payload_len(&self) -> usize {
        self.0.iter().map(|one| 256 + one.payload_len()).sum()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Vec<JournalError>, JournalError> {
        let errors = self.0.iter().filter_map(|one| one.stage(draft).err());
        Ok(errors.collect())
    }

    fn finish(&self, errors: Vec<JournalError>, done: Done<'_>) -> Result<(), JournalError> {
        for error in &errors {
            if let JournalError::Refused(refusal @ Violation::Contradiction { .. }) = error {
                done.engine.contradicted(refusal);
            }
        }
        errors.into_iter().next().map_or(Ok(()), Err)
    }

    fn interrupted(&self, engine: &mut Engine) {
        self.0.iter().for_each(|one| one.interrupted(engine));
    }
}
