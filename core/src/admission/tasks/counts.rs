//! Counts a pool's tasks, so that workers can wait in line until one more would not be refused.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::fmt;
use core::future::{pending, poll_fn};
use core::task::{Context, Poll, Waker};

use crate::admission::Admission;
use crate::admission::limits::Limits;
use crate::admission::waiting::Pool;
use crate::sync::{Lock, Mutex, first, keep_waker};

#[derive(Clone)]
pub(super) struct TaskCounts {
    admission: Admission,
    /// Taken before the admission's lock.
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// It is room for a job that has not come yet.
    Reserved,
    /// It has not seen its permit yet, or is room that its worker has not seen yet.
    Waiting,
    Running,
}

#[derive(Default)]
struct State {
    /// How many tasks are at each [`Stage`].
    counts: [usize; 3],
    prefetch: Option<usize>,
    /// The workers that wait for room, by ticket. One that is given room leaves the line.
    line: BTreeMap<u64, Option<Waker>>,
    tickets: u64,
}

/// One task's part in the [`TaskCounts`].
pub(super) struct Counted {
    counts: TaskCounts,
    stage: Stage,
}

/// One worker's place in the line, and then the room that it was given.
struct Place<'a> {
    counts: &'a TaskCounts,
    ticket: u64,
}

impl TaskCounts {
    pub(super) fn new(admission: Admission) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        Self { admission, state }
    }

    pub(super) fn set_prefetch(&self, jobs: usize) {
        self.update(|state| state.prefetch = Some(jobs));
    }

    pub(super) fn add(&self, stage: Stage) -> Counted {
        self.state.with(|state| state.add(stage));
        Counted {
            counts: self.clone(),
            stage,
        }
    }

    /// Waits for room for one more task, and holds it. A closed admission never has any.
    pub(super) async fn reserve(&self) -> Counted {
        let (place, revision) = (Place::last(self), &self.admission.0.revision);
        loop {
            // Read before the limits, so that a change after them is not missed.
            let seen = revision.read(|revision| *revision);
            if seen.closed {
                return pending().await;
            }
            self.give_room();
            let revised = revision.until(|revision| (*revision != seen).then_some(false));
            if first(revised, poll_fn(|cx| place.poll_given(cx).map(|()| true))).await {
                return self.add(Stage::Reserved);
            }
        }
    }

    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let result = self.state.with(change);
        self.give_room();
        result
    }

    /// Gives whatever room there is to the front of the line.
    fn give_room(&self) {
        let next = |state: &mut State| {
            state.line.first_key_value()?;
            let scheduler = self.admission.0.lock();
            let limits = scheduler.with(|scheduler| scheduler.policy().limits);
            state.has_room(&limits).then(|| state.add(Stage::Waiting))?;
            state.line.pop_first()
        };
        while let Some((_, waker)) = self.state.with(next) {
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl State {
    fn add(&mut self, stage: Stage) {
        self.counts[stage as usize] += 1;
    }

    fn remove(&mut self, stage: Stage) {
        self.counts[stage as usize] -= 1;
    }

    /// Whether one more job is wanted, and would not be refused even if all were one tenant's.
    /// Only the second counts reserved room, so that idle workers do not use up the prefetch.
    fn has_room(&self, limits: &Limits) -> bool {
        let [reserved, waiting, running] = self.counts;
        let usable = limits.permits - limits.reserve;
        let permits = usable.min(limits.per_tenant_limit).max(1);
        let places = limits.queue_per_tenant.min(limits.queue_total);
        let free = permits.saturating_sub(running);
        let wanted = waiting < free.max(self.prefetch.unwrap_or(permits));
        wanted && reserved + waiting < free.saturating_add(places)
    }
}

impl<'a> Place<'a> {
    fn last(counts: &'a TaskCounts) -> Self {
        let ticket = counts.state.with(|state| {
            state.tickets += 1;
            state.line.insert(state.tickets, None);
            state.tickets
        });
        Self { counts, ticket }
    }

    fn poll_given(&self, cx: &Context<'_>) -> Poll<()> {
        let (poll, _stale_waker) = self.counts.state.with(|state| {
            let Some(slot) = state.line.get_mut(&self.ticket) else {
                return (Poll::Ready(()), None);
            };
            (Poll::Pending, keep_waker(slot, cx.waker()))
        });
        poll
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let _stale_waker = self.counts.update(|state| {
            let waiting = state.line.remove(&self.ticket);
            if waiting.is_none() {
                state.remove(Stage::Waiting);
            }
            waiting
        });
    }
}

impl Counted {
    pub(super) fn advance(&mut self, stage: Stage) {
        self.counts.update(|state| {
            state.remove(self.stage);
            state.add(stage);
            self.stage = stage;
        });
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.counts.update(|state| state.remove(self.stage));
    }
}

impl fmt::Debug for TaskCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskCounts")
            .field(&self.state.with(|state| state.counts))
            .finish()
    }
}
