//! The commits before a reconciler runs: list the unknown attempts, and take them up in groups.

use alloc::vec::Vec;

use super::draft::Draft;
use super::finish::{Ending, Running};
use super::request::{Done, Request};
use super::rules::View;
use super::{AttemptStage, Event, JournalError, Unknown, Violation};
use crate::fencing::{EffectKey, Tenure, Token};

/// Withdraws the intents that earlier owners left, and lists the environment's unknowns.
pub(super) struct Survey(pub(super) Token);

impl Survey {
    /// Any more wait for the next round, or for a dispatch of their action.
    const WITHDRAWALS: usize = 8192;
}

impl Request for Survey {
    type Staged = ();
    type Output = Vec<Unknown>;

    const ENDS_GROUP: bool = true;

    fn payload_len(&self) -> usize {
        Self::WITHDRAWALS * 64
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<(), JournalError> {
        let environment = self.0.environment();
        Tenure::check(draft.tenure(environment), self.0).map_err(Violation::Fenced)?;
        let is_earlier =
            |token: Token| token.environment() == environment && token.epoch() < self.0.epoch();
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
        draft.write(stale.iter().copied())
    }

    fn finish(&self, (): (), Done { engine, .. }: Done<'_>) -> Result<Vec<Unknown>, JournalError> {
        let unknowns = engine
            .fold
            .unknowns(&mut *engine.store, |attempt, environment| {
                environment == self.0.environment() && !engine.running.contains_key(&attempt)
            });
        engine.checked(unknowns)
    }
}

/// Records that a reconciler is about to look at the first few of some attempts, and parks those that are due.
///
/// A crash is a strike against the whole group. So an attempt goes alone if it has a strike, or if one would park it.
pub(super) struct Examine {
    pub(super) owner: Token,
    pub(super) keys: Vec<EffectKey>,
    pub(super) park_after: u8,
}

impl Examine {
    /// Also the most attempts that one crash sends the slow way.
    pub(super) const GROUP: usize = 64;
}

pub(super) enum Examination<T> {
    Open(T),
    /// It has been settled or taken up since it was listed.
    Needless,
    Parked,
}

impl Request for Examine {
    /// The number of each attempt's intent.
    type Staged = Vec<Examination<u64>>;
    /// Each attempt, and whether the store's lock proves its owner dead. There is at least one.
    type Output = Vec<Examination<(Running, bool)>>;

    const ENDS_GROUP: bool = true;

    fn payload_len(&self) -> usize {
        self.keys.len() * 64
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Self::Staged, JournalError> {
        Tenure::check(draft.tenure(self.owner.environment()), self.owner)
            .map_err(Violation::Fenced)?;
        let (mut group, mut events, mut any_open) = (Vec::new(), Vec::new(), false);
        for key in &self.keys {
            let attempt = key.attempt();
            let same = draft.standing(attempt.action());
            let same = same
                .filter(|now| now.attempt == attempt.number() && now.token == Some(key.token()));
            match same.filter(|now| now.stage.is_unknown() && !draft.is_running(attempt)) {
                None => group.push(Examination::Needless),
                Some(now) if now.stage == AttemptStage::Parked => group.push(Examination::Parked),
                Some(now) if now.strikes >= self.park_after => {
                    events.push(Event::Parked { attempt });
                    group.push(Examination::Parked);
                }
                Some(now) => {
                    let alone = now.strikes > 0 || self.park_after == 1;
                    if !(alone && any_open) {
                        events.push(Event::Examining { attempt });
                        group.push(Examination::Open(now.admitted_at));
                        any_open = true;
                    }
                    if alone {
                        break;
                    }
                }
            }
        }
        if !events.is_empty() {
            draft.write(events.iter().copied())?;
        }
        Ok(group)
    }

    fn finish(&self, staged: Self::Staged, done: Done<'_>) -> Result<Self::Output, JournalError> {
        let group = staged.into_iter().zip(&self.keys);
        let group = group.map(|(examination, key)| match examination {
            Examination::Open(admitted_at) => {
                let orphaned = done.engine.orphans.contains(&admitted_at);
                let done = Done {
                    engine: &mut *done.engine,
                    ..done
                };
                Examination::Open((Running::new(*key, Ending::Inconclusive, done), orphaned))
            }
            Examination::Needless => Examination::Needless,
            Examination::Parked => Examination::Parked,
        });
        Ok(group.collect())
    }
}
