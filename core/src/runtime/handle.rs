use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::fmt;

use super::{BlockingPool, BoxJob, BoxTask, IoDriver, Spawner, Task, task};
use crate::time::{Clock, Instant, SharedTimer, Sleep, Timer, TimerHandle};

/// A timer, a spawner and a blocking pool in one value. Every such value implements it.
///
/// ```
/// # use tidegate_core::runtime::{Runtime, Threads, block_on};
/// let task = Threads.spawn(async { 6 * 7 });
/// assert_eq!(block_on(task), Ok(42));
/// ```
pub trait Runtime: SharedTimer + Spawner + BlockingPool + Clone {
    /// Runs `future` in the background. [`Task`] states how it behaves on every runtime.
    fn spawn<F>(&self, future: F) -> Task<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (runner, task) = task::for_future(future);
        self.spawn_detached(runner);
        task
    }

    /// Like [`Runtime::spawn`], but on a thread of its own, which the future may block.
    fn isolate<F>(&self, future: F) -> Task<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (runner, task) = task::for_future(future);
        self.spawn_isolated(runner);
        task
    }

    /// Runs `job` on the blocking pool. Once it has started, nothing stops it.
    fn unblock<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        let (runner, task) = task::for_job(job);
        self.run_detached(runner);
        task
    }
}

impl<R: SharedTimer + Spawner + BlockingPool + Clone> Runtime for R {}

/// Any [`Runtime`] with its type erased. Cheap to clone.
#[derive(Clone)]
pub struct RuntimeHandle {
    timer: TimerHandle,
    executor: Arc<dyn Executor>,
}

trait Executor: Spawner + BlockingPool + Send + Sync {}

impl<R: Runtime> Executor for R {}

impl RuntimeHandle {
    /// Erases the type of `runtime`.
    pub fn new(runtime: impl Runtime) -> Self {
        let any: &dyn Any = &runtime;
        match any.downcast_ref::<Self>() {
            Some(erased) => erased.clone(),
            None => Self {
                timer: TimerHandle::new(runtime.clone()),
                executor: Arc::new(runtime),
            },
        }
    }

    /// The same executor on another timer, such as a manual clock.
    #[must_use]
    pub fn with_timer(self, timer: impl SharedTimer) -> Self {
        Self {
            timer: TimerHandle::new(timer),
            ..self
        }
    }

    /// The timer alone.
    pub fn timer(&self) -> &TimerHandle {
        &self.timer
    }
}

impl Clock for RuntimeHandle {
    fn now(&self) -> Instant {
        self.timer.now()
    }
}

impl Timer for RuntimeHandle {
    type Sleep = Sleep;

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        self.timer.sleep_until(deadline)
    }
}

impl Spawner for RuntimeHandle {
    fn spawn_detached(&self, task: BoxTask) {
        self.executor.spawn_detached(task);
    }

    fn spawn_isolated(&self, task: BoxTask) {
        self.executor.spawn_isolated(task);
    }

    fn in_context(&self, call: Box<dyn FnOnce() + '_>) {
        self.executor.in_context(call);
    }

    fn io_driver(&self) -> Option<IoDriver> {
        self.executor.io_driver()
    }
}

impl BlockingPool for RuntimeHandle {
    fn run_detached(&self, job: BoxJob) {
        self.executor.run_detached(job);
    }
}

impl fmt::Debug for RuntimeHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeHandle").finish_non_exhaustive()
    }
}
