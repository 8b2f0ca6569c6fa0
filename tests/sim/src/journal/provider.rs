//! Someone else's API: it has no fence, and charges again for every request that reaches it.

use std::time::{Duration, UNIX_EPOCH};

use tidegate::journal::{Finding, Journal, JournalOptions};
use tidegate::time::{Clock, Instant, ManualClock};

use super::tally::ensure;

/// A request lands within this long, or never.
pub(super) const LANDS_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Provider {
    pub(super) clock: ManualClock,
    /// How often each action has been charged.
    pub(super) charges: Vec<u32>,
    /// The actions that an operator has wrongly called not applied, and so may be charged again.
    pub(super) excused: Vec<usize>,
    pub(super) late_landings: u64,
    /// The requests that are on their way, and when each lands.
    in_flight: Vec<(usize, Instant)>,
}

impl Provider {
    /// Settings for a journal that keeps this provider's time, and has no randomness of its own.
    pub(super) fn options(&self, seed: u64) -> JournalOptions {
        let (clock, start) = (
            self.clock.clone(),
            UNIX_EPOCH + Duration::from_secs(2_000_000_000),
        );
        Journal::options()
            .seed(seed)
            .wall_clock(move || start + (clock.now() - Instant::ZERO))
    }

    pub(super) fn send(&mut self, id: usize, delay: Duration) {
        self.in_flight.push((id, self.clock.now() + delay));
    }

    pub(super) fn pass(&mut self, time: Duration) -> Result<(), String> {
        self.clock.advance(time);
        let now = self.clock.now();
        for (id, _) in self.in_flight.extract_if(.., |(_, at)| *at <= now) {
            self.charges[id] += 1;
            self.late_landings += 1;
            ensure!(
                self.charges[id] == 1 || self.excused.contains(&id),
                "action {id} ran twice"
            );
        }
        Ok(())
    }

    pub(super) fn look_up(&self, id: usize) -> Finding {
        match self.charges[id] {
            0 => Finding::NotFound,
            _ => Finding::applied(receipt(id)),
        }
    }
}

pub(super) fn receipt(id: usize) -> Vec<u8> {
    vec![id as u8; 1 + id * 271 % 700]
}
