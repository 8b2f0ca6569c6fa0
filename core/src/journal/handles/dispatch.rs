//! Dispatch: authorize, prepare durably, revalidate, run, record.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::future::poll_fn;
use core::pin::pin;
use core::time::Duration;

use super::onlooker::Onlooker;
use super::owner::Owner;
use crate::error::Chain;
use crate::fencing::{Attempt, Authority, Fenced};
use crate::journal::backend::{Ending, Intent, Wait};
use crate::journal::flights::{Admission, Ticket};
use crate::journal::model::{
    Landing, Lands, MAX_RECEIPT_LEN, TextField, Verdict, Witness, check_len,
};
use crate::journal::queue::block_on;
use crate::journal::rows::LocalEffect;
use crate::journal::values::{
    Action, DispatchError, Dispatched, Handoff, JournalError, Outcome, Settlement,
};
use crate::runtime::{Runtime, catch_panic};
use crate::scope::lend::{current_lender, lending};
use crate::scope::{Mark, Scope, StepError};
use crate::sync::first;
use crate::sync::oneshot::channel;
use crate::telemetry::{log, metrics};
use crate::time::{Clock, Instant, Timer};
use crate::{BoxError, SettingError};

/// How long an effect is kept running for a caller that has gone, if it declares no time.
const KEPT_RUNNING: Duration = Duration::from_secs(300);

/// The ways to dispatch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Async,
    Blocking,
    Owned,
}

/// An attempt that may run now.
struct Cleared {
    ticket: Ticket,
    authority: Authority,
    is_resend: bool,
    /// When it is no longer kept running.
    limit: Instant,
    _watched: Option<Box<dyn Send>>,
}

impl Owner {
    /// Runs `effect` unless `action` has been applied, or may have been.
    ///
    /// The attempt is durably prepared before the effect starts, and its outcome is durable before
    /// this returns. The scope and the epoch are checked before preparing and again just before the
    /// effect. A running effect is never interrupted, since that would leave its outcome unknown:
    /// let it watch the scope itself where stopping is safe.
    ///
    /// A [`Scope::within`], a [`Scope::retry`] or one of tidegate's HTTP layers that would drop the
    /// effect waits for it instead. That lasts until its [time to land](Lands::within) is over, or
    /// else for 5 minutes. Other callers that may go away use
    /// [`dispatch_owned`](Self::dispatch_owned).
    ///
    /// The effect returns an [`Outcome`] only when it is certain. An error or a panic leaves the
    /// attempt unknown, and the action cannot be dispatched again until that is
    /// [reconciled](Self::reconcile).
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
        counted(self.run(scope, action, effect, Form::Async).await)
    }

    /// [`dispatch`](Self::dispatch) in a task of its own, which starts at once. The effect is
    /// dropped when its [time to land](Lands::within) is over, or else after 5 minutes, and is then
    /// unknown. A `Service` that closes the journal waits for it as for other work.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub fn dispatch_owned<E, F, R>(
        &self,
        runtime: &R,
        scope: &Scope,
        mut action: Action,
        effect: E,
    ) -> impl Future<Output = Result<Dispatched, DispatchError>> + Send + use<E, F, R>
    where
        E: FnOnce(Handoff) -> F + Send + 'static,
        F: Future<Output = Result<Outcome, BoxError>> + Send + 'static,
        R: Runtime,
    {
        let (owner, scope, (sender, answer)) = (self.clone(), scope.clone(), channel());
        action.tenant = action.tenant.or_else(|| scope.tenant().cloned());
        let (name, key) = (action.name.clone(), action.key(self.hold.environment.id));
        let running = self.journal().count_owned();
        let lender = current_lender();
        runtime.spawn_detached(Box::pin(async move {
            let _running = running;
            let mut run = pin!(owner.run(&scope, action, effect, Form::Owned));
            let run = poll_fn(|cx| lending(|| lender.clone(), || run.as_mut().poll(cx)));
            sender.send(counted(run.await));
        }));
        // A runtime that is shutting down may drop the task at any point.
        let (attempt, cause) = (
            key.attempt(Attempt::FIRST),
            Some("the runtime dropped its task".into()),
        );
        async move {
            answer.await.unwrap_or(Err(DispatchError::Unknown {
                name,
                attempt,
                cause,
            }))
        }
    }

    /// [`dispatch`](Self::dispatch) for a plain thread. While this thread is itself committing, the
    /// scope cannot end the wait.
    pub fn dispatch_blocking(
        &self,
        scope: &Scope,
        action: Action,
        effect: impl FnOnce(Handoff) -> Result<Outcome, BoxError>,
    ) -> Result<Dispatched, DispatchError> {
        let effect = |handoff| core::future::ready(effect(handoff));
        counted(block_on(self.run(scope, action, effect, Form::Blocking)))
    }

    /// Begins an effect that commits with its outcome, unless the journal is on a log.
    pub(crate) fn local_effect(
        &self,
        scope: &Scope,
        mut action: Action,
    ) -> Option<Result<LocalEffect, DispatchError>> {
        let rows = self.journal().rows()?.clone();
        let begin = || {
            check(&action)?;
            scope.check()?;
            action.tenant = action.tenant.or_else(|| scope.tenant().cloned());
            let intent = Intent {
                key: action.key(self.hold.environment.id),
                action,
                token: self.authorize()?.token(),
                default: None,
            };
            Ok(LocalEffect::new(rows, intent))
        };
        Some(begin())
    }

    async fn run<F>(
        &self,
        scope: &Scope,
        action: Action,
        effect: impl FnOnce(Handoff) -> F,
        form: Form,
    ) -> Result<Dispatched, DispatchError>
    where
        F: Future<Output = Result<Outcome, BoxError>>,
    {
        let wait = if form == Form::Blocking {
            Wait::Blocking
        } else {
            Wait::Async
        };
        let Cleared {
            ticket,
            authority,
            is_resend,
            limit,
            _watched,
        } = match self.prepare(scope, action, wait).await? {
            Ok(cleared) => cleared,
            Err(answer) => return Ok(answer),
        };
        let _shielded_until_it_is_recorded = Mark::until(limit);
        let handoff = Handoff {
            key: ticket.held.key,
            incarnation: ticket.held.incarnation,
            authority,
            limit,
        };
        let ran = first(catch_panic(async { effect(handoff).await }), async {
            match form {
                Form::Owned => scope.timer().sleep_until(limit).await,
                Form::Async | Form::Blocking => core::future::pending().await,
            }
            Ok(Err(StepError::timed_out().into()))
        });
        match ran.await.unwrap_or_else(|panic| Err(Box::new(panic))) {
            // That this sending did nothing says nothing of the earlier one.
            Ok(outcome) if is_resend && outcome.verdict == Verdict::NotApplied => Err(self
                .cannot_tell(
                    ticket,
                    "it was sent again, and that was not applied".into(),
                    wait,
                )
                .await),
            Ok(outcome) => self.record(ticket, outcome, wait).await,
            Err(cause) => Err(self.cannot_tell(ticket, cause, wait).await),
        }
    }

    /// Gives an attempt to run, or else the answer of an earlier one.
    async fn prepare(
        &self,
        scope: &Scope,
        mut action: Action,
        wait: Wait,
    ) -> Result<Result<Cleared, Dispatched>, DispatchError> {
        check(&action)?;
        action.tenant = action.tenant.or_else(|| scope.tenant().cloned());
        let (flights, key) = (
            self.journal().flights(),
            action.key(self.hold.environment.id),
        );
        loop {
            scope.check()?;
            let mut terms = self.hold.terms();
            if terms.is_waiting {
                self.wait_for_claim(scope).await??;
                terms = self.hold.terms();
            }
            if terms.is_renewing {
                let renewed = self
                    .hold
                    .terms
                    .until(|terms| (!terms.is_renewing).then_some(*terms));
                terms = scope.run(renewed).await?;
            }
            let intent = Arc::new(Intent {
                action,
                key,
                token: terms.token,
                default: terms.lands,
            });
            let asked_at = scope.timer().now();
            // A stopped journal can still answer a repeat, so only the epoch is checked here.
            let admission = match flights.condition.check(terms.token) {
                Ok(()) => scope.run(flights.begin(&intent, wait)).await?,
                Err(fenced) => Admission::Answer(Err(fenced.into())),
            };
            let is_resend = matches!(admission, Admission::Resend(_));
            let refusal = match admission {
                Admission::AskAgain => None,
                Admission::Answer(Ok(answer)) => return Ok(Err(answer)),
                Admission::Answer(Err(refusal)) => Some(refusal),
                Admission::Run(mut ticket) | Admission::Resend(mut ticket) => {
                    match self.clear_to_start(scope, &intent, &mut ticket, asked_at) {
                        Ok((authority, limit)) => {
                            return Ok(Ok(Cleared {
                                ticket,
                                authority,
                                is_resend,
                                limit,
                                _watched: Onlooker::tell(
                                    &intent.action.name,
                                    intent.lands(),
                                    asked_at,
                                ),
                            }));
                        }
                        Err(refusal) => {
                            // If this cannot be recorded now it is owed, and the refusal is still
                            // the news.
                            drop(Ticket::end_all(flights, alloc::vec![ticket], wait).await);
                            Some(refusal)
                        }
                    }
                }
            };
            match refusal {
                Some(DispatchError::Fenced(_)) if self.hold.has_moved_on(terms.token) => {}
                Some(DispatchError::Fenced(fenced)) => {
                    log!(
                        DEBUG,
                        action = intent.action.name,
                        "a dispatch was fenced: {fenced}"
                    );
                    return Err(fenced.into());
                }
                Some(refusal) => return Err(refusal),
                None => {}
            }
            action = intent.action.clone();
        }
    }

    fn clear_to_start(
        &self,
        scope: &Scope,
        intent: &Intent,
        ticket: &mut Ticket,
        asked_at: Instant,
    ) -> Result<(Authority, Instant), DispatchError> {
        scope.check()?;
        let condition = &self.journal().flights().condition;
        let authority = condition
            .authorize(intent.token)
            .map_err(|fenced| match fenced {
                Fenced::JournalStopped { .. } if condition.is_closing() => {
                    JournalError::Closed.into()
                }
                fenced => DispatchError::Fenced(fenced),
            })?;
        let now = scope.timer().now();
        let kept_for = match intent.lands() {
            Some(Lands(Landing::Within(limit))) if now.duration_since(asked_at) > limit / 2 => {
                return Err(DispatchError::TooLate {
                    name: intent.action.name.clone(),
                    limit,
                });
            }
            Some(Lands(Landing::Within(limit))) => limit,
            Some(Lands(Landing::DeduplicatedFor(window))) => window.min(KEPT_RUNNING),
            Some(Lands(Landing::BehindFence)) | None => KEPT_RUNNING,
        };
        ticket.start_effect(now)?;
        Ok((authority, asked_at + kept_for))
    }

    async fn cannot_tell(&self, ticket: Ticket, cause: BoxError, wait: Wait) -> DispatchError {
        let (name, attempt) = (ticket.held.name.clone(), ticket.held.key.attempt());
        ticket.lose(&Chain(&*cause));
        let found = self
            .journal()
            .flights()
            .call(|backend, reply| backend.look_up(attempt.action(), wait, reply));
        let did_nothing = found.await.ok().flatten().is_some_and(|found| {
            found.key.attempt().number() > attempt.number()
                || found.verdict() == Some(Verdict::NotApplied)
        });
        // A table tells of a successor only when it is asked.
        if did_nothing && self.journal().rows().is_some() {
            drop(self.journal().environment(self.hold.environment.id).await);
        }
        match self.check_epoch() {
            // A successor has established that nothing happened.
            Err(fenced) if did_nothing => fenced.into(),
            _ => DispatchError::Unknown {
                name,
                attempt,
                cause: Some(cause),
            },
        }
    }

    async fn record(
        &self,
        ticket: Ticket,
        outcome: Outcome,
        wait: Wait,
    ) -> Result<Dispatched, DispatchError> {
        let (held, Outcome { verdict, receipt }) = (ticket.held.clone(), outcome.clone());
        let (name, attempt, len) = (|| held.name.clone(), held.key.attempt(), receipt.len());
        let recorded = ticket
            .end(Ending::Observed(outcome, Witness::Effect), wait)
            .await;
        if verdict == Verdict::NotApplied && !matches!(recorded, Err(JournalError::Refused(_))) {
            self.check_epoch()?;
        }
        recorded.map_err(|cause| DispatchError::Unrecorded {
            name: name(),
            attempt,
            verdict,
            cause: Box::new(cause),
        })?;
        if len > MAX_RECEIPT_LEN {
            return Err(DispatchError::ReceiptTooLong {
                name: name(),
                attempt,
                verdict,
                len,
            });
        }
        let settlement = Settlement {
            key: held.key,
            witness: Witness::Effect,
            receipt,
        };
        match verdict {
            Verdict::Applied => Ok(Dispatched::Applied(settlement)),
            Verdict::NotApplied => Ok(Dispatched::NotApplied(settlement)),
            Verdict::Rejected => Err(DispatchError::Rejected {
                name: name(),
                settlement: Box::new(settlement),
            }),
        }
    }

    fn check_epoch(&self) -> Result<(), Fenced> {
        let (token, condition) = (self.token(), &self.journal().flights().condition);
        match condition.check(token) {
            Err(fenced) if !self.hold.has_moved_on(token) => Err(fenced),
            _ => Ok(()),
        }
    }
}

fn check(action: &Action) -> Result<(), JournalError> {
    check_len(TextField::Name, action.name.len())?;
    check_len(TextField::Note, action.note.len())?;
    action.lands.map(Lands::check).transpose()?;
    let (age, least) = (
        action.lifetime.unwrap_or(Duration::MAX),
        Duration::from_millis(1),
    );
    Ok(SettingError::check_duration(
        "forget_after",
        age,
        least,
        Duration::MAX,
    )?)
}

/// Counts a dispatch in the metrics.
pub fn counted(result: Result<Dispatched, DispatchError>) -> Result<Dispatched, DispatchError> {
    let label = match &result {
        Ok(Dispatched::Applied(_)) => "applied",
        Ok(Dispatched::AlreadyApplied(_)) => "already-applied",
        Ok(Dispatched::NotApplied(_)) => "not-applied",
        Err(DispatchError::Rejected { .. }) => "rejected",
        Err(DispatchError::Fenced(_)) => "fenced",
        Err(DispatchError::InProgress { .. }) => "in-progress",
        Err(DispatchError::Unknown { .. }) => "unknown",
        Err(_) => "error",
    };
    metrics::DISPATCHES.update(&[("result", label)], 1.0);
    result
}
