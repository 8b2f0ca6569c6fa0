//! Reading, watching and replacing files that others may be writing.
//!
//! [`read_file`] waits until a file has been left alone, then reads it until two readings agree.
//! With the `watch` feature, `watch` keeps a parsed value up to date the same way.
//! [`write_atomic`] is the writer that no reader can catch half-way. [`FileOptions`] holds the
//! limits, and the proofs of completeness that a file must pass.
//!
//! ```
//! use tidegate_host::stable::{FileOptions, write_atomic_blocking};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("app.toml");
//! write_atomic_blocking(&path, "port = 80\n# end\n")?;
//! let reading = FileOptions::new().end_marker("# end").read_blocking(&path)?;
//! assert!(reading.bytes().starts_with(b"port = 80"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod options;
mod passes;
mod proof;
mod read;
mod stamp;
#[cfg(feature = "watch")]
pub(crate) mod watch;
mod write;

pub use error::{FileError, FileErrorKind, SpecialFile};
pub use options::FileOptions;
pub use read::{read_file, read_file_blocking};
#[cfg(feature = "watch")]
pub(crate) use watch::{Reread, every_watcher};
#[cfg(feature = "watch")]
pub use watch::{Version, Versions, WatchState, Watcher, watch, watch_blocking};
pub use write::{write_atomic, write_atomic_blocking};

/// How many symbolic links one path may pass through, as on Linux.
const MAX_LINKS: usize = 40;
