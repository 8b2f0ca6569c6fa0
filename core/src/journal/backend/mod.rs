//! The seam under an owner, and the rules that every kind of journal shares.
//!
//! A [`Backend`] keeps each action's status durably, and changes it one atomic step at a time. What
//! each step is, given the status, is decided here, by pure functions.

mod begin;
mod clock;
mod condition;
mod correction;
mod finish;
pub(crate) mod predecessor;
mod seam;

pub(super) use begin::{Begun, Intent, Plan, Retention};
pub use clock::TimeOfDay;
pub(super) use clock::{Now, WallClock};
pub(super) use condition::Condition;
pub(super) use correction::Correction;
pub(super) use finish::{Ending, Finish, Impact, Recorded, Recording};
pub(super) use seam::{Backend, Examination, Reply, Unsettled, Wait, answer};
