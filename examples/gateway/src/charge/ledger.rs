//! The resource that charges act on. It never checks for duplicates: only the journal prevents
//! them.

use std::collections::HashSet;
use std::time::Duration;

use tidegate::BoxError;
use tidegate::fencing::Token;
use tidegate::journal::{FileStore, Finding, Journal, Lands, Outcome, Owner, Reconciler, Unknown};
use tidegate::postgres::{Database, Error};
use tidegate::service::Service;

use super::file::LedgerFile;
use crate::args::Args;

const ENVIRONMENT: &str = "ledger";

#[derive(Clone)]
pub(super) enum Ledger {
    File(LedgerFile),
    /// A table behind the fence, which keeps out an earlier owner that is only paused.
    Table(Database, Owner),
}

impl Ledger {
    /// Opens the journal and the ledger, and becomes their owner or one of their members.
    pub(super) async fn open(
        service: &mut Service,
        args: &Args,
    ) -> Result<(Self, Owner), BoxError> {
        let lands = Lands::behind_fence();
        let Some(url) = &args.postgres else {
            let journal = FileStore::new(args.state.join("journal"));
            let owner = service.effects(journal, ENVIRONMENT, lands).await?;
            let file = LedgerFile::open(service.runtime(), args.state.join("ledger.txt"))?;
            let closing = file.clone();
            service.on_flush("ledger", async move |_| {
                closing.close();
                Ok(())
            });
            if !owner.is_waiting() {
                owner
                    .raise_fence(|token| file.clone().raise_fence(token))
                    .await?;
            }
            return Ok((Self::File(file), owner));
        };
        let lease = Duration::from_millis(args.lease_ms.into());
        let database = Database::builder(url).lease_timeout(lease).build()?;
        let owner = if args.join {
            service.effects(&database, ENVIRONMENT, lands).await?
        } else {
            let journal = Journal::open(database.store()).await?;
            let lease = database.take_over(&journal, ENVIRONMENT).await?;
            service.effects(lease, ENVIRONMENT, lands).await?
        };
        if owner.is_waiting() {
            return Ok((Self::Table(database, owner.clone()), owner));
        }
        match create_table(&database, owner.token()).await {
            Ok(()) | Err(Error::Fenced(_)) => Ok((Self::Table(database, owner.clone()), owner)),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives an error only if the entry may or may not have been written.
    pub(super) async fn append(&self, id: String, token: Token) -> Result<Outcome, BoxError> {
        match self {
            Self::File(file) => file.append(id, token).await,
            Self::Table(database, _) => {
                let insert = "INSERT INTO ledger (id, epoch) VALUES ($1, $2)";
                let inserted = database
                    .execute(token, insert, &[&id, &token.epoch()])
                    .await;
                inserted.map_or_else(Error::into_outcome, |_| Ok(Outcome::applied("")))
            }
        }
    }

    pub(super) fn reconciler(&self, owner: &Owner) -> Reconciler {
        match self.clone() {
            Self::File(file) => Reconciler::new(owner).fence(|token| file.raise_fence(token)),
            Self::Table(..) => Reconciler::new(owner),
        }
    }

    /// Reads the ledger once, and gives what that shows of each of `unknowns`.
    pub(super) async fn look_up(&self, unknowns: &[Unknown]) -> Result<Vec<Finding>, BoxError> {
        let names = || unknowns.iter().map(Unknown::name);
        let ids = names().map(String::from).collect();
        let found = match self {
            Self::File(file) => file.find(ids).await?,
            Self::Table(database, owner) => find_rows(database, owner.token(), ids).await?,
        };
        let finding = |name| match found.contains(name) {
            true => Finding::applied(""),
            false => Finding::NotFound,
        };
        Ok(names().map(finding).collect())
    }
}

/// An id has no spaces.
async fn find_rows(
    database: &Database,
    token: Token,
    ids: HashSet<String>,
) -> Result<HashSet<String>, Error> {
    let select = "SELECT id FROM ledger WHERE id = ANY (string_to_array($1, ' '))";
    let ids = Vec::from_iter(ids).join(" ");
    let rows = database.query(token, select, &[&ids]).await?;
    rows.iter().map(|row| row.get("id")).collect()
}

async fn create_table(database: &Database, token: Token) -> Result<(), Error> {
    let mut transaction = database.begin(token).await?;
    let find = "SELECT to_regclass('ledger')::text";
    if transaction.query_text(find, &[]).await?.is_none() {
        for statement in [
            // Gateways that start together take turns.
            "SELECT pg_advisory_xact_lock(hashtext('gateway ledger'))",
            "CREATE TABLE IF NOT EXISTS ledger (id text, epoch bigint)",
            "CREATE INDEX IF NOT EXISTS ledger_id_idx ON ledger (id)",
        ] {
            transaction.execute(statement, &[]).await?;
        }
    }
    transaction.commit().await
}
