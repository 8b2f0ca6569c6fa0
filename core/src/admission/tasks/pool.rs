//! Spawns work under permits.

use core::pin::Pin;
use core::task::{Context, Poll};

use super::PoolError;
use super::counts::{Stage, TaskCounts};
use super::job::{Arrival, Job};
use crate::admission::{Admission, Tenant, Work};
use crate::lifecycle::{Lifecycle, OwnedGuard};
use crate::runtime::{Runtime, RuntimeHandle, Task, block_on};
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
    pub(super) runtime: RuntimeHandle,
    pub(super) scope: Scope,
    pub(super) admission: Admission,
    pub(super) lifecycle: Option<Lifecycle>,
    pub(super) counts: TaskCounts,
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
            counts: TaskCounts::new(admission.clone()),
            admission,
            lifecycle: None,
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
        self.start(guard, tenant, work)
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
        self.start(Some(guard), tenant, work)
    }

    /// Refuses new and queued work, and cancels the scopes of running tasks, which decide for
    /// themselves how to end. Other users of the [`Admission`] are not affected.
    pub fn cancel(&self) {
        self.scope.cancel();
    }

    pub(super) fn name(&self, guard: Option<OwnedGuard>, tenant: &Tenant) -> Option<OwnedGuard> {
        let guard = match guard? {
            guard if guard.is_named() => guard,
            guard => guard.named(&self.scope, "a task"),
        };
        guard.set_tenant(tenant);
        Some(guard)
    }

    fn start<F>(
        &self,
        guard: Option<OwnedGuard>,
        tenant: Tenant,
        work: impl FnOnce(Scope) -> F + Send + 'static,
    ) -> Result<PoolTask<F::Output>, PoolError>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let guard = self.name(guard, &tenant);
        let job = Job {
            work: |turn: Result<Scope, PoolError>| async { Ok(work(turn?).await) },
            counted: self.counts.add(Stage::Waiting),
            arrival: Ok(Arrival::new(
                &self.admission,
                &self.scope,
                tenant,
                Work::new(),
            )?),
            guard,
        };
        Ok(PoolTask(self.runtime.spawn(job.run())))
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
