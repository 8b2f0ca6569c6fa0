//! Finds a process that has a file open for writing.
//!
//! Events show a writer only if the folder was being watched when it wrote. This covers the rest:
//! the first load, a new folder, a write through another mount, and a system with no events left.
//! It sees only the processes that this one may inspect.

use std::fs;
use std::path::{Path, PathBuf};

use crate::stable::stamp::Identity;

/// A search looks at the newest processes and the lowest descriptors first, and stops at these.
const MAX_DESCRIPTORS: usize = 16_384;
const MAX_PER_PROCESS: usize = 2_048;

/// The search for one file's writers.
#[derive(Default)]
pub(super) struct Writers {
    /// The descriptor found last time, which spares a search while it stays open.
    known: Option<PathBuf>,
}

impl Writers {
    /// Whether the file at `path`, which has no links in it, is open for writing.
    pub(super) fn any(&mut self, path: &Path, identity: Identity) -> bool {
        if !cfg!(target_os = "linux") {
            return false;
        }
        let writes = |descriptor: &PathBuf| {
            // The name is compared first, so that no other file's filesystem is ever touched.
            fs::read_link(descriptor).is_ok_and(|open| open.file_name() == path.file_name())
                // The link's own mode shows how the file was opened.
                && fs::symlink_metadata(descriptor)
                    .is_ok_and(|link| !link.permissions().readonly())
                && fs::metadata(descriptor).is_ok_and(|open| Identity::of(&open) == identity)
        };
        let known = self.known.take().filter(writes);
        self.known = known.or_else(|| descriptors().find(writes));
        self.known.is_some()
    }

    /// The process that the last search found.
    pub(super) fn process(&self) -> Option<u32> {
        let process = self.known.as_ref()?.strip_prefix("/proc").ok()?;
        process.iter().next()?.to_str()?.parse().ok()
    }
}

fn descriptors() -> impl Iterator<Item = PathBuf> {
    let entries = |folder: &str| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut processes: Vec<u32> = entries("/proc")
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    processes.sort_unstable();
    processes
        .into_iter()
        .rev()
        .flat_map(move |id| entries(&format!("/proc/{id}/fd")).take(MAX_PER_PROCESS))
        .map(|entry| entry.path())
        .take(MAX_DESCRIPTORS)
}
