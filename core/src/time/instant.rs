use core::ops::{Add, AddAssign, Sub};
use core::time::Duration;

/// A point in monotonic time, in nanoseconds from an arbitrary start that the process shares.
///
/// Arithmetic saturates: adding `Duration::MAX` gives [`Instant::NEVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Instant(u64);

impl Instant {
    /// The earliest instant.
    pub const ZERO: Self = Self(0);

    /// A deadline that never comes.
    pub const NEVER: Self = Self(u64::MAX);

    /// The instant `nanos` after [`Instant::ZERO`].
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since [`Instant::ZERO`].
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to this instant: zero if `earlier` is later, and `Duration::MAX`
    /// if this is [`Instant::NEVER`].
    #[inline]
    pub const fn duration_since(self, earlier: Self) -> Duration {
        match self {
            Self::NEVER => Duration::MAX,
            Self(nanos) => Duration::from_nanos(nanos.saturating_sub(earlier.0)),
        }
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        self.duration_since(earlier)
    }
}

#[inline]
const fn nanos(duration: Duration) -> u64 {
    const SECOND: u64 = 1_000_000_000;
    // A comparison is less code than a saturating multiplication on a 32-bit processor.
    if duration.as_secs() > u64::MAX / SECOND {
        return u64::MAX;
    }
    (duration.as_secs() * SECOND).saturating_add(duration.subsec_nanos() as u64)
}

#[cfg(feature = "std")]
mod system {
    use std::sync::LazyLock;

    use super::{Instant, nanos};

    static EPOCH: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

    /// Where `EPOCH` falls. A paused clock can be earlier than it, so it is not zero.
    const AT_EPOCH: Instant = Instant(1 << 60);

    impl From<std::time::Instant> for Instant {
        #[inline]
        fn from(instant: std::time::Instant) -> Self {
            match instant.checked_duration_since(*EPOCH) {
                Some(after) => AT_EPOCH + after,
                None => Self(AT_EPOCH.0.saturating_sub(nanos(*EPOCH - instant))),
            }
        }
    }

    impl Instant {
        /// The same moment on the system's monotonic clock, or `None` if it never comes.
        ///
        /// A moment too early for the system to represent becomes the earliest convenient one.
        pub fn to_std(self) -> Option<std::time::Instant> {
            if self == Self::NEVER {
                None
            } else if self >= AT_EPOCH {
                EPOCH.checked_add(self - AT_EPOCH)
            } else {
                Some(EPOCH.checked_sub(AT_EPOCH - self).unwrap_or(*EPOCH))
            }
        }
    }
}
