use std::io;

use bytes::Bytes;

/// The longest reason that fits in a close frame.
pub(super) const MAX_REASON: usize = 123;

/// What a [`WebSocket`](super::WebSocket) carries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// Text.
    Text(String),
    /// Bytes.
    Binary(Bytes),
}

/// Why an operation on a [`WebSocket`](super::WebSocket) failed.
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
    Connection(#[source] io::Error),
    /// [`WebSocket::close`](super::WebSocket::close) was given a reason of this many bytes. The
    /// socket is still open.
    #[error("the close reason is {0} bytes long (limit {MAX_REASON})")]
    ReasonTooLong(usize),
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
