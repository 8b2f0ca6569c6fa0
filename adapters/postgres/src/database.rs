//! The handle on a database.

use std::fmt;
use std::sync::Arc;

use crate::link::endpoint::Endpoint;
use crate::link::pool::Pool;
use crate::store::PostgresStore;

/// One journal's place in a PostgreSQL database, and the fence beside it. Clones share their
/// connections.
///
/// It connects when it is first used. It shows as its URL, with no password and no parameters.
///
/// ```
/// use tidegate_postgres::Database;
///
/// let database = Database::new("postgres://app:hunter2@db.example.com/shop?journal=billing")?;
/// assert_eq!(database.to_string(), "postgres://app@db.example.com:5432/shop");
/// assert_eq!((database.schema_name(), database.journal_name()), ("tidegate", "billing"));
/// # Ok::<(), tidegate_postgres::Error>(())
/// ```
#[derive(Clone)]
pub struct Database {
    pub(crate) pool: Arc<Pool>,
    pub(crate) endpoint: Arc<Endpoint>,
}

impl Database {
    /// A store to open a [`Journal`](tidegate_core::journal::Journal) on, or to inspect.
    pub fn store(&self) -> PostgresStore {
        PostgresStore(self.endpoint.clone())
    }

    /// The schema that holds the tables and the `fence` function.
    pub fn schema_name(&self) -> &str {
        &self.endpoint.schema
    }

    /// The journal's name, which is the first argument of the `fence` function.
    pub fn journal_name(&self) -> &str {
        &self.endpoint.journal
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.url.fmt(f)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}
