//! Finding the schema, creating it, and checking its version.

use tidegate_core::Digest;
use tidegate_core::journal::{StoreError, StoreErrorKind};
use tokio_postgres::types::Type;

use crate::connection::Connection;
use crate::database::Shared;
use crate::fault::{Fault, column};

pub(crate) const VERSION: u32 = 1;

/// Checks the schema's version, after creating the schema if there is none and `create` allows it.
pub(crate) async fn check(
    shared: &Shared,
    connection: &Connection,
    create: bool,
) -> Result<(), StoreError> {
    let report = |fault: Fault| shared.report(fault.in_own_table());
    if !find(shared, connection).await.map_err(report)?.has_version {
        if !create {
            return Err(shared.error(
                StoreErrorKind::NotFound,
                format_args!("there is no journal in schema {:?}", shared.schema),
            ));
        }
        install(shared, connection).await.map_err(report)?;
    }
    let select = shared.sql("SELECT version FROM {schema}.tidegate_version");
    let rows = connection.query(&select, &[]).await.map_err(report)?;
    let version = match &rows[..] {
        [row] => column::<i32>(row, 0).map_err(report)?,
        _ => 0,
    };
    match u32::try_from(version) {
        Ok(VERSION) => Ok(()),
        Ok(found) if found > VERSION => Err(shared.error(
            StoreErrorKind::NewerFormat {
                found,
                supported: VERSION,
            },
            format_args!(
                "schema {:?} has format version {found}, but this release reads only up to version {VERSION}",
                shared.schema
            ),
        )),
        _ => Err(shared.error(
            StoreErrorKind::NotAJournal,
            format_args!("schema {:?} has no valid format version", shared.schema),
        )),
    }
}

/// The key of an advisory lock. Releases that run side by side must agree on it.
pub(crate) fn lock_key(name: &str) -> i64 {
    let mut key = [0; 8];
    key.copy_from_slice(&Digest::of(name.as_bytes()).as_bytes()[..8]);
    i64::from_be_bytes(key)
}

struct Found {
    has_schema: bool,
    has_version: bool,
}

/// Reads the catalogue's tables, which unlike its caches show what was committed while we waited for a lock.
async fn find(shared: &Shared, connection: &Connection) -> Result<Found, Fault> {
    let select = "
        SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'tidegate_version')
        FROM pg_namespace n WHERE nspname = $1";
    let rows = connection
        .query(select, &[(&shared.schema, Type::TEXT)])
        .await?;
    Ok(Found {
        has_schema: !rows.is_empty(),
        has_version: rows.first().map_or(Ok(false), |row| column(row, 0))?,
    })
}

async fn install(shared: &Shared, connection: &Connection) -> Result<(), Fault> {
    let key = lock_key(&format!("tidegate schema {}", shared.schema));
    connection.script("BEGIN").await?;
    connection
        .query("SELECT pg_advisory_xact_lock($1)", &[(&key, Type::INT8)])
        .await?;
    let found = find(shared, connection).await?;
    // `IF NOT EXISTS` would demand the right to create schemas even of a role that was given one.
    if !found.has_schema {
        connection
            .script(&shared.sql("CREATE SCHEMA {schema}"))
            .await?;
    }
    if !found.has_version {
        connection
            .script(&include_str!("schema.sql").replace("{schema}", &shared.schema))
            .await?;
    }
    connection.script("COMMIT").await
}
