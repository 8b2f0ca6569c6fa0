//! The controller's phases, and its decision at the end of each window.

use super::failures::Failures;
use super::latency::{Baseline, Reading};
use super::window::{Sample, Window};
use crate::admission::Ending;
use crate::admission::maths::square_root;

const MAX_LIMIT: f64 = 1_048_576.0;
/// The limit against the capacity: while it holds, in a probe, and in a probe that follows a
/// baseline which is rough.
const HEADROOM: f64 = 1.1;
const PROBE: f64 = 0.78;
const DEEP_PROBE: f64 = 0.7;
/// The part of the throughput that is given up to probes.
const PROBE_COST: f64 = 0.025;
/// What the limit is multiplied by to look for more capacity, once some has been found.
const STEP: f64 = 1.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Each full window multiplies the limit, until the latency rises.
    Growing,
    /// The limit is just above the capacity.
    Holding,
    /// The limit is below the capacity, to measure the baseline.
    Probing,
    /// Nearly every job fails, and each window halves the limit.
    Failing,
}

/// All that a cut changes, so that it can be undone.
#[derive(Clone, Copy, Debug)]
struct Setting {
    phase: Phase,
    limit: f64,
    capacity: f64,
}

#[derive(Debug)]
pub(in crate::admission) struct Controller {
    now: Setting,
    /// As it was before the last cut for failures.
    before_cut: Setting,
    /// The limit and the latency of the last window.
    previous: (f64, f64),
    /// The capacity when the baseline was last measured, once it has been.
    probed_capacity: Option<f64>,
    baseline: Baseline,
    failures: Failures,
    /// By how much recent windows have shown less queueing than the limit should cause.
    calm: f64,
    /// The sum of their errors, since a higher limit was last tried.
    doubt: f64,
    /// How many more jobs must end before the next probe.
    until_probe: f64,
    /// How many more jobs must end before the window begins. They started under another limit.
    settling: usize,
    /// For how many more jobs that count begins again, while the pool is still above a cut.
    cut_allowance: usize,
    window: Window,
}

impl Controller {
    pub(in crate::admission) const fn new(limit: usize) -> Self {
        let now = Setting {
            phase: Phase::Growing,
            limit: limit as f64,
            capacity: limit as f64,
        };
        Self {
            now,
            before_cut: now,
            previous: (now.limit, 0.0),
            probed_capacity: None,
            baseline: Baseline::UNKNOWN,
            failures: Failures::NONE,
            calm: 0.0,
            doubt: 0.0,
            until_probe: 0.0,
            settling: 0,
            cut_allowance: 0,
            window: Window::EMPTY,
        }
    }

    pub(in crate::admission) fn limit(&self) -> usize {
        self.now.limit as usize
    }

    /// The limit, or about what it will return to after a probe.
    pub(in crate::admission) fn usual_limit(&self) -> f64 {
        match self.now.phase {
            Phase::Probing => {
                let capacity = self.now.capacity.max(self.probed_capacity.unwrap_or(0.0));
                self.now.limit.max(HEADROOM * capacity)
            }
            _ => self.now.limit,
        }
    }

    /// For what part of a mean job a request may queue in an overload. It is what the headroom
    /// leaves of a third, and less where most jobs are far shorter than the mean.
    pub(in crate::admission) fn patience(&self) -> f64 {
        let headroom = (1.0 / self.now.capacity).max(HEADROOM - 1.0);
        ((0.33 - headroom) / (1.0 + 4.0 * self.baseline.spread)).max(0.06)
    }

    /// How many jobs make a steady average.
    pub(in crate::admission) fn jobs_to_average(&self) -> usize {
        16 + (112.0 * self.baseline.spread.min(1.0)) as usize
    }

    pub(in crate::admission) fn is_failing(&self) -> bool {
        self.now.phase == Phase::Failing
    }

    /// Whether a queue may only mean that the limit has yet to find the capacity.
    pub(in crate::admission) fn is_growing(&self) -> bool {
        match self.now.phase {
            Phase::Growing => true,
            Phase::Probing => self.probed_capacity.is_none() || self.failures.is_cut_on_trial(),
            Phase::Holding | Phase::Failing => false,
        }
    }

    /// The latency with no queueing, in nanoseconds, or 0 if it is not known yet.
    pub(in crate::admission) fn baseline(&self) -> f64 {
        self.baseline.latency
    }

    /// A caller that gave up after far too long has timed out, whether or not it says so.
    pub(in crate::admission) fn interpret(&self, ending: Ending, held: f64) -> Ending {
        match ending {
            Ending::Cancelled if held > self.baseline.too_long() => Ending::Overloaded,
            _ => ending,
        }
    }

    /// What has been measured so far is in other units than what will follow.
    pub(in crate::admission) fn discard_window(&mut self) {
        self.window = Window::EMPTY;
    }

    /// Some of the jobs `in_flight` have turned out to be long by nature. They may have been taken
    /// for slow ones, so the search for the capacity begins again from there.
    pub(in crate::admission) fn search_again(&mut self, in_flight: usize) {
        if self.now.phase != Phase::Failing && !self.failures.is_cut_on_trial() {
            (self.now.phase, self.probed_capacity, self.settling) = (Phase::Growing, None, 0);
            self.set_limit(self.now.limit.max(in_flight as f64));
        }
    }

    /// Takes in the end of a job, at which `queued` requests were waiting.
    pub(in crate::admission) fn observe(&mut self, sample: Sample, queued: usize) {
        self.until_probe -= 1.0;
        if self.settling > 0 {
            self.settling -= 1;
            if self.cut_allowance > 0 && sample.in_flight > self.limit() + self.limit() / 16 {
                self.cut_allowance -= 1;
                self.settling = sample.in_flight;
            }
            return;
        }
        self.window.add(sample);
        let limit = self.now.limit;
        if self.failures.are_excessive(&self.window) {
            self.after_failures();
        } else if let Some(reading) = self.reading() {
            self.baseline.note_spread(&reading);
            let is_growing = self.now.phase == Phase::Growing;
            let lag = if is_growing {
                self.window.lag(reading.latency)
            } else {
                1.0
            };
            self.decide(&reading, queued);
            self.previous = (limit, reading.latency * lag);
        } else {
            return;
        }
        self.window = Window::EMPTY;
        if (self.now.limit - limit).abs() > 0.05 * limit {
            // After a cut, it is also the excess that must end.
            let excess = sample.in_flight.saturating_sub(self.limit());
            (self.settling, self.cut_allowance) = match self.is_failing() {
                true => (sample.in_flight, 0),
                false => (sample.in_flight + excess, 8 * excess),
            };
        }
    }

    /// Gives `None` until the window is long enough for what this phase must decide.
    fn reading(&self) -> Option<Reading> {
        let (phase, running) = (self.now.phase, self.window.mean_in_flight());
        let fewest = match phase {
            _ if self.failures.is_cut_on_trial() => running.max(32.0),
            Phase::Growing => 0.7 * running,
            _ => 2.0 * running,
        };
        if self.window.completed < fewest.max(8.0) {
            return None;
        }
        let reading = self.baseline.read(&self.window, phase == Phase::Holding);
        // Growth looks for a doubling, which takes few samples unless the answer is in doubt.
        let (coarseness, most) = match phase {
            Phase::Growing if reading.ratio > 1.25 || self.probed_capacity.is_some() => (1.8, 96.0),
            Phase::Growing | Phase::Failing => (2.8, 48.0),
            Phase::Holding if reading.ratio > 1.5 * (1.0 + 4.0 * reading.error) => {
                return Some(reading);
            }
            Phase::Holding => (1.0, 16.0 * running),
            Phase::Probing if self.was_cut_for_longer_jobs(&reading) => (2.0, 64.0),
            Phase::Probing => (1.0, 24.0 * running),
        };
        (reading.is_within(coarseness) || reading.samples >= most.max(32.0)).then_some(reading)
    }

    fn decide(&mut self, reading: &Reading, queued: usize) {
        if self
            .failures
            .was_cut_in_vain(&self.window, self.baseline.latency)
        {
            self.now = self.before_cut;
            return;
        }
        let has_room = self.window.fullness() < 0.1;
        (self.failures).note_window(&self.window, has_room || self.now.phase == Phase::Probing);
        match self.now.phase {
            Phase::Failing => self.now.phase = Phase::Growing,
            _ if has_room => self.with_room_to_spare(reading),
            Phase::Growing => self.grow(reading, queued),
            Phase::Holding => self.hold(reading),
            Phase::Probing => self.after_probe(reading),
        }
    }

    /// The limit held nothing back. So the latency is the baseline, unless it has risen together
    /// with the jobs in flight, as it does when a limit that is too high lets them pile up.
    fn with_room_to_spare(&mut self, reading: &Reading) {
        if self.now.phase == Phase::Probing {
            self.start_holding();
        }
        let is_slower = reading.ratio > 1.05 + reading.error;
        if !is_slower || reading.in_flight < self.baseline.in_flight * square_root(reading.ratio) {
            let is_below =
                self.probed_capacity.is_none() || reading.in_flight < PROBE * self.now.capacity;
            if is_below && reading.ratio > 1.5 + 4.0 * reading.error {
                self.baseline.replace(reading);
            } else if is_below {
                self.baseline.learn(reading);
            }
        } else if reading.ratio > 1.5 * (1.0 + 2.0 * reading.error) {
            // This refuses nothing that was running. If the load is the cause, the pool now fills.
            self.set_limit(
                self.now
                    .limit
                    .min((1.25 * self.window.peak as f64).max(8.0)),
            );
            self.now.capacity = self.now.capacity.min(self.now.limit);
        }
    }

    fn grow(&mut self, reading: &Reading, queued: usize) {
        let (&Reading { ratio, error, .. }, limit) = (reading, self.now.limit);
        // To stop the first growth too soon would refuse work for which there is room.
        let is_first = self.probed_capacity.is_none();
        let doubt = if is_first {
            2.5 * error * (1.0 + 1.25 * error)
        } else {
            error
        };
        if ratio > 1.15 * (1.0 + doubt) {
            return self.stop_growing(reading);
        }
        if is_first && ratio < 1.02 + 2.0 * error {
            self.baseline.learn(reading);
        }
        self.now.capacity = self
            .now
            .capacity
            .max(limit / ratio.max(1.0) / (1.0 + 2.0 * error));
        if limit + 1.0 > self.failures.cap {
            return self.start_holding();
        }
        let factor = match is_first {
            true if queued as f64 > 8.0 * limit => 3.0,
            true => 2.0,
            false => STEP,
        };
        self.set_limit((factor * limit).max(limit + 1.0));
    }

    fn stop_growing(&mut self, reading: &Reading) {
        let ratio = (reading.ratio * self.window.lag(reading.latency)).min(4.0);
        let (seen, known) = (self.now.limit / ratio, self.now.capacity);
        if self.probed_capacity.is_some() && seen > known / 2.0 {
            // Where this coarse window agrees with what was known, that counts for more.
            let agrees = (seen / known - 1.0).abs() < 3.0 * reading.error;
            self.now.capacity += (seen - known) * if agrees { 0.25 } else { 1.0 };
            self.start_holding();
        } else if self.window.fullness() >= 0.5 {
            self.now.capacity = seen;
            self.start_probe();
        }
    }

    fn hold(&mut self, reading: &Reading) {
        let (
            &Reading { ratio, error, .. },
            Setting {
                limit, capacity, ..
            },
        ) = (reading, self.now);
        let (seen, is_full) = (limit / ratio.max(1.0), self.window.fullness() >= 0.5);
        if is_full && seen < capacity * (0.85 - 2.0 * error).max(0.5) {
            self.now.capacity = seen.max(capacity / 2.0);
            return self.start_probe();
        }
        if is_full || seen > capacity {
            // The noisier the windows, the more of them are averaged.
            self.now.capacity += (seen - capacity) / (1.0 + 20.0 * error).min(3.0);
        }
        let halfway = 1.0 + (limit / capacity - 1.0).max(0.1) / 2.0;
        self.calm = (self.calm + (halfway - ratio).min(0.15)).max(0.0);
        // A baseline that is a little low would hide any calm, so noise is a reason to look too.
        self.doubt += error;
        let may_be_more =
            self.calm > 0.08 + error || self.doubt > 0.25 && self.baseline.spread > 0.4;
        let has_fallen = self.now.capacity < 0.8 * self.probed_capacity.unwrap_or(f64::INFINITY);
        if is_full && (self.until_probe <= 0.0 || has_fallen) {
            self.start_probe();
        } else if may_be_more && self.failures.cap > 2.0 * limit {
            (self.now.phase, self.calm, self.doubt) = (Phase::Growing, 0.0, 0.0);
            self.set_limit(STEP * limit + 0.8);
        } else {
            self.start_holding();
        }
    }

    /// Whether the latency has fallen by less than half as much as a sharp cut, in proportion.
    fn was_cut_for_longer_jobs(&self, reading: &Reading) -> bool {
        let (cut, fall) = (
            self.now.limit / self.previous.0,
            reading.latency / self.previous.1,
        );
        cut < 0.5 && reading.ratio > 1.5 && fall > square_root(cut) * (1.0 + reading.error)
    }

    fn after_probe(&mut self, reading: &Reading) {
        let (&Reading { ratio, error, .. }, limit) = (reading, self.now.limit);
        let (margin, baseline) = (1.05 + 2.0 * error, self.baseline.latency);
        if self.was_cut_for_longer_jobs(reading) {
            self.baseline.replace(reading);
            (self.now.capacity, self.probed_capacity) = (self.previous.0 / HEADROOM, None);
            self.now.phase = Phase::Growing;
            return self.set_limit(self.previous.0);
        }
        if ratio * margin < 1.0 && limit > 1.0 {
            // The old baseline had queueing in it, and so may this.
            self.baseline.replace(reading);
            self.now.capacity = (self.now.capacity * ratio).max(limit);
            return self.set_limit(PROBE * self.now.capacity);
        }
        let has_followed = reading.latency < self.previous.1 * square_root(limit / self.previous.0);
        if ratio > margin && has_followed && limit > 1.0 && self.probed_capacity.is_some() {
            // The capacity has fallen below this limit too, or may have.
            if ratio < margin * margin {
                return self.start_holding();
            }
            self.now.capacity = limit / ratio.min(2.0);
            return self.start_probe();
        }
        match self.probed_capacity.is_none() || ratio > margin || ratio * margin < 1.0 {
            true => self.baseline.replace(reading),
            false => self.baseline.learn(reading),
        }
        // The throughput was measured, and the capacity is that times the baseline.
        let change = (self.baseline.latency / baseline).min(4.0);
        self.now.capacity =
            (self.now.capacity * if baseline > 0.0 { change } else { 1.0 }).max(limit);
        self.probed_capacity = Some(self.now.capacity);

        let lost = (self.now.capacity / limit - 1.0).clamp(0.1, 1.0);
        let spacing = if self.baseline.is_rough() {
            3.0
        } else {
            lost / PROBE_COST
        };
        self.until_probe = (self.window.ended + limit) * spacing;
        self.start_holding();
    }

    fn after_failures(&mut self) {
        let (rate, useful) = (self.window.failure_rate(), self.window.useful_time());
        // A backend that refuses at once has no room for more than were running.
        let running = self.window.mean_in_flight().min(self.now.limit);
        let is_on_trial = self.failures.is_cut_on_trial();
        if rate > 0.9 && useful < 0.5 {
            self.failures.note_outage();
            self.now.phase = Phase::Failing;
            self.set_limit(running / 2.0);
            self.now.capacity = self.now.limit;
        } else if self
            .failures
            .was_cut_in_vain(&self.window, self.baseline.latency)
        {
            self.now = self.before_cut;
        } else {
            if !is_on_trial {
                self.before_cut = self.now;
            }
            self.now.capacity = running * (0.9 * useful).max(0.5);
            self.failures
                .cut_to(self.now.capacity, &self.window, !is_on_trial);
            self.now.phase = Phase::Probing;
            self.set_limit(self.now.capacity);
        }
    }

    fn start_probe(&mut self) {
        (self.now.phase, self.calm) = (Phase::Probing, 0.0);
        let depth = if self.baseline.is_rough() {
            DEEP_PROBE
        } else {
            PROBE
        };
        self.set_limit(depth * self.now.capacity + 0.5);
    }

    /// There is always one permit more than the capacity, or a rise in it could never show.
    fn start_holding(&mut self) {
        self.now.phase = Phase::Holding;
        self.set_limit((self.now.capacity * HEADROOM + 0.5).max(self.now.capacity + 1.2));
    }

    fn set_limit(&mut self, limit: f64) {
        let whole = limit.min(self.failures.cap).min(MAX_LIMIT) as u64;
        self.now.limit = whole.max(1) as f64;
    }
}
