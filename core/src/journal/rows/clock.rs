//! The table's time of day, which every process that shares it agrees on.

use crate::journal::backend::{Now, WallClock};
use crate::sync::{Lock, Mutex};
use crate::time::{Clock, Instant, TimerHandle};

/// Carries the table's last reading forward on a clock that cannot jump. Carrying the first one
/// forward too shows whether the table's clock has jumped since.
pub(super) struct TableClock {
    pub(super) timer: TimerHandle,
    first: (u64, Instant),
    last: Mutex<(u64, Instant)>,
    /// The program's own, in place of all that.
    given: Option<WallClock>,
}

impl TableClock {
    pub(super) fn new(timer: TimerHandle, reading: u64, given: Option<WallClock>) -> Self {
        let first = (reading, timer.now());
        Self {
            timer,
            first,
            last: Mutex::new(first),
            given,
        }
    }

    pub(super) fn set(&self, reading: u64) {
        let now = self.timer.now();
        self.last.with(|last| *last = (reading, now));
    }

    pub(super) fn now(&self) -> Now {
        if let Some(given) = &self.given {
            return given.now();
        }
        let now = self.timer.now();
        let [wall, steady] = [self.last.with(|last| *last), self.first]
            .map(|(reading, at)| reading.saturating_add(now.duration_since(at).as_millis() as u64));
        Now {
            wall,
            earliest: wall.min(steady),
            latest: wall.max(steady),
        }
    }
}
