//! Raising the fence, and writing behind it.

use std::fmt;
use std::sync::Arc;

use tidegate_core::__private::log;
use tidegate_core::fencing::{Epoch, Fenced, Token};
use tidegate_core::journal::{Owner, StoreErrorKind};
use tidegate_core::runtime::Threads;
use tidegate_core::time::{Clock, Timer};
use tokio_postgres::types::Type;

use crate::database::Database;
use crate::error::Error;
use crate::fault::{Fault, column};
use crate::link::connection::{Connection, in_order};
use crate::link::dial::{BACKOFF, Purpose};
use crate::link::endpoint::{Endpoint, millis};
use crate::link::pool::{Pool, Pooled};
use crate::param::{Param, Text};
use crate::schema;

/// The SQLSTATE with which the fence refuses an older epoch. The detail is the current one.
const SUPERSEDED: &str = "TG001";

impl Database {
    /// Waits out the transactions that are past the fence, and from then on lets only `owner`'s
    /// epoch pass.
    ///
    /// After the [idle timeout](crate::DatabaseBuilder::idle_timeout) it ends the sessions of those
    /// that remain. That takes membership of their role or of `pg_signal_backend`. Without it, the
    /// wait goes on until the statement's limit.
    ///
    /// [`take_over`](Self::take_over) does this for you. Call it yourself after a plain claim, or
    /// where the tables to guard are not in the journal's database.
    ///
    /// # Errors
    ///
    /// [`Error::Fenced`] if a later owner has raised it already.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may leave the fence raised, and it can be raised again.
    pub async fn raise_fence(&self, owner: &Owner) -> Result<(), Error> {
        owner.raise_fence(|token| self.raise_to(token)).await
    }

    pub(crate) async fn raise_to(&self, token: Token) -> Result<(), Error> {
        let endpoint = &*self.endpoint;
        let mut repeated = false;
        loop {
            // Not from the pool, which the transactions to be waited out may have emptied.
            let connection = Connection::open(endpoint, Purpose::Write).await;
            let connection = connection.map_err(|fault| endpoint.report(fault))?;
            schema::check(endpoint, &connection, true).await?;
            let (sql, args) = call("raise_fence", endpoint, token);
            match connection.query(&sql, &Text::bind(&args)).await {
                Ok(_) => return Ok(()),
                Err(fault) if fault.is_disconnection() && !repeated => repeated = true,
                Err(fault) => {
                    return Err(superseded(&fault, token)
                        .map_or_else(|| endpoint.report(fault).into(), Error::Fenced));
                }
            }
        }
    }

    /// Begins a transaction behind the fence. No later owner's takeover completes until it has
    /// ended.
    ///
    /// # Errors
    ///
    /// [`Error::Fenced`] if a later owner has raised the fence, or [`Error::Statement`] with the
    /// code `TG002` if it has not been raised to this token.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn begin(&self, token: Token) -> Result<Transaction, Error> {
        let endpoint = &self.endpoint;
        let mut repeated = false;
        loop {
            let connection = Pooled::take(&self.pool).await;
            let mut transaction = Transaction {
                connection: connection.map_err(|fault| endpoint.report(fault))?,
                state: State::Open,
                id: String::new(),
            };
            let connection = &transaction.connection;
            let client = &connection.client;
            let (sql, args) = call("fence", endpoint, token);
            let params = Text::bind(&args);
            let both = in_order(
                client.batch_execute("BEGIN"),
                client.query_typed_one(&sql, &params),
            );
            let passed = connection
                .run(both)
                .await
                .and_then(|((), row)| column(&row, 0));
            if passed.as_ref().is_err_and(Fault::ends_session) {
                self.pool.clear();
            }
            match passed {
                Ok(id) => {
                    transaction.id = id;
                    return Ok(transaction);
                }
                Err(fault) if fault.is_disconnection() && !repeated => repeated = true,
                Err(fault) => {
                    return Err(superseded(&fault, token)
                        .map_or_else(|| failure(endpoint, fault), Error::Fenced));
                }
            }
        }
    }

    /// Runs one statement in a [transaction](Self::begin) of its own, and gives the number of rows
    /// that it changed or selected.
    ///
    /// # Errors
    ///
    /// Nothing was written, except perhaps after [`Error::InDoubt`]. An effect can return
    /// [`Error::into_outcome`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future rolls the transaction back, unless its commit has been sent.
    pub async fn execute(
        &self,
        token: Token,
        sql: &str,
        params: &[&dyn Param],
    ) -> Result<u64, Error> {
        let mut transaction = self.begin(token).await?;
        let rows = transaction.execute(sql, params).await?;
        transaction.commit().await.map(|()| rows)
    }
}

/// A transaction that has passed the fence. Dropping it rolls it back.
///
/// The server ends it if it sits idle for the [idle timeout](crate::DatabaseBuilder::idle_timeout).
/// Its statements must not end it themselves, since what follows a `COMMIT` is not fenced. For
/// typed rows and values, use your own driver and call the SQL function `fence`.
///
/// ```no_run
/// # async fn run(database: tidegate_postgres::Database, token: tidegate_core::fencing::Token)
/// # -> Result<(), tidegate_postgres::Error> {
/// let mut transaction = database.begin(token).await?;
/// let take = "UPDATE accounts SET cents = cents - $2 WHERE id = $1 RETURNING cents::text";
/// if let Some(left) = transaction.query_text(take, &[&"ada", &1250]).await? {
///     transaction.execute("INSERT INTO statements VALUES ($1, $2)", &[&"ada", &left]).await?;
/// }
/// transaction.commit().await
/// # }
/// ```
#[must_use = "a transaction is rolled back unless it is committed"]
pub struct Transaction {
    connection: Pooled,
    state: State,
    /// The server's number for it.
    id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Open,
    /// The server would answer a commit by rolling back, and call that success.
    Failed,
    Ended,
}

impl Transaction {
    /// Runs one statement, and gives the number of rows that it changed or selected.
    ///
    /// # Cancel safety
    ///
    /// After an error, or if the future is dropped, the transaction can no longer commit.
    pub async fn execute(&mut self, sql: &str, params: &[&dyn Param]) -> Result<u64, Error> {
        let texts = Text::all(params);
        self.start()?;
        let (connection, params) = (&self.connection, Text::bind(&texts));
        let rows = connection
            .run(connection.client.execute_typed(sql, &params))
            .await;
        self.finish(rows)
    }

    /// Runs one statement, and gives the first column of its first row, unless that is null or
    /// there is no row. The column must be text: cast any other with `::text`.
    ///
    /// # Cancel safety
    ///
    /// After an error, or if the future is dropped, the transaction can no longer commit.
    pub async fn query_text(
        &mut self,
        sql: &str,
        params: &[&dyn Param],
    ) -> Result<Option<String>, Error> {
        let texts = Text::all(params);
        self.start()?;
        let rows = self.connection.query(sql, &Text::bind(&texts)).await;
        self.finish(rows.and_then(|rows| rows.first().map_or(Ok(None), |row| column(row, 0))))
    }

    /// Commits.
    ///
    /// # Errors
    ///
    /// If the reply is lost, the server is asked what became of the transaction. That leaves
    /// [`Error::InDoubt`] only if it cannot be reached, has restarted meanwhile, or cannot get the
    /// commit to a synchronous standby. After any other error, nothing was committed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future once it has been polled loses only the answer.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.start()?;
        let (connection, endpoint) = (&self.connection, &self.connection.pool.endpoint);
        if !connection.is_usable() {
            let why = "the connection was closed before the commit, perhaps for sitting idle";
            return Err(endpoint.error(StoreErrorKind::Unavailable, why).into());
        }
        self.state = State::Ended;
        let fault = match connection.script("COMMIT").await {
            Ok(()) => return Ok(()),
            Err(fault) if fault.rules_out_commit() => return Err(failure(endpoint, fault)),
            Err(fault) => fault,
        };
        let (pool, run) = (
            connection.pool.clone(),
            connection.run_of_server().map(String::from),
        );
        let id = std::mem::take(&mut self.id);
        drop(self);
        match was_committed(&pool, run, &id).await {
            Some(true) => Ok(()),
            Some(false) => Err(failure(&pool.endpoint, fault)),
            None => Err(Error::InDoubt(pool.endpoint.report(fault))),
        }
    }

    fn start(&mut self) -> Result<(), Error> {
        match std::mem::replace(&mut self.state, State::Failed) {
            State::Open => Ok(()),
            State::Failed | State::Ended => Err(Error::RolledBack),
        }
    }

    fn finish<T>(&mut self, reply: Result<T, Fault>) -> Result<T, Error> {
        let value = reply.map_err(|fault| failure(&self.connection.pool.endpoint, fault))?;
        self.state = State::Open;
        Ok(value)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.state != State::Ended {
            self.connection.send("ROLLBACK");
        }
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("database", &self.connection.pool.endpoint)
            .field("state", &self.state)
            .finish()
    }
}

/// Asks the server what became of a transaction, and waits for as long as a statement may take if
/// it is still open.
async fn was_committed(pool: &Arc<Pool>, run: Option<String>, id: &str) -> Option<bool> {
    let endpoint = &*pool.endpoint;
    pool.clear();
    let connection = Pooled::take(pool).await.ok()?;
    // After a crash, the number of a transaction that never reached the disk is given to another.
    if connection.run_of_server()? != run? {
        return None;
    }
    let (deadline, mut asked) = (Threads.now() + endpoint.limits.statement, 0);
    loop {
        let ask = "SELECT pg_xact_status($1::xid8)";
        let rows = connection.query(ask, &[(&id, Type::TEXT)]).await.ok()?;
        match column(rows.first()?, 0).ok()? {
            "committed" => {
                return connection
                    .confirm_commits(endpoint)
                    .await
                    .ok()
                    .map(|()| true);
            }
            "aborted" => return Some(false),
            _ if Threads.now() >= deadline => return None,
            _ => asked += 1,
        }
        Threads.sleep(BACKOFF.delay(asked)).await;
    }
}

/// The statement that calls one of the fence's functions and gives the transaction's number, and
/// its arguments.
fn call(function: &str, endpoint: &Endpoint, token: Token) -> (String, Vec<Text>) {
    let sql = endpoint.sql(&format!(
        "SELECT pg_current_xact_id()::text FROM {{schema}}.{function}($1, $2, $3, $4)"
    ));
    let idle = millis(endpoint.limits.idle);
    (
        sql,
        Text::all(&[
            &endpoint.journal,
            &token.environment(),
            &token.epoch(),
            &idle,
        ]),
    )
}

fn superseded(fault: &Fault, token: Token) -> Option<Fenced> {
    let refusal = fault
        .refusal()
        .filter(|refusal| refusal.code().code() == SUPERSEDED)?;
    let fenced = Fenced::Superseded {
        environment: token.environment(),
        presented: token.epoch(),
        current: Epoch::new(refusal.detail()?.parse().ok()?)?,
    };
    log!(DEBUG, "a token was fenced: {fenced}");
    Some(fenced)
}

fn failure(endpoint: &Endpoint, fault: Fault) -> Error {
    match fault.refusal() {
        Some(refusal) => Error::Statement(crate::StatementError::of(refusal)),
        None => endpoint.report(fault).into(),
    }
}
