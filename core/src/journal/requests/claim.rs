//! Taking an environment, setting what it forgets, and giving it up.

use alloc::sync::Arc;
use core::time::Duration;

use crate::fencing::{Claim, ClaimError, Fenced, JournalId, Tenure, Token};
use crate::journal::backend::Condition;
use crate::journal::engine::Draft;
use crate::journal::model::{Event, MAX_TEXT_LEN, View};
use crate::journal::queue::{Done, Request};
use crate::journal::values::{Environment, JournalError};

pub(super) struct Take {
    pub(super) claim: Claim,
    pub(super) environment: Environment,
    pub(super) condition: Arc<Condition>,
}

impl Request for Take {
    type Staged = (Token, Environment);
    type Output = (Token, Environment);

    const ENDS_GROUP: bool = true;

    fn payload_len(&self) -> usize {
        MAX_TEXT_LEN
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Self::Staged, JournalError> {
        let (mut environment, fold) = (self.environment.clone(), draft.fold);
        let id = environment.id;
        // The broker has not yet heard of what the engine read for this very commit.
        let held = self
            .condition
            .broker(|broker| broker.tenure(id))
            .map(|held| match draft.tenure(id) {
                Some(stored) if stored != held && stored.epoch >= held.epoch => Tenure {
                    open: false,
                    ..stored
                },
                _ => held,
            });
        let is_own = fold
            .claims
            .get(&id)
            .is_some_and(|marks| marks.writer == Some(draft.writer));
        if matches!(self.claim, Claim::Retake)
            && !(is_own && draft.tenure(id).is_some_and(|now| now.open))
        {
            return Err(ClaimError::NotHeld(Fenced::Closed { environment: id }).into());
        }
        let token = self.claim.plan(id, held, draft.history(id))?;
        if let (true, Some(marks)) = (environment.name.is_empty(), fold.claims.get(&id)) {
            environment.name.clone_from(&marks.name);
        }
        let fresh_id =
            || JournalId::new(u128::from(draft.now.wall) << 64 | u128::from(draft.unique()));
        let identified = fold
            .id
            .is_none()
            .then(fresh_id)
            .flatten()
            .map(|id| Event::Identified { id });
        let name = &environment.name;
        draft.write(
            identified
                .into_iter()
                .chain([Event::Claimed { token, name }]),
        )?;
        draft.follow_with_barrier();
        Ok((token, environment))
    }

    fn finish(
        &self,
        taken: Self::Staged,
        done: &mut Done<'_>,
    ) -> Result<Self::Output, JournalError> {
        let (token, id) = (taken.0, taken.0.environment());
        // Another process may have claimed it before the barrier, and then this owner is fenced
        // from the start.
        let epoch = done
            .engine
            .fold
            .ladder
            .tenure(id)
            .map_or(token.epoch(), |tenure| tenure.epoch);
        let tenure = Tenure {
            epoch,
            open: epoch == token.epoch(),
        };
        done.condition
            .change_broker(|broker| broker.set(id, tenure))?;
        Ok(taken)
    }
}

pub(super) struct GiveUp(pub(super) Token);

impl Request for GiveUp {
    type Staged = ();
    type Output = ();

    const ENDS_GROUP: bool = true;

    fn stage(&self, draft: &mut Draft<'_>) -> Result<(), JournalError> {
        match Tenure::check(draft.tenure(self.0.environment()), self.0) {
            Ok(()) => draft
                .write([Event::Closed { token: self.0 }])
                .map(|()| draft.follow_with_barrier()),
            Err(Fenced::Closed { .. }) => Ok(()),
            Err(fenced) => Err(ClaimError::NotHeld(fenced).into()),
        }
    }

    fn finish(&self, (): (), _: &mut Done<'_>) -> Result<(), JournalError> {
        Ok(())
    }
}

pub(super) struct ForgetAfter {
    pub(super) owner: Token,
    pub(super) age: Duration,
}

impl Request for ForgetAfter {
    type Staged = ();
    type Output = ();

    // A draft does not see a new age until it is committed.
    const ENDS_GROUP: bool = true;

    fn stage(&self, draft: &mut Draft<'_>) -> Result<(), JournalError> {
        let (environment, age) = (self.owner.environment(), self.age);
        draft.check_owner(self.owner)?;
        match draft.fold.age(environment).unwrap_or(Duration::MAX) == age {
            true => Ok(()),
            false => draft.write([Event::ForgetAfter { environment, age }]),
        }
    }

    fn finish(&self, (): (), _: &mut Done<'_>) -> Result<(), JournalError> {
        Ok(())
    }
}
