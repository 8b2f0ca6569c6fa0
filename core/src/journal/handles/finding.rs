//! What a reconciler finds, and how far that settles an attempt.

use alloc::vec::Vec;
use core::time::Duration;

use super::hold::Terms;
use crate::BoxError;
use crate::journal::backend::Ending;
use crate::journal::flights::Listed;
use crate::journal::model::{Landing, Lands, Verdict, Witness};
use crate::journal::values::{Outcome, Unknown};
use crate::runtime::Panic;
use crate::time::Instant;

/// What a reconciler found out about an unknown attempt. One that cannot tell returns an error
/// instead.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// The outcome is certain.
    Certain(Outcome),
    /// The resource shows no trace of it.
    ///
    /// It could still be on its way. So this settles the attempt as not applied only as far as the
    /// program has [declared](Lands).
    NotFound,
}

impl Finding {
    /// The effect happened. Repeats of the action are given `receipt`.
    pub fn applied(receipt: impl Into<Vec<u8>>) -> Self {
        Self::Certain(Outcome::applied(receipt))
    }
}

/// Why an attempt is still unknown after reconciling.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unresolved {
    /// The reconciler returned an error, or ran out of time.
    #[error("the reconciler could not tell: {0}")]
    CannotTell(BoxError),
    /// It was not found, and nothing was declared about when it can no longer land.
    #[error(
        "it was not found, but may still land: settle it with `tidegate journal resolve`, and for \
         later attempts declare `Lands::within`, `Lands::behind_fence` or `Lands::deduplicated_for`"
    )]
    Undeclared,
    /// It was not found, but the fence does not yet shut out its token.
    #[error("it was not found, but its owner may still apply it")]
    OwnerMayBeAlive,
    /// It was not found, but the look-up began before its time to land was over.
    #[error("it was not found, but may land for another {left:?}")]
    #[non_exhaustive]
    MayStillLand {
        /// How much of that time was left.
        left: Duration,
    },
    /// It was not found. The resource deduplicates, so a repeated dispatch settles it.
    #[error("it was not found, and waits for a repeat of its action or for an operator")]
    AwaitsRepeat,
    /// The reconciler panicked.
    #[error("the reconciler {0}")]
    Panicked(Panic),
    /// It has crashed its reconciler too often, and waits for an operator.
    #[error("a panic or a crash has cut its look-up off too often, so it waits for an operator")]
    Parked,
}

/// What one round of reconciling did.
#[derive(Debug, Default)]
pub struct Reconciled {
    applied: usize,
    not_applied: usize,
    rejected: usize,
    pub(super) unresolved: Vec<(Unknown, Unresolved)>,
}

impl Reconciled {
    /// How many attempts it settled as applied.
    pub fn applied(&self) -> usize {
        self.applied
    }

    /// How many attempts it settled as not applied.
    pub fn not_applied(&self) -> usize {
        self.not_applied
    }

    /// How many attempts it settled as rejected.
    pub fn rejected(&self) -> usize {
        self.rejected
    }

    /// The attempts that are still unknown, and why.
    pub fn unresolved(&self) -> &[(Unknown, Unresolved)] {
        &self.unresolved
    }

    /// Adds a look-up's result, and gives what the journal is to be told. It is told nothing of a
    /// panic, which so counts as a crash.
    pub(super) fn count(
        &mut self,
        unknown: Unknown,
        result: Result<Outcome, Unresolved>,
    ) -> Option<Ending> {
        match result {
            Ok(outcome) => {
                *match outcome.verdict {
                    Verdict::Applied => &mut self.applied,
                    Verdict::NotApplied => &mut self.not_applied,
                    Verdict::Rejected => &mut self.rejected,
                } += 1;
                Some(Ending::Observed(outcome, Witness::Reconciler))
            }
            Err(why) => {
                let ending =
                    (!matches!(why, Unresolved::Panicked(_))).then_some(Ending::Inconclusive);
                self.unresolved.push((unknown, why));
                ending
            }
        }
    }
}

/// Why an attempt that is not found by a look-up that begins `now` could still land, if it could.
///
/// It is judged before looking: a write that lands between the look and the judging would be
/// missed.
pub(super) fn may_land(listed: &Listed, terms: Terms, now: Instant) -> Option<Unresolved> {
    let Some(Lands(landing)) = listed.unknown.0.lands_or(terms.lands) else {
        return Some(Unresolved::Undeclared);
    };
    match landing {
        Landing::BehindFence if Some(listed.unknown.key().epoch()) < terms.fence => None,
        // Members pass their journal's own fence, unless the program has shown them another.
        Landing::BehindFence if listed.is_absent && terms.is_member && !terms.has_rising_fence => {
            None
        }
        Landing::BehindFence => Some(Unresolved::OwnerMayBeAlive),
        Landing::Within(limit) => {
            let left = limit.saturating_sub(now.duration_since(listed.seen_at));
            (!left.is_zero()).then_some(Unresolved::MayStillLand { left })
        }
        Landing::DeduplicatedFor(_) => Some(Unresolved::AwaitsRepeat),
    }
}

pub(super) fn conclude(
    finding: Finding,
    may_land: Option<Unresolved>,
) -> Result<Outcome, Unresolved> {
    match finding {
        Finding::Certain(outcome) => Ok(outcome),
        Finding::NotFound => may_land.map_or(Ok(Outcome::not_applied("not found")), Err),
    }
}
