//! The handle that a user holds, and what the watcher's thread publishes to it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io, mem};

use arc_swap::ArcSwap;
use event_listener::Event;

use super::inbox::Inbox;
use super::versions::Loaded;
use super::{Version, Versions};
use crate::stable::FileError;

/// The last good value of a file, or of a set of files, kept up to date by a thread of its own.
///
/// Clones are cheap and are the same watcher. Dropping the last ends its threads and watches,
/// without waiting for them. A clone held by one of its own callbacks would keep it for ever.
///
/// ```
/// use std::sync::mpsc;
/// use tidegate_host::stable::{watch_blocking, write_atomic_blocking};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("port");
/// # std::fs::write(&path, "80")?;
/// let port = watch_blocking(&path, str::parse::<u16>)?;
/// let (log, logged) = mpsc::channel();
/// port.on_version(|port| println!("version {} listens on {}", port.number(), **port));
/// port.on_rejection(move |error| _ = log.send(error.to_string()));
///
/// write_atomic_blocking(&path, "eighty")?;
/// assert!(logged.recv()?.ends_with("is invalid: invalid digit found in string"));
/// assert_eq!(*port.current(), 80);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Watcher<T> {
    published: Arc<Published<T>>,
    running: Arc<StopOnDrop>,
}

/// How a watcher's value stands to what is on disk. The last good value is there in every state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WatchState {
    /// The value is that of the files as they last settled.
    Current,
    /// A file is being written, or has just been.
    Settling,
    /// What is on disk was refused, for this reason.
    Rejected(FileError),
    /// This file does not exist.
    Missing(PathBuf),
}

impl WatchState {
    /// A lower-case name for logs and metrics. It never changes.
    pub const fn label(&self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Settling => "settling",
            Self::Rejected(_) => "rejected",
            Self::Missing(_) => "missing",
        }
    }
}

impl<T> Watcher<T> {
    pub(super) fn new(published: Arc<Published<T>>, inbox: Arc<Inbox>) -> Self {
        Self {
            published,
            running: Arc::new(StopOnDrop(inbox)),
        }
    }

    /// The last good value. This takes no lock and never waits.
    pub fn current(&self) -> Version<T> {
        self.published.current()
    }

    /// How that value stands to what is on disk.
    pub fn state(&self) -> WatchState {
        self.published.lock().state.clone()
    }

    /// The versions loaded after this call.
    pub fn versions(&self) -> Versions<T> {
        Versions::after(self.current().number(), Arc::clone(&self.published))
    }

    /// Calls `callback` with the current version, and then with every later one, in order.
    ///
    /// Every call, the first included, is made on the watcher's thread, inside the runtime that it was
    /// started with, and nothing is loaded until it returns. [`current`](Self::current) already gives the version by then. A panic is
    /// contained, and the callback stays for the life of the watcher.
    pub fn on_version(&self, callback: impl FnMut(&Version<T>) + Send + 'static) {
        self.register(Callback::Version(Box::new(callback)));
    }

    /// Calls `callback` when a file is refused or goes missing, and for a refusal that stands now.
    ///
    /// The same contents refused again for the same reason are not reported again. It is called as
    /// for [`on_version`](Self::on_version).
    pub fn on_rejection(&self, callback: impl FnMut(&FileError) + Send + 'static) {
        self.register(Callback::Rejection(Box::new(callback)));
    }

    /// Why the system gives no file events, for as long as it gives none.
    ///
    /// Meanwhile the periodic check finds changes, and asks for events again. The
    /// first such failure is also logged as a warning.
    pub fn events_error(&self) -> Option<Arc<io::Error>> {
        self.published.lock().events_error.clone()
    }

    fn register(&self, callback: Callback<T>) {
        self.published.lock().callbacks.push(callback);
        self.running.0.summon();
    }
}

impl<T> Clone for Watcher<T> {
    fn clone(&self) -> Self {
        Self {
            published: Arc::clone(&self.published),
            running: Arc::clone(&self.running),
        }
    }
}

/// Leaves out the value, which may be large or secret.
impl<T> fmt::Debug for Watcher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher")
            .field("version", &self.current().number())
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}

struct StopOnDrop(Arc<Inbox>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

type Handler<A> = Box<dyn FnMut(&A) + Send>;

pub(super) enum Callback<T> {
    Version(Handler<Version<T>>),
    Rejection(Handler<FileError>),
}

impl<T> Callback<T> {
    pub(super) fn version(&mut self, version: &Version<T>) {
        if let Self::Version(callback) = self {
            callback(version);
        }
    }

    pub(super) fn rejection(&mut self, error: &FileError) {
        if let Self::Rejection(callback) = self {
            callback(error);
        }
    }
}

/// What the watcher's thread shares with handles and streams.
pub(super) struct Published<T> {
    current: ArcSwap<Loaded<T>>,
    /// Notified after a new version, and at the stop.
    pub(super) changed: Event,
    status: Mutex<Status<T>>,
}

struct Status<T> {
    state: WatchState,
    events_error: Option<Arc<io::Error>>,
    /// Registered, and not yet taken by the watcher's thread.
    callbacks: Vec<Callback<T>>,
    stopped: bool,
}

impl<T> Published<T> {
    pub(super) fn new(first: Loaded<T>) -> Self {
        Self {
            current: ArcSwap::from_pointee(first),
            changed: Event::new(),
            status: Mutex::new(Status {
                state: WatchState::Current,
                events_error: None,
                callbacks: Vec::new(),
                stopped: false,
            }),
        }
    }

    pub(super) fn current(&self) -> Version<T> {
        Version(self.current.load_full())
    }

    pub(super) fn set_current(&self, version: &Version<T>) {
        self.current.store(Arc::clone(&version.0));
    }

    pub(super) fn set_state(&self, state: WatchState) {
        // It may hold the user's error, so it is dropped once the lock is released.
        let _old = mem::replace(&mut self.lock().state, state);
    }

    pub(super) fn set_events_error(&self, error: Option<Arc<io::Error>>) {
        self.lock().events_error = error;
    }

    pub(super) fn take_callbacks(&self) -> Vec<Callback<T>> {
        mem::take(&mut self.lock().callbacks)
    }

    pub(super) fn stop(&self) {
        self.lock().stopped = true;
        self.changed.notify(usize::MAX);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.lock().stopped
    }

    fn lock(&self) -> MutexGuard<'_, Status<T>> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
