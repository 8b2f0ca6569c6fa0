//! What a simulated process finds around it: a clock, a disk, a log, files and a network.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fmt, io};

use tidegate_core::__private::ambient::{LogReader, Onlooker, Parts, Simulated, TimeOfDay};
use tidegate_core::runtime::RuntimeHandle;
use tidegate_core::time::TimerHandle;
use tidegate_host::__private::SimulatedDisk;
use tidegate_host::journal::{Disk, DiskFile, OpenMode};

use crate::database::MemoryDatabase;
use crate::fault::{Fault, Place};
use crate::process::Process;
use crate::timeline::Kind;

/// What one process of a [`CrashTest`](crate::CrashTest) builds its service from.
#[derive(Clone)]
pub struct Node {
    process: Process,
    database: MemoryDatabase,
    replica: usize,
}

impl Node {
    /// The runtime to give to `Service::new`, and to sleep and spawn on.
    pub fn runtime(&self) -> RuntimeHandle {
        RuntimeHandle::new(self.process.clone())
    }

    /// The database that all the replicas share, in place of PostgreSQL.
    pub fn database(&self) -> MemoryDatabase {
        self.database.clone()
    }

    /// Which replica this is, from 0. A process that is restarted keeps its number and its disk.
    pub fn replica(&self) -> usize {
        self.replica
    }

    /// Gives `process` its surroundings, with `more` among them.
    pub(crate) fn new(
        process: &Process,
        replica: usize,
        database: &MemoryDatabase,
        mut more: Vec<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let (world, database) = (process.world.clone(), database.seen_by(process));
        let [logs, watches, stores] = [(); 3].map(|()| process.clone());
        let log = move |line| logs.note(Kind::Log, format!("logs: {line}"));
        let disk = move || Box::new(Mounted::new(&stores)) as _;
        more.extend::<[Box<dyn Any + Send + Sync>; 8]>([
            Box::new(Simulated),
            Box::new(process.clone()),
            Box::new(database.clone()),
            Box::new(TimerHandle::new(world.runtime.clock().clone())),
            Box::new(TimeOfDay(Arc::new(move || world.time_of_day()))),
            Box::new(LogReader(Arc::new(log))),
            Box::new(Onlooker(Arc::new(move |begun| watches.watch(begun)))),
            Box::new(SimulatedDisk(Arc::new(disk))),
        ]);
        process.state().parts = Some(Parts::new(more));
        Self {
            process: process.clone(),
            database,
            replica,
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.process.name).finish()
    }
}

/// A process's way to its disk. A point comes before each sync, and before the first write after
/// one.
#[derive(Clone)]
struct Mounted {
    process: Process,
    is_dirty: Arc<AtomicBool>,
}

struct File(Mounted, Box<dyn DiskFile>);

impl Mounted {
    fn new(process: &Process) -> Self {
        process.state().has_disk = true;
        Self {
            process: process.clone(),
            is_dirty: Arc::default(),
        }
    }

    fn alive(&self) -> io::Result<&dyn Disk> {
        match self.process.is_dead() {
            true => Err(io::Error::other("the process has ended")),
            false => Ok(&self.process.disk),
        }
    }

    fn before_change(&self) -> io::Result<&dyn Disk> {
        if !self.is_dirty.swap(true, Relaxed) {
            let when = || "before a write to the journal".into();
            self.process.point(Place::Journal, &[Fault::Kill], when);
        }
        self.alive()
    }

    fn before_sync(&self) -> io::Result<&dyn Disk> {
        self.is_dirty.store(false, Relaxed);
        let when = || "between a write to the journal and its sync".into();
        self.process
            .point(Place::Journal, &[Fault::Kill, Fault::PowerLoss], when);
        self.alive()
    }
}

impl Disk for Mounted {
    fn resolve(&self, path: &Path, create: bool) -> io::Result<PathBuf> {
        self.alive()?.resolve(path, create)
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File(
            self.clone(),
            self.alive()?.open(path, mode)?,
        )))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.before_change()?.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.alive()?.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.before_sync()?.sync_dir(dir)
    }

    fn random(&self) -> u64 {
        self.process.disk.random()
    }

    fn is_blocking(&self) -> bool {
        false
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        self.0.alive().and_then(|_| self.1.size())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.alive().and_then(|_| self.1.read_at(buffer, offset))
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.0
            .before_change()
            .and_then(|_| self.1.write_at(bytes, offset))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.before_change().and_then(|_| self.1.truncate(size))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.before_sync().and_then(|_| self.1.sync())
    }

    fn lock(&mut self) -> io::Result<()> {
        self.0.alive().and_then(|_| self.1.lock())
    }

    fn size_at(&self, path: &Path) -> io::Result<Option<u64>> {
        self.0.alive().and_then(|_| self.1.size_at(path))
    }

    fn inherit_access(&self, path: &Path) -> io::Result<()> {
        self.1.inherit_access(path)
    }
}
