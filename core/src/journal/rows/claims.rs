//! The environments that this process holds: taking them, checking them and giving them up.

use alloc::sync::Arc;
use core::time::Duration;

use super::clock::TableClock;
use super::op::Tenancy;
use super::table::{EnvironmentRow, Header, Mode, PutEnvironment, Standing, Table};
use crate::fencing::{Claim, ClaimError, EnvironmentId, Epoch, Fenced, History, Tenure, Token};
use crate::hash::HashMap;
use crate::journal::backend::Condition;
use crate::journal::model::Violation;
use crate::journal::store::{StoreError, StoreErrorKind};
use crate::journal::values::{Environment, JournalError};
use crate::time::Clock;

/// How often a change to an environment is tried, while rivals keep changing it first.
const TRIES: usize = 256;

pub(super) struct Claims {
    pub(super) table: Arc<dyn Table>,
    pub(super) condition: Arc<Condition>,
    pub(super) clock: Arc<TableClock>,
    pub(super) tenancies: HashMap<EnvironmentId, Tenancy>,
    /// The version of each environment's last claim from here, which may have been committed.
    tried: HashMap<EnvironmentId, u64>,
    /// Counts up from a random start, so that no two writers give the same number.
    last_unique: u64,
}

impl Claims {
    pub(super) fn new(
        table: Arc<dyn Table>,
        condition: Arc<Condition>,
        clock: Arc<TableClock>,
        seed: u64,
    ) -> Self {
        Self {
            table,
            condition,
            clock,
            tenancies: HashMap::default(),
            tried: HashMap::default(),
            last_unique: seed,
        }
    }

    pub(super) fn unique(&mut self) -> u64 {
        self.last_unique = self.last_unique.wrapping_add(1).max(1);
        self.last_unique
    }

    /// Reads an environment, and takes in what that means for its holder here.
    pub(super) async fn read(
        &mut self,
        id: EnvironmentId,
    ) -> Result<(Header, Option<Standing>), JournalError> {
        let (header, mut found) = self.table.environments(Some(id)).await?;
        let standing = found.pop();
        self.learn(&header, id, standing.as_ref())?;
        Ok((header, standing))
    }

    /// Takes in what the table says of an environment now.
    pub(super) fn learn(
        &mut self,
        header: &Header,
        id: EnvironmentId,
        standing: Option<&Standing>,
    ) -> Result<(), JournalError> {
        self.clock.set(header.now);
        let Some(tenancy) = self.tenancies.get_mut(&id) else {
            return Ok(());
        };
        let token = tenancy.token;
        let Some(Standing { row, members, .. }) =
            standing.filter(|standing| standing.row.epoch >= token.epoch())
        else {
            return Err(rolled_back(token).into());
        };
        tenancy.forgets = row.age.is_some() || header.retention.is_some();
        if tenancy.is_member {
            if row.mode != Mode::Shared || !members.contains(&token.epoch()) {
                self.condition.lose_lease(token);
            }
        } else if (row.epoch, row.mode) != (token.epoch(), Mode::Owned) {
            self.condition.change_broker(|broker| {
                broker.observe(Token::new(id, row.epoch));
                let _known = broker.close(id);
            });
        }
        Ok(())
    }

    /// Whether `owner` may act, by what the table says now.
    pub(super) async fn check(&mut self, owner: Token) -> Result<(), JournalError> {
        let (header, _) = self.read(owner.environment()).await?;
        header
            .seal
            .map_or(Ok(()), |(seal, _)| Err(Violation::Sealed(seal)))?;
        Ok(self.condition.check(owner).map_err(Violation::from)?)
    }

    pub(super) async fn take(
        &mut self,
        claim: Claim,
        mut environment: Environment,
    ) -> Result<(Token, Environment), JournalError> {
        let (id, joins) = (
            environment.id,
            matches!(claim, Claim::Join | Claim::Rejoin(_)),
        );
        for _ in 0..TRIES {
            let (header, standing) = self.read(id).await?;
            let token = self.plan(claim, id, standing.as_ref()).await?;
            let found = standing.map(|standing| standing.row);
            let (token, floor) = match &found {
                _ if !joins => (token, token.epoch().get()),
                None => (token, token.epoch().get() - 1),
                Some(row) if row.mode == Mode::Shared => (token, row.floor),
                // The fence goes to an epoch that nobody has, so that only members can pass it.
                Some(_) => {
                    let next = token.epoch().next();
                    let next = next.ok_or(ClaimError::Exhausted { environment: id })?;
                    (Token::new(id, next), token.epoch().get())
                }
            };
            if let (true, Some(row)) = (environment.name.is_empty(), &found) {
                environment.name.clone_from(&row.name);
            }
            let row = EnvironmentRow {
                id,
                name: environment.name.clone(),
                epoch: token.epoch(),
                floor,
                mode: if joins { Mode::Shared } else { Mode::Owned },
                age: found.as_ref().and_then(|row| row.age),
                millis: self.clock.now().wall,
                version: self.unique(),
            };
            let tenancy = Tenancy {
                token,
                is_member: joins,
                commits: 0,
                forgets: row.age.is_some() || header.retention.is_some(),
            };
            self.tried.insert(id, row.version);
            let asked_at = self.clock.timer.now();
            if self.put(row, found.as_ref(), joins).await? {
                let lease = joins.then(|| (self.clock.timer.clone(), asked_at, self.table.lease()));
                self.condition.hold(token, lease)?;
                let before = self.tenancies.insert(id, tenancy);
                if let Some(before) = before.filter(|before| before.is_member) {
                    let _or_else_it_runs_out = self.table.leave(before.token).await;
                }
                return Ok((token, environment));
            }
        }
        Err(JournalError::Contended)
    }

    pub(super) async fn release(&mut self, owner: Token) -> Result<(), JournalError> {
        let id = owner.environment();
        if self.tenancies.get(&id).is_some_and(|it| it.is_member) {
            let closed = self.condition.change_broker(|broker| {
                let held = broker.authorize(owner);
                held.map(|_| _ = broker.close(id))
            });
            return match closed {
                Ok(()) => self.table.leave(owner).await,
                Err(Fenced::Closed { .. }) => Ok(()),
                Err(fenced) => Err(ClaimError::NotHeld(fenced).into()),
            };
        }
        self.change(id, |row| {
            match Tenure::check(row.as_ref().map(tenure), owner) {
                Ok(()) => Ok(row.map(|row| EnvironmentRow {
                    mode: Mode::Closed,
                    ..row
                })),
                Err(Fenced::Closed { .. }) => Ok(None),
                Err(fenced) => Err(ClaimError::NotHeld(fenced).into()),
            }
        })
        .await
    }

    pub(super) async fn forget_after(
        &mut self,
        owner: Token,
        age: Duration,
    ) -> Result<(), JournalError> {
        let condition = self.condition.clone();
        self.change(owner.environment(), |row| {
            condition.check(owner).map_err(Violation::from)?;
            let changed = row.filter(|row| row.age.unwrap_or(Duration::MAX) != age);
            Ok(changed.map(|row| EnvironmentRow {
                age: Some(age),
                ..row
            }))
        })
        .await
    }

    /// Stores an epoch as issued to somebody who is not here.
    pub(super) async fn issue(
        &mut self,
        token: Token,
        name: &str,
        mode: Mode,
    ) -> Result<(), JournalError> {
        let millis = self.clock.now().wall;
        self.change(token.environment(), |row| match row {
            Some(EnvironmentRow { epoch: highest, .. }) if highest >= token.epoch() => {
                Err(Violation::EpochIssued { token, highest }.into())
            }
            row => Ok(Some(EnvironmentRow {
                id: token.environment(),
                name: name.into(),
                epoch: token.epoch(),
                floor: token.epoch().get(),
                mode,
                age: row.and_then(|row| row.age),
                millis,
                version: 0,
            })),
        })
        .await
    }

    /// Gives up every lease, so that no survivor has to wait for one to run out.
    pub(super) async fn leave_all(&mut self) {
        for (_, tenancy) in core::mem::take(&mut self.tenancies) {
            let _or_else_it_runs_out = self.table.leave(tenancy.token).await;
        }
    }

    async fn plan(
        &self,
        claim: Claim,
        id: EnvironmentId,
        standing: Option<&Standing>,
    ) -> Result<Token, JournalError> {
        let history = match (standing, claim) {
            (Some(standing), _) => History::Claimed(standing.row.epoch),
            (None, Claim::Adopt) if !self.table.environments(None).await?.1.is_empty() => {
                History::OtherEnvironments
            }
            (None, _) => History::Empty,
        };
        let is_own = |row: &EnvironmentRow| {
            row.mode == Mode::Owned && self.tried.get(&id) == Some(&row.version)
        };
        match (claim, standing) {
            (Claim::Retake, _) if !standing.is_some_and(|standing| is_own(&standing.row)) => {
                Err(ClaimError::NotHeld(Fenced::Closed { environment: id }).into())
            }
            // A member that was replaced on purpose must not take the environment back.
            (Claim::Rejoin(presented), Some(standing)) if standing.has_living_owner => {
                let superseded = Fenced::Superseded {
                    environment: id,
                    presented,
                    current: standing.row.epoch,
                };
                Err(ClaimError::NotHeld(superseded).into())
            }
            _ => {
                let held = self.condition.broker(|broker| broker.tenure(id));
                Ok(claim.plan(id, held, history)?)
            }
        }
    }

    /// Stores what `edit` makes of an environment, if anything.
    async fn change(
        &mut self,
        id: EnvironmentId,
        edit: impl Fn(Option<EnvironmentRow>) -> Result<Option<EnvironmentRow>, JournalError>,
    ) -> Result<(), JournalError> {
        for _ in 0..TRIES {
            let found = self.read(id).await?.1.map(|standing| standing.row);
            let Some(mut row) = edit(found.clone())? else {
                return Ok(());
            };
            row.version = self.unique();
            if self.put(row, found.as_ref(), false).await? {
                return self.read(id).await.map(drop);
            }
        }
        Err(JournalError::Contended)
    }

    async fn put(
        &self,
        row: EnvironmentRow,
        found: Option<&EnvironmentRow>,
        joins: bool,
    ) -> Result<bool, JournalError> {
        let put = PutEnvironment {
            row,
            previous: found.map_or(0, |row| row.version),
            joins,
        };
        match self.table.put_environment(&put).await {
            Err(doubt @ JournalError::InDoubt(_)) => {
                self.table.put_environment(&put).await.or(Err(doubt))
            }
            answered => answered,
        }
    }
}

fn tenure(row: &EnvironmentRow) -> Tenure {
    Tenure {
        epoch: row.epoch,
        open: row.mode == Mode::Owned,
    }
}

fn rolled_back(token: Token) -> StoreError {
    let (environment, epoch): (_, Epoch) = (token.environment(), token.epoch());
    let why = alloc::format!(
        "the journal has lost acknowledged commits, as after a restore or a failover to an \
         asynchronous replica: it no longer knows epoch {epoch} of environment {environment}"
    );
    StoreError::new(StoreErrorKind::Lost, why)
}
