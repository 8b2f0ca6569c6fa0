//! The cancellation tree. A child keeps its parent alive; a parent only knows of its children.

use alloc::borrow::Cow;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;
use core::{fmt, iter, mem};

use super::dependencies::{Dependencies, Dependency};
use super::{Cause, StepError, StepPath, Tenant, TooDeep};
use crate::runtime::block_on_timeout;
use crate::storage::{Growable, Slot, Table, Tagged};
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::sync::{Latch, Lock, Mutex};
use crate::telemetry::log;
use crate::time::{Clock, Elapsed, Instant, SharedTimer, TimerHandle};

/// The context of a piece of work: its clock, tenant, path, deadline and cancellation.
///
/// Children inherit all five, and cancellation flows down only. Clones are the same scope. It
/// ends when it is cancelled, or when its last clone and last child are dropped.
///
/// ```
/// # use tidegate_core::{runtime::Threads, scope::{Cause, Scope}};
/// let root = Scope::root(Threads);
/// let request = root.child("request")?;
/// root.cancel();
/// assert_eq!(request.cause(), Some(Cause::Host));
/// # Ok::<(), tidegate_core::scope::StepError>(())
/// ```
#[derive(Clone)]
pub struct Scope(Arc<Node>);

struct Node {
    cancelled: AtomicBool,
    depth: u8,
    deadline: Instant,
    /// Set only where it differs from the parent's.
    tenant: Option<Tenant>,
    place: Place,
    state: Mutex<State>,
}

enum Place {
    Root {
        timer: TimerHandle,
        /// Whether all of a process's work descends from it.
        of_process: bool,
    },
    Child {
        parent: Scope,
        name: Cow<'static, str>,
        /// In the parent's `children`. Written and read under the parent's lock.
        index: AtomicUsize,
    },
}

#[derive(Default)]
struct State {
    cause: Option<Cause>,
    children: Table<Weak<Node>, Growable>,
    waiters: Latch,
    dependencies: Dependencies,
}

impl StepError {
    /// Places the error at `scope`, unless a deeper step already has.
    pub(crate) fn at(self, scope: &Scope) -> Self {
        self.or_path(|| scope.path())
    }
}

impl Scope {
    /// The most steps in a path.
    pub const MAX_DEPTH: usize = super::error::MAX_DEPTH;

    /// A new tree on `timer`, which is usually the runtime.
    pub fn root(timer: impl SharedTimer) -> Self {
        Self::new_root(TimerHandle::new(timer), false)
    }

    /// A root that neither [`Scope::cancel`] nor a lost dependency cancels, since all later work
    /// would be born cancelled.
    pub(crate) fn process_root(timer: impl SharedTimer) -> Self {
        Self::new_root(TimerHandle::new(timer), true)
    }

    pub(crate) fn is_process_root(&self) -> bool {
        matches!(
            self.0.place,
            Place::Root {
                of_process: true,
                ..
            }
        )
    }

    fn new_root(timer: TimerHandle, of_process: bool) -> Self {
        Self::new(Place::Root { timer, of_process }, 0, Instant::NEVER, None)
    }

    /// A scope for the step `name`. It fails only past [`Scope::MAX_DEPTH`].
    #[inline]
    pub fn child(&self, name: impl Into<Cow<'static, str>>) -> Result<Self, StepError> {
        self.descend(name.into(), Instant::NEVER, None)
    }

    /// A child whose work is done for `tenant`.
    pub fn child_for(
        &self,
        name: impl Into<Cow<'static, str>>,
        tenant: Tenant,
    ) -> Result<Self, StepError> {
        self.descend(name.into(), Instant::NEVER, Some(tenant))
    }

    /// A child whose deadline is `budget` from now, or this scope's if that is sooner.
    pub fn child_within(
        &self,
        name: impl Into<Cow<'static, str>>,
        budget: Duration,
    ) -> Result<Self, StepError> {
        self.descend(name.into(), self.deadline_in(budget), None)
    }

    /// Cancels this scope and all below it, with [`Cause::Host`]. The first cause stands.
    ///
    /// A `Service`'s own scope refuses, with a warning in the log: only its shutdown cancels it.
    pub fn cancel(&self) {
        if self.is_process_root() {
            return log!(
                WARN,
                "only a shutdown cancels the service's scope; cancel a child of it"
            );
        }
        self.cancel_with(&Cause::Host);
    }

    /// Whether it has been cancelled. This is one atomic load.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::Acquire)
    }

    /// Why it was cancelled, if it has been.
    pub fn cause(&self) -> Option<Cause> {
        if !self.is_cancelled() {
            return None;
        }
        self.0.state.with(|state| state.cause.clone())
    }

    /// Waits for cancellation, and gives its cause.
    pub fn cancelled(&self) -> Cancelled {
        Cancelled {
            scope: self.clone(),
            place: None,
        }
    }

    /// Blocks this thread until cancellation, for at most `limit`.
    pub fn cancelled_blocking(&self, limit: Duration) -> Result<Cause, Elapsed> {
        block_on_timeout(limit, self.cancelled())
    }

    /// The tree's timer.
    pub fn timer(&self) -> &TimerHandle {
        match &self.0.place {
            Place::Root { timer, .. } => timer,
            Place::Child { parent, .. } => parent.timer(),
        }
    }

    /// The tenant that this work is done for.
    pub fn tenant(&self) -> Option<&Tenant> {
        self.lineage().find_map(|node| node.tenant.as_ref())
    }

    /// When waits under this scope time out.
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.0.deadline).filter(|&deadline| deadline != Instant::NEVER)
    }

    /// The names of the steps that lead here.
    pub fn path(&self) -> StepPath {
        let names = self.lineage().filter_map(|node| match &node.place {
            Place::Root { .. } => None,
            Place::Child { name, .. } => Some(name.clone()),
        });
        let mut steps: Vec<_> = names.collect();
        steps.reverse();
        StepPath(steps)
    }

    /// The sooner of `limit` from now and this scope's deadline.
    pub(crate) fn deadline_in(&self, limit: Duration) -> Instant {
        match limit {
            Duration::MAX => self.0.deadline,
            _ => self.0.deadline.min(self.timer().now() + limit),
        }
    }

    pub(crate) fn cancel_with(&self, cause: &Cause) {
        // The whole subtree is marked before anything is woken, so that a woken task finds its
        // children cancelled too.
        let mut to_wake = Vec::new();
        let mut todo = alloc::vec![self.0.clone()];
        while let Some(node) = todo.pop() {
            let taken = node.state.with(|state| {
                state.cause.is_none().then(|| {
                    state.cause = Some(cause.clone());
                    node.cancelled.store(true, Ordering::Release);
                    (
                        mem::take(&mut state.children),
                        mem::take(&mut state.dependencies),
                        state.waiters.take(),
                    )
                })
            });
            if let Some((children, dependencies, waiters)) = taken {
                todo.extend(children.iter().filter_map(|(_, child)| child.upgrade()));
                dependencies.leave(node.id());
                if !waiters.is_empty() {
                    to_wake.push(waiters);
                }
            }
        }
        to_wake.into_iter().for_each(Latch::wake);
    }

    /// Unique among scopes for as long as a [`WeakScope`] to this one exists.
    pub(crate) fn id(&self) -> usize {
        self.0.id()
    }

    pub(crate) fn downgrade(&self) -> WeakScope {
        WeakScope(Arc::downgrade(&self.0))
    }

    /// Tells `dependency` when this scope ends, or fails if it already has.
    pub(crate) fn attach(&self, dependency: Weak<dyn Dependency>) -> Result<(), Cause> {
        self.0.state.with(|state| {
            if let Some(cause) = &state.cause {
                return Err(cause.clone());
            }
            state.dependencies.add(dependency);
            Ok(())
        })
    }

    #[inline]
    fn new(place: Place, depth: u8, deadline: Instant, tenant: Option<Tenant>) -> Self {
        let (cancelled, state) = (AtomicBool::new(false), Mutex::new(State::default()));
        Self(Arc::new(Node {
            cancelled,
            depth,
            deadline,
            tenant,
            place,
            state,
        }))
    }

    /// Inlined, so that the arguments are written straight into the node.
    #[inline(always)]
    fn descend(
        &self,
        name: Cow<'static, str>,
        deadline: Instant,
        tenant: Option<Tenant>,
    ) -> Result<Self, StepError> {
        if usize::from(self.0.depth) == Self::MAX_DEPTH {
            return Err(StepError::failed(TooDeep).at(self));
        }
        let place = Place::Child {
            parent: self.clone(),
            name,
            index: AtomicUsize::new(usize::MAX),
        };
        let child = Self::new(
            place,
            self.0.depth + 1,
            deadline.min(self.0.deadline),
            tenant,
        );
        self.adopt(&child)?;
        Ok(child)
    }

    fn adopt(&self, child: &Self) -> Result<(), StepError> {
        let inherited = self.0.state.with(|state| {
            if state.cause.is_none()
                && let Place::Child { index, .. } = &child.0.place
            {
                let entry = state.children.insert_with(|| Arc::downgrade(&child.0))?;
                index.store(entry.slot().index(), Ordering::Relaxed);
            }
            Ok::<_, crate::storage::TableFull>(state.cause.clone())
        });
        if let Some(cause) = inherited.map_err(|full| StepError::failed(full).at(self))? {
            child.cancel_with(&cause);
        }
        Ok(())
    }

    /// This scope and its ancestors, innermost first.
    fn lineage(&self) -> impl Iterator<Item = &Node> {
        iter::successors(Some(&*self.0), |node| match &node.place {
            Place::Root { .. } => None,
            Place::Child { parent, .. } => Some(&parent.0),
        })
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("path", &format_args!("{}", self.path()))
            .field("tenant", &self.tenant())
            .field("deadline", &self.deadline())
            .field("cause", &self.cause())
            .finish()
    }
}

impl Node {
    fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let id = self.id();
        self.state.get_mut().dependencies.leave(id);
        if let Place::Child { parent, index, .. } = &self.place {
            parent.0.state.with(|state| {
                let index = index.load(Ordering::Relaxed);
                // A cancelled parent has already let go of its children.
                if state.cause.is_none() && index != usize::MAX {
                    state.children.remove(Slot::new(index));
                }
            });
        }
    }
}

/// Refers to a scope without keeping it from ending.
#[derive(Clone, Debug)]
pub(crate) struct WeakScope(Weak<Node>);

impl WeakScope {
    pub(crate) fn id(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.0.strong_count() == 0
    }

    pub(crate) fn cancel_with(&self, cause: &Cause) {
        if let Some(node) = self.0.upgrade() {
            Scope(node).cancel_with(cause);
        }
    }
}

/// The future that [`Scope::cancelled`] returns.
///
/// # Cancel safety
///
/// Dropping it loses nothing.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Cancelled {
    scope: Scope,
    place: Option<Tagged>,
}

impl Future for Cancelled {
    type Output = Cause;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Cause> {
        let Self { scope, place } = self.get_mut();
        let (poll, _stale_waker) = scope.0.state.with(|state| match &state.cause {
            Some(cause) => (Poll::Ready(cause.clone()), None),
            None => (Poll::Pending, state.waiters.park(place, cx.waker())),
        });
        poll
    }
}

impl Drop for Cancelled {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            drop(self.scope.0.state.with(|state| state.waiters.leave(place)));
        }
    }
}
