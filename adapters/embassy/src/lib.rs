//! Runs tidegate on embassy. Programs reach it through the `embassy` feature of `tidegate`.

#![no_std]
#![forbid(unsafe_code)]

mod rate;

use core::pin::Pin;
use core::task::{Context, Poll};

use rate::Rate;
use tidegate_core::time::{Clock, Instant, Timer};

const RATE: Rate = Rate::new(embassy_time_driver::TICK_HZ);

/// embassy's clock and timer, at any tick rate.
///
/// A program that uses it must link an embassy time driver, which its HAL usually supplies.
/// [`Instant::ZERO`] is the driver's tick 0. The clock moves a tick at a time, so a sleep is
/// rounded up to whole ticks, and counted from the start of the current one.
///
/// ```
/// # use core::time::Duration;
/// # use tidegate_core::time::{Elapsed, Timer};
/// # use tidegate_embassy::Embassy;
/// async fn sample(conversion: impl Future<Output = u16>) -> Result<u16, Elapsed> {
///     Embassy.timeout(Duration::from_millis(5), conversion).await
/// }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Embassy;

// Whatever calls the driver is `#[inline]`, so that only a program that uses it needs one to link.

impl Clock for Embassy {
    #[inline]
    fn now(&self) -> Instant {
        RATE.instant_of(embassy_time_driver::now())
    }
}

impl Timer for Embassy {
    type Sleep = Sleep;

    #[inline]
    fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep {
            tick: RATE.first_tick_at(deadline),
        }
    }
}

/// A sleep on [`Embassy`].
///
/// # Cancel safety
///
/// Dropping it loses nothing, though its task may still be woken once.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Sleep {
    tick: u64,
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.tick == rate::NEVER {
            return Poll::Pending;
        }
        if embassy_time_driver::now() >= self.tick {
            return Poll::Ready(());
        }
        // A driver keeps only a task's earliest alarm, so each poll sets this one again.
        embassy_time_driver::schedule_wake(self.tick, cx.waker());
        Poll::Pending
    }
}
