//! The file journal on a disk that fails at every step.
//!
//! A seed picks a story: a few lives of a process that claims, dispatches, reconciles and compacts. The story is told
//! once to count its I/O steps, and then again for each [`Fault`] at each step. Every telling ends with a loss of
//! power, after which the faults stop and the journal must reopen and finish the work.

mod decode;
mod disk;
mod story;

pub use decode::{examine, rehash};
pub use disk::{Fault, SimDisk};
pub use story::{Breach, Tally, check};
