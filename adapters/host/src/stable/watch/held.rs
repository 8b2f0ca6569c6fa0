//! Loads files that are replaced so often that their paths never settle.
//!
//! The quiet period is then asked of one version, and not of the path: that version is held open,
//! and read once it has stayed the same for a quiet period, though others have taken its name
//! since.

use std::path::Path;

use tidegate_core::stable::Reading;
use tidegate_core::time::Instant;

use super::inbox::now;
use super::writers::Writers;
use crate::stable::FileOptions;
use crate::stable::passes::Pass;
use crate::stable::stamp::Stamp;

/// How many replacements, each found at a look of its own, make a churn. One save can cause two.
const REPLACEMENTS: u32 = 4;

/// What has been seen in one spell of settling.
#[derive(Default)]
pub(super) struct Churn {
    stamps: Vec<Option<Stamp>>,
    replacements: u32,
    held: Option<(Instant, Vec<Pass>)>,
}

impl Churn {
    /// Takes one look. `edited_at` is when an event last showed a change in place.
    pub(super) fn turn(
        &mut self,
        paths: &[&Path],
        stamps: &[Option<Stamp>],
        edited_at: Option<Instant>,
        options: &FileOptions,
    ) -> Option<Vec<Reading<Vec<u8>>>> {
        let quiet = options.quiet_period;
        let since = self.held.as_ref().map_or_else(now, |(since, _)| *since);
        if edited_at.is_some_and(|at| at + quiet >= since) || stamps.contains(&None) {
            *self = Self::default();
            return None;
        }
        // A file system can give a new file the inode of one just removed, so any change counts.
        if std::mem::replace(&mut self.stamps, stamps.into()) != stamps {
            self.replacements = self.replacements.saturating_add(1);
        }
        let due = self.held.take_if(|(since, _)| *since + quiet <= now());
        let readings = due.and_then(|(_, files)| read(files, options));
        if self.held.is_none() && self.replacements > REPLACEMENTS {
            self.held = hold(paths, options).map(|files| (now(), files));
        }
        readings
    }
}

fn hold(paths: &[&Path], options: &FileOptions) -> Option<Vec<Pass>> {
    let hold = |path: &&Path| {
        let file = Pass::open(path, options).ok()?;
        let name = path.canonicalize().ok()?;
        let written =
            options.watch.writer_search && Writers::default().any(&name, file.before.identity);
        (!written).then_some(file)
    };
    paths.iter().map(hold).collect()
}

fn read(files: Vec<Pass>, options: &FileOptions) -> Option<Vec<Reading<Vec<u8>>>> {
    let read = |file: Pass| {
        let before = file.before;
        let (reading, after) = file.read(None, options).ok()?;
        // Not the whole stamp: losing its name changes a file's inode.
        let unchanged = (before.length, before.modified) == (after.length, after.modified);
        (unchanged && reading.bytes().len() as u64 == after.length).then_some(reading)
    };
    files.into_iter().map(read).collect()
}
