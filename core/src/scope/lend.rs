//! Lets a wait that may be long give up what its request holds meanwhile.
//!
//! As with a [`Shield`](super::shield::Shield), the two meet on the thread: whoever holds permits
//! for a future polls it through [`lending`], and a wait inside finds the holder there.

use alloc::sync::{Arc, Weak};
use core::cell::RefCell;
use core::future::poll_fn;
use core::sync::atomic::{AtomicUsize, Ordering};
use core::task::{Context, Poll};

use super::StepError;
use crate::BoxError;

/// How many things exist that could cause such a wait. With none, lending costs one load.
static CAUSES: AtomicUsize = AtomicUsize::new(0);

std::thread_local! {
    static LENDER: RefCell<Option<Weak<dyn Lender>>> = const { RefCell::new(None) };
}

/// Holds permits for a request.
pub trait Lender: Send + Sync {
    /// The request has nothing to do for now.
    fn lend(&self, cx: &Context<'_>);

    /// Waits until it has its permits again.
    fn poll_resume(&self, cx: &Context<'_>) -> Poll<Result<(), BoxError>>;

    /// The wait has been dropped.
    fn cancel(&self);
}

/// Runs one poll of a future for which `lender` holds permits.
#[inline]
pub fn lending<T>(
    lender: impl FnOnce() -> Option<Weak<dyn Lender>>,
    poll: impl FnOnce() -> T,
) -> T {
    struct Restore(Option<Weak<dyn Lender>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            LENDER.set(self.0.take());
        }
    }

    let _restore = (CAUSES.load(Ordering::Relaxed) > 0).then(|| Restore(LENDER.replace(lender())));
    poll()
}

/// The lender of the future that is being polled.
pub(crate) fn current_lender() -> Option<Weak<dyn Lender>> {
    LENDER.with_borrow(Clone::clone)
}

/// Something that requests may have to wait for, until this is dropped.
pub(crate) struct LongWait(());

impl LongWait {
    pub(crate) fn new() -> Self {
        CAUSES.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for LongWait {
    fn drop(&mut self) {
        CAUSES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Awaits `wait` with the request's permits lent, and then waits to have them back.
pub(crate) async fn lend_during<T>(wait: impl Future<Output = T>) -> Result<T, StepError> {
    struct Lent(Option<Weak<dyn Lender>>);

    impl Lent {
        fn lender(&self) -> Option<Arc<dyn Lender>> {
            self.0.as_ref()?.upgrade()
        }
    }

    impl Drop for Lent {
        fn drop(&mut self) {
            self.lender().iter().for_each(|lender| lender.cancel());
        }
    }

    let lent = Lent(current_lender());
    poll_fn(|cx| {
        lent.lender().iter().for_each(|lender| lender.lend(cx));
        Poll::Ready(())
    })
    .await;
    let output = wait.await;
    let resumed = poll_fn(|cx| {
        lent.lender()
            .map_or(Poll::Ready(Ok(())), |it| it.poll_resume(cx))
    });
    resumed.await.map(|()| output).map_err(StepError::transient)
}
