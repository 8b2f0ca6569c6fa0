//! A status, for scripts. Times are in milliseconds.

use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};
use tidegate_core::__private::Chain;
use tidegate_core::supervisor::ServiceStatus;

use super::value::{EffectStatus, JournalStatus, PoolStatus, Status};

pub(super) fn status(status: &Status) -> Value {
    let work = status.work.iter().map(|work| {
        let tenant = work.tenant.as_ref().map(|it| it.as_str());
        json!({ "label": work.label, "tenant": tenant, "age_ms": millis(work.age) })
    });
    let files = status.files.iter().map(|file| {
        let paths = Value::from_iter(file.paths.iter().map(|it| it.to_string_lossy()));
        json!({ "paths": paths, "version": file.version, "state": file.state, "error": file.error })
    });
    let shutdown = status.shutdown.as_ref().map(|shutdown| {
        let hook = |(name, time): &(String, _)| json!({ "name": name, "age_ms": millis(*time) });
        json!({
            "trigger": shutdown.trigger.to_string(),
            "since_ms": millis(shutdown.since),
            "deadline_in_ms": millis(shutdown.deadline_in),
            "servers": shutdown.servers,
            "hooks": Value::from_iter(shutdown.hooks.iter().map(hook)),
        })
    });
    json!({
        "pid": status.pid,
        "uptime_ms": millis(status.uptime),
        "phase": status.phase.label(),
        "ready": status.is_ready,
        "booting": status.is_booting,
        "executor_blocked": status.is_executor_blocked,
        "not_ready": status.not_ready,
        "services": Value::from_iter(status.services.iter().map(service)),
        "in_flight": status.in_flight,
        "work": Value::from_iter(work),
        "pools": Value::from_iter(status.pools.iter().map(pool)),
        "files": Value::from_iter(files),
        "journals": Value::from_iter(status.journals.iter().map(journal)),
        "shutdown": shutdown,
        "predecessor": status.predecessor,
        "upgrading": status.is_upgrading,
        "failed_upgrade": status.failed_upgrade,
    })
}

/// Only ASCII, since JSON lets through some of the characters that a terminal acts on.
pub(super) fn line(value: &Value) -> String {
    let mut line = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => line.push(byte.into()),
            _ => _ = write!(line, "\\u{unit:04x}"),
        }
    }
    line + "\n"
}

fn service(status: &ServiceStatus) -> Value {
    json!({
        "name": status.name,
        "state": status.state.label(),
        "since_ms": millis(status.since),
        "generation": status.generation.get(),
        "failures": status.failures,
        "last_error": status.last_error,
        "failing": status.is_failing,
        "long_run_ms": status.long_run.map(millis),
        "optional": status.is_optional,
        "needs": status.needs,
        "children": status.children,
        "troubled_children": Value::from_iter(status.troubled_children.iter().map(service)),
    })
}

fn pool(pool: &PoolStatus) -> Value {
    let snapshot = &pool.snapshot;
    let tenants = snapshot.tenants.iter().map(|row| {
        json!({
            "tenant": row.tenant.as_str(),
            "weight": row.weight,
            "in_flight": row.load.in_flight,
            "queued": row.load.queued,
            "longest_wait_ms": millis(row.longest_wait),
            "quota_left": row.quota.map(|left| left.remaining),
        })
    });
    let over_quota = (snapshot.over_quota.iter())
        .map(|(tenant, left)| json!({ "tenant": tenant.as_str(), "retry_in_ms": millis(*left) }));
    json!({
        "name": pool.name,
        "permits": snapshot.permits,
        "per_tenant_limit": snapshot.per_tenant_limit.min(snapshot.permits),
        "reserve": snapshot.reserve,
        "adaptive": snapshot.adaptive,
        "shedding": snapshot.shedding,
        "in_flight": snapshot.load.in_flight,
        "queued": snapshot.load.queued,
        "tenants": Value::from_iter(tenants),
        "over_quota": Value::from_iter(over_quota),
    })
}

fn journal(journal: &JournalStatus) -> Value {
    let effect = |it: &EffectStatus| json!({ "action": it.action, "tenant": it.tenant, "age_ms": millis(it.age), "parked": it.is_parked });
    json!({
        "environments": journal.environments,
        "lost": journal.lost,
        "waiting": journal.is_waiting,
        "trouble": journal.trouble.as_ref().map(|error| Chain(error).to_string()),
        "running": Value::from_iter(journal.running.iter().map(effect)),
        "unknown": journal.unknown,
        "unknowns": Value::from_iter(journal.unknowns.iter().map(effect)),
    })
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
