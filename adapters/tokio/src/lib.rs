//! Runs tidegate on tokio. Programs reach it through the `tokio` feature of `tidegate`.

#![forbid(unsafe_code)]

use std::pin::Pin;
use std::task::{Context, Poll};

use tidegate_core::__private::stands_still;
use tidegate_core::runtime::{BlockingPool, BoxJob, BoxTask, IoDriver, Spawner, Threads, block_on};
use tidegate_core::time::{Clock, Instant, Timer};
use tokio::runtime::{Handle, TryCurrentError};

/// A tokio runtime, usable from any thread. It follows tokio's pausable clock, and while that is
/// paused, isolated tasks such as flush hooks run as ordinary ones.
///
/// The runtime must have its timer enabled, as `#[tokio::main]` does.
///
/// ```
/// # use tidegate_core::runtime::Runtime;
/// # use tidegate_tokio::Tokio;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let runtime = Tokio::current();
/// assert_eq!(runtime.spawn(async { 6 * 7 }).await, Ok(42));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Tokio(Handle);

impl Tokio {
    /// The runtime that the caller is running on.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, like tokio's own `Handle::current`. [`Tokio::try_current`] does
    /// not.
    #[track_caller]
    pub fn current() -> Self {
        Self(Handle::current())
    }

    /// The runtime that the caller is running on, if there is one.
    pub fn try_current() -> Result<Self, TryCurrentError> {
        Handle::try_current().map(Self)
    }

    /// tokio's own handle.
    pub fn handle(&self) -> &Handle {
        &self.0
    }
}

impl From<Handle> for Tokio {
    fn from(handle: Handle) -> Self {
        Self(handle)
    }
}

impl Clock for Tokio {
    fn now(&self) -> Instant {
        let _context = self.0.enter();
        tokio::time::Instant::now().into_std().into()
    }
}

impl Timer for Tokio {
    type Sleep = Sleep;

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        let _context = self.0.enter();
        Sleep {
            sleep: deadline
                .to_std()
                .map(|deadline| tokio::time::sleep_until(deadline.into())),
        }
    }
}

impl Spawner for Tokio {
    fn spawn_detached(&self, task: BoxTask) {
        self.0.spawn(task);
    }

    fn spawn_isolated(&self, task: BoxTask) {
        // A paused clock would jump to the task's time limit before its thread had started.
        if stands_still(self) {
            return self.spawn_detached(task);
        }
        let handle = self.0.clone();
        Threads.run_detached(Box::new(move || {
            let _context = handle.enter();
            block_on(task);
        }));
    }

    fn in_context(&self, call: Box<dyn FnOnce() + '_>) {
        let _context = self.0.enter();
        call();
    }

    fn io_driver(&self) -> Option<IoDriver> {
        Some(IoDriver::Tokio)
    }
}

impl BlockingPool for Tokio {
    fn run_detached(&self, job: BoxJob) {
        self.0.spawn_blocking(job);
    }
}

pin_project_lite::pin_project! {
    /// A sleep on [`Tokio`].
    ///
    /// # Cancel safety
    ///
    /// Dropping it loses nothing.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Sleep {
        #[pin]
        sleep: Option<tokio::time::Sleep>,
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        // Unconstrained, so that work which uses up the task's budget cannot hide its own timeout.
        self.project()
            .sleep
            .as_pin_mut()
            .map_or(Poll::Pending, |sleep| {
                Pin::new(&mut tokio::task::unconstrained(sleep)).poll(cx)
            })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn follows_the_paused_clock() {
        let runtime = Tokio::current();
        let start = runtime.now();
        runtime.sleep(Duration::from_secs(3600)).await;
        assert_eq!((runtime.now() - start).as_secs(), 3600);
    }

    #[tokio::test]
    async fn work_that_spends_the_task_budget_still_times_out() {
        let busy = async {
            for _ in 0..1_000_000_000 {
                tokio::task::consume_budget().await;
            }
        };
        assert!(
            Tokio::current()
                .timeout(Duration::from_millis(5), busy)
                .await
                .is_err()
        );
    }
}
