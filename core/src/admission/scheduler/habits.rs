//! What a tenant's arrivals and jobs have been like.

use core::ops::{Index, IndexMut};
use core::time::Duration;

use super::mode::Empty;
use crate::admission::controller::Contrast;
use crate::admission::maths::decay;
use crate::storage::{Slot, Slots, Storage};
use crate::time::Instant;

/// Of one tenant, in one lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Habits {
    pub(super) lengths: Lengths,
    pub(super) contrast: Contrast,
    pub(super) demand: Rate,
    /// When its demand began to be measured.
    pub(super) first_arrival: Instant,
    /// Its jobs' size, where the pool's mean is 1.
    pub(super) job_size: f32,
    /// How many mean jobs its requests may wait in an overload.
    pub(super) patience: f32,
    /// The fractions of a request that its arrivals have been entitled to. At 1, the latest may
    /// queue.
    pub(super) entitlement: f32,
}

impl Habits {
    pub(super) const NONE: Self = Self {
        lengths: Lengths::NONE,
        contrast: Contrast::NONE,
        demand: Rate::ZERO,
        first_arrival: Instant::NEVER,
        job_size: 1.0,
        patience: f32::INFINITY,
        entitlement: 1.0,
    };
}

/// By the slots of the accounts. It is apart from them so that a pool with no use for it has small
/// ones, and it grows only when it is written to.
pub(super) struct HabitTable<S: Storage>(S::Slots<Habits>);

impl<S: Storage> Empty for HabitTable<S> {
    const EMPTY: Self = Self(Slots::EMPTY);
}

impl<S: Storage> HabitTable<S> {
    /// The slot has a new tenant, in a table of accounts that has this `span`.
    #[inline]
    pub(super) fn forget(&mut self, slot: Slot, span: usize) {
        if span == 1 {
            self.0.shrink(0);
        } else if let Some(habits) = self.0.get_mut(slot.index()) {
            *habits = Habits::NONE;
        }
    }
}

impl<S: Storage> Index<Slot> for HabitTable<S> {
    type Output = Habits;

    fn index(&self, slot: Slot) -> &Habits {
        self.0.get(slot.index()).unwrap_or(&Habits::NONE)
    }
}

impl<S: Storage> IndexMut<Slot> for HabitTable<S> {
    fn index_mut(&mut self, slot: Slot) -> &mut Habits {
        while self.0.len() <= slot.index() && self.0.try_push(Habits::NONE).is_ok() {}
        &mut self.0[slot.index()]
    }
}

/// A sum that decays, and so stands for a rate.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rate {
    sum: f64,
    pub(super) at: Instant,
}

impl Rate {
    pub(super) const ZERO: Self = Self {
        sum: 0.0,
        at: Instant::ZERO,
    };

    /// About the sum over the last `window` nanoseconds.
    pub(super) fn sum(&self, now: Instant, window: f64) -> f64 {
        self.sum * self.part_left(now, window)
    }

    /// How much is left of the last thing that was added, if anything has been.
    pub(super) fn part_left(&self, now: Instant, window: f64) -> f64 {
        let passed = now.as_nanos().saturating_sub(self.at.as_nanos());
        if self.sum > 0.0 {
            decay(passed as f64 / window)
        } else {
            0.0
        }
    }

    pub(super) fn add(&mut self, amount: f64, now: Instant, window: f64) -> f64 {
        (self.sum, self.at) = (self.sum(now, window) + amount, now);
        self.sum
    }
}

/// The lengths of recent jobs, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lengths {
    /// The shortest of this block of samples, and of the one before.
    blocks: [u64; 2],
    samples: u32,
    /// The last three, the latest first, and when that ended.
    latest: [u64; 3],
    latest_at: Instant,
}

impl Lengths {
    const BLOCK: u32 = 32;
    pub(super) const NONE: Self = Self {
        blocks: [u64::MAX; 2],
        samples: 0,
        latest: [0; 3],
        latest_at: Instant::ZERO,
    };

    pub(super) fn add(&mut self, began: Instant, now: Instant) {
        let length = now.as_nanos().saturating_sub(began.as_nanos());
        if self.samples.is_multiple_of(Self::BLOCK) {
            self.blocks = [u64::MAX, self.blocks[0]];
        }
        self.blocks[0] = self.blocks[0].min(length);
        let [last, earlier, _] = if self.samples < 2 {
            [length, self.latest[0], 0]
        } else {
            self.latest
        };
        (self.latest, self.latest_at) = ([length, last, earlier], now);
        self.samples = self.samples.checked_add(1).unwrap_or(Self::BLOCK);
    }

    /// A length that a job is all but sure to reach: 0 unless several recent ones have. It lapses,
    /// or a tenant that was refused on its account could never show that its jobs had changed.
    pub(super) fn surely(&self, now: Instant) -> Duration {
        let shortest = Duration::from_nanos(self.blocks[0].min(self.blocks[1]));
        let is_known = self.samples >= 3 && now - self.latest_at <= shortest.saturating_mul(16);
        if is_known { shortest } else { Duration::ZERO }
    }

    /// A length that a job is likely to reach, if any has ended.
    pub(super) fn likely(&self) -> Option<Duration> {
        let [a, b, c] = self.latest;
        let median = a.min(b).max(a.max(b).min(c));
        (self.samples > 0).then_some(Duration::from_nanos(median))
    }
}
