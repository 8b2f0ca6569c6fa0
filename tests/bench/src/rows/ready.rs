//! Futures are polled by hand, so that no executor's cost dilutes either side.

use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};

use tidegate::Generation;
use tidegate::readiness::Readiness;
use tokio::sync::{Notify, SetOnce};

use crate::measure::{Measured, Round, compare, repeat, timed};

const WAITERS: usize = 10_000;

pub(super) fn settled() -> Measured {
    const TIMES: usize = 1_000_000;
    let (readiness, cell) = (Readiness::new("db", Generation::FIRST)?, SetOnce::new());
    readiness.ready(Generation::FIRST, 7_u64)?;
    cell.set(7_u64)?;
    compare(
        TIMES,
        || repeat(TIMES, || complete(black_box(&readiness).until_ready())),
        || repeat(TIMES, || complete(black_box(&cell).wait())),
    )
}

#[inline(always)]
fn complete(future: impl Future) {
    assert!(black_box(pin!(future).poll(&mut Context::from_waker(Waker::noop()))).is_ready());
}

pub(super) fn wake() -> Measured {
    let ours = || {
        let readiness = Readiness::new("db", Generation::FIRST)?;
        park_wake_finish(
            || readiness.until_ready(),
            || assert!(readiness.ready(Generation::FIRST, ()).is_ok()),
        )
    };
    let peer = || {
        let notify = Notify::new();
        park_wake_finish(|| notify.notified(), || notify.notify_waiters())
    };
    compare(WAITERS, ours, peer)
}

struct Woken(AtomicUsize);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// Each wait is made, parked, woken, finished and dropped, in memory that stands for its task's.
fn park_wake_finish<F: Future>(wait: impl Fn() -> F, signal: impl FnOnce()) -> Round {
    let woken = Arc::new(Woken(AtomicUsize::new(0)));
    let waker = Waker::from(woken.clone());
    let cx = &mut Context::from_waker(&waker);
    let mut tasks: Vec<_> = (0..WAITERS).map(|_| Box::pin(None)).collect();
    let mut poll =
        |task: Pin<&mut Option<F>>| task.as_pin_mut().map(|wait| wait.poll(cx).is_ready());
    timed(|| {
        for task in &mut tasks {
            task.set(Some(wait()));
            assert_eq!(poll(task.as_mut()), Some(false));
        }
        signal();
        assert_eq!(woken.0.load(Ordering::Relaxed), WAITERS);
        for task in &mut tasks {
            assert_eq!(poll(task.as_mut()), Some(true));
            task.set(None);
        }
        Ok(())
    })
}
