//! The sockets that systemd, or anything that imitates it, has passed to this process.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{LazyLock, Mutex};

use listenfd::ListenFd;

use crate::lock;

/// All are taken at once, which also keeps them from this process's children.
static PASSED: LazyLock<Mutex<VecDeque<io::Result<OwnedFd>>>> = LazyLock::new(|| {
    let mut passed = ListenFd::from_env();
    let sockets = (0..passed.len().min(1024)).filter_map(|index| {
        let socket = match passed.take_tcp_listener(index) {
            Ok(tcp) => Ok(tcp.map(OwnedFd::from)),
            Err(not_tcp) => (passed.take_unix_listener(index))
                .map(|it| it.map(OwnedFd::from))
                .or(Err(not_tcp)),
        };
        socket.transpose()
    });
    Mutex::new(sockets.collect())
});

/// The next one, or `NotFound` if there is none.
pub(super) fn next() -> io::Result<OwnedFd> {
    let socket = lock(&PASSED).pop_front().ok_or(io::ErrorKind::NotFound)??;
    #[cfg(target_os = "linux")]
    if !socket2::SockRef::from(&socket).is_listener()? {
        let why = "it is a connection and not a listener: the socket unit needs Accept=no";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    Ok(socket)
}
