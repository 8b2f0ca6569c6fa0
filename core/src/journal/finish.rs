//! The commit after an effect or a reconciler, and the guard that sees to it.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::draft::Draft;
use super::engine::Engine;
use super::queue::{Shared, Wait};
use super::request::{Answer, Done, Request};
use super::rules::View;
use super::{AttemptStage, Event, JournalError, Outcome, Settlement, Verdict, Violation, Witness};
use crate::fencing::{AttemptKey, EffectKey};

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
    pub(super) key: EffectKey,
    if_dropped: Option<Ending>,
    started: bool,
}

impl Running {
    pub(super) fn new(key: EffectKey, if_dropped: Ending, done: Done<'_>) -> Self {
        done.engine.running.insert(key.attempt(), key.token());
        let mut running = Self {
            shared: done.shared.clone(),
            key,
            if_dropped: None,
            started: false,
        };
        running.rest(if_dropped);
        running
    }

    /// Must succeed before the effect or the reconciler runs. The close leaves it alone from here on.
    pub(super) fn start(&mut self, if_dropped: Ending) -> Result<(), JournalError> {
        self.shared.start_effect(self.key.attempt())?;
        (self.started, self.if_dropped) = (true, Some(if_dropped));
        Ok(())
    }

    /// Notes that nothing is running, and decides how it ends: at a drop, the close or [`end_all`](Self::end_all).
    pub(super) fn rest(&mut self, ending: Ending) {
        let key = self.key;
        self.if_dropped = Some(ending.clone());
        self.shared
            .leave_to_the_close(key.attempt(), Finish { key, ending });
        self.stop();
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

    /// Ends each as dropping it would, but in one batch. All must be at rest.
    pub(super) async fn end_all(
        shared: &Arc<Shared>,
        group: Vec<Self>,
        wait: Wait,
    ) -> Result<(), JournalError> {
        let finishes = group.into_iter().filter_map(|mut running| {
            let (key, ending) = (running.key, running.if_dropped.take()?);
            Some(Finish { key, ending })
        });
        let finishes: Vec<_> = finishes.collect();
        if finishes.is_empty() {
            return Ok(());
        }
        shared.call(FinishAll(finishes), wait).await
    }

    fn stop(&mut self) {
        if core::mem::take(&mut self.started) {
            self.shared.effect_ended();
        }
    }

    fn submit(&mut self, ending: Ending, wait: Wait) -> Result<Answer<Finish>, JournalError> {
        self.stop();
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

/// Records how one attempt ended.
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

    fn ends(&self) -> Vec<AttemptKey> {
        alloc::vec![self.key.attempt()]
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

    fn ends(&self) -> Vec<AttemptKey> {
        self.0.iter().map(|one| one.key.attempt()).collect()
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
