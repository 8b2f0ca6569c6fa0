//! Dispatch: authorize, prepare durably, revalidate, run, record.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use super::begin::{Begin, Begun};
use super::finish::{Ending, Running};
use super::queue::{Wait, block_on};
use super::{
    Action, DispatchError, Dispatched, Handoff, JournalError, MAX_TEXT_LEN, Outcome, Owner,
    Settlement, Verdict, Witness,
};
use crate::BoxError;
use crate::fencing::Authority;
use crate::runtime::catch_panic;
use crate::scope::Scope;
use crate::sync::Lock;
use crate::telemetry::{log, metrics};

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
    ///
    /// # Cancel safety
    ///
    /// Dropping the future before the effect starts records the attempt as not applied. Dropping it
    /// during the effect leaves the attempt unknown. Dropping it later loses only the answer.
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
        if let Err(refused) = self.clear_to_start(scope, &authority, &mut running) {
            // If this cannot be recorded the attempt is unknown, which is safe, and the refusal is still the news.
            drop(running.end(Ending::NeverStarted, wait).await);
            return Err(refused);
        }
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

    fn clear_to_start(
        &self,
        scope: &Scope,
        authority: &Authority,
        running: &mut Running,
    ) -> Result<(), DispatchError> {
        let broker = &self.journal().shared().broker;
        scope.check()?;
        broker.with(|broker| broker.revalidate(authority))?;
        Ok(running.start(Ending::CannotTell)?)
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
    let label = match &result {
        Ok(Dispatched::Applied(_)) => "applied",
        Ok(Dispatched::AlreadyApplied(_)) => "already-applied",
        Ok(Dispatched::NotApplied(_)) => "not-applied",
        Err(DispatchError::Fenced(fenced)) => {
            log!(DEBUG, action = name, "a dispatch was fenced: {fenced}");
            "fenced"
        }
        Err(DispatchError::InProgress { .. }) => "in-progress",
        Err(DispatchError::Unknown { .. }) => "unknown",
        Err(_) => "error",
    };
    metrics::DISPATCHES.update(&[("result", label)], 1.0);
    result.map_err(|error| error.of_action(name))
}
