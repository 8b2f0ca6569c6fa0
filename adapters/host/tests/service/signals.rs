//! SIGHUP, process 1 and Ctrl-C. Each test has a process to itself.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{fs, thread};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::low_level::raise;
use tidegate_core::__private::{block_on_timeout, predecessor};
use tidegate_core::lifecycle::Plan;
use tidegate_core::runtime::{Runtime, Threads};
use tidegate_core::supervisor::SuperviseOptions;
use tidegate_host::service::{Service, ShutdownOutcome};
use tidegate_host::stable::FileOptions;

use crate::support::{Folder, PATIENCE, Process, alone, child_argument, ms, this_test};

fn prompt() -> Service {
    Service::new(Threads).with_plan(Plan::builder().drain_grace(ms(0)).build().unwrap())
}

#[test]
fn sigusr2_does_not_end_a_process_that_allows_no_upgrades() {
    alone(|| {
        let mut service = prompt();
        let lifecycle = service.lifecycle().clone();
        service.on_ready(move || {
            raise(SIGUSR2).unwrap();
            lifecycle.drain();
        });
        let report = block_on_timeout(PATIENCE, service.run()).unwrap();
        assert_eq!(report.outcome(), ShutdownOutcome::Completed);
    });
}

#[test]
fn a_periodic_service_does_not_run_beside_the_last_process() {
    alone(|| {
        predecessor::set_present(true);
        for it_leaves in [false, true] {
            let (mut service, (ran, runs)) = (prompt(), mpsc::channel());
            let sweep = async move |_| Ok(ran.send(predecessor::is_present())?);
            service.every("sweep", PATIENCE * 2, SuperviseOptions::new(), sweep);
            let (ready, started) = mpsc::channel();
            service.on_ready(move || ready.send(()).unwrap());
            let (lifecycle, running) = (service.lifecycle().clone(), Threads.spawn(service.run()));
            started.recv_timeout(PATIENCE).unwrap();
            if it_leaves {
                predecessor::set_present(false);
                assert_eq!(runs.recv_timeout(PATIENCE), Ok(false));
            }
            lifecycle.drain();
            let report = block_on_timeout(PATIENCE, running).unwrap().unwrap();
            assert_eq!(report.outcome(), ShutdownOutcome::Completed);
            assert_eq!(runs.try_iter().count(), 0);
        }
    });
}

#[test]
fn sighup_reads_files_again_and_then_runs_the_hooks_and_never_kills() {
    alone(|| {
        let (folder, mut service) = (Folder::new(), prompt());
        let path = folder.write("port", "80");
        // Nothing but the signal can make it look.
        let deaf = FileOptions::new()
            .file_events(false)
            .check_interval(std::time::Duration::MAX);
        let port = deaf.watch_blocking(&path, str::parse::<u16>).unwrap();
        let ((seen, reloads), (ready, started)) = (mpsc::channel(), mpsc::channel());
        service.on_reload("panics", async || {
            std::panic::resume_unwind(Box::new("boom"))
        });
        service.on_reload("notes", async move || Ok(seen.send(*port.current())?));
        raise(SIGHUP).unwrap();
        service.on_ready(move || ready.send(()).unwrap());
        let (lifecycle, running) = (service.lifecycle().clone(), Threads.spawn(service.run()));
        started.recv_timeout(PATIENCE).unwrap();

        for next in [81, 82] {
            folder.write("port", next.to_string());
            // A stalled machine can outlast a hook's patience with the file.
            while {
                raise(SIGHUP).unwrap();
                reloads.recv_timeout(PATIENCE).unwrap()
            } != next
            {}
        }
        lifecycle.drain();
        let report = block_on_timeout(PATIENCE, running).unwrap().unwrap();
        assert_eq!(report.outcome(), ShutdownOutcome::Completed);
    });
}

/// Runs `program` as process 1 of a new namespace, and gives its exit code.
fn as_process_1(case: &str, program: impl FnOnce(&str)) -> Option<i32> {
    if let Some(case) = child_argument() {
        assert_eq!(std::process::id(), 1);
        program(case.to_str().unwrap());
        raise(SIGTERM).unwrap();
        thread::sleep(PATIENCE / 12);
        std::process::exit(0);
    }
    let test = this_test(case);
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--map-root-user", "--pid", "--fork"])
        .arg(test.get_program())
        .args(test.get_args());
    unshare.envs(
        test.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    Process::spawn(unshare.stdout(Stdio::null())).exit_code()
}

#[test]
#[ignore = "needs `unshare` and user namespaces; the `syscalls` CI stage runs it"]
fn as_process_1_a_signal_before_or_after_the_run_ends_it_unless_it_is_embedded() {
    for (case, code) in [("boot", 143), ("after", 143), ("embedded", 0)] {
        let ended = as_process_1(case, |case| match (case, prompt()) {
            ("boot", service) => std::mem::forget(service),
            ("embedded", service) => std::mem::forget(service.embedded()),
            (_, service) => {
                service.lifecycle().drain();
                assert_eq!(service.run_blocking().exit_code(), 0);
            }
        });
        assert_eq!(ended, Some(code), "{case}");
    }
}

#[test]
fn on_a_terminal_the_first_ctrl_c_says_that_a_second_hurries() {
    if child_argument().is_some() {
        let mut service = Service::new(Threads)
            .with_plan(Plan::builder().drain_grace(PATIENCE * 2).build().unwrap());
        service.on_ready(|| {
            raise(SIGINT).unwrap();
            thread::spawn(|| std::io::stdin().read(&mut [0]).map(|_| raise(SIGINT)));
        });
        service.run_and_exit_blocking();
    }
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&terminal)
        .and_then(|()| unlockpt(&terminal))
        .unwrap();
    let name = ptsname(&terminal, Vec::new())
        .unwrap()
        .into_string()
        .unwrap();
    let screen = fs::File::options().write(true).open(name).unwrap();
    let mut child = Process::spawn(this_test("child").stdout(Stdio::null()).stderr(screen));

    let mut said = String::new();
    BufReader::new(fs::File::from(terminal))
        .read_line(&mut said)
        .unwrap();
    assert!(
        said.contains("grace 120s") && said.contains("press Ctrl-C again to hurry"),
        "{said}"
    );
    child.proceed();
    assert_eq!(child.exit_code(), Some(0));
}

#[test]
fn a_reload_hook_that_is_cut_is_abandoned_work() {
    alone(|| {
        let plan = Plan::builder().drain_grace(ms(0)).deadline(ms(50));
        let mut service =
            Service::new(Threads).with_plan(plan.flush_timeout(ms(400)).build().unwrap());
        let lifecycle = service.lifecycle().clone();
        service.on_reload("hangs", async move || {
            lifecycle.drain();
            std::future::pending().await
        });
        service.on_ready(|| raise(SIGHUP).unwrap());
        let report = block_on_timeout(PATIENCE, service.run()).unwrap();
        assert_eq!(report.outcome(), ShutdownOutcome::Abandoned { count: 1 });
    });
}
