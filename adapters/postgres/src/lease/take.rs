//! Joining an environment, taking it over, and standing by to.

use tidegate_core::__private::{
    Chain, claim_after, environment_status, log, predecessor, shut_out_older_tokens,
};
use tidegate_core::BoxError;
use tidegate_core::fencing::{ClaimError, EnvironmentId, Epoch, Token};
use tidegate_core::journal::{
    Environment, IntoOwner, Journal, JournalError, Owner, StoreErrorKind,
};
use tidegate_core::runtime::Threads;
use tidegate_core::scope::Scope;
use tidegate_core::time::{Clock, Instant, Timer};
use tokio_postgres::types::Type;

use super::handle::Lease;
use super::holder::Holder;
use crate::database::Database;
use crate::error::Error;
use crate::link::connection::{Connection, Params, lock_key};
use crate::link::dial::{BACKOFF, Purpose};
use crate::schema::{self, Layout};
use crate::store::signed;

/// It [joins](Journal::join) the environment, so any number of replicas can do the same.
impl IntoOwner for &Database {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        Ok(Journal::open(self.store()).await?.join(environment).await?)
    }
}

impl Database {
    /// Claims `environment` in `journal` and [raises the fence](Self::raise_fence), whether or not
    /// its owner or its members are alive. Members join again once this lease is gone.
    ///
    /// It declares nothing about effects. If they all go through this database's fence, say so with
    /// [`Lands::behind_fence`](tidegate_core::journal::Lands::behind_fence).
    ///
    /// Of rivals that do this at once each gets an epoch of its own, and all but the highest are
    /// fenced from the start.
    ///
    /// In an upgrade, the owner [waits](Owner::is_waiting) for the last process to finish.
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
        let holder = Holder::open(&self.endpoint).await?;
        if predecessor::is_present() {
            self.check_fence(&holder, journal, environment).await?;
            let owner = journal.claim(environment.clone()).await?;
            return Ok(Lease::keep(self.clone(), holder, owner, Instant::NEVER));
        }
        let now = Tenure::read(journal, environment).await?;
        holder.reserve(now.next()).await?;
        let claim = journal.claim(environment.clone());
        self.assume(holder, journal, environment, claim).await
    }

    /// Waits until `environment` has no living owner, and then [takes it over](Self::take_over).
    ///
    /// An owner is alive while its [`Lease`] is: until it is dropped, its journal is closed, or
    /// the server has not heard from it for its [lease
    /// timeout](crate::DatabaseBuilder::lease_timeout). Members are waited for in the same way.
    /// An owner that has closed the environment, or claimed it without a lease, is not waited for.
    /// Of several standbys, one takes over and the others go on waiting.
    ///
    /// The wait outlasts a server that is down, and ends with `scope`. Under a `Service`, use
    /// [`singleton`](Self::singleton), so that probes are answered meanwhile.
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
        let succeed = |after_outage| self.succeed(journal, environment, after_outage);
        outlast_outages(scope, succeed).await
    }

    /// Whether the owner or member that was given `token` holds its lease now. A sole owner may,
    /// even if it has been replaced.
    ///
    /// `false` does not prove it dead: it may be paused or reconnecting, or have claimed without a
    /// lease.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn is_lease_held(&self, token: Token) -> Result<bool, Error> {
        // The first release holds an advisory lock instead of a row.
        const LOCKED: &str = "
            SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
            WHERE d.datname = current_database() AND locktype = 'advisory' AND objsubid = 1
                AND (classid::bigint << 32 | objid::bigint) = $4 AND mode = 'ExclusiveLock' AND granted";
        const RENEWED: &str = "
            SELECT FROM {schema}.leases
            WHERE (journal, environment, epoch) = ($1, $2, $3) AND expires > clock_timestamp()";
        let (endpoint, environment, epoch) = (&*self.endpoint, token.environment(), token.epoch());
        let (schema, journal) = (&endpoint.schema, &endpoint.journal);
        let key = lock_key(&format!(
            "tidegate lease {schema} {environment} {epoch} {journal}"
        ));
        let report = |fault| endpoint.report(fault);
        let connection = Connection::open(endpoint, Purpose::Write)
            .await
            .map_err(report)?;
        let select = match schema::find(endpoint, &connection).await? {
            Layout::Nothing | Layout::Logs => LOCKED.into(),
            Layout::Both | Layout::Rows => endpoint.sql(&format!("{RENEWED} UNION ALL {LOCKED}")),
        };
        let params: &Params<'_> = &[
            (journal, Type::TEXT),
            (&environment.to_string(), Type::TEXT),
            (&signed(epoch.get()), Type::INT8),
            (&key, Type::INT8),
        ];
        Ok(!connection
            .call(&select, params)
            .await
            .map_err(report)?
            .is_empty())
    }

    async fn succeed(
        &self,
        journal: &Journal,
        environment: &Environment,
        after_outage: bool,
    ) -> Result<Lease, Error> {
        let mut holder = Holder::open(&self.endpoint).await?;
        let mut was_vacant = false;
        if after_outage {
            // The owner has probably lost its connection too, and gets time to come back.
            Threads.sleep(self.endpoint.limits.lease / 4).await;
        }
        loop {
            let (asked_at, now) = (Threads.now(), Tenure::read(journal, environment).await?);
            let is_vacant = match now.holder() {
                Some(owner) => !holder.is_anybody_alive(owner).await?,
                None => true,
            };
            // A slow answer may be the end of an outage that was short enough to go unreported.
            let is_prompt = Threads.now() < asked_at + holder.pause();
            if is_vacant && (is_prompt || was_vacant) && holder.reserve(now.next()).await? {
                let claim = claim_after(journal, environment.clone(), now.epoch);
                match self.assume(holder, journal, environment, claim).await {
                    Err(Error::Journal(JournalError::Claim(ClaimError::AlreadyRegistered {
                        epoch,
                        ..
                    }))) if Some(epoch) > now.epoch => {
                        holder = Holder::open(&self.endpoint).await?;
                    }
                    taken => return taken,
                }
            }
            was_vacant = is_vacant;
            Threads
                .sleep(holder.pause() * if is_prompt { 1 } else { 2 })
                .await;
        }
    }

    async fn assume(
        &self,
        holder: Holder,
        journal: &Journal,
        environment: &Environment,
        claim: impl Future<Output = Result<Owner, JournalError>>,
    ) -> Result<Lease, Error> {
        let claimed = async {
            self.check_fence(&holder, journal, environment).await?;
            let owner = claim.await?;
            let asked_at = Threads.now();
            holder.assume(owner.token()).await?;
            Ok::<_, Error>((owner, asked_at))
        };
        let lease = match claimed.await {
            Ok((owner, asked_at)) => Lease::keep(self.clone(), holder, owner, asked_at),
            Err(error) => {
                let any = Token::new(environment.id(), Epoch::FIRST);
                let _or_else_it_runs_out = holder.give_up(any).await;
                return Err(error);
            }
        };
        // Only the program can say that its effects pass this fence, so nothing is declared.
        match shut_out_older_tokens(lease.owner(), |token| self.raise_to(token)).await {
            // Reading the journal shows this owner the claim that has overtaken it.
            Err(Error::Fenced(fenced)) => {
                let now = Tenure::read(journal, environment).await?;
                match now.epoch > Some(lease.owner().epoch()) {
                    true => Ok(lease),
                    // The fence is ahead of the journal, so one of them is not this environment's.
                    false => Err(fenced.into()),
                }
            }
            raised => raised.map(|()| lease),
        }
    }

    /// Refuses a journal that is behind the fence. Claiming first would bring it one epoch closer
    /// at each restart.
    async fn check_fence(
        &self,
        holder: &Holder,
        journal: &Journal,
        environment: &Environment,
    ) -> Result<(), Error> {
        let raised = holder
            .fence(Token::new(environment.id(), Epoch::FIRST))
            .await?;
        // Read second, since a rival claims before it raises.
        let claimed = Tenure::read(journal, environment).await?.epoch;
        let [raised, claimed] = [raised, claimed].map(|epoch| epoch.map_or(0, Epoch::get));
        if raised <= claimed {
            return Ok(());
        }
        let why = format!(
            "the fence of environment {environment} is at epoch {raised}, ahead of the journal at epoch {claimed}: the \
             journal has lost events, or is not the one that raised it"
        );
        Err(self.endpoint.error(StoreErrorKind::Other, why).into())
    }
}

/// Repeats `attempt` while the server is down, telling it whether an earlier one has failed.
pub(super) async fn outlast_outages<T, F>(
    scope: &Scope,
    attempt: impl Fn(bool) -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let outlast = async {
        let (mut failures, warnings) = (0_u32, log::Throttle::default());
        loop {
            match attempt(failures > 0).await {
                Err(error) if error.is_transient() => {
                    if warnings.admit(Threads.now()).is_some() {
                        log!(WARN, error = Chain(&error), "the standby will try again");
                    }
                    failures = failures.saturating_add(1);
                    Threads.sleep(BACKOFF.delay(failures)).await;
                }
                done => return done,
            }
        }
    };
    scope.check()?;
    scope.run(outlast).await?
}

/// What the journal says of an environment.
struct Tenure {
    environment: EnvironmentId,
    epoch: Option<Epoch>,
    open: bool,
}

impl Tenure {
    async fn read(journal: &Journal, environment: &Environment) -> Result<Self, Error> {
        let environment = environment.id();
        let known = environment_status(journal, environment).await?;
        let known = known.as_ref();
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
