use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll};

use super::{Clock, Instant, Timer};

/// A [`Timer`] that can be shared between threads. Every such timer implements it.
pub trait SharedTimer: Timer<Sleep: Send + 'static> + Send + Sync + 'static {}

impl<T: Timer<Sleep: Send + 'static> + Send + Sync + 'static> SharedTimer for T {}

/// Any [`SharedTimer`] with its type erased. Cheap to clone.
#[derive(Clone)]
pub struct TimerHandle(Arc<dyn Erased>);

type BoxSleep = Pin<Box<dyn Future<Output = ()> + Send>>;

trait Erased: Clock + Send + Sync {
    fn boxed_sleep(&self, deadline: Instant) -> BoxSleep;
}

impl<T: SharedTimer> Erased for T {
    fn boxed_sleep(&self, deadline: Instant) -> BoxSleep {
        Box::pin(self.sleep_until(deadline))
    }
}

impl TimerHandle {
    /// Erases the type of `timer`.
    pub fn new(timer: impl SharedTimer) -> Self {
        let any: &dyn Any = &timer;
        match any.downcast_ref::<Self>() {
            Some(erased) => erased.clone(),
            None => Self(Arc::new(timer)),
        }
    }
}

impl Clock for TimerHandle {
    #[inline]
    fn now(&self) -> Instant {
        self.0.now()
    }
}

impl Timer for TimerHandle {
    type Sleep = Sleep;

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep(match deadline {
            Instant::NEVER => State::Never,
            _ => State::Unpolled(self.clone(), deadline),
        })
    }
}

impl fmt::Debug for TimerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimerHandle").finish_non_exhaustive()
    }
}

/// A sleep on a [`TimerHandle`]. It allocates only once it really has to wait, and dropping it
/// loses nothing.
#[must_use = "futures do nothing unless awaited"]
pub struct Sleep(State);

enum State {
    Never,
    Unpolled(TimerHandle, Instant),
    Waiting(BoxSleep),
    Done,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            self.0 = match &mut self.0 {
                State::Never => return Poll::Pending,
                State::Done => return Poll::Ready(()),
                State::Unpolled(timer, deadline) if timer.now() >= *deadline => State::Done,
                State::Unpolled(timer, deadline) => State::Waiting(timer.0.boxed_sleep(*deadline)),
                State::Waiting(sleep) => {
                    core::task::ready!(sleep.as_mut().poll(cx));
                    State::Done
                }
            };
        }
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").finish_non_exhaustive()
    }
}
