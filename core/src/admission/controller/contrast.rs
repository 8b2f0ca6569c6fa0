//! Keeps what is peculiar to one tenant out of the controller's samples.
//!
//! Overload slows or fails every tenant's jobs. A tenant whose jobs are simply longer would look
//! the same, and so would one whose calls always fail, since a larger pool has more of them. So
//! each job is compared with the last that ended for another tenant. One whose jobs are clearly
//! longer or shorter has them scaled to match, and the failures of one that fails while the others
//! do not are left out. Lengths here are binary logarithms.

use crate::admission::Ending;
use crate::admission::maths::{log2, power_of_two, square_root};
use crate::time::Instant;

/// How many jobs an average of lengths is over, and after how many a tenant is established.
const SPAN: f32 = 16.0;
const ESTABLISHED: u8 = 32;

/// How one tenant's jobs compare with the others'.
#[derive(Clone, Copy, Debug)]
pub(in crate::admission) struct Contrast {
    /// What is taken off each of its lengths.
    scale: f32,
    last: Option<f32>,
    /// The averages of its scaled lengths, and of the others' that they were paired with.
    own: Average,
    others: Average,
    jobs: u8,
    /// The same for failures, and the last of the others' jobs that went into that.
    failing: f32,
    others_failing: f32,
    last_seen: u32,
}

#[derive(Clone, Copy, Debug)]
struct Average {
    mean: f32,
    count: f32,
}

/// The last jobs to end, of two different tenants.
#[derive(Debug)]
pub(in crate::admission) struct Peers {
    /// The later first.
    last: [Option<Ended>; 2],
    serial: u32,
    /// The variance of one tenant's lengths, which is taken to be large at first.
    noise: f32,
    noise_samples: f32,
}

#[derive(Clone, Copy, Debug)]
struct Ended {
    tenant: usize,
    serial: u32,
    /// `None` if it failed.
    length: Option<f32>,
    /// When it is too old to say how things stand.
    stale_at: Instant,
}

impl Contrast {
    pub(in crate::admission) const NONE: Self = Self {
        scale: 0.0,
        last: None,
        own: Average::NONE,
        others: Average::NONE,
        jobs: 0,
        failing: 0.0,
        others_failing: 0.0,
        last_seen: 0,
    };

    #[inline]
    pub(in crate::admission) fn is_scaled(&self) -> bool {
        self.scale != 0.0
    }

    pub(in crate::admission) fn scaled(&self, held: f64) -> f64 {
        if self.is_scaled() {
            held / power_of_two(self.scale)
        } else {
            held
        }
    }
}

impl Peers {
    pub(in crate::admission) const NONE: Self = Self {
        last: [None; 2],
        serial: 0,
        noise: 4.0,
        noise_samples: 2.0,
    };

    /// Takes in a job that `held` its permit for so long, and gives what the controller should make
    /// of it. That is `None` if the tenant's scale has changed, which spoils the current window.
    pub(in crate::admission) fn compare(
        &mut self,
        (tenant, contrast): (usize, &mut Contrast),
        (held, ending): (f64, Ending),
        baseline: f64,
        now: Instant,
    ) -> Option<Ending> {
        let has_failed = match ending {
            Ending::Completed => false,
            Ending::Overloaded => true,
            Ending::Cancelled | Ending::Unmeasured => return Some(ending),
        };
        let other = self
            .last
            .into_iter()
            .flatten()
            .find(|it| it.tenant != tenant);
        // A length says how things stood all the while, and a failure how they stand now.
        let since = now
            .as_nanos()
            .saturating_sub(if has_failed { 0 } else { held as u64 });
        let other = other.filter(|other| since <= other.stale_at.as_nanos());
        let length = (!has_failed).then(|| log2(contrast.scaled(held).max(1.0)));
        self.serial = self.serial.wrapping_add(1);
        let stale_at = Instant::from_nanos(
            now.as_nanos()
                .saturating_add((32.0 * held.max(baseline)) as u64),
        );
        let earlier = self.last[0]
            .filter(|it| it.tenant != tenant)
            .or(self.last[1]);
        self.last = [
            Some(Ended {
                tenant,
                serial: self.serial,
                length,
                stale_at,
            }),
            earlier,
        ];

        if let Some(length) = length
            && let Some(before) = contrast.last.replace(length)
        {
            self.noise_samples = (self.noise_samples + 1.0).min(32.0);
            self.noise +=
                ((length - before) * (length - before) / 2.0 - self.noise) / self.noise_samples;
        }
        contrast.jobs = contrast.jobs.saturating_add(1);
        contrast.failing +=
            (f32::from(has_failed) - contrast.failing) / f32::from(contrast.jobs.min(8));
        let Some(other) = other else {
            return Some(ending);
        };
        let is_new = core::mem::replace(&mut contrast.last_seen, other.serial) != other.serial;
        if is_new {
            contrast.others_failing +=
                (f32::from(other.length.is_none()) - contrast.others_failing) / 4.0;
        }
        match (length, other.length) {
            (None, _)
                if contrast.failing >= 0.5 && contrast.others_failing < contrast.failing / 5.0 =>
            {
                Some(Ending::Unmeasured)
            }
            (Some(own), Some(other))
                if self.rescale(contrast, (own, is_new.then_some(other)), baseline) =>
            {
                None
            }
            _ => Some(ending),
        }
    }

    /// `other` is `None` if it has been counted already.
    fn rescale(
        &self,
        contrast: &mut Contrast,
        (own, other): (f32, Option<f32>),
        baseline: f64,
    ) -> bool {
        contrast.own.add(own);
        other
            .into_iter()
            .for_each(|other| contrast.others.add(other));
        let (own, others) = (contrast.own, contrast.others);
        if others.count == 0.0 {
            return false;
        }
        let error = square_root(f64::from(
            self.noise / own.count + self.noise / others.count,
        )) as f32;
        let (gap, baseline) = (own.mean - others.mean, log2(baseline.max(1.0)));
        let is_the_odd_one = (own.mean - baseline).abs() > (others.mean - baseline).abs();

        // A backend's queue adds more to short jobs than to long ones, and must not be scaled away.
        // So an established tenant must differ eightfold, as must a first job.
        let is_young = contrast.jobs < ESTABLISHED;
        let least = if is_young {
            (3.0 / own.count.min(others.count)).max(0.6)
        } else {
            3.0
        };
        // Long jobs can take every permit, and leave few of the others' to compare with.
        let is_far_longer = is_young && own.count >= 2.0 && gap > 3.0 && own.mean - baseline > 3.5;
        if others.count == SPAN && (gap + contrast.scale).abs() + error < gap.abs() {
            // It is more like the others with no scale.
            contrast.scale = 0.0;
        } else if is_the_odd_one && (gap.abs() > least + 4.0 * error || is_far_longer) {
            contrast.scale += gap;
        } else {
            return false;
        }
        (contrast.own, contrast.others, contrast.last) = (Average::NONE, Average::NONE, None);
        true
    }
}

impl Average {
    const NONE: Self = Self {
        mean: 0.0,
        count: 0.0,
    };

    fn add(&mut self, length: f32) {
        self.count = (self.count + 1.0).min(SPAN);
        self.mean += (length - self.mean) / self.count;
    }
}
