//! The first message in each direction.
//!
//! tokio-postgres can neither send every startup parameter nor limit how a server asks us to log
//! in. So the startup message is written here, and the client gets a stream that discards its own
//! and checks the server's first request before the client can answer it.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::socket::Stream;
use crate::config::auth::Methods;
use crate::config::conninfo::Conninfo;

const PROTOCOL_3_0: [u8; 4] = [0, 3, 0, 0];

/// A request to log in begins with a tag, a length and the method's code.
const REQUEST_LEN: usize = 9;

/// A stream on which the startup message has been sent.
pub(super) struct Started {
    stream: Box<dyn Stream>,
    /// `None` in plain text.
    binding: Cell<Option<ChannelBinding>>,
    methods: Methods,
    has_discarded: bool,
    /// The first bytes from the server, up to [`REQUEST_LEN`].
    request: Vec<u8>,
}

impl Started {
    pub(super) async fn send(
        mut stream: Box<dyn Stream>,
        binding: Option<ChannelBinding>,
        conninfo: &Conninfo,
    ) -> io::Result<Self> {
        stream.write_all(&message(conninfo)?).await?;
        stream.flush().await?;
        Ok(Self {
            stream,
            binding: binding.into(),
            methods: conninfo.methods.clone(),
            has_discarded: false,
            request: Vec::new(),
        })
    }

    fn check_request(&mut self, read: &[u8]) -> io::Result<()> {
        let missing = REQUEST_LEN - self.request.len();
        self.request.extend(read.iter().take(missing));
        if let [b'R', _, _, _, _, a, b, c, d] = self.request[..]
            && let Some(method) = self.methods.forbidden(u32::from_be_bytes([a, b, c, d]))
        {
            let why = format!("the server's login method is {method}, which require_auth forbids");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        Ok(())
    }
}

fn message(conninfo: &Conninfo) -> io::Result<Vec<u8>> {
    let always = [
        ("user", &*conninfo.user),
        ("database", &conninfo.database),
        ("client_encoding", "UTF8"),
    ];
    let others = conninfo
        .startup
        .iter()
        .map(|(name, value)| (*name, &**value));
    let mut body = PROTOCOL_3_0.to_vec();
    for text in always.into_iter().chain(others).flat_map(<[&str; 2]>::from) {
        body.extend(text.bytes().chain([0]));
    }
    body.push(0);
    let length = i32::try_from(body.len() + 4).map_err(io::Error::other)?;
    Ok([&length.to_be_bytes()[..], &body].concat())
}

impl AsyncRead for Started {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if self.request.len() < REQUEST_LEN {
            self.check_request(&buffer.filled()[before..])?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Started {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // The client writes its startup message whole, and nothing more until it has a reply.
        if !std::mem::replace(&mut self.has_discarded, true) {
            return Poll::Ready(Ok(bytes.len()));
        }
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl TlsStream for Started {
    /// The client asks once, as it logs in.
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

/// Stands in for the client's TLS handshake, which is the only way to hand it a channel binding.
pub(super) struct Negotiated;

impl TlsConnect<Started> for Negotiated {
    type Stream = Started;
    type Error = Infallible;
    type Future = Ready<Result<Started, Infallible>>;

    fn connect(self, stream: Started) -> Self::Future {
        ready(Ok(stream))
    }
}
