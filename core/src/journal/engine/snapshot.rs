//! What a compaction keeps of the log, and the batches that it makes of that.

use alloc::vec::Vec;

use super::fold::Fold;
use crate::fencing::ActionKey;
use crate::hash::HashMap;
use crate::journal::format::{Builder, Damage, Kind, Position};
use crate::journal::model::{Event, Record};
use crate::journal::values::ActionStatus;

/// The size of a snapshot's batches: small enough that reading one receipt is cheap.
const BATCH_BYTES: usize = 16 << 10;

/// Picks out each setting's last event, each unsettled attempt's events, and each settled action.
pub(super) struct RecordFilter {
    /// The settings, the unsettled intents and the outcomes to keep, latest first.
    wanted: Vec<u64>,
    /// For each attempt that is unsettled at the cut, the event after which its examinations count.
    unsettled: HashMap<u64, u64>,
    /// The same by action, for those whose intent has been seen.
    following: HashMap<ActionKey, u64>,
    /// The other intents whose end has not been seen.
    open: HashMap<ActionKey, ActionStatus>,
    /// The wanted events that were not there.
    pub(super) missing: Vec<u64>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "one is made for each record, and used at once"
)]
pub(super) enum Kept {
    Nothing,
    Record,
    /// The action that the record settles.
    Settled(ActionStatus),
}

impl RecordFilter {
    pub(super) fn new(fold: &Fold) -> Self {
        let ladder = &fold.ladder;
        let unsettled = ladder
            .unsettled
            .iter()
            .map(|(_, now)| (now.admitted_at, now.marked_at));
        let unsettled: HashMap<_, _> = unsettled.collect();
        let mut wanted: Vec<_> = ladder
            .settled
            .iter()
            .map(|(_, now)| now.settled_at)
            .collect();
        wanted.extend(unsettled.keys());
        wanted.extend(
            fold.claims
                .values()
                .flat_map(|marks| [marks.claimed_at, marks.closed_at]),
        );
        wanted.extend(fold.ages.values().map(|(at, _)| at));
        wanted.extend(fold.id.map(|(at, _)| at));
        wanted.extend(fold.seal.map(|(at, ..)| at));
        wanted.push(fold.retention_at);
        wanted.retain(|sequence| *sequence != 0);
        wanted.sort_unstable_by(|a, b| b.cmp(a));
        Self {
            wanted,
            unsettled,
            following: HashMap::default(),
            open: HashMap::default(),
            missing: Vec::new(),
        }
    }

    pub(super) fn sort(&mut self, record: &Record<'_>) -> Kept {
        self.pass(record.sequence - 1);
        let wanted = self
            .wanted
            .pop_if(|next| *next == record.sequence)
            .is_some();
        let keep = match record.event {
            Event::Admitted { key, .. } => {
                match self.unsettled.get(&record.sequence) {
                    Some(counted_after) => _ = self.following.insert(key.action(), *counted_after),
                    None => self.open.extend(
                        ActionStatus::begun_by(record).map(|status| (key.action(), status)),
                    ),
                }
                wanted
            }
            Event::Prepared { attempt } | Event::Parked { attempt } => {
                self.following.contains_key(&attempt.action())
            }
            Event::Examining { attempt } => {
                let counted_after = self.following.get(&attempt.action());
                counted_after.is_some_and(|after| record.sequence > *after)
            }
            Event::Observed { attempt, .. } | Event::Withdrawn { attempt } => {
                let status = self.open.remove(&attempt.action()).filter(|_| wanted);
                return status.map_or(Kept::Nothing, |mut status| {
                    status.advance(record);
                    Kept::Settled(status)
                });
            }
            Event::Settled { key, .. } => {
                self.open.remove(&key.action());
                let status = wanted.then(|| ActionStatus::begun_by(record)).flatten();
                return status.map_or(Kept::Nothing, Kept::Settled);
            }
            _ => wanted,
        };
        if keep { Kept::Record } else { Kept::Nothing }
    }

    /// Notes that every record up to `sequence` has been seen.
    pub(super) fn pass(&mut self, sequence: u64) {
        while let Some(missing) = self.wanted.pop_if(|next| *next <= sequence) {
            self.missing.push(missing);
        }
    }
}

/// The snapshot's batches, chained from the origin.
pub(super) struct Output {
    builder: Builder<Vec<u8>>,
    last: u64,
    link: Position,
    pub(super) sealed: Vec<Vec<u8>>,
    pub(super) bytes: u64,
}

impl Output {
    pub(super) fn new(writer: u64) -> Self {
        Self {
            builder: Builder::new(Vec::new(), writer),
            last: 0,
            link: Position::ORIGIN,
            sealed: Vec::new(),
            bytes: 0,
        }
    }

    pub(super) fn push(&mut self, record: &Record<'_>) -> Result<(), Damage> {
        // Sealing only when more follows keeps every batch's number below that of the last.
        if self.builder.len() >= BATCH_BYTES {
            self.seal(Kind::Snapshot, Position::new(self.last, self.link.head()))?;
        }
        self.builder.push(record);
        self.last = record.sequence;
        Ok(())
    }

    pub(super) fn seal(&mut self, kind: Kind, end: Position) -> Result<(), Damage> {
        let batch = self.builder.seal(kind, self.link.head(), end)?;
        self.link = batch.position();
        self.bytes += batch.as_bytes().len() as u64;
        self.sealed.push(batch.as_bytes().to_vec());
        self.builder.clear();
        Ok(())
    }
}
