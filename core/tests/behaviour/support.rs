use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tidegate_core::Generation;
use tidegate_core::scope::{Scope, Tenant};
use tidegate_core::time::ManualClock;

pub(crate) const NEVER: Duration = Duration::MAX;
/// Real time that only a hang can use up.
pub(crate) const AMPLE: Duration = Duration::from_secs(60);
pub(crate) const FIRST: Generation = Generation::FIRST;

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn tenant(name: &str) -> Tenant {
    Tenant::new(name).unwrap()
}

/// This test's clock. It is not passed around, because a fixed policy takes a plain function.
pub(crate) fn clock() -> ManualClock {
    thread_local!(static CLOCK: ManualClock = ManualClock::new());
    CLOCK.with(ManualClock::clone)
}

pub(crate) fn root() -> Scope {
    Scope::root(clock())
}

/// A future that is polled once at the start and afterwards only when woken, so that a lost
/// wake-up leaves it pending.
pub(crate) struct Probe<'a, T> {
    future: Option<Pin<Box<dyn Future<Output = T> + 'a>>>,
    output: Option<T>,
    woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

pub(crate) fn start<'a, T>(future: impl Future<Output = T> + 'a) -> Probe<'a, T> {
    let mut probe = Probe {
        future: Some(Box::pin(future)),
        output: None,
        woken: Arc::new(Flag(false.into())),
    };
    probe.move_to_another_task();
    probe
}

impl<T> Probe<'_, T> {
    pub(crate) fn is_woken(&self) -> bool {
        self.woken.0.load(Ordering::SeqCst)
    }

    pub(crate) fn is_pending(&mut self) -> bool {
        if self.woken.0.swap(false, Ordering::SeqCst) {
            self.poll();
            assert!(self.output.is_some() || !self.is_woken(), "it spins");
        }
        self.output.is_none()
    }

    /// Polls with a new waker. The old one no longer counts.
    pub(crate) fn move_to_another_task(&mut self) {
        self.woken = Arc::new(Flag(false.into()));
        self.poll();
    }

    #[track_caller]
    pub(crate) fn done(mut self) -> T {
        assert!(!self.is_pending(), "it is still waiting");
        self.output.unwrap()
    }

    fn poll(&mut self) {
        let waker = Waker::from(self.woken.clone());
        if let Some(future) = &mut self.future
            && let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
        {
            (self.future, self.output) = (None, Some(output));
        }
    }
}
