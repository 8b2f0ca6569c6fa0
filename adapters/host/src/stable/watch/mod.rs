//! Keeps a value parsed from files up to date.
//!
//! `route` finds the names that lead to a file, `events` listens for changes to those names, and
//! `writers` finds a process that has the file open. `follower` weighs all three and reads what
//! has settled, with `held` for files that are replaced too often to settle. `worker` is the thread
//! that has `loader` parse it, `handle` is what the user holds, and `reread` is what SIGHUP does.

mod events;
mod follower;
mod handle;
mod held;
mod inbox;
mod listing;
mod loader;
mod parser;
mod published;
mod reread;
mod route;
#[cfg(feature = "test-util")]
mod simulated;
mod text;
mod version;
mod versions;
mod worker;
mod writers;

#[cfg(feature = "test-util")]
pub use simulated::SimulatedFiles;

use std::path::{Path, PathBuf};

pub use handle::Watcher;
pub(crate) use listing::every_watcher;
pub use published::WatchState;
pub(crate) use reread::Reread;
use tidegate_core::BoxError;
use tidegate_core::runtime::{Runtime, RuntimeHandle, Threads};
pub use version::Version;
pub use versions::Versions;

use self::parser::Parser;
use super::{FileError, FileErrorKind, FileOptions};

/// Loads a text file with `parse`, and again whenever it has changed and settled.
///
/// The file is UTF-8, or UTF-16 with a byte-order mark. `parse` gets its text with CRLF turned into
/// LF, never on the executor. It gets a file that it refused again from time to time, since what
/// the file names may have come since. [`FileOptions::watch`] takes other limits and proofs of
/// completeness, and its siblings take binary files and sets of files.
///
/// On Linux a file that a process has changed and still has open for writing is held back for up
/// to 10 s, on the first load too. [`FileOptions::open_writer_limit`] changes that.
///
/// The future waits for the first load on the runtime's blocking pool. Dropping it loses nothing:
/// the watcher stops once that load has ended.
///
/// # Errors
///
/// If the first load fails: the file is missing, empty, refused by `parse`, or never settles.
/// Later failures leave the last good value in force, and show in [`Watcher::state`].
///
/// ```
/// use tidegate_core::runtime::{Threads, block_on};
/// use tidegate_host::stable::{watch, write_atomic};
///
/// # let runtime = Threads;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("port");
/// # std::fs::write(&path, "80\n")?;
/// # block_on(async {
/// let port = watch(&runtime, &path, |text| text.trim().parse::<u16>()).await?;
/// assert_eq!(*port.current(), 80);
///
/// let mut versions = port.versions();
/// write_atomic(&runtime, &path, "8080\n").await?;
/// let next = versions.next().await.unwrap();
/// assert_eq!((next.number(), *next), (2, 8080));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub async fn watch<T, E>(
    runtime: &impl Runtime,
    path: impl AsRef<Path>,
    parse: impl FnMut(&str) -> Result<T, E> + Send + 'static,
) -> Result<Watcher<T>, FileError>
where
    T: Send + Sync + 'static,
    E: Into<BoxError>,
{
    FileOptions::new().watch(runtime, path, parse).await
}

/// [`watch`], waiting for the first load on the calling thread.
///
/// # Errors
///
/// As for [`watch`].
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("app.toml");
/// # std::fs::write(&path, "port = 80\n")?;
/// let config = tidegate_host::stable::watch_blocking(&path, str::parse::<toml::Table>)?;
/// assert_eq!(config.current()["port"].as_integer(), Some(80));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn watch_blocking<T, E>(
    path: impl AsRef<Path>,
    parse: impl FnMut(&str) -> Result<T, E> + Send + 'static,
) -> Result<Watcher<T>, FileError>
where
    T: Send + Sync + 'static,
    E: Into<BoxError>,
{
    FileOptions::new().watch_blocking(path, parse)
}

impl FileOptions {
    /// [`watch`] under these options.
    ///
    /// # Errors
    ///
    /// As for [`watch`], and if an option is out of range or the file fails a proof.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn watch<T, E>(
        &self,
        runtime: &impl Runtime,
        path: impl AsRef<Path>,
        parse: impl FnMut(&str) -> Result<T, E> + Send + 'static,
    ) -> Result<Watcher<T>, FileError>
    where
        T: Send + Sync + 'static,
        E: Into<BoxError>,
    {
        self.start(runtime, owned([path]), text_parser(parse)).await
    }

    /// [`watch_blocking`] under these options.
    ///
    /// # Errors
    ///
    /// As for [`watch`](Self::watch).
    pub fn watch_blocking<T, E>(
        &self,
        path: impl AsRef<Path>,
        parse: impl FnMut(&str) -> Result<T, E> + Send + 'static,
    ) -> Result<Watcher<T>, FileError>
    where
        T: Send + Sync + 'static,
        E: Into<BoxError>,
    {
        self.watch_here(&RuntimeHandle::new(Threads), path.as_ref(), parse)
    }

    /// [`watch_blocking`](Self::watch_blocking), with callbacks inside `runtime`.
    pub(crate) fn watch_here<T: Send + Sync + 'static, E: Into<BoxError>>(
        &self,
        runtime: &RuntimeHandle,
        path: &Path,
        parse: impl FnMut(&str) -> Result<T, E> + Send + 'static,
    ) -> Result<Watcher<T>, FileError> {
        worker::start(
            runtime.clone(),
            owned([path]),
            self.clone(),
            text_parser(parse),
        )
    }

    /// [`watch`](Self::watch) for a file in any format: `parse` gets its bytes as they are.
    ///
    /// # Errors
    ///
    /// As for [`watch`](Self::watch).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn watch_bytes<T, E>(
        &self,
        runtime: &impl Runtime,
        path: impl AsRef<Path>,
        mut parse: impl FnMut(&[u8]) -> Result<T, E> + Send + 'static,
    ) -> Result<Watcher<T>, FileError>
    where
        T: Send + Sync + 'static,
        E: Into<BoxError>,
    {
        self.watch_set(runtime, [path], move |[bytes]| parse(bytes))
            .await
    }

    /// [`watch_bytes`](Self::watch_bytes), waiting for the first load on the calling thread.
    ///
    /// # Errors
    ///
    /// As for [`watch`](Self::watch).
    pub fn watch_bytes_blocking<T, E>(
        &self,
        path: impl AsRef<Path>,
        mut parse: impl FnMut(&[u8]) -> Result<T, E> + Send + 'static,
    ) -> Result<Watcher<T>, FileError>
    where
        T: Send + Sync + 'static,
        E: Into<BoxError>,
    {
        self.watch_set_blocking([path], move |[bytes]| parse(bytes))
    }

    /// Watches several files as one value, which changes only when `parse` accepts them together.
    ///
    /// `parse` gets the bytes of each file, in the order of `paths`, once all have settled. It is
    /// what tells a matching set from a mixed one, so it must check that they belong together. The
    /// options apply to every file.
    ///
    /// # Errors
    ///
    /// As for [`watch`](Self::watch). An empty array of paths does not compile.
    ///
    /// ```
    /// use tidegate_core::runtime::{Threads, block_on};
    /// use tidegate_host::stable::FileOptions;
    ///
    /// # fn identity(key: &[u8], cert: &[u8]) -> Result<Vec<u8>, &'static str> {
    /// #     (key == cert).then(|| cert.to_vec()).ok_or("the key does not match")
    /// # }
    /// # let runtime = Threads;
    /// # let folder = tempfile::tempdir()?;
    /// # let [key_path, cert_path] = ["key", "cert"].map(|name| folder.path().join(name));
    /// # std::fs::write(&key_path, "1")?;
    /// # std::fs::write(&cert_path, "1")?;
    /// # block_on(async {
    /// let tls = FileOptions::new()
    ///     .watch_set(&runtime, [key_path, cert_path], |[key, cert]| identity(key, cert))
    ///     .await?;
    /// assert_eq!(tls.current().number(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn watch_set<T, E, const N: usize>(
        &self,
        runtime: &impl Runtime,
        paths: [impl AsRef<Path>; N],
        parse: impl FnMut([&[u8]; N]) -> Result<T, E> + Send + 'static,
    ) -> Result<Watcher<T>, FileError>
    where
        T: Send + Sync + 'static,
        E: Into<BoxError>,
    {
        self.start(runtime, owned(paths), set_parser(parse)).await
    }

    /// [`watch_set`](Self::watch_set), waiting for the first load on the calling thread.
    ///
    /// # Errors
    ///
    /// As for [`watch`](Self::watch).
    pub fn watch_set_blocking<T, E, const N: usize>(
        &self,
        paths: [impl AsRef<Path>; N],
        parse: impl FnMut([&[u8]; N]) -> Result<T, E> + Send + 'static,
    ) -> Result<Watcher<T>, FileError>
    where
        T: Send + Sync + 'static,
        E: Into<BoxError>,
    {
        let runtime = RuntimeHandle::new(Threads);
        worker::start(runtime, owned(paths), self.clone(), set_parser(parse))
    }

    async fn start<T: Send + Sync + 'static>(
        &self,
        runtime: &impl Runtime,
        paths: Vec<PathBuf>,
        parser: Parser<T>,
    ) -> Result<Watcher<T>, FileError> {
        let (names, options) = (paths.clone(), self.clone());
        let context = RuntimeHandle::new(runtime.clone());
        let first_load = runtime.unblock(move || worker::start(context, names, options, parser));
        first_load
            .await
            .map_err(|error| FileError::of_set(&paths, FileErrorKind::Interrupted(error)))?
    }
}

fn text_parser<T, E: Into<BoxError>>(
    mut parse: impl FnMut(&str) -> Result<T, E> + Send + 'static,
) -> Parser<T> {
    Parser::Text(Box::new(move |text| parse(text).map_err(Into::into)))
}

fn set_parser<T, E: Into<BoxError>, const N: usize>(
    mut parse: impl FnMut([&[u8]; N]) -> Result<T, E> + Send + 'static,
) -> Parser<T> {
    Parser::Bytes(Box::new(move |files| {
        parse(std::array::from_fn(|index| files[index].bytes())).map_err(Into::into)
    }))
}

fn owned<const N: usize>(paths: [impl AsRef<Path>; N]) -> Vec<PathBuf> {
    const { assert!(N > 0, "a set needs at least one file") };
    paths.iter().map(|path| path.as_ref().into()).collect()
}
