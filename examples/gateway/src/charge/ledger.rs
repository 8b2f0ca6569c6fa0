//! The resource that charges act on. It never checks for duplicates: only the journal prevents them.

use std::sync::Arc;

use tidegate::BoxError;
use tidegate::fencing::Token;
use tidegate::journal::{Journal, Outcome, Owner};
use tidegate::postgres::{Database, Error, Lease};
use tidegate::service::Service;

use super::file::LedgerFile;
use crate::args::Args;

const ENVIRONMENT: &str = "ledger";

#[derive(Clone)]
pub(super) enum Ledger {
    File(LedgerFile),
    /// A table behind the fence, which keeps out an earlier owner that is only paused.
    Table(Database, Arc<Lease>),
}

impl Ledger {
    /// Opens the journal and the ledger, and becomes their owner.
    pub(super) async fn take_over(
        service: &mut Service,
        args: &Args,
    ) -> Result<(Self, Owner), BoxError> {
        let Some(url) = &args.postgres else {
            let journal = service.journal(args.state.join("journal")).await?;
            let owner = journal.claim(ENVIRONMENT).await?;
            let file = LedgerFile::open(service.runtime(), args.state.join("ledger.txt"))?;
            return Ok((Self::File(file), owner));
        };
        let database = Database::new(url)?;
        let journal = Journal::open(database.store()).await?;
        service.close_last(&journal);
        let lease = database.take_over(&journal, ENVIRONMENT).await?;
        let owner = lease.owner().clone();
        match create_table(&database, owner.token()).await {
            Ok(()) | Err(Error::Fenced(_)) => Ok((Self::Table(database, Arc::new(lease)), owner)),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives an error only if the entry may or may not have been written.
    pub(super) async fn append(&self, id: String, token: Token) -> Result<Outcome, BoxError> {
        match self {
            Self::File(file) => file.append(id, token).await?,
            Self::Table(database, _) => {
                let insert = "INSERT INTO ledger (id, epoch) VALUES ($1, $2)";
                if let Err(error) = database
                    .execute(token, insert, &[&id, &token.epoch()])
                    .await
                {
                    return error.into_outcome();
                }
            }
        }
        Ok(Outcome::applied(""))
    }

    pub(super) async fn contains(&self, id: String) -> Result<bool, BoxError> {
        match self {
            Self::File(file) => file.contains(id).await,
            Self::Table(database, lease) => {
                let (token, select) = (lease.owner().token(), "SELECT FROM ledger WHERE id = $1");
                Ok(database.execute(token, select, &[&id]).await? > 0)
            }
        }
    }
}

/// Behind the fence, gateways that start together cannot both be creating it.
async fn create_table(database: &Database, token: Token) -> Result<(), Error> {
    let mut transaction = database.begin(token).await?;
    if transaction
        .query_text("SELECT to_regclass('ledger')::text", &[])
        .await?
        .is_none()
    {
        transaction
            .execute("CREATE TABLE ledger (id text, epoch bigint)", &[])
            .await?;
        transaction
            .execute("CREATE INDEX ON ledger (id)", &[])
            .await?;
    }
    transaction.commit().await
}
