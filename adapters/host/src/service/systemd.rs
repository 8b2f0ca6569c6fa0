//! The messages of `sd_notify(3)` that a service owes systemd.
//!
//! They are sent from executor threads, so the socket must never block, and its address may be
//! abstract. It is opened once, at the boot, so that it is there when descriptors have run out. The
//! `sd-notify` crate offers none of this.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use tidegate_core::__private::log;
use tidegate_core::__private::log::Throttle;
use tidegate_core::runtime::{Runtime, RuntimeHandle, Task};
use tidegate_core::time::{Clock, Timer};

use self::system::Socket;

/// The pause before a message that was refused, as by a full queue, is sent again.
const RETRY: Duration = Duration::from_millis(20);

/// Does nothing outside systemd.
#[derive(Clone, Default)]
pub(super) struct Systemd(Option<Arc<Manager>>);

struct Manager {
    socket: Socket,
    runtime: RuntimeHandle,
    failures: Throttle,
}

/// Keeps sending until it succeeds or is dropped.
#[derive(Default)]
pub(super) struct Sending(Option<Task<()>>);

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.iter().for_each(Task::abort);
    }
}

impl Systemd {
    pub(super) fn from_environment(runtime: &RuntimeHandle) -> Self {
        let name = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty());
        let socket = name.map(|name| Socket::open(&name)).and_then(|opened| {
            let failed = |error: &_| log!(WARN, "cannot open a socket to systemd: {error}");
            opened.inspect_err(failed).ok()
        });
        Self(socket.map(|socket| {
            Arc::new(Manager {
                socket,
                runtime: runtime.clone(),
                failures: Throttle::default(),
            })
        }))
    }

    pub(super) fn ready(&self) -> Sending {
        self.notify("READY=1\n")
    }

    pub(super) fn stopping(&self) -> Sending {
        self.notify("STOPPING=1\n")
    }

    /// Makes `pid` the unit's main process. It blocks for up to a second while that is refused.
    #[cfg(unix)]
    pub(super) fn name_main_process(&self, pid: u32) -> Result<(), &'static str> {
        let Some(manager) = &self.0 else {
            return Ok(());
        };
        for _ in 0..50 {
            if manager.send(&format!("MAINPID={pid}\n")) {
                return Ok(());
            }
            std::thread::sleep(RETRY);
        }
        Err("systemd cannot be told of the new process")
    }

    /// Feeds the watchdog from a task, so that a stuck executor starves it.
    pub(super) fn feed_watchdog(&self, from: impl Future<Output = ()> + Send + 'static) -> Sending {
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let for_us = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        let limit = number("WATCHDOG_USEC").filter(|&limit| limit > 0 && for_us);
        Sending(self.0.clone().zip(limit).map(|(manager, limit)| {
            let interval = Duration::from_micros(limit / 2).max(Duration::from_millis(1));
            manager.runtime.clone().spawn(async move {
                from.await;
                loop {
                    let sent = manager.send("WATCHDOG=1\n");
                    let pause = if sent { interval } else { interval.min(RETRY) };
                    manager.runtime.sleep(pause).await;
                }
            })
        }))
    }

    fn notify(&self, message: &'static str) -> Sending {
        let refused = self.0.clone().filter(|manager| !manager.send(message));
        Sending(refused.map(|manager| {
            // On a thread, since the executor may be stuck.
            manager.runtime.clone().isolate(async move {
                while !manager.send(message) {
                    manager.runtime.sleep(RETRY).await;
                }
            })
        }))
    }
}

impl Manager {
    fn send(&self, message: &str) -> bool {
        let Err(error) = self.socket.send(message) else {
            return true;
        };
        if self.failures.admit(self.runtime.now()).is_some() {
            log!(
                WARN,
                state = message.trim_end(),
                "cannot notify systemd, and will try again: {error}"
            );
        }
        false
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::OsStr;
    use std::io;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    /// It is not connected, so that it also reaches a manager that has bound the address anew.
    pub(super) struct Socket(UnixDatagram, SocketAddr);

    impl Socket {
        pub(super) fn open(name: &OsStr) -> io::Result<Self> {
            let address = match name.as_encoded_bytes() {
                [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
                _ => SocketAddr::from_pathname(name)?,
            };
            let socket = UnixDatagram::unbound()?;
            socket.set_nonblocking(true)?;
            Ok(Self(socket, address))
        }

        pub(super) fn send(&self, message: &str) -> io::Result<()> {
            self.0.send_to_addr(message.as_bytes(), &self.1).map(drop)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::ffi::OsStr;
    use std::io;

    pub(super) enum Socket {}

    impl Socket {
        pub(super) fn open(_: &OsStr) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(super) fn send(&self, _: &str) -> io::Result<()> {
            match *self {}
        }
    }
}
