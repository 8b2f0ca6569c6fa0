//! The tests that every store must pass.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow;
use core::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::{finding::Finding, inspect::Inspector, journal::Journal, owner::Owner};
use crate::fencing::{EnvironmentId, Epoch, Token};
use crate::journal::format::{Batch, Builder, Damage, Kind, Position};
use crate::journal::model::{AttemptStage, Details, Event, MAX_TEXT_LEN, Record};
use crate::journal::store::{Access, Store, StoreErrorKind, WriteError};
use crate::journal::values::{Action, DispatchError, Dispatched, JournalError, Outcome};
use crate::runtime::Threads;
use crate::scope::Scope;

/// Checks a [`Store`] against its contract, and then runs whole journals on it.
///
/// It is given a function from a journal's name to a store that is not yet open. The same name must
/// lead to the same journal, and a new name to none. Names are lower-case letters and underscores.
/// If the store [is exclusive](crate::journal::Recovery::is_exclusive), a second writer must be
/// refused. If not, rival writers are raced.
///
/// ```
/// use std::collections::HashMap;
/// use tidegate_core::journal::{MemoryStore, StoreSuite};
///
/// let mut stores = HashMap::<String, MemoryStore>::new();
/// StoreSuite::new(|name| stores.entry(name.into()).or_default().clone()).run();
/// ```
#[derive(Debug)]
pub struct StoreSuite<F> {
    connect: F,
    case: &'static str,
}

impl<S: Store, F: FnMut(&str) -> S> StoreSuite<F> {
    /// A suite for the stores that `connect` makes.
    pub fn new(connect: F) -> Self {
        Self { connect, case: "" }
    }

    /// Runs every case, printing its name first.
    ///
    /// # Panics
    ///
    /// At the first case that fails.
    pub fn run(mut self) {
        macro_rules! cases {
            ($($case:ident),*) => {$(
                self.case = stringify!($case);
                std::eprintln!("store suite: {}", self.case);
                self.$case();
            )*};
        }
        cases!(
            batches_come_back_in_order,
            a_wrong_parent_is_refused,
            reads_start_and_stop_anywhere,
            a_snapshot_replaces_a_prefix,
            a_staged_snapshot_is_invisible,
            a_visitor_can_fail_the_open,
            a_reader_works_beside_a_writer,
            state_survives_compaction,
            duplicates_run_once,
            a_second_writer_is_kept_apart,
            an_index_changes_only_at_a_commit
        );
    }

    fn batches_come_back_in_order(&mut self) {
        let (mut store, found) = self.open();
        assert!(found.is_empty(), "a new journal must be empty");
        let log = log(&[1, 3, 2000, 1]);
        append(&mut store, &log);
        assert!(
            read(&mut store, 0) == log,
            "a read must give back what was appended"
        );
        assert!(
            self.reopen(store).1 == log,
            "a reopened store must hold what was appended"
        );
    }

    fn an_index_changes_only_at_a_commit(&mut self) {
        fn contents(store: &mut dyn Store) -> Option<Vec<[Vec<u8>; 2]>> {
            let (index, mut entries) = (store.index()?, Vec::new());
            let scanned = index.scan(b"", &mut |key, value| {
                entries.push([key.to_vec(), value.to_vec()]);
                ControlFlow::Continue(())
            });
            scanned.expect("scanning");
            for [key, value] in &entries {
                assert_eq!(index.get(key).expect("looking up").as_ref(), Some(value));
            }
            Some(entries)
        }

        let (mut store, _) = self.open();
        let has_index = store.index().is_some();
        let stage = |store: &mut dyn Store, value: Option<&[u8]>| {
            if let Some(index) = store.index() {
                // Backwards, and enough of them that a store cannot merely hold them back.
                let mut keys = (0..2000_u16).rev().map(u16::to_be_bytes);
                keys.try_for_each(|key| index.stage(&key, value))
                    .expect("staging");
            }
        };
        let entries = (0..2000_u16).map(|key| [key.to_be_bytes().to_vec(), b"kept".to_vec()]);
        let expected = has_index.then(|| entries.collect::<Vec<_>>());
        stage(&mut store, Some(b"kept"));
        assert_eq!(
            contents(&mut store),
            has_index.then(Vec::new),
            "it showed what was staged"
        );
        store
            .index()
            .map_or(Ok(()), |index| index.commit())
            .expect("committing");
        stage(&mut store, None);
        assert!(
            contents(&mut store) == expected,
            "it showed what was staged"
        );
        store.index().into_iter().for_each(|index| index.discard());
        store
            .index()
            .map_or(Ok(()), |index| index.commit())
            .expect("committing nothing");
        assert!(
            contents(&mut store) == expected,
            "it kept what was discarded"
        );
        stage(&mut store, Some(b"lost"));
        drop(store);
        assert!(
            contents(&mut self.open().0) == expected,
            "it did not reopen at its last commit"
        );
    }

    fn a_wrong_parent_is_refused(&mut self) {
        let (mut store, _) = self.open();
        let (ours, theirs) = (log(&[1, 1, 1]), chain(Position::ORIGIN, 2, &[1, 1]));
        append(&mut store, &ours[..1]);
        for (bytes, why) in [
            (&ours[0], "a repeat"),
            (&ours[2], "a gap"),
            (&theirs[1], "another head"),
        ] {
            assert!(
                matches!(store.append(parse(bytes)), Err(WriteError::Moved)),
                "{why} must be refused as moved"
            );
        }
        store.lock_tail().expect("locking the tail");
        append(&mut store, &ours[1..]);
        store.unlock_tail();
        assert!(
            self.reopen(store).1 == ours,
            "refused batches must leave nothing behind"
        );
    }

    fn reads_start_and_stop_anywhere(&mut self) {
        let (mut store, _) = self.open();
        let log = log(&[2; 60]);
        append(&mut store, &log);
        for after in 0..=122 {
            let expected = &log[log.len().min(after / 2)..];
            assert!(
                read(&mut store, after as u64) == expected,
                "wrong batches after {after}"
            );
        }
        let mut seen = 0;
        let stopped = store.read(0, &mut |_| {
            seen += 1;
            Ok(ControlFlow::Break(()))
        });
        stopped.expect("a read that stops early");
        assert_eq!(seen, 1, "a read must stop when its visitor breaks");
    }

    fn a_snapshot_replaces_a_prefix(&mut self) {
        let (mut store, _) = self.open();
        let log = log(&[4; 6]);
        append(&mut store, &log[..3]);
        let cut = parse(&log[1]).position();
        let mut expected = snapshot(cut);
        store.stage_snapshot(parse(&expected[0])).expect("staging");
        append(&mut store, &log[3..4]);
        store.stage_snapshot(parse(&expected[1])).expect("staging");
        store.install_snapshot(cut).expect("installing");
        append(&mut store, &log[4..5]);
        expected.extend_from_slice(&log[2..5]);
        assert!(
            read(&mut store, 0) == expected,
            "a snapshot must replace exactly the batches up to its cut"
        );
        assert!(
            read(&mut store, 3) == expected[1..],
            "a read must be able to start inside a snapshot"
        );
        let (mut store, found) = self.reopen(store);
        assert!(found == expected, "a snapshot must survive reopening");

        let tail = parse(&log[4]).position();
        let mut expected = snapshot(tail);
        expected
            .iter()
            .for_each(|bytes| store.stage_snapshot(parse(bytes)).expect("staging"));
        store
            .install_snapshot(tail)
            .expect("installing at the tail");
        snapshot(cut)
            .iter()
            .for_each(|bytes| store.stage_snapshot(parse(bytes)).expect("staging"));
        assert!(
            matches!(store.install_snapshot(cut), Err(WriteError::Moved)),
            "an overtaken snapshot must be refused"
        );
        store.discard_snapshot();
        let (mut store, _) = self.reopen(store);
        append(&mut store, &log[5..]);
        expected.extend_from_slice(&log[5..]);
        assert!(
            self.reopen(store).1 == expected,
            "a snapshot must leave the tail where it was"
        );
    }

    fn a_staged_snapshot_is_invisible(&mut self) {
        let (mut store, _) = self.open();
        let log = log(&[4; 2]);
        append(&mut store, &log);
        let tail = parse(&log[1]).position();
        let snapshot = snapshot(tail);
        store.stage_snapshot(parse(&snapshot[0])).expect("staging");
        assert!(
            read(&mut store, 0) == log,
            "staged batches must not be read"
        );
        drop(store);
        let (mut store, found) = self.open();
        assert!(found == log, "an unfinished snapshot must change nothing");
        store.stage_snapshot(parse(&snapshot[0])).expect("staging");
        store.discard_snapshot();
        snapshot
            .iter()
            .for_each(|bytes| store.stage_snapshot(parse(bytes)).expect("staging"));
        store.install_snapshot(tail).expect("installing");
        assert!(
            read(&mut store, 0) == snapshot,
            "abandoned batches must not join a later snapshot"
        );
    }

    fn a_visitor_can_fail_the_open(&mut self) {
        let (mut store, _) = self.open();
        let log = log(&[1, 1]);
        append(&mut store, &log);
        drop(store);
        let error = self
            .store()
            .open(Access::Write, &mut |_| Err(Damage::Malformed))
            .expect_err("damage");
        assert!(
            matches!(error.kind(), StoreErrorKind::Damaged { .. }),
            "wrong kind of error: {error}"
        );
        assert!(self.open().1 == log, "a failed open must change nothing");
    }

    fn a_reader_works_beside_a_writer(&mut self) {
        let owner = self.claim();
        assert!(dispatch(&owner, "one", Ok(())).is_ok_and(|done| done.is_applied()));
        assert!(dispatch(&owner, "two", Err(())).is_err());
        let summary = Inspector::new(self.store())
            .summarize()
            .expect("reading beside the owner");
        assert_eq!(
            summary.status().tail(),
            owner.journal().status_blocking().expect("status").tail()
        );
        assert_eq!(
            summary
                .unknowns()
                .iter()
                .map(|unknown| unknown.name())
                .collect::<Vec<_>>(),
            ["two"]
        );
        assert!(
            dispatch(&owner, "three", Ok(())).is_ok(),
            "a reader must not disturb the owner"
        );
    }

    fn state_survives_compaction(&mut self) {
        for epoch in 1..=3 {
            let owner = self.claim();
            assert_eq!(
                owner.epoch().get(),
                epoch,
                "each start must take the next epoch"
            );
            let applied = dispatch(&owner, "applied", Ok(())).expect("dispatching");
            assert_eq!(
                matches!(applied, Dispatched::Applied(_)),
                epoch == 1,
                "an action must be applied once"
            );
            assert_eq!(applied.settlement().receipt(), b"applied");
            assert!(matches!(
                dispatch(&owner, "unknown", Err(())),
                Err(DispatchError::Unknown { .. })
            ));
            owner.journal().compact_blocking().expect("compacting");
            owner.journal().close_blocking().expect("closing");
        }
        let owner = self.claim();
        assert!(
            !owner.journal().recovery().is_unclean(),
            "a clean close must not be reported as unclean"
        );
        let round = owner.reconcile_blocking(&Scope::root(Threads), |unknown| {
            Ok(Finding::applied(unknown.name()))
        });
        assert_eq!(round.expect("reconciling").applied(), 1);
        assert_eq!(
            owner
                .journal()
                .status_blocking()
                .expect("status")
                .count(AttemptStage::Applied),
            2
        );
    }

    fn duplicates_run_once(&mut self) {
        let (owner, applied) = (self.claim(), AtomicUsize::new(0));
        let race = || {
            for action in 0..20 {
                match dispatch(&owner, &format!("action {action}"), Ok(())) {
                    Ok(Dispatched::Applied(_)) => _ = applied.fetch_add(1, Ordering::Relaxed),
                    Ok(Dispatched::AlreadyApplied(_)) | Err(DispatchError::InProgress { .. }) => {}
                    other => panic!("a duplicate ended as {other:?}"),
                }
            }
        };
        thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(race))));
        assert_eq!(applied.into_inner(), 20);
    }

    fn a_second_writer_is_kept_apart(&mut self) {
        let first = self.claim();
        assert!(dispatch(&first, "before", Ok(())).is_ok());
        if first.journal().recovery().is_exclusive() {
            let second = Journal::open_blocking(self.store());
            let locked = matches!(&second, Err(JournalError::Store(error)) if error.kind() == StoreErrorKind::Locked);
            return assert!(
                locked,
                "a second writer must be locked out, but got {second:?}"
            );
        }
        let rivals: Vec<_> = (0..8)
            .map(|_| Journal::open_blocking(self.store()).expect("opening a rival"))
            .collect();
        let mut owners: Vec<_> = thread::scope(|threads| {
            let claims: Vec<_> = rivals
                .iter()
                .map(|rival| threads.spawn(|| rival.claim_blocking("suite")))
                .collect();
            claims
                .into_iter()
                .map(|claim| claim.join().expect("no panic").expect("claiming"))
                .collect()
        });
        owners.sort_by_key(Owner::epoch);
        assert_eq!(
            owners
                .iter()
                .map(|owner| owner.epoch().get())
                .collect::<Vec<_>>(),
            [2, 3, 4, 5, 6, 7, 8, 9]
        );
        let last = owners.pop().expect("eight owners");
        assert!(matches!(
            dispatch(&last, "before", Ok(())),
            Ok(Dispatched::AlreadyApplied(_))
        ));
        assert!(matches!(
            dispatch(&last, "after", Ok(())),
            Ok(Dispatched::Applied(_))
        ));
        assert!(matches!(
            dispatch(&first, "before", Ok(())),
            Err(DispatchError::Fenced(_))
        ));
        last.journal().compact_blocking().expect("compacting");
        for owner in &owners {
            assert!(
                matches!(
                    dispatch(owner, "late", Ok(())),
                    Err(DispatchError::Fenced(_))
                ),
                "{owner:?} went on"
            );
        }
    }

    fn store(&mut self) -> S {
        (self.connect)(self.case)
    }

    fn claim(&mut self) -> Owner {
        Journal::open_blocking(self.store())
            .expect("opening")
            .claim_blocking("suite")
            .expect("claiming")
    }

    fn open(&mut self) -> (S, Vec<Vec<u8>>) {
        let (mut store, mut found) = (self.store(), Vec::new());
        store
            .open(Access::Create, &mut collect(&mut found))
            .expect("opening");
        (store, found)
    }

    fn reopen(&mut self, mut store: S) -> (S, Vec<Vec<u8>>) {
        store.close().expect("closing");
        drop(store);
        self.open()
    }
}

fn dispatch(owner: &Owner, name: &str, known: Result<(), ()>) -> Result<Dispatched, DispatchError> {
    let effect = |_| {
        known
            .map(|()| Outcome::applied(name))
            .map_err(|()| "no reply".into())
    };
    owner.dispatch_blocking(&Scope::root(Threads), Action::new(name, ""), effect)
}

fn parse(bytes: &[u8]) -> Batch<'_> {
    Batch::parse(bytes).expect("the suite's own batch")
}

fn collect(found: &mut Vec<Vec<u8>>) -> impl FnMut(Batch<'_>) -> Result<ControlFlow<()>, Damage> {
    |batch| {
        found.push(batch.as_bytes().into());
        Ok(ControlFlow::Continue(()))
    }
}

fn append(store: &mut impl Store, batches: &[Vec<u8>]) {
    for bytes in batches {
        store.append(parse(bytes)).expect("appending");
    }
}

fn read(store: &mut impl Store, after: u64) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    store
        .read(after, &mut collect(&mut found))
        .expect("reading");
    found
}

/// Batches with these numbers of events, of about 1 KiB each.
fn log(sizes: &[u64]) -> Vec<Vec<u8>> {
    chain(Position::ORIGIN, 1, sizes)
}

fn chain(mut tail: Position, writer: u64, sizes: &[u64]) -> Vec<Vec<u8>> {
    let next = |&size: &u64| {
        let end = Position::new(tail.sequence() + size, tail.head());
        let bytes = seal(
            writer,
            Kind::Log,
            tail.sequence() + 1..=end.sequence(),
            tail,
            end,
        );
        tail = parse(&bytes).position();
        bytes
    };
    sizes.iter().map(next).collect()
}

/// Two batches that keep events 3 and 5.
fn snapshot(cut: Position) -> Vec<Vec<u8>> {
    let first = seal(
        1,
        Kind::Snapshot,
        3..=3,
        Position::ORIGIN,
        Position::new(3, cut.head()),
    );
    let last = seal(1, Kind::SnapshotEnd, 5..=5, parse(&first).position(), cut);
    alloc::vec![first, last]
}

fn seal(
    writer: u64,
    kind: Kind,
    sequences: impl Iterator<Item = u64>,
    link: Position,
    end: Position,
) -> Vec<u8> {
    let (mut builder, name) = (
        Builder::new(Vec::new(), writer),
        String::from("n").repeat(MAX_TEXT_LEN),
    );
    for sequence in sequences {
        let token = Token::new(
            EnvironmentId::from_name("suite"),
            Epoch::new(sequence).expect("not zero"),
        );
        builder.push(&Record {
            details: Details::NONE,
            sequence,
            millis: 0,
            event: Event::Claimed { token, name: &name },
        });
    }
    builder
        .seal(kind, link.head(), end)
        .expect("a well-formed batch")
        .as_bytes()
        .into()
}
