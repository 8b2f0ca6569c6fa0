//! Instants, the timer that a runtime supplies, and a manual clock for tests.

mod instant;
mod timeout;

#[cfg(feature = "std")]
pub(crate) mod alarms;
#[cfg(feature = "std")]
mod handle;
#[cfg(feature = "std")]
mod manual;

#[cfg(feature = "std")]
pub use handle::{SharedTimer, Sleep, TimerHandle};
pub use instant::Instant;
#[cfg(feature = "std")]
pub use manual::{ManualClock, ManualSleep};
pub use timeout::{Elapsed, Timeout};

use core::time::Duration;

/// Tells the time. It never goes backwards.
pub trait Clock {
    /// The current time.
    fn now(&self) -> Instant;
}

/// An instant is a stopped clock, which is how time is passed to a machine by hand.
impl Clock for Instant {
    #[inline]
    fn now(&self) -> Instant {
        *self
    }
}

impl<C: Clock + ?Sized> Clock for &C {
    #[inline]
    fn now(&self) -> Instant {
        C::now(self)
    }
}

/// A clock that can also wake a task. Each runtime adapter supplies one.
pub trait Timer: Clock {
    /// The future that [`Timer::sleep_until`] returns.
    type Sleep: Future<Output = ()>;

    /// Completes once [`Clock::now`] has reached `deadline`, and never for [`Instant::NEVER`].
    fn sleep_until(&self, deadline: Instant) -> Self::Sleep;

    /// Completes after `duration`, and never for `Duration::MAX`.
    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.sleep_until(self.now() + duration)
    }

    /// Bounds any wait. If both are ready at once, the result wins.
    ///
    /// ```
    /// # use std::{future::pending, time::Duration};
    /// # use tidegate_core::{runtime::{Threads, block_on}, time::Timer};
    /// let waited = block_on(Threads.timeout(Duration::from_millis(1), pending::<()>()));
    /// assert_eq!(waited.unwrap_err().to_string(), "timed out after 1ms");
    /// ```
    fn timeout<F: IntoFuture>(
        &self,
        limit: Duration,
        future: F,
    ) -> Timeout<F::IntoFuture, Self::Sleep> {
        Timeout::new(future.into_future(), self.sleep(limit), limit)
    }
}
