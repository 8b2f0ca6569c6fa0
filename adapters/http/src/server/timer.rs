//! Our timer as hyper wants one, for its HTTP/2 pings.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tidegate_core::time::{Clock, Sleep, Timer, TimerHandle};

use crate::lock;

pub(super) struct HyperTimer(pub(super) TimerHandle);

/// Behind a lock only because hyper asks for `Sync`.
struct HyperSleep(Mutex<Sleep>);

impl hyper::rt::Timer for HyperTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(HyperSleep(Mutex::new(self.0.sleep(duration))))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(HyperSleep(Mutex::new(self.0.sleep_until(deadline.into()))))
    }

    fn now(&self) -> Instant {
        self.0.now().to_std().unwrap_or_else(Instant::now)
    }
}

impl Future for HyperSleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut *lock(&self.0)).poll(cx)
    }
}

impl hyper::rt::Sleep for HyperSleep {}
