//! File events from the system, when it has any to give.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventHandler, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tidegate_core::stable::Activity;

use super::inbox::Inbox;
use crate::stable::stamp::Identity;

/// Only inotify reports that a writer has closed a file.
const INOTIFY: bool = cfg!(any(target_os = "linux", target_os = "android"));

/// How long the event thread rests while one file is written over and over.
const PAUSE: Duration = Duration::from_millis(2);

/// The watches on a set of folders. Dropping it ends them, and the thread that serves them.
pub(super) struct Events {
    inbox: Arc<Inbox>,
    /// Forbids pauses. notify serves a request, or stops, only once it has run out of events.
    hurry: Arc<AtomicBool>,
    watcher: Option<RecommendedWatcher>,
    watched: Vec<(PathBuf, Identity)>,
}

impl Events {
    pub(super) fn new(inbox: Arc<Inbox>) -> Self {
        Self {
            inbox,
            hurry: Arc::default(),
            watcher: None,
            watched: Vec::new(),
        }
    }

    /// Watches `folders` and no others, and returns whether all of them were still there.
    ///
    /// A watch that exists is renewed without a gap, since notify drops one by itself when its
    /// folder, or another that had the same name, is moved or removed.
    pub(super) fn watch(&mut self, folders: Vec<(PathBuf, Identity)>) -> io::Result<bool> {
        self.hurried(|events| events.move_watches(folders))
    }

    fn move_watches(&mut self, folders: Vec<(PathBuf, Identity)>) -> io::Result<bool> {
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            none => none.insert(start(&self.inbox, &self.hurry).map_err(to_io)?),
        };
        for (path, _) in self.watched.iter().filter(|old| !folders.contains(old)) {
            // It fails if the watch has gone already.
            let _ = watcher.unwatch(path);
        }
        let (mut all_there, mut failure) = (true, None);
        for folder @ (path, _) in &folders {
            // Elsewhere a second watch would double the first.
            if !INOTIFY && self.watched.contains(folder) {
                let _ = watcher.unwatch(path);
            }
            match watcher
                .watch(path, RecursiveMode::NonRecursive)
                .map_err(to_io)
            {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => all_there = false,
                Err(error) => failure = Some(error),
            }
        }
        self.watched = folders;
        failure.map_or(Ok(all_there), Err)
    }

    /// Lets the event thread catch up with the kernel, should it have been kept off the processor.
    pub(super) fn catch_up(&mut self) {
        // With inotify this changes nothing, and is answered after the events that came before it.
        if INOTIFY {
            self.hurried(|events| events.watcher.as_mut()?.configure(Config::default()).ok());
        }
    }

    fn hurried<T>(&mut self, request: impl FnOnce(&mut Self) -> T) -> T {
        self.hurry.store(true, Relaxed);
        let answer = request(self);
        self.hurry.store(false, Relaxed);
        answer
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.hurry.store(true, Relaxed);
    }
}

/// Runs on notify's thread.
struct Handler {
    inbox: Arc<Inbox>,
    hurry: Arc<AtomicBool>,
    previous: Option<Event>,
}

impl EventHandler for Handler {
    fn handle_event(&mut self, event: notify::Result<Event>) {
        let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
            return self.inbox.record_loss();
        };
        let activity = activity(event.kind);
        if let Some(activity) = activity {
            for name in &event.paths {
                self.inbox.record(name, activity);
            }
        }
        // The kernel merges an event with an identical one that is still queued. So a repeat shows
        // that there is no backlog, and a pause turns a torrent of writes into one event.
        let repeated =
            activity == Some(Activity::Written) && self.previous.as_ref() == Some(&event);
        self.previous = Some(event);
        if repeated && !self.hurry.load(Relaxed) {
            thread::sleep(PAUSE);
        }
    }
}

fn start(inbox: &Arc<Inbox>, hurry: &Arc<AtomicBool>) -> notify::Result<RecommendedWatcher> {
    let mut watcher = notify::recommended_watcher(Handler {
        inbox: Arc::clone(inbox),
        hurry: Arc::clone(hurry),
        previous: None,
    })?;
    // notify does not report that its thread failed to start, and then panics when used or dropped.
    if INOTIFY && watcher.configure(Config::default()).is_err() {
        std::mem::forget(watcher);
        return Err(notify::Error::generic(
            "no thread could be started for them",
        ));
    }
    Ok(watcher)
}

fn activity(kind: EventKind) -> Option<Activity> {
    Some(match kind {
        EventKind::Access(AccessKind::Close(AccessMode::Write)) => Activity::Closed,
        // Reads, the watcher's own among them.
        EventKind::Access(_) => return None,
        EventKind::Modify(ModifyKind::Data(_)) if INOTIFY => Activity::Written,
        EventKind::Create(_) | EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)) => {
            Activity::Replaced
        }
        _ => Activity::Touched,
    })
}

fn to_io(error: notify::Error) -> io::Error {
    match error.kind {
        notify::ErrorKind::Io(error) => error,
        notify::ErrorKind::PathNotFound => io::ErrorKind::NotFound.into(),
        _ => io::Error::other(error.to_string()),
    }
}
