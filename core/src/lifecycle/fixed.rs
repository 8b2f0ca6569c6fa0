use core::fmt;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::Poll;
use core::time::Duration;

use super::progress::{IDLE, Progress, Stage};
use super::{Closed, Phase, Plan};
use crate::storage::{Fixed, TableFull};
use crate::sync::{CriticalSection, Lock, until, wake_all};
use crate::time::{Elapsed, Timeout, Timer};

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
    /// What the flush gave, if it ended within the plan's flush timeout.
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
        self.reached(Stage::Draining as u8)
    }

    /// Waits until the gate has closed.
    pub fn closed(&self) -> impl Future<Output = Result<(), TableFull>> {
        self.reached(Stage::Closing as u8)
    }

    /// Waits until work in flight is told to give up.
    pub fn abandoned(&self) -> impl Future<Output = Result<(), TableFull>> {
        self.reached(Stage::Abandoned as u8)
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
    /// It ends within [`Plan::total`] even if the waiter table is full.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the gate where it had got to.
    pub async fn shut_down<F: Future>(
        &self,
        timer: &impl Timer,
        plan: Plan,
        flush: F,
    ) -> Shutdown<F::Output> {
        self.drain();
        self.reach_within(Stage::Closing as u8, timer, plan.drain_grace())
            .await;
        self.close();
        self.reach_within(IDLE, timer, plan.deadline()).await;
        let abandoned = self.in_flight();
        let end = timer.now() + plan.flush_timeout();
        if abandoned > 0 {
            self.abandon();
            self.reach_within(IDLE, timer, plan.flush_timeout() / 2)
                .await;
        }
        Shutdown {
            abandoned,
            flush: Timeout::new(flush, timer.sleep_until(end), plan.flush_timeout()).await,
        }
    }

    /// Waits for the condition of `list`, for at most `limit`: all of it, if the table is full.
    async fn reach_within(&self, list: u8, timer: &impl Timer, limit: Duration) {
        let (mut reached, mut limit) = (self.reached(list), pin!(timer.sleep(limit)));
        let mut full = false;
        poll_fn(|cx| {
            if !full && let Poll::Ready(waited) = Pin::new(&mut reached).poll(cx) {
                full = waited.is_err();
                if !full {
                    return Poll::Ready(());
                }
            }
            limit.as_mut().poll(cx)
        })
        .await;
    }

    /// Waits for the stage that `list` is for or, on [`IDLE`], until no guard is held.
    fn reached(&self, list: u8) -> impl Future<Output = Result<(), TableFull>> + Unpin {
        until(&self.0, list, move |progress| {
            match list {
                IDLE => progress.extra == 0,
                stage => progress.stage as u8 >= stage,
            }
            .then_some(())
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
