//! Watching files that exist only in a simulation. They are always whole, so nothing has to settle.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use tidegate_core::runtime::{Runtime, RuntimeHandle};
use tidegate_core::stable::Reading;

use super::Watcher;
use super::follower::Contents;
use super::inbox::Inbox;
use super::loader::Loader;
use super::parser::Parser;
use crate::lock;
use crate::stable::{FileError, FileErrorKind, FileOptions};

/// The files that a simulated process can watch. Clones are the same files.
#[derive(Clone, Debug, Default)]
pub struct SimulatedFiles {
    contents: Arc<Mutex<BTreeMap<PathBuf, Vec<u8>>>>,
    watchers: Arc<Mutex<Vec<Weak<Inbox>>>>,
}

impl SimulatedFiles {
    /// Creates or replaces a file.
    pub fn write(&self, path: PathBuf, contents: Vec<u8>) {
        lock(&self.contents).insert(path, contents);
        let watchers = lock(&self.watchers).clone();
        for watcher in watchers.iter().filter_map(Weak::upgrade) {
            watcher.interrupt();
        }
    }

    pub(super) fn watch<T: Send + Sync + 'static>(
        self,
        runtime: &RuntimeHandle,
        names: Vec<PathBuf>,
        options: FileOptions,
        parser: Parser<T>,
    ) -> Result<Watcher<T>, FileError> {
        let inbox = Arc::new(Inbox::new(names.len(), &options));
        let mut loader = Loader::new(names.clone(), options, parser, self.read(&names))?;
        let watcher = Watcher::new(loader.published.clone(), inbox.clone());
        lock(&self.watchers).push(Arc::downgrade(&inbox));
        runtime.spawn(async move {
            while inbox.interrupted().await {
                loader.adopt_callbacks();
                match self.read(&names) {
                    Ok(contents) => loader.load(&contents),
                    Err(error) => loader.reject(error, None),
                }
            }
        });
        Ok(watcher)
    }

    fn read(&self, names: &[PathBuf]) -> Result<Contents, FileError> {
        let read = |name| {
            let missing = || FileErrorKind::Unreadable(io::ErrorKind::NotFound.into());
            let bytes = lock(&self.contents).get::<PathBuf>(name).cloned();
            bytes
                .map(Reading::new)
                .ok_or_else(|| FileError::new(name, missing()))
        };
        names
            .iter()
            .map(read)
            .collect::<Result<_, _>>()
            .map(Contents::of)
    }
}
