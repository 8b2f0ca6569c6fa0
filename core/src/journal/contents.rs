//! What a source holds, read without the ladder's rules so that gaps do no harm.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::num::NonZeroU32;
use core::ops::RangeInclusive;
use core::time::Duration;

use crate::Digest;
use crate::fencing::{ActionKey, EffectKey, EnvironmentId, Epoch, JournalId, Token};
use crate::hash::HashMap;
use crate::journal::format::{Batch, Chain, Damage, Kind};
use crate::journal::model::{AttemptStage, Event, Record, Seal};
use crate::journal::values::{ANY_PAYLOAD, ActionStatus};

/// The state of the log. What is in the index is streamed, and not held here.
pub(in crate::journal) struct Contents {
    pub(in crate::journal) id: Option<JournalId>,
    pub(in crate::journal) seal: Option<(Seal, u64)>,
    pub(in crate::journal) retention: Option<NonZeroU32>,
    pub(in crate::journal) environments: BTreeMap<EnvironmentId, Owned>,
    pub(in crate::journal) actions: HashMap<ActionKey, ActionStatus>,
    /// The events that could not be read.
    pub(in crate::journal) gaps: Vec<Gap>,
    /// The number and the time of the last event.
    pub(in crate::journal) last: (u64, u64),
    /// `None` when it is salvaging.
    chain: Option<Chain>,
    /// The hash of the batch before, which the next one must name.
    link: Digest,
    /// What follows is in the order in which it happened, as a snapshot and a copy are not.
    is_in_time_order: bool,
}

/// Events that a salvage could not read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    events: RangeInclusive<u64>,
    millis: Option<(u64, u64)>,
}

impl Gap {
    /// Their numbers.
    pub fn events(&self) -> RangeInclusive<u64> {
        self.events.clone()
    }

    /// When they were written, since the Unix epoch. It is `None` if they may be of any age.
    pub fn unix_times(&self) -> Option<RangeInclusive<Duration>> {
        self.millis
            .map(|(from, to)| Duration::from_millis(from)..=Duration::from_millis(to))
    }
}

pub(in crate::journal) struct Owned {
    pub(in crate::journal) name: String,
    pub(in crate::journal) epoch: Epoch,
    pub(in crate::journal) is_open: bool,
    pub(in crate::journal) age: Option<Duration>,
}

impl Contents {
    pub(in crate::journal) fn new(allows_gaps: bool) -> Self {
        Self {
            id: None,
            seal: None,
            retention: None,
            environments: BTreeMap::new(),
            actions: HashMap::default(),
            gaps: Vec::new(),
            last: (0, 0),
            chain: (!allows_gaps).then_some(Chain::START),
            link: Chain::START.tail().head(),
            is_in_time_order: false,
        }
    }

    pub(in crate::journal) fn push(&mut self, batch: &Batch<'_>) -> Result<(), Damage> {
        if let Some(chain) = &mut self.chain {
            chain.push(batch)?;
        } else if batch.sequence() <= self.last.0 {
            // A copy of an earlier batch, inside a note or a receipt.
            return Ok(());
        }
        let mut gap = (batch.parent().head() != self.link).then_some(self.last.0 + 1);
        let read = batch.try_for_each(|record| {
            if let Some(from) = gap.take() {
                self.gaps.push(Gap {
                    events: from..=from.max(record.sequence - 1),
                    millis: self
                        .is_in_time_order
                        .then_some((self.last.1, record.millis)),
                });
            }
            self.take(&record);
            Ok::<(), Damage>(())
        });
        (self.link, self.last.0) = (batch.position().head(), batch.sequence());
        let is_arriving = matches!(self.seal, Some((Seal::Arriving, _)));
        self.is_in_time_order = batch.kind() != Kind::Snapshot && !is_arriving;
        read
    }

    pub(in crate::journal) fn allows_gaps(&self) -> bool {
        self.chain.is_none()
    }

    pub(in crate::journal) fn finish(&self) -> Result<(), Damage> {
        self.chain.as_ref().map_or(Ok(()), Chain::finish)
    }

    /// Learns of an environment, or of a later epoch of it.
    pub(in crate::journal) fn see(&mut self, token: Token) -> &mut Owned {
        let fresh = || Owned {
            name: String::new(),
            epoch: token.epoch(),
            is_open: true,
            age: None,
        };
        let owned = self
            .environments
            .entry(token.environment())
            .or_insert_with(fresh);
        owned.epoch = owned.epoch.max(token.epoch());
        owned
    }

    fn take(&mut self, record: &Record<'_>) {
        self.last.1 = self.last.1.max(record.millis);
        match record.event {
            Event::Claimed { token, name } => {
                let owned = self.see(token);
                (owned.name, owned.is_open) = (name.into(), true);
            }
            Event::Closed { token } => self.see(token).is_open = false,
            Event::ForgetAfter { environment, age } => {
                self.see(Token::new(environment, Epoch::FIRST)).age = Some(age);
            }
            Event::Retention { actions } => self.retention = Some(actions),
            Event::Identified { id } => self.id = Some(id),
            Event::Sealed { seal, transfer } => {
                self.seal = Some((seal, transfer));
                if seal != Seal::MovedAway {
                    self.gaps.iter_mut().for_each(|gap| gap.millis = None);
                }
            }
            _ => {}
        }
        if let Some(status) = ActionStatus::begun_by(record) {
            self.see(status.key.token());
            self.actions.insert(status.key.action(), status);
        } else if let Some(attempt) = record.event.attempt() {
            // Its intent was in a gap. The run of an action that names none is its environment's.
            let own = EnvironmentId::new(attempt.action().run().get())
                .filter(|id| self.environments.contains_key(id));
            let Some(environment) = own
                .or(self.environments.keys().next().copied())
                .or(EnvironmentId::new(attempt.action().run().get()))
            else {
                return;
            };
            let token = Token::new(
                environment,
                self.see(Token::new(environment, Epoch::FIRST)).epoch,
            );
            let nameless = || ActionStatus {
                stage: AttemptStage::Prepared,
                ..ActionStatus::bare(
                    EffectKey::new(attempt, ANY_PAYLOAD, token),
                    record.sequence,
                    record.millis,
                )
            };
            let status = self
                .actions
                .entry(attempt.action())
                .or_insert_with(nameless);
            if status.key.attempt() != attempt {
                let key = EffectKey::new(attempt, status.key.digest(), status.key.token());
                (status.key, status.stage, status.outcome) = (key, AttemptStage::Prepared, None);
            }
            status.advance(record);
        }
    }
}
