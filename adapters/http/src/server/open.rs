//! A server's open connections, for the one task that accepts them.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use atomic_waker::AtomicWaker;
use tidegate_core::time::Instant;

use super::link::Link;
use crate::lock;

#[derive(Default)]
pub(super) struct OpenConnections {
    /// By their addresses in memory.
    links: Mutex<HashMap<usize, Arc<Link>>>,
    acceptor: AtomicWaker,
    /// Whether a new connection is waiting for room.
    pub(super) crowded: AtomicBool,
}

/// One connection's place among the [`OpenConnections`].
pub(super) struct Registration {
    open: Arc<OpenConnections>,
    pub(super) link: Arc<Link>,
}

impl OpenConnections {
    pub(super) fn add(self: &Arc<Self>) -> Registration {
        let link = Arc::<Link>::default();
        lock(&self.links).insert(Arc::as_ptr(&link).addr(), link.clone());
        self.crowded.store(false, Ordering::Relaxed);
        let open = self.clone();
        Registration { open, link }
    }

    pub(super) fn count(&self) -> usize {
        lock(&self.links).len()
    }

    pub(super) async fn fewer_than(&self, limit: usize) {
        poll_fn(|cx| {
            self.acceptor.register(cx.waker());
            match self.count() < limit {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }

    /// The connections that could give way at `now`, the longest idle last.
    pub(super) fn spare(&self, now: Instant) -> Vec<Arc<Link>> {
        let links = lock(&self.links);
        let dated = links.values().map(|link| (link.spare_from(), link));
        let mut spare: Vec<_> = dated.filter(|(from, _)| *from <= now).collect();
        spare.sort_unstable_by_key(|(from, _)| std::cmp::Reverse(*from));
        spare.into_iter().map(|(_, link)| link.clone()).collect()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.open.links).remove(&Arc::as_ptr(&self.link).addr());
        self.open.acceptor.wake();
    }
}
