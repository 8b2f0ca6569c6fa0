use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use core::fmt;
use core::pin::Pin;

use super::Supervised;
use super::handle::Joined;
use crate::readiness::{Readiness, Ready, RefusedSignal};
use crate::runtime::{Runtime, Threads, block_on};
use crate::scope::{Cancelled, Cause, Scope, StepError};
use crate::{BoxError, Generation};

/// What one instance of a service is given to run with.
pub struct Instance<T = ()> {
    pub(super) readiness: Readiness<T>,
    pub(super) scope: Scope,
    pub(super) needs: Arc<Joined>,
}

impl<T> Instance<T> {
    /// Says that this instance is up, offering `value`. It is refused once the instance has been
    /// replaced.
    pub fn ready(&self, value: T) -> Result<(), RefusedSignal> {
        self.readiness.ready(self.generation(), value)
    }

    /// Says that this instance has failed, as returning an error does.
    pub fn fail(&self, reason: impl fmt::Display) -> Result<(), RefusedSignal> {
        self.readiness.fail(self.generation(), reason)
    }

    /// Waits until this instance should end: it was told to stop, it was failed, or it lost a need.
    pub fn stopping(&self) -> Cancelled {
        self.scope.cancelled()
    }

    /// [`Instance::stopping`] for a service that runs [`on_thread`].
    pub fn stopping_blocking(&self) -> Cause {
        block_on(self.stopping())
    }

    /// A scope that is cancelled when this instance should end.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Which instance this is.
    pub fn generation(&self) -> Generation {
        self.readiness.generation()
    }

    /// The value of a declared need, from the instance that this one was started against.
    pub fn need<U: 'static>(&self, service: &Supervised<U>) -> Result<Ready<U>, StepError> {
        self.need_named(service.name())
    }

    /// [`Instance::need`] by name. It also fails if the value is not a `U`.
    pub fn need_named<U: 'static>(&self, name: &str) -> Result<Ready<U>, StepError> {
        let message = match self.needs.iter().find(|(need, _)| need.name() == name) {
            None => format!("{name:?} was not declared as a need"),
            Some((_, value)) => match value.downcast_ref::<Ready<U>>() {
                Some(ready) => return Ok(ready.clone()),
                None => format!(
                    "the value of {name:?} is not a {}",
                    core::any::type_name::<U>()
                ),
            },
        };
        Err(StepError::failed(message).at(&self.scope))
    }
}

impl<T> Clone for Instance<T> {
    fn clone(&self) -> Self {
        Self {
            readiness: self.readiness.clone(),
            scope: self.scope.clone(),
            needs: self.needs.clone(),
        }
    }
}

impl<T> fmt::Debug for Instance<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Instance").field(&self.readiness).finish()
    }
}

type Run = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

/// Makes a service of a function that blocks. Each instance gets a thread of its own.
///
/// A thread cannot be dropped: one that does not end when it should is left behind.
///
/// ```
/// # use std::time::Duration;
/// # use tidegate_core::{runtime::Threads, scope::Scope, supervisor::{Supervisor, on_thread}};
/// let mut supervisor = Supervisor::new(Threads);
/// let printer = supervisor.supervise("printer", on_thread(|instance| {
///     instance.ready("lp0")?;
///     instance.stopping_blocking();
///     Ok(())
/// }));
/// let _running = supervisor.start()?;
/// assert_eq!(*printer.wait_blocking(&Scope::root(Threads), Duration::from_secs(60))?, "lp0");
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
pub fn on_thread<T: Send + Sync + 'static>(
    run: impl FnOnce(Instance<T>) -> Result<(), BoxError> + Clone + Send + 'static,
) -> impl FnOnce(Instance<T>) -> Run + Clone + Send + 'static {
    |instance| Box::pin(async { Threads.unblock(|| run(instance)).await? })
}
