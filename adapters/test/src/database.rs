//! A journal's table in memory, with the rules of the one in PostgreSQL.

mod connection;
mod tables;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tidegate_core::__private::location_of;
use tidegate_core::BoxError;
use tidegate_core::fencing::Token;
use tidegate_core::journal::{Environment, IntoOwner, Journal, Location, Owner};
use tidegate_core::runtime::{Runtime, RuntimeHandle};
use tidegate_core::time::Instant;

use self::tables::Tables;
use crate::lock;
use crate::process::Process;
use crate::world::DAWN;

/// A journal in memory that any number of replicas share, as they would one in PostgreSQL. Clones
/// are the same database. Leases last 10 s.
///
/// It goes wherever a `Database` does, in `Service::effects` or `Journal::open`. In a crash test,
/// get it from [`Node::database`](crate::Node::database).
///
/// ```
/// use tidegate_core::journal::Journal;
/// use tidegate_core::runtime::ManualRuntime;
/// use tidegate_test::MemoryDatabase;
///
/// let runtime = ManualRuntime::new();
/// let database = MemoryDatabase::new(runtime.clone());
/// runtime.block_on(async {
///     let one = Journal::open(database.clone()).await?.join("payments").await?;
///     let other = Journal::open(database).await?.join("payments").await?;
///     assert!(one.authorize().is_ok() && other.authorize().is_ok());
///     Ok::<_, tidegate_core::BoxError>(())
/// })?;
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
#[derive(Clone)]
pub struct MemoryDatabase {
    tables: Arc<Mutex<Tables>>,
    runtime: RuntimeHandle,
    /// The time of day at [`Instant::ZERO`], since the Unix epoch.
    origin: Duration,
    /// In a crash test, the process whose calls these are.
    caller: Option<Process>,
}

impl MemoryDatabase {
    /// An empty database, whose clock and tasks are those of `runtime`.
    pub fn new(runtime: impl Runtime) -> Self {
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            tables: Arc::default(),
            origin: today.saturating_sub(runtime.now() - Instant::ZERO),
            runtime: RuntimeHandle::new(runtime),
            caller: None,
        }
    }

    /// The same database, as `process` reaches it.
    pub(crate) fn seen_by(&self, process: &Process) -> Self {
        Self {
            tables: self.tables.clone(),
            runtime: RuntimeHandle::new(process.clone()),
            origin: DAWN,
            caller: Some(process.clone()),
        }
    }

    /// Whether `token` is a member's, if its environment is shared.
    pub(crate) fn is_member(&self, token: Token) -> Option<bool> {
        lock(&self.tables).is_member(token)
    }
}

impl From<MemoryDatabase> for Location {
    fn from(database: MemoryDatabase) -> Self {
        location_of(connection::Connection(database))
    }
}

impl IntoOwner for MemoryDatabase {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        Journal::open(self).await?.into_owner(environment).await
    }
}

impl fmt::Debug for MemoryDatabase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryDatabase").finish_non_exhaustive()
    }
}
