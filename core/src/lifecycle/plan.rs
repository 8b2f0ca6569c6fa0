use core::time::Duration;

use crate::setting::require;
use crate::{SettingError, SettingValue};

/// How long each part of a shutdown may take. `Duration::MAX` means no limit.
///
/// With `serde`, its keys are `drain_grace_ms`, `deadline_ms` and `flush_timeout_ms`, each
/// optional, and each whole milliseconds or `"never"`.
///
/// ```
/// # use std::time::Duration;
/// # use tidegate_core::lifecycle::Plan;
/// let plan = Plan::builder().drain_grace(Duration::ZERO).build()?;
/// assert_eq!(plan.total(), Duration::from_secs(20));
/// # Ok::<(), tidegate_core::SettingError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(try_from = "file::Keys", into = "file::Keys")
)]
pub struct Plan {
    drain_grace: Duration,
    deadline: Duration,
    flush_timeout: Duration,
}

/// Builds a [`Plan`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct PlanBuilder(Plan);

impl Plan {
    /// Starts from the defaults: 5 s, 15 s and 5 s.
    pub const fn builder() -> PlanBuilder {
        PlanBuilder(Self {
            drain_grace: Duration::from_secs(5),
            deadline: Duration::from_secs(15),
            flush_timeout: Duration::from_secs(5),
        })
    }

    /// From the first signal to the close.
    pub const fn drain_grace(&self) -> Duration {
        self.drain_grace
    }

    /// From the close until work still in flight is abandoned.
    pub const fn deadline(&self) -> Duration {
        self.deadline
    }

    /// For abandoned work to settle, services to stop and hooks to flush, all together.
    pub const fn flush_timeout(&self) -> Duration {
        self.flush_timeout
    }

    /// The sum of the three, saturating.
    pub const fn total(&self) -> Duration {
        self.drain_grace
            .saturating_add(self.deadline)
            .saturating_add(self.flush_timeout)
    }
}

/// It reads like `grace 5s, deadline 15s, flush timeout 5s`.
impl core::fmt::Display for Plan {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let times = [self.drain_grace, self.deadline, self.flush_timeout];
        let [grace, deadline, flush] = times.map(SettingValue::Time);
        write!(
            f,
            "grace {grace}, deadline {deadline}, flush timeout {flush}"
        )
    }
}

impl Default for Plan {
    fn default() -> Self {
        Self::builder().0
    }
}

impl PlanBuilder {
    /// Sets [`Plan::drain_grace`]. It may be zero.
    pub const fn drain_grace(self, drain_grace: Duration) -> Self {
        Self(Plan {
            drain_grace,
            ..self.0
        })
    }

    /// Sets [`Plan::deadline`].
    pub const fn deadline(self, deadline: Duration) -> Self {
        Self(Plan { deadline, ..self.0 })
    }

    /// Sets [`Plan::flush_timeout`].
    pub const fn flush_timeout(self, flush_timeout: Duration) -> Self {
        Self(Plan {
            flush_timeout,
            ..self.0
        })
    }

    /// Refuses a deadline or a flush timeout of zero.
    pub const fn build(self) -> Result<Plan, SettingError> {
        require!(SettingError::check_nonzero("deadline", self.0.deadline));
        require!(SettingError::check_nonzero(
            "flush_timeout",
            self.0.flush_timeout
        ));
        Ok(self.0)
    }
}

#[cfg(feature = "serde")]
mod file {
    use super::{Plan, PlanBuilder, SettingError};
    use crate::millis::Millis;

    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(rename = "Plan", default, deny_unknown_fields)]
    pub(super) struct Keys {
        drain_grace_ms: Millis,
        deadline_ms: Millis,
        flush_timeout_ms: Millis,
    }

    impl Default for Keys {
        fn default() -> Self {
            Plan::default().into()
        }
    }

    impl From<Plan> for Keys {
        fn from(plan: Plan) -> Self {
            Self {
                drain_grace_ms: Millis(plan.drain_grace),
                deadline_ms: Millis(plan.deadline),
                flush_timeout_ms: Millis(plan.flush_timeout),
            }
        }
    }

    impl TryFrom<Keys> for Plan {
        type Error = SettingError;

        fn try_from(keys: Keys) -> Result<Self, SettingError> {
            let plan = Plan {
                drain_grace: keys.drain_grace_ms.0,
                deadline: keys.deadline_ms.0,
                flush_timeout: keys.flush_timeout_ms.0,
            };
            PlanBuilder(plan)
                .build()
                .map_err(|error| match error.setting() {
                    "deadline" => error.renamed("deadline_ms"),
                    _ => error.renamed("flush_timeout_ms"),
                })
        }
    }
}
