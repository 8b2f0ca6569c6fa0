//! Running work under a scope's deadline and cancellation.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::Poll;
use core::time::Duration;

use super::shield::Shield;
use super::{Cause, Scope, StepError, StepErrorKind};
use crate::runtime::block_on;
use crate::time::{Clock, Instant, Timer};

impl Scope {
    /// Runs `step` in a child scope, for at most `budget` and never past this scope's deadline.
    ///
    /// On a tie the result wins, then the timeout, then the cancellation. A step whose scope is
    /// already cancelled is not started. One that times out is dropped, and its scope is cancelled
    /// so that any work it handed out stops too. But while a
    /// [dispatched effect](crate::journal::Owner::dispatch) is running in it, it is waited for.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the step.
    pub async fn within<T, F>(
        &self,
        name: impl Into<Cow<'static, str>>,
        budget: Duration,
        step: impl FnOnce(Scope) -> F,
    ) -> Result<T, StepError>
    where
        F: Future<Output = Result<T, StepError>>,
    {
        let child = self.child_within(name, budget)?;
        let result = match child.check() {
            Err(stopped) if child.is_cancelled() => Err(stopped),
            _ => child
                .run(pin!(step(child.clone())))
                .await
                .and_then(|result| result),
        };
        result.map_err(|error| {
            if error.kind() == StepErrorKind::TimedOut {
                child.cancel_with(&Cause::TimedOut);
            }
            error.at(&child)
        })
    }

    /// Runs `future` until this scope's deadline or cancellation, with the ties of
    /// [`Scope::within`]. If the scope is already cancelled, `future` is never polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `future`.
    pub async fn run<F: IntoFuture>(&self, future: F) -> Result<F::Output, StepError> {
        if self.is_cancelled() {
            self.check()?;
        }
        // Pinned here, since each `async fn` that took it by value would keep room for a copy.
        let future = pin!(future.into_future());
        self.run_until(self.deadline_in(Duration::MAX), future)
            .await
    }

    /// Sleeps for `duration`, unless the deadline or a cancellation comes first.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn sleep(&self, duration: Duration) -> Result<(), StepError> {
        if self.is_cancelled() {
            return self.check();
        }
        let until = self.timer().now() + duration;
        if until > self.deadline_in(Duration::MAX) {
            return self.run(core::future::pending()).await;
        }
        self.run_until(Instant::NEVER, self.timer().sleep_until(until))
            .await
    }

    /// [`Scope::sleep`] for a plain thread.
    pub fn sleep_blocking(&self, duration: Duration) -> Result<(), StepError> {
        block_on(self.sleep(duration))
    }

    /// Fails if the deadline has passed or the scope is cancelled: a checkpoint for work that
    /// does not await.
    pub fn check(&self) -> Result<(), StepError> {
        if self
            .deadline()
            .is_some_and(|deadline| deadline <= self.timer().now())
        {
            return Err(StepError::timed_out().at(self));
        }
        self.cause()
            .map_or(Ok(()), |cause| Err(StepError::from(cause).at(self)))
    }

    pub(crate) async fn run_until<F: Future>(
        &self,
        deadline: Instant,
        future: F,
    ) -> Result<F::Output, StepError> {
        let mut future = pin!(future);
        // Made only if the future has to wait.
        let mut stops = None;
        let mut shield = Shield::default();
        let stopped = poll_fn(|cx| {
            if let Poll::Ready(output) = shield.watch(|| future.as_mut().poll(cx)) {
                return Poll::Ready(Ok(output));
            }
            let (sleep, cancelled) =
                stops.get_or_insert_with(|| (self.timer().sleep_until(deadline), self.cancelled()));
            if Pin::new(sleep).poll(cx).is_ready() {
                return Poll::Ready(Err(StepError::timed_out()));
            }
            // A runtime's timer may ring late, so a tie is judged by the clock.
            Pin::new(cancelled).poll(cx).map(|cause| {
                Err(if deadline <= self.timer().now() {
                    StepError::timed_out()
                } else {
                    cause.into()
                })
            })
        });
        match stopped.await {
            Ok(output) => Ok(output),
            // Boxed, so that the common path does not carry room for it.
            Err(error) if shield.is_up() => Box::pin(shield.outlast(self, future))
                .await
                .ok_or_else(|| error.at(self)),
            Err(error) => Err(error.at(self)),
        }
    }
}
