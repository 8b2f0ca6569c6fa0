//! Ending the process within its bound, whatever is stuck.
//!
//! The shutdown runs on its own thread and the system's timer. A second thread is the backstop for
//! the shutdown itself being stuck, in a function of the program's for example.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, process, thread};

use tidegate_core::lifecycle::Plan;
use tidegate_core::runtime::{Panic, RuntimeHandle, Spawner, Threads, block_on};
use tidegate_core::time::{Clock, TimerHandle};

use super::awake::AwakeClock;
use super::builder::OnExit;
use super::outside::Outside;
use super::{Report, Service, Trigger, drive, lock};

/// Of the second that follows the plan, what the shutdown gets to end by itself.
const MARGIN: Duration = Duration::from_millis(400);
/// And what the last words get after that.
const LAST_WORDS: Duration = Duration::from_millis(300);
/// How often the backstop looks at its clock.
const BEAT: Duration = Duration::from_millis(25);

pub(super) fn start(mut service: Service) {
    let exit = Arc::new(Exit {
        callbacks: Mutex::new(Some(mem::take(&mut service.on_exit))),
        runtime: service.runtime().clone(),
        outside: service.outside.clone(),
    });
    let board = service.board.clone();
    let (lifecycle, signals) = (service.lifecycle().clone(), service.signals.clone());
    let (boot_plan, chosen_plan) = (
        Panic::catch(&service.plan).unwrap_or_default(),
        service.chosen_plan.clone(),
    );

    let forced = exit.clone();
    // It holds the signal listener, so that no signal can kill the process before it has reported.
    let backstop = spawn("tidegate-backstop", move || {
        block_on(lifecycle.draining());
        let clock = AwakeClock::new(TimerHandle::new(Threads), BEAT);
        let began = clock.now();
        let plan = || -> Plan { chosen_plan.get().copied().unwrap_or(boot_plan) };
        while clock.now() < began + plan().total() + MARGIN {
            thread::sleep(BEAT);
        }
        let mut report = Report::new(signals.first().map_or(Trigger::Call, Trigger::Signal));
        report.forced = true;
        report.plan = Some(plan());
        board.name_abandoned(&mut report.abandoned);
        forced.finish(report);
    });
    let orderly = exit.clone();
    let driver = backstop.and_then(|()| {
        spawn("tidegate-shutdown", move || {
            let runtime = service.runtime().clone().with_timer(Threads);
            let report = Panic::catch(|| block_on(drive::run(service, runtime)));
            orderly
                .finish(report.unwrap_or_else(|panic| {
                    failed(Trigger::Call, format!("the shutdown {panic}"))
                }));
        })
    });
    if let Err(error) = driver {
        exit.finish(failed(
            Trigger::Boot,
            format!("cannot start a thread: {error}"),
        ));
    }
}

struct Exit {
    /// Taken by whichever thread gets to report.
    callbacks: Mutex<Option<Vec<OnExit>>>,
    runtime: RuntimeHandle,
    outside: Outside,
}

impl Exit {
    fn finish(&self, report: Report) {
        let Some(callbacks) = lock(&self.callbacks).take() else {
            return;
        };
        let code = report.exit_code().into();
        // A closed or full pipe must not keep the process alive.
        let _best_effort = spawn("tidegate-exit", move || {
            thread::sleep(LAST_WORDS);
            process::exit(code);
        });
        for callback in callbacks {
            let call = || _ = Panic::catch(|| callback(&report));
            self.runtime.in_context(Box::new(call));
        }
        if code != 0 {
            let _nowhere_else_to_say_it = writeln!(io::stderr(), "{report}");
        }
        self.outside.close();
        process::exit(code);
    }
}

fn failed(trigger: Trigger, failure: String) -> Report {
    Report {
        failure: Some(failure),
        ..Report::new(trigger)
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new()
        .name(name.into())
        .spawn(work)
        .map(drop)
}
