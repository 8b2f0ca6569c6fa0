//! Signals, taken on a thread of their own so that they work on any runtime, even a stuck one.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fmt, io};

use tidegate_core::lifecycle::{Lifecycle, Phase};
use tidegate_core::runtime::Panic;

use super::lock;

/// A request from outside that the process stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopSignal {
    /// SIGTERM.
    Terminate,
    /// SIGINT, or Ctrl-C on Windows.
    Interrupt,
}

impl fmt::Display for StopSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Terminate => "SIGTERM",
            Self::Interrupt => "SIGINT",
        })
    }
}

/// Turns signals into phases for as long as it lives. While none lives, a signal kills the
/// process as if no handler had been installed.
pub(super) struct Listener {
    lifecycle: Lifecycle,
    first: OnceLock<StopSignal>,
}

/// `None` until the handlers are installed, which happens once for the process.
static LISTENERS: Mutex<Option<Vec<Weak<Listener>>>> = Mutex::new(None);

impl Listener {
    pub(super) fn new(lifecycle: Lifecycle) -> Arc<Self> {
        Arc::new(Self {
            lifecycle,
            first: OnceLock::new(),
        })
    }

    pub(super) fn listen(self: &Arc<Self>) -> io::Result<()> {
        let mut listeners = lock(&LISTENERS);
        if listeners.is_none() {
            system::install()?;
        }
        let listeners = listeners.get_or_insert_default();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(self));
        Ok(())
    }

    /// The signal that began the drain, if one did.
    pub(super) fn first(&self) -> Option<StopSignal> {
        self.first.get().copied()
    }

    fn receive(&self, signal: StopSignal) {
        let phase = self.lifecycle.phase();
        match phase {
            Phase::Serving => {
                self.first.get_or_init(|| signal);
                self.lifecycle.drain();
            }
            Phase::Draining => self.lifecycle.close(),
            Phase::Closing => {}
        }
        #[cfg(feature = "tracing")]
        match phase {
            Phase::Serving => {
                tracing::info!(%signal, "draining; a second signal cuts the grace short");
            }
            Phase::Draining => tracing::info!(%signal, "closing now"),
            Phase::Closing => tracing::warn!(%signal, "already closing; the flush goes on"),
        }
    }
}

/// Returns whether anyone was listening.
fn deliver(signal: StopSignal) -> bool {
    let listeners: Vec<_> = lock(&LISTENERS)
        .iter()
        .flatten()
        .filter_map(Weak::upgrade)
        .collect();
    for listener in &listeners {
        let _a_log_must_not_end_this_thread = Panic::catch(|| listener.receive(signal));
    }
    !listeners.is_empty()
}

#[cfg(unix)]
mod system {
    use std::{io, thread};

    use signal_hook::consts::{SIGINT, SIGTERM};
    use signal_hook::iterator::Signals;

    use super::StopSignal;

    pub(super) fn install() -> io::Result<()> {
        // The thread comes first: handlers with nobody behind them would swallow every signal.
        let mut signals = Signals::new::<[i32; 0], i32>([])?;
        let handle = signals.handle();
        thread::Builder::new()
            .name("tidegate-signals".into())
            .spawn(move || {
                for number in signals.forever() {
                    if !super::deliver(if number == SIGINT {
                        StopSignal::Interrupt
                    } else {
                        StopSignal::Terminate
                    }) {
                        let _does_not_return =
                            signal_hook::low_level::emulate_default_handler(number);
                    }
                }
            })?;
        handle.add_signal(SIGTERM)?;
        handle.add_signal(SIGINT)
    }
}

#[cfg(windows)]
mod system {
    pub(super) fn install() -> std::io::Result<()> {
        /// What Windows ends a process with on Ctrl-C.
        const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;
        let handler = || {
            if !super::deliver(super::StopSignal::Interrupt) {
                std::process::exit(STATUS_CONTROL_C_EXIT.cast_signed());
            }
        };
        ctrlc::set_handler(handler).map_err(std::io::Error::other)
    }
}

#[cfg(not(any(unix, windows)))]
mod system {
    pub(super) fn install() -> std::io::Result<()> {
        let _never_called = super::deliver;
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
