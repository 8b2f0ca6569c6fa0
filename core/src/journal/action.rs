//! What goes into a dispatch, and what comes out.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::{Verdict, Witness};
use crate::Digest;
use crate::fencing::{
    ActionId, ActionKey, Authority, EffectKey, EnvironmentId, NO_REVISION, RunId, Token,
};

/// Something to be done at most once.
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
    pub(super) digest: Digest,
    pub(super) revision: Digest,
    pub(super) name: String,
    pub(super) note: Vec<u8>,
}

impl Action {
    /// The action called `name`, of at most 1 KiB. The name is its identity, so a repeat must use the same one. The
    /// payload is hashed, to tell a repeat from a conflict, and is not stored.
    pub fn new(name: impl Into<String>, payload: impl AsRef<[u8]>) -> Self {
        let name = name.into();
        let unnamed = Self::from_id(ActionId::from_name(&name), Digest::of(payload.as_ref()));
        Self { name, ..unnamed }
    }

    /// An action with no name, for callers that have their own ids and digests.
    pub fn from_id(id: ActionId, digest: Digest) -> Self {
        Self {
            id,
            run: None,
            digest,
            revision: NO_REVISION,
            name: String::new(),
            note: Vec::new(),
        }
    }

    /// Stores up to 1 KiB with the intent, so that a reconciler or an operator can tell what was attempted.
    pub fn note(mut self, note: impl Into<Vec<u8>>) -> Self {
        self.note = note.into();
        self
    }

    /// Puts the action in `run`. By default each environment has one run of its own, which lasts for ever.
    pub fn in_run(mut self, run: RunId) -> Self {
        self.run = Some(run);
        self
    }

    /// Records the revision of the flow that issues the action.
    pub fn revision(mut self, revision: Digest) -> Self {
        self.revision = revision;
        self
    }

    /// The action's identity when it is dispatched in `environment`.
    pub fn key(&self, environment: EnvironmentId) -> ActionKey {
        ActionKey::new(self.run.unwrap_or(environment.into()), self.id)
    }
}

/// What an effect is given when it may run: its attempt is durably prepared, and its authority was just revalidated.
#[derive(Debug)]
pub struct Handoff {
    pub(super) key: EffectKey,
    pub(super) authority: Authority,
}

impl Handoff {
    /// The fencing token to send with the write.
    pub fn token(&self) -> Token {
        self.authority.token()
    }

    /// The effect's key. Its [`action`](EffectKey::action) suits a remote API's idempotency key.
    pub fn key(&self) -> &EffectKey {
        &self.key
    }

    /// The authority under which the effect runs.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }
}

/// What is known for certain about an effect. One that cannot tell returns an error instead.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Outcome {
    pub(super) verdict: Verdict,
    pub(super) receipt: Vec<u8>,
}

impl Outcome {
    /// The effect happened. Repeats of the action are given `receipt`, of at most 1 KiB.
    pub fn applied(receipt: impl Into<Vec<u8>>) -> Self {
        Self {
            verdict: Verdict::Applied,
            receipt: receipt.into(),
        }
    }

    /// The effect did not happen and cannot happen later. `receipt` may say why, in at most 1 KiB.
    pub fn not_applied(receipt: impl Into<Vec<u8>>) -> Self {
        Self {
            verdict: Verdict::NotApplied,
            receipt: receipt.into(),
        }
    }
}

/// How a dispatch ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the effect may not have been applied"]
pub enum Dispatched {
    /// This call ran the effect, and it happened.
    Applied(Settlement),
    /// An earlier attempt had happened, so nothing was run.
    AlreadyApplied(Settlement),
    /// This call ran the effect, and it did not happen. The action can be dispatched again.
    NotApplied(Settlement),
}

impl Dispatched {
    /// Whether the action has happened, now or earlier.
    pub fn is_applied(&self) -> bool {
        !matches!(self, Self::NotApplied(_))
    }

    /// The receipt of the attempt that decided the matter.
    pub fn receipt(&self) -> &[u8] {
        self.settlement().receipt()
    }

    /// The attempt that decided the matter.
    pub fn settlement(&self) -> &Settlement {
        match self {
            Self::Applied(settlement)
            | Self::AlreadyApplied(settlement)
            | Self::NotApplied(settlement) => settlement,
        }
    }
}

/// An attempt with a recorded outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    pub(super) key: EffectKey,
    pub(super) witness: Witness,
    pub(super) receipt: Vec<u8>,
}

impl Settlement {
    /// The attempt, and the owner that made it.
    pub fn key(&self) -> &EffectKey {
        &self.key
    }

    /// Who observed the outcome.
    pub fn witness(&self) -> Witness {
        self.witness
    }

    /// The outcome's receipt.
    pub fn receipt(&self) -> &[u8] {
        &self.receipt
    }
}

/// An attempt that was prepared and has no outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown {
    pub(super) key: EffectKey,
    pub(super) name: String,
    pub(super) note: Vec<u8>,
    pub(super) sequence: u64,
    pub(super) unix_time: Duration,
    pub(super) parked: bool,
}

impl Unknown {
    /// The attempt, and the owner that made it.
    pub fn key(&self) -> &EffectKey {
        &self.key
    }

    /// The action's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The note stored with the intent.
    pub fn note(&self) -> &[u8] {
        &self.note
    }

    /// The number of the event that admitted the intent.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// When the intent was admitted, since the Unix epoch.
    pub fn unix_time(&self) -> Duration {
        self.unix_time
    }

    /// Whether it kept crashing its reconciler, so that only an operator can settle it.
    pub fn is_parked(&self) -> bool {
        self.parked
    }
}
