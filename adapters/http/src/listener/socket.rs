use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// An accepted connection, as [`Listener::handshake`](super::Listener::handshake) receives it.
///
/// It has tokio's I/O traits on every runtime, since they need no tokio runtime.
pub struct Socket {
    stream: Pin<Box<dyn Stream>>,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send {
    /// The TCP socket underneath, if there is one within reach.
    fn tcp(&self) -> Option<socket2::SockRef<'_>> {
        None
    }

    /// The same for a socket of any kind.
    #[cfg_attr(not(unix), expect(dead_code))]
    fn socket(&self) -> Option<socket2::SockRef<'_>> {
        self.tcp()
    }
}

impl Socket {
    pub(super) fn new(stream: impl Stream + 'static) -> Self {
        if let Some(tcp) = stream.tcp() {
            // Responses are written whole, and an event must not wait for the one before.
            _ = tcp.set_tcp_nodelay(true);
            // The kernel would queue megabytes, and call the socket writable only once a third had
            // gone. A slow reader's progress would then not show for minutes.
            #[cfg(any(target_os = "linux", target_os = "android"))]
            let _ = tcp.set_tcp_notsent_lowat(32 * 1024);
        }
        let stream = Box::pin(stream);
        Self { stream }
    }

    pub(super) fn from_stream(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self::new(Foreign { stream })
    }

    /// Another handle to the connection, which stays open when this one is dropped.
    pub(crate) fn duplicate(&self) -> Option<tidegate_host::__private::Descriptor> {
        #[cfg(unix)]
        return Some(self.stream.socket()?.try_clone().ok()?.into());
        #[cfg(not(unix))]
        return None;
    }

    /// Closes it so that the peer sees an error, not an end.
    pub(crate) fn reset(self) {
        if let Some(tcp) = self.stream.tcp() {
            _ = tcp.set_linger(Some(std::time::Duration::ZERO));
        }
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Socket").finish_non_exhaustive()
    }
}

pin_project_lite::pin_project! {
    struct Foreign<T> {
        #[pin]
        stream: T,
    }
}

impl<T: AsyncRead + AsyncWrite + Send + 'static> Stream for Foreign<T> {
    #[cfg(feature = "tokio")]
    fn tcp(&self) -> Option<socket2::SockRef<'_>> {
        let stream: &dyn std::any::Any = &self.stream;
        stream
            .downcast_ref::<tokio::net::TcpStream>()
            .map(Into::into)
    }
}

macro_rules! forward_io {
    ([$($generics:tt)*] $type:ty, |$this:ident| $pinned:expr) => {
        impl<$($generics)*> AsyncRead for $type {
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                let $this = self;
                $pinned.poll_read(cx, buf)
            }
        }

        impl<$($generics)*> AsyncWrite for $type {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                let $this = self;
                $pinned.poll_write(cx, buf)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                let $this = self;
                $pinned.poll_write_vectored(cx, bufs)
            }

            fn is_write_vectored(&self) -> bool {
                self.stream.is_write_vectored()
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                let $this = self;
                $pinned.poll_flush(cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                let $this = self;
                $pinned.poll_shutdown(cx)
            }
        }
    };
}

forward_io!([] Socket, |this| this.get_mut().stream.as_mut());
forward_io!([T: AsyncRead + AsyncWrite] Foreign<T>, |this| this.project().stream);
