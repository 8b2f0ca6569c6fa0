//! What a reader finds.

use alloc::vec::Vec;

use crate::journal::format::Position;
use crate::journal::model::Seal;
use crate::journal::store::Recovery;
use crate::journal::values::{ActionStatus, EnvironmentStatus, Status, Unknown};

/// What was read and found whole.
#[derive(Clone, Debug)]
pub struct Verified {
    pub(super) recovery: Recovery,
    pub(super) tail: Position,
    pub(super) batches: u64,
    pub(super) events: u64,
    pub(super) indexed: u64,
}

impl Verified {
    /// The store's format and condition.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// The end of the last batch read.
    pub fn tail(&self) -> Position {
        self.tail
    }

    /// How many batches were read.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// How many events they hold.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// How many actions were checked in the index or, on PostgreSQL, as rows.
    pub fn indexed(&self) -> u64 {
        self.indexed
    }
}

/// A journal's state, as a reader found it.
#[derive(Clone, Debug)]
pub struct Summary {
    pub(super) recovery: Recovery,
    pub(super) status: Status,
    pub(super) unknowns: Vec<Unknown>,
}

impl Summary {
    /// The store's format and condition.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// The tail, the environments and the counts of attempts.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The attempts that are prepared and have no outcome, oldest first. A running owner may be at
    /// work on some.
    pub fn unknowns(&self) -> &[Unknown] {
        &self.unknowns
    }
}

/// Some of a journal's actions, and all of those that need attention.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub(super) recovery: Recovery,
    pub(super) seal: Option<Seal>,
    pub(super) environments: Vec<EnvironmentStatus>,
    pub(super) actions: Vec<ActionStatus>,
    pub(super) unknowns: Vec<Unknown>,
    pub(super) ran_twice: Vec<ActionStatus>,
}

impl Excerpt {
    /// The store's format and condition.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// Why the journal cannot be written to, if it is a backup or either end of a move.
    pub fn seal(&self) -> Option<Seal> {
        self.seal
    }

    /// Every environment ever claimed, by name and then by id.
    pub fn environments(&self) -> &[EnvironmentStatus] {
        &self.environments
    }

    /// Those that were asked for and found.
    pub fn actions(&self) -> &[ActionStatus] {
        &self.actions
    }

    /// As [`Summary::unknowns`].
    pub fn unknowns(&self) -> &[Unknown] {
        &self.unknowns
    }

    /// The actions that [ran twice](Status::ran_twice).
    pub fn ran_twice(&self) -> &[ActionStatus] {
        &self.ran_twice
    }
}
