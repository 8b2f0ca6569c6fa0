//! The two ways in which a layer holds a request.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{HeaderMap, StatusCode};
use tidegate_core::admission::Ending;
use tidegate_core::lifecycle::{OwnedGuard, Phase, Reached};
use tidegate_core::runtime::Panic;
use tidegate_core::scope::{Scope, StepError};
use tidegate_core::time::Clock;

use super::in_flight::{InFlight, RequestPermit};
use super::origin::Origin;
use super::permits::{Granted, Permits, give_back};
use super::pool::Pool;
use super::state::{RequestState, StreamKind};
use super::upload::Upload;
use super::usage::{Callback, RequestOutcome};
use crate::answer::Asked;
use crate::problem::Problem;
use crate::{lock, rate_limit};

/// The outermost layer's hold. Whatever runs for the request runs under it, and it alone sees
/// whether the response is whole.
pub(crate) struct Owner {
    pub(crate) state: Arc<RequestState>,
    /// Made only once the request has to wait.
    abandoned: Option<Reached>,
}

/// Why work under an [`Owner`] gave no result.
pub(crate) enum Cut {
    Abandoned,
    Panicked(Panic),
}

impl Owner {
    /// Begins a request that a lifecycle has admitted, and fills in its extensions.
    pub(crate) fn admitted(
        origin: &Arc<Origin>,
        guard: OwnedGuard,
        head: &mut Parts,
        asked: Asked,
        upload: Option<Arc<Upload>>,
    ) -> Result<Self, StepError> {
        let scope = match head.extensions.get().and_then(Scope::tenant) {
            Some(tenant) => origin.scope.child_for("request", tenant.clone()),
            None => origin.scope.child("request"),
        }?;
        let guard = guard.named(&scope, Label(head));
        let state = RequestState::new(asked, scope, upload, Some((origin.clone(), guard)));
        head.extensions.insert(InFlight::new(&state, origin));
        Ok(Self::new(state, head))
    }

    /// Begins a request under no lifecycle. Its scope descends from the one it came with, or
    /// `root`.
    pub(crate) fn alone(
        root: &Scope,
        head: &mut Parts,
        asked: Asked,
        upload: Option<Arc<Upload>>,
    ) -> Result<Self, StepError> {
        let scope = head.extensions.get().unwrap_or(root).child("request")?;
        Ok(Self::new(
            RequestState::new(asked, scope, upload, None),
            head,
        ))
    }

    fn new(state: Arc<RequestState>, head: &mut Parts) -> Self {
        head.extensions.insert(state.scope.clone());
        let abandoned = None;
        Self { state, abandoned }
    }

    /// Polls `work`, unless the request has been abandoned.
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        work: impl FnOnce(&RequestState, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Cut>> {
        if !self.state.is_abandoned() {
            match (Panic::catch(|| work(&self.state, cx)), self.state.origin()) {
                // Whatever work makes of its scope being abandoned, the end is the same.
                _ if self.state.is_abandoned() => {}
                (Ok(Poll::Ready(output)), _) => return Poll::Ready(Ok(output)),
                (Err(panic), _) => return Poll::Ready(Err(Cut::Panicked(panic))),
                (Ok(Poll::Pending), None) => return Poll::Pending,
                (Ok(Poll::Pending), Some(origin)) => {
                    let abandoned = self
                        .abandoned
                        .get_or_insert_with(|| origin.lifecycle.abandoned());
                    std::task::ready!(Pin::new(abandoned).poll(cx));
                }
            }
        }
        Poll::Ready(Err(Cut::Abandoned))
    }

    pub(crate) fn is_draining(&self) -> bool {
        let origin = self.state.origin();
        origin.is_some_and(|origin| origin.lifecycle.phase() != Phase::Serving)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // Abandonment reaches the scope from above, with its own cause.
        if self.state.outcome() == RequestOutcome::Cancelled {
            self.state.scope.cancel();
        }
    }
}

/// A request's method and path. Its query may hold secrets.
struct Label<'a>(&'a Parts);

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [self.0.method.as_str(), " ", self.0.uri.path()]
            .iter()
            .try_for_each(|part| f.write_str(part))
    }
}

/// A fair layer's hold. Dropping it frees that layer's permit.
pub(crate) struct Turn {
    pub(super) state: Arc<RequestState>,
    permits: Arc<Permits>,
    index: usize,
    has_quota: bool,
    is_reported: bool,
    /// What the pool is told if the permit is freed now.
    pub(super) ending: Ending,
}

impl Turn {
    /// Gives a request its permit, and a scope with its tenant.
    pub(crate) fn begin(
        state: &Arc<RequestState>,
        head: &mut Parts,
        pool: &Arc<Pool>,
        granted: Granted,
        report: impl FnOnce(&Parts) -> Option<Callback>,
    ) -> Result<Self, Problem> {
        // Abandonment frees permits, and can come after the owner's own check.
        if state.is_abandoned() {
            give_back(granted.permit);
            return Err(Problem::abandoned());
        }
        state.name_tenant(&granted.tenant);
        let parent = head.extensions.get().unwrap_or(&state.scope);
        let scope = parent.child_for("permit", granted.tenant.clone());
        let scope = scope.and_then(|scope| match granted.deadline {
            Some(at) if scope.deadline() != Some(at) => {
                scope.child_within("deadline", at - scope.timer().now())
            }
            _ => Ok(scope),
        });
        let (scope, queued) = (
            scope.map_err(|error| Problem::of_error(&error))?,
            granted.queued,
        );
        let has_quota = pool.admission.quota_of(&granted.tenant).is_some();
        let report = report(head);
        let is_reported = report.is_some();
        let permits = state
            .permits
            .get_or_init(|| Permits::new(scope.timer().clone()));
        let index = permits.add(pool.clone(), granted, has_quota, report);
        if !queued.is_zero() {
            permits.with(|state| state.waits.note_queued(queued));
        }
        match head.extensions.get_mut() {
            Some(parent) => *parent = scope,
            None => _ = head.extensions.insert(scope),
        }
        head.extensions
            .insert(RequestPermit::new(state, index, queued));
        Ok(Self {
            state: state.clone(),
            permits: permits.clone(),
            index,
            has_quota,
            is_reported,
            ending: Ending::Cancelled,
        })
    }

    /// Takes note of the service's response. One that will stay open with nothing to do gives up
    /// its permit, and is refused if the tenant or the pool has too many such.
    pub(super) fn respond(&self, mut status: StatusCode) -> Result<(), Problem> {
        let upgraded = self.state.asked.is_upgraded_by(status);
        let mut result = Ok(());
        if upgraded || self.state.stream() == Some(StreamKind::Endless) {
            match self.permits.exchange_for_stream(self.index) {
                Ok(claim) if upgraded => lock(&self.state.session().claims).extend(claim),
                Ok(claim) => self.permits.keep_claim(self.index, claim),
                Err(problem) => (status, result) = (problem.status(), Err(problem)),
            }
        }
        if self.is_reported {
            self.permits.note_status(self.index, status);
        }
        result
    }

    /// Tells the client what is left of its quota, if it has one.
    pub(super) fn add_quota_fields(&self, headers: &mut HeaderMap) {
        let owner = self.has_quota.then(|| self.permits.owner_of(self.index));
        if let Some((pool, tenant)) = owner.flatten()
            && let Some(left) = pool.admission.quota_of(&tenant)
        {
            for (name, value) in rate_limit::fields(left, left.full_in) {
                headers.insert(name, value);
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.permits.release(self.index, self.ending);
    }
}
