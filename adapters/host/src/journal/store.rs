//! The store in one local file.

use std::fmt;
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;

use tidegate_core::journal::{
    Access, Batch, Durability, Position, Recovery, Store, StoreError, StoreErrorKind, Visitor,
    WriteError,
};

use super::disk::Disk;
use super::format::Marker;
use super::log::{Extent, Log};
use super::open::open;
use super::os::Os;
use super::place::Place;

/// A snapshot is synced each time it has grown this much, so that no one sync holds commits up for long.
const SNAPSHOT_SYNC_BYTES: u64 = 4 << 20;

/// A journal in one file, which survives the loss of power.
///
/// One owner at a time holds a lock on the file, so a new owner knows that the last is dead. Readers need no lock.
/// The file must be on a local filesystem, in a directory where files can be created and renamed.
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
    log: Option<Log>,
    /// Why it cannot be written to, if it cannot.
    refusal: Option<StoreError>,
    snapshot: Option<Log>,
}

impl FileStore {
    /// The journal at `path`. Nothing is touched until it is opened, which creates missing directories too.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self::at(Box::new(Os), path.into())
    }

    /// The journal at `path` on a simulated disk.
    #[cfg(feature = "test-util")]
    #[doc(hidden)]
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
            log: None,
            refusal: None,
            snapshot: None,
        }
    }

    fn writable(&mut self) -> Result<(&Place, &mut Log), StoreError> {
        match (&self.refusal, &mut self.log) {
            (None, Some(log)) => Ok((&self.place, log)),
            (Some(refusal), _) => Err(refusal.clone()),
            (None, None) => Err(not_open(&self.place)),
        }
    }

    /// After a failed write or sync, nothing says what the disk holds, and a later sync may succeed regardless.
    fn stop(&mut self, verb: &'static str, error: io::Error) -> StoreError {
        self.refusal.insert(self.place.cannot(verb)(error)).clone()
    }

    fn stage(&mut self, marker: Marker, batch: &Batch<'_>) -> io::Result<()> {
        let snapshot = match &mut self.snapshot {
            Some(snapshot) => snapshot,
            None => {
                let mut file = self.place.create_afresh(&self.place.snapshot_path())?;
                // Locked before it is renamed, so that the journal is never free for another owner to take.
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
            .map_err(place.cannot("open"))?;
        let (log, recovery) = open(place, access, visit)?;
        self.log = Some(log);
        self.refusal = (access == Access::Read)
            .then(|| place.error(StoreErrorKind::Denied, "is open only for reading"));
        Ok(recovery)
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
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
        log.extent.push(&batch);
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
        let snapshot = self.snapshot.take();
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
        // Until the directory is synced, a crash could bring the old file back, without anything appended to the new.
        let durable = renamed.and_then(|()| place.sync_dir());
        // A rename that reports failure may still have happened, so both files stay locked.
        self.snapshot = spare;
        durable.map_err(|error| WriteError::InDoubt(self.stop("compact", error)))
    }

    fn discard_snapshot(&mut self) {
        if self.writable().is_ok() {
            self.snapshot = None;
            let _removed_at_the_next_open_otherwise =
                self.place.disk.remove(&self.place.snapshot_path());
        }
    }

    fn close(&mut self) -> Result<(), StoreError> {
        let (place, log) = self.writable()?;
        let closed = log
            .file
            .truncate(log.extent.end)
            .and_then(|()| log.file.sync())
            .and_then(|()| log.stamp(true));
        self.refusal = Some(place.error(StoreErrorKind::Other, "is closed"));
        closed.map_err(self.place.cannot("close"))
    }

    fn is_blocking(&self) -> bool {
        self.place.disk.is_blocking()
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
