//! A worker's wait for its next job.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::task::Poll;

use tidegate_core::lifecycle::{Closed, Lifecycle};
use tidegate_core::scope::{Cause, StepErrorKind};

use crate::support::{ms, root, start};

#[test]
fn the_close_ends_the_wait_and_releases_its_guard() {
    let (lifecycle, worker) = (Lifecycle::new(), root());
    let mut waiting = start(lifecycle.admit_next(&worker, pending::<()>()));
    lifecycle.drain();
    assert!(waiting.is_pending());
    assert_eq!(lifecycle.in_flight(), 1);
    lifecycle.close();
    assert!(
        waiting
            .done()
            .unwrap_err()
            .downcast_ref::<Closed>()
            .is_some()
    );
    assert_eq!(lifecycle.in_flight(), 0);
}

#[test]
fn no_job_is_taken_after_the_close() {
    let (lifecycle, worker) = (Lifecycle::new(), root());
    lifecycle.close();
    assert!(
        start(lifecycle.admit_next(&worker, async { panic!("it was taken") }))
            .done()
            .is_err()
    );
}

#[test]
fn no_job_is_taken_past_the_workers_deadline() {
    let (lifecycle, late) = (
        Lifecycle::new(),
        root().child_within("late", ms(0)).unwrap(),
    );
    let ended = start(lifecycle.admit_next(&late, async { panic!("it was taken") })).done();
    assert_eq!(ended.unwrap_err().kind(), StepErrorKind::TimedOut);
}

#[test]
fn a_job_that_comes_with_the_close_is_kept_and_waited_for() {
    let (lifecycle, queue) = (Lifecycle::new(), Cell::new(Poll::Pending));
    let worker = root();
    let waiting = start(lifecycle.admit_next(&worker, poll_fn(|_| queue.get())));
    queue.set(Poll::Ready(7));
    lifecycle.close();
    let (_guard, job) = waiting.done().unwrap();
    assert_eq!((job, lifecycle.in_flight()), (7, 1));
}

#[test]
fn a_worker_that_is_told_to_stop_takes_no_more() {
    let (lifecycle, worker) = (Lifecycle::new(), root());
    let waiting = start(lifecycle.admit_next(&worker, pending::<()>()));
    worker.cancel();
    assert_eq!(waiting.done().unwrap_err().cause(), Some(&Cause::Host));
    assert!(
        start(lifecycle.admit_next(&worker, async {}))
            .done()
            .is_err()
    );
    assert_eq!(lifecycle.in_flight(), 0);
}
