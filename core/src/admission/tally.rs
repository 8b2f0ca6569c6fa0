//! Counts a pool's tasks, so that a worker can wait until one more would not be refused.

use alloc::sync::Arc;
use core::fmt;

use super::limits::Limits;
use super::waiting::Pool;
use super::{Admission, Refusal, Tenant};
use crate::sync::{Lock, Watched, first};

#[derive(Clone)]
pub(super) struct Tally(Arc<Watched<Counts>>);

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// It is room for a job that has not come yet.
    Reserved,
    /// It has not seen its permit yet.
    Waiting,
    Running,
}

/// How many tasks are at each [`Stage`].
#[derive(Default)]
struct Counts([usize; 3]);

/// One task's part in a [`Tally`].
pub(super) struct Counted {
    tally: Tally,
    stage: Stage,
}

impl Tally {
    pub(super) fn new() -> Self {
        Self(Arc::new(Watched::new(Counts::default())))
    }

    pub(super) fn add(&self) -> Counted {
        self.0.update(|counts| counts.add(Stage::Waiting));
        self.counted(Stage::Waiting)
    }

    /// Waits for room for one more task, and holds it.
    pub(super) async fn reserve(
        &self,
        admission: &Admission,
        prefetch: Option<usize>,
    ) -> Result<Counted, Refusal<Tenant>> {
        let revision = &admission.0.revision;
        loop {
            // Read before the limits, so that a change after them is not missed.
            let seen = revision.read(|revision| *revision);
            let limits = admission
                .0
                .lock()
                .with(|scheduler| (!scheduler.is_closed()).then_some(scheduler.policy().limits));
            let limits = limits.ok_or(Refusal::Closed)?;
            let room = |counts: &Counts| counts.has_room(&limits, prefetch).then_some(());
            let take = |counts: &mut Counts| room(counts).map(|()| counts.add(Stage::Reserved));
            // An update wakes every waiter, so one that would change nothing is not tried.
            if self.0.read(room).is_none() {
                let revised = revision.until(|revision| (*revision != seen).then_some(()));
                first(self.0.until(room), revised).await;
            } else if self.0.update(take).is_some() {
                return Ok(self.counted(Stage::Reserved));
            }
        }
    }

    fn counted(&self, stage: Stage) -> Counted {
        Counted {
            tally: self.clone(),
            stage,
        }
    }
}

impl Counts {
    fn add(&mut self, stage: Stage) {
        self.0[stage as usize] += 1;
    }

    fn remove(&mut self, stage: Stage) {
        self.0[stage as usize] -= 1;
    }

    /// Whether one more job is wanted, and would not be refused even if all were one tenant's.
    /// Only the second counts reserved room, so that idle workers do not use up the prefetch.
    fn has_room(&self, limits: &Limits, prefetch: Option<usize>) -> bool {
        let [reserved, waiting, running] = self.0;
        let usable = limits.permits - limits.reserve;
        let permits = usable.min(limits.per_tenant_limit).max(1);
        let places = limits.queue_per_tenant.min(limits.queue_total);
        let fits = |waiting, places| waiting + running < permits || waiting < places;
        fits(waiting, prefetch.unwrap_or(permits)) && fits(reserved + waiting, places)
    }
}

impl Counted {
    pub(super) fn advance(&mut self, stage: Stage) {
        self.tally.0.update(|counts| {
            counts.remove(self.stage);
            counts.add(stage);
            self.stage = stage;
        });
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.tally.0.update(|counts| counts.remove(self.stage));
    }
}

impl fmt::Debug for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tally")
            .field(&self.0.read(|counts| counts.0))
            .finish()
    }
}
