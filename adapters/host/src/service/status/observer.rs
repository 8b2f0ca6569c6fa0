//! Gathers a status, without the executor's help.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, process};

use tidegate_core::__private::{Chain, awaits_store, running_effects, unix_time};
use tidegate_core::journal::{Journal, Owner, Unknown};
use tidegate_core::lifecycle::Phase;
use tidegate_core::runtime::{Runtime, Threads};
use tidegate_core::supervisor::ServiceState;
use tidegate_core::time::{Clock, Instant, Timer};

use super::board::Board;
use super::value::{EffectStatus, FileStatus, JournalStatus, PoolStatus, ShutdownStatus, Status};

/// How long the executor and the journals have to answer.
const PATIENCE: Duration = Duration::from_millis(500);
const MOST_LISTED: usize = 100;

/// How the name of a keyed request's action begins. The rest is a header's value, and is not shown.
pub const KEYED_ACTION: &str = "Idempotency-Key: ";

/// Reads a service's [`Status`], from any thread, before it runs and while it does. Cheap to clone.
///
/// ```
/// # use tidegate_core::runtime::{Threads, block_on};
/// # use tidegate_host::service::Service;
/// let service = Service::new(Threads).embedded();
/// let status = block_on(service.observer().status());
/// assert!(status.why()[0].starts_with("the process is still booting"));
/// ```
#[derive(Clone)]
pub struct Observer(pub(in crate::service) Arc<Board>);

impl Observer {
    /// The state now. It takes up to half a second if the executor or a journal does not answer.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn status(&self) -> Status {
        let (board, end) = (&*self.0, Threads.now() + PATIENCE);
        let (runtime, lifecycle) = (board.context.runtime(), board.context.lifecycle());
        let pulse = runtime.spawn(async {});
        let notes = board.notes().clone();
        let mut journals = Vec::new();
        for journal in &notes.journals {
            journals.push(describe(journal, &notes.owners, end).await);
        }
        let is_executor_blocked = Threads.timeout(end - Threads.now(), pulse).await.is_err();

        let (notes, now, phase) = (board.notes().clone(), runtime.now(), lifecycle.phase());
        let (services, mut work) = ((board.services)(), lifecycle.named_work(runtime));
        work.truncate(MOST_LISTED);
        let not_ready = notes.health.as_ref().map(|health| health.not_ready());
        let pools = board
            .context
            .pools
            .all()
            .into_iter()
            .map(|(name, pool)| PoolStatus {
                name,
                snapshot: pool.snapshot(),
                policy: pool.policy(),
            });
        let shutdown = notes.shutdown.map(|(trigger, began)| ShutdownStatus {
            trigger,
            since: now - began,
            deadline_in: lifecycle.deadline().map_or(Duration::ZERO, |at| at - now),
            servers: notes.servers,
            hooks: (notes.hooks.into_iter())
                .map(|(name, began)| (name, now - began))
                .collect(),
        });
        Status {
            pid: process::id(),
            uptime: now - board.began,
            phase,
            is_ready: phase == Phase::Serving
                && not_ready.as_ref().is_some_and(Vec::is_empty)
                && (services.iter()).all(|it| it.is_optional || it.state == ServiceState::Ready),
            is_booting: not_ready.is_none(),
            is_executor_blocked,
            not_ready: not_ready.unwrap_or_default(),
            services,
            in_flight: tidegate_core::__private::work_in_flight(lifecycle),
            work,
            pools: pools.collect(),
            files: files(),
            journals,
            shutdown,
            predecessor: predecessor(),
            is_upgrading: notes.is_upgrading,
            failed_upgrade: notes.failed_upgrade,
        }
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}

async fn describe(journal: &Journal, owners: &[Owner], end: Instant) -> JournalStatus {
    let unknowns = match awaits_store(journal) {
        true => None,
        false => (Threads
            .timeout(end - Threads.now(), journal.unknowns())
            .await
            .ok())
        .and_then(Result::ok),
    };
    let oldest = |mut attempts: Vec<Unknown>| {
        attempts.sort_by_key(Unknown::unix_time);
        let describe = |attempt: &Unknown| EffectStatus {
            action: match attempt.name().starts_with(KEYED_ACTION) {
                true => attempt.key().action().id().to_string(),
                false => attempt.name().into(),
            },
            tenant: attempt.tenant().map(String::from),
            age: unix_time(journal).saturating_sub(attempt.unix_time()),
            is_parked: attempt.is_parked(),
        };
        attempts.iter().take(MOST_LISTED).map(describe).collect()
    };
    let owners: Vec<_> = owners.iter().filter(|it| it.journal() == journal).collect();
    let trouble = journal.trouble();
    let lost = owners
        .iter()
        .filter(|it| !it.is_waiting() && trouble.is_none());
    let lost = lost.filter_map(|owner| {
        let why = owner.authorize().err()?;
        Some(format!(
            "this process no longer owns {}: {}",
            owner.environment(),
            Chain(&why)
        ))
    });
    JournalStatus {
        environments: owners
            .iter()
            .map(|it| it.environment().to_string())
            .collect(),
        lost: lost.collect(),
        is_waiting: awaits_store(journal) || owners.iter().any(|it| it.is_waiting()),
        trouble,
        running: oldest(running_effects(journal)),
        unknown: unknowns.as_ref().map(Vec::len),
        unknowns: oldest(unknowns.unwrap_or_default()),
    }
}

#[cfg(feature = "watch")]
fn files() -> Vec<FileStatus> {
    use crate::stable::WatchState;

    let describe = |(paths, version, state): (_, _, WatchState)| FileStatus {
        paths,
        version,
        state: state.label(),
        error: match state {
            WatchState::Rejected(error) => Some(Chain(&error).to_string()),
            WatchState::Missing(path) => Some(format!("{path:?} is missing")),
            WatchState::Current | WatchState::Settling => None,
        },
    };
    crate::stable::every_watcher()
        .into_iter()
        .map(describe)
        .collect()
}

#[cfg(not(feature = "watch"))]
fn files() -> Vec<FileStatus> {
    Vec::new()
}

fn predecessor() -> Option<u32> {
    #[cfg(unix)]
    if tidegate_core::__private::predecessor::is_present() {
        return crate::handover::Successor::get().map(|it| it.predecessor);
    }
    None
}
