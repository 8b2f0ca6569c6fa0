//! Arbitrary bytes taken for a journal, for the property test and the fuzzer.

use std::time::UNIX_EPOCH;

use tidegate::Digest;
use tidegate::journal::{
    Access, AttemptStage, Batch, Durability, FileStore, Inspector, Journal, Position, Recovery,
    Store, StoreError, Summary, Violation, Visitor, WriteError,
};

use tidegate::test::__private::SimDisk;

const PATH: &str = "/journal";

/// Puts `bytes` through every reader, and returns whether they open.
///
/// # Panics
///
/// If the library does, if a refusal changes the file, or if opening and compacting change what the
/// journal says.
pub fn examine(bytes: &[u8]) -> bool {
    let disk = SimDisk::holding(PATH, bytes);
    // Making an index costs a hundred times the rest, so only some inputs get one.
    let has_index = Digest::of(bytes).as_bytes()[0] < 4;
    let store = || -> Box<dyn Store> {
        let file = FileStore::on_disk(disk.clone(), PATH);
        if has_index {
            Box::new(file)
        } else {
            Box::new(Unindexed(file))
        }
    };
    let (verified, summary) = (
        Inspector::new(store()).verify(),
        Inspector::new(store()).summarize(),
    );
    // At this time nothing is old enough to be forgotten.
    let options = Journal::options().wall_clock(|| UNIX_EPOCH);
    let summary = summary.and_then(|summary| match summary.status().seal() {
        Some(seal) => Err(Violation::Sealed(seal).into()),
        None => Ok(summary),
    });
    let (before, journal) = match (summary, options.open_blocking(store())) {
        (Ok(summary), Ok(journal)) => (meaning(&summary), journal),
        (Err(_), Err(_)) => {
            assert!(
                disk.files().len() == 1 && disk.contents(PATH).as_deref() == Some(bytes),
                "a refusal wrote"
            );
            return false;
        }
        disagreement => panic!("a reader and an owner disagree: {disagreement:?}"),
    };
    verified.expect("what opens also verifies");
    journal
        .compact_blocking()
        .expect("what opens can be compacted");
    journal.close_blocking().expect("what opens can be closed");
    assert_eq!(
        meaning(&Inspector::new(store()).summarize().expect("it reopens")),
        before
    );
    true
}

/// A file store that keeps settled actions in its snapshot.
struct Unindexed(FileStore);

impl Store for Unindexed {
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

    fn close(&mut self) -> Result<(), StoreError> {
        self.0.close()
    }

    fn is_blocking(&self) -> bool {
        false
    }
}

fn meaning(summary: &Summary) -> String {
    let status = summary.status();
    let stages = [
        AttemptStage::Admitted,
        AttemptStage::Prepared,
        AttemptStage::Parked,
        AttemptStage::Applied,
        AttemptStage::NotApplied,
        AttemptStage::Withdrawn,
        AttemptStage::Rejected,
    ];
    let counts = stages.map(|stage| status.count(stage));
    format!(
        "{:?}",
        (
            status.tail(),
            status.environments(),
            status.retention(),
            counts,
            summary.unknowns()
        )
    )
}

/// Recomputes a file's hashes and links, so that a mutation gets past them to the decoder and the
/// rules.
///
/// It follows `docs/internals/journal-format.md` and shares no code with the library.
pub fn rehash(file: &mut [u8]) {
    let Some((header, mut rest)) = file.split_at_mut_checked(72) else {
        return;
    };
    // Version 2 has two more numbers in its header, and half of a hash.
    let (hashed, hash) = header.split_at_mut(if header[16] == 1 { 40 } else { 56 });
    hash.copy_from_slice(&Digest::of(hashed).as_bytes()[..hash.len()]);
    let mut link = [0; 32];
    while let Some((prefix, after)) = rest.split_first_chunk_mut::<12>() {
        let [.., a, b, c, d] = *prefix;
        let len = u32::from_le_bytes([a, b, c, d]) as usize;
        let Some((batch, after)) = after.split_at_mut_checked(len).filter(|_| len >= 86) else {
            return;
        };
        batch[22..54].copy_from_slice(&link);
        seal(batch);
        // After the end of a snapshot, the chain goes on from the hash before the batch's own.
        let head = len - if batch[1] == 3 { 64 } else { 32 };
        link.copy_from_slice(&batch[head..head + 32]);
        rest = after;
    }
}

fn seal(bytes: &mut [u8]) {
    let (hashed, hash) = bytes.split_at_mut(bytes.len() - 32);
    hash.copy_from_slice(Digest::of(hashed).as_bytes());
}
