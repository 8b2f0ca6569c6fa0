//! Durable appends, and verifying them. Each event or record is about 150 bytes.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use okaywal::{LogVoid, WriteAheadLog};
use tidegate::fencing::{Attempt, EffectKey};
use tidegate::journal::{Action, Event, FileStore, Inspector, Journal, Owner};
use tidegate::{BoxError, Digest};

use crate::measure::{Measured, compare, on_threads, timed};

const RECORD: [u8; 150] = [7; 150];
const WRITERS: usize = 64;

struct Intents {
    owner: Owner,
    made: AtomicU64,
}

impl Intents {
    fn open(folder: &Path) -> Result<Self, BoxError> {
        let journal = Journal::options()
            .compact_after(u64::MAX)
            .open_blocking(FileStore::new(folder.join("journal")))?;
        Ok(Self {
            owner: journal.claim_blocking("bench")?,
            made: AtomicU64::new(0),
        })
    }

    /// The intent of an action that has not been seen before.
    fn next(&self) -> Event<'static> {
        let (token, name) = (
            self.owner.token(),
            self.made.fetch_add(1, Ordering::Relaxed).to_string(),
        );
        let attempt = Action::new(name, "")
            .key(token.environment())
            .attempt(Attempt::FIRST);
        let key = EffectKey::new(attempt, Digest::from_bytes([7; 32]), token);
        Event::Admitted {
            key,
            name: "an action with a name of some length",
            note: b"",
        }
    }

    fn take(&self, count: usize) -> Vec<Event<'static>> {
        (0..count).map(|_| self.next()).collect()
    }
}

fn commit(log: &WriteAheadLog, records: usize) -> Result<(), BoxError> {
    for _ in 0..records {
        let mut entry = log.begin_entry()?;
        entry.write_chunk(&RECORD)?;
        entry.commit()?;
    }
    Ok(())
}

pub(super) fn single() -> Measured {
    const TIMES: usize = 20;
    let folder = tempfile::tempdir()?;
    let (intents, log) = (
        Intents::open(folder.path())?,
        WriteAheadLog::recover(folder.path().join("wal"), LogVoid)?,
    );
    let ours = || {
        let (journal, events) = (intents.owner.journal(), intents.take(TIMES));
        timed(|| {
            Ok(events
                .into_iter()
                .try_for_each(|event| journal.append_blocking(&[event]).map(drop))?)
        })
    };
    compare(TIMES, ours, || timed(|| commit(&log, TIMES)))
}

pub(super) fn many() -> Measured {
    const TIMES: usize = 20;
    let folder = tempfile::tempdir()?;
    let intents = Arc::new(Intents::open(folder.path())?);
    let log = WriteAheadLog::recover(folder.path().join("wal"), LogVoid)?;
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let ours = || {
        let writer = |_| {
            let (journal, events) = (intents.owner.journal().clone(), intents.take(TIMES));
            runtime.spawn(async move {
                for event in events {
                    journal.append(&[event]).await?;
                }
                Ok::<_, BoxError>(())
            })
        };
        // They start only once the runtime is run.
        let writers: Vec<_> = (0..WRITERS).map(writer).collect();
        timed(|| {
            runtime.block_on(async {
                for writer in writers {
                    writer.await??;
                }
                Ok(())
            })
        })
    };
    compare(WRITERS * TIMES, ours, || {
        on_threads(WRITERS, || timed(|| commit(&log, TIMES)))
    })
}

pub(super) fn verify() -> Measured {
    const BATCH: usize = 128;
    const EVENTS: usize = 1_000_000_usize.next_multiple_of(BATCH);
    let folder = tempfile::tempdir()?;
    let intents = Intents::open(folder.path())?;
    for _ in 0..EVENTS / BATCH {
        intents
            .owner
            .journal()
            .append_blocking(&intents.take(BATCH))?;
    }
    intents.owner.journal().close_blocking()?;
    drop(intents);

    let (ours, chain) = (folder.path().join("journal"), folder.path().join("chain"));
    let (mut file, mut head) = (BufWriter::new(File::create(&chain)?), [0; 32]);
    for _ in 0..EVENTS {
        head = link(&head, &RECORD);
        file.write_all(&RECORD)?;
        file.write_all(&head)?;
    }
    file.into_inner()?.sync_all()?;

    let ours = || {
        assert!(Inspector::new(FileStore::new(&ours)).verify()?.events() >= EVENTS as u64);
        Ok(())
    };
    let peer = || {
        let (mut file, mut head) = (
            BufReader::with_capacity(1 << 16, File::open(&chain)?),
            [0; 32],
        );
        let mut stored = [0; RECORD.len() + 32];
        for _ in 0..EVENTS {
            file.read_exact(&mut stored)?;
            let (record, hash) = stored.split_at(RECORD.len());
            head = link(&head, record);
            assert_eq!(head, hash);
        }
        Ok(())
    };
    compare(EVENTS, || timed(ours), || timed(peer))
}

fn link(head: &[u8; 32], record: &[u8]) -> [u8; 32] {
    *blake3::Hasher::new()
        .update(head)
        .update(record)
        .finalize()
        .as_bytes()
}
