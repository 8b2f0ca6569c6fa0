//! The operating system side of tidegate.

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod journal;
pub mod service;
pub mod stable;

mod handover;
#[cfg(unix)]
mod socket_file;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing here leaves its state half-changed, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
