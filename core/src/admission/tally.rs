//! Counts a pool's tasks, so that a worker can wait until one more would not be refused.

use alloc::sync::Arc;
use core::fmt;

use super::Admission;
use super::waiting::Pool;
use crate::sync::{Lock, Watched};

#[derive(Clone)]
pub(super) struct Tally(Arc<Watched<Counts>>);

#[derive(Default)]
struct Counts {
    unfinished: usize,
    /// Those of them that have not yet seen their permit.
    waiting: usize,
}

/// One task's part in a [`Tally`].
pub(super) struct Counted {
    tally: Tally,
    waiting: bool,
}

impl Tally {
    pub(super) fn new() -> Self {
        Self(Arc::new(Watched::new(Counts::default())))
    }

    pub(super) fn add(&self) -> Counted {
        self.0.update(Counts::add);
        self.counted()
    }

    /// [`Tally::add`], once the task is sure of a permit or a place in the queue, whoever its
    /// tenant is.
    pub(super) async fn add_when_there_is_room(&self, admission: &Admission) -> Counted {
        loop {
            let limits = admission
                .0
                .lock()
                .with(|scheduler| scheduler.policy().limits);
            let sure_of_a_permit = limits
                .per_tenant_limit
                .min(limits.permits - limits.reserve)
                .max(1);
            let sure_of_a_place = limits.queue_per_tenant.min(limits.queue_total);
            let has_room = |counts: &Counts| {
                counts.unfinished < sure_of_a_permit || counts.waiting < sure_of_a_place
            };
            // The limits are read again after a wait, since the policy may have been replaced.
            if !self.0.read(has_room) {
                self.0.until(|counts| has_room(counts).then_some(())).await;
            } else if self
                .0
                .update(|counts| has_room(counts).then(|| counts.add()))
                .is_some()
            {
                return self.counted();
            }
        }
    }

    fn counted(&self) -> Counted {
        Counted {
            tally: self.clone(),
            waiting: true,
        }
    }
}

impl Counts {
    fn add(&mut self) {
        self.unfinished += 1;
        self.waiting += 1;
    }
}

impl Counted {
    pub(super) fn started(&mut self) {
        self.waiting = false;
        self.tally.0.update(|counts| counts.waiting -= 1);
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.tally.0.update(|counts| {
            counts.unfinished -= 1;
            counts.waiting -= usize::from(self.waiting);
        });
    }
}

impl fmt::Debug for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tally")
            .field(&self.0.read(|counts| counts.unfinished))
            .finish()
    }
}
