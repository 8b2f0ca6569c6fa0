use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tidegate_core::__private::log;
use tidegate_core::admission::{AcquireOwned, OwnedPermit};
use tidegate_core::scope::{Scope, Tenant};
use tidegate_core::time::{Clock, Timer};
use tower_service::Service;

use super::settings::Settings;
use super::tenant::Identify;
use crate::answer::unhandled;
use crate::layers::KeyedRequest;
use crate::layers::call::Call;
use crate::layers::drain::conclude;
use crate::problem::Problem;
use crate::request::{Owner, Pool, RequestState, ResponseBody, Shielded, Turn, Upload};

/// The response from a [`Fair`](crate::Fair).
///
/// # Cancel safety
///
/// Dropping it frees the request's place in the queue, or drops the handler, frees its permit and
/// reports its end. If a dispatched effect is running in the handler, all that waits until its
/// outcome is recorded.
#[must_use = "futures do nothing unless awaited"]
pub struct FairFuture<S: Service<Request<B>>, B> {
    step: Option<Shielded<Step<S, B>>>,
    /// For a request that could not even be begun.
    refusal: Option<Box<Response<Bytes>>>,
}

pin_project_lite::pin_project! {
    #[project = Projection]
    enum Step<S: Service<Request<B>>, B> {
        Waiting { waiting: Option<Box<Waiting<S, B>>> },
        Running { #[pin] call: Call<S, Request<B>>, turn: Option<Turn> },
        Ended { refusal: Option<Box<Response<Bytes>>> },
    }
}

/// A request that has not got its permit yet.
pub(super) struct Arrival<B> {
    pub(super) head: Parts,
    pub(super) body: B,
    /// Whether its body cannot be read ahead, though it would have to be.
    pub(super) out_of_reach: bool,
    pub(super) state: Arc<RequestState>,
}

struct Waiting<S, B> {
    grant: Boxed<Result<Grant, Problem>>,
    settings: Arc<Settings>,
    service: S,
    arrival: Arrival<B>,
}

struct Grant {
    tenant: Tenant,
    permit: OwnedPermit,
    queued: Duration,
}

impl<S, B, Out> FairFuture<S, B>
where
    S: Service<Request<B>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    B: Send + 'static,
{
    pub(super) fn answered(refusal: Response<Bytes>) -> Self {
        Self {
            step: None,
            refusal: Some(Box::new(unhandled(refusal))),
        }
    }

    /// A request that need not wait is not stored, and the service is not cloned for it.
    pub(super) fn new(
        settings: &Arc<Settings>,
        service: &mut S,
        arrival: Arrival<B>,
        owner: Option<Owner>,
    ) -> Self {
        let state = arrival.state.clone();
        let shielded = |step| Self {
            step: Some(Shielded::new(step, state, owner)),
            refusal: None,
        };
        let queue = || Queue {
            settings: settings.clone(),
            scope: arrival.waiting_scope(&settings.root),
            upload: arrival.state.upload.clone(),
            out_of_reach: arrival.out_of_reach,
        };
        let grant = match &settings.identify {
            Identify::Later(find) => queue().after(find(&arrival.head)).boxed(),
            Identify::Now(find) => {
                match find(&arrival.head).and_then(|tenant| arrive(&settings.pool, tenant)) {
                    Ok(Place::Queued(tenant, acquire)) => queue().wait(tenant, acquire).boxed(),
                    Ok(Place::Granted(grant)) => {
                        let step = arrival
                            .start(settings, Ok(grant), |request| Call::start(service, request));
                        return shielded(step);
                    }
                    Err(problem) => {
                        let step = Step::answered(arrival.state.answer(problem));
                        return shielded(step);
                    }
                }
            }
        };
        let waiting = Some(Box::new(Waiting {
            grant,
            settings: settings.clone(),
            service: service.clone(),
            arrival,
        }));
        shielded(Step::Waiting { waiting })
    }
}

enum Place {
    Granted(Grant),
    Queued(Tenant, AcquireOwned),
}

/// Takes a permit or a place in the queue. One that queues leaves a real waker when it is polled.
fn arrive(pool: &Pool, tenant: Tenant) -> Result<Place, Problem> {
    pool.check_arrival(&tenant)?;
    let mut acquire = pool.acquire(tenant.clone());
    match acquire.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(permit)) => Ok(Place::Granted(Grant {
            tenant,
            permit,
            queued: Duration::ZERO,
        })),
        Poll::Ready(Err(refusal)) => Err(Problem::of_refusal(&refusal)),
        Poll::Pending => Ok(Place::Queued(tenant, acquire)),
    }
}

/// What a request needs while it waits.
struct Queue {
    settings: Arc<Settings>,
    scope: Scope,
    upload: Option<Arc<Upload>>,
    out_of_reach: bool,
}

impl Queue {
    async fn after(self, lookup: Boxed<Result<Tenant, Problem>>) -> Result<Grant, Problem> {
        let bounded = self.scope.timer().timeout(Pool::DEFAULT_WAIT, lookup);
        let found = self.scope.run(bounded).await.and_then(|found| Ok(found?));
        let tenant = found.map_err(|error| Problem::of_error(&error))??;
        match arrive(&self.settings.pool, tenant)? {
            Place::Granted(grant) => Ok(grant),
            Place::Queued(tenant, acquire) => self.wait(tenant, acquire).await,
        }
    }

    fn wait(
        self,
        tenant: Tenant,
        acquire: AcquireOwned,
    ) -> impl Future<Output = Result<Grant, Problem>> {
        let since = self.scope.timer().now();
        async move {
            let (pool, timer) = (&self.settings.pool, self.scope.timer());
            let granted = async {
                acquire
                    .await
                    .map_err(|refusal| Problem::of_refusal(&refusal))
            };
            let no_room = async {
                match &self.upload {
                    Some(upload) => {
                        upload.check_room(pool, &tenant)?;
                        Err(poll_fn(|cx| upload.poll_read_ahead(pool, &tenant, cx)).await)
                    }
                    None if self.out_of_reach => Err(self.cannot_queue()),
                    None => pending().await,
                }
            };
            let waited = self.scope.run(granted.or(no_room)).await;
            let permit = waited.and_then(|permit| self.scope.check().map(|()| permit));
            let permit = permit.map_err(|stopped| Problem::of_error(&stopped))??;
            let queued = timer.now() - since;
            Ok(Grant {
                tenant,
                permit,
                queued,
            })
        }
    }

    fn cannot_queue(&self) -> Problem {
        if let Some(refused) = self.settings.warnings.admit(self.scope.timer().now()) {
            log!(
                WARN,
                refused = refused,
                "an HTTP/2 request with a body can queue only with a DrainLayer outside the FairLayer"
            );
        }
        Problem::unavailable(
            "would_wait",
            "no permit is free, and the request cannot wait",
        )
    }
}

impl<B> Arrival<B> {
    /// Under an idempotency layer the attempt is prepared already, and its time to land is passing.
    fn waiting_scope(&self, root: &Scope) -> Scope {
        let scope = self.head.extensions.get().unwrap_or(root);
        let keyed = self.head.extensions.get::<KeyedRequest>();
        let bounded = keyed.and_then(|keyed| scope.child_within("queue", keyed.max_wait).ok());
        bounded.unwrap_or_else(|| scope.clone())
    }

    fn start<S: Service<Request<B>>>(
        mut self,
        settings: &Settings,
        grant: Result<Grant, Problem>,
        call: impl FnOnce(Request<B>) -> Call<S, Request<B>>,
    ) -> Step<S, B> {
        let turn = grant.and_then(
            |Grant {
                 tenant,
                 permit,
                 queued,
             }| {
                let report = |head: &Parts| settings.on_end.as_ref().map(|on_end| on_end(head));
                Turn::begin(
                    &self.state,
                    &mut self.head,
                    (&settings.pool, tenant, permit),
                    queued,
                    report,
                )
            },
        );
        match turn {
            Ok(turn) => Step::Running {
                call: call(Request::from_parts(self.head, self.body)),
                turn: Some(turn),
            },
            Err(problem) => Step::answered(self.state.answer(problem)),
        }
    }
}

impl<S: Service<Request<B>>, B> Step<S, B> {
    fn answered(refusal: Response<Bytes>) -> Self {
        let refusal = Some(Box::new(unhandled(refusal)));
        Self::Ended { refusal }
    }
}

impl<S, In, Out> Future for Step<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let next = match self.as_mut().project() {
                Projection::Waiting { waiting } => {
                    let grant = ready!(
                        waiting
                            .as_mut()
                            .map_or(Poll::Pending, |it| it.grant.poll(cx))
                    );
                    let Some(waited) = waiting.take() else {
                        return Poll::Pending;
                    };
                    let Waiting {
                        settings,
                        service,
                        arrival,
                        ..
                    } = *waited;
                    arrival.start(&settings, grant, |request| Call::new(service, request))
                }
                Projection::Running { call, turn } => {
                    let result = ready!(call.poll(cx));
                    let turn = turn.take();
                    self.set(Self::Ended { refusal: None });
                    return turn
                        .map_or(Poll::Pending, |turn| Poll::Ready(Ok(turn.attach(result?))));
                }
                Projection::Ended { refusal } => {
                    let refusal = refusal.take().map(|refusal| refusal.map(ResponseBody::own));
                    return refusal.map_or(Poll::Pending, |refusal| Poll::Ready(Ok(refusal)));
                }
            };
            self.set(next);
        }
    }
}

impl<S, In, Out> Future for FairFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(step) = &mut this.step else {
            let refusal = this
                .refusal
                .take()
                .map(|refusal| refusal.map(ResponseBody::own));
            return refusal.map_or(Poll::Pending, |refusal| Poll::Ready(Ok(refusal)));
        };
        match (ready!(step.poll(cx)), step.owner.take()) {
            (ended, Some(owner)) => Poll::Ready(conclude(owner, ended)),
            // Only an owner cuts a request short.
            (ended, None) => ended.map_or(Poll::Pending, Poll::Ready),
        }
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for FairFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FairFuture").finish_non_exhaustive()
    }
}
