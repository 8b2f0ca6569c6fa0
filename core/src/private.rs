//! What the other tidegate crates need and programs do not. Nothing here is stable.

pub use crate::__debug_as_sentence as debug_as_sentence;
#[cfg(feature = "alloc")]
pub use crate::error::Chain;
pub use crate::error::{Class, sources, transient_mark};
#[cfg(feature = "std")]
pub use with_std::*;

#[cfg(feature = "std")]
mod with_std {
    use alloc::boxed::Box;
    use alloc::sync::Arc;
    use alloc::vec::Vec;
    use core::time::Duration;

    pub use crate::__log as log;
    use crate::admission::work::Kind;
    use crate::admission::{AcquireOwned, Admission, Key, Work};
    use crate::fencing::{EnvironmentId, Epoch, Token};
    pub use crate::journal::handles::dispatch::counted;
    #[cfg(feature = "test-util")]
    pub use crate::journal::handles::owner_suite::run_owner_suite;
    use crate::journal::rows::LocalEffect;
    use crate::journal::{
        Action, DispatchError, Environment, EnvironmentStatus, Handoff, Journal, JournalError,
        Location, Owner, ReconcileError, Reconciler, Unknown,
    };
    use crate::lifecycle::{Lifecycle, OwnedGuard};
    pub use crate::runtime::block::block_on_timeout;
    pub use crate::runtime::default_timer::stands_still;
    pub use crate::runtime::panic::{CatchPanic, catch_panic};
    pub use crate::scope::lend::{Lender, lending};
    pub use crate::scope::shield::Shield;
    use crate::scope::{Scope, Tenant};
    use crate::supervisor::{Running, ServiceStatus, StopReport, Supervisor};
    pub use crate::telemetry::metrics;
    use crate::time::{Instant, SharedTimer, Timer, TimerHandle};
    use crate::{BoxError, Live, SettingError};

    /// The log's functions, beside the macro of the same name.
    pub mod log {
        pub use crate::telemetry::log::*;
    }

    /// What a test's runtime puts in place of the machine.
    pub mod ambient {
        pub use crate::ambient::*;
        pub use crate::journal::backend::TimeOfDay;
        pub use crate::journal::handles::onlooker::{Begun, Onlooker};
        pub use crate::telemetry::log::LogReader;
    }

    /// Moves a pool that was given no clock to `timer`, if that is a test's.
    pub fn offer_timer(pool: &Admission, timer: &TimerHandle) {
        pool.offer_timer(timer);
    }

    /// Whether another thread has ever woken one of the runtime's tasks.
    #[cfg(feature = "test-util")]
    pub fn was_disturbed(runtime: &crate::runtime::ManualRuntime) -> bool {
        runtime.was_disturbed()
    }

    /// Whether this process is replacing another.
    pub mod predecessor {
        pub use crate::journal::backend::predecessor::*;
    }

    /// The seam for a journal that is kept as rows.
    pub mod table {
        pub use crate::journal::rows::table::*;
        pub use crate::journal::rows::{LocalEffect, Probed, Settled};
    }

    /// The journal in `table`.
    pub fn location_of(table: impl table::Table) -> Location {
        Location::of_table(table)
    }

    /// Begins an effect that commits with its outcome, unless the owner's journal is on a log.
    pub fn local_effect(
        owner: &Owner,
        scope: &Scope,
        action: Action,
    ) -> Option<Result<LocalEffect, DispatchError>> {
        owner.local_effect(scope, action)
    }

    /// One environment's part of [`Journal::status`], without the cost of the counts.
    pub async fn environment_status(
        journal: &Journal,
        id: EnvironmentId,
    ) -> Result<Option<EnvironmentStatus>, JournalError> {
        journal.environment(id).await
    }

    /// Waits until the journal begins to close, or has lost what it acknowledged. The future does
    /// not keep it open.
    pub fn ending(journal: &Journal) -> impl Future<Output = ()> + Send + use<> {
        journal.ending()
    }

    /// [`Journal::claim`], refused as already registered if anybody has claimed since `seen`.
    pub async fn claim_after(
        journal: &Journal,
        environment: Environment,
        seen: Option<Epoch>,
    ) -> Result<Owner, JournalError> {
        journal.claim_after(environment, seen).await
    }

    /// Fences the owner and its clones in this process, with no I/O.
    pub fn disown(owner: &Owner) {
        owner.disown();
    }

    /// When an effect is no longer kept running, on the clock of its dispatch's scope.
    pub fn limit_of(handoff: &Handoff) -> Instant {
        handoff.limit
    }

    /// Whether the owner is one member of several.
    pub fn is_member(owner: &Owner) -> bool {
        owner.is_member()
    }

    /// What tells the journal that a later token has been issued to somebody else. It does not keep
    /// the journal open.
    pub fn observer(journal: &Journal) -> impl Fn(Token) + Send + Sync + use<> {
        journal.observer()
    }

    /// [`Lifecycle::scope`] for all of a process's work, which nothing but abandonment cancels.
    pub fn process_scope(lifecycle: &Lifecycle, timer: impl SharedTimer) -> Scope {
        lifecycle.adopt_root(Scope::process_root(timer))
    }

    /// Ends what every `Entrance` of a closed lifecycle holds, so that only work is in flight.
    pub fn shut_entrances(lifecycle: &Lifecycle) {
        lifecycle.shut_entrances();
    }

    /// [`Lifecycle::in_flight`], without the guard that its entrances count as.
    pub fn work_in_flight(lifecycle: &Lifecycle) -> usize {
        lifecycle.work_in_flight()
    }

    /// A lifecycle beside the process's own, whose phases reach neither the log nor the metrics.
    pub fn unreported_lifecycle() -> Lifecycle {
        Lifecycle::unreported()
    }

    /// Gives a wait the limit `fallback` if the policy has not chosen one.
    pub fn with_default_wait<K: Key>(wait: AcquireOwned<K>, fallback: Duration) -> AcquireOwned<K> {
        wait.with_default_limit(fallback)
    }

    /// Makes the pool measure its jobs, for deadlines and for [`queue_time`].
    pub fn remember_jobs<K: Key>(pool: &Admission<K>) {
        pool.remember_jobs();
    }

    /// About how long the queue ahead of `tenant` will take, where a wait has the limit `fallback`
    /// if the policy has not chosen one.
    pub fn queue_time<K: Key>(
        pool: &Admission<K>,
        tenant: &K,
        fallback: Duration,
    ) -> Option<Duration> {
        pool.queue_time(tenant, fallback)
    }

    /// Replaces the cost of `work`, which was admitted at `since` and holds no permit now.
    pub fn correct_cost<K: Key>(
        pool: &Admission<K>,
        tenant: &K,
        work: Work,
        cost: u32,
        since: Instant,
    ) {
        pool.correct_cost(tenant, work, cost, since);
    }

    /// How long `work` has until its deadline, if it has one.
    pub fn time_limit(work: &Work) -> Option<Duration> {
        work.time_limit()
    }

    /// What `work` is estimated to cost.
    pub fn cost_of(work: &Work) -> u32 {
        work.cost
    }

    /// The rest of `work`, which has lent its permit.
    pub fn resumed(work: Work) -> Work {
        let mut rest = Work::new().cost(work.cost).priority(work.priority);
        rest.kind = Kind::Resumed;
        rest
    }

    /// Tells a wait, queued or yet to arrive, that a shutdown will abandon it `after` now.
    pub fn note_shutdown<K: Key>(wait: &mut AcquireOwned<K>, after: Duration) {
        wait.note_shutdown(after);
    }

    /// Waits until the drain has begun, and a deadline other than `seen` has been announced.
    pub async fn next_deadline(lifecycle: &Lifecycle, seen: Option<Instant>) -> Instant {
        lifecycle.next_deadline(seen).await
    }

    /// The policy's `max_wait`, if it has chosen one.
    pub fn chosen_max_wait<K: Key>(pool: &Admission<K>) -> Option<Duration> {
        pool.policy().max_wait
    }

    /// Waits until none of the journal's owned dispatches is running.
    pub async fn owned_dispatches_ended(journal: &Journal) {
        journal.owned_dispatches_ended().await;
    }

    /// How many of the journal's attempts in this process have no outcome on record yet.
    pub fn in_flight(journal: &Journal) -> usize {
        journal.in_flight()
    }

    /// The attempts whose effects are running in this process.
    pub fn running_effects(journal: &Journal) -> Vec<Unknown> {
        journal.running()
    }

    /// The time of day by the journal's clock.
    pub fn unix_time(journal: &Journal) -> Duration {
        journal.unix_time()
    }

    /// Whether the process's predecessor still has the journal's store.
    pub fn awaits_store(journal: &Journal) -> bool {
        journal.is_waiting()
    }

    /// Waits until the owner no longer [waits](Owner::is_waiting).
    pub fn claimed(owner: &Owner) -> impl Future<Output = ()> + Send + use<> {
        owner.claimed()
    }

    /// [`claimed`] for a request, which lends its permits meanwhile.
    pub async fn wait_for_claim(owner: &Owner, scope: &Scope) -> Result<(), DispatchError> {
        Ok(owner.wait_for_claim(scope).await??)
    }

    /// Tells whom a named guard's work is for.
    #[inline]
    pub fn set_tenant(guard: &OwnedGuard, tenant: &Tenant) {
        guard.set_tenant(tenant);
    }

    /// What tells how the supervisor's services stand, before its start and after.
    pub fn observe_services(
        supervisor: &Supervisor,
    ) -> impl Fn() -> Vec<ServiceStatus> + Send + Sync + use<> {
        supervisor.observer()
    }

    /// Makes `live` keep `source` alive, and gives the source a way to set it.
    pub fn feed<T: Send + Sync + 'static, S: Send + 'static>(
        live: &Live<T>,
        source: S,
    ) -> impl Fn(T) -> bool + Send + use<T, S> {
        live.fed_by(source)
    }

    /// Whether two handles are the same pool.
    pub fn is_same_pool(one: &Admission, other: &Admission) -> bool {
        one.is(other)
    }

    /// Gives the reconciler's owner, if its settings are in range.
    pub fn check_reconciler(
        reconciler: &crate::journal::Reconciler,
    ) -> Result<&Owner, crate::SettingError> {
        reconciler.check()
    }

    /// Whether a close that is held up has no outcome to write, and no lock to give up.
    pub fn can_be_left(journal: &Journal) -> bool {
        journal.can_be_left()
    }

    /// Gives the owner's reconcilers the means to raise a fence, as `Reconciler::fence` does. They
    /// call `announce` with a new token before they claim it.
    pub fn set_fence<A, R>(
        owner: &Owner,
        announce: impl Fn(Token) -> A + Send + Sync + 'static,
        raise: impl Fn(Token) -> R + Send + Sync + 'static,
    ) where
        A: Future<Output = Result<(), BoxError>> + Send + 'static,
        R: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        owner.set_fence(
            Arc::new(move |token| Box::pin(announce(token))),
            Arc::new(move |token| Box::pin(raise(token))),
        );
    }

    /// [`Owner::raise_fence`], for a caller that cannot know whether effects pass the fence.
    pub async fn shut_out_older_tokens<F, E>(
        owner: &Owner,
        raise: impl FnOnce(Token) -> F,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
    {
        owner.shut_out_older_tokens(raise).await
    }

    /// Logs an owner's unknowns, keeps their gauges and notices a takeover, with no reconciler.
    pub async fn watch_unknowns(owner: &Owner, scope: &Scope) -> ReconcileError {
        Reconciler::new(owner).watch(scope).await
    }

    /// Checks that a count is within `min..=max`.
    pub fn check_count(
        setting: &'static str,
        value: u64,
        min: u64,
        max: u64,
    ) -> Result<(), SettingError> {
        SettingError::check(setting, value, min, max)
    }

    /// Checks that a duration is within `min..=max`.
    pub fn check_duration(
        setting: &'static str,
        value: Duration,
        min: Duration,
        max: Duration,
    ) -> Result<(), SettingError> {
        SettingError::check_duration(setting, value, min, max)
    }

    /// Checks that a duration is not zero.
    pub fn check_nonzero(setting: &'static str, value: Duration) -> Result<(), SettingError> {
        SettingError::check_nonzero(setting, value)
    }

    /// Tells the services that nothing needs or has waited for to stop, apart from those in `keep`.
    pub fn begin_stop_except(services: &Running, keep: &[&str]) {
        services.begin_stop_except(keep);
    }

    /// [`Running::stop`] on `timer`, sparing the services in `keep` and all that they need.
    pub async fn stop_except(
        services: &Running,
        keep: &[&str],
        timer: &impl Timer,
        limit: Duration,
    ) -> StopReport {
        services.stop_except(keep, timer, limit).await
    }

    /// The timer that the pool measures and waits on.
    pub fn timer_of<K: Key>(pool: &Admission<K>) -> &TimerHandle {
        pool.timer()
    }

    /// Waits until somebody is queued for one of the pool's permits.
    pub async fn contended<K: Key>(pool: &Admission<K>) {
        pool.contended().await;
    }
}
