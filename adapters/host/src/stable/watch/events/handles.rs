//! Tells a writer's close from that of another process, such as `touch`.

use std::time::Duration;

use tidegate_core::stable::Activity;
use tidegate_core::time::Instant;

/// A write starts a count this old afresh, so that one missing close cannot hold every later save.
const LIFETIME: Duration = Duration::from_secs(10);

/// What happened to one of a file's handles. inotify does not say to which.
#[derive(Clone, Copy, Debug)]
pub(super) enum Access {
    Opened,
    Wrote,
    ClosedWritable,
    ClosedReadOnly,
}

/// Counts opens against closes, from a writer's first write until it has closed.
///
/// Handles opened before that write are left out, or a reader that stays would hold every save.
#[derive(Clone, Copy, Default)]
pub(super) struct Handles(Option<Count>);

#[derive(Clone, Copy)]
struct Count {
    began: Instant,
    /// Handles open besides the writer's.
    others: u32,
    /// Whether any close so far could have been the writer's.
    writable_closed: bool,
}

impl Handles {
    /// What `access` means to the file's settler, if anything.
    pub(super) fn record(&mut self, now: Instant, access: Access) -> Option<Activity> {
        match (access, &mut self.0) {
            (Access::Wrote, Some(count)) if now - count.began < LIFETIME => Some(Activity::Written),
            (Access::Wrote, _) => {
                self.0 = Some(Count {
                    began: now,
                    others: 0,
                    writable_closed: false,
                });
                Some(Activity::Written)
            }
            (Access::Opened, Some(count)) => {
                count.others = count.others.saturating_add(1);
                None
            }
            (Access::ClosedWritable, Some(count)) if count.others > 0 => {
                count.others -= 1;
                count.writable_closed = true;
                Some(Activity::Touched)
            }
            (Access::ClosedReadOnly, Some(count)) if count.others > 0 || !count.writable_closed => {
                count.others = count.others.saturating_sub(1);
                None
            }
            (Access::ClosedWritable, _) | (Access::ClosedReadOnly, Some(_)) => {
                self.0 = None;
                Some(Activity::Closed)
            }
            (Access::Opened | Access::ClosedReadOnly, None) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Access::{ClosedReadOnly, ClosedWritable, Opened, Wrote};
    use super::*;

    /// The positions at which the file is reported closed, with a second between accesses.
    fn closes(accesses: &[Access]) -> Vec<u64> {
        let mut handles = Handles::default();
        let closed = |(at, &access)| {
            let now = Instant::ZERO + Duration::from_secs(at);
            (handles.record(now, access) == Some(Activity::Closed)).then_some(at)
        };
        (0..).zip(accesses).filter_map(closed).collect()
    }

    #[test]
    fn a_second_writer_does_not_close_for_the_first() {
        let accesses = [Opened, Wrote, Opened, Wrote, ClosedWritable, ClosedWritable];
        assert_eq!(closes(&accesses), [5]);
    }

    #[test]
    fn an_earlier_reader_neither_holds_nor_releases() {
        assert_eq!(closes(&[Opened, Opened, Wrote, ClosedWritable]), [3]);
        let accesses = [Opened, Opened, Wrote, ClosedReadOnly, ClosedWritable];
        assert_eq!(closes(&accesses), [4]);
    }

    #[test]
    fn a_reader_that_outlasts_the_writer_releases() {
        let accesses = [Opened, Wrote, Opened, ClosedWritable, ClosedReadOnly];
        assert_eq!(closes(&accesses), [4]);
    }

    #[test]
    fn a_write_with_no_close_is_forgotten_in_time() {
        let save = [Opened, Wrote, ClosedWritable];
        assert_eq!(closes(&[&[Wrote][..], &save.repeat(5)].concat()), [12, 15]);
    }
}
