//! What the watcher's thread shares with handles and streams.

use super::Version;
use super::version::Loaded;
use crate::stable::FileError;
use arc_swap::ArcSwap;
use event_listener::Event;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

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

pub(super) struct Status<T> {
    pub(super) state: WatchState,
    pub(super) events_error: Option<Arc<io::Error>>,
    /// Registered, and not yet taken by the watcher's thread.
    pub(super) callbacks: Vec<Callback<T>>,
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

    pub(super) fn lock(&self) -> MutexGuard<'_, Status<T>> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
