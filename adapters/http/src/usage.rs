use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tidegate_core::admission::OwnedPermit;
use tidegate_core::lifecycle::OwnedGuard;
use tidegate_core::runtime::Panic;
use tidegate_core::scope::Tenant;
use tidegate_core::time::{Clock, Instant, TimerHandle};

use crate::in_flight::Origin;

/// How a request that got a permit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RequestOutcome {
    /// Its whole response, of whatever status, was handed to the server.
    Completed,
    /// It was still in flight at the shutdown deadline.
    Abandoned,
    /// It ended early for any other reason: the client left or stalled, or the service or its
    /// body failed or panicked.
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
    tenant: Tenant,
    outcome: RequestOutcome,
    status: Option<StatusCode>,
    held: Duration,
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

    /// How long it held the permit.
    pub fn held(&self) -> Duration {
        self.held
    }
}

pub(crate) type Callback = Box<dyn FnOnce(Usage) + Send>;

/// One request's permit, and the report that is due when it is given back.
pub(crate) struct Lease {
    pub(crate) permit: Option<OwnedPermit>,
    pub(crate) report: Option<Box<Report>>,
    pub(crate) status: Option<StatusCode>,
    /// Whether the response has been handed over in full.
    pub(crate) whole: bool,
}

pub(crate) struct Report {
    pub(crate) callback: Callback,
    pub(crate) tenant: Tenant,
    pub(crate) timer: TimerHandle,
    pub(crate) since: Instant,
    /// Shares the request's guard, so that no layer in between can release it before the report.
    pub(crate) admitted: Option<(Arc<Origin>, Arc<OwnedGuard>)>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.permit = None;
        let Some(report) = self.report.take().map(|boxed| *boxed) else {
            return;
        };
        let outcome = match &report.admitted {
            Some((origin, _)) if origin.lifecycle.is_abandoned() => RequestOutcome::Abandoned,
            _ if self.whole => RequestOutcome::Completed,
            _ => RequestOutcome::Cancelled,
        };
        let usage = Usage {
            tenant: report.tenant,
            outcome,
            status: self.status,
            held: report.timer.now() - report.since,
        };
        if let Err(panic) = Panic::catch(|| (report.callback)(usage)) {
            log!(error, "the end-of-request callback {panic}");
        }
    }
}
