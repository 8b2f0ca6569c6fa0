use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::fmt;
use core::pin::Pin;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use super::Restart;
use super::record::{Record, ServiceStatus};
use crate::readiness::{Cap, Readiness, Ready, waiting_for};
use crate::runtime::{block_on, block_on_timeout};
use crate::scope::{Cause, Lost, Scope, StepError, StepErrorKind};
use crate::sync::Watched;
use crate::time::{Clock, Elapsed, Instant, TimerHandle};
use crate::{Generation, Live};

/// A service, whichever instance of it is current. Cheap to clone.
pub struct Supervised<T = ()> {
    pub(super) name: Arc<str>,
    pub(super) state: Arc<Watched<State<T>>>,
}

pub(super) struct State<T> {
    pub(super) current: Readiness<T>,
    /// Set once there will be no more instances.
    pub(super) halt: Option<Halt>,
    pub(super) restart: Live<Restart>,
    pub(super) record: Record,
    /// Whether [`Supervised::wait`] has been called. A group shares it with its children.
    waited_for: Arc<AtomicBool>,
}

/// Why a service will not start again.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Halt {
    /// It failed with its restart budget spent.
    #[error("gave up restarting: {last} (limit {limit} restarts)")]
    #[non_exhaustive]
    GaveUp {
        /// The last failure.
        #[source]
        last: Lost,
        /// The budget.
        limit: u32,
    },
    /// It was stopped, or returned `Ok` by itself.
    #[error(transparent)]
    Ended(Lost),
}

impl Halt {
    /// The service's name.
    pub fn service(&self) -> &str {
        let (Self::GaveUp { last, .. } | Self::Ended(last)) = self;
        last.service()
    }
}

impl<T> Supervised<T> {
    pub(super) fn new(name: &str, restart: Live<Restart>) -> Self {
        Self::at(name, Generation::FIRST, restart, Arc::default())
    }

    /// A child of this group.
    pub(super) fn child<U>(&self, name: &str, generation: Generation) -> Supervised<U> {
        let (restart, waited_for) =
            (self.state).read(|it| (it.restart.clone(), it.waited_for.clone()));
        Supervised::at(name, generation, restart, waited_for)
    }

    fn at(
        name: &str,
        generation: Generation,
        restart: Live<Restart>,
        waited_for: Arc<AtomicBool>,
    ) -> Self {
        let name = Arc::<str>::from(name);
        let state = Arc::new(Watched::new(State {
            current: Readiness::named(name.clone(), generation),
            halt: None,
            restart,
            record: Record::default(),
            waited_for,
        }));
        Self { name, state }
    }

    /// [`Readiness::wait`], following restarts: a failed instance is waited out, and `scope`
    /// becomes a dependant of the first that is ready.
    ///
    /// Once the budget of this service or one that it needs is spent, the error is
    /// [`StepErrorKind::Failed`] and holds a [`Halt`] that names it.
    ///
    /// Once this has been awaited, a `Service` counts this service as needed, and so stops it only
    /// after the work in flight. Declare the need as well if the first wait could come after the
    /// close. To wait for a start without depending on the service, use
    /// [`Supervised::until_ready`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn wait(&self, scope: &Scope, limit: Duration) -> Result<Ready<T>, StepError> {
        let instance = self.state.read(|state| {
            state.waited_for.store(true, Ordering::Relaxed);
            state.current.clone()
        });
        self.follow(instance, scope, limit, Cap::Applies).await
    }

    /// [`Supervised::wait`] for a plain thread.
    pub fn wait_blocking(&self, scope: &Scope, limit: Duration) -> Result<Ready<T>, StepError> {
        block_on(self.wait(scope, limit))
    }

    /// Waits with no scope for an instance to be ready. Nothing is cancelled if that instance is
    /// lost later.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn until_ready(&self) -> Result<Ready<T>, Halt> {
        let mut instance = self.current();
        loop {
            match instance.proof().await {
                Ok(ready) => return Ok(ready),
                Err(lost) => instance = self.successor(lost.generation()).await?,
            }
        }
    }

    /// [`Supervised::until_ready`] for a plain thread, for at most `limit`.
    pub fn until_ready_blocking(&self, limit: Duration) -> Result<Result<Ready<T>, Halt>, Elapsed> {
        block_on_timeout(limit, self.until_ready())
    }

    /// The service's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The current instance's readiness. Failing it restarts the service.
    pub fn current(&self) -> Readiness<T> {
        self.state.read(|state| state.current.clone())
    }

    /// Whether the current instance is ready.
    pub fn is_ready(&self) -> bool {
        self.state.read(|state| state.current.value().is_some())
    }

    /// Replaces the restart budget and backoff, from the next failure on.
    pub fn set_restart(&self, restart: Restart) {
        let _old =
            (self.state).update(|state| core::mem::replace(&mut state.restart, restart.into()));
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }

    pub(super) fn halt(&self) -> Option<Halt> {
        self.state.read(|state| state.halt.clone())
    }

    pub(super) fn status(&self, now: Instant) -> ServiceStatus {
        (self.state).read(|state| state.record.at(&self.name, state.current.generation(), now))
    }

    pub(super) fn note_success(&self) {
        (self.state).update_if(|_| false, |state| state.record.is_failing = false);
    }

    /// Gives `false` if the service has ended meanwhile.
    pub(super) fn begin_next_generation(&self) -> bool {
        let last = self.state.update(|state| {
            let next = state
                .current
                .generation()
                .next()
                .filter(|_| state.halt.is_none())?;
            let successor = Readiness::named(self.name.clone(), next);
            Some(core::mem::replace(&mut state.current, successor))
        });
        last.is_some()
    }

    /// Ends the service for good, for `halt` or else because it was stopped.
    pub(super) fn end(&self, halt: Option<Halt>) -> Halt {
        let halt = self.mark_ended(halt);
        self.state.update(|state| state.current.clone()).end(None);
        halt
    }

    /// The part of [`Supervised::end`] that wakes nobody.
    pub(super) fn mark_ended(&self, halt: Option<Halt>) -> Halt {
        let mark = |state: &mut State<T>| {
            let generation = state.current.generation();
            let stopped = || Halt::Ended(Lost::new(self.name.clone(), generation, None));
            (state
                .halt
                .get_or_insert_with(|| halt.unwrap_or_else(stopped)))
            .clone()
        };
        self.state.update_if(|_| false, mark)
    }

    async fn follow(
        &self,
        mut instance: Readiness<T>,
        scope: &Scope,
        limit: Duration,
        cap: Cap,
    ) -> Result<Ready<T>, StepError> {
        let deadline = scope.deadline_in(limit);
        loop {
            match instance
                .join(scope, deadline - scope.timer().now(), cap)
                .await
            {
                Err(error)
                    if instance.lost().is_some()
                        && !scope.is_cancelled()
                        && error.kind() != StepErrorKind::TimedOut => {}
                ended => return ended.map_err(|error| error.at(scope)),
            }
            instance = match scope
                .run_until(deadline, self.successor(instance.generation()))
                .await
                .map_err(|error| waiting_for(&self.name, error).at(scope))?
            {
                Ok(successor) => successor,
                Err(Halt::Ended(lost)) => {
                    return Err(StepError::from(Cause::Dependency(lost)).at(scope));
                }
                Err(gave_up) => return Err(StepError::failed(gave_up).at(scope)),
            };
        }
    }

    async fn successor(&self, lost: Generation) -> Result<Readiness<T>, Halt> {
        let later = |state: &State<T>| match &state.halt {
            Some(halt) => Some(Err(halt.clone())),
            None => state
                .current
                .is_stale(lost)
                .then(|| Ok(state.current.clone())),
        };
        self.state.until(later).await
    }
}

impl<T> Clone for Supervised<T> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            state: self.state.clone(),
        }
    }
}

impl<T> fmt::Debug for Supervised<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Supervised").field(&self.current()).finish()
    }
}

/// A [`Ready`] of any type.
type AnyReady = Box<dyn Any + Send + Sync>;

/// Services, each with the value that it offered.
pub(super) type Joined = Vec<(Arc<dyn AnyService>, AnyReady)>;

type Joining<'a> = Pin<Box<dyn Future<Output = Result<AnyReady, StepError>> + Send + 'a>>;

/// A [`Supervised`] of any type.
pub(super) trait AnyService: Send + Sync {
    fn name(&self) -> &str;
    fn join<'a>(&'a self, scope: &'a Scope) -> Joining<'a>;
    fn was_waited_for(&self) -> bool;
    fn halt(&self) -> Option<Halt>;
    fn status(&self, now: Instant) -> ServiceStatus;
    fn end(&self, halt: Option<Halt>) -> Halt;
}

impl<T: Send + Sync + 'static> AnyService for Supervised<T> {
    fn name(&self) -> &str {
        &self.name
    }

    fn join<'a>(&'a self, scope: &'a Scope) -> Joining<'a> {
        Box::pin(async {
            let ready = self.follow(self.current(), scope, Duration::MAX, Cap::Waived);
            Ok(Box::new(ready.await?) as AnyReady)
        })
    }

    fn was_waited_for(&self) -> bool {
        self.state
            .read(|state| state.waited_for.load(Ordering::Relaxed))
    }

    fn halt(&self) -> Option<Halt> {
        self.halt()
    }

    fn status(&self, now: Instant) -> ServiceStatus {
        self.status(now)
    }

    fn end(&self, halt: Option<Halt>) -> Halt {
        self.end(halt)
    }
}

/// Waits until all `services` are ready at once, and gives a scope that is a dependant of each.
pub(super) async fn join_all(
    services: &[Arc<dyn AnyService>],
    timer: &TimerHandle,
) -> Result<(Scope, Joined), Halt> {
    'again: loop {
        let watch = Scope::root(timer.clone());
        let mut joined = Vec::new();
        for service in services {
            match service.join(&watch).await {
                Ok(value) => joined.push((service.clone(), value)),
                // Unless it has halted, an earlier one was lost meanwhile and cancelled the scope.
                Err(_) => match service.halt() {
                    Some(halt) => return Err(halt),
                    None => continue 'again,
                },
            }
        }
        if !watch.is_cancelled() {
            return Ok((watch, joined));
        }
    }
}

crate::error::debug_as_sentence!(Halt);
