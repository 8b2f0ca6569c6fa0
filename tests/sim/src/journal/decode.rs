//! Arbitrary bytes taken for a journal, for the property test and the fuzzer.

use tidegate::Digest;
use tidegate::journal::{AttemptStage, FileStore, Inspector, Journal, Summary};

use super::SimDisk;

const PATH: &str = "/journal";

/// Puts `bytes` through every reader, and returns whether they open.
///
/// # Panics
///
/// If the library does, if a refusal changes the file, or if opening and compacting change what the journal says.
pub fn examine(bytes: &[u8]) -> bool {
    let disk = SimDisk::holding(PATH, bytes);
    let store = || FileStore::on_disk(disk.clone(), PATH);
    let (verified, summary) = (
        Inspector::new(store()).verify(),
        Inspector::new(store()).summarize(),
    );
    let (before, journal) = match (summary, Journal::open_blocking(store())) {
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

fn meaning(summary: &Summary) -> String {
    let status = summary.status();
    let stages = [
        AttemptStage::Admitted,
        AttemptStage::Prepared,
        AttemptStage::Parked,
        AttemptStage::Applied,
        AttemptStage::NotApplied,
        AttemptStage::Withdrawn,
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

/// Recomputes a file's hashes and links, so that a mutation gets past them to the decoder and the rules.
///
/// It follows `docs/journal-format.md` and shares no code with the library.
pub fn rehash(file: &mut [u8]) {
    let Some((header, mut rest)) = file.split_at_mut_checked(72) else {
        return;
    };
    seal(header);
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
