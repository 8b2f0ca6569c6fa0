//! The driver of the engine: a bounded queue of requests, and who takes turns at it.

mod job;
mod standby;
mod turns;

pub(super) use job::{Done, Request};
pub(super) use turns::{Queue, block_on, thread};
