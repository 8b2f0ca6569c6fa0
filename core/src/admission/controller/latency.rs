//! The latency with no queueing, and how a window compares with it.

use super::window::Window;
use crate::admission::maths::square_root;

/// The standard error that a careful window aims for, as a part of the latency.
const PRECISION: f64 = 0.065;

#[derive(Debug)]
pub(super) struct Baseline {
    /// In nanoseconds, or 0 before the first window.
    pub(super) latency: f64,
    /// How many jobs were running when it was measured.
    pub(super) in_flight: f64,
    samples: f64,
    /// The moving average of [`Window::spread`], and how many samples have gone into it.
    pub(super) spread: f64,
    spread_samples: f64,
}

/// What a window has shown so far.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub(super) latency: f64,
    /// The latency over the baseline, and the standard error of that.
    pub(super) ratio: f64,
    pub(super) error: f64,
    pub(super) samples: f64,
    pub(super) in_flight: f64,
    spread: f64,
}

impl Reading {
    /// Whether its own standard error is at most so many `times` that of a careful window.
    pub(super) fn is_within(&self, times: f64) -> bool {
        self.samples * (times * PRECISION) * (times * PRECISION) >= self.spread
    }
}

impl Baseline {
    pub(super) const UNKNOWN: Self = Self {
        latency: 0.0,
        in_flight: 0.0,
        samples: 0.0,
        spread: 1.0,
        spread_samples: 0.0,
    };

    /// If the backend `may_be_queueing`, latencies look more alike but are no easier to measure.
    pub(super) fn read(&self, window: &Window, may_be_queueing: bool) -> Reading {
        // The first jobs to end are the short ones, so an early spread is far too small.
        let (samples, own) = (window.completed, window.spread());
        let seen = self.spread_samples + samples;
        let own = own.max((own * (1.0 + 300.0 / seen)).min(1.3));
        let gain = if own < self.spread && may_be_queueing {
            0.05
        } else {
            0.3
        };
        let spread = self.spread + (own - self.spread) * (samples / seen).max(gain);
        let latency = window.latency(spread);
        Reading {
            latency,
            ratio: if self.latency > 0.0 {
                latency / self.latency
            } else {
                1.0
            },
            error: square_root(spread / samples + spread / self.samples.max(1.0)),
            samples,
            in_flight: window.mean_in_flight(),
            spread,
        }
    }

    /// Call it once for each window that has ended.
    pub(super) fn note_spread(&mut self, reading: &Reading) {
        (self.spread, self.spread_samples) =
            (reading.spread, self.spread_samples + reading.samples);
    }

    /// Averages a window in. Older ones count for three times as much, or more if they are noisy.
    pub(super) fn learn(&mut self, reading: &Reading) {
        let older = self
            .samples
            .min((3.0 * reading.samples).max(1_200.0 * self.spread));
        self.samples = older + reading.samples;
        let part = reading.samples / self.samples;
        self.latency += (reading.latency - self.latency) * part;
        self.in_flight += (reading.in_flight - self.in_flight) * part;
    }

    pub(super) fn replace(&mut self, reading: &Reading) {
        self.samples = 0.0;
        self.learn(reading);
    }

    /// Whether it rests on little more than one careful window.
    pub(super) fn is_rough(&self) -> bool {
        self.samples * PRECISION * PRECISION < 1.5 * self.spread
    }

    /// A length that few jobs reach unless something is wrong.
    pub(super) fn too_long(&self) -> f64 {
        self.latency * (1.5 + 2.5 * self.spread.min(1.0))
    }
}
