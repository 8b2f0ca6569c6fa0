//! The state that a history of events adds up to.

use core::fmt;

use super::rules::{Change, Fingerprint, Source, Standing, View, judge};
use super::{AttemptStage, Event, Violation};
use crate::fencing::{ActionKey, Attempt, AttemptKey, EnvironmentId, History, Map, Tenure};
use crate::storage::{Linked, Links, List, Slot, Storage, TableFull};

/// How many settled actions are remembered, unless an [`Event::Retention`] says otherwise.
pub const DEFAULT_RETENTION: u32 = 1_000_000;

/// Every environment's epoch, and how far each action has climbed: admitted, prepared, observed.
///
/// This is a pure machine, and the one that a journal folds its events into. It keeps every environment, every
/// unsettled attempt, and the most recently settled actions. On [`Fixed<N>`](crate::storage::Fixed) storage it has
/// room for `N` of each.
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
    pub(super) environments: Map<EnvironmentId, Tenure, S>,
    pub(super) unsettled: Map<ActionKey, Standing, S>,
    pub(super) settled: Map<ActionKey, Settled, S>,
    /// The settled actions, oldest first.
    by_age: List,
    retention: usize,
    /// How many actions are at each stage.
    pub(super) counts: [usize; 6],
}

/// A [`Standing`] without what only an unsettled attempt needs: there may be millions.
pub(super) struct Settled {
    fingerprint: Fingerprint,
    pub(super) admitted_at: u64,
    settled_at: u64,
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
    pub(super) const CAPACITY: usize = Map::<ActionKey, Settled, S>::CAPACITY;

    /// A ladder with no history.
    pub const fn new() -> Self {
        let small = (Self::CAPACITY as u64) < DEFAULT_RETENTION as u64;
        Self {
            environments: Map::new(),
            unsettled: Map::new(),
            settled: Map::new(),
            by_age: List::EMPTY,
            retention: if small {
                Self::CAPACITY
            } else {
                DEFAULT_RETENTION as usize
            },
            counts: [0; 6],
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

    /// An action's latest attempt and its stage, unless it was never admitted or has been forgotten.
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

    /// How many settled actions are remembered at most.
    pub fn retention(&self) -> u32 {
        // It was given as a `u32`, or is less than the default.
        self.retention as u32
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
    pub(super) fn apply_at(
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
            Change::Environment(environment, tenure) => {
                self.environments.set(environment, tenure).map_err(full)
            }
            Change::Action(action, standing) if standing.stage.is_settled() => {
                self.settle(action, &standing, source).map_err(full)
            }
            Change::Action(action, standing) => self.climb(action, standing).map_err(full),
            Change::Retention(actions) => {
                let fits = usize::try_from(actions.get())
                    .ok()
                    .filter(|actions| *actions <= Self::CAPACITY);
                self.retention = fits.ok_or(Violation::TableFull {
                    capacity: Self::CAPACITY,
                })?;
                self.forget_down_to(self.retention);
                Ok(())
            }
        }
    }

    #[inline]
    fn climb(&mut self, action: ActionKey, standing: Standing) -> Result<(), TableFull> {
        if let Some(slot) = self.unsettled.find(&action) {
            let before = core::mem::replace(&mut self.unsettled.table[slot].1, standing);
            self.counts[before.stage as usize] -= 1;
        } else {
            self.unsettled.add(action, standing)?;
            if let Some(slot) = self.settled.find(&action) {
                self.forget(slot);
            }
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
        // A snapshot holds only what was remembered, and may state the retention after it.
        if source == Source::Log {
            self.forget_down_to(self.retention.saturating_sub(1));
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
        let slot = self.settled.add(action, settled)?;
        self.by_age.push_back(&mut self.settled.table, slot);
        self.counts[stage as usize] += 1;
        if let Some(slot) = self.unsettled.find(&action) {
            self.counts[self.unsettled.remove(slot).stage as usize] -= 1;
        }
        Ok(())
    }

    #[inline]
    fn forget_down_to(&mut self, actions: usize) {
        while let Some(oldest) = self.by_age.front().filter(|_| self.settled.len() > actions) {
            self.forget(oldest);
        }
    }

    #[inline]
    fn forget(&mut self, slot: Slot) {
        self.by_age.unlink(&mut self.settled.table, slot);
        self.counts[self.settled.remove(slot).stage as usize] -= 1;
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
