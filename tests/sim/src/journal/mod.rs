//! The journal under faults, in two simulations.
//!
//! In [`check`], a seed picks a story: a few lives of a process that claims, dispatches, reconciles
//! and compacts, on a new file or one of version 1. The story is told once to count its I/O steps,
//! and then again for each [`DiskFault`](tidegate::test::__private::DiskFault) at each step. Every telling
//! ends with a loss of power, after which the faults stop and the journal must reopen and finish
//! the work.
//!
//! In [`check_rivals`], processes take over from one another on a shared store, with effects in
//! flight whose replies come late or never.

mod decode;
mod provider;
mod rivals;
mod story;
mod tally;

pub use decode::{examine, rehash};
pub use rivals::check_rivals;
pub use story::{check, check_sample};
pub use tally::{Breach, Tally};
