//! What a request says of itself, and how it ended.

use core::fmt;
use core::time::Duration;

/// How urgent a request is. A higher one goes first, and is displaced last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "lowercase")
)]
pub enum Priority {
    /// Work that nobody is waiting for, such as a batch.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Work that should start with the next free permit.
    High,
}

impl Priority {
    /// A stable lower-case name: `low`, `normal` or `high`.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Normal => "normal",
            Self::High => "high",
        }
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}

/// A request's cost, priority and deadline. By default it costs 1, is of normal priority and has no
/// deadline.
///
/// ```
/// # use std::time::Duration;
/// # use tidegate_core::admission::{Priority, Work};
/// let chat = Work::new().cost(1_200).priority(Priority::High).deadline(Duration::from_secs(20));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Work {
    pub(crate) cost: u32,
    /// What the policy's function gave for its tenant, or 0 if that has not been called.
    pub(super) weight: u16,
    pub(crate) priority: Priority,
    pub(crate) kind: Kind,
    /// Nanoseconds from its arrival to its own deadline, and to the shutdown's. The greatest value
    /// stands for never.
    pub(super) deadline: u64,
    pub(super) shutdown: u64,
}

/// What may be done to a request to relieve the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "std"), allow(dead_code))]
pub(crate) enum Kind {
    /// It is charged, and may be shed.
    New,
    /// It was taken on because there was room for it, so it is not shed.
    Invited,
    /// It lent its permit and wants it back. It has paid, is not shed, and is only part of a job.
    Resumed,
}

impl Work {
    /// The default.
    #[inline]
    pub const fn new() -> Self {
        Self {
            cost: 1,
            weight: 0,
            priority: Priority::Normal,
            kind: Kind::New,
            deadline: u64::MAX,
            shutdown: u64::MAX,
        }
    }

    /// An estimate of its cost, in units of your choosing. Quotas count it, and so does a policy
    /// that charges by cost. The permit can correct it.
    pub const fn cost(self, cost: u32) -> Self {
        Self { cost, ..self }
    }

    /// Sets how urgent it is.
    pub const fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// How long after its arrival it must have finished. It is refused as soon as it is known that
    /// it cannot. Of two deadlines, the sooner stands.
    pub fn deadline(self, after: Duration) -> Self {
        let deadline = self.deadline.min(nanos(after));
        Self { deadline, ..self }
    }

    /// Work that is still running `after` its arrival will be abandoned.
    #[cfg(feature = "std")]
    pub(crate) fn shutdown(self, after: Duration) -> Self {
        let shutdown = nanos(after);
        Self { shutdown, ..self }
    }

    #[cfg(feature = "std")]
    pub(crate) fn time_limit(&self) -> Option<Duration> {
        (self.deadline != u64::MAX).then(|| Duration::from_nanos(self.deadline))
    }

    pub(super) fn has_deadline(&self) -> bool {
        self.deadline & self.shutdown != u64::MAX
    }
}

impl Default for Work {
    fn default() -> Self {
        Self::new()
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// What a job tells the pool about the load on what it called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Ending {
    /// It ran to its end, so its time is a sample of the latency. A dropped permit says this,
    /// unless its deadline has passed.
    #[default]
    Completed,
    /// It timed out, or was turned away for load. A pool that sizes itself shrinks if these become
    /// more frequent.
    Overloaded,
    /// Its caller left. That counts as a timeout if it had run for far longer than jobs usually do.
    Cancelled,
    /// Its time says nothing, as when it was waiting for a slow client.
    Unmeasured,
}
