//! What the end of an effect or a look-up does to the status that it finds.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cmp::Ordering;

use crate::journal::model::{Landing, Lands, MAX_RECEIPT_LEN, Verdict, Violation, Witness};
use crate::journal::values::{ActionStatus, JournalError, Outcome};

/// How the work on an attempt ended.
#[derive(Clone, Debug)]
pub(in crate::journal) enum Ending {
    Observed(Outcome, Witness),
    NeverStarted,
    /// It never started, and its prepare is in doubt.
    Unsent,
    /// A reconciler returned in good order, and left it unknown.
    Inconclusive,
    /// It is left as it is, for any process to take up.
    LetGo,
}

/// An ending that is to be recorded.
#[derive(Clone, Debug)]
pub(in crate::journal) struct Finish {
    /// The attempt as it was when it was taken in hand.
    pub(in crate::journal) held: Arc<ActionStatus>,
    pub(in crate::journal) ending: Ending,
}

/// The step for a backend to take.
pub(in crate::journal) enum Recording {
    Nothing,
    /// Give the unknown attempt this outcome.
    Observe(Outcome, Witness),
    /// Store this in place of a settlement, or of a later attempt, that the outcome outranks.
    Overrule(Box<ActionStatus>, Impact),
    /// Leave it unknown, and clear its strikes if its look-up returned.
    Acquit,
    /// See to it that the prepare in doubt can never land.
    Cancel,
}

/// What a recorded ending meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) enum Impact {
    Ordinary,
    /// It proved a settlement wrong, in time.
    Overruled,
    RanTwice,
}

pub(in crate::journal) type Recorded = Result<Impact, JournalError>;

impl Finish {
    /// The bytes of its receipt that will be stored.
    pub(in crate::journal) fn payload_len(&self) -> usize {
        match &self.ending {
            Ending::Observed(outcome, _) => outcome.receipt.len().min(MAX_RECEIPT_LEN),
            _ => 0,
        }
    }

    /// The step when the attempt is still unknown.
    pub(in crate::journal) fn first_word(&self) -> Recording {
        match self.outcome() {
            Some((outcome, witness)) => Recording::Observe(outcome, witness),
            None => Recording::Acquit,
        }
    }

    /// The same, when somebody else may have had it in hand meanwhile.
    pub(in crate::journal) fn word_after_others(&self) -> Recording {
        let may_be_resent = matches!(
            self.held.lands_or(None),
            Some(Lands(Landing::DeduplicatedFor(_)))
        );
        match self.first_word() {
            // That this sending did nothing says nothing of a later one.
            Recording::Observe(outcome, Witness::Effect | Witness::Dispatcher)
                if may_be_resent && outcome.verdict == Verdict::NotApplied =>
            {
                Recording::Nothing
            }
            recording => recording,
        }
    }

    /// The step when the attempt is no longer the action's unknown one.
    pub(in crate::journal) fn late_word(
        &self,
        found: Option<&ActionStatus>,
    ) -> Result<Recording, Violation> {
        let attempt = self.held.key.attempt();
        let (outcome, witness) = match (&self.ending, self.outcome()) {
            (Ending::Unsent, _) => return Ok(Recording::Cancel),
            (_, None) => return Ok(Recording::Nothing),
            (_, Some(observed)) => observed,
        };
        // It has been forgotten, and perhaps begun afresh.
        let found = found
            .filter(|found| found.incarnation == self.held.incarnation)
            .ok_or(Violation::NotAdmitted { attempt })?;
        let overrule = |impact| {
            let ran_twice = impact == Impact::RanTwice;
            let mut status = ActionStatus {
                ran_twice,
                ..(*self.held).clone()
            };
            status.settle(&outcome, witness);
            Recording::Overrule(Box::new(status), impact)
        };
        let flag = |impact| match impact == Impact::RanTwice {
            ran_twice if ran_twice == found.ran_twice => Recording::Nothing,
            ran_twice => Recording::Overrule(
                Box::new(ActionStatus {
                    ran_twice,
                    ..found.clone()
                }),
                impact,
            ),
        };
        let order = attempt.number().cmp(&found.key.attempt().number());
        Ok(match (outcome.verdict, found.verdict(), order) {
            (ours, Some(settled), Ordering::Equal) if ours == settled => Recording::Nothing,
            // A look-up finds the action's effect, whichever attempt caused it.
            (Verdict::Applied, Some(Verdict::Applied), _) if witness == Witness::Reconciler => {
                Recording::Nothing
            }
            (Verdict::Applied, Some(Verdict::Applied), _) => flag(Impact::RanTwice),
            // A later attempt that is under way, or unknown, may be a second run.
            (Verdict::Applied, ..) if found.stage.is_unknown() => overrule(Impact::RanTwice),
            (Verdict::Applied, ..) => overrule(Impact::Overruled),
            // This is that later attempt, and it did nothing after all.
            (_, Some(Verdict::Applied), Ordering::Greater) => flag(Impact::Ordinary),
            (Verdict::Rejected, Some(Verdict::NotApplied), Ordering::Equal) => {
                overrule(Impact::Ordinary)
            }
            (_, Some(settled), Ordering::Equal) => {
                return Err(Violation::Contradiction { attempt, settled });
            }
            _ => Recording::Nothing,
        })
    }

    fn outcome(&self) -> Option<(Outcome, Witness)> {
        match &self.ending {
            Ending::Observed(outcome, witness) => Some((outcome.clone(), *witness)),
            Ending::NeverStarted | Ending::Unsent => {
                Some((Outcome::not_applied([]), Witness::Dispatcher))
            }
            Ending::Inconclusive | Ending::LetGo => None,
        }
    }
}
