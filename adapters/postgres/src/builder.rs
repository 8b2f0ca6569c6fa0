//! A database's settings.

use std::ffi::OsString;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tidegate_core::__private::{check_count, check_duration};
use tidegate_core::BoxError;
use tidegate_core::journal::{StoreError, StoreErrorKind};

use crate::config::conninfo::{Conninfo, Patience};
use crate::config::environment::Environment;
use crate::config::password::Password;
use crate::database::Database;
use crate::error::{ConfigError, Error};
use crate::link::driver::Driver;
use crate::link::endpoint::{Endpoint, Limits};
use crate::link::pool::Pool;

impl Database {
    /// The database that a connection string names, with the default settings.
    ///
    /// The string is a `postgres://` URL or `key=value` pairs. As in libpq, what it leaves out is
    /// taken from a service file, the `PG*` variables and the password file. Beside libpq's
    /// parameters it may have [`schema`](DatabaseBuilder::schema),
    /// [`journal`](DatabaseBuilder::journal) and [`add_journal`](DatabaseBuilder::add_journal).
    ///
    /// # Errors
    ///
    /// If a parameter or a variable is not understood, or cannot be followed.
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::builder(url).build()
    }

    /// Settings to change and then build with. Each overrides the connection string.
    pub fn builder(url: &str) -> DatabaseBuilder {
        Self::builder_in(url, &Environment::of_process())
    }

    /// As [`builder`](Self::builder), with these variables in place of the process's own. Files in
    /// the home folder are read only if `HOME` (on Windows, `APPDATA`) is among them.
    ///
    /// ```
    /// use tidegate_postgres::Database;
    ///
    /// let variables = [("PGHOST", "db.example.com"), ("PGUSER", "app")];
    /// let database = Database::builder_with_env("dbname=shop", variables).build()?;
    /// assert_eq!(database.to_string(), "postgres://app@db.example.com:5432/shop");
    /// # Ok::<(), tidegate_postgres::Error>(())
    /// ```
    pub fn builder_with_env(
        url: &str,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> DatabaseBuilder {
        Self::builder_in(url, &Environment::new(variables))
    }

    fn builder_in(url: &str, environment: &Environment) -> DatabaseBuilder {
        let url = Conninfo::parse(url, environment);
        let connect = match url.as_ref().map(|url| url.patience) {
            Ok(Some(Patience::Limited(limit))) => limit,
            _ => Duration::from_secs(5),
        };
        DatabaseBuilder {
            url,
            connections: 8,
            limits: Limits {
                connect,
                statement: Duration::from_secs(10),
                idle: Duration::from_secs(2),
                lease: Duration::from_secs(10),
            },
        }
    }
}

/// Settings for a [`Database`]. Each is checked by [`build`](Self::build), and each time limit is
/// from 1 ms to 24 days.
///
/// ```
/// use std::time::Duration;
/// use tidegate_postgres::Database;
///
/// let database = Database::builder("postgres://app@db.example.com/shop")
///     .schema("effects")
///     .idle_timeout(Duration::from_secs(1))
///     .build()?;
/// assert_eq!(database.schema_name(), "effects");
/// # Ok::<(), tidegate_postgres::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct DatabaseBuilder {
    url: Result<Conninfo, ConfigError>,
    limits: Limits,
    connections: usize,
}

impl DatabaseBuilder {
    /// The schema, which is created on first use: at most 63 lower-case letters, digits and
    /// underscores. The default is `tidegate`.
    pub fn schema(self, name: impl Into<String>) -> Self {
        self.edit(|url| url.schema = Some(name.into()))
    }

    /// Which of the schema's journals to use: any text of 1 to 128 bytes. The default is `default`.
    pub fn journal(self, name: impl Into<String>) -> Self {
        self.edit(|url| url.journal = Some(name.into()))
    }

    /// Allows the journal to be created in a schema that holds another already. Without this, a
    /// mistyped name is an error, and not a new journal that would run everything again.
    pub fn add_journal(self) -> Self {
        self.edit(|url| url.may_add_journal = true)
    }

    /// The password, as it is, with no escapes.
    pub fn password(self, password: impl AsRef<[u8]>) -> Self {
        self.edit(|url| url.set_password(Password::Fixed(password.as_ref().into())))
    }

    /// Takes the password from a function, for tokens that expire.
    ///
    /// It is called before each attempt to connect, so it should cache a token that is costly to
    /// get. It runs on a thread of its own inside a tokio runtime, where it may block, and has
    /// [`connect_timeout`](Self::connect_timeout) to answer. An error or a panic fails that attempt
    /// as [`Unavailable`](StoreErrorKind::Unavailable). The error is shown, so it must hold no
    /// secret.
    ///
    /// ```
    /// use tidegate_postgres::Database;
    ///
    /// let database = Database::builder("postgres://app@db.example.com/shop?sslrootcert=system")
    ///     .password_with(|| async { std::fs::read("/run/secrets/token") })
    ///     .build()?;
    /// # Ok::<(), tidegate_postgres::Error>(())
    /// ```
    pub fn password_with<F, P, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<P, E>> + 'static,
        P: AsRef<[u8]>,
        E: Into<BoxError>,
    {
        let function = Password::Function(Arc::new(move || {
            let fetching = fetch();
            Box::pin(async { Ok(fetching.await.map_err(Into::into)?.as_ref().to_vec()) })
        }));
        self.edit(|url| url.set_password(function))
    }

    /// The limit on connecting to one address, and how long a lost server is retried before a call
    /// fails. The default is 5 s.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.limits.connect = limit;
        self.edit(|url| url.patience = Some(Patience::Limited(limit)))
    }

    /// The limit on each statement, and on waiting for a free connection. The server enforces it,
    /// and the client gives up a second later. A takeover waits out a frozen owner in one
    /// statement, so keep it above every owner's [`idle_timeout`](Self::idle_timeout). The default
    /// is 10 s.
    pub fn statement_timeout(mut self, limit: Duration) -> Self {
        self.limits.statement = limit;
        self
    }

    /// How long a fenced or appending transaction may sit idle before the server ends it, and how
    /// long a takeover waits for an earlier owner's fenced transactions, idle or not, before it
    /// ends them. The default is 2 s.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.limits.idle = limit;
        self
    }

    /// How long this owner's [`Lease`](crate::Lease) outlives its last sign of life, if it freezes
    /// or is cut off with its connection still open. The default is 10 s.
    pub fn lease_timeout(mut self, limit: Duration) -> Self {
        self.limits.lease = limit;
        self
    }

    /// How many fenced transactions can be open at once, from 1 to 1,024. The default is 8.
    pub fn max_transactions(mut self, transactions: usize) -> Self {
        self.connections = transactions;
        self
    }

    /// Checks the settings and starts the thread that serves the sockets. It does not connect.
    ///
    /// # Errors
    ///
    /// If the connection string cannot be followed, or a setting is out of range.
    pub fn build(self) -> Result<Database, Error> {
        let (mut url, limits) = (self.url?, self.limits);
        for (setting, limit) in [
            ("connect_timeout", limits.connect),
            ("statement_timeout", limits.statement),
            ("idle_timeout", limits.idle),
            ("lease_timeout", limits.lease),
        ] {
            check_duration(setting, limit, Duration::from_millis(1), MAX_LIMIT)?;
        }
        check_count("max_transactions", self.connections as u64, 1, 1024)?;

        let schema = url.schema.take().unwrap_or_else(|| "tidegate".into());
        check_count(
            "the length of the schema's name",
            schema.len() as u64,
            1,
            63,
        )?;
        let plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if !schema.bytes().all(plain) || schema.starts_with("pg_") {
            let why = "a schema's name must be lower-case letters, digits and underscores, and not begin with pg_";
            return Err(ConfigError(why.into()).into());
        }
        let journal = url.journal.take().unwrap_or_else(|| "default".into());
        check_count(
            "the length of the journal's name",
            journal.len() as u64,
            1,
            128,
        )?;
        if journal.contains('\0') {
            return Err(ConfigError("a journal's name cannot hold a zero byte".into()).into());
        }

        let driver = Driver::start().map_err(|error| {
            let why = format!("cannot start the thread for PostgreSQL's connections: {error}");
            StoreError::new(StoreErrorKind::Other, why)
        })?;
        let endpoint = Arc::new(Endpoint {
            url,
            schema,
            journal,
            limits,
            reached: AtomicBool::new(false),
            warnings: Default::default(),
            driver,
        });
        let pool = Arc::new(Pool::new(endpoint.clone(), self.connections));
        Ok(Database { pool, endpoint })
    }

    fn edit(mut self, edit: impl FnOnce(&mut Conninfo)) -> Self {
        if let Ok(url) = &mut self.url {
            edit(url);
        }
        self
    }
}

impl fmt::Debug for DatabaseBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseBuilder")
            .field("url", &self.url.as_ref().map(Conninfo::to_string))
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

/// The server counts milliseconds in 31 bits.
const MAX_LIMIT: Duration = Duration::from_secs(24 * 24 * 3600);
