use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::{fmt, mem};

use bytes::Bytes;
use http::HeaderValue;
use hyper::rt::{Read as _, ReadBuf, Write as _};
use hyper::upgrade::Upgraded;
use tidegate_core::scope::Scope;
use tungstenite::error::{CapacityError, ProtocolError};
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tungstenite::{Error, Message as Frame};

use crate::lock;

/// The longest reason that fits in a close frame.
const MAX_REASON: usize = 123;

/// An open WebSocket. Clones are the same socket, so one task can send while another receives.
///
/// Pings and close frames are answered while [`WebSocket::recv`] is being awaited.
#[derive(Clone)]
pub struct WebSocket(Arc<Shared>);

/// What a [`WebSocket`] carries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// Text.
    Text(String),
    /// Bytes.
    Binary(Bytes),
}

/// Why an operation on a [`WebSocket`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WebSocketError {
    /// One side has closed it.
    #[error("the WebSocket is closed")]
    Closed,
    /// The client sent a message over the size limit.
    #[error("a WebSocket message is at least {size} bytes long (limit {limit})")]
    #[non_exhaustive]
    TooLarge {
        /// The length so far, in bytes.
        size: usize,
        /// The limit, in bytes.
        limit: usize,
    },
    /// The connection failed, or the client broke the protocol or left without closing.
    #[error("the WebSocket failed: {0}")]
    Connection(io::Error),
    /// [`WebSocket::close`] was given a reason of this many bytes. The socket is still open.
    #[error("the close reason is {0} bytes long (limit {MAX_REASON})")]
    ReasonTooLong(usize),
}

struct Shared {
    state: Mutex<State>,
    waiters: Arc<Waiters>,
    protocol: Option<HeaderValue>,
    scope: Scope,
    close_announced: AtomicBool,
    /// Whether the handler has been told that the socket is at its end.
    end_seen: AtomicBool,
}

struct State {
    codec: Option<tungstenite::WebSocket<Nonblocking>>,
    /// A pong is waiting. Nothing more is read meanwhile, so that pings cannot fill memory.
    owes_pong: bool,
    /// The code for the close frame, if the client's input was at fault.
    fault: Option<CloseCode>,
}

impl WebSocket {
    /// The next message, or `None` once the client has closed the socket or the lifecycle has
    /// closed. Dropping the future loses no message.
    pub async fn recv(&self) -> Result<Option<Message>, WebSocketError> {
        let received = self.drive(|state| match self.is_close_announced() {
            true => Poll::Ready(Ok(None)),
            false => state.poll_recv(),
        });
        let received = received.await;
        if !matches!(received, Ok(Some(_))) {
            self.see_end();
        }
        received
    }

    /// Sends `message`, and waits until the connection has taken it. If the future is dropped, the
    /// message goes out whole with the next one, or not at all.
    pub async fn send(&self, message: impl Into<Message>) -> Result<(), WebSocketError> {
        let sent = self.write(match message.into() {
            Message::Text(text) => Frame::Text(text.into()),
            Message::Binary(bytes) => Frame::Binary(bytes),
        });
        sent.await.inspect_err(|_| self.see_end())
    }

    /// Starts closing with a code of the application's own, where returning from the handler would
    /// send 1000. Dropping the future may leave the frame unsent until then.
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
        let waker = waiters.clone().into();
        // Control frames must fit whatever the limit on messages.
        let config = WebSocketConfig::default()
            .read_buffer_size(4096)
            .max_message_size(Some(max_message_size))
            .max_frame_size(Some(max_message_size.max(125)));
        let io = Nonblocking { io, waker };
        let codec = tungstenite::WebSocket::from_raw_socket(io, Role::Server, Some(config));
        Self(Arc::new(Shared {
            state: Mutex::new(State {
                codec: Some(codec),
                owes_pong: false,
                fault: None,
            }),
            waiters,
            protocol,
            scope,
            close_announced: AtomicBool::new(false),
            end_seen: AtomicBool::new(false),
        }))
    }

    pub(super) async fn ping(&self) -> Result<(), WebSocketError> {
        self.write(Frame::Ping(Bytes::new())).await
    }

    /// Makes [`WebSocket::recv`] give `None`.
    pub(super) fn announce_close(&self) {
        self.0.close_announced.store(true, Ordering::Release);
        self.0.waiters.wake_by_ref();
    }

    pub(super) fn is_close_announced(&self) -> bool {
        self.0.close_announced.load(Ordering::Acquire)
    }

    pub(super) fn is_end_seen(&self) -> bool {
        self.0.end_seen.load(Ordering::Acquire)
    }

    pub(super) async fn end_seen(&self) {
        self.drive(|_| match self.is_end_seen() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    /// Sends a close frame unless one has gone out, and waits for the client's.
    pub(super) async fn finish(&self, code: CloseCode) {
        let sent = self.drive(|state| {
            let (code, reason) = (state.fault.unwrap_or(code), "".into());
            state.poll(|codec| codec.close(Some(CloseFrame { code, reason })))
        });
        if sent.await.is_err() {
            return;
        }
        if lock(&self.0.state).fault.is_none() {
            while let Ok(Some(_)) = self.drive(State::poll_recv).await {}
        } else {
            // The input cannot be parsed any more, but leaving it unread would reset the connection.
            let discard = |codec: &mut tungstenite::WebSocket<Nonblocking>| {
                Ok(io::copy(codec.get_mut(), &mut io::sink())?)
            };
            _ = self.drive(|state| state.poll(discard)).await;
        }
    }

    pub(super) fn disconnect(&self) {
        let codec = lock(&self.0.state).codec.take();
        drop(codec);
        self.0.waiters.wake_by_ref();
    }

    fn see_end(&self) {
        self.0.end_seen.store(true, Ordering::Release);
        self.0.waiters.wake_by_ref();
    }

    async fn write(&self, frame: Frame) -> Result<(), WebSocketError> {
        let mut frame = Some(frame);
        let written = self.drive(|state| {
            // Flushing first keeps at most one message buffered, however many sends were dropped.
            ready!(state.poll(|codec| codec.flush()))?;
            match frame.take() {
                Some(frame) => state.poll(|codec| codec.send(frame)),
                None => Poll::Ready(Ok(())),
            }
        });
        written.await
    }

    /// Repeats `step` whenever the connection or the session has news.
    async fn drive<T>(&self, mut step: impl FnMut(&mut State) -> Poll<T>) -> T {
        poll_fn(|cx| {
            self.0.waiters.add(cx.waker());
            step(&mut lock(&self.0.state))
        })
        .await
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket").finish_non_exhaustive()
    }
}

impl State {
    fn poll<T>(
        &mut self,
        operation: impl FnOnce(&mut tungstenite::WebSocket<Nonblocking>) -> Result<T, Error>,
    ) -> Poll<Result<T, WebSocketError>> {
        let Some(codec) = &mut self.codec else {
            return Poll::Ready(Err(WebSocketError::Closed));
        };
        let error = match operation(codec) {
            Ok(value) => return Poll::Ready(Ok(value)),
            Err(error) => error,
        };
        let invalid =
            |error| WebSocketError::Connection(io::Error::new(io::ErrorKind::InvalidData, error));
        let (fault, error) = match error {
            Error::Io(error) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
            Error::Io(error) => (None, WebSocketError::Connection(error)),
            Error::ConnectionClosed
            | Error::AlreadyClosed
            | Error::Protocol(ProtocolError::SendAfterClosing) => (None, WebSocketError::Closed),
            Error::Capacity(CapacityError::MessageTooLong { size, max_size }) => {
                let limit = codec.get_config().max_message_size.unwrap_or(max_size);
                (
                    Some(CloseCode::Size),
                    WebSocketError::TooLarge { size, limit },
                )
            }
            Error::Utf8(_) => (Some(CloseCode::Invalid), invalid(error)),
            _ => (Some(CloseCode::Protocol), invalid(error)),
        };
        self.fault = self.fault.or(fault);
        Poll::Ready(Err(error))
    }

    fn poll_recv(&mut self) -> Poll<Result<Option<Message>, WebSocketError>> {
        while self.fault.is_none() {
            if self.owes_pong {
                _ = ready!(self.poll(|codec| codec.flush()));
                self.owes_pong = false;
            }
            let message = match ready!(self.poll(|codec| codec.read())) {
                Ok(Frame::Text(text)) => Message::Text(text.as_str().into()),
                Ok(Frame::Binary(bytes)) => Message::Binary(bytes),
                Ok(Frame::Ping(_)) => {
                    self.owes_pong = true;
                    continue;
                }
                // After a close frame, the next read sends the reply and reports the end.
                Ok(Frame::Pong(_) | Frame::Close(_) | Frame::Frame(_)) => continue,
                Err(WebSocketError::Closed) => break,
                Err(error) => return Poll::Ready(Err(error)),
            };
            return Poll::Ready(Ok(Some(message)));
        }
        Poll::Ready(Ok(None))
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Bytes> for Message {
    fn from(bytes: Bytes) -> Self {
        Self::Binary(bytes)
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Binary(bytes.into())
    }
}

/// The tasks that are using a socket. A read may have to write, so any news wakes them all.
/// The list stays short, as the connection makes its user yield, and so empties it, every so often.
#[derive(Default)]
struct Waiters(Mutex<Vec<Waker>>);

impl Waiters {
    fn add(&self, waker: &Waker) {
        let mut wakers = lock(&self.0);
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let wakers = mem::take(&mut *lock(&self.0));
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// The connection as the codec wants it: `WouldBlock` stands for `Pending`.
struct Nonblocking {
    io: Upgraded,
    waker: Waker,
}

impl Nonblocking {
    fn poll<T>(
        &mut self,
        operation: impl FnOnce(Pin<&mut Upgraded>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        match operation(
            Pin::new(&mut self.io),
            &mut Context::from_waker(&self.waker),
        ) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}

impl Read for Nonblocking {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let mut buf = ReadBuf::new(buf);
        self.poll(|io, cx| io.poll_read(cx, buf.unfilled()))?;
        Ok(buf.filled().len())
    }
}

impl Write for Nonblocking {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.poll(|io, cx| io.poll_write(cx, buf))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.poll(|io, cx| io.poll_flush(cx))
    }
}
