//! Wall time, which can jump, bounded by a clock that cannot.

use alloc::sync::Arc;
use core::fmt;
use std::time::{Instant, SystemTime};

/// A moment, in milliseconds since the Unix epoch.
///
/// `earliest` and `latest` differ if the wall clock has jumped since the journal was opened. Each
/// rule takes the one that errs on the safe side.
#[derive(Clone, Copy, Debug)]
pub(in crate::journal) struct Now {
    pub(in crate::journal) wall: u64,
    pub(in crate::journal) earliest: u64,
    pub(in crate::journal) latest: u64,
}

#[derive(Clone)]
pub(in crate::journal) enum WallClock {
    /// With both clocks' readings at one moment.
    System(u64, Instant),
    /// The program's own, which is taken at its word.
    Given(Arc<dyn Fn() -> SystemTime + Send + Sync>),
}

/// A simulation's clock, in place of the system's.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a function has none")]
pub struct TimeOfDay(pub Arc<dyn Fn() -> SystemTime + Send + Sync>);

impl WallClock {
    pub(in crate::journal) fn system() -> Self {
        match crate::ambient::find() {
            Some(TimeOfDay(read)) => Self::Given(read),
            None => Self::System(millis(SystemTime::now()), Instant::now()),
        }
    }

    pub(in crate::journal) fn now(&self) -> Now {
        let (wall, steady) = match self {
            Self::System(then, since) => (
                millis(SystemTime::now()),
                then.saturating_add(since.elapsed().as_millis() as u64),
            ),
            Self::Given(read) => {
                let wall = millis(read());
                (wall, wall)
            }
        };
        Now {
            wall,
            earliest: wall.min(steady),
            latest: wall.max(steady),
        }
    }
}

impl fmt::Debug for WallClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::System(..) => "System",
            Self::Given(_) => "Given",
        })
    }
}

/// It is never 0, which a record uses for "no time".
fn millis(time: SystemTime) -> u64 {
    let since = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    u64::try_from(since.as_millis()).unwrap_or(u64::MAX).max(1)
}
