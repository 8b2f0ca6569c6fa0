//! The commit before an effect, and a look at an action without one.

use alloc::sync::Arc;

use crate::fencing::ActionKey;
use crate::journal::backend::{Begun, Ending, Intent, Plan, Retention};
use crate::journal::engine::Draft;
use crate::journal::model::{AttemptStage, Details, Event, Record};
use crate::journal::queue::{Done, Request};
use crate::journal::values::{ActionStatus, JournalError};

/// Admits and prepares the next attempt at an action, in one batch.
pub(super) struct Begin(pub(super) Arc<Intent>);

impl Request for Begin {
    type Staged = Begun;
    type Output = Begun;

    fn payload_len(&self) -> usize {
        self.0.action.name.len() + self.0.action.note.len()
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Begun, JournalError> {
        let Intent { key, token, .. } = *self.0;
        draft.check_owner(token)?;
        let found = draft.status(key)?;
        // An action ages by the rule of the environment that it was done in.
        let environment = found
            .as_ref()
            .map_or(token, |found| found.key.token())
            .environment();
        let is_current = |token| draft.check_owner(token).is_ok();
        let plan = self.0.plan(
            found.as_ref(),
            draft.retention(environment),
            draft.now,
            is_current,
        )?;
        let mut status = match (plan, found) {
            (Plan::Prepare(status), Some(found)) => {
                let attempt = found.key.attempt();
                let withdrawal = Event::Withdrawn { attempt };
                prepare(
                    draft,
                    &status,
                    (found.stage == AttemptStage::Admitted).then_some(withdrawal),
                )?;
                status
            }
            (Plan::Prepare(status) | Plan::Replace(status), _) => {
                draft.afresh(key, |draft| prepare(draft, &status, None))?;
                status
            }
            (Plan::Resend, Some(found)) => {
                let attempt = found.key.attempt();
                draft.write([Event::Resent { attempt, token }])?;
                return Ok(Begun::Resent(Arc::new(found)));
            }
            (_, found) => {
                return found
                    .map(Arc::new)
                    .map(Begun::Found)
                    .ok_or(JournalError::Contended);
            }
        };
        (status.stage, status.sequence) = (AttemptStage::Prepared, draft.next_sequence() - 2);
        Ok(Begun::Prepared(Arc::new(status)))
    }

    fn finish(&self, begun: Begun, _: &mut Done<'_>) -> Result<Begun, JournalError> {
        Ok(begun)
    }

    fn fail(&self, begun: Begun, error: JournalError) -> Result<Begun, JournalError> {
        match (begun, &error) {
            (Begun::Prepared(status), JournalError::InDoubt(_)) => {
                Ok(Begun::InDoubt(status, Ending::Unsent, error))
            }
            _ => Err(error),
        }
    }
}

fn prepare(
    draft: &mut Draft<'_>,
    status: &ActionStatus,
    first: Option<Event<'static>>,
) -> Result<(), JournalError> {
    let (intent, attempt) = (status.record(), status.key.attempt());
    let plain = |event| Record {
        event,
        details: Details::NONE,
        ..intent
    };
    draft.write_records(|| {
        first
            .map(plain)
            .into_iter()
            .chain([intent, plain(Event::Prepared { attempt })])
    })
}

pub(super) struct LookUp(pub(super) ActionKey);

impl Request for LookUp {
    type Staged = Option<ActionStatus>;
    type Output = Option<ActionStatus>;

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Self::Staged, JournalError> {
        Ok(draft.status(self.0)?.filter(|status| {
            !Retention::has_expired(draft.fold.age(status.key.environment()), status, draft.now)
        }))
    }

    fn finish(&self, status: Self::Staged, _: &mut Done<'_>) -> Result<Self::Output, JournalError> {
        Ok(status)
    }
}
