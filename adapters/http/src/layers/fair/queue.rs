//! A request's way to its permit.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use tidegate_core::__private::{log, next_deadline, note_shutdown, time_limit};
use tidegate_core::admission::{AcquireOwned, OwnedPermit, Refusal, Work};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::scope::{Scope, Tenant};
use tidegate_core::time::{Clock, Instant, Timer};

use super::settings::Settings;
use crate::problem::Problem;
use crate::request::{Granted, Pool, RequestState, Upload, give_back};

/// What a request asks for, with its deadline on the clock of its scope.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    work: Work,
    deadline: Option<Instant>,
}

pub(super) enum Place {
    Granted(Granted),
    Queued(Tenant, AcquireOwned),
}

impl Ask {
    pub(super) fn new(work: Work, scope: &Scope) -> Self {
        let own = time_limit(&work).map(|limit| scope.timer().now() + limit);
        let deadline = own.into_iter().chain(scope.deadline()).min();
        Self { work, deadline }
    }

    /// Takes a permit or a place in the queue. One that queues leaves a real waker when it is
    /// polled.
    pub(super) fn arrive(
        self,
        pool: &Pool,
        tenant: Tenant,
        scope: &Scope,
        lifecycle: Option<&Lifecycle>,
    ) -> Result<Place, Problem> {
        pool.check_arrival(&tenant)?;
        let left = |deadline: Instant| deadline - scope.timer().now();
        let work = self
            .deadline
            .map_or(self.work, |at| self.work.deadline(left(at)));
        let mut acquire = pool.acquire(tenant.clone()).with(work);
        if let Some(deadline) = lifecycle.and_then(Lifecycle::deadline) {
            note_shutdown(&mut acquire, left(deadline));
        }
        match acquire.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(permit)) => {
                Ok(Place::Granted(self.granted(tenant, permit, Duration::ZERO)))
            }
            Poll::Ready(Err(refusal)) => Err(pool.explain(&tenant, &refusal)),
            Poll::Pending => Ok(Place::Queued(tenant, acquire)),
        }
    }

    fn granted(self, tenant: Tenant, permit: OwnedPermit, queued: Duration) -> Granted {
        Granted {
            tenant,
            permit,
            queued,
            work: self.work,
            deadline: self.deadline,
        }
    }
}

/// What a request needs while it waits.
pub(super) struct Queue {
    settings: Arc<Settings>,
    ask: Ask,
    scope: Scope,
    lifecycle: Option<Lifecycle>,
    upload: Option<Arc<Upload>>,
    /// Whether its body cannot be read ahead, though it would have to be.
    out_of_reach: bool,
}

impl Queue {
    pub(super) fn new(
        settings: &Arc<Settings>,
        (ask, scope): (Ask, Scope),
        state: &RequestState,
        out_of_reach: bool,
    ) -> Self {
        Self {
            settings: settings.clone(),
            ask,
            scope,
            lifecycle: state.lifecycle().cloned(),
            upload: state.upload.clone(),
            out_of_reach,
        }
    }

    pub(super) async fn after(
        self,
        lookup: Boxed<Result<Tenant, Problem>>,
    ) -> Result<Granted, Problem> {
        let bounded = self.scope.timer().timeout(Pool::DEFAULT_WAIT, lookup);
        let found = self.scope.run(bounded).await.and_then(|found| Ok(found?));
        let tenant = found.map_err(|error| Problem::of_error(&error))??;
        match (self.ask).arrive(
            &self.settings.pool,
            tenant,
            &self.scope,
            self.lifecycle.as_ref(),
        )? {
            Place::Granted(granted) => Ok(granted),
            Place::Queued(tenant, acquire) => self.wait(tenant, acquire).await,
        }
    }

    pub(super) fn wait(
        self,
        tenant: Tenant,
        acquire: AcquireOwned,
    ) -> impl Future<Output = Result<Granted, Problem>> {
        let since = self.scope.timer().now();
        async move {
            let (pool, timer) = (&self.settings.pool, self.scope.timer());
            let granted = async {
                let answer = self.ahead_of_shutdown(acquire).await;
                answer.map_err(|refusal| pool.explain(&tenant, &refusal))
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
            let answer = waited.map_err(|stopped| Problem::of_error(&stopped))?;
            if let Err(stopped) = self.scope.check() {
                answer.into_iter().for_each(give_back);
                return Err(Problem::of_error(&stopped));
            }
            let permit = answer?;
            Ok(self.ask.granted(tenant, permit, timer.now() - since))
        }
    }

    /// Waits, and passes on each deadline that a shutdown announces meanwhile.
    async fn ahead_of_shutdown(
        &self,
        mut acquire: AcquireOwned,
    ) -> Result<OwnedPermit, Refusal<Tenant>> {
        let Some(lifecycle) = &self.lifecycle else {
            return acquire.await;
        };
        let mut seen = None;
        loop {
            let announced = async { Err(next_deadline(lifecycle, seen).await) };
            match async { Ok((&mut acquire).await) }.or(announced).await {
                Ok(answer) => return answer,
                Err(deadline) => {
                    seen = Some(deadline);
                    note_shutdown(&mut acquire, deadline - self.scope.timer().now());
                }
            }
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
