use core::fmt;
use core::time::Duration;

use super::progress::{IDLE, Progress, Stage};
use super::{Closed, Phase, Plan};
use crate::storage::{Fixed, TableFull};
use crate::sync::{CriticalSection, Lock, until, wake_all};
use crate::time::{Elapsed, Timer};

/// The gate that work passes through, with room for `WAITERS` waits at once.
///
/// Dropping any of its futures loses nothing.
///
/// ```
/// # use tidegate_core::fixed::Lifecycle;
/// static LIFECYCLE: Lifecycle<4> = Lifecycle::new();
///
/// let guard = LIFECYCLE.admit().unwrap();
/// LIFECYCLE.close(); // from the power-fail interrupt, say
/// assert!(LIFECYCLE.admit().is_err());
/// drop(guard);
/// assert_eq!(LIFECYCLE.in_flight(), 0);
/// ```
pub struct Lifecycle<const WAITERS: usize>(CriticalSection<Progress<Fixed<WAITERS>, InFlight>>);

type InFlight = usize;

/// One piece of admitted work. A shutdown waits until it is dropped.
#[derive(Debug)]
#[must_use = "the work counts as finished when the guard is dropped"]
pub struct Guard<'a, const WAITERS: usize>(&'a Lifecycle<WAITERS>);

/// How [`Lifecycle::shut_down`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Shutdown<T> {
    /// How many guards were still held at the deadline.
    pub abandoned: usize,
    /// What the flush gave, if it ended in time.
    pub flush: Result<T, Elapsed>,
}

impl<const WAITERS: usize> Lifecycle<WAITERS> {
    /// A gate that is serving.
    pub const fn new() -> Self {
        Self(CriticalSection::new(Progress::new(0)))
    }

    /// Admits one piece of work, unless the gate has closed.
    pub fn admit(&self) -> Result<Guard<'_, WAITERS>, Closed> {
        self.0.with(|progress| {
            if progress.stage >= Stage::Closing {
                return Err(Closed);
            }
            progress.extra = progress.extra.saturating_add(1);
            Ok(Guard(self))
        })
    }

    /// Stops being ready, but goes on admitting.
    pub fn drain(&self) {
        self.advance(Stage::Draining);
    }

    /// Stops admitting.
    pub fn close(&self) {
        self.advance(Stage::Closing);
    }

    /// Closes, and tells the work still in flight to give up.
    pub fn abandon(&self) {
        self.advance(Stage::Abandoned);
    }

    /// The current phase.
    pub fn phase(&self) -> Phase {
        self.0.with(|progress| progress.stage).phase()
    }

    /// Whether work in flight has been told to give up.
    pub fn is_abandoned(&self) -> bool {
        self.0.with(|progress| progress.stage) == Stage::Abandoned
    }

    /// How many guards are held. Once the gate has closed, zero is final.
    pub fn in_flight(&self) -> usize {
        self.0.with(|progress| progress.extra)
    }

    /// Waits until the phase is draining or later.
    pub fn draining(&self) -> impl Future<Output = Result<(), TableFull>> {
        self.reached(Stage::Draining)
    }

    /// Waits until the gate has closed.
    pub fn closed(&self) -> impl Future<Output = Result<(), TableFull>> {
        self.reached(Stage::Closing)
    }

    /// Waits until work in flight is told to give up.
    pub fn abandoned(&self) -> impl Future<Output = Result<(), TableFull>> {
        self.reached(Stage::Abandoned)
    }

    /// Waits up to `limit` for no guard to be held, and returns how many are left.
    pub async fn idle(&self, timer: &impl Timer, limit: Duration) -> Result<usize, TableFull> {
        let mut mark = None;
        let emptied = until(&self.0, IDLE, |progress| {
            let passed = progress.emptied_since(&mut mark) && progress.stage < Stage::Closing;
            (passed || progress.extra == 0).then_some(0)
        });
        timer
            .timeout(limit, emptied)
            .await
            .unwrap_or_else(|_| Ok(self.in_flight()))
    }

    /// Carries out `plan` from now: drains, closes after the grace, abandons at the deadline, and
    /// then runs `flush`. Abandoned work has the first half of the flush timeout to settle.
    ///
    /// It ends within [`Plan::total`] even if the waiter table is full. Dropping the future leaves
    /// the gate where it had got to.
    pub async fn shut_down<F: Future>(
        &self,
        timer: &impl Timer,
        plan: Plan,
        flush: F,
    ) -> Shutdown<F::Output> {
        self.drain();
        if let Ok(Err(_full)) = timer.timeout(plan.drain_grace(), self.closed()).await {
            timer.sleep(plan.drain_grace()).await;
        }
        self.close();
        let abandoned = self.settle(timer, plan.deadline()).await;
        let end = timer.now() + plan.flush_timeout();
        if abandoned > 0 {
            self.abandon();
            self.settle(timer, plan.flush_timeout() / 2).await;
        }
        Shutdown {
            abandoned,
            flush: timer.timeout(end - timer.now(), flush).await,
        }
    }

    /// With no room to wait for the gate to empty, this waits out the limit instead.
    async fn settle(&self, timer: &impl Timer, limit: Duration) -> usize {
        let end = timer.now() + limit;
        if let Ok(left) = self.idle(timer, limit).await {
            return left;
        }
        timer.sleep_until(end).await;
        self.in_flight()
    }

    fn reached(&self, stage: Stage) -> impl Future<Output = Result<(), TableFull>> {
        until(&self.0, stage as u8, move |progress| {
            progress.reached(stage)
        })
    }

    fn advance(&self, to: Stage) {
        if self.0.with(|progress| progress.advance(to)) {
            to.announce(&self.0);
        }
    }
}

impl<const WAITERS: usize> Default for Lifecycle<WAITERS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const WAITERS: usize> fmt::Debug for Lifecycle<WAITERS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lifecycle")
            .field("phase", &self.phase())
            .field("in_flight", &self.in_flight())
            .finish_non_exhaustive()
    }
}

impl<const WAITERS: usize> Guard<'_, WAITERS> {
    /// Admits work that follows from this work, even after the close.
    pub fn follow_up(&self) -> Self {
        self.0
            .0
            .with(|progress| progress.extra = progress.extra.saturating_add(1));
        Self(self.0)
    }
}

impl<const WAITERS: usize> Drop for Guard<'_, WAITERS> {
    fn drop(&mut self) {
        let empty = self.0.0.with(|progress| {
            progress.extra -= 1;
            let empty = progress.extra == 0 && !progress.waiters.is_empty(IDLE);
            progress.emptied = progress.emptied.wrapping_add(empty.into());
            empty
        });
        if empty {
            wake_all(&self.0.0, IDLE);
        }
    }
}
