//! A simulated process: a set of tasks that can be frozen, or killed at any point.
//!
//! Every task runs on the world's one scheduler, inside a wrapper that first asks how its process
//! stands. A kill cannot stop the task that is being polled, and dropping the others runs their
//! destructors. So the process is marked dead first, and the disk, the database, the network and
//! the resources ignore whatever a dead process does.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_lite::future::yield_now;
use tidegate_core::__private::ambient::{self, Begun, Parts};
use tidegate_core::journal::{Journal, Owner};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::{BlockingPool, BoxJob, BoxTask, Spawner};
use tidegate_core::scope::Scope;
use tidegate_core::time::{Clock, Instant, ManualSleep, Timer};

use crate::disk::{DiskFault, SimDisk};
use crate::fault::{Fault, Offer, Place};
use crate::lock;
use crate::record::Trouble;
use crate::timeline::Kind;
use crate::world::World;

/// How late a write lands, and how long a freeze lasts, where nothing is declared to be sooner.
pub(crate) const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// What a process does this soon after a look-up is taken to be the settling of an attempt.
const SETTLING: Duration = Duration::from_millis(20);
/// A run with more polls than this is taken to spin.
const MOST_POLLS: u64 = 3_000_000;

/// Clones are the same process.
#[derive(Clone)]
pub(crate) struct Process(Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) world: Arc<World>,
    pub(crate) name: String,
    pub(crate) disk: SimDisk,
    /// Cancelled at its death, and when it is first frozen.
    pub(crate) ended: Scope,
    pub(crate) froze: Scope,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) parts: Option<Parts>,
    tasks: BTreeMap<u64, Waker>,
    spawned: u64,
    /// The task that is being polled.
    running: u64,
    effects: BTreeMap<u64, Effect>,
    pub(crate) thaws_at: Instant,
    /// Known once it has booted.
    pub(crate) lifecycle: Option<Lifecycle>,
    pub(crate) journals: Vec<Journal>,
    pub(crate) owners: Vec<Owner>,
    pub(crate) signalled_at: Option<Instant>,
    /// Each is cancelled to make a client of this process hang up.
    pub(crate) calls: Vec<Scope>,
    pub(crate) has_disk: bool,
    pub(crate) has_database: bool,
    pub(crate) looked_up_at: Option<Instant>,
}

#[derive(Clone)]
pub(crate) struct Effect {
    pub(crate) name: String,
    pub(crate) lands_by: Option<Instant>,
    task: u64,
}

impl std::ops::Deref for Process {
    type Target = Inner;

    fn deref(&self) -> &Inner {
        &self.0
    }
}

impl Process {
    pub(crate) fn new(world: &Arc<World>, name: String, disk: SimDisk) -> Self {
        let flag = || Scope::root(world.runtime.clock().clone());
        Self(Arc::new(Inner {
            world: world.clone(),
            name,
            disk,
            ended: flag(),
            froze: flag(),
            state: Mutex::default(),
        }))
    }

    /// The one whose task is being polled.
    pub(crate) fn current() -> Option<Self> {
        ambient::find()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.world.now() < self.state().thaws_at
    }

    /// Whether it has booted, and is neither frozen nor on its way out.
    pub(crate) fn is_serving(&self) -> bool {
        let (is_frozen, state) = (self.is_frozen(), self.state());
        state.lifecycle.is_some() && state.signalled_at.is_none() && !is_frozen
    }

    pub(crate) fn note(&self, kind: Kind, text: String) {
        if !self.is_dead() {
            self.world.note(&self.name, kind, text);
        }
    }

    /// Offers `faults`, and gives the one that the seed takes. One that befalls the process itself
    /// has then happened, and the others are the caller's to act out.
    pub(crate) fn point(
        &self,
        place: Place,
        faults: &[Fault],
        when: impl Fn() -> String,
    ) -> Option<Fault> {
        if self.is_dead() || self.is_frozen() {
            return None;
        }
        let (may_freeze, state) = (!self.longest_freeze().is_zero(), self.state());
        let is_booted = state.lifecycle.is_some();
        let is_recovery = !is_booted
            || state
                .looked_up_at
                .is_some_and(|at| self.world.now() <= at + SETTLING);
        let matters = |fault: &&Fault| match fault {
            Fault::PowerLoss => state.has_disk,
            Fault::Freeze => may_freeze,
            Fault::Signal | Fault::TwoSignals => is_booted && state.signalled_at.is_none(),
            Fault::HangUp => state.calls.iter().any(|call| !call.is_cancelled()),
            _ => true,
        };
        let offers = faults.iter().filter(matters);
        let offers = offers.map(|&fault| Offer {
            fault,
            place,
            is_recovery,
        });
        let fault = self.world.state().chooser.choose(offers)?;
        drop(state);
        self.note(Kind::Fault, format!("FAULT: {fault}, {}", when()));
        match fault {
            Fault::Kill | Fault::KillInFlight => self.end(),
            Fault::PowerLoss => {
                self.disk.stop(DiskFault::PowerLoss);
                self.end();
            }
            Fault::Freeze => self.freeze(),
            Fault::Signal | Fault::TwoSignals => self.signal(fault == Fault::TwoSignals),
            Fault::HangUp => self.state().calls.clone().iter().for_each(Scope::cancel),
            _ => {}
        }
        Some(fault)
    }

    /// Lets a fault take hold of the task that calls it.
    pub(crate) async fn go_on(&self) {
        if self.is_dead() {
            std::future::pending::<()>().await;
        } else if self.is_frozen() {
            yield_now().await;
        }
    }

    /// Ends it with no more ado, as an exit or a kill does.
    pub(crate) fn end(&self) {
        if self.is_dead() {
            return;
        }
        self.ended.cancel();
        self.disk.restart();
        let tasks = std::mem::take(&mut self.state().tasks);
        tasks.into_values().for_each(Waker::wake);
        // A journal may be in the middle of the call that this is under.
        let process = self.clone();
        self.world.runtime.spawn_detached(Box::pin(async move {
            let parts = process.state().parts.take();
            let _entered = parts.as_ref().map(Parts::enter);
            let journals = std::mem::take(&mut process.state().journals);
            let owners = std::mem::take(&mut process.state().owners);
            drop((owners, journals));
        }));
        self.state().lifecycle = None;
    }

    pub(crate) fn signal(&self, twice: bool) {
        let Some(lifecycle) = self.state().lifecycle.clone() else {
            return self.end();
        };
        let heard_at = self.world.now().max(self.state().thaws_at);
        self.state().signalled_at.get_or_insert(heard_at);
        self.spawn_detached(Box::pin(async move {
            lifecycle.drain();
            if twice {
                lifecycle.close();
            }
        }));
    }

    /// Notes an effect until the guard that it gives is dropped.
    pub(crate) fn watch(&self, begun: Begun<'_>) -> Box<dyn Send> {
        struct Ends(Process, u64);

        impl Drop for Ends {
            fn drop(&mut self) {
                self.0.state().effects.remove(&self.1);
            }
        }

        let declared = begun.lands_by.map(|limit| limit - self.world.now());
        let mut world = self.world.state();
        world.longest_declared = world.longest_declared.max(declared.unwrap_or_default());
        drop(world);
        let state = &mut *self.state();
        state.spawned += 1;
        let effect = Effect {
            name: begun.name.into(),
            lands_by: begun.lands_by,
            task: state.running,
        };
        state.effects.insert(state.spawned, effect);
        Box::new(Ends(self.clone(), state.spawned))
    }

    /// The effect that the running task has begun last. An effect can hand its call to another
    /// task, so failing that, it is the only one that is running.
    pub(crate) fn effect(&self) -> Option<Effect> {
        let state = self.state();
        let own = state.effects.values().rfind(|it| it.task == state.running);
        own.or(state
            .effects
            .values()
            .next()
            .filter(|_| state.effects.len() == 1))
            .cloned()
    }

    pub(crate) fn has_effects(&self) -> bool {
        !self.state().effects.is_empty()
    }

    /// The soonest that the program's word runs out for an effect that is running.
    pub(crate) fn earliest_limit(&self) -> Option<Instant> {
        self.state()
            .effects
            .values()
            .filter_map(|it| it.lands_by)
            .min()
    }

    /// An effect that is frozen before it has sent its write must still be able to keep its word.
    fn longest_freeze(&self) -> Duration {
        let left = self
            .earliest_limit()
            .map(|limit| (limit - self.world.now()) / 4 * 3);
        left.map_or(LONGEST_DELAY, |left| left.min(LONGEST_DELAY))
    }

    fn freeze(&self) {
        let (length, process) = (self.longest_freeze(), self.clone());
        let mut state = self.state();
        state.thaws_at = self.world.now() + length;
        state.signalled_at = state.signalled_at.map(|at| at + length);
        drop(state);
        self.froze.cancel();
        let thaw = self.world.sleep(length);
        self.world.runtime.spawn_detached(Box::pin(async move {
            futures_lite::future::or(thaw, async { drop(process.ended.cancelled().await) }).await;
            process.note(Kind::Process, "thaws".into());
            let tasks = process.state().tasks.clone();
            tasks.into_values().for_each(Waker::wake);
        }));
    }

    fn count_poll(&self) {
        let mut world = self.world.state();
        world.polls += 1;
        if world.polls >= MOST_POLLS {
            world.troubles.push(Trouble::Spinning);
            drop(world);
            self.end();
        }
    }
}

impl Spawner for Process {
    fn spawn_detached(&self, task: BoxTask) {
        let (id, parts) = {
            let mut state = self.state();
            state.spawned += 1;
            (state.spawned, state.parts.clone())
        };
        let (process, mut task, mut is_new) = (self.clone(), Some(task), true);
        self.world
            .runtime
            .spawn_detached(Box::pin(poll_fn(move |cx| {
                let _entered = parts.as_ref().map(Parts::enter);
                process.count_poll();
                if !process.is_dead() {
                    if std::mem::take(&mut is_new) {
                        process.state().tasks.insert(id, cx.waker().clone());
                    }
                    process.state().running = id;
                    let mut poll = || task.as_mut().map(|task| task.as_mut().poll(cx));
                    if process.is_frozen() || poll() == Some(Poll::Pending) {
                        return Poll::Pending;
                    }
                }
                task = None;
                process.state().tasks.remove(&id);
                Poll::Ready(())
            })));
    }

    fn spawn_isolated(&self, task: BoxTask) {
        self.spawn_detached(task);
    }
}

impl BlockingPool for Process {
    fn run_detached(&self, job: BoxJob) {
        self.spawn_detached(Box::pin(async { job() }));
    }
}

impl Clock for Process {
    fn now(&self) -> Instant {
        self.world.now()
    }
}

impl Timer for Process {
    type Sleep = ManualSleep;

    fn sleep_until(&self, deadline: Instant) -> ManualSleep {
        self.world.runtime.sleep_until(deadline)
    }
}
