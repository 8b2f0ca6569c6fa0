//! One stable read of a file: wait for quiet, read until two passes agree, check the proofs.

use std::path::Path;
use std::thread;
use std::time::Duration;

use tidegate_core::runtime::Runtime;
use tidegate_core::stable::{Comparison, Reading, Settler};
use tidegate_core::time::Instant;

use super::options::MIN_RETRY;
use super::passes::Pass;
use super::stamp::Stamp;
use super::{FileError, FileErrorKind, FileOptions, proof};

/// Reads a file once it has been left alone for 100 ms, until two readings agree.
///
/// A file older than that costs no wait. The reading runs on the runtime's blocking pool, and the
/// waiting on its timer. [`FileOptions::read`] takes other limits, and proofs of completeness.
///
/// # Errors
///
/// If the file is missing, unreadable, not a regular file, too large, or still being written after
/// 2 s. [`FileError::kind`] says which.
///
/// ```
/// use tidegate_core::runtime::{Threads, block_on};
/// use tidegate_host::stable::read_file;
///
/// # let runtime = Threads;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("hosts");
/// # std::fs::write(&path, "127.0.0.1 localhost")?;
/// # block_on(async {
/// let reading = read_file(&runtime, &path).await?;
/// assert_eq!(reading.bytes(), b"127.0.0.1 localhost");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Cancel safety
///
/// Dropping the future loses nothing. A pass that has begun finishes in the background.
pub async fn read_file(
    runtime: &impl Runtime,
    path: impl AsRef<Path>,
) -> Result<Reading<Vec<u8>>, FileError> {
    FileOptions::new().read(runtime, path).await
}

/// [`read_file`] on the calling thread.
///
/// # Errors
///
/// As for [`read_file`].
///
/// ```
/// use tidegate_host::stable::read_file_blocking;
///
/// assert!(read_file_blocking("no/such/file").unwrap_err().is_missing());
/// ```
pub fn read_file_blocking(path: impl AsRef<Path>) -> Result<Reading<Vec<u8>>, FileError> {
    FileOptions::new().read_blocking(path)
}

impl FileOptions {
    /// [`read_file`] under these options.
    ///
    /// # Errors
    ///
    /// As for [`read_file`], and if an option is out of range or the settled file fails a proof.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn read(
        &self,
        runtime: &impl Runtime,
        path: impl AsRef<Path>,
    ) -> Result<Reading<Vec<u8>>, FileError> {
        let path = path.as_ref();
        let failed = |kind| FileError::new(path, kind);
        let mut attempt = Attempt::new(self).map_err(failed)?;
        loop {
            let (owned_path, options) = (path.to_owned(), self.clone());
            let job = runtime.unblock(move || (attempt.step(&owned_path, &options), attempt));
            let step;
            (step, attempt) = job
                .await
                .map_err(|error| failed(FileErrorKind::Interrupted(error)))?;
            match step.map_err(failed)? {
                Step::Done(reading) => return Ok(reading),
                Step::Wait(pause) => runtime.sleep(pause).await,
            }
        }
    }

    /// [`read_file_blocking`] under these options.
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read).
    pub fn read_blocking(&self, path: impl AsRef<Path>) -> Result<Reading<Vec<u8>>, FileError> {
        let path = path.as_ref();
        let failed = |kind| FileError::new(path, kind);
        let mut attempt = Attempt::new(self).map_err(failed)?;
        loop {
            match attempt.step(path, self).map_err(failed)? {
                Step::Done(reading) => return Ok(reading),
                Step::Wait(pause) => thread::sleep(pause),
            }
        }
    }
}

/// A read in progress, between its waits.
struct Attempt {
    comparison: Comparison,
    /// The mark is `None` while the file is missing.
    settler: Settler<Option<Stamp>>,
    /// The sum of the waits so far. It serves as the clock, since it never overstates a silence.
    waited: Duration,
}

enum Step {
    Done(Reading<Vec<u8>>),
    Wait(Duration),
}

impl Attempt {
    fn new(options: &FileOptions) -> Result<Self, FileErrorKind> {
        Ok(Self {
            comparison: options.checked().map_err(FileErrorKind::Setting)?,
            settler: Settler::new(options.quiet_period, Duration::ZERO),
            waited: Duration::ZERO,
        })
    }

    fn step(&mut self, path: &Path, options: &FileOptions) -> Result<Step, FileErrorKind> {
        let limit = options.wait_limit();
        let (pause, cause) = match self.look(path, options) {
            Ok(Step::Wait(pause)) => (pause, FileErrorKind::StillChanging { limit }),
            Err(locked @ FileErrorKind::Locked { .. }) => {
                (options.quiet_period.max(MIN_RETRY), locked)
            }
            // A file that vanishes while it is being written is probably being replaced.
            Err(missing) if missing.is_missing() && !self.waited.is_zero() => {
                match self.unsettled(None, Duration::ZERO) {
                    Some(pause) => (pause, missing),
                    None => return Err(missing),
                }
            }
            outcome => return outcome,
        };
        self.waited = self.waited.saturating_add(pause);
        if self.waited > limit {
            return Err(cause);
        }
        Ok(Step::Wait(pause))
    }

    fn look(&mut self, path: &Path, options: &FileOptions) -> Result<Step, FileErrorKind> {
        let first = Pass::open(path, options)?;
        let dated = !first.synthetic;
        if dated && let Some(pause) = self.unsettled(Some(first.before), first.before.age()) {
            return Ok(Step::Wait(pause));
        }
        let passes = first.read_until_agreed(path, options, self.comparison.clone())?;
        if dated && let Some(pause) = self.unsettled(Some(passes.after), Duration::ZERO) {
            return Ok(Step::Wait(pause));
        }
        let reading = passes.reading?;
        proof::check(reading.bytes(), reading.bytes(), options)?;
        Ok(Step::Done(reading))
    }

    /// How much longer the file must stay as `mark` shows it, if at all.
    fn unsettled(&mut self, mark: Option<Stamp>, age: Duration) -> Option<Duration> {
        let now = Instant::ZERO + self.waited;
        self.settler.observe(now, mark, age);
        Some(self.settler.quiescence(now).settles_at()? - now)
    }
}
