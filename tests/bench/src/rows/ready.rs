//! Futures are polled by hand, so that no executor's cost dilutes either side.

use std::hint::black_box;
use std::pin::pin;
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

fn park_wake_finish<F: Future>(wait: impl Fn() -> F, signal: impl FnOnce()) -> Round {
    let woken = Arc::new(Woken(AtomicUsize::new(0)));
    let waker = Waker::from(woken.clone());
    let cx = &mut Context::from_waker(&waker);
    let mut waiters: Vec<_> = (0..WAITERS).map(|_| Box::pin(wait())).collect();
    timed(|| {
        assert!(
            waiters
                .iter_mut()
                .all(|waiter| waiter.as_mut().poll(cx).is_pending())
        );
        signal();
        assert_eq!(woken.0.load(Ordering::Relaxed), WAITERS);
        assert!(
            waiters
                .iter_mut()
                .all(|waiter| waiter.as_mut().poll(cx).is_ready())
        );
        Ok(())
    })
}
