//! What only the kernel sees: that syncs are really made, and in which order.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use tidegate_core::journal::{Event, Journal};
use tidegate_host::journal::FileStore;
use tidegate_host::stable::{read_file_blocking, write_atomic_blocking};

use crate::support::{Folder, Process, child_argument, this_test};

/// The calls that are traced, by what they do. A `?` marks those that some processors lack.
const KINDS: [(&str, &str); 6] = [
    ("open", "?open,openat"),
    ("stat", "?fstat,?newfstatat,statx"),
    ("read", "read,pread64"),
    ("write", "write,pwrite64"),
    ("sync", "fsync,fdatasync"),
    ("rename", "?rename,?renameat,renameat2,?link,linkat"),
];

/// Runs `work` in a child, on a folder that holds the file `old`. Gives its calls of these `kinds`
/// there, such as `sync file` or `sync folder`. Repeats count once.
fn trace(kinds: &[&str], work: impl FnOnce(&Path)) -> Vec<String> {
    if let Some(path) = child_argument() {
        work(&path);
        std::process::exit(0);
    }
    let (folder, output) = (Folder::new(), Folder::new());
    folder.write_old("old", "contents");
    let path = fs::canonicalize(folder.path("")).unwrap();
    let test = this_test(&path);
    let mut strace = Command::new("strace");
    strace.args(["-f", "-y", "-o"]).arg(output.path("trace"));
    strace.arg(format!("-etrace={}", KINDS.map(|kind| kind.1).join(",")));
    strace.arg(test.get_program()).args(test.get_args());
    strace.envs(test.get_envs().map(|(name, value)| (name, value.unwrap())));
    Process::spawn(strace.stdout(Stdio::null())).finish();

    let path = path.to_str().unwrap();
    let describe = |line: &str| {
        let name = line.split_once('(')?.0.rsplit(' ').next()?;
        let is_named = |names: &str| names.split(',').any(|n| n.trim_start_matches('?') == name);
        let (kind, _) = KINDS.iter().find(|kind| is_named(kind.1))?;
        let subject = match line.split_once(path)?.1 {
            name if name.starts_with("/journal.index") => "index",
            name if name.starts_with('/') => "file",
            _ => "folder",
        };
        kinds.contains(kind).then(|| format!("{kind} {subject}"))
    };
    let lines = fs::read_to_string(output.path("trace")).unwrap();
    let mut calls: Vec<_> = lines.lines().filter_map(describe).collect();
    calls.dedup();
    calls
}

#[test]
#[ignore = "needs strace installed"]
fn an_atomic_write_syncs_the_file_before_the_rename_and_the_folder_after() {
    let calls = trace(&["write", "sync", "rename"], |folder| {
        write_atomic_blocking(folder.join("old"), "new").unwrap();
    });
    assert_eq!(
        calls,
        ["write file", "sync file", "rename file", "sync folder"]
    );
}

#[test]
#[ignore = "needs strace installed"]
fn each_pass_opens_the_path_and_takes_metadata_before_and_after() {
    let calls = trace(&["open", "stat", "read"], |folder| {
        read_file_blocking(folder.join("old")).unwrap();
    });
    let pass = ["open file", "stat file", "read file", "stat file"];
    assert_eq!(calls, pass.repeat(2));
}

#[test]
#[ignore = "needs strace installed"]
fn a_journal_syncs_its_folder_after_a_rename_and_its_file_before_it_acknowledges() {
    let calls = trace(&["write", "sync", "rename"], |folder| {
        let journal = Journal::open_blocking(FileStore::new(folder.join("journal"))).unwrap();
        journal.append_blocking(&[Event::Barrier]).unwrap();
        journal.compact_blocking().unwrap();
        journal.append_blocking(&[Event::Barrier]).unwrap();
        // Closing would sync again.
        std::mem::forget(journal);
    });
    let created = "write file, sync file, rename file";
    let opened = "write file, sync file, sync folder";
    // A new file is first given the journal's permissions, which are synced.
    let indexed = "sync index, write index, sync index, sync folder";
    let compacted = "sync file, write file, sync file, rename file, sync folder";
    // Zeros, the frame, and then a note of what has been acknowledged.
    let appended = "write file, sync file, write file, sync file, write index";
    assert_eq!(
        calls.join(", "),
        [created, opened, indexed, appended, compacted, appended].join(", ")
    );
}
