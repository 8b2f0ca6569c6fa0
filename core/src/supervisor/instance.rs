use alloc::format;
use alloc::sync::Arc;
use core::fmt;

use super::Supervised;
use super::handle::Joined;
use crate::Generation;
use crate::readiness::{Readiness, Ready, SignalError};
use crate::scope::{Cancelled, Scope, StepError};

/// What one instance of a service is given to run with.
pub struct Instance<T = ()> {
    pub(super) readiness: Readiness<T>,
    pub(super) scope: Scope,
    pub(super) needs: Arc<Joined>,
}

impl<T> Instance<T> {
    /// Says that this instance is up, offering `value`. It is refused once the instance has been
    /// replaced.
    pub fn ready(&self, value: T) -> Result<(), SignalError> {
        self.readiness.ready(self.generation(), value)
    }

    /// Says that this instance has failed, as returning an error does.
    pub fn fail(&self, reason: impl fmt::Display) -> Result<(), SignalError> {
        self.readiness.fail(self.generation(), reason)
    }

    /// Waits until this instance should end: it was told to stop, it was failed, or it lost a need.
    pub fn stopping(&self) -> Cancelled {
        self.scope.cancelled()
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
