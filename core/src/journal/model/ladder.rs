//! The state that a history of events adds up to.

use core::fmt;

use super::event::Event;
use super::rules::{Change, Fingerprint, Source, Standing, View, judge};
use super::violation::{AttemptStage, STAGES, Violation};
use crate::fencing::{ActionKey, Attempt, AttemptKey, EnvironmentId, History, Tenure};
use crate::storage::{Linked, Links, List, Map, Slot, Storage, TableFull};

/// The retention that forgets nothing.
pub(in crate::journal) const UNLIMITED: u32 = u32::MAX;

/// Every environment's epoch, and how far each action has climbed: admitted, prepared, observed.
///
/// This is a pure machine, and the one that a journal folds its events into. It forgets nothing
/// unless an [`Event::Retention`] says how many settled actions to keep. On
/// [`Fixed<N>`](crate::storage::Fixed) storage it has room for `N` environments and `N` actions,
/// and then refuses new ones. With a retention, it has room for `N` unsettled attempts besides.
///
/// ```
/// use tidegate_core::journal::{AttemptStage, Event, Ladder, Violation};
/// use tidegate_core::{Digest, fencing::*, storage::Fixed};
///
/// let token = Token::new(EnvironmentId::from_name("valve"), Epoch::FIRST);
/// let attempt = ActionKey::new(RunId::from_name("boot"), ActionId::from_name("open")).attempt(Attempt::FIRST);
/// let key = EffectKey::new(attempt, Digest::of(b"30%"), token);
///
/// let mut ladder = Ladder::<Fixed<8>>::new();
/// ladder.apply(&Event::Claimed { token, name: "valve" })?;
/// ladder.apply(&Event::Admitted { key, name: "open", note: b"" })?;
/// ladder.apply(&Event::Prepared { attempt })?;
///
/// let again = ladder.apply(&Event::Prepared { attempt });
/// assert_eq!(again, Err(Violation::OutOfOrder { attempt, stage: AttemptStage::Prepared }));
/// # Ok::<(), Violation>(())
/// ```
pub struct Ladder<S: Storage> {
    pub(in crate::journal) environments: Map<EnvironmentId, Tenure, S>,
    pub(in crate::journal) unsettled: Map<ActionKey, Standing, S>,
    pub(in crate::journal) settled: Map<ActionKey, Settled, S>,
    /// The settled actions, oldest first.
    by_age: List,
    retention: u32,
    /// How many actions are at each stage.
    pub(in crate::journal) counts: [usize; STAGES],
}

/// A [`Standing`] without what only an unsettled attempt needs: there may be millions.
pub(in crate::journal) struct Settled {
    fingerprint: Fingerprint,
    admitted_at: u64,
    pub(in crate::journal) settled_at: u64,
    attempt: Attempt,
    stage: AttemptStage,
    links: Links,
}

impl Linked for Settled {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl<S: Storage> Ladder<S> {
    pub(in crate::journal) const CAPACITY: usize = Map::<ActionKey, Settled, S>::CAPACITY;
    const FULL: TableFull = TableFull {
        capacity: Self::CAPACITY,
    };

    /// A ladder with no history.
    pub const fn new() -> Self {
        Self {
            environments: Map::new(),
            unsettled: Map::new(),
            settled: Map::new(),
            by_age: List::EMPTY,
            retention: UNLIMITED,
            counts: [0; STAGES],
        }
    }

    /// Adds `event` to the history.
    ///
    /// # Errors
    ///
    /// If the history does not allow it. The ladder is unchanged.
    pub fn apply(&mut self, event: &Event<'_>) -> Result<(), Violation> {
        self.apply_at(0, event, Source::Log)
    }

    /// An action's latest attempt and its stage, unless it was never admitted or has been
    /// forgotten.
    pub fn latest(&self, action: ActionKey) -> Option<(Attempt, AttemptStage)> {
        self.standing(action)
            .map(|standing| (standing.attempt, standing.stage))
    }

    /// The attempts that have not settled, in no particular order.
    pub fn unsettled(&self) -> impl Iterator<Item = (AttemptKey, AttemptStage)> {
        self.unsettled
            .iter()
            .map(|(action, standing)| (action.attempt(standing.attempt), standing.stage))
    }

    /// How many remembered actions have their latest attempt at `stage`.
    pub fn count(&self, stage: AttemptStage) -> usize {
        self.counts[stage as usize]
    }

    /// How many settled actions are remembered at most. `u32::MAX` is all of them.
    pub fn retention(&self) -> u32 {
        self.retention
    }

    /// What [`Broker::adopt`](crate::fencing::Broker::adopt) needs to know about an environment.
    pub fn history(&self, environment: EnvironmentId) -> History {
        match self.tenure(environment) {
            Some(tenure) => History::Claimed(tenure.epoch),
            None if self.environments.len() == 0 => History::Empty,
            None => History::OtherEnvironments,
        }
    }

    #[inline]
    pub(in crate::journal) fn apply_at(
        &mut self,
        sequence: u64,
        event: &Event<'_>,
        source: Source,
    ) -> Result<(), Violation> {
        let full = |full: TableFull| Violation::TableFull {
            capacity: full.capacity,
        };
        match judge(self, sequence, event, source)? {
            Change::Nothing => Ok(()),
            Change::Environment(environment, tenure) => self
                .environments
                .set(environment, tenure)
                .map(drop)
                .map_err(full),
            Change::Action(action, standing) if standing.stage.is_settled() => {
                self.settle(action, &standing, source).map_err(full)
            }
            Change::Action(action, standing) => self.climb(action, standing).map_err(full),
            Change::Retention(actions) => {
                if !Self::can_retain(actions.get()) {
                    return Err(full(Self::FULL));
                }
                self.retention = actions.get();
                self.forget_down_to(self.retention);
                Ok(())
            }
        }
    }

    #[inline]
    fn climb(&mut self, action: ActionKey, standing: Standing) -> Result<(), TableFull> {
        if let Some(slot) = self.unsettled.find(&action) {
            let before = core::mem::replace(self.unsettled.value_mut(slot), standing);
            self.counts[before.stage as usize] -= 1;
        } else {
            // An action is refused while it has done nothing, not when its outcome finds no room.
            let room = self.settled.len() + self.unsettled.len() < Self::CAPACITY;
            if !room && self.retention == UNLIMITED && self.settled.find(&action).is_none() {
                return Err(Self::FULL);
            }
            self.unsettled.set(action, standing)?;
            self.forget(action);
        }
        self.counts[standing.stage as usize] += 1;
        Ok(())
    }

    #[inline]
    fn settle(
        &mut self,
        action: ActionKey,
        standing: &Standing,
        source: Source,
    ) -> Result<(), TableFull> {
        self.forget(action);
        // A snapshot holds only what was remembered, and may state the retention after it.
        if source == Source::Log {
            self.forget_down_to(self.retention - 1);
        }
        let Standing {
            fingerprint,
            admitted_at,
            marked_at: settled_at,
            attempt,
            stage,
            ..
        } = *standing;
        let settled = Settled {
            fingerprint,
            admitted_at,
            settled_at,
            attempt,
            stage,
            links: Links::default(),
        };
        let slot = self.settled.set(action, settled)?;
        self.by_age.push_back(self.settled.table(), slot);
        self.counts[stage as usize] += 1;
        if let Some(slot) = self.unsettled.find(&action) {
            self.counts[self.unsettled.value_mut(slot).stage as usize] -= 1;
            self.unsettled.remove(slot);
        }
        Ok(())
    }

    pub(in crate::journal) fn can_retain(actions: u32) -> bool {
        actions == UNLIMITED || u64::from(actions) <= Self::CAPACITY as u64
    }

    /// Notes that an action which a record has just settled was withdrawn, and never prepared.
    #[cfg(feature = "std")]
    pub(in crate::journal) fn mark_withdrawn(&mut self, action: ActionKey) {
        if let Some(slot) = self.settled.find(&action) {
            let before = core::mem::replace(
                &mut self.settled.value_mut(slot).stage,
                AttemptStage::Withdrawn,
            );
            self.counts[before as usize] -= 1;
            self.counts[AttemptStage::Withdrawn as usize] += 1;
        }
    }

    /// Forgets an action if it is settled.
    #[inline]
    pub(in crate::journal) fn forget(&mut self, action: ActionKey) {
        if let Some(slot) = self.settled.find(&action) {
            self.remove(slot);
        }
    }

    #[inline]
    fn forget_down_to(&mut self, actions: u32) {
        while self.settled.len() as u64 > actions.into()
            && let Some(oldest) = self.by_age.front()
        {
            self.remove(oldest);
        }
    }

    #[inline]
    fn remove(&mut self, slot: Slot) {
        self.by_age.unlink(self.settled.table(), slot);
        self.counts[self.settled.value_mut(slot).stage as usize] -= 1;
        self.settled.remove(slot);
    }
}

impl<S: Storage> View for Ladder<S> {
    #[inline]
    fn standing(&self, action: ActionKey) -> Option<Standing> {
        self.unsettled.get(&action).copied().or_else(|| {
            let &Settled {
                fingerprint,
                admitted_at,
                settled_at,
                attempt,
                stage,
                ..
            } = self.settled.get(&action)?;
            Some(Standing {
                attempt,
                stage,
                fingerprint,
                token: None,
                strikes: 0,
                admitted_at,
                marked_at: settled_at,
            })
        })
    }

    #[inline]
    fn tenure(&self, environment: EnvironmentId) -> Option<Tenure> {
        self.environments.get(&environment).copied()
    }
}

impl<S: Storage> Default for Ladder<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> fmt::Debug for Ladder<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ladder")
            .field("environments", &self.environments.len())
            .field("unsettled", &self.unsettled.len())
            .field("settled", &self.settled.len())
            .finish_non_exhaustive()
    }
}
