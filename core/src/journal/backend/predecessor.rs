//! Whether this process is replacing another, which still has its journals.
//!
//! It is a fact about the whole process, learned once at its start. Only threads of the journal's
//! own wait for it.

use core::time::Duration;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

/// Set for a successor, to the id of the process that starts it.
pub const VARIABLE: &str = "TIDEGATE_SUCCESSOR";

/// A claim can come before the predecessor has been heard, so until then it is presumed.
static IS_PRESENT: LazyLock<Mutex<bool>> = LazyLock::new(|| Mutex::new(is_named_parent()));
static HAS_LEFT: Condvar = Condvar::new();

/// Whether a predecessor may still be using the journals.
pub fn is_present() -> bool {
    *lock()
}

/// Says that there is a predecessor, or that it has given the journals up.
pub fn set_present(is_present: bool) {
    *lock() = is_present;
    HAS_LEFT.notify_all();
}

/// Blocks for at most `limit`, and gives whether the predecessor has left.
pub fn leaves_within(limit: Duration) -> bool {
    let waited = HAS_LEFT.wait_timeout_while(lock(), limit, |is_present| *is_present);
    !*waited.unwrap_or_else(PoisonError::into_inner).0
}

fn lock() -> MutexGuard<'static, bool> {
    IS_PRESENT.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_named_parent() -> bool {
    #[cfg(unix)]
    return std::env::var(VARIABLE)
        .is_ok_and(|pid| pid.parse() == Ok(std::os::unix::process::parent_id()));
    #[cfg(not(unix))]
    return false;
}
