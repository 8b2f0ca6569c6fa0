//! Reads a file until two passes agree, holding one copy of it and hashing it once.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use tidegate_core::stable::{Agreement, Comparison, Reading};

use super::FileErrorKind::{self, Unreadable};
use super::stamp::Stamp;
use super::{FileOptions, SpecialFile};

/// How much of a later pass is compared at a time. It stays in the cache.
const CHUNK: usize = 64 << 10;

/// A regular file within the size limit, opened for one pass.
pub(super) struct Pass {
    file: File,
    pub(super) before: Stamp,
    /// Whether the kernel makes the contents up on each read, so that its metadata means nothing.
    pub(super) synthetic: bool,
}

/// How a run of passes ended, and the file's stamp after the last.
pub(super) struct Passes {
    pub(super) reading: Result<Reading<Vec<u8>>, FileErrorKind>,
    pub(super) after: Stamp,
}

impl Pass {
    pub(super) fn open(path: &Path, options: &FileOptions) -> Result<Self, FileErrorKind> {
        let file = sys::open(path, options.shared_lock).map_err(|error| {
            // A socket cannot be opened, nor on Windows a directory.
            match fs::metadata(path).map(|metadata| SpecialFile::refuse(&metadata)) {
                Ok(Err(special)) => special,
                _ => failure(error, options),
            }
        })?;
        let metadata = file.metadata().map_err(Unreadable)?;
        SpecialFile::refuse(&metadata)?;
        let synthetic = sys::is_synthetic(&file, &metadata);
        if !synthetic {
            within_limit(metadata.len(), options)?;
        }
        Ok(Self {
            file,
            before: Stamp::of(&metadata),
            synthetic,
        })
    }

    /// Makes this pass and as many more as `comparison` asks for, each on a new handle.
    pub(super) fn read_until_agreed(
        self,
        path: &Path,
        options: &FileOptions,
        mut comparison: Comparison,
    ) -> Result<Passes, FileErrorKind> {
        let (mut reading, mut after) = self.read(None, options)?;
        loop {
            let reading = match comparison.observe(reading.fingerprint()) {
                Agreement::Agreed => Ok(reading),
                Agreement::Unstable(unstable) => Err(FileErrorKind::Unstable(unstable)),
                Agreement::ReadAgain => {
                    (reading, after) = Self::open(path, options)?.read(Some(reading), options)?;
                    continue;
                }
            };
            return Ok(Passes { reading, after });
        }
    }

    /// Reads the whole file, into the memory of the `previous` reading if there is one.
    pub(super) fn read(
        self,
        previous: Option<Reading<Vec<u8>>>,
        options: &FileOptions,
    ) -> Result<(Reading<Vec<u8>>, Stamp), FileErrorKind> {
        let failed = |error| failure(error, options);
        if options.shared_lock {
            sys::lock_shared(&self.file).map_err(failed)?;
        }
        // One byte over the limit shows that a file which understates its length is too large.
        let mut source = (&self.file).take(options.size_limit.saturating_add(1));
        let expected = Some(self.before.length).filter(|&length| length > 0 && !self.synthetic);
        let reading = match previous {
            None => read_first(&mut source, expected),
            Some(previous) => read_again(&mut source, expected, previous),
        }
        .map_err(failed)?;
        within_limit(reading.bytes().len() as u64, options)?;

        let after = Stamp::of(&self.file.metadata().map_err(Unreadable)?);
        let reports_nothing = expected.is_none() && after.length == 0;
        if self.synthetic || (reports_nothing && !reading.bytes().is_empty()) {
            return Ok((reading, after));
        }
        let reading = reading.with_length(after.length);
        let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
        Ok(match after.modified.and_then(since_epoch) {
            Some(modified) => (reading.with_modified(modified), after),
            None => (reading, after),
        })
    }
}

/// Stops at the expected length. Should there be more, the next pass finds it.
fn read_first(source: &mut impl Read, expected: Option<u64>) -> io::Result<Reading<Vec<u8>>> {
    let mut bytes = Vec::new();
    reserve(&mut bytes, expected)?;
    let most = expected.unwrap_or(u64::MAX);
    source.take(most).read_to_end(&mut bytes)?;
    Ok(Reading::new(bytes))
}

/// Compares with `previous` while the bytes match, and overwrites it from where they do not.
fn read_again(
    source: &mut impl Read,
    expected: Option<u64>,
    previous: Reading<Vec<u8>>,
) -> io::Result<Reading<Vec<u8>>> {
    let known = previous.bytes();
    let mut chunk = vec![0; CHUNK.min(known.len() + 1)];
    let mut matched = 0;
    let differing = loop {
        let count = match source.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            count => count?,
        };
        if !known[matched..].starts_with(&chunk[..count]) {
            break &chunk[..count];
        }
        matched += count;
        // A short read that stops at the reported length is the end, with no need to ask again.
        if count == 0 || (count < chunk.len() && expected == Some(matched as u64)) {
            if matched == known.len() {
                return Ok(previous.without_metadata());
            }
            break &[];
        }
    };
    let mut bytes = previous.into_bytes();
    bytes.truncate(matched);
    reserve(&mut bytes, expected)?;
    differing.chain(source).read_to_end(&mut bytes)?;
    Ok(Reading::new(bytes))
}

/// Makes room for `expected` bytes in all, or fails without aborting.
fn reserve(bytes: &mut Vec<u8>, expected: Option<u64>) -> io::Result<()> {
    let total = usize::try_from(expected.unwrap_or(0)).unwrap_or(usize::MAX);
    Ok(bytes.try_reserve_exact(total.saturating_sub(bytes.len()))?)
}

fn within_limit(length: u64, options: &FileOptions) -> Result<(), FileErrorKind> {
    let limit = options.size_limit;
    if length > limit {
        return Err(FileErrorKind::TooLarge { length, limit });
    }
    Ok(())
}

fn failure(error: io::Error, options: &FileOptions) -> FileErrorKind {
    if sys::is_contention(&error) {
        let limit = options.wait_limit();
        FileErrorKind::Locked { limit }
    } else {
        Unreadable(error)
    }
}

#[cfg(unix)]
mod sys {
    use rustix::fs::{FlockOperation, Mode, OFlags};

    use super::{File, Metadata, Path, io};

    /// Neither waits for a FIFO's writer nor adopts a terminal.
    pub(super) fn open(path: &Path, _shared_lock: bool) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        Ok(rustix::io::retry_on_intr(|| rustix::fs::open(path, flags, Mode::empty()))?.into())
    }

    /// Closing the file releases the lock.
    pub(super) fn lock_shared(file: &File) -> io::Result<()> {
        Ok(rustix::fs::flock(
            file,
            FlockOperation::NonBlockingLockShared,
        )?)
    }

    pub(super) fn is_contention(error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::WouldBlock
    }

    #[cfg(any(target_os = "linux", target_os = "android"))]
    pub(super) fn is_synthetic(file: &File, metadata: &Metadata) -> bool {
        use std::os::unix::fs::MetadataExt;

        // The magic numbers of procfs, sysfs, configfs, cgroup and cgroup2.
        metadata.blocks() == 0
            && rustix::fs::fstatfs(file).is_ok_and(|filesystem| {
                matches!(
                    filesystem.f_type,
                    0x9fa0 | 0x6265_6572 | 0x6265_6570 | 0x0027_e0eb | 0x6367_7270
                )
            })
    }

    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    pub(super) fn is_synthetic(_: &File, _: &Metadata) -> bool {
        false
    }
}

#[cfg(windows)]
mod sys {
    use std::os::windows::fs::OpenOptionsExt;

    use super::{File, Metadata, Path, io};

    const FILE_SHARE_READ: u32 = 1;
    const FILE_SHARE_DELETE: u32 = 4;
    const ERROR_SHARING_VIOLATION: i32 = 32;
    const ERROR_LOCK_VIOLATION: i32 = 33;

    pub(super) fn open(path: &Path, shared_lock: bool) -> io::Result<File> {
        let mut options = File::options();
        if shared_lock {
            options.share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE);
        }
        options.read(true).open(path)
    }

    /// The share mode given to `open` is the lock.
    pub(super) fn lock_shared(_: &File) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn is_contention(error: &io::Error) -> bool {
        matches!(
            error.raw_os_error(),
            Some(ERROR_SHARING_VIOLATION | ERROR_LOCK_VIOLATION)
        )
    }

    pub(super) fn is_synthetic(_: &File, _: &Metadata) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_later_pass_gives_what_a_first_pass_would(
            common in prop_oneof![0..8_usize, CHUNK - 4..CHUNK + 4, 2 * CHUNK - 4..2 * CHUNK + 4],
            old_tail in prop::collection::vec(0..2_u8, 0..4),
            new_tail in prop::collection::vec(0..2_u8, 0..4),
            reports_length: bool,
        ) {
            let with = |tail: Vec<u8>| [vec![7; common], tail].concat();
            let (old, new) = (with(old_tail), with(new_tail));
            let expected = reports_length.then_some(new.len() as u64);
            let previous = Reading::new(old).with_length(99);
            let reading = read_again(&mut &new[..], expected, previous).unwrap();
            prop_assert_eq!(reading, Reading::new(new));
        }
    }
}
