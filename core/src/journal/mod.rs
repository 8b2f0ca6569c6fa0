//! The effect journal: never act twice.
//!
//! A journal records that an effect is about to happen before it runs, and what came of it afterwards. So a repeat is
//! recognised, and an attempt cut off in between is known to be *unknown* and is never retried blindly.
//!
//! ```
//! use tidegate_core::journal::{Action, Dispatched, Journal, Outcome};
//! # use tidegate_core::{runtime::{Threads, block_on}, scope::Scope};
//! # async fn charge(_epoch: u64) -> std::io::Result<&'static str> { Ok("ch_1") }
//! # block_on(async {
//! # let scope = Scope::root(Threads);
//!
//! let journal = Journal::memory();
//! let payments = journal.claim("payments").await?;
//! let action = Action::new("order-17", "12.50 EUR");
//! let effect = async |handoff: tidegate_core::journal::Handoff| {
//!     Ok(Outcome::applied(charge(handoff.token().epoch().get()).await?))
//! };
//!
//! assert!(matches!(payments.dispatch(&scope, action.clone(), effect).await?, Dispatched::Applied(_)));
//! assert!(matches!(payments.dispatch(&scope, action, effect).await?, Dispatched::AlreadyApplied(_)));
//! # Ok::<(), tidegate_core::BoxError>(()) }).unwrap();
//! ```
//!
//! [`Ladder`] is the state machine underneath, and works without an allocator.

mod batch;
mod codec;
mod event;
mod ladder;
mod rules;

pub use batch::{Batch, Damage, Position};
pub use event::{Event, MAX_TEXT_LEN, Record, Verdict, Witness};
pub use ladder::{DEFAULT_RETENTION, Ladder};
pub use rules::{AttemptStage, TextField, Violation};

#[cfg(feature = "std")]
mod action;
#[cfg(feature = "std")]
mod append;
#[cfg(feature = "std")]
mod begin;
#[cfg(feature = "std")]
mod compaction;
#[cfg(feature = "std")]
mod dispatch;
#[cfg(feature = "std")]
mod draft;
#[cfg(feature = "std")]
mod engine;
#[cfg(feature = "std")]
mod error;
#[cfg(feature = "std")]
mod examine;
#[cfg(feature = "std")]
mod finish;
#[cfg(feature = "std")]
mod fold;
#[cfg(feature = "std")]
mod handle;
#[cfg(feature = "std")]
mod inspect;
#[cfg(feature = "std")]
mod memory;
#[cfg(feature = "std")]
mod oneshot;
#[cfg(feature = "std")]
mod operator;
#[cfg(feature = "std")]
mod options;
#[cfg(feature = "std")]
mod owner;
#[cfg(feature = "std")]
mod queue;
#[cfg(feature = "std")]
mod reconcile;
#[cfg(feature = "std")]
mod request;
#[cfg(feature = "std")]
mod status;
#[cfg(feature = "std")]
mod store;
#[cfg(feature = "test-util")]
mod suite;

#[cfg(feature = "test-util")]
pub use suite::StoreSuite;
#[cfg(feature = "std")]
pub use {
    action::{Action, Dispatched, Handoff, Outcome, Settlement, Unknown},
    error::{DispatchError, JournalError, ReconcileError},
    handle::Journal,
    inspect::{Inspector, Summary, Verified},
    memory::MemoryStore,
    options::JournalOptions,
    owner::{Environment, Owner},
    reconcile::{Finding, Reconciled, Unresolved},
    status::{Ack, EnvironmentStatus, Status},
    store::{
        Access, Durability, Recovery, Store, StoreError, StoreErrorKind, TornTail, Visitor,
        WriteError,
    },
};
