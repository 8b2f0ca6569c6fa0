//! Files that keep only whole lines.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

const PIECE: u64 = 64 * 1024;

/// Cuts off what a full disk or a kill has left of a line, to which the next would be joined. It
/// gives the new length.
pub(crate) fn drop_half_line(mut file: &File) -> io::Result<u64> {
    let (length, mut tail) = (file.metadata()?.len(), Vec::new());
    let mut end = length;
    while end > 0 && whole_lines(&tail) == 0 {
        let start = end.saturating_sub(PIECE);
        tail.resize((end - start) as usize, 0);
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut tail)?;
        end = start + whole_lines(&tail) as u64;
    }
    if end < length {
        file.set_len(end)?;
    }
    Ok(end)
}

/// The length of `bytes` up to the end of its last whole line.
pub(crate) fn whole_lines(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .rposition(|&byte| byte == b'\n')
        .map_or(0, |last| last + 1)
}

/// Runs `work` with no other process doing the same, since in an upgrade two share the file.
pub(crate) fn exclusively<T>(file: &File, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    #[cfg(unix)]
    rustix::io::retry_on_intr(|| {
        rustix::fs::flock(file, rustix::fs::FlockOperation::LockExclusive)
    })?;
    let result = work();
    #[cfg(unix)]
    rustix::fs::flock(file, rustix::fs::FlockOperation::Unlock)?;
    #[cfg(not(unix))]
    let _only_one_process_has_it = file;
    result
}
