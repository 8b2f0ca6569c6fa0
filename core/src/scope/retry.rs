use alloc::borrow::Cow;
use alloc::format;
use core::time::Duration;

use super::{RetryBudget, Scope, StepError, StepErrorKind};
use crate::SettingError;
use crate::setting::require;
use crate::time::{Clock, Instant};

/// Pauses that double from a first value up to a cap. Each is shortened at random by up to half,
/// so that clients who failed together do not return together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
}

impl Backoff {
    /// Refuses a `cap` below `first`. Zero means no pause.
    pub const fn new(first: Duration, cap: Duration) -> Result<Self, SettingError> {
        require!(SettingError::check_duration(
            "backoff cap",
            cap,
            first,
            Duration::MAX
        ));
        Ok(Self { first, cap })
    }

    /// The pause after `failures` failures in a row, counting from 1.
    pub fn delay(&self, failures: u32) -> Duration {
        let mut full = self.first;
        // Any duration but zero saturates within 96 doublings.
        for _ in 1..failures.min(96) {
            full = full.saturating_mul(2);
        }
        match full.min(self.cap) {
            Duration::MAX => Duration::MAX,
            full => full - (full / 2).mul_f64(fastrand::f64()),
        }
    }
}

/// From 100 ms up to 10 s.
impl Default for Backoff {
    fn default() -> Self {
        Self {
            first: Duration::from_millis(100),
            cap: Duration::from_secs(10),
        }
    }
}

/// How [`Scope::retry`] repeats a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    attempts: u32,
    backoff: Backoff,
    attempt_timeout: Duration,
}

impl Retry {
    /// At most `attempts` attempts, which must be at least 1, with the default [`Backoff`].
    pub fn new(attempts: u32) -> Result<Self, SettingError> {
        SettingError::check("attempts", attempts.into(), 1, u64::MAX)?;
        Ok(Self {
            attempts,
            ..Self::default()
        })
    }

    /// Sets the pauses between attempts.
    #[must_use]
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// Gives each attempt its own budget. By default only the scope's deadline bounds it.
    #[must_use]
    pub fn attempt_timeout(self, attempt_timeout: Duration) -> Self {
        Self {
            attempt_timeout,
            ..self
        }
    }
}

/// Three attempts.
impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: 3,
            backoff: Backoff::default(),
            attempt_timeout: Duration::MAX,
        }
    }
}

impl Scope {
    /// Repeats `step` while it ends as transient or timed out, and gives the last error when the
    /// attempts are spent. If that is a timeout or a cancellation, it holds the last failure too.
    ///
    /// Each attempt runs in its own child scope, named like `fetch#2`. Cancellation or the deadline
    /// ends a pause at once. A failure can [name the least pause](StepError::retry_after); if the
    /// deadline comes before that, the failure is given at once.
    ///
    /// ```
    /// # use tidegate_core::{runtime::{Threads, block_on}, scope::{Retry, Scope, StepError}};
    /// # block_on(async {
    /// let mut replies = [Err(StepError::transient("busy")), Ok(7)].into_iter();
    /// let root = Scope::root(Threads);
    /// let reply = root.retry("fetch", Retry::default(), |_attempt| {
    ///     let reply = replies.next().unwrap();
    ///     async { reply }
    /// });
    /// assert_eq!(reply.await.unwrap(), 7);
    /// # });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the attempt in progress.
    pub async fn retry<T, F>(
        &self,
        name: impl Into<Cow<'static, str>>,
        retry: Retry,
        step: impl FnMut(Scope) -> F,
    ) -> Result<T, StepError>
    where
        F: Future<Output = Result<T, StepError>>,
    {
        self.repeat(None, name.into(), retry, step).await
    }

    /// [`Scope::retry`], which also ends with the last error when `budget` has no retry to give.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the attempt in progress.
    pub async fn retry_on<T, F>(
        &self,
        budget: &RetryBudget,
        name: impl Into<Cow<'static, str>>,
        retry: Retry,
        step: impl FnMut(Scope) -> F,
    ) -> Result<T, StepError>
    where
        F: Future<Output = Result<T, StepError>>,
    {
        budget.deposit();
        self.repeat(Some(budget), name.into(), retry, step).await
    }

    async fn repeat<T, F>(
        &self,
        budget: Option<&RetryBudget>,
        name: Cow<'static, str>,
        retry: Retry,
        mut step: impl FnMut(Scope) -> F,
    ) -> Result<T, StepError>
    where
        F: Future<Output = Result<T, StepError>>,
    {
        let (mut attempt, mut last) = (1, None);
        loop {
            let step_name = format!("{name}#{attempt}");
            let error = match self
                .within(step_name, retry.attempt_timeout, &mut step)
                .await
            {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let (least, now) = (error.least_pause(), self.timer().now());
            let may_pass = matches!(
                error.kind(),
                StepErrorKind::Transient | StepErrorKind::TimedOut
            );
            let spent = attempt == retry.attempts
                || least
                    .is_some_and(|least| now + least >= self.deadline().unwrap_or(Instant::NEVER))
                || may_pass
                    && self.check().is_ok()
                    && budget.is_some_and(|budget| !budget.try_withdraw(now));
            match error.kind() {
                StepErrorKind::Failed => return Err(error),
                StepErrorKind::Transient if spent => return Err(error),
                StepErrorKind::Cancelled => return Err(error.after(last)),
                StepErrorKind::TimedOut if spent => {
                    let failure = |last: &StepError| last.kind() != StepErrorKind::TimedOut;
                    return Err(error.after(last.filter(failure)));
                }
                // A failure says more than a later timeout.
                StepErrorKind::TimedOut => last = last.or(Some(error)),
                StepErrorKind::Transient => last = Some(error),
            }
            let pause = self.child(name.clone())?;
            // Up to a quarter more, so that callers who were told the same do not return together.
            let least = least.map(|least| {
                let spare = self
                    .deadline()
                    .map_or(Duration::MAX, |at| (at - (now + least)) / 2);
                least.saturating_add((least / 4).min(spare).mul_f64(fastrand::f64()))
            });
            let paused = pause
                .sleep(retry.backoff.delay(attempt).max(least.unwrap_or_default()))
                .await;
            if let Err(stopped) = paused.and_then(|()| pause.check()) {
                return Err(stopped.after(last));
            }
            attempt += 1;
        }
    }
}
