//! One task of a pool, from its arrival to its end.

use alloc::borrow::ToOwned;
use alloc::boxed::Box;

use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::PoolError;
use super::counts::{Counted, Stage};
use crate::admission::{AcquireOwned, Admission, OwnedPermit, Tenant, Work};
use crate::lifecycle::OwnedGuard;
use crate::runtime::catch_panic;
use crate::scope::Scope;
use crate::telemetry::log;

/// However it ends, its permit is free before its room is, and its guard goes last. For a task
/// that is never polled, the order of these fields sees to that.
pub(super) struct Job<W> {
    pub(super) work: W,
    pub(super) arrival: Result<Arrival, PoolError>,
    pub(super) counted: Counted,
    pub(super) guard: Option<OwnedGuard>,
}

pub(super) struct Arrival {
    scope: Scope,
    place: Place,
}

enum Place {
    Admitted(OwnedPermit),
    Queued(AcquireOwned),
}

impl<W: FnOnce(Result<Scope, PoolError>) -> F, F: Future> Job<W> {
    /// A panic is the task's outcome, and is logged too, since most tasks are dropped unread.
    pub(super) async fn run(self) -> F::Output {
        catch_panic(self.take_turn()).await.unwrap_or_else(|panic| {
            log!(ERROR, "a task of a pool {panic}");
            std::panic::resume_unwind(Box::new(panic.message().to_owned()))
        })
    }

    async fn take_turn(self) -> F::Output {
        let (_guard, mut counted) = (self.guard, self.counted);
        let (arrival, work) = (self.arrival, self.work);
        match async { arrival?.turn().await }.await {
            Ok((scope, _permit)) => {
                counted.advance(Stage::Running);
                work(Ok(scope)).await
            }
            Err(error) => work(Err(error)).await,
        }
    }
}

impl Arrival {
    /// Takes a permit or a place in the queue now, so that tasks queue in the order of the calls.
    pub(super) fn new(
        admission: &Admission,
        parent: &Scope,
        tenant: Tenant,
        work: Work,
    ) -> Result<Self, PoolError> {
        let scope = parent
            .child_for("task", tenant.clone())
            .map_err(PoolError::Stopped)?;
        scope.check().map_err(PoolError::Stopped)?;
        let mut acquire = admission.acquire_owned(tenant).with(work);
        let place = match Pin::new(&mut acquire).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(answer) => Place::Admitted(answer.map_err(PoolError::Refused)?),
            Poll::Pending => Place::Queued(acquire),
        };
        Ok(Self { scope, place })
    }

    async fn turn(self) -> Result<(Scope, OwnedPermit), PoolError> {
        let Self { scope, place } = self;
        let answer = match place {
            Place::Admitted(permit) => Ok(permit),
            Place::Queued(acquire) => scope.run(acquire).await.map_err(PoolError::Stopped)?,
        };
        scope.check().map_err(PoolError::Stopped)?;
        Ok((scope, answer.map_err(PoolError::Refused)?))
    }
}
