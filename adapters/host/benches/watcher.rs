//! What a watcher costs in processor time and memory, on Linux.
//!
//! `cargo bench -p tidegate-host --bench watcher` fails if a figure is over its limit.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
#[path = "../tests/stable/support.rs"]
mod support;
#[cfg(target_os = "linux")]
#[path = "../tests/watch/threads.rs"]
mod threads;

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("this benchmark reads /proc, which only Linux has");
    ExitCode::FAILURE
}

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    use std::path::Path;
    use std::time::{Duration, Instant};
    use std::{fs, thread};

    use support::{Folder, eventually, ms, status_field};
    use threads::{thread_named, wakeups};
    use tidegate_host::stable::FileOptions;

    /// The kernel counts it in hundredths of a second.
    fn processor_ms(thread: &Path) -> u64 {
        let stat = fs::read_to_string(thread.join("stat")).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        let user_and_system = fields.skip(11).take(2);
        user_and_system
            .map(|n| 10 * n.parse::<u64>().unwrap())
            .sum()
    }

    let mut code = ExitCode::SUCCESS;
    let mut report = |what: &str, figure: u64, limit: u64| {
        let verdict = if figure <= limit { "ok" } else { "MISSED" };
        println!("{what:64} {figure:5}  {verdict} (at most {limit})");
        if figure > limit {
            code = ExitCode::FAILURE;
        }
    };

    let folder = Folder::new();
    let path = folder.write_old("app.toml", "first = 0\n");
    // Long enough that a writer kept off the processor does not look finished.
    let options = FileOptions::new().quiet_period(Duration::from_secs(2));
    let watcher = options.watch_blocking(&path, str::parse::<String>).unwrap();
    let loader = thread_named("tidegate-watch");
    let listener = thread_named("tidegate-events");

    let both = || processor_ms(&loader) + processor_ms(&listener);
    let before = both();
    thread::sleep(ms(2_100));
    report("idle for 2.1 s: processor time, in ms", both() - before, 50);

    let before = wakeups(&loader);
    for _ in 0..100 {
        fs::read(&path).unwrap();
        thread::sleep(ms(3));
    }
    report(
        "read 100 times by others: the loader's wake-ups",
        wakeups(&loader) - before,
        1,
    );

    let _writer = folder.spawn("while :; do echo 'first = 1' > app.toml; done");
    eventually("the writer", || watcher.state().label() == "settling");
    let memory = || status_field("/proc/self/status", "RssAnon:");
    let (began, before) = (Instant::now(), (processor_ms(&loader), memory()));
    thread::sleep(ms(1_500));
    report(
        "rewritten without end for 1.5 s: the loader's time, in ms",
        processor_ms(&loader) - before.0,
        began.elapsed().as_millis() as u64 / 20,
    );
    report(
        "the same: growth of memory, in KiB",
        memory().saturating_sub(before.1),
        1023,
    );
    code
}
