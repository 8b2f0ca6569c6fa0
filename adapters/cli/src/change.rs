//! The commands that write: `resolve`, `record` and `compact`.

use std::time::UNIX_EPOCH;

use clap::ArgGroup;
use serde_json::json;
use tidegate::fencing::{EffectKey, EnvironmentId, Epoch, Token};
use tidegate::journal::{Event, Inspector, Journal, Outcome, Verdict};
use tidegate::runtime::block_on;

use crate::choice::{Choice, Kind};
use crate::failure::Failure;
use crate::naming::Naming;
use crate::output::{Output, name_or, put_key, size, warn};
use crate::target::Target;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("verdict").required(true).args(["applied", "rejected", "not_applied"])))]
pub(crate) struct Resolve {
    /// The journal's path, or a postgres:// URL
    target: Target,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    word: Word,
    /// The effect did not happen and cannot happen later, so it may run again
    #[arg(long)]
    not_applied: bool,
    /// Correct an earlier settlement, or clear the report that the action ran twice
    #[arg(long)]
    amend: bool,
    /// Settle as not applied even though the attempt's owner still holds its PostgreSQL lease
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("verdict").required(true).args(["applied", "rejected"])))]
pub(crate) struct Record {
    /// The journal's path, or a postgres:// URL
    target: Target,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    word: Word,
    /// The program names the action within its tenant
    #[arg(long, requires = "tenant")]
    per_tenant: bool,
    /// What ACTION is, if it has 32 hex digits
    #[arg(long = "as", value_name = "KIND")]
    kind: Option<Kind>,
    /// Record it even though the program has named no other action in this way
    #[arg(long)]
    force: bool,
}

/// What an operator says has happened.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("proof").args(["receipt", "no_receipt"])))]
struct Word {
    /// The effect happened, and must never run again; needs --receipt or --no-receipt
    #[arg(long, requires = "proof")]
    applied: bool,
    /// The effect was refused for good, and must never run again
    #[arg(long)]
    rejected: bool,
    /// What later dispatches of the action are given
    #[arg(long, value_name = "TEXT")]
    receipt: Option<String>,
    /// Give later dispatches an empty receipt
    #[arg(long)]
    no_receipt: bool,
}

impl Word {
    fn outcome(&self) -> (Verdict, Outcome) {
        let receipt = self.receipt.clone().unwrap_or_default();
        match (self.applied, self.rejected) {
            (true, _) => (Verdict::Applied, Outcome::applied(receipt)),
            (_, true) => (Verdict::Rejected, Outcome::rejected(receipt)),
            _ => (Verdict::NotApplied, Outcome::not_applied(receipt)),
        }
    }
}

impl Resolve {
    pub(crate) fn run(self, out: &mut Output) -> Result<(), Failure> {
        // Opening for writing repairs a crashed journal, which a refusal must not do.
        let reader = Inspector::new(self.target.watched()?);
        let found = reader.look_up(|environments| self.choice.keys(environments))?;
        let (name, key) = match self.amend {
            true => self
                .choice
                .settled(found.actions())
                .map(|status| (status.name(), status.key()))?,
            false => self
                .choice
                .unknown(&found)
                .map(|unknown| (unknown.name(), unknown.key()))?,
        };
        if self.not_applied
            && !self.amend
            && !self.force
            && self.target.is_lease_held(key.token())?
        {
            return Err(Failure::Refused(format!(
                "{} may still be running, since its owner at epoch {} is alive, and could then run \
                 twice; stop that owner, or pass --force if it has given the attempt up",
                self.choice,
                key.token().epoch()
            )));
        }
        let (journal, (verdict, outcome)) = (open(&self.target)?, self.word.outcome());
        match self.amend {
            true => block_on(journal.amend(key.action(), outcome))?,
            false => journal.resolve_blocking(key.attempt(), outcome)?,
        };
        journal.close_blocking()?;
        report(out, name, key, verdict)
    }
}

impl Record {
    pub(crate) fn run(self, out: &mut Output) -> Result<(), Failure> {
        let action = self.choice.action(self.kind)?;
        let (action, naming) = match (self.per_tenant, self.choice.has_tenant()) {
            (true, _) => (action.per_tenant(), Naming::PerTenant),
            (false, true) => (action, Naming::Exclusive),
            (false, false) => (action, Naming::Untenanted),
        };
        let reader = Inspector::new(self.target.watched()?);
        let found = reader.look_up(|environments| self.choice.keys(environments))?;
        let new = self.choice.new_environment(found.environments());
        let environment = match new {
            Some(name) => EnvironmentId::from_name(name),
            None => self.choice.only_environment(found.environments())?,
        };
        let key = action.key(environment);
        if found
            .actions()
            .iter()
            .any(|it| it.key().action() == key && !it.stage().is_settled())
        {
            return Err(Failure::Refused(format!(
                "{} is unknown; settle it with `resolve`",
                self.choice
            )));
        }
        // Under the wrong name it would run again, or go to the wrong tenant.
        if !self.force
            && let Some(usual) = naming.check(&self.target, environment)?
        {
            return Err(Failure::Refused(format!(
                "the program names no other action {naming}, but names them {usual}: pass {}, or --force",
                usual.options()
            )));
        }
        let (journal, (verdict, outcome)) = (open(&self.target)?, self.word.outcome());
        if let Some(name) = new {
            // As in a salvage, since earlier epochs have been lost.
            let epoch = Epoch::new(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
            let token = Token::new(environment, epoch.unwrap_or(Epoch::FIRST));
            journal.append_blocking(&[Event::Claimed { token, name }, Event::Closed { token }])?;
        }
        block_on(journal.record(environment, action, outcome))?;
        let recorded = block_on(journal.look_up(key))?;
        journal.close_blocking()?;
        recorded.map_or(Ok(()), |status| {
            report(out, status.name(), status.key(), verdict)
        })
    }
}

fn report(out: &mut Output, name: &str, key: &EffectKey, verdict: Verdict) -> Result<(), Failure> {
    let mut json = json!({"name": name, "verdict": verdict.label()});
    put_key(&mut json, key);
    let (name, number) = (name_or(name, key.action().id()), key.attempt().number());
    Ok(out.either(
        &json,
        format_args!("{name}, attempt {number}: settled as {verdict}"),
    )?)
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
    target.refuse_to_fence_first_release()?;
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
