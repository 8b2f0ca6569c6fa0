//! What the clones of a `Lifecycle` and its waits share.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::{array, fmt};

use super::progress::{IDLE, Progress, Stage};
use super::shard::{OnEmpty, OwnedGuard, SHARDS, Shard};
use crate::scope::WeakScope;
use crate::storage::Growable;
use crate::sync::atomic::{AtomicU8, Ordering};
use crate::sync::{Lock, Mutex, Watched, wake_all};
use crate::time::Instant;

pub(super) struct Gate {
    /// A copy of the stage, for reading without the lock.
    pub(super) stage: AtomicU8,
    pub(super) shards: [Arc<Shard>; SHARDS],
    pub(super) progress: Mutex<Progress<Growable, Attached>>,
    /// When work will be abandoned, once that has been announced.
    pub(super) deadline: Watched<Option<Instant>>,
    /// Whether its phases go to the log and the metrics.
    pub(super) is_reported: bool,
}

/// What a change of stage acts on.
#[derive(Default)]
pub(super) struct Attached {
    /// The root scopes to cancel when work is abandoned.
    pub(super) roots: Vec<WeakScope>,
    /// How many [`Entrance`](super::Entrance)s exist.
    pub(super) entrances: usize,
    /// What they hold between them, from the close on.
    pub(super) entrance_guard: Option<OwnedGuard>,
}

impl Gate {
    pub(super) fn new(is_reported: bool) -> Arc<Self> {
        Arc::new_cyclic(|gate: &Weak<Self>| Self {
            stage: AtomicU8::new(Stage::Serving as u8),
            shards: array::from_fn(|_| Arc::new(Shard::new(gate.clone()))),
            progress: Mutex::new(Progress::new(Attached::default())),
            deadline: Watched::new(None),
            is_reported,
        })
    }

    #[inline]
    pub(super) fn stage(&self) -> Stage {
        match self.stage.load(Ordering::Acquire) {
            0 => Stage::Serving,
            1 => Stage::Draining,
            2 => Stage::Closing,
            _ => Stage::Abandoned,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.shards.iter().map(|shard| shard.count()).sum()
    }
}

impl OnEmpty for Gate {
    fn shard_emptied(&self, shard: &Shard) {
        let empty = self.progress.with(|progress| {
            if progress.waiters.is_empty(IDLE) {
                shard.unwatch();
                return false;
            }
            let empty = self.count() == 0;
            progress.emptied = progress.emptied.wrapping_add(empty.into());
            empty
        });
        if empty {
            wake_all(&self.progress, IDLE);
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gate").field(&self.stage().phase()).finish()
    }
}
