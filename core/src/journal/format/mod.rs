//! Batches and records as bytes, in both directions, as `docs/internals/journal-format.md` lays
//! them out. None of it needs `std` or an allocator.

#![cfg_attr(
    not(feature = "std"),
    allow(dead_code, unused_imports, reason = "only the engine writes batches")
)]

mod batch;
mod builder;
mod chain;
mod damage;
mod decoder;
mod encoder;
mod layout;

pub(super) use batch::Kind;
pub use batch::{Batch, Position};
pub(super) use builder::Builder;
pub(super) use chain::Chain;
pub use damage::Damage;
pub(super) use decoder::Decoder;
pub(super) use encoder::Encoder;
