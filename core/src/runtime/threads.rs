use alloc::boxed::Box;
use core::pin::Pin;
use core::task::{Context, Poll};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use super::spawner::on_new_thread;
use super::{BlockingPool, BoxJob, BoxTask, Panic, Spawner, block_on};
use crate::time::alarms::{Alarm, Alarms};
use crate::time::{Clock, Instant, Timer};

/// The runtime of a program that has none: a thread for each task, and the system's monotonic
/// clock.
///
/// Its sleeps share one timer thread, started when the first of them has to wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct Threads;

impl Clock for Threads {
    #[inline]
    fn now(&self) -> Instant {
        std::time::Instant::now().into()
    }
}

impl Timer for Threads {
    type Sleep = ThreadSleep;

    fn sleep_until(&self, deadline: Instant) -> ThreadSleep {
        ThreadSleep(Alarm::new(deadline))
    }
}

impl Spawner for Threads {
    fn spawn_detached(&self, task: BoxTask) {
        self.run_detached(Box::new(|| block_on(task)));
    }
}

impl BlockingPool for Threads {
    fn run_detached(&self, job: BoxJob) {
        on_new_thread(job);
    }
}

/// A sleep on [`Threads`].
///
/// # Cancel safety
///
/// Dropping it loses nothing.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct ThreadSleep(Alarm);

impl Future for ThreadSleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = self.0.deadline;
        if deadline == Instant::NEVER {
            return Poll::Pending;
        }
        if deadline <= Threads.now() {
            return Poll::Ready(());
        }
        let mut schedule = schedule();
        let replaced = schedule.alarms.set(&mut self.0, cx.waker());
        if !schedule.running {
            schedule.running = thread::Builder::new()
                .name("tidegate-timer".into())
                .spawn(run_timers)
                .is_ok();
        }
        let (running, sooner) = (schedule.running, deadline < schedule.asleep_until);
        drop((schedule, replaced));
        if !running {
            // Out of threads: a limit that is polled for is better than one that never fires.
            cx.waker().wake_by_ref();
        } else if sooner {
            SOONER.notify_one();
        }
        Poll::Pending
    }
}

impl Drop for ThreadSleep {
    fn drop(&mut self) {
        if self.0.was_set() {
            let _dropped_unlocked = schedule().alarms.clear(&mut self.0);
        }
    }
}

struct Schedule {
    alarms: Alarms,
    running: bool,
    asleep_until: Instant,
}

static SCHEDULE: Mutex<Schedule> = Mutex::new(Schedule {
    alarms: Alarms::new(),
    running: false,
    asleep_until: Instant::ZERO,
});
static SOONER: Condvar = Condvar::new();

fn schedule() -> MutexGuard<'static, Schedule> {
    SCHEDULE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The timer thread.
fn run_timers() {
    loop {
        let mut schedule = schedule();
        let now = Threads.now();
        let due = schedule.alarms.take_due(now);
        if due.is_empty() {
            schedule.asleep_until = schedule.alarms.next().unwrap_or(Instant::NEVER);
            let nap = schedule.asleep_until - now;
            drop(SOONER.wait_timeout(schedule, nap));
        } else {
            drop(schedule);
            for waker in due {
                // One executor's faulty waker must not stop everyone's timer.
                let _already_printed = Panic::catch(|| waker.wake());
            }
        }
    }
}
