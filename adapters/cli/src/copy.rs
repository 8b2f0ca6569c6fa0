//! `copy` and `salvage`.

use serde_json::{Value, json};
use tidegate::journal::{Copied, Gap, Seal, Transfer};

use crate::failure::Failure;
use crate::output::{Output, timestamp};
use crate::target::Target;

#[derive(clap::Args)]
pub(crate) struct Copy {
    /// The journal's path, or a postgres:// URL
    from: Target,
    /// A path with no journal; with --move, it can be a postgres:// URL
    to: Target,
    /// Close the source for good and make the copy live; its owner must not be running
    #[arg(long = "move")]
    moves: bool,
}

#[derive(clap::Args)]
pub(crate) struct Salvage {
    /// The path of the damaged journal or the backup, even if only its index is left
    from: Target,
    /// A path or a postgres:// URL with no journal
    to: Target,
}

impl Copy {
    pub(crate) fn run(self, out: &mut Output) -> Result<(), Failure> {
        let refusal = match self.moves {
            true if self.from.has_living_owner()? => {
                "the journal's owner holds its lease: stop it before the move"
            }
            false if matches!(self.to, Target::Url(_)) => {
                "a backup goes into a file; only --move copies to PostgreSQL"
            }
            _ => "",
        };
        if !refusal.is_empty() {
            return Err(Failure::Refused(refusal.into()));
        }
        let transfer = Transfer::new(self.from.watched()?, self.to.store()?);
        let (copied, what) = match self.moves {
            true => (
                transfer.move_for_good()?,
                "the source is closed for good, and the copy is live",
            ),
            false => (
                transfer.back_up()?,
                "restore the backup with `tidegate journal salvage`",
            ),
        };
        Ok(out.either(
            &to_json(&copied),
            format_args!("{}; {what}", counts(&copied)),
        )?)
    }
}

impl Salvage {
    pub(crate) fn run(self, out: &mut Output) -> Result<(), Failure> {
        if self.from.has_living_owner()? {
            return Err(Failure::Refused(
                "the journal's owner holds its lease: stop it first".into(),
            ));
        }
        let copied = Transfer::new(self.from.salvaging()?, self.to.store()?).salvage()?;
        let mut lines = vec![format!("{}. These may be missing:", counts(&copied))];
        lines.extend(copied.gaps().iter().map(|gap| {
            let when = gap.unix_times().map_or("of any age".into(), |times| {
                format!(
                    "written between {} and {}",
                    timestamp(*times.start()),
                    timestamp(*times.end())
                )
            });
            format!(
                "- events {} to {}, {when}",
                gap.events().start(),
                gap.events().end()
            )
        }));
        lines.extend(
            copied
                .index_error()
                .map(|error| format!("- older settled actions: {error}")),
        );
        lines.push(match (copied.source_seal(), copied.last_sequence()) {
            (Some(seal @ Seal::Arriving), _) => {
                format!("- actions of any age, since the source {seal}")
            }
            (_, 0) => "- everything that was in the log".into(),
            (seal, _) => {
                let moved = if seal == Some(Seal::MovedAway) {
                    ", when the source was moved to a copy that went on"
                } else {
                    ""
                };
                format!(
                    "- anything done after {}{moved}",
                    timestamp(copied.last_unix_time())
                )
            }
        });
        if copied.id().is_none() {
            lines.push("- the journal's id: it gets a new one at the first start".into());
        }
        lines.push(
            "A missing action would run again. Before starting the service, look at the resource, and \
             add each with `tidegate journal record`."
                .into(),
        );
        let describe = |gap: &Gap| {
            let times = gap
                .unix_times()
                .map(|times| [*times.start(), *times.end()].map(timestamp));
            json!({"from": gap.events().start(), "to": gap.events().end(), "between": times})
        };
        let mut json = to_json(&copied);
        json["gaps"] = copied.gaps().iter().map(describe).collect();
        json["source_seal"] = copied.source_seal().map(Seal::label).into();
        json["index_error"] = copied.index_error().map(ToString::to_string).into();
        Ok(out.either(&json, lines.join("\n"))?)
    }
}

fn counts(copied: &Copied) -> String {
    format!(
        "copied {} actions, {} of them unknown",
        copied.actions(),
        copied.unknowns()
    )
}

fn to_json(copied: &Copied) -> Value {
    json!({
        "id": copied.id().map(|id| id.to_string()),
        "actions": copied.actions(),
        "unknown": copied.unknowns(),
        "last": {"sequence": copied.last_sequence(), "time": timestamp(copied.last_unix_time())},
    })
}
