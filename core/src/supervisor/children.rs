//! A group of like services that come and go by key.
//!
//! The group is an ordinary service, whose instance gives each child a task and waits for them at
//! its end. A key has at most one task, which lasts until nothing is wanted of the key. So a child
//! never overlaps the one that had its key before, nor itself under the group's last instance.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::{self, Display};
use core::hash::Hash;
use core::mem;

use super::child::{Parent, Run};
use super::record::{ServiceState, ServiceStatus};
use super::restart::Budget;
use super::status::{AnyGroup, Reporter};
use super::{Halt, Instance, SuperviseOptions, Supervised};
use crate::hash::HashMap;
use crate::runtime::{RuntimeHandle, Spawner};
use crate::scope::Scope;
use crate::sync::Watched;
use crate::sync::oneshot::{Sender, channel};
use crate::time::Instant;
use crate::{BoxError, Generation};

const TROUBLED_SHOWN: usize = 100;

/// Services that are added and removed while running, such as a worker for each tenant. Clones are
/// the same group. [`Supervisor::children`](super::Supervisor::children) makes one.
///
/// Each child restarts on a budget of its own. One that gives up or returns stops no sibling, and
/// none holds up readiness. They all start again when a need of the group restarts, and stop
/// together in its turn.
pub struct Children<K, T = ()>(pub(super) Arc<Group<K, T>>);

pub(super) struct Group<K, T> {
    service: Supervised,
    start: Box<dyn Fn(K, Instance<T>) -> Run + Send + Sync>,
    runtime: RuntimeHandle,
    members: Watched<Members<K, T>>,
}

struct Members<K, T> {
    by_key: HashMap<K, Member<T>>,
    parent: Option<Arc<Parent>>,
    /// How many members have a task, and how many are only waiting for theirs to end.
    tasks: usize,
    leaving: usize,
}

struct Member<T> {
    child: Supervised<T>,
    has_task: bool,
    is_leaving: bool,
    /// Kept here while it has no task.
    budget: Option<Box<Budget>>,
    /// Dropped when the child that was removed has ended.
    removers: Vec<Sender<()>>,
}

impl<K, T> Children<K, T>
where
    K: Clone + Eq + Hash + Display + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    /// Starts a child for `key`, once the group's needs are ready, and gives its handle. If the key
    /// has a child already, this gives that one, unless it has given up and so starts afresh.
    ///
    /// # Errors
    ///
    /// If the group has stopped.
    pub fn add(&self, key: K) -> Result<Supervised<T>, Halt> {
        if let Some(child) = self.get(&key).filter(|child| child.halt().is_none()) {
            return Ok(child);
        }
        let (group, name) = (&self.0, format!("{}/{key}", self.0.service.name()));
        let (child, starts, _replaced) = group.change(|members| {
            // Read under this lock, which the group takes after it has ended.
            group.service.halt().map_or(Ok(()), Err)?;
            let new = |generation| group.service.child(&name, generation);
            let member = members.by_key.entry(key.clone()).or_insert_with(|| Member {
                child: new(Generation::FIRST),
                has_task: false,
                is_leaving: false,
                budget: None,
                removers: Vec::new(),
            });
            let replaced = member.child.halt().map(|_| {
                let last = member.child.current().generation();
                member.budget = None;
                mem::replace(&mut member.child, new(last.next().unwrap_or(last)))
            });
            members.leaving -= usize::from(mem::take(&mut member.is_leaving));
            let starts = members.parent.is_some() && !mem::replace(&mut member.has_task, true);
            members.tasks += usize::from(starts);
            Ok::<_, Halt>((member.child.clone(), starts, replaced))
        })?;
        if starts {
            group.spawn(key);
        }
        Ok(child)
    }

    /// The child for `key`. One that has given up stays until it is removed or added again, and
    /// waiting for it gives its last error.
    pub fn get(&self, key: &K) -> Option<Supervised<T>> {
        self.0.members.read(|members| {
            let member = members.by_key.get(key).filter(|it| !it.is_leaving)?;
            Some(member.child.clone())
        })
    }

    /// Tells the child for `key` to stop, at once. The future gives whether there was one, when it
    /// has ended or has been dropped at the stop timeout.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub fn remove(&self, key: &K) -> impl Future<Output = bool> + Send + use<K, T> {
        let (sender, ended) = channel();
        let (child, _gone) = self.0.change(|members| match members.by_key.get_mut(key) {
            Some(member) if member.has_task => {
                member.removers.push(sender);
                let is_new = !mem::replace(&mut member.is_leaving, true);
                members.leaving += usize::from(is_new);
                // Under the lock, so that an `add` that follows finds it ended.
                member.child.mark_ended(None);
                (is_new.then(|| member.child.clone()), None)
            }
            _ => {
                let gone = members.by_key.remove(key);
                (
                    gone.as_ref().map(|it| it.child.clone()),
                    Some((gone, sender)),
                )
            }
        });
        let existed = child.map(|child| child.end(None)).is_some();
        async move {
            ended.await;
            existed
        }
    }

    /// The keys that have a child, in no order.
    pub fn keys(&self) -> Vec<K> {
        self.0.members.read(|members| {
            let staying = members.by_key.iter().filter(|(_, it)| !it.is_leaving);
            staying.map(|(key, _)| key.clone()).collect()
        })
    }

    /// The group as a service, for another to need. It is ready once its needs are.
    pub fn group(&self) -> &Supervised {
        &self.0.service
    }

    pub(super) fn new(
        service: Supervised,
        runtime: RuntimeHandle,
        start: Box<dyn Fn(K, Instance<T>) -> Run + Send + Sync>,
    ) -> Self {
        let members = Watched::new(Members {
            by_key: HashMap::default(),
            parent: None,
            tasks: 0,
            leaving: 0,
        });
        Self(Arc::new(Group {
            service,
            start,
            runtime,
            members,
        }))
    }

    /// The function that runs each instance of the group. The children end with its last clone.
    pub(super) fn instances(
        &self,
        options: SuperviseOptions,
        reporter: Reporter,
    ) -> impl FnOnce(Instance) -> Run + Clone + Send + use<K, T> {
        let group = Arc::new(EndsChildren(self.0.clone()));
        move |instance| {
            let dropped = Scope::root(instance.scope.timer().clone());
            let parent = Arc::new(Parent {
                instance,
                dropped,
                options,
                reporter,
            });
            Box::pin(async move { group.0.preside(parent).await })
        }
    }
}

impl<K, T> Group<K, T>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    async fn preside(self: &Arc<Self>, parent: Arc<Parent>) -> Result<(), BoxError> {
        struct Presiding<'a>(&'a Parent);

        impl Drop for Presiding<'_> {
            fn drop(&mut self) {
                self.0.dropped.cancel();
            }
        }

        let _presiding = Presiding(&parent);
        let (idle, _last) = self.change(|members| {
            let mut idle = Vec::new();
            for (key, member) in &mut members.by_key {
                if member.child.halt().is_none() && !mem::replace(&mut member.has_task, true) {
                    idle.push(key.clone());
                }
            }
            members.tasks += idle.len();
            (idle, members.parent.replace(parent.clone()))
        });
        idle.into_iter().for_each(|key| self.spawn(key));
        let _stopped_below = parent.instance.ready(());
        parent.instance.stopping().await;
        let _own = self.change(|members| members.parent.take_if(|it| Arc::ptr_eq(it, &parent)));
        (self
            .members
            .until(|members| (members.tasks == 0).then_some(())))
        .await;
        Ok(())
    }

    fn spawn(self: &Arc<Self>, key: K) {
        let group = self.clone();
        self.runtime.spawn_detached(Box::pin(async move {
            let mut last = None;
            while let Some((child, parent, mut budget)) = group.next_turn(&key, last.take()) {
                let start = |instance| (group.start)(key.clone(), instance);
                parent.run_child(&child, &mut budget, start).await;
                last = Some((child, budget));
            }
        }));
    }

    /// What the key's task is to run next, after `last`. With nothing, the task must end.
    #[expect(clippy::type_complexity, reason = "it has one caller")]
    fn next_turn(
        &self,
        key: &K,
        last: Option<(Supervised<T>, Option<Box<Budget>>)>,
    ) -> Option<(Supervised<T>, Arc<Parent>, Option<Box<Budget>>)> {
        let (last, budget) = last.unzip();
        let (turn, _removers, _gone) = self.change(|members| {
            let member = members.by_key.get_mut(key)?;
            if last.as_ref().is_some_and(|last| last.is(&member.child)) {
                member.budget = budget.flatten();
            }
            let (removers, halt) = (mem::take(&mut member.removers), member.child.halt());
            let parent = members.parent.as_ref();
            let parent = parent.filter(|it| halt.is_none() && !it.instance.scope.is_cancelled());
            if let Some(parent) = parent {
                let turn = (member.child.clone(), parent.clone(), member.budget.take());
                return Some((Some(turn), removers, None));
            }
            member.has_task = false;
            members.tasks -= 1;
            members.leaving -= usize::from(member.is_leaving);
            let goes = member.is_leaving || matches!(halt, Some(Halt::Ended(_)));
            let gone = goes.then(|| members.by_key.remove(key));
            if members.by_key.len() < members.by_key.capacity() / 8 {
                members.by_key.shrink_to(members.by_key.len() * 2);
            }
            Some((None, removers, gone))
        })?;
        turn
    }
}

impl<K, T> Group<K, T> {
    fn change<R>(&self, change: impl FnOnce(&mut Members<K, T>) -> R) -> R {
        self.members.update_if(|it| it.tasks == 0, change)
    }

    fn all(&self) -> Vec<Supervised<T>> {
        let children = |it: &Members<K, T>| it.by_key.values().map(|it| it.child.clone()).collect();
        self.members.read(children)
    }
}

/// Dropped once the group will have no more instances, so that nobody waits for its children.
struct EndsChildren<K, T>(Arc<Group<K, T>>);

impl<K, T> Drop for EndsChildren<K, T> {
    fn drop(&mut self) {
        let halt = self.0.service.end(None);
        for child in self.0.all() {
            child.end(Some(halt.clone()));
        }
    }
}

impl<K: Send + Sync, T: Send + Sync> AnyGroup for Group<K, T> {
    fn describe(&self, group: &mut ServiceStatus, now: Instant) {
        let mut children = self.all();
        children.retain(|child| {
            let is_troubled =
                |it: &super::record::Record| it.is_failing || it.state == ServiceState::Stopping;
            child.state.read(|state| is_troubled(&state.record))
        });
        children.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        let shown = children.iter().take(TROUBLED_SHOWN);
        group.troubled_children = shown.map(|child| child.status(now)).collect();
        group.children = Some((self.members).read(|it| it.by_key.len() - it.leaving));
    }
}

impl<K, T> Clone for Children<K, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, T> fmt::Debug for Children<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Children").field(&self.0.service).finish()
    }
}
