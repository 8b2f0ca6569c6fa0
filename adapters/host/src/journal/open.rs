//! Opening: take the lock, tell a torn tail from damage, and only then repair.

use std::io;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use tidegate_core::__private::log;
use tidegate_core::journal::{
    Access, Batch, Damage, Recovery, StoreError, StoreErrorKind, TornTail, Visitor,
};

use super::disk::{DiskFile, OpenMode};
use super::format::{Frames, Header, Marker, Stub, VERSION, frame_len, resembles};
use super::index::FileIndex;
use super::log::{Extent, Log};
use super::place::Place;

type File = dyn DiskFile + 'static;

/// How often to start again because another process has just created or replaced the file.
const TRIES: usize = 16;

pub(super) fn open(
    place: &Place,
    access: Access,
    visit: &mut Visitor<'_>,
) -> Result<(Log, FileIndex, Recovery), StoreError> {
    open_after(place, access, None, visit)
}

/// Opens for writing a journal that has been `read` beside its last owner. Only what that one has
/// added since is scanned, so that effects do not wait for the rest.
pub(super) fn reopen(place: &Place, read: &Log) -> Result<(Log, FileIndex), StoreError> {
    let mut skip = |_: Batch<'_>| Ok(ControlFlow::Continue(()));
    let (log, index, recovery) = open_after(place, Access::Write, Some(read), &mut skip)?;
    if recovery.is_unclean() {
        log!(
            WARN,
            torn_tail = recovery.torn_tail(),
            "the journal was not closed cleanly"
        );
    }
    Ok((log, index))
}

fn open_after(
    place: &Place,
    access: Access,
    read: Option<&Log>,
    visit: &mut Visitor<'_>,
) -> Result<(Log, FileIndex, Recovery), StoreError> {
    // Read first, since a running owner only ever moves it on.
    let acknowledged = FileIndex::acknowledged(place);
    let file = match access {
        Access::Read => place.disk.open(&place.path, OpenMode::Read),
        // An index is made after its journal, so there was a journal if there is one.
        Access::Create if acknowledged.is_none() => lock(place, Access::Create),
        Access::Write | Access::Create => lock(place, Access::Write),
    };
    let file = file.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if acknowledged.is_some() => deleted(place),
        _ => place.cannot("open")(error),
    })?;
    // Beside an owner, a first look may catch the header being rewritten.
    let header = Header::read(&*file, place).or_else(|_| Header::read(&*file, place))?;
    if read.is_some_and(|read| read.marker != header.marker) {
        return Err(place.lost("has been replaced"));
    }
    // A compaction makes a new file. After a crash, the last frame must be found to be repaired.
    let known = read.filter(|read| header.closed && read.is_unchanged(place));
    let known = known.map_or_else(Extent::new, |read| read.extent.clone());
    let scan = Scan::run(place, &*file, (header, known), access, visit)?;
    let mut index = FileIndex::open(place, access, header)?;
    if let (Some(acknowledged), false) = (acknowledged, scan.was_cut_short)
        && scan.extent.tail.sequence() < acknowledged
    {
        let tail = scan.extent.tail.sequence();
        return Err(place.lost(format_args!(
            "ends at event {tail}, but had reached event {acknowledged}"
        )));
    }
    let mut log = Log::new(file, header.marker, scan.extent);
    log.index_generation = header.index_generation;
    let (mut recovery, mut saved_to) = (Recovery::new(header.version), None);
    if access != Access::Read {
        recovery = Recovery::new(VERSION).with_exclusive_lock();
        if !scan.torn.is_empty() {
            saved_to = Some(
                set_aside(place, &*log.file, scan.torn.clone())
                    .map_err(place.cannot("set aside the torn tail of"))?,
            );
        }
        // Either way the header is rewritten, which is all that a file of version 1 needs.
        let stamped = match header.closed {
            true => log.stamp(false),
            false => repair(&mut log, scan.last_frame),
        };
        // The last owner may have died between renaming the file and syncing its directory.
        stamped
            .and_then(|()| place.sync_dir())
            .map_err(place.cannot("open"))?;
        index
            .create_if_missing(place)
            .map_err(place.cannot("create the index of"))?;
        let _usually_absent = place.disk.remove(&place.snapshot_path());
        if header.version < VERSION {
            log!(
                INFO,
                "the journal at {:?} is now in format version {VERSION}",
                place.name
            );
        }
    }
    if !header.closed {
        let Range { start, end } = scan.torn;
        recovery = recovery
            .with_unclean_close((start < end).then(|| TornTail::new(start, end - start, saved_to)));
    }
    Ok((log, index, recovery))
}

pub(super) fn deleted(place: &Place) -> StoreError {
    let index = place.index_path();
    let problem = format!(
        "is gone, though {index:?} shows that it existed: put it back, or delete that too to start afresh"
    );
    place.error(StoreErrorKind::Lost, problem)
}

/// The lock is on the file itself, so it only counts if the path still leads there once it is held.
fn lock(place: &Place, access: Access) -> io::Result<Box<dyn DiskFile>> {
    for _ in 0..TRIES {
        match place.disk.open(&place.path, OpenMode::Write) {
            Ok(mut file) => {
                file.lock()?;
                if file.is_at(&place.path)? {
                    return Ok(file);
                }
            }
            Err(error) if access == Access::Create && error.kind() == io::ErrorKind::NotFound => {
                create(place)?;
            }
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::WouldBlock.into())
}

/// A journal appears whole or not at all, so an empty file is never mistaken for a new one.
fn create(place: &Place) -> io::Result<()> {
    let draft = place.beside("creating");
    let mut file = place.disk.open(&draft, OpenMode::Create)?;
    file.lock()?;
    if !file.is_at(&draft)? {
        return Ok(());
    }
    match place.disk.open(&place.path, OpenMode::Read) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        // Another process has created it meanwhile.
        existing => return existing.and(place.disk.remove(&draft)),
    }
    file.truncate(0)?;
    let marker = place.disk.random().to_le_bytes().map(|byte| byte.max(1));
    let log = Log::new(file, marker, Extent::new());
    log.stamp(true)?;
    place.disk.rename(&draft, &place.path)?;
    log!(
        INFO,
        "there was no journal at {:?}, so a new one is created",
        place.name
    );
    Ok(())
}

struct Scan {
    extent: Extent,
    last_frame: Range<u64>,
    /// The bytes after the last frame, without the zeros that end the file.
    torn: Range<u64>,
    /// The visitor wanted no more.
    was_cut_short: bool,
}

impl Scan {
    fn run(
        place: &Place,
        file: &File,
        (header, known): (Header, Extent),
        access: Access,
        visit: &mut Visitor<'_>,
    ) -> Result<Self, StoreError> {
        let cannot_read = place.cannot("read");
        let size = file.size().map_err(&cannot_read)?;
        let mut frames = Frames::new(
            file,
            header.marker,
            if header.closed {
                size.min(header.whole)
            } else {
                size
            },
        );
        let mut scan = Self {
            extent: known,
            last_frame: 0..0,
            torn: 0..0,
            was_cut_short: false,
        };
        let mut wanted = true;
        let damage = loop {
            let offset = scan.extent.end;
            let batch = match frames.at(offset).map_err(&cannot_read)? {
                Ok(batch) if batch.sequence() > scan.extent.tail.sequence() => batch,
                Ok(_) => return Err(place.damaged(offset, Damage::BrokenChain)),
                Err(damage) => break damage,
            };
            wanted = wanted
                && visit(batch)
                    .map_err(|damage| place.damaged(offset, damage))?
                    .is_continue();
            scan.last_frame = offset..offset + frame_len(&batch);
            scan.extent.push(&batch);
            if !wanted && access == Access::Read {
                scan.was_cut_short = true;
                return Ok(scan);
            }
        };
        let end = scan.extent.end;
        if end < header.whole {
            return Err(place.damaged(end, damage));
        }
        // An owner that trims the file changes the header first.
        if size < header.size && Header::read(file, place)? == header {
            return Err(place.damaged(size, Damage::CutShort));
        }
        if header.closed {
            // A reader may have been overtaken by an owner, whose first act is to change the
            // header.
            let grown = size > end
                && Header::read(file, place)? == header
                && file.size().map_err(&cannot_read)? > end;
            return if grown {
                Err(place.damaged(end, Damage::Malformed))
            } else {
                Ok(scan)
            };
        }
        match beyond(file, header.marker, &scan.extent, size).map_err(&cannot_read)? {
            Beyond::Torn { until } => scan.torn = end..until,
            // If the frame is whole by now, a reader has merely caught an owner writing it.
            Beyond::Batch
                if access == Access::Read
                    && is_batch_after(file, header.marker, end, &scan.extent, size)
                        .map_err(&cannot_read)? => {}
            Beyond::Batch => return Err(place.damaged(end, damage)),
        }
        Ok(scan)
    }
}

/// What lies after the last frame that could be read.
enum Beyond {
    /// No later batch, and only zeros from `until` on. At most one batch is ever unsynced, so this
    /// is that one.
    Torn { until: u64 },
    /// A later batch, whole or not, which was written only after the unreadable one had been
    /// synced.
    Batch,
}

fn beyond(file: &File, marker: Marker, extent: &Extent, size: u64) -> io::Result<Beyond> {
    const STEP: usize = 64 << 10;
    // Windows overlap, so that a marker is seen even where it straddles two.
    let mut window = vec![0; (size - extent.end).min((STEP + marker.len() - 1) as u64) as usize];
    let mut until = extent.end;
    let next = Stub::read(file, marker, extent.end)?.map(|first| extent.end + first.len);
    for start in (extent.end..size).step_by(STEP) {
        let filled = file.read_fully(&mut window, start)?;
        let Some(last) = last_nonzero(&window[..filled]) else {
            continue;
        };
        until = start + last as u64 + 1;
        for (index, bytes) in window[..filled]
            .windows(marker.len())
            .take(last + 1)
            .enumerate()
        {
            let offset = start + index as u64;
            if resembles(bytes, marker)
                && (next == Some(offset)
                    || starts_later_batch(file, marker, offset, extent)?
                    || is_batch_after(file, marker, offset, extent, size)?)
            {
                return Ok(Beyond::Batch);
            }
        }
    }
    Ok(Beyond::Torn { until })
}

/// Goes a block at a time, since most of a tail is zeros.
fn last_nonzero(bytes: &[u8]) -> Option<usize> {
    const ZEROS: [u8; 256] = [0; 256];
    let block = bytes
        .chunks(ZEROS.len())
        .rposition(|block| *block != ZEROS[..block.len()])?;
    bytes[..bytes.len().min((block + 1) * ZEROS.len())]
        .iter()
        .rposition(|byte| *byte != 0)
}

/// A marker alone proves nothing, since a note may hold a copy of this very file. But no such copy
/// holds a batch that follows events beyond the tail, and no more of them than fit in the bytes
/// between.
fn starts_later_batch(
    file: &File,
    marker: Marker,
    offset: u64,
    extent: &Extent,
) -> io::Result<bool> {
    let between = Stub::read(file, marker, offset)?
        .and_then(|stub| stub.after?.checked_sub(extent.tail.sequence()));
    Ok(between.is_some_and(|events| (1..=offset - extent.end).contains(&events)))
}

fn is_batch_after(
    file: &File,
    marker: Marker,
    offset: u64,
    extent: &Extent,
    size: u64,
) -> io::Result<bool> {
    Ok(Frames::new(file, marker, size)
        .at(offset)?
        .is_ok_and(|batch| batch.sequence() > extent.tail.sequence()))
}

/// The name comes from the contents, so a repeated repair writes the same file and never replaces
/// another.
fn set_aside(place: &Place, file: &File, torn: Range<u64>) -> io::Result<PathBuf> {
    let mut hasher = blake3::Hasher::new();
    file.stream(torn.clone(), |bytes| {
        io::Write::write_all(&mut hasher, bytes)
    })?;
    let path = place.beside(format_args!(
        "torn-{}-{}",
        torn.start,
        &hasher.finalize().to_hex()[..16]
    ));
    let copy = place.create_afresh(&path)?;
    let mut offset = 0;
    file.stream(torn, |bytes| copy.write_fully(bytes, &mut offset))?;
    copy.sync()?;
    place.sync_dir()?;
    Ok(path)
}

/// Cuts the file after its last frame, and makes that frame durable.
///
/// A failed sync can leave pages that read back well, count as clean, and never reached the disk.
/// Another sync would skip them, so the one frame that may be affected is written again.
fn repair(log: &mut Log, last_frame: Range<u64>) -> io::Result<()> {
    let mut offset = last_frame.start;
    log.file
        .stream(last_frame, |bytes| log.file.write_fully(bytes, &mut offset))?;
    log.file.sync()?;
    log.trim()
}
