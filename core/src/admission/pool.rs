use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::tally::{Counted, Tally};
use super::{Admission, Refusal, Tenant};
use crate::lifecycle::{Closed, Lifecycle, OwnedGuard};
use crate::runtime::{Runtime, RuntimeHandle, Task, TaskError, block_on};
use crate::scope::{Scope, StepError};

/// Spawns work for tenants under an [`Admission`]'s permits. Clones are the same pool.
///
/// A shutdown waits only for tasks that hold a guard: see [`TaskPool::guarded_by`] and
/// [`TaskPool::spawn_under`]. The pool keeps nothing of a task that has finished.
///
/// ```
/// # use tidegate_core::admission::{Admission, Policy, TaskPool, Tenant};
/// # use tidegate_core::{runtime::Threads, scope::Scope};
/// let fair = Admission::new(Policy::builder(4).build()?);
/// let pool = TaskPool::new(Threads, &Scope::root(Threads), fair)?;
/// let task = pool.spawn(Tenant::new("acme")?, |scope| async move { scope.tenant().cloned() })?;
/// assert_eq!(task.join_blocking()?, Some(Tenant::new("acme")?));
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
#[derive(Clone, Debug)]
pub struct TaskPool {
    runtime: RuntimeHandle,
    scope: Scope,
    admission: Admission,
    lifecycle: Option<Lifecycle>,
    tally: Tally,
}

/// Room in a [`TaskPool`] for one task, from [`TaskPool::admit_next`]. Dropping it gives the room
/// back.
#[must_use = "nothing runs until it is spawned"]
pub struct Reservation<'a> {
    pool: &'a TaskPool,
    counted: Counted,
    guard: Option<OwnedGuard>,
}

/// Why a pool's task has no value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// It got no permit, and never started.
    #[error(transparent)]
    Refused(Refusal<Tenant>),
    /// The pool's lifecycle has closed, and it never started.
    #[error(transparent)]
    Closed(Closed),
    /// The pool's scope was cancelled or timed out first, and it never started.
    #[error(transparent)]
    Stopped(StepError),
    /// It panicked, was aborted, or was dropped by the runtime.
    #[error(transparent)]
    Task(TaskError),
}

/// The one outcome of a pool's task. Dropping it detaches the task, which goes on.
#[derive(Debug)]
pub struct PoolTask<T>(Task<Result<T, PoolError>>);

impl TaskPool {
    /// A pool whose tasks run in children of `parent`. It fails only if `parent` is nested too
    /// deeply.
    pub fn new(
        runtime: impl Runtime,
        parent: &Scope,
        admission: Admission,
    ) -> Result<Self, StepError> {
        Ok(Self {
            runtime: RuntimeHandle::new(runtime),
            scope: parent.child("pool")?,
            admission,
            lifecycle: None,
            tally: Tally::new(),
        })
    }

    /// Makes [`TaskPool::spawn`] take a guard for each task, so that a shutdown waits for queued
    /// and running tasks, and refuses new ones after the close.
    #[must_use]
    pub fn guarded_by(self, lifecycle: &Lifecycle) -> Self {
        Self {
            lifecycle: Some(lifecycle.clone()),
            ..self
        }
    }

    /// Queues `work` for `tenant` now, and runs it in a child scope once it has a permit.
    ///
    /// An arrival that is refused spawns nothing, so the policy's queue bounds the tasks too. Work
    /// that is refused, now or later, is dropped. A worker that empties a queue of its own should
    /// use [`TaskPool::admit_next`].
    pub fn spawn<F>(
        &self,
        tenant: Tenant,
        work: impl FnOnce(Scope) -> F + Send + 'static,
    ) -> Result<PoolTask<F::Output>, PoolError>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let guard = self.lifecycle.as_ref().map(Lifecycle::admit_owned);
        let guard = guard.transpose().map_err(PoolError::Closed)?;
        self.reserve(self.tally.add(), guard).spawn(tenant, work)
    }

    /// [`TaskPool::spawn`] for work that has been admitted already, and so is not refused at the
    /// close. `guard` is held until the task ends.
    pub fn spawn_under<F>(
        &self,
        guard: OwnedGuard,
        tenant: Tenant,
        work: impl FnOnce(Scope) -> F + Send + 'static,
    ) -> Result<PoolTask<F::Output>, PoolError>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.reserve(self.tally.add(), Some(guard))
            .spawn(tenant, work)
    }

    /// Waits for room for one more task, and only then for `next` to supply its job, so that no job
    /// is taken and then refused. The wait ends with `scope` or the pool, or at the close of a
    /// [guarded](Self::guarded_by) pool's lifecycle. Dropping the future drops `next`.
    ///
    /// The room is sure while only this pool uses its [`Admission`], only through this call, and
    /// under a policy that has no `max_wait` and is not made smaller.
    ///
    /// ```
    /// # use tidegate_core::admission::{Admission, Policy, TaskPool, Tenant};
    /// # use tidegate_core::{runtime::{Threads, block_on}, scope::Scope};
    /// # let (worker, next_job) = (Scope::root(Threads), async || "a job");
    /// # let pool = TaskPool::new(Threads, &worker, Admission::new(Policy::builder(4).build()?))?;
    /// # block_on(async {
    /// let (room, job) = pool.admit_next(&worker, next_job()).await?;
    /// let task = room.spawn(Tenant::new("acme")?, async move |_scope| job.len())?;
    /// assert_eq!(task.await?, 5);
    /// # Ok::<(), tidegate_core::BoxError>(()) })?;
    /// # Ok::<(), tidegate_core::BoxError>(())
    /// ```
    pub async fn admit_next<F: IntoFuture>(
        &self,
        scope: &Scope,
        next: F,
    ) -> Result<(Reservation<'_>, F::Output), StepError> {
        let next = self.scope.run(async {
            let counted = self.tally.add_when_there_is_room(&self.admission).await;
            (counted, next.await)
        });
        let (guard, taken) = match &self.lifecycle {
            Some(lifecycle) => {
                let (guard, taken) = lifecycle.admit_next(scope, next).await?;
                (Some(guard), taken)
            }
            None => (None, scope.run(next).await?),
        };
        let (counted, job) = taken?;
        Ok((self.reserve(counted, guard), job))
    }

    /// Refuses new and queued work, and cancels the scopes of running tasks, which decide for
    /// themselves how to end. Other users of the [`Admission`] are not affected.
    pub fn cancel(&self) {
        self.scope.cancel();
    }

    fn reserve(&self, counted: Counted, guard: Option<OwnedGuard>) -> Reservation<'_> {
        Reservation {
            pool: self,
            counted,
            guard,
        }
    }
}

impl Reservation<'_> {
    /// [`TaskPool::spawn`] into this room.
    pub fn spawn<F>(
        self,
        tenant: Tenant,
        work: impl FnOnce(Scope) -> F + Send + 'static,
    ) -> Result<PoolTask<F::Output>, PoolError>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let Self {
            pool,
            counted,
            guard,
        } = self;
        let scope = pool
            .scope
            .child_for("task", tenant.clone())
            .map_err(PoolError::Stopped)?;
        scope.check().map_err(PoolError::Stopped)?;
        let mut acquire = pool.admission.acquire_owned(tenant);
        let at_once = match Pin::new(&mut acquire).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(answer) => Some(answer.map_err(PoolError::Refused)?),
            Poll::Pending => None,
        };
        Ok(PoolTask(pool.runtime.spawn(async move {
            // Declared first, so that they outlast the permit.
            let (_guard, mut counted) = (guard, counted);
            let answer = match at_once {
                Some(permit) => Ok(permit),
                None => scope.run(acquire).await.map_err(PoolError::Stopped)?,
            };
            scope.check().map_err(PoolError::Stopped)?;
            let _permit = answer.map_err(PoolError::Refused)?;
            counted.started();
            Ok(work(scope).await)
        })))
    }
}

impl fmt::Debug for Reservation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").finish_non_exhaustive()
    }
}

/// Each cause has the kind that it would have alone.
impl From<PoolError> for StepError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Refused(refusal) => refusal.into(),
            PoolError::Stopped(stopped) => stopped,
            PoolError::Closed(_) | PoolError::Task(_) => Self::failed(error),
        }
    }
}

impl<T> PoolTask<T> {
    /// Drops the work at its next await, which frees its permit or its place in the queue.
    pub fn abort(&self) {
        self.0.abort();
    }

    /// Blocks this thread until the task has ended.
    pub fn join_blocking(self) -> Result<T, PoolError> {
        block_on(self)
    }
}

impl<T> Future for PoolTask<T> {
    type Output = Result<T, PoolError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|ended| ended.map_err(PoolError::Task)?)
    }
}
