//! The part of a lifecycle that both handles keep under their lock.

use super::Phase;
use crate::storage::Storage;
use crate::sync::{HasWaiters, Lock, Waiters, wake_all};

/// A [`Phase`], or the step past the last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Serving,
    Draining,
    Closing,
    Abandoned,
}

/// Those who wait for a stage are on the list of its number. Nobody waits for `Serving`, so its
/// list is for those who wait for the gate to empty.
pub(super) const IDLE: u8 = Stage::Serving as u8;

impl Stage {
    pub(super) fn phase(self) -> Phase {
        match self {
            Self::Serving => Phase::Serving,
            Self::Draining => Phase::Draining,
            Self::Closing | Self::Abandoned => Phase::Closing,
        }
    }

    /// Wakes all who wait for this stage or an earlier one.
    pub(super) fn announce(self, lock: &impl Lock<Data: HasWaiters>) {
        for list in Self::Draining as u8..=self as u8 {
            wake_all(lock, list);
        }
    }
}

pub(super) struct Progress<S: Storage, Extra> {
    pub(super) stage: Stage,
    /// Counts the times the gate emptied, so that a waiter sees one that did not last.
    pub(super) emptied: u32,
    pub(super) waiters: Waiters<S>,
    pub(super) extra: Extra,
}

impl<S: Storage, Extra> Progress<S, Extra> {
    pub(super) const fn new(extra: Extra) -> Self {
        Self {
            stage: Stage::Serving,
            emptied: 0,
            waiters: Waiters::new(),
            extra,
        }
    }

    /// Returns whether that was a step forward.
    pub(super) fn advance(&mut self, to: Stage) -> bool {
        let forward = to > self.stage;
        self.stage = self.stage.max(to);
        forward
    }

    #[cfg(feature = "std")]
    pub(super) fn reached(&self, stage: Stage) -> Option<()> {
        (self.stage >= stage).then_some(())
    }

    /// Whether the gate has emptied since the first call with this `mark`.
    pub(super) fn emptied_since(&self, mark: &mut Option<u32>) -> bool {
        *mark.get_or_insert(self.emptied) != self.emptied
    }
}

impl<S: Storage, Extra> HasWaiters for Progress<S, Extra> {
    type Storage = S;

    fn waiters(&mut self) -> &mut Waiters<S> {
        &mut self.waiters
    }
}
