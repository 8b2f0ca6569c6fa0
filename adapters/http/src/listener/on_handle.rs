use std::io;

use tidegate_core::runtime::{RuntimeHandle, Spawner};

use super::sealed::Reactor;
use super::{Network, Source};

/// Binding fails unless the runtime inside states its [I/O driver](Spawner::io_driver), and a
/// feature for that driver is on.
impl Network for RuntimeHandle {}

impl Reactor for RuntimeHandle {
    fn tcp(&self, listener: std::net::TcpListener) -> io::Result<Box<dyn Source>> {
        reactor(self)?.tcp(listener)
    }

    #[cfg(unix)]
    fn unix(&self, listener: std::os::unix::net::UnixListener) -> io::Result<Box<dyn Source>> {
        reactor(self)?.unix(listener)
    }
}

fn reactor(runtime: &RuntimeHandle) -> io::Result<Box<dyn Reactor>> {
    let reactor: Option<Box<dyn Reactor>> = match runtime.io_driver() {
        #[cfg(feature = "tokio")]
        Some(tidegate_core::runtime::IoDriver::Tokio) => {
            let mut tokio = None;
            runtime.in_context(Box::new(|| {
                tokio = tidegate_tokio::Tokio::try_current().ok();
            }));
            tokio.map(|tokio| Box::new(tokio) as _)
        }
        #[cfg(any(feature = "smol", feature = "async-std"))]
        Some(tidegate_core::runtime::IoDriver::AsyncIo) => {
            Some(Box::new(super::on_async_io::AsyncIo))
        }
        _ => None,
    };
    let why = "the runtime has no sockets: it is not tokio, smol or async-std with its feature on";
    reactor.ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, why))
}
