//! Crash-tests a service in `cargo test`. Programs reach it as `tidegate::test`, with the
//! `test-util` feature.
//!
//! A [`CrashTest`] runs your own `Service` on simulated time, disk and network, once with nothing
//! wrong and then again with a fault at each point where one matters. After each run it checks that
//! no effect landed twice at a [`Resource`], that nothing acknowledged was lost, that nothing stays
//! unknown, and that the shutdown kept its bound.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(
    not(feature = "http"),
    allow(dead_code, reason = "only HTTP has clients")
)]

mod checks;
#[cfg(feature = "http")]
mod client;
mod crash_test;
mod database;
mod disk;
mod failure;
mod fault;
mod machine;
#[cfg(feature = "http")]
mod network;
mod process;
mod record;
mod replica;
mod resource;
mod scenario;
mod timeline;
mod watchdog;
mod world;

#[cfg(feature = "http")]
pub use client::Request;
pub use crash_test::{CrashTest, Summary};
pub use database::MemoryDatabase;
pub use failure::{Breach, Failure};
pub use fault::{ParseSeedError, Seed};
pub use machine::Node;
pub use record::{Answer, Landing, Run};
pub use resource::{Reply, Resource};

/// For tidegate's own simulations.
#[doc(hidden)]
pub mod __private {
    pub use crate::disk::{DiskFault, SimDisk};
}

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A service's panic is part of what is tested, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
