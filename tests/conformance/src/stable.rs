//! Stable reads and the watcher.

use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, SystemTime};

use futures_lite::future::{or, poll_once, zip};
use tempfile::TempDir;
use tidegate::runtime::{Runtime, RuntimeHandle};
use tidegate::stable::{self, FileErrorKind, FileOptions, Reading};
use tidegate::time::{Clock, Timer};

on_every_runtime!(
    a_source_that_waits_is_read_in_a_spawned_task,
    a_file_written_atomically_is_read_back,
    a_young_file_is_read_after_the_quiet_period,
    a_read_leaves_the_executor_free,
    a_read_can_be_dropped_while_it_waits,
    a_panicking_validator_is_contained,
    a_watcher_follows_saves_and_keeps_the_last_good_value,
    a_first_load_leaves_the_executor_free,
    a_bad_first_load_is_an_error,
    a_dropped_first_load_releases_its_parser,
    a_set_changes_only_when_it_matches,
);

const SHORT: Duration = Duration::from_millis(5);
const HOUR: Duration = Duration::from_secs(3600);

/// A file that is certain to look as if it had just been written.
fn young(contents: &str) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, contents).unwrap();
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.set_modified(SystemTime::now() + HOUR).unwrap();
    (folder, path)
}

async fn until(runtime: &RuntimeHandle, holds: impl Fn() -> bool) {
    while !holds() {
        runtime.sleep(SHORT).await;
    }
}

/// A closure that blocks its thread until the future, polled on the executor, lets it go.
fn rendezvous(
    runtime: &RuntimeHandle,
) -> (
    impl Fn() -> Result<(), mpsc::RecvTimeoutError> + Send + Sync + use<>,
    impl Future<Output = ()>,
) {
    let (enter, entered) = mpsc::channel();
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let block = move || {
        enter.send(()).unwrap();
        let released = released.lock().unwrap();
        released.recv_timeout(Duration::from_secs(60))
    };
    (block, async move {
        until(runtime, || entered.try_recv().is_ok()).await;
        release.send(()).unwrap();
    })
}

async fn a_source_that_waits_is_read_in_a_spawned_task(runtime: RuntimeHandle) {
    let timer = runtime.clone();
    let task = runtime.spawn(async move {
        let answers = Mutex::new(["a", "ab", "ab"].into_iter());
        let whole = stable::read_async(async || {
            timer.sleep(SHORT).await;
            let answer = answers.lock().unwrap().next();
            answer.map(Reading::new).ok_or(())
        });
        let whole = whole.await.unwrap().into_bytes().to_owned();

        let mut buffer = [0; 4];
        let copy = stable::read_into_async(&mut buffer, async move |buffer| {
            timer.sleep(SHORT).await;
            buffer[..whole.len()].copy_from_slice(whole.as_bytes());
            Ok::<_, Infallible>(whole.len())
        });
        copy.await.unwrap().bytes().to_vec()
    });
    assert_eq!(task.await.unwrap(), b"ab");
}

async fn a_file_written_atomically_is_read_back(runtime: RuntimeHandle) {
    let (_folder, path) = young("old");
    let inner = runtime.clone();
    let task = runtime.spawn(async move {
        stable::write_atomic(&inner, &path, "new").await?;
        stable::read_file(&inner, &path).await
    });
    assert_eq!(task.await.unwrap().unwrap().bytes(), b"new");
}

async fn a_young_file_is_read_after_the_quiet_period(runtime: RuntimeHandle) {
    let (_folder, path) = young("young");
    let began = runtime.now();
    let reading = stable::read_file(&runtime, path).await.unwrap();
    assert_eq!(reading.bytes(), b"young");
    assert!(runtime.now() - began >= Duration::from_millis(100));
}

async fn a_read_leaves_the_executor_free(runtime: RuntimeHandle) {
    let (_folder, path) = young("contents");
    let (block, release) = rendezvous(&runtime);
    let options = FileOptions::new().validator(move |_| block());
    let (reading, ()) = zip(options.read(&runtime, path), release).await;
    assert_eq!(reading.unwrap().bytes(), b"contents");
}

async fn a_read_can_be_dropped_while_it_waits(runtime: RuntimeHandle) {
    let (_folder, path) = young("contents");
    let patient = FileOptions::new().quiet_period(HOUR);
    let read = patient.read(&runtime, &path);
    assert!(runtime.timeout(SHORT * 10, read).await.is_err());
    assert!(stable::read_file(&runtime, &path).await.is_ok());
}

async fn a_panicking_validator_is_contained(runtime: RuntimeHandle) {
    let (_folder, path) = young("contents");
    let options = FileOptions::new().validator(|_| -> Result<(), &str> { panic!("boom") });
    let error = options.read(&runtime, path).await.unwrap_err();
    assert!(matches!(error.kind(), FileErrorKind::Panicked(panic) if panic.message() == "boom"));
}

async fn a_watcher_follows_saves_and_keeps_the_last_good_value(runtime: RuntimeHandle) {
    let (_folder, path) = young("1");
    let number = stable::watch(&runtime, &path, |text| text.parse::<u8>());
    let number = number.await.unwrap();
    let mut versions = number.versions();
    let consumer = runtime.spawn(async move {
        let mut seen = Vec::new();
        while let Some(version) = versions.next().await {
            seen.push((version.number(), *version));
        }
        seen
    });

    stable::write_atomic(&runtime, &path, "x").await.unwrap();
    until(&runtime, || number.state().label() == "rejected").await;
    assert_eq!(*number.current(), 1);
    fs::write(&path, "7").unwrap();
    until(&runtime, || *number.current() == 7).await;

    drop(number);
    assert_eq!(consumer.await.unwrap(), [(2, 7)]);
}

async fn a_first_load_leaves_the_executor_free(runtime: RuntimeHandle) {
    let (_folder, path) = young("contents");
    let (block, release) = rendezvous(&runtime);
    let (watcher, ()) = zip(stable::watch(&runtime, path, move |_| block()), release).await;
    assert_eq!(watcher.unwrap().current().number(), 1);
}

async fn a_bad_first_load_is_an_error(runtime: RuntimeHandle) {
    let (_folder, path) = young("x");
    let error = stable::watch(&runtime, path, str::parse::<u8>).await;
    assert!(matches!(
        error.unwrap_err().kind(),
        FileErrorKind::Invalid(_)
    ));
}

async fn a_dropped_first_load_releases_its_parser(runtime: RuntimeHandle) {
    let (_folder, path) = young("contents");
    let (block, release) = rendezvous(&runtime);
    let (held, holder) = mpsc::channel::<()>();
    let mut first_load = Box::pin(stable::watch(&runtime, path, move |_| {
        let _held = &held;
        block()
    }));
    assert!(poll_once(&mut first_load).await.is_none());
    drop(first_load);
    let released = || holder.try_recv() == Err(mpsc::TryRecvError::Disconnected);
    let parse_if_begun = async {
        release.await;
        std::future::pending::<()>().await;
    };
    or(until(&runtime, released), parse_if_begun).await;
    assert!(released());
}

async fn a_set_changes_only_when_it_matches(runtime: RuntimeHandle) {
    let ((_one, key), (_other, cert)) = (young("1"), young("1"));
    let pair = FileOptions::new()
        .watch_set(&runtime, [&key, &cert], |[key, cert]| {
            (key == cert).then(|| [key, cert].concat()).ok_or("mixed")
        })
        .await
        .unwrap();
    let mut versions = pair.versions();

    fs::write(&key, "2").unwrap();
    until(&runtime, || pair.state().label() == "rejected").await;
    fs::write(&cert, "2").unwrap();
    let next = versions.next().await.unwrap();
    assert_eq!((next.number(), &next[..]), (2, &b"22"[..]));
}
