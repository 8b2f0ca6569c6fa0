//! A file that holds the id of the serving process.

use std::path::{Path, PathBuf};
use std::{fs, process};

use crate::stable::write_atomic_blocking;

#[derive(Clone)]
pub(super) struct PidFile(PathBuf);

impl PidFile {
    pub(super) fn new(path: &Path) -> Self {
        Self(std::path::absolute(path).unwrap_or_else(|_| path.into()))
    }

    pub(super) fn write(&self) -> Result<(), String> {
        let written = write_atomic_blocking(&self.0, format!("{}\n", process::id()));
        written.map_err(|error| format!("cannot write the pid file: {error}"))
    }

    /// One that names another process is left.
    pub(super) fn remove(&self) {
        if fs::read_to_string(&self.0).is_ok_and(|text| text.trim().parse() == Ok(process::id())) {
            let _nothing_depends_on_it = fs::remove_file(&self.0);
        }
    }
}
