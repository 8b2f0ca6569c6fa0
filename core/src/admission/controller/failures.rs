//! Tells failures that load causes from those that it does not, by whether a cut lowers them.

use super::window::Window;
use crate::admission::maths::square_root;

/// After so many turnovers, the usual rate must show again that a cut does not lower it.
const RETEST: f64 = 2_000.0;

#[derive(Debug)]
pub(super) struct Failures {
    /// The rate that does not fall with the limit.
    usual: f64,
    /// The rate that caused the last cut, and how many permits were in good use then, until a
    /// window has shown whether the cut helped.
    on_trial: Option<(f64, f64)>,
    /// The limit stays under this after a cut, and it rises ever faster while no more are needed.
    pub(super) cap: f64,
    /// How many times over the jobs in flight have been replaced since the last cut.
    turnovers: f64,
}

impl Failures {
    pub(super) const NONE: Self = Self {
        usual: 0.0,
        on_trial: None,
        cap: f64::INFINITY,
        turnovers: 0.0,
    };

    pub(super) fn is_cut_on_trial(&self) -> bool {
        self.on_trial.is_some()
    }

    /// Whether the window has enough more of them than usual to end it.
    pub(super) fn are_excessive(&self, window: &Window) -> bool {
        // A trial compares the jobs that complete, and failures that take no time can crowd them
        // out.
        let fewest = match self.is_cut_on_trial() {
            true if window.completed < 8.0 && window.useful_time() > 0.5 => 4_096.0,
            true => 24.0,
            false => 8.0,
        };
        let error =
            || square_root(self.usual * (1.0 - self.usual) / (window.failed + window.completed));
        window.failed >= (window.mean_in_flight() / 4.0).max(fewest)
            && window.failure_rate() > self.usual + 0.05 + 4.5 * error()
    }

    pub(super) fn cut_to(&mut self, cap: f64, window: &Window, is_first: bool) {
        (self.cap, self.turnovers) = (cap.max(1.0), 0.0);
        // The window that first shows failures is too short to say how much was in good use.
        let used = if is_first { 0.0 } else { in_good_use(window) };
        self.on_trial = Some((window.failure_rate(), used));
    }

    /// Ends the trial of a cut, if there is one. If it has not helped, the rate becomes the usual.
    ///
    /// A cut may only have been too small: then the jobs that complete are still slower than the
    /// `baseline`, or there are as many of them as before.
    pub(super) fn was_cut_in_vain(&mut self, window: &Window, baseline: f64) -> bool {
        let (rate, is_excessive) = (window.failure_rate(), self.are_excessive(window));
        let in_vain = self.on_trial.take().is_some_and(|(before, used)| {
            window.completed >= 8.0
                && rate > (before / 2.0).min(self.usual + 0.1)
                && (baseline == 0.0 || window.latency(0.0) < 2.0 * baseline)
                && (in_good_use(window) < 0.95 * used || window.peak == 1 || !is_excessive)
        });
        if in_vain {
            (self.usual, self.cap) = (rate.max(self.usual), f64::INFINITY);
        }
        in_vain
    }

    /// Nearly everything fails, which is never usual.
    pub(super) fn note_outage(&mut self) {
        *self = Self::NONE;
    }

    /// A window has ended with no excess. Only one with `no_queueing` shows the usual rate.
    pub(super) fn note_window(&mut self, window: &Window, no_queueing: bool) {
        if no_queueing {
            self.usual +=
                (window.failure_rate() - self.usual) * window.ended / (window.ended + 100.0);
        }
        let turnovers = window.ended / window.mean_in_flight();
        self.turnovers += turnovers;
        self.cap *= 1.0 + turnovers * self.turnovers / 800.0;
        if self.turnovers >= RETEST {
            (self.usual, self.turnovers) = (0.0, 0.0);
        }
    }
}

fn in_good_use(window: &Window) -> f64 {
    window.mean_in_flight() * window.useful_time()
}
