//! Parses what has settled, and publishes the result.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tidegate_core::__private::{Chain, log};
use tidegate_core::Digest;
use tidegate_core::runtime::Panic;
use tidegate_core::time::Instant;

use super::follower::Contents;
use super::inbox::now;
use super::parser::Parser;
use super::published::{Callback, Published};
use super::version::Loaded;
use super::{Version, WatchState};
use crate::stable::{FileError, FileErrorKind, FileOptions};

/// The pauses before the parser is given a file that it refused once more. They double.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub(super) struct Loader<T> {
    names: Vec<PathBuf>,
    options: FileOptions,
    parser: Parser<T>,
    pub(super) published: Arc<Published<T>>,
    callbacks: Vec<Callback<T>>,
    /// What was last refused, with its digest if it could be read, until something is accepted.
    rejection: Option<(FileError, Option<Digest>)>,
    /// When to read it again, and the pause that leads up to that.
    pub(super) retry: Option<(Instant, Duration)>,
    /// Whether optional files have yet to be loaded, so that their absence is no failure.
    awaiting_first: bool,
}

impl<T> Loader<T> {
    /// Makes version 1 of `first`.
    pub(super) fn new(
        names: Vec<PathBuf>,
        options: FileOptions,
        mut parser: Parser<T>,
        first: Result<Contents, FileError>,
    ) -> Result<Self, FileError> {
        let (value, digest, absence) = match first {
            Ok(Contents { readings, digest }) => {
                (parser.load(&names, &readings, &options)?, digest, None)
            }
            Err(error) if error.is_missing() && options.watch.optional => {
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
        Ok(Self {
            names,
            options,
            parser,
            published,
            callbacks: Vec::new(),
            rejection: None,
            retry: None,
            awaiting_first: absence.is_some(),
        })
    }

    pub(super) fn load(&mut self, contents: &Contents) {
        let (old, names, options) = (self.published.current(), &self.names, &self.options);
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

    pub(super) fn reject(&mut self, error: FileError, digest: Option<Digest>) {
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
    pub(super) fn adopt_callbacks(&mut self) {
        for mut callback in self.published.take_callbacks() {
            contain(|| callback.version(&self.published.current()));
            if let Some((error, _)) = &self.rejection {
                contain(|| callback.rejection(error));
            }
            self.callbacks.push(callback);
        }
    }
}

impl<T> Drop for Loader<T> {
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
