//! Models of the supervisor. A lost wake-up shows as a deadlock.

#![cfg(loom)]

use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use loom::future::{AtomicWaker, block_on};
use loom::thread;
use tidegate_core::runtime::{BlockingPool, BoxJob, BoxTask, Spawner};
use tidegate_core::scope::{Backoff, Scope};
use tidegate_core::supervisor::{
    Children, Halt, Instance, Restart, Running, StopReport, SuperviseOptions, Supervised,
    Supervisor,
};
use tidegate_core::time::{Clock, Instant, Timer};
use tidegate_core::{BoxError, Generation};

const NEVER: Duration = Duration::MAX;
const FIRST: Generation = Generation::FIRST;
const STACK: usize = 1 << 15;

/// Time stands still, so a sleep ends at once or never.
#[derive(Clone)]
enum Loom {
    /// The tasks race each other too, which leaves time for few preemptions.
    ThreadEach,
    OneThread(Arc<Executor>),
}

/// Polls every task whenever one is woken, and ends with the last.
#[derive(Default)]
struct Executor {
    started: AtomicBool,
    new: Mutex<Vec<BoxTask>>,
    waker: AtomicWaker,
}

impl Executor {
    fn run(&self) {
        let mut tasks = Vec::new();
        block_on(poll_fn(|cx| {
            self.waker.register_by_ref(cx.waker());
            tasks.append(&mut self.new.lock().unwrap());
            tasks.retain_mut(|task| task.as_mut().poll(cx).is_pending());
            match tasks.is_empty() && self.new.lock().unwrap().is_empty() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        }));
    }
}

impl Clock for Loom {
    fn now(&self) -> Instant {
        Instant::ZERO
    }
}

impl Timer for Loom {
    type Sleep = BoxTask;

    fn sleep_until(&self, deadline: Instant) -> BoxTask {
        Box::pin(async move {
            if deadline > Instant::ZERO {
                pending::<()>().await;
            }
        })
    }
}

impl Spawner for Loom {
    fn spawn_detached(&self, task: BoxTask) {
        let Self::OneThread(executor) = self.clone() else {
            return self.run_detached(Box::new(|| block_on(task)));
        };
        executor.new.lock().unwrap().push(task);
        match executor.started.swap(true, Ordering::Relaxed) {
            true => executor.waker.wake(),
            false => self.run_detached(Box::new(move || executor.run())),
        }
    }
}

impl BlockingPool for Loom {
    fn run_detached(&self, job: BoxJob) {
        thread::Builder::new().stack_size(STACK).spawn(job).unwrap();
    }
}

/// Every interleaving from `loom::explore()` on: with the tasks on one thread and up to two
/// preemptions, and then with a thread each and up to `preemptions`.
fn model(preemptions: usize, model: fn(Supervisor, Log)) {
    check(2, || Loom::OneThread(Arc::default()), model);
    check(preemptions, || Loom::ThreadEach, model);
}

fn check(preemptions: usize, runtime: fn() -> Loom, model: fn(Supervisor, Log)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.expect_explicit_explore = true;
    builder.check(move || model(Supervisor::new(runtime()), Log::default()));
}

/// What the instances did. Its lock is not loom's, so that it orders nothing.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    /// Declares a service that is ready at once, and runs until it is told to stop.
    fn supervise(
        &self,
        supervisor: &mut Supervisor,
        name: &'static str,
        options: SuperviseOptions,
    ) -> Supervised {
        let log = self.clone();
        supervisor.supervise_with(name, options, async move |instance| {
            let note = |what| {
                let line = format!("{what} {name} {}", instance.generation());
                log.0.lock().unwrap().push(line);
            };
            note("start");
            let _may_have_ended = instance.ready(());
            instance.stopping().await;
            note("end");
            Ok::<_, BoxError>(())
        })
    }

    /// Stops the supervisor, and gives all that had happened by then.
    fn after_stopping(&self, running: Running) -> String {
        assert_eq!(block_on(running.stop(NEVER)), StopReport::default());
        self.0.lock().unwrap().join(", ")
    }
}

fn pausing(pause: Duration) -> SuperviseOptions {
    let backoff = Backoff::new(pause, pause).unwrap();
    SuperviseOptions::new().restart(Restart::default().backoff(backoff))
}

#[test]
fn a_stop_racing_the_start_leaves_nothing_running() {
    model(1, |mut supervisor, log| {
        let db = log.supervise(&mut supervisor, "db", SuperviseOptions::new());
        loom::explore();
        let log = log.after_stopping(supervisor.start().unwrap());
        assert!(["", "start db 1, end db 1"].contains(&&*log), "{log}");
        assert!(matches!(block_on(db.until_ready()), Err(Halt::Ended(_))));
    });
}

#[test]
fn a_stop_racing_a_failure_ends_the_backoff_and_starts_nothing() {
    model(1, |mut supervisor, log| {
        let db = log.supervise(&mut supervisor, "db", pausing(NEVER));
        let running = supervisor.start().unwrap();
        block_on(db.until_ready()).unwrap();
        loom::explore();
        db.current().fail(FIRST, "disk").unwrap();
        assert_eq!(log.after_stopping(running), "start db 1, end db 1");
    });
}

#[test]
fn a_wait_racing_a_restart_gets_the_successor_which_never_overlaps() {
    model(0, |mut supervisor, log| {
        let db = log.supervise(&mut supervisor, "db", pausing(Duration::ZERO));
        let running = supervisor.start().unwrap();
        block_on(db.until_ready()).unwrap();
        loom::explore();
        db.current().fail(FIRST, "disk").unwrap();
        let request = Scope::root(Loom::ThreadEach);
        let ready = block_on(db.wait(&request, NEVER)).unwrap();
        assert_eq!((ready.generation().get(), request.cause()), (2, None));
        loom::stop_exploring();
        assert_eq!(
            log.after_stopping(running),
            "start db 1, end db 1, start db 2, end db 2"
        );
        assert!(request.is_cancelled());
    });
}

#[test]
fn a_wait_racing_the_last_failure_learns_that_the_budget_is_spent() {
    model(1, |mut supervisor, _| {
        let once = SuperviseOptions::new().restart(Restart::never());
        let db: Supervised = supervisor.supervise_with("db", once, async |_| Err("disk".into()));
        loom::explore();
        let running = supervisor.start().unwrap();
        let error = block_on(db.wait(&Scope::root(Loom::ThreadEach), NEVER)).unwrap_err();
        let halt = block_on(running.halted());
        assert!(matches!(halt, Halt::GaveUp { limit: 0, .. }), "{halt}");
        assert_eq!(error.downcast_ref(), Some(&halt));
    });
}

#[test]
fn a_dependant_whose_start_races_the_stop_ends_before_its_need() {
    model(0, |mut supervisor, log| {
        let db = log.supervise(&mut supervisor, "db", SuperviseOptions::new());
        log.supervise(&mut supervisor, "api", SuperviseOptions::new().needs(&db));
        let running = supervisor.start().unwrap();
        block_on(db.until_ready()).unwrap();
        loom::explore();
        let log = log.after_stopping(running);
        let allowed = [
            "start db 1, end db 1",
            "start db 1, start api 1, end api 1, end db 1",
        ];
        assert!(allowed.contains(&&*log), "{log}");
    });
}

/// Declares a group of children that note what they do, starts it, and waits until it is ready.
fn with_children(mut supervisor: Supervisor, log: Log) -> (Children<u8>, Running) {
    let run = async move |_, instance: Instance| {
        let note = |what: &str| log.0.lock().unwrap().push(what.into());
        note("start");
        let _may_have_ended = instance.ready(());
        instance.stopping().await;
        note("end");
        Ok(())
    };
    let children = supervisor.children("worker", SuperviseOptions::new(), run);
    let running = supervisor.start().unwrap();
    block_on(children.group().until_ready()).unwrap();
    (children, running)
}

#[test]
fn a_child_whose_start_races_the_stop_is_not_left_running() {
    model(0, |supervisor, log| {
        let (children, running) = with_children(supervisor, log.clone());
        loom::explore();
        let child = children.add(1).unwrap();
        let log = log.after_stopping(running);
        assert!(["", "start, end"].contains(&&*log), "{log}");
        assert!(matches!(block_on(child.until_ready()), Err(Halt::Ended(_))));
    });
}

#[test]
fn a_child_added_while_its_key_is_being_removed_starts_after_the_last() {
    // Each task of the key would be a thread, and loom has too few.
    check(
        2,
        || Loom::OneThread(Arc::default()),
        |supervisor, log| {
            let (children, running) = with_children(supervisor, log.clone());
            block_on(children.add(1).unwrap().until_ready()).unwrap();
            loom::explore();
            let removed = children.remove(&1);
            block_on(children.add(1).unwrap().until_ready()).unwrap();
            assert!(block_on(removed));
            loom::stop_exploring();
            assert_eq!(log.after_stopping(running), "start, end, start, end");
        },
    );
}
