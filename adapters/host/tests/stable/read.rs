use std::time::{Duration, SystemTime};
use std::{fs, io};

use tidegate_core::Digest;
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_core::time::{Clock, Instant, Timer};
use tidegate_host::stable::{
    FileError, FileErrorKind, FileOptions, SpecialFile, read_file, read_file_blocking,
};

use crate::support::{Folder, ms, set_modified};

const MINUTE: Duration = Duration::from_secs(60);

/// Reads on the manual clock while `writer` runs, and says how long that took on it.
fn read_during(
    options: &FileOptions,
    path: &std::path::Path,
    writer: impl FnOnce(ManualRuntime) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>>,
) -> (Result<Vec<u8>, FileError>, Duration) {
    let runtime = ManualRuntime::new();
    let _writer = runtime.spawn(writer(runtime.clone()));
    let outcome = runtime.block_on(options.read(&runtime, path));
    let bytes = outcome.map(|reading| reading.into_bytes());
    (bytes, runtime.now() - Instant::ZERO)
}

fn read_timed(options: &FileOptions, path: &std::path::Path) -> (Vec<u8>, Duration) {
    let (bytes, waited) = read_during(options, path, |_| Box::pin(async {}));
    (bytes.unwrap(), waited)
}

#[test]
fn a_reading_has_the_bytes_digest_length_and_time() {
    let folder = Folder::new();
    for size in [0, 1, 1023, 65_535, 65_536, 65_537, 131_072, 1_000_003] {
        let bytes: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
        let path = folder.write("file", &bytes);
        set_modified(&path, SystemTime::UNIX_EPOCH + MINUTE);
        let reading = read_file_blocking(&path).unwrap();
        assert!(reading.bytes() == bytes, "{size} bytes");
        assert_eq!(reading.digest(), Digest::of(&bytes));
        assert_eq!(reading.length(), Some(size));
        assert_eq!(reading.modified(), Some(MINUTE));
    }
}

#[test]
fn an_old_file_costs_no_wait() {
    let folder = Folder::new();
    let path = folder.write_old("file", "old");
    assert_eq!(
        read_timed(&FileOptions::new(), &path),
        ("old".into(), ms(0))
    );
}

#[test]
fn a_young_file_waits_for_the_rest_of_the_quiet_period() {
    let folder = Folder::new();
    let path = folder.write("file", "young");
    set_modified(&path, SystemTime::now() - 20 * MINUTE);
    let (_, waited) = read_timed(&FileOptions::new().quiet_period(30 * MINUTE), &path);
    assert!(9 * MINUTE < waited && waited < 11 * MINUTE, "{waited:?}");
}

#[test]
fn a_timestamp_in_the_future_costs_one_quiet_period() {
    let folder = Folder::new();
    let path = folder.write("file", "later");
    set_modified(&path, SystemTime::now() + 600 * MINUTE);
    let expected = ("later".into(), ms(100));
    assert_eq!(read_timed(&FileOptions::new(), &path), expected);
}

/// A file that is certain to look as if it had just been written.
fn just_written(folder: &Folder, contents: &str) -> std::path::PathBuf {
    let path = folder.write("file", contents);
    set_modified(&path, SystemTime::now() + 600 * MINUTE);
    path
}

#[test]
fn a_writer_that_pauses_within_the_quiet_period_is_waited_for() {
    let folder = Folder::new();
    let path = just_written(&folder, "a");
    let (bytes, waited) = read_during(&FileOptions::new(), &path.clone(), |runtime| {
        Box::pin(async move {
            for contents in ["ab", "abc", "abcd"] {
                runtime.sleep(ms(90)).await;
                fs::write(&path, contents).unwrap();
            }
        })
    });
    assert_eq!((bytes.unwrap(), waited), ("abcd".into(), ms(400)));
}

#[test]
fn a_file_that_never_stops_changing_is_given_up_at_the_limit() {
    let folder = Folder::new();
    let path = just_written(&folder, "");
    let (outcome, waited) = read_during(&FileOptions::new(), &path.clone(), |runtime| {
        Box::pin(async move {
            for length in 1.. {
                runtime.sleep(ms(70)).await;
                fs::write(&path, vec![0; length]).unwrap();
            }
        })
    });
    let error = outcome.unwrap_err();
    assert_eq!(waited, ms(2_000));
    assert!(error.is_unsettled() && !error.is_missing());
    let message = "is still being written (waited 2s, the limit)";
    assert_eq!(error.kind().to_string(), message);
}

#[test]
fn a_file_that_vanishes_while_settling_has_one_quiet_period_to_return() {
    for (absence, expected) in [(100, Some("new".into())), (200, None)] {
        let folder = Folder::new();
        let path = just_written(&folder, "old");
        let (outcome, _) = read_during(&FileOptions::new(), &path.clone(), |runtime| {
            Box::pin(async move {
                runtime.sleep(ms(50)).await;
                fs::remove_file(&path).unwrap();
                runtime.sleep(ms(absence)).await;
                fs::write(&path, "new").unwrap();
            })
        });
        assert_eq!(
            outcome.inspect_err(|e| assert!(e.is_missing())).ok(),
            expected
        );
    }
}

#[test]
fn the_blocking_read_waits_too() {
    let folder = Folder::new();
    let path = just_written(&folder, "new");
    let began = std::time::Instant::now();
    assert_eq!(read_file_blocking(path).unwrap().bytes(), b"new");
    assert!(began.elapsed() >= ms(100));
}

#[test]
fn a_missing_file_keeps_the_original_error_and_costs_no_wait() {
    let (folder, runtime) = (Folder::new(), ManualRuntime::new());
    let path = folder.path("no such\nfile");
    let error = runtime.block_on(read_file(&runtime, &path)).unwrap_err();
    let FileErrorKind::Unreadable(cause) = error.kind() else {
        panic!("{error}")
    };
    assert_eq!(cause.kind(), io::ErrorKind::NotFound);
    assert!(cause.raw_os_error().is_some());
    assert!(error.is_missing() && !error.is_unsettled());
    assert_eq!((error.path(), runtime.now()), (&*path, Instant::ZERO));
    assert!(
        error
            .to_string()
            .contains(r#"no such\nfile": cannot be read: "#)
    );
}

#[test]
fn the_size_limit_is_exact() {
    let folder = Folder::new();
    let path = folder.write_old("file", "12345");
    let read = |limit| FileOptions::new().size_limit(limit).read_blocking(&path);
    assert!(read(5).is_ok() && read(u64::MAX).is_ok());
    let error = read(4).unwrap_err();
    assert_eq!(error.kind().to_string(), "has at least 5 bytes (limit 4)");
}

#[test]
fn a_huge_file_is_refused_without_a_wait() {
    let (folder, runtime) = (Folder::new(), ManualRuntime::new());
    let path = folder.path("file");
    let length = (256 << 20) + 1;
    fs::File::create(&path).unwrap().set_len(length).unwrap();
    let error = runtime.block_on(read_file(&runtime, &path)).unwrap_err();
    assert!(matches!(error.kind(), FileErrorKind::TooLarge { limit, .. } if *limit == length - 1));
    assert_eq!(runtime.now(), Instant::ZERO);
}

#[cfg(unix)]
#[test]
fn what_is_not_a_regular_file_is_refused_by_kind() {
    let folder = Folder::new();
    folder.run("mkfifo fifo; mkdir folder");
    let _socket = std::os::unix::net::UnixListener::bind(folder.path("socket")).unwrap();
    for (path, expected) in [
        (folder.path("folder"), SpecialFile::Directory),
        (folder.path("fifo"), SpecialFile::Fifo),
        (folder.path("socket"), SpecialFile::Socket),
        ("/dev/zero".into(), SpecialFile::Device),
    ] {
        let error = read_file_blocking(path).unwrap_err();
        assert!(matches!(error.kind(), FileErrorKind::NotAFile(kind) if *kind == expected));
    }
}

#[test]
fn options_out_of_range_are_refused_by_name() {
    let new = FileOptions::new;
    for (options, message) in [
        (new().max_reads(1), "max_reads is 1, but must be at least 2"),
        (
            new().max_wait(ms(0)),
            "max_wait is 0, but must be at least 100ms",
        ),
        (
            new().quiet_period(Duration::MAX),
            "quiet_period is never, but must be at most 3600s",
        ),
        (
            new().end_marker(" \r\n"),
            "end_marker length is 0, but must be at least 1",
        ),
    ] {
        let error = options.read_blocking("any").unwrap_err();
        assert!(matches!(error.kind(), FileErrorKind::Setting(_)));
        assert_eq!(error.kind().to_string(), message);
    }
}

#[test]
fn zero_and_never_work_as_waits() {
    let folder = Folder::new();
    let path = just_written(&folder, "now");
    let hasty = FileOptions::new().quiet_period(ms(0)).max_wait(ms(0));
    assert_eq!(read_timed(&hasty, &path).1, ms(0));
    let patient = FileOptions::new().max_wait(Duration::MAX);
    assert_eq!(read_timed(&patient, &path).1, ms(100));
}

#[cfg(target_os = "linux")]
mod linux {
    use tidegate_core::stable::Axis;

    use super::*;
    use crate::support::{alone, status_field};

    #[test]
    fn files_that_misreport_their_length_are_compared_by_digest() {
        // procfs reports 0, and sysfs a page.
        for path in ["/proc/version", "/sys/devices/system/cpu/online"] {
            let expected = (fs::read(path).unwrap(), ms(0));
            assert_eq!(read_timed(&FileOptions::new(), path.as_ref()), expected);
            assert_eq!(read_file_blocking(path).unwrap().length(), None);
        }
    }

    #[test]
    fn the_size_limit_holds_for_a_file_that_reports_no_length() {
        let options = FileOptions::new().size_limit(4);
        let error = options.read_blocking("/proc/version").unwrap_err();
        assert_eq!(error.kind().to_string(), "has at least 5 bytes (limit 4)");
    }

    #[test]
    fn a_file_that_differs_on_every_read_is_unstable() {
        let options = FileOptions::new().max_reads(5);
        let error = options
            .read_blocking("/proc/sys/kernel/random/uuid")
            .unwrap_err();
        let FileErrorKind::Unstable(unstable) = error.kind() else {
            panic!("{error}")
        };
        assert_eq!((unstable.reads(), unstable.axis()), (5, Axis::Contents));
        assert_ne!(unstable.earlier(), unstable.later());
        assert!(error.is_unsettled());
    }

    #[test]
    fn peak_memory_is_about_one_copy() {
        alone(|| {
            const KIB: u64 = 64 << 10;
            let folder = Folder::new();
            let path = folder.path("file");
            fs::File::create(&path).unwrap().set_len(KIB << 10).unwrap();
            let peak = || status_field("/proc/self/status", "VmHWM:");
            let before = peak();
            let reading = read_file_blocking(&path).unwrap();
            assert_eq!(reading.length(), Some(KIB << 10));
            assert!(peak() - before < KIB + KIB / 8, "{} KiB", peak() - before);
        });
    }
}
