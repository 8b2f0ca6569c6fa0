//! `log`, and `log --unknown`.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::time::Duration;

use serde_json::{Value, json};
use tidegate::fencing::{ActionKey, AttemptKey, EnvironmentId, Token};
use tidegate::journal::{Event, Inspector, Record};

use crate::failure::Failure;
use crate::output::{
    Output, name_or, printable, put_attempt, put_bytes, put_key, put_token, table, timestamp,
};
use crate::target::Target;

/// Prints as it reads, so whatever comes before any damage is still shown.
pub(crate) fn events(target: &Target, out: &mut Output) -> Result<(), Failure> {
    let store = if io::stdout().is_terminal() {
        target.store()?
    } else {
        target.watched()?
    };
    let (mut names, mut printed, mut first) = (Names::default(), Ok(()), true);
    let read = Inspector::new(store).for_each(|record| {
        names.learn(record.event());
        printed = if out.json {
            out.item(&to_json(record, &names))
        } else {
            let heading = if std::mem::take(&mut first) {
                out.line(row("EVENT", "TIME", "KIND", "DETAILS"))
            } else {
                Ok(())
            };
            let (time, details) = (
                timestamp(record.unix_time()),
                details(record.event(), &names),
            );
            heading.and(out.line(row(
                &record.sequence().to_string(),
                &time,
                record.event().label(),
                &details,
            )))
        };
        names.forget(record.event());
        if printed.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    let ended = if out.json { out.end_items() } else { Ok(()) };
    read?;
    Ok(printed.and(ended)?)
}

pub(crate) fn unknowns(target: &Target, out: &mut Output) -> Result<(), Failure> {
    let found = Inspector::new(target.watched()?).look_up(|_| [])?;
    let environments: HashMap<_, _> = found
        .environments()
        .iter()
        .map(|env| (env.id(), env.name()))
        .collect();
    let mut rows = vec![
        [
            "ACTION",
            "ATTEMPT",
            "ENVIRONMENT",
            "EPOCH",
            "SINCE",
            "STATE",
            "TENANT",
            "IDEMPOTENCY KEY",
            "NOTE",
        ]
        .map(String::from),
    ];
    for unknown in found.unknowns() {
        let (key, time) = (unknown.key(), timestamp(unknown.unix_time()));
        let environment = environments
            .get(&key.environment())
            .copied()
            .unwrap_or_default();
        if out.json {
            let mut json = json!({"sequence": unknown.sequence(), "time": time, "parked": unknown.is_parked()});
            (json["name"], json["environment_name"]) = (unknown.name().into(), environment.into());
            put_key(&mut json, key);
            put_bytes(&mut json, "note", unknown.note());
            json["tenant"] = unknown.tenant().into();
            json["idempotency_key"] = unknown.idempotency_key().to_string().into();
            out.item(&json)?;
        } else {
            rows.push([
                name_or(unknown.name(), key.action().id()),
                key.attempt().number().to_string(),
                name_or(environment, key.environment()),
                key.epoch().to_string(),
                time,
                if unknown.is_parked() {
                    "parked"
                } else {
                    "unknown"
                }
                .into(),
                unknown.tenant().map_or("-".into(), printable),
                unknown.idempotency_key().to_string(),
                printable(unknown.note()),
            ]);
        }
    }
    Ok(if out.json {
        out.end_items()
    } else {
        out.line(table(rows))
    }?)
}

/// The names that later events refer to only by id.
#[derive(Default)]
struct Names {
    environments: HashMap<EnvironmentId, String>,
    /// Of unsettled actions only.
    actions: HashMap<ActionKey, String>,
}

impl Names {
    fn learn(&mut self, event: &Event<'_>) {
        match *event {
            Event::Claimed { token, name } => {
                _ = self.environments.insert(token.environment(), name.into());
            }
            Event::Admitted { key, name, .. } | Event::Settled { key, name, .. } => {
                _ = self.actions.insert(key.action(), name.into());
            }
            _ => {}
        }
    }

    fn forget(&mut self, event: &Event<'_>) {
        if let Event::Observed { .. } | Event::Withdrawn { .. } | Event::Settled { .. } = event
            && let Some(attempt) = event.attempt()
        {
            self.actions.remove(&attempt.action());
        }
    }

    fn action(&self, attempt: AttemptKey) -> &str {
        self.actions
            .get(&attempt.action())
            .map_or("", String::as_str)
    }

    fn environment(&self, token: Token) -> &str {
        self.environments
            .get(&token.environment())
            .map_or("", String::as_str)
    }
}

fn row(sequence: &str, time: &str, kind: &str, details: &str) -> String {
    format!("{sequence:>9}  {time:24}  {kind:12}  {details}")
        .trim_end()
        .into()
}

fn details(event: &Event<'_>, names: &Names) -> String {
    let owner = |token: Token| {
        format!(
            "{} at epoch {}",
            name_or(names.environment(token), token.environment()),
            token.epoch()
        )
    };
    let text = |label: &str, bytes: &[u8]| {
        if bytes.is_empty() {
            String::new()
        } else {
            format!("; {label}: {}", printable(bytes))
        }
    };
    let subject = event.attempt().map_or(String::new(), |attempt| {
        format!(
            "{}, attempt {}",
            name_or(names.action(attempt), attempt.action().id()),
            attempt.number()
        )
    });
    match *event {
        Event::Claimed { token, .. } | Event::Closed { token } => owner(token),
        Event::Admitted { key, note, .. } => {
            format!("{subject}, in {}{}", owner(key.token()), text("note", note))
        }
        Event::Observed {
            verdict,
            witness,
            receipt,
            ..
        }
        | Event::Settled {
            verdict,
            witness,
            receipt,
            ..
        } => {
            format!(
                "{subject}: {verdict}, says the {}{}",
                witness.label(),
                text("receipt", receipt)
            )
        }
        Event::Retention { actions } if actions.get() == u32::MAX => "no limit".into(),
        Event::Retention { actions } => format!("{actions} settled actions"),
        Event::ForgetAfter {
            environment, age, ..
        } => {
            let name = names
                .environments
                .get(&environment)
                .map_or("", String::as_str);
            let age = if age == Duration::MAX {
                "never".into()
            } else {
                humantime::format_duration(age).to_string()
            };
            format!("{}: {age}", name_or(name, environment))
        }
        Event::Identified { id, .. } => id.to_string(),
        Event::Sealed { seal, .. } => seal.label().into(),
        _ => subject,
    }
}

fn to_json(record: &Record<'_>, names: &Names) -> Value {
    let event = record.event();
    let mut json = json!({"sequence": record.sequence(), "time": timestamp(record.unix_time()), "event": event.label()});
    if let Some(tenant) = record.tenant() {
        json["tenant"] = tenant.into();
    }
    if let Some(attempt) = event.attempt() {
        json["name"] = names.action(attempt).into();
        put_attempt(&mut json, attempt);
    }
    match *event {
        Event::Claimed { token, .. } | Event::Closed { token } => {
            json["environment_name"] = names.environment(token).into();
            put_token(&mut json, token);
        }
        Event::Admitted { key, note, .. } => {
            put_key(&mut json, &key);
            put_bytes(&mut json, "note", note);
        }
        Event::Observed {
            verdict,
            witness,
            receipt,
            ..
        } => {
            (json["verdict"], json["witness"]) = (verdict.label().into(), witness.label().into());
            put_bytes(&mut json, "receipt", receipt);
        }
        Event::Settled {
            key,
            note,
            verdict,
            witness,
            receipt,
            ..
        } => {
            put_key(&mut json, &key);
            put_bytes(&mut json, "note", note);
            (json["verdict"], json["witness"]) = (verdict.label().into(), witness.label().into());
            put_bytes(&mut json, "receipt", receipt);
        }
        Event::Retention { actions } => json["actions"] = actions.get().into(),
        Event::ForgetAfter {
            environment, age, ..
        } => {
            json["environment"] = environment.to_string().into();
            json["forget_after_seconds"] =
                (age != Duration::MAX).then_some(age.as_secs_f64()).into();
        }
        Event::Identified { id, .. } => json["id"] = id.to_string().into(),
        Event::Sealed { seal, .. } => json["seal"] = seal.label().into(),
        _ => {}
    }
    json
}
