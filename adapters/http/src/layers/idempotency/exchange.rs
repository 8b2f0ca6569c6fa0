//! One keyed request, from its head to its answer.
//!
//! Whatever can refuse the request, or waits on its client, comes before the dispatch. So a refusal
//! leaves nothing in the journal, and a slow upload neither holds the key nor uses up the effect's
//! time to land.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, StatusCode};
use tidegate_core::__private::{Chain, limit_of, log};
use tidegate_core::BoxError;
use tidegate_core::journal::{Action, DispatchError, Dispatched, Handoff, Outcome};
use tidegate_core::scope::Scope;
use tidegate_core::time::{Clock, Instant, Timer};
use tower_service::Service;

use super::body::{IdempotencyBody, Read};
use super::future::{Answered, Work};
use super::keyed::KeyedRequest;
use super::settings::Settings;
use super::verdict::{Judged, Verdict, judge};
use super::{action, key, stored};
use crate::problem::Problem;
use crate::request::{Claim, Pool, RequestBody, RequestState};

pub(super) struct Exchange {
    settings: Arc<Settings>,
    state: Arc<RequestState>,
    scope: Scope,
}

/// What this request's own run of the handler gave.
enum Ran<E> {
    /// A response that may be sent once its outcome is recorded.
    Certain(Response<IdempotencyBody>),
    /// A failure that leaves the attempt unknown.
    Failed(Answered<E>),
    OutOfTime,
}

impl Exchange {
    /// Gives the handler a scope of its own, which is cancelled if it runs out of time.
    pub(super) fn new(settings: Arc<Settings>, state: Arc<RequestState>, head: &mut Parts) -> Self {
        let parent = head.extensions.get().unwrap_or(&state.scope);
        let scope = parent.child("effect").unwrap_or_else(|_| parent.clone());
        head.extensions.insert(scope.clone());
        Self {
            settings,
            state,
            scope,
        }
    }

    /// # Cancel safety
    ///
    /// Dropping the future while the handler runs leaves the attempt unknown.
    pub(super) async fn run<S, E>(
        self,
        mut service: S,
        mut head: Parts,
        mut body: IdempotencyBody,
    ) -> Answered<E>
    where
        S: Service<Request<RequestBody>, Error = E, Future = Work<E>>,
    {
        let (action, claims) = match self.accept(&head, &mut body).await {
            Ok(accepted) => accepted,
            Err(problem) => return Ok(self.answer(problem)),
        };
        let ready = poll_fn(|cx| service.poll_ready(cx));
        let ready = self.scope.timer().timeout(Pool::DEFAULT_WAIT, ready);
        match self.scope.run(ready).await.and_then(|ready| Ok(ready?)) {
            Ok(ready) => ready?,
            Err(stopped) => return Ok(self.answer(Problem::of_error(&stopped))),
        }

        let mut ran = None;
        let (this, slot) = (&self, &mut ran);
        let effect = move |handoff: Handoff| {
            drop(claims);
            let keyed = KeyedRequest::new(&handoff, this.scope.timer().now());
            head.extensions.insert(keyed);
            let body = RequestBody::unfollowed(&head, &this.state.asked, body);
            let call = service.call(Request::from_parts(head, body));
            this.handle_until(limit_of(&handoff), call, slot)
        };
        let dispatch = self.settings.owner.dispatch(&self.scope, action, effect);
        let dispatched = dispatch.await;
        self.conclude(dispatched, ran)
    }

    /// Gives the request's action, and the room that its body takes.
    async fn accept(
        &self,
        head: &Parts,
        body: &mut IdempotencyBody,
    ) -> Result<(Action, Vec<Claim>), Problem> {
        let settings = &self.settings;
        let name = match self.scope.tenant() {
            _ if settings.is_shared => Action::shared,
            Some(_) => Action::per_tenant,
            None => return Err(self.no_tenant()),
        };
        let (key, target) = (key::read(&head.headers)?, self.target(head));
        let claims = self.read(body).await?;
        let action = name(action::of(&key, &head.method, &target, &body.data));
        let action = settings.lands.into_iter().fold(action, Action::lands);
        Ok((action.forget_after(settings.keep), claims))
    }

    /// The path and query as the client sent them. A nested router takes its prefix off, which
    /// would make requests to two resources look the same.
    fn target(&self, head: &Parts) -> PathAndQuery {
        let target = self.state.asked.target.as_ref();
        #[cfg(feature = "axum")]
        let target = (head.extensions.get::<axum::extract::OriginalUri>())
            .map_or(target, |original| original.0.path_and_query());
        let target = target.or(head.uri.path_and_query()).cloned();
        target.unwrap_or(PathAndQuery::from_static("/"))
    }

    async fn read(&self, body: &mut IdempotencyBody) -> Result<Vec<Claim>, Problem> {
        let (limit, mut claims) = (self.settings.max_request_body, Vec::new());
        let read = body.read(limit, |bytes| {
            claims.push(self.settings.claim(self.scope.tenant(), bytes)?);
            Ok(())
        });
        let read = self.scope.run(read).await;
        match read.map_err(|stopped| Problem::of_error(&stopped))? {
            Ok(Read::Whole) => Ok(claims),
            Ok(Read::TooLarge) => {
                let why = format!("the request's body is too large (limit {limit} bytes)");
                let status = StatusCode::PAYLOAD_TOO_LARGE;
                Err(Problem::new(status, "body_too_large", why).count_limit(limit))
            }
            Err(error) => Err(Problem::inside(&*error).unwrap_or_else(|| {
                log!(DEBUG, error = Chain(&*error), "a request's body failed");
                let why = "the request's body could not be read";
                Problem::new(StatusCode::BAD_REQUEST, "bad_body", why)
            })),
        }
    }

    /// The effect. A handler that hung would hold its key for as long as its client waited.
    ///
    /// The clock is read before each poll. Past `limit` a reconciler may have settled the attempt,
    /// so a handler that wakes late, as after the process was paused, must take no further step.
    async fn handle_until<E>(
        &self,
        limit: Instant,
        call: Work<E>,
        ran: &mut Option<Ran<E>>,
    ) -> Result<Outcome, BoxError> {
        let timer = self.scope.timer();
        let handled = {
            let (mut handle, mut alarm) = (pin!(self.handle(call, ran)), timer.sleep_until(limit));
            let in_time = poll_fn(|cx| {
                if limit <= timer.now() {
                    return Poll::Ready(None);
                }
                match handle.as_mut().poll(cx) {
                    Poll::Pending => Pin::new(&mut alarm).poll(cx).map(|()| None),
                    handled => handled.map(Some),
                }
            });
            in_time.await
        };
        handled.unwrap_or_else(|| {
            self.scope.cancel();
            *ran = Some(Ran::OutOfTime);
            Err("the handler ran out of time".into())
        })
    }

    /// Leaves in `ran` what the client is to get, unless the response broke off.
    async fn handle<E>(
        &self,
        call: Work<E>,
        ran: &mut Option<Ran<E>>,
    ) -> Result<Outcome, BoxError> {
        let mut response = match call.await {
            Ok(response) => response,
            Err(error) => {
                *ran = Some(Ran::Failed(Err(error)));
                return Err("the service failed".into());
            }
        };
        let verdict = Verdict::of(&response);
        // A layer further out would do this too late for the repeats.
        if let Some(amended) = self.state.amend(&mut response) {
            response = amended.map(IdempotencyBody::whole);
        }
        let answered = format!("the handler answered {}", response.status());
        let outcome = match judge(verdict, &mut response).await? {
            Judged::Settled(outcome) => outcome,
            Judged::NotApplied => Outcome::not_applied(answered),
            Judged::Unknown => {
                *ran = Some(Ran::Failed(Ok(response)));
                return Err(answered.into());
            }
        };
        *ran = Some(Ran::Certain(response));
        Ok(outcome)
    }

    fn conclude<E>(
        &self,
        dispatched: Result<Dispatched, DispatchError>,
        ran: Option<Ran<E>>,
    ) -> Answered<E> {
        let replay = |receipt, is_applied| stored::replay(receipt, is_applied, &self.state.asked);
        let conflict = |label, why| Problem::new(StatusCode::CONFLICT, label, why).passing();
        let problem = match (&dispatched, ran) {
            (Ok(_) | Err(DispatchError::Rejected { .. }), Some(Ran::Certain(response))) => {
                return Ok(response);
            }
            (Err(DispatchError::Unknown { .. }), Some(Ran::Failed(failure))) => return failure,
            (Err(DispatchError::Unknown { .. }), Some(Ran::OutOfTime)) => {
                let why = "the request ran out of time, and may or may not have been applied";
                Problem::new(StatusCode::GATEWAY_TIMEOUT, "timed_out", why).passing()
            }
            (Ok(earlier), _) => return Ok(self.replayed(replay(earlier.receipt(), true))),
            (Err(DispatchError::Rejected { settlement, .. }), _) => {
                return Ok(self.replayed(replay(settlement.receipt(), false)));
            }
            (Err(DispatchError::ReceiptTooLong { .. }), _) => {
                let problem = stored::not_stored("the request was handled before");
                return Ok(self.replayed(Err(problem)));
            }
            // The handler panicked or its body failed. The journal has logged which.
            (Err(DispatchError::Unknown { cause: Some(_), .. }), None) => Problem::internal(),
            (Err(DispatchError::Unknown { .. }), _) => conflict(
                "unknown",
                "an earlier request with this key may have been applied, and is not settled yet",
            ),
            (Err(DispatchError::InProgress { .. }), _) => {
                conflict("in_progress", "a request with this key is in progress")
            }
            (Err(DispatchError::Conflict { .. }), _) => Problem::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused",
                "the key was used for a request with another method, path, query or body",
            ),
            (Err(error), _) => Problem::of_error(error),
        };
        Ok(self.answer(problem))
    }

    fn replayed(&self, stored: Answered<Problem>) -> Response<IdempotencyBody> {
        let mut response = stored.unwrap_or_else(|problem| self.answer(problem));
        let mark = HeaderValue::from_static("true");
        let _a_full_map_goes_unmarked = response
            .headers_mut()
            .try_insert("idempotent-replayed", mark);
        response
    }

    fn no_tenant(&self) -> Problem {
        if let Some(refused) = self.settings.warnings.admit(self.scope.timer().now()) {
            log!(
                WARN,
                refused = refused,
                "a keyed request has no tenant: put a FairLayer outside the IdempotencyLayer, or \
                 declare its keys shared"
            );
        }
        let why = "the request has no tenant for its key to belong to";
        Problem::new(StatusCode::BAD_REQUEST, "missing_tenant", why)
    }

    fn answer(&self, problem: Problem) -> Response<IdempotencyBody> {
        self.state.answer(problem).map(IdempotencyBody::whole)
    }
}
