//! Every file operation that the journal uses, so that a simulation can fail each of them.

use std::io;
use std::path::{Path, PathBuf};

/// How a file is opened. None of these truncates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    /// For reading.
    Read,
    /// For reading and writing.
    Write,
    /// For reading and writing, creating it if it is missing. On Unix, a symbolic link is refused.
    Create,
    /// For reading and writing, creating it. Anything that already has the name is refused.
    CreateNew,
}

/// A filesystem under a [`FileStore`](super::FileStore), for tests that inject faults.
pub trait Disk: Send + 'static {
    /// The absolute path that `path` leads to through any links, with its directories durably made
    /// if `create`.
    fn resolve(&self, path: &Path, create: bool) -> io::Result<PathBuf>;

    /// Opens a regular file. Anything else is [`InvalidData`](io::ErrorKind::InvalidData).
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>>;

    /// Renames `from` over `to`, as one step.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes the changes to a directory's entries durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// A number that no other journal has.
    fn random(&self) -> u64;

    /// Whether calls can block. A simulation says no, and is then run by its caller alone.
    fn is_blocking(&self) -> bool {
        true
    }
}

/// An open file of a [`Disk`].
pub trait DiskFile: Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Reads some bytes, or none at the end.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Writes some of `bytes`. A write within one 512-byte sector happens whole or not at all.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize>;

    /// Cuts it to `size` bytes, or extends it with zeros.
    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Makes its contents and length durable.
    fn sync(&self) -> io::Result<()>;

    /// Takes an exclusive lock until the file is dropped, or fails with
    /// [`WouldBlock`](io::ErrorKind::WouldBlock).
    fn lock(&mut self) -> io::Result<()>;

    /// Its length in bytes, if `path` still leads to it.
    fn size_at(&self, path: &Path) -> io::Result<Option<u64>>;

    /// Takes on the permissions and the owner of the file at `path`.
    fn inherit_access(&self, path: &Path) -> io::Result<()>;
}

impl dyn DiskFile {
    pub(super) fn is_at(&self, path: &Path) -> io::Result<bool> {
        Ok(self.size_at(path)?.is_some())
    }

    /// Fills as much of `buffer` as the file can, and returns how much that is.
    pub(super) fn read_fully(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    /// Writes all of `bytes`, moving `offset` on as far as it gets.
    pub(super) fn write_fully(&self, mut bytes: &[u8], offset: &mut u64) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.write_at(bytes, *offset) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    bytes = &bytes[written..];
                    *offset += written as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Shows `take` the bytes of `range`, a piece at a time.
    pub(super) fn stream(
        &self,
        range: std::ops::Range<u64>,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        const PIECE: u64 = 256 << 10;
        let mut buffer = vec![0; (range.end - range.start).min(PIECE) as usize];
        for offset in range.clone().step_by(PIECE as usize) {
            let piece = &mut buffer[..(range.end - offset).min(PIECE) as usize];
            if self.read_fully(piece, offset)? < piece.len() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            take(piece)?;
        }
        Ok(())
    }
}

/// The disk of a simulated process, which its file journals are on.
#[cfg(feature = "test-util")]
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a function has none")]
pub struct SimulatedDisk(pub std::sync::Arc<dyn Fn() -> Box<dyn Disk> + Send + Sync>);
