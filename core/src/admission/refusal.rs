use core::error::Error;
use core::fmt;
use core::time::Duration;

use crate::error::mark;
use crate::storage::TableFull;

/// Why a tenant got no permit. Nothing of the request is retained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Refusal<K> {
    /// The tenant's own queue is full.
    TenantAtCapacity {
        /// Whose queue it is.
        tenant: K,
        /// The policy's `queue_per_tenant`.
        limit: usize,
    },
    /// The total queue is full.
    QueueFull {
        /// The policy's `queue_total`.
        limit: usize,
    },
    /// It was the newest waiter of the longest queue, and gave way to a quieter tenant or to a
    /// request of another priority.
    Displaced {
        /// The bound of the queue that was full.
        limit: usize,
    },
    /// It queued for too long.
    TimedOut {
        /// How long it was allowed to wait.
        limit: Duration,
    },
    /// It would have had to wait, and asked not to.
    WouldWait {
        /// The permits that the pool, or the tenant if that is the obstacle, may hold.
        limit: usize,
    },
    /// The pool has been closed.
    Closed,
    /// A fixed table has no room for the tenant or the waiter.
    TableFull(TableFull),
    /// The tenant has spent its quota.
    OverQuota {
        /// How long until it has enough for this request, if it spends nothing else.
        retry_after: Duration,
    },
    /// The request costs more than its tenant's quota ever holds, so no wait will help.
    CostTooHigh {
        /// What it costs.
        cost: u32,
        /// The quota's burst.
        limit: u64,
    },
    /// The pool is in a lasting overload, and the tenant asks for more than its share.
    Overloaded {
        /// The size of the pool.
        limit: usize,
    },
    /// It could not have finished by its deadline, or by the shutdown's.
    TooLate {
        /// The time that it had, from its arrival.
        limit: Duration,
    },
}

impl<K: fmt::Debug> fmt::Display for Refusal<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TenantAtCapacity { tenant, limit } => write!(
                f,
                "tenant {tenant:?} already has {limit} requests waiting (limit {limit})"
            ),
            Self::QueueFull { limit } => write!(f, "the queue is full (limit {limit})"),
            Self::Displaced { limit } => write!(
                f,
                "displaced from the full queue by a quieter tenant or another priority (limit {limit})"
            ),
            Self::TimedOut { limit } => write!(f, "no permit came in time (limit {limit:?})"),
            Self::WouldWait { limit } => {
                write!(f, "no permit is free for this tenant (limit {limit})")
            }
            Self::Closed => f.write_str("admission has closed"),
            Self::TableFull(full) => write!(f, "{full}"),
            Self::OverQuota { retry_after } => {
                write!(
                    f,
                    "the quota is spent, and will allow this in {retry_after:.1?}"
                )
            }
            Self::CostTooHigh { cost, limit } => {
                write!(
                    f,
                    "a cost of {cost} is more than the quota's burst (limit {limit})"
                )
            }
            Self::Overloaded { limit } => write!(
                f,
                "the pool is overloaded, and this tenant is over its share (limit {limit} permits)"
            ),
            Self::TooLate { limit } => {
                write!(
                    f,
                    "it could not finish before its deadline (limit {limit:.1?})"
                )
            }
        }
    }
}

impl<K: fmt::Debug> Error for Refusal<K> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::TenantAtCapacity { .. } => mark!(TenantAtCapacity),
            Self::QueueFull { .. } => mark!(Refused("queue_full")),
            Self::Displaced { .. } => mark!(Refused("displaced")),
            Self::TimedOut { .. } => mark!(Refused("timed_out")),
            Self::WouldWait { .. } => mark!(Refused("would_wait")),
            Self::Closed => mark!(PoolClosed),
            Self::TableFull(_) => mark!(Refused("table_full")),
            Self::OverQuota { .. } => mark!(Refused("over_quota")),
            Self::CostTooHigh { .. } => mark!(Failed),
            Self::Overloaded { .. } => mark!(Refused("overloaded")),
            Self::TooLate { .. } => mark!(Refused("too_late")),
        }
    }
}

impl<K> Refusal<K> {
    /// A stable label for the cause, such as `tenant_at_capacity`.
    pub const fn label(&self) -> &'static str {
        match self {
            Self::TenantAtCapacity { .. } => "tenant_at_capacity",
            Self::QueueFull { .. } => "queue_full",
            Self::Displaced { .. } => "displaced",
            Self::TimedOut { .. } => "timed_out",
            Self::WouldWait { .. } => "would_wait",
            Self::Closed => "closed",
            Self::TableFull(_) => "table_full",
            Self::OverQuota { .. } => "over_quota",
            Self::CostTooHigh { .. } => "cost_too_high",
            Self::Overloaded { .. } => "overloaded",
            Self::TooLate { .. } => "too_late",
        }
    }
}

/// Transient, unless the pool has closed or the cost can never be met. A spent quota names the time
/// to wait.
#[cfg(feature = "std")]
impl<K: fmt::Debug + Send + Sync + 'static> From<Refusal<K>> for crate::scope::StepError {
    fn from(refusal: Refusal<K>) -> Self {
        match refusal {
            Refusal::Closed | Refusal::CostTooHigh { .. } => Self::failed(refusal),
            Refusal::OverQuota { retry_after } => Self::transient(refusal).retry_after(retry_after),
            _ => Self::transient(refusal),
        }
    }
}

/// A [`Refusal`] that has yet to name its tenant. Having nothing to drop, it stays in registers on
/// the way out of the lock.
pub(super) type Unnamed = Refusal<()>;

impl Unnamed {
    #[inline]
    pub(super) fn naming<K: Clone>(self, tenant: &K) -> Refusal<K> {
        match self {
            Self::TenantAtCapacity { limit, .. } => Refusal::TenantAtCapacity {
                tenant: tenant.clone(),
                limit,
            },
            Self::QueueFull { limit } => Refusal::QueueFull { limit },
            Self::Displaced { limit } => Refusal::Displaced { limit },
            Self::TimedOut { limit } => Refusal::TimedOut { limit },
            Self::WouldWait { limit } => Refusal::WouldWait { limit },
            Self::Closed => Refusal::Closed,
            Self::TableFull(full) => Refusal::TableFull(full),
            Self::OverQuota { retry_after } => Refusal::OverQuota { retry_after },
            Self::CostTooHigh { cost, limit } => Refusal::CostTooHigh { cost, limit },
            Self::Overloaded { limit } => Refusal::Overloaded { limit },
            Self::TooLate { limit } => Refusal::TooLate { limit },
        }
    }
}
