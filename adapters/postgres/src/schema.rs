//! Finding the schema, creating it, and checking its version.

use tidegate_core::journal::{StoreError, StoreErrorKind};
use tokio_postgres::types::Type;

use crate::fault::{Fault, column};
use crate::link::connection::{Connection, lock_key};
use crate::link::endpoint::Endpoint;

pub(crate) const VERSION: u32 = 1;

/// Checks the schema's version, after creating the schema if there is none and `create` allows it.
pub(crate) async fn check(
    endpoint: &Endpoint,
    connection: &Connection,
    create: bool,
) -> Result<(), StoreError> {
    let report = |fault: Fault| endpoint.report(fault.in_own_table());
    if !find(endpoint, connection)
        .await
        .map_err(report)?
        .has_version
    {
        if !create {
            return Err(endpoint.error(
                StoreErrorKind::NotFound,
                format_args!("there is no journal in schema {:?}", endpoint.schema),
            ));
        }
        install(endpoint, connection).await.map_err(report)?;
    }
    let select = endpoint.sql("SELECT version FROM {schema}.tidegate_version");
    let rows = connection.query(&select, &[]).await.map_err(report)?;
    let version = match &rows[..] {
        [row] => column::<i32>(row, 0).map_err(report)?,
        _ => 0,
    };
    match u32::try_from(version) {
        Ok(VERSION) => Ok(()),
        Ok(found) if found > VERSION => Err(endpoint.error(
            StoreErrorKind::NewerFormat {
                found,
                supported: VERSION,
            },
            format_args!(
                "schema {:?} has format version {found}, but this release reads only up to version {VERSION}",
                endpoint.schema
            ),
        )),
        _ => Err(endpoint.error(
            StoreErrorKind::NotAJournal,
            format_args!("schema {:?} has no valid format version", endpoint.schema),
        )),
    }
}

struct Found {
    has_schema: bool,
    has_version: bool,
}

/// Reads the catalogue's tables, which unlike its caches show what was committed while we waited
/// for a lock.
async fn find(endpoint: &Endpoint, connection: &Connection) -> Result<Found, Fault> {
    let select = "
        SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'tidegate_version')
        FROM pg_namespace n WHERE nspname = $1";
    let rows = connection
        .query(select, &[(&endpoint.schema, Type::TEXT)])
        .await?;
    Ok(Found {
        has_schema: !rows.is_empty(),
        has_version: rows.first().map_or(Ok(false), |row| column(row, 0))?,
    })
}

async fn install(endpoint: &Endpoint, connection: &Connection) -> Result<(), Fault> {
    let key = lock_key(&format!("tidegate schema {}", endpoint.schema));
    connection.script("BEGIN").await?;
    connection
        .query("SELECT pg_advisory_xact_lock($1)", &[(&key, Type::INT8)])
        .await?;
    let found = find(endpoint, connection).await?;
    // `IF NOT EXISTS` would demand the right to create schemas even of a role that was given one.
    if !found.has_schema {
        connection
            .script(&endpoint.sql("CREATE SCHEMA {schema}"))
            .await?;
    }
    if !found.has_version {
        connection
            .script(&include_str!("schema.sql").replace("{schema}", &endpoint.schema))
            .await?;
    }
    connection.script("COMMIT").await
}
