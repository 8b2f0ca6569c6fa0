//! The journal on real files.

mod damage;
mod fixture;
mod index;
#[path = "../stable/log.rs"]
mod log;
mod logging;
mod loss;
mod processes;
#[path = "../stable/support.rs"]
mod support;
mod transfer;

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use tidegate_core::journal::*;
use tidegate_core::runtime::Threads;
use tidegate_core::scope::Scope;
use tidegate_host::journal::FileStore;

/// A journal's path in a directory of its own.
struct Site {
    dir: tempfile::TempDir,
    path: PathBuf,
}

impl Site {
    fn new() -> Self {
        Self::within(tempfile::tempdir().unwrap())
    }

    fn within(dir: tempfile::TempDir) -> Self {
        Self {
            path: dir.path().join("journal"),
            dir,
        }
    }

    /// In memory where that is possible, since there are thousands of these and each is synced many
    /// times.
    fn holding_nothing() -> Self {
        tempfile::tempdir_in("/dev/shm").map_or_else(|_| Self::new(), Self::within)
    }

    fn holding(bytes: &[u8]) -> Self {
        let site = Self::holding_nothing();
        fs::write(&site.path, bytes).unwrap();
        site
    }

    fn open(&self) -> Result<Journal, JournalError> {
        Journal::open_blocking(FileStore::new(&self.path))
    }

    fn owner(&self) -> Owner {
        self.open().unwrap().claim_blocking("env").unwrap()
    }

    fn bytes(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap()
    }

    fn index_path(&self) -> PathBuf {
        self.path.with_extension("index")
    }

    /// Both files as they are now, which is as a kill would leave them.
    fn copy(&self) -> Self {
        let copy = Self::holding(&self.bytes());
        fs::copy(self.index_path(), copy.index_path()).unwrap();
        copy
    }

    fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.dir.path()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Expects opening to be refused, and to change nothing.
    fn refusal(&self) -> StoreError {
        let before = (self.files(), self.bytes());
        let error = store_error(self.open().unwrap_err());
        assert!(
            before == (self.files(), self.bytes()),
            "a refusal changed something: {error}"
        );
        error
    }
}

fn store_error(error: JournalError) -> StoreError {
    match error {
        JournalError::Store(error) => error,
        other => panic!("{other:?}"),
    }
}

fn apply(owner: &Owner, name: &str) -> Dispatched {
    owner
        .dispatch_blocking(&Scope::root(Threads), Action::new(name, ""), |_| {
            Ok(Outcome::applied(name))
        })
        .unwrap()
}

fn tenant(name: &str) -> Scope {
    Scope::root(Threads)
        .child_for("request", name.parse().unwrap())
        .unwrap()
}

/// Dispatches an effect that must not run.
fn probe(owner: &Owner, name: &str) -> Result<Dispatched, DispatchError> {
    let mut ran = false;
    let result = owner.dispatch_blocking(&Scope::root(Threads), Action::new(name, ""), |_| {
        ran = true;
        Ok(Outcome::applied(""))
    });
    assert!(!ran, "{name} was run");
    result
}

fn history(path: &Path) -> Result<Vec<String>, JournalError> {
    let mut records = Vec::new();
    Inspector::new(FileStore::new(path)).for_each(|record| {
        records.push(format!("{record:?}"));
        ControlFlow::Continue(())
    })?;
    Ok(records)
}

#[test]
fn the_file_store_passes_the_suite() {
    let dir = tempfile::tempdir().unwrap();
    StoreSuite::new(|name| FileStore::new(dir.path().join(name))).run();
}

#[test]
fn an_append_survives_power_loss() {
    let ack = Site::new()
        .open()
        .unwrap()
        .append_blocking(&[Event::Barrier])
        .unwrap();
    assert_eq!(ack.durability(), Durability::PowerLoss);
}

#[test]
fn dropping_the_last_handle_closes_cleanly_and_frees_the_lock() {
    let site = Site::new();
    for epoch in 1..=3 {
        let owner = site.owner();
        assert_eq!(
            (owner.epoch().get(), owner.journal().recovery().is_unclean()),
            (epoch, false)
        );
    }
    assert_eq!(site.files(), ["journal", "journal.index"]);
}

#[test]
fn missing_directories_are_created_only_when_asked() {
    let site = Site::new();
    let store = || FileStore::new(site.dir.path().join("a/b/journal"));
    let refusals = [
        Journal::options()
            .must_exist()
            .open_blocking(store())
            .unwrap_err(),
        Inspector::new(store()).verify().unwrap_err(),
    ];
    assert_eq!(
        refusals.map(|error| store_error(error).kind()),
        [StoreErrorKind::NotFound; 2]
    );
    assert!(site.files().is_empty());
    Journal::open_blocking(store()).unwrap();
    assert_eq!(Inspector::new(store()).verify().unwrap().events(), 0);
}

#[test]
fn what_is_no_journal_is_refused_and_left_alone() {
    for (bytes, why) in [
        (&b""[..], "it is empty"),
        (b"greeting = 1\n", "it does not start like one"),
        (&[0; 4096], "it does not start like one"),
    ] {
        let error = Site::holding(bytes).refusal();
        assert_eq!(error.kind(), StoreErrorKind::NotAJournal);
        assert!(
            error
                .to_string()
                .ends_with(&format!("journal\" is not a tidegate journal: {why}")),
            "{error}"
        );
    }
    let site = Site::new();
    fs::create_dir(&site.path).unwrap();
    assert_eq!(
        store_error(site.open().unwrap_err()).kind(),
        StoreErrorKind::NotAJournal
    );
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let error = Site::holding(b"tidegate journal\x03\0\0\0anything may follow").refusal();
    assert_eq!(
        error.kind(),
        StoreErrorKind::NewerFormat {
            found: 3,
            supported: 2
        }
    );
    assert!(
        error
            .to_string()
            .ends_with("has format version 3, and this release reads up to version 2"),
        "{error}"
    );
}

#[test]
fn the_lock_holds_through_compaction_and_racing_creators() {
    for _ in 0..10 {
        let site = Site::new();
        let opened: Vec<_> = thread::scope(|threads| {
            let racers = [(); 4].map(|()| threads.spawn(|| site.open()));
            racers
                .into_iter()
                .map(|racer| racer.join().unwrap())
                .collect()
        });
        let (mut winners, losers): (Vec<_>, Vec<_>) = opened.into_iter().partition(Result::is_ok);
        assert_eq!(winners.len(), 1, "{losers:?}");
        assert!(
            losers
                .into_iter()
                .all(|loser| store_error(loser.unwrap_err()).kind() == StoreErrorKind::Locked)
        );
        let owner = winners.remove(0).unwrap().claim_blocking("env").unwrap();
        owner.journal().compact_blocking().unwrap();
        assert_eq!(site.refusal().kind(), StoreErrorKind::Locked);
    }
}

#[test]
fn readers_see_no_damage_while_owners_append_compact_and_restart() {
    let (site, done) = (Site::new(), AtomicBool::new(false));
    drop(site.owner());
    thread::scope(|threads| {
        let reader = threads.spawn(|| {
            let mut seen = 0;
            while !done.load(Ordering::Relaxed) {
                let applied = Inspector::new(FileStore::new(&site.path))
                    .summarize()
                    .unwrap()
                    .status()
                    .count(AttemptStage::Applied);
                assert!(applied >= seen, "a reader went back in time");
                seen = applied;
            }
        });
        let owners = threads.spawn(|| {
            for start in 0..20 {
                let journal = Journal::options()
                    .compact_after(2048)
                    .open_blocking(FileStore::new(&site.path));
                let owner = journal.unwrap().claim_blocking("env").unwrap();
                (0..15).for_each(|index| _ = apply(&owner, &format!("{start} {index}")));
            }
        });
        let owners = owners.join();
        done.store(true, Ordering::Relaxed);
        owners.and(reader.join()).unwrap();
    });
}

#[cfg(unix)]
#[test]
fn compaction_keeps_a_link_and_the_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (target, site) = (Site::new(), Site::new());
    symlink(&target.path, &site.path).unwrap();
    assert_eq!(
        store_error(site.open().unwrap_err()).kind(),
        StoreErrorKind::NotFound,
        "the volume may not be mounted"
    );
    drop(target.owner());
    fs::set_permissions(&target.path, fs::Permissions::from_mode(0o640)).unwrap();
    site.owner().journal().compact_blocking().unwrap();
    assert!(site.path.is_symlink());
    assert_eq!(
        fs::metadata(&target.path).unwrap().permissions().mode() & 0o777,
        0o640
    );
    assert_eq!(
        (target.files(), history(&target.path).unwrap().len()),
        (vec!["journal".into(), "journal.index".into()], 2)
    );
}

#[test]
fn the_file_store_asks_for_a_thread_of_its_own() {
    assert!(FileStore::new("journal").is_blocking());
}

#[test]
fn public_types_can_cross_threads() {
    fn shared<T: Send + Sync + Unpin + 'static>() {}
    fn moved<T: Send + Unpin + 'static>() {}
    shared::<tidegate_host::journal::OpenMode>();
    moved::<FileStore>();
}
