//! Waiting on a [`Readiness`], with a scope and without.

use alloc::sync::Arc;
use core::fmt;
use core::ops::Deref;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;

use super::error::{About, waiting_for};
use super::shared::State;
use super::{Cap, Lost, Readiness};
use crate::Generation;
use crate::runtime::{block_on, block_on_timeout};
use crate::scope::{Cause, Scope, StepError, WeakScope};
use crate::storage::Tagged;
use crate::sync::{Lock, Mutex};
use crate::time::Elapsed;

impl<T> Readiness<T> {
    /// Waits up to `limit` for the instance, and makes `scope` its dependant: if the instance is
    /// lost later, that scope is cancelled, and no other.
    ///
    /// The scope holds one slot until it ends or [`Ready::detach`] is called. A wait that fails or
    /// is dropped holds nothing, and its scope is never cancelled on this instance's account.
    /// Nor is a `Service`'s own scope, which never becomes a dependant.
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
    /// [`Readiness::until_lost`], and bound it with
    /// [`Timer::timeout`](crate::time::Timer::timeout).
    #[inline]
    pub fn until_ready(&self) -> UntilReady<'_, T> {
        UntilReady {
            readiness: self,
            place: None,
        }
    }

    /// [`Readiness::until_ready`] for a plain thread, for at most `limit`.
    pub fn until_ready_blocking(&self, limit: Duration) -> Result<Result<&T, Lost>, Elapsed> {
        block_on_timeout(limit, self.until_ready())
    }

    /// Waits until the instance has failed or shut down.
    pub fn until_lost(&self) -> UntilLost<'_> {
        UntilLost {
            state: &self.0.state,
            place: None,
        }
    }

    /// [`Readiness::until_lost`] for a plain thread, for at most `limit`.
    pub fn until_lost_blocking(&self, limit: Duration) -> Result<Lost, Elapsed> {
        block_on_timeout(limit, self.until_lost())
    }

    /// [`Readiness::until_ready`], with a proof that belongs to no scope.
    pub(crate) async fn proof(&self) -> Result<Ready<T>, Lost> {
        self.until_ready().await?;
        Ok(Ready {
            readiness: self.clone(),
            scope: None,
        })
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
        if scope.is_process_root() {
            self.settles(scope, limit).await?;
            return self.proof().await.map_err(ended);
        }
        let state = &*self.0.state;
        let waiting = state.with(|state| match &state.lost {
            Some(lost) => Err(ended(lost.clone())),
            None => state
                .dependants
                .begin_wait(scope, cap)
                .map_err(|full| StepError::failed(About::new(self.name(), full))),
        });
        let _slot = waiting.map(|()| Waiting { state, scope })?;
        if self.value().is_none() {
            self.settles(scope, limit).await?;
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
            scope: Some(scope.downgrade()),
        };
        match scope.attach(Arc::<Mutex<State>>::downgrade(&self.0.state)) {
            Ok(()) => Ok(ready),
            Err(cause) => {
                ready.detach();
                Err(cause.into())
            }
        }
    }

    async fn settles(&self, scope: &Scope, limit: Duration) -> Result<(), StepError> {
        let settled = scope.run_until(scope.deadline_in(limit), self.until_ready());
        let settled = settled
            .await
            .map_err(|error| waiting_for(self.name(), error))?;
        settled.map(drop).map_err(ended)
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

/// The future that [`Readiness::until_ready`] returns.
///
/// # Cancel safety
///
/// Dropping it loses nothing.
#[must_use = "futures do nothing unless awaited"]
pub struct UntilReady<'a, T> {
    readiness: &'a Readiness<T>,
    place: Option<Tagged>,
}

impl<'a, T> Future for UntilReady<'a, T> {
    type Output = Result<&'a T, Lost>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(value) = self.readiness.value() {
            self.place = None;
            return Poll::Ready(Ok(value));
        }
        // Passed by value, so that a wait which is already settled stays in registers.
        let (poll, place) = Self::park(self.readiness, self.place, cx);
        self.place = place;
        poll
    }
}

impl<'a, T> UntilReady<'a, T> {
    #[inline(never)]
    fn park(
        readiness: &'a Readiness<T>,
        mut place: Option<Tagged>,
        cx: &Context<'_>,
    ) -> (Poll<Result<&'a T, Lost>>, Option<Tagged>) {
        let mut _stale_waker = None;
        readiness.0.state.with(|state| {
            if let Some(lost) = &state.lost {
                (Poll::Ready(Err(lost.clone())), None)
            } else if let Some(value) = readiness.offered() {
                (Poll::Ready(Ok(value)), None)
            } else {
                _stale_waker = state.until_settled.park(&mut place, cx.waker());
                (Poll::Pending, place)
            }
        })
    }

    #[cold]
    fn leave(readiness: &Readiness<T>, place: Tagged) {
        drop(
            readiness
                .0
                .state
                .with(|state| state.until_settled.leave(place)),
        );
    }
}

impl<T> Drop for UntilReady<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(place) = self.place {
            Self::leave(self.readiness, place);
        }
    }
}

impl<T> fmt::Debug for UntilReady<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UntilReady").field(self.readiness).finish()
    }
}

/// The future that [`Readiness::until_lost`] returns.
///
/// # Cancel safety
///
/// Dropping it loses nothing.
#[must_use = "futures do nothing unless awaited"]
pub struct UntilLost<'a> {
    state: &'a Mutex<State>,
    place: Option<Tagged>,
}

impl Future for UntilLost<'_> {
    type Output = Lost;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Lost> {
        let Self { state, place } = self.get_mut();
        let (poll, _stale_waker) = state.with(|state| match &state.lost {
            Some(lost) => (Poll::Ready(lost.clone()), None),
            None => (Poll::Pending, state.until_lost.park(place, cx.waker())),
        });
        poll
    }
}

impl Drop for UntilLost<'_> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            drop(self.state.with(|state| state.until_lost.leave(place)));
        }
    }
}

impl fmt::Debug for UntilLost<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UntilLost").finish_non_exhaustive()
    }
}

/// Proof that an instance was ready, and its value. Only a wait can make one.
///
/// Dropping it changes nothing: the scope stays a dependant.
///
/// ```compile_fail,E0451
/// # use tidegate_core::readiness::Ready;
/// fn forge(real: Ready<u8>) -> Ready<u8> { Ready { ..real } }
/// ```
pub struct Ready<T = ()> {
    readiness: Readiness<T>,
    scope: Option<WeakScope>,
}

impl<T> Ready<T> {
    /// The instance that was ready.
    pub fn generation(&self) -> Generation {
        self.readiness.generation()
    }

    /// Frees the scope's slot, so that losing the instance no longer cancels the scope.
    pub fn detach(self) {
        if let Some(scope) = self.scope {
            self.readiness
                .0
                .state
                .with(|state| state.dependants.detach(scope.id()));
        }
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

impl<T: fmt::Display> fmt::Display for Ready<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
