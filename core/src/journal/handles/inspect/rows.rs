//! Reading a journal that is in a table.

use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::reports::{Excerpt, Summary, Verified};
use crate::Digest;
use crate::fencing::{ActionKey, Tenure, Token};
use crate::hash::HashMap;
use crate::journal::format::{Damage, Position};
use crate::journal::model::{AttemptStage, Details, Event, Record};
use crate::journal::rows::table::{Filter, Mode, Row, Snapshot, Standing, Table};
use crate::journal::rows::{environment_statuses, status};
use crate::journal::store::{Recovery, StoreError};
use crate::journal::values::{ActionStatus, EnvironmentStatus, JournalError, Unknown};
use crate::runtime::block_on;

pub(super) fn for_each(
    table: &dyn Table,
    mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
) -> Result<Verified, JournalError> {
    let Snapshot {
        header,
        environments,
        mut rows,
    } = block_on(table.snapshot())?;
    let (mut events, mut count, mut last) = (0, 0, 0);
    let mut show = |record: Record<'_>| {
        events += 1;
        visit(&record)
    };
    let mut flow = environments.iter().flat_map(claim).try_for_each(&mut show);
    let epochs: HashMap<_, _> = environments.iter().map(|it| (it.row.id, &it.row)).collect();
    while flow.is_continue()
        && let Some(row) = rows.next().transpose()?
    {
        let status = row.status()?;
        // A copy gets its environments last.
        if header.seal.is_none() {
            let highest = epochs.get(&row.token.environment());
            check_epoch(&row, highest.map(|it| Token::new(it.id, it.epoch)))?;
        }
        (count, last) = (count + 1, row.sequence);
        let (first, attempt) = (status.record(), status.key.attempt());
        let rungs = [Event::Prepared { attempt }, Event::Parked { attempt }];
        let climbed = match status.stage {
            AttemptStage::Prepared => 1,
            AttemptStage::Parked => 2,
            _ => 0,
        };
        let later = rungs[..climbed].iter().map(|&event| Record {
            event,
            details: Details::NONE,
            ..first
        });
        flow = [first].into_iter().chain(later).try_for_each(&mut show);
    }
    Ok(Verified {
        recovery: Recovery::new(header.format_version),
        tail: Position::new(last, Digest::from_bytes([0; 32])),
        batches: 0,
        events,
        indexed: count,
    })
}

pub(super) async fn summarize(table: &dyn Table) -> Result<Summary, JournalError> {
    let (header, environments) = table.environments(None).await?;
    Ok(Summary {
        recovery: Recovery::new(header.format_version),
        status: status(table, &header, &environments, table.count().await?).await?,
        unknowns: unknowns(table).await?,
    })
}

pub(super) async fn look_up<A: IntoIterator<Item = ActionKey>>(
    table: &dyn Table,
    actions: impl FnOnce(&[EnvironmentStatus]) -> A,
) -> Result<Excerpt, JournalError> {
    let (header, environments) = table.environments(None).await?;
    let environments = environment_statuses(&environments);
    let actions: Vec<_> = actions(&environments).into_iter().collect();
    Ok(Excerpt {
        recovery: Recovery::new(header.format_version),
        seal: header.seal.map(|(seal, _)| seal),
        environments,
        actions: select(table, Filter::Actions(&actions)).await?,
        unknowns: unknowns(table).await?,
        ran_twice: select(table, Filter::RanTwice).await?,
    })
}

async fn unknowns(table: &dyn Table) -> Result<Vec<Unknown>, JournalError> {
    let all = select(table, Filter::Unsettled(None)).await?.into_iter();
    Ok(all.map(|status| Unknown(status.into())).collect())
}

/// Oldest first.
async fn select(table: &dyn Table, filter: Filter<'_>) -> Result<Vec<ActionStatus>, JournalError> {
    let mut found = table.select(filter).await?;
    found.sort_unstable_by_key(|found| found.row.sequence);
    let statuses = found.iter().map(|found| found.row.status());
    Ok(statuses.collect::<Result<_, _>>()?)
}

/// The events that an environment's row stands for. They have no numbers.
fn claim(Standing { row, .. }: &Standing) -> impl Iterator<Item = Record<'_>> {
    let (token, environment) = (Token::new(row.id, row.epoch), row.id);
    let events = [
        Some(Event::Claimed {
            token,
            name: &row.name,
        }),
        (row.mode == Mode::Closed).then_some(Event::Closed { token }),
        row.age.map(|age| Event::ForgetAfter { environment, age }),
    ];
    events.into_iter().flatten().map(|event| Record {
        sequence: 0,
        millis: row.millis,
        event,
        details: Details::NONE,
    })
}

/// An attempt's epoch must have been issued.
fn check_epoch(row: &Row, highest: Option<Token>) -> Result<(), StoreError> {
    let tenure = highest.map(|highest| Tenure {
        epoch: highest.epoch().min(row.token.epoch()),
        open: true,
    });
    Tenure::check(tenure, row.token).map_err(|never_issued| {
        let name = alloc::format!("the row of {}", row.action);
        StoreError::damaged(name, row.sequence, Damage::Impossible(never_issued.into()))
    })
}
