//! The watcher's thread: parses what has settled, and publishes the result.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use tidegate_core::Digest;
use tidegate_core::runtime::Panic;
use tidegate_core::stable::Reading;

use super::follower::{Cause, Contents, Follower, Turn};
use super::handle::{Callback, Published};
use super::inbox::now;
use super::versions::Loaded;
use super::{Version, WatchState, Watcher};
use crate::stable::{FileError, FileErrorKind, FileOptions, proof};

/// The user's parser, over the readings of every file in order.
pub(super) type Parser<T> = Box<dyn FnMut(&[Reading<Vec<u8>>]) -> Result<T, FileErrorKind> + Send>;

/// Makes the first load on this thread, and leaves the later ones to a new thread.
pub(super) fn start<T: Send + Sync + 'static>(
    names: Vec<PathBuf>,
    options: FileOptions,
    mut parser: Parser<T>,
) -> Result<Watcher<T>, FileError> {
    let mut follower = Follower::new(names.clone(), options)?;
    let contents = first_contents(&mut follower)?;
    let published = Arc::new(Published::new(Loaded {
        number: 1,
        digest: contents.digest,
        value: parse(&follower, &mut parser, &contents)?,
    }));
    let watcher = Watcher::new(Arc::clone(&published), Arc::clone(&follower.inbox));
    let mut worker = Worker {
        follower,
        parser,
        published,
        callbacks: Vec::new(),
        rejection: None,
        warned: false,
    };
    worker.publish_events_error();
    thread::Builder::new()
        .name("tidegate-watch".into())
        .spawn(move || worker.run())
        .map_err(|error| FileError::of_set(&names, FileErrorKind::Unwatchable(error)))?;
    Ok(watcher)
}

fn first_contents(follower: &mut Follower) -> Result<Contents, FileError> {
    let began = now();
    let mut limit = follower.options.wait_limit();
    let with_writer = limit.saturating_add(follower.options.watch.open_writer_limit);
    loop {
        // From the start of the turn, so that a slow machine does not fail a file that is still.
        let waited = now() - began;
        let settling = match follower.turn() {
            Turn::Settled(contents) => return contents,
            Turn::Settling(settling) => settling,
            Turn::Unchanged => unreachable!("nothing has settled yet"),
        };
        match settling.cause {
            Cause::OpenWriter if waited <= with_writer => limit = with_writer,
            _ if waited <= limit => {}
            Cause::Refused(error) => return Err(error),
            Cause::Changing | Cause::OpenWriter => {
                let name = &follower.names[settling.file];
                return Err(FileError::new(name, FileErrorKind::StillChanging { limit }));
            }
        }
        follower.inbox.wait(settling.next_turn, false);
    }
}

fn parse<T>(
    follower: &Follower,
    parser: &mut Parser<T>,
    contents: &Contents,
) -> Result<T, FileError> {
    for (name, reading) in follower.names.iter().zip(&contents.readings) {
        if reading.bytes().is_empty() && !follower.options.watch.allow_empty {
            return Err(FileError::new(name, FileErrorKind::Empty));
        }
        proof::check(reading.bytes(), &follower.options)
            .map_err(|kind| FileError::new(name, kind))?;
    }
    parser(&contents.readings).map_err(|kind| FileError::of_set(&follower.names, kind))
}

struct Worker<T> {
    follower: Follower,
    parser: Parser<T>,
    published: Arc<Published<T>>,
    callbacks: Vec<Callback<T>>,
    /// What was last refused, with its digest if it could be read, until something is accepted.
    rejection: Option<(FileError, Option<Digest>)>,
    warned: bool,
}

impl<T> Worker<T> {
    fn run(mut self) {
        let interval = self.follower.options.watch.check_interval;
        let (mut deadline, mut resting) = (now() + interval, true);
        while self.follower.inbox.wait(deadline, resting) {
            self.adopt_callbacks();
            let turn = self.follower.turn();
            self.publish_events_error();
            match turn {
                Turn::Settling(settling) => {
                    self.published.set_state(WatchState::Settling);
                    (deadline, resting) = (settling.next_turn, false);
                    continue;
                }
                Turn::Settled(Ok(contents)) => self.load(&contents),
                Turn::Settled(Err(error)) => self.reject(error, None),
                Turn::Unchanged => {}
            }
            (deadline, resting) = (now() + interval, true);
        }
    }

    fn load(&mut self, contents: &Contents) {
        let old = self.published.current();
        if contents.digest != old.digest() {
            let value = match parse(&self.follower, &mut self.parser, contents) {
                Ok(value) => value,
                Err(error) => return self.reject(error, Some(contents.digest)),
            };
            let new = Version(Arc::new(Loaded {
                number: old.number() + 1,
                digest: contents.digest,
                value,
            }));
            self.published.set_current(&new);
            #[cfg(feature = "tracing")]
            tracing::info!(paths = ?self.follower.names, version = new.number(), "reloaded");
            for callback in &mut self.callbacks {
                contain(|| callback.version(&new));
            }
        }
        self.rejection = None;
        self.published.set_state(WatchState::Current);
        self.published.changed.notify(usize::MAX);
        contain(|| drop(old));
    }

    fn reject(&mut self, error: FileError, digest: Option<Digest>) {
        let repeated = self
            .rejection
            .as_ref()
            .is_some_and(|(known, known_digest)| {
                *known_digest == digest && known.to_string() == error.to_string()
            });
        if !repeated {
            #[cfg(feature = "tracing")]
            tracing::warn!(error = ?error.to_string(), "keeping the last good version");
            for callback in &mut self.callbacks {
                contain(|| callback.rejection(&error));
            }
        }
        self.published.set_state(if error.is_missing() {
            WatchState::Missing(error.path().to_owned())
        } else {
            WatchState::Rejected(error.clone())
        });
        self.rejection = Some((error, digest));
    }

    /// Brings each new callback up to date, so that nothing falls before its registration.
    fn adopt_callbacks(&mut self) {
        for mut callback in self.published.take_callbacks() {
            contain(|| callback.version(&self.published.current()));
            if let Some((error, _)) = &self.rejection {
                contain(|| callback.rejection(error));
            }
            self.callbacks.push(callback);
        }
    }

    fn publish_events_error(&mut self) {
        let error = self.follower.events_error.clone();
        if let Some(_error) = &error
            && !std::mem::replace(&mut self.warned, true)
        {
            #[cfg(feature = "tracing")]
            tracing::warn!(
                paths = ?self.follower.names,
                error = ?_error.to_string(),
                check_interval = ?self.follower.options.watch.check_interval,
                "file events are unavailable; relying on the periodic check",
            );
        }
        self.published.set_events_error(error);
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.published.stop();
    }
}

/// Runs user code whose failure must not end the watcher.
fn contain(run: impl FnOnce()) {
    if let Err(_panic) = Panic::catch(run) {
        #[cfg(feature = "tracing")]
        tracing::error!(panic = ?_panic.message(), "a watcher's callback or value panicked");
    }
}
