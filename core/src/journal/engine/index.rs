//! What a journal keeps in its store's [`Index`].
//!
//! | Key | Value |
//! |---|---|
//! | `e`, then a sequence number | that `Settled` record |
//! | `i` | the journal's id, for a salvage that has lost the log |
//! | `k`, then a hash of an action's ids | the sequence number of its record |
//! | `s` | the [`IndexSummary`] |
//!
//! Records are in order of age, so adding and forgetting them touches few pages. Only the small `k`
//! entries are scattered.

use alloc::vec::Vec;
use core::ops::ControlFlow;
use core::time::Duration;

use crate::fencing::{ActionKey, JournalId};
use crate::journal::format::{Damage, Decoder};
use crate::journal::model::{Record, STAGES};
use crate::journal::store::{Index, StoreError};
use crate::journal::values::ActionStatus;

pub(super) type NameKey = [u8; 17];

pub(super) fn name_key(action: ActionKey) -> NameKey {
    let mut ids = [0; 32];
    ids[..16].copy_from_slice(&action.run().get().to_be_bytes());
    ids[16..].copy_from_slice(&action.id().get().to_be_bytes());
    let mut key = [b'k'; 17];
    key[1..].copy_from_slice(&blake3::hash(&ids).as_bytes()[..16]);
    key
}

pub(super) fn record_key(sequence: u64) -> [u8; 9] {
    let mut key = [b'e'; 9];
    key[1..].copy_from_slice(&sequence.to_be_bytes());
    key
}

/// What the index as a whole holds. It is stored as little-endian 64-bit numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct IndexSummary {
    /// It has every action that was settled at this event, and was not to be forgotten.
    pub(super) through: u64,
    pub(super) counts: [u64; STAGES],
    /// The event that last changed an age, as of the sweeps below.
    pub(super) ages_at: u64,
    /// For each age in use, the record through which its environments have been swept.
    pub(super) swept: Vec<(Duration, u64)>,
}

impl IndexSummary {
    const KEY: &[u8] = b"s";

    pub(super) fn read(index: &mut dyn Index) -> Result<Self, StoreError> {
        let Some(bytes) = index.get(Self::KEY)? else {
            return Ok(Self::default());
        };
        let (words, []) = bytes.as_chunks() else {
            return Err(malformed(0));
        };
        let words: Vec<_> = words.iter().copied().map(u64::from_le_bytes).collect();
        let parse = || {
            let (&[through, ages_at], rest) = words.split_first_chunk()?;
            let (&counts, rest) = rest.split_first_chunk()?;
            let sweep = |&[seconds, nanos, through]: &[u64; 3]| {
                Some((
                    Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanos))?,
                    through,
                ))
            };
            let swept = rest
                .as_chunks()
                .0
                .iter()
                .map(sweep)
                .collect::<Option<_>>()?;
            Some(Self {
                through,
                counts,
                ages_at,
                swept,
            })
        };
        parse().ok_or_else(|| malformed(0))
    }

    pub(super) fn stage(&self, index: &mut dyn Index) -> Result<(), StoreError> {
        let swept = self.swept.iter();
        let swept =
            swept.flat_map(|(age, through)| [age.as_secs(), age.subsec_nanos().into(), *through]);
        let words = [self.through, self.ages_at]
            .into_iter()
            .chain(self.counts)
            .chain(swept);
        let bytes: Vec<_> = words.flat_map(u64::to_le_bytes).collect();
        index.stage(Self::KEY, Some(&bytes))
    }
}

pub(super) const ID_KEY: &[u8] = b"i";

pub(in crate::journal) fn id_in_index(index: &mut dyn Index) -> Option<JournalId> {
    JournalId::new(u128::from_be_bytes(
        index.get(ID_KEY).ok()??.try_into().ok()?,
    ))
}

pub(super) fn get(
    index: &mut dyn Index,
    action: ActionKey,
) -> Result<Option<ActionStatus>, StoreError> {
    let mut missing = None;
    // A reader's two look-ups may fall either side of the owner's commit, and then it looks again.
    while let Some(number) = index.get(&name_key(action))? {
        let sequence = u64::from_be_bytes(number.try_into().map_err(|_| malformed(0))?);
        let Some(bytes) = index.get(&record_key(sequence))? else {
            if missing.replace(sequence) == Some(sequence) {
                return Err(malformed(sequence));
            }
            continue;
        };
        let status = decode(&bytes).as_ref().and_then(ActionStatus::begun_by);
        let status = status.filter(|status| status.key.action() == action);
        return status.map(Some).ok_or_else(|| malformed(sequence));
    }
    Ok(None)
}

/// Shows `visit` the records after the event `after`, oldest first.
pub(in crate::journal) fn scan_index(
    index: &mut dyn Index,
    after: u64,
    mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
) -> Result<(), StoreError> {
    let (mut last, mut sound) = (after, true);
    index.scan(&record_key(after + 1), &mut |key, bytes| {
        if key.first() != Some(&b'e') {
            return ControlFlow::Break(());
        }
        let record = decode(bytes).filter(|record| record_key(record.sequence) == key);
        sound = record.is_some();
        record.map_or(ControlFlow::Break(()), |record| {
            last = record.sequence;
            visit(&record)
        })
    })?;
    if sound { Ok(()) } else { Err(malformed(last)) }
}

/// Checks that the records, the names and the summary agree, and returns how many records there
/// are.
pub(in crate::journal) fn check_index(index: &mut dyn Index) -> Result<u64, StoreError> {
    // Both sides add up a hash of each name with its number, so their orders need not match.
    let mix = |key: &[u8], number: &[u8]| {
        let mut sum = [0; 16];
        blake3::Hasher::new()
            .update(key)
            .update(number)
            .finalize_xof()
            .fill(&mut sum);
        u128::from_le_bytes(sum)
    };
    let summary = IndexSummary::read(index)?;
    let (mut records, mut balance) = (0, 0_u128);
    scan_index(index, 0, |record| {
        if let Some(attempt) = record.event.attempt() {
            records += 1;
            balance = balance.wrapping_add(mix(
                &name_key(attempt.action()),
                &record.sequence.to_be_bytes(),
            ));
        }
        ControlFlow::Continue(())
    })?;
    index.scan(b"k", &mut |key, number| {
        if key.first() != Some(&b'k') {
            return ControlFlow::Break(());
        }
        balance = balance.wrapping_sub(mix(key, number));
        ControlFlow::Continue(())
    })?;
    let agree = balance == 0 && records == summary.counts.iter().sum();
    // If an owner has changed it meanwhile, each entry has been checked, but no sum means anything.
    match agree || IndexSummary::read(index)? != summary {
        true => Ok(records),
        false => Err(malformed(summary.through)),
    }
}

fn decode(bytes: &[u8]) -> Option<Record<'_>> {
    Decoder::new(bytes).next().ok()?
}

fn malformed(sequence: u64) -> StoreError {
    StoreError::damaged("the journal's index", sequence, Damage::Malformed)
}
