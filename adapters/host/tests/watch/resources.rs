//! What a watcher holds and wakes. Each test has a process to itself.
//!
//! Its processor time and memory are in the `watcher` benchmark.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidegate_host::stable::FileOptions;

use crate::log::{Log, logged};
use crate::support::{Folder, alone, eventually, ms};
use crate::threads::{entries, thread_named, wakeups};
use crate::witness::{Witness, config, events_only, reaches};

/// Apart from the log's, which comes and goes by itself.
fn threads() -> usize {
    let name = |task: &PathBuf| fs::read_to_string(task.join("comm")).unwrap_or_default();
    let tasks = entries("/proc/self/task");
    tasks
        .iter()
        .filter(|task| name(task) != "tidegate-log\n")
        .count()
}

fn inotify_watches() -> usize {
    let info = entries("/proc/self/fdinfo").into_iter();
    let info = info.filter_map(|path| fs::read_to_string(path).ok());
    info.map(|text| text.matches("inotify wd:").count()).sum()
}

/// Waits until a watcher's `thread` has woken `count` more times, checking `meanwhile` throughout.
fn wait_for_turns(thread: &Path, count: u64, meanwhile: impl Fn()) {
    let enough = wakeups(thread) + count;
    eventually("more turns", || {
        meanwhile();
        wakeups(thread) >= enough
    });
}

#[test]
fn an_idle_watcher_wakes_only_for_its_checks_and_parses_nothing() {
    alone(|| {
        let folder = Folder::new();
        let witness = Witness::new(FileOptions::new(), folder.write_old("app.toml", config(0)));
        let threads = [
            thread_named("tidegate-watch"),
            thread_named("tidegate-events"),
        ];
        let (began, before) = (Instant::now(), threads.each_ref().map(|t| wakeups(t)));
        wait_for_turns(&threads[0], 2, || {
            assert_eq!(witness.watcher.state().label(), "current");
        });
        // The bound grows with the time taken, so a slow machine cannot exceed it.
        for (thread, before) in threads.iter().zip(before) {
            assert!(wakeups(thread) - before <= 8 * (began.elapsed().as_secs() + 1));
        }
        witness.saw_each_up_to(0);
    });
}

#[test]
fn a_file_that_never_stops_changing_is_settling_and_not_parsed() {
    alone(|| {
        let folder = Folder::new();
        let path = folder.write_old("app.toml", config(0));
        // Long enough that a writer kept off the processor does not look finished.
        let witness = Witness::new(FileOptions::new().quiet_period(ms(2_000)), path);
        let loader = thread_named("tidegate-watch");

        let writer = folder.spawn("while ! [ -e stop ]; do echo 'first = 1' > app.toml; done");
        reaches(&witness.watcher, "settling");
        wait_for_turns(&loader, 15, || {
            assert_eq!(witness.watcher.state().label(), "settling");
        });

        folder.write("stop", "");
        writer.finish();
        folder.write("app.toml", config(1));
        witness.loads(&config(1));
        witness.saw_each_up_to(1);
    });
}

#[test]
fn a_torrent_of_writes_costs_little_and_delays_neither_a_reload_nor_the_stop() {
    alone(|| {
        let folder = Folder::new();
        let before = threads();
        let witness = Witness::new(events_only(), folder.write_old("app.toml", config(0)));
        let listener = thread_named("tidegate-events");

        let _logger = folder.spawn("exec > log; while :; do printf .; done");
        let began = Instant::now();
        let logged = || fs::metadata(folder.path("log")).map_or(0, |log| log.len());
        eventually("the torrent", || logged() > 100_000);
        assert!(u128::from(wakeups(&listener)) < 100 + 2 * began.elapsed().as_millis());

        folder.write("app.toml", config(1));
        witness.loads(&config(1));
        drop(witness);
        eventually("the stop", || threads() == before);
    });
}

#[test]
fn dropping_a_watcher_ends_its_threads_and_watches() {
    alone(|| {
        let held = || [threads(), entries("/proc/self/fd").len()];
        let (folder, before) = (Folder::new(), held());
        let path = folder.write_old("app.toml", config(0));

        let idle = Witness::new(events_only(), &path);
        let settling = Witness::new(FileOptions::new().quiet_period(ms(3_600_000)), &path);
        let _stream = idle.watcher.versions();
        folder.write("app.toml", config(1));
        reaches(&settling.watcher, "settling");
        eventually("two threads each", || held()[0] == before[0] + 4);
        assert_eq!(inotify_watches(), 4);
        assert!(
            FileOptions::new()
                .watch_blocking(&path, str::parse::<u8>)
                .is_err()
        );

        drop((idle, settling));
        eventually("everything to be released", || held() == before);
    });
}

#[test]
fn watches_on_folders_left_behind_are_removed() {
    alone(|| {
        let folder = Folder::new();
        folder.write_old("0/app.toml", config(0));
        folder.run("ln -s 0 current");
        let witness = Witness::new(
            events_only().quiet_period(ms(5)),
            folder.path("current/app.toml"),
        );
        let before = inotify_watches();
        for n in 1..=30 {
            folder.write(&format!("{n}/app.toml"), config(n));
            folder.run(&format!("ln -s {n} next; mv -T next current"));
            witness.loads(&config(n));
        }
        eventually("the old watches to go", || inotify_watches() == before);
    });
}

#[test]
fn a_relative_path_stays_put_when_the_working_directory_changes() {
    alone(|| {
        let folder = Folder::new();
        folder.write_old("etc/app.toml", config(0));
        std::env::set_current_dir(folder.path("etc")).unwrap();
        let witness = Witness::new(events_only(), "../etc/./app.toml");
        std::env::set_current_dir("/").unwrap();
        folder.write("etc/app.toml", config(1));
        witness.loads(&config(1));
    });
}

#[test]
fn without_file_events_it_warns_once_and_works_by_its_periodic_check() {
    alone(|| {
        tracing::subscriber::set_global_default(Log).unwrap();
        let folder = Folder::new();
        let path = folder.write_old("app.toml", config(0));
        let mut writer = folder.spawn(
            r"for n in 1 2 3; do read go; printf 'first = %s\nlast = %s\n' $n $n > app.toml; done",
        );

        // Events need two descriptors, and only one is left. The refusal is EMFILE, as it is at
        // the limit on inotify instances.
        let usual = getrlimit(Resource::Nofile);
        let current = Some(64);
        setrlimit(Resource::Nofile, Rlimit { current, ..usual }).unwrap();
        let mut hoard: Vec<_> = std::iter::from_fn(|| fs::File::open("/").ok()).collect();
        hoard.truncate(hoard.len() - 1);

        let witness = Witness::new(FileOptions::new().check_interval(ms(50)), path);
        let error = witness.watcher.events_error().unwrap();
        assert_eq!(
            error.raw_os_error(),
            Some(rustix::io::Errno::MFILE.raw_os_error())
        );
        for n in 1..=3 {
            writer.proceed();
            witness.loads(&config(n));
        }
        witness.saw_each_up_to(3);
        assert_eq!(logged("WARN").len(), 1);

        drop(hoard);
        eventually("events to return", || {
            witness.watcher.events_error().is_none()
        });
        assert_eq!(inotify_watches(), 2);
    });
}

#[test]
fn a_long_wait_is_logged_once_with_its_cause() {
    alone(|| {
        tracing::subscriber::set_global_default(Log).unwrap();
        let folder = Folder::new();
        let path = folder.write("app.toml", config(0));
        let writer = fs::File::options().append(true).open(&path).unwrap();
        let options = events_only().quiet_period(ms(500));
        let options = options.open_writer_limit(Duration::MAX);
        let first = thread::Builder::new().name("first-load".into());
        let first = first.spawn(|| Witness::new(options, path)).unwrap();
        let loader = thread_named("first-load");
        eventually("the line", || !logged("waiting").is_empty());
        wait_for_turns(&loader, 4, || {});
        drop(writer);
        let _witness = first.join().unwrap();
        let [line] = &logged("waiting")[..] else {
            panic!("{:?}", logged(""));
        };
        assert!(line.contains("a writer to close") && line.contains("app.toml"));
        assert!(line.contains(&format!("pid={} ", std::process::id())));

        // Only its mode changes, since a touch could be caught with the file open.
        let mode = fs::metadata(folder.path("app.toml")).unwrap().permissions();
        eventually("a line for the next wait", || {
            fs::set_permissions(folder.path("app.toml"), mode.clone()).unwrap();
            !logged("to stop changing").is_empty()
        });
    });
}
