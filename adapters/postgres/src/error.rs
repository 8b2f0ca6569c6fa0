//! Why a call failed.

use std::fmt::{self, Write};

use tidegate_core::__private::{debug_as_sentence, transient_mark};
use tidegate_core::fencing::Fenced;
use tidegate_core::journal::{
    DispatchError, JournalError, MAX_TEXT_LEN, Outcome, StoreError, StoreErrorKind,
};
use tidegate_core::scope::StepError;
use tidegate_core::{BoxError, SettingError};
use tokio_postgres::error::DbError;

/// A call on a [`Database`](crate::Database) failed. No variant ever holds a password.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL, a name or an argument cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A setting is out of range.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// A later owner has raised the fence, or the member has lost its lease.
    #[error(transparent)]
    Fenced(#[from] Fenced),
    /// The server refused a statement, and the transaction is rolled back.
    #[error(transparent)]
    Statement(#[from] StatementError),
    /// An earlier statement failed or was dropped, and the transaction is rolled back.
    #[error("the transaction is rolled back, because an earlier statement failed or was dropped")]
    RolledBack,
    /// The database could not be reached or used, and nothing was committed.
    #[error(transparent)]
    Database(#[from] StoreError),
    /// The reply to a commit was lost, and the server could not say what became of it.
    #[error("the transaction may or may not have been committed: {0}")]
    InDoubt(#[source] StoreError),
    /// The journal failed, or refused a claim.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// The journal did not let an effect run, or the effect was rejected.
    #[error(transparent)]
    Dispatch(#[from] DispatchError),
    /// An effect failed, and its transaction is rolled back.
    #[error("the effect failed, and its transaction is rolled back")]
    Effect(#[source] BoxError),
    /// The scope was cancelled or ran out of time.
    #[error(transparent)]
    Stopped(#[from] StepError),
}

impl Error {
    /// What an effect should return when its one transaction has failed with this error.
    ///
    /// That is *not applied*, with the message as its receipt, so that the action can be tried
    /// again. If the commit is in doubt it is the error itself, which leaves the attempt unknown.
    pub fn into_outcome(self) -> Result<Outcome, BoxError> {
        if matches!(
            self,
            Self::InDoubt(_) | Self::Journal(JournalError::InDoubt(_))
        ) {
            return Err(self.into());
        }
        let mut receipt = self.to_string();
        while receipt.len() > MAX_TEXT_LEN {
            receipt.pop();
        }
        Ok(Outcome::not_applied(receipt))
    }

    /// Whether the same call may succeed once the server is back.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Database(error)
            | Self::InDoubt(error)
            | Self::Journal(JournalError::Store(error) | JournalError::InDoubt(error)) => {
                error.is_transient()
            }
            Self::Journal(JournalError::Contended | JournalError::QueueFull { .. }) => true,
            _ => false,
        }
    }
}

/// A connection string, a variable or a name that cannot be used. It names the parameter, and
/// quotes nothing that may be a mistyped password.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

/// The server's refusal of a statement.
///
/// One that may pass, such as a serialization failure, a deadlock or a timeout, is transient to
/// `Scope::retry` and is answered with 503 by `error_response`.
#[derive(Clone, PartialEq, Eq)]
pub struct StatementError {
    code: String,
    message: String,
}

impl StatementError {
    /// The five-character SQLSTATE, such as `23505` for a duplicate key.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The server's message.
    pub fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn of(error: &DbError) -> Self {
        Self {
            code: error.code().code().into(),
            message: error.message().into(),
        }
    }
}

impl fmt::Display for StatementError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (SQLSTATE {})", OneLine(&self.message), self.code)
    }
}

impl std::error::Error for StatementError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        transient_mark().filter(|_| kind_of(&self.code) == StoreErrorKind::Unavailable)
    }
}

debug_as_sentence!(chain: Error, ConfigError, StatementError);

/// Text from outside, with its control characters escaped so that it cannot forge a line of a log.
pub(crate) struct OneLine<'a>(pub(crate) &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() {
                c.escape_default().fmt(f)
            } else {
                f.write_char(c)
            }
        })
    }
}

/// What a SQLSTATE means.
pub(crate) fn kind_of(code: &str) -> StoreErrorKind {
    match (code, code.get(..2).unwrap_or_default()) {
        ("53100", _) => StoreErrorKind::Full,
        ("3D000", _) => StoreErrorKind::NotFound,
        ("42501", _) | (_, "28") => StoreErrorKind::Denied,
        // A standby, an idle transaction or a lock; the connection, a rollback, a shortage or a
        // shutdown.
        ("25006" | "25P03" | "25P04" | "55P03", _) | (_, "08" | "40" | "53" | "57") => {
            StoreErrorKind::Unavailable
        }
        _ => StoreErrorKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use tidegate_core::__private::Class;

    use super::*;

    #[test]
    fn only_a_refusal_that_may_pass_is_transient() {
        let class = |code: &str| {
            let (code, message) = (code.into(), String::new());
            Class::of(&Error::Statement(StatementError { code, message }))
        };
        for code in ["40001", "40P01", "55P03", "57014"] {
            assert_eq!(class(code), Some(Class::Transient), "{code}");
        }
        for code in ["23505", "42P01", "42501"] {
            assert_eq!(class(code), None, "{code}");
        }
    }
}
