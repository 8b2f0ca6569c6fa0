//! The thread that serves the sockets.
//!
//! Only connecting and moving bytes need tokio. A statement is a message on a channel, so callers
//! await it on their own executor, under a timer that belongs to none.

use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use tidegate_core::journal::StoreErrorKind;
use tidegate_core::runtime::Threads;
use tidegate_core::time::Timer;
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::task::coop::unconstrained;

use crate::fault::Fault;

/// Dropping it ends the thread and every task, without waiting for them.
pub(crate) struct Driver {
    runtime: runtime::Handle,
    thread: thread::ThreadId,
    _stop: oneshot::Sender<()>,
}

impl Driver {
    pub(crate) fn start() -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (started, handle) = mpsc::sync_channel(1);
        // The runtime lives and dies on its own thread, since dropping one inside another's task
        // panics.
        let serve = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                drop(started.send(Ok(runtime.handle().clone())));
                let _dropped = runtime.block_on(stopped);
                runtime.shutdown_background();
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let thread = thread::Builder::new()
            .name("tidegate-postgres".into())
            .spawn(serve)?;
        Ok(Self {
            runtime: handle.recv().map_err(io::Error::other)??,
            thread: thread.thread().id(),
            _stop: stop,
        })
    }

    /// Whether this is its thread.
    pub(crate) fn runs_here(&self) -> bool {
        self.thread == thread::current().id()
    }

    /// Runs a task until it ends, or the driver does.
    pub(crate) fn detach(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        Task(self.runtime.spawn(future))
    }
}

/// A task on the driver's thread. Dropping it stops the task.
pub(crate) struct Task<T>(JoinHandle<T>);

impl<T> Task<T> {
    pub(crate) async fn join(mut self) -> Result<T, Fault> {
        (&mut self.0).await.map_err(lost_task)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) fn lost_task(error: tokio::task::JoinError) -> Fault {
    Fault::Known(StoreErrorKind::Other, error.to_string())
}

/// Gives `future` until `limit`. Every wait for the driver or the server goes through here.
pub(crate) async fn within<T>(
    limit: Duration,
    future: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    // A blocking call inside a tokio task never yields to it, so it must not depend on that task's
    // budget.
    let answer = Threads.timeout(limit, unconstrained(future)).await;
    answer.unwrap_or(Err(Fault::Silent(limit)))
}
