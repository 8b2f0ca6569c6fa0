//! The first bytes of the index file, as `docs/internals/journal-format.md` lays them out.

use std::io;

use crate::journal::disk::DiskFile;
use crate::journal::format::{Marker, field};

const MAGIC: &[u8; 16] = b"tidegate index\0\0";

/// It lies in one sector, so rewriting it happens whole or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct IndexHeader {
    /// That of the log that it belongs to.
    pub(super) marker: Marker,
    /// The log has durably reached this event. It is written after the log's sync and has no sync
    /// of its own, so it may be behind and is never ahead.
    pub(super) acknowledged: u64,
    /// It is 0 until there is a database, and rises before and after each change to that.
    pub(super) generation: u64,
}

impl IndexHeader {
    const LEN: usize = 56;

    pub(super) fn write(&self, file: &(dyn DiskFile + 'static)) -> io::Result<()> {
        let mut bytes = [0; Self::LEN];
        bytes[..16].copy_from_slice(MAGIC);
        bytes[16..24].copy_from_slice(&self.marker);
        bytes[24..32].copy_from_slice(&self.acknowledged.to_le_bytes());
        bytes[32..40].copy_from_slice(&self.generation.to_le_bytes());
        let hash = blake3::hash(&bytes[..40]);
        bytes[40..].copy_from_slice(&hash.as_bytes()[..16]);
        file.write_fully(&bytes, &mut 0)
    }

    /// It is `None` if the bytes are not a whole header.
    pub(super) fn read(file: &(dyn DiskFile + 'static)) -> io::Result<Option<Self>> {
        let mut bytes = [0; Self::LEN];
        // Beside an owner, a look may catch it being rewritten.
        for _ in 0..4 {
            file.read_fully(&mut bytes, 0)?;
            if bytes.starts_with(MAGIC)
                && blake3::hash(&bytes[..40])
                    .as_bytes()
                    .starts_with(&bytes[40..])
            {
                return Ok(Some(Self {
                    marker: field(&bytes, 16),
                    acknowledged: u64::from_le_bytes(field(&bytes, 24)),
                    generation: u64::from_le_bytes(field(&bytes, 32)),
                }));
            }
        }
        Ok(None)
    }
}
