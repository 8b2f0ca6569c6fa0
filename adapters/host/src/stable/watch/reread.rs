//! Has every watcher in the process read its files again.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::inbox::{Inbox, now};

/// How long a file that will not settle can keep reload hooks waiting.
const PATIENCE: Duration = Duration::from_secs(2);

static WATCHERS: Mutex<Vec<Weak<Inbox>>> = Mutex::new(Vec::new());

pub(super) fn register(inbox: &Arc<Inbox>) {
    let mut watchers = watchers();
    if watchers.len() == watchers.capacity() {
        watchers.retain(|inbox| inbox.strong_count() > 0);
    }
    watchers.push(Arc::downgrade(inbox));
}

/// The request that was made of each watcher.
#[derive(Clone)]
pub(crate) struct Reread(Arc<[(Weak<Inbox>, u64)]>);

impl Reread {
    pub(crate) fn everything() -> Self {
        let ask = |inbox: &Weak<Inbox>| Some((inbox.clone(), inbox.upgrade()?.ask_reread()));
        Self(watchers().iter().filter_map(ask).collect())
    }

    /// Blocks until each watcher has loaded or refused what it found.
    pub(crate) fn wait(&self) {
        let deadline = now() + PATIENCE;
        for (inbox, request) in &*self.0 {
            if let Some(inbox) = inbox.upgrade() {
                inbox.wait_for_reread(*request, deadline);
            }
        }
    }
}

fn watchers() -> MutexGuard<'static, Vec<Weak<Inbox>>> {
    WATCHERS.lock().unwrap_or_else(PoisonError::into_inner)
}
