//! Seeded simulations that drive the real machines.

pub mod admission;
pub mod journal;
pub mod overload;
pub mod planted;
