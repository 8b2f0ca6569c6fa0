//! Signals, taken on a thread of their own so that they work on any runtime, even a stuck one.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fmt, io};

use tidegate_core::__private::log;
use tidegate_core::lifecycle::{Lifecycle, Phase};
use tidegate_core::runtime::Panic;

use super::lock;
use super::reload::{ReloadHook, Reread};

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

/// Turns signals into phases and reloads, from [`Listener::listen`] until it is dropped. While
/// none listens, a stop signal ends the process.
pub(super) struct Listener {
    lifecycle: Lifecycle,
    first: OnceLock<StopSignal>,
    pub(super) reload_hooks: Mutex<Vec<Arc<ReloadHook>>>,
    /// What SIGUSR2 calls, for as long as this lives.
    #[cfg(unix)]
    upgrade: Mutex<Option<Arc<dyn Fn() + Send + Sync>>>,
}

struct Registry {
    listeners: Vec<Weak<Listener>>,
    /// Whether the program has said that it handles signals itself.
    left_to_program: bool,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    listeners: Vec::new(),
    left_to_program: false,
});

#[cfg(unix)]
static UPGRADE: Mutex<Option<Weak<dyn Fn() + Send + Sync>>> = Mutex::new(None);

impl Listener {
    pub(super) fn new(lifecycle: Lifecycle) -> Arc<Self> {
        // The kernel drops a signal that process 1 has no handler for. Any other is ended by it.
        if std::process::id() == 1 {
            let _fails_the_boot_later = system::handle_stop();
        }
        Arc::new(Self {
            lifecycle,
            first: OnceLock::new(),
            reload_hooks: Mutex::default(),
            #[cfg(unix)]
            upgrade: Mutex::default(),
        })
    }

    pub(super) fn listen(self: &Arc<Self>) -> io::Result<()> {
        let mut registry = lock(&REGISTRY);
        system::handle_stop()?;
        system::handle_reload()?;
        registry.left_to_program = false;
        let listeners = &mut registry.listeners;
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(self));
        Ok(())
    }

    /// Has SIGUSR2 call `request`, from now on.
    #[cfg(unix)]
    pub(super) fn on_upgrade(&self, request: impl Fn() + Send + Sync + 'static) -> io::Result<()> {
        let request: Arc<dyn Fn() + Send + Sync> = Arc::new(request);
        *lock(&UPGRADE) = Some(Arc::downgrade(&request));
        *lock(&self.upgrade) = Some(request);
        system::handle(signal_hook::consts::SIGUSR2)
    }

    /// The signal that began the drain, if one did.
    pub(super) fn first(&self) -> Option<StopSignal> {
        self.first.get().copied()
    }

    fn receive(&self, signal: StopSignal) {
        match self.lifecycle.phase() {
            Phase::Serving => {
                self.first.get_or_init(|| signal);
                self.lifecycle.drain();
            }
            Phase::Draining => {
                self.lifecycle.close();
                log!(INFO, "a second signal, {signal}, has cut the grace short");
            }
            Phase::Closing => log!(WARN, "already closing at {signal}; the flush goes on"),
        }
    }
}

/// Keeps SIGHUP from ending the process, ahead of [`Listener::listen`].
pub(super) fn survive_hangup() {
    let _fails_the_boot_later = system::handle_reload();
}

/// Undoes what [`Listener::new`] did for process 1.
pub(super) fn leave_to_program() {
    let mut registry = lock(&REGISTRY);
    registry.left_to_program = registry.listeners.is_empty();
}

fn listeners() -> Vec<Arc<Listener>> {
    let registry = lock(&REGISTRY);
    registry
        .listeners
        .iter()
        .filter_map(Weak::upgrade)
        .collect()
}

/// Returns whether the signal has been dealt with. If not, it must end the process.
fn stop(signal: StopSignal) -> bool {
    let listeners = listeners();
    for listener in &listeners {
        let _a_waker_must_not_end_this_thread = Panic::catch(|| listener.receive(signal));
    }
    !listeners.is_empty() || lock(&REGISTRY).left_to_program
}

#[cfg_attr(not(unix), expect(dead_code))]
fn reload() {
    log!(INFO, "reloading at SIGHUP");
    let files = Reread::everything();
    for listener in listeners() {
        let hooks = lock(&listener.reload_hooks).clone();
        hooks.iter().for_each(|hook| hook.request(files.clone()));
    }
}

#[cfg(unix)]
mod system {
    use std::sync::Mutex;
    use std::{io, process, thread};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
    use signal_hook::iterator::{Handle, Signals};
    use signal_hook::low_level;

    use super::{StopSignal, lock, log};

    pub(super) fn handle_stop() -> io::Result<()> {
        handle(SIGTERM)?;
        handle(SIGINT)
    }

    /// SIGUSR2 too, so that asking for an upgrade that is not allowed does not end the process.
    pub(super) fn handle_reload() -> io::Result<()> {
        handle(SIGUSR2)?;
        handle(SIGHUP)
    }

    pub(super) fn handle(number: i32) -> io::Result<()> {
        static THREAD: Mutex<Option<Handle>> = Mutex::new(None);
        let mut thread = lock(&THREAD);
        // The thread comes first: a handler with nobody behind it would swallow its signal.
        let handle = thread.take().map_or_else(start, Ok)?;
        thread.insert(handle).add_signal(number)
    }

    fn start() -> io::Result<Handle> {
        let mut signals = Signals::new::<[i32; 0], i32>([])?;
        let handle = signals.handle();
        thread::Builder::new()
            .name("tidegate-signals".into())
            .spawn(move || signals.forever().for_each(deliver))?;
        Ok(handle)
    }

    fn deliver(number: i32) {
        let signal = match number {
            SIGHUP => return super::reload(),
            SIGUSR2 => {
                let request = lock(&super::UPGRADE).as_ref().and_then(|it| it.upgrade());
                return match request {
                    Some(request) => request(),
                    None => log!(WARN, "ignoring SIGUSR2, since upgrades are not allowed"),
                };
            }
            SIGINT => StopSignal::Interrupt,
            _ => StopSignal::Terminate,
        };
        if super::stop(signal) {
            return;
        }
        // Process 1 cannot be killed by its own signal, so it exits with the code that a shell
        // would report.
        if process::id() != 1 {
            let _does_not_return = low_level::emulate_default_handler(number);
        }
        low_level::exit(128 + number);
    }
}

#[cfg(windows)]
mod system {
    use std::io;
    use std::sync::Mutex;

    pub(super) fn handle_stop() -> io::Result<()> {
        /// What Windows ends a process with on Ctrl-C.
        const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;
        static INSTALLED: Mutex<bool> = Mutex::new(false);
        let handler = || {
            if !super::stop(super::StopSignal::Interrupt) {
                std::process::exit(STATUS_CONTROL_C_EXIT.cast_signed());
            }
        };
        let mut installed = super::lock(&INSTALLED);
        if !*installed {
            ctrlc::set_handler(handler).map_err(io::Error::other)?;
            *installed = true;
        }
        Ok(())
    }

    pub(super) fn handle_reload() -> io::Result<()> {
        Ok(())
    }
}

#[cfg(not(any(unix, windows)))]
mod system {
    pub(super) use self::handle_stop as handle_reload;

    pub(super) fn handle_stop() -> std::io::Result<()> {
        let _never_called = super::stop;
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
