//! A setting that can change while the program runs.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::{fmt, mem};

use crate::runtime::Panic;
use crate::sync::{Lock, Mutex};

/// A value that can change while the program runs, such as a part of a watched config. Clones are
/// the same value.
///
/// A pool's policy, a shutdown plan and a restart budget can each be given as one, and then follow
/// it. A plain value converts into one that never changes.
///
/// ```
/// # use tidegate_core::Live;
/// let config = Live::new((8080, "hello"));
/// let greeting = config.map(|config| config.1);
/// config.set((8080, "hallo"));
/// assert_eq!(*greeting.get(), "hallo");
/// ```
pub struct Live<T>(Arc<Cell<T>>);

/// Gives whether it wants the next value too.
type Follower<T> = Box<dyn FnMut(&T) -> bool + Send>;

struct Cell<T> {
    value: Mutex<Arc<T>>,
    /// Held throughout a change, so that followers see changes in order. Reading does not take it.
    followers: Mutex<Vec<Follower<T>>>,
    /// What this is derived from, which lives for as long.
    source: Mutex<Option<Box<dyn Any + Send>>>,
}

impl<T> Live<T> {
    /// Starts at `value`.
    pub fn new(value: T) -> Self {
        Self(Arc::new(Cell {
            value: Mutex::new(Arc::new(value)),
            followers: Mutex::default(),
            source: Mutex::default(),
        }))
    }

    /// The value now.
    pub fn get(&self) -> Arc<T> {
        self.0.value.with(|value| value.clone())
    }

    /// Replaces the value. All that follows it has changed before [`Live::get`] gives the new one.
    pub fn set(&self, value: T) {
        let _old = self.0.followers.with(|followers| {
            followers.retain_mut(|follow| Panic::catch(|| follow(&value)).unwrap_or(true));
            (self.0.value).with(|old| mem::replace(old, Arc::new(value)))
        });
    }
}

impl<T: Send + Sync + 'static> Live<T> {
    /// A value that is always `part` of this one. `part` must not set or map this one.
    pub fn map<U: Send + Sync + 'static>(
        &self,
        part: impl Fn(&T) -> U + Send + 'static,
    ) -> Live<U> {
        self.0.followers.with(|followers| {
            let derived = Live::new(part(&self.get()));
            let set = derived.fed_by(self.clone());
            followers.push(Box::new(move |value| set(part(value))));
            derived
        })
    }

    /// Keeps `source` alive, and gives it a way to set the value that does not keep this alive in
    /// turn. That gives `false` once nobody can read the value.
    pub(crate) fn fed_by<S: Any + Send>(&self, source: S) -> impl Fn(T) -> bool + Send + use<T, S> {
        self.0.source.with(|kept| *kept = Some(Box::new(source)));
        let cell = Arc::downgrade(&self.0);
        move |value| cell.upgrade().map(|cell| Self(cell).set(value)).is_some()
    }
}

impl<T> From<T> for Live<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: fmt::Debug> fmt::Debug for Live<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Live").field(&self.get()).finish()
    }
}
