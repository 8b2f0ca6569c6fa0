use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::{Restart, Supervised};
use crate::Live;

/// What a service needs, and how patient its supervisor is.
#[derive(Clone, Debug)]
#[must_use]
pub struct SuperviseOptions {
    pub(super) needs: Vec<String>,
    pub(super) restart: Live<Restart>,
    pub(super) is_optional: bool,
    pub(super) runs_once: bool,
    pub(super) period: Option<Duration>,
    pub(super) start_deadline: Duration,
    pub(super) stop_timeout: Duration,
}

impl SuperviseOptions {
    /// No needs, the default [`Restart`], 30 s to start and 5 s to make way for a restart.
    pub fn new() -> Self {
        Self {
            needs: Vec::new(),
            restart: Restart::default().into(),
            is_optional: false,
            runs_once: false,
            period: None,
            start_deadline: Duration::from_secs(30),
            stop_timeout: Duration::from_secs(5),
        }
    }

    /// Starts the service only once `service` is ready, and again whenever that restarts.
    pub fn needs<T>(self, service: &Supervised<T>) -> Self {
        self.needs_named(service.name())
    }

    /// [`SuperviseOptions::needs`] by name, for a service that may be declared later.
    pub fn needs_named(mut self, name: &str) -> Self {
        self.needs.push(name.into());
        self
    }

    /// Sets the restart budget and backoff. One that is [`Live`] applies from the next failure on.
    pub fn restart(self, restart: impl Into<Live<Restart>>) -> Self {
        let restart = restart.into();
        Self { restart, ..self }
    }

    /// Says that the process can do without the service. It restarts for ever, with the backoff,
    /// and neither its start nor its end matters to the process. Only optional services can need
    /// it.
    pub fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }

    /// How long an instance has to become ready before it counts as failed. Zero is refused.
    pub fn start_deadline(self, start_deadline: Duration) -> Self {
        Self {
            start_deadline,
            ..self
        }
    }

    /// How long a replaced instance has to end before it is dropped.
    pub fn stop_timeout(self, stop_timeout: Duration) -> Self {
        Self {
            stop_timeout,
            ..self
        }
    }
}

impl Default for SuperviseOptions {
    fn default() -> Self {
        Self::new()
    }
}
