//! A watcher that remembers everything it was shown.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidegate_host::stable::{FileError, FileOptions, Watcher};

use crate::support::eventually;

/// A config whose first half is a valid config too.
pub(crate) fn config(n: u32) -> String {
    format!("first = {n}\nlast = {n}\n")
}

/// With no periodic check, so that it cannot make up for a missed event.
pub(crate) fn events_only() -> FileOptions {
    FileOptions::new().check_interval(Duration::MAX)
}

#[track_caller]
pub(crate) fn reaches<T>(watcher: &Watcher<T>, state: &str) {
    eventually(state, || watcher.state().label() == state);
}

/// Collects a watcher's rejections.
pub(crate) fn rejections<T>(watcher: &Watcher<T>) -> impl Fn() -> Vec<FileError> + use<T> {
    let errors = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&errors);
    watcher.on_rejection(move |error| log.lock().unwrap().push(error.clone()));
    move || errors.lock().unwrap().clone()
}

/// Its parser accepts anything, so only the watcher can keep half a file out.
pub(crate) struct Witness {
    pub(crate) watcher: Watcher<String>,
    shown: Arc<Mutex<Vec<String>>>,
}

impl Witness {
    pub(crate) fn new(options: FileOptions, path: impl AsRef<Path>) -> Self {
        let shown = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&shown);
        let watcher = options.watch_blocking(path, move |text| {
            log.lock().unwrap().push(text.to_owned());
            Ok::<_, Infallible>(text.to_owned())
        });
        let watcher = watcher.unwrap();
        Self { watcher, shown }
    }

    #[track_caller]
    pub(crate) fn loads(&self, text: &str) {
        eventually(text, || *self.watcher.current() == text);
    }

    pub(crate) fn shown(&self) -> Vec<String> {
        self.shown.lock().unwrap().clone()
    }

    /// Checks that it was shown exactly the whole configs `0..=last`.
    #[track_caller]
    pub(crate) fn saw_each_up_to(&self, last: u32) {
        assert_eq!(self.shown(), (0..=last).map(config).collect::<Vec<_>>());
        assert_eq!(self.watcher.current().number(), u64::from(last) + 1);
    }
}
