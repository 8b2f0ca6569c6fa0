use std::fmt;
use std::time::Duration;

use tidegate_core::__private::{log, metrics};
use tidegate_core::lifecycle::{NamedWork, Plan};

use super::{FlushStage, StopSignal};

/// How a [`Service`](super::Service) ended. It prints as one line.
///
/// With `serde` it serialises flat, with `outcome` as its label, `abandoned` as a count, and times
/// in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "it holds the exit code"]
pub struct Report {
    /// What began the shutdown.
    pub trigger: Trigger,
    /// The plan that the shutdown followed, or `None` if the boot failed.
    pub plan: Option<Plan>,
    /// The time spent in each phase.
    pub timings: Timings,
    /// What was given up on.
    pub abandoned: AbandonedReport,
    /// Each flush hook, in the order of their stages.
    pub hooks: Vec<HookReport>,
    /// Whether the executor ran nothing while abandoned work was given time to settle: all of its
    /// threads were blocked.
    pub executor_blocked: bool,
    /// Whether the shutdown itself was stuck, and the process was ended at its bound. Little else
    /// is known then.
    pub forced: bool,
    pub(super) failure: Option<String>,
}

/// A [`Report`] in one word.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShutdownOutcome {
    /// No guard was held, every service stopped, and every hook succeeded.
    Completed,
    /// Something ran out of time.
    Abandoned {
        /// How many guards, servers, services and hooks were given up on.
        count: usize,
    },
    /// The boot, a server, a service or a hook failed.
    #[non_exhaustive]
    Failed {
        /// The first failure.
        reason: String,
    },
}

/// What began a shutdown.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// The process was sent a signal.
    Signal(StopSignal),
    /// The program drained or closed its lifecycle.
    Call,
    /// The server of this name ended.
    Server(String),
    /// The service of this name returned, or spent its restart budget.
    Service(String),
    /// The process with this id has taken over.
    Upgrade(u32),
    /// Nothing was started, because the boot failed.
    Boot,
}

/// The time spent in each phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timings {
    /// From the start until the shutdown began.
    pub serving: Duration,
    /// From then until the close.
    pub draining: Duration,
    /// From the close until work had ended, or the deadline.
    pub closing: Duration,
    /// Settling, stopping services and running hooks.
    pub flushing: Duration,
}

/// What a shutdown gave up on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AbandonedReport {
    /// How much work was in flight at the deadline.
    pub work: usize,
    /// The oldest 100 pieces of it that have names, such as requests.
    pub named: Vec<NamedWork>,
    /// How many guards were still held when the time to settle was up. What that work does later
    /// is not flushed.
    pub unsettled: usize,
    /// The servers that did not end even when work was abandoned.
    pub servers: Vec<String>,
    /// The services that did not stop in time.
    pub services: Vec<String>,
}

/// How one flush hook went.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HookReport {
    /// Its name.
    pub name: String,
    /// Its stage.
    pub stage: FlushStage,
    /// How it ended.
    pub outcome: HookOutcome,
    /// The last count that it gave to [`Flush::set_unwritten`](super::Flush::set_unwritten).
    pub unwritten: u64,
    /// How long it ran.
    pub took: Duration,
}

/// How a flush hook ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HookOutcome {
    /// It returned `Ok`.
    Done,
    /// It returned an error or panicked.
    #[non_exhaustive]
    Failed {
        /// The message.
        reason: String,
    },
    /// It was still running, or blocking its thread, when its time was up.
    TimedOut,
}

impl Report {
    pub(super) fn new(trigger: Trigger) -> Self {
        let (timings, abandoned) = Default::default();
        Self {
            trigger,
            plan: None,
            timings,
            abandoned,
            hooks: Vec::new(),
            executor_blocked: false,
            forced: false,
            failure: None,
        }
    }

    /// Failed if anything failed, else abandoned if anything ran out of time, else completed.
    pub fn outcome(&self) -> ShutdownOutcome {
        let failed_hook = self.hooks.iter().find_map(|hook| match &hook.outcome {
            HookOutcome::Failed { reason } => {
                Some(format!("flush hook {:?} failed: {reason}", hook.name))
            }
            HookOutcome::Done if hook.unwritten > 0 => {
                Some(format!("flush hook {:?} left records unwritten", hook.name))
            }
            _ => None,
        });
        match (self.failure.clone().or(failed_hook), self.given_up()) {
            (Some(reason), _) => ShutdownOutcome::Failed { reason },
            (None, 0) if !self.forced => ShutdownOutcome::Completed,
            (None, count) => ShutdownOutcome::Abandoned { count },
        }
    }

    /// 0 if completed, 1 if failed, and 3 if abandoned.
    pub fn exit_code(&self) -> u8 {
        match self.outcome() {
            ShutdownOutcome::Completed => 0,
            ShutdownOutcome::Failed { .. } => 1,
            ShutdownOutcome::Abandoned { .. } => 3,
        }
    }

    /// How many records the hooks could not write.
    pub fn unwritten(&self) -> u64 {
        self.hooks
            .iter()
            .fold(0, |sum, hook| sum.saturating_add(hook.unwritten))
    }

    fn given_up(&self) -> usize {
        let AbandonedReport {
            work,
            servers,
            services,
            ..
        } = &self.abandoned;
        work + servers.len() + services.len() + self.late_hooks().count()
    }

    fn late_hooks(&self) -> impl Iterator<Item = &String> {
        self.hooks
            .iter()
            .filter(|hook| hook.outcome == HookOutcome::TimedOut)
            .map(|hook| &hook.name)
    }
}

impl ShutdownOutcome {
    /// A stable label: `completed`, `abandoned` or `failed`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Abandoned { .. } => "abandoned",
            Self::Failed { .. } => "failed",
        }
    }
}

impl fmt::Display for ShutdownOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}

impl HookReport {
    pub(super) fn announce(&self) {
        metrics::UNFLUSHED.update(&[], self.unwritten as f64);
        match (&self.outcome, self.unwritten) {
            (HookOutcome::Done, 0) => log!(INFO, hook = self.name, took = self.took, "flushed"),
            (outcome, unwritten) => {
                log!(
                    WARN,
                    hook = self.name,
                    outcome = outcome,
                    unwritten = unwritten,
                    "not flushed"
                );
            }
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal(signal) => signal.fmt(f),
            Self::Call => f.write_str("a call"),
            Self::Server(name) => write!(f, "the end of {name:?}"),
            Self::Service(name) => write!(f, "the end of service {name:?}"),
            Self::Upgrade(pid) => write!(f, "an upgrade to process {pid}"),
            Self::Boot => f.write_str("a failed boot"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = self.outcome();
        write!(f, "{} after {}", outcome.label(), self.trigger)?;
        if let ShutdownOutcome::Failed { reason } = outcome {
            // The reason holds users' text, which must not break the line.
            let printable = |c: char| {
                if c.is_control() {
                    c.escape_debug().to_string()
                } else {
                    c.into()
                }
            };
            write!(f, ": {}", reason.chars().map(printable).collect::<String>())?;
        }
        if self.forced {
            f.write_str("; the shutdown overran its bound, so the exit was forced")?;
        }
        if self.executor_blocked {
            f.write_str("; every executor thread is blocked")?;
        }
        if self.abandoned.work > 0 {
            write!(
                f,
                "; work in flight at the deadline: {}",
                self.abandoned.work
            )?;
            for (work, lead) in self.abandoned.named.iter().zip([", such as", ",", ","]) {
                write!(f, "{lead} {work}")?;
            }
        }
        for name in self
            .abandoned
            .servers
            .iter()
            .chain(&self.abandoned.services)
        {
            write!(f, "; {name:?} did not stop")?;
        }
        for name in self.late_hooks() {
            write!(f, "; flush hook {name:?} timed out")?;
        }
        if let records @ 1.. = self.unwritten() {
            write!(f, "; records not written: {records}")?;
        }
        self.plan.map_or(Ok(()), |plan| write!(f, "; plan: {plan}"))
    }
}

#[cfg(feature = "serde")]
mod flat {
    use serde::ser::{Serialize, SerializeStruct, Serializer};

    use super::{Duration, HookOutcome, HookReport, NamedWork, Report, ShutdownOutcome};

    fn millis(duration: Duration) -> u64 {
        duration.as_millis().try_into().unwrap_or(u64::MAX)
    }

    #[derive(serde::Serialize)]
    struct Work<'a> {
        label: &'a str,
        tenant: Option<&'a str>,
        age_ms: u64,
    }

    impl<'a> Work<'a> {
        fn of(work: &'a NamedWork) -> Self {
            Self {
                label: &work.label,
                tenant: work.tenant.as_ref().map(|it| it.as_str()),
                age_ms: millis(work.age),
            }
        }
    }

    impl Serialize for Report {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let outcome = self.outcome();
            let mut out = serializer.serialize_struct("Report", 19)?;
            out.serialize_field("outcome", outcome.label())?;
            out.serialize_field("abandoned", &self.given_up())?;
            out.serialize_field("exit_code", &self.exit_code())?;
            out.serialize_field("trigger", &self.trigger.to_string())?;
            let error = if let ShutdownOutcome::Failed { reason } = outcome {
                Some(reason)
            } else {
                None
            };
            out.serialize_field("error", &error)?;
            out.serialize_field("plan", &self.plan)?;
            out.serialize_field("serving_ms", &millis(self.timings.serving))?;
            out.serialize_field("draining_ms", &millis(self.timings.draining))?;
            out.serialize_field("closing_ms", &millis(self.timings.closing))?;
            out.serialize_field("flushing_ms", &millis(self.timings.flushing))?;
            out.serialize_field("abandoned_work", &self.abandoned.work)?;
            let named: Vec<_> = self.abandoned.named.iter().map(Work::of).collect();
            out.serialize_field("abandoned_named", &named)?;
            out.serialize_field("unsettled_work", &self.abandoned.unsettled)?;
            out.serialize_field("abandoned_servers", &self.abandoned.servers)?;
            out.serialize_field("abandoned_services", &self.abandoned.services)?;
            out.serialize_field("executor_blocked", &self.executor_blocked)?;
            out.serialize_field("forced", &self.forced)?;
            out.serialize_field("unwritten", &self.unwritten())?;
            out.serialize_field("hooks", &self.hooks)?;
            out.end()
        }
    }

    impl Serialize for HookReport {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let (outcome, error) = match &self.outcome {
                HookOutcome::Done => ("done", None),
                HookOutcome::Failed { reason } => ("failed", Some(reason)),
                HookOutcome::TimedOut => ("timed_out", None),
            };
            let mut out = serializer.serialize_struct("HookReport", 6)?;
            out.serialize_field("name", &self.name)?;
            out.serialize_field("stage", &self.stage)?;
            out.serialize_field("outcome", outcome)?;
            out.serialize_field("error", &error)?;
            out.serialize_field("unwritten", &self.unwritten)?;
            out.serialize_field("took_ms", &millis(self.took))?;
            out.end()
        }
    }
}
