//! Sentences that lead with the root cause, the gravest first.

use std::time::Duration;

use tidegate_core::__private::Chain;
use tidegate_core::admission::{Load, Tenant, TenantSnapshot};
use tidegate_core::journal::StoreErrorKind;
use tidegate_core::lifecycle::{NamedWork, Phase};
use tidegate_core::supervisor::{ServiceState, ServiceStatus};

use super::value::{EffectStatus, JournalStatus, PoolStatus, ShutdownStatus, Status};
use super::words::{Printable, Span, count};

/// How many of one kind of thing get a sentence each.
const FEW: usize = 5;

impl Status {
    /// What is wrong, one sentence to a line, with the root cause of the gravest trouble first:
    /// what holds up a shutdown, or why the service is not ready, and then whatever else needs a
    /// look. If nothing does, the one line says so.
    pub fn why(&self) -> Vec<String> {
        let mut lines = self.stoppages();
        lines.extend(self.troubles());
        for pool in &self.pools {
            let mut waiting: Vec<_> = pool
                .snapshot
                .tenants
                .iter()
                .filter(|it| it.load.queued > 0)
                .collect();
            waiting.sort_by_key(|row| std::cmp::Reverse(row.longest_wait));
            lines.extend(waiting.iter().take(FEW).map(|row| self.wait(pool, row)));
            let refused = pool.snapshot.over_quota.iter().take(FEW);
            lines.extend(refused.map(|(tenant, left)| over_quota(pool, tenant, *left)));
        }
        lines.extend(self.lesser_troubles());
        if lines.is_empty() {
            let work = self.in_flight;
            lines.push(format!(
                "nothing is wrong: the service is ready, with {work} in flight"
            ));
        }
        printable(&lines)
    }

    /// Why `tenant` waits or is refused, in the same form.
    pub fn why_tenant(&self, tenant: &Tenant) -> Vec<String> {
        let (mut own, mut held) = (Vec::new(), 0);
        for pool in &self.pools {
            let refused = pool.snapshot.over_quota.iter().find(|it| it.0 == *tenant);
            own.extend(refused.map(|(_, left)| over_quota(pool, tenant, *left)));
            let row = pool.snapshot.tenants.iter().find(|it| it.tenant == *tenant);
            held += row.map_or(0, |row| row.load.in_flight);
            own.extend(
                row.filter(|it| it.load.queued > 0)
                    .map(|it| self.wait(pool, it)),
            );
        }
        if own.is_empty() {
            own.extend(self.pools.iter().filter_map(|pool| next_wait(pool, tenant)));
        }
        let mut lines = self.stoppages();
        if own.is_empty() {
            let (name, held) = (tenant.as_str(), count(held, "permit"));
            lines.push(format!(
                "tenant {name:?} is not held back: it holds {held}, and waits for none"
            ));
        }
        lines.extend(own);
        let work = self
            .work
            .iter()
            .filter(|it| it.tenant.as_ref() == Some(tenant));
        lines.extend(work.take(FEW).map(|work| format!("in flight: {work}")));
        lines.extend(self.troubles());
        printable(&lines)
    }

    /// What keeps the whole service from serving, or from ending.
    fn stoppages(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.is_executor_blocked {
            let oldest = self
                .work
                .first()
                .map(|it| format!("; the oldest work is {it}"));
            let oldest = oldest.unwrap_or_default();
            lines.push(format!(
                "the executor is blocked: it has run no new task for half a second{oldest}"
            ));
        }
        if let Some(shutdown) = &self.shutdown {
            lines.extend(self.delays(shutdown));
            return lines;
        } else if self.phase != Phase::Serving {
            lines.push(format!("the process is {}", self.phase));
        } else if self.is_booting {
            let uptime = Span(self.uptime);
            lines.push(format!("the process is still booting: its service was made {uptime} ago, and has not been run"));
            return lines;
        }
        for journal in &self.journals {
            lines.extend(journal.trouble.as_ref().map(|error| {
                let lead = match error.kind() {
                    StoreErrorKind::Full => "the disk is full, so the journal cannot be written",
                    _ => "the journal is failing",
                };
                format!("{lead}: {}", Chain(error))
            }));
            lines.extend(journal.lost.iter().cloned());
        }
        let needed = self.services.iter().filter(|it| self.is_needed(it));
        let mut roots: Vec<_> = needed.filter(|it| self.is_root_cause(it)).collect();
        roots.sort_by_key(|service| !service.is_failing);
        lines.extend(roots.into_iter().map(|root| self.outage(root)));
        let is_explained = |name: &&String| {
            self.services.iter().any(|it| it.name == **name)
                || (*name == "journal" || name.starts_with("owner of "))
                    && self
                        .journals
                        .iter()
                        .any(|it| it.trouble.is_some() || !it.lost.is_empty())
        };
        let others = self.not_ready.iter().filter(|name| !is_explained(name));
        lines.extend(others.map(|name| format!("{name:?} is not ready, and a server needs it")));
        lines
    }

    fn delays(&self, shutdown: &ShutdownStatus) -> Vec<String> {
        let hooks = shutdown.hooks.iter();
        let mut lines: Vec<_> = hooks
            .map(|(name, time)| {
                format!(
                    "flush hook {name:?} holds up the shutdown: it has run for {}",
                    Span(*time)
                )
            })
            .collect();
        let end = match shutdown.deadline_in {
            Duration::ZERO => "has been told to give up".into(),
            left => format!("will be abandoned in {}", Span(left)),
        };
        // During the grace, work that has come since it began is only traffic.
        let holds_up = |it: &&NamedWork| self.phase != Phase::Draining || it.age >= shutdown.since;
        let work = self.work.iter().filter(holds_up).take(FEW);
        lines.extend(work.map(|work| format!("{work} holds up the shutdown, and {end}")));
        if self.work.is_empty() {
            let effects = self.journals.iter().flat_map(|it| &it.running).take(FEW);
            lines.extend(
                effects.map(|it| format!("{} holds up the shutdown, and {end}", effect(it))),
            );
        }
        if let more @ 1.. = self.in_flight.saturating_sub(self.work.len().min(FEW)) {
            let kind = if self.work.is_empty() {
                "unnamed guard"
            } else {
                "more guard"
            };
            lines.push(format!("the shutdown waits for {}", count(more, kind)));
        }
        let stopping = self
            .services
            .iter()
            .filter(|it| it.state == ServiceState::Stopping);
        for service in stopping {
            let child = service
                .troubled_children
                .iter()
                .find(|it| it.state == ServiceState::Stopping);
            let (name, since) = (&child.unwrap_or(service).name, Span(service.since));
            lines.push(format!(
                "service {name:?} holds up the shutdown: it was told to stop {since} ago"
            ));
        }
        if self.phase == Phase::Draining {
            lines.push("the drain's grace has not ended: the service goes on serving while traffic moves away".into());
        } else if lines.is_empty() {
            let servers = shutdown.servers.iter();
            lines.extend(servers.map(|name| {
                format!("{name:?} holds up the shutdown: it still has connections to finish")
            }));
        }
        let cause = self
            .services
            .iter()
            .filter(|it| it.state == ServiceState::GaveUp);
        let cause: Vec<_> = cause.map(|service| self.outage(service)).collect();
        let (trigger, since) = (&shutdown.trigger, Span(shutdown.since));
        lines.push(format!("the shutdown began {since} ago, after {trigger}"));
        [cause, lines].concat()
    }

    /// What does not stop the service, and will not pass by itself.
    fn troubles(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for file in &self.files {
            if let Some(error) = &file.error {
                let version = file.version;
                lines.push(format!(
                    "a watched file is {}, so version {version} stays in force: {error}",
                    file.state
                ));
            }
        }
        if let Some(pid) = self
            .predecessor
            .filter(|_| self.journals.iter().any(|it| it.is_waiting))
        {
            lines.push(format!("process {pid}, which this one replaces, still has the journal, and effects wait for it"));
        }
        lines.extend(self.journals.iter().filter_map(unknowns));
        lines
    }

    fn lesser_troubles(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for service in self.services.iter().filter(|_| self.shutdown.is_none()) {
            let is_up = service.state == ServiceState::Ready;
            if is_up && service.is_failing
                || !self.is_needed(service)
                    && self.is_root_cause(service)
                    && service.state != ServiceState::Stopped
            {
                lines.push(self.outage(service));
            }
            if let Some(time) = service.long_run.map(Span) {
                let name = &service.name;
                lines.push(format!(
                    "service {name:?} has been in one run for {time}, which is more than its period"
                ));
            }
            let children = service.troubled_children.iter().filter(|it| it.is_failing);
            lines.extend(children.take(FEW).map(|child| self.outage(child)));
        }
        if self.is_upgrading {
            lines.push("an upgrade is under way: the successor is not ready yet".into());
        }
        let failed = self.failed_upgrade.iter();
        lines.extend(failed.map(|why| format!("the last upgrade failed: {why}")));
        lines
    }

    /// Whether readiness depends on it. That of a server can depend on an optional one.
    fn is_needed(&self, service: &ServiceStatus) -> bool {
        let needs_it = |it: &&ServiceStatus| it.needs.contains(&service.name);
        let is_down = |it: &ServiceStatus| it.state == ServiceState::Waiting && self.is_needed(it);
        !service.is_optional
            || self.not_ready.contains(&service.name)
            || !self.is_booting && self.services.iter().filter(needs_it).any(is_down)
    }

    /// Whether it is down although all that it needs is up.
    fn is_root_cause(&self, service: &ServiceStatus) -> bool {
        let is_down = |it: &ServiceStatus| it.state != ServiceState::Ready;
        let mut needs = self
            .services
            .iter()
            .filter(|it| service.needs.contains(&it.name));
        is_down(service) && !needs.any(is_down)
    }

    fn outage(&self, service: &ServiceStatus) -> String {
        let (name, failures) = (&service.name, count(service.failures as usize, "failure"));
        let kind = if service.is_optional {
            "optional service"
        } else {
            "service"
        };
        let error = service.last_error.as_deref().filter(|_| service.is_failing);
        let state = match (service.state, error) {
            (ServiceState::GaveUp, Some(error)) => {
                format!("has given up after {failures}: {error}")
            }
            (ServiceState::Ready, Some(error)) => format!("failed in its last run: {error}"),
            (_, Some(error)) if service.failures == 1 => {
                format!("has failed, and is restarting: {error}")
            }
            (_, Some(error)) => format!("keeps failing ({failures}): {error}"),
            (ServiceState::Starting, None) => {
                format!("has been starting for {}", Span(service.since))
            }
            (state, None) => format!("is {state}"),
        };
        // Dependants, nearest first.
        let mut affected = vec![name];
        let mut next = 0;
        while let Some(&need) = affected
            .get(next)
            .filter(|_| service.state != ServiceState::Ready)
        {
            let dependants = self.services.iter().filter(|it| it.needs.contains(need));
            let new: Vec<_> = dependants
                .map(|it| &it.name)
                .filter(|it| !affected.contains(it))
                .collect();
            affected.extend(new);
            next += 1;
        }
        let waiting: Vec<_> = affected[1..]
            .iter()
            .map(|name| format!("{name:?}"))
            .collect();
        match waiting.is_empty() {
            true => format!("{kind} {name:?} {state}"),
            false => format!(
                "{kind} {name:?} {state}; it is needed by {}",
                waiting.join(", ")
            ),
        }
    }

    fn wait(&self, pool: &PoolStatus, row: &TenantSnapshot) -> String {
        let (
            Load {
                in_flight, queued, ..
            },
            tenant,
        ) = (row.load, row.tenant.as_str());
        let (waiting, longest) = (count(queued, "request"), Span(row.longest_wait));
        match obstacle(pool, in_flight) {
            Obstacle::Ceiling => format!(
                "{}, and has {waiting} waiting, for up to {longest}",
                at_ceiling(pool, tenant)
            ),
            Obstacle::Pool(cause) => format!(
                "{cause}, so tenant {tenant:?}, which holds {in_flight}, has {waiting} waiting, for up to {longest}"
            ),
        }
    }
}

enum Obstacle {
    Ceiling,
    Pool(String),
}

/// What stands in the way of a tenant that holds `held`.
fn obstacle(pool: &PoolStatus, held: usize) -> Obstacle {
    let (name, snapshot) = (&pool.name, &pool.snapshot);
    let (in_use, permits) = (snapshot.load.in_flight, snapshot.permits);
    if held >= snapshot.per_tenant_limit && snapshot.per_tenant_limit < permits {
        return Obstacle::Ceiling;
    }
    let state = match snapshot.shedding {
        true => "is overloaded, and refuses tenants that ask for more than their share",
        false if in_use < permits => "is full, but for its reserve for tenants below their share",
        false => "is full",
    };
    let most = snapshot.tenants.first().filter(|it| it.load.in_flight > 0);
    let most = most.map(|it| format!(", {} by tenant {:?}", it.load.in_flight, it.tenant.as_str()));
    let most = most.unwrap_or_default();
    Obstacle::Pool(format!(
        "pool {name:?} {state} ({in_use} of {permits} permits held{most})"
    ))
}

/// Why a request would wait if it came now. With no room to queue, there is no waiter to tell by.
fn next_wait(pool: &PoolStatus, tenant: &Tenant) -> Option<String> {
    let (snapshot, name) = (&pool.snapshot, tenant.as_str());
    let row = snapshot.tenants.iter().find(|it| it.tenant == *tenant);
    let held = row.map_or(0, |row| row.load.in_flight);
    match obstacle(pool, held) {
        Obstacle::Ceiling => Some(format!(
            "{}, so its next request cannot start",
            at_ceiling(pool, name)
        )),
        Obstacle::Pool(cause) => (snapshot.shedding || snapshot.load.in_flight >= snapshot.permits)
            .then(|| {
                format!("{cause}, so the next request of tenant {name:?} cannot start at once")
            }),
    }
}

fn at_ceiling(pool: &PoolStatus, tenant: &str) -> String {
    let (name, limit) = (&pool.name, count(pool.snapshot.per_tenant_limit, "permit"));
    format!("tenant {tenant:?} is at its ceiling of {limit} (per_tenant_limit) in pool {name:?}")
}

fn over_quota(pool: &PoolStatus, tenant: &Tenant, left: Duration) -> String {
    let quota = pool.policy.quota_of(tenant);
    let size = quota.map(|it| format!(" of {} in {}", it.units(), Span(it.period())));
    let (tenant, name, size) = (tenant.as_str(), &pool.name, size.unwrap_or_default());
    let next = match left {
        Duration::ZERO => "its last request was refused, and would fit by now".into(),
        left => format!("it is refused for another {}", Span(left)),
    };
    format!("tenant {tenant:?} has used up its quota{size} in pool {name:?}: {next}")
}

fn unknowns(journal: &JournalStatus) -> Option<String> {
    let (oldest, number) = (journal.unknowns.first()?, journal.unknown?);
    let remedy = match oldest.is_parked {
        true => "it keeps crashing its reconciler, so it needs",
        false => "until a reconciler settles it, its repeats are refused; see",
    };
    let others = (number > 1).then(|| format!(", the oldest of {number}"));
    let (attempt, others) = (effect(oldest), others.unwrap_or_default());
    Some(format!(
        "{attempt} has an unknown outcome{others}: {remedy} `tidegate journal resolve`"
    ))
}

pub(super) fn effect(attempt: &EffectStatus) -> String {
    let tenant = attempt
        .tenant
        .as_ref()
        .map(|it| format!(" of tenant {it:?}"));
    let (action, tenant) = (&attempt.action, tenant.unwrap_or_default());
    format!("action {action:?}{tenant} ({} old)", Span(attempt.age))
}

fn printable(lines: &[String]) -> Vec<String> {
    lines.iter().map(|it| Printable(it).to_string()).collect()
}
