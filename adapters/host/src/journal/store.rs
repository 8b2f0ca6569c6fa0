//! The store on a local disk.

use std::fmt;
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;

use tidegate_core::BoxError;
use tidegate_core::journal::{
    Access, Batch, Durability, Environment, Index, IntoOwner, Journal, Owner, Position, Recovery,
    Store, StoreError, StoreErrorKind, Visitor, WriteError,
};

use super::disk::{Disk, OpenMode};
use super::format::{Marker, VERSION};
use super::index::FileIndex;
use super::log::{Extent, Log, is_acted_on};
use super::open::{deleted, open, reopen};
use super::os::Os;
use super::place::Place;
use super::salvage::salvage;
use crate::handover::{Offer, predecessor_has};

/// A snapshot is synced each time it has grown this much, so that no one sync holds commits up for
/// long.
const SNAPSHOT_SYNC_BYTES: u64 = 4 << 20;

/// A journal on disk, which survives the loss of power.
///
/// It is two files: the log at its path, and the index of settled actions at that path with
/// `.index` added. One owner at a time holds a lock on the log, and readers need none. They must be
/// on a local filesystem, in a directory where files can be created and renamed.
///
/// ```
/// use tidegate_core::journal::{Action, Journal, Outcome};
/// use tidegate_host::journal::FileStore;
/// # use tidegate_core::{runtime::{Threads, block_on}, scope::Scope};
/// # block_on(async {
/// # let (scope, state) = (Scope::root(Threads), tempfile::tempdir()?);
/// # let path = state.path().join("journal");
///
/// let journal = Journal::open(FileStore::new(path)).await?;
/// let payments = journal.claim("payments").await?;
/// let charge = Action::new("order-17", "12.50 EUR");
/// let done = payments.dispatch(&scope, charge, async |_| Ok(Outcome::applied("ch_1"))).await?;
/// assert!(done.is_applied());
/// journal.close().await?;
/// # Ok::<(), tidegate_core::BoxError>(()) }).unwrap();
/// ```
pub struct FileStore {
    place: Place,
    /// Before the log, so that it is dropped while the lock is still held.
    index: Option<FileIndex>,
    log: Option<Log>,
    /// Why it cannot be written to, if it cannot.
    refusal: Option<StoreError>,
    /// The refusal is for a failure, and may pass.
    has_failed: bool,
    is_salvaging: bool,
    last_is_acted_on: bool,
    snapshot: Option<Log>,
    /// A snapshot whose rename reported failure. It may still have happened, so both files stay
    /// locked.
    maybe_renamed: Option<Log>,
    /// Tells a successor that this process has it.
    offer: Option<Offer>,
}

impl FileStore {
    /// The journal at `path`. Nothing is touched until it is opened, which creates missing
    /// directories too.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        #[cfg(feature = "test-util")]
        if let Some(super::disk::SimulatedDisk(disk)) = tidegate_core::__private::ambient::find() {
            return Self::at(disk(), path.into());
        }
        Self::at(Box::new(Os), path.into())
    }

    /// Makes it a source for [`Transfer::salvage`](tidegate_core::journal::Transfer::salvage),
    /// which passes over whatever is damaged or missing. It cannot be written to.
    #[must_use]
    pub fn salvaging(mut self) -> Self {
        self.is_salvaging = true;
        self
    }

    /// The journal at `path` on a simulated disk.
    #[cfg(feature = "test-util")]
    pub fn on_disk(disk: impl Disk, path: impl Into<PathBuf>) -> Self {
        Self::at(Box::new(disk), path.into())
    }

    fn at(disk: Box<dyn Disk>, path: PathBuf) -> Self {
        Self {
            place: Place {
                disk,
                name: path.clone(),
                path,
            },
            index: None,
            log: None,
            refusal: None,
            has_failed: false,
            is_salvaging: false,
            last_is_acted_on: true,
            snapshot: None,
            maybe_renamed: None,
            offer: None,
        }
    }

    fn writable(&mut self) -> Result<(&Place, &mut Log), StoreError> {
        match (&self.refusal, &mut self.log) {
            (None, Some(log)) => Ok((&self.place, log)),
            (Some(refusal), _) => Err(refusal.clone()),
            (None, None) => Err(not_open(&self.place)),
        }
    }

    /// After a failed write or sync, nothing says what the disk holds, and a later sync may succeed
    /// regardless.
    fn stop(&mut self, verb: &'static str, error: io::Error) -> StoreError {
        let error = self.place.cannot(verb)(error);
        self.stop_for(error)
    }

    fn stop_for(&mut self, error: StoreError) -> StoreError {
        self.has_failed = true;
        self.refusal.insert(error).clone()
    }

    /// Checks that a restart would find what has been written. An open file goes on taking writes
    /// after it has been deleted, replaced or cut.
    fn check_in_place(&self) -> Result<(), StoreError> {
        let (place, cannot) = (&self.place, self.place.cannot("check"));
        let (log, index) = self
            .log
            .as_ref()
            .zip(self.index.as_ref())
            .ok_or_else(|| not_open(place))?;
        let Some(size) = log.file.size_at(&place.path).map_err(&cannot)? else {
            return Err(place.lost("has been deleted or replaced"));
        };
        if !log.is_intact(size).map_err(&cannot)? {
            Err(place.lost("has been cut or overwritten"))
        } else if !index.is_in_place().map_err(&cannot)? {
            Err(place.lost("has had its index deleted, replaced or cut"))
        } else {
            Ok(())
        }
    }

    fn acknowledge(&mut self, sequence: u64) -> io::Result<()> {
        self.index
            .as_mut()
            .map_or(Ok(()), |index| index.acknowledge(sequence))
    }

    fn stage(&mut self, marker: Marker, batch: &Batch<'_>) -> io::Result<()> {
        let snapshot = match &mut self.snapshot {
            Some(snapshot) => snapshot,
            None => {
                let mut file = self.place.create_afresh(&self.place.snapshot_path())?;
                // Locked before it is renamed, so that the journal is never free for another owner
                // to take.
                file.lock()?;
                self.snapshot.insert(Log::new(file, marker, Extent::new()))
            }
        };
        let before = snapshot.extent.end;
        snapshot.write(batch)?;
        snapshot.extent.push(batch);
        if before / SNAPSHOT_SYNC_BYTES == snapshot.extent.end / SNAPSHOT_SYNC_BYTES {
            Ok(())
        } else {
            snapshot.file.sync()
        }
    }
}

impl Store for FileStore {
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        let place = &mut self.place;
        place.path = place
            .disk
            .resolve(&place.name, access == Access::Create)
            .or_else(|error| {
                let is_gone = error.kind() == io::ErrorKind::NotFound
                    && FileIndex::acknowledged(place).is_some();
                match is_gone {
                    true if self.is_salvaging => Ok(place.name.clone()),
                    true => Err(deleted(place)),
                    false => Err(place.cannot("open")(error)),
                }
            })?;
        let key = format!("journal {}", place.path.display());
        let is_shared = access != Access::Read && !self.is_salvaging && predecessor_has(&key);
        if is_shared {
            let writable = place.disk.open(&place.path, OpenMode::Write);
            writable.map_err(place.cannot("open"))?;
        }
        self.offer = (access != Access::Read).then(|| Offer::new(key, None));
        let access = if is_shared { Access::Read } else { access };
        let (log, index, recovery) = match (self.is_salvaging, access) {
            (false, _) => open(place, access, visit)
                .map(|(log, index, recovery)| (Some(log), Some(index), recovery))?,
            (true, Access::Read) => {
                salvage(place, visit).map(|(index, recovery)| (None, index, recovery))?
            }
            (true, _) => {
                return Err(place.error(StoreErrorKind::Denied, "is open only for salvage"));
            }
        };
        (self.log, self.index) = (log, index);
        self.refusal = (access == Access::Read)
            .then(|| place.error(StoreErrorKind::Denied, "is open only for reading"));
        Ok(match is_shared {
            true => Recovery::new(VERSION)
                .with_exclusive_lock()
                .with_predecessor(),
            false => recovery,
        })
    }

    fn take_over(&mut self) -> Result<(), StoreError> {
        if self.refusal.is_some() {
            let read = self.log.as_ref().ok_or_else(|| not_open(&self.place))?;
            let (log, index) = reopen(&self.place, read)?;
            (self.index, self.log, self.refusal) = (Some(index), Some(log), None);
        }
        Ok(())
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        // A journal that is idle, or only answers repeats, still reads at its tail.
        if self
            .writable()
            .is_ok_and(|(_, log)| after >= log.extent.tail.sequence())
        {
            self.check_in_place()
                .map_err(|error| self.stop_for(error))?;
        }
        let log = self.log.as_ref().ok_or_else(|| not_open(&self.place))?;
        log.read(&self.place, after, |batch, _| visit(batch))
    }

    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError> {
        let (_, log) = self.writable().map_err(WriteError::Refused)?;
        if batch.parent() != log.extent.tail {
            return Err(WriteError::Moved);
        }
        if let Err(error) = log.reserve(&batch) {
            return Err(WriteError::Refused(self.stop("extend", error)));
        }
        if let Err(error) = log.commit(&batch) {
            return Err(WriteError::InDoubt(self.stop("write to", error)));
        }
        // Together these two steps cost a sixth of a fast sync, so each is taken only where it
        // counts.
        let is_acted_on = is_acted_on(&batch);
        if is_acted_on && let Err(error) = self.check_in_place() {
            return Err(WriteError::InDoubt(self.stop_for(error)));
        }
        // One batch behind, since damage to the last one alone is taken for a torn write.
        if self.last_is_acted_on
            && let Err(error) = self.acknowledge(batch.parent().sequence())
        {
            return Err(WriteError::InDoubt(
                self.stop("write to the index of", error),
            ));
        }
        self.log
            .iter_mut()
            .for_each(|log| log.push(&batch, is_acted_on));
        self.last_is_acted_on = is_acted_on;
        Ok(Durability::PowerLoss)
    }

    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError> {
        let marker = self.writable()?.1.marker;
        self.stage(marker, &batch).map_err(|error| {
            self.discard_snapshot();
            self.place.cannot("compact")(error)
        })
    }

    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError> {
        self.writable().map_err(WriteError::Refused)?;
        let snapshot = self.snapshot.take();
        // The rename would otherwise put this journal in the place of whatever is there now.
        self.check_in_place().map_err(WriteError::Refused)?;
        let generation = self
            .index
            .as_mut()
            .map_or(Ok(0), FileIndex::durable_generation);
        let generation = generation
            .map_err(self.place.cannot("compact"))
            .map_err(WriteError::Refused)?;
        let (place, log) = self.writable().map_err(WriteError::Refused)?;
        let mut cut = None;
        let found = log.read(place, through.sequence().saturating_sub(1), |batch, end| {
            cut = (batch.position() == through).then_some(end);
            Ok(ControlFlow::Break(()))
        });
        found.map_err(WriteError::Refused)?;
        let cut = cut.ok_or(WriteError::Moved)?;
        let Some(mut snapshot) = snapshot.filter(|snapshot| snapshot.extent.tail == through) else {
            return Err(WriteError::Refused(
                place.error(StoreErrorKind::Other, "has no whole snapshot to install"),
            ));
        };
        snapshot.index_generation = generation;
        let written = snapshot
            .copy_rest(log, cut)
            .and_then(|()| snapshot.stamp(false));
        written
            .map_err(place.cannot("compact"))
            .map_err(WriteError::Refused)?;
        let renamed = place.disk.rename(&place.snapshot_path(), &place.path);
        let spare = if renamed.is_ok() {
            *log = snapshot;
            None
        } else {
            Some(snapshot)
        };
        // Until the directory is synced, a crash could bring the old file back, without anything
        // appended to the new.
        let durable = renamed.and_then(|()| place.sync_dir());
        self.maybe_renamed = spare;
        durable.map_err(|error| WriteError::InDoubt(self.stop("compact", error)))
    }

    fn discard_snapshot(&mut self) {
        self.snapshot = None;
        if self.writable().is_ok() {
            let _removed_at_the_next_open_otherwise =
                self.place.disk.remove(&self.place.snapshot_path());
        }
    }

    fn recover(&mut self) -> Result<(), StoreError> {
        let Self {
            place,
            log: Some(log),
            index: Some(index),
            maybe_renamed,
            has_failed: true,
            ..
        } = self
        else {
            return self.writable().map(drop);
        };
        let cannot = place.cannot("recover");
        if let Some(renamed) = maybe_renamed
            && renamed.file.is_at(&place.path).map_err(&cannot)?
        {
            std::mem::swap(log, renamed);
        }
        if log.file.is_at(&place.path).map_err(&cannot)? {
            index.create_if_missing(place).map_err(&cannot)?;
        }
        drop(cannot);
        self.check_in_place()?;
        let wiped = self.log.iter_mut().try_for_each(Log::wipe_failed_append);
        wiped
            .and_then(|()| self.place.sync_dir())
            .map_err(self.place.cannot("recover"))?;
        (self.refusal, self.has_failed, self.maybe_renamed) = (None, false, None);
        Ok(())
    }

    fn index(&mut self) -> Option<&mut dyn Index> {
        self.index.as_mut().map(|index| index as _)
    }

    fn close(&mut self) -> Result<(), StoreError> {
        let (_, log) = self.writable()?;
        let tail = log.extent.tail.sequence();
        self.refusal = Some(self.place.error(StoreErrorKind::Other, "is closed"));
        // Marking a file that has been overwritten as closed would vouch for it.
        self.check_in_place()?;
        let closed = self
            .log
            .iter_mut()
            .try_for_each(|log| log.trim().and_then(|()| log.stamp(true)));
        closed
            .and_then(|()| self.acknowledge(tail))
            .map_err(self.place.cannot("close"))
    }

    fn is_blocking(&self) -> bool {
        self.place.disk.is_blocking()
    }
}

impl IntoOwner for FileStore {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        Journal::open(self).await?.into_owner(environment).await
    }
}

impl fmt::Debug for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileStore").field(&self.place.name).finish()
    }
}

fn not_open(place: &Place) -> StoreError {
    place.error(StoreErrorKind::Other, "is not open")
}
