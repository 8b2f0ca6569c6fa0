//! Reading a whole journal as it was at one moment, a page at a time.

use std::sync::Arc;
use std::vec;

use tidegate_core::__private::table::{Row, Snapshot};
use tidegate_core::journal::{JournalError, StoreErrorKind};
use tidegate_core::runtime::block_on;
use tokio_postgres::types::Type;

use super::columns::{self, ENVIRONMENTS, ROW};
use crate::fault::Fault;
use crate::link::connection::{Connection, LONG, Params};
use crate::link::dial::Purpose;
use crate::link::endpoint::Endpoint;

/// A reader holds up nobody, and may be feeding a pager. The limit keeps a forgotten one from
/// holding up vacuuming.
pub(super) const BEGIN_READ: &str = "
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = '10min'; SET LOCAL statement_timeout = '1h'";

/// About how much a page holds.
const PAGE_BYTES: usize = 4 << 20;

pub(super) async fn begin(
    endpoint: &Arc<Endpoint>,
    purpose: Purpose,
    journal: i32,
) -> Result<Snapshot, Fault> {
    let connection = Connection::open(endpoint, purpose).await?;
    connection.script(BEGIN_READ).await?;
    let params: &Params<'_> = &[(&endpoint.journal, Type::TEXT), (&None::<&str>, Type::TEXT)];
    let rows = connection
        .query(&endpoint.sql(ENVIRONMENTS), params)
        .await?;
    let (header, environments) = columns::environments(&rows)?.ok_or_else(|| {
        let why = format!("journal {:?} has been deleted", endpoint.journal);
        Fault::Known(StoreErrorKind::Lost, why)
    })?;
    let declare = endpoint.sql(&format!(
        "DECLARE rows NO SCROLL CURSOR FOR
         SELECT {ROW} FROM {{schema}}.actions WHERE journal = {journal} ORDER BY sequence"
    ));
    connection.script(&declare).await?;
    let rows = Box::new(Pages {
        connection,
        page: Vec::new().into_iter(),
        next_len: 16,
        endpoint: endpoint.clone(),
    });
    Ok(Snapshot {
        header,
        environments,
        rows,
    })
}

struct Pages {
    connection: Connection,
    page: vec::IntoIter<tokio_postgres::Row>,
    next_len: usize,
    endpoint: Arc<Endpoint>,
}

impl Pages {
    fn read(&mut self) -> Result<Option<Row>, Fault> {
        if self.page.len() == 0 {
            let (client, fetch) = (
                &self.connection.client,
                format!("FETCH {} rows", self.next_len),
            );
            let fetched = async { client.query_typed(&fetch, &[]).await.map_err(Fault::Client) };
            // The first page waits for the sort.
            let page = block_on(self.connection.run_within(LONG, fetched))?;
            let longest = page.iter().map(|row| row.raw_size_bytes()).max();
            self.next_len = (PAGE_BYTES / longest.unwrap_or(1).max(1)).clamp(1, 1024);
            self.page = page.into_iter();
        }
        self.page.next().as_ref().map(columns::row).transpose()
    }
}

impl Iterator for Pages {
    type Item = Result<Row, JournalError>;

    fn next(&mut self) -> Option<Self::Item> {
        let read = self.read();
        read.map_err(|it| self.endpoint.report(it).into())
            .transpose()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.connection.send("ROLLBACK");
    }
}
