//! The task pool: the only part of admission that needs a runtime, a lifecycle and scopes.

mod counts;
mod error;
mod job;
mod pool;
mod reservation;

pub use error::PoolError;
pub use pool::{PoolTask, TaskPool};
pub use reservation::Reservation;
