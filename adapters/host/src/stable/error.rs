//! Why a file was not read, loaded or written.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use tidegate_core::__private::debug_as_sentence;
use tidegate_core::runtime::{Panic, TaskError};
use tidegate_core::stable::Unstable;
use tidegate_core::{BoxError, SettingError};

/// Why a file was not read, loaded or written, and which file it was.
///
/// The message is whole: it names the file and includes the cause. [`kind`](Self::kind) gives the
/// cause as a value, with the original error of the system or the parser.
///
/// ```
/// use tidegate_host::stable::{FileErrorKind, SpecialFile, read_file_blocking};
///
/// let error = read_file_blocking(".").unwrap_err();
/// assert!(matches!(error.kind(), FileErrorKind::NotAFile(SpecialFile::Directory)));
/// assert_eq!(error.to_string(), r#"".": is a directory, not a regular file"#);
/// ```
#[derive(Clone)]
pub struct FileError {
    /// Never empty.
    paths: Arc<[PathBuf]>,
    kind: Arc<FileErrorKind>,
}

impl FileError {
    pub(super) fn new(path: &Path, kind: FileErrorKind) -> Self {
        Self::of_set(&[path.to_owned()], kind)
    }

    pub(super) fn of_set(paths: &[PathBuf], kind: FileErrorKind) -> Self {
        Self {
            paths: paths.into(),
            kind: Arc::new(kind),
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> &FileErrorKind {
        &self.kind
    }

    /// The file at fault, as the caller named it, or the first of [`paths`](Self::paths).
    pub fn path(&self) -> &Path {
        &self.paths[0]
    }

    /// The file at fault, or every file of a set that was refused as a whole.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Whether the file does not exist.
    pub fn is_missing(&self) -> bool {
        self.kind.is_missing()
    }

    /// Whether the file was still being written, so that a later try may succeed.
    pub fn is_unsettled(&self) -> bool {
        use FileErrorKind::{Locked, StillChanging, Unstable};
        matches!(
            *self.kind,
            Unstable(_) | StillChanging { .. } | Locked { .. }
        )
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, path) in self.paths.iter().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(f, "{separator}{path:?}")?;
        }
        write!(f, ": {}", self.kind)
    }
}

impl std::error::Error for FileError {
    /// The system's or the parser's own error, which the message already includes.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.kind.source()
    }
}

debug_as_sentence!(chain: FileError);

/// The cause of a [`FileError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileErrorKind {
    /// An option is out of range.
    #[error(transparent)]
    Setting(SettingError),
    /// The system would not open or read the file, or it does not exist.
    #[error("cannot be read: {0}")]
    Unreadable(#[source] io::Error),
    /// The path names something other than a regular file.
    #[error("is a {0}, not a regular file")]
    NotAFile(SpecialFile),
    /// The file is over the size limit.
    #[error("has at least {length} bytes (limit {limit})")]
    #[non_exhaustive]
    TooLarge {
        /// The length it reported, or how much had been read if it reported less.
        length: u64,
        /// The size limit.
        limit: u64,
    },
    /// No two readings in a row agreed.
    #[error(transparent)]
    Unstable(Unstable),
    /// The file was never left alone for a quiet period.
    #[error("is still being written (waited {limit:?}, the limit)")]
    #[non_exhaustive]
    StillChanging {
        /// How long it was given.
        limit: Duration,
    },
    /// A writer kept its exclusive lock.
    #[error("is still locked by a writer (waited {limit:?}, the limit)")]
    #[non_exhaustive]
    Locked {
        /// How long it was given.
        limit: Duration,
    },
    /// The file lacks the required end marker.
    #[error("does not end with the marker {marker:?}")]
    #[non_exhaustive]
    NoEndMarker {
        /// The marker that was required.
        marker: String,
    },
    /// A watched file is empty, and that is not allowed.
    #[error("is empty")]
    Empty,
    /// A file watched as text is neither UTF-8, nor UTF-16 with a byte-order mark.
    #[error("is not UTF-8 text at line {line}, nor UTF-16 with a byte-order mark")]
    #[non_exhaustive]
    NotUtf8 {
        /// The line of the first bad byte, counted from 1.
        line: usize,
    },
    /// The parser or the validator refused the contents, with this error.
    #[error("is invalid: {0}")]
    Invalid(#[source] BoxError),
    /// The parser or the validator panicked.
    #[error("was not checked: the parser or validator {0}")]
    Panicked(#[source] Panic),
    /// The runtime's blocking pool did not finish the work, as when it is shutting down.
    #[error("was left unfinished by the blocking pool: {0}")]
    Interrupted(#[source] TaskError),
    /// The system would not start the watcher's thread.
    #[error("cannot be watched: {0}")]
    Unwatchable(#[source] io::Error),
    /// The file could not be replaced, and is as it was.
    #[error("cannot be written: {0}")]
    Unwritable(#[source] io::Error),
    /// The file was replaced, but a power loss may bring the old one back.
    #[error("was replaced, but its folder could not be synced: {0}")]
    NotDurable(#[source] io::Error),
}

impl FileErrorKind {
    pub(super) fn is_missing(&self) -> bool {
        use io::ErrorKind::{NotADirectory, NotFound};
        matches!(self, Self::Unreadable(e) if matches!(e.kind(), NotFound | NotADirectory))
    }
}

/// What a path names when it is not a regular file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpecialFile {
    /// A directory.
    Directory,
    /// A named pipe.
    Fifo,
    /// A Unix socket.
    Socket,
    /// A block or character device.
    Device,
}

impl SpecialFile {
    pub(super) fn refuse(metadata: &fs::Metadata) -> Result<(), FileErrorKind> {
        #[cfg(unix)]
        use std::os::unix::fs::FileTypeExt;

        Err(FileErrorKind::NotAFile(match metadata.file_type() {
            kind if kind.is_file() => return Ok(()),
            kind if kind.is_dir() => Self::Directory,
            #[cfg(unix)]
            kind if kind.is_fifo() => Self::Fifo,
            #[cfg(unix)]
            kind if kind.is_socket() => Self::Socket,
            _ => Self::Device,
        }))
    }
}

impl fmt::Display for SpecialFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Directory => "directory",
            Self::Fifo => "FIFO",
            Self::Socket => "socket",
            Self::Device => "device",
        })
    }
}
