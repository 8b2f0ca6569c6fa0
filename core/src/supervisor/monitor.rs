//! The task that runs one service's instances, one after another.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::handle::{AnyService, join_all};
use super::restart::Budget;
use super::status::{StopStage, SupervisorStatus};
use super::{EventKind, Halt, Instance, SuperviseOptions, Supervised};
use crate::BoxError;
use crate::error::{Chain, Class};
use crate::readiness::Readiness;
use crate::runtime::{Panic, Runtime, RuntimeHandle, Task, TaskError};
use crate::scope::{Cause, Lost, Scope};
use crate::sync::{Watched, first};
use crate::time::{Clock, Timer};

/// A service's place in a running supervisor. Dropping it ends the service, so that nobody waits
/// on one whose runtime has gone.
pub(super) struct Registration {
    pub(super) index: usize,
    pub(super) service: Arc<dyn AnyService>,
    pub(super) needs: Vec<Arc<dyn AnyService>>,
    pub(super) options: SuperviseOptions,
    pub(super) status: Arc<Watched<SupervisorStatus>>,
    pub(super) runtime: RuntimeHandle,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.service.end(None);
        self.status
            .update(|status| status.advance(self.index, StopStage::Done));
    }
}

/// The task that runs one service: it starts each instance, restarts it, and stops it.
pub(super) struct Monitor<T> {
    pub(super) registration: Registration,
    pub(super) service: Supervised<T>,
}

type Run = Task<Result<(), BoxError>>;

/// Why an instance is no longer current.
enum End {
    Stop,
    Finished,
    NeedLost(Lost),
    Failed(String),
}

impl From<Cause> for End {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Dependency(lost) => Self::NeedLost(lost),
            cause => Self::Failed(cause.to_string()),
        }
    }
}

/// The loss of the instance's own readiness.
impl From<Lost> for End {
    fn from(lost: Lost) -> Self {
        lost.failure()
            .map_or(Self::Finished, |reason| Self::Failed(reason.into()))
    }
}

impl<T: Send + Sync + 'static> Monitor<T> {
    pub(super) async fn run<F>(self, run: impl FnOnce(Instance<T>) -> F + Clone)
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let Registration {
            status, runtime, ..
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

            status.publish(&readiness, EventKind::Starting);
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

            let next = self.retire(&readiness, end, &mut budget);
            watch.cancel();
            if let Some(task) = task {
                self.wind_down(&readiness, task, next.is_some()).await;
            }
            let Some(after) = next else { break };
            pause = after;
        }
        self.service.end(None);
        if status.read(|status| status.stage(self.registration.index)) < StopStage::Abandon {
            status.publish(&self.service.current(), EventKind::Stopped);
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
            status,
            runtime,
            options,
            ..
        } = &self.registration;
        let cancelled = async { End::from(scope.cancelled().await) };
        let signalled = async {
            match runtime
                .timeout(options.start_deadline, readiness.until_ready())
                .await
            {
                Ok(Ok(_)) => status.publish(readiness, EventKind::Ready),
                Ok(Err(_)) => {}
                Err(late) => return End::Failed(format!("not ready within {:?}", late.limit)),
            }
            End::from(readiness.until_lost().await)
        };
        let returned = async {
            let Some(running) = task else {
                return End::Finished;
            };
            let outcome = running.await;
            *task = None;
            // It may have ended in answer to something that happened after that was polled above.
            if let Some(end) = scope
                .cause()
                .map(End::from)
                .or(readiness.lost().map(End::from))
            {
                return end;
            }
            match outcome {
                Ok(Ok(())) if readiness.value().is_some() => End::Finished,
                Ok(Ok(())) => End::Failed("ended before it was ready".into()),
                // A closed gate never opens again, so a restart could only fail in the same way.
                Ok(Err(error)) if Class::of(&*error) == Some(Class::Closed) => End::Finished,
                Ok(Err(error)) => End::Failed(Chain(&*error).to_string()),
                Err(error) => End::Failed(error.to_string()),
            }
        };
        first(
            self.ordered(StopStage::Stop, End::Stop),
            first(cancelled, first(signalled, returned)),
        )
        .await
    }

    /// Ends the instance's readiness. If it is to have a successor, makes that current and gives
    /// the pause before it starts.
    fn retire(&self, readiness: &Readiness<T>, end: End, budget: &mut Budget) -> Option<Duration> {
        let Registration {
            status, runtime, ..
        } = &self.registration;
        let generation = readiness.generation();
        let restart = self.service.state.read(|state| state.restart);
        if readiness.offered().is_some() {
            budget.was_ready();
        }
        let pause = match end {
            End::Stop => {
                status.publish(readiness, EventKind::Stopping);
                self.service.end(None);
                return None;
            }
            End::Finished => {
                self.halt(self.service.end(None));
                return None;
            }
            End::NeedLost(lost) => {
                readiness.end(Some(format!("it needs {lost}").into()));
                status.publish(readiness, EventKind::NeedLost(lost));
                budget.pause_after_lost_need(&restart, runtime.now())
            }
            End::Failed(reason) => {
                let reason = Arc::<str>::from(reason);
                readiness.end(Some(reason.clone()));
                status.publish(
                    readiness,
                    EventKind::Failed {
                        reason: reason.clone(),
                    },
                );
                let Some(pause) = budget.spend(&restart, runtime.now()) else {
                    status.publish(readiness, EventKind::GaveUp);
                    let last = Lost::new(readiness.name().into(), generation, Some(reason));
                    self.halt(Halt::GaveUp {
                        last,
                        limit: restart.max_restarts,
                    });
                    return None;
                };
                pause
            }
        };
        let successor = Readiness::builder(readiness.name(), generation.next()?).build_unchecked();
        drop(
            self.service
                .state
                .update(|state| core::mem::replace(&mut state.current, successor)),
        );
        status.publish(readiness, EventKind::Restarting { after: pause });
        Some(pause)
    }

    /// Waits for a cancelled instance to end, and drops it if it will not. Before a restart the
    /// stop timeout decides that; otherwise whoever is stopping the supervisor does.
    async fn wind_down(&self, readiness: &Readiness<T>, mut task: Run, restarting: bool) {
        let Registration {
            status,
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
            Some(outcome) => {
                let Some(reason) = failure_on_the_way_out(outcome) else {
                    return;
                };
                let reason = Arc::<str>::from(reason);
                status.publish(
                    readiness,
                    EventKind::Failed {
                        reason: reason.clone(),
                    },
                );
                if !restarting {
                    let lost = Lost::new(
                        readiness.name().into(),
                        readiness.generation(),
                        Some(reason),
                    );
                    status.update(|status| status.failed_to_stop.push(lost));
                }
            }
            None => {
                task.abort();
                status.publish(readiness, EventKind::Abandoned);
                // What it holds, a port perhaps, should be free before its successor starts.
                let dropped = async { drop(runtime.timeout(options.stop_timeout, task).await) };
                first(self.ordered(StopStage::Stop, ()), dropped).await;
            }
        }
    }

    fn halt(&self, halt: Halt) {
        let halt = self.service.end(Some(halt));
        self.registration
            .status
            .update(|status| status.halt = status.halt.take().or(Some(halt)));
    }

    /// Gives `value` once the supervisor has got as far as `stage` with this service.
    async fn ordered<V>(&self, stage: StopStage, value: V) -> V {
        self.registration
            .status
            .until(|status| (status.stage(self.registration.index) >= stage).then_some(()))
            .await;
        value
    }
}

/// An error that only says the instance was told to end is no failure.
fn failure_on_the_way_out(outcome: Result<Result<(), BoxError>, TaskError>) -> Option<String> {
    let error = match outcome {
        Ok(result) => result.err()?,
        Err(error) => return Some(error.to_string()),
    };
    let expected = matches!(
        Class::of(&*error),
        Some(Class::Cancelled | Class::Closed | Class::PoolClosed | Class::SignalRefused)
    );
    (!expected).then(|| Chain(&*error).to_string())
}
