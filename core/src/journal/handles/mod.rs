//! What a program holds and calls.

mod dispatch;
mod finding;
mod hold;
mod inspect;
mod journal;
mod options;
mod owner;
mod reconcile;
mod reconciler;
mod rounds;
#[cfg(feature = "test-util")]
mod suite;
mod take_over;

pub use finding::{Finding, Reconciled, Unresolved};
pub use inspect::{Inspector, Summary, Verified};
pub use journal::Journal;
pub use options::JournalOptions;
pub use owner::Owner;
pub use reconciler::Reconciler;
#[cfg(feature = "test-util")]
pub use suite::StoreSuite;
pub use take_over::TakeOver;
