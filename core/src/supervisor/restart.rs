//! How often a service may fail, and the pause before it starts again.

use crate::SettingError;
use crate::scope::Backoff;
use crate::time::Instant;
use alloc::collections::VecDeque;
use core::time::Duration;

/// By this many doublings any backoff has reached its cap.
const KEPT: usize = 96;

/// How often a service may fail. By default 10 restarts a minute, with the default [`Backoff`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restart {
    pub(super) max_restarts: u32,
    window: Duration,
    backoff: Backoff,
}

impl Restart {
    /// No restarts: the first failure is final.
    pub fn never() -> Self {
        Self {
            max_restarts: 0,
            ..Self::default()
        }
    }

    /// At most `max_restarts` within any `window`, which must not be zero. Failures in a row, with
    /// no instance ready between them, all count however far apart they are.
    pub fn new(max_restarts: u32, window: Duration) -> Result<Self, SettingError> {
        SettingError::check_nonzero("window", window)?;
        Ok(Self {
            max_restarts,
            window,
            ..Self::default()
        })
    }

    /// Sets the pause before a restart. It doubles with each restart that still counts.
    #[must_use]
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }
}

impl Default for Restart {
    fn default() -> Self {
        Self {
            max_restarts: 10,
            window: Duration::from_secs(60),
            backoff: Backoff::default(),
        }
    }
}

/// The restarts that still count against a service.
#[derive(Default)]
pub(super) struct Budget {
    failures: Recent,
    /// Failures since an instance was last ready.
    in_a_row: u32,
    lost_needs: Recent,
}

impl Budget {
    pub(super) fn was_ready(&mut self) {
        self.in_a_row = 0;
    }

    /// Spends one restart and gives the pause before it, or `None` if none is left.
    pub(super) fn spend(&mut self, restart: &Restart, now: Instant) -> Option<Duration> {
        let spent = self.failures.add(now, restart.window).max(self.in_a_row);
        self.in_a_row = self.in_a_row.saturating_add(1);
        if restart.max_restarts == u32::MAX {
            self.failures.0.truncate(KEPT);
            return Some(restart.backoff.delay(spent.saturating_add(1)));
        }
        (spent < restart.max_restarts).then(|| restart.backoff.delay(spent + 1))
    }

    /// The loss of a need spends nothing, and is waited after only once it repeats.
    pub(super) fn pause_after_lost_need(&mut self, restart: &Restart, now: Instant) -> Duration {
        let repeats = self.lost_needs.add(now, restart.window);
        self.lost_needs.0.truncate(KEPT);
        match repeats {
            0 => Duration::ZERO,
            _ => restart.backoff.delay(repeats),
        }
    }
}

/// The times of like events, newest first.
#[derive(Default)]
struct Recent(VecDeque<Instant>);

impl Recent {
    /// Adds one, and gives how many came before it within `window`.
    fn add(&mut self, now: Instant, window: Duration) -> u32 {
        while self.0.back().is_some_and(|&then| then + window <= now) {
            self.0.pop_back();
        }
        let before = u32::try_from(self.0.len()).unwrap_or(u32::MAX);
        self.0.push_front(now);
        before
    }
}
