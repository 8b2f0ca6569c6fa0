//! The real filesystem, as a [`Disk`].

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

use super::disk::{Disk, DiskFile, OpenMode};

pub(super) struct Os;

impl Disk for Os {
    fn resolve(&self, path: &Path, create: bool) -> io::Result<PathBuf> {
        match fs::canonicalize(path) {
            Err(error) if create && error.kind() == io::ErrorKind::NotFound => {
                if path.is_symlink() {
                    return Err(io::Error::new(error.kind(), "it is a link to nothing"));
                }
                let path = std::path::absolute(path)?;
                let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else {
                    return Err(error);
                };
                self.create_dirs(dir)?;
                Ok(fs::canonicalize(dir)?.join(name))
            }
            resolved => resolved,
        }
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        // Looked at first, because opening a FIFO waits for its other end.
        if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(not_regular());
        }
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(mode != OpenMode::Read)
            .create(mode == OpenMode::Create)
            .create_new(mode == OpenMode::CreateNew);
        let file = sys::open(&mut options, path, mode)?;
        Ok(Box::new(OsFile {
            id: sys::id(&file.metadata()?),
            file,
            locked: false,
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        sys::sync_dir(dir)
    }

    fn random(&self) -> u64 {
        // The standard hasher is keyed by the operating system's randomness.
        RandomState::new().hash_one(())
    }
}

impl Os {
    fn create_dirs(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        // Somebody else may have just made any of them, without a sync. One that cannot be opened
        // is not new.
        for parent in dir.ancestors().skip(1) {
            if self.sync_dir(parent).is_err() {
                break;
            }
        }
        Ok(())
    }
}

fn not_regular() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is not a regular file")
}

struct OsFile {
    file: File,
    /// Its device and its inode.
    id: (u64, u64),
    locked: bool,
}

impl DiskFile for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        sys::read_at(&self.file, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        sys::write_at(&self.file, bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn lock(&mut self) -> io::Result<()> {
        sys::lock(&self.file).map(|()| self.locked = true)
    }

    fn size_at(&self, path: &Path) -> io::Result<Option<u64>> {
        match sys::identify(path) {
            Ok((id, size)) => Ok((id == self.id).then_some(size)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn inherit_access(&self, path: &Path) -> io::Result<()> {
        let model = fs::symlink_metadata(path)?;
        if !model.is_file() {
            return Err(not_regular());
        }
        sys::inherit_owner(&self.file, &model);
        self.file.set_permissions(model.permissions())?;
        self.file.sync_all()
    }
}

impl Drop for OsFile {
    fn drop(&mut self) {
        // Closing is not enough: a child process that is being started shares the lock until its
        // `exec`.
        if self.locked {
            sys::unlock(&self.file);
        }
    }
}

#[cfg(unix)]
mod sys {
    use std::fs::{File, Metadata, OpenOptions};
    use std::io;
    use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
    use std::path::Path;

    use rustix::fs::{FlockOperation, OFlags, flock};

    pub(super) fn open(
        options: &mut OpenOptions,
        path: &Path,
        mode: super::OpenMode,
    ) -> io::Result<File> {
        if mode == super::OpenMode::Create {
            options.custom_flags(OFlags::NOFOLLOW.bits() as i32);
        }
        options.open(path)
    }

    pub(super) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        file.read_at(buffer, offset)
    }

    pub(super) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        file.write_at(bytes, offset)
    }

    pub(super) fn sync_dir(dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    pub(super) fn lock(file: &File) -> io::Result<()> {
        Ok(flock(file, FlockOperation::NonBlockingLockExclusive)?)
    }

    pub(super) fn unlock(file: &File) {
        let _closing_follows = flock(file, FlockOperation::Unlock);
    }

    pub(super) fn id(metadata: &Metadata) -> (u64, u64) {
        (metadata.dev(), metadata.ino())
    }

    /// The id and the length of the file at `path`.
    ///
    /// Once a file's times have been read, Linux stamps its next write finely, which gives the next
    /// sync an inode to write too. So they are not asked for.
    pub(super) fn identify(path: &Path) -> io::Result<((u64, u64), u64)> {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
            match statx(
                CWD,
                path,
                AtFlags::empty(),
                StatxFlags::INO | StatxFlags::SIZE,
            ) {
                Ok(it) => {
                    return Ok((
                        (makedev(it.stx_dev_major, it.stx_dev_minor), it.stx_ino),
                        it.stx_size,
                    ));
                }
                Err(rustix::io::Errno::NOSYS) => {}
                Err(error) => return Err(error.into()),
            }
        }
        path.metadata()
            .map(|metadata| (id(&metadata), metadata.len()))
    }

    /// Keeps a journal usable by its service after an administrator has compacted it.
    pub(super) fn inherit_owner(file: &File, model: &Metadata) {
        let _needs_privilege = fchown(file, Some(model.uid()), Some(model.gid()))
            .or_else(|_| fchown(file, None, Some(model.gid())));
    }
}

/// Here the lock is the refusal to share a file with another writer, so it is taken by opening.
#[cfg(windows)]
mod sys {
    use std::fs::{File, Metadata, OpenOptions};
    use std::io;
    use std::os::windows::fs::{FileExt, OpenOptionsExt};
    use std::path::Path;

    const FILE_SHARE_READ: u32 = 1;
    const FILE_SHARE_DELETE: u32 = 4;
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    const ERROR_SHARING_VIOLATION: i32 = 32;

    pub(super) fn open(
        options: &mut OpenOptions,
        path: &Path,
        mode: super::OpenMode,
    ) -> io::Result<File> {
        if mode != super::OpenMode::Read {
            options.share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE);
        }
        options
            .open(path)
            .map_err(|error| match error.raw_os_error() {
                Some(ERROR_SHARING_VIOLATION) => io::ErrorKind::WouldBlock.into(),
                _ => error,
            })
    }

    pub(super) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        file.seek_read(buffer, offset)
    }

    pub(super) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        file.seek_write(bytes, offset)
    }

    pub(super) fn sync_dir(dir: &Path) -> io::Result<()> {
        OpenOptions::new()
            .write(true)
            .custom_flags(FILE_FLAG_BACKUP_SEMANTICS)
            .open(dir)?
            .sync_all()
    }

    pub(super) fn lock(_: &File) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn unlock(_: &File) {}

    pub(super) fn id(_: &Metadata) -> (u64, u64) {
        (0, 0)
    }

    pub(super) fn identify(path: &Path) -> io::Result<((u64, u64), u64)> {
        path.metadata()
            .map(|metadata| (id(&metadata), metadata.len()))
    }

    pub(super) fn inherit_owner(_: &File, _: &Metadata) {}
}
