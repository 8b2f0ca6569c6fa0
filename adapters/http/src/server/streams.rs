//! HTTP/2 streams: a task for each, which ends if the client stops taking its response.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::thread::{self, ThreadId};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_lite::FutureExt;
use tidegate_core::__private::{catch_panic, log};
use tidegate_core::runtime::{RuntimeHandle, Spawner};
use tidegate_core::time::{Clock, Instant};

use super::link::Link;
use super::open::Registration;
use super::settings::Settings;
use crate::alarm::Alarm;
use crate::lock;
use crate::request::Session;

/// Spawns the streams of one HTTP/2 connection.
#[derive(Clone)]
pub(super) struct Streams(Arc<StreamsInner>);

struct StreamsInner {
    link: Arc<Link>,
    runtime: RuntimeHandle,
    stall_limit: Duration,
    /// hyper spawns a stream right after calling the service, and a tunnel right after its
    /// response, on the same thread. What the task needs passes between the two here.
    pending: Mutex<Vec<(ThreadId, Work)>>,
    /// Keeps the server from ending before the streams have.
    _place: Arc<Registration>,
}

enum Work {
    Stream(Arc<Flow>),
    /// The connection of a `CONNECT` that succeeded.
    Tunnel(Tunnel),
}

/// Counts a tunnel as a request that is running, and as work in flight.
struct Tunnel {
    link: Arc<Link>,
    _session: Arc<Session>,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.link.running.fetch_sub(1, Ordering::AcqRel);
        self.link.waker.wake_task();
    }
}

impl Streams {
    pub(super) fn new(server: &Settings, place: Arc<Registration>) -> Self {
        Self(Arc::new(StreamsInner {
            link: place.link.clone(),
            runtime: server.origin.runtime.clone(),
            stall_limit: server.limits.write_stall_timeout,
            pending: Mutex::default(),
            _place: place,
        }))
    }

    pub(super) fn open(&self) -> Arc<Flow> {
        let flow = Arc::new(Flow {
            link: self.0.link.clone(),
            runtime: self.0.runtime.clone(),
            unsent: AtomicUsize::new(0),
            moved_at: AtomicU64::new(0),
        });
        self.hand_over(Some(Work::Stream(flow.clone())));
        flow
    }

    pub(super) fn keep_for_tunnel(&self, session: Arc<Session>) {
        let link = self.0.link.clone();
        link.running.fetch_add(1, Ordering::Relaxed);
        self.hand_over(Some(Work::Tunnel(Tunnel {
            link,
            _session: session,
        })));
    }

    /// Leaves `work` for this thread's next spawn, and gives what was left before.
    fn hand_over(&self, work: Option<Work>) -> Option<Work> {
        let (mut pending, here) = (lock(&self.0.pending), thread::current().id());
        let earlier = pending.iter().position(|(thread, _)| *thread == here);
        let earlier = earlier.map(|index| pending.swap_remove(index).1);
        pending.extend(work.map(|work| (here, work)));
        earlier
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (streams, work) = (self.clone(), self.hand_over(None));
        self.0.runtime.spawn_detached(Box::pin(async move {
            let mut alarm = None;
            let stalled = poll_fn(|cx| match &work {
                Some(Work::Stream(flow)) => {
                    flow.poll_stalled(&mut alarm, streams.0.stall_limit, cx)
                }
                Some(Work::Tunnel(_in_flight)) => Poll::Pending,
                None => Poll::Pending,
            });
            // Dropping a stream resets it, and leaves the others on its connection alone.
            if let Err(panic) = pin!(catch_panic(stream.or(stalled))).await {
                log!(ERROR, "an HTTP/2 stream's task {panic}");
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
    fn note_progress(&self) -> u64 {
        let now = self.runtime.now().as_nanos();
        self.moved_at.fetch_max(now, Ordering::Relaxed);
        now
    }

    /// Call it after polling the stream, which is the only maker of chunks.
    fn poll_stalled(
        &self,
        alarm: &mut Option<Alarm>,
        limit: Duration,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            if let Some(set) = alarm {
                ready!(set.poll(&self.runtime, cx));
                *alarm = None;
            }
            if self.unsent.load(Ordering::Acquire) == 0 {
                return Poll::Pending;
            }
            let since =
                |moved_at: &AtomicU64| Instant::from_nanos(moved_at.load(Ordering::Relaxed));
            // While the connection moves, this may only be waiting for its turn: each response that
            // has something to send gets the whole limit.
            let rivals = self
                .link
                .sending
                .load(Ordering::Relaxed)
                .try_into()
                .unwrap_or(1_u32);
            let own = since(&self.moved_at) + limit.saturating_mul(rivals.max(1));
            let deadline = own.min(since(&self.moved_at).max(since(&self.link.moved_at)) + limit);
            if self.runtime.now() >= deadline {
                log!(DEBUG, "resetting a stream that stalled for {limit:?}");
                return Poll::Ready(());
            }
            *alarm = Some(Alarm::new(&self.runtime, deadline));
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
        if let Some(flow) = flow
            && flow.unsent.fetch_add(1, Ordering::AcqRel) == 0
        {
            flow.link.sending.fetch_add(1, Ordering::Relaxed);
            flow.note_progress();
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
            flow.link
                .moved_at
                .fetch_max(flow.note_progress(), Ordering::Relaxed);
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(flow) = &self.flow
            && flow.unsent.fetch_sub(1, Ordering::AcqRel) == 1
            && flow.link.sending.fetch_sub(1, Ordering::AcqRel) == 1
        {
            flow.link.waker.wake_task();
        }
    }
}
