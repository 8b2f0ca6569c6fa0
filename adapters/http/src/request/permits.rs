//! The permits of one request: one for each fair layer that it passed, and usually just one.
//!
//! They are held, or lent while the request waits on its client, or being taken back. The request's
//! bodies and its lending task all change that, under one lock. Permits are dropped and wakers
//! woken only after it is released.

use std::mem;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::StatusCode;
use tidegate_core::__private::{correct_cost, cost_of, resumed, timer_of};
use tidegate_core::admission::{Ending, OwnedPermit, Work};
use tidegate_core::scope::Tenant;
use tidegate_core::time::{Clock, Instant, TimerHandle};

use super::allowance::Claim;
use super::pool::Pool;
use super::usage::{Callback, RequestOutcome, Usage};
use super::waits::{Side, Waits};
use crate::lock;
use crate::problem::Problem;

/// A permit, and the request that it was granted for.
pub(crate) struct Granted {
    pub(crate) tenant: Tenant,
    pub(crate) permit: OwnedPermit,
    pub(crate) queued: Duration,
    pub(crate) work: Work,
    pub(crate) deadline: Option<Instant>,
}

/// Frees the permit of a request that will not start after all, and charges nothing for it.
pub(crate) fn give_back(mut permit: OwnedPermit) {
    permit.set_cost(0);
    permit.end(Ending::Unmeasured);
}

pub(super) struct Permits {
    pub(super) timer: TimerHandle,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    slots: Vec<Slot>,
    pub(super) stage: Stage,
    pub(super) waits: Waits,
    /// Whether the head of the response has gone out, so that it is too late to refuse.
    pub(super) responding: bool,
    pub(super) ended: bool,
    /// The bodies that wait for the permits to come back, by side.
    gated: [Option<Waker>; 2],
    lender: Option<Waker>,
    /// Whether the lending task exists, and whether it wants to hear of the next wait.
    pub(super) has_lender: bool,
    pub(super) lender_awaits_wait: bool,
    now: Instant,
    deferred: Deferred,
}

#[derive(Default)]
pub(super) enum Stage {
    #[default]
    Held,
    Lent,
    /// Queued to take them back. The bodies wait.
    Resuming,
    /// Still queued, but a response that is under way has waited long enough, and goes on.
    Overdrawn,
    /// It can neither keep them nor go on.
    Failed(Problem),
}

struct Slot {
    pool: Arc<Pool>,
    tenant: Tenant,
    permit: Option<OwnedPermit>,
    /// With the cost that has been charged so far, and when a quota was last charged for it.
    work: Work,
    charged_at: Instant,
    /// What the handler has said of its end.
    ending: Option<Ending>,
    /// Whether the permit is one that was taken back, and so knows nothing of corrections.
    was_lent: bool,
    /// False once the permit has been given up for good.
    wanted: bool,
    /// Its place among the pool's stalled requests, or among its streams.
    claim: Option<Claim>,
    report: Option<Box<Report>>,
}

struct Report {
    callback: Callback,
    queued: Duration,
    held: Duration,
    held_since: Instant,
    status: Option<StatusCode>,
}

/// What is dropped or woken only after the lock is released, since either may run any code.
#[derive(Default)]
struct Deferred {
    permits: Vec<OwnedPermit>,
    wake: Vec<Waker>,
    stale: Option<Waker>,
}

impl Permits {
    pub(super) fn new(timer: TimerHandle) -> Arc<Self> {
        let state = Mutex::default();
        Arc::new(Self { timer, state })
    }

    pub(super) fn with<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        if !state.deferred.is_empty() {
            let deferred = mem::take(&mut state.deferred);
            drop(state);
            deferred.run();
        }
        result
    }

    /// [`Permits::with`] for a change that needs the time.
    pub(super) fn timed<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let now = self.timer.now();
        self.with(|state| {
            state.now = state.now.max(now);
            change(state)
        })
    }

    /// Gives the index of the new slot.
    pub(super) fn add(
        &self,
        pool: Arc<Pool>,
        granted: Granted,
        has_quota: bool,
        report: Option<Callback>,
    ) -> usize {
        let Granted {
            tenant,
            permit,
            queued,
            work,
            ..
        } = granted;
        let charged_at = has_quota.then(|| timer_of(&pool.admission).now());
        let report = report.map(|callback| {
            Box::new(Report {
                callback,
                queued,
                held: Duration::ZERO,
                held_since: self.timer.now(),
                status: None,
            })
        });
        self.with(|state| {
            state.slots.reserve_exact(1);
            state.slots.push(Slot {
                pool,
                tenant,
                permit: Some(permit),
                work,
                charged_at: charged_at.unwrap_or(Instant::ZERO),
                ending: None,
                was_lent: false,
                wanted: true,
                claim: None,
                report,
            });
            state.slots.len() - 1
        })
    }

    /// Gives up a permit for good. It is `None` if it is gone already, or lent.
    pub(super) fn take(&self, index: usize) -> Option<OwnedPermit> {
        self.vacate(index).map(|(permit, _)| permit)
    }

    /// Frees a permit, which ended as `ending` unless the handler has said otherwise.
    pub(super) fn release(&self, index: usize, ending: Ending) {
        if let Some((permit, said)) = self.vacate(index) {
            permit.end(said.unwrap_or(ending));
        }
    }

    fn vacate(&self, index: usize) -> Option<(OwnedPermit, Option<Ending>)> {
        self.with(|state| {
            let slot = state.slots.get_mut(index).filter(|slot| slot.wanted)?;
            (slot.wanted, slot.claim) = (false, None);
            let (permit, ending) = (slot.vacate(|| self.timer.now()), slot.ending);
            state.wake_lender();
            Some((permit?, ending))
        })
    }

    pub(super) fn set_ending(&self, index: usize, ending: Ending) {
        self.with(|state| {
            state
                .slots
                .get_mut(index)
                .map(|slot| slot.ending = Some(ending))
        });
    }

    /// A correction wakes nobody, so it can be made under the lock.
    pub(super) fn set_cost(&self, index: usize, cost: u32) {
        self.with(|state| {
            let Some(slot) = state.slots.get_mut(index) else {
                return;
            };
            let charged = slot.work;
            let charged_at = slot.charged_at;
            slot.work = charged.cost(cost);
            if cost > cost_of(&charged) {
                slot.charged_at = timer_of(&slot.pool.admission).now();
            }
            match &mut slot.permit {
                Some(permit) if !slot.was_lent => permit.set_cost(cost),
                _ => correct_cost(
                    &slot.pool.admission,
                    &slot.tenant,
                    charged,
                    cost,
                    charged_at,
                ),
            }
        });
    }

    pub(super) fn owner_of(&self, index: usize) -> Option<(Arc<Pool>, Tenant)> {
        self.with(|state| state.slots.get(index).map(Slot::owner))
    }

    /// Gives up a permit for a place among the pool's streams.
    pub(super) fn exchange_for_stream(&self, index: usize) -> Result<Option<Claim>, Problem> {
        self.release(index, Ending::Completed);
        self.owner_of(index)
            .map(|(pool, tenant)| pool.claim_stream(&tenant))
            .transpose()
    }

    pub(super) fn keep_claim(&self, index: usize, claim: Option<Claim>) {
        self.with(|state| state.slots.get_mut(index).map(|slot| slot.claim = claim));
    }

    pub(super) fn note_status(&self, index: usize, status: StatusCode) {
        self.with(|state| {
            if let Some(report) = state
                .slots
                .get_mut(index)
                .and_then(|slot| slot.report.as_mut())
            {
                report.status = Some(status);
            }
        });
    }

    /// Ends the request, and gives the callbacks that are due.
    pub(super) fn end(
        &self,
        outcome: RequestOutcome,
    ) -> impl Iterator<Item = (Callback, Usage)> + use<> {
        let slots = self.with(|state| {
            state.ended = true;
            state.enter(Stage::Held);
            mem::take(&mut state.slots)
        });
        slots.into_iter().filter_map(move |slot| {
            let report = slot.report?;
            let usage = Usage {
                tenant: slot.tenant,
                // A layer further out may have answered in place of the service.
                outcome: match (outcome, report.status) {
                    (RequestOutcome::Completed, None) => RequestOutcome::Cancelled,
                    _ => outcome,
                },
                status: report.status,
                queued: report.queued,
                held: report.held,
            };
            Some((report.callback, usage))
        })
    }

    /// The client has done its part on `side`. If the permits are lent, this waits for them.
    pub(super) fn poll_proceed(&self, side: Side, cx: &Context<'_>) -> Poll<Result<(), Problem>> {
        self.timed(|state| {
            state.stop_waiting(side);
            match &state.stage {
                Stage::Held | Stage::Overdrawn => Poll::Ready(Ok(())),
                Stage::Failed(problem) => Poll::Ready(Err(problem.clone())),
                Stage::Lent | Stage::Resuming => {
                    state.gate(side, cx);
                    // It reads ahead, and a reader that has stopped may have taken its waker's
                    // place.
                    state.wake_lender();
                    Poll::Pending
                }
            }
        })
    }
}

impl State {
    pub(super) fn now(&self) -> Instant {
        self.now
    }

    /// Call it after a wait has begun. Returns whether the lending task must be started.
    pub(super) fn alert_lender(&mut self) -> bool {
        if mem::take(&mut self.lender_awaits_wait) {
            self.wake_lender();
        }
        self.slots.iter().any(|slot| slot.wanted) && !mem::replace(&mut self.has_lender, true)
    }

    /// From now on the request is not refused, even if its upload was.
    pub(super) fn begin_response(&mut self) {
        self.responding = true;
        if let Stage::Failed(_) = self.stage {
            self.enter(Stage::Overdrawn);
        }
    }

    pub(super) fn stop_waiting(&mut self, side: Side) {
        self.waits.end(side, self.now);
        if let Stage::Lent = self.stage {
            self.enter(Stage::Resuming);
        }
    }

    /// Wakes `side` at the next change of stage.
    pub(super) fn gate(&mut self, side: Side, cx: &Context<'_>) {
        self.deferred.stale = self.gated[side as usize].replace(cx.waker().clone());
    }

    pub(super) fn park_lender(&mut self, cx: &Context<'_>) {
        self.deferred.stale = self.lender.replace(cx.waker().clone());
    }

    pub(super) fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        self.wake_lender();
        self.deferred
            .wake
            .extend(self.gated.iter_mut().filter_map(Option::take));
    }

    /// The pools whose permits the request holds or has lent.
    pub(super) fn pools(&self) -> Vec<Arc<Pool>> {
        let wanted = self.slots.iter().filter(|slot| slot.wanted);
        wanted.map(|slot| slot.pool.clone()).collect()
    }

    pub(super) fn lend(&mut self) {
        let mut stage = Stage::Lent;
        for slot in self.slots.iter_mut().filter(|slot| slot.wanted) {
            self.deferred.keep(slot.vacate(|| self.now));
            slot.was_lent = true;
            // The bound is on slow clients, and this wait is none of theirs.
            if self.waits.stands_aside {
                continue;
            }
            match slot.pool.claim_stalled(&slot.tenant) {
                Ok(claim) => slot.claim = Some(claim),
                Err(problem) => stage = Stage::Failed(problem),
            }
        }
        self.enter(stage);
    }

    /// The outermost permit that is yet to be taken back. Taking them in that order cannot
    /// deadlock.
    pub(super) fn missing(&self) -> Option<(usize, Arc<Pool>, Tenant, Work)> {
        let index = self
            .slots
            .iter()
            .position(|slot| slot.wanted && slot.permit.is_none())?;
        let (pool, tenant) = self.slots[index].owner();
        Some((index, pool, tenant, resumed(self.slots[index].work)))
    }

    /// `None` stands for the permit of a pool that has closed, and so limits nothing any more.
    pub(super) fn take_back(&mut self, index: usize, permit: Option<OwnedPermit>) {
        let Some(slot) = self.slots.get_mut(index).filter(|slot| slot.wanted) else {
            return self.deferred.keep(permit);
        };
        (slot.wanted, slot.permit, slot.claim) = (permit.is_some(), permit, None);
        if let Some(report) = &mut slot.report {
            report.held_since = self.now;
        }
    }

    fn wake_lender(&mut self) {
        self.deferred.wake.extend(self.lender.take());
    }
}

impl Slot {
    fn owner(&self) -> (Arc<Pool>, Tenant) {
        (self.pool.clone(), self.tenant.clone())
    }

    fn vacate(&mut self, now: impl FnOnce() -> Instant) -> Option<OwnedPermit> {
        let permit = self.permit.take()?;
        if let Some(report) = &mut self.report {
            report.held += now() - report.held_since;
        }
        Some(permit)
    }
}

impl Deferred {
    fn is_empty(&self) -> bool {
        self.permits.is_empty() && self.wake.is_empty() && self.stale.is_none()
    }

    fn run(self) {
        drop(self.stale);
        // These were lent, or came back too late.
        (self.permits.into_iter()).for_each(|permit| permit.end(Ending::Unmeasured));
        self.wake.into_iter().for_each(Waker::wake);
    }

    fn keep(&mut self, permit: Option<OwnedPermit>) {
        self.permits.extend(permit);
    }
}
