//! What overload control remembers of a tenant, of a lane and of a waiter.

use super::habits::Rate;
use super::mode::Empty;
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
}

impl Empty for TenantHistory {
    const EMPTY: Self = Self {
        held_elsewhere: 0,
        even_at: 0,
        is_express: false,
        express: Links::NONE,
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

/// [`Terms`] in whole words, since a processor stalls on loading as one what it has just stored as
/// several, and a permit is moved often.
#[cfg(feature = "alloc")]
#[derive(Clone, Copy, Debug)]
pub(super) struct PackedTerms(Instant, u64);

#[cfg(feature = "alloc")]
impl PackedTerms {
    #[inline(always)]
    pub(super) fn new(terms: Terms) -> Self {
        let kinds = terms.priority as u64 | (terms.kind as u64) << 2;
        Self(terms.deadline, kinds << 32 | u64::from(terms.cost))
    }

    /// Notes how long after the grant its cost was last raised, in the top 28 bits as milliseconds.
    pub(super) fn raised(self, after: core::time::Duration) -> Self {
        let millis = after.as_nanos().div_ceil(1_000_000).min((1 << 28) - 1) as u64;
        Self(self.0, self.1 | millis << 36)
    }

    pub(super) fn raised_after(self) -> core::time::Duration {
        core::time::Duration::from_millis(self.1 >> 36)
    }

    /// Once a request has its permit, `paid` is of no more use.
    #[inline(always)]
    pub(super) fn unpack(self) -> Terms {
        Terms {
            deadline: self.0,
            cost: self.1 as u32,
            priority: match self.1 >> 32 & 3 {
                0 => Priority::Low,
                1 => Priority::Normal,
                _ => Priority::High,
            },
            kind: match self.1 >> 34 & 3 {
                0 => Kind::New,
                1 => Kind::Invited,
                _ => Kind::Resumed,
            },
            paid: false,
        }
    }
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
