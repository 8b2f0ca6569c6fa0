//! Events straight from inotify.

use std::ffi::OsStr;
use std::mem::{self, MaybeUninit};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, Event, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tidegate_core::stable::Activity;

use super::handles::{Access, Handles};
use crate::stable::watch::inbox::{Inbox, now};
use crate::stable::watch::route::Route;

/// The rest between batches, in which the kernel merges a torrent of writes into one event.
const PAUSE: Duration = Duration::from_millis(2);

/// How much of the queue is read at a time.
const BUFFER: usize = 16 << 10;

/// No event is longer: a header, and a name with its padding.
const LONGEST_EVENT: usize = 16 + 256;

/// `EXCL_UNLINK` silences a deleted file, whose close would be reported under its successor's name.
const FOLDER: WatchFlags = WatchFlags::ALL_EVENTS
    .difference(WatchFlags::ACCESS)
    .union(WatchFlags::EXCL_UNLINK)
    .union(WatchFlags::ONLYDIR);

/// The kernel merges an event into an identical one just before it, which would spoil the count of
/// handles. A watch on the file itself puts an event of its own after each open and close.
const SEPARATOR: WatchFlags = WatchFlags::OPEN
    .union(WatchFlags::CLOSE)
    .union(WatchFlags::DONT_FOLLOW)
    .union(WatchFlags::MASK_ADD);

const NAME_CHANGED: ReadFlags = ReadFlags::CREATE
    .union(ReadFlags::DELETE)
    .union(ReadFlags::MOVED_FROM)
    .union(ReadFlags::MOVED_TO);

const FOLDER_GONE: ReadFlags = ReadFlags::DELETE_SELF
    .union(ReadFlags::MOVE_SELF)
    .union(ReadFlags::IGNORED);

/// The watches on a set of folders. Dropping it ends them, and the thread that serves them.
pub(in crate::stable::watch) struct Events {
    inbox: Arc<Inbox>,
    listener: Option<Arc<Listener>>,
}

impl Events {
    pub(in crate::stable::watch) fn new(inbox: Arc<Inbox>) -> Self {
        Self {
            inbox,

            listener: None,
        }
    }

    /// Watches the folders of `routes` and no others, and returns whether all were still there.
    pub(in crate::stable::watch) fn watch(&mut self, routes: &[&Route]) -> io::Result<bool> {
        match &mut self.listener {
            Some(listener) => listener,
            none => none.insert(Listener::start(Arc::clone(&self.inbox))?),
        }
        .watch(routes)
    }

    /// Delivers every event that has happened by now, without waiting for the queue to empty.
    pub(in crate::stable::watch) fn catch_up(&self) {
        if let Some(listener) = &self.listener {
            listener.deliver_queued();
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        if let Some(listener) = &self.listener {
            // Only a full counter refuses a write, and this is the first.
            let _ = rustix::io::write(&listener.stop, &1_u64.to_ne_bytes());
        }
    }
}

struct Listener {
    inbox: Arc<Inbox>,
    queue: OwnedFd,
    stop: OwnedFd,
    /// Held while the queue is read, which keeps events in order.
    watches: Mutex<Watches>,
}

#[derive(Default)]
struct Watches {
    /// Every watch descriptor in use.
    all: Vec<i32>,
    /// Two paths share a descriptor if they are mounts of one folder.
    folders: Vec<(i32, PathBuf)>,
    files: Vec<File>,
}

struct File {
    /// The descriptor of its folder.
    folder: i32,
    path: PathBuf,
    handles: Handles,
}

impl Listener {
    fn start(inbox: Arc<Inbox>) -> io::Result<Arc<Self>> {
        let listener = Arc::new(Self {
            inbox,
            queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
            watches: Mutex::default(),
        });
        let shared = Arc::clone(&listener);
        thread::Builder::new()
            .name("tidegate-events".into())
            .spawn(move || shared.run())?;
        Ok(listener)
    }

    fn run(&self) {
        loop {
            let mut ready = [&self.stop, &self.queue].map(|fd| PollFd::new(fd, PollFlags::IN));
            if poll(&mut ready, None).is_ok() && !ready[0].revents().is_empty() {
                return;
            }
            self.deliver_queued();
            thread::sleep(PAUSE);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Watches> {
        self.watches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A watch that is still wanted keeps its descriptor, and so has no gap.
    fn watch(&self, routes: &[&Route]) -> io::Result<bool> {
        let mut watches = self.lock();
        let old = mem::take(&mut *watches);
        let (mut all_there, mut failure) = (true, None);
        for (path, _) in Route::folders_of(routes) {
            match inotify::add_watch(&self.queue, &path, FOLDER) {
                Ok(folder) => {
                    watches.all.push(folder);
                    watches.folders.push((folder, path));
                }
                Err(Errno::NOENT | Errno::NOTDIR) => all_there = false,
                Err(Errno::NOSPC) => {
                    let cause = "the limit on inotify watches has been reached";
                    failure = Some(io::Error::new(io::ErrorKind::QuotaExceeded, cause));
                }
                Err(error) => failure = Some(error.into()),
            }
        }
        for path in routes.iter().map(|route| &route.end) {
            let mut folders = watches.folders.iter();
            let Some(&(folder, _)) = folders.find(|(_, known)| path.parent() == Some(known)) else {
                continue;
            };
            let same = |file: &&File| file.folder == folder && file.path == *path;
            let known = old.files.iter().find(same);
            watches.files.push(File {
                folder,
                path: path.clone(),
                handles: known.map(|file| file.handles).unwrap_or_default(),
            });
            // The file may be missing, and the folder's events are enough to follow it.
            let separator = inotify::add_watch(&self.queue, path, SEPARATOR);
            watches.all.extend(separator);
        }
        for &unwanted in old.all.iter().filter(|old| !watches.all.contains(old)) {
            // It fails if the watch has gone already.
            let _ = inotify::remove_watch(&self.queue, unwanted);
        }
        failure.map_or(Ok(all_there), Err)
    }

    /// Reads about as much as is queued now, however fast more arrives.
    fn deliver_queued(&self) {
        let mut watches = self.lock();
        let Ok(queued) = rustix::io::ioctl_fionread(&self.queue) else {
            return self.inbox.record_loss();
        };
        // A read that leaves events behind has no room for the next, even allowing for alignment.
        let mut reads = queued.div_ceil((BUFFER - 2 * LONGEST_EVENT) as u64);
        let mut buffer = [MaybeUninit::uninit(); BUFFER];
        let mut reader = inotify::Reader::new(&self.queue, &mut buffer);
        while reads > 0 {
            match reader.next() {
                Ok(event) => watches.deliver(&event, &self.inbox),
                Err(Errno::AGAIN) => return,
                Err(_) => return self.inbox.record_loss(),
            }
            reads -= u64::from(reader.is_buffer_empty());
        }
    }
}

impl Watches {
    fn deliver(&mut self, event: &Event<'_>, inbox: &Inbox) {
        let (flags, source) = (event.events(), event.wd());
        let name = event.file_name().map(|name| name.to_bytes());
        match name.map(OsStr::from_bytes) {
            None if flags.contains(ReadFlags::QUEUE_OVERFLOW) => {
                for file in &mut self.files {
                    file.handles = Handles::default();
                }
                inbox.record_loss();
            }
            None if flags.intersects(FOLDER_GONE) => {
                // Whatever happens in it from now on does not happen at these paths.
                self.files.retain(|file| file.folder != source);
                for (_, path) in self.folders.extract_if(.., |(folder, _)| *folder == source) {
                    inbox.record(&path, Activity::Replaced);
                }
            }
            None => {}
            Some(name) if flags.intersects(NAME_CHANGED) => {
                for file in self.files_named(source, name) {
                    file.handles = Handles::default();
                }
                for (_, path) in self.folders.iter().filter(|(folder, _)| *folder == source) {
                    inbox.record(&path.join(name), Activity::Replaced);
                }
            }
            Some(name) => {
                for file in self.files_named(source, name) {
                    let activity = access(flags).map_or(Some(Activity::Touched), |access| {
                        file.handles.record(now(), access)
                    });
                    if let Some(activity) = activity {
                        inbox.record(&file.path, activity);
                    }
                }
            }
        }
    }

    fn files_named(&mut self, folder: i32, name: &OsStr) -> impl Iterator<Item = &mut File> {
        let files = self.files.iter_mut();
        files.filter(move |file| file.folder == folder && file.path.file_name() == Some(name))
    }
}

fn access(flags: ReadFlags) -> Option<Access> {
    [
        (ReadFlags::MODIFY, Access::Wrote),
        (ReadFlags::OPEN, Access::Opened),
        (ReadFlags::CLOSE_WRITE, Access::ClosedWritable),
        (ReadFlags::CLOSE_NOWRITE, Access::ClosedReadOnly),
    ]
    .into_iter()
    .find_map(|(flag, access)| flags.contains(flag).then_some(access))
}
