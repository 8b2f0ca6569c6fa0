//! A connection's socket, shared between whoever speaks on it and the task that watches it.
//!
//! hyper, and after an upgrade the user, hold only an [`Io`]. So the connection's task can always
//! see what the socket is waiting for, and can always close it.

use std::io::{self, IoSlice};
use std::mem::{self, MaybeUninit};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};

use atomic_waker::AtomicWaker;
use bytes::{Buf, BufMut, BytesMut};
use tidegate_core::time::Instant;
use tidegate_host::__private::Offer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::listener::Socket;
use crate::lock;
use crate::request::Session;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// How far past a request that nobody is reading to look for the client's departure.
const READ_AHEAD: usize = 64 * 1024;

/// Up to this size, copying pieces together and sending them costs less than a vectored write.
const SMALL_WRITE: usize = 1024;

/// Reads and writes in a row before other tasks get a turn. Only tokio keeps such a budget itself.
const BUDGET: u8 = 64;

#[derive(Default)]
pub(super) struct Link {
    wire: Mutex<Wire>,
    pub(super) waker: Arc<ConnectionWaker>,
    /// Requests so far.
    pub(super) requests: AtomicUsize,
    /// Requests whose response has not been handed over in full.
    pub(super) running: AtomicUsize,
    /// HTTP/2 responses of which a piece has not been written yet.
    pub(super) sending: AtomicUsize,
    /// When part of such a piece was last written, in nanoseconds.
    pub(super) moved_at: AtomicU64,
    /// Whether the latest response began before its request's body had ended.
    pub(super) uploading: AtomicBool,
    /// Whether nobody will read the rest of that body, or anything after it.
    pub(super) discarding: AtomicBool,
    /// From when it may be closed to make room for another, in nanoseconds. Zero means not now.
    spare_from: AtomicU64,
    pub(super) evicted: AtomicBool,
    /// Whether the latest response ends only with the connection, as in HTTP/1.0.
    pub(super) unframed: AtomicBool,
}

#[derive(Default)]
struct Wire {
    /// `None` during the handshake, and once the connection has been cut.
    socket: Option<Socket>,
    ahead: BytesMut,
    /// Whether an [`Io`] exists.
    lent: bool,
    upgraded: bool,
    /// Keeps an upgraded connection in flight.
    session: Option<Arc<Session>>,
    shut_down: bool,
    /// Whether the reader has waited for the socket since the watchdog last looked.
    reader_waits: bool,
    /// The number of requests there had been when bytes last came with none running.
    heard_after: Option<usize>,
    write_blocked: bool,
    flush_blocked: bool,
    reads: usize,
    writes: usize,
    spent: u8,
    /// Who waits to read and to write after an upgrade, to be woken if the connection is cut.
    waiting: [Option<Waker>; 2],
}

/// What a connection is waiting for. A time limit starts afresh whenever the value changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    /// The head of a request, after this many earlier ones.
    Head(usize),
    /// Another request, after this many.
    Idle(usize),
    /// The service.
    Busy,
    /// The service, for an HTTP/2 client that has been heard from this many times.
    Multiplexing(usize),
    /// Room in the socket, after this much progress.
    Blocked(usize),
    /// Room in the HTTP/2 flow-control window, since [`Link::moved_at`] had this value.
    Unsent(u64),
    /// The end of the input, of which this many reads were thrown away.
    Discarding(usize),
    /// Nothing: the client has left.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Http1,
    Http2,
}

impl Link {
    pub(super) fn attach(&self, socket: Socket) {
        lock(&self.wire).socket = Some(socket);
    }

    /// Reads just enough to tell the protocol.
    pub(super) fn poll_protocol(&self, cx: &mut Context<'_>) -> Poll<io::Result<Protocol>> {
        let mut wire = lock(&self.wire);
        loop {
            if wire.ahead.starts_with(HTTP2_PREFACE) {
                return Poll::Ready(Ok(Protocol::Http2));
            } else if !HTTP2_PREFACE.starts_with(&wire.ahead) {
                return Poll::Ready(Ok(Protocol::Http1));
            }
            ready!(wire.poll_read_ahead(cx))?;
        }
    }

    pub(super) fn lend(self: &Arc<Self>) -> Io {
        lock(&self.wire).lent = true;
        Io(self.clone())
    }

    /// Once hyper is done: whether it passed its [`Io`] on, to an upgraded protocol.
    pub(super) fn note_upgrade(&self) -> bool {
        let mut wire = lock(&self.wire);
        wire.upgraded = wire.lent;
        wire.upgraded
    }

    pub(super) fn keep_while_upgraded(&self, session: Arc<Session>) {
        lock(&self.wire).session = Some(session);
    }

    pub(super) fn spare_from(&self) -> Instant {
        match self.spare_from.load(Ordering::Relaxed) {
            0 => Instant::NEVER,
            nanos => Instant::from_nanos(nanos),
        }
    }

    pub(super) fn set_spare_from(&self, from: Option<Instant>) {
        self.spare_from
            .store(from.map_or(0, Instant::as_nanos), Ordering::Relaxed);
    }

    /// Asks the connection to close, if it is still spare. It declines if work has come meanwhile.
    pub(super) fn evict(&self, now: Instant) -> bool {
        let spare = self.spare_from() <= now;
        if spare {
            self.set_spare_from(None);
            self.evicted.store(true, Ordering::Relaxed);
            self.waker.wake_by_ref();
        }
        spare
    }

    /// Whether the [`Io`] still exists. The waker is woken when it is dropped.
    pub(super) fn is_lent(&self) -> bool {
        lock(&self.wire).lent
    }

    /// Call it after polling the protocol, in the same task.
    pub(super) fn activity(&self, protocol: Option<Protocol>, cx: &mut Context<'_>) -> Activity {
        let http1 = protocol == Some(Protocol::Http1);
        let running = self.running.load(Ordering::Acquire) > 0;
        let requests = self.requests.load(Ordering::Relaxed);
        let mut wire = lock(&self.wire);
        wire.spent = 0;
        // hyper stops reading while a request's body lies unread, as it does in the queue for a
        // permit, and would not notice the client leave.
        let (reader_waits, blocked) = (
            mem::take(&mut wire.reader_waits),
            wire.write_blocked || wire.flush_blocked,
        );
        let mut progress = wire.writes;
        if self.discarding.load(Ordering::Relaxed) && (running || blocked) {
            // A client that reads only once it has sent everything must get that far.
            if wire.poll_discard(cx).is_ready() && !blocked {
                return Activity::Gone;
            }
            progress = progress.wrapping_add(wire.reads);
        } else if !reader_waits && http1 && running {
            while wire.ahead.len() < READ_AHEAD {
                match wire.poll_read_ahead(cx) {
                    Poll::Ready(Ok(())) => {}
                    Poll::Ready(Err(_)) => return Activity::Gone,
                    Poll::Pending => break,
                }
            }
        }
        if blocked {
            Activity::Blocked(progress)
        } else if running && !http1 {
            Activity::Multiplexing(wire.reads)
        } else if running || wire.upgraded {
            Activity::Busy
        } else if self.sending.load(Ordering::Acquire) > 0 {
            Activity::Unsent(self.moved_at.load(Ordering::Relaxed))
        } else if requests == 0 || (http1 && wire.heard_after == Some(requests)) {
            Activity::Head(requests)
        } else {
            Activity::Idle(requests)
        }
    }

    /// Whether nothing on this connection holds a guard.
    pub(super) fn is_between_requests(&self) -> bool {
        self.running.load(Ordering::Acquire) == 0 && !lock(&self.wire).upgraded
    }

    /// Whether the client has sent anything that nobody has read.
    pub(super) fn has_input(&self, cx: &mut Context<'_>) -> bool {
        let mut wire = lock(&self.wire);
        !wire.ahead.is_empty() || matches!(wire.poll_read_ahead(cx), Poll::Ready(Ok(())))
    }

    /// Throws input away until the client closes its side.
    pub(super) fn poll_discard(&self, cx: &mut Context<'_>) -> Poll<()> {
        lock(&self.wire).poll_discard(cx)
    }

    pub(super) fn discarded(&self) -> Activity {
        Activity::Discarding(lock(&self.wire).reads)
    }

    /// Whether all that has been read has been answered, as far as the link can tell.
    pub(super) fn is_at_rest(&self) -> bool {
        lock(&self.wire).ahead.is_empty()
            && !self.uploading.load(Ordering::Relaxed)
            && !self.discarding.load(Ordering::Relaxed)
    }

    /// Lets go of the socket without closing the connection, which `offer` gets.
    pub(super) fn pass_to(&self, offer: &Offer) {
        let socket = lock(&self.wire).socket.take();
        if let Some(connection) = socket.and_then(|socket| socket.duplicate()) {
            offer.pass(connection);
        }
    }

    /// Closes the socket. Whoever still holds the [`Io`] gets errors from now on.
    pub(super) fn cut(&self) {
        let mut wire = lock(&self.wire);
        let (socket, waiting) = (wire.socket.take(), mem::take(&mut wire.waiting));
        let _session = wire.session.take();
        let looks_whole = self.unframed.load(Ordering::Relaxed) && !wire.shut_down;
        drop(wire);
        if let Some(socket) = socket.filter(|_| looks_whole) {
            socket.reset();
        }
        waiting.into_iter().flatten().for_each(Waker::wake);
    }
}

impl Wire {
    fn socket(&mut self) -> io::Result<Pin<&mut Socket>> {
        self.socket.as_mut().map(Pin::new).ok_or_else(|| {
            let why = "the server has dropped the connection";
            io::Error::new(io::ErrorKind::ConnectionAborted, why)
        })
    }

    /// Adds to `ahead`. The end of the input is an error.
    fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut space = [MaybeUninit::uninit(); 4096];
        let mut buf = ReadBuf::uninit(&mut space);
        ready!(self.socket()?.poll_read(cx, &mut buf))?;
        if buf.filled().is_empty() {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        self.ahead.extend_from_slice(buf.filled());
        self.reads = self.reads.wrapping_add(1);
        Poll::Ready(Ok(()))
    }

    fn poll_discard(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        for _ in 0..BUDGET {
            self.ahead.clear();
            if ready!(self.poll_read_ahead(cx)).is_err() {
                return Poll::Ready(());
            }
        }
        yield_to_others(cx)
    }

    fn over_budget(&mut self) -> bool {
        self.spent = (self.spent + 1) % BUDGET;
        self.spent == 0
    }
}

fn yield_to_others<T>(cx: &Context<'_>) -> Poll<T> {
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// The speaker's end of a [`Link`].
pub(super) struct Io(Arc<Link>);

#[derive(Clone, Copy)]
enum Side {
    Read,
    Write,
}

impl Io {
    /// Runs one operation on the wire. Wakers are woken and dropped after the lock is released.
    fn with<T>(
        &self,
        side: Side,
        cx: &mut Context<'_>,
        operation: impl FnOnce(&mut Wire, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let mut wire = lock(&self.0.wire);
        if wire.over_budget() {
            // There is still something to write, so the connection must not pass for idle.
            wire.flush_blocked |= matches!(side, Side::Write) && !wire.upgraded;
            wire.reader_waits = true;
            drop(wire);
            return yield_to_others(cx);
        }
        let poll = operation(&mut wire, cx);
        if poll.is_pending() {
            // Kept from the start, since an upgraded protocol can begin before it is noted.
            let slot = &mut wire.waiting[side as usize];
            let known = slot.as_ref().is_some_and(|old| old.will_wake(cx.waker()));
            let replaced = (!known).then(|| slot.replace(cx.waker().clone()));
            let unseen = wire.upgraded && matches!(side, Side::Write);
            drop(wire);
            drop(replaced);
            if unseen {
                self.0.waker.wake_task();
            }
        }
        poll
    }

    fn write(
        &self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut Socket>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        self.with(Side::Write, cx, |wire, cx| {
            let poll = write(wire.socket()?, cx);
            wire.write_blocked = poll.is_pending();
            wire.writes = wire.writes.wrapping_add(poll.is_ready().into());
            poll
        })
    }
}

impl AsyncRead for Io {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(Side::Read, cx, |wire, cx| {
            if wire.ahead.is_empty() {
                let poll = wire.socket()?.poll_read(cx, buf);
                wire.reader_waits = poll.is_pending();
                ready!(poll)?;
                wire.reads = wire.reads.wrapping_add(1);
            } else {
                let len = wire.ahead.len().min(buf.remaining());
                buf.put_slice(&wire.ahead[..len]);
                wire.ahead.advance(len);
                if wire.ahead.is_empty() {
                    wire.ahead = BytesMut::new();
                }
            }
            if self.0.running.load(Ordering::Relaxed) == 0 {
                wire.heard_after = Some(self.0.requests.load(Ordering::Relaxed));
            }
            Poll::Ready(Ok(()))
        })
    }
}

impl AsyncWrite for Io {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |socket, cx| socket.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let len = bufs.iter().map(|buf| buf.len()).sum();
        let mut space = [0; SMALL_WRITE];
        let Some(joined) = space.get_mut(..len) else {
            return self.write(cx, |socket, cx| socket.poll_write_vectored(cx, bufs));
        };
        let mut rest = &mut *joined;
        bufs.iter().for_each(|buf| rest.put_slice(buf));
        self.poll_write(cx, joined)
    }

    fn is_write_vectored(&self) -> bool {
        let wire = lock(&self.0.wire);
        wire.socket.as_ref().is_some_and(Socket::is_write_vectored)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(Side::Write, cx, |wire, cx| {
            let poll = wire.socket()?.poll_flush(cx);
            wire.flush_blocked = poll.is_pending();
            poll
        })
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(Side::Write, cx, |wire, cx| {
            let poll = wire.socket()?.poll_shutdown(cx);
            wire.flush_blocked = poll.is_pending();
            wire.shut_down = poll.is_ready();
            poll
        })
    }
}

impl Drop for Io {
    fn drop(&mut self) {
        let mut wire = lock(&self.0.wire);
        wire.lent = false;
        (wire.write_blocked, wire.flush_blocked) = (false, false);
        let upgraded = wire.upgraded;
        drop(wire);
        if upgraded {
            self.0.waker.wake_task();
        }
    }
}

/// Wakes a connection's task. As a waker it also remembers that it was woken, so the task polls its
/// timer and the lifecycle only when they have something to say, not on every request.
#[derive(Default)]
pub(super) struct ConnectionWaker {
    woken: AtomicBool,
    task: AtomicWaker,
}

impl ConnectionWaker {
    /// Registers the task, and says whether this has been woken since the last call.
    pub(super) fn register(&self, cx: &Context<'_>) -> bool {
        self.task.register(cx.waker());
        self.woken.load(Ordering::Acquire) && self.woken.swap(false, Ordering::AcqRel)
    }

    pub(super) fn wake_task(&self) {
        self.task.wake();
    }
}

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.task.wake();
    }
}
