//! `show`.

use serde_json::json;
use tidegate::journal::{AttemptStage, Inspector, Witness};

use crate::choice::Choice;
use crate::failure::Failure;
use crate::naming::Naming;
use crate::output::{Output, name_or, printable, put_bytes, put_key, table, timestamp};
use crate::target::Target;

#[derive(clap::Args)]
pub(crate) struct Show {
    /// The journal's path, or a postgres:// URL
    target: Target,
    #[command(flatten)]
    choice: Choice,
}

impl Show {
    pub(crate) fn run(self, out: &mut Output) -> Result<(), Failure> {
        let reader = Inspector::new(self.target.watched()?);
        let found = reader.look_up(|environments| self.choice.keys(environments))?;
        let action = self.choice.one(found.actions())?;
        let (key, time) = (action.key(), timestamp(action.unix_time()));
        let environment = found
            .environments()
            .iter()
            .find(|known| known.id() == key.environment());
        let environment = environment.map_or("", |known| known.name());
        let naming = Naming::of(key, action.tenant(), self.choice.run());
        let state = match action.stage() {
            AttemptStage::Prepared => "unknown",
            stage => stage.label(),
        };
        let (attempts, witness) = (key.attempt().number(), action.witness().map(Witness::label));

        let mut json = json!({
            "name": action.name(),
            "environment_name": environment,
            "tenant": action.tenant(),
            "per_tenant": naming.map(|naming| naming == Naming::PerTenant),
            "state": state,
            "attempts": attempts.get(),
            "time": time,
            "idempotency_key": action.idempotency_key().to_string(),
            "witness": witness,
            "ran_twice": action.ran_twice(),
        });
        put_key(&mut json, key);
        put_bytes(&mut json, "note", action.note());
        action
            .receipt()
            .into_iter()
            .for_each(|receipt| put_bytes(&mut json, "receipt", receipt));

        let receipt = witness.map(|_| {
            action
                .receipt()
                .map_or("too long to keep".into(), printable)
        });
        let rows = [
            ("action", Some(name_or(action.name(), key.action().id()))),
            ("environment", Some(name_or(environment, key.environment()))),
            ("tenant", action.tenant().map(printable)),
            ("named", naming.map(|naming| naming.to_string())),
            ("state", Some(state.into())),
            ("since", Some(time)),
            (
                "attempts",
                Some(format!("{attempts}, the last at epoch {}", key.epoch())),
            ),
            (
                "idempotency key",
                Some(action.idempotency_key().to_string()),
            ),
            (
                "note",
                Some(printable(action.note())).filter(|note| !note.is_empty()),
            ),
            ("witness", witness.map(String::from)),
            ("ran twice", action.ran_twice().then(|| "yes".into())),
        ];
        let mut text = table(
            rows.into_iter()
                .filter_map(|(label, value)| Some([label.into(), value?])),
        );
        // Outside the table, whose columns it could make a megabyte wide.
        text.extend(receipt.map(|receipt| format!("\n{:17}{receipt}", "receipt")));
        Ok(out.either(&json, text)?)
    }
}
