//! HTTP/2 streams: a task for each, which ends if the client stops taking its response.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_lite::FutureExt;
use tidegate_core::runtime::{RuntimeHandle, Spawner, catch_panic};
use tidegate_core::time::{Clock, Instant, Sleep, Timer};

use super::Shared;
use super::accept::Seat;
use super::link::Link;
use crate::lock;

/// Spawns the streams of one HTTP/2 connection.
#[derive(Clone)]
pub(super) struct Streams(Arc<StreamsInner>);

struct StreamsInner {
    link: Arc<Link>,
    runtime: RuntimeHandle,
    stall_limit: Duration,
    /// hyper calls the service and then spawns the stream; the flow passes between the two here.
    opened: Mutex<Option<Arc<Flow>>>,
    /// Keeps the server from ending before the streams have.
    _seat: Arc<Seat>,
}

impl Streams {
    pub(super) fn new(server: &Shared, link: &Arc<Link>, seat: Arc<Seat>) -> Self {
        Self(Arc::new(StreamsInner {
            link: link.clone(),
            runtime: server.origin.runtime.clone(),
            stall_limit: server.limits.write_stall_timeout,
            opened: Mutex::new(None),
            _seat: seat,
        }))
    }

    pub(super) fn open(&self) -> Arc<Flow> {
        let flow = Arc::new(Flow {
            link: self.0.link.clone(),
            runtime: self.0.runtime.clone(),
            unsent: AtomicUsize::new(0),
            moved_at: AtomicU64::new(0),
        });
        *lock(&self.0.opened) = Some(flow.clone());
        flow
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (streams, flow) = (self.clone(), lock(&self.0.opened).take());
        self.0.runtime.spawn_detached(Box::pin(async move {
            let mut alarm = None;
            let stalled = poll_fn(|cx| match &flow {
                Some(flow) => flow.poll_stalled(&mut alarm, streams.0.stall_limit, cx),
                None => Poll::Pending,
            });
            // Dropping a stream resets it, and leaves the others on its connection alone.
            if let Err(panic) = pin!(catch_panic(stream.or(stalled))).await {
                log!(error, "an HTTP/2 stream's task {panic}");
            }
        }));
    }
}

/// The progress of one HTTP/2 response. Flow control can stall it while the socket stays writable.
pub(super) struct Flow {
    link: Arc<Link>,
    runtime: RuntimeHandle,
    unsent: AtomicUsize,
    moved_at: AtomicU64,
}

impl Flow {
    fn note_progress(&self) {
        let now = self.runtime.now().as_nanos();
        self.moved_at.fetch_max(now, Ordering::Relaxed);
    }

    /// Call it after polling the stream, which is the only maker of chunks.
    fn poll_stalled(
        &self,
        alarm: &mut Option<Sleep>,
        limit: Duration,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            if let Some(sleep) = alarm {
                ready!(Pin::new(sleep).poll(cx));
                *alarm = None;
            }
            if self.unsent.load(Ordering::Acquire) == 0 {
                return Poll::Pending;
            }
            let deadline = Instant::from_nanos(self.moved_at.load(Ordering::Relaxed)) + limit;
            if self.runtime.now() >= deadline {
                log!(debug, "resetting a stream that stalled for {limit:?}");
                return Poll::Ready(());
            }
            *alarm = Some(self.runtime.sleep_until(deadline));
        }
    }
}

/// A piece of a response. On HTTP/2 it counts as unsent for as long as hyper keeps it, which can
/// be long after the body that it came from has ended.
pub(super) struct Chunk {
    bytes: Bytes,
    flow: Option<Arc<Flow>>,
}

impl Chunk {
    pub(super) fn new(bytes: Bytes, flow: Option<&Arc<Flow>>) -> Self {
        if let Some(flow) = flow {
            flow.link.unsent.fetch_add(1, Ordering::Relaxed);
            if flow.unsent.fetch_add(1, Ordering::AcqRel) == 0 {
                flow.note_progress();
            }
        }
        let flow = flow.cloned();
        Self { bytes, flow }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if let Some(flow) = self.flow.as_ref().filter(|_| count > 0) {
            flow.note_progress();
            flow.link.sent.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(flow) = &self.flow {
            flow.unsent.fetch_sub(1, Ordering::AcqRel);
            if flow.link.unsent.fetch_sub(1, Ordering::AcqRel) == 1 {
                flow.link.bell.wake_task();
            }
        }
    }
}
