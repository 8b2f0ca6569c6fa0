//! Counts a pool's tasks, so that a worker can wait until one more would not be refused.

use alloc::sync::Arc;
use core::fmt;

use super::waiting::Pool;
use super::{Admission, Refusal, Tenant};
use crate::sync::{Lock, Watched, first};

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

    /// [`Tally::add`], once the task is sure of a permit, or of a place in the queue behind fewer
    /// than `prefetch` others, whoever its tenant is.
    pub(super) async fn add_when_there_is_room(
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
            let sure_of_a_permit = limits
                .per_tenant_limit
                .min(limits.permits - limits.reserve)
                .max(1);
            let may_wait = prefetch
                .unwrap_or(limits.permits)
                .min(limits.queue_per_tenant)
                .min(limits.queue_total);
            let room = |counts: &Counts| {
                (counts.unfinished < sure_of_a_permit || counts.waiting < may_wait).then_some(())
            };
            // An update wakes every waiter, so one that would change nothing is not tried.
            if self.0.read(room).is_none() {
                let revised = revision.until(|revision| (*revision != seen).then_some(()));
                first(self.0.until(room), revised).await;
            } else if let Some(()) = self.0.update(|counts| room(counts).map(|()| counts.add())) {
                return Ok(self.counted());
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
