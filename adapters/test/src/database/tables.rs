//! The rows, and each statement on them. Times are in milliseconds since the Unix epoch.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use tidegate_core::__private::table::{
    Counts, EnvironmentRow, Filter, Found, Guard, Header, Imported, Mode, PutEnvironment, Renewal,
    Row, Standing, Write, WriteResult, Wrote,
};
use tidegate_core::fencing::{ActionKey, EnvironmentId, Epoch, JournalId, Token};
use tidegate_core::journal::{
    Access, AttemptStage, Durability, JournalError, Seal, StoreError, StoreErrorKind, Violation,
};

pub(super) const LEASE_MILLIS: u64 = 10_000;

#[derive(Default)]
pub(super) struct Tables {
    id: Option<JournalId>,
    seal: Option<(Seal, u64)>,
    pub(super) retention: Option<NonZeroU32>,
    sequence: u64,
    imported: u64,
    environments: BTreeMap<u128, Environment>,
    actions: BTreeMap<(u128, u128), Row>,
}

struct Environment {
    row: EnvironmentRow,
    /// When each member's lease runs out.
    members: BTreeMap<Epoch, u64>,
}

type Outcome<T> = Result<T, JournalError>;

fn place(action: ActionKey) -> (u128, u128) {
    (action.run().get(), action.id().get())
}

impl Tables {
    pub(super) fn open(&mut self, access: Access, fresh: JournalId, now: u64) -> Outcome<Header> {
        self.id = self.id.or((access == Access::Create).then_some(fresh));
        self.header(now)
    }

    pub(super) fn header(&self, now: u64) -> Outcome<Header> {
        let none = || StoreError::new(StoreErrorKind::NotFound, "the database has no journal");
        Ok(Header {
            format_version: 2,
            id: self.id.ok_or_else(none)?,
            seal: self.seal,
            retention: self.retention,
            now,
        })
    }

    pub(super) fn check_live(&self) -> Outcome<()> {
        self.seal
            .map_or(Ok(()), |(seal, _)| Err(Violation::Sealed(seal).into()))
    }

    pub(super) fn write(&mut self, guards: &[Guard], writes: &[Write], now: u64) -> Outcome<Wrote> {
        self.check_live()?;
        let passed: Vec<_> = guards.iter().map(|guard| self.passes(guard)).collect();
        let store = |Write {
                         row,
                         previous,
                         guard,
                     }: &Write| {
            let stored = self.actions.get(&place(row.action)).map(|it| it.version);
            let fits =
                stored.is_none_or(|it| *previous != 0 && [*previous, row.version].contains(&it));
            if !fits || guard.is_some_and(|guard| !passed[guard]) {
                return WriteResult::Refused;
            }
            let mut row = row.clone();
            if row.sequence == 0 {
                self.sequence += 1;
                row.sequence = self.sequence;
            }
            let written = WriteResult::Written(row.sequence);
            self.actions.insert(place(row.action), row);
            written
        };
        let results = writes.iter().map(store).collect();
        Ok(Wrote {
            passed,
            results,
            durability: Durability::Memory,
            now,
        })
    }

    pub(super) fn select(&self, filter: Filter<'_>) -> Vec<Found> {
        let all = self.actions.values();
        let rows: Vec<_> = match filter {
            Filter::Actions(keys) => keys
                .iter()
                .filter_map(|&key| self.actions.get(&place(key)))
                .collect(),
            Filter::Unsettled(only) => all
                .filter(|it| !it.stage.is_settled() && !it.ran_twice)
                .filter(|it| only.is_none_or(|only| only == it.token.environment()))
                .collect(),
            Filter::RanTwice => all.filter(|it| it.ran_twice).collect(),
        };
        rows.into_iter().map(|row| self.found(row)).collect()
    }

    pub(super) fn standings(&self, only: Option<EnvironmentId>) -> Vec<Standing> {
        let all = self.environments.values();
        all.filter(|it| only.is_none_or(|only| only == it.row.id))
            .map(|it| Standing {
                row: it.row.clone(),
                members: it
                    .members
                    .keys()
                    .copied()
                    .filter(|own| own.get() > it.row.floor)
                    .collect(),
                has_living_owner: false,
            })
            .collect()
    }

    pub(super) fn put_environment(&mut self, put: &PutEnvironment, now: u64) -> Outcome<bool> {
        self.check_live()?;
        let (row, id) = (put.row.clone(), put.row.id.get());
        let stored = self.environments.get(&id).map_or(0, |it| it.row.version);
        if ![put.previous, row.version].contains(&stored) {
            return Ok(false);
        }
        let mut members = self
            .environments
            .remove(&id)
            .map(|it| it.members)
            .unwrap_or_default();
        if put.joins {
            members.retain(|member, _| member.get() > row.floor);
            members.insert(row.epoch, now + LEASE_MILLIS);
        }
        self.environments.insert(id, Environment { row, members });
        Ok(true)
    }

    pub(super) fn renew(&mut self, member: Token, now: u64) -> Renewal {
        let environment = self.environments.get_mut(&member.environment().get());
        let Some(Environment { members, .. }) =
            environment.filter(|it| it.has_member(member.epoch()))
        else {
            return Renewal::Gone;
        };
        members.insert(member.epoch(), now + LEASE_MILLIS);
        Renewal::Held {
            can_reap: members.values().any(|&end| end < now),
        }
    }

    /// Removes the members for which `goes` holds, given the epoch and the end of the lease.
    pub(super) fn remove_members(&mut self, id: EnvironmentId, goes: impl Fn(Epoch, u64) -> bool) {
        if let Some(environment) = self.environments.get_mut(&id.get()) {
            environment
                .members
                .retain(|&epoch, &mut end| !goes(epoch, end));
        }
    }

    pub(super) fn is_member(&self, token: Token) -> Option<bool> {
        let shared = self
            .environment(token)
            .filter(|it| it.row.mode == Mode::Shared)?;
        Some(shared.has_member(token.epoch()))
    }

    pub(super) fn count(&self) -> Counts {
        let mut counts = Counts::default();
        for row in self.actions.values() {
            match counts.stages.iter_mut().find(|it| it.0 == row.stage) {
                Some((_, count)) => *count += 1,
                None => counts.stages.push((row.stage, 1)),
            }
            counts.bytes += row.record.len() as u64;
            counts.sequence = counts.sequence.max(row.sequence);
        }
        counts
    }

    pub(super) fn sweep(&mut self, now: u64) -> Outcome<()> {
        self.check_live()?;
        let may_go = |row: &Row| row.stage.is_settled() && !row.ran_twice;
        self.actions.retain(|_, row| {
            let environment = self.environments.get(&row.token.environment().get());
            let age = environment.and_then(|it| u64::try_from(it.row.age?.as_millis()).ok());
            let end = row
                .expires
                .or(age.map(|age| row.millis.saturating_add(age)));
            !may_go(row) || end.is_none_or(|end| end >= now)
        });
        let kept = self.retention.map_or(usize::MAX, |it| it.get() as usize);
        let settled = self.rows().into_iter().rev().filter(may_go);
        for row in settled.skip(kept) {
            self.actions.remove(&place(row.action));
        }
        Ok(())
    }

    pub(super) fn seal(&mut self, seal: Seal, transfer: u64) -> Outcome<()> {
        if seal == Seal::Arriving && !(self.actions.is_empty() && self.environments.is_empty()) {
            return Err(StoreError::new(StoreErrorKind::Other, "the journal is not empty").into());
        } else if self.seal != Some((seal, transfer)) {
            self.check_live()?;
        }
        self.seal = Some((seal, transfer));
        Ok(())
    }

    pub(super) fn import(&mut self, rows: &[Row], through: u64) -> Option<u64> {
        self.seal.filter(|it| it.0 == Seal::Arriving)?;
        for row in rows {
            let stored = self.actions.get(&place(row.action));
            if stored.is_none_or(|it| it.sequence < row.sequence) {
                self.actions.insert(place(row.action), row.clone());
            }
        }
        self.imported = self.imported.max(through);
        Some(self.imported)
    }

    pub(super) fn end_import(&mut self, imported: &Imported) {
        let Some((Seal::Arriving, transfer)) = self.seal else {
            return;
        };
        self.seal = (imported.seal != Seal::Arrived).then_some((imported.seal, transfer));
        self.id = imported.id.or(self.id);
        (self.retention, self.sequence) = (imported.retention, imported.sequence);
        for row in &imported.environments {
            let row = EnvironmentRow {
                floor: row.epoch.get(),
                version: 1,
                ..row.clone()
            };
            self.environments.insert(
                row.id.get(),
                Environment {
                    row,
                    members: BTreeMap::new(),
                },
            );
        }
    }

    /// In the order of their numbers.
    pub(super) fn rows(&self) -> Vec<Row> {
        let mut rows: Vec<_> = self.actions.values().cloned().collect();
        rows.sort_by_key(|row| row.sequence);
        rows
    }

    fn environment(&self, token: Token) -> Option<&Environment> {
        self.environments.get(&token.environment().get())
    }

    fn passes(&self, guard: &Guard) -> bool {
        self.environment(guard.token).is_some_and(|it| {
            let is_owner = it.row.mode == Mode::Owned && it.row.epoch == guard.token.epoch();
            let forgets = it.row.age.is_some() || self.retention.is_some();
            (is_owner || it.has_member(guard.token.epoch())) && (guard.forgets || !forgets)
        })
    }

    fn found(&self, row: &Row) -> Found {
        let environment = self.environment(row.token);
        let is_member = |epoch| environment.is_some_and(|it| it.members.contains_key(&epoch));
        let is_sent = matches!(row.stage, AttemptStage::Prepared | AttemptStage::Parked);
        Found {
            row: row.clone(),
            is_held: row.holder.is_some_and(is_member),
            is_absent: is_sent && !is_member(row.token.epoch()),
            age: environment.and_then(|it| it.row.age),
        }
    }
}

impl Environment {
    fn has_member(&self, epoch: Epoch) -> bool {
        self.row.mode == Mode::Shared
            && epoch.get() > self.row.floor
            && self.members.contains_key(&epoch)
    }
}
