//! What a journal reports about itself.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::fencing::{ActionKey, EnvironmentId, Epoch, JournalId};
use crate::journal::format::Position;
use crate::journal::model::{AttemptStage, STAGES, Seal};
use crate::journal::store::{Durability, StoreError};

/// An append is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub(in crate::journal) position: Position,
    pub(in crate::journal) durability: Durability,
}

impl Ack {
    /// The end of the batch that holds the events, which concurrent appends may share.
    pub fn position(&self) -> Position {
        self.position
    }

    /// What the events survive.
    pub fn durability(&self) -> Durability {
        self.durability
    }
}

/// A journal's state at one moment.
#[derive(Clone, Debug)]
pub struct Status {
    pub(in crate::journal) tail: Position,
    pub(in crate::journal) environments: Vec<EnvironmentStatus>,
    pub(in crate::journal) counts: [usize; STAGES],
    pub(in crate::journal) id: Option<JournalId>,
    pub(in crate::journal) seal: Option<Seal>,
    pub(in crate::journal) ran_twice: Vec<ActionKey>,
    pub(in crate::journal) retention: u32,
    pub(in crate::journal) stored_bytes: u64,
    pub(in crate::journal) contradictions: u64,
    pub(in crate::journal) compaction_error: Option<StoreError>,
}

impl Status {
    /// The end of the last batch. PostgreSQL has no chain, so there its head is all zeros.
    pub fn tail(&self) -> Position {
        self.tail
    }

    /// The journal's id, which it has from its first claim at the latest.
    pub fn id(&self) -> Option<JournalId> {
        self.id
    }

    /// Why it cannot be written to, if it is a backup or either end of a move.
    pub fn seal(&self) -> Option<Seal> {
        self.seal
    }

    /// The actions that ran again, or may have, because an attempt was taken for not applied and
    /// then turned out to be applied. Each stays here until it is
    /// [amended](crate::journal::Journal::amend).
    pub fn ran_twice(&self) -> &[ActionKey] {
        &self.ran_twice
    }

    /// Every environment ever claimed, by name and then by id.
    pub fn environments(&self) -> &[EnvironmentStatus] {
        &self.environments
    }

    /// How many remembered actions have their latest attempt at `stage`. On PostgreSQL, a count
    /// that took half a second or more is reused for 20 times as long as it took.
    pub fn count(&self, stage: AttemptStage) -> usize {
        self.counts[stage as usize]
    }

    /// How many settled actions are remembered at most. `u32::MAX` is all of them.
    pub fn retention(&self) -> u32 {
        self.retention
    }

    /// The size of the batches, without the index or anything else that the store adds.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    /// How many outcomes have contradicted a settlement since opening. A late *applied* replaces
    /// the settlement, and any other is refused.
    pub fn contradictions(&self) -> u64 {
        self.contradictions
    }

    /// Why the last compaction failed, if it did. It is tried again as the journal grows.
    pub fn compaction_error(&self) -> Option<&StoreError> {
        self.compaction_error.as_ref()
    }
}

/// The latest claim on an environment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvironmentStatus {
    pub(in crate::journal) name: String,
    pub(in crate::journal) id: EnvironmentId,
    pub(in crate::journal) epoch: Epoch,
    pub(in crate::journal) open: bool,
    pub(in crate::journal) members: Vec<Epoch>,
    pub(in crate::journal) forget_after: Option<Duration>,
}

impl EnvironmentStatus {
    /// The name it was claimed under, or nothing if it was only ever claimed by id.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its id.
    pub fn id(&self) -> EnvironmentId {
        self.id
    }

    /// The highest epoch ever claimed.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Whether it has members, or an owner that has not closed it. They may have died since.
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// The epochs of its [members](crate::journal::Journal::join), in rising order.
    pub fn members(&self) -> &[Epoch] {
        &self.members
    }

    /// The age at which its settled actions are forgotten, if they ever are.
    pub fn forget_after(&self) -> Option<Duration> {
        self.forget_after
    }
}
