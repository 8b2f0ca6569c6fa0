use core::fmt;
use core::future::poll_fn;
use core::pin::Pin;
use core::time::Duration;

use super::{Machine, Signal, SignalError, Status, check_name};
use crate::setting::require;
use crate::storage::{Fixed, TableFull};
use crate::sync::{CriticalSection, HasWaiters, Lock, Waiters, until, wake_all};
use crate::time::{Elapsed, Timer};
use crate::{Generation, SettingError};

/// The list of those who wait for the outcome.
const SETTLED: u8 = 0;
/// The list of those who wait for the end.
const LOST: u8 = 1;

/// Whether a service is up, with room for `WAITERS` waits at once. Values are handed out by
/// `Clone`, inside the critical section.
///
/// A `static` cannot be replaced, so [`Readiness::restart`] moves this one to the next instance.
/// Dropping any of its futures loses nothing.
///
/// ```
/// # use tidegate_core::{Generation, checked, fixed::{Name, Readiness}};
/// static SENSOR: Readiness<u16, 4> =
///     Readiness::new(checked!(Name::new("sensor")), Generation::FIRST);
///
/// SENSOR.ready(Generation::FIRST, 0x48)?;
/// let second = SENSOR.restart().unwrap();
/// assert!(SENSOR.ready(Generation::FIRST, 0x48).is_err());
/// SENSOR.ready(second, 0x49)?;
/// assert_eq!(SENSOR.value(), Some(0x49));
/// # Ok::<(), tidegate_core::readiness::SignalError>(())
/// ```
pub struct Readiness<T, const WAITERS: usize> {
    name: &'static str,
    state: CriticalSection<State<T, WAITERS>>,
}

struct State<T, const WAITERS: usize> {
    machine: Machine,
    value: Option<T>,
    /// The latest instance to end.
    lost: Option<Lost>,
    waiters: Waiters<Fixed<WAITERS>>,
}

/// A service's name, checked apart from the [`Readiness`] so that a `static` can be built from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(&'static str);

impl Name {
    /// Refuses a name that is not 1 to 128 bytes.
    pub const fn new(name: &'static str) -> Result<Self, SettingError> {
        require!(check_name(name));
        Ok(Self(name))
    }
}

/// One instance of a service has failed or shut down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Lost {
    service: &'static str,
    generation: Generation,
    failure: Option<&'static str>,
}

/// Why a wait on a fixed [`Readiness`] gave no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum WaitError {
    /// The instance failed or shut down.
    #[error(transparent)]
    Lost(Lost),
    /// The limit passed.
    #[error(transparent)]
    TimedOut(Elapsed),
    /// There is no room for another waiter.
    #[error(transparent)]
    TableFull(TableFull),
}

impl<T: Clone, const WAITERS: usize> Readiness<T, WAITERS> {
    /// A pending readiness.
    pub const fn new(name: Name, generation: Generation) -> Self {
        let state = State {
            machine: Machine::new(generation),
            value: None,
            lost: None,
            waiters: Waiters::new(),
        };
        Self {
            name: name.0,
            state: CriticalSection::new(state),
        }
    }

    /// Says that the instance is up, and releases those who wait.
    pub fn ready(&self, generation: Generation, value: T) -> Result<(), SignalError> {
        let mut value = Some(value);
        self.state.with(|state| {
            state.machine.signal(generation, Signal::Ready)?;
            state.value = value.take();
            Ok::<_, SignalError>(())
        })?;
        wake_all(&self.state, SETTLED);
        Ok(())
    }

    /// Says that the instance has failed.
    pub fn fail(&self, generation: Generation, reason: &'static str) -> Result<(), SignalError> {
        self.end(|state| {
            state
                .lose(self.name, generation, Some(reason))
                .map(|value| (value, ()))
        })
    }

    /// Says that the instance has stopped on purpose.
    pub fn shutdown(&self, generation: Generation) -> Result<(), SignalError> {
        self.end(|state| {
            state
                .lose(self.name, generation, None)
                .map(|value| (value, ()))
        })
    }

    /// Shuts the instance down if it has not ended, and begins a pending one at the generation
    /// returned. Gives `None`, and changes nothing, if there is no next generation.
    pub fn restart(&self) -> Option<Generation> {
        let restarted = self.end(|state| {
            let old = state.machine.generation();
            let next = old.next().ok_or(())?;
            let value = state.lose(self.name, old, None).unwrap_or(None);
            state.machine = Machine::new(next);
            Ok::<_, ()>((value, next))
        });
        restarted.ok()
    }

    /// The service's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The current instance.
    pub fn generation(&self) -> Generation {
        self.state.with(|state| state.machine.generation())
    }

    /// Whether `generation` is an earlier instance than the current one.
    pub fn is_stale(&self, generation: Generation) -> bool {
        generation < self.generation()
    }

    /// Where the current instance stands.
    pub fn status(&self) -> Status {
        self.state.with(|state| state.machine.status())
    }

    /// The value, if the current instance is ready.
    pub fn value(&self) -> Option<T> {
        self.state.with(|state| state.value.clone())
    }

    /// How the current instance ended, if it has.
    pub fn lost(&self) -> Option<Lost> {
        self.state
            .with(|state| state.lost_since(state.machine.generation()))
    }

    /// Whether the current instance failed after it had been ready.
    pub fn failed_after_ready(&self) -> bool {
        self.state.with(|state| state.machine.failed_after_ready())
    }

    /// Waits for the instance that is current at the first poll, and gives its generation and
    /// value.
    pub fn until_ready(&self) -> impl Future<Output = Result<(Generation, T), WaitError>> {
        let mut awaited = None;
        let mut settled = until(&self.state, SETTLED, move |state| {
            let generation = *awaited.get_or_insert(state.machine.generation());
            match state.lost_since(generation) {
                Some(lost) => Some(Err(WaitError::Lost(lost))),
                None => Some(Ok((generation, state.value.clone()?))),
            }
        });
        poll_fn(move |cx| {
            let poll = Pin::new(&mut settled).poll(cx);
            poll.map(|settled| settled.map_err(WaitError::TableFull)?)
        })
    }

    /// [`Readiness::until_ready`], for at most `limit`.
    pub async fn wait(
        &self,
        timer: &impl Timer,
        limit: Duration,
    ) -> Result<(Generation, T), WaitError> {
        timer
            .timeout(limit, self.until_ready())
            .await
            .map_err(WaitError::TimedOut)?
    }

    /// Waits until the instance `generation` has ended. If later ones have too, it tells of the
    /// latest.
    pub fn until_lost(
        &self,
        generation: Generation,
    ) -> impl Future<Output = Result<Lost, TableFull>> {
        until(&self.state, LOST, move |state| state.lost_since(generation))
    }

    /// Runs a `change` that ends an instance. Its value is dropped, and waiters woken, unlocked.
    fn end<R, E>(
        &self,
        change: impl FnOnce(&mut State<T, WAITERS>) -> Result<(Option<T>, R), E>,
    ) -> Result<R, E> {
        let (_value, result) = self.state.with(change)?;
        wake_all(&self.state, SETTLED);
        wake_all(&self.state, LOST);
        Ok(result)
    }
}

impl<T: Clone, const WAITERS: usize> fmt::Debug for Readiness<T, WAITERS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Readiness")
            .field("name", &self.name)
            .field("generation", &self.generation())
            .field("status", &self.status())
            .finish_non_exhaustive()
    }
}

impl<T, const WAITERS: usize> State<T, WAITERS> {
    fn lose(
        &mut self,
        service: &'static str,
        generation: Generation,
        failure: Option<&'static str>,
    ) -> Result<Option<T>, SignalError> {
        let signal = if failure.is_some() {
            Signal::Fail
        } else {
            Signal::Shutdown
        };
        self.machine.signal(generation, signal)?;
        self.lost = Some(Lost {
            service,
            generation,
            failure,
        });
        Ok(self.value.take())
    }

    fn lost_since(&self, generation: Generation) -> Option<Lost> {
        self.lost.filter(|lost| lost.generation >= generation)
    }
}

impl<T, const WAITERS: usize> HasWaiters for State<T, WAITERS> {
    type Storage = Fixed<WAITERS>;

    fn waiters(&mut self) -> &mut Waiters<Fixed<WAITERS>> {
        &mut self.waiters
    }
}

impl Lost {
    /// The service's name.
    pub fn service(&self) -> &'static str {
        self.service
    }

    /// The instance that was lost.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// The reason it failed, or `None` if it shut down.
    pub fn failure(&self) -> Option<&'static str> {
        self.failure
    }
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.generation.describe_loss(f, self.service, self.failure)
    }
}

impl core::error::Error for Lost {}
