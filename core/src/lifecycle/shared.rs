use alloc::sync::Arc;
use alloc::vec::Vec;
use core::pin::pin;
use core::time::Duration;
use core::{fmt, mem};

use super::gate::Gate;
use super::progress::{IDLE, Stage};
use super::shard::{SHARDS, Shard, home};
use super::{Closed, Guard, NamedWork, OwnedGuard, Phase, Phases, Reached};
use crate::runtime::block_on_timeout;
use crate::scope::{Cause, Scope, StepError};
use crate::sync::atomic::Ordering;
use crate::sync::{Lock, first, until};
use crate::telemetry::{log, metrics};
use crate::time::{Clock, Elapsed, Instant, SharedTimer, Timer};

/// The gate that work passes through, and the phase that the process is in.
///
/// Clones are the same gate. It belongs to no runtime, so tasks on several and plain threads can
/// share one.
///
/// ```
/// # use std::time::Duration;
/// # use tidegate_core::lifecycle::Lifecycle;
/// let lifecycle = Lifecycle::new();
/// let guard = lifecycle.admit_owned()?;
/// std::thread::spawn(move || drop(guard));
/// lifecycle.close();
/// assert!(lifecycle.admit().is_err());
/// assert_eq!(lifecycle.idle_blocking(Duration::from_secs(15)), 0);
/// # Ok::<(), tidegate_core::lifecycle::Closed>(())
/// ```
#[derive(Clone)]
pub struct Lifecycle(pub(super) Arc<Gate>);

impl Lifecycle {
    /// A gate that is serving.
    pub fn new() -> Self {
        Self(Gate::new(true))
    }

    pub(crate) fn unreported() -> Self {
        Self(Gate::new(false))
    }

    /// Admits one piece of work, unless the gate has closed.
    ///
    /// Against a racing close, the work is either refused or waited for.
    #[inline]
    pub fn admit(&self) -> Result<Guard<'_>, Closed> {
        self.enter().map(Guard)
    }

    /// [`Lifecycle::admit`], with a guard that borrows nothing.
    #[inline]
    pub fn admit_owned(&self) -> Result<OwnedGuard, Closed> {
        self.enter().map(|shard| OwnedGuard(shard.clone(), None))
    }

    /// Admits one piece of work, and then waits for `next` to supply it, until the gate closes or
    /// `scope` ends.
    ///
    /// It is how a worker takes a job from a queue: `next` is not begun after the close, and an
    /// idle worker does not hold up the shutdown. The wait counts as in flight, and a job that is
    /// there when the close ends it is kept. Otherwise `next` is dropped, as it is when this future
    /// is. At the close, the error holds a [`Closed`].
    ///
    /// ```
    /// # use std::future::ready;
    /// # use tidegate_core::{lifecycle::Lifecycle, runtime::{Threads, block_on}, scope::Scope};
    /// let (lifecycle, worker) = (Lifecycle::new(), Scope::root(Threads));
    /// let (_guard, job) = block_on(lifecycle.admit_next(&worker, ready("a job")))?;
    /// assert_eq!((job, lifecycle.in_flight()), ("a job", 1));
    /// # Ok::<(), tidegate_core::scope::StepError>(())
    /// ```
    pub async fn admit_next<F: IntoFuture>(
        &self,
        scope: &Scope,
        next: F,
    ) -> Result<(OwnedGuard, F::Output), StepError> {
        let guard = self.admit_owned()?;
        scope.check()?;
        let closed = async {
            self.closed().await;
            Err(Closed)
        };
        let next = pin!(next.into_future());
        let job = first(async { Ok(next.await) }, closed);
        let job = scope.run(job).await??;
        Ok((
            guard.named(scope, format_args!("a job of {}", scope.path())),
            job,
        ))
    }

    /// A root scope on `timer` that is cancelled with [`Cause::Abandoned`] when work is abandoned.
    pub fn scope(&self, timer: impl SharedTimer) -> Scope {
        self.adopt_root(Scope::root(timer))
    }

    pub(crate) fn adopt_root(&self, scope: Scope) -> Scope {
        let abandoned = self.0.progress.with(|progress| {
            let roots = &mut progress.extra.roots;
            if roots.len() == roots.capacity() {
                roots.retain(|root| !root.has_ended());
                roots.reserve(roots.len());
            }
            roots.push(scope.downgrade());
            progress.stage == Stage::Abandoned
        });
        if abandoned {
            scope.cancel_with(&Cause::Abandoned);
        }
        scope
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

    /// Announces when work will be abandoned, so that work which cannot finish by then is not
    /// started. It abandons nothing itself. A `Service` calls it at the drain, and at the close.
    pub fn set_deadline(&self, deadline: Instant) {
        self.0.deadline.update(|known| *known = Some(deadline));
    }

    /// What [`Lifecycle::set_deadline`] has announced, once the drain has begun.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        let has_begun = self.stage() > Stage::Serving;
        has_begun.then(|| self.0.deadline.read(|&deadline| deadline))?
    }

    /// Waits for a deadline other than `seen`.
    pub(crate) async fn next_deadline(&self, seen: Option<Instant>) -> Instant {
        self.draining().await;
        self.0
            .deadline
            .until(|&known| known.filter(|_| known != seen))
            .await
    }

    /// The current phase.
    #[inline]
    pub fn phase(&self) -> Phase {
        self.stage().phase()
    }

    /// Whether work in flight has been told to give up.
    #[inline]
    pub fn is_abandoned(&self) -> bool {
        self.stage() == Stage::Abandoned
    }

    /// How many guards are held. Once the gate has closed, zero is final.
    pub fn in_flight(&self) -> usize {
        // The lock waits out a close that has not yet reached every shard.
        self.0.progress.with(|_| self.0.count())
    }

    /// The work whose guards have been [named](OwnedGuard::named), oldest first by `clock`.
    pub fn named_work(&self, clock: &impl Clock) -> Vec<NamedWork> {
        let (now, mut work) = (clock.now(), Vec::new());
        for shard in &self.0.shards {
            (shard.names).with(|names| work.extend(names.iter().map(|(_, name)| name.at(now))));
        }
        work.sort_by_key(|work| core::cmp::Reverse(work.age));
        work
    }

    /// Waits until the phase is draining or later.
    pub fn draining(&self) -> Reached {
        Reached::new(self.0.clone(), Stage::Draining)
    }

    /// Waits until the gate has closed.
    pub fn closed(&self) -> Reached {
        Reached::new(self.0.clone(), Stage::Closing)
    }

    /// Waits until work in flight is told to give up.
    pub fn abandoned(&self) -> Reached {
        Reached::new(self.0.clone(), Stage::Abandoned)
    }

    /// The current phase and then each later one, as a stream that ends after closing.
    pub fn phases(&self) -> Phases {
        Phases::new(self.0.clone())
    }

    /// Waits up to `limit` for no guard to be held, and returns how many are left.
    ///
    /// Before the close, more work may have been admitted by the time this returns zero.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn idle(&self, timer: &impl Timer, limit: Duration) -> usize {
        self.left_after(timer.timeout(limit, self.emptied()).await)
    }

    /// [`Lifecycle::idle`] for a plain thread.
    #[must_use = "it is how many are left"]
    pub fn idle_blocking(&self, limit: Duration) -> usize {
        self.left_after(block_on_timeout(limit, self.emptied()))
    }

    /// Blocks this thread until the phase is draining or later, for at most `limit`.
    pub fn draining_blocking(&self, limit: Duration) -> Result<(), Elapsed> {
        block_on_timeout(limit, self.draining())
    }

    /// Blocks this thread until the gate has closed, for at most `limit`.
    pub fn closed_blocking(&self, limit: Duration) -> Result<(), Elapsed> {
        block_on_timeout(limit, self.closed())
    }

    /// Blocks this thread until work is abandoned, for at most `limit`.
    pub fn abandoned_blocking(&self, limit: Duration) -> Result<(), Elapsed> {
        block_on_timeout(limit, self.abandoned())
    }

    #[inline]
    pub(super) fn stage(&self) -> Stage {
        self.0.stage()
    }

    #[inline]
    fn enter(&self) -> Result<&Arc<Shard>, Closed> {
        // The stage is published before the shards close, so whoever saw it is refused here.
        if self.stage() >= Stage::Closing {
            return Err(Closed);
        }
        let shard = &self.0.shards[home() % SHARDS];
        shard.enter().map(|()| shard)
    }

    fn advance(&self, to: Stage) {
        let moved = self.0.progress.with(|progress| {
            progress.advance(to).then(|| {
                let attached = &mut progress.extra;
                // Before the stage shows, so that the closed gate is never seen empty without it.
                if to == Stage::Closing && attached.entrances > 0 {
                    attached.entrance_guard = self.admit_owned().ok();
                }
                self.0.stage.store(to as u8, Ordering::Release);
                if to >= Stage::Closing {
                    self.0.shards.iter().for_each(|shard| shard.close());
                }
                match to {
                    Stage::Abandoned => (
                        mem::take(&mut attached.roots),
                        attached.entrance_guard.take(),
                    ),
                    _ => (Vec::new(), None),
                }
            })
        });
        let Some((roots, entrance_guard)) = moved else {
            return;
        };
        drop(entrance_guard);
        for root in roots {
            root.cancel_with(&Cause::Abandoned);
        }
        to.announce(&self.0.progress);
        if self.0.is_reported {
            self.report(to);
        }
    }

    pub(crate) fn work_in_flight(&self) -> usize {
        let progress = &self.0.progress;
        progress.with(|it| self.0.count() - usize::from(it.extra.entrance_guard.is_some()))
    }

    fn report(&self, stage: Stage) {
        metrics::PHASE.update(&[], (stage.phase() as u8).into());
        let work = || self.work_in_flight();
        match stage {
            Stage::Abandoned => match work() {
                0 => log!(DEBUG, "abandoning work"),
                in_flight => log!(WARN, in_flight = in_flight, "abandoning work"),
            },
            _ => log!(
                INFO,
                phase = stage.phase().label(),
                in_flight = work(),
                "phase changed"
            ),
        }
    }

    async fn emptied(&self) -> bool {
        let mut mark = None;
        let emptied = until(&self.0.progress, IDLE, |progress| {
            let empty = progress.emptied_since(&mut mark) && progress.stage < Stage::Closing
                || self
                    .0
                    .shards
                    .iter()
                    .map(|shard| shard.watch())
                    .sum::<usize>()
                    == 0;
            empty.then_some(())
        });
        emptied.await.is_ok()
    }

    fn left_after(&self, waited: Result<bool, Elapsed>) -> usize {
        if waited == Ok(true) {
            0
        } else {
            self.in_flight()
        }
    }
}

impl Default for Lifecycle {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Lifecycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lifecycle")
            .field("phase", &self.phase())
            .field("abandoned", &self.is_abandoned())
            .field("in_flight", &self.in_flight())
            .finish()
    }
}
