//! Where a service can keep its effects.

use super::journal::Journal;
use super::owner::Owner;
use crate::BoxError;
use crate::journal::values::Environment;

/// A journal, or a place that holds one: a `FileStore`, or a PostgreSQL `Database`.
pub trait IntoOwner {
    /// Opens the journal if it is not open, and [joins](Journal::join) `environment` in it. On a
    /// file, that is to become its owner.
    fn into_owner(
        self,
        environment: Environment,
    ) -> impl Future<Output = Result<Owner, BoxError>> + Send;
}

impl IntoOwner for &Journal {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        Ok(self.join(environment).await?)
    }
}

impl IntoOwner for Journal {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        Ok(self.join(environment).await?)
    }
}
