//! The config file: its keys, and the settings they become.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;
use tidegate::SettingError;
use tidegate::admission::{Charge, Policy, Quota, Tenant};
use tidegate::lifecycle::Plan;
use tidegate::scope::Backoff;
use tidegate::supervisor::Restart;
use toml::Spanned;
use toml::de::DeTable;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// How many configs have been loaded, with this one.
    pub(crate) version: u64,
    pub(crate) greeting: String,
    pub(crate) policy: Policy,
    pub(crate) restart: Restart,
    pub(crate) plan: Plan,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    greeting: String,
    permits: Permits,
    per_tenant_limit: Option<usize>,
    reserve: usize,
    charge: Charge,
    queue_per_tenant: usize,
    queue_total: usize,
    max_wait_ms: u64,
    weights: BTreeMap<Tenant, Spanned<u32>>,
    quota: Option<Quota>,
    backend: BackendKeys,
    shutdown: Plan,
}

#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
enum Permits {
    Fixed(usize),
    Auto,
}

impl TryFrom<toml::Value> for Permits {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let number = value.as_integer().and_then(|it| it.try_into().ok());
        let auto = (value.as_str() == Some("auto")).then_some(Self::Auto);
        (number.map(Self::Fixed).or(auto)).ok_or(r#"permits must be a whole number, or "auto""#)
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BackendKeys {
    max_restarts: u32,
    backoff_ms: u64,
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            greeting: "hello".into(),
            permits: Permits::Fixed(16),
            per_tenant_limit: None,
            reserve: 1,
            charge: Charge::Time,
            queue_per_tenant: 1024,
            queue_total: 4096,
            max_wait_ms: 30_000,
            weights: BTreeMap::new(),
            quota: None,
            backend: BackendKeys::default(),
            shutdown: Plan::default(),
        }
    }
}

impl Default for BackendKeys {
    fn default() -> Self {
        Self {
            max_restarts: 10,
            backoff_ms: 100,
        }
    }
}

impl Config {
    /// An error is one line, which gives the line of the file and the cause.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let unreadable = |error: toml::de::Error| located(text, error.span(), error.message());
        let file = DeTable::parse(text).map_err(unreadable)?.into_inner();
        check_tables(&file).map_err(|(place, cause)| located(text, Some(place), cause))?;
        let keys: Keys = toml::from_str(text).map_err(|error| {
            // These are checked as a whole, so their errors point at the table and name the key.
            let key = error.message().split(' ').next().unwrap_or_default();
            let in_table = ["shutdown", "quota"]
                .into_iter()
                .find_map(|table| file.get(table)?.get_ref().get(key));
            located(
                text,
                in_table.map(Spanned::span).or(error.span()),
                error.message(),
            )
        })?;
        for weight in keys.weights.values() {
            let alone = Policy::builder(1).weight((), *weight.get_ref()).build();
            alone.map_err(|error| located(text, Some(weight.span()), error))?;
        }
        Self::from_keys(keys)
            .map_err(|error| located(text, file.get(error.setting()).map(Spanned::span), error))
    }

    fn from_keys(keys: Keys) -> Result<Self, SettingError> {
        let mut pool = match keys.permits {
            Permits::Fixed(permits) => Policy::builder(permits),
            Permits::Auto => Policy::adaptive(),
        };
        if let Some(limit) = keys.per_tenant_limit {
            pool = pool.per_tenant_limit(limit);
        }
        let policy = pool
            .quota(keys.quota)
            .reserve(keys.reserve)
            .charge(keys.charge)
            .queue_per_tenant(keys.queue_per_tenant)
            .queue_total(keys.queue_total)
            .max_wait(Duration::from_millis(keys.max_wait_ms))
            .weights(
                keys.weights
                    .into_iter()
                    .map(|(tenant, weight)| (tenant, weight.into_inner())),
            )
            .build()?;
        let first = Duration::from_millis(keys.backend.backoff_ms);
        let backoff = Backoff::new(first, first.saturating_mul(10))?;
        let restart =
            Restart::new(keys.backend.max_restarts, Duration::from_secs(60))?.backoff(backoff);
        Ok(Self {
            version: 1,
            greeting: keys.greeting,
            policy,
            restart,
            plan: keys.shutdown,
        })
    }
}

/// Catches what serde would accept, or explain badly.
fn check_tables(file: &DeTable<'_>) -> Result<(), (Range<usize>, String)> {
    for name in ["weights", "quota", "backend", "shutdown"] {
        let Some(value) = file.get(name) else {
            continue;
        };
        let table = value
            .get_ref()
            .as_table()
            .ok_or((value.span(), format!("{name} must be a table")))?;
        if let Some((key, _)) = table
            .iter()
            .find(|(_, value)| name == "weights" && value.get_ref().is_table())
        {
            return Err((
                key.span(),
                "a tenant's name needs quotes if it has a dot".into(),
            ));
        }
    }
    Ok(())
}

fn located(text: &str, place: Option<Range<usize>>, cause: impl std::fmt::Display) -> String {
    // The cause can quote the file, which must not break the line.
    let printable = |c: char| {
        if c.is_control() {
            c.escape_debug().to_string()
        } else {
            c.into()
        }
    };
    let cause: String = cause.to_string().chars().map(printable).collect();
    let Some(before) = place.and_then(|place| text.get(..place.start)) else {
        return cause;
    };
    let index = before.matches('\n').count();
    let line: String = text
        .lines()
        .nth(index)
        .unwrap_or_default()
        .trim()
        .chars()
        .take(80)
        .collect();
    format!("line {} ({line:?}): {cause}", index + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_divide_time_unless_the_file_says_otherwise() {
        let policy = Config::parse("[weights]\nslow = 3").unwrap().policy;
        let weights: Vec<_> = policy.weights().collect();
        assert_eq!(weights, [(&Tenant::new("slow").unwrap(), 3)]);
        assert_eq!(
            (policy.permits(), policy.reserve(), policy.charge()),
            (16, 1, Charge::Time)
        );
    }
}
