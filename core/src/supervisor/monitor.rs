//! The task that runs one service's instances, one after another.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::future::pending;
use core::time::Duration;

use super::ending::{End, Next, failure_on_the_way_out};
use super::handle::{AnyService, join_all};
use super::restart::Budget;
use super::status::{Reporter, StopStage};
use super::{EventKind, Halt, Instance, SuperviseOptions, Supervised};
use crate::BoxError;
use crate::readiness::Readiness;
use crate::runtime::{Panic, Runtime, RuntimeHandle, Task};
use crate::scope::Scope;
use crate::sync::first;
use crate::time::Timer;

/// A service's place in a running supervisor. Dropping it ends the service, so that nobody waits
/// on one whose runtime has gone.
pub(super) struct Registration {
    pub(super) index: usize,
    pub(super) service: Arc<dyn AnyService>,
    pub(super) needs: Vec<Arc<dyn AnyService>>,
    pub(super) options: SuperviseOptions,
    pub(super) reporter: Reporter,
    pub(super) runtime: RuntimeHandle,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.service.end(None);
        (self.reporter.status).update(|status| status.advance(self.index, StopStage::Done));
    }
}

/// The task that runs one service: it starts each instance, restarts it, and stops it.
pub(super) struct Monitor<T> {
    pub(super) registration: Registration,
    pub(super) service: Supervised<T>,
}

type Run = Task<Result<(), BoxError>>;

impl<T: Send + Sync + 'static> Monitor<T> {
    pub(super) async fn run<F>(self, run: impl FnOnce(Instance<T>) -> F + Clone)
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let Registration {
            reporter, runtime, ..
        } = &self.registration;
        let mut budget = Budget::default();
        let mut pause = Duration::ZERO;
        loop {
            let readiness = self.service.current();
            let prepared = async {
                runtime.sleep(pause).await;
                Some(join_all(&self.registration.needs, runtime.timer()).await)
            };
            let (watch, needs) = match first(self.ordered(StopStage::Stop, None), prepared).await {
                Some(Ok(joined)) => joined,
                Some(Err(halt)) => break self.halt(halt),
                None => break,
            };

            self.publish(&readiness, EventKind::Starting);
            let scope = watch
                .child(self.service.name().to_string())
                .unwrap_or_else(|_| watch.clone());
            let instance = Instance {
                readiness: readiness.clone(),
                scope: scope.clone(),
                needs: Arc::new(needs),
            };
            let mut task = None;
            let end = match Panic::catch(|| run.clone()(instance)) {
                Ok(future) => {
                    task = Some(runtime.spawn(future));
                    self.observe(&readiness, &scope, &mut task).await
                }
                Err(panic) => End::Failed(panic.to_string()),
            };

            let next = match self.service.retire(&readiness, end, &mut budget, reporter) {
                Next::Restart(after) => Some(after),
                Next::Stop => None,
                Next::Halt(halt) => {
                    self.halt(halt);
                    None
                }
            };
            watch.cancel();
            if let Some(task) = task {
                self.wind_down(&readiness, task, next.is_some()).await;
            }
            let Some(after) = next else { break };
            pause = after;
        }
        self.service.end(None);
        let stage = (reporter.status).read(|status| status.stage(self.registration.index));
        if stage < StopStage::Abandon {
            self.publish(&self.service.current(), EventKind::Stopped);
        }
    }

    /// Watches a running instance until something ends it. `task` is cleared if it returns.
    async fn observe(
        &self,
        readiness: &Readiness<T>,
        scope: &Scope,
        task: &mut Option<Run>,
    ) -> End {
        let Registration {
            runtime, options, ..
        } = &self.registration;
        // What has run once stands, whatever becomes of its task and its needs.
        let unless_done = async |end| match options.runs_once && readiness.offered().is_some() {
            true => pending().await,
            false => end,
        };
        let cancelled = async { unless_done(End::from(scope.cancelled().await)).await };
        let signalled = async {
            match runtime
                .timeout(options.start_deadline, readiness.until_ready())
                .await
            {
                Ok(Ok(_)) => self.publish(readiness, EventKind::Ready),
                Ok(Err(_)) => {}
                Err(late) => return End::late(late.limit),
            }
            End::from(readiness.until_lost().await)
        };
        let returned = async {
            let Some(running) = task else {
                return End::Finished;
            };
            let returned = running.await;
            *task = None;
            unless_done(End::of_return(returned, readiness, scope)).await
        };
        first(
            self.ordered(StopStage::Stop, End::Stop),
            first(cancelled, first(signalled, returned)),
        )
        .await
    }

    /// Waits for a cancelled instance to end, and drops it if it will not. Before a restart the
    /// stop timeout decides that; otherwise whoever is stopping the supervisor does.
    async fn wind_down(&self, readiness: &Readiness<T>, mut task: Run, restarting: bool) {
        let Registration {
            reporter,
            runtime,
            options,
            ..
        } = &self.registration;
        let patience = if restarting {
            options.stop_timeout
        } else {
            Duration::MAX
        };
        let ended = async { runtime.timeout(patience, &mut task).await.ok() };
        match first(ended, self.ordered(StopStage::Abandon, None)).await {
            Some(returned) => {
                let Some(reason) = failure_on_the_way_out(returned) else {
                    return;
                };
                if !restarting {
                    reporter.failed_to_stop(readiness, reason.clone());
                }
                self.publish(readiness, EventKind::Failed { reason });
            }
            None => {
                task.abort();
                self.publish(readiness, EventKind::Abandoned);
                // What it holds, a port perhaps, should be free before its successor starts.
                let dropped = async { drop(runtime.timeout(options.stop_timeout, task).await) };
                first(self.ordered(StopStage::Stop, ()), dropped).await;
            }
        }
    }

    fn publish(&self, instance: &Readiness<T>, kind: EventKind) {
        (self.registration.reporter).publish(&self.service, instance.generation(), kind);
    }

    fn halt(&self, halt: Halt) {
        let (halt, reporter) = (self.service.end(Some(halt)), &self.registration.reporter);
        if !reporter.is_optional {
            (reporter.status).update(|status| status.halt = status.halt.take().or(Some(halt)));
        }
    }

    /// Gives `value` once the supervisor has got as far as `stage` with this service.
    async fn ordered<V>(&self, stage: StopStage, value: V) -> V {
        (self.registration.reporter.status)
            .until(|status| (status.stage(self.registration.index) >= stage).then_some(()))
            .await;
        value
    }
}
