//! The commits before a reconciler runs: list the unknown attempts, and take them up.

use alloc::vec::Vec;

use crate::fencing::{EffectKey, Token};
use crate::journal::backend::{Examination, Unsettled};
use crate::journal::engine::Draft;
use crate::journal::model::{AttemptStage, Event, View};
use crate::journal::queue::{Done, Request};
use crate::journal::values::JournalError;

pub(super) struct Survey(pub(super) Option<Token>);

impl Survey {
    /// Any more wait for the next round, or for a dispatch of their action.
    const WITHDRAWALS: usize = 8192;
}

impl Request for Survey {
    type Staged = ();
    type Output = Vec<Unsettled>;

    const ENDS_GROUP: bool = true;

    fn stage(&self, draft: &mut Draft<'_>) -> Result<(), JournalError> {
        let Some(owner) = self.0 else {
            return Ok(());
        };
        draft.check_owner(owner)?;
        let is_earlier = |token: Token| {
            token.environment() == owner.environment() && token.epoch() < owner.epoch()
        };
        let stale = draft
            .fold
            .ladder
            .unsettled
            .iter()
            .filter_map(|(action, _)| {
                let now = draft.standing(*action)?;
                let attempt = action.attempt(now.attempt);
                (now.stage == AttemptStage::Admitted && now.token.is_some_and(is_earlier))
                    .then_some(Event::Withdrawn { attempt })
            });
        let stale: Vec<_> = stale.take(Self::WITHDRAWALS).collect();
        if stale.is_empty() {
            Ok(())
        } else {
            draft.write(stale.iter().copied())
        }
    }

    fn finish(&self, (): (), done: &mut Done<'_>) -> Result<Self::Output, JournalError> {
        let environment = self.0.map(Token::environment);
        let unknowns = done.engine.read(|lookup| lookup.unknowns(environment))?;
        let listed = unknowns.into_iter().map(|status| Unsettled {
            status,
            is_elsewhere: false,
            is_absent: false,
        });
        Ok(listed.collect())
    }
}

pub(super) struct Examine {
    pub(super) owner: Token,
    pub(super) keys: Vec<EffectKey>,
    pub(super) park_after: u8,
}

impl Request for Examine {
    type Staged = Vec<Examination>;
    type Output = Vec<Examination>;

    fn payload_len(&self) -> usize {
        self.keys.len() * 64
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Self::Staged, JournalError> {
        draft.check_owner(self.owner)?;
        let mut events = Vec::new();
        let examine = |key: &EffectKey| {
            let attempt = key.attempt();
            let same = draft.standing(attempt.action());
            match same
                .filter(|now| now.attempt == attempt.number() && now.token == Some(key.token()))
            {
                Some(now) if now.stage == AttemptStage::Parked => Examination::Parked,
                Some(now)
                    if now.stage == AttemptStage::Prepared && now.strikes >= self.park_after =>
                {
                    events.push(Event::Parked { attempt });
                    Examination::Parked
                }
                Some(now) if now.stage == AttemptStage::Prepared => {
                    events.push(Event::Examining { attempt });
                    Examination::Open
                }
                _ => Examination::Needless,
            }
        };
        let examinations = self.keys.iter().map(examine).collect();
        if !events.is_empty() {
            draft.write(events.iter().copied())?;
        }
        Ok(examinations)
    }

    fn finish(
        &self,
        examinations: Self::Staged,
        _: &mut Done<'_>,
    ) -> Result<Self::Output, JournalError> {
        Ok(examinations)
    }

    /// The look-ups go ahead, since only their endings clear strikes that may have landed.
    fn fail(
        &self,
        staged: Self::Staged,
        error: JournalError,
    ) -> Result<Self::Output, JournalError> {
        match error {
            JournalError::InDoubt(_) => Ok(staged),
            error => Err(error),
        }
    }
}
