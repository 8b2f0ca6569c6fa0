//! A clock that stands still while the process does.
//!
//! SIGSTOP, a frozen container or a suspended machine can let a whole budget pass with nothing
//! run. No system call tells how long that lasted, so the clock is looked at on a steady beat, and
//! a gap much longer than the beat is not counted.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::future::Boxed;
use tidegate_core::time::{Clock, Instant, Timer, TimerHandle};

use super::lock;

/// How late a beat can be from load alone.
const TOLERANCE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct AwakeClock {
    timer: TimerHandle,
    beat: Duration,
    account: Arc<Mutex<Account>>,
}

struct Account {
    last_look: Instant,
    stopped_for: Duration,
}

impl AwakeClock {
    /// It starts at the time of `timer`, and must be read at least once every `beat`.
    pub(super) fn new(timer: TimerHandle, beat: Duration) -> Self {
        let account = Arc::new(Mutex::new(Account {
            last_look: timer.now(),
            stopped_for: Duration::ZERO,
        }));
        Self {
            timer,
            beat,
            account,
        }
    }

    pub(super) async fn keep_beat(&self) -> Infallible {
        loop {
            self.timer.sleep(self.beat).await;
            self.now();
        }
    }
}

impl Clock for AwakeClock {
    fn now(&self) -> Instant {
        let mut account = lock(&self.account);
        let now = self.timer.now();
        let gap = now - std::mem::replace(&mut account.last_look, now);
        if gap > self.beat.saturating_add(TOLERANCE) {
            account.stopped_for += gap;
        }
        Instant::ZERO + (now - Instant::ZERO).saturating_sub(account.stopped_for)
    }
}

impl Timer for AwakeClock {
    type Sleep = Boxed<()>;

    fn sleep_until(&self, deadline: Instant) -> Boxed<()> {
        let clock = self.clone();
        Box::pin(async move {
            while clock.now() < deadline {
                let stopped_for = lock(&clock.account).stopped_for;
                clock.timer.sleep_until(deadline + stopped_for).await;
            }
        })
    }
}
