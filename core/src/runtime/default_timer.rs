//! The timer of something that was given none.

use alloc::sync::Arc;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;
use std::sync::OnceLock;

use super::coarse;
use super::threads::{ThreadSleep, Threads};
use crate::ambient;
use crate::time::{Clock, Instant, Sleep, Timer, TimerHandle};

/// The system's, unless it is made under a test's runtime or is offered a test's clock later.
///
/// It keeps the clock that it has adopted, and how far that was behind, so that time never goes
/// back.
#[derive(Clone)]
pub(crate) struct DefaultTimer(Arc<OnceLock<(TimerHandle, Duration)>>);

pub(crate) enum DefaultSleep {
    System(ThreadSleep),
    Adopted(Sleep),
}

impl DefaultTimer {
    pub(crate) fn new() -> Self {
        let test_timer = ambient::find().map(|timer| OnceLock::from((timer, Duration::ZERO)));
        Self(Arc::new(test_timer.unwrap_or_default()))
    }

    /// [`Clock::now`], or a few milliseconds less if that is quicker to read.
    #[inline]
    pub(crate) fn coarse_now(&self) -> Instant {
        self.0.get().map_or_else(coarse::now, |_| self.now())
    }

    pub(crate) fn offer(&self, timer: &TimerHandle) {
        if stands_still(timer) {
            self.0
                .get_or_init(|| (timer.clone(), Threads.now() - timer.now()));
        }
    }
}

impl Clock for DefaultTimer {
    #[inline]
    fn now(&self) -> Instant {
        match self.0.get() {
            None => Threads.now(),
            Some((timer, behind)) => timer.now() + *behind,
        }
    }
}

impl Timer for DefaultTimer {
    type Sleep = DefaultSleep;

    fn sleep_until(&self, deadline: Instant) -> DefaultSleep {
        match self.0.get() {
            None => DefaultSleep::System(Threads.sleep_until(deadline)),
            Some((timer, _)) => DefaultSleep::Adopted(timer.sleep(deadline - self.now())),
        }
    }
}

impl Future for DefaultSleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match self.get_mut() {
            Self::System(sleep) => Pin::new(sleep).poll(cx),
            Self::Adopted(sleep) => Pin::new(sleep).poll(cx),
        }
    }
}

/// Whether `clock` does not move when the system's does, as a manual or a paused one does not.
pub fn stands_still(clock: &impl Clock) -> bool {
    let (before, real) = (clock.now(), std::time::Instant::now());
    // The system's clock can be frozen too, as by libfaketime.
    let has_ticked = (0..1_000_000).any(|_| std::time::Instant::now() != real);
    has_ticked && clock.now() == before
}
