//! The file's header and frames, as `docs/internals/journal-format.md` lays them out.

use std::io;

use tidegate_core::journal::{Batch, Damage, StoreError, StoreErrorKind};

use super::disk::DiskFile;
use super::place::Place;

pub(super) const VERSION: u32 = 2;
const MAGIC: &[u8; 16] = b"tidegate journal";
const OPEN: u32 = 1;
const CLOSED: u32 = 2;
/// The marker and the length before each batch.
const PREFIX_LEN: usize = 12;

/// Starts every frame of one journal. It is random, so that a note cannot pass for a frame.
pub(super) type Marker = [u8; 8];

/// The first bytes of the file. They lie in one sector, so rewriting them happens whole or not at
/// all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) closed: bool,
    pub(super) marker: Marker,
    /// The file is known to be whole up to here. A closed one also ends here.
    pub(super) whole: u64,
    /// The file is known to be at least this long, with the zeros after its frames.
    pub(super) size: u64,
    /// The least generation of the index that holds what the snapshot leaves out, or 0 for none.
    pub(super) index_generation: u64,
    /// As it was read. It is always written as the present one.
    pub(super) version: u32,
}

impl Header {
    pub(super) const LEN: u64 = 72;

    pub(super) fn write(&self, file: &(dyn DiskFile + 'static)) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(Self::LEN as usize);
        bytes.extend(MAGIC);
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend(if self.closed { CLOSED } else { OPEN }.to_le_bytes());
        bytes.extend(self.marker);
        bytes.extend(self.whole.to_le_bytes());
        bytes.extend(self.size.to_le_bytes());
        bytes.extend(self.index_generation.to_le_bytes());
        bytes.extend(field::<16>(blake3::hash(&bytes).as_bytes(), 0));
        file.write_fully(&bytes, &mut 0)
    }

    pub(super) fn read(file: &(dyn DiskFile + 'static), place: &Place) -> Result<Self, StoreError> {
        let mut bytes = [0; Self::LEN as usize];
        let len = file
            .read_fully(&mut bytes, 0)
            .map_err(place.cannot("read"))?;
        let version = u32::from_le_bytes(field(&bytes, 16));
        let (state, whole) = (
            u32::from_le_bytes(field(&bytes, 20)),
            u64::from_le_bytes(field(&bytes, 32)),
        );
        // Version 1 has no size and no generation, and a longer hash in their place.
        let (hashed, hash) = bytes.split_at(if version == 1 { 40 } else { 56 });
        let number = |at| {
            hashed
                .get(at..)
                .and_then(<[u8]>::first_chunk)
                .map_or(0, |bytes| u64::from_le_bytes(*bytes))
        };
        if len == 0 {
            Err(place.not_a_journal("it is empty"))
        } else if !MAGIC.starts_with(&bytes[..len.min(MAGIC.len())]) {
            Err(place.not_a_journal("it does not start like one"))
        } else if version > VERSION {
            let kind = StoreErrorKind::NewerFormat {
                found: version,
                supported: VERSION,
            };
            Err(place.error(
                kind,
                format_args!(
                    "has format version {version}, and this release reads up to version {VERSION}"
                ),
            ))
        } else if len < bytes.len() {
            Err(place.damaged(len as u64, Damage::CutShort))
        } else if !blake3::hash(hashed).as_bytes().starts_with(hash) {
            Err(place.damaged(0, Damage::Checksum))
        } else if version == 0 || ![OPEN, CLOSED].contains(&state) || whole < Self::LEN {
            Err(place.damaged(0, Damage::Malformed))
        } else {
            Ok(Self {
                closed: state == CLOSED,
                marker: field(&bytes, 24),
                whole,
                size: number(40),
                index_generation: number(48),
                version,
            })
        }
    }
}

pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

pub(super) fn frame_len(batch: &Batch<'_>) -> u64 {
    (PREFIX_LEN + batch.as_bytes().len()) as u64
}

pub(super) fn frame(marker: Marker, batch: &Batch<'_>, out: &mut Vec<u8>) {
    out.clear();
    out.extend(marker);
    out.extend((batch.as_bytes().len() as u32).to_le_bytes());
    out.extend(batch.as_bytes());
}

/// Whether `bytes` are the marker, but for at most one.
pub(super) fn resembles(bytes: &[u8], marker: Marker) -> bool {
    bytes.iter().zip(marker).filter(|(a, b)| **a == *b).count() >= marker.len() - 1
}

/// What the start of a frame says about it, with no hash to vouch for that.
pub(super) struct Stub {
    /// The length of the whole frame.
    pub(super) len: u64,
    /// The number of the last event before its batch.
    pub(super) after: Option<u64>,
}

impl Stub {
    /// The prefix, and the batch's version, kind, record count and sequence.
    const LEN: usize = PREFIX_LEN + 14;

    /// The length lies between the marker and the batch's version, so a torn write that kept both
    /// has kept it too. The kind of a log batch can stand in for the version, as the rest of the
    /// marker can for one of its bytes.
    pub(super) fn read(
        file: &(dyn DiskFile + 'static),
        marker: Marker,
        offset: u64,
    ) -> io::Result<Option<Self>> {
        let mut bytes = [0; Self::LEN];
        file.read_fully(&mut bytes, offset)?;
        let len = u32::from_le_bytes(field(&bytes, 8)) as usize;
        let count = u32::from_le_bytes(field(&bytes, PREFIX_LEN + 2));
        let sequence = u64::from_le_bytes(field(&bytes, PREFIX_LEN + 6));
        let (version, kind) = (bytes[PREFIX_LEN], bytes[PREFIX_LEN + 1]);
        Ok(
            (resembles(&bytes, marker) && (matches!(version, 1 | 2) || kind == 1)).then_some(
                Self {
                    len: (PREFIX_LEN + len) as u64,
                    after: sequence.checked_sub(count.into()),
                },
            ),
        )
    }
}

/// Reads frames through a window that starts small, for a look-up, and widens as a scan goes on.
pub(super) struct Frames<'a> {
    file: &'a (dyn DiskFile + 'static),
    marker: Marker,
    /// Nothing from here on is read.
    limit: u64,
    window: Vec<u8>,
    start: u64,
    filled: usize,
}

impl<'a> Frames<'a> {
    const NARROW: usize = 24 << 10;
    const WIDE: usize = 256 << 10;

    pub(super) fn new(file: &'a (dyn DiskFile + 'static), marker: Marker, limit: u64) -> Self {
        Self {
            file,
            marker,
            limit,
            window: Vec::new(),
            start: 0,
            filled: 0,
        }
    }

    /// The batch whose frame starts at `offset`, or what is wrong there.
    pub(super) fn at(&mut self, offset: u64) -> io::Result<Result<Batch<'_>, Damage>> {
        let marker = self.marker;
        let Some(prefix) = self.bytes(offset, PREFIX_LEN)? else {
            return Ok(Err(Damage::CutShort));
        };
        let len = u32::from_le_bytes(field(prefix, 8)) as usize;
        if prefix[..8] != marker || len > Batch::MAX_LEN {
            return Ok(Err(Damage::Malformed));
        }
        Ok(self
            .bytes(offset + PREFIX_LEN as u64, len)?
            .ok_or(Damage::CutShort)
            .and_then(Batch::parse))
    }

    fn bytes(&mut self, offset: u64, len: usize) -> io::Result<Option<&[u8]>> {
        let left = self.limit.saturating_sub(offset);
        if left < len as u64 {
            return Ok(None);
        }
        if offset < self.start || offset + len as u64 > self.start + self.filled as u64 {
            let wanted = (self.window.len() * 2)
                .clamp(Self::NARROW, Self::WIDE)
                .max(len);
            self.window.resize(left.min(wanted as u64) as usize, 0);
            (self.start, self.filled) = (offset, 0);
            self.filled = self.file.read_fully(&mut self.window, offset)?;
        }
        Ok(self.window[..self.filled]
            .get((offset - self.start) as usize..)
            .and_then(|bytes| bytes.get(..len)))
    }
}
