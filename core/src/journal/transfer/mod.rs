//! Making one journal out of another: a backup, a move, or a salvage.
//!
//! All three read the source's state and write it as new events. The copy is sealed as `Arriving`
//! until its last event, so one that was cut off is never taken for whole.

mod copy;
mod sink;
mod source;
mod writer;

pub use copy::{Copied, Transfer};
