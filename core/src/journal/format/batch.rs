//! The unit that is hashed, committed and stored.

use core::fmt;

use super::damage::Damage;
use super::decoder::Decoder;
use super::layout::{HASH_LEN, HEADER_LEN, VERSION};
use crate::Digest;
use crate::journal::model::Record;

/// A place in a journal: how many events were ever written up to it, and the head of their hash
/// chain.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    sequence: u64,
    head: [u8; 32],
}

impl Position {
    /// The tail of an empty journal.
    pub const ORIGIN: Self = Self {
        sequence: 0,
        head: [0; 32],
    };

    /// Restores a recorded position.
    pub const fn new(sequence: u64, head: Digest) -> Self {
        Self {
            sequence,
            head: *head.as_bytes(),
        }
    }

    /// The number of the last event before this place.
    pub const fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The BLAKE3 hash of the batch that ends here, which covers the hash of the one before.
    pub const fn head(&self) -> Digest {
        Digest::from_bytes(self.head)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.sequence, self.head())
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Position({self})")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) enum Kind {
    /// Consecutive events, as they were committed.
    Log = 1,
    /// Events that a compaction kept, with more to follow.
    Snapshot = 2,
    /// The last of them, and the hash from which the log goes on.
    SnapshotEnd = 3,
}

/// Events that were committed together, as bytes that match their hash.
///
/// A store keeps [`as_bytes`](Self::as_bytes) under [`sequence`](Self::sequence), and hands them
/// back through [`parse`](Self::parse). It never needs to look inside.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    bytes: &'a [u8],
    kind: Kind,
    count: u32,
    sequence: u64,
    pub(in crate::journal) writer: u64,
    link: &'a [u8; HASH_LEN],
    pub(super) body: &'a [u8],
    head: &'a [u8; HASH_LEN],
    hash: &'a [u8; HASH_LEN],
}

impl<'a> Batch<'a> {
    /// The most bytes in a batch. Check a stored length against it before allocating.
    pub const MAX_LEN: usize = 4 << 20;

    /// Checks stored bytes against their hash.
    ///
    /// # Errors
    ///
    /// If they are not exactly one whole batch.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Damage> {
        let (hashed, hash) = bytes
            .split_last_chunk::<HASH_LEN>()
            .ok_or(Damage::CutShort)?;
        if blake3::hash(hashed).as_bytes() != hash {
            return Err(Damage::Checksum);
        }
        Self::split(bytes).ok_or(Damage::Malformed)
    }

    /// The bytes to store.
    pub const fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The key to store them under. It rises strictly from each batch of a journal to the next.
    pub const fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The tail that this batch may be appended to. It means nothing for part of a snapshot.
    pub const fn parent(&self) -> Position {
        Position {
            sequence: self.sequence - self.count as u64,
            head: *self.link,
        }
    }

    /// The journal's tail once this batch is its last.
    pub const fn position(&self) -> Position {
        Position {
            sequence: self.sequence,
            head: *self.head,
        }
    }

    /// Decodes the records and hands each to `visit`, in order.
    ///
    /// # Errors
    ///
    /// The first error of `visit`, or [`Damage::Malformed`] once the records stop following the
    /// format.
    #[inline]
    pub fn try_for_each<E: From<Damage>>(
        &self,
        mut visit: impl FnMut(Record<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut decoder = Decoder::new(self.body);
        let mut expected = self.parent().sequence;
        for _ in 0..self.count {
            let record = decoder.next()?.ok_or(Damage::Malformed)?;
            expected += 1;
            if record.sequence > self.sequence
                || (self.kind == Kind::Log && record.sequence != expected)
            {
                return Err(Damage::Malformed.into());
            }
            visit(record)?;
        }
        match decoder.next()? {
            None => Ok(()),
            Some(_) => Err(Damage::Malformed.into()),
        }
    }

    pub(in crate::journal) const fn kind(&self) -> Kind {
        self.kind
    }

    /// Trusts the hash: for bytes that this process has just sealed.
    pub(in crate::journal) fn split(bytes: &'a [u8]) -> Option<Self> {
        let (rest, hash) = bytes.split_last_chunk()?;
        let (&[version, kind], rest) = rest.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        let (writer, rest) = rest.split_first_chunk()?;
        let (link, rest) = rest.split_first_chunk()?;
        let (count, sequence) = (u32::from_le_bytes(*count), u64::from_le_bytes(*sequence));
        let (kind, (body, head)) = match kind {
            1 if count > 0 => (Kind::Log, (rest, hash)),
            2 if count > 0 => (Kind::Snapshot, (rest, hash)),
            3 if sequence > 0 => (Kind::SnapshotEnd, rest.split_last_chunk()?),
            _ => return None,
        };
        let sound = (1..=VERSION).contains(&version)
            && (HEADER_LEN..=Self::MAX_LEN).contains(&bytes.len())
            && (u64::from(count)..=MAX_SEQUENCE).contains(&sequence);
        sound.then_some(Self {
            bytes,
            kind,
            count,
            sequence,
            writer: u64::from_le_bytes(*writer),
            link,
            body,
            head,
            hash,
        })
    }
}

/// Sequence numbers fit a signed 64-bit column.
const MAX_SEQUENCE: u64 = i64::MAX as u64;

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("kind", &self.kind)
            .field("sequence", &self.sequence)
            .field("records", &self.count)
            .field("hash", &Digest::from_bytes(*self.hash))
            .finish_non_exhaustive()
    }
}
