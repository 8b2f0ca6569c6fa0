//! Why a command failed.

use std::io;

use tidegate::journal::JournalError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Postgres(#[from] tidegate::postgres::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Refused(String),
}
