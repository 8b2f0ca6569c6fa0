use std::fs;

use tidegate_host::stable::{FileErrorKind, SpecialFile, write_atomic_blocking};

use crate::support::{Folder, Process, child_argument, eventually, this_test};

#[test]
fn it_creates_and_replaces_and_leaves_nothing_else() {
    let folder = Folder::new();
    let path = folder.path("my file");
    for contents in ["the first", "second", ""] {
        write_atomic_blocking(&path, contents).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), contents);
        assert_eq!(folder.names(), ["my file"]);
    }
}

#[test]
fn a_missing_folder_or_a_directory_is_refused() {
    let folder = Folder::new();
    let error = write_atomic_blocking(folder.path("no/file"), "x").unwrap_err();
    assert!(matches!(error.kind(), FileErrorKind::Unwritable(_)));
    let error = write_atomic_blocking(folder.path("."), "x").unwrap_err();
    assert!(matches!(
        error.kind(),
        FileErrorKind::NotAFile(SpecialFile::Directory)
    ));
    assert!(folder.names().is_empty());
}

#[test]
fn neither_a_reader_nor_a_kill_finds_half_a_file() {
    const SIZE: usize = 1 << 20;
    if let Some(path) = child_argument() {
        for byte in (0..=u8::MAX).cycle() {
            write_atomic_blocking(&path, vec![byte; SIZE]).unwrap();
        }
    }
    let folder = Folder::new();
    let path = folder.path("file");
    let version = || {
        let bytes = fs::read(&path).unwrap();
        assert_eq!(bytes.len(), SIZE);
        assert!(bytes == vec![bytes[0]; SIZE]);
        bytes[0]
    };
    for round in 0..12 {
        folder.write("file", vec![0; SIZE]);
        let writer = Process::spawn(this_test(&path).stdout(std::process::Stdio::null()));
        eventually("the writer's progress", || version() > round % 4);
        drop(writer);
        version();
    }
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    use super::*;
    use crate::support::alone;

    #[test]
    fn permissions_are_kept() {
        let folder = Folder::new();
        let path = folder.write("file", "old");
        for mode in [0o600, 0o666, 0o444, 0o4750] {
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            write_atomic_blocking(&path, "new").unwrap();
            assert_eq!(fs::metadata(&path).unwrap().mode() & 0o7777, mode);
        }
    }

    #[test]
    fn the_owner_and_group_are_kept() {
        let folder = Folder::new();
        let path = folder.write("file", "old");
        // The most that this process may change about the file.
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(&path, Some(1), Some(2)).unwrap();
        } else {
            let group = rustix::process::getgroups().unwrap().pop();
            std::os::unix::fs::chown(&path, None, group.map(|id| id.as_raw())).unwrap();
        }
        let owner = || fs::metadata(&path).map(|m| (m.uid(), m.gid())).unwrap();
        let before = owner();
        write_atomic_blocking(&path, "new").unwrap();
        assert_eq!(owner(), before);
    }

    #[test]
    fn a_new_file_gets_the_usual_permissions() {
        let folder = Folder::new();
        write_atomic_blocking(folder.path("ours"), "new").unwrap();
        let mode = |path| fs::metadata(path).unwrap().mode();
        assert_eq!(mode(folder.path("ours")), mode(folder.write("usual", "")));
    }

    #[test]
    fn a_link_is_followed_and_stays_a_link() {
        let folder = Folder::new();
        folder.run("mkdir real; ln -s real/file link; ln -s loop loop");
        for contents in ["while it dangles", "once it exists"] {
            write_atomic_blocking(folder.path("link"), contents).unwrap();
            assert_eq!(
                fs::read_to_string(folder.path("real/file")).unwrap(),
                contents
            );
            assert!(folder.path("link").is_symlink());
        }
        assert!(write_atomic_blocking(folder.path("loop"), "x").is_err());
    }

    #[test]
    fn a_write_that_fails_half_way_leaves_the_old_file_and_no_other() {
        use rustix::process::{Resource, Rlimit, setrlimit};

        alone(|| {
            let folder = Folder::new();
            let path = folder.write("file", "old");
            // Unhandled, the signal for passing the limit would end the process.
            let ignored = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
            signal_hook::flag::register(signal_hook::consts::SIGXFSZ, ignored).unwrap();
            let (current, maximum) = (Some(1 << 20), Some(1 << 20));
            setrlimit(Resource::Fsize, Rlimit { current, maximum }).unwrap();

            let error = write_atomic_blocking(&path, vec![1; 2 << 20]).unwrap_err();
            assert!(matches!(error.kind(), FileErrorKind::Unwritable(_)));
            assert_eq!(fs::read_to_string(&path).unwrap(), "old");
            assert_eq!(folder.names(), ["file"]);
        });
    }
}
