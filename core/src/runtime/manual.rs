use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use alloc::task::Wake;
use core::fmt;
use core::pin::pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use super::{BlockingPool, BoxJob, BoxTask, Spawner};
use crate::ambient::{Entered, Parts};
use crate::time::{Clock, Instant, ManualClock, ManualSleep, Timer, TimerHandle};

/// A deterministic runtime for tests: one thread, on a [`ManualClock`] that jumps to the next
/// deadline whenever every task is waiting.
///
/// Blocking jobs and isolated tasks run as ordinary tasks. A pool that is made under it keeps its
/// time, and a journal that is opened under it has no thread. The clock does not wait for real
/// threads.
///
/// ```
/// # use std::time::Duration;
/// # use tidegate_core::{runtime::ManualRuntime, time::{Clock, Instant, Timer}};
/// let runtime = ManualRuntime::new();
/// runtime.block_on(runtime.sleep(Duration::from_secs(3600)));
/// assert_eq!(runtime.now() - Instant::ZERO, Duration::from_secs(3600));
/// ```
#[derive(Clone, Default)]
pub struct ManualRuntime(Arc<Executor>);

#[derive(Default)]
struct Executor {
    clock: ManualClock,
    tasks: Mutex<Tasks>,
    woken: Condvar,
}

#[derive(Default)]
struct Tasks {
    parked: BTreeMap<u64, (BoxTask, Waker)>,
    runnable: VecDeque<u64>,
    spawned: u64,
    main_woken: bool,
    /// Picks the next task, in place of their order of waking.
    shuffle: Option<fastrand::Rng>,
    /// The thread that last ran them, and whether another has woken one.
    runner: Option<ThreadId>,
    was_disturbed: bool,
    /// How many threads wait for another to wake a task.
    sleepers: usize,
}

impl ManualRuntime {
    /// A runtime with no tasks, whose clock stands at [`Instant::ZERO`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The same, but `seed` decides which of the tasks that can run goes next.
    pub fn with_seed(seed: u64) -> Self {
        let runtime = Self::new();
        runtime.0.tasks().shuffle = Some(fastrand::Rng::with_seed(seed));
        runtime
    }

    /// The clock, to move by hand.
    pub fn clock(&self) -> &ManualClock {
        &self.0.clock
    }

    /// Runs `future` and the spawned tasks until `future` completes.
    ///
    /// # Panics
    ///
    /// If nothing can run, no deadline is set, and no other thread wakes a task for a minute:
    /// the test is deadlocked.
    pub fn block_on<F: IntoFuture>(&self, future: F) -> F::Output {
        let mut future = pin!(future.into_future());
        let (waker, _entered) = (self.waker(None), self.enter());
        self.0.tasks().main_woken = true;
        loop {
            if core::mem::take(&mut self.0.tasks().main_woken) {
                if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
                {
                    return output;
                }
                self.run_one();
            } else if !self.run_one() {
                match self.0.clock.next_deadline() {
                    Some(deadline) => self.0.clock.advance_to(deadline),
                    None => self.wait_for_another_thread(),
                }
            }
        }
    }

    /// Runs spawned tasks until all are waiting, without moving the clock.
    pub fn run_until_stalled(&self) {
        let _entered = self.enter();
        while self.run_one() {}
    }

    pub(crate) fn was_disturbed(&self) -> bool {
        self.0.tasks().was_disturbed
    }

    fn enter(&self) -> Entered {
        self.0.tasks().runner = Some(thread::current().id());
        Parts::new(alloc::vec![Box::new(TimerHandle::new(
            self.0.clock.clone()
        ))])
        .enter()
    }

    fn run_one(&self) -> bool {
        let mut tasks = self.0.tasks();
        let waiting = tasks.runnable.len().max(1) as u32;
        let next = tasks.shuffle.as_mut().map_or(0, |rng| rng.u32(..waiting));
        let Some(id) = tasks.runnable.swap_remove_front(next as usize) else {
            return false;
        };
        let task = tasks.parked.remove(&id);
        drop(tasks);
        if let Some((mut task, waker)) = task
            && task
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        {
            self.0.tasks().parked.insert(id, (task, waker));
        }
        true
    }

    fn wait_for_another_thread(&self) {
        let stalled = |tasks: &mut Tasks| !tasks.main_woken && tasks.runnable.is_empty();
        let mut tasks = self.0.tasks();
        tasks.sleepers += 1;
        let waited = (self.0.woken).wait_timeout_while(tasks, Duration::from_secs(60), stalled);
        let deadlocked = waited.is_ok_and(|(mut tasks, wait)| {
            tasks.sleepers -= 1;
            wait.timed_out()
        });
        assert!(!deadlocked, "every task is waiting, and no deadline is set");
    }

    fn waker(&self, task: Option<u64>) -> Waker {
        Arc::new(TaskWaker {
            runtime: Arc::downgrade(&self.0),
            task,
        })
        .into()
    }
}

impl Executor {
    fn tasks(&self) -> MutexGuard<'_, Tasks> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct TaskWaker {
    runtime: Weak<Executor>,
    /// `None` for the future that `block_on` runs.
    task: Option<u64>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let Some(runtime) = self.runtime.upgrade() else {
            return;
        };
        let mut tasks = runtime.tasks();
        match self.task {
            Some(id) => tasks.runnable.push_back(id),
            None => tasks.main_woken = true,
        }
        tasks.was_disturbed |= tasks
            .runner
            .is_some_and(|runner| runner != thread::current().id());
        if tasks.sleepers > 0 {
            runtime.woken.notify_all();
        }
    }
}

impl Clock for ManualRuntime {
    fn now(&self) -> Instant {
        self.0.clock.now()
    }
}

impl Timer for ManualRuntime {
    type Sleep = ManualSleep;

    fn sleep_until(&self, deadline: Instant) -> ManualSleep {
        self.0.clock.sleep_until(deadline)
    }
}

impl Spawner for ManualRuntime {
    fn spawn_detached(&self, task: BoxTask) {
        let mut tasks = self.0.tasks();
        tasks.spawned += 1;
        let id = tasks.spawned;
        let waker = self.waker(Some(id));
        tasks.parked.insert(id, (task, waker.clone()));
        drop(tasks);
        waker.wake();
    }

    fn spawn_isolated(&self, task: BoxTask) {
        self.spawn_detached(task);
    }
}

impl BlockingPool for ManualRuntime {
    fn run_detached(&self, job: BoxJob) {
        self.spawn_detached(Box::pin(async { job() }));
    }
}

impl fmt::Debug for ManualRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualRuntime")
            .field("now", &self.now())
            .finish_non_exhaustive()
    }
}
