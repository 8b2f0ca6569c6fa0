use std::fs::{self, File};
use std::hint::black_box;
use std::time::{Duration, SystemTime};

use tidegate::stable::read_file_blocking;

use crate::measure::{Measured, compare, timed};

/// A blocking stable read of a file that was last changed long ago.
pub(super) fn old_file(size: usize, times: usize) -> Measured {
    // Once it has freed a block this large, glibc stops giving smaller ones back to the system.
    // That would otherwise be much of the time, and would vary with the rows that came before.
    drop(black_box(Vec::<u8>::with_capacity(16 << 20)));
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("file");
    fs::write(&path, Vec::from_iter((0..size).map(|index| index as u8)))?;
    File::options()
        .write(true)
        .open(&path)?
        .set_modified(SystemTime::now() - Duration::from_secs(3600))?;

    let ours = || {
        for _ in 0..times {
            black_box(read_file_blocking(&path)?.digest());
        }
        Ok(())
    };
    let peer = || {
        for _ in 0..times {
            let (first, second) = (fs::read(&path)?, fs::read(&path)?);
            assert_eq!(blake3::hash(&first), blake3::hash(&second));
        }
        Ok(())
    };
    compare(times, || timed(ours), || timed(peer))
}
