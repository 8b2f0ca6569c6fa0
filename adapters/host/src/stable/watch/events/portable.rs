//! Events through notify, on systems that do not report when a writer closes a file.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use notify::event::ModifyKind;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tidegate_core::stable::Activity;

use crate::stable::stamp::Identity;
use crate::stable::watch::inbox::Inbox;
use crate::stable::watch::route::Route;

/// The watches on a set of folders. Dropping it ends them, and the thread that serves them.
pub(in crate::stable::watch) struct Events {
    inbox: Arc<Inbox>,
    watcher: Option<RecommendedWatcher>,
    watched: Vec<(PathBuf, Identity)>,
}

impl Events {
    pub(in crate::stable::watch) fn new(inbox: Arc<Inbox>) -> Self {
        Self {
            inbox,
            watcher: None,
            watched: Vec::new(),
        }
    }

    /// Watches the folders of `routes` and no others, and returns whether all were still there.
    pub(in crate::stable::watch) fn watch(&mut self, routes: &[&Route]) -> io::Result<bool> {
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            none => {
                let inbox = Arc::clone(&self.inbox);
                let watcher = notify::recommended_watcher(move |event| deliver(&inbox, event));
                none.insert(watcher.map_err(to_io)?)
            }
        };
        // Each is renewed, since notify drops a watch by itself when its folder is moved or
        // removed.
        for (path, _) in &self.watched {
            // It fails if the watch has gone already.
            let _ = watcher.unwatch(path);
        }
        self.watched = Route::folders_of(routes);
        let (mut all_there, mut failure) = (true, None);
        for (path, _) in &self.watched {
            let watched = watcher.watch(path, RecursiveMode::NonRecursive);
            match watched.map_err(to_io) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => all_there = false,
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(all_there), Err)
    }

    /// These events say no more than a file's stamp, so none is worth waiting for.
    pub(in crate::stable::watch) fn catch_up(&self) {}
}

fn deliver(inbox: &Inbox, event: notify::Result<Event>) {
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
        return inbox.record_loss();
    };
    let activity = match event.kind {
        // Reads, the watcher's own among them.
        EventKind::Access(_) => return,
        EventKind::Create(_) | EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)) => {
            Activity::Replaced
        }
        _ => Activity::Touched,
    };
    for name in &event.paths {
        inbox.record(name, activity);
    }
}

fn to_io(error: notify::Error) -> io::Error {
    match error.kind {
        notify::ErrorKind::Io(error) => error,
        notify::ErrorKind::PathNotFound => io::ErrorKind::NotFound.into(),
        _ => io::Error::other(error.to_string()),
    }
}
