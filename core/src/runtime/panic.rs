use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use core::any::Any;
use core::panic::AssertUnwindSafe;
use core::pin::Pin;
use core::task::{Context, Poll};

/// A panic in user code that was contained.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("panicked: {message:?}")]
pub struct Panic {
    message: Arc<str>,
}

impl Panic {
    /// Calls `f`, and contains a panic.
    pub fn catch<T>(f: impl FnOnce() -> T) -> Result<T, Self> {
        std::panic::catch_unwind(AssertUnwindSafe(f)).map_err(Self::from_payload)
    }

    /// What the code panicked with.
    pub fn message(&self) -> &str {
        &self.message
    }

    fn from_payload(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self {
            message: text.unwrap_or("a value that is not text").into(),
        }
    }
}

/// Contains a panic in `future`, and drops the future before reporting how it ended.
pub fn catch_panic<F: Future>(future: F) -> CatchPanic<F> {
    CatchPanic {
        future: Some(future),
    }
}

pin_project_lite::pin_project! {
    /// The future that [`catch_panic`] returns.
    ///
    /// # Cancel safety
    ///
    /// Dropping it drops the future inside.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct CatchPanic<F> {
        #[pin]
        future: Option<F>,
    }
}

impl<F> CatchPanic<F> {
    /// Drops the future now, containing a panic in its destructor.
    pub(super) fn discard(self: Pin<&mut Self>) -> Result<(), Panic> {
        let mut future = self.project().future;
        Panic::catch(|| future.set(None))
    }
}

impl<F: Future> Future for CatchPanic<F> {
    type Output = Result<F::Output, Panic>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(future) = self.as_mut().project().future.as_pin_mut() else {
            return Poll::Pending;
        };
        let ended = match Panic::catch(|| future.poll(cx)) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(output)) => Ok(output),
            Err(panic) => Err(panic),
        };
        let dropped = self.discard();
        Poll::Ready(ended.and_then(|output| dropped.map(|()| output)))
    }
}
