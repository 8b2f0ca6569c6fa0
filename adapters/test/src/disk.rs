//! A disk with a page cache, which keeps only the promises that a sync makes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use tidegate_host::journal::{Disk, DiskFile, OpenMode};

const PAGE: usize = 512;

/// What goes wrong at a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    /// The machine stops. Any subset of the unsynced pages and directory changes survives.
    PowerLoss,
    /// The process stops. What it wrote stays in the cache, unsynced.
    Kill,
    /// The step fails, once. A sync that fails loses pages, which still read back well and are
    /// never synced again.
    Error,
    /// The disk has next to no room from here on.
    Full,
}

impl DiskFault {
    /// Every fault.
    pub const ALL: [Self; 4] = [Self::PowerLoss, Self::Kill, Self::Error, Self::Full];
}

/// A simulated disk. Clones are the same disk. Any write may be short.
#[derive(Clone, Debug)]
pub struct SimDisk(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    rng: Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    unsynced_changes: Vec<Change>,
    capacity: usize,
    /// What kind each step so far was.
    steps: Vec<Step>,
    planned: BTreeMap<usize, DiskFault>,
    errors: usize,
    stopped: Option<DiskFault>,
    calm: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Look,
    Write,
    Other,
}

#[derive(Debug, Default)]
struct Inode {
    cache: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
    /// The shortest it has been cut to since the last sync.
    cut_to: Option<usize>,
    locked: bool,
}

/// An atomic change to the directory.
#[derive(Debug)]
struct Change {
    unlink: Option<PathBuf>,
    link: Option<(PathBuf, usize)>,
}

impl SimDisk {
    /// An empty disk whose choices follow from `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: Rng::with_seed(seed),
            inodes: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_changes: Vec::new(),
            capacity: usize::MAX,
            steps: Vec::new(),
            planned: BTreeMap::new(),
            errors: 0,
            stopped: None,
            calm: false,
        })))
    }

    /// A disk with one file on it.
    pub fn holding(path: impl Into<PathBuf>, bytes: &[u8]) -> Self {
        Self::new(0).with_file(path, bytes)
    }

    /// Puts the first file on an empty disk.
    #[must_use]
    pub fn with_file(self, path: impl Into<PathBuf>, bytes: &[u8]) -> Self {
        let mut state = self.state();
        state.inodes.push(Inode {
            cache: bytes.into(),
            durable: bytes.into(),
            ..Inode::default()
        });
        state.names.insert(path.into(), 0);
        state.durable_names = state.names.clone();
        drop(state);
        self
    }

    /// What a file reads as.
    pub fn contents(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let state = self.state();
        state
            .find(path.as_ref())
            .ok()
            .map(|inode| state.inodes[inode].cache.clone())
    }

    /// Plans `fault` for the step with this number, counting from 0.
    pub fn plan(&self, step: usize, fault: DiskFault) {
        self.state().planned.insert(step, fault);
    }

    /// How many steps have been taken.
    pub fn steps(&self) -> usize {
        self.state().steps.len()
    }

    /// Each fault that makes a difference at each step taken. Stopping at a read is stopping at the
    /// next write.
    pub fn opportunities(&self) -> Vec<(usize, DiskFault)> {
        let faults = |kind| match kind {
            Step::Look => &DiskFault::ALL[2..3],
            Step::Other => &DiskFault::ALL[..3],
            Step::Write => &DiskFault::ALL[..],
        };
        let state = self.state();
        let steps = state.steps.iter().enumerate();
        steps
            .flat_map(|(step, kind)| faults(*kind).iter().map(move |fault| (step, *fault)))
            .collect()
    }

    /// How many calls have been made to fail.
    pub fn errors(&self) -> usize {
        self.state().errors
    }

    /// Stops the process or the machine now, unless a planned fault already has. Every call fails
    /// until the restart.
    pub fn stop(&self, fault: DiskFault) {
        let stopped = &mut self.state().stopped;
        *stopped = if fault == DiskFault::PowerLoss {
            Some(fault)
        } else {
            stopped.or(Some(fault))
        };
    }

    /// Starts again, with what survived. No file that was open may be used again.
    pub fn restart(&self) {
        let state = &mut *self.state();
        state
            .inodes
            .iter_mut()
            .for_each(|inode| inode.locked = false);
        if state.stopped.take() != Some(DiskFault::PowerLoss) {
            return;
        }
        // All, none and some are each likely.
        let odds = [0.0, 0.5, 0.5, 1.0][state.rng.usize(..4)];
        for change in std::mem::take(&mut state.unsynced_changes) {
            if state.rng.bool() {
                change.apply(&mut state.durable_names);
            }
        }
        state.names = state.durable_names.clone();
        state
            .inodes
            .iter_mut()
            .for_each(|inode| inode.lose_power(&mut state.rng, odds));
    }

    /// Drops the planned faults and makes room.
    pub fn heal(&self) {
        let mut state = self.state();
        state.planned.clear();
        state.capacity = usize::MAX;
    }

    /// Makes room, and says whether the process is running with no fault still to come.
    pub fn calm_down(&self) -> bool {
        let mut state = self.state();
        state.capacity = usize::MAX;
        state.stopped.is_none() && state.planned.is_empty()
    }

    /// Runs `look` without counting its steps.
    pub fn aside<T>(&self, look: impl FnOnce() -> T) -> T {
        self.state().calm = true;
        let seen = look();
        self.state().calm = false;
        seen
    }

    /// The paths of its files.
    pub fn files(&self) -> Vec<PathBuf> {
        self.state().names.keys().cloned().collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("the simulated disk has not panicked")
    }

    /// Takes a step that either happens whole or does not. One that fails may have happened.
    fn atomically<T>(
        &self,
        kind: Step,
        act: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        let state = &mut *self.state();
        if !state.step(kind)? {
            return act(state);
        }
        if kind != Step::Look && state.rng.bool() {
            drop(act(state));
        }
        Err(failure())
    }
}

impl State {
    /// Fails if the process has stopped, and otherwise says whether this is a step that fails.
    fn step(&mut self, kind: Step) -> io::Result<bool> {
        if self.stopped.is_some() {
            self.errors += 1;
            return Err(failure());
        }
        if self.calm {
            return Ok(false);
        }
        let fault = self.planned.remove(&self.steps.len());
        self.steps.push(kind);
        match fault {
            None => return Ok(false),
            Some(DiskFault::Full) => {
                self.capacity = self.used() + self.rng.usize(..2 * PAGE);
                return Ok(false);
            }
            Some(DiskFault::Error) => {}
            stop => self.stopped = stop,
        }
        self.errors += 1;
        Ok(true)
    }

    fn used(&self) -> usize {
        self.names
            .values()
            .map(|inode| self.inodes[*inode].cache.len())
            .sum()
    }

    fn change(&mut self, change: Change) {
        change.apply(&mut self.names);
        self.unsynced_changes.push(change);
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names
            .get(path)
            .copied()
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Change {
    fn apply(&self, names: &mut BTreeMap<PathBuf, usize>) {
        if let Some(path) = &self.unlink {
            names.remove(path);
        }
        names.extend(self.link.clone());
    }
}

impl Inode {
    fn write(&mut self, bytes: &[u8], offset: usize) {
        let end = offset + bytes.len();
        self.dirty
            .extend(offset.min(self.cache.len()) / PAGE..end.div_ceil(PAGE));
        self.cache.resize(end.max(self.cache.len()), 0);
        self.cache[offset..end].copy_from_slice(bytes);
    }

    /// Writes out the dirty pages that `reaches_disk` picks. All of them count as clean afterwards.
    fn flush(&mut self, mut reaches_disk: impl FnMut() -> bool) {
        for page in std::mem::take(&mut self.dirty) {
            let range = page * PAGE
                ..((page + 1) * PAGE)
                    .min(self.cache.len())
                    .min(self.durable.len());
            if !range.is_empty() && reaches_disk() {
                self.durable[range.clone()].copy_from_slice(&self.cache[range]);
            }
        }
    }

    fn sync_length(&mut self) {
        self.durable
            .truncate(self.cut_to.take().unwrap_or(usize::MAX));
        self.durable.resize(self.cache.len(), 0);
    }

    fn lose_power(&mut self, rng: &mut Rng, odds: f32) {
        if let Some(len) = self.cut_to.take().filter(|_| rng.bool()) {
            self.durable.truncate(len);
        }
        let (old, new) = (self.durable.len(), self.cache.len());
        if new > old {
            // Space that was allocated and never written holds zeros or, on some filesystems,
            // anything.
            self.durable.resize(
                [old, new, new, rng.usize(old..new)][rng.usize(..4)],
                [0, 0, 0xa5][rng.usize(..3)],
            );
        }
        self.flush(|| rng.f32() < odds);
        self.cache.clone_from(&self.durable);
    }
}

impl Disk for SimDisk {
    fn resolve(&self, path: &Path, _: bool) -> io::Result<PathBuf> {
        Ok(path.into())
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let create = matches!(mode, OpenMode::Create | OpenMode::CreateNew);
        let inode = self.atomically(if create { Step::Other } else { Step::Look }, |state| {
            if mode == OpenMode::CreateNew && state.find(path).is_ok() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            if create && state.find(path).is_err() {
                state.change(Change {
                    unlink: None,
                    link: Some((path.into(), state.inodes.len())),
                });
                state.inodes.push(Inode::default());
            }
            state.find(path)
        })?;
        Ok(Box::new(SimFile {
            disk: self.clone(),
            inode,
            mode,
            locked: false,
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.atomically(Step::Other, |state| {
            let link = Some((to.into(), state.find(from)?));
            state.change(Change {
                unlink: Some(from.into()),
                link,
            });
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.atomically(Step::Other, |state| {
            state.find(path)?;
            state.change(Change {
                unlink: Some(path.into()),
                link: None,
            });
            Ok(())
        })
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        self.atomically(Step::Other, |state| {
            state.unsynced_changes.clear();
            state.durable_names = state.names.clone();
            Ok(())
        })
    }

    fn random(&self) -> u64 {
        self.state().rng.u64(..)
    }

    fn is_blocking(&self) -> bool {
        false
    }
}

struct SimFile {
    disk: SimDisk,
    inode: usize,
    mode: OpenMode,
    locked: bool,
}

impl DiskFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        self.disk.atomically(Step::Look, |state| {
            Ok(state.inodes[self.inode].cache.len() as u64)
        })
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.disk.atomically(Step::Look, |state| {
            let rest = state.inodes[self.inode]
                .cache
                .get(offset as usize..)
                .unwrap_or_default();
            let len = rest.len().min(buffer.len());
            buffer[..len].copy_from_slice(&rest[..len]);
            Ok(len)
        })
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        assert_ne!(self.mode, OpenMode::Read, "a reader wrote");
        let (state, offset) = (&mut *self.disk.state(), offset as usize);
        let fails = state.step(Step::Write)?;
        let room = state
            .capacity
            .saturating_sub(state.used())
            .saturating_add(state.inodes[self.inode].cache.len());
        let mut len = bytes.len().min(room.saturating_sub(offset));
        if offset % PAGE + bytes.len() <= PAGE {
            len = if len < bytes.len() || (fails && state.rng.bool()) {
                0
            } else {
                len
            };
        } else if len > 0 && (fails || state.rng.u8(..8) == 0) {
            len = state.rng.usize(1..=len);
        }
        if len > 0 {
            state.inodes[self.inode].write(&bytes[..len], offset);
        }
        match len {
            _ if fails => Err(failure()),
            0 => {
                state.errors += 1;
                Err(io::ErrorKind::StorageFull.into())
            }
            _ => Ok(len),
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        assert_ne!(self.mode, OpenMode::Read, "a reader wrote");
        self.disk.atomically(Step::Other, |state| {
            let (room, size) = (state.capacity.saturating_sub(state.used()), size as usize);
            let inode = &mut state.inodes[self.inode];
            if size > inode.cache.len().saturating_add(room) {
                state.errors += 1;
                return Err(io::ErrorKind::StorageFull.into());
            }
            inode.cache.resize(size, 0);
            inode.cut_to = Some(size.min(inode.cut_to.unwrap_or(size)));
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        let fails = state.step(Step::Other)?;
        if state.stopped.is_none() {
            let inode = &mut state.inodes[self.inode];
            inode.sync_length();
            inode.flush(|| !fails || state.rng.u8(..4) == 0);
        }
        if fails { Err(failure()) } else { Ok(()) }
    }

    fn lock(&mut self) -> io::Result<()> {
        self.disk.atomically(Step::Look, |state| {
            let taken = std::mem::replace(&mut state.inodes[self.inode].locked, true);
            if taken {
                Err(io::ErrorKind::WouldBlock.into())
            } else {
                Ok(())
            }
        })?;
        self.locked = true;
        Ok(())
    }

    fn size_at(&self, path: &Path) -> io::Result<Option<u64>> {
        self.disk.atomically(Step::Look, |state| {
            let size = state.inodes[self.inode].cache.len() as u64;
            Ok((state.names.get(path) == Some(&self.inode)).then_some(size))
        })
    }

    fn inherit_access(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        if self.locked {
            self.disk.state().inodes[self.inode].locked = false;
        }
    }
}

fn failure() -> io::Error {
    io::Error::other("a simulated failure")
}
