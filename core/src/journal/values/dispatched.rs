//! What an effect is given, and what its caller gets back.

use alloc::boxed::Box;

use super::error::DispatchError;
use super::idempotency::IdempotencyKey;
use super::outcome::Settlement;
use crate::fencing::{Authority, EffectKey, Token};
use crate::time::Instant;

/// What an effect is given when it may run: its attempt is durably prepared, and its authority was
/// just revalidated.
#[derive(Debug)]
pub struct Handoff {
    pub(in crate::journal) key: EffectKey,
    pub(in crate::journal) incarnation: u64,
    pub(in crate::journal) authority: Authority,
    pub(crate) limit: Instant,
}

impl Handoff {
    /// The fencing token to send with the write.
    pub fn token(&self) -> Token {
        self.authority.token()
    }

    /// What to send as a remote API's idempotency key.
    pub fn idempotency_key(&self) -> IdempotencyKey {
        IdempotencyKey::of(self.key.action(), self.incarnation)
    }

    /// The attempt, and the owner that makes it.
    pub fn key(&self) -> &EffectKey {
        &self.key
    }

    /// The authority under which the effect runs.
    pub fn authority(&self) -> &Authority {
        &self.authority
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

    /// The attempt that was applied, now or earlier.
    ///
    /// # Errors
    ///
    /// [`DispatchError::NotApplied`] if there is none.
    pub fn applied(self) -> Result<Settlement, DispatchError> {
        match self {
            Self::Applied(settlement) | Self::AlreadyApplied(settlement) => Ok(settlement),
            Self::NotApplied(settlement) => Err(DispatchError::NotApplied {
                settlement: Box::new(settlement),
            }),
        }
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
