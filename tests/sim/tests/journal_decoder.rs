//! Seeded properties of the record codec and of recovery.

use std::ops::ControlFlow;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use tidegate::Digest;
use tidegate::fencing::*;
use tidegate::journal::*;
use tidegate::test::__private::SimDisk;
use tidegate_sim::journal::{examine, rehash};

const FIXTURE: &[u8] =
    include_bytes!("../../../adapters/host/tests/journal/version-1/history.journal");

fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// One action's whole life. Small ids repeat, so that fields are often carried over from the record
/// before.
#[derive(Clone, Debug)]
struct Life {
    key: EffectKey,
    name: String,
    bytes: Vec<u8>,
    path: u8,
}

fn life(max_len: usize) -> impl Strategy<Value = Life> {
    let id = || prop_oneof![1..3_u128, 1..=u128::MAX];
    let epoch = (1..=u64::MAX, 0..64_u8).prop_map(|(epoch, shift)| (epoch >> shift).max(1));
    let parts = (
        id(),
        1..=u128::MAX,
        id(),
        epoch,
        prop_oneof![1..3_u32, 1..=u32::MAX],
        0..3_usize,
    );
    let name = vec(any::<char>(), 0..=max_len / 4).prop_map(String::from_iter);
    (parts, name, vec(any::<u8>(), 0..=max_len), any::<u8>()).prop_map(
        |(parts, name, bytes, path)| {
            let (run, action, environment, epoch, number, revision) = parts;
            let action = ActionKey::new(RunId::new(run).unwrap(), ActionId::new(action).unwrap());
            let token = Token::new(
                EnvironmentId::new(environment).unwrap(),
                Epoch::new(epoch).unwrap(),
            );
            let key = EffectKey::new(
                action.attempt(Attempt::new(number).unwrap()),
                Digest::of(&bytes),
                token,
            );
            Life {
                key: key.with_revision(Digest::of(&b"ab"[..revision])),
                name,
                bytes,
                path,
            }
        },
    )
}

impl Life {
    fn events(&self) -> Vec<Event<'_>> {
        let (key, attempt, name, path) = (
            self.key,
            self.key.attempt(),
            &*self.name,
            usize::from(self.path),
        );
        let verdict = [Verdict::Applied, Verdict::NotApplied][path / 8 % 2];
        let witness = [
            Witness::Effect,
            Witness::Dispatcher,
            Witness::Reconciler,
            Witness::Operator,
        ][path / 16 % 4];
        let (prepared, observed) = (
            Event::Prepared { attempt },
            Event::Observed {
                attempt,
                verdict,
                witness,
                receipt: &self.bytes,
            },
        );
        let mut events = vec![
            Event::Claimed {
                token: key.token(),
                name,
            },
            Event::Admitted {
                key,
                name,
                note: &self.bytes,
            },
        ];
        match path % 8 {
            0 => events.extend([Event::Withdrawn { attempt }, Event::Barrier]),
            1 => events.extend([
                prepared,
                Event::Examining { attempt },
                Event::Inconclusive { attempt },
            ]),
            2 => events.extend([
                prepared,
                Event::Examining { attempt },
                Event::Parked { attempt },
            ]),
            3 => events.extend([prepared, Event::Closed { token: key.token() }, observed]),
            4 => events.push(Event::Retention {
                actions: std::num::NonZeroU32::MIN.saturating_add(path as u32 / 64),
            }),
            _ => events.extend([prepared, observed]),
        }
        events
    }
}

/// Writes the lives, two to a batch, and returns the file and the events that were not refused.
fn write(lives: &[Life], compact_at: Option<usize>) -> (Vec<u8>, Vec<Event<'_>>) {
    let (disk, mut written) = (SimDisk::new(0), Vec::new());
    let journal = Journal::open_blocking(FileStore::on_disk(disk.clone(), "/j")).unwrap();
    for (index, pair) in lives.chunks(2).enumerate() {
        let events: Vec<_> = pair.iter().flat_map(Life::events).collect();
        match journal.append_blocking(&events) {
            Ok(_) => written.extend(events),
            Err(error) => assert!(
                matches!(error, JournalError::Refused(Violation::EpochIssued { .. })),
                "{error}"
            ),
        }
        if compact_at == Some(index) {
            journal.compact_blocking().unwrap();
        }
    }
    journal.close_blocking().unwrap();
    (disk.contents("/j").unwrap(), written)
}

#[test]
fn the_documented_layout_gives_the_fixtures_hashes() {
    let mut file = FIXTURE.to_vec();
    rehash(&mut file);
    assert!(file == FIXTURE && examine(&file));
}

#[test]
fn events_come_back_as_they_were_written() {
    proptest!(config(300), |(lives in vec(life(MAX_TEXT_LEN), 0..8))| {
        let (file, written) = write(&lives, None);
        let mut expected = written.iter().zip(1..);
        let read = Inspector::new(FileStore::on_disk(SimDisk::holding("/j", &file), "/j")).for_each(|record| {
            assert_eq!(Some((record.event(), record.sequence())), expected.next());
            ControlFlow::Continue(())
        });
        prop_assert!(read.is_ok() && expected.next().is_none() && examine(&file));
    });
}

#[test]
fn a_mutated_journal_with_sound_hashes_is_understood_or_refused() {
    let tally = std::cell::Cell::new([0; 2]);
    let mutations = vec((any::<Index>(), prop_oneof![0..12_u8, any::<u8>()]), 1..4);
    proptest!(config(3000), |(lives in vec(life(4), 1..6), compact_at in 0..4_usize, mutations in mutations)| {
        let (mut file, _) = write(&lives, Some(compact_at));
        for (place, byte) in mutations {
            *place.get_mut(&mut file) = byte;
        }
        rehash(&mut file);
        let mut seen = tally.get();
        seen[usize::from(examine(&file))] += 1;
        tally.set(seen);
    });
    assert!(
        tally.get().iter().all(|cases| *cases > 300),
        "refused and opened: {:?}",
        tally.get()
    );
}

#[test]
fn a_huge_stored_length_is_refused() {
    let mut file = FIXTURE.to_vec();
    file[80..84].fill(0xff);
    let error = Journal::open_blocking(FileStore::on_disk(SimDisk::holding("/j", &file), "/j"))
        .unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("at offset 72: the bytes do not follow the format"),
        "{error}"
    );
}
