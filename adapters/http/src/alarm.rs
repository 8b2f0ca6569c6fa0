//! The timer behind the limits on clients.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tidegate_core::time::{Instant, Sleep, Timer};

/// An alarm that fires this long after its time means that the process was not running.
const LATE: Duration = Duration::from_millis(250);
/// The time to catch up with what clients did meanwhile.
const CATCH_UP: Duration = Duration::from_secs(1);

/// A sleep that does not blame a client for a pause of the server's, as under SIGSTOP or on a
/// frozen machine: if it is late, it rings a moment later still.
pub(crate) struct Alarm {
    sleep: Option<Sleep>,
    due: Instant,
}

impl Alarm {
    pub(crate) fn new(timer: &impl Timer<Sleep = Sleep>, deadline: Instant) -> Self {
        Self {
            sleep: Some(timer.sleep_until(deadline)),
            due: deadline.max(timer.now()),
        }
    }

    /// Stays ready once it has fired.
    pub(crate) fn poll(
        &mut self,
        timer: &impl Timer<Sleep = Sleep>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        while let Some(sleep) = &mut self.sleep {
            ready!(Pin::new(sleep).poll(cx));
            let now = timer.now();
            match now > self.due + LATE {
                true => *self = Self::new(timer, now + CATCH_UP),
                false => self.sleep = None,
            }
        }
        Poll::Ready(())
    }
}
