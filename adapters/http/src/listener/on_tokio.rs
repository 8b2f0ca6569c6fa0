use std::io;
use std::task::{Context, Poll};

use socket2::SockRef;
use tidegate_tokio::Tokio;
use tokio::net::{TcpListener, TcpStream};
#[cfg(unix)]
use tokio::net::{UnixListener, UnixStream};

use super::sealed::Reactor;
use super::socket::Stream;
use super::{Accepted, Network, Socket, Source};

/// The runtime must have its I/O driver enabled, as `#[tokio::main]` does.
impl Network for Tokio {}

impl Reactor for Tokio {
    fn tcp(&self, listener: std::net::TcpListener) -> io::Result<Box<dyn Source>> {
        let _context = self.handle().enter();
        let listener = TcpListener::from_std(listener)?;
        Ok(Box::new(Listening(self.clone(), listener)))
    }

    #[cfg(unix)]
    fn unix(&self, listener: std::os::unix::net::UnixListener) -> io::Result<Box<dyn Source>> {
        let _context = self.handle().enter();
        let listener = UnixListener::from_std(listener)?;
        Ok(Box::new(Listening(self.clone(), listener)))
    }
}

struct Listening<L>(Tokio, L);

impl Source for Listening<TcpListener> {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Accepted>>> {
        let _context = self.0.handle().enter();
        let accepted = self.1.poll_accept(cx).map_ok(|(stream, peer)| Accepted {
            socket: Socket::new(stream),
            peer: Some(peer),
        });
        accepted.map(Some)
    }

    fn accept_now(&mut self) -> io::Result<Accepted> {
        self.adopt(SockRef::from(&self.1).accept()?.0)
    }

    fn adopt(&self, socket: socket2::Socket) -> io::Result<Accepted> {
        let _context = self.0.handle().enter();
        let peer = socket.peer_addr().ok().and_then(|peer| peer.as_socket());
        socket.set_nonblocking(true)?;
        Ok(Accepted {
            socket: Socket::new(TcpStream::from_std(socket.into())?),
            peer,
        })
    }

    fn tcp(&self) -> Option<SockRef<'_>> {
        Some((&self.1).into())
    }
}

impl Stream for TcpStream {
    fn tcp(&self) -> Option<SockRef<'_>> {
        Some(self.into())
    }
}

#[cfg(unix)]
impl Source for Listening<UnixListener> {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Accepted>>> {
        let _context = self.0.handle().enter();
        let accepted = self.1.poll_accept(cx).map_ok(|(stream, _)| Accepted {
            socket: Socket::new(stream),
            peer: None,
        });
        accepted.map(Some)
    }

    fn accept_now(&mut self) -> io::Result<Accepted> {
        self.adopt(SockRef::from(&self.1).accept()?.0)
    }

    fn adopt(&self, socket: socket2::Socket) -> io::Result<Accepted> {
        let _context = self.0.handle().enter();
        socket.set_nonblocking(true)?;
        let stream = UnixStream::from_std(std::os::fd::OwnedFd::from(socket).into())?;
        Ok(Accepted {
            socket: Socket::new(stream),
            peer: None,
        })
    }
}

#[cfg(unix)]
impl Stream for UnixStream {
    fn socket(&self) -> Option<SockRef<'_>> {
        Some(self.into())
    }
}
