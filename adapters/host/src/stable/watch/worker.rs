//! The watcher's thread: parses what has settled, and publishes the result.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tidegate_core::__private::{Chain, log};
use tidegate_core::Digest;
use tidegate_core::runtime::{Panic, RuntimeHandle, Spawner};
use tidegate_core::time::Instant;

use super::follower::{Cause, Contents, Follower, Turn};
use super::inbox::now;
use super::parser::Parser;
use super::published::{Callback, Published};
use super::version::Loaded;
use super::{Version, WatchState, Watcher, listing, reread};
use crate::stable::{FileError, FileErrorKind, FileOptions};

/// The pauses before the parser is given a file that it refused once more. They double.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Makes the first load on this thread, and leaves the later ones to a new thread inside `runtime`.
pub(super) fn start<T: Send + Sync + 'static>(
    runtime: RuntimeHandle,
    names: Vec<PathBuf>,
    options: FileOptions,
    mut parser: Parser<T>,
) -> Result<Watcher<T>, FileError> {
    let mut follower = Follower::new(names.clone(), options)?;
    let (value, digest, absence) = match first_contents(&mut follower) {
        Ok(Contents { readings, digest }) => (
            parser.load(&names, &readings, &follower.options)?,
            digest,
            None,
        ),
        Err(error) if error.is_missing() && follower.options.watch.optional => {
            (parser.load_nothing(&names)?, Digest::of(b""), Some(error))
        }
        Err(error) => return Err(error),
    };
    let published = Arc::new(Published::new(Loaded {
        number: 1,
        digest,
        value,
    }));
    if let Some(absence) = &absence {
        published.set_state(WatchState::Missing(absence.path().to_owned()));
    }
    listing::register(&names, &published);
    reread::register(&follower.inbox);
    let watcher = Watcher::new(Arc::clone(&published), Arc::clone(&follower.inbox));
    let mut worker = Worker {
        follower,
        parser,
        published,
        callbacks: Vec::new(),
        rejection: None,
        retry: None,
        awaiting_first: absence.is_some(),
        warned: false,
    };
    worker.publish_events_error();
    thread::Builder::new()
        .name("tidegate-watch".into())
        .spawn(move || runtime.in_context(Box::new(|| worker.run())))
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
            Turn::Passing(contents, _) => {
                follower.inbox.interrupt();
                return Ok(contents);
            }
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

struct Worker<T> {
    follower: Follower,
    parser: Parser<T>,
    published: Arc<Published<T>>,
    callbacks: Vec<Callback<T>>,
    /// What was last refused, with its digest if it could be read, until something is accepted.
    rejection: Option<(FileError, Option<Digest>)>,
    /// When to read it again, and the pause that leads up to that.
    retry: Option<(Instant, Duration)>,
    /// Whether optional files have yet to be loaded, so that their absence is no failure.
    awaiting_first: bool,
    warned: bool,
}

impl<T> Worker<T> {
    fn run(mut self) {
        let interval = self.follower.options.watch.check_interval;
        let (mut deadline, mut resting, mut rereads) = (now() + interval, true, 0);
        while self.follower.inbox.wait(deadline, resting) {
            self.adopt_callbacks();
            let asked = self.follower.inbox.lock().rereads_asked;
            if asked > rereads || self.retry.is_some_and(|(at, _)| at <= now()) {
                self.follower.forget();
            }
            let turn = self.follower.turn();
            self.publish_events_error();
            match turn {
                Turn::Settling(settling) => {
                    self.published.set_state(WatchState::Settling);
                    (deadline, resting) = (settling.next_turn, false);
                    continue;
                }
                Turn::Passing(contents, settling) => {
                    self.load(&contents);
                    (deadline, resting) = (settling.next_turn, false);
                    continue;
                }
                Turn::Settled(Ok(contents)) => self.load(&contents),
                Turn::Settled(Err(error)) => self.reject(error, None),
                Turn::Unchanged => {}
            }
            rereads = asked;
            self.follower.inbox.finish_reread(rereads);
            let retry_at = self.retry.map_or(Instant::NEVER, |(at, _)| at);
            (deadline, resting) = (retry_at.min(now() + interval), true);
        }
    }

    fn load(&mut self, contents: &Contents) {
        let (old, Follower { names, options, .. }) = (self.published.current(), &self.follower);
        if contents.digest != old.digest() {
            let value = match self.parser.load(names, &contents.readings, options) {
                Ok(value) => value,
                Err(error) => return self.reject(error, Some(contents.digest)),
            };
            let new = Version(Arc::new(Loaded {
                number: old.number() + 1,
                digest: contents.digest,
                value,
            }));
            self.published.set_current(&new);
            self.awaiting_first = false;
            log!(INFO, paths = names, version = new.number(), "reloaded");
            for callback in &mut self.callbacks {
                contain(|| callback.version(&new));
            }
        }
        (self.rejection, self.retry) = (None, None);
        self.published.set_state(WatchState::Current);
        self.published.changed.notify(usize::MAX);
        contain(|| drop(old));
    }

    fn reject(&mut self, error: FileError, digest: Option<Digest>) {
        if self.awaiting_first && error.is_missing() {
            (self.rejection, self.retry) = (None, None);
            return self
                .published
                .set_state(WatchState::Missing(error.path().to_owned()));
        }
        let known = self
            .rejection
            .as_ref()
            .filter(|(_, known)| *known == digest);
        let pause = match self.retry.filter(|_| known.is_some()) {
            Some((_, pause)) => (pause * 2).min(LONGEST_RETRY),
            None => FIRST_RETRY,
        };
        // Only the user's code can think again about the same bytes.
        let may_change = matches!(error.kind(), FileErrorKind::Invalid(_));
        self.retry = may_change.then(|| (now() + pause, pause));
        if known.is_none_or(|(known, _)| known.to_string() != error.to_string()) {
            log!(WARN, error = Chain(&error), "keeping the last good version");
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
        if let Some(error) = &error
            && !std::mem::replace(&mut self.warned, true)
        {
            log!(
                WARN,
                paths = self.follower.names,
                error = Chain(&**error),
                check_interval = self.follower.options.watch.check_interval,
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
    if let Err(panic) = Panic::catch(run) {
        log!(
            ERROR,
            panic = panic.message(),
            "a watcher's callback or value panicked"
        );
    }
}
