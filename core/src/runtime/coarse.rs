//! The system's monotonic clock as of the kernel's last tick, which is 1 to 10 ms ago at most.
//!
//! It takes a fifth as long to read as the exact one. Only Linux has it. It is read past libc, so
//! libfaketime does not move it.

use super::threads::Threads;
use crate::time::{Clock, Instant};

#[cfg(target_os = "linux")]
#[inline]
pub(super) fn now() -> Instant {
    use std::sync::LazyLock;

    use rustix::time::{ClockId, clock_gettime};

    #[inline]
    fn read(clock: ClockId) -> u64 {
        let time = clock_gettime(clock);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }

    // Where the kernel's zero falls. A pause between two readings makes it early, never late.
    static ZERO: LazyLock<u64> = LazyLock::new(|| {
        let zero = |_| (Threads.now().as_nanos()).saturating_sub(read(ClockId::Monotonic));
        (0..3).map(zero).fold(0, u64::max)
    });
    Instant::from_nanos(*ZERO + read(ClockId::MonotonicCoarse))
}

#[cfg(not(target_os = "linux"))]
#[inline]
pub(super) fn now() -> Instant {
    Threads.now()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_never_ahead_of_the_exact_clock_and_soon_catches_up() {
        let start = Threads.now();
        let limit = start + core::time::Duration::from_secs(30);
        loop {
            let (coarse, exact) = (now(), Threads.now());
            assert!(coarse <= exact && exact < limit, "{coarse:?}, {exact:?}");
            if coarse >= start {
                break;
            }
        }
    }
}
