use alloc::sync::Arc;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use super::alarms::{Alarm, Alarms};
use super::{Clock, Instant, Timer};
use crate::sync::{Lock, Mutex};

/// A timer that moves only when told to, for tests. Clones are the same clock.
///
/// ```
/// # use std::time::Duration;
/// # use tidegate_core::{runtime::block_on, time::{ManualClock, Timer}};
/// let clock = ManualClock::new();
/// let sleep = clock.sleep(Duration::from_secs(3600));
/// clock.advance(Duration::from_secs(3600));
/// block_on(sleep);
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    now: Instant,
    alarms: Alarms,
}

impl ManualClock {
    /// A clock standing at [`Instant::ZERO`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the clock on, and wakes the sleeps that are then due.
    pub fn advance(&self, duration: Duration) {
        self.set(|now| now + duration);
    }

    /// Moves the clock on to `instant`, unless it is already past it.
    pub fn advance_to(&self, instant: Instant) {
        self.set(|now| now.max(instant));
    }

    /// The earliest deadline that a polled sleep is waiting for.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.with(|state| state.alarms.next())
    }

    fn set(&self, later: impl FnOnce(Instant) -> Instant) {
        const LAST: Instant = Instant::from_nanos(Instant::NEVER.as_nanos() - 1);
        let due = self.0.with(|state| {
            state.now = later(state.now).min(LAST);
            state.alarms.take_due(state.now)
        });
        due.into_iter().for_each(Waker::wake);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Instant {
        self.0.with(|state| state.now)
    }
}

impl Timer for ManualClock {
    type Sleep = ManualSleep;

    fn sleep_until(&self, deadline: Instant) -> ManualSleep {
        ManualSleep {
            clock: self.clone(),
            alarm: Alarm::new(deadline),
        }
    }
}

/// A sleep on a [`ManualClock`].
///
/// # Cancel safety
///
/// Dropping it removes its deadline from the clock.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct ManualSleep {
    clock: ManualClock,
    alarm: Alarm,
}

impl Future for ManualSleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { clock, alarm } = self.get_mut();
        let (poll, _replaced) = clock.0.with(|state| match alarm.deadline {
            Instant::NEVER => (Poll::Pending, None),
            deadline if deadline <= state.now => (Poll::Ready(()), None),
            _ => (Poll::Pending, state.alarms.set(alarm, cx.waker())),
        });
        poll
    }
}

impl Drop for ManualSleep {
    fn drop(&mut self) {
        if self.alarm.was_set() {
            drop(
                self.clock
                    .0
                    .with(|state| state.alarms.clear(&mut self.alarm)),
            );
        }
    }
}
