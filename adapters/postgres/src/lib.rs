//! The effect journal and the fence across machines, on PostgreSQL 14 or later.
//!
//! A [`Database`] gives a [store](Database::store) for a journal that any number of replicas can
//! [join](tidegate_core::journal::Journal::join). It [writes behind the fence](Database::execute),
//! [commits an effect with its outcome](Database::dispatch), and runs a service [on one replica at
//! a time](Database::singleton). Its sockets are served by one thread of its own, so it works on
//! any runtime, or with [`block_on`](tidegate_core::runtime::block_on) on none.
//!
//! ```no_run
//! use tidegate_core::journal::{Action, Journal, Outcome};
//! use tidegate_postgres::Database;
//! # async fn run(scope: &tidegate_core::scope::Scope) -> Result<(), tidegate_core::BoxError> {
//!
//! let database = Database::new("postgres://app@db.example.com/shop?sslrootcert=system")?;
//! let payments = Journal::open(database.store()).await?.join("payments").await?;
//!
//! let action = Action::new("order-17", "12.50");
//! let charge = database.dispatch(&payments, scope, action, async |transaction| {
//!     transaction.execute("INSERT INTO charges VALUES ($1, $2)", &[&"order-17", &"12.50"]).await?;
//!     Ok(Outcome::applied(""))
//! });
//! charge.await?.applied()?;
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
mod schema;
mod store;

pub use builder::DatabaseBuilder;
pub use database::Database;
pub use error::{ConfigError, Error, StatementError};
pub use fence::{Call, Column, Effect, Param, Row, Transaction};
pub use lease::Lease;
pub use store::PostgresStore;
