//! One file of frames, and a sparse index to find them by sequence number.

use std::io;
use std::ops::ControlFlow;

use tidegate_core::journal::{Batch, Damage, Event, Position, StoreError};

use super::disk::DiskFile;
use super::format::{self, Frames, Header, Marker, VERSION};
use super::place::Place;

/// The bytes between index entries.
const STRIDE: u64 = 4 << 10;

pub(super) struct Log {
    pub(super) file: Box<dyn DiskFile>,
    pub(super) marker: Marker,
    pub(super) extent: Extent,
    pub(super) index_generation: u64,
    /// The last frame at which the file was seen to be in place.
    checked: Option<Landmark>,
    /// The file is durably zero-filled up to here.
    reserved: u64,
    /// The header does not say so yet.
    has_grown: bool,
    /// Where the last frame ends that was to be written, whether or not it was.
    wanted: u64,
    frame: Vec<u8>,
}

/// Where a frame ends, and its last bytes.
type Landmark = (u64, [u8; 32]);

/// Which frames a file holds.
#[derive(Clone)]
pub(super) struct Extent {
    /// Where the next frame goes.
    pub(super) end: u64,
    pub(super) tail: Position,
    last: Option<Landmark>,
    /// The offsets of some frames, each with the sequence number that comes before it.
    index: Vec<(u64, u64)>,
}

impl Extent {
    pub(super) fn new() -> Self {
        Self {
            end: Header::LEN,
            tail: Position::ORIGIN,
            last: None,
            index: vec![(0, Header::LEN)],
        }
    }

    pub(super) fn push(&mut self, batch: &Batch<'_>) {
        if self
            .index
            .last()
            .is_some_and(|(_, offset)| self.end - offset >= STRIDE)
        {
            self.index.push((self.tail.sequence(), self.end));
        }
        self.end += format::frame_len(batch);
        self.tail = batch.position();
        self.last = batch.as_bytes().last_chunk().map(|hash| (self.end, *hash));
    }

    /// An offset at or before the first frame past `sequence`.
    fn seek(&self, sequence: u64) -> u64 {
        let before = self.index.partition_point(|(after, _)| *after <= sequence);
        self.index[..before]
            .last()
            .map_or(Header::LEN, |(_, offset)| *offset)
    }
}

impl Log {
    pub(super) fn new(file: Box<dyn DiskFile>, marker: Marker, extent: Extent) -> Self {
        Self {
            file,
            marker,
            index_generation: 0,
            checked: extent.last,
            reserved: extent.end,
            has_grown: false,
            wanted: 0,
            extent,
            frame: Vec::new(),
        }
    }

    /// Whether it is still the journal's file, and still has the frames that were read from it.
    pub(super) fn is_unchanged(&self, place: &Place) -> bool {
        let size = self.file.size_at(&place.path).ok().flatten();
        size.is_some_and(|size| self.is_intact(size).unwrap_or(false))
    }

    /// Shows `visit` each batch past `after`, with the offset at which its frame ends.
    pub(super) fn read(
        &self,
        place: &Place,
        after: u64,
        mut visit: impl FnMut(Batch<'_>, u64) -> Result<ControlFlow<()>, Damage>,
    ) -> Result<(), StoreError> {
        if after >= self.extent.tail.sequence() {
            return Ok(());
        }
        let mut frames = Frames::new(&*self.file, self.marker, self.extent.end);
        let mut offset = self.extent.seek(after);
        while offset < self.extent.end {
            let damaged = move |damage| place.damaged(offset, damage);
            let batch = frames
                .at(offset)
                .map_err(place.cannot("read"))?
                .map_err(damaged)?;
            offset += format::frame_len(&batch);
            if batch.sequence() > after && visit(batch, offset).map_err(damaged)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Writes zeros ahead of the frames. A sync then has no new length to record, which makes it
    /// quicker, and a full disk is found before any of a batch is written. The header gets the new
    /// length, so a file that is later cut anywhere is known to be.
    pub(super) fn reserve(&mut self, batch: &Batch<'_>) -> io::Result<()> {
        self.wanted = self.extent.end + format::frame_len(batch);
        self.reserve_wanted()
    }

    fn reserve_wanted(&mut self) -> io::Result<()> {
        if self.wanted <= self.reserved {
            return Ok(());
        }
        let (mut end, target) = (
            self.reserved,
            self.wanted + self.wanted.clamp(16 << 10, 1 << 20),
        );
        match self.write_zeros(&mut end, target) {
            Err(error) if error.kind() != io::ErrorKind::StorageFull || end < self.wanted => {
                return Err(error);
            }
            _ => self.file.sync()?,
        }
        (self.reserved, self.has_grown) = (end, true);
        Ok(())
    }

    fn write_zeros(&self, offset: &mut u64, until: u64) -> io::Result<()> {
        static ZEROS: [u8; 16 << 10] = [0; 16 << 10];
        while *offset < until {
            let len = (until - *offset).min(ZEROS.len() as u64) as usize;
            self.file.write_fully(&ZEROS[..len], offset)?;
        }
        Ok(())
    }

    /// Wipes what a failed append may have left, and finds room for a batch of its size.
    ///
    /// A failed sync can leave pages that read back well, count as clean, and never reached the
    /// disk. Writing them again is what makes the next sync mean something.
    pub(super) fn wipe_failed_append(&mut self) -> io::Result<()> {
        self.write_zeros(&mut { self.extent.end }, self.wanted.min(self.reserved))?;
        self.reserve_wanted()?;
        self.stamp(false)
    }

    /// Whether the file, of `size` bytes, still holds what was written to it, as far as a glance
    /// can tell.
    pub(super) fn is_intact(&self, size: u64) -> io::Result<bool> {
        for (end, expected) in self.checked.into_iter().chain(self.extent.last) {
            let mut hash = [0; 32];
            if self.file.read_fully(&mut hash, end - 32)? < hash.len() || hash != expected {
                return Ok(false);
            }
        }
        Ok(size >= self.reserved)
    }

    /// Counts a frame that has been committed.
    pub(super) fn push(&mut self, batch: &Batch<'_>, was_checked: bool) {
        self.extent.push(batch);
        if was_checked || self.checked.is_none() {
            self.checked = self.extent.last;
        }
    }

    /// Cuts off what follows the last frame, which must be durable. The header lets go of it first.
    pub(super) fn trim(&mut self) -> io::Result<()> {
        self.reserved = self.extent.end;
        self.stamp(false)?;
        self.file.truncate(self.extent.end)?;
        self.file.sync()
    }

    /// Writes a frame after the last. It does not count until it is pushed onto the extent.
    pub(super) fn write(&mut self, batch: &Batch<'_>) -> io::Result<()> {
        format::frame(self.marker, batch, &mut self.frame);
        self.file.write_fully(&self.frame, &mut { self.extent.end })
    }

    /// Writes a frame and syncs it.
    ///
    /// A barrier follows each claim before that is used. The same sync declares the frames before
    /// it whole, so a file that later loses its end cannot pass for one in which the epoch was
    /// never issued.
    pub(super) fn commit(&mut self, batch: &Batch<'_>) -> io::Result<()> {
        self.write(batch)?;
        if std::mem::take(&mut self.has_grown) || is_barrier(batch) {
            self.stamp(false)
        } else {
            self.file.sync()
        }
    }

    /// Copies the frames of `other` from the offset `from`.
    pub(super) fn copy_rest(&mut self, other: &Self, from: u64) -> io::Result<()> {
        let Extent {
            end,
            tail,
            last,
            index,
        } = &mut self.extent;
        index.push((tail.sequence(), *end));
        let later = other
            .extent
            .index
            .iter()
            .filter(|(_, offset)| *offset > from);
        index.extend(later.map(|(after, offset)| (*after, offset - from + *end)));
        if from < other.extent.end {
            *tail = other.extent.tail;
            *last = other.extent.last.map(|(at, hash)| (at - from + *end, hash));
        }
        other.file.stream(from..other.extent.end, |bytes| {
            self.file.write_fully(bytes, end)
        })?;
        self.reserved = *end;
        Ok(())
    }

    /// Durably declares the file whole up to its last frame. The frames must be durable, or the
    /// file not yet in use.
    pub(super) fn stamp(&self, closed: bool) -> io::Result<()> {
        Header {
            closed,
            marker: self.marker,
            whole: self.extent.end,
            size: self.reserved,
            index_generation: self.index_generation,
            version: VERSION,
        }
        .write(&*self.file)?;
        self.file.sync()
    }
}

fn is_barrier(batch: &Batch<'_>) -> bool {
    let mut barrier = false;
    if batch.sequence() - batch.parent().sequence() == 1 {
        let _opaque_otherwise: Result<(), Damage> = batch.try_for_each(|record| {
            barrier = matches!(record.event(), Event::Barrier);
            Ok(())
        });
    }
    barrier
}

/// Whether anyone may act on the strength of a batch: start an effect, use an epoch, or go by a new
/// setting. Losing any other batch only leaves an attempt where it was before.
pub(super) fn is_acted_on(batch: &Batch<'_>) -> bool {
    let mut is_acted_on = false;
    let decoded: Result<(), Damage> = batch.try_for_each(|record| {
        is_acted_on |= !matches!(
            record.event(),
            Event::Admitted { .. }
                | Event::Withdrawn { .. }
                | Event::Observed { .. }
                | Event::Examining { .. }
                | Event::Inconclusive { .. }
        );
        Ok(())
    });
    is_acted_on || decoded.is_err()
}
