//! Every interleaving of callers, the commit thread and the close.
#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use loom::future::block_on;
use loom::thread::{self, JoinHandle};
use tidegate_core::fencing::{EnvironmentId, Epoch, Fence, Token};
use tidegate_core::journal::*;
use tidegate_core::scope::Scope;
use tidegate_core::time::ManualClock;

/// The memory store, behind a commit thread.
struct Threaded(MemoryStore);

impl Store for Threaded {
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        self.0.open(access, visit)
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        self.0.read(after, visit)
    }

    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError> {
        self.0.append(batch)
    }

    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError> {
        self.0.stage_snapshot(batch)
    }

    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError> {
        self.0.install_snapshot(through)
    }

    fn discard_snapshot(&mut self) {
        self.0.discard_snapshot();
    }
}

/// Hashing needs more stack than loom gives a thread.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new()
        .stack_size(1 << 16)
        .spawn(work)
        .unwrap()
}

fn model(preemptions: usize, test: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.max_branches = 10_000;
    model.check(move || spawn(test).join().unwrap());
}

fn dispatch(owner: &Owner, runs: &AtomicUsize) -> Result<Dispatched, DispatchError> {
    let scope = Scope::root(ManualClock::new());
    block_on(owner.dispatch(&scope, Action::new("a", ""), async |_| {
        runs.fetch_add(1, Ordering::Relaxed);
        Ok(Outcome::applied(""))
    }))
}

#[test]
fn concurrent_duplicates_run_once() {
    model(3, || {
        let (owner, runs) = (
            block_on(Journal::memory().claim("env")).unwrap(),
            Arc::new(AtomicUsize::new(0)),
        );
        let rival = spawn({
            let (owner, runs) = (owner.clone(), runs.clone());
            move || dispatch(&owner, &runs)
        });
        for result in [dispatch(&owner, &runs), rival.join().unwrap()] {
            assert!(
                matches!(result, Ok(_) | Err(DispatchError::InProgress { .. })),
                "{result:?}"
            );
        }
        assert_eq!(runs.load(Ordering::Relaxed), 1);
    });
}

#[test]
fn a_dispatch_racing_its_replacement_is_run_or_fenced_but_never_unknown() {
    model(3, || {
        let (owner, runs) = (
            block_on(Journal::memory().claim("env")).unwrap(),
            AtomicUsize::new(0),
        );
        let successor = spawn({
            let owner = owner.clone();
            move || block_on(owner.replace()).unwrap()
        });
        let first = dispatch(&owner, &runs);
        assert!(
            matches!(
                first,
                Ok(Dispatched::Applied(_)) | Err(DispatchError::Fenced(_))
            ),
            "{first:?}"
        );
        assert!(
            dispatch(&successor.join().unwrap(), &runs)
                .unwrap()
                .is_applied()
        );
        assert_eq!(runs.load(Ordering::Relaxed), 1);
    });
}

#[test]
fn rivals_on_one_store_get_different_epochs() {
    model(3, || {
        let store = MemoryStore::new();
        let [ours, theirs] =
            [store.clone(), store].map(|store| Journal::open_blocking(store).unwrap());
        let rival = spawn(move || theirs.claim_blocking("env").unwrap().epoch().get());
        assert_eq!(
            ours.claim_blocking("env").unwrap().epoch().get() + rival.join().unwrap(),
            1 + 2
        );
    });
}

#[test]
fn a_blocking_caller_hands_the_queue_back_to_the_commit_thread() {
    model(2, || {
        let journal = Journal::open_blocking(Threaded(MemoryStore::new())).unwrap();
        let waiting = spawn({
            let journal = journal.clone();
            move || block_on(journal.append(&[Event::Barrier])).unwrap()
        });
        let ours = journal.append_blocking(&[Event::Barrier]).unwrap();
        assert_eq!(
            ours.position()
                .sequence()
                .max(waiting.join().unwrap().position().sequence()),
            2
        );
    });
}

#[test]
fn an_append_racing_the_close_is_committed_or_refused() {
    model(2, || {
        let store = MemoryStore::new();
        let journal = Journal::open_blocking(Threaded(store.clone())).unwrap();
        let append = spawn({
            let journal = journal.clone();
            move || journal.append_blocking(&[Event::Barrier])
        });
        journal.close_blocking().unwrap();
        let stored = Inspector::new(store).verify().unwrap().events();
        let result = append.join().unwrap();
        assert!(
            matches!(
                (&result, stored),
                (Ok(_), 1) | (Err(JournalError::Closed), 0)
            ),
            "{result:?}"
        );
    });
}

#[test]
fn a_dispatch_racing_the_close_is_unknown_only_if_its_effect_ran() {
    model(2, || {
        let (store, runs) = (MemoryStore::new(), AtomicUsize::new(0));
        let journal = Journal::open_blocking(store.clone()).unwrap();
        let owner = block_on(journal.claim("env")).unwrap();
        let closer = spawn(move || journal.close_blocking().unwrap());
        let result = dispatch(&owner, &runs);
        closer.join().unwrap();
        let status = Journal::open_blocking(store).unwrap().status_blocking();
        let may_have_run = [AttemptStage::Prepared, AttemptStage::Applied]
            .map(|stage| status.as_ref().unwrap().count(stage));
        assert_eq!(
            may_have_run != [0, 0],
            runs.load(Ordering::Relaxed) == 1,
            "{result:?}"
        );
    });
}

#[test]
fn no_old_write_lands_after_the_fence_is_raised() {
    model(4, || {
        let token = |epoch| Token::new(EnvironmentId::new(1).unwrap(), Epoch::new(epoch).unwrap());
        let fence = Fence::new(token(1).environment(), 0);
        let old = spawn({
            let fence = fence.clone();
            move || fence.apply(token(1), |writes| *writes += 1).is_ok()
        });
        fence.raise(token(2)).unwrap();
        let seen = fence.read(|writes| *writes);
        assert_eq!(seen, i32::from(old.join().unwrap()));
    });
}

#[test]
fn a_listing_never_takes_a_running_attempt_for_unknown() {
    model(3, || {
        let owner = block_on(Journal::memory().claim("env")).unwrap();
        let listing = spawn({
            let journal = owner.journal().clone();
            move || block_on(journal.unknowns()).unwrap()
        });
        assert!(dispatch(&owner, &AtomicUsize::new(0)).unwrap().is_applied());
        assert_eq!(listing.join().unwrap(), []);
    });
}

#[test]
fn a_repeat_racing_its_reconciler_is_sent_again_or_settled_and_ends_applied() {
    model(2, || {
        let owner = block_on(Journal::memory().claim("env")).unwrap();
        owner
            .declare(Lands::deduplicated_for(std::time::Duration::MAX))
            .unwrap();
        let (scope, runs) = (Scope::root(ManualClock::new()), AtomicUsize::new(0));
        block_on(owner.dispatch(&scope, Action::new("a", ""), async |_| {
            Err("no reply".into())
        }))
        .unwrap_err();
        let reconciler = spawn({
            let owner = owner.clone();
            move || block_on(owner.reconcile(&scope, async |_| Ok(Finding::applied("")))).unwrap()
        });
        let repeat = dispatch(&owner, &runs);
        assert!(
            matches!(repeat, Ok(_) | Err(DispatchError::InProgress { .. })),
            "{repeat:?}"
        );
        let settled = reconciler.join().unwrap().applied();
        assert!(matches!(
            dispatch(&owner, &runs),
            Ok(Dispatched::AlreadyApplied(_))
        ));
        assert!(settled + runs.load(Ordering::Relaxed) >= 1);
        assert_eq!(block_on(owner.journal().status()).unwrap().ran_twice(), []);
    });
}
