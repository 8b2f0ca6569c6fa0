//! This process's threads, as `/proc` shows them. The `watcher` benchmark uses it too.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{eventually, status_field};

pub(crate) fn entries(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// The folder in `/proc` of the thread whose name starts with `name`, once it is asleep.
pub(crate) fn thread_named(name: &str) -> PathBuf {
    let find = || {
        entries("/proc/self/task").into_iter().find(|task| {
            let stat = fs::read_to_string(task.join("stat")).unwrap_or_default();
            stat.contains(&format!("({name}")) && stat.contains(") S ")
        })
    };
    let mut found = None;
    eventually(name, || {
        found = find();
        found.is_some()
    });
    found.unwrap()
}

pub(crate) fn wakeups(thread: &Path) -> u64 {
    status_field(thread.join("status"), "voluntary_ctxt_switches:")
}
