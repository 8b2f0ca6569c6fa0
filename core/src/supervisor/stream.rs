//! The stream of a supervisor's events.

use super::Event;
use super::status::SupervisorStatus;
use crate::runtime::block_on_timeout;
use crate::sync::{Parked, Watched};
use crate::time::Elapsed;
use alloc::sync::Arc;
use core::fmt;
use core::future::poll_fn;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;
use futures_core::Stream;

/// A supervisor's events in order, as a stream that ends when every service has.
///
/// The latest 1,024 are kept. A reader further behind than that skips ahead, and
/// [`Events::missed`] counts what it skipped.
#[must_use = "streams do nothing unless polled"]
pub struct Events {
    status: Arc<Watched<SupervisorStatus>>,
    next: u64,
    missed: u64,
    parked: Parked,
}

impl Events {
    pub(super) fn new(status: Arc<Watched<SupervisorStatus>>) -> Self {
        let next = status.read(|status| status.published);
        Self {
            status,
            next,
            missed: 0,
            parked: Parked::default(),
        }
    }

    /// The next event.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Event> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// [`Events::next`] for a plain thread, for at most `limit`.
    pub fn next_blocking(&mut self, limit: Duration) -> Result<Option<Event>, Elapsed> {
        block_on_timeout(limit, self.next())
    }

    /// How many events this reader was too slow for.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let Self {
            status,
            next,
            missed,
            parked,
        } = self.get_mut();
        status.poll(parked, cx, |status| {
            let oldest = status.published - status.recent.len() as u64;
            *missed += oldest.saturating_sub(*next);
            *next = oldest.max(*next);
            match status.recent.get((*next - oldest) as usize) {
                Some(event) => {
                    *next += 1;
                    Some(Some(event.clone()))
                }
                None => status.is_over().then_some(None),
            }
        })
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.status.leave(&mut self.parked);
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("missed", &self.missed)
            .finish_non_exhaustive()
    }
}
