//! Counts a pool's tasks, so that workers can wait in line until one more would not be refused.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::fmt;
use core::future::poll_fn;
use core::task::{Context, Poll, Waker};

use super::Admission;
use super::limits::Limits;
use super::waiting::Pool;
use crate::sync::{Lock, Mutex, first, keep_waker};

#[derive(Clone)]
pub(super) struct Tally(Arc<Mutex<State>>);

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// It is room for a job that has not come yet.
    Reserved,
    /// It has not seen its permit yet.
    Waiting,
    Running,
}

#[derive(Default)]
struct State {
    /// How many tasks are at each [`Stage`].
    counts: [usize; 3],
    prefetch: Option<usize>,
    /// The workers that wait for room, by ticket. Only the first may take it.
    line: BTreeMap<u64, Option<Waker>>,
}

/// One task's part in a [`Tally`].
pub(super) struct Counted {
    tally: Tally,
    stage: Stage,
}

/// One worker's place in the line.
struct Place<'a> {
    tally: &'a Tally,
    ticket: u64,
}

impl Tally {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(State::default())))
    }

    pub(super) fn set_prefetch(&self, jobs: usize) {
        self.update(|state| state.prefetch = Some(jobs));
    }

    pub(super) fn add(&self) -> Counted {
        self.0.with(|state| state.add(Stage::Waiting));
        self.counted(Stage::Waiting)
    }

    /// Waits for room for one more task, and holds it. A closed admission never has any.
    pub(super) async fn reserve(&self, admission: &Admission) -> Counted {
        let (place, revision) = (Place::last(self), &admission.0.revision);
        loop {
            // Read before the limits, so that a change after them is not missed.
            let seen = revision.read(|revision| *revision);
            let limits = admission
                .0
                .lock()
                .with(|scheduler| (!scheduler.is_closed()).then_some(scheduler.policy().limits));
            let revised = revision.until(|revision| (*revision != seen).then_some(None));
            let room = poll_fn(|cx| match &limits {
                Some(limits) => place.poll_room(limits, cx).map(Some),
                None => Poll::Pending,
            });
            if let Some(counted) = first(revised, room).await {
                return counted;
            }
        }
    }

    /// Makes a change that may give room to the first in line.
    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let (result, front) = self.0.with(|state| {
            let result = change(state);
            let front = state.line.values_mut().next();
            (result, front.and_then(Option::take))
        });
        front.into_iter().for_each(Waker::wake);
        result
    }

    fn counted(&self, stage: Stage) -> Counted {
        Counted {
            tally: self.clone(),
            stage,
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
    fn last(tally: &'a Tally) -> Self {
        let ticket = tally.0.with(|state| {
            let ticket = state.line.keys().next_back().map_or(0, |last| last + 1);
            state.line.insert(ticket, None);
            ticket
        });
        Self { tally, ticket }
    }

    fn poll_room(&self, limits: &Limits, cx: &Context<'_>) -> Poll<Counted> {
        let (poll, _stale_waker) = self.tally.0.with(|state| {
            if state.line.keys().next() == Some(&self.ticket) && state.has_room(limits) {
                state.add(Stage::Reserved);
                return (Poll::Ready(()), None);
            }
            let slot = state.line.entry(self.ticket).or_default();
            (Poll::Pending, keep_waker(slot, cx.waker()))
        });
        poll.map(|()| self.tally.counted(Stage::Reserved))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let _stale_waker = self.tally.update(|state| state.line.remove(&self.ticket));
    }
}

impl Counted {
    pub(super) fn advance(&mut self, stage: Stage) {
        self.tally.update(|state| {
            state.remove(self.stage);
            state.add(stage);
            self.stage = stage;
        });
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.tally.update(|state| state.remove(self.stage));
    }
}

impl fmt::Debug for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tally")
            .field(&self.0.with(|state| state.counts))
            .finish()
    }
}
