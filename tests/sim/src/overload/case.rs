use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::backend::Backend;

/// In mean jobs: how long a caller waits, and how long goes by before anything is measured.
pub(super) const DEADLINE: f64 = 25.0;
pub(super) const WARM_UP: f64 = 100.0;
const SLOW: f64 = 50.0;

/// How long jobs take on an idle backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jobs {
    /// All alike.
    Even,
    /// Log-uniform over a hundredfold range.
    Mixed,
}

/// What happens in a run. Whatever changes does so after the warm-up, and another follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Story {
    /// The whole load from the first instant.
    ColdStart,
    /// 70% of the capacity for half the warm-up, and then the whole load.
    WarmStart,
    /// A cold start, in which each refused caller tries twice more on a shared budget.
    Retries,
    /// The capacity is multiplied by this.
    CapacityChanges(f64),
    /// Every job's length is multiplied by this, and the rate of arrivals divided.
    JobsChange(f64),
    /// No call is answered any more.
    Hangs,
    /// This part of the calls fails from then on, whatever the load.
    Fails(f64),
    /// From then on, the loudest tenant sends 20 times as many calls, and they all fail at once.
    OneTenantFails,
    /// The loudest tenant begins only then, and asks for a third of the capacity in far longer
    /// jobs.
    SlowTenant,
}

/// One run. A quarter of the capacity is asked for at the top priority. Four tenants share the
/// rest: one asks for two thirds of its share, and the others make up the load as 1 to 2 to 4.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Case {
    /// What the backend does with too much.
    pub backend: Backend,
    /// How the jobs' lengths vary.
    pub jobs: Jobs,
    /// Their mean.
    pub mean_job: Duration,
    /// How many jobs the backend runs at full speed, at first.
    pub capacity: usize,
    /// What is asked for, as a multiple of that.
    pub load: f64,
    /// What happens.
    pub story: Story,
    /// For how many mean jobs it is measured.
    pub window: f64,
    /// Decides the arrivals and the lengths.
    pub seed: u64,
}

impl Jobs {
    /// Where the mean is 1.
    pub(super) fn draw(self, rng: &mut Rng) -> f64 {
        self.quantile(rng.f64())
    }

    pub(super) fn quantile(self, part: f64) -> f64 {
        match self {
            Self::Even => 1.0,
            Self::Mixed => 100_f64.powf(part) * 100_f64.ln() / 99.0,
        }
    }
}

impl Case {
    pub(super) fn last_capacity(&self) -> usize {
        match self.story {
            Story::CapacityChanges(factor) => (self.capacity as f64 * factor) as usize,
            _ => self.capacity,
        }
    }

    pub(super) fn measured_from(&self) -> f64 {
        match self.story {
            Story::ColdStart | Story::WarmStart | Story::Retries => WARM_UP,
            _ => 2.0 * WARM_UP,
        }
    }

    /// Arrivals in a mean job: of the top priority, the quiet tenant and the three loud ones.
    pub(super) fn rates(&self, now: f64) -> [f64; 5] {
        let load = match self.story {
            Story::WarmStart if now < WARM_UP / 2.0 => 0.7,
            _ => self.load,
        };
        let least = self.capacity.min(self.last_capacity()) as f64;
        let (top, quiet) = (least / 4.0, least / 8.0);
        let loud = (load * self.capacity as f64 - top - quiet) / 7.0;
        let loudest = match (self.story, now >= WARM_UP) {
            (Story::OneTenantFails, true) => 80.0 * loud,
            (Story::SlowTenant, true) => least / 3.0 / SLOW,
            (Story::SlowTenant, false) => 0.0,
            _ => 4.0 * loud,
        };
        [top, quiet, loud, 2.0 * loud, loudest].map(|rate| rate / self.scale(now))
    }

    /// The tenant's mean job, against what the others' was at first.
    pub(super) fn scale_for(&self, tenant: usize, now: f64) -> f64 {
        if self.story == Story::SlowTenant && tenant == 4 {
            SLOW
        } else {
            self.scale(now)
        }
    }

    /// The mean job, against what it was at first.
    pub(super) fn scale(&self, now: f64) -> f64 {
        match self.story {
            Story::JobsChange(factor) if now >= WARM_UP => factor,
            _ => 1.0,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} {:?} jobs, {:?}, capacity {}, {}× load, {:?}, seed {}",
            self.jobs, self.mean_job, self.backend, self.capacity, self.load, self.story, self.seed
        )
    }
}
