//! The status of a journal of rows.

use alloc::vec::Vec;
use core::time::Duration;

use super::table::{Counts, Filter, Header, Mode, Standing, Table};
use crate::Digest;
use crate::journal::format::Position;
use crate::journal::model::{STAGES, UNLIMITED};
use crate::journal::values::{EnvironmentStatus, JournalError, Status};
use crate::sync::{Lock, Mutex};
use crate::time::{Clock, Instant};

/// A count that takes less than this is never reused.
const SLOW_COUNT: Duration = Duration::from_millis(500);
/// A slower one stands for this many times as long as it took.
const REUSE: u32 = 20;

/// Counting reads every row. This keeps a program that polls its status from doing nothing else to
/// a large table.
#[derive(Default)]
pub(super) struct Counter(Mutex<Option<(Counts, Instant)>>);

impl Counter {
    pub(super) async fn count(&self, table: &dyn Table) -> Result<Counts, JournalError> {
        let timer = table.timer();
        let began = timer.now();
        let kept = self.0.with(|kept| kept.clone());
        if let Some((counts, _)) = kept.filter(|(_, until)| began < *until) {
            return Ok(counts);
        }
        let counts = table.count().await?;
        let took = timer.now().duration_since(began);
        let kept = (took >= SLOW_COUNT).then(|| (counts.clone(), began + took * REUSE));
        self.0.with(|slot| *slot = kept);
        Ok(counts)
    }
}

pub(in crate::journal) async fn status(
    table: &dyn Table,
    header: &Header,
    environments: &[Standing],
    counted: Counts,
) -> Result<Status, JournalError> {
    let twice = table.select(Filter::RanTwice).await?;
    let mut ran_twice: Vec<_> = twice.iter().map(|found| found.row.action).collect();
    ran_twice.sort_unstable();
    let mut counts = [0; STAGES];
    for (stage, rows) in counted.stages {
        counts[stage as usize] = usize::try_from(rows).unwrap_or(usize::MAX);
    }
    Ok(Status {
        tail: Position::new(counted.sequence, Digest::from_bytes([0; 32])),
        environments: environment_statuses(environments),
        counts,
        id: Some(header.id),
        seal: header.seal.map(|(seal, _)| seal),
        ran_twice,
        retention: header.retention.map_or(UNLIMITED, |actions| actions.get()),
        stored_bytes: counted.bytes,
        contradictions: 0,
        compaction_error: None,
    })
}

/// By name, and then by id.
pub(in crate::journal) fn environment_statuses(
    environments: &[Standing],
) -> Vec<EnvironmentStatus> {
    let describe = |Standing { row, members, .. }: &Standing| EnvironmentStatus {
        name: row.name.clone(),
        id: row.id,
        epoch: row.epoch,
        open: row.mode == Mode::Owned || !members.is_empty(),
        members: members.clone(),
        forget_after: row.age.filter(|age| *age != Duration::MAX),
    };
    let mut all: Vec<_> = environments.iter().map(describe).collect();
    all.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
    all
}
