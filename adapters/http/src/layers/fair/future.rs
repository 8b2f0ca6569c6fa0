use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tidegate_core::admission::Work;
use tidegate_core::scope::Scope;
use tower_service::Service;

use super::queue::{Ask, Place, Queue};
use super::settings::Settings;
use super::tenant::Identify;
use crate::answer::unhandled;
use crate::layers::KeyedRequest;
use crate::layers::call::Call;
use crate::layers::drain::conclude;
use crate::problem::Problem;
use crate::request::{Granted, Owner, RequestState, ResponseBody, Shielded, Turn};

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
    grant: Boxed<Result<Granted, Problem>>,
    settings: Arc<Settings>,
    service: S,
    arrival: Arrival<B>,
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
        let grant = match arrival.ask(settings) {
            Ok(Asked::Waits(grant)) => grant,
            Ok(Asked::Granted(granted)) => {
                let call = |request| Call::start(service, request);
                return shielded(arrival.start(settings, Ok(granted), call));
            }
            Err(problem) => return shielded(Step::answered(arrival.state.answer(problem))),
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

enum Asked {
    Granted(Granted),
    Waits(Boxed<Result<Granted, Problem>>),
}

impl<B> Arrival<B> {
    fn ask(&self, settings: &Arc<Settings>) -> Result<Asked, Problem> {
        self.state.show(&settings.pool);
        let describe = settings.describe.as_ref();
        let work = describe.map_or(Ok(Work::new()), |describe| describe(&self.head))?;
        let scope = self.head.extensions.get().unwrap_or(&settings.root);
        let ask = Ask::new(work, scope);
        let queue = || {
            let scope = self.waiting_scope(scope);
            Queue::new(settings, (ask, scope), &self.state, self.out_of_reach)
        };
        let tenant = match &settings.identify {
            Identify::Later(find) => {
                return Ok(Asked::Waits(queue().after(find(&self.head)).boxed()));
            }
            Identify::Now(find) => find(&self.head)?,
        };
        Ok(
            match ask.arrive(&settings.pool, tenant, scope, self.state.lifecycle())? {
                Place::Granted(granted) => Asked::Granted(granted),
                Place::Queued(tenant, acquire) => {
                    self.state.name_tenant(&tenant);
                    Asked::Waits(queue().wait(tenant, acquire).boxed())
                }
            },
        )
    }

    /// Under an idempotency layer the attempt is prepared already, and its time to land is passing.
    fn waiting_scope(&self, scope: &Scope) -> Scope {
        let keyed = self.head.extensions.get::<KeyedRequest>();
        let bounded = keyed.and_then(|keyed| scope.child_within("queue", keyed.max_wait).ok());
        bounded.unwrap_or_else(|| scope.clone())
    }

    fn start<S: Service<Request<B>>>(
        mut self,
        settings: &Settings,
        grant: Result<Granted, Problem>,
        call: impl FnOnce(Request<B>) -> Call<S, Request<B>>,
    ) -> Step<S, B> {
        let turn = grant.and_then(|granted| {
            let report = |head: &Parts| settings.on_end.as_ref().map(|on_end| on_end(head));
            Turn::begin(&self.state, &mut self.head, &settings.pool, granted, report)
        });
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
