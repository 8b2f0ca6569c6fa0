//! The three messages of `sd_notify(3)` that a service owes systemd.
//!
//! They are sent from executor threads, so the socket must never block, and its address may be
//! abstract. The `sd-notify` crate offers neither.

use std::env;
use std::ffi::OsString;
use std::time::Duration;

use tidegate_core::runtime::{Runtime, RuntimeHandle, Task};
use tidegate_core::time::Timer;

/// Does nothing outside systemd.
#[derive(Clone, Default)]
pub(super) struct Systemd {
    socket: Option<OsString>,
}

impl Systemd {
    pub(super) fn from_environment() -> Self {
        Self {
            socket: env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty()),
        }
    }

    pub(super) fn ready(&self) {
        self.notify("READY=1\n");
    }

    pub(super) fn stopping(&self) {
        self.notify("STOPPING=1\n");
    }

    /// Feeds the watchdog from a task, so that a stuck executor starves it.
    pub(super) fn feed_watchdog(&self, runtime: &RuntimeHandle) -> Option<Task<()>> {
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let for_us = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        let limit = number("WATCHDOG_USEC")
            .filter(|&limit| limit > 0 && for_us && self.socket.is_some())?;
        let interval = Duration::from_micros(limit / 2).max(Duration::from_millis(1));
        let (systemd, timer) = (self.clone(), runtime.clone());
        Some(runtime.spawn(async move {
            loop {
                systemd.notify("WATCHDOG=1\n");
                timer.sleep(interval).await;
            }
        }))
    }

    #[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
    fn notify(&self, message: &str) {
        if let Some(Err(error)) = self.socket.as_ref().map(|socket| send(socket, message)) {
            #[cfg(feature = "tracing")]
            tracing::warn!(%error, state = message.trim_end(), "could not notify systemd");
        }
    }
}

#[cfg(target_os = "linux")]
fn send(socket: &OsString, message: &str) -> std::io::Result<()> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    let address = match socket.as_encoded_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    sender.send_to_addr(message.as_bytes(), &address).map(drop)
}

#[cfg(not(target_os = "linux"))]
fn send(_: &OsString, _: &str) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
