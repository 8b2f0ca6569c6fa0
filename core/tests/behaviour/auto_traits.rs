//! Losing one of these traits would break users' programs, so it fails to compile here.

use std::error::Error;

use tidegate_core::storage::{Fixed, Growable, TableFull};
use tidegate_core::{
    Generation, SettingError, admission, fixed, lifecycle, readiness, runtime, scope, time,
};

use crate::support::{FIRST, NEVER, clock, root};
use crate::terms::permits;

macro_rules! all {
    ($check:ident: $($type:ty),+ $(,)?) => { $($check::<$type>();)+ };
}

fn shareable<T: Send + Sync + Unpin>() {}
fn movable<T: Send + Unpin>() {}
fn error<T: Error + Send + Sync + Unpin + 'static>() {}
fn send(_: impl Future + Send) {}

#[test]
fn handles_guards_and_permits_are_send_sync_and_unpin() {
    all!(shareable:
        lifecycle::Lifecycle, lifecycle::Guard<'_>, lifecycle::OwnedGuard, lifecycle::Plan,
        lifecycle::PlanBuilder, lifecycle::Phase, lifecycle::Reached, lifecycle::Phases,
        readiness::Readiness<String>, readiness::ReadinessBuilder<String>, readiness::Ready<String>,
        readiness::UntilReady<'_, String>, readiness::Machine, readiness::Dependants, Generation,
        scope::Scope, scope::Cancelled, scope::Path, scope::Retry, scope::Backoff, scope::Tenant,
        admission::Admission, admission::Permit<'_>, admission::OwnedPermit, admission::Policy,
        admission::PolicyBuilder, admission::StaticPolicy<u8>, admission::Snapshot,
        admission::TaskPool, admission::PoolTask<String>, admission::Grant, admission::Ticket,
        admission::Scheduler<admission::Policy, Growable>,
        admission::Scheduler<admission::StaticPolicy<u8>, Fixed<4>>,
        fixed::Lifecycle<4>, fixed::Guard<'_, 4>, fixed::Readiness<u8, 4>,
        fixed::Admission<u8, 4, 4>, fixed::Permit<'_, u8, 4, 4>,
        runtime::Handle, runtime::Threads, runtime::ThreadSleep, runtime::Task<String>,
        runtime::ManualRuntime, time::Instant, time::ManualClock, time::ManualSleep, time::TimerHandle,
    );
}

#[test]
fn named_futures_are_send_and_unpin() {
    all!(movable:
        admission::Acquire<'_, '_>, admission::AcquireOwned, time::Sleep,
        time::Timeout<scope::Cancelled, time::Sleep>, runtime::CatchPanic<scope::Cancelled>,
        runtime::Task<std::cell::Cell<u8>>,
    );
}

#[test]
fn errors_can_be_boxed_and_sent() {
    all!(error:
        SettingError, TableFull, time::Elapsed, lifecycle::Closed, readiness::SignalError,
        readiness::Lost, readiness::DependantsFull, fixed::Lost, fixed::WaitError, scope::StepError,
        scope::Cause, scope::TooDeep, scope::InvalidTenant, admission::Refusal<scope::Tenant>,
        admission::PoolError, runtime::TaskError, runtime::Panic,
    );
}

#[test]
fn async_methods_give_send_futures() {
    let (scope, clock, step) = (root(), clock(), |_| async { Ok(()) });
    send(scope.within("step", NEVER, step));
    send(scope.retry("step", scope::Retry::default(), step));
    send(scope.run(async {}));
    send(scope.sleep(NEVER));
    send(lifecycle::Lifecycle::new().idle(&clock, NEVER));
    let db = readiness::Readiness::<String>::new("db", FIRST).unwrap();
    send(db.wait(&scope, NEVER));
    send(db.until_lost());

    let gate = fixed::Lifecycle::<4>::new();
    send(gate.closed());
    send(gate.shut_down(&clock, lifecycle::Plan::default(), async {}));
    let db = fixed::Readiness::<u8, 4>::new(fixed::Name::new("db").unwrap(), FIRST);
    send(db.wait(&clock, NEVER));
    send(db.until_lost(FIRST));
    let pool = fixed::Admission::<char, 4, 4>::new(permits(1).static_policy());
    send(pool.acquire_within(&'a', &clock, NEVER));
}
