//! The tests that every store must pass.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::owner_suite::run_owner_suite;
use crate::fencing::{EnvironmentId, Epoch, Token};
use crate::journal::format::{Batch, Builder, Damage, Kind, Position};
use crate::journal::model::{Details, Event, MAX_TEXT_LEN, Record};
use crate::journal::store::{Access, Store, StoreErrorKind, WriteError};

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
            an_index_changes_only_at_a_commit
        );
        run_owner_suite(self.connect);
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

    fn store(&mut self) -> S {
        (self.connect)(self.case)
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
