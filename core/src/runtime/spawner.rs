//! The traits that an adapter implements, beside the timer.

use alloc::boxed::Box;
use core::pin::Pin;

/// A task as a [`Spawner`] receives it.
pub type BoxTask = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A closure as a [`BlockingPool`] receives it.
pub type BoxJob = Box<dyn FnOnce() + Send>;

/// Runs tasks in the background.
///
/// Runtimes differ on dropped handles, abort and panics, so none of those is theirs to decide.
/// A spawner only polls a task to its end, or drops it if it is shutting down; `Runtime::spawn`
/// builds one behaviour on that.
pub trait Spawner {
    /// Starts `task`, without polling it on the calling thread. Any thread may call this.
    fn spawn_detached(&self, task: BoxTask);

    /// Starts `task` on a thread of its own, so that it neither delays the executor nor waits for
    /// it. An adapter overrides this if its runtime's sockets and timers need a context.
    #[cfg(feature = "std")]
    fn spawn_isolated(&self, task: BoxTask) {
        on_new_thread(Box::new(|| super::block_on(task)));
    }

    /// Calls `call` on this thread, where the runtime's own functions, such as `tokio::spawn`,
    /// then work. An adapter overrides this if they need a context.
    fn in_context(&self, call: Box<dyn FnOnce() + '_>) {
        call();
    }

    /// Which driver a socket must be registered with to wake this runtime's tasks. With `None`, the
    /// default, a server can serve only streams that the program accepts itself.
    fn io_driver(&self) -> Option<IoDriver> {
        None
    }
}

/// What waits for sockets on a runtime's behalf, as [`Spawner::io_driver`] states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoDriver {
    /// That of the tokio runtime which [`Spawner::in_context`] enters.
    Tokio,
    /// The one reactor of the async-io crate, which smol and async-std share.
    AsyncIo,
}

/// Runs blocking closures off the executor's threads.
pub trait BlockingPool {
    /// Starts `job`, or drops it if the pool is shutting down. Any thread may call this.
    fn run_detached(&self, job: BoxJob);
}

/// Runs `job` on a thread of its own.
#[cfg(feature = "std")]
pub(super) fn on_new_thread(job: BoxJob) {
    // With no thread to be had the job is dropped, which its `Task` reports.
    let thread = std::thread::Builder::new().name("tidegate-task".into());
    drop(thread.spawn(job));
}
