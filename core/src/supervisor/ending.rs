//! Why an instance has ended, and what follows. Services and children share it.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::time::Duration;

use super::restart::Budget;
use super::status::Reporter;
use super::{EventKind, Halt, Supervised};
use crate::BoxError;
use crate::error::{Chain, Class};
use crate::readiness::Readiness;
use crate::runtime::TaskError;
use crate::scope::{Cause, Lost, Scope};
use crate::time::Clock;

/// What an instance's function gave.
pub(super) type Returned = Result<Result<(), BoxError>, TaskError>;

/// Why an instance is no longer current.
pub(super) enum End {
    Stop,
    Finished,
    NeedLost(Lost),
    Failed(String),
}

/// What comes after an instance.
pub(super) enum Next {
    /// Its successor, after this pause.
    Restart(Duration),
    /// Nothing, as it was told.
    Stop,
    /// Nothing, unasked.
    Halt(Halt),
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

impl End {
    pub(super) fn late(limit: Duration) -> Self {
        Self::Failed(format!("not ready within {limit:?}"))
    }

    /// A function may return in answer to something that has only just happened.
    pub(super) fn of_return<T>(
        returned: Returned,
        readiness: &Readiness<T>,
        scope: &Scope,
    ) -> Self {
        if let Some(end) = (scope.cause().map(Self::from)).or(readiness.lost().map(Self::from)) {
            return end;
        }
        match returned {
            Ok(Ok(())) if readiness.value().is_some() => Self::Finished,
            Ok(Ok(())) => Self::Failed("ended before it was ready".into()),
            // A closed gate never opens again, so a restart could only fail in the same way.
            Ok(Err(error)) if Class::of(&*error) == Some(Class::Closed) => Self::Finished,
            Ok(Err(error)) => Self::Failed(Chain(&*error).to_string()),
            Err(error) => Self::Failed(error.to_string()),
        }
    }
}

impl<T> Supervised<T> {
    /// Ends the instance's readiness. If it is to have a successor, makes that current.
    pub(super) fn retire(
        &self,
        readiness: &Readiness<T>,
        end: End,
        budget: &mut Budget,
        reporter: &Reporter,
    ) -> Next {
        let (generation, now) = (readiness.generation(), reporter.timer.now());
        let publish = |kind| reporter.publish(self, generation, kind);
        let mut restart = *self.state.read(|state| state.restart.clone()).get();
        if reporter.is_optional {
            restart.max_restarts = u32::MAX;
        }
        if readiness.offered().is_some() {
            budget.was_ready();
        }
        let pause = match end {
            End::Stop => {
                publish(EventKind::Stopping);
                self.end(None);
                return Next::Stop;
            }
            End::Finished => return Next::Halt(self.end(None)),
            End::NeedLost(lost) => {
                readiness.end(Some(format!("it needs {lost}").into()));
                publish(EventKind::NeedLost(lost));
                budget.pause_after_lost_need(&restart, now)
            }
            End::Failed(reason) => {
                let reason = Arc::<str>::from(reason);
                readiness.end(Some(reason.clone()));
                let last = Lost::new(readiness.name().into(), generation, Some(reason.clone()));
                publish(EventKind::Failed { reason });
                let Some(pause) = budget.spend(&restart, now) else {
                    publish(EventKind::GaveUp);
                    let limit = restart.max_restarts;
                    return Next::Halt(self.end(Some(Halt::GaveUp { last, limit })));
                };
                pause
            }
        };
        if !self.begin_next_generation() {
            return Next::Stop;
        }
        publish(EventKind::Restarting { after: pause });
        Next::Restart(pause)
    }
}

/// An error that only says the instance was told to end is no failure.
pub(super) fn failure_on_the_way_out(returned: Returned) -> Option<Arc<str>> {
    let error = match returned {
        Ok(result) => result.err()?,
        Err(error) => return Some(error.to_string().into()),
    };
    let expected = matches!(
        Class::of(&*error),
        Some(Class::Cancelled | Class::Closed | Class::PoolClosed | Class::SignalRefused)
    );
    (!expected).then(|| Chain(&*error).to_string().into())
}
