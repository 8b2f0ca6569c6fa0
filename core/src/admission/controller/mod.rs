//! Finds the size of a pool from the jobs that end in it. It is a pure machine: samples go in, and
//! a limit comes out.
//!
//! What the jobs call is taken to run up to `capacity` of them at their own speed, the `baseline`,
//! and to slow all of them in proportion beyond that, whether it queues or shares a processor. So
//! one window of samples in a full pool gives
//!
//! ```text
//! capacity = limit × baseline / latency
//! ```
//!
//! The limit is held a little above the capacity, where a rise in capacity shows as latency that
//! has stayed at the baseline. The baseline is measured only below the capacity, in a *probe*, so
//! it cannot creep up with the latency that the limit itself causes. Probes are spaced to cost a
//! fixed part of the throughput, and one follows every sharp cut: if the latency does not fall with
//! the limit, then the jobs have changed and not the capacity.
//!
//! Failures have a baseline in the same way, so that a rate of errors that has nothing to do with
//! load does not close the pool.
//!
//! Every threshold is a ratio, widened by the standard error of what it compares, and windows are
//! counted in jobs. So nothing depends on how long jobs take, or on how many run at once.

mod contrast;
mod failures;
mod latency;
mod limit;
mod window;

pub(super) use contrast::{Contrast, Peers};
pub(super) use limit::Controller;
pub(super) use window::Sample;
