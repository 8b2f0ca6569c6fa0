use std::fmt;
use std::time::Duration;

use http::StatusCode;
use tidegate_core::scope::Tenant;

/// How a request that got a permit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RequestOutcome {
    /// Its whole response, of whatever status, was handed to the server.
    Completed,
    /// It was still in flight at the shutdown deadline.
    Abandoned,
    /// It ended early for any other reason: the client left or stalled, the service or its body
    /// failed or panicked, or it was an event stream that the close ended.
    Cancelled,
}

impl RequestOutcome {
    /// A stable lower-case name: `completed`, `abandoned` or `cancelled`.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Abandoned => "abandoned",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for RequestOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}

/// What [`FairLayer::on_end`](crate::FairLayer::on_end) learns of a request.
#[derive(Clone, Debug)]
pub struct Usage {
    pub(super) tenant: Tenant,
    pub(super) outcome: RequestOutcome,
    pub(super) status: Option<StatusCode>,
    pub(super) queued: Duration,
    pub(super) held: Duration,
}

impl Usage {
    /// Whose permit it held.
    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    /// How it ended.
    pub fn outcome(&self) -> RequestOutcome {
        self.outcome
    }

    /// The status of its response, if the service got as far as one.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// How long it waited for the permit, before it started.
    pub fn queued(&self) -> Duration {
        self.queued
    }

    /// How long it held the permit.
    pub fn held(&self) -> Duration {
        self.held
    }
}

pub(crate) type Callback = Box<dyn FnOnce(Usage) + Send>;
