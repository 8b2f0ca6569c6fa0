//! What goes into a dispatch.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::Digest;
use crate::fencing::{ActionId, ActionKey, EnvironmentId, NO_REVISION, RunId};
use crate::journal::model::{Audience, Lands};
use crate::tenant::Tenant;

/// The digest of an action whose payload nobody knows, because it was recorded by an operator or
/// salvaged. It matches every payload.
pub(in crate::journal) const ANY_PAYLOAD: Digest = Digest::from_bytes([0; 32]);

/// Something to be done at most once.
///
/// It belongs to the tenant of the scope that first dispatches it. A repeat for another tenant is
/// a conflict, unless it is [named per tenant](Self::per_tenant) or [shared](Self::shared).
///
/// ```
/// use tidegate_core::journal::Action;
///
/// let action = Action::new("refund-17", r#"{"cents": 1250}"#).note("card ending 4242");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Action {
    id: ActionId,
    run: Option<RunId>,
    pub(in crate::journal) digest: Digest,
    pub(in crate::journal) revision: Digest,
    pub(in crate::journal) name: String,
    pub(in crate::journal) note: Vec<u8>,
    pub(in crate::journal) lands: Option<Lands>,
    pub(in crate::journal) lifetime: Option<Duration>,
    /// If it is `None` at the dispatch, it becomes the scope's.
    pub(in crate::journal) tenant: Option<Tenant>,
    naming: Naming,
}

/// How an action's name relates to its tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Naming {
    Exclusive,
    PerTenant,
    Shared,
}

impl Action {
    /// The action called `name`, of at most 1 KiB. The name is its identity, so a repeat must use
    /// the same one. The payload is hashed, to tell a repeat from a conflict, and is not stored.
    pub fn new(name: impl Into<String>, payload: impl AsRef<[u8]>) -> Self {
        let name = name.into();
        let unnamed = Self::from_id(ActionId::from_name(&name), Digest::of(payload.as_ref()));
        Self { name, ..unnamed }
    }

    /// The action called `name`, for [recording](crate::journal::Journal::record) when its payload
    /// is not known. A repeat with any payload then gets its outcome.
    pub fn with_any_payload(name: impl Into<String>) -> Self {
        Self {
            digest: ANY_PAYLOAD,
            ..Self::new(name, [])
        }
    }

    /// An action with no name, for callers that have their own ids and digests. A digest of zeros
    /// stands for [any payload](Self::with_any_payload).
    pub fn from_id(id: ActionId, digest: Digest) -> Self {
        Self {
            id,
            run: None,
            digest,
            revision: NO_REVISION,
            name: String::new(),
            note: Vec::new(),
            lands: None,
            lifetime: None,
            tenant: None,
            naming: Naming::Exclusive,
        }
    }

    /// Stores up to 1 KiB with the intent, so that a reconciler or an operator can tell what was
    /// attempted.
    pub fn note(mut self, note: impl Into<Vec<u8>>) -> Self {
        self.note = note.into();
        self
    }

    /// Puts the action in `run`. By default each environment has one run of its own, which lasts
    /// for ever.
    pub fn in_run(mut self, run: RunId) -> Self {
        self.run = Some(run);
        self
    }

    /// Records the revision of the flow that issues the action.
    pub fn revision(mut self, revision: Digest) -> Self {
        self.revision = revision;
        self
    }

    /// Names the action within its tenant, so that two tenants can each have an `order-1`.
    pub fn per_tenant(mut self) -> Self {
        self.naming = Naming::PerTenant;
        self
    }

    /// Lets every tenant repeat the action and see its receipt.
    pub fn shared(mut self) -> Self {
        self.naming = Naming::Shared;
        self
    }

    /// Dispatches it for `tenant`, whatever the scope's tenant is.
    pub fn tenant(mut self, tenant: Tenant) -> Self {
        self.tenant = Some(tenant);
        self
    }

    /// Declares when its effect can no longer land, in place of the environment's declaration.
    pub fn lands(mut self, lands: Lands) -> Self {
        self.lands = Some(lands);
        self
    }

    /// Forgets it once it has been settled for `age`, whatever its
    /// [environment forgets](crate::journal::Owner::forget_after). It would then be run again. The
    /// age must be at least 1 ms, and `Duration::MAX` is never.
    pub fn forget_after(mut self, age: Duration) -> Self {
        self.lifetime = Some(age);
        self
    }

    /// The action's identity when it is dispatched in `environment`. For one that is named
    /// [per tenant](Self::per_tenant), set the [tenant](Self::tenant) first.
    pub fn key(&self, environment: EnvironmentId) -> ActionKey {
        let run = self.run.unwrap_or(environment.into());
        match (&self.tenant, self.naming) {
            (Some(tenant), Naming::PerTenant) => ActionKey::new(run.of_tenant(tenant), self.id),
            _ => ActionKey::new(run, self.id),
        }
    }

    pub(in crate::journal) fn audience(&self) -> Audience<&str> {
        match (&self.tenant, self.naming) {
            (_, Naming::Shared) => Audience::Anyone,
            (Some(tenant), _) => Audience::Tenant(tenant.as_str()),
            (None, _) => Audience::NoTenant,
        }
    }
}
