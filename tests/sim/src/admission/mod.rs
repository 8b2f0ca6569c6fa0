//! The scheduler under generated load.
//!
//! [`run`] checks its bounds under random events, [`Workload`] measures how it shares a pool, and
//! [`chart`] draws the comparison in the manual.

mod bucket;
mod chart;
mod ledger;
mod random;
mod terms;
mod workload;

pub use chart::chart;
pub use random::{Failure, Tally, run};
pub use workload::{Clients, Measured, Workload};
