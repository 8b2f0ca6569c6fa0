//! Which action an operator means.

use std::fmt;

use tidegate::Digest;
use tidegate::fencing::{ActionId, ActionKey, EffectKey, EnvironmentId, RunId};
use tidegate::journal::{Action, ActionStatus, EnvironmentStatus, Excerpt, Unknown};
use tidegate::scope::Tenant;

use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct Choice {
    /// The action's name or id
    action: String,
    /// Its environment, by name or id
    #[arg(long)]
    environment: Option<String>,
    /// Its run, by name or id
    #[arg(long)]
    run: Option<String>,
    /// Its tenant
    #[arg(long, value_parser = Tenant::new)]
    tenant: Option<Tenant>,
}

/// What the text that stands for an action is.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Kind {
    Name,
    Id,
}

impl Choice {
    /// Every key that the arguments could stand for.
    pub(crate) fn keys(&self, environments: &[EnvironmentStatus]) -> Vec<ActionKey> {
        let ids = [
            Some(ActionId::from_name(&self.action)),
            self.action.parse().ok(),
        ];
        let runs: Vec<_> = match &self.run {
            Some(run) => [Some(RunId::from_name(run)), run.parse().ok()]
                .into_iter()
                .flatten()
                .collect(),
            None => self.among(environments).map(RunId::from).collect(),
        };
        let mut keys = Vec::new();
        for (id, run) in ids
            .into_iter()
            .flatten()
            .flat_map(|id| runs.iter().map(move |run| (id, *run)))
        {
            keys.push(ActionKey::new(run, id));
            if let (Some(tenant), Some(any)) = (&self.tenant, environments.first()) {
                let action = Action::from_id(id, Digest::of(b"")).in_run(run);
                keys.push(action.tenant(tenant.clone()).per_tenant().key(any.id()));
            }
        }
        keys
    }

    /// The action, for one that the journal does not have, and so cannot tell a name from an id by.
    pub(crate) fn action(&self, kind: Option<Kind>) -> Result<Action, Failure> {
        let mut action = match (self.action.parse(), kind) {
            (_, Some(Kind::Name)) | (Err(_), None) => Action::with_any_payload(&self.action),
            (Ok(id), Some(Kind::Id)) => Action::from_id(id, Digest::from_bytes([0; 32])),
            (Err(error), Some(Kind::Id)) => {
                return Err(Failure::Refused(format!("{self}: {error}")));
            }
            (Ok(_), None) => {
                let ask = "could be a name or an id; say which with --as name or --as id";
                return Err(Failure::Refused(format!("{self} {ask}")));
            }
        };
        action = self.run().into_iter().fold(action, Action::in_run);
        Ok(self.tenant.iter().cloned().fold(action, Action::tenant))
    }

    pub(crate) fn run(&self) -> Option<RunId> {
        self.run
            .as_ref()
            .map(|run| run.parse().unwrap_or_else(|_| RunId::from_name(run)))
    }

    pub(crate) fn has_tenant(&self) -> bool {
        self.tenant.is_some()
    }

    /// The environment that is named, for a journal that knows none.
    pub(crate) fn new_environment(&self, environments: &[EnvironmentStatus]) -> Option<&str> {
        self.environment
            .as_deref()
            .filter(|_| environments.is_empty())
    }

    pub(crate) fn only_environment(
        &self,
        environments: &[EnvironmentStatus],
    ) -> Result<EnvironmentId, Failure> {
        match self.among(environments).collect::<Vec<_>>()[..] {
            [environment] => Ok(environment),
            [] => Err(Failure::Refused(
                "the journal has no such environment; name one with --environment, as `status` lists them".into(),
            )),
            _ => Err(Failure::Refused(
                "the journal has several environments; choose one with --environment".into(),
            )),
        }
    }

    /// The one of `found` that is meant.
    pub(crate) fn one<'a>(&self, found: &'a [ActionStatus]) -> Result<&'a ActionStatus, Failure> {
        let meant = found
            .iter()
            .filter(|status| self.allows(status.key(), status.tenant()));
        self.only(meant.collect(), "is not in the journal; one that is in a run or named per tenant needs --run or --tenant")
    }

    pub(crate) fn settled<'a>(
        &self,
        found: &'a [ActionStatus],
    ) -> Result<&'a ActionStatus, Failure> {
        let status = self.one(found)?;
        match status.stage().is_settled() {
            true => Ok(status),
            false => Err(Failure::Refused(format!(
                "{self} is not settled, so there is nothing to amend"
            ))),
        }
    }

    /// An unknown attempt is found by its name alone, in any run.
    pub(crate) fn unknown<'a>(&self, found: &'a Excerpt) -> Result<&'a Unknown, Failure> {
        let keys = self.keys(found.environments());
        let is_meant = |unknown: &&Unknown| {
            let (action, id) = (unknown.key().action(), unknown.key().action().id());
            let is_named = ActionId::from_name(&self.action) == id || self.action.parse() == Ok(id);
            is_named
                && (self.run.is_none() || keys.contains(&action))
                && self.allows(unknown.key(), unknown.tenant())
        };
        let if_none = match self.settled(found.actions()) {
            Ok(status) => format!(
                "has no unknown attempt: it is {}, and --amend corrects that",
                status.stage()
            ),
            Err(_) => "has no unknown attempt; `log --unknown` lists what can be settled".into(),
        };
        self.only(found.unknowns().iter().filter(is_meant).collect(), &if_none)
    }

    fn among(&self, environments: &[EnvironmentStatus]) -> impl Iterator<Item = EnvironmentId> {
        let all = environments.iter().map(|environment| environment.id());
        all.filter(|environment| self.is_environment(*environment))
    }

    fn is_environment(&self, id: EnvironmentId) -> bool {
        let named = self.environment.as_ref();
        named.is_none_or(|text| EnvironmentId::from_name(text) == id || text.parse() == Ok(id))
    }

    fn allows(&self, key: &EffectKey, tenant: Option<&str>) -> bool {
        let both = self.tenant.as_ref().zip(tenant);
        self.is_environment(key.environment())
            && both.is_none_or(|(meant, has)| meant.as_str() == has)
    }

    fn only<T>(&self, mut matches: Vec<T>, if_none: &str) -> Result<T, Failure> {
        match (matches.pop(), matches.len()) {
            (Some(only), 0) => Ok(only),
            (None, _) => Err(Failure::Refused(format!("{self} {if_none}"))),
            (Some(_), others) => Err(Failure::Refused(format!(
                "{self} matches {} attempts; choose one with --environment, --tenant or --run, which \
                 `log --json` shows",
                others + 1
            ))),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.action)
    }
}
