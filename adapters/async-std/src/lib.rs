//! Runs tidegate on async-std. Programs reach it through the `async-std` feature of `tidegate`.
//!
//! async-std is discontinued upstream, and its authors point to smol. tidegate supports it fully.

#![forbid(unsafe_code)]

use std::pin::Pin;
use std::task::{Context, Poll};

use tidegate_core::runtime::{BlockingPool, BoxJob, BoxTask, IoDriver, Spawner};
use tidegate_core::time::{Clock, Instant, Timer};

/// async-std's global executor, timer and blocking pool.
///
/// ```
/// # use tidegate_async_std::AsyncStd;
/// # use tidegate_core::runtime::Runtime;
/// let task = AsyncStd::global().spawn(async { 6 * 7 });
/// assert_eq!(async_std::task::block_on(task), Ok(42));
/// ```
#[derive(Clone, Debug)]
pub struct AsyncStd(());

impl AsyncStd {
    /// The one executor that async-std has.
    pub fn global() -> Self {
        Self(())
    }
}

impl Clock for AsyncStd {
    fn now(&self) -> Instant {
        std::time::Instant::now().into()
    }
}

impl Timer for AsyncStd {
    type Sleep = Sleep;

    // async-std names no sleep type of its own; this is the timer underneath its `sleep`.
    fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep(
            deadline
                .to_std()
                .map_or_else(async_io::Timer::never, async_io::Timer::at),
        )
    }
}

impl Spawner for AsyncStd {
    fn spawn_detached(&self, task: BoxTask) {
        async_std::task::spawn(task);
    }

    fn io_driver(&self) -> Option<IoDriver> {
        Some(IoDriver::AsyncIo)
    }
}

impl BlockingPool for AsyncStd {
    fn run_detached(&self, job: BoxJob) {
        async_std::task::spawn_blocking(job);
    }
}

/// A sleep on [`AsyncStd`].
///
/// # Cancel safety
///
/// Dropping it loses nothing.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Sleep(async_io::Timer);

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx).map(drop)
    }
}
