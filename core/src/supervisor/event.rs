//! What can happen to an instance, and how it is logged and counted.

use alloc::sync::Arc;
use core::fmt;
use core::time::Duration;

use crate::Generation;
use crate::scope::Lost;
use crate::telemetry::{log, metrics};

/// Something that happened to one instance of a service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub(super) service: Arc<str>,
    pub(super) generation: Generation,
    pub(super) kind: EventKind,
}

/// What an [`Event`] says happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// Its needs are ready, and it has been spawned.
    Starting,
    /// It is up.
    Ready,
    /// It returned an error, panicked, was failed, or missed its start deadline. For a periodic
    /// service, one run has failed.
    #[non_exhaustive]
    Failed {
        /// Which, and with what message.
        reason: Arc<str>,
    },
    /// A service that it needs was lost, so it is stopped to start again.
    NeedLost(Lost),
    /// Its successor starts after this pause.
    #[non_exhaustive]
    Restarting {
        /// The backoff.
        after: Duration,
    },
    /// The restart budget is spent.
    GaveUp,
    /// It has been told to stop.
    Stopping,
    /// The service has ended, and will not start again.
    Stopped,
    /// It did not stop in time, and was dropped.
    Abandoned,
}

impl Event {
    /// The service's name.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// The instance that it happened to.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// What happened.
    pub fn kind(&self) -> &EventKind {
        &self.kind
    }

    /// Children are counted under their `group`, and only their troubles are logged above `DEBUG`.
    pub(super) fn report(&self, group: Option<&str>, is_repeat: bool) {
        let restarts = matches!(self.kind, EventKind::Restarting { .. });
        if restarts || self.kind == EventKind::Starting && group.is_none() {
            // Adding nothing at the start puts the series on the page.
            metrics::describe();
            let service = group.unwrap_or(&self.service);
            metrics::RESTARTS.update(&[("service", service)], f64::from(restarts));
        }
        match self.kind {
            EventKind::GaveUp => log!(ERROR, "{self}"),
            EventKind::Failed { .. } | EventKind::Abandoned if !is_repeat => log!(WARN, "{self}"),
            _ if group.is_some() || is_repeat => log!(DEBUG, "{self}"),
            _ => log!(INFO, "{self}"),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "service {:?} (generation {}) ",
            self.service, self.generation
        )?;
        match &self.kind {
            EventKind::Starting => f.write_str("is starting"),
            EventKind::Ready => f.write_str("is ready"),
            EventKind::Failed { reason } => write!(f, "failed: {reason:?}"),
            EventKind::NeedLost(lost) => write!(f, "lost a need: {lost}"),
            EventKind::Restarting { after } => write!(f, "restarts in {after:.0?}"),
            EventKind::GaveUp => f.write_str("has spent its restart budget"),
            EventKind::Stopping => f.write_str("is stopping"),
            EventKind::Stopped => f.write_str("has stopped"),
            EventKind::Abandoned => f.write_str("would not stop, and was abandoned"),
        }
    }
}
