//! The journal's store: a row that holds the tail, and a row for each batch.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use tidegate_core::__private::log;
use tidegate_core::Digest;
use tidegate_core::journal::{
    Access, Batch, Damage, Durability, Position, Recovery, Store, StoreError, StoreErrorKind,
    Visitor, WriteError,
};
use tidegate_core::runtime::block_on;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Statement};

use crate::fault::{Fault, column};
use crate::link::connection::{BY_INDEX, Connection, in_order};
use crate::link::dial::Purpose;
use crate::link::endpoint::Endpoint;
use crate::link::former;
use crate::schema;
use crate::sweep::Sweeper;

/// Compares and appends in one statement, so that the tail is locked only while the server is at
/// work.
const APPEND: &str = "
    WITH moved AS (
        UPDATE {schema}.journals SET sequence = $4, head = $5 WHERE id = $1 AND sequence = $2 AND head = $3 RETURNING id
    )
    INSERT INTO {schema}.batches SELECT id, 0, $4, $6 FROM moved
    RETURNING current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'";

/// The tail, beside at most `$3` batches and about 4 MiB from after `$2`.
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

/// A reader holds up nobody, and may be feeding a pager. The limit keeps a forgotten one from
/// holding up vacuuming.
const BEGIN_READ: &str = "
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '10min'";

/// Staging does not wait for the disk: installing counts the rows, and its own commit flushes them.
const STAGE: &str = "
    INSERT INTO {schema}.batches VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING
    RETURNING set_config('synchronous_commit', 'off', true)";

const INSTALL: &str = "
    UPDATE {schema}.journals j SET snapshot = $2, cut = $3
    WHERE id = $1 AND draft = $2 AND cut <= $3
        AND (cut = $3 OR EXISTS (SELECT FROM {schema}.batches WHERE journal = $1 AND part = 0 AND sequence = $3))
        AND (SELECT count(*) FROM {schema}.batches WHERE journal = $1 AND part = $2) = $4
    RETURNING id";

type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// A journal's [`Store`] on PostgreSQL, which any number of processes can have open. Made by
/// [`Database::store`](crate::Database::store).
///
/// ```no_run
/// use tidegate_core::journal::Inspector;
/// use tidegate_postgres::Database;
///
/// let database = Database::new("postgres://app@db.example.com/shop")?;
/// let summary = Inspector::new(database.store()).summarize()?;
/// println!("{} attempts await settling", summary.unknowns().len());
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
pub struct PostgresStore {
    endpoint: Arc<Endpoint>,
    access: Access,
    /// The journal's row, once it is open.
    id: i64,
    session: Option<Session>,
    /// The furthest tail that the server has shown.
    seen: Position,
    /// The tail onto which an append was in doubt. What follows it may be visible and yet not
    /// replicated.
    doubt: Option<Position>,
    draft: Option<Draft>,
    sweeper: Sweeper,
}

struct Session {
    connection: Connection,
    append: Statement,
    page: Statement,
    /// A transaction is open, and holds the tail.
    locked: bool,
}

/// A snapshot being staged.
#[derive(Clone, Copy)]
struct Draft {
    part: i64,
    batches: i64,
}

impl Store for PostgresStore {
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        self.access = access;
        let name = self.endpoint.journal.clone();
        let params: &Params<'_> = &[(&name, Type::TEXT)];
        let find = "SELECT id FROM {schema}.journals WHERE name = $1";
        let mut id = self.number(find, params)?;
        if id.is_none() && access == Access::Create {
            block_on(former::check(&self.endpoint, &self.endpoint.schema, &name))?;
            let create = "INSERT INTO {schema}.journals (name) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id";
            if self.number(create, params)?.is_some() {
                let schema = &self.endpoint.schema;
                log!(
                    INFO,
                    "there was no journal {name:?} in schema {schema:?}, so a new one is created"
                );
            }
            id = self.number(find, params)?;
        }
        self.id = id.ok_or_else(|| {
            let schema = &self.endpoint.schema;
            let why = format!("there is no journal {name:?} in schema {schema:?}");
            self.endpoint.error(StoreErrorKind::NotFound, why)
        })?;
        self.read(0, visit)?;
        Ok(Recovery::new(schema::VERSION))
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        let (id, after) = (self.id, i64::try_from(after).unwrap_or(i64::MAX));
        let first = self.repeatable(async |session| session.first_page(id, after).await);
        let read = first.and_then(|page| self.read_on(page, after, visit));
        if let Some(session) = self.session.as_ref().filter(|session| !session.locked) {
            session.connection.send("ROLLBACK");
        }
        read
    }

    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError> {
        let (id, endpoint) = (self.id, self.endpoint.clone());
        let session = self.session().map_err(WriteError::Refused)?;
        match block_on(session.append(id, batch)) {
            Ok(Some(durability)) => {
                (self.seen, self.doubt) = (batch.position(), None);
                Ok(durability)
            }
            Ok(None) => Err(WriteError::Moved),
            Err(fault) if fault.refusal().is_some() => {
                Err(WriteError::Refused(endpoint.report(fault)))
            }
            Err(fault) => {
                self.doubt = Some(batch.parent());
                Err(WriteError::InDoubt(endpoint.report(fault)))
            }
        }
    }

    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError> {
        let mut draft = match self.draft {
            Some(draft) => draft,
            None => self.begin_draft()?,
        };
        let (id, sequence, bytes) = (self.id, signed(batch.position()), batch.as_bytes());
        let sql = self.endpoint.sql(STAGE);
        let params: &Params<'_> = &[
            (&id, Type::INT8),
            (&draft.part, Type::INT8),
            (&sequence, Type::INT8),
            (&bytes, Type::BYTEA),
        ];
        self.repeatable(async |session| session.connection.query(&sql, params).await)?;
        draft.batches += 1;
        self.draft = Some(draft);
        Ok(())
    }

    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError> {
        let Some(Draft { part, batches }) = self.draft else {
            let why = "there is no snapshot to install";
            let error = self.endpoint.error(StoreErrorKind::Other, why);
            return Err(WriteError::Refused(error));
        };
        let (id, cut) = (self.id, signed(through));
        let params = [&id, &part, &cut, &batches].map(|number| (number as _, Type::INT8));
        match self.number(INSTALL, &params) {
            Ok(Some(_)) => {
                self.draft = None;
                self.sweeper.start(&self.endpoint, id, None);
                Ok(())
            }
            Ok(None) => Err(WriteError::Moved),
            Err(error) => Err(WriteError::InDoubt(error)),
        }
    }

    fn discard_snapshot(&mut self) {
        if let Some(draft) = self.draft.take() {
            self.sweeper
                .start(&self.endpoint, self.id, Some(draft.part));
        }
    }

    fn recover(&mut self) -> Result<(), StoreError> {
        // The read refuses a server that has lost what it acknowledged. The write shows that it
        // takes writes again, and changes nothing.
        self.read(self.seen.sequence(), &mut |_| Ok(ControlFlow::Break(())))?;
        let (id, touch) = (
            self.id,
            "UPDATE {schema}.journals SET name = name WHERE id = $1 RETURNING id",
        );
        self.number(touch, &[(&id, Type::INT8)]).map(drop)
    }

    fn lock_tail(&mut self) -> Result<(), StoreError> {
        let id = self.id;
        let lock = "SELECT FROM {schema}.journals WHERE id = $1 FOR NO KEY UPDATE";
        let lock = self.endpoint.sql(lock);
        let locked = self.repeatable(async |session| {
            let Session { connection, .. } = session;
            let params: &Params<'_> = &[(&id, Type::INT8)];
            if !std::mem::replace(&mut session.locked, true) {
                let client = &connection.client;
                let both = in_order(
                    client.batch_execute("BEGIN"),
                    client.execute_typed(&lock, params),
                );
                connection.run(both).await?;
            }
            Ok(())
        });
        locked.inspect_err(|_| self.unlock_tail())
    }

    fn unlock_tail(&mut self) {
        if let Some(session) = &mut self.session
            && std::mem::take(&mut session.locked)
        {
            session.connection.send("ROLLBACK");
        }
    }

    fn close(&mut self) -> Result<(), StoreError> {
        self.session = None;
        self.sweeper.finish(&self.endpoint);
        Ok(())
    }
}

impl PostgresStore {
    pub(crate) fn new(endpoint: Arc<Endpoint>) -> Self {
        Self {
            endpoint,
            access: Access::Read,
            id: 0,
            session: None,
            seen: Position::ORIGIN,
            doubt: None,
            draft: None,
            sweeper: Sweeper::default(),
        }
    }

    fn session(&mut self) -> Result<&mut Session, StoreError> {
        let kept = self
            .session
            .take()
            .filter(|kept| kept.connection.is_usable());
        let session = match kept {
            Some(session) => session,
            // A schema that vanishes under an open journal must not come back empty.
            None => {
                let create = self.access == Access::Create && self.id == 0;
                block_on(Session::open(&self.endpoint, self.access, create))?
            }
        };
        Ok(self.session.insert(session))
    }

    /// Runs work that can safely run twice, once more on a new connection if the old one turns out
    /// to be broken.
    fn repeatable<T>(
        &mut self,
        work: impl AsyncFn(&mut Session) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let reply = match block_on(work(self.session()?)) {
            Err(fault) if fault.is_disconnection() => block_on(work(self.session()?)),
            reply => reply,
        };
        reply.map_err(|fault| self.endpoint.report(fault.in_own_table()))
    }

    /// Runs a repeatable statement that gives at most one number.
    fn number(&mut self, template: &str, params: &Params<'_>) -> Result<Option<i64>, StoreError> {
        let sql = self.endpoint.sql(template);
        self.repeatable(async |session| {
            let rows = session.connection.query(&sql, params).await?;
            rows.first().map(|row| column(row, 0)).transpose()
        })
    }

    /// Overtakes any other writer's draft, so that abandoned ones cannot pile up.
    fn begin_draft(&mut self) -> Result<Draft, StoreError> {
        let id = self.id;
        let next = "UPDATE {schema}.journals SET draft = draft + 1 WHERE id = $1 RETURNING draft";
        let part = self.number(next, &[(&id, Type::INT8)])?;
        let part = part.ok_or_else(|| self.vanished())?;
        self.sweeper.start(&self.endpoint, id, None);
        Ok(*self.draft.insert(Draft { part, batches: 0 }))
    }

    /// Visits `page` and those after it, which grow as the visitor shows that it wants them.
    fn read_on(
        &mut self,
        mut page: Vec<Row>,
        mut after: i64,
        visit: &mut Visitor<'_>,
    ) -> Result<(), StoreError> {
        let tail = self.tail(&page)?;
        self.settle_doubt(tail)?;
        let mut size = Session::FIRST_PAGE;
        while after < signed(tail) {
            for row in &page {
                let stored = column(row, 2).and_then(|key| Ok((key, column(row, 3)?)));
                let (Some(key), Some(bytes)) =
                    stored.map_err(|fault| self.endpoint.report(fault))?
                else {
                    return Err(self.damaged(after, Damage::CutShort));
                };
                let batch = Batch::parse(bytes).map_err(|damage| self.damaged(key, damage))?;
                let end = batch.position();
                if signed(end) != key || (key >= signed(tail) && end != tail) {
                    return Err(self.damaged(key, Damage::BrokenChain));
                }
                match visit(batch).map_err(|damage| self.damaged(key, damage))? {
                    ControlFlow::Continue(()) if end != tail => after = key,
                    _ => return Ok(()),
                }
            }
            size = (size * 4).min(4096);
            // On the same session or not at all, since the pages share its transaction.
            let next = self.session.as_ref().ok_or_else(|| self.vanished())?;
            page = block_on(next.connection.run(next.page(self.id, after, size)))
                .map_err(|fault| self.endpoint.report(fault))?;
            self.tail(&page)?;
        }
        Ok(())
    }

    /// The journal takes a batch that it reads back for committed, so one in doubt is first made
    /// durable.
    fn settle_doubt(&mut self, tail: Position) -> Result<(), StoreError> {
        if self.doubt.is_some_and(|parent| parent != tail) {
            let endpoint = &*self.endpoint;
            // The store's own session is in the middle of the read.
            let confirm = async {
                let connection = Connection::open(endpoint, Purpose::Write).await?;
                connection.confirm_commits(endpoint).await
            };
            block_on(confirm).map_err(|fault| endpoint.report(fault))?;
            self.doubt = None;
        }
        Ok(())
    }

    /// The tail that a page shows, which must not be behind one that was shown before.
    fn tail(&mut self, page: &[Row]) -> Result<Position, StoreError> {
        let row = page.first().ok_or_else(|| self.vanished())?;
        let stored = column(row, 0).and_then(|sequence| Ok((sequence, column(row, 1)?)));
        let (sequence, head): (i64, &[u8]) = stored.map_err(|fault| self.endpoint.report(fault))?;
        let (Ok(offset), Ok(head)) = (u64::try_from(sequence), head.try_into()) else {
            return Err(self.damaged(sequence, Damage::Malformed));
        };
        let (tail, seen) = (Position::new(offset, Digest::from_bytes(head)), self.seen);
        if tail != seen && offset <= seen.sequence() {
            return Err(self.endpoint.error(
                StoreErrorKind::Damaged { offset },
                format_args!(
                    "journal {:?} has lost acknowledged commits, as after a restore or a failover to an asynchronous \
                     replica: it ends at event {offset}, and no longer holds event {} as it was",
                    self.endpoint.journal,
                    seen.sequence()
                ),
            ));
        }
        self.seen = tail;
        Ok(tail)
    }

    fn damaged(&self, sequence: i64, damage: Damage) -> StoreError {
        let Endpoint { url, journal, .. } = &*self.endpoint;
        let offset = u64::try_from(sequence).unwrap_or(0);
        StoreError::damaged(format_args!("journal {journal:?} in {url}"), offset, damage)
    }

    fn vanished(&self) -> StoreError {
        let why = format!("journal {:?} has been deleted", self.endpoint.journal);
        self.endpoint.error(StoreErrorKind::NotFound, why)
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresStore")
            .field(&self.endpoint)
            .finish()
    }
}

impl Session {
    const FIRST_PAGE: i64 = 4;

    async fn open(endpoint: &Endpoint, access: Access, create: bool) -> Result<Self, StoreError> {
        let purpose = match access {
            Access::Read => Purpose::Read,
            Access::Write | Access::Create => Purpose::Write,
        };
        let report = |fault: Fault| endpoint.report(fault.in_own_table());
        let connection = Connection::open(endpoint, purpose).await.map_err(report)?;
        schema::check(endpoint, &connection, create).await?;
        connection.script(BY_INDEX).await.map_err(report)?;
        let (client, [append, page]) = (
            &connection.client,
            [APPEND, PAGE].map(|sql| endpoint.sql(sql)),
        );
        let both = in_order(client.prepare(&append), client.prepare(&page));
        let (append, page) = connection.run(both).await.map_err(report)?;
        Ok(Self {
            connection,
            append,
            page,
            locked: false,
        })
    }

    /// Begins a read. With the tail locked nothing can change, and otherwise a transaction holds
    /// the view still.
    async fn first_page(&self, id: i64, after: i64) -> Result<Vec<Row>, Fault> {
        let (connection, page) = (&self.connection, self.page(id, after, Self::FIRST_PAGE));
        if self.locked {
            return connection.run(page).await;
        }
        let both = in_order(connection.client.batch_execute(BEGIN_READ), page);
        connection.run(both).await.map(|((), page)| page)
    }

    async fn page(
        &self,
        id: i64,
        after: i64,
        size: i64,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let client = &self.connection.client;
        client.query(&self.page, &[&id, &after, &size]).await
    }

    /// Gives `None` if the tail is elsewhere.
    async fn append(&mut self, id: i64, batch: Batch<'_>) -> Result<Option<Durability>, Fault> {
        let (parent, end) = (batch.parent(), batch.position());
        let (from, to) = (parent.head(), end.head());
        let params: [&(dyn ToSql + Sync); 6] = [
            &id,
            &signed(parent),
            &&from.as_bytes()[..],
            &signed(end),
            &&to.as_bytes()[..],
            &batch.as_bytes(),
        ];
        let (connection, client) = (&self.connection, &self.connection.client);
        let append = client.query(&self.append, &params);
        let rows = if std::mem::take(&mut self.locked) {
            let both = in_order(append, client.batch_execute("COMMIT"));
            connection.run(both).await?.0
        } else {
            connection.run(append).await?
        };
        let flushed = rows.first().map(|row| column(row, 0)).transpose()?;
        Ok(flushed.map(|flushed| match flushed {
            true => Durability::PowerLoss,
            false => Durability::ProcessCrash,
        }))
    }
}

/// A batch's number always fits. No row has the number that stands in for any other.
fn signed(position: Position) -> i64 {
    i64::try_from(position.sequence()).unwrap_or(-1)
}
