//! Runs tidegate on smol. Programs reach it through the `smol` feature of `tidegate`.

#![forbid(unsafe_code)]

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use smol::Executor;
use tidegate_core::runtime::{BlockingPool, BoxJob, BoxTask, IoDriver, Spawner};
use tidegate_core::time::{Clock, Instant, Timer};

/// A smol executor, with smol's timer and blocking pool.
///
/// ```
/// # use tidegate_core::runtime::Runtime;
/// # use tidegate_smol::Smol;
/// let task = Smol::global().spawn(async { 6 * 7 });
/// assert_eq!(smol::block_on(task), Ok(42));
/// ```
#[derive(Clone, Debug)]
pub struct Smol(Option<Arc<Executor<'static>>>);

impl Smol {
    /// smol's global executor. It has one thread unless `SMOL_THREADS` is set.
    pub fn global() -> Self {
        Self(None)
    }
}

/// An executor of the program's own, which the program must run.
impl From<Arc<Executor<'static>>> for Smol {
    fn from(executor: Arc<Executor<'static>>) -> Self {
        Self(Some(executor))
    }
}

impl Clock for Smol {
    fn now(&self) -> Instant {
        std::time::Instant::now().into()
    }
}

impl Timer for Smol {
    type Sleep = Sleep;

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep(
            deadline
                .to_std()
                .map_or_else(smol::Timer::never, smol::Timer::at),
        )
    }
}

impl Spawner for Smol {
    fn spawn_detached(&self, task: BoxTask) {
        match &self.0 {
            Some(executor) => executor.spawn(task).detach(),
            None => smol::spawn(task).detach(),
        }
    }

    fn io_driver(&self) -> Option<IoDriver> {
        Some(IoDriver::AsyncIo)
    }
}

impl BlockingPool for Smol {
    fn run_detached(&self, job: BoxJob) {
        smol::unblock(job).detach();
    }
}

/// A sleep on [`Smol`].
///
/// # Cancel safety
///
/// Dropping it loses nothing.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Sleep(smol::Timer);

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx).map(drop)
    }
}
