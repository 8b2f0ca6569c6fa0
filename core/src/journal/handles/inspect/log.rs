//! Reading a journal that is on a log.

use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::reports::{Excerpt, Summary, Verified};
use crate::fencing::ActionKey;
use crate::journal::engine::{Fold, Lookup, check_index, damaged, scan_index};
use crate::journal::format::{Chain, Damage, Kind};
use crate::journal::model::Record;
use crate::journal::store::{Access, Store};
use crate::journal::values::{EnvironmentStatus, JournalError, Unknown};

pub(super) fn verify(store: &mut dyn Store) -> Result<Verified, JournalError> {
    let (mut verified, _) = follow_chain(store, &mut |_, _| ControlFlow::Continue(()))?;
    if let Some(index) = store.index() {
        verified.indexed = check_index(index)?;
    }
    Ok(verified)
}

pub(super) fn for_each(
    store: &mut dyn Store,
    mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
) -> Result<Verified, JournalError> {
    // Only a journal that starts with a snapshot has left records to its index, and those cannot be
    // read until it is open. Any other is shown in one pass.
    let mut compacted = None;
    let (verified, mut flow) = follow_chain(store, &mut |kind, record| match *compacted
        .get_or_insert(kind != Kind::Log)
    {
        true => ControlFlow::Continue(()),
        false => visit(record),
    })?;
    if compacted != Some(true) {
        return Ok(verified);
    }
    let mut show = |record: &Record<'_>| {
        if flow.is_continue() {
            flow = visit(record);
        }
        flow
    };
    if let Some(index) = store.index() {
        scan_index(index, 0, &mut show)?;
    }
    store.read(0, &mut |batch| {
        let mut flow = ControlFlow::Continue(());
        batch.try_for_each(|record| {
            flow = show(&record);
            Ok::<(), Damage>(())
        })?;
        Ok(flow)
    })?;
    Ok(verified)
}

pub(super) fn read<A: IntoIterator<Item = ActionKey>>(
    store: &mut dyn Store,
    actions: impl FnOnce(&[EnvironmentStatus]) -> A,
) -> Result<(Summary, Excerpt), JournalError> {
    let (fold, recovery) = Fold::load(store, Access::Read)?;
    let mut lookup = Lookup { fold: &fold, store };
    let status = lookup.status()?;
    let unknowns = lookup.unknowns(None)?.into_iter();
    let unknowns: Vec<_> = unknowns.map(|status| Unknown(status.into())).collect();
    let mut find = |actions: Vec<ActionKey>| {
        let found = actions.into_iter().map(|action| lookup.action(action));
        found
            .filter_map(Result::transpose)
            .collect::<Result<Vec<_>, _>>()
    };
    let excerpt = Excerpt {
        recovery: recovery.clone(),
        seal: status.seal,
        environments: status.environments.clone(),
        actions: find(actions(&status.environments).into_iter().collect())?,
        unknowns: unknowns.clone(),
        ran_twice: find(status.ran_twice.clone())?,
    };
    let summary = Summary {
        recovery,
        status,
        unknowns,
    };
    Ok((summary, excerpt))
}

#[inline]
fn follow_chain(
    store: &mut dyn Store,
    visit: &mut impl FnMut(Kind, &Record<'_>) -> ControlFlow<()>,
) -> Result<(Verified, ControlFlow<()>), JournalError> {
    let (mut chain, mut batches, mut events, mut flow) =
        (Chain::START, 0, 0, ControlFlow::Continue(()));
    let recovery = store.open(Access::Read, &mut |batch| {
        chain.push(&batch)?;
        batches += 1;
        batch.try_for_each(|record| {
            events += 1;
            if flow.is_continue() {
                flow = visit(batch.kind(), &record);
            }
            Ok::<(), Damage>(())
        })?;
        Ok(flow)
    })?;
    if flow.is_continue() {
        chain
            .finish()
            .map_err(|damage| damaged(chain.tail(), damage))?;
    }
    let verified = Verified {
        recovery,
        tail: chain.tail(),
        batches,
        events,
        indexed: 0,
    };
    Ok((verified, flow))
}
