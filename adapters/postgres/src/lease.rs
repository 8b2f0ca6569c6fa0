//! Taking an environment over, at once or when its owner is gone.
//!
//! An owner shows that it is alive by holding a session's advisory lock, one for each epoch. A
//! standby waits on the current epoch's. It takes the next epoch's before it claims, so that of
//! several standbys one goes ahead and the rest wait on it. None of this is needed for safety,
//! which rests on the journal's epochs and the fence.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use futures_lite::future::or;
use tidegate_core::__private::{Chain, log, set_fence, shut_out_older_tokens};
use tidegate_core::BoxError;
use tidegate_core::fencing::{EnvironmentId, Epoch, Token};
use tidegate_core::journal::{Environment, Journal, Owner, StoreErrorKind, TakeOver};
use tidegate_core::runtime::Threads;
use tidegate_core::scope::Scope;
use tidegate_core::time::{Clock, Timer};
use tokio_postgres::types::Type;

use crate::database::Database;
use crate::error::Error;
use crate::fault::{Fault, column};
use crate::link::connection::{Connection, lock_key};
use crate::link::dial::{BACKOFF, Purpose};
use crate::link::driver::Task;
use crate::link::endpoint::{Endpoint, millis};
use crate::schema;

/// The owner of an environment, and the connection that tells standbys that it is alive.
///
/// A lost connection is made again. Dropping the lease lets a standby take over, and until one
/// does, clones of the owner go on working.
#[must_use = "dropping a lease lets a standby take over"]
pub struct Lease {
    owner: Owner,
    heartbeat: Arc<Heartbeat>,
}

/// The tasks that hold an owner's leases.
struct Heartbeats {
    /// That of its present epoch.
    _current: Task<()>,
    /// That of the epoch that it is moving to. It ends by itself unless its flag is set in time.
    next: Option<(Token, Task<()>, Arc<AtomicBool>)>,
}

type Heartbeat = Mutex<Heartbeats>;

impl Lease {
    /// The owner, through which to reconcile and then dispatch.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }
}

/// The lease then lasts as long as the owner or a clone of it.
impl TakeOver for &Database {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        let journal = Journal::open(self.store()).await?;
        let Lease { owner, heartbeat } = self.take_over(&journal, environment).await?;
        self.follow(&owner, move || Some(heartbeat.clone()));
        Ok(owner)
    }
}

/// For a standby, or a journal with options of its own. The lease must be that of `environment`,
/// and the program keeps it.
impl TakeOver for &Lease {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        let held = self.owner.environment();
        match held.id() == environment.id() {
            true => Ok(self.owner.clone()),
            false => {
                Err(format!("the lease is that of environment {held}, not {environment}").into())
            }
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.owner).finish()
    }
}

impl Database {
    /// Claims `environment` in `journal` and [raises the fence](Self::raise_fence), whether or not
    /// its owner is alive.
    ///
    /// It declares nothing about effects. If they all go through this database's fence, say so with
    /// [`Lands::behind_fence`](tidegate_core::journal::Lands::behind_fence).
    ///
    /// Of rivals that do this at once each gets an epoch of its own, and all but the highest are
    /// fenced from the start.
    ///
    /// A journal that is behind the fence, as after it was deleted or restored, is refused and left
    /// as it is.
    ///
    /// ```no_run
    /// use tidegate_core::journal::{Finding, Journal, Lands};
    /// # async fn run(database: tidegate_postgres::Database, scope: &tidegate_core::scope::Scope)
    /// # -> Result<(), tidegate_core::BoxError> {
    ///
    /// let journal = Journal::open(database.store()).await?;
    /// let lease = database.take_over(&journal, "payments").await?;
    /// lease.owner().declare(Lands::behind_fence())?;
    /// let token = lease.owner().token();
    /// let settled = lease.owner().reconcile(scope, async |unknown| {
    ///     let select = "SELECT FROM charges WHERE id = $1";
    ///     let rows = database.execute(token, select, &[&unknown.name()]).await?;
    ///     Ok(if rows > 0 { Finding::applied("") } else { Finding::NotFound })
    /// });
    /// settled.await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may use up an epoch, and leave the environment with no owner.
    pub async fn take_over(
        &self,
        journal: &Journal,
        environment: impl Into<Environment>,
    ) -> Result<Lease, Error> {
        let environment = &environment.into();
        let report = |fault| self.endpoint.report(fault);
        let mut session = LeaseSession::open(&self.endpoint).await.map_err(report)?;
        let now = Tenure::read(journal, environment).await?;
        session
            .try_take(self.key(now.next()))
            .await
            .map_err(report)?;
        self.assume(session, journal, environment).await
    }

    /// Waits until `environment` has no living owner, and then [takes it over](Self::take_over).
    ///
    /// An owner is alive while its [`Lease`] is: until it is dropped, its process dies, or the
    /// server has not heard from it for its [lease timeout](crate::DatabaseBuilder::lease_timeout).
    /// One that has closed the environment, or claimed it without a lease, is not waited for. Of
    /// several standbys, one takes over and the others go on waiting.
    ///
    /// The wait outlasts a server that is down, and ends with `scope`.
    ///
    /// ```no_run
    /// # use tidegate_core::{journal::Journal, scope::Scope};
    /// # async fn run(database: tidegate_postgres::Database, scope: &Scope)
    /// # -> Result<(), tidegate_core::BoxError> {
    /// let journal = Journal::open(database.store()).await?;
    /// let lease = database.stand_by(scope, &journal, "payments").await?;
    /// println!("now the owner, at epoch {}", lease.owner().epoch());
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future during the wait loses nothing, and later it may use up an epoch.
    pub async fn stand_by(
        &self,
        scope: &Scope,
        journal: &Journal,
        environment: impl Into<Environment>,
    ) -> Result<Lease, Error> {
        let environment = &environment.into();
        let outlast = async {
            let (mut failures, warnings) = (0_u32, log::Throttle::default());
            loop {
                match self.succeed(journal, environment, failures > 0).await {
                    Err(error) if error.is_transient() => {
                        if warnings.admit(Threads.now()).is_some() {
                            log!(WARN, error = Chain(&error), "the standby will try again");
                        }
                        failures = failures.saturating_add(1);
                        Threads.sleep(BACKOFF.delay(failures)).await;
                    }
                    taken => return taken,
                }
            }
        };
        scope.check()?;
        scope.run(outlast).await?
    }

    /// Whether the owner that was given `token` holds its [`Lease`] now, even if it has been
    /// replaced.
    ///
    /// `false` does not prove it dead: it may be paused or reconnecting, or have claimed without a
    /// lease.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn is_lease_held(&self, token: Token) -> Result<bool, Error> {
        let select = "
            SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
            WHERE d.datname = current_database() AND locktype = 'advisory' AND objsubid = 1
                AND (classid::bigint << 32 | objid::bigint) = $1 AND mode = 'ExclusiveLock' AND granted";
        let (key, report) = (self.key(token), |fault| self.endpoint.report(fault));
        // A replica does not show the primary's advisory locks.
        let connection = Connection::open(&self.endpoint, Purpose::Write)
            .await
            .map_err(report)?;
        let holders = connection.query(select, &[(&key, Type::INT8)]).await;
        Ok(!holders.map_err(report)?.is_empty())
    }

    async fn succeed(
        &self,
        journal: &Journal,
        environment: &Environment,
        after_outage: bool,
    ) -> Result<Lease, Error> {
        let report = |fault| self.endpoint.report(fault);
        let mut session = LeaseSession::open(&self.endpoint).await.map_err(report)?;
        if after_outage {
            // The owner has probably lost its connection too, and gets time to come back.
            Threads.sleep(self.endpoint.limits.lease / 4).await;
        }
        loop {
            let now = Tenure::read(journal, environment).await?;
            if let Some(owner) = now.holder()
                && !session.await_free(self.key(owner)).await.map_err(report)?
            {
                continue;
            }
            let next = self.key(now.next());
            if !session.try_take(next).await.map_err(report)? {
                session.await_free(next).await.map_err(report)?;
            } else if Tenure::read(journal, environment).await? == now {
                return self.assume(session, journal, environment).await;
            } else {
                session.leave().await.map_err(report)?;
            }
        }
    }

    async fn assume(
        &self,
        session: LeaseSession,
        journal: &Journal,
        environment: &Environment,
    ) -> Result<Lease, Error> {
        self.check_fence(&session, journal, environment).await?;
        let owner = journal.claim(environment.clone()).await?;
        let heartbeat = self
            .endpoint
            .driver
            .spawn(session.keep(self.key(owner.token())));
        // Only the program can say that its effects pass this fence, so nothing is declared.
        match shut_out_older_tokens(&owner, |token| self.raise_to(token)).await {
            Ok(()) => {}
            // Reading the journal shows this owner the claim that has overtaken it.
            Err(Error::Fenced(fenced)) => {
                journal.status().await?;
                if owner.authorize().is_ok() {
                    // The fence is ahead of the journal, so one of them is not this environment's.
                    return Err(fenced.into());
                }
            }
            Err(error) => return Err(error),
        }
        let heartbeat = Arc::new(Mutex::new(Heartbeats {
            _current: heartbeat,
            next: None,
        }));
        let weak = Arc::downgrade(&heartbeat);
        self.follow(&owner, move || weak.upgrade());
        Ok(Lease { owner, heartbeat })
    }

    /// Has the lease and the fence follow `owner` when a reconciler moves it to its next epoch. The
    /// new lease is taken before the claim, so that a standby never finds the epoch without one.
    fn follow(
        &self,
        owner: &Owner,
        heartbeat: impl Fn() -> Option<Arc<Heartbeat>> + Clone + Send + Sync + 'static,
    ) {
        let (database, held) = (self.clone(), heartbeat.clone());
        let announce = move |token| database.clone().take_next_lease(held(), token);
        let database = self.clone();
        set_fence(owner, announce, move |token| {
            if let Some(heartbeat) = heartbeat() {
                let mut tasks = heartbeat.lock().unwrap_or_else(PoisonError::into_inner);
                if let Some((_, task, is_kept)) = tasks.next.take_if(|(next, ..)| *next == token) {
                    is_kept.store(true, Ordering::Relaxed);
                    *tasks = Heartbeats {
                        _current: task,
                        next: None,
                    };
                }
            }
            let database = database.clone();
            async move { Ok(database.raise_to(token).await?) }
        });
    }

    async fn take_next_lease(
        self,
        heartbeat: Option<Arc<Heartbeat>>,
        token: Token,
    ) -> Result<(), BoxError> {
        let Some(heartbeat) = heartbeat else {
            return Ok(());
        };
        let report = |fault| self.endpoint.report(fault);
        let mut session = LeaseSession::open(&self.endpoint).await.map_err(report)?;
        // If an earlier try still holds it, the new task takes it once that is dropped.
        session.try_take(self.key(token)).await.map_err(report)?;
        let (is_kept, limit) = (
            Arc::new(AtomicBool::new(false)),
            self.endpoint.limits.lease.saturating_mul(3),
        );
        let flag = is_kept.clone();
        // If the epoch goes to a rival instead, its standbys must not wait for this process.
        let unless_kept = async move {
            Threads.sleep(limit).await;
            if flag.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        let task = self
            .endpoint
            .driver
            .spawn(or(session.keep(self.key(token)), unless_kept));
        heartbeat
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .next = Some((token, task, is_kept));
        Ok(())
    }

    /// Refuses a journal that is behind the fence. Claiming first would bring it one epoch closer
    /// at each restart.
    async fn check_fence(
        &self,
        session: &LeaseSession,
        journal: &Journal,
        environment: &Environment,
    ) -> Result<(), Error> {
        let (endpoint, id) = (&*self.endpoint, environment.id().to_string());
        schema::check(endpoint, &session.connection, true).await?;
        let select = "SELECT epoch FROM {schema}.fences WHERE journal = $1 AND environment = $2";
        let params = [&endpoint.journal, &id].map(|text| (text as _, Type::TEXT));
        let rows = session
            .connection
            .query(&endpoint.sql(select), &params)
            .await;
        let raised = rows.and_then(|rows| rows.first().map_or(Ok(0_i64), |row| column(row, 0)));
        let raised = raised.map_err(|fault| endpoint.report(fault))?;
        // Read second, since a rival claims before it raises.
        let claimed = Tenure::read(journal, environment)
            .await?
            .epoch
            .map_or(0, Epoch::get);
        if raised.unsigned_abs() <= claimed {
            return Ok(());
        }
        let why = format!(
            "the fence of environment {environment} is at epoch {raised}, ahead of the journal at epoch {claimed}: the \
             journal has lost events, or is not the one that raised it"
        );
        Err(endpoint.error(StoreErrorKind::Other, why).into())
    }

    fn key(&self, token: Token) -> i64 {
        let (environment, epoch) = (token.environment(), token.epoch());
        let (schema, journal) = (self.schema_name(), self.journal_name());
        lock_key(&format!(
            "tidegate lease {schema} {environment} {epoch} {journal}"
        ))
    }
}

/// What the journal says of an environment.
#[derive(PartialEq, Eq)]
struct Tenure {
    environment: EnvironmentId,
    epoch: Option<Epoch>,
    open: bool,
}

impl Tenure {
    async fn read(journal: &Journal, environment: &Environment) -> Result<Self, Error> {
        let (environment, status) = (environment.id(), journal.status().await?);
        let known = status
            .environments()
            .iter()
            .find(|known| known.id() == environment);
        Ok(Self {
            environment,
            epoch: known.map(|known| known.epoch()),
            open: known.is_some_and(|known| known.is_open()),
        })
    }

    fn holder(&self) -> Option<Token> {
        let epoch = self.epoch.filter(|_| self.open)?;
        Some(Token::new(self.environment, epoch))
    }

    /// The token that a claim would get. With the epochs exhausted it will be refused, and any will
    /// do.
    fn next(&self) -> Token {
        let epoch = self.epoch.and_then(Epoch::next).unwrap_or(Epoch::FIRST);
        Token::new(self.environment, epoch)
    }
}

/// A session that can hold one lease, and that the server ends if it falls silent.
struct LeaseSession {
    endpoint: Arc<Endpoint>,
    connection: Connection,
    held: Option<i64>,
}

impl LeaseSession {
    async fn open(endpoint: &Arc<Endpoint>) -> Result<Self, Fault> {
        let connection = Connection::open(endpoint, Purpose::Write).await?;
        let limit = millis(endpoint.limits.lease).to_string();
        let set = "SELECT set_config('idle_session_timeout', $1, false)";
        connection.query(set, &[(&limit, Type::TEXT)]).await?;
        Ok(Self {
            endpoint: endpoint.clone(),
            connection,
            held: None,
        })
    }

    async fn try_take(&mut self, key: i64) -> Result<bool, Fault> {
        let take = "SELECT pg_try_advisory_lock($1)";
        let rows = self.connection.query(take, &[(&key, Type::INT8)]).await?;
        let taken = rows.first().map_or(Ok(false), |row| column(row, 0))?;
        self.held = taken.then_some(key);
        Ok(taken)
    }

    async fn leave(&mut self) -> Result<(), Fault> {
        self.held = None;
        self.connection
            .script("SELECT pg_advisory_unlock_all()")
            .await
    }

    /// Waits in the server, which answers as soon as the lease is free. It gives up in time to
    /// notice a dead server, or an owner that was replaced and lives on.
    async fn await_free(&self, key: i64) -> Result<bool, Fault> {
        let limits = &self.endpoint.limits;
        let limit = millis((limits.lease / 4).min(limits.statement / 2));
        let sql = self.endpoint.sql("SELECT {schema}.await_lease($1, $2)");
        let rows = self
            .connection
            .query(&sql, &[(&key, Type::INT8), (&limit, Type::INT4)])
            .await?;
        rows.first().map_or(Ok(false), |row| column(row, 0))
    }

    /// Holds the lease with this key until the task is stopped.
    async fn keep(mut self, key: i64) {
        let mut failures = 0_u32;
        loop {
            if let Ok(true) = self.renew(key).await {
                failures = 0;
                let beat = Threads.sleep(self.endpoint.limits.lease / 4);
                or(beat, self.connection.closed()).await;
            } else {
                failures = failures.saturating_add(1);
                Threads.sleep(BACKOFF.delay(failures)).await;
            }
        }
    }

    async fn renew(&mut self, key: i64) -> Result<bool, Fault> {
        if !self.connection.is_usable() {
            *self = Self::open(&self.endpoint).await?;
        }
        match self.held {
            Some(held) if held == key => return self.connection.script("").await.map(|()| true),
            Some(_) => self.leave().await?,
            None => {}
        }
        self.try_take(key).await
    }
}
