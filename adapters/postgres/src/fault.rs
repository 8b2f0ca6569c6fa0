//! A failure on a connection, and what it says about the transaction and the session.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io, iter};

use tidegate_core::BoxError;
use tidegate_core::journal::StoreErrorKind;
use tokio_postgres::Row;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::types::FromSql;

use crate::error::{OneLine, StatementError, kind_of};

/// A failure on a connection, before it is put in terms of the caller.
#[derive(Debug)]
pub(crate) enum Fault {
    Client(tokio_postgres::Error),
    /// The limit that passed with no reply.
    Silent(Duration),
    Known(StoreErrorKind, String),
    /// The message already tells the cause, which is kept for `source()`.
    Caused(StoreErrorKind, String, BoxError),
}

impl Fault {
    pub(crate) fn caused(
        kind: StoreErrorKind,
        what: impl fmt::Display,
        cause: impl Into<BoxError>,
    ) -> Self {
        let cause = cause.into();
        Self::Caused(kind, format!("{what}: {}", Chain(&*cause)), cause)
    }

    /// One fault for several attempts. It has the kind and the cause of the last.
    pub(crate) fn all(mut faults: Vec<Self>) -> Self {
        let mut messages: Vec<_> = faults.iter().map(Self::to_string).collect();
        messages.dedup();
        match faults.pop() {
            Some(last) => last.reword(|_| messages.join("; ")),
            None => Self::Known(
                StoreErrorKind::Unavailable,
                "the host has no address".into(),
            ),
        }
    }

    /// A failure to log in. The client reports its own refusals, and those of TLS, without a code.
    pub(crate) fn in_login(error: tokio_postgres::Error) -> Self {
        if let Some(reply) = error.as_db_error() {
            let cause = StatementError::of(reply);
            let kind = match cause.code() {
                // PgBouncer has this one code for a wrong password and for its passing troubles.
                "08P01" if cause.message().contains("authentication failed") => {
                    StoreErrorKind::Denied
                }
                code => kind_of(code),
            };
            return Self::Caused(kind, cause.to_string(), cause.into());
        }
        let is_refusal = match io_error(&error) {
            Some(io) => io.kind() == io::ErrorKind::PermissionDenied || tls_error(io).is_some(),
            None => !error.is_closed(),
        };
        let kind = match is_refusal {
            true => StoreErrorKind::Denied,
            false => StoreErrorKind::Unavailable,
        };
        Self::Caused(kind, Chain(&error).to_string(), error.into())
    }

    /// The same kind and cause, in other words.
    pub(crate) fn reword(self, words: impl FnOnce(&Self) -> String) -> Self {
        let (kind, message) = (self.kind(), words(&self));
        self.recast(kind, message)
    }

    /// The same words and cause, as a failure that may pass.
    pub(crate) fn into_temporary(self) -> Self {
        let message = self.to_string();
        self.recast(StoreErrorKind::Unavailable, message)
    }

    /// The server's refusal of one statement, after which the session goes on.
    pub(crate) fn refusal(&self) -> Option<&DbError> {
        self.reply().filter(|reply| {
            // A pooler reports its own loss of the server as an error of the statement.
            let code = reply.code().code();
            reply.parsed_severity() == Some(Severity::Error)
                && !code.starts_with("08")
                && code != "40003"
        })
    }

    /// Whether a commit that failed this way certainly did not happen.
    pub(crate) fn rules_out_commit(&self) -> bool {
        // A cancellation or an internal error could strike on either side of the commit.
        let unsure = |code: &str| code.starts_with("57") || code.starts_with("XX");
        match self.reply().map(DbError::code) {
            Some(&SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT) => true,
            Some(code) => self.refusal().is_some() && !unsure(code.code()),
            None => false,
        }
    }

    /// Whether the session is over, or is on a server that can no longer serve it.
    pub(crate) fn ends_session(&self) -> bool {
        self.refusal()
            .is_none_or(|refusal| *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION)
    }

    /// Whether the connection broke, so that a new one may do better at once.
    pub(crate) fn is_disconnection(&self) -> bool {
        matches!(self, Self::Client(_))
            && self.ends_session()
            && self.kind() == StoreErrorKind::Unavailable
    }

    /// Takes a missing, clashing or misshapen table to mean that the schema is somebody else's.
    pub(crate) fn in_own_table(self) -> Self {
        match self.refusal().map(|refusal| refusal.code().code()) {
            Some("42P01" | "42P07" | "42703" | "42723") => Self::Known(
                StoreErrorKind::NotAJournal,
                format!("the schema is not a journal's: {self}"),
            ),
            _ => self,
        }
    }

    pub(crate) fn kind(&self) -> StoreErrorKind {
        let error = match self {
            Self::Client(error) => error,
            Self::Silent(_) => return StoreErrorKind::Unavailable,
            Self::Known(kind, _) | Self::Caused(kind, ..) => return *kind,
        };
        if let Some(code) = error.code() {
            return kind_of(code.code());
        }
        match io_error(error) {
            Some(_) => StoreErrorKind::Unavailable,
            None if error.is_closed() => StoreErrorKind::Unavailable,
            None => StoreErrorKind::Other,
        }
    }

    fn recast(self, kind: StoreErrorKind, message: String) -> Self {
        match self {
            Self::Caused(_, _, cause) => Self::Caused(kind, message, cause),
            _ => Self::Known(kind, message),
        }
    }

    fn reply(&self) -> Option<&DbError> {
        match self {
            Self::Client(error) => error.as_db_error(),
            _ => None,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.reply()) {
            (_, Some(reply)) => StatementError::of(reply).fmt(f),
            (Self::Client(error), _) => Chain(error).fmt(f),
            (Self::Silent(limit), _) => write!(f, "the server did not answer within {limit:?}"),
            (Self::Known(_, message) | Self::Caused(_, message, _), _) => f.write_str(message),
        }
    }
}

impl Error for Fault {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Caused(_, _, cause) => Some(&**cause),
            _ => None,
        }
    }
}

/// An error and its causes, on one line.
struct Chain<'a>(&'a (dyn Error + 'static));

impl fmt::Display for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        OneLine(&self.0.to_string()).fmt(f)?;
        iter::successors(self.0.source(), |&cause| cause.source())
            .try_for_each(|cause| write!(f, ": {}", OneLine(&cause.to_string())))
    }
}

pub(crate) fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn io_error(error: &tokio_postgres::Error) -> Option<&io::Error> {
    error.source()?.downcast_ref()
}

pub(crate) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, Fault> {
    row.try_get(index).map_err(Fault::Client)
}
