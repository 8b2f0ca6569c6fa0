//! A status, for a terminal.

use std::fmt;

use tidegate_core::__private::Chain;
use tidegate_core::supervisor::ServiceStatus;

use super::value::{JournalStatus, Status};
use super::why::effect;
use super::words::{Printable, Span};

/// A pool's table has its heading, and then at most this many tenants.
const POOL_LINES: usize = 2 + 100;

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match (self.is_booting, self.is_ready) {
            (true, _) => "booting",
            (_, true) => "ready",
            _ => "not ready",
        };
        let executor = if self.is_executor_blocked {
            "blocked"
        } else {
            "running"
        };
        let (pid, phase, uptime) = (self.pid, self.phase, Span(self.uptime));
        writeln!(
            f,
            "process {pid}: {phase}, {state}, up for {uptime}; the executor is {executor}"
        )?;
        if let Some(shutdown) = &self.shutdown {
            let (since, left) = (Span(shutdown.since), Span(shutdown.deadline_in));
            writeln!(
                f,
                "shutting down for {since}, after {}; the deadline is in {left}",
                shutdown.trigger
            )?;
            for (name, time) in &shutdown.hooks {
                writeln!(f, "flush hook {name:?} has run for {}", Span(*time))?;
            }
        }
        if !self.not_ready.is_empty() {
            writeln!(f, "not ready: {:?}", self.not_ready)?;
        }
        if let Some(pid) = self.predecessor {
            writeln!(f, "replacing process {pid}, which has not finished")?;
        }
        if self.is_upgrading {
            writeln!(f, "an upgrade is under way")?;
        }
        if let Some(why) = &self.failed_upgrade {
            writeln!(f, "the last upgrade failed: {}", Printable(why))?;
        }

        let services = self.services.iter();
        let services = services.flat_map(|it| [it].into_iter().chain(&it.troubled_children));
        let heading = [
            "SERVICE",
            "STATE",
            "FOR",
            "GENERATION",
            "FAILURES",
            "LAST ERROR",
        ];
        table(f, heading, services.map(service))?;

        writeln!(f, "\nwork in flight: {}", self.in_flight)?;
        let work = self.work.iter().map(|work| {
            let tenant = work.tenant.as_ref().map_or("-", |it| it.as_str());
            [
                Span(work.age).to_string(),
                tenant.into(),
                work.label.clone(),
            ]
        });
        table(f, ["AGE", "TENANT", "WORK"], work)?;

        for pool in &self.pools {
            write!(f, "\npool {:?}: ", pool.name)?;
            for line in pool.snapshot.to_string().lines().take(POOL_LINES) {
                writeln!(f, "{line}")?;
            }
            for (tenant, left) in &pool.snapshot.over_quota {
                writeln!(
                    f,
                    "  over its quota for another {}: {:?}",
                    Span(*left),
                    tenant.as_str()
                )?;
            }
        }

        let files = self.files.iter().map(|file| {
            let paths: Vec<_> = file.paths.iter().map(|it| it.to_string_lossy()).collect();
            let error = file.error.clone().unwrap_or_default();
            [
                paths.join(", "),
                file.state.into(),
                file.version.to_string(),
                error,
            ]
        });
        table(f, ["WATCHED FILE", "STATE", "VERSION", "ERROR"], files)?;
        self.journals.iter().try_for_each(|it| journal(f, it))
    }
}

fn service(service: &ServiceStatus) -> [String; 6] {
    let optional = if service.is_optional {
        " (optional)"
    } else {
        ""
    };
    let children = service
        .children
        .map(|number| format!(" (children: {number})"));
    [
        format!("{}{optional}{}", service.name, children.unwrap_or_default()),
        service.state.to_string(),
        Span(service.since).to_string(),
        service.generation.to_string(),
        service.failures.to_string(),
        service.last_error.clone().unwrap_or_default(),
    ]
}

fn journal(f: &mut fmt::Formatter<'_>, journal: &JournalStatus) -> fmt::Result {
    let state = match &journal.trouble {
        Some(error) => format!("failing: {}", Chain(error)),
        None if journal.is_waiting => "the last process still has it".into(),
        None => "working".into(),
    };
    let environments = journal.environments.join(", ");
    writeln!(
        f,
        "\njournal ({}): {}",
        Printable(&environments),
        Printable(&state)
    )?;
    for lost in &journal.lost {
        writeln!(f, "  {}", Printable(lost))?;
    }
    for attempt in &journal.running {
        writeln!(f, "  running: {}", effect(attempt))?;
    }
    match journal.unknown {
        Some(number) => writeln!(f, "  unknown attempts: {number}")?,
        None => writeln!(f, "  unknown attempts: it does not say")?,
    }
    (journal.unknowns.iter()).try_for_each(|attempt| writeln!(f, "  unknown: {}", effect(attempt)))
}

/// With no rows, it writes nothing.
fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows = rows.map(|row| row.map(|cell| Printable(&cell).to_string()));
    let rows: Vec<_> = [heading.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    if rows.len() == 1 {
        return Ok(());
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    writeln!(f)?;
    for row in &rows {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
