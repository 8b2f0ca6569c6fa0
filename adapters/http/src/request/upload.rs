//! What a client sends after its request's head.
//!
//! The streams of an HTTP/2 connection share one flow-control window, and bytes that nobody reads
//! keep their part of it. Requests that wait for a permit could so keep those that hold one from
//! their bodies, for ever. So a waiting request's body is read ahead, into memory that is bounded.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::StatusCode;
use http::header::{CONTENT_TYPE, EXPECT};
use http::request::Parts;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tidegate_core::BoxError;
use tidegate_core::scope::Tenant;
use tidegate_core::time::{Clock, Instant};

use super::allowance::Claim;
use super::discarding::Discarding;
use super::origin::Origin;
use super::pool::Pool;
use crate::alarm::Alarm;
use crate::answer::{Asked, is_type};
use crate::lock;
use crate::problem::Problem;

/// What keeping a frame costs beside its bytes.
const FRAME_OVERHEAD: usize = 160;

/// An upload that lies unread for this long is taken to have held up the others.
const LONG_UNREAD: Duration = Duration::from_secs(1);

type Piece = Result<Frame<Bytes>, BoxError>;
pub(super) type Next = Option<Piece>;
pub(crate) type AnyBody = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

pub(crate) struct Upload {
    http1: bool,
    /// Whether the client sends nothing until it is asked to, as reading the body does.
    awaits_invitation: bool,
    state: Mutex<State>,
}

struct State {
    /// `None` once it has ended, or its reader has gone.
    source: Option<Source>,
    ahead: VecDeque<(Piece, Option<Claim>)>,
    bytes_ahead: u64,
    /// Whether its reader went before its end.
    unwanted: bool,
    /// What reads the rest of it then, on HTTP/2.
    discarding: Option<Discarding>,
    reader: Option<Waker>,
    stall: Option<Stall>,
}

enum Source {
    Hyper(Incoming),
    Other(AnyBody),
}

impl Upload {
    /// The body of a request to our own server, which limits its stalls.
    pub(crate) fn from_server(
        head: &Parts,
        asked: &Asked,
        body: Incoming,
        origin: &Arc<Origin>,
    ) -> Option<Arc<Self>> {
        if body.is_end_stream() {
            return None;
        }
        // A stream of messages is quiet between them.
        let messages = asked.is_grpc()
            || (head.headers.get(CONTENT_TYPE))
                .is_some_and(|kind| is_type(kind, "application/connect+"));
        Some(Self::new(
            head,
            asked,
            Source::Hyper(body),
            Some(Stall::new(origin, messages)),
        ))
    }

    pub(crate) fn from_any<B>(head: &Parts, asked: &Asked, body: B) -> Option<Arc<Self>>
    where
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        let ended = body.is_end_stream();
        (!ended).then(|| Self::new(head, asked, Source::Other(erase(body)), None))
    }

    fn new(head: &Parts, asked: &Asked, source: Source, stall: Option<Stall>) -> Arc<Self> {
        Arc::new(Self {
            http1: asked.http1,
            awaits_invitation: head.headers.contains_key(EXPECT),
            state: Mutex::new(State {
                source: Some(source),
                ahead: VecDeque::new(),
                bytes_ahead: 0,
                unwanted: false,
                discarding: None,
                reader: None,
                stall,
            }),
        })
    }

    pub(super) fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Next> {
        let state = &mut *lock(&self.state);
        if let Some((frame, _claim)) = state.ahead.pop_front() {
            state.bytes_ahead -= length(&frame) as u64;
            return Poll::Ready(Some(frame));
        }
        if let Poll::Ready(next) = state.poll_source(cx) {
            return Poll::Ready(next);
        }
        state.reader = Some(cx.waker().clone());
        let Some(stall) = &mut state.stall else {
            return Poll::Pending;
        };
        let problem = ready!(stall.poll_over(cx));
        (state.source, state.stall, state.unwanted) = (None, None, true);
        Poll::Ready(Some(Err(problem.into())))
    }

    /// Refuses at once a request whose declared length could not be read ahead.
    pub(crate) fn check_room(&self, pool: &Pool, tenant: &Tenant) -> Result<(), Problem> {
        let declared = lock(&self.state)
            .source
            .as_ref()
            .map_or(0, |source| source.size_hint().lower());
        match self.http1 {
            true => Ok(()),
            false => pool.check_room_for(tenant, declared.try_into().unwrap_or(usize::MAX)),
        }
    }

    /// Takes what has arrived, and is ready only if there is no room for more. Whoever calls it
    /// must call [`Upload::wake_reader`] when it stops, if the body may have a reader.
    pub(crate) fn poll_read_ahead(
        &self,
        pool: &Pool,
        tenant: &Tenant,
        cx: &mut Context<'_>,
    ) -> Poll<Problem> {
        if self.http1 {
            return Poll::Pending;
        }
        let mut state = lock(&self.state);
        let (mut full, mut news) = (Poll::Pending, false);
        while full.is_pending() && state.source.is_some() {
            let Poll::Ready(next) = state.poll_source(cx) else {
                break;
            };
            news = true;
            let Some(frame) = next else { break };
            // Copied, since a small slice could keep a large buffer alive.
            let frame = frame.map(|frame| frame.map_data(|data| Bytes::copy_from_slice(&data)));
            let claim = pool.claim_bytes(tenant, length(&frame) + FRAME_OVERHEAD);
            let claim = claim.map_err(|problem| full = Poll::Ready(problem)).ok();
            state.bytes_ahead += length(&frame) as u64;
            state.ahead.push_back((frame, claim));
        }
        drop(state);
        if news {
            self.wake_reader();
        }
        full
    }

    pub(super) fn wake_reader(&self) {
        let reader = lock(&self.state).reader.take();
        reader.into_iter().for_each(Waker::wake);
    }

    /// Lets go of everything, because nobody will read it.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        // A short body has usually come with its head, and then nothing is left to discard.
        let may_read = !(self.http1 && self.awaits_invitation);
        if may_read && matches!(state.source, Some(Source::Hyper(_))) {
            let now = &mut Context::from_waker(Waker::noop());
            while let Poll::Ready(Some(_)) = state.poll_source(now) {}
        }
        state.unwanted |= state.source.is_some();
        state.bytes_ahead = 0;
        let (source, stall, _reader) =
            (state.source.take(), state.stall.take(), state.reader.take());
        state.ahead = VecDeque::new();
        drop(state);
        if let (Some(Source::Hyper(body)), Some(stall)) = (source, stall)
            && !self.http1
            && !stall.of_messages
        {
            let discarding = Discarding::start(body, &stall.origin);
            lock(&self.state).discarding = Some(discarding);
        }
    }

    pub(crate) fn take_discarding(&self) -> Option<Discarding> {
        lock(&self.state).discarding.take()
    }

    /// Whether the client may still be sending it.
    pub(crate) fn is_unfinished(&self) -> bool {
        let state = lock(&self.state);
        state.unwanted || state.source.is_some()
    }

    /// Whether the client may still be sending what nobody will read.
    pub(crate) fn is_unwanted(&self) -> bool {
        lock(&self.state).unwanted
    }

    pub(super) fn is_end_stream(&self) -> bool {
        let state = lock(&self.state);
        state.source.is_none() && state.ahead.is_empty()
    }

    /// The size of what is left, and of `taken` bytes more.
    pub(super) fn size_hint(&self, taken: usize) -> SizeHint {
        let state = lock(&self.state);
        let rest = state
            .source
            .as_ref()
            .map_or(SizeHint::with_exact(0), Source::size_hint);
        let (mut hint, here) = (SizeHint::new(), state.bytes_ahead + taken as u64);
        hint.set_lower(rest.lower().saturating_add(here));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(here));
        }
        hint
    }
}

impl State {
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let (poll, ended) = match &mut self.source {
            None => return Poll::Ready(None),
            Some(Source::Hyper(body)) => {
                let poll = Pin::new(&mut *body).poll_frame(cx).map_err(Into::into);
                (poll, body.is_end_stream())
            }
            Some(Source::Other(body)) => (body.as_mut().poll_frame(cx), body.is_end_stream()),
        };
        if let Some(stall) = &mut self.stall {
            stall.note(poll.is_pending());
        }
        let next = ready!(poll);
        if ended || !matches!(next, Some(Ok(_))) {
            (self.source, self.stall) = (None, None);
        }
        Poll::Ready(next)
    }
}

impl Source {
    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Hyper(body) => body.size_hint(),
            Self::Other(body) => body.size_hint(),
        }
    }
}

pub(super) fn length(frame: &Piece) -> usize {
    frame
        .as_ref()
        .ok()
        .and_then(Frame::data_ref)
        .map_or(0, Bytes::len)
}

/// Tells a client that has stopped sending from one that is waiting on us.
struct Stall {
    origin: Arc<Origin>,
    /// Whether the body is a stream of messages, which has no limit.
    of_messages: bool,
    /// Whether the last look found nothing. Otherwise the upload counts as unread.
    waiting: bool,
    since: Instant,
    alarm: Option<Alarm>,
}

impl Stall {
    fn new(origin: &Arc<Origin>, of_messages: bool) -> Self {
        origin.unread_uploads.fetch_add(1, Ordering::Relaxed);
        Self {
            origin: origin.clone(),
            of_messages,
            waiting: false,
            since: origin.runtime.now(),
            alarm: None,
        }
    }

    fn note(&mut self, waiting: bool) {
        let (origin, was_waiting) = (&self.origin, std::mem::replace(&mut self.waiting, waiting));
        if waiting && was_waiting {
            return;
        }
        let now = origin.runtime.now();
        if now - std::mem::replace(&mut self.since, now) >= LONG_UNREAD && !was_waiting {
            origin
                .held_up_until
                .fetch_max(now.as_nanos(), Ordering::Relaxed);
        }
        if waiting {
            origin.unread_uploads.fetch_sub(1, Ordering::Relaxed);
        } else if was_waiting {
            origin.unread_uploads.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn poll_over(&mut self, cx: &mut Context<'_>) -> Poll<Problem> {
        if self.of_messages {
            return Poll::Pending;
        }
        let (origin, limit) = (&self.origin, self.origin.read_stall_timeout);
        loop {
            if let Some(alarm) = &mut self.alarm {
                ready!(alarm.poll(&origin.runtime, cx));
            }
            let now = origin.runtime.now();
            let held_up_until = match origin.unread_uploads.load(Ordering::Relaxed) {
                0 => Instant::from_nanos(origin.held_up_until.load(Ordering::Relaxed)),
                _ => now,
            };
            let deadline = self.since.max(held_up_until) + limit;
            if now >= deadline {
                let why = format!("no more of the request's body came (limit {limit:?})");
                return Poll::Ready(
                    Problem::new(StatusCode::REQUEST_TIMEOUT, "stalled", why).time_limit(limit),
                );
            }
            self.alarm = Some(Alarm::new(&origin.runtime, deadline));
        }
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.note(true);
    }
}

pub(crate) fn erase(body: impl Body<Error: Into<BoxError>> + Send + 'static) -> AnyBody {
    Box::pin(Erased { body })
}

pin_project_lite::pin_project! {
    struct Erased<B> {
        #[pin]
        body: B,
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for Erased<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        poll_bytes(self.project().body, cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Polls any body as one of `Bytes`.
pub(super) fn poll_bytes<B: Body<Error: Into<BoxError>>>(
    body: Pin<&mut B>,
    cx: &mut Context<'_>,
) -> Poll<Next> {
    let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
    let poll = body.poll_frame(cx);
    poll.map_ok(|frame| frame.map_data(to_bytes))
        .map_err(Into::into)
}
