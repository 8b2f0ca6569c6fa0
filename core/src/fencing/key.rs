//! Keys, from the action that outlives a process down to one attempt by one owner.

use core::fmt;

use super::{ActionId, Attempt, EnvironmentId, Epoch, RunId};
use crate::Digest;

/// The revision of an action that names none: the digest of no bytes.
pub(crate) const NO_REVISION: Digest = Digest::from_bytes([
    0xaf, 0x13, 0x49, 0xb9, 0xf5, 0xf9, 0xa1, 0xa6, 0xa0, 0x40, 0x4d, 0xea, 0x36, 0xdc, 0xc9, 0x49,
    0x9b, 0xcb, 0x25, 0xc9, 0xad, 0xc1, 0x12, 0xb7, 0xcc, 0x9a, 0x93, 0xca, 0xe4, 0x1f, 0x32, 0x62,
]);

/// Identifies an action, in every process and across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ActionKey {
    run: RunId,
    id: ActionId,
}

impl ActionKey {
    /// The action `id` of `run`.
    pub const fn new(run: RunId, id: ActionId) -> Self {
        Self { run, id }
    }

    /// The run that the action belongs to.
    pub const fn run(self) -> RunId {
        self.run
    }

    /// The action's id within its run.
    pub const fn id(self) -> ActionId {
        self.id
    }

    /// One attempt at this action.
    pub const fn attempt(self, number: Attempt) -> AttemptKey {
        AttemptKey {
            action: self,
            number,
        }
    }
}

impl fmt::Display for ActionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "action {} of run {}", self.id, self.run)
    }
}

/// Identifies one attempt at an action. Made by [`ActionKey::attempt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AttemptKey {
    action: ActionKey,
    number: Attempt,
}

impl AttemptKey {
    /// The action attempted.
    pub const fn action(self) -> ActionKey {
        self.action
    }

    /// Which attempt this is.
    pub const fn number(self) -> Attempt {
        self.number
    }
}

impl fmt::Display for AttemptKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempt {} of {}", self.number, self.action)
    }
}

/// An environment and an epoch: what a write carries so that a fence can tell whose it is.
///
/// A token is plain data, made to cross a wire. It proves nothing until a fence has checked it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Token {
    environment: EnvironmentId,
    epoch: Epoch,
}

impl Token {
    /// The token of whoever owns `environment` at `epoch`.
    pub const fn new(environment: EnvironmentId, epoch: Epoch) -> Self {
        Self { environment, epoch }
    }

    /// The environment.
    pub const fn environment(self) -> EnvironmentId {
        self.environment
    }

    /// The epoch.
    pub const fn epoch(self) -> Epoch {
        self.epoch
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "epoch {} of environment {}",
            self.epoch, self.environment
        )
    }
}

/// Everything that names one effect: which attempt at which action, doing what, for which owner.
///
/// ```
/// use tidegate_core::{Digest, fencing::*};
///
/// let action = ActionKey::new(RunId::from_name("nightly"), ActionId::from_name("order-17"));
/// let owner = Token::new(EnvironmentId::from_name("payments"), Epoch::FIRST);
/// let key = EffectKey::new(action.attempt(Attempt::FIRST), Digest::of(b"12.50 EUR"), owner)
///     .with_revision(Digest::of(b"billing v3"));
/// assert_eq!(key.epoch().get(), 1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct EffectKey {
    attempt: AttemptKey,
    revision: Digest,
    digest: Digest,
    token: Token,
}

impl EffectKey {
    /// A key for the payload with this `digest`. Its revision is the digest of no bytes.
    pub const fn new(attempt: AttemptKey, digest: Digest, token: Token) -> Self {
        Self {
            attempt,
            revision: NO_REVISION,
            digest,
            token,
        }
    }

    /// Names the revision of the flow that issues the action.
    #[must_use]
    pub const fn with_revision(mut self, revision: Digest) -> Self {
        self.revision = revision;
        self
    }

    /// The run and the action id.
    pub const fn action(&self) -> ActionKey {
        self.attempt.action
    }

    /// The run, the action id and the attempt's number.
    pub const fn attempt(&self) -> AttemptKey {
        self.attempt
    }

    /// The revision of the flow.
    pub const fn revision(&self) -> Digest {
        self.revision
    }

    /// The digest of the action's payload.
    pub const fn digest(&self) -> Digest {
        self.digest
    }

    /// The environment and its epoch.
    pub const fn token(&self) -> Token {
        self.token
    }

    /// The environment acted on.
    pub const fn environment(&self) -> EnvironmentId {
        self.token.environment
    }

    /// The epoch of the owner that acts.
    pub const fn epoch(&self) -> Epoch {
        self.token.epoch
    }
}
