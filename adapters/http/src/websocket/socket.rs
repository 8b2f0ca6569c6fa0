use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Wake, ready};
use std::time::Duration;
use std::{fmt, io, mem};

use bytes::Bytes;
use event_listener::Event;
use futures_lite::FutureExt;
use http::HeaderValue;
use hyper::upgrade::Upgraded;
use tidegate_core::scope::Scope;
use tidegate_core::time::{Clock, Instant, Timer};
use tungstenite::Message as Frame;
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::coding::CloseCode;

use super::codec::Codec;
use super::message::{MAX_REASON, Message, WebSocketError};
use super::transport::Transport;
use crate::alarm::Alarm;
use crate::lock;

/// How long the client's close frame waits for the handler to call `recv`. Nothing can be sent once
/// it has been read, and the handler may be working on a reply.
const LAST_REPLY: Duration = Duration::from_secs(1);

/// An open WebSocket. Clones are the same socket, so one task can send while another receives.
///
/// Pings and close frames are answered whether or not the handler is receiving, behind up to 64 KiB
/// of messages that it has not asked for.
#[derive(Clone)]
pub struct WebSocket(Arc<Inner>);

struct Inner {
    state: Mutex<State>,
    waiters: Arc<Waiters>,
    protocol: Option<HeaderValue>,
    scope: Scope,
}

struct State {
    codec: Codec,
    handler: Handler,
    close_announced: bool,
    /// How many messages that had come by then the handler has yet to receive.
    arrived_by_close: usize,
    heard_at: Instant,
    /// Whether the socket's other users must look again.
    news: bool,
}

/// What the handler has been doing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Handler {
    pub(super) received: u64,
    /// Whether it has received a message, and neither sent nor asked for one since.
    pub(super) owes_reply: bool,
    /// Whether it has been told that the socket is at its end.
    pub(super) saw_end: bool,
}

impl WebSocket {
    /// The next message, or `None` once the client has closed the socket or the lifecycle has
    /// closed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no message.
    pub async fn recv(&self) -> Result<Option<Message>, WebSocketError> {
        let received = self.drive(|state| {
            let received = match (state.close_announced, state.arrived_by_close) {
                (true, 0) => Poll::Ready(Ok(None)),
                _ => state.codec.poll_recv(),
            };
            state.arrived_by_close = state.arrived_by_close.saturating_sub(1);
            let got_one = matches!(received, Poll::Ready(Ok(Some(_))));
            let handler = &mut state.handler;
            handler.received += u64::from(got_one);
            handler.owes_reply = got_one;
            handler.saw_end |= received.is_ready() && !got_one;
            // There may be more input, or room for it, for whoever reads on the handler's behalf.
            state.news |= received.is_ready();
            received
        });
        received.await
    }

    /// Sends `message`, and waits until the connection has taken it.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the message goes out whole with the next one, or not at all.
    pub async fn send(&self, message: impl Into<Message>) -> Result<(), WebSocketError> {
        let mut frame = Some(match message.into() {
            Message::Text(text) => Frame::Text(text.into()),
            Message::Binary(bytes) => Frame::Binary(bytes),
        });
        let sent = self.drive(|state| {
            let sent = ready!(state.codec.poll_send(&mut frame));
            state.handler.owes_reply = false;
            state.handler.saw_end |= sent.is_err();
            state.news |= sent.is_err() || state.close_announced;
            Poll::Ready(sent)
        });
        sent.await
    }

    /// Starts closing with a code of the application's own, where returning from the handler would
    /// send 1000.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may leave the frame unsent until then.
    pub async fn close(&self, code: super::CloseCode, reason: &str) -> Result<(), WebSocketError> {
        if reason.len() > MAX_REASON {
            return Err(WebSocketError::ReasonTooLong(reason.len()));
        }
        let (code, reason) = (code.get().into(), reason.into());
        self.write(Frame::Close(Some(CloseFrame { code, reason })))
            .await
    }

    /// The subprotocol that [`Upgrade::protocols`](super::Upgrade::protocols) chose.
    pub fn protocol(&self) -> Option<&str> {
        self.0.protocol.as_ref()?.to_str().ok()
    }

    /// The scope of the request that opened the socket, with its tenant if it had one.
    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    pub(super) fn new(
        io: Upgraded,
        max_message_size: usize,
        protocol: Option<HeaderValue>,
        scope: Scope,
    ) -> Self {
        let waiters = Arc::<Waiters>::default();
        let transport = Transport::new(io, waiters.clone().into());
        Self(Arc::new(Inner {
            state: Mutex::new(State {
                codec: Codec::new(transport, max_message_size),
                handler: Handler::default(),
                close_announced: false,
                arrived_by_close: 0,
                heard_at: scope.timer().now(),
                news: false,
            }),
            waiters,
            protocol,
            scope,
        }))
    }

    /// Reads on behalf of a handler that is not receiving, until the input ends.
    pub(super) async fn listen(&self) {
        let read = |hold_close| {
            self.drive(move |state| {
                while !state.codec.input_ended {
                    if state.codec.is_inbox_full() {
                        return Poll::Pending;
                    } else if state.codec.poll_read(hold_close).is_pending() {
                        let held = state.codec.transport().is_some_and(|it| it.close_is_held);
                        return if held && hold_close {
                            Poll::Ready(())
                        } else {
                            Poll::Pending
                        };
                    }
                    state.news = true;
                }
                Poll::Ready(())
            })
        };
        read(true).await;
        let ended = self.drive(|state| {
            if state.codec.input_ended {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
        ended.or(self.scope().timer().sleep(LAST_REPLY)).await;
        read(false).await;
    }

    /// Ends the input, and returns, once the client has shown no life for `limit`.
    pub(super) async fn notice_silence(&self, limit: Duration) {
        let timer = self.scope().timer();
        loop {
            let deadline = self.update(|state| {
                // Its answers are not being read.
                if state.codec.is_inbox_full() {
                    state.heard_at = timer.now();
                }
                state.heard_at + limit
            });
            if timer.now() >= deadline {
                let why = format!("the client has not answered for {limit:?}");
                let error =
                    WebSocketError::Connection(io::Error::new(io::ErrorKind::TimedOut, why));
                return self.update(|state| state.codec.fail(error));
            }
            let mut alarm = Alarm::new(timer, deadline);
            poll_fn(|cx| alarm.poll(timer, cx)).await;
        }
    }

    pub(super) async fn ping(&self) -> Result<(), WebSocketError> {
        self.write(Frame::Ping(Bytes::new())).await
    }

    /// Makes [`WebSocket::recv`] give `None`, after the messages that have come.
    pub(super) fn announce_close(&self) {
        self.update(|state| {
            (state.close_announced, state.arrived_by_close) = (true, state.codec.unreceived());
        });
    }

    pub(super) fn is_close_announced(&self) -> bool {
        lock(&self.0.state).close_announced
    }

    pub(super) fn handler(&self) -> Handler {
        lock(&self.0.state).handler
    }

    pub(super) async fn until_handler(&self, is: impl Fn(Handler) -> bool) {
        self.drive(|state| {
            if is(state.handler) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// Sends a close frame unless one has gone out, and waits for the client's.
    pub(super) async fn finish(&self, code: CloseCode) {
        let sent = self.drive(|State { codec, .. }| {
            let (code, reason) = (codec.fault.unwrap_or(code), "".into());
            codec.poll(|protocol| protocol.close(Some(CloseFrame { code, reason })))
        });
        if sent.await.is_err() {
            return;
        }
        let answered = self.drive(|State { codec, .. }| {
            if codec.fault.is_some() {
                // The input cannot be parsed any more, but leaving it unread would reset the
                // connection.
                return codec
                    .poll(|protocol| Ok(protocol.get_mut().discard()?))
                    .map(drop);
            }
            while !codec.input_ended {
                _ = ready!(codec.poll_recv());
            }
            Poll::Ready(())
        });
        answered.await;
    }

    pub(super) fn disconnect(&self) {
        drop(self.update(|state| state.codec.disconnect()));
    }

    async fn write(&self, frame: Frame) -> Result<(), WebSocketError> {
        let mut frame = Some(frame);
        self.drive(|state| state.codec.poll_send(&mut frame)).await
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.0.state));
        self.0.waiters.wake_by_ref();
        result
    }

    /// Repeats `step` whenever the connection or another user of the socket has news.
    async fn drive<T>(&self, mut step: impl FnMut(&mut State) -> Poll<T>) -> T {
        let Waiters(event) = &*self.0.waiters;
        let mut listener = event.listen();
        poll_fn(|cx| {
            // Listen before the step, so that no news is missed. One step a poll: the connection
            // makes its user yield by waking it, and a loop here would undo that.
            while listener.poll(cx).is_ready() {
                listener = event.listen();
            }
            let mut state = lock(&self.0.state);
            let poll = step(&mut state);
            if state
                .codec
                .transport()
                .is_some_and(|it| mem::take(&mut it.heard))
            {
                state.heard_at = self.scope().timer().now();
            }
            let news = mem::take(&mut state.news);
            drop(state);
            if news {
                self.0.waiters.wake_by_ref();
            }
            poll
        })
        .await
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket").finish_non_exhaustive()
    }
}

/// The tasks that are using a socket. A read may have to write, so any news wakes them all. It is
/// also the waker that the connection is polled with.
#[derive(Default)]
struct Waiters(Event);

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.notify(usize::MAX);
    }
}
