use tidegate_host::stable::{FileErrorKind, FileOptions};

use crate::support::Folder;

#[test]
fn an_end_marker_ignores_line_endings_and_trailing_blank_space() {
    let folder = Folder::new();
    for (marker, contents, complete) in [
        ("# end", "a = 1\n# end", true),
        ("# end", "a = 1\r\n# end\r\n", true),
        ("# end", "a = 1\n# end \t\n\n  ", true),
        ("# end\n", "a = 1\n# end", true),
        ("]\n# end", "a = [\r\n]\r\n# end\r\n", true),
        ("]\r\n# end", "a = [\n]\n# end\n", true),
        ("# terminé", "# terminé\n", true),
        ("# end", "a = 1\n# en", false),
        ("# end", "# end\na = 1\n", false),
        ("# end", "a = 1\n# end\0\0", false),
        ("# end", "end", false),
        ("# end", "", false),
    ] {
        let path = folder.write_old("file", contents);
        match FileOptions::new().end_marker(marker).read_blocking(path) {
            Ok(reading) => assert!(complete && reading.bytes() == contents.as_bytes()),
            Err(error) => {
                assert!(!complete, "{contents:?}: {error}");
                assert!(matches!(error.kind(), FileErrorKind::NoEndMarker { .. }));
            }
        }
    }
}

#[test]
fn a_validator_refuses_with_its_own_error() {
    let folder = Folder::new();
    let options = FileOptions::new().validator(|bytes| str::from_utf8(bytes).map(drop));
    assert!(options.read_blocking(folder.write_old("a", "é")).is_ok());
    let cut = folder.write_old("b", &"é".as_bytes()[..1]);
    let error = options.read_blocking(cut).unwrap_err();
    assert!(matches!(error.kind(), FileErrorKind::Invalid(e) if e.is::<std::str::Utf8Error>()));
}

#[test]
fn a_validator_that_panics_is_contained() {
    let folder = Folder::new();
    let options = FileOptions::new().validator(|_| -> Result<(), &str> { panic!("boom") });
    let error = options
        .read_blocking(folder.write_old("a", "a"))
        .unwrap_err();
    assert!(matches!(error.kind(), FileErrorKind::Panicked(panic) if panic.message() == "boom"));
}

#[cfg(unix)]
mod lock {
    use std::fs::File;
    use std::io::Write;

    use rustix::fs::{FlockOperation, flock};
    use tidegate_core::runtime::{ManualRuntime, Runtime};
    use tidegate_core::time::{Clock, Instant, Timer};

    use super::*;
    use crate::support::ms;

    fn locked(path: &std::path::Path, operation: FlockOperation) -> File {
        let file = File::options().append(true).open(path).unwrap();
        flock(&file, operation).unwrap();
        file
    }

    #[test]
    fn a_writer_that_holds_the_lock_is_waited_for() {
        let (folder, runtime) = (Folder::new(), ManualRuntime::new());
        let path = folder.write_old("file", "half");
        let (mut file, pause) = (
            locked(&path, FlockOperation::LockExclusive),
            runtime.sleep(ms(950)),
        );
        let _writer = runtime.spawn(async move {
            pause.await;
            file.write_all(b" and half").unwrap();
            flock(&file, FlockOperation::Unlock).unwrap();
        });
        let options = FileOptions::new().shared_lock(true);
        let reading = runtime.block_on(options.read(&runtime, &path)).unwrap();
        assert_eq!(reading.bytes(), b"half and half");
    }

    #[test]
    fn a_lock_that_is_never_released_is_given_up_at_the_limit() {
        let (folder, runtime) = (Folder::new(), ManualRuntime::new());
        let path = folder.write_old("file", "half");
        let _file = locked(&path, FlockOperation::LockExclusive);
        let options = FileOptions::new().shared_lock(true).quiet_period(ms(0));
        let error = runtime.block_on(options.read(&runtime, &path)).unwrap_err();
        let message = "is still locked by a writer (waited 2s, the limit)";
        assert_eq!(error.kind().to_string(), message);
        assert_eq!(runtime.now() - Instant::ZERO, ms(2_000));
        assert!(options.shared_lock(false).read_blocking(&path).is_ok());
    }

    #[test]
    fn other_readers_are_not_waited_for() {
        let folder = Folder::new();
        let path = folder.write_old("file", "whole");
        let _file = locked(&path, FlockOperation::LockShared);
        let reading = FileOptions::new().shared_lock(true).read_blocking(&path);
        assert_eq!(reading.unwrap().bytes(), b"whole");
    }
}
