//! Other processes: locked out, and killed.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicUsize;

use super::*;

const PATH_VARIABLE: &str = "TIDEGATE_TEST_JOURNAL";

/// The child that the tests below start: it takes over, and then charges one id after another, four
/// at a time.
#[test]
#[ignore = "only run as a child process"]
fn child() {
    let Some(path) = std::env::var_os(PATH_VARIABLE).map(PathBuf::from) else {
        return;
    };
    let options = Journal::options().compact_after(4096);
    let owner = options
        .open_blocking(FileStore::new(&path))
        .unwrap()
        .claim_blocking("env")
        .unwrap();
    reconcile(&owner, &path);
    let ledger = fs::OpenOptions::new()
        .create(true)
        .append(true)
        .open(path.with_extension("ledger"))
        .unwrap();
    println!("\nepoch {}", owner.epoch());
    // The last few hundred are repeated, some from the log and some from the index.
    let next = AtomicUsize::new(self::ledger(&path).len().saturating_sub(200));
    let charge = || {
        loop {
            let id = next.fetch_add(1, Ordering::Relaxed).to_string();
            let done = owner.dispatch_blocking(&Scope::root(Threads), Action::new(&id, ""), |_| {
                (&ledger).write_all(format!("{id}\n").as_bytes())?;
                Ok(Outcome::applied(""))
            });
            if let Dispatched::Applied(_) = done.unwrap() {
                println!("applied {id}");
            }
        }
    };
    thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(charge))));
}

fn ledger(path: &Path) -> Vec<String> {
    fs::read_to_string(path.with_extension("ledger"))
        .unwrap_or_default()
        .lines()
        .map(String::from)
        .collect()
}

fn reconcile(owner: &Owner, path: &Path) {
    // Only the journal's owner writes to the ledger, so the journal's lock is its fence.
    owner.raise_fence_blocking(|_| Ok::<_, ()>(())).unwrap();
    let ledger = ledger(path);
    let round = owner.reconcile_blocking(&Scope::root(Threads), |unknown| {
        Ok(if ledger.iter().any(|id| id == unknown.name()) {
            Finding::applied("")
        } else {
            Finding::NotFound
        })
    });
    assert!(round.unwrap().unresolved().is_empty());
}

/// Killed when dropped.
struct Process(Child);

impl Process {
    fn start(site: &Site) -> (Self, impl Iterator<Item = String>) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--ignored", "--exact", "processes::child", "--nocapture"])
            .env(PATH_VARIABLE, &site.path);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        (
            Self(child),
            lines.skip_while(|line| !line.starts_with("epoch")),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn a_second_process_is_refused_until_the_first_is_dead() {
    let site = Site::new();
    let (process, mut lines) = Process::start(&site);
    assert_eq!(lines.next().unwrap(), "epoch 1");
    let error = store_error(site.open().unwrap_err());
    assert_eq!(error.kind(), StoreErrorKind::Locked);
    assert!(
        error
            .to_string()
            .ends_with("journal\" is locked: another owner has it open"),
        "{error}"
    );
    drop(process);
    let owner = site.owner();
    assert_eq!(
        (owner.epoch().get(), owner.journal().recovery().is_unclean()),
        (2, true)
    );
}

#[test]
fn killed_under_load_it_applies_every_action_once() {
    let (site, mut acknowledged) = (Site::new(), Vec::new());
    let kills = std::env::var("TIDEGATE_TEST_KILLS").map_or(25, |kills| kills.parse().unwrap());
    for epoch in 1..=kills {
        let (process, mut lines) = Process::start(&site);
        assert_eq!(lines.next().unwrap(), format!("epoch {epoch}"));
        acknowledged.extend(lines.by_ref().take(1 + epoch % 11));
        // Only to move the kill about, within a commit or a compaction.
        thread::sleep(std::time::Duration::from_micros(fastrand::u64(..3000)));
        drop(process);
    }
    let owner = site.owner();
    reconcile(&owner, &site.path);
    let ledger = ledger(&site.path);
    assert_eq!(
        ledger.iter().collect::<HashSet<_>>().len(),
        ledger.len(),
        "an action was applied twice"
    );
    assert_eq!(
        owner
            .journal()
            .status_blocking()
            .unwrap()
            .count(AttemptStage::Applied),
        ledger.len()
    );
    assert!(acknowledged.len() > 100);
    for line in acknowledged {
        assert!(matches!(
            apply(&owner, line.strip_prefix("applied ").unwrap()),
            Dispatched::AlreadyApplied(_)
        ));
    }
}
