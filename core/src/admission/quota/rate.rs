use core::time::Duration;

use crate::SettingError;

const MAX_PERIOD: Duration = Duration::from_secs(366 * 24 * 3600);
/// The largest number that an HTTP structured field can hold.
const MAX_UNITS: u64 = 999_999_999_999_999;

/// How many units of cost a tenant may spend in a period. They come back evenly, and at most a
/// burst of them can be saved up.
///
/// With `serde` its keys are `burst`, and either `per_minute` or both `per_period` and `period_ms`.
///
/// ```
/// # use tidegate_core::admission::{Policy, Quota, Tenant};
/// let policy = Policy::builder(16)
///     .quota(Quota::per_minute(600).burst(50))
///     .quota_for(Tenant::new("acme")?, Quota::per_minute(60_000))
///     .build()?;
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Quota {
    pub(in crate::admission) units: u64,
    pub(in crate::admission) period: Duration,
    pub(in crate::admission) burst: u64,
}

impl Quota {
    /// At least 1 unit in a period of 1 ms to 366 days, with a burst of all of them.
    pub const fn new(units: u64, period: Duration) -> Self {
        Self {
            units,
            period,
            burst: units,
        }
    }

    /// [`Quota::new`] for a minute.
    pub const fn per_minute(units: u64) -> Self {
        Self::new(units, Duration::from_secs(60))
    }

    /// The most that can be spent at once, and so the most that one request may cost.
    pub const fn burst(self, burst: u64) -> Self {
        Self { burst, ..self }
    }

    /// How many units come back in each period.
    pub const fn units(&self) -> u64 {
        self.units
    }

    /// The length of a period.
    pub const fn period(&self) -> Duration {
        self.period
    }

    #[cfg_attr(not(feature = "alloc"), expect(dead_code))]
    pub(in crate::admission) fn check(&self) -> Result<(), SettingError> {
        SettingError::check("quota", self.units, 1, MAX_UNITS)?;
        SettingError::check("burst", self.burst, 1, MAX_UNITS)?;
        SettingError::check_duration("period", self.period, Duration::from_millis(1), MAX_PERIOD)
    }
}

/// What is left of a tenant's [`Quota`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuotaLeft {
    /// The quota in force for it.
    pub quota: Quota,
    /// The units that it could spend now.
    pub remaining: u64,
    /// How long until it has its whole burst again.
    pub full_in: Duration,
}
