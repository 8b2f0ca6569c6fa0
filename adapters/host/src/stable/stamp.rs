//! What a file's metadata says about its changes.

use std::fs::Metadata;
use std::time::{Duration, SystemTime};

/// The coarsest timestamps in use, which are FAT's.
const COARSEST_TICK: Duration = Duration::from_secs(2);

/// The metadata that changes when a file is written or replaced, and not when it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) identity: Identity,
    pub(super) length: u64,
    pub(super) modified: Option<SystemTime>,
    /// The inode's change time, which a writer cannot set back.
    #[cfg(unix)]
    changed: (i64, i64),
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;

        Self {
            identity: Identity::of(metadata),
            length: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// The least time that can have passed since the last write: zero if it is unknown.
    pub(super) fn age(&self) -> Duration {
        self.modified
            .map_or(Duration::ZERO, |at| age(at, SystemTime::now()))
    }
}

fn age(modified: SystemTime, now: SystemTime) -> Duration {
    let age = now.duration_since(modified).unwrap_or_default();
    // A time on a whole second was probably rounded down by the filesystem.
    match modified.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(time) if time.subsec_nanos() == 0 => age.saturating_sub(COARSEST_TICK),
        _ => age,
    }
}

/// Tells a file or folder from another that took its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    #[cfg(unix)]
    inode: (u64, u64),
    #[cfg(not(unix))]
    created: Option<SystemTime>,
}

impl Identity {
    pub(super) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;

        Self {
            #[cfg(unix)]
            inode: (metadata.dev(), metadata.ino()),
            #[cfg(not(unix))]
            created: metadata.created().ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn age_ms(modified: u64, now: u64) -> u128 {
        let at = |ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms);
        age(at(modified), at(now)).as_millis()
    }

    #[test]
    fn a_fine_timestamp_is_believed() {
        assert_eq!(age_ms(10_250, 10_900), 650);
    }

    #[test]
    fn a_timestamp_in_the_future_has_no_age() {
        assert_eq!(age_ms(99_250, 10_900), 0);
    }

    #[test]
    fn a_whole_second_may_have_been_rounded_down() {
        assert_eq!(age_ms(10_000, 11_900), 0);
        assert_eq!(age_ms(10_000, 15_000), 3_000);
    }
}
