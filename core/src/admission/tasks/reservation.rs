//! A [`TaskPool`] fed by a worker, which takes a job only when there is room for it.

use core::fmt;
use core::future::pending;
use core::pin::{Pin, pin};

use super::counts::{Counted, Stage};
use super::job::{Arrival, Job};
use super::{PoolError, TaskPool};
use crate::admission::work::Kind;
use crate::admission::{Refusal, Tenant, Work};
use crate::lifecycle::{Closed, Lifecycle, OwnedGuard};
use crate::runtime::{Runtime, Task};
use crate::scope::{Scope, StepError};
use crate::sync::first;

/// Room in a [`TaskPool`] for one task, from [`TaskPool::admit_next`]. Dropping it gives the room
/// back.
#[must_use = "nothing runs until it is spawned"]
pub struct Reservation<'a> {
    pool: &'a TaskPool,
    counted: Counted,
    guard: Option<OwnedGuard>,
}

impl TaskPool {
    /// Sets how many jobs [`TaskPool::admit_next`] may take ahead, to wait for a permit. The
    /// default is as many as the permits that one tenant may hold, and the policy's queue bounds
    /// apply too. Each worker after the first may add one.
    ///
    /// Tenants take turns only among the jobs that have been taken, so more is fairer, and keeps
    /// more permits busy under a small per-tenant limit. But a shutdown has to finish all of them
    /// within its deadline.
    pub fn set_prefetch(&self, jobs: usize) {
        self.counts.set_prefetch(jobs);
    }

    /// Waits for room for one more task, and only then for `next` to supply its job, so that a
    /// backlog stays in its source. Workers get room in the order in which they asked. The wait
    /// ends with `scope` or the pool, or at the close of its admission or of a
    /// [guarded](Self::guarded_by) pool's lifecycle.
    ///
    /// The next job may be any tenant's, so there is room only if the busiest would not be refused.
    /// With no queue or no [prefetch](Self::set_prefetch), the per-tenant limit thus bounds the
    /// pool. Room is held while `next` is awaited, so the permits and places in the queue that one
    /// tenant may hold must together outnumber the workers that may be idle.
    ///
    /// ```
    /// # use tidegate_core::admission::{Admission, Policy, TaskPool, Tenant};
    /// # use tidegate_core::{runtime::{Threads, block_on}, scope::Scope};
    /// # let (worker, next_job) = (Scope::root(Threads), async || "a job");
    /// # let pool = TaskPool::new(Threads, &worker, Admission::new(Policy::builder(4).build()?))?;
    /// # block_on(async {
    /// let (room, job) = pool.admit_next(&worker, next_job()).await?;
    /// let task = room.spawn(Tenant::new("acme")?, async move |turn| match turn {
    ///     Ok(_scope) => format!("did {job}"),
    ///     Err(why) => format!("put {job} back: {why}"),
    /// });
    /// assert_eq!(task.await?, "did a job");
    /// # Ok::<(), tidegate_core::BoxError>(()) })?;
    /// # Ok::<(), tidegate_core::BoxError>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `next`.
    pub async fn admit_next<F: IntoFuture>(
        &self,
        scope: &Scope,
        next: F,
    ) -> Result<(Reservation<'_>, F::Output), StepError> {
        let room = self.counts.reserve();
        let mut counted = self.while_open(scope, pin!(room)).await?;
        let guard = self
            .lifecycle
            .as_ref()
            .map(Lifecycle::admit_owned)
            .transpose()?;
        let job = self.while_open(scope, pin!(next.into_future())).await?;
        counted.advance(Stage::Waiting);
        let room = Reservation {
            pool: self,
            counted,
            guard,
        };
        Ok((room, job))
    }

    /// Runs `future` until something closes or either scope ends, and not at all if a scope has.
    async fn while_open<T>(
        &self,
        scope: &Scope,
        future: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, StepError> {
        self.scope.check()?;
        scope.check()?;
        let gate = async {
            match &self.lifecycle {
                Some(lifecycle) => lifecycle.closed().await,
                None => pending().await,
            }
            Err(StepError::from(Closed))
        };
        let admission = async {
            let revision = &self.admission.0.revision;
            revision.until(|now| now.closed.then_some(())).await;
            Err(Refusal::<Tenant>::Closed.into())
        };
        let open = pin!(first(async { Ok(future.await) }, first(gate, admission)));
        scope.run(self.scope.run(open)).await??
    }
}

impl Reservation<'_> {
    /// Queues `work` for `tenant`, and calls it whether or not its turn comes, so that a job that
    /// has been taken can always be put back. It is given a child scope once it has a permit, or
    /// else the reason why it will get none.
    ///
    /// That reason is the end of the pool's scope, as when a shutdown abandons work, or a refusal.
    /// There is no refusal unless the [`Admission`](crate::admission::Admission) has a `max_wait`
    /// or a quota, has other users, or was closed or made smaller meanwhile. A task that is
    /// aborted, or that the runtime drops, drops `work`. A panic is the task's outcome, and is
    /// logged.
    pub fn spawn<F>(
        self,
        tenant: Tenant,
        work: impl FnOnce(Result<Scope, PoolError>) -> F + Send + 'static,
    ) -> Task<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let mut invited = Work::new();
        invited.kind = Kind::Invited;
        let guard = self.pool.name(self.guard, &tenant);
        let job = Job {
            work,
            arrival: Arrival::new(&self.pool.admission, &self.pool.scope, tenant, invited),
            counted: self.counted,
            guard,
        };
        self.pool.runtime.spawn(job.run())
    }
}

impl fmt::Debug for Reservation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").finish_non_exhaustive()
    }
}
