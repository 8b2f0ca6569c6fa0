//! How each service stands, for an operator.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use super::EventKind;
use crate::Generation;
use crate::time::Instant;

/// A service that fails without end is logged this many times in a row, and then at this interval.
const FAILURES_LOGGED: u8 = 12;
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// One service at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServiceStatus {
    /// Its name. A child's is its group's, a slash and its key.
    pub name: String,
    /// The current instance.
    pub generation: Generation,
    /// What it is doing.
    pub state: ServiceState,
    /// For how long.
    pub since: Duration,
    /// How many instances, or periodic runs, have failed.
    pub failures: u32,
    /// Why the last of them did.
    pub last_error: Option<String>,
    /// Whether nothing has succeeded since then.
    pub is_failing: bool,
    /// How long the run of a periodic service has taken so far, if that is more than its period.
    pub long_run: Option<Duration>,
    /// Whether the process can do without it.
    pub is_optional: bool,
    /// The services that it needs.
    pub needs: Vec<String>,
    /// How many children it has, if it is a group.
    pub children: Option<usize>,
    /// The first 100 of them, by name, that are failing or are slow to stop.
    pub troubled_children: Vec<ServiceStatus>,
}

/// What a service is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServiceState {
    /// It waits for the supervisor to start, or for a need.
    #[default]
    Waiting,
    /// An instance is running, and is not ready yet.
    Starting,
    /// It is up.
    Ready,
    /// An instance has failed, and the next comes after a pause.
    Restarting,
    /// Its restart budget is spent.
    GaveUp,
    /// It has been told to stop.
    Stopping,
    /// It has ended.
    Stopped,
    /// It did not stop in time.
    Abandoned,
}

impl ServiceState {
    /// A stable label in lower case.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Restarting => "restarting",
            Self::GaveUp => "gave_up",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::Abandoned => "abandoned",
        }
    }
}

impl fmt::Display for ServiceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}

/// What a service's events add up to.
#[derive(Clone, Default)]
pub(super) struct Record {
    pub(super) state: ServiceState,
    pub(super) is_failing: bool,
    /// Its runs say whether it is failing, and not its instances.
    pub(super) is_periodic: bool,
    /// When the run in progress began, and when the next is due.
    pub(super) run: Option<(Instant, Instant)>,
    failures: u32,
    /// How many failures have been logged with no quiet interval between them, and when the last
    /// was.
    logged: u8,
    logged_at: Instant,
    since: Option<Instant>,
    last_error: Option<Arc<str>>,
}

impl Record {
    pub(super) fn note(&mut self, event: &EventKind, now: Instant) {
        use ServiceState as To;
        let state = match event {
            EventKind::Failed { reason } => {
                (self.last_error, self.is_failing) = (Some(reason.clone()), true);
                self.failures = self.failures.saturating_add(1);
                return;
            }
            _ if self.state == To::GaveUp => return,
            EventKind::Restarting { .. } if self.state == To::Waiting => return,
            EventKind::Starting => To::Starting,
            EventKind::Ready => To::Ready,
            EventKind::NeedLost(_) => To::Waiting,
            EventKind::Restarting { .. } => To::Restarting,
            EventKind::GaveUp => To::GaveUp,
            EventKind::Stopping => To::Stopping,
            EventKind::Stopped => To::Stopped,
            EventKind::Abandoned => To::Abandoned,
        };
        self.is_failing &= state != To::Ready || self.is_periodic;
        (self.state, self.since) = (state, Some(now));
    }

    /// Whether the log can do without an event that has just been noted.
    pub(super) fn is_repeat(&mut self, event: &EventKind, now: Instant) -> bool {
        let (quiet, is_flooding) = (now - self.logged_at, self.logged == FAILURES_LOGGED);
        match event {
            EventKind::Failed { .. } if is_flooding && quiet < LOG_INTERVAL => true,
            EventKind::Failed { .. } => {
                let before = if quiet < 2 * LOG_INTERVAL {
                    self.logged
                } else {
                    0
                };
                (self.logged, self.logged_at) = ((before + 1).min(FAILURES_LOGGED), now);
                false
            }
            EventKind::Starting | EventKind::Restarting { .. } => is_flooding && self.is_failing,
            _ => false,
        }
    }

    pub(super) fn at(&self, name: &str, generation: Generation, now: Instant) -> ServiceStatus {
        ServiceStatus {
            name: name.into(),
            generation,
            state: self.state,
            since: self.since.map_or(Duration::ZERO, |since| now - since),
            failures: self.failures,
            last_error: self.last_error.as_deref().map(String::from),
            is_failing: self.is_failing,
            long_run: (self.run)
                .filter(|&(_, due)| now > due && self.state == ServiceState::Ready)
                .map(|(began, _)| now - began),
            is_optional: false,
            needs: Vec::new(),
            children: None,
            troubled_children: Vec::new(),
        }
    }
}
