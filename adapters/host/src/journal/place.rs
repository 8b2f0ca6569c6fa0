//! Where a journal lives: its file, the files beside it, and errors that name it.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use tidegate_core::journal::{Damage, StoreError, StoreErrorKind};

use super::disk::{Disk, DiskFile, OpenMode};

pub(super) struct Place {
    pub(super) disk: Box<dyn Disk>,
    /// As the user gave it, for messages.
    pub(super) name: PathBuf,
    /// Resolved at opening, so that a compaction replaces the file and not a link to it.
    pub(super) path: PathBuf,
}

impl Place {
    /// The journal's path with `.suffix` added.
    pub(super) fn beside(&self, suffix: impl Display) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(format!(".{suffix}"));
        path.into()
    }

    pub(super) fn snapshot_path(&self) -> PathBuf {
        self.beside("compacting")
    }

    pub(super) fn index_path(&self) -> PathBuf {
        self.beside("index")
    }

    /// A new file with the journal's owner and permissions. Whatever had its name is unlinked and
    /// never written to: it could be a link, left for an administrator to follow.
    pub(super) fn create_afresh(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        match self.disk.remove(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let file = self.disk.open(path, OpenMode::CreateNew)?;
        file.inherit_access(&self.path)?;
        Ok(file)
    }

    pub(super) fn sync_dir(&self) -> io::Result<()> {
        self.disk
            .sync_dir(self.path.parent().unwrap_or(Path::new(".")))
    }

    /// An error that reads "the journal at PATH `problem`".
    pub(super) fn error(&self, kind: StoreErrorKind, problem: impl Display) -> StoreError {
        StoreError::new(kind, format!("the journal at {:?} {problem}", self.name))
    }

    pub(super) fn not_a_journal(&self, why: impl Display) -> StoreError {
        StoreError::new(
            StoreErrorKind::NotAJournal,
            format!("{:?} is not a tidegate journal: {why}", self.name),
        )
    }

    /// An error for a journal of which something is missing, with what to do about it.
    pub(super) fn lost(&self, problem: impl Display) -> StoreError {
        let remedy = "put the right files back, or see `tidegate journal salvage`";
        self.error(StoreErrorKind::Lost, format_args!("{problem}: {remedy}"))
    }

    pub(super) fn damaged(&self, offset: u64, damage: Damage) -> StoreError {
        StoreError::damaged(
            format_args!("the journal at {:?}", self.name),
            offset,
            damage,
        )
    }

    /// Words the failure to `verb` the journal.
    pub(super) fn cannot(&self, verb: &'static str) -> impl Fn(io::Error) -> StoreError {
        move |error| match error.kind() {
            io::ErrorKind::WouldBlock => self.error(
                StoreErrorKind::Locked,
                "is locked: another owner has it open",
            ),
            io::ErrorKind::InvalidData => self.not_a_journal(error),
            _ => StoreError::new(
                kind_of(&error),
                format!("cannot {verb} the journal at {:?}: {error}", self.name),
            ),
        }
    }
}

pub(super) fn kind_of(error: &io::Error) -> StoreErrorKind {
    use io::ErrorKind::*;
    match error.kind() {
        NotFound => StoreErrorKind::NotFound,
        PermissionDenied | ReadOnlyFilesystem => StoreErrorKind::Denied,
        StorageFull | QuotaExceeded | FileTooLarge => StoreErrorKind::Full,
        _ => StoreErrorKind::Other,
    }
}
