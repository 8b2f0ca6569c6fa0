//! The things that this process has, and that a successor would need.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use crate::lock;

/// An open socket.
#[cfg(unix)]
pub type Descriptor = std::os::fd::OwnedFd;
/// There are no hand-overs here.
#[cfg(not(unix))]
pub type Descriptor = std::convert::Infallible;

static OFFERS: Mutex<Vec<Weak<Item>>> = Mutex::new(Vec::new());

/// Something that a successor can take, until this and its clones are dropped.
#[derive(Clone)]
pub struct Offer(pub(super) Arc<Item>);

pub(super) struct Item {
    pub(super) key: String,
    /// A copy of a listening socket, until it is withdrawn.
    pub(super) socket: Mutex<Option<Descriptor>>,
    /// Whether the predecessor that it came from still serves on it.
    pub(super) is_on_loan: AtomicBool,
    /// Sends a connection to the successor that has taken it.
    pub(super) successor: OnceLock<Box<dyn Fn(Descriptor) + Send + Sync>>,
    arrivals: Mutex<(VecDeque<Descriptor>, Option<Waker>)>,
}

impl Offer {
    pub(crate) fn new(key: String, socket: Option<Descriptor>) -> Self {
        let item = Arc::new(Item {
            key,
            socket: Mutex::new(socket),
            is_on_loan: AtomicBool::new(false),
            successor: OnceLock::new(),
            arrivals: Mutex::default(),
        });
        let mut offers = lock(&OFFERS);
        offers.retain(|item| item.strong_count() > 0);
        offers.push(Arc::downgrade(&item));
        Self(item)
    }

    /// Whether a successor has taken over.
    pub fn is_taken(&self) -> bool {
        self.0.successor.get().is_some()
    }

    /// Whether another process serves on the socket: a predecessor still, or a successor already.
    pub fn is_shared(&self) -> bool {
        self.is_taken() || self.0.is_on_loan.load(Ordering::Acquire)
    }

    /// Closes the copy of the socket, which would keep it listening.
    pub fn withdraw(&self) {
        *lock(&self.0.socket) = None;
    }

    /// Gives the successor a connection that was accepted on the socket.
    pub fn pass(&self, connection: Descriptor) {
        if let Some(send) = self.0.successor.get() {
            send(connection);
        }
    }

    /// Waits for a connection that the predecessor has passed on.
    pub fn poll_passed(&self, cx: &Context<'_>) -> Poll<Descriptor> {
        let mut arrivals = lock(&self.0.arrivals);
        let Some(connection) = arrivals.0.pop_front() else {
            let stale = arrivals.1.replace(cx.waker().clone());
            drop((arrivals, stale));
            return Poll::Pending;
        };
        Poll::Ready(connection)
    }
}

#[cfg_attr(not(unix), expect(dead_code))]
impl Item {
    pub(super) fn all() -> Vec<Arc<Self>> {
        lock(&OFFERS).iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn receive(&self, connection: Descriptor) {
        let mut arrivals = lock(&self.arrivals);
        arrivals.0.push_back(connection);
        let waker = mem::take(&mut arrivals.1);
        drop(arrivals);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Offer").field(&self.0.key).finish()
    }
}
