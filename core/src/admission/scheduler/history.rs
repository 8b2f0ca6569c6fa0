//! What overload control remembers of a tenant, of a lane and of a waiter.

use core::time::Duration;

use super::mode::Empty;
use crate::admission::maths::decay;
use crate::admission::work::Kind;
use crate::admission::{Priority, Work};
use crate::storage::{Links, List};
use crate::time::Instant;

pub(super) const EXPRESS: u8 = 2;

/// Of one tenant, in one lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct TenantHistory {
    /// The permits that it holds in the other lanes.
    pub(super) held_elsewhere: u32,
    /// The lane's `served` at which its use will have been no more than its share.
    pub(super) even_at: u64,
    pub(super) is_express: bool,
    pub(super) express: Links,
    pub(super) lengths: Lengths,
    pub(super) demand: Rate,
    /// Its jobs' size, where the pool's mean is 1.
    pub(super) job_size: f32,
    /// How many mean jobs its requests may wait in an overload.
    pub(super) patience: f32,
    /// The fractions of a request that its arrivals have been entitled to. At 1, the latest may queue.
    pub(super) entitlement: f32,
}

impl Empty for TenantHistory {
    const EMPTY: Self = Self {
        held_elsewhere: 0,
        even_at: 0,
        is_express: false,
        express: Links::NONE,
        lengths: Lengths::NONE,
        demand: Rate::ZERO,
        job_size: 1.0,
        patience: f32::INFINITY,
        entitlement: 1.0,
    };
}

/// Of one lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct LaneHistory {
    /// The permits held in it. It is kept only once a second lane has been used.
    pub(super) held: usize,
    /// The grants to higher lanes since it last had one, while it had a waiter or had lost one.
    pub(super) passed_over: u32,
    pub(super) has_refused: bool,
    /// The time or cost that has been used for each unit of active weight. It wraps.
    pub(super) served: u64,
    /// The tenants that need not wait for their turn, oldest first.
    pub(super) express: List<EXPRESS>,
    /// How many grants in a row have gone to them.
    pub(super) express_grants: u32,
    pub(super) arrivals: Rate,
    /// The weight of the tenants that have sent anything lately.
    pub(super) recent_weight: Rate,
    /// The demand, for each unit of weight, up to which every tenant could be served in full.
    pub(super) fair_demand: f64,
}

impl Empty for LaneHistory {
    const EMPTY: Self = Self {
        held: 0,
        passed_over: 0,
        has_refused: false,
        served: 0,
        express: List::EMPTY,
        express_grants: 0,
        arrivals: Rate::ZERO,
        recent_weight: Rate::ZERO,
        fair_demand: f64::INFINITY,
    };
}

/// What goes with a request from its arrival to its end.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) deadline: Instant,
    pub(super) cost: u32,
    pub(super) priority: Priority,
    pub(super) kind: Kind,
    /// Whether its cost was taken from a quota.
    pub(super) paid: bool,
}

impl Terms {
    pub(super) const PLAIN: Self = Self {
        deadline: Instant::NEVER,
        cost: 1,
        priority: Priority::Normal,
        kind: Kind::New,
        paid: false,
    };
}

/// Of one request, while it has no permit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub(super) terms: Terms,
    pub(super) arrived: Instant,
    /// When a shutdown will abandon it.
    pub(super) shutdown: Instant,
}

impl Empty for Request {
    const EMPTY: Self = Self {
        terms: Terms::PLAIN,
        arrived: Instant::ZERO,
        shutdown: Instant::NEVER,
    };
}

impl Request {
    pub(super) fn new(work: &Work, now: Instant) -> Self {
        let after = |nanos| Instant::from_nanos(now.as_nanos().saturating_add(nanos));
        Self {
            terms: Terms {
                deadline: after(work.deadline),
                cost: work.cost,
                priority: work.priority,
                kind: work.kind,
                paid: false,
            },
            arrived: now,
            shutdown: after(work.shutdown),
        }
    }

    #[inline]
    pub(super) fn has_deadline(&self) -> bool {
        self.terms.deadline.min(self.shutdown) != Instant::NEVER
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

/// The shortest of recent jobs, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lengths {
    /// Of this block of samples, and of the one before.
    blocks: [u64; 2],
    samples: u32,
    /// The shortest that ended while the last to end was running, and when.
    latest: u64,
    latest_at: Instant,
}

impl Lengths {
    const BLOCK: u32 = 32;
    pub(super) const NONE: Self = Self {
        blocks: [u64::MAX; 2],
        samples: 0,
        latest: 0,
        latest_at: Instant::ZERO,
    };

    pub(super) fn add(&mut self, began: Instant, now: Instant) {
        let length = now.as_nanos().saturating_sub(began.as_nanos());
        if self.samples.is_multiple_of(Self::BLOCK) {
            self.blocks = [u64::MAX, self.blocks[0]];
        }
        self.blocks[0] = self.blocks[0].min(length);
        if self.samples == 0 || length <= self.latest || self.latest_at <= began {
            (self.latest, self.latest_at) = (length, now);
        }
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
        (self.samples > 0).then_some(Duration::from_nanos(self.latest))
    }
}
