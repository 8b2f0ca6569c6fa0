use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::Supervised;
use crate::SettingError;
use crate::scope::Backoff;
use crate::time::Instant;

/// What a service needs, and how patient its supervisor is.
#[derive(Clone, Debug)]
#[must_use]
pub struct SuperviseOptions {
    pub(super) needs: Vec<String>,
    pub(super) restart: Restart,
    pub(super) start_deadline: Duration,
    pub(super) stop_timeout: Duration,
}

impl SuperviseOptions {
    /// No needs, the default [`Restart`], 30 s to start and 5 s to make way for a restart.
    pub fn new() -> Self {
        Self {
            needs: Vec::new(),
            restart: Restart::default(),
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

    /// Sets the restart budget and backoff.
    pub fn restart(self, restart: Restart) -> Self {
        Self { restart, ..self }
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

/// How often a service may fail. By default 10 restarts a minute, with the default [`Backoff`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restart {
    pub(super) max_restarts: u32,
    window: Duration,
    backoff: Backoff,
}

impl Restart {
    /// No restarts: the first failure is final.
    pub fn never() -> Self {
        Self {
            max_restarts: 0,
            ..Self::default()
        }
    }

    /// At most `max_restarts` within any `window`, which must not be zero.
    pub fn new(max_restarts: u32, window: Duration) -> Result<Self, SettingError> {
        SettingError::check_nonzero("window", window)?;
        Ok(Self {
            max_restarts,
            window,
            ..Self::default()
        })
    }

    /// Sets the pause before a restart. It doubles with each restart that is within the window.
    #[must_use]
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }
}

impl Default for Restart {
    fn default() -> Self {
        Self {
            max_restarts: 10,
            window: Duration::from_secs(60),
            backoff: Backoff::default(),
        }
    }
}

/// The restarts that still count against a service.
#[derive(Default)]
pub(super) struct Budget(VecDeque<Instant>);

impl Budget {
    /// Spends one restart and gives the pause before it, or `None` if none is left.
    pub(super) fn spend(&mut self, restart: &Restart, now: Instant) -> Option<Duration> {
        while self
            .0
            .front()
            .is_some_and(|&then| then + restart.window <= now)
        {
            self.0.pop_front();
        }
        let spent = u32::try_from(self.0.len())
            .ok()
            .filter(|&spent| spent < restart.max_restarts)?;
        self.0.push_back(now);
        Some(restart.backoff.delay(spent + 1))
    }
}
