//! A [`Policy`] as a config file spells it.

use alloc::collections::BTreeMap;
use core::fmt::Debug;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Policy, PolicyBuilder};
use crate::admission::limits::{Limits, NO_CEILING};
use crate::admission::{Charge, Key, Overflow};
use crate::millis::Millis;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Policy", deny_unknown_fields)]
struct Keys<K: Ord> {
    permits: usize,
    per_tenant_limit: Option<usize>,
    reserve: Option<usize>,
    charge: Option<Charge>,
    queue_per_tenant: Option<usize>,
    queue_total: Option<usize>,
    overflow: Option<Overflow>,
    max_wait_ms: Option<Millis>,
    max_debt_ms: Option<Millis>,
    weights: Option<BTreeMap<K, u32>>,
}

impl<K: Key + Ord + Serialize> Serialize for Policy<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let limits = self.limits;
        let keys = Keys {
            permits: limits.permits,
            per_tenant_limit: Some(limits.per_tenant_limit).filter(|&limit| limit != NO_CEILING),
            reserve: Some(limits.reserve),
            charge: Some(limits.charge),
            queue_per_tenant: Some(limits.queue_per_tenant),
            queue_total: Some(limits.queue_total),
            overflow: Some(limits.overflow),
            max_wait_ms: self.max_wait.map(Millis),
            max_debt_ms: Some(Millis(limits.max_debt)),
            weights: Some(self.weights().collect()),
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
        let default = Policy::<K>::builder(keys.permits).0;
        let limits = Limits {
            permits: keys.permits,
            per_tenant_limit: keys
                .per_tenant_limit
                .unwrap_or(default.limits.per_tenant_limit),
            reserve: keys.reserve.unwrap_or(default.limits.reserve),
            queue_per_tenant: keys
                .queue_per_tenant
                .unwrap_or(default.limits.queue_per_tenant),
            queue_total: keys.queue_total.unwrap_or(default.limits.queue_total),
            overflow: keys.overflow.unwrap_or(default.limits.overflow),
            charge: keys.charge.unwrap_or(default.limits.charge),
            max_debt: keys
                .max_debt_ms
                .map_or(default.limits.max_debt, |debt| debt.0),
        };
        let max_wait = keys.max_wait_ms.map(|wait| wait.0);
        let built = PolicyBuilder(Policy {
            limits,
            max_wait,
            ..default
        })
        .weights(weights)
        .build();
        built.map_err(|error| match error.setting() {
            "max_debt" => D::Error::custom(error.renamed("max_debt_ms")),
            _ => D::Error::custom(error),
        })
    }
}
