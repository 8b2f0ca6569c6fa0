//! A service's state, as plain values.

use std::path::PathBuf;
use std::time::Duration;

use tidegate_core::admission::{Policy, Snapshot};
use tidegate_core::journal::StoreError;
use tidegate_core::lifecycle::{NamedWork, Phase};
use tidegate_core::supervisor::ServiceStatus;

use crate::service::report::Trigger;

/// A service at one moment. It prints as tables, and [`Status::why`] says what is wrong.
///
/// Its fields hold the program's text as it is. What it prints is escaped for a terminal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The process's id.
    pub pid: u32,
    /// The time since the service was made.
    pub uptime: Duration,
    /// Its phase.
    pub phase: Phase,
    /// Whether it is serving, and all that it needs is ready.
    pub is_ready: bool,
    /// Whether it has not been run yet.
    pub is_booting: bool,
    /// Whether the executor ran no new task within half a second.
    pub is_executor_blocked: bool,
    /// The needs and probes of its servers that are not ready.
    pub not_ready: Vec<String>,
    /// Its supervised services.
    pub services: Vec<ServiceStatus>,
    /// How many guards are held.
    pub in_flight: usize,
    /// The oldest 100 of those that have names.
    pub work: Vec<NamedWork>,
    /// Its pools.
    pub pools: Vec<PoolStatus>,
    /// Every watcher in the process.
    pub files: Vec<FileStatus>,
    /// The journals that it closes.
    pub journals: Vec<JournalStatus>,
    /// How far the shutdown has got, once it has begun.
    pub shutdown: Option<ShutdownStatus>,
    /// The process that this one is replacing, until that has given up its journals.
    pub predecessor: Option<u32>,
    /// Whether it has started a successor, which is not ready yet.
    pub is_upgrading: bool,
    /// Why the last upgrade failed, if it did.
    pub failed_upgrade: Option<String>,
}

/// A pool in a [`Status`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PoolStatus {
    /// The name given to [`Service::pool`](crate::service::Service::pool), or else a number.
    pub name: String,
    /// Who holds its permits, and who waits.
    pub snapshot: Snapshot,
    pub(super) policy: Policy,
}

/// A watcher in a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileStatus {
    /// Its file, or its set of files.
    pub paths: Vec<PathBuf>,
    /// The number of the version in force.
    pub version: u64,
    /// The label of its `WatchState`.
    pub state: &'static str,
    /// Why what is on disk is not in force, if it was refused or has gone missing.
    pub error: Option<String>,
}

/// A journal in a [`Status`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JournalStatus {
    /// The environments that [`Service::effects`](crate::service::Service::effects) took in it.
    pub environments: Vec<String>,
    /// Why this process no longer owns one of them, for each.
    pub lost: Vec<String>,
    /// Whether the process's predecessor still has it.
    pub is_waiting: bool,
    /// Why its store is failing, while it is.
    pub trouble: Option<StoreError>,
    /// The oldest 100 effects that are running here.
    pub running: Vec<EffectStatus>,
    /// How many attempts are unknown, if it said within half a second.
    pub unknown: Option<usize>,
    /// The oldest 100 of those.
    pub unknowns: Vec<EffectStatus>,
}

/// An attempt in a [`JournalStatus`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EffectStatus {
    /// The action's name, or its id if that name is a client's `Idempotency-Key`.
    pub action: String,
    /// Its tenant.
    pub tenant: Option<String>,
    /// The time since it was admitted.
    pub age: Duration,
    /// Whether it kept crashing its reconciler, so that only an operator can settle it.
    pub is_parked: bool,
}

/// A shutdown in a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownStatus {
    /// What began it.
    pub trigger: Trigger,
    /// How long ago.
    pub since: Duration,
    /// How long until work is abandoned, at the latest. It is zero afterwards.
    pub deadline_in: Duration,
    /// The servers that have not ended.
    pub servers: Vec<String>,
    /// The flush hooks that are running, each with for how long.
    pub hooks: Vec<(String, Duration)>,
}
