//! Scopes: one cancellation tree and one clock, with named steps that have budgets.
//!
//! ```
//! # use std::time::Duration;
//! # use tidegate_core::{runtime::{Threads, block_on}, scope::Scope};
//! # block_on(async {
//! let root = Scope::root(Threads);
//! let slow = root.within("fetch", Duration::from_millis(1), |step| async move {
//!     step.sleep(Duration::from_secs(60)).await
//! });
//! assert_eq!(slow.await.unwrap_err().to_string(), "fetch: timed out");
//! # });
//! ```

mod budget;
mod cause;
mod dependencies;
mod error;
pub(crate) mod lend;
mod node;
mod retry;
pub(crate) mod shield;
mod step;

pub use crate::tenant::{InvalidTenant, Tenant};
pub use budget::RetryBudget;
pub use cause::{Cause, Lost};
pub(crate) use dependencies::Dependency;
pub use error::{StepError, StepErrorKind, StepPath, TooDeep};
pub(crate) use node::WeakScope;
pub use node::{Cancelled, Scope};
pub use retry::{Backoff, Retry};
pub(crate) use shield::Mark;
