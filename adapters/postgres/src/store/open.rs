//! Finding a journal in its schema, creating it, or taking it from the first release.

use tidegate_core::__private::log;
use tidegate_core::fencing::JournalId;
use tidegate_core::journal::{Access, StoreError, StoreErrorKind};
use tokio_postgres::types::Type;

use crate::fault::{Fault, column};
use crate::link::connection::Connection;
use crate::link::endpoint::Endpoint;
use crate::link::former;
use crate::schema::{self, Layout};

/// The update waits for an append that is under way, and a trigger refuses every later one.
const FREEZE: &str = "
    WITH frozen AS (UPDATE {schema}.journals SET draft = -1 WHERE name = $1 AND draft <> -1)
    INSERT INTO {schema}.registry (name, id, state) VALUES ($1, $2, 'migrating') ON CONFLICT DO NOTHING";

pub(super) enum Located {
    /// With its number in `registry`.
    Rows(i32),
    /// With its number in `journals`, and in `registry` if it is being migrated.
    Log(i64, Option<i32>),
}

pub(super) async fn locate(
    endpoint: &Endpoint,
    connection: &Connection,
    access: Access,
    fresh: JournalId,
) -> Result<Located, StoreError> {
    let report = |fault: Fault| endpoint.report(fault.in_own_table());
    let layout = schema::find(endpoint, connection).await?;
    let found = look(endpoint, connection, layout).await.map_err(report)?;
    match (found, access) {
        (Some(found), Access::Read) => return Ok(found),
        (Some(found @ Located::Rows(_)), _) => {
            if layout == Layout::Both {
                schema::retire(endpoint, connection).await.map_err(report)?;
            }
            return Ok(found);
        }
        (Some(Located::Log(..)), _) => {
            schema::ensure(endpoint, connection).await?;
            let (sql, id) = (endpoint.sql(FREEZE), fresh.to_string());
            let params = [&endpoint.journal, &id].map(|text| (text as _, Type::TEXT));
            match connection.call(&sql, &params).await {
                // Somebody else has migrated it meanwhile, and dropped the table.
                Err(fault) if is_missing_table(&fault) => {}
                frozen => drop(frozen.map_err(report)?),
            }
        }
        (None, Access::Create) => {
            if let Err(refusal) = former::check(endpoint, &endpoint.schema, &endpoint.journal).await
            {
                // The other name may lead here too, to a journal that a rival has just created.
                let layout = schema::find(endpoint, connection).await?;
                let found = look(endpoint, connection, layout).await.map_err(report)?;
                return found
                    .filter(|it| matches!(it, Located::Rows(_)))
                    .ok_or(refusal);
            }
            // Before the schema is touched, so that a mistyped name upgrades nothing.
            if layout != Layout::Nothing {
                let others = connection
                    .call(
                        &other_journal(endpoint, layout),
                        &[(&endpoint.journal, Type::TEXT)],
                    )
                    .await;
                refuse_a_second(endpoint, &others.map_err(report)?).map_err(report)?;
            }
            let layout = schema::ensure(endpoint, connection).await?;
            let created = create(endpoint, connection, layout, fresh).await;
            if created.is_err() {
                connection.send("ROLLBACK");
            }
            created.map_err(report)?;
        }
        (None, _) => return Err(missing(endpoint)),
    }
    let layout = schema::find(endpoint, connection).await?;
    let found = look(endpoint, connection, layout).await.map_err(report)?;
    found.ok_or_else(|| missing(endpoint))
}

async fn look(
    endpoint: &Endpoint,
    connection: &Connection,
    layout: Layout,
) -> Result<Option<Located>, Fault> {
    let params = [(&endpoint.journal as _, Type::TEXT)];
    let registered = async || -> Result<Option<(i32, bool)>, Fault> {
        let select = "SELECT number, state = 'migrating' FROM {schema}.registry WHERE name = $1";
        let rows = connection.call(&endpoint.sql(select), &params).await?;
        let row = rows
            .first()
            .map(|row| Ok((column(row, 0)?, column(row, 1)?)));
        row.transpose()
    };
    let migrating = match layout {
        Layout::Nothing => return Ok(None),
        Layout::Logs => None,
        Layout::Both | Layout::Rows => match registered().await? {
            Some((number, false)) => return Ok(Some(Located::Rows(number))),
            None if layout == Layout::Rows => return Ok(None),
            migrating => migrating.map(|(number, _)| number),
        },
    };
    let select = endpoint.sql("SELECT id FROM {schema}.journals WHERE name = $1");
    match connection.call(&select, &params).await {
        // Its migration has ended meanwhile.
        Err(fault) if is_missing_table(&fault) => {
            Ok(registered().await?.map(|(number, _)| Located::Rows(number)))
        }
        rows => {
            let id = rows?.first().map(|row| column(row, 0)).transpose()?;
            Ok(id.map(|id| Located::Log(id, migrating)))
        }
    }
}

async fn create(
    endpoint: &Endpoint,
    connection: &Connection,
    layout: Layout,
    id: JournalId,
) -> Result<(), Fault> {
    let text = id.to_string();
    let params = [&endpoint.journal, &text].map(|text| (text as _, Type::TEXT));
    schema::lock(endpoint, connection).await?;
    let others = other_journal(endpoint, layout);
    refuse_a_second(endpoint, &connection.query(&others, &params[..1]).await?)?;
    // The first release may have created it since it was looked for, and cannot from now on.
    let unless = match layout {
        Layout::Both => "WHERE NOT EXISTS (SELECT FROM {schema}.journals WHERE name = $1)",
        _ => "",
    };
    let insert = endpoint.sql(&format!(
        "INSERT INTO {{schema}}.registry (name, id, state) SELECT $1, $2, 'live' {unless}
         ON CONFLICT DO NOTHING RETURNING number"
    ));
    let created = connection.query(&insert, &params).await?;
    connection.script("COMMIT").await?;
    if !created.is_empty() {
        let (name, schema) = (&endpoint.journal, &endpoint.schema);
        log!(
            INFO,
            "there was no journal {name:?} in schema {schema:?}, so a new one is created, with the id {id}"
        );
    }
    Ok(())
}

/// The statement that names another journal in the schema, unless `$1` is there too.
fn other_journal(endpoint: &Endpoint, layout: Layout) -> String {
    let names = match layout {
        Layout::Logs => "SELECT name FROM {schema}.journals",
        Layout::Both => {
            "SELECT name FROM {schema}.journals UNION SELECT name FROM {schema}.registry"
        }
        Layout::Nothing | Layout::Rows => "SELECT name FROM {schema}.registry",
    };
    endpoint.sql(&format!(
        "SELECT min(name) FROM ({names}) names HAVING bool_and(name <> $1)"
    ))
}

fn refuse_a_second(endpoint: &Endpoint, others: &[tokio_postgres::Row]) -> Result<(), Fault> {
    let Some(other) = others.first().filter(|_| !endpoint.url.may_add_journal) else {
        return Ok(());
    };
    let (name, schema, other) = (
        &endpoint.journal,
        &endpoint.schema,
        column::<&str>(other, 0)?,
    );
    let why = format!(
        "there is no journal {name:?} in schema {schema:?}, which holds {other:?}; a new journal \
         would run everything again, so ask for one with `add_journal` if that is meant"
    );
    Err(Fault::Known(StoreErrorKind::NotFound, why))
}

fn is_missing_table(fault: &Fault) -> bool {
    fault
        .refusal()
        .is_some_and(|it| it.code().code() == "42P01")
}

fn missing(endpoint: &Endpoint) -> StoreError {
    let (name, schema) = (&endpoint.journal, &endpoint.schema);
    let why = format!("there is no journal {name:?} in schema {schema:?}");
    endpoint.error(StoreErrorKind::NotFound, why)
}
