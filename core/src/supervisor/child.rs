//! Runs one child's instances, one after another, for as long as one instance of its group lasts.
//!
//! There can be 100,000 children, so each is one task, which polls its instance itself. What is
//! needed only while it starts, stops or waits to restart is boxed, and freed afterwards.

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::sync::Arc;
use core::future::{pending, poll_fn};
use core::pin::Pin;
use core::task::{Poll, ready};
use core::time::Duration;

use super::ending::{End, Next, failure_on_the_way_out};
use super::restart::Budget;
use super::status::Reporter;
use super::{EventKind, Instance, SuperviseOptions, Supervised};
use crate::BoxError;
use crate::readiness::Readiness;
use crate::runtime::{CatchPanic, Panic, TaskError, catch_panic};
use crate::scope::{Cause, Scope};
use crate::sync::first;
use crate::time::Timer;

pub(super) type Run = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

/// One instance of a group, under which its children run.
pub(super) struct Parent {
    pub(super) instance: Instance,
    /// Cancelled when the instance is dropped, which ends the wait for children that will not stop.
    pub(super) dropped: Scope,
    pub(super) options: SuperviseOptions,
    pub(super) reporter: Reporter,
}

impl Parent {
    /// Returns once the child has ended for good, or this parent has.
    pub(super) async fn run_child<T>(
        &self,
        child: &Supervised<T>,
        budget: &mut Option<Box<Budget>>,
        start: impl Fn(Instance<T>) -> Run,
    ) {
        while child.halt().is_none() && !self.instance.scope.is_cancelled() {
            let (readiness, own) = (child.current(), &self.instance.scope);
            let scope = own.child("child").unwrap_or_else(|_| own.clone());
            self.publish(child, &readiness, EventKind::Starting);
            let instance = Instance {
                readiness: readiness.clone(),
                scope: scope.clone(),
                needs: self.instance.needs.clone(),
            };
            let started = Panic::catch(|| start(instance));
            let fail = |panic: Panic| -> Run { Box::pin(async { Err(panic.into()) }) };
            let mut run = Some(catch_panic(started.unwrap_or_else(fail)));
            let end = self.observe(child, &readiness, &scope, &mut run).await;
            let budget = budget.get_or_insert_default();
            Box::pin(self.replace(child, (readiness, scope, run), end, budget)).await;
        }
    }

    /// Waits for something to end the instance. `run` is cleared if it returns.
    fn observe<T>(
        &self,
        child: &Supervised<T>,
        readiness: &Readiness<T>,
        scope: &Scope,
        run: &mut Option<CatchPanic<Run>>,
    ) -> impl Future<Output = End> {
        let (mut cancelled, mut lost) = (scope.cancelled(), readiness.until_lost());
        let limit = self.options.start_deadline;
        let mut starting = Some(Box::pin(
            scope.timer().timeout(limit, readiness.until_ready()),
        ));
        poll_fn(move |cx| {
            if let Poll::Ready(cause) = Pin::new(&mut cancelled).poll(cx) {
                return Poll::Ready(cause.into());
            }
            if let Poll::Ready(lost) = Pin::new(&mut lost).poll(cx) {
                return Poll::Ready(lost.into());
            }
            if let Some(Poll::Ready(returned)) = run.as_mut().map(|run| Pin::new(run).poll(cx)) {
                *run = None;
                let returned = returned.map_err(TaskError::Panicked);
                return Poll::Ready(End::of_return(returned, readiness, scope));
            }
            if let Some(wait) = &mut starting {
                match ready!(wait.as_mut().poll(cx)) {
                    Ok(Ok(_)) => self.publish(child, readiness, EventKind::Ready),
                    Ok(Err(_)) => {}
                    Err(_) => return Poll::Ready(End::late(limit)),
                }
                starting = None;
            }
            Poll::Pending
        })
    }

    /// Stops an instance, and waits until its successor is due, if it has one.
    async fn replace<T>(
        &self,
        child: &Supervised<T>,
        (readiness, scope, run): (Readiness<T>, Scope, Option<CatchPanic<Run>>),
        end: End,
        budget: &mut Budget,
    ) {
        let (own, timer) = (&self.instance.scope, scope.timer());
        let is_group_stopping = self
            .instance
            .readiness
            .lost()
            .is_some_and(|it| it.failure().is_none());
        let end = match own.cause() {
            _ if is_group_stopping || child.halt().is_some() => End::Stop,
            Some(Cause::Dependency(lost)) => End::NeedLost(lost),
            _ => end,
        };
        let next = child.retire(&readiness, end, budget, &self.reporter);
        scope.cancel();
        if let Some(mut run) = run {
            let give_up = async {
                match is_group_stopping {
                    true => pending().await,
                    false => timer.sleep(self.options.stop_timeout).await,
                }
            };
            let give_up = first(give_up, async { drop(self.dropped.cancelled().await) });
            let ended = first(async { Some((&mut run).await) }, async {
                give_up.await;
                None
            });
            match ended.await {
                None => self.publish(child, &readiness, EventKind::Abandoned),
                Some(returned) => {
                    if let Some(reason) =
                        failure_on_the_way_out(returned.map_err(TaskError::Panicked))
                    {
                        if is_group_stopping {
                            self.reporter.failed_to_stop(&readiness, reason.clone());
                        }
                        self.publish(child, &readiness, EventKind::Failed { reason });
                    }
                }
            }
            if let Err(panic) = Panic::catch(|| drop(run)) {
                let reason = Arc::from(panic.to_string());
                self.publish(child, &readiness, EventKind::Failed { reason });
            }
        }
        match next {
            Next::Restart(pause) => {
                let successor = child.current();
                let removed = async { drop(successor.until_lost().await) };
                let _either_way = own.run(first(timer.sleep(pause), removed)).await;
                // With no backoff, a crash loop must still let other tasks run.
                if pause == Duration::ZERO {
                    yield_now().await;
                }
            }
            Next::Stop | Next::Halt(_) => self.publish(child, &readiness, EventKind::Stopped),
        }
    }

    fn publish<T>(&self, child: &Supervised<T>, instance: &Readiness<T>, kind: EventKind) {
        self.reporter.publish(child, instance.generation(), kind);
    }
}

async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if core::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
