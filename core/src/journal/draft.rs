//! The batch being put together, judged against the committed state without touching it.

use alloc::vec::Vec;
use std::time::SystemTime;

use hashbrown::HashMap;

use super::batch::Builder;
use super::fold::Fold;
use super::rules::{Change, Source, Standing, View, judge};
use super::{Event, JournalError, Ladder, Record, Settlement, StoreError, Violation};
use crate::fencing::{
    ActionKey, Attempt, AttemptKey, EffectKey, EnvironmentId, History, Tenure, Token,
};
use crate::storage::Growable;

/// What a [`Draft`] keeps from one batch to the next.
pub(super) struct Scratch {
    pub(super) builder: Builder,
    /// Attempts that dispatches prepare in this batch.
    pub(super) begun: Vec<EffectKey>,
    /// Actions that this process saw applied after they had been settled as not applied. The journal cannot say so.
    pub(super) disputed: HashMap<ActionKey, Settlement>,
    actions: HashMap<ActionKey, Standing>,
    environments: HashMap<EnvironmentId, Tenure>,
    undo: Vec<Undo>,
}

enum Undo {
    Action(ActionKey, Option<Standing>),
    Environment(EnvironmentId, Option<Tenure>),
}

impl Scratch {
    pub(super) fn new(writer: u64) -> Self {
        Self {
            builder: Builder::new(writer),
            begun: Vec::new(),
            disputed: HashMap::new(),
            actions: HashMap::new(),
            environments: HashMap::new(),
            undo: Vec::new(),
        }
    }
}

pub(super) struct Draft<'a> {
    pub(super) fold: &'a Fold,
    /// Attempts whose effect or reconciler is running in this process.
    pub(super) running: &'a mut HashMap<AttemptKey, Token>,
    pub(super) scratch: &'a mut Scratch,
    stopped: Option<&'a StoreError>,
    millis: u64,
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        fold: &'a Fold,
        running: &'a mut HashMap<AttemptKey, Token>,
        scratch: &'a mut Scratch,
        stopped: Option<&'a StoreError>,
    ) -> Self {
        scratch.builder.clear();
        scratch.begun.clear();
        scratch.actions.clear();
        scratch.environments.clear();
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            fold,
            running,
            scratch,
            stopped,
            millis: since_epoch.as_millis() as u64,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.scratch.builder.count() == 0
    }

    /// Adds all of `events`, or none.
    pub(super) fn write<'e>(
        &mut self,
        events: impl IntoIterator<Item = Event<'e>> + Clone,
    ) -> Result<(), JournalError> {
        if let Some(error) = self.stopped {
            return Err(JournalError::Poisoned(error.clone()));
        }
        let first = self.fold.tail().sequence() + u64::from(self.scratch.builder.count()) + 1;
        self.scratch.undo.clear();
        let judged = (first..)
            .zip(events.clone())
            .try_for_each(|(sequence, event)| self.try_on(sequence, &event));
        if let Err(refusal) = judged {
            self.roll_back();
            return Err(refusal.into());
        }
        for (sequence, event) in (first..).zip(events) {
            self.scratch.builder.push(&Record {
                sequence,
                millis: self.millis,
                event,
            });
        }
        Ok(())
    }

    /// Whether a prepared attempt is in somebody's hands here, rather than unknown.
    pub(super) fn is_running(&self, attempt: AttemptKey) -> bool {
        self.running.contains_key(&attempt)
            || self
                .scratch
                .begun
                .iter()
                .any(|key| key.attempt() == attempt)
    }

    /// An attempt that is still running here though somebody else has settled it, given the action's next.
    pub(super) fn overtaken(&self, next: AttemptKey) -> Option<AttemptKey> {
        if next.number() == Attempt::FIRST {
            // It can only have been settled and then forgotten. New actions are spared the search.
            return self.running.contains_key(&next).then_some(next);
        }
        let mut running = self.running.keys().copied();
        running.find(|attempt| attempt.action() == next.action())
    }

    pub(super) fn history(&self, environment: EnvironmentId) -> History {
        match self.tenure(environment) {
            Some(tenure) => History::Claimed(tenure.epoch),
            None if self.scratch.environments.is_empty() => self.fold.ladder.history(environment),
            None => History::OtherEnvironments,
        }
    }

    fn try_on(&mut self, sequence: u64, event: &Event<'_>) -> Result<(), Violation> {
        const CAPACITY: usize = Ladder::<Growable>::CAPACITY;
        let undo = match judge(self, sequence, event, Source::Log)? {
            Change::Action(action, now) => {
                Undo::Action(action, self.scratch.actions.insert(action, now))
            }
            Change::Environment(id, now) => {
                Undo::Environment(id, self.scratch.environments.insert(id, now))
            }
            Change::Retention(actions) if u64::from(actions.get()) > CAPACITY as u64 => {
                return Err(Violation::TableFull { capacity: CAPACITY });
            }
            Change::Retention(_) | Change::Nothing => return Ok(()),
        };
        self.scratch.undo.push(undo);
        Ok(())
    }

    fn roll_back(&mut self) {
        let Scratch {
            actions,
            environments,
            undo,
            ..
        } = &mut *self.scratch;
        while let Some(step) = undo.pop() {
            match step {
                Undo::Action(action, Some(before)) => _ = actions.insert(action, before),
                Undo::Action(action, None) => _ = actions.remove(&action),
                Undo::Environment(id, Some(before)) => _ = environments.insert(id, before),
                Undo::Environment(id, None) => _ = environments.remove(&id),
            }
        }
    }
}

impl View for Draft<'_> {
    fn standing(&self, action: ActionKey) -> Option<Standing> {
        self.scratch
            .actions
            .get(&action)
            .copied()
            .or_else(|| self.fold.ladder.standing(action))
    }

    fn tenure(&self, environment: EnvironmentId) -> Option<Tenure> {
        self.scratch
            .environments
            .get(&environment)
            .copied()
            .or_else(|| self.fold.ladder.tenure(environment))
    }
}
