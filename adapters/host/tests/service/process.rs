//! Signals and the exit. Each test has a process to itself.

use std::fs::{self, File};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use tidegate_core::__private::block_on_timeout;
use tidegate_core::lifecycle::{Phase, Plan};
use tidegate_core::runtime::{Runtime, Threads};
use tidegate_host::service::{Service, ShutdownOutcome, StopSignal, Trigger};

use crate::support::{Folder, PATIENCE, Process, alone, child_argument, ms, this_test};

fn brief() -> Plan {
    let plan = Plan::builder().drain_grace(ms(0)).deadline(ms(1));
    plan.flush_timeout(ms(1)).build().unwrap()
}

/// Runs the service that `prepare` sets up to its exit, in a child. Gives the code and stderr.
fn exit_of(prepare: impl FnOnce(&mut Service)) -> (Option<i32>, String) {
    if child_argument().is_some() {
        let mut service = Service::new(Threads).with_plan(brief());
        prepare(&mut service);
        let lifecycle = service.lifecycle().clone();
        service.on_ready(move || lifecycle.drain());
        service.run_and_exit_blocking();
    }
    let folder = Folder::new();
    let log = folder.path("stderr");
    let mut command = this_test("exit");
    command
        .stdout(Stdio::null())
        .stderr(File::create(&log).unwrap());
    let code = Process::spawn(&mut command).exit_code();
    (code, fs::read_to_string(log).unwrap())
}

fn block_for_ever() -> ! {
    loop {
        thread::park();
    }
}

#[test]
fn either_signal_starts_the_drain_and_is_named() {
    alone(|| {
        for (number, signal) in [
            (SIGINT, StopSignal::Interrupt),
            (SIGTERM, StopSignal::Terminate),
        ] {
            let mut service = Service::new(Threads).with_plan(brief());
            service.on_ready(move || signal_hook::low_level::raise(number).unwrap());
            let report = block_on_timeout(PATIENCE, service.run()).unwrap();
            assert_eq!(report.trigger, Trigger::Signal(signal));
        }
    });
}

#[test]
fn handlers_that_cannot_be_installed_fail_the_boot() {
    alone(|| {
        let mut service = Service::new(Threads).with_plan(brief());
        let (started, starts) = mpsc::channel();
        service.supervise("db", async move |instance| {
            started.send(())?;
            Ok(instance.ready(())?)
        });
        // The handlers need a pipe.
        let (usual, current) = (getrlimit(Resource::Nofile), Some(0));
        setrlimit(Resource::Nofile, Rlimit { current, ..usual }).unwrap();
        let report = block_on_timeout(PATIENCE, service.run()).unwrap();
        setrlimit(Resource::Nofile, usual).unwrap();

        assert!(
            matches!(report.outcome(), ShutdownOutcome::Failed { reason, .. } if reason.starts_with("cannot handle signals")),
            "{report}"
        );
        assert_eq!(
            (report.trigger, starts.try_iter().count()),
            (Trigger::Boot, 0)
        );
    });
}

#[test]
fn a_shutdown_that_is_itself_stuck_is_ended_and_says_why() {
    let (code, said) = exit_of(|service| {
        let lifecycle = service.lifecycle().clone();
        service.set_plan_with(move || match lifecycle.phase() {
            Phase::Serving => brief(),
            _ => block_for_ever(),
        });
    });
    assert_eq!(code, Some(3), "{said}");
    assert!(said.contains("the exit was forced"), "{said}");
}

#[test]
fn neither_a_blocking_job_nor_an_exit_callback_keeps_the_process_alive() {
    let (code, said) = exit_of(|service| {
        let guard = service.lifecycle().admit_owned();
        service.runtime().unblock(move || {
            let _guard = guard;
            block_for_ever();
        });
        service.on_exit(|_| block_for_ever());
    });
    assert_eq!(code, Some(3), "{said}");
}

#[test]
fn an_exit_callback_that_panics_costs_neither_the_code_nor_the_reason() {
    let (code, said) = exit_of(|service| {
        let patient = Plan::builder().drain_grace(ms(0)).flush_timeout(PATIENCE);
        let patient = patient.build().unwrap();
        service.set_plan_with(move || patient);
        service.on_flush("usage", async |_| Err("disk full".into()));
        // Printing a backtrace could use up the callbacks' time.
        service.on_exit(|_| std::panic::resume_unwind(Box::new("boom")));
    });
    assert_eq!(code, Some(1), "{said}");
    assert!(said.contains("disk full"), "{said}");
}
