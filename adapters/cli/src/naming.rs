//! How a program names its actions, as far as its journal shows.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::ControlFlow;

use tidegate::fencing::{EffectKey, EnvironmentId, RunId};
use tidegate::journal::{Action, Event, Inspector, Witness};

use crate::failure::Failure;
use crate::target::Target;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Naming {
    Untenanted,
    Exclusive,
    PerTenant,
}

impl Naming {
    /// It is `None` for a tenant's action in a run other than `run`, which could be either.
    pub(crate) fn of(key: &EffectKey, tenant: Option<&str>, run: Option<RunId>) -> Option<Self> {
        let Some(tenant) = tenant else {
            return Some(Self::Untenanted);
        };
        let plain = Action::from_id(key.action().id(), key.digest())
            .in_run(run.unwrap_or(key.environment().into()));
        let per_tenant = plain.clone().tenant(tenant.parse().ok()?).per_tenant();
        let mut candidates = [(plain, Self::Exclusive), (per_tenant, Self::PerTenant)].into_iter();
        candidates.find_map(|(action, naming)| {
            (action.key(key.environment()) == key.action()).then_some(naming)
        })
    }

    /// Whether the program has named any action of `environment` so. If not, it gives how it has.
    pub(crate) fn check(
        self,
        target: &Target,
        environment: EnvironmentId,
    ) -> Result<Option<Self>, Failure> {
        let mut others = BTreeSet::new();
        let mut is_in_use = false;
        Inspector::new(target.watched()?).for_each(|record| {
            let key = match record.event() {
                Event::Settled {
                    witness: Witness::Operator,
                    ..
                } => None,
                Event::Admitted { key, .. } | Event::Settled { key, .. } => Some(key),
                _ => None,
            };
            if let Some(key) = key.filter(|key| key.environment() == environment) {
                let naming = Self::of(key, record.tenant(), None);
                is_in_use = naming.map_or(self != Self::Untenanted, |naming| naming == self);
                others.insert(naming.unwrap_or(Self::Exclusive));
            }
            if is_in_use {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        Ok(others.pop_last().filter(|_| !is_in_use))
    }

    pub(crate) fn options(self) -> &'static str {
        match self {
            Self::Untenanted => "no --tenant",
            Self::Exclusive => "--tenant and no --per-tenant",
            Self::PerTenant => "--tenant and --per-tenant",
        }
    }
}

impl fmt::Display for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Untenanted => "with no tenant",
            Self::Exclusive => "for one tenant only",
            Self::PerTenant => "per tenant",
        })
    }
}
