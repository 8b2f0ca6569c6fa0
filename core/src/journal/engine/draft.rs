//! The batch being put together, judged against the committed state without touching it.

use alloc::vec::Vec;

use super::fold::Fold;
use super::lookup::Lookup;
use crate::fencing::{ActionKey, EnvironmentId, History, Tenure, Token};
use crate::hash::HashMap;
use crate::journal::backend::{Now, Retention};
use crate::journal::format::{Batch, Builder};
use crate::journal::model::{
    Change, Details, Event, Ladder, Record, Source, Standing, View, Violation, judge,
};
use crate::journal::store::StoreError;
use crate::journal::values::{ActionStatus, JournalError};
use crate::storage::Growable;

/// What a [`Draft`] keeps from one batch to the next.
pub(super) struct Scratch {
    pub(super) builder: Builder<Vec<u8>>,
    /// Whether a batch with only a barrier must follow this one.
    pub(super) needs_barrier: bool,
    /// An action that the store could not be asked about, and why.
    pub(super) unreadable: Option<(ActionKey, StoreError)>,
    /// What the draft has changed. `None` is an action that it has forgotten.
    actions: HashMap<ActionKey, Option<Standing>>,
    environments: HashMap<EnvironmentId, Tenure>,
    /// What the index has said of actions that are not in memory.
    indexed: HashMap<ActionKey, Option<Standing>>,
    undo: Vec<Undo>,
}

enum Undo {
    Action(ActionKey, Option<Option<Standing>>),
    Environment(EnvironmentId, Option<Tenure>),
}

impl Scratch {
    pub(super) fn new(writer: u64) -> Self {
        Self {
            builder: Builder::new(Vec::new(), writer),
            needs_barrier: false,
            unreadable: None,
            actions: HashMap::default(),
            environments: HashMap::default(),
            indexed: HashMap::default(),
            undo: Vec::new(),
        }
    }
}

pub(in crate::journal) struct Draft<'a> {
    pub(in crate::journal) fold: &'a Fold,
    pub(in crate::journal) now: Now,
    lookup: Lookup<'a>,
    scratch: &'a mut Scratch,
    pub(in crate::journal) writer: u64,
    /// Why nothing may be written, if so.
    refusal: Option<JournalError>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        lookup: Lookup<'a>,
        scratch: &'a mut Scratch,
        writer: u64,
        now: Now,
        refusal: Option<JournalError>,
    ) -> Self {
        scratch.builder.clear();
        scratch.needs_barrier = false;
        scratch.actions.clear();
        scratch.environments.clear();
        scratch.indexed.clear();
        Self {
            fold: lookup.fold,
            now,
            lookup,
            scratch,
            writer,
            refusal,
        }
    }

    pub(in crate::journal) fn is_empty(&self) -> bool {
        self.scratch.builder.count() == 0
    }

    /// The number that the next event will get.
    pub(in crate::journal) fn next_sequence(&self) -> u64 {
        self.fold.tail().sequence() + u64::from(self.scratch.builder.count()) + 1
    }

    /// A number that no other writer or event has, and that is not 0.
    pub(in crate::journal) fn unique(&self) -> u64 {
        (self.writer ^ self.next_sequence()).max(1)
    }

    /// Adds all of `events`, or none.
    pub(in crate::journal) fn write<'e>(
        &mut self,
        events: impl IntoIterator<Item = Event<'e>> + Clone,
    ) -> Result<(), JournalError> {
        let millis = self.now.wall;
        let record = move |event| Record {
            sequence: 0,
            millis,
            event,
            details: Details::NONE,
        };
        self.write_records(|| events.clone().into_iter().map(record))
    }

    /// Adds all of `records` under the next numbers, or none.
    pub(in crate::journal) fn write_records<'e, I: IntoIterator<Item = Record<'e>>>(
        &mut self,
        records: impl Fn() -> I,
    ) -> Result<(), JournalError> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        let (first, mut len) = (self.next_sequence(), self.scratch.builder.len());
        self.scratch.undo.clear();
        let judged = (first..).zip(records()).try_for_each(|(sequence, record)| {
            len += most_bytes(&record.event);
            self.try_on(sequence, &record.event)
        });
        let room = || {
            if len < Batch::MAX_LEN {
                Ok(())
            } else {
                Err(JournalError::Contended)
            }
        };
        judged
            .and_then(|()| room())
            .inspect_err(|_| self.roll_back())?;
        for (sequence, record) in (first..).zip(records()) {
            self.scratch.builder.push(&Record { sequence, ..record });
        }
        Ok(())
    }

    /// Stores a settled `status` in place of whatever came before.
    pub(in crate::journal) fn overrule(
        &mut self,
        mut status: ActionStatus,
    ) -> Result<(), JournalError> {
        status.millis = self.now.wall;
        self.write_records(|| [status.record()])
    }

    /// Runs `write` as if a settled action had never been heard of.
    pub(in crate::journal) fn afresh(
        &mut self,
        action: ActionKey,
        write: impl FnOnce(&mut Self) -> Result<(), JournalError>,
    ) -> Result<(), JournalError> {
        let before = self.scratch.actions.insert(action, None);
        write(self).inspect_err(|_| restore(&mut self.scratch.actions, action, before))
    }

    /// Has the batch followed by another, before anyone is told of it. Then damage to it can never
    /// pass for a torn write.
    pub(in crate::journal) fn follow_with_barrier(&mut self) {
        self.scratch.needs_barrier = true;
    }

    /// All that is known of an action, as of the events so far.
    pub(in crate::journal) fn status(
        &mut self,
        action: ActionKey,
    ) -> Result<Option<ActionStatus>, JournalError> {
        let status = match self.in_memory(action) {
            Some(Some(standing)) => self.lookup.load(&standing, self.scratch.builder.records()),
            Some(None) => Ok(None),
            None => self.consult_index(action),
        };
        if let Err(JournalError::Store(error)) = &status {
            self.scratch.unreadable = Some((action, error.clone()));
        }
        status
    }

    pub(in crate::journal) fn retention(&self, environment: EnvironmentId) -> Retention {
        Retention {
            age: self.fold.age(environment),
            ever_forgets: self.fold.ever_forgets(environment),
            unique: self.unique(),
        }
    }

    pub(in crate::journal) fn check_owner(&self, token: Token) -> Result<(), Violation> {
        Ok(Tenure::check(self.tenure(token.environment()), token)?)
    }

    pub(in crate::journal) fn history(&self, environment: EnvironmentId) -> History {
        match self.tenure(environment) {
            Some(tenure) => History::Claimed(tenure.epoch),
            None if self.scratch.environments.is_empty() => self.fold.ladder.history(environment),
            None => History::OtherEnvironments,
        }
    }

    fn in_memory(&self, action: ActionKey) -> Option<Option<Standing>> {
        let changed = self.scratch.actions.get(&action).copied();
        changed.or_else(|| self.fold.ladder.standing(action).map(Some))
    }

    fn consult_index(&mut self, action: ActionKey) -> Result<Option<ActionStatus>, JournalError> {
        if self.fold.indexed.through == 0 {
            return Ok(None);
        }
        let status = self.lookup.indexed(action)?;
        let standing = status.as_ref().map(|status| Standing {
            stage: status.stage,
            token: None,
            ..Standing::new(&status.key, status.sequence)
        });
        self.scratch.indexed.insert(action, standing);
        Ok(status)
    }

    fn try_on(&mut self, sequence: u64, event: &Event<'_>) -> Result<(), JournalError> {
        if let Some(action) = event.attempt().map(|attempt| attempt.action())
            && self.fold.indexed.through != 0
            && !matches!(event, Event::Settled { .. })
            && self.in_memory(action).is_none()
            && !self.scratch.indexed.contains_key(&action)
        {
            self.status(action)?;
        }
        let undo = match judge(self, sequence, event, Source::Log)? {
            Change::Action(action, now) => {
                Undo::Action(action, self.scratch.actions.insert(action, Some(now)))
            }
            Change::Environment(id, now) => {
                Undo::Environment(id, self.scratch.environments.insert(id, now))
            }
            Change::Retention(actions) if !Ladder::<Growable>::can_retain(actions.get()) => {
                let capacity = Ladder::<Growable>::CAPACITY;
                return Err(Violation::TableFull { capacity }.into());
            }
            Change::Retention(_) | Change::Nothing => return Ok(()),
        };
        self.scratch.undo.push(undo);
        Ok(())
    }

    fn roll_back(&mut self) {
        while let Some(step) = self.scratch.undo.pop() {
            match step {
                Undo::Action(action, before) => restore(&mut self.scratch.actions, action, before),
                Undo::Environment(id, before) => {
                    restore(&mut self.scratch.environments, id, before);
                }
            }
        }
    }
}

impl View for Draft<'_> {
    fn standing(&self, action: ActionKey) -> Option<Standing> {
        self.in_memory(action)
            .or_else(|| self.scratch.indexed.get(&action).copied())?
    }

    fn tenure(&self, environment: EnvironmentId) -> Option<Tenure> {
        let changed = self.scratch.environments.get(&environment).copied();
        changed.or_else(|| self.fold.ladder.tenure(environment))
    }
}

fn restore<K: Eq + core::hash::Hash, V>(map: &mut HashMap<K, V>, key: K, before: Option<V>) {
    match before {
        Some(before) => map.insert(key, before),
        None => map.remove(&key),
    };
}

/// An upper bound on an event's size. Its ids, digests, numbers and tenant come to under 400 bytes.
fn most_bytes(event: &Event<'_>) -> usize {
    match event {
        Event::Claimed { name, .. } => 400 + name.len(),
        Event::Admitted { name, note, .. } => 400 + name.len() + note.len(),
        Event::Observed { receipt, .. } => 100 + receipt.len(),
        Event::Settled {
            name,
            note,
            receipt,
            ..
        } => 400 + name.len() + note.len() + receipt.len(),
        _ => 100,
    }
}
