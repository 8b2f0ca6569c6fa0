use alloc::sync::Arc;
use core::fmt;
use core::future::poll_fn;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;

use futures_core::Stream;

use super::board::Board;
use crate::Generation;
use crate::runtime::block_on_timeout;
use crate::scope::Lost;
use crate::sync::{Parked, Watched};
use crate::telemetry::{log, metrics};
use crate::time::Elapsed;

/// Something that happened to one instance of a service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub(super) service: Arc<str>,
    pub(super) generation: Generation,
    pub(super) kind: EventKind,
}

/// What an [`Event`] says happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// Its needs are ready, and it has been spawned.
    Starting,
    /// It is up.
    Ready,
    /// It returned an error, panicked, was failed, or missed its start deadline.
    #[non_exhaustive]
    Failed {
        /// Which, and with what message.
        reason: Arc<str>,
    },
    /// A service that it needs was lost, so it is stopped to start again.
    NeedLost(Lost),
    /// Its successor starts after this pause.
    #[non_exhaustive]
    Restarting {
        /// The backoff.
        after: Duration,
    },
    /// The restart budget is spent.
    GaveUp,
    /// It has been told to stop.
    Stopping,
    /// The service has ended, and will not start again.
    Stopped,
    /// It did not stop in time, and was dropped.
    Abandoned,
}

impl Event {
    /// The service's name.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// The instance that it happened to.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// What happened.
    pub fn kind(&self) -> &EventKind {
        &self.kind
    }

    pub(super) fn report(&self) {
        if let EventKind::Starting | EventKind::Restarting { .. } = self.kind {
            // Adding nothing at the start puts the series on the page.
            let restarts = f64::from(self.kind != EventKind::Starting);
            metrics::describe();
            metrics::RESTARTS.update(&[("service", &self.service)], restarts);
        }
        match self.kind {
            EventKind::GaveUp => log!(ERROR, "{self}"),
            EventKind::Failed { .. } | EventKind::Abandoned => log!(WARN, "{self}"),
            _ => log!(INFO, "{self}"),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "service {:?} (generation {}) ",
            self.service, self.generation
        )?;
        match &self.kind {
            EventKind::Starting => f.write_str("is starting"),
            EventKind::Ready => f.write_str("is ready"),
            EventKind::Failed { reason } => write!(f, "failed: {reason:?}"),
            EventKind::NeedLost(lost) => write!(f, "lost a need: {lost}"),
            EventKind::Restarting { after } => write!(f, "restarts in {after:.0?}"),
            EventKind::GaveUp => f.write_str("has spent its restart budget"),
            EventKind::Stopping => f.write_str("is stopping"),
            EventKind::Stopped => f.write_str("has stopped"),
            EventKind::Abandoned => f.write_str("would not stop, and was abandoned"),
        }
    }
}

/// A supervisor's events in order, as a stream that ends when every service has.
///
/// The latest 1,024 are kept. A reader further behind than that skips ahead, and
/// [`Events::missed`] counts what it skipped.
#[must_use = "streams do nothing unless polled"]
pub struct Events {
    board: Arc<Watched<Board>>,
    next: u64,
    missed: u64,
    parked: Parked,
}

impl Events {
    pub(super) fn new(board: Arc<Watched<Board>>) -> Self {
        let next = board.read(|board| board.published);
        Self {
            board,
            next,
            missed: 0,
            parked: Parked::default(),
        }
    }

    /// The next event. Dropping the future loses nothing.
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
            board,
            next,
            missed,
            parked,
        } = self.get_mut();
        board.poll(parked, cx, |board| {
            let oldest = board.published - board.recent.len() as u64;
            *missed += oldest.saturating_sub(*next);
            *next = oldest.max(*next);
            match board.recent.get((*next - oldest) as usize) {
                Some(event) => {
                    *next += 1;
                    Some(Some(event.clone()))
                }
                None => board.is_over().then_some(None),
            }
        })
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.board.leave(&mut self.parked);
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("missed", &self.missed)
            .finish_non_exhaustive()
    }
}
