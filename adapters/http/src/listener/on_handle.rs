use std::io;

use tidegate_core::runtime::RuntimeHandle;

use super::sealed::Reactor;
use super::{Network, Source};

/// Binding fails unless the runtime inside is itself a [`Network`].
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

#[cfg_attr(
    not(any(feature = "tokio", feature = "smol", feature = "async-std")),
    expect(unused_variables)
)]
fn reactor(runtime: &RuntimeHandle) -> io::Result<&dyn Reactor> {
    #[cfg(feature = "tokio")]
    if let Some(tokio) = runtime.downcast_ref::<tidegate_tokio::Tokio>() {
        return Ok(tokio);
    }
    #[cfg(feature = "smol")]
    if let Some(smol) = runtime.downcast_ref::<tidegate_smol::Smol>() {
        return Ok(smol);
    }
    #[cfg(feature = "async-std")]
    if let Some(async_std) = runtime.downcast_ref::<tidegate_async_std::AsyncStd>() {
        return Ok(async_std);
    }
    let why = "the runtime has no sockets: it is not tokio, smol or async-std with its feature on";
    Err(io::Error::new(io::ErrorKind::Unsupported, why))
}
