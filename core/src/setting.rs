use core::fmt;
use core::time::Duration;

/// A setting is out of range. Nothing is ever clamped instead.
///
/// It reads like `permits is 0, but must be at least 1`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SettingError {
    setting: &'static str,
    value: SettingValue,
    limit: SettingValue,
    relation: Relation,
}

/// The value or the limit in a [`SettingError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SettingValue {
    /// A number of things.
    Count(u64),
    /// A length of time.
    Time(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
enum Relation {
    AtLeast,
    AtMost,
}

impl SettingError {
    /// The name of the setting that was refused.
    pub const fn setting(&self) -> &'static str {
        self.setting
    }

    /// The value that was refused.
    pub const fn value(&self) -> SettingValue {
        self.value
    }

    /// The least or the most that the setting may be, whichever the value was beyond.
    pub const fn limit(&self) -> SettingValue {
        self.limit
    }

    /// The same error under the name that a config file uses for the setting.
    #[cfg(feature = "serde")]
    pub(crate) const fn renamed(self, setting: &'static str) -> Self {
        Self { setting, ..self }
    }

    /// Checks that a count is within `min..=max`.
    pub(crate) const fn check(
        setting: &'static str,
        value: u64,
        min: u64,
        max: u64,
    ) -> Result<(), Self> {
        let (relation, limit) = if value < min {
            (Relation::AtLeast, min)
        } else if value > max {
            (Relation::AtMost, max)
        } else {
            return Ok(());
        };
        Err(Self {
            setting,
            value: SettingValue::Count(value),
            limit: SettingValue::Count(limit),
            relation,
        })
    }

    /// Checks that a duration is within `min..=max`.
    pub(crate) const fn check_duration(
        setting: &'static str,
        value: Duration,
        min: Duration,
        max: Duration,
    ) -> Result<(), Self> {
        let (relation, limit) = if value.as_nanos() < min.as_nanos() {
            (Relation::AtLeast, min)
        } else if value.as_nanos() > max.as_nanos() {
            (Relation::AtMost, max)
        } else {
            return Ok(());
        };
        Err(Self {
            setting,
            value: SettingValue::Time(value),
            limit: SettingValue::Time(limit),
            relation,
        })
    }

    /// Checks that a duration is not zero.
    pub(crate) const fn check_nonzero(setting: &'static str, value: Duration) -> Result<(), Self> {
        Self::check_duration(setting, value, Duration::from_nanos(1), Duration::MAX)
    }
}

impl fmt::Display for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            setting,
            value,
            limit,
            relation,
        } = self;
        write!(f, "{setting} is {value}, but must be ")?;
        match (relation, limit) {
            (Relation::AtLeast, SettingValue::Time(time)) if time.as_nanos() == 1 => {
                f.write_str("more than zero")
            }
            (Relation::AtLeast, _) => write!(f, "at least {limit}"),
            (Relation::AtMost, _) => write!(f, "at most {limit}"),
        }
    }
}

impl core::error::Error for SettingError {}

crate::error::debug_as_sentence!(SettingError);

impl fmt::Display for SettingValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Time(Duration::ZERO) => f.write_str("0"),
            Self::Time(Duration::MAX) => f.write_str("never"),
            Self::Time(time) => write!(f, "{time:?}"),
        }
    }
}

/// The `?` operator, for `const fn`.
macro_rules! require {
    ($check:expr) => {
        if let Err(error) = $check {
            return Err(error);
        }
    };
}
pub(crate) use require;

/// Unwraps a `const` constructor's result at compile time, so that a bad setting in a `static`
/// fails the build and can never panic on the device.
///
/// ```
/// # use tidegate_core::{admission::StaticPolicy, checked};
/// static BUS: StaticPolicy<u8> = checked!(StaticPolicy::builder(1).build());
/// ```
///
/// ```compile_fail,E0080
/// # use tidegate_core::{admission::StaticPolicy, checked};
/// static BUS: StaticPolicy<u8> = checked!(StaticPolicy::builder(0).build());
/// ```
#[macro_export]
macro_rules! checked {
    ($result:expr) => {
        const {
            match $result {
                ::core::result::Result::Ok(value) => value,
                ::core::result::Result::Err(error) => {
                    ::core::panic!("{}", $crate::SettingError::setting(&error))
                }
            }
        }
    };
}
