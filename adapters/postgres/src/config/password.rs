//! Where the password comes from.

use std::pin::Pin;
use std::sync::Arc;

use futures_lite::future::or;
use tidegate_core::BoxError;
use tidegate_core::journal::StoreErrorKind;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::fault::Fault;

type Fetching = Pin<Box<dyn Future<Output = Result<Vec<u8>, BoxError>>>>;

#[derive(Clone)]
pub(crate) enum Password {
    Fixed(Vec<u8>),
    Function(Arc<dyn Fn() -> Fetching + Send + Sync>),
}

impl Password {
    /// Runs on the driver's thread. Dropping it drops the function's future.
    pub(crate) async fn fetch(&self) -> Result<Vec<u8>, Fault> {
        let function = match self {
            Self::Fixed(password) => return Ok(password.clone()),
            Self::Function(function) => function.clone(),
        };
        // On a thread of its own, a function that blocks or panics harms no open connection.
        let (_waiting, gone) = oneshot::channel::<()>();
        let fetched = tokio::task::spawn_blocking(move || {
            let abandoned = async {
                let _closed = gone.await;
                Err("nobody waits for it".into())
            };
            Handle::current().block_on(or(abandoned, async { function().await }))
        });
        let fetched = fetched.await.unwrap_or_else(|_| Err("it panicked".into()));
        let what = "the password function failed";
        fetched.map_err(|error| Fault::caused(StoreErrorKind::Unavailable, what, error))
    }
}
