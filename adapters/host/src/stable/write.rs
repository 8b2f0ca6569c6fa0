//! Replaces a file so that a reader, or a crash, finds the old contents or the new.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tidegate_core::runtime::Runtime;

use super::FileErrorKind::{self, NotDurable, Unwritable};
use super::{FileError, SpecialFile};

/// Replaces or creates a file in one step, durably.
///
/// The contents go to a temporary file in the same folder, which is synced and renamed over the
/// target. On Unix the folder is then synced. The permissions are kept, and so are the owner and
/// group where the process may set them; ACLs and extended attributes are not. A symbolic link is
/// followed and stays a link.
///
/// A process killed half-way leaves the old file, and a `.tidegate-*.tmp` file that can be removed.
///
/// The work runs on the runtime's blocking pool.
///
/// # Errors
///
/// [`FileErrorKind::NotDurable`] if only the folder's sync failed. After any other error the file
/// is as it was.
///
/// ```
/// use tidegate_core::runtime::{Threads, block_on};
/// use tidegate_host::stable::write_atomic;
///
/// # let runtime = Threads;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("app.toml");
/// # block_on(async {
/// write_atomic(&runtime, &path, "port = 80\n").await?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// # })?;
/// assert_eq!(std::fs::read_to_string(&path)?, "port = 80\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Cancel safety
///
/// Dropping the future loses the outcome: the file is then either replaced whole or left as it was.
pub async fn write_atomic(
    runtime: &impl Runtime,
    path: impl AsRef<Path>,
    contents: impl Into<Vec<u8>>,
) -> Result<(), FileError> {
    let (target, contents) = (path.as_ref().to_owned(), contents.into());
    runtime
        .unblock(move || replace(&target, &contents))
        .await
        .unwrap_or_else(|error| Err(FileErrorKind::Interrupted(error)))
        .map_err(|kind| FileError::new(path.as_ref(), kind))
}

/// [`write_atomic`] on the calling thread.
///
/// # Errors
///
/// As for [`write_atomic`].
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("app.toml");
/// tidegate_host::stable::write_atomic_blocking(&path, "port = 80\n")?;
/// assert_eq!(std::fs::read_to_string(&path)?, "port = 80\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write_atomic_blocking(
    path: impl AsRef<Path>,
    contents: impl AsRef<[u8]>,
) -> Result<(), FileError> {
    let path = path.as_ref();
    replace(path, contents.as_ref()).map_err(|kind| FileError::new(path, kind))
}

fn replace(path: &Path, contents: &[u8]) -> Result<(), FileErrorKind> {
    let (target, old) = follow_links(path).map_err(Unwritable)?;
    if let Some(old) = &old {
        SpecialFile::refuse(old)?;
    }
    let folder = target.parent().unwrap_or(&target);
    let temporary = folder.join(format!(".tidegate-{:016x}.tmp", fastrand::u64(..)));

    let file = create(&temporary, old.is_some()).map_err(Unwritable)?;
    fill(file, contents, old.as_ref())
        .and_then(|()| fs::rename(&temporary, &target))
        .map_err(|error| {
            // The first error is the one to report.
            let _ = fs::remove_file(&temporary);
            Unwritable(error)
        })?;
    if cfg!(unix) {
        let synced = File::open(folder).and_then(|folder| folder.sync_all());
        synced.map_err(NotDurable)?;
    }
    Ok(())
}

/// The absolute path that a write to `path` would reach, and what is there now.
fn follow_links(path: &Path) -> io::Result<(PathBuf, Option<Metadata>)> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..super::MAX_LINKS {
        match fs::symlink_metadata(&path) {
            Ok(metadata) if metadata.is_symlink() => {
                let target = fs::read_link(&path)?;
                path.pop();
                path.push(target);
            }
            Ok(metadata) => return Ok((path, Some(metadata))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((path, None)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// A replacement starts private, since the file it replaces may be.
#[cfg_attr(not(unix), allow(unused_variables))]
fn create(path: &Path, private: bool) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    if private {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    options.write(true).create_new(true).open(path)
}

fn fill(mut file: File, contents: &[u8], old: Option<&Metadata>) -> io::Result<()> {
    file.write_all(contents)?;
    // After the write, and the mode last: writing and changing the owner both clear set-id bits.
    if let Some(old) = old {
        #[cfg(unix)]
        keep_owner(&file, old)?;
        file.set_permissions(old.permissions())?;
    }
    file.sync_all()
}

/// Only a privileged process can give a file away, so the owner may change. The group may not if
/// the mode singles it out, since its rights would pass to another.
#[cfg(unix)]
fn keep_owner(file: &File, old: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    let kept = fchown(file, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(file, None, Some(old.gid())));
    let group_matters = (old.mode() >> 3) & 0o7 != old.mode() & 0o7;
    match kept {
        Err(error) if group_matters && file.metadata()?.gid() != old.gid() => Err(io::Error::new(
            error.kind(),
            format!("its group ({}) cannot be kept: {error}", old.gid()),
        )),
        _ => Ok(()),
    }
}
