//! What the controller measures between two decisions.

use crate::admission::Ending;

/// One job's end, as the controller sees it.
#[derive(Clone, Copy, Debug)]
pub(in crate::admission) struct Sample {
    pub(in crate::admission) ending: Ending,
    /// How long it held its permit, in nanoseconds.
    pub(in crate::admission) held: f64,
    /// The permits that were held when it ended, its own included.
    pub(in crate::admission) in_flight: usize,
    /// The time that all permits have been held since the last sample.
    pub(in crate::admission) permit_time: f64,
    /// Whether the pool's size was what kept more work from running.
    pub(in crate::admission) full: bool,
}

/// Sums over a run of samples.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub(super) ended: f64,
    pub(super) completed: f64,
    pub(super) failed: f64,
    pub(super) peak: usize,
    full: f64,
    in_flight: f64,
    permit_time: f64,
    completed_time: f64,
    completed_squares: f64,
    failed_time: f64,
}

impl Window {
    pub(super) const EMPTY: Self = Self {
        ended: 0.0,
        completed: 0.0,
        failed: 0.0,
        peak: 0,
        full: 0.0,
        in_flight: 0.0,
        permit_time: 0.0,
        completed_time: 0.0,
        completed_squares: 0.0,
        failed_time: 0.0,
    };

    pub(super) fn add(&mut self, sample: Sample) {
        self.ended += 1.0;
        self.full += f64::from(u8::from(sample.full));
        self.in_flight += sample.in_flight as f64;
        self.peak = self.peak.max(sample.in_flight);
        self.permit_time += sample.permit_time;
        match sample.ending {
            Ending::Completed => {
                self.completed += 1.0;
                self.completed_time += sample.held;
                self.completed_squares += sample.held * sample.held;
            }
            Ending::Overloaded => {
                self.failed += 1.0;
                self.failed_time += sample.held;
            }
            Ending::Cancelled => {}
            Ending::Unmeasured => self.permit_time -= sample.held,
        }
    }

    /// The part of the jobs that ended in a full pool.
    pub(super) fn fullness(&self) -> f64 {
        self.full / self.ended
    }

    pub(super) fn mean_in_flight(&self) -> f64 {
        self.in_flight / self.ended
    }

    pub(super) fn failure_rate(&self) -> f64 {
        self.failed / (self.failed + self.completed).max(1.0)
    }

    /// The part of the permits' time that did not go to jobs that failed.
    pub(super) fn useful_time(&self) -> f64 {
        1.0 - (self.failed_time / self.permit_time.max(1.0)).min(1.0)
    }

    /// The variance of the latency, over the square of its mean.
    pub(super) fn spread(&self) -> f64 {
        let square = self.completed_time * self.completed_time;
        (self.completed * self.completed_squares / square.max(1.0) - 1.0).max(0.0)
    }

    /// By what factor the `latency` is behind what the throughput shows, by Little's law. While
    /// the backend's queue grows, the jobs that end have waited less than those that start will.
    pub(super) fn lag(&self, latency: f64) -> f64 {
        let each = (self.permit_time - self.failed_time) / self.completed.max(1.0);
        (each / latency).clamp(1.0, 2.5)
    }

    /// The mean latency, for jobs whose lengths have this `spread`.
    ///
    /// The jobs that have completed are the shorter ones, and the more so the more lengths vary. So
    /// a part β of the time held by those that have not is added. Renewal theory gives
    /// β = 2 × spread / (1 + spread): none for even jobs, and all of it for exponential ones, which
    /// is Little's law. More time than such a spread can hide belongs to another kind of job.
    pub(super) fn latency(&self, spread: f64) -> f64 {
        let unfinished = self.permit_time - self.completed_time - self.failed_time;
        let beta = (2.0 * spread / (1.0 + spread)).min(1.0);
        let hidden = (beta * unfinished).min(3.0 * spread * self.completed_time);
        let time = (self.completed_time + hidden).max(self.completed_time / 2.0);
        (time / self.completed.max(1.0)).max(1.0)
    }
}
