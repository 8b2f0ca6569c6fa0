//! The numbers that both kinds of policy hold, and their ranges.

use core::time::Duration;

use crate::SettingError;
use crate::setting::require;

/// What a tenant pays for a permit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "lowercase")
)]
#[non_exhaustive]
pub enum Charge {
    /// One turn, however long it is held. The order is exact, and no clock is needed.
    #[default]
    Count,
    /// The time it is held, so that long jobs buy no more capacity than short ones.
    Time,
    /// The [cost](super::Work::cost) of its request, such as the tokens that it will generate.
    Cost,
}

/// What happens to an arrival when the total queue is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "lowercase")
)]
#[non_exhaustive]
pub enum Overflow {
    /// If its tenant's queue is shorter than the longest, it displaces that queue's newest waiter.
    #[default]
    Displace,
    /// It is refused, so loud tenants can lock a quiet one out.
    Refuse,
}

const MAX_PERMITS: u64 = i32::MAX as u64;
/// A ceiling that follows the pool, whatever that is resized to.
pub(super) const NO_CEILING: usize = MAX_PERMITS as usize;
const MAX_QUEUE: u64 = 65_536;
pub(super) const MAX_WEIGHT: u64 = 1_000;
const MAX_WEIGHTED_TENANTS: u64 = 5_000;
const MAX_DEBT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(super) permits: usize,
    pub(super) per_tenant_limit: usize,
    pub(super) reserve: usize,
    pub(super) queue_per_tenant: usize,
    pub(super) queue_total: usize,
    pub(super) overflow: Overflow,
    pub(super) charge: Charge,
    pub(super) max_debt: Duration,
}

impl Limits {
    pub(super) const fn new(permits: usize) -> Self {
        Self {
            permits,
            per_tenant_limit: NO_CEILING,
            reserve: 0,
            queue_per_tenant: 1024,
            queue_total: 4096,
            overflow: Overflow::Displace,
            charge: Charge::Count,
            max_debt: Duration::from_secs(60),
        }
    }

    pub(super) const fn check(&self, weighted_tenants: usize) -> Result<(), SettingError> {
        require!(SettingError::check(
            "permits",
            self.permits as u64,
            1,
            MAX_PERMITS
        ));
        require!(SettingError::check(
            "per_tenant_limit",
            self.per_tenant_limit as u64,
            1,
            MAX_PERMITS
        ));
        require!(SettingError::check(
            "reserve",
            self.reserve as u64,
            0,
            self.permits as u64
        ));
        require!(SettingError::check(
            "queue_per_tenant",
            self.queue_per_tenant as u64,
            0,
            MAX_QUEUE
        ));
        require!(SettingError::check(
            "queue_total",
            self.queue_total as u64,
            0,
            MAX_QUEUE
        ));
        require!(SettingError::check(
            "the number of weights",
            weighted_tenants as u64,
            0,
            MAX_WEIGHTED_TENANTS
        ));
        SettingError::check_duration(
            "max_debt",
            self.max_debt,
            Duration::from_millis(1),
            MAX_DEBT,
        )
    }

    pub(super) const fn check_weight(weight: u32) -> Result<(), SettingError> {
        SettingError::check("weight", weight as u64, 1, MAX_WEIGHT)
    }
}
