//! A database's settings.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tidegate_core::__private::{check_count, check_duration};
use tidegate_core::journal::{StoreError, StoreErrorKind};

use crate::config::url::Url;
use crate::database::Database;
use crate::error::{ConfigError, Error};
use crate::link::driver::Driver;
use crate::link::endpoint::{Endpoint, Limits};
use crate::link::pool::Pool;

impl Database {
    /// The database at a `postgres://` URL, with the default settings.
    ///
    /// Beside libpq's usual parameters, the URL may have [`schema`](DatabaseBuilder::schema) and
    /// [`journal`](DatabaseBuilder::journal). What it leaves out is taken from `PGPASSWORD`,
    /// `PGSSLMODE`, `PGSSLROOTCERT`, `PGSSLCERT` and `PGSSLKEY`.
    ///
    /// # Errors
    ///
    /// If the URL is not understood in full.
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::builder(url).build()
    }

    /// Settings to change and then build with. Each overrides the URL.
    pub fn builder(url: &str) -> DatabaseBuilder {
        let url = Url::parse(url, |name| std::env::var(name).ok());
        let connect = url.as_ref().ok().and_then(|url| url.connect_timeout);
        DatabaseBuilder {
            url,
            connections: 8,
            limits: Limits {
                connect: connect.unwrap_or(Duration::from_secs(5)),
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
    url: Result<Url, ConfigError>,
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
        self.edit(|url| _ = url.login.password(password))
    }

    /// The limit on connecting to one host, and how long a lost server is retried before a call
    /// fails. The default is 5 s.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.limits.connect = limit;
        self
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
    /// If the URL is not understood in full, or a setting is out of range.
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
            driver,
        });
        let pool = Arc::new(Pool::new(endpoint.clone(), self.connections));
        Ok(Database { pool, endpoint })
    }

    fn edit(mut self, edit: impl FnOnce(&mut Url)) -> Self {
        if let Ok(url) = &mut self.url {
            edit(url);
        }
        self
    }
}

impl fmt::Debug for DatabaseBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseBuilder")
            .field("url", &self.url.as_ref().map(Url::to_string))
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

/// The server counts milliseconds in 31 bits.
const MAX_LIMIT: Duration = Duration::from_secs(24 * 24 * 3600);
