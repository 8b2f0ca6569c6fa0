//! The machine that decides when a subject has been left alone for long enough.

use core::time::Duration;

use crate::time::Instant;

/// Decides when a changing subject may be read.
///
/// A subject has settled once nothing has happened to it for the *quiet period*, and no writer
/// that changed it still has it open. A writer counts for at most the *open-writer limit* after its
/// last write, so that one which never closes cannot hide the subject for ever.
///
/// The machine learns of changes in two ways, and either is enough. [`record`](Self::record) takes
/// events. [`observe`](Self::observe) takes a *mark*, of type `M`: anything cheap that changes when
/// the subject does, such as a file's size and times.
///
/// ```
/// use core::time::Duration;
/// use tidegate_core::stable::{Activity, Quiescence, Settler};
/// use tidegate_core::time::Instant;
///
/// let at = |ms| Instant::ZERO + Duration::from_millis(ms);
/// let mut file = Settler::<u64>::new(Duration::from_millis(100), Duration::from_secs(10));
///
/// file.record(at(0), Activity::Written);
/// assert_eq!(file.quiescence(at(300)), Quiescence::Open { until: at(10_000) });
/// file.record(at(300), Activity::Closed);
/// assert_eq!(file.quiescence(at(300)), Quiescence::Recent { until: at(400) });
/// assert_eq!(file.quiescence(at(400)), Quiescence::Settled);
/// ```
#[derive(Clone, Debug)]
pub struct Settler<M> {
    quiet_period: Duration,
    open_writer_limit: Duration,
    mark: Option<M>,
    /// Whether an event has arrived since the last mark.
    announced: bool,
    quiet_at: Instant,
    /// When a writer stops mattering, whether or not one is known.
    writers_expire_at: Instant,
    /// When the writer that events have shown stops mattering.
    held_until: Instant,
}

/// Something that happened to a subject. Each restarts the quiet period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// A writer changed it and has it open. Report this only if the close will be reported too.
    Written,
    /// Its writer closed it.
    Closed,
    /// It was created, removed or renamed, so an earlier writer no longer matters.
    Replaced,
    /// It changed in a way that says nothing of its writer.
    Touched,
}

/// Whether a subject may be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Quiescence {
    /// It may.
    Settled,
    /// It changed within the quiet period.
    Recent {
        /// When it settles, if nothing else happens.
        until: Instant,
    },
    /// A writer changed it and has not closed it.
    Open {
        /// When it settles, if nothing else happens.
        until: Instant,
    },
}

impl Quiescence {
    /// When the subject settles if nothing else happens, or `None` if it has.
    pub const fn settles_at(self) -> Option<Instant> {
        match self {
            Self::Settled => None,
            Self::Recent { until } | Self::Open { until } => Some(until),
        }
    }
}

impl<M: PartialEq> Settler<M> {
    /// A machine that has seen nothing yet, and so is settled.
    ///
    /// Either duration may be zero, which turns its rule off, or [`Duration::MAX`].
    pub const fn new(quiet_period: Duration, open_writer_limit: Duration) -> Self {
        Self {
            quiet_period,
            open_writer_limit,
            mark: None,
            announced: false,
            quiet_at: Instant::ZERO,
            writers_expire_at: Instant::ZERO,
            held_until: Instant::ZERO,
        }
    }

    /// Takes an event into account.
    pub fn record(&mut self, now: Instant, activity: Activity) {
        self.announced = true;
        self.changed(now, Duration::ZERO);
        match activity {
            Activity::Written => self.held_until = now + self.open_writer_limit,
            Activity::Closed | Activity::Replaced => self.held_until = Instant::ZERO,
            Activity::Touched => {}
        }
    }

    /// Takes the subject's present mark into account, and returns whether it is a new one.
    ///
    /// `age` is how long ago the subject says it last changed: zero if it does not say, or names a
    /// time in the future. The age is believed for the first mark, and when an event has announced
    /// the change. Any other change counts as happening `now`, since writers can set timestamps.
    pub fn observe(&mut self, now: Instant, mark: M, age: Duration) -> bool {
        let believed = core::mem::take(&mut self.announced) || self.mark.is_none();
        if self.mark.as_ref() == Some(&mark) {
            return false;
        }
        self.mark = Some(mark);
        self.changed(now, if believed { age } else { Duration::ZERO });
        true
    }

    /// Whether the subject may be read at `now`.
    pub fn quiescence(&self, now: Instant) -> Quiescence {
        let until = self.quiet_at.max(self.held_until);
        if now < self.held_until {
            Quiescence::Open { until }
        } else if now < self.quiet_at {
            Quiescence::Recent { until }
        } else {
            Quiescence::Settled
        }
    }

    /// Whether the last change is within the open-writer limit.
    ///
    /// While it is, a driver that has a way besides events to find an open writer should use it.
    pub fn may_have_writer(&self, now: Instant) -> bool {
        now < self.writers_expire_at
    }

    /// Keeps deadlines, not the time of the change, which may lie before the clock's epoch.
    fn changed(&mut self, now: Instant, age: Duration) {
        let after = |period: Duration| now + period.saturating_sub(age);
        self.quiet_at = self.quiet_at.max(after(self.quiet_period));
        self.writers_expire_at = self.writers_expire_at.max(after(self.open_writer_limit));
    }
}
