//! Reading every whole batch of a damaged journal.

use std::io;

use tidegate_core::journal::{Recovery, StoreError, StoreErrorKind, Visitor};

use super::disk::{DiskFile, OpenMode};
use super::format::{Frames, Header, Marker, VERSION, frame_len};
use super::index::FileIndex;
use super::place::Place;

pub(super) fn salvage(
    place: &Place,
    visit: &mut Visitor<'_>,
) -> Result<(Option<FileIndex>, Recovery), StoreError> {
    let cannot_read = place.cannot("read");
    let mut file = match place.disk.open(&place.path, OpenMode::Read) {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok((FileIndex::salvage(place, None), Recovery::new(VERSION)));
        }
        Err(error) => return Err(cannot_read(error)),
    };
    // A running owner would go on, and the salvaged journal would lack what it did.
    file.lock().map_err(&cannot_read)?;
    let header = Header::read(&*file, place);
    let marker = match &header {
        Ok(header) => header.marker,
        Err(error) if matches!(error.kind(), StoreErrorKind::NewerFormat { .. }) => {
            return Err(error.clone());
        }
        // The index and the first frame have the marker too.
        Err(_) => match FileIndex::marker(place) {
            Some(marker) => marker,
            None => {
                let mut marker = Marker::default();
                file.read_fully(&mut marker, Header::LEN)
                    .map_err(&cannot_read)?;
                marker
            }
        },
    };
    let size = file.size().map_err(&cannot_read)?;
    let (mut frames, mut offset, mut batches) = (Frames::new(&*file, marker, size), Header::LEN, 0);
    while offset < size {
        // A sector that cannot be read is passed over like any other damage.
        let whole = frames.at(offset).ok().and_then(Result::ok);
        offset = match whole.filter(|batch| visit(*batch).is_ok()) {
            Some(batch) => {
                batches += 1;
                offset + frame_len(&batch)
            }
            None => next_marker(&*file, marker, offset + 1, size),
        };
    }
    match (header, batches) {
        (Err(error), 0) if FileIndex::marker(place).is_none() => Err(error),
        (header, _) => {
            let version = header.as_ref().map_or(VERSION, |header| header.version);
            Ok((
                FileIndex::salvage(place, header.ok()),
                Recovery::new(version),
            ))
        }
    }
}

/// The first offset from `from` on that holds the marker, or else `size`.
fn next_marker(file: &(dyn DiskFile + 'static), marker: Marker, from: u64, size: u64) -> u64 {
    const STEP: usize = 4096;
    // Windows overlap, so that a marker is seen even where it straddles two.
    let mut window = [0; STEP + size_of::<Marker>() - 1];
    let found = (from..size).step_by(STEP).find_map(|start| {
        let filled = file.read_fully(&mut window, start).ok()?;
        let index = window[..filled]
            .windows(marker.len())
            .position(|bytes| bytes == marker)?;
        Some(start + index as u64)
    });
    found.unwrap_or(size)
}
