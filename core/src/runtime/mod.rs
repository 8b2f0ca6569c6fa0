//! What tidegate asks of an executor: a [`Timer`](crate::time::Timer), a [`Spawner`] and a
//! [`BlockingPool`].
//!
//! Each adapter exports one value that is all three, and the program passes it in. Nothing is
//! detected, so several runtimes can live in one binary.

#[cfg(feature = "std")]
pub(crate) mod block;
#[cfg(feature = "std")]
mod coarse;
#[cfg(feature = "std")]
pub(crate) mod default_timer;
#[cfg(feature = "std")]
mod handle;
#[cfg(feature = "test-util")]
mod manual;
#[cfg(feature = "std")]
pub(crate) mod panic;
mod spawner;
#[cfg(feature = "std")]
mod task;
#[cfg(feature = "std")]
mod threads;

#[cfg(feature = "test-util")]
pub use manual::ManualRuntime;
pub use spawner::{BlockingPool, BoxJob, BoxTask, IoDriver, Spawner};
#[cfg(feature = "std")]
pub use {
    block::block_on,
    handle::{Runtime, RuntimeHandle},
    panic::Panic,
    task::{Task, TaskError},
    threads::{ThreadSleep, Threads},
};
#[cfg(feature = "std")]
pub(crate) use {
    block::block_on_timeout,
    panic::{CatchPanic, catch_panic},
};
