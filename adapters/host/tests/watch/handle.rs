//! Streams, callbacks and clones.

use std::path::PathBuf;
use std::sync::mpsc;

use futures_core::FusedStream;
use futures_lite::future::{block_on, poll_once};
use tidegate_core::__private::block_on_timeout;
use tidegate_core::runtime::Threads;
use tidegate_host::stable::{
    FileError, FileOptions, Version, Versions, WatchState, Watcher, read_file, watch, write_atomic,
    write_atomic_blocking,
};

use crate::support::{Folder, PATIENCE, eventually, ms};
use crate::witness::{events_only, reaches, rejections};

struct Number {
    watcher: Watcher<u32>,
    path: PathBuf,
    _folder: Folder,
}

impl Number {
    fn new() -> Self {
        let folder = Folder::new();
        let path = folder.write_old("number", "10");
        let options = events_only().quiet_period(ms(5));
        Self {
            watcher: options.watch_blocking(&path, str::parse).unwrap(),
            path,
            _folder: folder,
        }
    }

    fn set(&self, value: u32) {
        write_atomic_blocking(&self.path, value.to_string()).unwrap();
        eventually("the value", || *self.watcher.current() == value);
    }
}

#[test]
fn a_stream_gives_only_newer_versions_and_skips_to_the_newest() {
    let number = Number::new();
    let first = number.watcher.current();
    let mut versions = number.watcher.versions();
    assert!(block_on(poll_once(versions.next())).is_none());
    assert!(versions.next_blocking(ms(0)).is_err());

    number.set(20);
    number.set(30);
    let newest = block_on(versions.next()).unwrap();
    assert_eq!((newest.number(), *newest), (3, 30));
    assert!(block_on(poll_once(versions.next())).is_none());
    assert_eq!((first.number(), *first), (1, 10));
}

#[test]
fn every_waiting_stream_is_woken() {
    let number = Number::new();
    let waiters: Vec<_> = (0..4)
        .map(|_| number.watcher.versions())
        .map(|mut versions| std::thread::spawn(move || block_on_timeout(PATIENCE, versions.next())))
        .collect();
    write_atomic_blocking(&number.path, "20").unwrap();
    for waiter in waiters {
        assert_eq!(*waiter.join().unwrap().unwrap().unwrap(), 20);
    }
}

#[test]
fn the_last_clone_stops_the_watcher_and_ends_its_streams() {
    let number = Number::new();
    let mut versions = number.watcher.versions();
    drop(number.watcher.clone());
    number.set(20);
    drop(number.watcher);

    assert_eq!(*versions.next_blocking(PATIENCE).unwrap().unwrap(), 20);
    assert!(
        block_on_timeout(PATIENCE, versions.next())
            .unwrap()
            .is_none()
    );
    assert!(versions.is_terminated());
    assert!(
        versions
            .next_blocking(std::time::Duration::MAX)
            .unwrap()
            .is_none()
    );
}

#[test]
fn a_callback_gets_the_current_version_and_then_every_later_one() {
    let number = Number::new();
    number.set(20);
    let (sender, calls) = mpsc::channel();
    number
        .watcher
        .on_version(move |version| sender.send((version.number(), **version)).unwrap());
    let next = || calls.recv_timeout(PATIENCE);
    assert_eq!(next(), Ok((2, 20)));
    number.set(30);
    number.set(40);
    assert_eq!([next(), next()], [Ok((3, 30)), Ok((4, 40))]);

    drop(number.watcher);
    assert_eq!(next(), Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn a_late_callback_learns_of_the_rejection_that_stands() {
    let number = Number::new();
    write_atomic_blocking(&number.path, "ten").unwrap();
    reaches(&number.watcher, "rejected");
    let rejected = rejections(&number.watcher);
    eventually("the report", || rejected().len() == 1);
}

#[test]
fn a_callback_may_panic_or_use_the_watcher() {
    let number = Number::new();
    let (sender, calls) = mpsc::channel();
    let mut watcher = Some(number.watcher.clone());
    number.watcher.on_version(|_| panic!("a bad callback"));
    number.watcher.on_version(move |_| {
        if let Some(watcher) = watcher.take() {
            let (sender, state) = (sender.clone(), watcher.state().label());
            watcher.on_version(move |version| sender.send((state, **version)).unwrap());
        }
    });
    assert_eq!(calls.recv_timeout(PATIENCE), Ok(("current", 10)));
    number.set(20);
    assert_eq!(calls.recv_timeout(PATIENCE), Ok(("current", 20)));
}

#[test]
fn handles_and_futures_can_cross_threads() {
    fn shared<T: Send + Sync + Unpin + 'static>() {}
    fn sendable(_: impl Future + Send) {}
    shared::<(Watcher<String>, Version<String>, Versions<String>)>();
    shared::<(FileOptions, FileError, WatchState)>();
    shared::<(
        tidegate_host::stable::FileErrorKind,
        tidegate_host::stable::SpecialFile,
    )>();

    let options = FileOptions::new();
    sendable(read_file(&Threads, "a"));
    sendable(write_atomic(&Threads, "a", "b"));
    sendable(watch(&Threads, "a", |text| text.parse::<u8>()));
    sendable(options.watch_bytes(&Threads, "a", |bytes| <[u8; 1]>::try_from(bytes)));
    sendable(options.watch_set(&Threads, ["a", "b"], |[a, _]| <[u8; 1]>::try_from(a)));
}
