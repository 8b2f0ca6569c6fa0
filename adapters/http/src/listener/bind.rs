use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::time::Duration;
use std::{fmt, io};

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tidegate_core::__private::debug_as_sentence;

/// The system lowers this to its own limit. The standard library asks for only 128.
const BACKLOG: i32 = 65_535;

/// Connections inherit it, so that a quiet stream does not outlive a client that vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// A [`Listener`](super::Listener) could not be made.
///
/// It reads like `cannot listen on 127.0.0.1:8080: Address already in use (os error 98)`.
#[derive(thiserror::Error)]
#[error("cannot listen on {address}: {error}")]
pub struct BindError {
    address: String,
    #[source]
    error: io::Error,
}

debug_as_sentence!(chain: BindError);

impl BindError {
    /// What the system said.
    pub fn io_error(&self) -> &io::Error {
        &self.error
    }

    pub(super) fn new(address: impl fmt::Display, error: io::Error) -> Self {
        let address = address.to_string().replace(char::is_control, "\u{fffd}");
        Self { address, error }
    }
}

pub(super) fn tcp(address: impl ToSocketAddrs) -> io::Result<TcpListener> {
    let mut first_error = None;
    for address in address.to_socket_addrs()? {
        match tcp_at(address) {
            Ok(listener) => return Ok(listener),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("the name resolves to no address")))
}

fn tcp_at(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // So that a restart need not wait out old connections. On Windows it would share a live port.
    #[cfg(unix)]
    socket.set_reuse_address(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Drops the packets that would open a connection. Their clients try again, and are then refused.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn ignore_syn(listener: &Socket) -> io::Result<()> {
    use socket2::SockFilter;

    // Classic BPF, which sees a packet from its TCP header on.
    const LOAD_BYTE: u16 = 0x30;
    const AND: u16 = 0x54;
    const JUMP_IF_EQUAL: u16 = 0x15;
    const KEEP_BYTES: u16 = 0x06;
    const FLAGS: u32 = 13;
    const SYN: u32 = 0x02;
    const ACK: u32 = 0x10;
    listener.attach_filter(&[
        SockFilter::new(LOAD_BYTE, 0, 0, FLAGS),
        SockFilter::new(AND, 0, 0, SYN | ACK),
        SockFilter::new(JUMP_IF_EQUAL, 0, 1, SYN),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
    ])
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(super) fn ignore_syn(_: &Socket) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(unix)]
pub(super) fn unix(path: &std::path::Path) -> io::Result<std::os::fd::OwnedFd> {
    let (address, socket) = (
        socket2::SockAddr::unix(path)?,
        Socket::new(Domain::UNIX, Type::STREAM, None)?,
    );
    tidegate_host::__private::bind_replacing_dead(path, || socket.bind(&address))?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

#[cfg(test)]
mod tests {
    #[cfg(target_os = "linux")]
    #[test]
    fn ignoring_syn_keeps_the_backlog_and_adds_nothing_to_it() {
        use std::io::{ErrorKind, Read, Write};
        use std::net::TcpStream;

        let listener = super::tcp("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut early = TcpStream::connect(address).unwrap();
        super::ignore_syn(&socket2::SockRef::from(&listener)).unwrap();
        let late = TcpStream::connect_timeout(&address, std::time::Duration::from_millis(100));
        assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);

        early.write_all(b"hi").unwrap();
        let mut heard = [0; 2];
        listener.accept().unwrap().0.read_exact(&mut heard).unwrap();
        assert_eq!(&heard, b"hi");
    }

    #[test]
    fn connections_inherit_tcp_keep_alive() {
        let listener = super::tcp("127.0.0.1:0").unwrap();
        let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, _) = listener.accept().unwrap();
        assert!(socket2::SockRef::from(&accepted).keepalive().unwrap());
    }
}
