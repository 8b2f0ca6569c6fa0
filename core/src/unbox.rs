//! Sees through a [`BoxError`] to the errors of every system, which is why it stands above them.

use core::error::Error;

use crate::BoxError;
use crate::admission::{PoolError, Refusal, Tenant};
use crate::journal::DispatchError;
use crate::scope::{Cause, StepError};
use crate::time::Elapsed;

/// An error of tidegate's has the kind that it would have had unboxed, if a refusal's key is a
/// [`Tenant`]. Anything else is a failure.
impl From<BoxError> for StepError {
    fn from(error: BoxError) -> Self {
        unbox::<Self>(error)
            .or_else(unbox::<Cause>)
            .or_else(unbox::<Elapsed>)
            .or_else(unbox::<Refusal<Tenant>>)
            .or_else(unbox::<PoolError>)
            .or_else(unbox::<DispatchError>)
            .unwrap_or_else(Self::failed)
    }
}

fn unbox<E: Error + Into<StepError> + 'static>(error: BoxError) -> Result<StepError, BoxError> {
    error.downcast::<E>().map(|error| (*error).into())
}
