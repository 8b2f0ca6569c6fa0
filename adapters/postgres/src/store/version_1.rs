//! A journal in format version 1, which can only be read: a row that holds the tail, and a row for
//! each batch of the log.

use std::ops::ControlFlow;
use std::sync::Arc;

use tidegate_core::Digest;
use tidegate_core::journal::{
    Access, Batch, Damage, Durability, Position, Recovery, Store, StoreError, StoreErrorKind,
    Visitor, WriteError,
};
use tidegate_core::runtime::block_on;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::columns::signed;
use super::snapshot::BEGIN_READ;
use crate::fault::{Fault, column};
use crate::link::connection::Connection;
use crate::link::dial::Purpose;
use crate::link::endpoint::Endpoint;

/// The tail, beside at most `$3` batches and about 4 MiB from after `$2`. The log is the batches of
/// part `snapshot`, which stand for the events up to `cut`, and then those of part 0.
const PAGE: &str = "
    SELECT j.sequence, j.head, page.sequence, page.bytes
    FROM {schema}.journals j LEFT JOIN LATERAL (
        SELECT sequence, bytes, sum(octet_length(bytes)) OVER (ORDER BY sequence) - octet_length(bytes) AS before
        FROM (
            SELECT b.sequence, b.bytes FROM {schema}.batches b
            WHERE b.journal = j.id AND b.part = CASE WHEN $2 < j.cut THEN j.snapshot ELSE 0 END AND b.sequence > $2
            ORDER BY b.sequence LIMIT $3
        ) next
    ) page ON page.before < 4194304
    WHERE j.id = $1 ORDER BY page.sequence";

/// Every read sees the journal as it was at the opening.
pub(super) struct Log {
    connection: Option<Connection>,
    purpose: Purpose,
    /// Its row in `journals`.
    id: i64,
    endpoint: Arc<Endpoint>,
}

impl Log {
    pub(super) fn new(endpoint: Arc<Endpoint>, purpose: Purpose, id: i64) -> Self {
        Self {
            connection: None,
            purpose,
            id,
            endpoint,
        }
    }

    async fn page(&mut self, after: i64, size: i64) -> Result<Vec<Row>, Fault> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let connection = Connection::open(&self.endpoint, self.purpose).await?;
                let by_index = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off";
                let begin = format!("{BEGIN_READ}; {by_index}; SET LOCAL jit = off");
                connection.script(&begin).await?;
                none.insert(connection)
            }
        };
        let params = [&self.id, &after, &size].map(|number| (number as _, Type::INT8));
        connection.query(&self.endpoint.sql(PAGE), &params).await
    }

    fn tail(&self, page: &[Row]) -> Result<Position, StoreError> {
        let row = page.first().ok_or_else(|| {
            let why = format!("journal {:?} has been deleted", self.endpoint.journal);
            self.endpoint.error(StoreErrorKind::NotFound, why)
        })?;
        let stored = column(row, 0).and_then(|sequence| Ok((sequence, column(row, 1)?)));
        let (sequence, head): (i64, &[u8]) = stored.map_err(|fault| self.endpoint.report(fault))?;
        match (u64::try_from(sequence), head.try_into()) {
            (Ok(sequence), Ok(head)) => Ok(Position::new(sequence, Digest::from_bytes(head))),
            _ => Err(self.damaged(sequence, Damage::Malformed)),
        }
    }

    fn damaged(&self, sequence: i64, damage: Damage) -> StoreError {
        let Endpoint { url, journal, .. } = &*self.endpoint;
        let offset = u64::try_from(sequence).unwrap_or(0);
        StoreError::damaged(format_args!("journal {journal:?} in {url}"), offset, damage)
    }

    fn read_only(&self) -> StoreError {
        let why = "a journal in format version 1 can only be read";
        self.endpoint.error(StoreErrorKind::Other, why)
    }
}

impl Store for Log {
    fn open(&mut self, _: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        self.read(0, visit).map(|()| Recovery::new(1))
    }

    /// Pages grow as the visitor shows that it wants them.
    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        let (mut after, mut size) = (i64::try_from(after).unwrap_or(i64::MAX), 1);
        loop {
            size = (size * 4).min(4096);
            let page = block_on(self.page(after, size));
            let page = page.map_err(|fault| self.endpoint.report(fault.in_own_table()))?;
            let tail = self.tail(&page)?;
            if after >= signed(tail.sequence()) {
                return Ok(());
            }
            for row in &page {
                let stored = column(row, 2).and_then(|key| Ok((key, column(row, 3)?)));
                let (Some(key), Some(bytes)) = stored.map_err(|it| self.endpoint.report(it))?
                else {
                    return Err(self.damaged(after, Damage::CutShort));
                };
                let batch = Batch::parse(bytes).map_err(|damage| self.damaged(key, damage))?;
                let end = batch.position();
                if signed(end.sequence()) != key || (key >= signed(tail.sequence()) && end != tail)
                {
                    return Err(self.damaged(key, Damage::BrokenChain));
                }
                match visit(batch).map_err(|damage| self.damaged(key, damage))? {
                    ControlFlow::Continue(()) if end != tail => after = key,
                    _ => return Ok(()),
                }
            }
        }
    }

    fn append(&mut self, _: Batch<'_>) -> Result<Durability, WriteError> {
        Err(WriteError::Refused(self.read_only()))
    }

    fn stage_snapshot(&mut self, _: Batch<'_>) -> Result<(), StoreError> {
        Err(self.read_only())
    }

    fn install_snapshot(&mut self, _: Position) -> Result<(), WriteError> {
        Err(WriteError::Refused(self.read_only()))
    }

    fn discard_snapshot(&mut self) {}
}

impl Drop for Log {
    fn drop(&mut self) {
        if let Some(connection) = &self.connection {
            connection.send("ROLLBACK");
        }
    }
}
