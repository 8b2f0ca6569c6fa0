//! A resource behind a fence, shared between threads.

use alloc::sync::Arc;
use core::fmt;

use super::{EnvironmentId, Fenced, Token, Watermark};
use crate::sync::{Lock, Mutex};
use crate::telemetry::log;

/// A resource that only its latest owner can write to. Clones are the same fence.
///
/// A check in the sender cannot stop a sender that pauses right after it. Here the check and the
/// write happen under one lock, so once [`raise`](Self::raise) has returned, no older write is
/// running and none can start.
///
/// Writes run one at a time and block the others, so keep them short or call from a blocking pool.
/// A write must not use its own fence. For a write that awaits, keep a [`Watermark`] inside an
/// async mutex instead.
///
/// ```
/// use tidegate_core::fencing::{Broker, EnvironmentId, Fence};
/// use tidegate_core::storage::Growable;
///
/// let id = EnvironmentId::from_name("ledger");
/// let ledger = Fence::new(id, Vec::new());
/// let mut broker = Broker::<Growable>::new();
///
/// let old = broker.register(id)?;
/// ledger.apply(old, |rows| rows.push("in time"))?;
///
/// let new = broker.replace(id)?;
/// ledger.raise(new)?;
/// assert!(ledger.apply(old, |rows| rows.push("too late")).is_err());
/// assert_eq!(ledger.read(|rows| rows.clone()), ["in time"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Fence<T>(Arc<Mutex<(Watermark, T)>>);

impl<T> Fence<T> {
    /// Puts `resource` behind a fence that any epoch of `environment` can pass.
    pub fn new(environment: EnvironmentId, resource: T) -> Self {
        Self(Arc::new(Mutex::new((
            Watermark::new(environment),
            resource,
        ))))
    }

    /// Waits out a write in progress, and refuses every token older than this one from then on.
    ///
    /// # Errors
    ///
    /// If the fence has seen a later token, or guards another environment.
    pub fn raise(&self, token: Token) -> Result<(), Fenced> {
        self.apply(token, |_| ())
    }

    /// Raises the fence to `token` and runs `write`, as one step.
    ///
    /// # Errors
    ///
    /// As [`raise`](Self::raise). `write` is not run.
    pub fn apply<R>(&self, token: Token, write: impl FnOnce(&mut T) -> R) -> Result<R, Fenced> {
        self.0
            .with(|(mark, resource)| mark.raise(token).map(|()| write(resource)))
            .inspect_err(|fenced| log!(DEBUG, "a token was fenced: {fenced}"))
    }

    /// Looks at the resource, between writes.
    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        self.0.with(|(_, resource)| look(resource))
    }

    /// The oldest token that can still pass.
    pub fn token(&self) -> Token {
        self.0.with(|(mark, _)| mark.token())
    }
}

impl<T> Clone for Fence<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Fence<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fence").finish_non_exhaustive()
    }
}
