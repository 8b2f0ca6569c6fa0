//! The task that lends a request's permits while it waits on its client, and takes them back.
//!
//! It cannot be left to the request's own task: a server whose client has stopped reading does not
//! poll the response at all. The task starts at the request's first wait, and ends with the
//! request.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use async_executor::Executor;
use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use tidegate_core::__private::{chosen_max_wait, contended, log};
use tidegate_core::admission::{OwnedPermit, Refusal, Work};
use tidegate_core::runtime::{RuntimeHandle, Spawner, block_on};
use tidegate_core::scope::Tenant;
use tidegate_core::time::Timer;

use super::permits::{Permits, Stage, State};
use super::pool::Pool;
use super::upload::Upload;
use crate::problem::Problem;

/// The pause before a request that found the queue full asks again.
const RETRY: Duration = Duration::from_millis(100);

pub(super) fn start(
    permits: Arc<Permits>,
    upload: Option<Arc<Upload>>,
    runtime: Option<&RuntimeHandle>,
) {
    let task = Box::pin(async move {
        let lender = Lender { permits, upload };
        lender
            .until(|state| state.ended.then_some(()))
            .or(lender.run())
            .await;
    });
    match runtime {
        Some(runtime) => runtime.spawn_detached(task),
        None => SHARED.spawn(task).detach(),
    }
}

/// For a fair layer that is used alone, and so knows of no runtime.
static SHARED: LazyLock<Executor<'static>> = LazyLock::new(|| {
    let thread = thread::Builder::new().name("tidegate-lender".into());
    if let Err(error) = thread.spawn(|| block_on(SHARED.run(pending::<()>()))) {
        log!(
            ERROR,
            "stalled requests keep their permits: cannot start a thread: {error}"
        );
    }
    Executor::new()
});

struct Lender {
    permits: Arc<Permits>,
    upload: Option<Arc<Upload>>,
}

impl Lender {
    async fn run(&self) {
        loop {
            self.lend().await;
            let goes_on = self.until(|state| match state.stage {
                Stage::Lent => None,
                Stage::Failed(_) => Some(false),
                _ => Some(true),
            });
            if !goes_on.await {
                return;
            }
            let resumed = self.resume().await;
            self.upload.iter().for_each(|upload| upload.wake_reader());
            if let Err(problem) = resumed {
                return self.permits.with(|state| match state.responding {
                    true => state.enter(Stage::Overdrawn),
                    false => state.enter(Stage::Failed(problem)),
                });
            }
            self.permits.timed(|state| {
                state.waits.forgive(state.now());
                state.enter(Stage::Held);
            });
        }
    }

    /// Waits until the request has waited long enough and somebody is queued, and lends.
    async fn lend(&self) {
        let timer = &self.permits.timer;
        loop {
            // It sleeps through whatever waits end and begin meanwhile, so quick ones cost no
            // wake-up.
            let soonest = self.until(|state| {
                let soonest = state.waits.due();
                state.lender_awaits_wait = soonest.is_none();
                soonest
            });
            timer.sleep_until(soonest.await).await;
            let is_due =
                |state: &mut State| state.waits.due().is_some_and(|due| due <= state.now());
            if !self.permits.timed(is_due) {
                continue;
            }
            let queues = |pool: Arc<Pool>| -> Boxed<()> {
                Box::pin(async move { contended(&pool.admission).await })
            };
            let mut queues: Vec<_> = self
                .permits
                .with(|state| state.pools())
                .into_iter()
                .map(queues)
                .collect();
            poll_fn(
                |cx| match queues.iter_mut().any(|queue| queue.poll(cx).is_ready()) {
                    true => Poll::Ready(()),
                    false => Poll::Pending,
                },
            )
            .await;
            if self
                .permits
                .timed(|state| is_due(state).then(|| state.lend()))
                .is_some()
            {
                return;
            }
        }
    }

    async fn resume(&self) -> Result<(), Problem> {
        while let Some((index, pool, tenant, work)) = self.permits.with(|state| state.missing()) {
            let given_up = self.until(|state| {
                let same = state
                    .missing()
                    .is_some_and(|(missing, ..)| missing == index);
                (!same).then_some(Ok(None))
            });
            let permit = given_up.or(self.queue(&pool, &tenant, work)).await?;
            self.permits.timed(|state| state.take_back(index, permit));
        }
        Ok(())
    }

    /// Waits for a permit. A request that has been let in once is not turned away by a full queue,
    /// and one whose response is under way is not turned away at all.
    async fn queue(
        &self,
        pool: &Pool,
        tenant: &Tenant,
        work: Work,
    ) -> Result<Option<OwnedPermit>, Problem> {
        let timer = &self.permits.timer;
        let mut acquired = pin!(async {
            loop {
                match pool
                    .admission
                    .acquire_owned(tenant.clone())
                    .with(work)
                    .await
                {
                    Ok(permit) => return Ok(Some(permit)),
                    Err(Refusal::Closed) => return Ok(None),
                    Err(_) => timer.sleep(RETRY).await,
                }
            }
        });
        let too_long = async {
            let limit = chosen_max_wait(&pool.admission).unwrap_or(Pool::DEFAULT_WAIT);
            // A short limit is for shedding new requests. It must not cut every long upload.
            let limit = match self.permits.with(|state| state.responding) {
                true => limit,
                false => limit.max(Pool::DEFAULT_WAIT),
            };
            timer.sleep(limit).await;
            Err(Problem::of_refusal(&Refusal::TimedOut { limit }))
        };
        let no_room = poll_fn(|cx| match &self.upload {
            Some(upload) => upload.poll_read_ahead(pool, tenant, cx).map(Err),
            None => Poll::Pending,
        });
        match acquired.as_mut().or(too_long).or(no_room).await {
            // It may hold something that the holders of the permits are waiting for.
            Err(_) if self.permits.with(|state| state.responding) => {
                self.upload.iter().for_each(|upload| upload.wake_reader());
                self.permits.with(|state| state.enter(Stage::Overdrawn));
                acquired.await
            }
            ended => ended,
        }
    }

    async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        poll_fn(|cx| {
            self.permits.with(|state| match check(state) {
                Some(value) => Poll::Ready(value),
                None => {
                    state.park_lender(cx);
                    Poll::Pending
                }
            })
        })
        .await
    }
}
