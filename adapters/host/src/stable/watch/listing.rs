//! Every watcher in the process, for a service's status.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use super::published::{Published, WatchState};
use crate::lock;

type Listed = (Vec<PathBuf>, Weak<dyn AnyWatcher>);

static WATCHERS: Mutex<Vec<Listed>> = Mutex::new(Vec::new());

trait AnyWatcher: Send + Sync {
    /// `None` once it has stopped.
    fn standing(&self) -> Option<(u64, WatchState)>;
}

impl<T: Send + Sync> AnyWatcher for Published<T> {
    fn standing(&self) -> Option<(u64, WatchState)> {
        (!self.is_stopped()).then(|| (self.current().number(), self.lock().state.clone()))
    }
}

pub(super) fn register<T: Send + Sync + 'static>(paths: &[PathBuf], watcher: &Arc<Published<T>>) {
    let mut watchers = lock(&WATCHERS);
    if watchers.len() == watchers.capacity() {
        watchers.retain(|(_, watcher)| watcher.strong_count() > 0);
    }
    watchers.push((paths.into(), Arc::<Published<T>>::downgrade(watcher)));
}

/// The paths of each, the number of its version, and its state.
pub(crate) fn every_watcher() -> Vec<(Vec<PathBuf>, u64, WatchState)> {
    let watchers = lock(&WATCHERS).clone();
    let describe = |(paths, watcher): Listed| {
        let (version, state) = watcher.upgrade()?.standing()?;
        Some((paths, version, state))
    };
    watchers.into_iter().filter_map(describe).collect()
}
