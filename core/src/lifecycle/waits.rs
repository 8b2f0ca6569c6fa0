use alloc::sync::Arc;
use core::pin::Pin;
use core::task::{Context, Poll, ready};

use futures_core::{FusedFuture, FusedStream, Stream};

use super::Phase;
use super::gate::Gate;
use super::progress::Stage;
use crate::sync::Parked;

/// Waits for a [`Lifecycle`](super::Lifecycle) to get somewhere. It borrows nothing, and dropping
/// it loses nothing.
///
/// Once complete, it is ready at every later poll.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Reached {
    gate: Arc<Gate>,
    stage: Stage,
    parked: Parked,
    done: bool,
}

impl Reached {
    #[inline]
    pub(super) fn new(gate: Arc<Gate>, stage: Stage) -> Self {
        Self {
            gate,
            stage,
            parked: Parked::default(),
            done: false,
        }
    }
}

impl Future for Reached {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self {
            gate,
            stage,
            parked,
            done,
        } = self.get_mut();
        ready!(parked.poll(&gate.progress, *stage as u8, cx, |progress| {
            progress.reached(*stage)
        }));
        *done = true;
        Poll::Ready(())
    }
}

impl FusedFuture for Reached {
    fn is_terminated(&self) -> bool {
        self.done
    }
}

impl Drop for Reached {
    #[inline]
    fn drop(&mut self) {
        self.parked.leave(&self.gate.progress);
    }
}

/// The stream that [`Lifecycle::phases`](super::Lifecycle::phases) returns. It skips no phase after
/// its first, however quickly they pass.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Phases(Option<Reached>);

impl Phases {
    pub(super) fn new(gate: Arc<Gate>) -> Self {
        let stage = gate.stage();
        Self(Some(Reached::new(gate, stage)))
    }
}

impl Stream for Phases {
    type Item = Phase;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Phase>> {
        let Some(next) = &mut self.0 else {
            return Poll::Ready(None);
        };
        ready!(Pin::new(&mut *next).poll(cx));
        let phase = next.stage.phase();
        self.0 = match phase {
            Phase::Serving => Some(Reached::new(next.gate.clone(), Stage::Draining)),
            Phase::Draining => Some(Reached::new(next.gate.clone(), Stage::Closing)),
            Phase::Closing => None,
        };
        Poll::Ready(Some(phase))
    }
}

impl FusedStream for Phases {
    fn is_terminated(&self) -> bool {
        self.0.is_none()
    }
}
