//! Deleting the batches that no reader will be shown again.
//!
//! Installing a snapshot changes one row. What it replaces is deleted here, a little at a time and
//! on another connection, so that commits do not wait. What one sweep misses, the next finds.

use std::sync::Arc;

use tidegate_core::runtime::block_on;
use tokio_postgres::types::Type;

use tidegate_core::__private::{Chain, log};

use crate::fault::Fault;
use crate::link::connection::{BY_INDEX, Connection};
use crate::link::dial::Purpose;
use crate::link::driver::{Task, within};
use crate::link::endpoint::Endpoint;

const RETIRE: &str = "UPDATE {schema}.journals SET draft = draft + 1 WHERE id = $1 AND draft = $2";

/// The log up to the cut, and the parts on either side of the snapshot. A row that is in one of
/// these stays in it.
const GARBAGE: [&str; 3] = [
    "b.part = 0 AND b.sequence <= j.cut",
    "b.part > 0 AND b.part < j.snapshot",
    "b.part > j.snapshot AND b.part < j.draft",
];
const ROWS_AT_ONCE: i64 = 2000;

/// Dropping it stops the sweep.
#[derive(Default)]
pub(crate) struct Sweeper(Option<Task<()>>);

impl Sweeper {
    /// Sweeps afresh, after giving up the `abandoned` draft.
    pub(crate) fn start(&mut self, endpoint: &Arc<Endpoint>, journal: i64, abandoned: Option<i64>) {
        let owned = endpoint.clone();
        self.0 = Some(endpoint.driver.spawn(async move {
            if let Err(fault) = sweep(&owned, journal, abandoned).await {
                log!(
                    WARN,
                    error = Chain(&owned.report(fault)),
                    "replaced batches are left for the next compaction"
                );
            }
        }));
    }

    /// Gives a sweep under way the time of one statement to end.
    pub(crate) fn finish(&mut self, endpoint: &Endpoint) {
        if let Some(task) = self.0.take() {
            let _left_for_the_next = block_on(within(endpoint.limits.statement, task.join()));
        }
    }
}

async fn sweep(endpoint: &Endpoint, journal: i64, abandoned: Option<i64>) -> Result<(), Fault> {
    let connection = Connection::open(endpoint, Purpose::Write).await?;
    connection.script(BY_INDEX).await?;
    let execute = async |sql: &str, number: i64| {
        let params = [&journal, &number].map(|number| (number as _, Type::INT8));
        connection
            .run(connection.client.execute_typed(sql, &params))
            .await
    };
    if let Some(part) = abandoned {
        execute(&endpoint.sql(RETIRE), part).await?;
    }
    for garbage in GARBAGE {
        let delete = endpoint.sql(&format!(
            "DELETE FROM {{schema}}.batches WHERE ctid = ANY (ARRAY(
                SELECT found.ctid FROM {{schema}}.journals j, LATERAL (
                    SELECT b.ctid FROM {{schema}}.batches b WHERE b.journal = j.id AND {garbage}
                    LIMIT $2
                ) found WHERE j.id = $1
            ))"
        ));
        while execute(&delete, ROWS_AT_ONCE).await? > 0 {}
    }
    Ok(())
}
