//! What a program holds and calls.

pub(crate) mod dispatch;
mod finding;
mod hold;
mod inspect;
mod into_owner;
mod journal;
mod membership;
pub(crate) mod onlooker;
mod options;
mod owner;
#[cfg(feature = "test-util")]
pub(crate) mod owner_suite;
mod reconcile;
mod reconciler;
mod rounds;
mod succession;
#[cfg(feature = "test-util")]
mod suite;

pub use finding::{Finding, Reconciled, Unresolved};
pub use inspect::{Excerpt, Inspector, Summary, Verified};
pub use into_owner::IntoOwner;
pub use journal::Journal;
pub use options::JournalOptions;
pub use owner::Owner;
pub use reconciler::Reconciler;
#[cfg(feature = "test-util")]
pub use suite::StoreSuite;
