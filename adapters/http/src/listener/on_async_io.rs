//! smol and async-std share one reactor, async-io.

use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
#[cfg(unix)]
use std::os::unix::net::{UnixListener, UnixStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_io::Async;
use futures_lite::io as futures_io;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::sealed::Reactor;
use super::socket::Stream;
use super::{Accepted, Network, Socket, Source};

/// That reactor, for a runtime whose type has been erased.
pub(super) struct AsyncIo;

macro_rules! reactor {
    ($runtime:ty) => {
        impl Reactor for $runtime {
            fn tcp(&self, listener: TcpListener) -> io::Result<Box<dyn Source>> {
                Ok(Box::new(Async::new_nonblocking(listener)?))
            }

            #[cfg(unix)]
            fn unix(&self, listener: UnixListener) -> io::Result<Box<dyn Source>> {
                Ok(Box::new(Async::new_nonblocking(listener)?))
            }
        }
    };
}

reactor!(AsyncIo);
#[cfg(feature = "smol")]
reactor!(tidegate_smol::Smol);
#[cfg(feature = "async-std")]
reactor!(tidegate_async_std::AsyncStd);

#[cfg(feature = "smol")]
impl Network for tidegate_smol::Smol {}
#[cfg(feature = "async-std")]
impl Network for tidegate_async_std::AsyncStd {}

trait Accept: Send {
    fn accept_one(&self) -> io::Result<Accepted>;

    fn adopt(connection: socket2::Socket) -> io::Result<Accepted>;

    fn tcp(&self) -> Option<SockRef<'_>> {
        None
    }
}

impl Accept for TcpListener {
    fn accept_one(&self) -> io::Result<Accepted> {
        let (stream, peer) = self.accept()?;
        connected_tcp(stream, Some(peer))
    }

    fn adopt(connection: socket2::Socket) -> io::Result<Accepted> {
        let stream = TcpStream::from(connection);
        let peer = stream.peer_addr().ok();
        connected_tcp(stream, peer)
    }

    fn tcp(&self) -> Option<SockRef<'_>> {
        Some(self.into())
    }
}

fn connected_tcp(stream: TcpStream, peer: Option<SocketAddr>) -> io::Result<Accepted> {
    let socket = Socket::new(Connected::new(Async::new(stream)?));
    Ok(Accepted { socket, peer })
}

#[cfg(unix)]
impl Accept for UnixListener {
    fn accept_one(&self) -> io::Result<Accepted> {
        Self::adopt(std::os::fd::OwnedFd::from(self.accept()?.0).into())
    }

    fn adopt(connection: socket2::Socket) -> io::Result<Accepted> {
        let stream = UnixStream::from(std::os::fd::OwnedFd::from(connection));
        Ok(Accepted {
            socket: Socket::new(Connected::new(Async::new(stream)?)),
            peer: None,
        })
    }
}

impl<L: Accept> Source for Async<L> {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Accepted>>> {
        loop {
            match self.accept_now() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    ready!(self.poll_readable(cx))?;
                }
                accepted => return Poll::Ready(Some(accepted)),
            }
        }
    }

    fn accept_now(&mut self) -> io::Result<Accepted> {
        self.get_ref().accept_one()
    }

    fn adopt(&self, connection: socket2::Socket) -> io::Result<Accepted> {
        L::adopt(connection)
    }

    fn tcp(&self) -> Option<SockRef<'_>> {
        self.get_ref().tcp()
    }
}

struct Connected<T> {
    stream: Async<T>,
    /// Whether the last read emptied the socket, so that another would be a wasted system call.
    emptied: bool,
}

impl<T> Connected<T> {
    fn new(stream: Async<T>) -> Self {
        let emptied = false;
        Self { stream, emptied }
    }
}

impl Stream for Connected<TcpStream> {
    fn tcp(&self) -> Option<SockRef<'_>> {
        Some(self.stream.get_ref().into())
    }
}

#[cfg(unix)]
impl Stream for Connected<UnixStream> {
    fn socket(&self) -> Option<SockRef<'_>> {
        Some(self.stream.get_ref().into())
    }
}

impl<T> AsyncRead for Connected<T>
where
    Async<T>: futures_io::AsyncRead,
{
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.emptied {
            ready!(this.stream.poll_readable(cx))?;
        }
        this.emptied = true;
        // The space is zeroed before every attempt, so a large buffer is offered only in part.
        let space = buf.initialize_unfilled_to(buf.remaining().min(32 * 1024));
        let stream = Pin::new(&mut this.stream);
        let read = ready!(futures_io::AsyncRead::poll_read(stream, cx, space))?;
        this.emptied = (1..space.len()).contains(&read);
        buf.advance(read);
        Poll::Ready(Ok(()))
    }
}

macro_rules! write_half {
    ($stream:ty) => {
        impl AsyncWrite for Connected<$stream> {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                futures_io::AsyncWrite::poll_write(Pin::new(&mut &self.stream), cx, buf)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                futures_io::AsyncWrite::poll_write_vectored(Pin::new(&mut &self.stream), cx, bufs)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            // async-io's own close only flushes, and the peer would never see the end.
            fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(self.stream.get_ref().shutdown(Shutdown::Write))
            }
        }
    };
}

write_half!(TcpStream);
#[cfg(unix)]
write_half!(UnixStream);
