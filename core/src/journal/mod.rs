//! The effect journal: never act twice.
//!
//! A journal records that an effect is about to happen before it runs, and what came of it
//! afterwards. So a repeat is recognised, and an attempt cut off in between is known to be
//! *unknown* and is never retried blindly.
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

// Inside, each folder uses only those after it:
//
// | Folder | Job |
// |---|---|
// | `transfer` | Backups, moves and salvage |
// | `handles` | What a program holds and calls |
// | `flights` | The attempts that this process has in hand |
// | `rows` | A journal in a table that many processes share |
// | `requests`, `queue` | A journal on a log: its requests, and group commit |
// | `contents` | What a log holds, read in order to copy it |
// | `engine` | The state that a log adds up to, and compaction |
// | `backend` | The seam under an owner, and the rules above it |
// | `values`, `store` | Plain values, and where bytes are kept |
// | `format`, `model` | Bytes and events, with no need of `std` |

mod format;
mod model;

pub use format::{Batch, Damage, Position};
pub use model::{
    AttemptStage, Event, Ladder, Lands, MAX_RECEIPT_LEN, MAX_TEXT_LEN, Record, Seal, TextField,
    Verdict, Violation, Witness,
};

#[cfg(feature = "std")]
pub(crate) mod backend;
#[cfg(feature = "std")]
mod contents;
#[cfg(feature = "std")]
mod engine;
#[cfg(feature = "std")]
mod flights;
#[cfg(feature = "std")]
pub(crate) mod handles;
#[cfg(feature = "std")]
mod queue;
#[cfg(feature = "std")]
mod requests;
#[cfg(feature = "std")]
pub(crate) mod rows;
#[cfg(feature = "std")]
mod store;
#[cfg(feature = "std")]
mod transfer;
#[cfg(feature = "std")]
mod values;

#[cfg(feature = "std")]
pub use {contents::Gap, handles::*, rows::Location, store::*, transfer::*, values::*};
