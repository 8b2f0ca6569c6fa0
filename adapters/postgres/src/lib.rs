//! The effect journal and the fence across machines, on PostgreSQL 14 or later.
//!
//! A [`Database`] gives a [store](Database::store) for a journal, [takes an environment
//! over](Database::take_over) or [stands by](Database::stand_by) to, and [writes behind the
//! fence](Database::execute). Its sockets are served by one thread of its own, so it works on any
//! runtime, or with [`block_on`](tidegate_core::runtime::block_on) on none.
//!
//! ```no_run
//! use tidegate_core::journal::{Action, Journal, Outcome};
//! use tidegate_postgres::Database;
//! # async fn run(scope: &tidegate_core::scope::Scope) -> Result<(), tidegate_core::BoxError> {
//!
//! let database = Database::new("postgres://app@db.example.com/shop?sslrootcert=system")?;
//! let journal = Journal::open(database.store()).await?;
//! let payments = database.take_over(&journal, "payments").await?;
//!
//! let action = Action::new("order-17", "12.50");
//! let charge = payments.owner().dispatch(scope, action, async |handoff| {
//!     let insert = "INSERT INTO charges VALUES ($1, $2)";
//!     match database.execute(handoff.token(), insert, &[&"order-17", &"12.50"]).await {
//!         Ok(_) => Ok(Outcome::applied("")),
//!         Err(error) => error.into_outcome(),
//!     }
//! });
//! charge.await?;
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod builder;
mod config;
mod database;
mod error;
mod fault;
mod fence;
mod lease;
mod link;
mod param;
mod schema;
mod store;
mod sweep;

pub use builder::DatabaseBuilder;
pub use database::Database;
pub use error::{ConfigError, Error, StatementError};
pub use fence::Transaction;
pub use lease::Lease;
pub use param::Param;
pub use store::PostgresStore;
