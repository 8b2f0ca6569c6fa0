//! What a watcher costs. Each test has a process to itself.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidegate_host::stable::FileOptions;

use crate::log::{Log, logged};
use crate::support::{Folder, alone, eventually, ms, status_field};
use crate::witness::{Witness, config, events_only, reaches};

fn entries(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// The folder in `/proc` of the thread whose name starts with `name`, once it is asleep.
fn thread_named(name: &str) -> PathBuf {
    let find = || {
        entries("/proc/self/task").into_iter().find(|task| {
            let stat = fs::read_to_string(task.join("stat")).unwrap_or_default();
            stat.contains(&format!("({name}")) && stat.contains(") S ")
        })
    };
    let mut found = None;
    eventually(name, || {
        found = find();
        found.is_some()
    });
    found.unwrap()
}

/// Apart from the log's, which comes and goes by itself.
fn threads() -> usize {
    let name = |task: &PathBuf| fs::read_to_string(task.join("comm")).unwrap_or_default();
    let tasks = entries("/proc/self/task");
    tasks
        .iter()
        .filter(|task| name(task) != "tidegate-log\n")
        .count()
}

fn wakeups(thread: &std::path::Path) -> u64 {
    status_field(thread.join("status"), "voluntary_ctxt_switches:")
}

/// Processor time, in hundredths of a second.
fn ticks(thread: &std::path::Path) -> u64 {
    let stat = fs::read_to_string(thread.join("stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields
        .skip(11)
        .take(2)
        .map(|n| n.parse::<u64>().unwrap())
        .sum()
}

fn inotify_watches() -> usize {
    let info = entries("/proc/self/fdinfo").into_iter();
    let info = info.filter_map(|path| fs::read_to_string(path).ok());
    info.map(|text| text.matches("inotify wd:").count()).sum()
}

#[test]
fn an_idle_watcher_uses_next_to_no_processor_time() {
    alone(|| {
        let folder = Folder::new();
        let witness = Witness::new(FileOptions::new(), folder.write_old("app.toml", config(0)));
        let threads = [
            thread_named("tidegate-watch"),
            thread_named("tidegate-events"),
        ];
        let (began, before) = (
            Instant::now(),
            threads.each_ref().map(|t| (wakeups(t), ticks(t))),
        );
        thread::sleep(ms(2_100));
        for (thread, (wakeups_before, ticks_before)) in threads.iter().zip(before) {
            assert!(wakeups(thread) - wakeups_before <= 8 * (began.elapsed().as_secs() + 1));
            assert!(ticks(thread) - ticks_before <= 5);
        }
        assert_eq!(witness.watcher.state().label(), "current");
        witness.saw_each_up_to(0);
    });
}

#[test]
fn reading_the_file_wakes_nothing() {
    alone(|| {
        let folder = Folder::new();
        let path = folder.write_old("app.toml", config(0));
        let _witness = Witness::new(events_only(), &path);
        let loader = thread_named("tidegate-watch");
        let before = wakeups(&loader);
        for _ in 0..100 {
            fs::read(&path).unwrap();
            thread::sleep(ms(3));
        }
        assert!(wakeups(&loader) - before <= 1);
    });
}

#[test]
fn a_file_that_never_stops_changing_is_settling_at_bounded_cost() {
    alone(|| {
        let folder = Folder::new();
        let path = folder.write_old("app.toml", config(0));
        // Long enough that a writer kept off the processor does not look finished.
        let witness = Witness::new(FileOptions::new().quiet_period(ms(2_000)), path);
        let loader = thread_named("tidegate-watch");
        let memory = || status_field("/proc/self/status", "RssAnon:");

        let writer = folder.spawn("while ! [ -e stop ]; do echo 'first = 1' > app.toml; done");
        reaches(&witness.watcher, "settling");
        let (began, memory_before) = (Instant::now(), memory());
        while began.elapsed() < ms(1_500) {
            assert_eq!(witness.watcher.state().label(), "settling");
            thread::sleep(ms(10));
        }
        assert!(Duration::from_millis(10 * ticks(&loader)) < began.elapsed() / 20);
        assert!(memory() < memory_before + 1024);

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
        let first = thread::spawn(|| Witness::new(options, path));
        eventually("the line", || !logged("waiting").is_empty());
        thread::sleep(ms(400));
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
