//! Where connections come from.

mod bind;
#[cfg(unix)]
mod inherit;
#[cfg(any(feature = "smol", feature = "async-std"))]
mod on_async_io;
mod on_handle;
#[cfg(feature = "tokio")]
mod on_tokio;
mod socket;

pub use bind::BindError;
pub use socket::Socket;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

use futures_core::Stream;
use tidegate_core::__private::ambient;
use tidegate_host::__private::Offer;
#[cfg(unix)]
use tidegate_host::__private::{SocketFile, share};
use tokio::io::{AsyncRead, AsyncWrite};

/// A source of connections for an [`Http`](crate::Http) server: a TCP or Unix socket, or streams
/// that the program accepts itself.
///
/// It is bound when it is made, so its address can be read, and printed, before serving.
///
/// ```
/// # use tidegate_http::Listener;
/// # use tidegate_smol::Smol;
/// let listener = Listener::bind(&Smol::global(), "127.0.0.1:0")?;
/// println!("listening on {listener}");
///
/// let taken = listener.local_addr().unwrap();
/// let error = Listener::bind(&Smol::global(), taken).unwrap_err();
/// assert!(error.to_string().starts_with(&format!("cannot listen on {taken}: ")));
/// # Ok::<(), tidegate_http::BindError>(())
/// ```
pub struct Listener {
    // Before `source`: while the socket is open, no other file can have its file's identity.
    address: Address,
    source: Box<dyn Source>,
    pub(crate) handshake: Option<Handshake>,
    /// What a successor takes it by.
    pub(crate) offer: Option<Offer>,
    /// Whoever passed it in keeps it open after this process.
    is_inherited: bool,
}

enum Address {
    Tcp(SocketAddr),
    /// A socket that came from outside, and that another process may be listening on too.
    SharedTcp(SocketAddr),
    #[cfg(unix)]
    Unix(SocketFile),
    #[cfg(unix)]
    InheritedUnix(String),
    Unknown,
}

/// Gives a simulated process its listener for a port.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a function has none")]
pub struct SimulatedNetwork(pub Arc<dyn Fn(u16) -> Listener + Send + Sync>);

pub(crate) type Handshake = Arc<dyn Fn(Socket) -> Handshaking + Send + Sync>;
type Handshaking = Pin<Box<dyn Future<Output = io::Result<Socket>> + Send>>;

impl Listener {
    /// Listens on a TCP address, in any form that `TcpListener::bind` takes, with the longest
    /// backlog that the system allows. Of the addresses that a name resolves to, it takes the first
    /// that works. Resolving blocks the thread.
    ///
    /// In an upgrade, it takes the socket that the last process bound for the same `address`.
    pub fn bind(
        runtime: &impl Network,
        address: impl ToSocketAddrs + fmt::Debug,
    ) -> Result<Self, BindError> {
        let name = format!("{address:?}");
        let named = |error| BindError::new(name.trim_matches('"'), error);
        if let Some(SimulatedNetwork(listen)) = ambient::find() {
            let first = address.to_socket_addrs().map_err(named)?.next();
            let first = first.ok_or_else(|| named(io::ErrorKind::InvalidInput.into()))?;
            let mut listener = listen(first.port());
            listener.address = Address::Tcp(first);
            return Ok(listener);
        }
        #[cfg(unix)]
        let (socket, offer) = {
            let key = format!("tcp {}", name.trim_matches('"'));
            let (socket, offer) = share(key, || Ok(bind::tcp(&address)?.into())).map_err(named)?;
            (socket.into(), Some(offer))
        };
        #[cfg(not(unix))]
        let (socket, offer) = (bind::tcp(&address).map_err(named)?, None);
        let mut listener = Self::from_std(runtime, socket)?;
        listener.offer = offer;
        if let Address::SharedTcp(address) = listener.address {
            listener.address = Address::Tcp(address);
        }
        Ok(listener)
    }

    /// The next socket that systemd has passed in (`LISTEN_FDS`), TCP or Unix, or `None` if none is
    /// left. In an upgrade, it is the one that the last process got from the same call.
    ///
    /// Such a socket outlives the process. So its server stops accepting at the drain, and leaves
    /// what connects after that for the next process.
    #[cfg(unix)]
    pub fn inherit(runtime: &impl Network) -> Result<Option<Self>, BindError> {
        if ambient::is_simulated() {
            return Ok(None);
        }
        let failed = |error| BindError::new("the socket in LISTEN_FDS", error);
        let (socket, offer) = match share("inherited".into(), inherit::next) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            shared => shared.map_err(failed)?,
        };
        let address = socket2::SockRef::from(&socket)
            .local_addr()
            .map_err(failed)?;
        let mut listener = match address.is_unix() {
            true => {
                let path = address.as_pathname().map(|path| path.display().to_string());
                let name = path.unwrap_or_else(|| "an abstract socket".into());
                Self::new(
                    Self::unix(runtime, socket).map_err(failed)?,
                    Address::InheritedUnix(name),
                )
            }
            false => Self::from_std(runtime, socket.into())?,
        };
        (listener.offer, listener.is_inherited) = (Some(offer), true);
        Ok(Some(listener))
    }

    /// No socket is passed in on this system.
    #[cfg(not(unix))]
    pub fn inherit(_: &impl Network) -> Result<Option<Self>, BindError> {
        Ok(None)
    }

    /// [`Listener::inherit`], or [`Listener::bind`] if no socket was passed in.
    pub fn inherit_or_bind(
        runtime: &impl Network,
        address: impl ToSocketAddrs + fmt::Debug,
    ) -> Result<Self, BindError> {
        Self::inherit(runtime)?.map_or_else(|| Self::bind(runtime, address), Ok)
    }

    /// Takes over a TCP socket that is already listening. It is not handed to a successor.
    pub fn from_std(runtime: &impl Network, listener: TcpListener) -> Result<Self, BindError> {
        let address = listener.local_addr();
        let address = address.map_err(|error| BindError::new("the given socket", error))?;
        let source = listener
            .set_nonblocking(true)
            .and_then(|()| runtime.tcp(listener))
            .map_err(|error| BindError::new(address, error))?;
        Ok(Self::new(source, Address::SharedTcp(address)))
    }

    /// Listens on a Unix socket. It replaces a socket file that nothing listens on any more, and
    /// removes its own when it closes.
    #[cfg(unix)]
    pub fn bind_unix(
        runtime: &impl Network,
        path: impl AsRef<std::path::Path>,
    ) -> Result<Self, BindError> {
        if let Some(SimulatedNetwork(listen)) = ambient::find() {
            return Ok(listen(0));
        }
        let path = path.as_ref();
        let failed = |error| BindError::new(path.display(), error);
        let key = format!("unix {}", path.display());
        let (socket, offer) = share(key, || bind::unix(path)).map_err(failed)?;
        let file = SocketFile::new(path, Some(offer.clone()));
        let mut listener = Self::new(
            Self::unix(runtime, socket).map_err(failed)?,
            Address::Unix(file),
        );
        listener.offer = Some(offer);
        Ok(listener)
    }

    /// Serves the streams that `incoming` yields. They need tokio's I/O traits, but no tokio
    /// runtime.
    ///
    /// An error is waited out, like a failed `accept`. At the close, the streams that are ready
    /// are answered and `incoming` is dropped. If it ends, the server closes the lifecycle.
    pub fn from_stream<T>(incoming: impl Stream<Item = io::Result<T>> + Send + 'static) -> Self
    where
        T: AsyncRead + AsyncWrite + Send + 'static,
    {
        Self::new(Box::new(Incoming(Box::pin(incoming))), Address::Unknown)
    }

    /// Passes each connection through `handshake`, such as a TLS acceptor, and serves the stream
    /// that comes out.
    ///
    /// Each handshake runs in its connection's task, within the header timeout, so a slow client
    /// holds up no other. One that fails closes only its own connection.
    ///
    /// ```
    /// # use tidegate_http::{Listener, Socket};
    /// # use tidegate_smol::Smol;
    /// # struct Acceptor;
    /// # impl Acceptor {
    /// #     fn accept(&self, s: Socket) -> std::future::Ready<std::io::Result<Socket>> {
    /// #         std::future::ready(Ok(s))
    /// #     }
    /// # }
    /// # let tls = Acceptor;
    /// let listener = Listener::bind(&Smol::global(), "127.0.0.1:0")?
    ///     .handshake(move |socket| tls.accept(socket));
    /// # Ok::<(), tidegate_http::BindError>(())
    /// ```
    #[must_use]
    pub fn handshake<F, T>(
        mut self,
        handshake: impl Fn(Socket) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<T>> + Send + 'static,
        T: AsyncRead + AsyncWrite + Send + 'static,
    {
        let (earlier, handshake) = (self.handshake.take(), Arc::new(handshake));
        self.handshake = Some(Arc::new(move |mut socket| {
            let (earlier, handshake) = (earlier.clone(), handshake.clone());
            Box::pin(async move {
                if let Some(earlier) = earlier {
                    socket = earlier(socket).await?;
                }
                handshake(socket).await.map(Socket::from_stream)
            })
        }));
        self
    }

    /// The bound address with its real port, if this is a TCP listener.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        match self.address {
            Address::Tcp(address) | Address::SharedTcp(address) => Some(address),
            _ => None,
        }
    }

    /// Lets no new connection begin, so that none is reset by completing just before the listener
    /// closes. Returns whether the system can do that.
    pub(crate) fn hold_off_new_connections(&self) -> bool {
        let own = self
            .source
            .tcp()
            .filter(|_| matches!(self.address, Address::Tcp(_)) && !self.is_shared());
        own.is_some_and(|socket| bind::ignore_syn(&socket).is_ok())
    }

    /// Whether another process accepts on the socket, or will. The backlog is then left to that.
    pub(crate) fn is_shared(&self) -> bool {
        self.is_inherited || self.offer.as_ref().is_some_and(Offer::is_shared)
    }

    pub(crate) fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Accepted>>> {
        match self.poll_passed(cx) {
            Poll::Pending => self.source.poll_accept(cx),
            passed => passed.map(Some),
        }
    }

    /// A connection that is waiting now and is this process's to serve, or `WouldBlock`.
    pub(crate) fn accept_now(&mut self) -> io::Result<Accepted> {
        match self.poll_passed(&Context::from_waker(Waker::noop())) {
            Poll::Ready(passed) => passed,
            Poll::Pending if self.is_shared() => Err(io::ErrorKind::WouldBlock.into()),
            Poll::Pending => self.source.accept_now(),
        }
    }

    /// A connection from the last process.
    #[cfg(unix)]
    fn poll_passed(&mut self, cx: &Context<'_>) -> Poll<io::Result<Accepted>> {
        let passed = self
            .offer
            .as_ref()
            .map_or(Poll::Pending, |it| it.poll_passed(cx));
        let adopted = passed.map(|connection| self.source.adopt(connection.into()));
        adopted.map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error))
    }

    #[cfg(not(unix))]
    fn poll_passed(&mut self, _: &Context<'_>) -> Poll<io::Result<Accepted>> {
        Poll::Pending
    }

    #[cfg(unix)]
    fn unix(runtime: &impl Network, socket: std::os::fd::OwnedFd) -> io::Result<Box<dyn Source>> {
        let listener = std::os::unix::net::UnixListener::from(socket);
        listener.set_nonblocking(true)?;
        runtime.unix(listener)
    }

    fn new(source: Box<dyn Source>, address: Address) -> Self {
        Self {
            address,
            source,
            handshake: None,
            offer: None,
            is_inherited: false,
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.offer.iter().for_each(Offer::withdraw);
    }
}

/// The TCP address, or the Unix socket's path.
impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Tcp(address) | Address::SharedTcp(address) => address.fmt(f),
            #[cfg(unix)]
            Address::Unix(file) => file.path().display().fmt(f),
            #[cfg(unix)]
            Address::InheritedUnix(name) => name.fmt(f),
            Address::Unknown => f.pad("a stream of connections"),
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listener({self})")
    }
}

/// A runtime whose sockets a [`Listener`] can use: `Tokio`, `Smol` or `AsyncStd`, each behind its
/// feature, or a handle to a runtime that states its I/O driver, as `Service::runtime` gives. It is
/// sealed; on any other runtime, use [`Listener::from_stream`].
pub trait Network: sealed::Reactor {}

pub(crate) use sealed::Accepted;
use sealed::Source;

mod sealed {
    use std::io;
    use std::net::{SocketAddr, TcpListener};
    use std::task::{Context, Poll};

    use super::Socket;

    /// Registers listeners, which are already non-blocking.
    pub trait Reactor {
        fn tcp(&self, listener: TcpListener) -> io::Result<Box<dyn Source>>;

        #[cfg(unix)]
        fn unix(&self, listener: std::os::unix::net::UnixListener) -> io::Result<Box<dyn Source>>;
    }

    pub trait Source: Send {
        /// Waits for a connection. `None` means that no more will come.
        fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Accepted>>>;

        /// A connection that is waiting now, whether or not the reactor has noticed it yet, or
        /// `WouldBlock`.
        fn accept_now(&mut self) -> io::Result<Accepted>;

        /// Registers a connection that was accepted on this socket.
        fn adopt(&self, _connection: socket2::Socket) -> io::Result<Accepted> {
            Err(io::ErrorKind::Unsupported.into())
        }

        /// The listening TCP socket, if there is one within reach.
        fn tcp(&self) -> Option<socket2::SockRef<'_>> {
            None
        }
    }

    #[derive(Debug)]
    pub struct Accepted {
        pub socket: Socket,
        pub peer: Option<SocketAddr>,
    }
}

struct Incoming<S>(Pin<Box<S>>);

impl<S, T> Source for Incoming<S>
where
    S: Stream<Item = io::Result<T>> + Send,
    T: AsyncRead + AsyncWrite + Send + 'static,
{
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Accepted>>> {
        self.0.as_mut().poll_next(cx).map_ok(|stream| Accepted {
            socket: Socket::from_stream(stream),
            peer: None,
        })
    }

    fn accept_now(&mut self) -> io::Result<Accepted> {
        match self.poll_accept(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(accepted)) => accepted,
            Poll::Ready(None) | Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}
