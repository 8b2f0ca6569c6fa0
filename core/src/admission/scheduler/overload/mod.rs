//! Overload control: what the scheduler does beyond deficit round robin.
//!
//! It is *engaged* by the first policy or request that needs any of it, and until then a pool that
//! charges by count pays only for that test. `hooks` is where the rest of the scheduler calls it.

mod billing;
mod deadline;
mod express;
mod hooks;
mod priority;
mod shedding;
mod sizing;
mod state;

pub(super) use state::Overload;
