//! `check`, for monitoring.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use tidegate::fencing::EffectKey;
use tidegate::journal::Inspector;

use crate::failure::Failure;
use crate::output::{Output, name_or, put_key, timestamp};
use crate::status::finished;
use crate::target::Target;

#[derive(clap::Args)]
pub(crate) struct Check {
    /// The journal's path, or a postgres:// URL
    target: Target,
    /// How long an attempt may be unknown, such as 90s or 5m
    #[arg(long, value_name = "AGE", default_value = "5m", value_parser = humantime::parse_duration)]
    unknown_older_than: Duration,
}

impl Check {
    pub(crate) fn run(self, out: &mut Output) -> Result<(), Failure> {
        let reader = Inspector::new(self.target.watched()?);
        let found = reader.look_up(|_| [])?;
        finished(found.seal())?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let old = found.unknowns().iter();
        let old = old
            .filter(|unknown| now.saturating_sub(unknown.unix_time()) >= self.unknown_older_than);
        let old: Vec<_> = old
            .map(|it| Problem(it.name(), it.tenant(), it.key(), it.unix_time()))
            .collect();
        let twice: Vec<_> = found
            .ran_twice()
            .iter()
            .map(|it| Problem(it.name(), it.tenant(), it.key(), it.unix_time()))
            .collect();

        let is_ok = old.is_empty() && twice.is_empty();
        let list =
            |problems: &[Problem<'_>]| problems.iter().map(Problem::to_json).collect::<Value>();
        let json = json!({"ok": is_ok, "unknown": list(&old), "ran_twice": list(&twice)});
        let lines = old.iter().map(|it| it.to_line("unknown since"));
        let lines: Vec<_> = lines
            .chain(twice.iter().map(|it| it.to_line("ran twice, as found at")))
            .collect();
        let printed = out.either(&json, if is_ok { "ok".into() } else { lines.join("\n") });
        match is_ok {
            true => Ok(printed?),
            false => Err(Failure::Refused(format!(
                "{} unknown for {} or more, and {} run twice",
                old.len(),
                humantime::format_duration(self.unknown_older_than),
                twice.len()
            ))),
        }
    }
}

/// An action's name, tenant, attempt and time.
struct Problem<'a>(&'a str, Option<&'a str>, &'a EffectKey, Duration);

impl Problem<'_> {
    fn to_json(&self) -> Value {
        let mut json = json!({"name": self.0, "tenant": self.1, "time": timestamp(self.3)});
        put_key(&mut json, self.2);
        json
    }

    fn to_line(&self, what: &str) -> String {
        let tenant = self
            .1
            .map_or(String::new(), |tenant| format!(" of tenant {tenant:?}"));
        format!(
            "{}{tenant}: {what} {}",
            name_or(self.0, self.2.action().id()),
            timestamp(self.3)
        )
    }
}
