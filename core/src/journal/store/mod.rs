//! Where a journal's bytes are kept.

mod contract;
mod error;
mod index;
mod memory;
mod recovery;

pub use contract::{Access, Durability, Store, Visitor, WriteError};
pub use error::{StoreError, StoreErrorKind};
pub use index::{Index, IndexVisitor};
pub use memory::MemoryStore;
pub use recovery::{Recovery, TornTail};
