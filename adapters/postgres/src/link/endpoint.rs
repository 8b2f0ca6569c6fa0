//! Where a database is, and how connections to it are made and limited.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tidegate_core::__private::log;
use tidegate_core::journal::{StoreError, StoreErrorKind};

use crate::config::conninfo::Conninfo;
use crate::fault::Fault;
use crate::link::driver::Driver;

pub(crate) struct Endpoint {
    pub(crate) url: Conninfo,
    pub(crate) schema: String,
    pub(crate) journal: String,
    pub(crate) limits: Limits,
    /// A connection has been made before.
    pub(crate) reached: AtomicBool,
    /// For warnings that it cannot be reached.
    pub(crate) warnings: log::Throttle,
    pub(crate) driver: Driver,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) connect: Duration,
    pub(crate) statement: Duration,
    pub(crate) idle: Duration,
    pub(crate) lease: Duration,
}

impl Endpoint {
    /// Puts the schema's name into a statement. A name cannot be bound, so it is kept to characters
    /// that need no care.
    pub(crate) fn sql(&self, template: &str) -> String {
        template.replace("{schema}", &format!("\"{}\"", self.schema))
    }

    pub(crate) fn error(&self, kind: StoreErrorKind, what: impl fmt::Display) -> StoreError {
        StoreError::new(kind, format!("{}: {what}", self.url))
    }

    pub(crate) fn report(&self, fault: Fault) -> StoreError {
        let kind = fault.kind();
        StoreError::new(
            kind,
            fault.reword(|message| format!("{}: {message}", self.url)),
        )
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database")
            .field("url", &self.url.to_string())
            .field("schema", &self.schema)
            .field("journal", &self.journal)
            .finish_non_exhaustive()
    }
}

/// A limit as the server takes it, where 0 would mean none.
pub(crate) fn millis(limit: Duration) -> i32 {
    i32::try_from(limit.as_millis()).unwrap_or(i32::MAX).max(1)
}
