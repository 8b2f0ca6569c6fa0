//! The commands that write: `resolve` and `compact`.

use clap::ArgGroup;
use serde_json::json;
use tidegate::fencing::{ActionId, EnvironmentId, RunId};
use tidegate::journal::{Inspector, Journal, MAX_TEXT_LEN, Outcome, Unknown, Verdict};

use crate::failure::Failure;
use crate::output::{Output, name_or, put_key, size, warn};
use crate::target::Target;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("verdict").required(true)))]
pub(crate) struct Resolve {
    /// The journal's path, or a postgres:// URL
    target: Target,
    /// The action's name or id
    action: String,
    /// The effect happened, and must never run again
    #[arg(long, group = "verdict")]
    applied: bool,
    /// The effect did not happen and cannot happen later, so it may run again
    #[arg(long, group = "verdict")]
    not_applied: bool,
    /// Settle as not applied even though the attempt's owner still holds its PostgreSQL lease
    #[arg(long)]
    force: bool,
    /// What later dispatches of the action are given, at most 1 KiB
    #[arg(long, value_name = "TEXT", value_parser = receipt)]
    receipt: Option<String>,
    /// Look only in this environment, by name or id
    #[arg(long)]
    environment: Option<String>,
    /// Look only in this run, by name or id
    #[arg(long)]
    run: Option<String>,
}

impl Resolve {
    pub(crate) fn run(self, out: &mut Output) -> Result<(), Failure> {
        // Opening for writing repairs a crashed journal, which a refusal must not do.
        let summary = Inspector::new(self.target.watched()?).summarize()?;
        let unknown = self.pick(summary.unknowns())?;
        let key = unknown.key();
        if self.not_applied && !self.force && self.target.is_lease_held(key.token())? {
            return Err(Failure::Refused(format!(
                "{:?} may still be running, since its owner at epoch {} is alive, and could then run twice; stop that \
                 owner, or pass --force if it has given the attempt up",
                self.action,
                key.token().epoch()
            )));
        }
        let journal = open(&self.target)?;
        let receipt = self.receipt.unwrap_or_default();
        let (verdict, outcome) = match self.applied {
            true => (Verdict::Applied, Outcome::applied(receipt)),
            false => (Verdict::NotApplied, Outcome::not_applied(receipt)),
        };
        journal.resolve_blocking(key.attempt(), outcome)?;
        journal.close_blocking()?;
        let mut json = json!({"name": unknown.name(), "verdict": verdict.label()});
        put_key(&mut json, key);
        let (name, number) = (
            name_or(unknown.name(), key.action().id()),
            key.attempt().number(),
        );
        Ok(out.either(
            &json,
            format_args!("{name}, attempt {number}: settled as {verdict}"),
        )?)
    }

    fn pick<'a>(&self, unknowns: &'a [Unknown]) -> Result<&'a Unknown, Failure> {
        let is_meant = |unknown: &&Unknown| {
            let key = unknown.key();
            let (run, id, environment) = (key.action().run(), key.action().id(), key.environment());
            (unknown.name() == self.action
                || ActionId::from_name(&self.action) == id
                || self.action.parse() == Ok(id))
                && self
                    .run
                    .as_ref()
                    .is_none_or(|text| RunId::from_name(text) == run || text.parse() == Ok(run))
                && (self.environment.as_ref()).is_none_or(|text| {
                    EnvironmentId::from_name(text) == environment || text.parse() == Ok(environment)
                })
        };
        let action = &self.action;
        match unknowns.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [unknown] => Ok(unknown),
            [] => Err(Failure::Refused(format!(
                "{action:?} has no unknown attempt; `log --unknown` lists what can be settled"
            ))),
            ref several => Err(Failure::Refused(format!(
                "{action:?} matches {} unknown attempts; choose one with --environment or --run, which \
                 `log --unknown --json` shows",
                several.len()
            ))),
        }
    }
}

pub(crate) fn compact(target: &Target, out: &mut Output) -> Result<(), Failure> {
    let journal = open(target)?;
    let before = journal.status_blocking()?.stored_bytes();
    journal.compact_blocking()?;
    let after = journal.status_blocking()?.stored_bytes();
    journal.close_blocking()?;
    let json = json!({"bytes_before": before, "bytes_after": after});
    Ok(out.either(
        &json,
        format_args!("compacted from {} to {}", size(before), size(after)),
    )?)
}

/// Claims nothing, so no epoch is used up and no owner is fenced.
fn open(target: &Target) -> Result<Journal, Failure> {
    let journal = Journal::options()
        .must_exist()
        .compact_after(u64::MAX)
        .open_blocking(target.watched()?)?;
    if journal.recovery().is_unclean() {
        warn("the journal was not closed cleanly");
    }
    if let Some((torn, path)) = journal
        .recovery()
        .torn_tail()
        .and_then(|torn| Some((torn, torn.saved_to()?)))
    {
        warn(format_args!(
            "a torn tail of {} at offset {} is set aside in {path:?}",
            size(torn.bytes()),
            torn.offset()
        ));
    }
    Ok(journal)
}

fn receipt(text: &str) -> Result<String, String> {
    match text.len() {
        ..=MAX_TEXT_LEN => Ok(text.into()),
        len => Err(format!("it is {len} bytes long (limit {MAX_TEXT_LEN})")),
    }
}
