//! The resource that charges act on. It never checks for duplicates: only the journal prevents
//! them.

use std::collections::HashSet;

use tidegate::BoxError;
use tidegate::fencing::Token;
use tidegate::journal::{
    FileStore, Finding, Lands, Outcome, Owner, ReconcileError, Reconciler, Unknown,
};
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
    /// Opens the journal and the ledger, and becomes their owner.
    pub(super) async fn take_over(
        service: &mut Service,
        args: &Args,
    ) -> Result<(Self, Owner), BoxError> {
        let lands = Lands::behind_fence();
        let Some(url) = &args.postgres else {
            let journal = FileStore::new(args.state.join("journal"));
            let owner = service.effects(journal, ENVIRONMENT, lands).await?;
            let file = LedgerFile::open(service.runtime(), args.state.join("ledger.txt"))?;
            owner
                .raise_fence(|token| file.clone().raise_fence(token))
                .await?;
            return Ok((Self::File(file), owner));
        };
        let database = Database::new(url)?;
        let owner = service.effects(&database, ENVIRONMENT, lands).await?;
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
    pub(super) async fn look_up(
        &self,
        unknowns: &[Unknown],
    ) -> Result<impl Fn(&Unknown) -> Finding + use<>, BoxError> {
        let ids: HashSet<_> = unknowns
            .iter()
            .map(|unknown| unknown.name().to_owned())
            .collect();
        let found = match self {
            _ if ids.is_empty() => ids,
            Self::File(file) => file.find(ids).await?,
            Self::Table(database, owner) => find_rows(database, owner.token(), ids).await?,
        };
        Ok(
            move |unknown: &Unknown| match found.contains(unknown.name()) {
                true => Finding::applied(""),
                false => Finding::NotFound,
            },
        )
    }
}

/// An id has no spaces.
async fn find_rows(
    database: &Database,
    token: Token,
    ids: HashSet<String>,
) -> Result<HashSet<String>, BoxError> {
    let select = "SELECT string_agg(id, ' ') FROM ledger WHERE id = ANY (string_to_array($1, ' '))";
    let ids = ids.into_iter().collect::<Vec<_>>().join(" ");
    let mut transaction = database.begin(token).await.map_err(|error| match error {
        Error::Fenced(fenced) => ReconcileError::Fenced(fenced).into(),
        error => BoxError::from(error),
    })?;
    let found = transaction.query_text(select, &[&ids]).await?;
    transaction.commit().await?;
    Ok(found
        .iter()
        .flat_map(|ids| ids.split(' '))
        .map(String::from)
        .collect())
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
