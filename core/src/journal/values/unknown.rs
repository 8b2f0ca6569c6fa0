//! What a reconciler or an operator is shown.

use alloc::sync::Arc;
use core::time::Duration;

use super::action_status::ActionStatus;
use super::idempotency::IdempotencyKey;
use crate::fencing::EffectKey;
use crate::journal::model::{AttemptStage, Lands};

/// An attempt that was prepared and has no outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown(pub(in crate::journal) Arc<ActionStatus>);

impl Unknown {
    /// The attempt, and the owner that made it.
    pub fn key(&self) -> &EffectKey {
        self.0.key()
    }

    /// The action's name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The note stored with the intent.
    pub fn note(&self) -> &[u8] {
        self.0.note()
    }

    /// The tenant that the action belongs to, if it belongs to one.
    pub fn tenant(&self) -> Option<&str> {
        self.0.tenant()
    }

    /// The key that its effect was given, to look it up by.
    pub fn idempotency_key(&self) -> IdempotencyKey {
        self.0.idempotency_key()
    }

    /// What was declared when it was prepared.
    pub fn lands(&self) -> Option<Lands> {
        self.0.lands_or(None)
    }

    /// The number of the event that admitted the intent.
    pub fn sequence(&self) -> u64 {
        self.0.sequence
    }

    /// When the intent was admitted, since the Unix epoch.
    pub fn unix_time(&self) -> Duration {
        self.0.unix_time()
    }

    /// Whether it kept crashing its reconciler, so that only an operator can settle it.
    pub fn is_parked(&self) -> bool {
        self.0.stage == AttemptStage::Parked
    }
}
