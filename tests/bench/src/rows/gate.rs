//! Admit one piece of work, and release it.

use std::hint::black_box;

use asyncband::waitgroup::WaitGroup;
use tidegate::lifecycle::Lifecycle;
use tokio_util::task::TaskTracker;

use crate::measure::{Measured, compare, on_threads, repeat};

const TIMES: usize = 1_000_000;

pub(super) fn one_thread() -> Measured {
    let (lifecycle, tracker) = (Lifecycle::new(), TaskTracker::new());
    compare(
        TIMES,
        || repeat(TIMES, || drop(black_box(lifecycle.admit()))),
        || repeat(TIMES, || drop(black_box(tracker.token()))),
    )
}

pub(super) fn two_threads() -> Measured {
    let lifecycle = Lifecycle::new();
    against_a_wait_group(|| drop(black_box(lifecycle.admit())))
}

pub(super) fn two_threads_owned() -> Measured {
    let lifecycle = Lifecycle::new();
    against_a_wait_group(|| drop(black_box(lifecycle.admit_owned())))
}

fn against_a_wait_group(admit: impl Fn() + Sync) -> Measured {
    let group = WaitGroup::new();
    compare(
        TIMES,
        || on_threads(2, || repeat(TIMES, &admit)),
        || on_threads(2, || repeat(TIMES, || drop(black_box(group.clone())))),
    )
}
