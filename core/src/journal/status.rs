//! What a journal reports about itself.

use alloc::string::String;
use alloc::vec::Vec;

use super::{AttemptStage, Durability, Position, StoreError};
use crate::fencing::{EnvironmentId, Epoch};

/// An append is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub(super) position: Position,
    pub(super) durability: Durability,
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
    pub(super) tail: Position,
    pub(super) environments: Vec<EnvironmentStatus>,
    pub(super) counts: [usize; 6],
    pub(super) retention: u32,
    pub(super) stored_bytes: u64,
    pub(super) contradictions: u64,
    pub(super) compaction_error: Option<StoreError>,
}

impl Status {
    /// The end of the last batch.
    pub fn tail(&self) -> Position {
        self.tail
    }

    /// Every environment ever claimed, by name and then by id.
    pub fn environments(&self) -> &[EnvironmentStatus] {
        &self.environments
    }

    /// How many remembered actions have their latest attempt at `stage`.
    pub fn count(&self, stage: AttemptStage) -> usize {
        self.counts[stage as usize]
    }

    /// How many settled actions are remembered at most.
    pub fn retention(&self) -> u32 {
        self.retention
    }

    /// The size of the batches, without what the store adds.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    /// How many outcomes were refused since opening because they contradicted a settlement. Each is an action that
    /// may have been done twice, or not at all.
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
    pub(super) name: String,
    pub(super) id: EnvironmentId,
    pub(super) epoch: Epoch,
    pub(super) open: bool,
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

    /// Whether that owner has not closed it. The owner may have died since.
    pub fn is_open(&self) -> bool {
        self.open
    }
}
