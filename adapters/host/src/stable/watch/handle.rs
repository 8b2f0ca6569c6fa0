//! The handle that a user holds, and what the watcher's thread publishes to it.

use std::sync::Arc;
use std::{fmt, io};

use tidegate_core::__private::feed;
use tidegate_core::Live;

use super::inbox::Inbox;
use super::published::{Callback, Published, WatchState};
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
    /// Every call, the first included, is made on the watcher's thread, inside the runtime that it
    /// was started with, and nothing is loaded until it returns. [`current`](Self::current) already
    /// gives the version by then. A panic is contained, and the callback stays for the life of the
    /// watcher.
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
        self.running.0.interrupt();
    }
}

impl<T: Send + Sync + 'static> Watcher<T> {
    /// A value that is always `part` of the current version, for a policy, a plan or a restart
    /// budget to follow. It keeps the file watched. `part` is called as for
    /// [`on_version`](Self::on_version).
    pub fn map<U: Send + Sync + 'static>(
        &self,
        part: impl Fn(&Version<T>) -> U + Send + 'static,
    ) -> Live<U> {
        let first = self.current();
        let (live, first) = (Live::new(part(&first)), first.number());
        let set = feed(&live, self.clone());
        self.on_version(move |version| {
            if version.number() != first {
                set(part(version));
            }
        });
        live
    }

    /// [`map`](Self::map) for the whole value.
    pub fn live(&self) -> Live<T>
    where
        T: Clone,
    {
        self.map(|version| T::clone(version))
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
