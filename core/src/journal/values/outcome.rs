//! What came of an effect.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::fencing::EffectKey;
use crate::journal::model::{Verdict, Witness};

/// What is known for certain about an effect. One that cannot tell returns an error instead.
///
/// A receipt is at most 1 MiB.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Outcome {
    pub(in crate::journal) verdict: Verdict,
    pub(in crate::journal) receipt: Arc<[u8]>,
}

impl Outcome {
    /// The effect happened. Repeats of the action are given `receipt`.
    pub fn applied(receipt: impl Into<Vec<u8>>) -> Self {
        Self::new(Verdict::Applied, receipt.into())
    }

    /// The effect did not happen and cannot happen later, so a repeat tries again. `receipt` may
    /// say why.
    pub fn not_applied(receipt: impl Into<Vec<u8>>) -> Self {
        Self::new(Verdict::NotApplied, receipt.into())
    }

    /// The effect was refused for good, as a declined card is. Repeats of the action run nothing,
    /// and are given `receipt`.
    pub fn rejected(receipt: impl Into<Vec<u8>>) -> Self {
        Self::new(Verdict::Rejected, receipt.into())
    }

    fn new(verdict: Verdict, receipt: Vec<u8>) -> Self {
        let receipt = receipt.into();
        Self { verdict, receipt }
    }
}

/// An attempt with a recorded outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    pub(in crate::journal) key: EffectKey,
    pub(in crate::journal) witness: Witness,
    pub(in crate::journal) receipt: Arc<[u8]>,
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
