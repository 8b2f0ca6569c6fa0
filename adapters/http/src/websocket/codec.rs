//! The protocol's state for one socket, with the messages that were read before they were asked
//! for.

use std::collections::VecDeque;
use std::io;
use std::task::{Poll, ready};

use tungstenite::error::{CapacityError, ProtocolError};
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Error, Message as Frame};

use super::message::{Message, WebSocketError};
use super::transport::{READ_SIZE, Transport};

/// How much is read past messages that the handler has not asked for, to find pings behind them.
const INBOX: usize = 64 * 1024;
/// What keeping a message costs beside its bytes.
const MESSAGE_OVERHEAD: usize = 64;
/// A message of this size leaves the protocol's buffers too large to keep.
const LARGE: usize = 16 * 1024;

type Protocol = tungstenite::WebSocket<Transport>;

pub(super) struct Codec {
    /// `None` once disconnected.
    protocol: Option<Protocol>,
    inbox: VecDeque<Message>,
    inbox_size: usize,
    /// Whether there will be no more input, and why if the handler has yet to be told.
    pub(super) input_ended: bool,
    failure: Option<WebSocketError>,
    /// A pong is waiting. Nothing more is read meanwhile, so that pings cannot fill memory.
    owes_pong: bool,
    oversized: bool,
    /// The code for the close frame, if the client's input was at fault.
    pub(super) fault: Option<CloseCode>,
}

impl Codec {
    pub(super) fn new(transport: Transport, max_message_size: usize) -> Self {
        // Control frames must fit whatever the limit on messages.
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_SIZE)
            .max_message_size(Some(max_message_size))
            .max_frame_size(Some(max_message_size.max(125)));
        Self {
            protocol: Some(Protocol::from_raw_socket(
                transport,
                Role::Server,
                Some(config),
            )),
            inbox: VecDeque::new(),
            inbox_size: 0,
            input_ended: false,
            failure: None,
            owes_pong: false,
            oversized: false,
            fault: None,
        }
    }

    pub(super) fn transport(&mut self) -> Option<&mut Transport> {
        self.protocol.as_mut().map(Protocol::get_mut)
    }

    /// Gives the connection, to be dropped outside the lock.
    pub(super) fn disconnect(&mut self) -> Option<Protocol> {
        self.protocol.take()
    }

    pub(super) fn fail(&mut self, error: WebSocketError) {
        (self.input_ended, self.failure) = (true, Some(error));
    }

    pub(super) fn is_inbox_full(&self) -> bool {
        self.inbox_size >= INBOX
    }

    pub(super) fn unreceived(&self) -> usize {
        self.inbox.len()
    }

    pub(super) fn poll_recv(&mut self) -> Poll<Result<Option<Message>, WebSocketError>> {
        if self.inbox.is_empty() && !self.input_ended {
            ready!(self.poll_read(false));
        }
        let Some(message) = self.inbox.pop_front() else {
            return Poll::Ready(self.failure.take().map_or(Ok(None), Err));
        };
        self.inbox_size -= size(&message);
        Poll::Ready(Ok(Some(message)))
    }

    /// Reads until there is one more message in the inbox, or the input has ended.
    pub(super) fn poll_read(&mut self, hold_close: bool) -> Poll<()> {
        if let Some(transport) = self.transport() {
            transport.hold_close = hold_close;
        }
        while !self.input_ended {
            if self.owes_pong {
                _ = ready!(self.poll(Protocol::flush));
                self.owes_pong = false;
            }
            self.shrink();
            let message = match ready!(self.poll(Protocol::read)) {
                Ok(Frame::Text(text)) => Message::Text(text.as_str().into()),
                Ok(Frame::Binary(bytes)) => Message::Binary(bytes),
                Ok(Frame::Ping(_)) => {
                    self.owes_pong = true;
                    continue;
                }
                // After a close frame, the next read sends the reply and reports the end.
                Ok(Frame::Pong(_) | Frame::Close(_) | Frame::Frame(_)) => continue,
                Err(WebSocketError::Closed) => {
                    self.input_ended = true;
                    break;
                }
                Err(error) => {
                    self.fail(error);
                    break;
                }
            };
            self.oversized |= size(&message) > LARGE;
            self.inbox_size += size(&message);
            self.inbox.push_back(message);
            self.shrink();
            break;
        }
        Poll::Ready(())
    }

    /// Sends `frame`, taking it once it is certain to go out.
    pub(super) fn poll_send(
        &mut self,
        frame: &mut Option<Frame>,
    ) -> Poll<Result<(), WebSocketError>> {
        // Flushing first keeps at most one message buffered, however many sends were dropped.
        ready!(self.poll(Protocol::flush))?;
        if let Some(frame) = frame.take() {
            self.oversized |= frame.len() > LARGE;
            ready!(self.poll(|protocol| protocol.send(frame)))?;
        }
        self.shrink();
        Poll::Ready(Ok(()))
    }

    /// The protocol's buffers only grow, so it is replaced whenever it has nothing to remember.
    fn shrink(&mut self) {
        let replaceable = |protocol: &mut Protocol| {
            protocol.get_ref().is_between_messages()
                && protocol.can_read()
                && protocol.can_write()
                && protocol.flush().is_ok()
        };
        if self.oversized
            && let Some(old) = self.protocol.take_if(replaceable)
        {
            let config = Some(*old.get_config());
            self.protocol = Some(Protocol::from_raw_socket(
                old.into_inner(),
                Role::Server,
                config,
            ));
            self.oversized = false;
        }
    }

    pub(super) fn poll<T>(
        &mut self,
        operation: impl FnOnce(&mut Protocol) -> Result<T, Error>,
    ) -> Poll<Result<T, WebSocketError>> {
        let Some(protocol) = &mut self.protocol else {
            return Poll::Ready(Err(WebSocketError::Closed));
        };
        let error = match operation(protocol) {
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
                let limit = protocol.get_config().max_message_size.unwrap_or(max_size);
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
}

fn size(message: &Message) -> usize {
    MESSAGE_OVERHEAD
        + match message {
            Message::Text(text) => text.len(),
            Message::Binary(bytes) => bytes.len(),
        }
}
