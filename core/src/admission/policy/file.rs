//! A [`Policy`] as a config file spells it.

use alloc::collections::BTreeMap;
use core::fmt::{self, Debug};
use core::time::Duration;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Policy;
use super::growable::FIRST_SIZE;
use crate::admission::limits::{Limits, NO_CEILING};
use crate::admission::{Charge, Key, Overflow, Quota};
use crate::millis::Millis;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Policy", deny_unknown_fields)]
struct Keys<K: Ord> {
    permits: Size,
    initial_permits: Option<usize>,
    per_tenant_limit: Option<usize>,
    reserve: Option<usize>,
    charge: Option<Charge>,
    queue_per_tenant: Option<usize>,
    queue_total: Option<usize>,
    overflow: Option<Overflow>,
    max_wait_ms: Option<Millis>,
    max_debt_ms: Option<Millis>,
    weights: Option<BTreeMap<K, u32>>,
    quota: Option<Quota>,
    quotas: Option<BTreeMap<K, Quota>>,
}

impl<K: Key + Ord + Serialize> Serialize for Policy<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let limits = self.chosen_limits();
        let quotas = self.quotas.iter().map(|(tenant, &quota)| (tenant, quota));
        let keys = Keys {
            permits: self
                .initial_permits
                .map_or(Size::Fixed(limits.permits), |_| Size::Auto),
            initial_permits: self.initial_permits,
            per_tenant_limit: Some(limits.per_tenant_limit).filter(|&limit| limit != NO_CEILING),
            reserve: Some(if self.is_adaptive() {
                limits.reserve
            } else {
                self.reserve()
            }),
            charge: Some(limits.charge),
            queue_per_tenant: Some(limits.queue_per_tenant),
            queue_total: Some(limits.queue_total),
            overflow: Some(limits.overflow),
            max_wait_ms: self.max_wait.map(Millis),
            max_debt_ms: Some(Millis(limits.max_debt)),
            weights: Some(self.weights().collect()),
            quota: self.quota,
            quotas: (!self.quotas.is_empty()).then(|| quotas.collect()),
        };
        keys.serialize(serializer)
    }
}

impl<'de, K: Key + Ord + Debug + Deserialize<'de>> Deserialize<'de> for Policy<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let keys = Keys::<K>::deserialize(deserializer)?;
        let weights = keys.weights.unwrap_or_default();
        for (tenant, &weight) in &weights {
            let named = |error| D::Error::custom(format_args!("tenant {tenant:?}: {error}"));
            Limits::check_weight(weight).map_err(named)?;
        }
        let mut builder = match (keys.permits, keys.initial_permits) {
            (Size::Auto, initial) => Policy::adaptive().permits(initial.unwrap_or(FIRST_SIZE)),
            (Size::Fixed(permits), None) => Policy::builder(permits),
            _ => {
                return Err(D::Error::custom(
                    r#"initial_permits needs permits = "auto""#,
                ));
            }
        };
        let default = builder.0.limits;
        builder.0.limits = Limits {
            permits: default.permits,
            per_tenant_limit: keys.per_tenant_limit.unwrap_or(default.per_tenant_limit),
            reserve: keys.reserve.unwrap_or(default.reserve),
            queue_per_tenant: keys.queue_per_tenant.unwrap_or(default.queue_per_tenant),
            queue_total: keys.queue_total.unwrap_or(default.queue_total),
            overflow: keys.overflow.unwrap_or(default.overflow),
            charge: keys.charge.unwrap_or(default.charge),
            max_debt: keys.max_debt_ms.map_or(default.max_debt, |debt| debt.0),
        };
        builder.0.max_wait = keys.max_wait_ms.map(|wait| wait.0);
        builder.0.quotas.extend(keys.quotas.unwrap_or_default());
        let built = builder.weights(weights).quota(keys.quota).build();
        built.map_err(|error| match error.setting() {
            "max_debt" => D::Error::custom(error.renamed("max_debt_ms")),
            "permits" if keys.permits == Size::Auto => {
                D::Error::custom(error.renamed("initial_permits"))
            }
            _ => D::Error::custom(error),
        })
    }
}

/// A number, or `"auto"`. A format that is not for people spells that as the greatest number.
#[derive(Clone, Copy, PartialEq)]
enum Size {
    Fixed(usize),
    Auto,
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Fixed(permits) => serializer.serialize_u64(permits as u64),
            Self::Auto if serializer.is_human_readable() => serializer.serialize_str("auto"),
            Self::Auto => serializer.serialize_u64(u64::MAX),
        }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return deserializer.deserialize_any(SizeVisitor);
        }
        match u64::deserialize(deserializer)? {
            u64::MAX => Ok(Self::Auto),
            permits => SizeVisitor.visit_u64(permits),
        }
    }
}

struct SizeVisitor;

impl Visitor<'_> for SizeVisitor {
    type Value = Size;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number of permits, or \"auto\"")
    }

    fn visit_u64<E: Error>(self, permits: u64) -> Result<Size, E> {
        Ok(Size::Fixed(permits.try_into().unwrap_or(usize::MAX)))
    }

    fn visit_i64<E: Error>(self, permits: i64) -> Result<Size, E> {
        let negative = |_| E::invalid_value(Unexpected::Signed(permits), &Self);
        self.visit_u64(permits.try_into().map_err(negative)?)
    }

    /// A number can come as text too, as from an environment variable.
    fn visit_str<E: Error>(self, text: &str) -> Result<Size, E> {
        match (text, text.parse()) {
            ("auto", _) => Ok(Size::Auto),
            (_, Ok(permits)) => self.visit_u64(permits),
            _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Quota", deny_unknown_fields)]
struct QuotaKeys {
    per_minute: Option<u64>,
    per_period: Option<u64>,
    period_ms: Option<u64>,
    burst: Option<u64>,
}

impl Serialize for Quota {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_minute = self.period == Duration::from_secs(60);
        let keys = QuotaKeys {
            per_minute: is_minute.then_some(self.units),
            per_period: (!is_minute).then_some(self.units),
            period_ms: (!is_minute).then_some(self.period.as_nanos().div_ceil(1_000_000) as u64),
            burst: Some(self.burst),
        };
        keys.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Quota {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let keys = QuotaKeys::deserialize(deserializer)?;
        let (rate, quota) = match (keys.per_minute, keys.per_period, keys.period_ms) {
            (Some(units), None, None) => ("per_minute", Self::per_minute(units)),
            (None, Some(units), Some(ms)) => {
                ("per_period", Self::new(units, Duration::from_millis(ms)))
            }
            _ => {
                let why = "a quota needs either per_minute, or both per_period and period_ms";
                return Err(D::Error::custom(why));
            }
        };
        let quota = quota.burst(keys.burst.unwrap_or(quota.burst));
        quota.check().map(|()| quota).map_err(|error| {
            D::Error::custom(match error.setting() {
                "quota" => error.renamed(rate),
                "period" => error.renamed("period_ms"),
                _ => error,
            })
        })
    }
}
