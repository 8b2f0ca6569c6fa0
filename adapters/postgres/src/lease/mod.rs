//! Being an environment's sole owner: at once, or when its owner is gone.
//!
//! An owner shows that it is alive by renewing a row in `leases`, one for each epoch. A standby
//! waits for the current epoch's to run out. It takes the next epoch's before it claims, so that of
//! several standbys one goes ahead and the rest wait on it. None of this is needed for safety,
//! which rests on the journal's epochs and the fence.

mod handle;
mod holder;
mod singleton;
mod take;

pub use handle::Lease;
