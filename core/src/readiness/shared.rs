use alloc::string::ToString;
use alloc::sync::Arc;
use core::fmt;
use core::marker::PhantomData;
use std::sync::OnceLock;

use super::dependants::Slots;
use super::{Dependants, Lost, Machine, RefusedSignal, Signal, SignalError, Status, check_name};
use crate::scope::{Cause, Dependency};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Latch, Lock, Mutex};
use crate::telemetry::log;
use crate::{Generation, SettingError};

const MAX_DEPENDANTS: usize = 65_536;

/// Whether one instance of a service is up, and the value it offers while it is.
///
/// It is pending, then ready, failed or shut down. Ready may still become failed or shut down,
/// and that cancels the scope of every dependant it released. Clones are the same readiness.
///
/// ```
/// # use std::time::Duration;
/// # use tidegate_core::{Generation, readiness::Readiness, runtime::Threads, scope::Scope};
/// let db = Readiness::new("db", Generation::FIRST)?;
/// db.ready(Generation::FIRST, "a connection pool")?;
///
/// let request = Scope::root(Threads).child("request")?;
/// assert_eq!(*db.wait_blocking(&request, Duration::from_secs(1))?, "a connection pool");
///
/// db.fail(Generation::FIRST, "connection lost")?;
/// assert!(request.is_cancelled());
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
pub struct Readiness<T = ()>(pub(super) Arc<ReadinessCell<T>>);

pub(super) struct ReadinessCell<T> {
    /// Whether the status is `Ready`, for reading without the lock.
    is_ready: AtomicBool,
    value: OnceLock<T>,
    generation: Generation,
    name: Arc<str>,
    /// Apart from the value, so that scopes can refer to it whatever `T` is.
    pub(super) state: Arc<Mutex<State>>,
}

pub(super) struct State {
    machine: Machine,
    pub(super) lost: Option<Lost>,
    pub(super) dependants: Slots,
    pub(super) until_settled: Latch,
    pub(super) until_lost: Latch,
}

/// Builds a [`Readiness`] with a lower cap on dependants.
#[derive(Debug)]
#[must_use]
pub struct ReadinessBuilder<T = ()> {
    name: Arc<str>,
    generation: Generation,
    max_dependants: usize,
    value: PhantomData<fn() -> T>,
}

impl<T> ReadinessBuilder<T> {
    /// Caps the scopes that may wait or be released at once: from 1 to the default, 65,536.
    pub fn max_dependants(self, max_dependants: usize) -> Self {
        Self {
            max_dependants,
            ..self
        }
    }

    /// Refuses a name that is not 1 to 128 bytes, or a cap out of range.
    pub fn build(self) -> Result<Readiness<T>, SettingError> {
        check_name(&self.name)?;
        SettingError::check(
            "max_dependants",
            self.max_dependants as u64,
            1,
            MAX_DEPENDANTS as u64,
        )?;
        Ok(self.build_unchecked())
    }

    fn build_unchecked(self) -> Readiness<T> {
        let Self {
            name,
            generation,
            max_dependants,
            ..
        } = self;
        let state = State {
            machine: Machine::new(generation),
            lost: None,
            dependants: Slots::new(max_dependants),
            until_settled: Latch::default(),
            until_lost: Latch::default(),
        };
        Readiness(Arc::new(ReadinessCell {
            is_ready: AtomicBool::new(false),
            value: OnceLock::new(),
            generation,
            name,
            state: Arc::new(Mutex::new(state)),
        }))
    }
}

impl<T> Readiness<T> {
    /// A pending readiness. Refuses a name that is not 1 to 128 bytes.
    pub fn new(name: &str, generation: Generation) -> Result<Self, SettingError> {
        Self::builder(name, generation).build()
    }

    /// [`Readiness::new`], with options.
    pub fn builder(name: &str, generation: Generation) -> ReadinessBuilder<T> {
        ReadinessBuilder {
            name: name.into(),
            generation,
            max_dependants: MAX_DEPENDANTS,
            value: PhantomData,
        }
    }

    /// Says that the instance is up, and releases those who wait.
    pub fn ready(&self, generation: Generation, value: T) -> Result<(), RefusedSignal> {
        // Held out here so that a refused value is dropped after the lock.
        let mut value = Some(value);
        let waiters = self.0.state.with(|state| {
            state.machine.signal(generation, Signal::Ready)?;
            value = value.take().and_then(|value| self.0.value.set(value).err());
            self.0.is_ready.store(true, Ordering::Release);
            Ok(state.until_settled.take())
        });
        waiters.map_err(|reason| self.refuse(reason))?.wake();
        Ok(())
    }

    /// Says that the instance has failed. Released dependants are cancelled before this returns.
    pub fn fail(
        &self,
        generation: Generation,
        reason: impl fmt::Display,
    ) -> Result<(), RefusedSignal> {
        self.lose(generation, Signal::Fail, Some(reason.to_string().into()))
            .map_err(|reason| self.refuse(reason))
    }

    /// Says that the instance has stopped on purpose. Released dependants are cancelled before
    /// this returns.
    pub fn shutdown(&self, generation: Generation) -> Result<(), RefusedSignal> {
        self.lose(generation, Signal::Shutdown, None)
            .map_err(|reason| self.refuse(reason))
    }

    /// The service's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The instance that this is about.
    pub fn generation(&self) -> Generation {
        self.0.generation
    }

    /// Whether `generation` is an earlier instance than this one.
    pub fn is_stale(&self, generation: Generation) -> bool {
        generation < self.0.generation
    }

    /// Where the instance stands.
    pub fn status(&self) -> Status {
        self.0.state.with(|state| state.machine.status())
    }

    /// The value, if the instance is ready now. This takes no lock.
    #[inline]
    pub fn value(&self) -> Option<&T> {
        if self.0.is_ready.load(Ordering::Acquire) {
            self.0.value.get()
        } else {
            None
        }
    }

    /// How the instance ended, if it has.
    pub fn lost(&self) -> Option<Lost> {
        self.0.state.with(|state| state.lost.clone())
    }

    /// Whether the instance failed after it had been ready.
    pub fn failed_after_ready(&self) -> bool {
        self.0
            .state
            .with(|state| state.machine.failed_after_ready())
    }

    /// How many scopes wait, and how many were released.
    pub fn dependants(&self) -> Dependants {
        self.0.state.with(|state| state.dependants.counts())
    }

    /// One whose name is not checked.
    pub(crate) fn named(name: Arc<str>, generation: Generation) -> Self {
        let builder = ReadinessBuilder {
            name,
            generation,
            max_dependants: MAX_DEPENDANTS,
            value: PhantomData,
        };
        builder.build_unchecked()
    }

    /// The value that was offered, even if the instance has since been lost.
    pub(crate) fn offered(&self) -> Option<&T> {
        self.0.value.get()
    }

    /// Fails the instance or shuts it down, unless it has already ended.
    pub(crate) fn end(&self, failure: Option<Arc<str>>) {
        let signal = failure.as_ref().map_or(Signal::Shutdown, |_| Signal::Fail);
        let _may_have_ended = self.lose(self.generation(), signal, failure);
    }

    fn refuse(&self, reason: SignalError) -> RefusedSignal {
        let service = self.0.name.clone();
        let refused = RefusedSignal { service, reason };
        log!(DEBUG, "a signal was refused: {refused}");
        refused
    }

    fn lose(
        &self,
        generation: Generation,
        signal: Signal,
        failure: Option<Arc<str>>,
    ) -> Result<(), SignalError> {
        let lost = Lost::new(self.0.name.clone(), generation, failure);
        let (released, waiters) = self.0.state.with(|state| {
            state.machine.signal(generation, signal)?;
            state.lost = Some(lost.clone());
            self.0.is_ready.store(false, Ordering::Release);
            let waiters = [state.until_settled.take(), state.until_lost.take()];
            Ok::<_, SignalError>((state.dependants.take_released(), waiters))
        })?;
        let cause = Cause::Dependency(lost);
        released.for_each(|scope| scope.cancel_with(&cause));
        waiters.into_iter().for_each(Latch::wake);
        Ok(())
    }
}

impl<T> Clone for Readiness<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Readiness<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Readiness")
            .field("name", &self.name())
            .field("generation", &self.generation())
            .field("status", &self.status())
            .finish_non_exhaustive()
    }
}

impl Dependency for Mutex<State> {
    fn scope_ended(&self, id: usize) {
        self.with(|state| state.dependants.detach(id));
    }
}
