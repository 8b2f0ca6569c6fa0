//! Waiting on a [`Readiness`], with a scope and without.

use alloc::sync::Arc;
use core::fmt;
use core::future::poll_fn;
use core::ops::Deref;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;

use super::shared::State;
use super::{Cap, LOST, Lost, Readiness, SETTLED};
use crate::Generation;
use crate::runtime::{block_on, block_on_timeout};
use crate::scope::{Cause, Scope, StepError, WeakScope};
use crate::sync::{Lock, Mutex, Parked};
use crate::time::Elapsed;

impl<T> Readiness<T> {
    /// Waits up to `limit` for the instance, and makes `scope` its dependant: if the instance is
    /// lost later, that scope is cancelled, and no other.
    ///
    /// The scope holds one slot until it ends or [`Ready::detach`] is called. A wait that fails or
    /// is dropped holds nothing, and its scope is never cancelled on this instance's account.
    ///
    /// # Errors
    ///
    /// | Kind | When |
    /// |---|---|
    /// | transient | the instance failed; the error holds a [`Lost`] |
    /// | cancelled | it shut down, or `scope` is cancelled |
    /// | timed out | `limit` or the scope's deadline passed |
    /// | failed | the cap is reached; the error holds a [`DependantsFull`](super::DependantsFull) |
    pub async fn wait(&self, scope: &Scope, limit: Duration) -> Result<Ready<T>, StepError> {
        self.join(scope, limit, Cap::Applies)
            .await
            .map_err(|error| error.at(scope))
    }

    /// [`Readiness::wait`] for a plain thread.
    pub fn wait_blocking(&self, scope: &Scope, limit: Duration) -> Result<Ready<T>, StepError> {
        block_on(self.wait(scope, limit))
    }

    /// Waits for the value with no scope, taking no slot. Follow it with
    /// [`Readiness::until_lost`], and bound it with [`Timer::timeout`](crate::time::Timer::timeout).
    #[inline]
    pub fn until_ready(&self) -> UntilReady<'_, T> {
        UntilReady {
            readiness: self,
            place: Place::new(&self.0.state),
        }
    }

    /// [`Readiness::until_ready`] for a plain thread, for at most `limit`.
    pub fn until_ready_blocking(&self, limit: Duration) -> Result<Result<&T, Lost>, Elapsed> {
        block_on_timeout(limit, self.until_ready())
    }

    /// Waits until the instance has failed or shut down. Dropping the future loses nothing.
    pub async fn until_lost(&self) -> Lost {
        let mut place = Place::new(&self.0.state);
        poll_fn(|cx| {
            place
                .parked
                .poll(place.state, LOST, cx, |state| state.lost.clone())
        })
        .await
    }

    /// [`Readiness::until_lost`] for a plain thread, for at most `limit`.
    pub fn until_lost_blocking(&self, limit: Duration) -> Result<Lost, Elapsed> {
        block_on_timeout(limit, self.until_lost())
    }

    pub(crate) async fn join(
        &self,
        scope: &Scope,
        limit: Duration,
        cap: Cap,
    ) -> Result<Ready<T>, StepError> {
        if let Some(cause) = scope.cause() {
            return Err(cause.into());
        }
        let state = &*self.0.state;
        let waiting = state.with(|state| match &state.lost {
            Some(lost) => Err(ended(lost.clone())),
            None => state
                .dependants
                .begin_wait(scope, cap)
                .map_err(StepError::failed),
        });
        let _slot = waiting.map(|()| Waiting { state, scope })?;
        if self.value().is_none() {
            scope
                .run_until(scope.deadline_in(limit), self.until_ready())
                .await?
                .map_err(ended)?;
        }

        // Released under the lock that a failure takes, so the failure either finds this scope or
        // is found here.
        let lost = state.with(|state| {
            state.dependants.release(scope.id());
            state.lost.clone()
        });
        if let Some(lost) = lost {
            return Err(ended(lost));
        }
        let ready = Ready {
            readiness: self.clone(),
            scope: scope.downgrade(),
        };
        match scope.attach(Arc::<Mutex<State>>::downgrade(&self.0.state)) {
            Ok(()) => Ok(ready),
            Err(cause) => {
                ready.detach();
                Err(cause.into())
            }
        }
    }
}

fn ended(lost: Lost) -> StepError {
    match lost.failure() {
        Some(_) => StepError::transient(lost),
        None => Cause::Dependency(lost).into(),
    }
}

/// One wait's claim on its scope's slot.
struct Waiting<'a> {
    state: &'a Mutex<State>,
    scope: &'a Scope,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.state
            .with(|state| state.dependants.end_wait(self.scope.id()));
    }
}

/// One future's place among the waiters.
struct Place<'a> {
    state: &'a Mutex<State>,
    parked: Parked,
}

impl<'a> Place<'a> {
    #[inline]
    fn new(state: &'a Mutex<State>) -> Self {
        Self {
            state,
            parked: Parked::default(),
        }
    }
}

impl Drop for Place<'_> {
    #[inline]
    fn drop(&mut self) {
        self.parked.leave(self.state);
    }
}

/// The future that [`Readiness::until_ready`] returns. Dropping it loses nothing.
#[must_use = "futures do nothing unless awaited"]
pub struct UntilReady<'a, T> {
    readiness: &'a Readiness<T>,
    place: Place<'a>,
}

impl<'a, T> Future for UntilReady<'a, T> {
    type Output = Result<&'a T, Lost>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.readiness.value() {
            Some(value) => {
                self.place.parked.forget();
                Poll::Ready(Ok(value))
            }
            None => self.poll_locked(cx),
        }
    }
}

impl<'a, T> UntilReady<'a, T> {
    fn poll_locked(&mut self, cx: &Context<'_>) -> Poll<Result<&'a T, Lost>> {
        let readiness = self.readiness;
        self.place
            .parked
            .poll(self.place.state, SETTLED, cx, |state| match &state.lost {
                Some(lost) => Some(Err(lost.clone())),
                None => readiness.offered().map(Ok),
            })
    }
}

impl<T> fmt::Debug for UntilReady<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UntilReady").field(self.readiness).finish()
    }
}

/// Proof that an instance was ready, and its value. Only [`Readiness::wait`] can make one.
///
/// Dropping it changes nothing: the scope stays a dependant.
///
/// ```compile_fail,E0451
/// # use tidegate_core::readiness::Ready;
/// fn forge(real: Ready<u8>) -> Ready<u8> { Ready { ..real } }
/// ```
pub struct Ready<T = ()> {
    readiness: Readiness<T>,
    scope: WeakScope,
}

impl<T> Ready<T> {
    /// The instance that was ready.
    pub fn generation(&self) -> Generation {
        self.readiness.generation()
    }

    /// Frees the scope's slot, so that losing the instance no longer cancels the scope.
    pub fn detach(self) {
        self.readiness
            .0
            .state
            .with(|state| state.dependants.detach(self.scope.id()));
    }
}

impl<T> Deref for Ready<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.readiness
            .offered()
            .expect("a proof is made only after the value is set")
    }
}

impl<T> Clone for Ready<T> {
    fn clone(&self) -> Self {
        Self {
            readiness: self.readiness.clone(),
            scope: self.scope.clone(),
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Ready<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ready")
            .field("generation", &self.generation())
            .field("value", &**self)
            .finish()
    }
}
