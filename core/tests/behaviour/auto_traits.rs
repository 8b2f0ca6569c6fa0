//! Losing one of these traits would break users' programs, so it fails to compile here.

use std::error::Error;

use tidegate_core::storage::{Fixed, Growable, TableFull};
use tidegate_core::{
    Digest, Generation, ParseDigestError, SettingError, admission, fencing, fixed, journal,
    lifecycle, readiness, runtime, scope, stable, supervisor, time,
};

use crate::support::{FIRST, NEVER, clock, root};
use crate::terms::permits;

macro_rules! all {
    ($check:ident: $($type:ty),+ $(,)?) => { $($check::<$type>();)+ };
}

/// The call is ambiguous, and so an error, if the type has the trait.
macro_rules! lacks {
    ($type:ty: $($trait:path),+) => {$({
        trait Lacks<Which> {
            fn check() {}
        }
        impl<T> Lacks<()> for T {}
        impl<T: $trait> Lacks<u8> for T {}
        <$type as Lacks<_>>::check();
    })+};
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
        readiness::UntilReady<'_, String>, readiness::UntilLost<'_>,
        readiness::Machine, readiness::Dependants, Generation,
        scope::Scope, scope::Cancelled, scope::StepPath, scope::Retry, scope::Backoff, scope::Tenant,
        admission::Admission, admission::Permit<'_>, admission::OwnedPermit, admission::Policy,
        admission::PolicyBuilder, admission::StaticPolicy<u8>, admission::Snapshot,
        admission::Reservation<'_>,
        admission::TaskPool, admission::PoolTask<String>, admission::Grant, admission::Ticket,
        admission::Scheduler<admission::Policy, Growable>,
        admission::Scheduler<admission::StaticPolicy<u8>, Fixed<4>>,
        fixed::Lifecycle<4>, fixed::Guard<'_, 4>, fixed::Readiness<u8, 4>,
        fixed::Admission<u8, 4, 4>, fixed::Permit<'_, u8, 4, 4>,
        runtime::RuntimeHandle, runtime::Threads, runtime::ThreadSleep, runtime::Task<String>,
        runtime::ManualRuntime, time::Instant, time::ManualClock, time::ManualSleep, time::TimerHandle,
    );
}

#[test]
fn settings_and_answers_are_send_sync_and_unpin() {
    all!(shareable:
        Digest, Growable, Fixed<4>, scope::StepErrorKind, readiness::Status, readiness::Signal,
        admission::Charge, admission::Overflow, admission::Arrival, admission::Load,
        admission::StaticPolicyBuilder<u8>, admission::TenantSnapshot, fixed::Name, fixed::Shutdown<()>,
        stable::Reading<Vec<u8>>, stable::Fingerprint, stable::Axis, stable::Comparison, stable::Agreement,
        stable::Settler<u8>, stable::Activity, stable::Quiescence,
    );
}

#[test]
fn the_supervisors_types_can_cross_threads() {
    use supervisor::*;
    all!(shareable:
        Running, StopReport, Supervised<String>, Instance<String>, SuperviseOptions, Restart, Event,
        EventKind, Events,
    );
    all!(movable: Supervisor);

    let mut supervisor = Supervisor::new(runtime::ManualRuntime::new());
    let db = supervisor.supervise("db", async |instance| Ok(instance.ready(())?));
    let running = supervisor.start().unwrap();
    send(db.wait(&root(), NEVER));
    send(db.until_ready());
    send(running.until_ready());
    send(running.halted());
    send(running.stop(NEVER));
}

#[test]
fn fencing_and_journal_types_are_send_sync_and_unpin() {
    use {fencing::*, journal::*};
    all!(shareable:
        Authority, Broker<Growable>, Broker<Fixed<4>>, History, Fence<String>, Watermark, Token,
        RunId, ActionId, EnvironmentId, Attempt, Epoch, ActionKey, AttemptKey, EffectKey,
        fixed::Broker<4>, fixed::Fence<u8>,
        Journal, JournalOptions, Owner, Environment, Action, Handoff, Outcome, Dispatched, Settlement, Unknown,
        Finding, Unresolved, Reconciled, Ack, Status, EnvironmentStatus, Position, Batch<'_>, Event<'_>,
        Record<'_>, Verdict, Witness, AttemptStage, Ladder<Growable>, Ladder<Fixed<4>>, MemoryStore, Access,
        Durability, Recovery, TornTail, WriteError, StoreErrorKind, Verified,
        TextField, Summary, Excerpt, StoreSuite<fn(&str) -> MemoryStore>,
    );
    all!(movable: Location, Inspector, Transfer);
}

/// The examples on the two types show that their fields are private.
#[test]
fn no_trait_builds_an_authority_or_a_proof_of_readiness() {
    use serde::de::DeserializeOwned;
    lacks!(fencing::Authority: Clone, Default, DeserializeOwned, From<fencing::Token>);
    lacks!(readiness::Ready<u8>: Default, DeserializeOwned, From<u8>, From<readiness::Readiness<u8>>);
}

#[test]
fn named_futures_are_send_and_unpin() {
    all!(movable:
        admission::Acquire<'_, '_>, admission::AcquireOwned, time::Sleep,
        time::Timeout<scope::Cancelled, time::Sleep>, tidegate_core::__private::CatchPanic<scope::Cancelled>,
        runtime::Task<std::cell::Cell<u8>>,
    );
}

#[test]
fn errors_can_be_boxed_and_sent() {
    all!(error:
        SettingError, TableFull, time::Elapsed, lifecycle::Closed, readiness::SignalError,
        readiness::Lost, readiness::DependantsFull, fixed::Lost, fixed::WaitError, scope::StepError,
        scope::Cause, scope::TooDeep, scope::InvalidTenant, admission::Refusal<scope::Tenant>,
        admission::PoolError, runtime::TaskError, runtime::Panic, ParseDigestError,
        supervisor::StartError, supervisor::Halt, stable::Unstable, stable::ReadError<std::io::Error>,
        fencing::Fenced, fencing::ClaimError, fencing::ParseIdError, journal::JournalError,
        journal::DispatchError, journal::ReconcileError, journal::StoreError, journal::Violation,
        journal::Damage,
    );
}

#[test]
fn async_methods_give_send_futures() {
    let (scope, clock, step) = (root(), clock(), |_| async { Ok(()) });
    send(scope.within("step", NEVER, step));
    send(scope.retry("step", scope::Retry::default(), step));
    send(scope.run(async {}));
    send(scope.sleep(NEVER));
    send(lifecycle::Lifecycle::new().admit_next(&scope, async {}));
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

#[test]
fn a_wait_on_a_pool_of_static_names_can_be_spawned() {
    let policy = admission::Policy::builder(1).build().unwrap();
    let pool = admission::Admission::<&'static str>::new(policy);
    send(async move {
        let _borrowed = pool.acquire(&"a").await;
        let _owned = pool.acquire_owned("a").await;
    });
    send(async {
        static POOL: fixed::Admission<&str, 2, 2> = fixed::Admission::new(tidegate_core::checked!(
            admission::StaticPolicy::builder(1).build()
        ));
        let _permit = POOL.acquire(&"a").await;
        std::future::ready(()).await;
    });
}
