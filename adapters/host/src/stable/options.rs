//! The limits and proofs under which a file is read or watched.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tidegate_core::__private::{check_count, check_duration};
use tidegate_core::stable::Comparison;
use tidegate_core::{BoxError, SettingError};

/// The shortest wait before looking again at a file that a writer holds.
pub(super) const MIN_RETRY: Duration = Duration::from_millis(10);

/// How to read or watch a file: a value to build, keep and pass along.
///
/// An option out of range is refused by the call that reads or watches, with
/// [`FileErrorKind::Setting`](super::FileErrorKind::Setting).
///
/// ```
/// use std::time::Duration;
/// use tidegate_host::stable::FileOptions;
///
/// let options = FileOptions::new()
///     .end_marker("# end")
///     .size_limit(1 << 20)
///     .quiet_period(Duration::from_millis(20));
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("app.toml");
/// std::fs::write(&path, "port = 8")?;
/// let error = options.read_blocking(&path).unwrap_err();
/// assert!(error.to_string().ends_with(r##"does not end with the marker "# end""##));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FileOptions {
    max_reads: u32,
    pub(super) size_limit: u64,
    pub(super) quiet_period: Duration,
    max_wait: Option<Duration>,
    pub(super) end_marker: Option<String>,
    pub(super) shared_lock: bool,
    pub(super) validator: Option<Validator>,
    #[cfg(feature = "watch")]
    pub(super) watch: WatchOptions,
}

#[cfg(feature = "watch")]
#[derive(Clone, Debug)]
pub(super) struct WatchOptions {
    pub(super) allow_empty: bool,
    pub(super) optional: bool,
    pub(super) check_interval: Duration,
    pub(super) open_writer_limit: Duration,
    pub(super) file_events: bool,
    pub(super) writer_search: bool,
}

impl FileOptions {
    /// The defaults, which each method states.
    pub const fn new() -> Self {
        Self {
            max_reads: 8,
            size_limit: 256 << 20,
            quiet_period: Duration::from_millis(100),
            max_wait: None,
            end_marker: None,
            shared_lock: false,
            validator: None,
            #[cfg(feature = "watch")]
            watch: WatchOptions {
                allow_empty: false,
                optional: false,
                check_interval: Duration::from_secs(1),
                open_writer_limit: Duration::from_secs(10),
                file_events: true,
                writer_search: true,
            },
        }
    }

    /// How many readings to take before calling the file unstable: at least 2, and 8 by default.
    pub fn max_reads(mut self, reads: u32) -> Self {
        self.max_reads = reads;
        self
    }

    /// The most bytes that a file may have: 256 MiB by default.
    pub fn size_limit(mut self, bytes: u64) -> Self {
        self.size_limit = bytes;
        self
    }

    /// How long a file must be left alone before it is read: 100 ms by default.
    ///
    /// Zero reads at once. The most allowed is an hour.
    pub fn quiet_period(mut self, period: Duration) -> Self {
        self.quiet_period = period;
        self
    }

    /// How long a read, or a watcher's first load, waits in all for the file to be left alone.
    ///
    /// It must be at least the quiet period, and is 20 quiet periods by default, or 2 s if that is
    /// longer. [`Duration::MAX`] never gives up. A first load that meets an open writer waits for
    /// the open-writer limit on top of this.
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.max_wait = Some(limit);
        self
    }

    /// Requires the file to end with `marker`, whatever its line endings and trailing blank space.
    ///
    /// The marker stays part of the contents, so make it a comment or the format's own last token.
    /// It must not be blank.
    pub fn end_marker(mut self, marker: impl Into<String>) -> Self {
        self.end_marker = Some(marker.into());
        self
    }

    /// Whether to read under a shared lock, and so wait for a writer that holds an exclusive one.
    /// Off by default.
    ///
    /// On Unix the lock is `flock`. On Windows the file is opened without sharing it with writers.
    pub fn shared_lock(mut self, required: bool) -> Self {
        self.shared_lock = required;
        self
    }

    /// Requires the contents to pass `validate`, which replaces any earlier validator.
    ///
    /// It runs off the executor, after the end marker is checked. A panic in it refuses the file.
    pub fn validator<F, E>(mut self, validate: F) -> Self
    where
        F: Fn(&[u8]) -> Result<(), E> + Send + Sync + 'static,
        E: Into<BoxError>,
    {
        self.validator = Some(Validator(Arc::new(move |bytes| {
            validate(bytes).map_err(Into::into)
        })));
        self
    }

    pub(super) fn wait_limit(&self) -> Duration {
        self.max_wait.unwrap_or_else(|| {
            let periods = self.quiet_period.saturating_mul(20);
            periods.max(Duration::from_secs(2))
        })
    }

    /// Checks the options that a read uses, and returns the comparison that they ask for.
    pub(super) fn checked(&self) -> Result<Comparison, SettingError> {
        let (quiet, hour) = (self.quiet_period, Duration::from_secs(3600));
        check_duration("quiet_period", quiet, Duration::ZERO, hour)?;
        check_duration("max_wait", self.wait_limit(), quiet, Duration::MAX)?;
        if let Some(marker) = &self.end_marker {
            let length = marker.trim_ascii().len() as u64;
            check_count("end_marker length", length, 1, u64::MAX)?;
        }
        Comparison::with_max_reads(self.max_reads)
    }
}

/// Options that only a watcher uses.
#[cfg(feature = "watch")]
impl FileOptions {
    /// Whether an empty file may be loaded. Off by default, since most writers empty a file first.
    ///
    /// Text that has nothing but blank space counts as empty.
    pub fn allow_empty(mut self, allowed: bool) -> Self {
        self.watch.allow_empty = allowed;
        self
    }

    /// Whether the file may be missing at the start. Off by default.
    ///
    /// The first value is then what the parser makes of no contents, and the file is loaded when it
    /// appears. If one file of a set is missing, all count as empty.
    pub fn optional(mut self, optional: bool) -> Self {
        self.watch.optional = optional;
        self
    }

    /// How often to look for a change that no event announced: every second by default.
    ///
    /// It must be at least 1 ms. [`Duration::MAX`] relies on events alone.
    pub fn check_interval(mut self, interval: Duration) -> Self {
        self.watch.check_interval = interval;
        self
    }

    /// On Linux, how long after its last write a writer that has not closed the file keeps it from
    /// being loaded: 10 s by default.
    ///
    /// Zero suits a writer that never closes. [`Duration::MAX`] always waits for the close.
    pub fn open_writer_limit(mut self, limit: Duration) -> Self {
        self.watch.open_writer_limit = limit;
        self
    }

    /// Whether to ask the system for file events. On by default.
    ///
    /// Without them a change is found by the periodic check.
    pub fn file_events(mut self, enabled: bool) -> Self {
        self.watch.file_events = enabled;
        self
    }

    #[cfg(feature = "test-util")]
    pub(crate) fn without_writer_search(mut self) -> Self {
        self.watch.writer_search = false;
        self
    }

    /// Checks the options that a watcher uses, and returns the comparison that they ask for.
    pub(super) fn checked_for_watching(&self) -> Result<Comparison, SettingError> {
        let (interval, least) = (self.watch.check_interval, Duration::from_millis(1));
        check_duration("check_interval", interval, least, Duration::MAX)?;
        self.checked()
    }
}

impl Default for FileOptions {
    fn default() -> Self {
        Self::new()
    }
}

type Validate = dyn Fn(&[u8]) -> Result<(), BoxError> + Send + Sync;

#[derive(Clone)]
pub(super) struct Validator(pub(super) Arc<Validate>);

impl fmt::Debug for Validator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Validator")
    }
}
